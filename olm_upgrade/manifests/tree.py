"""Key list items by identity, so that they can be compared and merged individually.

In a tree, such a list is a `KeyedList` in the list's order. Every other list is a single value.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

from olm_upgrade.core.arguments import ARGV_FIELDS, Flag, parse_arguments
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.redaction import has_plain_name

type FieldPath = tuple[str, ...]


class KeyedList(dict[str, Any]):
    """A list represented as a dict from item identity to item."""


def _get_rule_key(rule: Obj) -> str:
    groups = ",".join(sorted(group or "core" for group in rule.get("apiGroups", [])))
    parts = (",".join(sorted(rule.get(field, []))) for field in ("resources", "resourceNames", "nonResourceURLs"))
    return "/".join(filter(None, (groups, *parts)))


def _get_port_key(port: Obj) -> str:
    return str(port.get("name") or f"{port.get('containerPort') or port['port']}/{port.get('protocol', 'TCP')}")


def _get_content_key(item: Any) -> str:
    return item if isinstance(item, str) else json.dumps(item, sort_keys=True)


def _build_key_getter(field: str) -> Callable[[Obj], str]:
    return lambda item: str(item[field])


NAMED_LISTS = ("containers", "initContainers", "env", "volumes", "imagePullSecrets", "deployments")
SET_LISTS = ("tolerations", "subjects", "envFrom", "ingress", "egress", "add", "drop")
# Each item holds alternatives, such as `value` or `valueFrom`, which would be invalid when mixed.
_LISTS_OF_SINGLE_VALUES = {"env", "volumes", *SET_LISTS}
_OPTIONAL_MAPS = {
    *("metadata", "labels", "annotations", "nodeSelector", "securityContext", "capabilities"),
    *("resources", "requests", "limits", "spec", "data", "features", "grpcPodConfig"),
}
_KEY_GETTERS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(NAMED_LISTS, _build_key_getter("name")),
    **dict.fromkeys(SET_LISTS, _get_content_key),
    **dict.fromkeys(("permissions", "clusterPermissions"), _build_key_getter("serviceAccountName")),
    "volumeMounts": _build_key_getter("mountPath"),
    "hostAliases": _build_key_getter("ip"),
    "installModes": _build_key_getter("type"),
    "ports": _get_port_key,
    "rules": _get_rule_key,
}


def to_tree(value: Any, field: str = "") -> Any:
    if isinstance(value, dict):
        return {key: to_tree(child, key) for key, child in value.items()}
    if isinstance(value, list) and field in ARGV_FIELDS:
        return _build_keyed_list((_get_argument_key(argument), argument) for argument in parse_arguments(value))
    if isinstance(value, list) and field in _KEY_GETTERS:
        try:
            return _build_keyed_list(
                [(_KEY_GETTERS[field](item), item if field in SET_LISTS else to_tree(item)) for item in value]
            )
        except KeyError, TypeError, AttributeError:
            pass  # Another kind's list that happens to have this name.
    return value


def from_tree(node: Any) -> Any:
    if isinstance(node, KeyedList):
        items: list[Any] = []
        for item in node.values():
            items += item.tokens if isinstance(item, Flag) else [from_tree(item)]
        return items
    if isinstance(node, dict):
        return {key: from_tree(child) for key, child in node.items()}
    return node


def _build_keyed_list(items: Iterable[tuple[str, Any]]) -> KeyedList:
    keyed = KeyedList()
    for name, item in items:
        key, occurrence = name, 1
        while key in keyed:
            occurrence += 1
            key = f"{name}#{occurrence}"
        keyed[key] = item
    return keyed


def _get_argument_key(argument: Flag | str) -> str:
    """Return the key of `argument`. Keys are printed, so a flag name that may contain a credential gives "word"."""
    if isinstance(argument, Flag) and has_plain_name(argument):
        return f"--{argument.name}"
    return "word"


def is_single_value(path: FieldPath, *values: Any) -> bool:
    """Return True if the field at `path` is compared atomically, rather than entry by entry."""
    types = {type(value) for value in values if value is not None}
    if types not in ({dict}, {KeyedList}):
        return True
    if len(path) > 1 and path[-2] in _LISTS_OF_SINGLE_VALUES:
        return True
    return path[-1:] == ("strategy",)


def is_optional_map(path: FieldPath, *values: Any) -> bool:
    """Return True if the entries of the field at `path` are independent, so that absent equals empty."""
    return not path or path[-1] in _OPTIONAL_MAPS or any(isinstance(value, KeyedList) for value in values)
