"""Trigger a pod's readiness probe early. The kubelet runs it whenever a pod that is not Ready changes."""

import time
from contextlib import suppress

from olm_upgrade.core.objects import Obj, Ref, get_labels, get_nested
from olm_upgrade.kube.api_errors import ApiError
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.watch import View
from olm_upgrade.manifests.ownership import RECONCILE_TRIGGER_LABEL
from olm_upgrade.olm_v0.execution.repair_writes import trigger_reconcile
from olm_upgrade.olm_v0.installation.pods import is_active_pod, list_container_statuses, list_pods

_DELAYS_SECONDS = (0.5, 1.5, 3, 5)  # Since the pod was first seen running. The periodic probe follows soon.


class ReadinessTrigger:
    def __init__(self, client: Client, deployments: list[Ref]) -> None:
        self._client, self._deployments = client, deployments
        self._due_times: dict[Ref, list[float]] = {}

    def observe_view(self, view: View) -> None:
        pods = (pod for ref in self._deployments if ref in view for pod in _list_owned_pods(view[ref], view))
        for pod in pods:
            has_stale_label = RECONCILE_TRIGGER_LABEL in get_labels(pod) and Ref.from_object(pod) not in self._due_times
            if has_stale_label or self._is_due(pod):
                self._due_times.setdefault(Ref.from_object(pod), [])
                with suppress(ApiError):  # Fall back to the kubelet's periodic probe.
                    trigger_reconcile(self._client, Ref.from_object(pod))

    def _is_due(self, pod: Obj) -> bool:
        statuses = list_container_statuses(pod)
        if not any(get_nested(status, "state", "running") is not None and not status["ready"] for status in statuses):
            return False
        now = time.monotonic()
        due_times = self._due_times.setdefault(Ref.from_object(pod), [now + seconds for seconds in _DELAYS_SECONDS])
        if not due_times or now < due_times[0]:
            return False
        del due_times[0]
        return True


def _list_owned_pods(deployment: Obj, view: View) -> list[Obj]:
    prefix = f"{Ref.from_object(deployment).name}-"
    return [
        pod
        for pod in list_pods(deployment, view)
        if is_active_pod(pod) and Ref.from_object(pod).name.startswith(prefix)
    ]
