"""Evaluate the health of a CSV's Deployments and pods. OLM marks a CSV Succeeded as soon as a pod is first ready."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from olm_upgrade.core.kinds import DEPLOYMENT
from olm_upgrade.core.objects import Obj, Ref, get_labels, get_nested, is_condition_true
from olm_upgrade.core.timestamps import parse_time
from olm_upgrade.olm_v0.installation.diagnosis import diagnose_deployment
from olm_upgrade.olm_v0.installation.pods import FATAL_CRASH_COUNT, Diagnosis, is_active_pod, list_pods
from olm_upgrade.operators.state.configs import is_config_applied
from olm_upgrade.operators.state.olm_resources import Csv

STABILITY_PERIOD_SECONDS = 5
_STABILITY_PERIOD_AFTER_RESTART_SECONDS = 30
# If a Deployment lacks the config when its CSV is this old, OLM ignores that config or a webhook has mutated it.
_CONFIG_TIMEOUT_SECONDS = 60
# OLM does not recover from these CSV reasons. Their diagnosis timeout only covers its cache lag.
_TERMINAL_REASONS = (
    *("UnsupportedOperatorGroup", "InterOperatorGroupOwnerConflict", "InstallComponentFailedNoRetry", "OwnerConflict"),
    *("InvalidInstallStrategy", "InvalidInstallModes", "InvalidWebhookDescription"),
    "CannotModifyStaticOperatorGroupProvidedAPIs",
)


@dataclass(frozen=True)
class Workload:
    diagnoses: tuple[Diagnosis, ...] = ()
    is_available: bool = False  # The CSV has succeeded, and each of its Deployments is available.
    is_stable: bool = False
    has_config: bool = True  # Its Deployments have the Subscription's config.
    cannot_run: bool = False  # The failure is permanent.
    has_terminal_failure: bool = False  # OLM has stopped retrying.
    # Deployments that OLM cannot update, since the CSV changes their immutable selector.
    selector_conflicts: tuple[Obj, ...] = field(default=(), repr=False)
    generations: tuple[int, ...] = ()  # Of its Deployments. They increase when OLM changes one.

    @property
    def is_unhealthy(self) -> bool:
        """Whether it cannot run, or has a diagnosis other than those that are normal during startup."""
        return self.cannot_run or any(
            diagnosis.kind not in ("starting", "requirements") for diagnosis in self.diagnoses
        )


def evaluate_workload(csv: Csv, config: Obj, objects: Mapping[Ref, Obj] | None, now: datetime) -> Workload:
    """Return the status of the Deployments of `csv`, which should have the Subscription config `config`.

    `objects` holds the namespace's Deployments, ReplicaSets and pods. If it is None, only the CSV's status is used.
    """
    namespace = csv.identity["metadata"]["namespace"]
    refs = [DEPLOYMENT.to_ref(name, namespace) for name in csv.selectors]
    deployments = [objects[ref] for ref in refs if ref in objects] if objects else []
    owned_deployments = [
        deployment for deployment in deployments if get_labels(deployment).get("olm.owner") == csv.name
    ]
    selector_conflicts = tuple(
        deployment
        for deployment in deployments
        if "immutable" in csv.install_error
        and get_labels(deployment).get("olm.owner.kind") == "ClusterServiceVersion"
        and deployment["spec"]["selector"] != csv.selectors[deployment["metadata"]["name"]]
    )
    pods = [pod for deployment in owned_deployments for pod in _list_current_pods(deployment, objects or {})]
    diagnoses = [*_diagnose_pods(owned_deployments, pods, objects or {}), *_diagnose_csv(csv)]
    scaled_up = [deployment for deployment in owned_deployments if deployment["spec"].get("replicas")]
    is_available = csv.phase == "Succeeded" and (
        objects is None or (len(owned_deployments) == len(refs) and all(map(_is_available, scaled_up)))
    )
    has_config = all(is_config_applied(deployment, config) for deployment in owned_deployments)
    awaits_config = not has_config and (now - csv.created_at).total_seconds() < _CONFIG_TIMEOUT_SECONDS
    is_stable = all(_is_stable(deployment, objects or {}, now) for deployment in scaled_up)
    return Workload(
        diagnoses=tuple(diagnoses),
        is_available=is_available,
        is_stable=is_available and is_stable and not awaits_config,
        has_config=has_config,
        cannot_run=csv.reason in _TERMINAL_REASONS or any(diagnosis.timeout == 0 for diagnosis in diagnoses),
        has_terminal_failure=csv.reason in _TERMINAL_REASONS,
        selector_conflicts=selector_conflicts,
        generations=tuple(deployment["metadata"]["generation"] for deployment in owned_deployments),
    )


def _is_available(deployment: Obj) -> bool:
    """Apply OLM's rule: `deployment` has no outdated replica and is Available, which may not need every replica."""
    status = deployment.get("status", {})
    return bool(
        status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
        and status.get("updatedReplicas", 0) >= status.get("replicas", 0)
        and status.get("availableReplicas")
        and is_condition_true(deployment, "Available")
    )


def _is_stable(deployment: Obj, objects: Mapping[Ref, Obj], now: datetime) -> bool:
    """Return True if every replica that makes `deployment` available has passed its stability period."""
    stable_pod_count = sum(_is_pod_stable(pod, now) for pod in _list_current_pods(deployment, objects))
    return bool(stable_pod_count >= get_nested(deployment, "status", "availableReplicas", default=1))


def _list_current_pods(deployment: Obj, objects: Mapping[Ref, Obj]) -> list[Obj]:
    """Return the active pods of `deployment`, except those whose OPERATOR_CONDITION_NAME names another CSV."""
    csv_name = get_labels(deployment)["olm.owner"]
    return [
        pod
        for pod in list_pods(deployment, dict(objects))
        if pod["metadata"].get("generateName", "").startswith(f"{deployment['metadata']['name']}-"[:50])
        and is_active_pod(pod)
        and get_pod_csv_name(pod) in (csv_name, None)
    ]


def get_pod_csv_name(pod: Obj) -> str | None:
    variables = (variable for container in pod["spec"]["containers"] for variable in container.get("env") or [])
    return next((entry.get("value") for entry in variables if entry["name"] == "OPERATOR_CONDITION_NAME"), None)


def _is_pod_stable(pod: Obj, now: datetime) -> bool:
    statuses = get_nested(pod, "status", "containerStatuses", default=[])
    for status in statuses:
        running = get_nested(status, "state", "running")
        if running is None or not status.get("ready"):
            return False
        stability_seconds = (
            _STABILITY_PERIOD_AFTER_RESTART_SECONDS if status["restartCount"] else STABILITY_PERIOD_SECONDS
        )
        started_at = parse_time(running.get("startedAt") or pod["metadata"]["creationTimestamp"])
        if (now - started_at).total_seconds() < stability_seconds:
            return False
    return bool(statuses)


def _diagnose_pods(deployments: list[Obj], pods: list[Obj], objects: Mapping[Ref, Obj]) -> Iterator[Diagnosis]:
    for deployment in deployments:
        if deployment["spec"].get("replicas") and not _is_available(deployment):
            for diagnosis in diagnose_deployment(Ref.from_object(deployment), deployment, dict(objects), {}):
                is_pull = diagnosis.kind == "pull"
                hint = "Check that the registry has the image, and that the nodes may pull it."
                yield replace(diagnosis, hint=hint) if is_pull else diagnosis
    # OLM's own controllers may exit 0 on purpose, so `diagnose_deployment` ignores that. An operator must not exit.
    for pod in pods:
        ref = Ref.from_object(pod)
        for status in get_nested(pod, "status", "containerStatuses", default=[]):
            termination = get_nested(status, "state", "terminated") or get_nested(status, "lastState", "terminated")
            if termination and not termination.get("exitCode") and get_nested(status, "state", "running") is None:
                yield Diagnosis(
                    ref=ref,
                    kind="crash",
                    cause=f"container {status['name']} exits, with code 0, instead of running continuously",
                    hint=f"See `kubectl logs -p -n {ref.namespace} {ref.name}`.",
                    timeout=0 if status["restartCount"] + 1 >= FATAL_CRASH_COUNT else None,
                    crashed_container=status["name"],
                )


def _diagnose_csv(csv: Csv) -> Iterator[Diagnosis]:
    ref = Ref.from_object(csv.identity)
    hint = f"See `kubectl describe csv -n {ref.namespace} {ref.name}`."
    if csv.reason in _TERMINAL_REASONS:
        yield Diagnosis(ref, "failed", f"{csv.reason}: {csv.message}", hint, timeout=3)
    elif version_requirement := next((unmet for unmet in csv.unmet_requirements if "minKubeVersion" in unmet), None):
        yield Diagnosis(ref, "requirements", f"needs a newer Kubernetes: {version_requirement}", hint, timeout=0)
    # OLM retries all of these, and its message stays until it does, which can take minutes under load.
    elif csv.unmet_requirements:
        yield Diagnosis(
            ref, "requirements", f"has unmet requirements: {'; '.join(csv.unmet_requirements)}", hint, timeout=None
        )
    elif csv.install_error:
        yield Diagnosis(ref, "failed", f"OLM cannot install it: {csv.install_error}", hint, timeout=None)
    elif csv.phase == "Failed":
        yield Diagnosis(ref, "failed", f"{csv.reason}: {csv.message}", hint, timeout=None)
