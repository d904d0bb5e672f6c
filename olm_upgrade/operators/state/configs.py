"""Normalize and compare a Subscription's `spec.config`, and detect whether a Deployment has it yet.

An empty value can have a meaning: `nodeSelector: {role: ""}` selects nodes, and `affinity: {}` erases the CSV's own.
So a comparison ignores only what the CRD's defaults and OLM's Go types add or drop when OLM rewrites a Subscription.
"""

from typing import Any

from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.manifests.quantities import canonicalize_quantity
from olm_upgrade.operators.config_schema import QUANTITY_FIELDS, QUANTITY_MAP_FIELDS

# Fields whose keys the user chooses, so no rule about a field name applies inside them.
_STRING_MAP_FIELDS = (
    "nodeSelector",
    "annotations",
    "labels",
    "matchLabels",
    "options",
    "volumeAttributes",
    "userAnnotations",
)

# Pointers, for which "" selects no class while an absent value selects the default class.
_SIGNIFICANT_EMPTY_STRINGS = ("storageClassName", "volumeAttributesClassName")
# `omitempty` fields that are no pointers, and `divisor`, which Go always writes.
_ZERO_VALUES: Obj = {
    **dict.fromkeys(("readOnly", "chapAuthDiscovery", "chapAuthSession", "sslEnabled"), False),
    "partition": 0,
    "divisor": "0",
}
# By parent field: the CRD's defaults, and the structs that Go writes even when they are empty.
_DEFAULTS: dict[str, Obj] = {
    "fileKeyRef": {"optional": False},
    "azureDisk": {"fsType": "ext4"},
    "iscsi": {"iscsiInterface": "default"},
    "rbd": {"keyring": "/etc/ceph/keyring", "pool": "rbd", "user": "admin"},
    "scaleIO": {"fsType": "xfs", "storageMode": "ThinProvisioned"},
    "volumeClaimTemplate": {"metadata": {}},
    "spec": {"resources": {}},
}

# OLM applies a config as a whole, so these fields are enough to detect it.
_POD_FIELDS = ("nodeSelector", "tolerations", "volumes")
_CONTAINER_FIELDS = ("env", "envFrom", "volumeMounts")


def normalize_config(config: Obj) -> Obj:
    """Return `config` as it is written to a Subscription: without nulls, and with quantities as canonical strings."""
    normalized: Obj = _normalize_value(config, "config")
    return normalized


def list_changed_config_keys(live: Obj, desired: Obj) -> list[str]:
    """Return the top-level keys whose meaning differs between the `live` and the `desired` config."""
    live, desired = _to_comparable_config(live), _to_comparable_config(desired)
    if live.get("resources") == {} and "resources" not in desired:
        del live["resources"]  # OLM before v0.18.0 adds it to every Subscription.
    return [key for key in live | desired if live.get(key) != desired.get(key)]


def is_config_applied(deployment: Obj, config: Obj) -> bool:
    """Return True if the pod template of `deployment` has `config`.

    OLM finds a CSV's Subscription by `status.installedCSV`, which it often writes after it has created the Deployment.
    So an operator's first pods may run without their config, and be replaced a moment later.
    """
    pod = deployment["spec"]["template"]["spec"]
    container = pod["containers"][0]
    live = {key: pod.get(key) for key in _POD_FIELDS} | {key: container.get(key) for key in _CONTAINER_FIELDS}
    live, desired = _to_comparable_config(live), _to_comparable_config(config)
    for variable in (*live.get("env", []), *desired.get("env", [])):
        variable.setdefault("value", "")  # An empty value overrides the CSV's value.
    has_resources = all(
        get_nested(desired, "resources", part, default={}).keys()
        <= get_nested(container, "resources", part, default={}).keys()
        for part in QUANTITY_MAP_FIELDS
    )
    return has_resources and all(
        _contains_subset(live.get(key), desired[key]) for key in (*_POD_FIELDS, *_CONTAINER_FIELDS) if key in desired
    )


def _normalize_value(value: Any, field_name: str) -> Any:
    if isinstance(value, list | tuple):
        return [_normalize_value(item, field_name) for item in value]
    if not isinstance(value, dict):
        return canonicalize_quantity(value) if field_name in QUANTITY_FIELDS else value
    entries = {key: child for key, child in value.items() if child is not None}
    if field_name in _STRING_MAP_FIELDS:
        return entries
    if field_name in QUANTITY_MAP_FIELDS:
        return {key: canonicalize_quantity(child) for key, child in entries.items()}
    return {key: _normalize_value(child, key) for key, child in entries.items()}


def _to_comparable_config(config: Obj) -> Obj:
    comparable: Obj = _drop_defaults(normalize_config(config), "config")
    return comparable


def _drop_defaults(value: Any, field_name: str) -> Any:
    if isinstance(value, list):
        return [_drop_defaults(item, field_name) for item in value]
    if not isinstance(value, dict) or field_name in (*_STRING_MAP_FIELDS, *QUANTITY_MAP_FIELDS):
        return value
    children = {key: _drop_defaults(child, key) for key, child in value.items()}
    return {key: child for key, child in children.items() if not _is_default(field_name, key, child)}


def _is_default(parent_name: str, field_name: str, value: Any) -> bool:
    if value == "":
        return field_name not in _SIGNIFICANT_EMPTY_STRINGS
    if value == [] or (value == {} and field_name in (*_STRING_MAP_FIELDS, *QUANTITY_MAP_FIELDS)):
        return True
    return value in (_ZERO_VALUES.get(field_name), _DEFAULTS.get(parent_name, {}).get(field_name))


def _contains_subset(live: Any, desired: Any) -> bool:
    if isinstance(desired, dict):
        return isinstance(live, dict) and all(_contains_subset(live.get(key), value) for key, value in desired.items())
    if isinstance(desired, list):
        return all(any(_contains_subset(live_item, item) for live_item in live or []) for item in desired)
    return bool(live == desired)
