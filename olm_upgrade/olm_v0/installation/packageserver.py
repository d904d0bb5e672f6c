"""Compare a live Deployment with the CSV from which olm-operator creates it."""

from copy import deepcopy

from olm_upgrade.core.objects import Obj, Ref, get_nested, index_by_ref, list_csv_deployments
from olm_upgrade.manifests.normalization import normalize_object

SPEC_HASH_LABEL = "olm.deployment-spec-hash"
_INJECTED = {"apiservice-cert", "webhook-cert", "OPERATOR_CONDITION_NAME"}


def index_csv_deployments(csv: Obj) -> dict[Ref, Obj]:
    """Return the normalized Deployments of `csv`, keyed by ref."""
    return index_by_ref(map(normalize_object, list_csv_deployments(csv)))


def build_reconciled_deployment(desired: Obj, live: Obj) -> Obj:
    """Return `live` with the pod spec and replicas of `desired`, keeping the volumes and env that OLM injects."""
    content = normalize_object(live)
    pod, live_pod = deepcopy(desired["spec"]["template"]["spec"]), content["spec"]["template"]["spec"]
    _copy_injected("volumes", live_pod, pod)
    for container in pod["containers"]:
        live_container = next(
            (candidate for candidate in live_pod["containers"] if candidate["name"] == container["name"]),
            live_pod["containers"][0],
        )
        _copy_injected("env", live_container, container)
        _copy_injected("volumeMounts", live_container, container)
    content["spec"]["template"]["spec"] = pod
    content["spec"]["replicas"] = desired["spec"]["replicas"]
    return content


def matches_csv_deployment(desired: Obj, live: Obj) -> bool:
    return build_reconciled_deployment(desired, live) == normalize_object(live)


def _copy_injected(field: str, source: Obj, destination: Obj) -> None:
    declared = [item for item in destination.get(field, []) if item["name"] not in _INJECTED]
    if items := declared + [item for item in get_nested(source, field, default=[]) if item["name"] in _INJECTED]:
        destination[field] = items
