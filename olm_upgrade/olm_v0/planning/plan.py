"""The plan: plain data that lists every write of a run, and the findings that block it."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Literal

from packaging.version import Version

from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.core.redaction import Masker
from olm_upgrade.manifests.crd_schemas import list_crd_field_changes, normalize_crd_spec
from olm_upgrade.manifests.fields import FieldChange, format_path, list_field_changes
from olm_upgrade.manifests.merge import OnConflict
from olm_upgrade.manifests.ownership import strip_controller_fields
from olm_upgrade.releases.base import Base, Baseline, Layout
from olm_upgrade.releases.versions import format_tag

# `leave`: the release differs, but the object stays as it is, present or absent.
type Action = Literal["create", "update", "delete", "unchanged", "leave"]
WRITE_ACTIONS = ("create", "update", "delete")
type Operation = Literal["install", "upgrade", "downgrade", "repair", "rollback", "uninstall"]


class RemovalStage(IntEnum):
    """The order in which an uninstall deletes objects. `olm_v0/planning/removal.py` explains it."""

    SUBSCRIPTIONS = 0
    OPERATORS = 1
    PACKAGESERVER = 2
    CONTROLLERS = 3
    CREATED_BY_OLM = 4
    BINDINGS_AND_DENY_POLICIES = 5
    PREREQUISITES = 6
    CRDS = 7
    NAMESPACES = 8


class RepairKind(Enum):
    CORRECT_DEPLOYMENT = "correct-deployment"
    RECHECK_CSV = "recheck-csv"
    REPLACE_POD = "replace-pod"
    TRIGGER_READINESS_PROBE = "retest-pods"  # The ref is the Deployment: its pods have no names yet.
    REMOVE_FINALIZER = "remove-finalizer"


@dataclass(frozen=True)
class Repair:
    """A small write that unblocks or speeds up OLM. Unless `is_certain`, it is made only if the run needs it."""

    kind: RepairKind
    ref: Ref
    description: str
    is_certain: bool = False
    is_for_rollback: bool = False  # Made only if the run is rolled back.

    def to_dict(self) -> Obj:
        details = {"repair": self.kind.value, "description": self.description, "certain": self.is_certain}
        return describe_ref(self.ref) | details


@dataclass(frozen=True)
class RollbackPlan:
    """The action on failure: a rollback to `target_version` that may write `refs`, or none for `disabled_reason`."""

    target_version: Version | None = None
    refs: list[Ref] = field(default_factory=list)
    disabled_reason: str = ""

    @property
    def rolls_back(self) -> bool:
        return self.target_version is not None

    def to_dict(self) -> Obj:
        return {
            "rollsBackTo": self.target_version and format_tag(self.target_version),
            "objects": list(map(describe_ref, self.refs)),
            "whyNot": self.disabled_reason or None,
        }


@dataclass(frozen=True)
class Cluster:
    context: str
    server: str
    kubernetes: str

    def to_dict(self) -> Obj:
        return {"context": self.context, "server": self.server, "kubernetes": self.kubernetes}


@dataclass(frozen=True)
class Finding:
    check: str
    severity: Literal["blocker", "warning", "note"]
    message: str
    hint: str = ""

    def to_dict(self) -> Obj:
        return {"check": self.check, "severity": self.severity, "message": self.message, "hint": self.hint}


@dataclass(frozen=True)
class FieldConflict:
    field: str
    base: str | None
    live: str | None
    target: str | None

    def to_dict(self) -> Obj:
        return {"field": self.field, "base": self.base, "live": self.live, "target": self.target}


@dataclass(frozen=True)
class MigrationStep:
    name: str
    description: str
    writes: bool

    def to_dict(self) -> Obj:
        return {"name": self.name, "description": self.description, "writes": self.writes}


@dataclass(frozen=True)
class Change:
    """The action for one object. `live` is as read and `desired` as sent; `before` and `after` are those normalized.

    None of the four is masked.
    """

    ref: Ref
    action: Action
    live: Obj | None = field(default=None, repr=False)
    before: Obj | None = field(default=None, repr=False)
    desired: Obj | None = field(default=None, repr=False)
    summary: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    conflicts: list[FieldConflict] = field(default_factory=list)
    deferred: bool = False
    after: Obj | None = field(default=None, repr=False)
    only_annotates: bool = False  # For a CRD that keeps its definition: `desired` holds just the annotations.
    removal_stage: RemovalStage | None = None  # Only in an uninstall.

    @property
    def manifest(self) -> Obj:
        subject = self.desired or self.live
        assert subject
        return subject

    @property
    def is_crd(self) -> bool:
        return self.ref.kind == "CustomResourceDefinition"

    @property
    def crd_definition(self) -> Obj | None:
        """The CRD's definition after the plan is applied, or None if the object is not a CRD."""
        if not self.is_crd:
            return None
        return self.live if self.only_annotates else self.manifest

    @property
    def redefines_crd(self) -> bool:
        return self.is_crd and self.action in ("create", "update") and not self.only_annotates

    def describe_effect(self) -> tuple[object, ...]:
        """Return a comparable value for this write, without the fields that controllers change at any time."""
        if self.is_crd:
            contents = [normalize_crd_spec(crd) for crd in (self.live, self.crd_definition) if crd]
        else:
            contents = [strip_controller_fields(obj) for obj in (self.before, self.after or self.desired) if obj]
        return self.ref, self.action, self.summary, contents

    def list_field_changes(self) -> list[FieldChange]:
        if self.action == "update" and self.is_crd and self.live and self.desired:
            return list_crd_field_changes(self.live, self.live | self.desired)
        if self.action not in WRITE_ACTIONS or self.is_crd:
            return []
        identity = {"apiVersion": self.ref.api_version, "kind": self.ref.kind}
        changes = list_field_changes((self.before or {}) | identity, (self.desired or {}) | identity)
        return [change for change in changes if change.path not in (("metadata", "name"), ("metadata", "namespace"))]

    def to_dict(self, with_fields: bool = False) -> Obj:
        result = describe_ref(self.ref) | {
            "action": self.action,
            "summary": self.summary,
            "kept": self.kept,
            "conflicts": [conflict.to_dict() for conflict in self.conflicts],
            "deferred": self.deferred,
        }
        if with_fields:
            result["fields"] = [
                {"field": format_path(change.path), "before": change.before, "after": change.after}
                for change in self.list_field_changes()
            ]
        return result


@dataclass(frozen=True)
class Plan:
    operation: Operation
    cluster: Cluster
    layout: Layout
    installed: Version | None
    present: bool  # OLM is installed, even if its version is unknown.
    baseline: Baseline = field(repr=False)
    target: Base = field(repr=False)
    changes: list[Change]
    on_conflict: OnConflict | None = None
    migrations: list[MigrationStep] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    dry_run: bool = False
    unfinished: bool = False  # An earlier run was interrupted.
    repairs: list[Repair] = field(default_factory=list)
    probe_objects: list[Obj] = field(default_factory=list, repr=False)  # Created, reconciled by OLM, then deleted.
    rollback_plan: RollbackPlan = field(default_factory=RollbackPlan)
    likely_installed: Version | None = None  # The closest release, if the installed one is unknown.
    health_error: str = ""  # OLM's health error before the run.
    updates_record: bool = False  # The record changes, even if no object does.
    deletes_crds: bool = False
    operators: list[Ref] = field(default_factory=list)  # An uninstall deletes them only if `deletes_crds`.
    record_namespace: str = "kube-system"  # Also the namespace of the lock.

    @property
    def namespace(self) -> str:
        return self.layout.namespace

    @property
    def version(self) -> Version:
        assert self.target.version
        return self.target.version

    @property
    def is_downgrade(self) -> bool:
        return self.present and self.version < (self.baseline.newest_version or self.version)

    @property
    def writes(self) -> list[Change]:
        return [change for change in self.changes if change.action in WRITE_ACTIONS]

    @property
    def has_changes(self) -> bool:
        return bool(self.writes) or self.unfinished or any(repair.is_certain for repair in self.repairs)

    @property
    def may_write(self) -> bool:
        """False if the run needs no confirmation, lock or record update."""
        return self.has_changes or self.updates_record or bool(self.repairs or self.probe_objects)

    @property
    def crd_definitions(self) -> list[Obj]:
        return [change.crd_definition for change in self.changes if change.crd_definition]

    def list_repair_refs(self, kind: RepairKind) -> list[Ref]:
        return [repair.ref for repair in self.repairs if repair.kind == kind and not repair.is_for_rollback]

    def get_writable_refs(self) -> set[Ref]:
        """Return every object that the run may write, except its lock, its record and its probe pods."""
        return {
            *(entry.ref for entry in self.writes),
            *(repair.ref for repair in self.repairs),
            *map(Ref.from_object, self.probe_objects),
        }

    @property
    def final_objects(self) -> list[Obj]:
        """The target's non-CRD objects after the run: with local changes, and without those left deleted."""
        return [change.desired for change in self.changes if change.desired and not change.is_crd]

    @property
    def blockers(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "blocker"]

    @property
    def unresolved_changes(self) -> list[Change]:
        return [] if self.on_conflict else [change for change in self.changes if change.conflicts]

    @property
    def refused(self) -> bool:
        return bool(self.blockers or self.unresolved_changes)

    def does_the_same_as(self, other: Plan) -> bool:
        """Return True if both plans write the same content to the same cluster, and handle a failure alike."""

        def list_effects(plan: Plan) -> list[object]:
            return [
                (plan.cluster.server, plan.target.version, plan.target.options, plan.rollback_plan.target_version),
                [change.describe_effect() for change in plan.writes],
                [(repair.kind, repair.ref) for repair in plan.repairs if repair.is_certain],
            ]

        return list_effects(self) == list_effects(other)

    def list_prerequisites(self, change: Change) -> list[Change]:
        """Return the planned writes to the CRD and the Namespace that `change` depends on."""

        def is_prerequisite(write: Change) -> bool:
            if write.redefines_crd:
                spec = write.manifest["spec"]
                return bool((spec["group"], spec["names"]["kind"]) == (change.ref.group, change.ref.kind))
            return write.ref.kind == "Namespace" and write.ref.name == change.ref.namespace

        return [] if change.action == "delete" else list(filter(is_prerequisite, self.writes))

    def build_masker(self) -> Masker:
        return Masker(obj for change in self.changes for obj in (change.live, change.desired) if obj)

    def count_changes(self, action: Action) -> int:
        return sum(change.action == action for change in self.changes)

    def to_dict(self, with_fields: bool = False) -> Obj:
        return {
            "cluster": self.cluster.to_dict(),
            "namespace": self.namespace,
            "installed": self.installed and format_tag(self.installed),
            "target": self.target.version and format_tag(self.target.version),
            "likelyInstalled": self.likely_installed and format_tag(self.likely_installed),
            "hasChanges": self.has_changes,
            "refused": self.refused,
            "dryRun": self.dry_run,
            "onConflict": self.on_conflict,
            "counts": {
                action: self.count_changes(action) for action in ("create", "update", "delete", "unchanged", "leave")
            },
            "changes": [change.to_dict(with_fields) for change in self.changes],
            "repairs": [repair.to_dict() for repair in self.repairs],
            "tasks": [describe_ref(Ref.from_object(probe)) for probe in self.probe_objects],
            "onFailure": self.rollback_plan.to_dict(),
            "updatesRecord": self.may_write,
            "migrations": [step.to_dict() for step in self.migrations],
            "findings": [finding.to_dict() for finding in self.findings],
        }


def describe_ref(ref: Ref) -> Obj:
    return {"apiVersion": ref.api_version, "kind": ref.kind, "namespace": ref.namespace or None, "name": ref.name}
