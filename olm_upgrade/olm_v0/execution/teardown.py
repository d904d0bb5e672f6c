"""Execute an uninstall plan, leaving no dangling finalizer, namespace or APIService, even if OLM is broken."""

from contextlib import suppress

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError, TimedOut
from olm_upgrade.core.objects import Obj, Ref, get_condition, get_nested, is_condition_true
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import View, Watch
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.execution.crd_writes import write_crd
from olm_upgrade.olm_v0.execution.execution import Execution
from olm_upgrade.olm_v0.execution.lock import get_lock_ref
from olm_upgrade.olm_v0.installation.detection import get_binary_name, get_program
from olm_upgrade.olm_v0.installation.pods import is_active_pod, is_shutting_down, list_pods
from olm_upgrade.olm_v0.installation.readiness import is_rolled_out
from olm_upgrade.olm_v0.installation.record_store import get_record_ref
from olm_upgrade.olm_v0.installation.user_objects import list_user_objects
from olm_upgrade.olm_v0.planning.plan import Change, RemovalStage, RepairKind

_FINALIZER_SECONDS = 15
_MAX_NAMED_WATCHES = 10


class Teardown(Execution):
    def write(self) -> None:
        for change in self.plan.writes:
            if change.only_annotates:
                write_crd(self.client, change)
                self.written.append(change.ref)
        self._delete_stage(RemovalStage.SUBSCRIPTIONS)
        self._delete_csvs(RemovalStage.OPERATORS)
        self._delete_csvs(RemovalStage.PACKAGESERVER)
        self._delete_stage(RemovalStage.CONTROLLERS)
        self._wait_for_controllers_to_stop()
        self._delete_stage(RemovalStage.CREATED_BY_OLM)
        self._remove_finalizers(self.plan.list_repair_refs(RepairKind.REMOVE_FINALIZER))
        for stage in (RemovalStage.BINDINGS_AND_DENY_POLICIES, RemovalStage.PREREQUISITES, RemovalStage.CRDS):
            self._delete_stage(stage)

    def wait(self) -> None:
        self._wait_for_deletion(self.client, self._get_stage_changes(RemovalStage.CRDS))

    def clean_up(self) -> None:
        """Delete the namespaces that still have no user objects. The lock's namespace is deleted after unlocking."""
        tool_refs = [get_lock_ref(self.plan.record_namespace), get_record_ref(self.plan.record_namespace)]
        empty_namespaces = []
        for change in self.plan.changes:
            if change.ref.kind != kinds.NAMESPACE.name:
                continue
            contents = list_user_objects(self.client, change.ref.name, excluded=tool_refs)
            if contents or change.action != "delete":
                self.kept_namespaces[change.ref.name] = contents
            elif change.ref.name != self.plan.record_namespace:
                empty_namespaces.append(change)
        self._delete_objects(empty_namespaces)
        self._wait_for_deletion(self.client, empty_namespaces)

    @property
    def deletes_record_namespace(self) -> bool:
        return bool(self._get_lock_namespace_deletions())

    def finish_after_unlock(self, client: Client) -> None:
        self.client = client.with_write_guard(self._require_planned)
        self._delete_objects(self._get_lock_namespace_deletions())
        self._wait_for_deletion(self.client, self._get_lock_namespace_deletions())

    def _get_lock_namespace_deletions(self) -> list[Change]:
        name = self.plan.record_namespace
        deletions = [change for change in self._get_stage_changes(RemovalStage.NAMESPACES) if change.ref.name == name]
        return [] if name in self.kept_namespaces else deletions

    def _get_stage_changes(self, stage: RemovalStage) -> list[Change]:
        return [change for change in self.plan.writes if change.removal_stage == stage]

    def _delete_stage(self, stage: RemovalStage) -> None:
        self._delete_objects(self._get_stage_changes(stage))
        if self.skipped_deletions:
            raise OlmUpgradeError(
                f"changed after the plan was made, and so not deleted: {format_truncated_list(self.skipped_deletions)}"
            )

    def _delete_csvs(self, stage: RemovalStage) -> None:
        self._delete_stage(stage)
        controllers = [change.manifest for change in self._get_stage_changes(RemovalStage.CONTROLLERS)]
        if any(get_program(controller) == "olm" and is_rolled_out(controller) for controller in controllers):
            with suppress(TimedOut):  # What OLM does not clean up is in the plan too.
                seconds = min(_FINALIZER_SECONDS, self.client.deadline.remaining)
                self._wait_for_deletion(self.client.with_timeout(seconds), self._get_stage_changes(stage))

    def _wait_for_controllers_to_stop(self) -> None:
        # An interrupted uninstall may have deleted the Deployments, so they are taken from the release.
        released = [obj for base in self.plan.baseline.bases for obj in base.objects if obj["kind"] == "Deployment"]
        deployments = [*released, *(change.manifest for change in self._get_stage_changes(RemovalStage.CONTROLLERS))]

        def have_stopped(view: View) -> bool:
            now = self.client.transport.get_server_time()
            pods = [pod for deployment in deployments for pod in list_pods(deployment, view) if _is_olm_pod(pod)]
            return not any(is_active_pod(pod) or is_shutting_down(pod, now) for pod in pods)

        self.reporter.log_waiting("Waiting for OLM's pods to stop")
        with Watch(self.client, [Query(kinds.POD, self.plan.namespace)]) as watch:
            watch.wait_until(have_stopped, "OLM's pods to stop")

    def _wait_for_deletion(self, client: Client, changes: list[Change]) -> None:
        if not changes:
            return
        refs = [change.ref for change in changes]
        kind = client.get_kind(refs[0])
        queries = [Query(kind, ref.namespace, name=ref.name) for ref in refs]
        if len(refs) > _MAX_NAMED_WATCHES:
            queries = [Query(kind, labels=kinds.NOT_COPIED, cached=True)]
        self.reporter.log_waiting(f"Waiting for {kind.name}s to be deleted")
        waiting_for = format_truncated_list(refs)
        with Watch(client, queries) as watch:
            for view in watch.iter_views(lambda: waiting_for):  # noqa: B023 - it must read the latest value
                if not (live_objects := [view[ref] for ref in refs if ref in view]):
                    return
                waiting_for = format_truncated_list(
                    [f"{Ref.from_object(obj)} to go{_format_deletion_blockers(obj)}" for obj in live_objects]
                )


def _is_olm_pod(pod: Obj) -> bool:
    owners = get_nested(pod, "metadata", "ownerReferences", default=[])
    return any(owner["kind"] == "ReplicaSet" for owner in owners) and any(
        map(get_binary_name, pod["spec"]["containers"])
    )


def _format_deletion_blockers(obj: Obj) -> str:
    condition_types = ("NamespaceFinalizersRemaining", "NamespaceContentRemaining", "NamespaceDeletionDiscoveryFailure")
    messages = [
        get_condition(obj, name)["message"]
        for name in (*condition_types, "Terminating")
        if is_condition_true(obj, name)
    ]
    return f" ({'; '.join(messages)})" if messages else ""
