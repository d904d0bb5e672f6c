"""The results and errors of a run."""

from dataclasses import dataclass, field

from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.olm_v0.installation.readiness import Component
from olm_upgrade.olm_v0.installation.record_store import get_record_ref
from olm_upgrade.olm_v0.planning.plan import Cluster, Plan, describe_ref
from olm_upgrade.releases.versions import format_tag


@dataclass(frozen=True)
class Result:
    cluster: Cluster
    version: str | None  # The installed release after the run.
    plan: Plan | None = None  # None if there was nothing to plan.
    changed: bool = False
    ready: bool = False  # False if the run did not wait.
    catalogs: list[Component] = field(default_factory=list)
    broken_operators: dict[Ref, str] = field(default_factory=dict)
    spared: list[Ref] = field(default_factory=list)  # Not pruned, because they were modified after planning.
    kept_namespaces: dict[str, list[tuple[Ref, str]]] = field(default_factory=dict)

    def to_dict(self) -> Obj:
        return {
            "cluster": self.cluster.to_dict(),
            "version": self.version,
            "changed": self.changed,
            "ready": self.ready,
            "catalogs": [catalog.to_dict() for catalog in self.catalogs],
            "brokenOperators": [
                describe_ref(ref) | {"detail": detail} for ref, detail in self.broken_operators.items()
            ],
            "notDeleted": list(map(describe_ref, self.spared)),
            "plan": self.plan and self.plan.to_dict(),
        }


@dataclass(frozen=True)
class UninstallResult:
    """The result of a dry-run or executed uninstall."""

    plan: Plan
    changed: bool = False
    kept_namespaces: dict[str, list[tuple[Ref, str]]] = field(default_factory=dict)  # With their remaining objects.

    @property
    def cluster(self) -> Cluster:
        return self.plan.cluster

    def to_dict(self) -> Obj:
        plan = self.plan
        deleted = [change.ref for change in plan.writes if change.action == "delete"]
        record = [get_record_ref(plan.record_namespace)] if plan.deletes_crds and plan.may_write else []
        kept = self.kept_namespaces.items()
        return {
            "cluster": plan.cluster.to_dict(),
            "version": plan.installed and format_tag(plan.installed),
            "changed": self.changed,
            "deleteCrds": plan.deletes_crds,
            "objects": [describe_ref(ref) for ref in (*deleted, *record) if ref.kind != "Namespace"],
            "operators": list(map(describe_ref, plan.operators)),
            "namespaces": [ref.name for ref in deleted if ref.kind == "Namespace"],
            "keptNamespaces": {name: [describe_ref(ref) for ref, _ in contents] for name, contents in kept},
            "plan": plan.to_dict(),
        }


class PlanRefused(Refused):
    def __init__(self, plan: Plan) -> None:
        reasons = [f"{finding.check}: {finding.message}" for finding in plan.blockers]
        reasons += [f"conflict in {change.ref}" for change in plan.unresolved_changes]
        conflict_hint = (
            "Settle the conflicts with --on-conflict keep-local or take-release." if plan.unresolved_changes else ""
        )
        if plan.unresolved_changes and plan.likely_installed:
            conflict_hint = (
                f"These may not be changes of yours. If OLM is {format_tag(plan.likely_installed)}, as it seems, add"
            )
            conflict_hint += f" --from {format_tag(plan.likely_installed)}."
        count_suffix = f" (and {len(reasons) - 1} more)" if len(reasons) > 1 else ""
        super().__init__(
            f"refused, with nothing changed: {reasons[0]}{count_suffix}", conflict_hint or _get_blocker_hint(plan)
        )
        self.plan = plan


def _get_blocker_hint(plan: Plan) -> str:
    hints = {finding.hint for finding in plan.blockers}
    if len(hints) == 1 and "\n" not in (hint := hints.pop()):
        return hint
    return "Follow the advice at the top of the plan, under each check that blocks it."


class OtherReleaseInstalled(Refused):
    """A different release is installed, and the caller disabled upgrades."""

    def __init__(self, message: str, is_newer: bool) -> None:
        super().__init__(message)
        self.is_newer = is_newer


class RunFailed(OlmUpgradeError):
    """The run failed after it started to modify the cluster."""

    def __init__(self, message: str, hint: str, plan: Plan, written: list[Ref], rolled_back: bool) -> None:
        super().__init__(message, hint)
        self.plan, self.written, self.rolled_back = plan, written, rolled_back
