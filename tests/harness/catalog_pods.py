"""Simulate OLM's handling of the pod of each catalog named `NAME`: each new image replaces the pod."""

import hashlib

from harness.api import build_object, get_object_key
from harness.catalog_operator import build_owner_reference
from harness.kubelet import build_crash_status

NAME = "declared"
CRASHING_IMAGE = "quay.io/lab/catalog:crashing"
_LABELS = {"olm.catalogSource": NAME}


def reconcile_pod(api, catalog):
    namespace, image = catalog["metadata"]["namespace"], catalog["spec"]["image"]
    name = f"{NAME}-{hashlib.sha256(image.encode()).hexdigest()[:8]}"
    pods = {pod["metadata"]["name"]: pod for pod in api.list("Pod", namespace, f"olm.catalogSource={NAME}")}
    for outdated in pods.keys() - {name}:
        api.delete(*get_object_key(pods[outdated]))
    if name not in pods:
        spec = {"containers": [{"name": "registry-server", "image": image}]}
        api.apply(
            build_object(
                "Pod",
                f"{namespace}/{name}",
                labels=_LABELS,
                ownerReferences=[build_owner_reference(catalog)],
                spec=spec,
            )
        )


def is_catalog_pod(pod):
    return _LABELS.items() <= pod["metadata"].get("labels", {}).items()


def get_container_status(container, age):
    """Return a crash status for `CRASHING_IMAGE`, or None for the simulated kubelet's default."""
    return build_crash_status(age, "cannot load the catalog") if container["image"] == CRASHING_IMAGE else None
