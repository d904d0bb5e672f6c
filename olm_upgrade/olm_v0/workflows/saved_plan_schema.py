"""The schema of a saved plan, in all format versions. These field names are the wire format."""

from typing import Any, Literal

from olm_upgrade.core.inputs import Target
from olm_upgrade.core.schema_validation import Schema, StrictSchema

RENDERED_RELEASE_KEY = "file"  # Replaces the release tag if the target is a single rendered file.


class Decisions(StrictSchema, rename=None):
    """The fields of `Target` that are stored with a plan."""

    from_version: str | None = None
    allow_downgrade: bool = False
    skip_checks: list[str] | None = None
    on_conflict: Literal["keep-local", "take-release"] | None = None
    image_mirrors: dict[str, str] | None = None
    default_catalog: bool | None = None
    reset_options: bool = False
    restore_missing: bool = False

    @classmethod
    def from_target(cls, target: Target) -> Decisions:
        return cls(
            from_version=target.from_version,
            allow_downgrade=target.allow_downgrade,
            skip_checks=list(target.skip_checks),
            on_conflict=target.on_conflict,
            image_mirrors=dict(target.image_mirrors),
            default_catalog=target.default_catalog,
            reset_options=target.reset_options,
            restore_missing=target.restore_missing,
        )

    def to_target(self, version: str) -> Target:
        return Target(
            version=version,
            from_version=self.from_version,
            allow_downgrade=self.allow_downgrade,
            skip_checks=self.skip_checks or [],
            on_conflict=self.on_conflict,
            image_mirrors=self.image_mirrors or {},
            default_catalog=self.default_catalog,
            reset_options=self.reset_options,
            restore_missing=self.restore_missing,
        )


class _PreviewCluster(Schema):
    context: str


class _PreviewChange(Schema):
    summary: list[str]
    kind: str | None = None
    namespace: str | None = None
    name: str | None = None
    action: str | None = None


class PlanPreview(Schema):
    """The fields of the plan's JSON that are read on load. The file also stores the others, for reviewers."""

    target: str
    cluster: _PreviewCluster
    changes: list[_PreviewChange]


class SavedRelease(Schema):
    crds: list[dict[str, Any]]
    objects: list[dict[str, Any]]


class SavedPlanDocument[Preview](Schema, kw_only=True):
    kind: str = "olm-upgrade plan"
    format: int
    plan: Preview
    cluster: str
    decisions: Decisions
    patch_files: list[str]
    options: str
    fingerprints: dict[str, tuple[str | None, str | None]]  # By object: content hashes before and after.
    releases: dict[str, SavedRelease]
    withheld: dict[str, str] | None = None  # Absent in format 1.
