"""Execute the plan of an install, an upgrade or a rollback, stage by stage."""

from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.core.progress import Reporter
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.transport import Response
from olm_upgrade.olm_v0.execution.change_writes import filter_actionable_warnings, write_change, write_under_new_schema
from olm_upgrade.olm_v0.execution.crd_writes import wait_for_established, write_crd
from olm_upgrade.olm_v0.execution.execution import Execution
from olm_upgrade.olm_v0.execution.waiter import Waiter
from olm_upgrade.olm_v0.installation.installation_state import read_objects
from olm_upgrade.olm_v0.installation.packageserver import index_csv_deployments
from olm_upgrade.olm_v0.installation.readiness import ExpectedWorkloads
from olm_upgrade.olm_v0.planning.order import Stage, group_by_stage
from olm_upgrade.olm_v0.planning.plan import Change, Plan, RepairKind


class Rollout(Execution):
    def __init__(self, client: Client, plan: Plan, reporter: Reporter, should_wait: bool) -> None:
        super().__init__(client, plan, reporter)
        self._should_wait = should_wait
        self._waiter = Waiter(self.client, plan, reporter, on_repair=self.written.append)
        self._outdated_generations: dict[Ref, int] = {}

    def write(self) -> None:
        """Execute every create and update of the plan."""
        stages = group_by_stage(change for change in self.plan.writes if change.action != "delete")
        unchanged_crds = [
            change.live for change in self.plan.changes if change.is_crd and change.live and not change.desired
        ]
        wait_for_established(self.client, [*self._write_changes(stages.pop(Stage.CRDS, [])), *unchanged_crds])
        self._write_changes(stages.pop(Stage.NAMESPACES, []))
        needs_dry_run = [
            change
            for changes in stages.values()
            for change in changes
            if change.deferred or self._has_new_schema(change)
        ]
        parallel_map(lambda change: self._send_change(change, dry_run=True), needs_dry_run)

        run_by_controllers = stages.pop(Stage.RECONCILED_RESOURCES, [])
        for changes in stages.values():
            self._write_changes(changes)
        parallel_map(self._replace_pod, self.plan.list_repair_refs(RepairKind.REPLACE_POD))
        replaced = [change.manifest for change in stages.get(Stage.CONTROLLERS, []) if change.action == "update"]
        if self._should_wait and replaced and run_by_controllers:
            # Otherwise the old olm-operator would roll packageserver, and the new one perhaps again after we exit.
            self._waiter.wait_for_pod_replacement(ExpectedWorkloads.from_objects(replaced))
        self._outdated_generations = self._read_outdated_generations(run_by_controllers)
        self._write_changes(run_by_controllers)

    def wait(self) -> None:
        if self._should_wait:
            self._waiter.wait_for_olm(
                ExpectedWorkloads.from_objects(self.plan.final_objects, self._outdated_generations)
            )

    def clean_up(self) -> None:
        """Delete pruned objects and remove finalizers, which must wait until the new controllers run."""
        for changes in reversed(
            group_by_stage(change for change in self.plan.writes if change.action == "delete").values()
        ):
            self._delete_objects(changes)
        self._remove_finalizers(self.plan.list_repair_refs(RepairKind.REMOVE_FINALIZER))

    def _write_changes(self, changes: list[Change]) -> list[Obj]:
        def apply_change(change: Change) -> Obj:
            result = write_crd(self.client, change) if change.is_crd else self._send_change(change).json()
            self.written.append(change.ref)
            self.reporter.log_step(f"{'Created' if change.action == 'create' else 'Updated'} {change.ref}")
            return result

        return parallel_map(apply_change, changes)

    def _send_change(self, change: Change, dry_run: bool = False) -> Response:
        send = write_under_new_schema if self._has_new_schema(change) else write_change
        response = send(self.client, change, dry_run)
        if not dry_run:
            mask = self.plan.build_masker()
            for warning in map(mask, filter_actionable_warnings(response.warnings)):
                if not any(warning in finding.message for finding in self.plan.findings):
                    self.reporter.log_warning(f"the server warns of {change.ref}: {warning}")
        return response

    def _replace_pod(self, ref: Ref) -> None:
        if (pod := self.client.get(ref)) and self.client.delete(pod):
            self.written.append(ref)
            self.reporter.log_step(f"Deleted {ref}, so that its replacement gets a valid token")

    def _has_new_schema(self, change: Change) -> bool:
        return any(
            prerequisite.is_crd and prerequisite.action == "update"
            for prerequisite in self.plan.list_prerequisites(change)
        )

    def _read_outdated_generations(self, changes: list[Change]) -> dict[Ref, int]:
        refs = [
            ref
            for change in changes
            for ref, desired in index_csv_deployments(change.manifest).items()
            if change.before is None or desired != index_csv_deployments(change.before).get(ref)
        ]
        return {ref: live["metadata"]["generation"] for ref, live in read_objects(self.client, refs).items()}
