"""Convert pod templates to the form that Go serializes, as the API server does and as OLM does in a CSV."""

from typing import Any

from olm_upgrade.core.objects import Obj, list_deployment_specs
from olm_upgrade.manifests.quantities import canonicalize_quantity

_QUANTITY_FIELDS = ("sizeLimit", "divisor")
# Go omits these when they are false or zero. Other booleans and numbers are pointers, and are kept.
_OMITTED_IF_ZERO = ("stdin", "stdinOnce", "tty", "hostPort", "initialDelaySeconds", "partition")
_FREE_FORM_MAPS = ("labels", "annotations", "matchLabels", "nodeSelector", "volumeAttributes", "options")
# Go omits all other empty strings.
_WRITTEN_IF_EMPTY = {
    ("hostPath", "type"),
    ("grpc", "service"),
    ("httpHeaders", "value"),
    ("sysctls", "value"),
    ("spec", "storageClassName"),
}


def canonicalize_pod_templates(obj: Obj) -> None:
    for _, spec in list_deployment_specs(obj):
        _canonicalize_fields(spec.get("template"), "template")


def _canonicalize_fields(value: Any, parent: str) -> None:
    if isinstance(value, list):
        for item in value:
            _canonicalize_fields(item, parent)
    if not isinstance(value, dict) or parent in _FREE_FORM_MAPS:
        return
    for key, child in list(value.items()):
        if _is_omitted(parent, key, child):
            del value[key]
        elif key in _QUANTITY_FIELDS or parent == "overhead":
            value[key] = canonicalize_quantity(child)
        else:
            _canonicalize_fields(child, key)


def _is_omitted(parent: str, key: str, value: Any) -> bool:
    if value == "":
        return (parent, key) not in _WRITTEN_IF_EMPTY
    return value == 0 and (key in _OMITTED_IF_ZERO or (key == "readOnly" and parent != "csi"))
