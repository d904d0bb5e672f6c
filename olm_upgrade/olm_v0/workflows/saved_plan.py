"""Save and load plan files. docs/formats.md describes the format.

Objects can contain credentials, so the file stores only the masked plan, keyed fingerprints, and the releases that have
no redacted values. `apply --plan` plans again from those releases and compares fingerprints.
"""

import json
import os
import stat
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from packaging.version import Version

from olm_upgrade.core.documents import MAX_BYTES, read_file
from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.core.inputs import Target
from olm_upgrade.core.kinds import CRD
from olm_upgrade.core.object_schemas import find_object_error
from olm_upgrade.core.objects import get_nested
from olm_upgrade.core.redaction import has_redacted_text
from olm_upgrade.core.schema_validation import decode_document
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.planning.plan import Change, Plan
from olm_upgrade.olm_v0.workflows.fingerprints import Fingerprints, format_fingerprint_key
from olm_upgrade.olm_v0.workflows.saved_plan_schema import (
    RENDERED_RELEASE_KEY,
    Decisions,
    PlanPreview,
    SavedPlanDocument,
    SavedRelease,
)
from olm_upgrade.releases import catalog
from olm_upgrade.releases.release import Release
from olm_upgrade.releases.source import ReleaseNotFound, Source, open_source
from olm_upgrade.releases.versions import find_version, format_tag, parse_version

FORMAT_VERSION = 2
_REPLAN_HINT = "Make a new plan with `olm-upgrade plan --out`."


class _SavedReleases(Source):
    name = "the saved plan"

    def list_versions(self) -> list[Version]:
        return sorted(self.loaded)

    def _load_release(self, version: Version) -> Release:
        raise ReleaseNotFound(f"{self.name} has no release {format_tag(version)}", _REPLAN_HINT)


@dataclass(frozen=True)
class SavedPlan:
    document: SavedPlanDocument[PlanPreview]

    def with_decisions_of(self, requested_target: Target) -> Target:
        """Return the saved target, with the patches and additional skipped checks of `requested_target`.

        Patches can contain credentials, so the file does not store them and the caller must pass them again.
        """
        patch_names = {Path(patch).name for patch in requested_target.patches}
        if missing := [name for name in self.document.patch_files if name not in patch_names]:
            raise Refused(
                f"the plan was made with --patch {missing[0]}, which it does not hold", "Give the same --patch again."
            )
        saved = self.document.decisions.to_target(self.document.plan.target)
        skipped = list(dict.fromkeys([*saved.skip_checks, *requested_target.skip_checks]))
        return replace(saved, patches=requested_target.patches, skip_checks=skipped)

    def open_releases(self, client: Client, requested_target: Target) -> Source:
        """Return a source of the saved releases. Withheld releases are loaded from `requested_target.source`."""
        target = self.document.plan.target
        releases = {
            name: Release(parse_version(target if name == RENDERED_RELEASE_KEY else name), saved.crds, saved.objects)
            for name, saved in self.document.releases.items()
        }
        if withheld := self.document.withheld:
            if not (requested_target.source or os.environ.get("OLM_UPGRADE_SOURCE")):
                raise Refused(
                    "the plan does not hold its source's manifests, since they have values that may be credentials",
                    "Give the same --source again.",
                )
            source, fingerprints = (
                open_source(requested_target.source, client.deadline),
                Fingerprints.from_cluster(client),
            )
            for name, fingerprint in withheld.items():
                releases[name] = (
                    source.resolve_target(target)
                    if name == RENDERED_RELEASE_KEY
                    else source.get_release(parse_version(name))
                )
                if fingerprints.hash_release(releases[name]) != fingerprint:
                    self._require_same_cluster(fingerprints)
                    raise Refused(
                        f"{format_tag(releases[name].version)} in {source.name} is not what the plan was made from",
                        f"Give the same --source again. {_REPLAN_HINT}",
                    )
        saved_releases = _SavedReleases()
        saved_releases.rendered = releases.pop(RENDERED_RELEASE_KEY, None)
        saved_releases.loaded = {release.version: release for release in releases.values()}
        return saved_releases

    def verify_plan(self, client: Client, plan: Plan) -> None:
        """Raise Refused unless `plan` makes the same writes as the saved plan."""
        fingerprints = Fingerprints.from_cluster(client, self.document.format)
        self._require_same_cluster(fingerprints)
        if fingerprints.hash_options(plan.target.options) != self.document.options:
            raise Refused("the patches or remembered options are not those that the plan was made with", _REPLAN_HINT)
        crds = [change.live or change.manifest for change in plan.changes if change.is_crd]
        for change in plan.changes:
            if not self._matches_saved_change(plan, change, *fingerprints.hash_change(change, crds)):
                raise Refused(f"{change.ref} has changed since the plan was made", _REPLAN_HINT)

    def _matches_saved_change(self, plan: Plan, change: Change, before: str | None, after: str | None) -> bool:
        saved = self.document.fingerprints.get(format_fingerprint_key(change))
        if saved is None:
            return change not in plan.writes
        saved_before, saved_after = saved
        if change not in plan.writes:
            # An interrupted run has already written the object. Format 1 may have normalized it differently.
            return bool(before == saved_after or (self._is_format_1 and (plan.unfinished or not plan.writes)))
        if change.is_crd and plan.unfinished and after == saved_after:
            return True  # A CRD that drops a stored version is written twice, and may be in the intermediate state.
        return bool(before == saved_before and (after == saved_after or self._matches_format_1_summary(change)))

    @property
    def _is_format_1(self) -> bool:
        return self.document.format == 1

    def _matches_format_1_summary(self, change: Change) -> bool:
        """Return True if the file has format 1 and lists `change` with the same action and summary.

        A format 1 fingerprint of the result depends on how defaults were normalized at the time; the summary does not.
        """
        identity = change.ref.kind, change.ref.namespace or None, change.ref.name, change.action
        return self._is_format_1 and any(
            (saved.kind, saved.namespace, saved.name, saved.action) == identity
            and sorted(saved.summary) == sorted(change.summary)
            for saved in self.document.plan.changes
        )

    def _require_same_cluster(self, fingerprints: Fingerprints) -> None:
        if fingerprints.hash_cluster() != self.document.cluster:
            context = self.document.plan.cluster.context
            raise Refused(f"the plan was made for another cluster ({context})", _REPLAN_HINT)


def save_plan(client: Client, path: Path, plan: Plan, source: Source, target: Target) -> None:
    fingerprints = Fingerprints.from_cluster(client)
    used_versions = {plan.version, *(base.version for base in plan.baseline.bases)}
    if catalog.MISLABELED_VERSION in used_versions:
        used_versions.add(catalog.MISLABELED_EQUIVALENT)
    releases = {format_tag(version): release for version, release in source.loaded.items() if version in used_versions}
    if source.rendered:
        releases[RENDERED_RELEASE_KEY] = source.rendered
    withheld = {
        name: release
        for name, release in releases.items()
        if any(map(has_redacted_text, [*release.crds, *release.objects]))
    }
    document = SavedPlanDocument(
        format=FORMAT_VERSION,
        plan=plan.to_dict(),
        cluster=fingerprints.hash_cluster(),
        decisions=Decisions.from_target(target),
        patch_files=[Path(patch).name for patch in target.patches],
        options=fingerprints.hash_options(plan.target.options),
        fingerprints={format_fingerprint_key(change): fingerprints.hash_change(change) for change in plan.writes},
        releases={
            name: SavedRelease(crds=release.crds, objects=release.objects)
            for name, release in releases.items()
            if name not in withheld
        },
        withheld={name: fingerprints.hash_release(release) for name, release in withheld.items()},
    )
    try:
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                path.chmod(0o600)  # An existing file would keep its previous mode.
            file.write(json.dumps(msgspec.to_builtins(document)) + "\n")
    except OSError as error:
        raise OlmUpgradeError(f"cannot write {path}: {error.strerror}") from None


def load_plan(path: Path) -> SavedPlan:
    error_prefix = f"{path} is not a complete plan from `plan --out`"
    try:
        content = json.loads(read_file(path))
    except ValueError, RecursionError:
        raise Refused(
            f"{error_prefix}: it is truncated, not JSON, or over {MAX_BYTES // 2**20} MiB", _REPLAN_HINT
        ) from None
    if isinstance(format_version := get_nested(content, "format"), int) and format_version > FORMAT_VERSION:
        raise Refused(f"{path} was written by a newer olm-upgrade", "Upgrade olm-upgrade.")
    document = decode_document(content, SavedPlanDocument[PlanPreview], error_prefix, _REPLAN_HINT)
    for name in (document.plan.target, *document.releases, *(document.withheld or {})):
        if name != RENDERED_RELEASE_KEY and not find_version(name):
            raise Refused(f"{error_prefix}: {name!r} is no release", _REPLAN_HINT)
    for name, release in document.releases.items():
        for obj in (*release.crds, *release.objects):
            if schema_error := find_object_error(obj):
                raise Refused(f"{error_prefix}: in an object of {name}, {schema_error}", _REPLAN_HINT)
        if any((crd["apiVersion"], crd["kind"]) != (CRD.api_version, CRD.name) for crd in release.crds):
            raise Refused(f"{error_prefix}: one of the CRDs of {name} is no CRD", _REPLAN_HINT)
    return SavedPlan(document)
