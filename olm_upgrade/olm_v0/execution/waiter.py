"""Wait, using watches, until OLM is ready and reconciles objects."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from olm_upgrade.core.errors import OlmUpgradeError, TimedOut
from olm_upgrade.core.kinds import NODE, PACKAGES_API
from olm_upgrade.core.objects import Obj, Ref, is_condition_true
from olm_upgrade.core.progress import Reporter
from olm_upgrade.kube.api_errors import Conflict, Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import View, Watch
from olm_upgrade.olm_v0.execution.failure_tracker import FailureTracker
from olm_upgrade.olm_v0.execution.readiness_trigger import ReadinessTrigger
from olm_upgrade.olm_v0.execution.reconcile_prober import ReconcileProber
from olm_upgrade.olm_v0.execution.repair_writes import correct_deployment, trigger_reconcile
from olm_upgrade.olm_v0.installation.diagnosis import diagnose_components, diagnose_packages_api
from olm_upgrade.olm_v0.installation.pods import (
    get_stability_seconds,
    get_uptime_seconds,
    is_active_pod,
    list_container_statuses,
    list_pods,
)
from olm_upgrade.olm_v0.installation.readiness import (
    Component,
    ExpectedWorkloads,
    check_components,
    check_csv,
    find_stuck_csvs,
    has_replaced_its_pods,
    is_update_blocked,
    probe_packages_api,
)
from olm_upgrade.olm_v0.planning.plan import Plan, RepairKind

# For about 50 ms after a packageserver pod is ready, it can reject OLM's discovery call, which fails a CSV that was
# already Succeeded. So every replica must have been ready for this long.
SETTLE_SECONDS = 0.3
_RECHECK_SECONDS = 1.0
_CLEANUP_SECONDS = 10


def wait_for_node(client: Client, reporter: Reporter) -> None:
    def is_ready(node: Obj) -> bool:
        return is_condition_true(node, "Ready")

    with suppress(Forbidden):
        if any(map(is_ready, client.list_objects(Query(NODE, page_size=5)))):
            return
        reporter.log_waiting("Waiting for the cluster: no node is Ready yet")
        with Watch(client, [Query(NODE)]) as watch:
            watch.wait_until(lambda view: any(map(is_ready, view.values())), "a Ready node")


class Waiter:
    def __init__(self, client: Client, plan: Plan, reporter: Reporter, on_repair: Callable[[Ref], None]) -> None:
        self._client, self._plan, self._reporter, self._on_repair = client, plan, reporter, on_repair
        self._mask = plan.build_masker()
        self._failures = FailureTracker(client, reporter, self._mask)
        self._prober = ReconcileProber(client, plan)
        self._readiness_trigger = ReadinessTrigger(client, plan.list_repair_refs(RepairKind.TRIGGER_READINESS_PROBE))
        self._initial_view: View | None = None  # Crashes up to this view are not attributed to the run.
        self._waiting_for = "OLM"
        self._corrected: set[Ref] = set()
        self._recheck_time = 0.0
        self._ready_since: float | None = None
        self._running_since: dict[tuple[str, str, int], float] = {}

    def wait_for_pod_replacement(self, expected: ExpectedWorkloads) -> None:
        def list_pending(view: View) -> list[Component]:
            outdated = [ref for ref in expected.deployments if ref not in view or not has_replaced_its_pods(view[ref])]
            return [Component(ref, False, "replacing its pods") for ref in outdated]

        self._wait_for_components(expected, expected.queries, list_pending)

    def wait_for_olm(self, expected: ExpectedWorkloads) -> None:
        try:
            self._wait_for_components(
                expected, [*expected.queries, *self._prober.queries], lambda view: self._list_pending(expected, view)
            )
        finally:
            try:
                self._prober.delete_probe_objects(self._client.with_cleanup_timeout(_CLEANUP_SECONDS))
            except OlmUpgradeError as error:
                self._reporter.log_warning(f"{error.message}. It is left over, and can be deleted.")

    def _wait_for_components(
        self, expected: ExpectedWorkloads, queries: list[Query], list_pending: Callable[[View], list[Component]]
    ) -> None:
        try:
            with Watch(self._client, queries, tick=0.1) as watch:
                for view in watch.iter_views(lambda: self._waiting_for):
                    if self._initial_view is None or self._client.transport.outages.has_recent_outage:
                        self._initial_view = view
                    if not (unready := list_pending(view)):
                        return
                    self._waiting_for = self._mask(f"{unready[0].ref}: {unready[0].detail}")
                    self._reporter.log_waiting(f"Waiting for {self._waiting_for}")
                    diagnoses = [*diagnose_components(expected, view, self._initial_view), *self._prober.diagnoses]
                    # Where the APIService is Available and still counts as unready, a real request has failed.
                    if is_condition_true(view.get(PACKAGES_API), "Available"):
                        for api_health in (component for component in unready if component.ref == PACKAGES_API):
                            diagnoses += diagnose_packages_api(api_health, expected.namespace)
                    self._failures.observe_diagnoses(diagnoses)
        except TimedOut as timeout:
            raise self._failures.explain_timeout(timeout) from None

    def _list_pending(self, expected: ExpectedWorkloads, view: View) -> list[Component]:
        self._correct_blocked_deployments(expected, view)
        self._recheck_stuck_csvs(expected, view)
        self._readiness_trigger.observe_view(view)
        unverified = [*self._prober.list_pending(expected, view), *self._list_unstable_deployments(expected, view)]
        unready = [component for component in check_components(expected, view) if not component.healthy]
        if not unready and self._ready_since is None:
            unready = self._check_without_watch(expected)
        if unready:
            self._ready_since = None
            return unready
        self._ready_since = self._ready_since or time.monotonic()
        if unverified:
            return unverified
        if expected.csvs and time.monotonic() - self._ready_since < SETTLE_SECONDS:
            return [Component(expected.csvs[0], False, "Succeeded, making sure that it stays so")]
        if unready := self._check_without_watch(expected):
            self._ready_since = None
        return unready

    def _check_without_watch(self, expected: ExpectedWorkloads) -> list[Component]:
        """Return the unhealthy CSVs and packages API from direct reads. A watch can lag by over `SETTLE_SECONDS`."""
        results = [probe_packages_api(self._client)] if expected.serves_packages else []
        results += [check_csv(ref, self._client.get(ref)) for ref in expected.csvs]
        return [result for result in results if not result.healthy]

    def _list_unstable_deployments(self, expected: ExpectedWorkloads, view: View) -> Iterator[Component]:
        for ref in expected.deployments.keys() & view.keys():
            pods = list(filter(is_active_pod, list_pods(view[ref], view)))
            # A Deployment's status lags behind a pod that was deleted or has just crashed.
            if sum(is_condition_true(pod, "Ready") for pod in pods) < view[ref]["spec"]["replicas"]:
                yield Component(ref, False, "starting its pods")
            for pod in pods:
                for status in list_container_statuses(pod):
                    stability_seconds = get_stability_seconds(status)
                    if (
                        stability_seconds
                        and status.get("ready")
                        and self._get_uptime_seconds(pod, status) < stability_seconds
                    ):
                        yield Component(
                            ref,
                            False,
                            f"it has crashed, so it must now run without a crash for {stability_seconds:.0f}s",
                        )

    def _get_uptime_seconds(self, pod: Obj, status: Obj) -> float:
        key = pod["metadata"]["uid"], status["name"], status["restartCount"]
        if key not in self._running_since:
            # The node's clock is used only for containers that were already running in the initial view.
            was_running = status in list_container_statuses((self._initial_view or {}).get(Ref.from_object(pod), {}))
            initial_uptime = get_uptime_seconds(status, self._client.transport.get_server_time()) if was_running else 0
            self._running_since[key] = time.monotonic() - initial_uptime
        return time.monotonic() - self._running_since[key]

    def _correct_blocked_deployments(self, expected: ExpectedWorkloads, view: View) -> None:
        for ref in self._plan.list_repair_refs(RepairKind.CORRECT_DEPLOYMENT):
            desired = expected.csv_deployments[ref]
            if ref not in self._corrected and ref in view and is_update_blocked(desired, view[ref]):
                with suppress(Conflict):  # The watch delivers the newer object.
                    correct_deployment(self._client, desired, view[ref])
                    self._corrected.add(ref)
                    self._on_repair(ref)
                    self._reporter.log_step(f"Corrected {ref}, which OLM does not update while it is unready")

    def _recheck_stuck_csvs(self, expected: ExpectedWorkloads, view: View) -> None:
        for ref in self._plan.list_repair_refs(RepairKind.RECHECK_CSV):
            if ref in find_stuck_csvs(expected, view) and time.monotonic() - self._recheck_time > _RECHECK_SECONDS:
                self._recheck_time = time.monotonic()
                self._reporter.log_waiting(
                    f"Triggering a reconcile of {ref}, which is Failed though its pods are ready"
                )
                trigger_reconcile(self._client, ref)
                self._on_repair(ref)
