"""The reconcile probe: create an object that only one controller reconciles, and wait until it does."""

import time
from dataclasses import dataclass, field

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.kube.api_errors import NotFound
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import View
from olm_upgrade.olm_v0.installation.detection import get_program
from olm_upgrade.olm_v0.installation.idle_diagnosis import diagnose_idle_controller, format_logs_hint
from olm_upgrade.olm_v0.installation.operator_csvs import drop_cleanup_finalizer
from olm_upgrade.olm_v0.installation.pods import (
    Diagnosis,
    is_active_pod,
    is_shutting_down,
    list_container_statuses,
    list_pods,
)
from olm_upgrade.olm_v0.installation.readiness import Component, ExpectedWorkloads, has_replaced_its_pods
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.olm_v0.planning.reconcile_probes import RECONCILER_BY_KIND, is_reconciled

_DIAGNOSIS_INTERVAL_SECONDS = 4


@dataclass
class _Attempt:
    containers: set[tuple[str, int]]  # (pod UID, restart count). A new process must pass the probe again.
    probe_uid: str
    diagnosis_time: float = field(default_factory=time.monotonic)
    causes: list[Diagnosis] = field(default_factory=list)


class ReconcileProber:
    def __init__(self, client: Client, plan: Plan) -> None:
        self._client, self._plan = client, plan
        self._attempts: dict[Ref, _Attempt] = {}
        self.diagnoses: list[Diagnosis] = []

    @property
    def queries(self) -> list[Query]:
        refs = map(Ref.from_object, self._plan.probe_objects)
        return [Query(self._client.get_kind(ref), ref.namespace, name=ref.name) for ref in refs]

    def list_pending(self, expected: ExpectedWorkloads, view: View) -> list[Component]:
        self.diagnoses = []
        return [
            Component(ref, False, "Ready, reconcile probe pending")
            for probe_object in self._plan.probe_objects
            for ref, desired in expected.deployments.items()
            if get_program(desired) == RECONCILER_BY_KIND[probe_object["kind"]]
            and not self._has_reconciled(probe_object, view.get(ref), view)
        ]

    def delete_probe_objects(self, client: Client) -> None:
        for probe_object in self._plan.probe_objects:
            delete_probe_object(client, Ref.from_object(probe_object))

    def _has_reconciled(self, probe_object: Obj, deployment: Obj | None, view: View) -> bool:
        if not (deployment and has_replaced_its_pods(deployment)):
            return False
        pods, now = list_pods(deployment, view), self._client.transport.get_server_time()
        active_pods = list(filter(is_active_pod, pods))
        # A pod that is Terminating may still be running, and reconcile the probe object instead of the new pod.
        if not (active_pods and all(map(_is_running, active_pods))) or any(is_shutting_down(pod, now) for pod in pods):
            return False
        ref = Ref.from_object(probe_object)
        containers = {
            (pod["metadata"]["uid"], status["restartCount"])
            for pod in active_pods
            for status in list_container_statuses(pod)
        }
        attempt = self._attempts.get(ref)
        if attempt is None or attempt.containers != containers:
            delete_probe_object(self._client, ref)
            created = self._client.build_retry(NotFound)(self._client.apply, probe_object, force=True).json()
            self._attempts[ref] = _Attempt(containers, created["metadata"]["uid"])
            return False
        if get_nested(view.get(ref), "metadata", "uid") == attempt.probe_uid and is_reconciled(view[ref]):
            return True
        self.diagnoses += self._diagnose_unreconciled(attempt, deployment, active_pods)
        return False

    def _diagnose_unreconciled(self, attempt: _Attempt, deployment: Obj, pods: list[Obj]) -> list[Diagnosis]:
        if time.monotonic() - attempt.diagnosis_time > _DIAGNOSIS_INTERVAL_SECONDS:
            plan = self._plan
            attempt.causes = diagnose_idle_controller(
                self._client, deployment, pods, plan.version, plan.layout, read_logs=True
            )
            attempt.diagnosis_time = time.monotonic()
        ref = Ref.from_object(deployment)
        hint = f"{format_logs_hint(ref)} On a large cluster it takes a while to start."
        return attempt.causes or [Diagnosis(ref, "unanswered", "its pod runs, but has done no work yet", hint, None)]


def delete_probe_object(client: Client, ref: Ref) -> None:
    if live := client.get(ref):
        client.delete(live)
        if ref.kind == kinds.CSV.name:
            drop_cleanup_finalizer(client, ref)  # It owns nothing for OLM to clean up, and OLM may be down.


def _is_running(pod: Obj) -> bool:
    statuses = get_nested(pod, "status", "containerStatuses", default=[])
    return bool(statuses) and all(get_nested(status, "state", "running") is not None for status in statuses)
