"""Convert objects to a canonical form. A normalized object is equivalent to the original, so it can be written."""

from collections.abc import Iterable
from typing import Any

from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.manifests.catalog_address import has_alternate_address
from olm_upgrade.manifests.defaults import fill_builtin_defaults, fill_schema_defaults
from olm_upgrade.manifests.pod_canonical_form import canonicalize_pod_templates
from olm_upgrade.manifests.quantities import canonicalize_quantity

# Empty here means absent. Elsewhere it has a meaning, as in `podSelector: {}` and `emptyDir: {}`.
_EMPTY_MEANS_ABSENT = {
    *("metadata", "labels", "annotations", "matchLabels", "nodeSelector", "securityContext", "spec", "strategy"),
    *("resources", "requests", "limits", "cleanup", "customresourcedefinitions", "provider", "icon"),
}
# Go omits these when they are false, zero or empty, or OLM adds their zero values when it rewrites the object.
_ZERO_MEANS_ABSENT = {
    "env": {"value"},
    "volumeMounts": {"readOnly", "subPath"},
    "spec": {"hostNetwork", "hostPID", "hostIPC", "minReadySeconds", "paused"},
    "livenessProbe": {"initialDelaySeconds"},
    "readinessProbe": {"initialDelaySeconds"},
    "subjects": {"apiGroup"},
    "cleanup": {"enabled"},
    "icon": {"base64data", "mediatype"},
}


def normalize_object(obj: Obj, crds: Iterable[Obj] = ()) -> Obj:
    content = get_content_with_defaults(obj, crds)
    canonicalize_pod_templates(content)
    if has_alternate_address(content):
        del content["spec"]["address"]  # Left by a run that was killed, not chosen by an admin.
    return content


def get_content_with_defaults(obj: Obj, crds: Iterable[Obj]) -> Obj:
    """Return `obj` with defaults, no status, and only the name, namespace, labels and annotations as metadata.

    Saved plans of format 1 contain fingerprints of the result, so it must not change for a given live object.
    """
    ref = Ref.from_object(obj)
    metadata = {key: obj["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
    content: Obj = _strip_empty_fields({**obj, "metadata": metadata, "status": None}, "")
    fill_builtin_defaults(content)
    for crd in crds:
        if (crd["spec"]["group"], crd["spec"]["names"]["kind"]) == (ref.group, ref.kind):
            fill_schema_defaults(content, get_crd_schema(crd, ref.version))
    content.pop("status", None)
    return content


def get_crd_schema(crd: Obj, version: str) -> Obj:
    matches = (entry for entry in crd["spec"]["versions"] if entry["name"] == version)
    return dict(get_nested(next(matches, None), "schema", "openAPIV3Schema", default={}))


def build_replacement(content: Obj, live: Obj) -> Obj:
    """Return `content` with the resourceVersion, finalizers, owners and status of `live`, so it can replace `live`."""
    live_metadata = {
        key: entry for key, entry in live["metadata"].items() if key not in ("labels", "annotations", "managedFields")
    }
    status = {"status": live["status"]} if "status" in live else {}
    return {**content, "metadata": live_metadata | content["metadata"], **status}


def _strip_empty_fields(value: Any, parent: str) -> Any:
    if isinstance(value, list):
        return [_strip_empty_fields(item, parent) for item in value]
    if not isinstance(value, dict):
        return value
    cleaned = {}
    for key, raw in value.items():
        child = canonicalize_quantity(raw) if parent in ("requests", "limits") else _strip_empty_fields(raw, key)
        is_empty = child is None or child == [] or (child == {} and key in _EMPTY_MEANS_ABSENT)
        is_omitted_zero = not child and key in _ZERO_MEANS_ABSENT.get(parent, ())
        if not (is_empty or is_omitted_zero):
            cleaned[key] = child
    return cleaned
