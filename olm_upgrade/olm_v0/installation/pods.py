"""Diagnose why a pod is not running, and whether it can still recover."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.kinds import EVENT
from olm_upgrade.core.objects import Obj, Ref, get_condition, get_labels, get_nested, is_terminating, matches_selector
from olm_upgrade.core.timestamps import parse_time
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.transport import Request

FATAL_CRASH_COUNT = 3
_LOG_LINES = 5
_LOOKUP_SECONDS = 3
_MIN_STABILITY_SECONDS, _MAX_STABILITY_SECONDS = 20, 90
_STARTUP_WINDOW_SECONDS = 300
_PERMANENT_PULL_ERROR = re.compile(
    r"(?i)not ?found|manifest unknown|name unknown|unauthorized|denied|forbidden|no match for platform"
    r"|authentication required|no basic auth|authorization failed|x509:"
)
_TRANSIENT_PULL_ERROR = re.compile(r"(?i)toomanyrequests|too many requests|rate limit|\b50[0234] ")


type DiagnosisKind = Literal[
    "unschedulable",
    "pull",
    "config",
    "starting",
    "crash",
    "stopped",
    "refused",
    "idle",
    "unanswered",
    "requirements",
    "group",
    "failed",
    "unreachable",
    "silent",
    "certificate",
]


@dataclass(frozen=True)
class Diagnosis:
    ref: Ref
    kind: DiagnosisKind
    cause: str
    hint: str
    timeout: float | None  # Seconds to wait for recovery. None: until the run's deadline.
    crashed_container: str = ""

    def __str__(self) -> str:
        return f"{self.ref}: {self.cause}"


def list_container_statuses(pod: Obj) -> list[Obj]:
    return [
        status
        for group in ("initContainerStatuses", "containerStatuses")
        for status in get_nested(pod, "status", group, default=[])
    ]


def diagnose_pod(pod: Obj, initial_pod: Obj | None = None) -> Iterator[Diagnosis]:
    """Diagnose `pod`. Crashes in `initial_pod`, its state when the wait began, may be fixed and are not counted."""
    ref, scheduling = Ref.from_object(pod), get_condition(pod, "PodScheduled")
    if scheduling.get("reason") == "Unschedulable":
        hint = "Add a node that fits, or change the pod's node selector, tolerations or requests."
        yield Diagnosis(ref, "unschedulable", f"it cannot be scheduled: {scheduling.get('message', '')}", hint, None)
    restarts_before = {status["name"]: status["restartCount"] for status in list_container_statuses(initial_pod or {})}
    for status in list_container_statuses(pod):
        if diagnosis := _diagnose_waiting(ref, status) or _diagnose_crash(
            ref, status, restarts_before.get(status["name"], 0)
        ):
            yield diagnosis


def list_pods(deployment: Obj, view: dict[Ref, Obj]) -> list[Obj]:
    """Return the pods in `view` that match the selector of `deployment`, including terminating pods."""
    namespace, selector = Ref.from_object(deployment).namespace, deployment["spec"]["selector"]
    pods = (obj for ref, obj in view.items() if (ref.kind, ref.namespace) == ("Pod", namespace))
    return [pod for pod in pods if matches_selector(selector, get_labels(pod))]


def is_active_pod(pod: Obj) -> bool:
    return not is_terminating(pod) and get_nested(pod, "status", "phase") not in ("Succeeded", "Failed")


def is_shutting_down(pod: Obj, now: datetime) -> bool:
    """Return True if `pod` is terminating but still running, within its grace period.

    The grace period is the limit because a pod on a failed node never finishes terminating.
    """
    is_running = any(get_nested(status, "state", "running") is not None for status in list_container_statuses(pod))
    return is_running and is_terminating(pod) and now < parse_time(pod["metadata"]["deletionTimestamp"])


def get_stability_seconds(status: Obj) -> float:
    """Return the stability period of a container after a crash: a bounded multiple of its last run time."""
    termination = get_nested(status, "lastState", "terminated", default={})
    if not termination.get("exitCode"):
        return 0
    run_seconds = _get_run_seconds(termination)
    if run_seconds > _STARTUP_WINDOW_SECONDS:
        return _MIN_STABILITY_SECONDS  # The crash was not a startup failure.
    return min(max(3 * run_seconds, _MIN_STABILITY_SECONDS), _MAX_STABILITY_SECONDS)


def get_uptime_seconds(status: Obj, now: datetime) -> float:
    started = get_nested(status, "state", "running", "startedAt")
    return (now - parse_time(started)).total_seconds() if started else 0


def diagnose_crash_loops(pod: Obj, now: datetime) -> Iterator[Diagnosis]:
    """Diagnose the containers of `pod` that are Ready only briefly, between the restarts of a crash loop."""
    for status in list_container_statuses(pod):
        termination = get_nested(status, "lastState", "terminated", default={})
        is_crash_looping = status["restartCount"] > 1 and _get_run_seconds(termination) <= _STARTUP_WINDOW_SECONDS
        if status.get("ready") and is_crash_looping and get_uptime_seconds(status, now) < get_stability_seconds(status):
            yield _describe_crash(Ref.from_object(pod), status, termination, timeout=None)


def read_log(client: Client, pod: Ref, container: str, **options: str) -> str:
    """Return the log of `container`, or "" on any error, since a log only supplements a diagnosis."""
    query = {"container": container, **options}
    request = Request("GET", f"{client.get_object_path(pod)}/log", str(pod), query, accept="*/*", retry=False)
    try:
        text = client.with_timeout(_LOOKUP_SECONDS).send(request).data.decode(errors="replace")
    except OlmUpgradeError:
        return ""
    return "" if text.startswith("unable to retrieve container logs") else text.strip()


def read_log_tail(client: Client, pod: Ref, container: str) -> str:
    """Return the last log lines of the crashed `container`, from its previous instance if it has restarted."""
    for previous in ("true", "false"):
        if text := read_log(client, pod, container, tailLines=str(_LOG_LINES), limitBytes="4000", previous=previous):
            return indent_tail(text)
    return ""


def read_last_warning(client: Client, pod: Ref) -> str:
    """Return the last Warning event of `pod`. The kubelet reports a volume mount failure only as an event."""
    query = Query(EVENT, pod.namespace, fields=f"involvedObject.name={pod.name},type=Warning")
    try:
        events = list(client.with_timeout(_LOOKUP_SECONDS).list_objects(query))
    except OlmUpgradeError:
        return ""
    return f": {events[-1].get('message', '')}" if events else ""


def indent_tail(text: str) -> str:
    return "".join(f"\n    {line[:300]}" for line in text.strip().splitlines()[-_LOG_LINES:])


def _diagnose_waiting(ref: Ref, status: Obj) -> Diagnosis | None:
    reason, message = (get_nested(status, "state", "waiting", key, default="") for key in ("reason", "message"))
    if reason in ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"):
        is_permanent = _PERMANENT_PULL_ERROR.search(message) and not _TRANSIENT_PULL_ERROR.search(message)
        timeout = 0 if is_permanent or reason in ("InvalidImageName", "ErrImageNeverPull") else None
        hint = "Check that the registry has the image and the nodes may pull it, or use --image-mirror."
        return Diagnosis(ref, "pull", f"cannot pull {status['image']}: {message}", hint, timeout)
    if reason == "ContainerCreating":
        hint = f"See `kubectl describe pod -n {ref.namespace} {ref.name}`."
        return Diagnosis(ref, "starting", "it is still being set up", hint, None)
    if reason in ("CreateContainerConfigError", "CreateContainerError"):
        hint = "Create the Secret or ConfigMap that it names, or correct the pod's settings."
        return Diagnosis(ref, "config", f"container {status['name']}: {reason}: {message}", hint, 20)
    return None


def _diagnose_crash(ref: Ref, status: Obj, restarts_before: int) -> Diagnosis | None:
    current_termination = get_nested(status, "state", "terminated")
    termination = current_termination or get_nested(status, "lastState", "terminated", default={})
    # From v0.26 the controllers exit 0 on purpose, once they have labeled the objects that they own.
    if status.get("ready") or not termination.get("exitCode"):
        return None
    running = get_nested(status, "state", "running") is not None
    crash_count = status["restartCount"] - restarts_before + (not running)
    return _describe_crash(
        ref, status, termination, timeout=0 if crash_count >= FATAL_CRASH_COUNT and not running else None
    )


def _describe_crash(ref: Ref, status: Obj, state: Obj, timeout: float | None) -> Diagnosis:
    cause = f"container {status['name']} crashed with exit code {state['exitCode']} ({state.get('reason', 'Error')})"
    out_of_memory = state.get("reason") == "OOMKilled"
    hint = "Raise its memory limit." if out_of_memory else f"See `kubectl logs -p -n {ref.namespace} {ref.name}`."
    message_tail = indent_tail(state.get("message", ""))
    return Diagnosis(
        ref, "crash", cause + message_tail, hint, timeout, crashed_container="" if message_tail else status["name"]
    )


def _get_run_seconds(termination: Obj) -> float:
    if not (termination.get("startedAt") and termination.get("finishedAt")):
        return 0
    return (parse_time(termination["finishedAt"]) - parse_time(termination["startedAt"])).total_seconds()
