"""Diagnose why OLM is not ready: the object, the cause and the next step."""

from collections.abc import Iterator
from dataclasses import replace

from olm_upgrade.core.kinds import PACKAGES_API
from olm_upgrade.core.objects import (
    Obj,
    Ref,
    get_annotations,
    get_condition,
    get_nested,
    is_condition_true,
    is_terminating,
)
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.watch import View
from olm_upgrade.olm_v0.installation.operator_csvs import list_unmet_requirements
from olm_upgrade.olm_v0.installation.pods import Diagnosis, diagnose_pod, read_last_warning, read_log_tail
from olm_upgrade.olm_v0.installation.readiness import Component, ExpectedWorkloads, is_rolled_out

_REVISION = "deployment.kubernetes.io/revision"


def diagnose_components(
    expected: ExpectedWorkloads, view: View, initial_view: View | None = None
) -> Iterator[Diagnosis]:
    rolled_out = True
    for ref in expected.deployments:
        deployment = view.get(ref)
        is_current = deployment is not None and not expected.is_stale(ref, deployment)
        rolled_out = rolled_out and is_current and is_rolled_out(deployment or {})
        if deployment and is_current and not is_rolled_out(deployment):
            yield from diagnose_deployment(ref, deployment, view, initial_view or {})
    for ref in expected.csvs:
        yield from _diagnose_csv(ref, view.get(ref))
    available = get_condition(view.get(PACKAGES_API), "Available")
    if expected.serves_packages and rolled_out and available.get("reason") == "FailedDiscoveryCheck":
        yield Diagnosis(
            PACKAGES_API,
            "unreachable",
            f"the control plane cannot reach packageserver, whose pods are healthy: {available.get('message', '')}",
            "Allow TCP 5443 from the control plane to the pods: see firewall rules (private GKE), security groups"
            " (EKS) and mesh sidecars. Until then, no namespace can finish being deleted.",
            60,
        )


def diagnose_packages_api(api_health: Component, namespace: str) -> Iterator[Diagnosis]:
    if "certificate has expired" in api_health.detail:
        hint = f"Have OLM issue a new one: `kubectl delete secret -n {namespace} packageserver-service-cert`."
        yield Diagnosis(
            api_health.ref, "certificate", f"packageserver's certificate has expired; it {api_health.detail}", hint, 30
        )
    elif not api_health.healthy and api_health.detail != "starting":
        yield Diagnosis(
            api_health.ref, "silent", api_health.detail, "See packageserver's logs, and the route to port 5443.", 60
        )


def with_evidence(client: Client, diagnosis: Diagnosis) -> Diagnosis:
    """Return `diagnosis` with the pod's log tail or last warning event, which are read only for display."""
    if diagnosis.crashed_container:
        evidence = read_log_tail(client, diagnosis.ref, diagnosis.crashed_container)
    else:
        evidence = read_last_warning(client, diagnosis.ref) if diagnosis.kind == "starting" else ""
    return replace(diagnosis, cause=diagnosis.cause + evidence)


def _list_owned(owner: Obj, view: View) -> list[Obj]:
    uid = owner["metadata"]["uid"]
    return [
        obj
        for obj in view.values()
        if any(reference["uid"] == uid for reference in get_nested(obj, "metadata", "ownerReferences", default=[]))
    ]


def diagnose_deployment(ref: Ref, deployment: Obj, view: View, initial_view: View) -> Iterator[Diagnosis]:
    if deployment["spec"].get("paused") or not deployment["spec"]["replicas"]:
        hint = "Resume it with `kubectl rollout resume`, or scale it up."
        yield Diagnosis(ref, "stopped", "it is paused or scaled to zero", hint, 0)
    # This rollout may be the fix for the old pods' failures, so only the newest ReplicaSet is checked.
    replica_sets = [owned for owned in _list_owned(deployment, view) if _is_current_replica_set(deployment, owned)]
    for replica_set in replica_sets:
        if is_condition_true(replica_set, "ReplicaFailure"):
            message = get_condition(replica_set, "ReplicaFailure").get("message", "")
            hint = (
                "Raise the ResourceQuota."
                if "quota" in message
                else "Change the policy that refuses them, or the pods."
            )
            # Old pods count against a quota until they are deleted.
            yield Diagnosis(
                ref, "refused", f"its pods are refused: {message}", hint, 40 if "exceeded quota" in message else 10
            )
        for pod in _list_owned(replica_set, view):
            if not is_terminating(pod):
                yield from diagnose_pod(pod, initial_view.get(Ref.from_object(pod)))


def _is_current_replica_set(deployment: Obj, replica_set: Obj) -> bool:
    same_revision = get_annotations(replica_set).get(_REVISION) == get_annotations(deployment).get(_REVISION)
    return same_revision and bool(replica_set["spec"]["template"]["spec"] == deployment["spec"]["template"]["spec"])


def _diagnose_csv(ref: Ref, csv: Obj | None) -> Iterator[Diagnosis]:
    status = get_nested(csv, "status", default={})
    reason, hint = status.get("reason", ""), f"See `kubectl describe csv -n {ref.namespace} {ref.name}`."
    if reason == "RequirementsNotMet":
        unmet = list_unmet_requirements(csv)
        details = "; ".join(
            f"{item.get('kind')} {item.get('name')}: {item.get('message') or item.get('status')}" for item in unmet
        )
        yield Diagnosis(ref, "requirements", f"it has unmet requirements: {details or status.get('message')}", hint, 60)
    elif reason in ("TooManyOperatorGroups", "NoOperatorGroup", "UnsupportedOperatorGroup"):
        yield Diagnosis(
            ref, "group", status.get("message", reason), f"Give {ref.namespace} exactly one OperatorGroup.", 20
        )
    elif reason in (
        "OwnerConflict",
        "InstallComponentFailed",
        "InstallComponentFailedNoRetry",
        "InvalidInstallStrategy",
    ):
        yield Diagnosis(ref, "failed", f"{reason}: {status.get('message', '')}", hint, 60)
