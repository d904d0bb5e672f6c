"""Pre-pull the images needed to install operators while OLM starts. OLM itself would request them sequentially."""

from contextlib import suppress

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.kube.api_errors import ApiError
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.installation.detection import get_main_container, get_program
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.olm_v0.preflight.probe_runner import build_pull_probe_pod
from olm_upgrade.operators.declared import OperatorsPlan
from olm_upgrade.releases.images import with_built_in_images

_POD_NAME = "olm-upgrade-probe-images"
_CLEANUP_SECONDS = 10


def build_prepull_pod(client: Client, olm: Plan, operators: OperatorsPlan) -> Obj | None:
    """Return a pod that pulls the catalog and opm images that the node lacks, or None if none is needed.

    This applies only to a first install on a single node. With more nodes, it is unknown which will need each image.
    """
    if olm.operation != "install" or not operators.namespaces:
        return None
    nodes = []
    with suppress(ApiError):
        nodes = next(client.list_pages(Query(kinds.NODE, page_size=2)))["items"]
    objects = with_built_in_images(olm.final_objects, olm.version, lambda _: True)
    controller = next((obj for obj in objects if get_program(obj) == "catalog"), None)
    if len(nodes) != 1 or controller is None:
        return None
    olm_container = get_main_container(controller)
    required_images = [get_nested(obj, "spec", "image") for obj in objects if obj["kind"] == kinds.CATALOG_SOURCE.name]
    required_images += operators.declared_catalogs.values()
    required_images += [
        arg.removeprefix("--opmImage=") for arg in olm_container.get("args", []) if arg.startswith("--opmImage=")
    ]
    cached_images = {
        name for image in get_nested(nodes[0], "status", "images", default=[]) for name in image.get("names") or []
    }
    missing_images = [image for image in dict.fromkeys(required_images) if image and image not in cached_images]
    if not missing_images:
        return None
    # A kubelet pulls one image at a time, so OLM's image goes first, to avoid delaying OLM.
    containers: list[Obj] = [
        olm_container | {"name": f"image-{index}", "image": image, "imagePullPolicy": "IfNotPresent", "resources": {}}
        for index, image in enumerate([olm_container["image"], *missing_images])
    ]
    pod_spec = controller["spec"]["template"]["spec"] | {"containers": containers, "initContainers": []}
    pod = build_pull_probe_pod(olm.namespace, {"spec": pod_spec})
    pod["metadata"]["name"] = _POD_NAME
    return pod


def describe_prepull_pod(pod: Obj) -> str:
    images = ", ".join(container["image"] for container in pod["spec"]["containers"][1:])
    return f"{Ref.from_object(pod)} runs nothing, pulls {images} early, and is deleted again"


def create_prepull_pod(client: Client, pod: Obj) -> None:
    with suppress(ApiError):  # Without the pod, each image is pulled on demand.
        client.create(pod)


def delete_prepull_pod(client: Client, namespace: str) -> None:
    """Delete the pre-pull pod in `namespace`, including one left by a killed run."""
    client = client.with_cleanup_timeout(_CLEANUP_SECONDS)
    with suppress(OlmUpgradeError):  # The pod runs nothing, and the next run deletes it.
        if pod := client.get(kinds.POD.to_ref(_POD_NAME, namespace)):
            client.delete(pod, gracePeriodSeconds=0)
