"""Validate a pod template before rollout: dry-run the real pod, and run a probe copy with no side effects."""

import secrets
from collections.abc import Collection
from contextlib import suppress

from olm_upgrade.core.errors import OlmUpgradeError, TimedOut
from olm_upgrade.core.kinds import POD
from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.core.parallel import Task, parallel_map, spawn, wait_for_any
from olm_upgrade.core.progress import Reporter
from olm_upgrade.core.redaction import Masker
from olm_upgrade.kube.api_errors import ApiError, Conflict
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import View, Watch
from olm_upgrade.olm_v0.execution.failure_tracker import FailureTracker
from olm_upgrade.olm_v0.installation.pods import Diagnosis, diagnose_pod, indent_tail, list_container_statuses
from olm_upgrade.olm_v0.planning.reconcile_probes import PROBE_LABEL

REQUIRED_SCC_ANNOTATION = "openshift.io/required-scc"
_NONEXISTENT_EXECUTABLE = "/olm-upgrade-runs-nothing"
_CLEANUP_TIMEOUT_SECONDS = 10
_PULL_TIMEOUT_SECONDS = 120
_LIFETIME_SECONDS = 3600  # If a run is killed and never repeated, the kubelet terminates its probe pod.
_PLACEMENT_FIELDS = (
    *("nodeSelector", "nodeName", "tolerations", "priorityClassName", "runtimeClassName", "schedulerName"),
    *("imagePullSecrets", "serviceAccountName", "securityContext", "hostUsers"),
)
_PULL_CONTAINER_FIELDS = ("image", "imagePullPolicy", "resources", "securityContext")


def find_pod_admission_error(client: Client, namespace: str, name: str, template: Obj) -> str | None:
    """Return the server's reason for rejecting a pod of `template`, or None if the dry run passes.

    Raise ApiError if the user lacks permission to create pods in `namespace`.
    """
    try:
        client.create(build_dry_run_pod(namespace, name, template), dry_run=True)
    except ApiError as error:
        if error.is_missing_permission:
            raise
        return None if is_quota_exceeded(error) else error.detail
    return None


def build_dry_run_pod(namespace: str, deployment_name: str, template: Obj) -> Obj:
    """Return a pod with the parts of `template` that a ReplicaSet copies."""
    metadata = {key: get_nested(template, "metadata", key, default={}) for key in ("labels", "annotations")}
    metadata |= {"name": f"{deployment_name[:46]}-{secrets.token_hex(5)}", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def is_quota_exceeded(error: ApiError) -> bool:
    """Return True if `error` reports an exceeded quota.

    Callers do not treat that as a rejection: the pods being replaced count toward the quota until they are deleted.
    """
    return "exceeded quota" in error.detail


def get_pod_placement(pod_spec: Obj) -> Obj:
    """Return the scheduling, image pull and security fields of `pod_spec`."""
    placement = {field: pod_spec[field] for field in _PLACEMENT_FIELDS if field in pod_spec}
    # Copy only node affinity: anti-affinity to the real pods could make the probe pod unschedulable.
    if affinity := get_nested(pod_spec, "affinity", "nodeAffinity"):
        placement["affinity"] = {"nodeAffinity": affinity}
    return placement


def build_empty_probe_pod(namespace: str, placement: Obj) -> Obj:
    metadata = {
        "name": f"olm-upgrade-probe-{secrets.token_hex(3)}",
        "namespace": namespace,
        "labels": {PROBE_LABEL: "true", "sidecar.istio.io/inject": "false"},
    }
    # Without a service account token, the pod cannot modify the cluster even if its process keeps running.
    probe_settings = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
    }
    spec = {**placement, **probe_settings, "activeDeadlineSeconds": _LIFETIME_SECONDS, "containers": []}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def build_pull_container(name: str, container: Obj) -> Obj:
    """Return a container that pulls the image of `container` and fails to start, so no unknown code runs."""
    copied = {field: container[field] for field in _PULL_CONTAINER_FIELDS if field in container}
    return copied | {"name": name, "command": [_NONEXISTENT_EXECUTABLE]}


def build_pull_probe_pod(namespace: str, template: Obj) -> Obj:
    """Return a pod that pulls every image of `template` as the real pod would, and runs none of them."""
    pod_spec = template["spec"]
    pod = build_empty_probe_pod(namespace, get_pod_placement(pod_spec))
    if scc := get_nested(template, "metadata", "annotations", REQUIRED_SCC_ANNOTATION):
        pod["metadata"]["annotations"] = {REQUIRED_SCC_ANNOTATION: scc}
    containers = [*(pod_spec.get("initContainers") or []), *pod_spec["containers"]]
    pod["spec"]["containers"] = [build_pull_container(container["name"], container) for container in containers]
    return pod


def run_probe_pods(client: Client, pods: list[Obj], reporter: Reporter, mask: Masker) -> None:
    """Run `pods`, and raise an error with the cause unless every container passes. The pods are always deleted."""
    if any(pod["spec"].get("volumes") for pod in pods):
        failures = FailureTracker(client, reporter, mask)
    else:  # With no volume to mount, ContainerCreating means a slow pull or a busy node.
        failures = FailureTracker(client, reporter, mask, {"starting": _PULL_TIMEOUT_SECONDS})
    namespaces = {Ref.from_object(pod).namespace for pod in pods}
    create_client = client.with_timeout(client.deadline.remaining)
    create_tasks: list[Task[None]] = []
    try:
        create_tasks += (spawn(_create_probe_pod, create_client, pod) for pod in pods)
        for create_task in create_tasks:
            create_task.result()
        with Watch(client, [_build_probe_query(namespace) for namespace in namespaces]) as watch:
            watch.wait_until(lambda view: _have_probes_passed(pods, view, failures), "the probe pod")
    except TimedOut as timeout:
        raise failures.explain_timeout(timeout) from None
    finally:
        # Wait for in-flight create requests, which would otherwise leak their pods.
        create_client.deadline.cancel()
        for create_task in create_tasks:
            wait_for_any([create_task])
        for namespace in namespaces:
            delete_probe_pods(client, namespace, reporter)


def delete_probe_pods(client: Client, namespace: str, reporter: Reporter) -> None:
    """Delete all probe pods in `namespace`, including those left by a killed run."""
    client = client.with_cleanup_timeout(_CLEANUP_TIMEOUT_SECONDS)
    try:
        parallel_map(
            lambda pod: client.delete(pod, gracePeriodSeconds=0),
            list(client.list_objects(_build_probe_query(namespace))),
        )
    except OlmUpgradeError as error:
        reporter.log_warning(
            f"{error.message}. Remove the probe: `kubectl delete pods -n {namespace} -l {PROBE_LABEL}`"
        )


def _build_probe_query(namespace: str) -> Query:
    return Query(POD, namespace, PROBE_LABEL)


def _create_probe_pod(client: Client, pod: Obj) -> None:
    with suppress(Conflict):  # The name is random, so a conflict means that this request was retried.
        client.create(pod, strict=False)  # OLM drops the unknown fields of a CSV's pod template.


def _have_probes_passed(pods: Collection[Obj], view: View, failures: FailureTracker) -> bool:
    pending_count = 0
    diagnoses: list[Diagnosis] = []
    for pod in pods:
        ref = Ref.from_object(pod)
        if ref not in view:
            raise OlmUpgradeError(f"{ref} was deleted before it finished")
        statuses = {status["name"]: status for status in list_container_statuses(view[ref])}
        unfinished = [
            c["name"] for c in pod["spec"]["containers"] if not _has_container_passed(c, statuses.get(c["name"]))
        ]
        if unfinished and get_nested(view[ref], "status", "phase") == "Failed":
            raise OlmUpgradeError(
                f"{ref} failed: {get_nested(view[ref], 'status', 'message', default='no reason given')}"
            )
        pending_count += len(unfinished)
        # Diagnose only unfinished containers: a pull-only container is expected to fail.
        status = view[ref].get("status", {}) | {"containerStatuses": [statuses[n] for n in unfinished if n in statuses]}
        diagnoses += diagnose_pod(view[ref] | {"status": status})
    failures.observe_diagnoses(diagnoses)
    return not pending_count


def _has_container_passed(container: Obj, status: Obj | None) -> bool:
    terminated = get_nested(status, "state", "terminated")
    if container["command"] == [_NONEXISTENT_EXECUTABLE]:
        # Some runtimes detect the missing executable when they create the container, others when they start it.
        return terminated is not None or _NONEXISTENT_EXECUTABLE in get_nested(
            status, "state", "waiting", "message", default=""
        )
    if terminated and terminated["exitCode"]:
        outcome = f"exit code {terminated['exitCode']}{indent_tail(terminated.get('message', ''))}"
        raise OlmUpgradeError(
            f"{container['name']} does not start from {container['image']}: {outcome}",
            "If the target no longer takes one of your flags, remove that flag.",
        )
    return terminated is not None
