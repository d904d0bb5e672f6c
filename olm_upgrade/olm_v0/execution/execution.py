"""The base class of Rollout and Teardown. It allows only writes that the plan lists, and records them."""

from abc import ABC, abstractmethod

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.kinds import POD
from olm_upgrade.core.objects import Ref
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.core.progress import Reporter
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.execution.change_writes import delete_as_planned
from olm_upgrade.olm_v0.execution.crd_writes import list_kinds_to_rewrite
from olm_upgrade.olm_v0.installation.operator_csvs import drop_cleanup_finalizer
from olm_upgrade.olm_v0.planning.plan import Change, Plan, RepairKind


class Execution(ABC):
    def __init__(self, client: Client, plan: Plan, reporter: Reporter) -> None:
        self.plan, self.reporter = plan, reporter
        self.client = client.with_write_guard(self._require_planned)
        self.written: list[Ref] = []
        self.skipped_deletions: list[Ref] = []  # Planned for deletion, but modified after planning.
        self.kept_namespaces: dict[str, list[tuple[Ref, str]]] = {}  # Namespace name to remaining objects.
        self._planned_refs = plan.get_writable_refs()
        self._rewritten_kinds = {(kind.to_ref("").group, kind.name) for kind in list_kinds_to_rewrite(plan.changes)}

    @abstractmethod
    def write(self) -> None: ...

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def clean_up(self) -> None: ...

    @property
    def deletes_record_namespace(self) -> bool:
        """True if `finish_after_unlock` deletes the namespace that contains the lock and the record."""
        return False

    def finish_after_unlock(self, client: Client) -> None:
        """Run the steps that require the lock to be released."""
        return

    def _require_planned(self, ref: Ref, _deadline: Deadline) -> None:
        triggered_deployments = (
            self.plan.list_repair_refs(RepairKind.TRIGGER_READINESS_PROBE) if ref.kind == POD.name else []
        )
        if any(ref.path.startswith(f"{deployment.path}-") for deployment in triggered_deployments):
            return
        if ref not in self._planned_refs and (ref.group, ref.kind) not in self._rewritten_kinds:
            raise OlmUpgradeError(f"{ref} is not in the plan, so it was not written to", "Please report this bug.")

    def _delete_objects(self, changes: list[Change]) -> None:
        def delete_object(change: Change) -> None:
            if delete_as_planned(self.client, change):
                self.written.append(change.ref)
                self.reporter.log_step(f"Deleted {change.ref}")
            else:
                self.skipped_deletions.append(change.ref)
                self.reporter.log_warning(f"Left {change.ref}: it was changed after the plan was made")

        parallel_map(delete_object, changes)

    def _remove_finalizers(self, csvs: list[Ref]) -> None:
        def remove_finalizer(csv: Ref) -> None:
            if drop_cleanup_finalizer(self.client, csv):
                self.written.append(csv)
                self.reporter.log_step(f"Removed OLM's finalizer from {csv}")

        parallel_map(remove_finalizer, csvs)
