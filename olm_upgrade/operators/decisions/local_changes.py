"""Find the edits to an installed CSV that an upgrade would discard, and the `spec.config` that preserves them."""

from dataclasses import dataclass
from typing import Any

from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.manifests.fields import list_field_changes
from olm_upgrade.manifests.quantities import is_smaller_quantity
from olm_upgrade.manifests.tree import FieldPath, KeyedList, from_tree, to_tree
from olm_upgrade.operators.decisions.comparison import normalize_deployment
from olm_upgrade.operators.state.pod_templates import CONTAINER_LIST_KEYS, POD_LIST_KEYS, apply_config, merge_items

LIST_KEYS = POD_LIST_KEYS | CONTAINER_LIST_KEYS
# Admins set these, while releases change the other fields too. They are compared when the original CSV is gone.
_ADMIN_FIELDS = ("resources", "nodeSelector", "tolerations", "affinity")


@dataclass(frozen=True)
class ConfigValue:
    """A field of `spec.config`, or one item of a list field, copied from the installed CSV."""

    field: str
    value: Obj
    json_path: str  # Of the value in the installed CSV.


@dataclass(frozen=True)
class LostEdit:
    path: FieldPath  # In `spec.install.spec`, or beginning with `webhookdefinitions`.
    live_value: Any
    target_value: Any
    config_value: ConfigValue | None  # None if no config preserves the edit.


def find_lost_edits(original_csv: Obj | None, live_csv: Obj, target_csv: Obj, config: Obj) -> list[LostEdit]:
    """Return the edits to `live_csv` that neither `target_csv` nor `config` has.

    Without `original_csv`, each resource or scheduling setting that `target_csv` lacks counts as an edit.
    """
    live, target = _extract_editable(live_csv), _extract_editable(target_csv)
    original = _extract_editable(original_csv) if original_csv else None
    _match_renamed_items(target, original or live)
    baseline = original or target
    baseline_tree, live_tree = to_tree(baseline), to_tree(live)
    running_tree, target_tree = (
        to_tree(_apply_config_to_deployments(live, config)),
        to_tree(_apply_config_to_deployments(target, config)),
    )

    def is_lost_edit(path: FieldPath) -> bool:
        if path[-1] == "order" or _has_removed_parent(path, baseline_tree, target_tree):
            return False
        is_admin_value = _get_config_field(path)[0] in _ADMIN_FIELDS and get_nested(live_tree, *path) is not None
        return (original is not None or is_admin_value) and get_nested(running_tree, *path) != get_nested(
            target_tree, *path
        )

    paths = filter(is_lost_edit, (change.path for change in list_field_changes(baseline, live)))
    values = {path: _find_config_value(path, live_tree, target) for path in paths}
    # A config applies to every container, so two edits can need values that exclude each other.
    preserved_tree = to_tree(
        _apply_config_to_deployments(target, extend_config(config, list(filter(None, values.values()))))
    )
    return [
        LostEdit(
            path,
            get_nested(running_tree, *path),
            get_nested(target_tree, *path),
            value if get_nested(preserved_tree, *path) == get_nested(running_tree, *path) else None,
        )
        for path, value in values.items()
    ]


def extend_config(config: Obj, values: list[ConfigValue]) -> Obj:
    extended = dict(config)
    for value in values:
        if value.field in LIST_KEYS:
            extended[value.field] = merge_items(extended.get(value.field) or [], [value.value], LIST_KEYS[value.field])
        elif value.field == "annotations":
            extended[value.field] = (extended.get(value.field) or {}) | value.value
        else:
            extended[value.field] = value.value
    return extended


def _extract_editable(csv: Obj) -> Obj:
    """Return the parts of `csv` that configure the running operator, in canonical form."""
    install = get_nested(csv, "spec", "install", "spec", default={})
    deployments = []
    for deployment in install.get("deployments") or []:
        spec = normalize_deployment(deployment["name"], deployment["spec"])["spec"]
        metadata = spec["template"].get("metadata", {})
        spec["template"]["metadata"] = {key: metadata[key] for key in ("labels", "annotations") if key in metadata}
        deployments.append({"name": deployment["name"], "spec": spec})
    other_sections = {key: install.get(key) for key in ("permissions", "clusterPermissions")}
    other_sections["webhookdefinitions"] = get_nested(csv, "spec", "webhookdefinitions")
    return {"deployments": deployments, **_drop_zero_values(other_sections)}


def _drop_zero_values(value: Any) -> Any:
    """OLM's Go types add some fields with a zero value, and omit others."""
    if isinstance(value, list):
        return [_drop_zero_values(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: kept for key, child in value.items() if (kept := _drop_zero_values(child))}


def _match_renamed_items(target: Obj, previous: Obj) -> None:
    """Give a Deployment or container that `target` renames its name from `previous`, so that their paths match."""

    def restore_name(items: list[Obj], previous_items: list[Obj]) -> None:
        removed = {item["name"] for item in previous_items} - {item["name"] for item in items}
        added = [
            item for item in items if all(item["name"] != previous_item["name"] for previous_item in previous_items)
        ]
        if len(removed) == len(added) == 1:
            added[0]["name"] = removed.pop()

    restore_name(target["deployments"], previous["deployments"])
    previous_specs = {deployment["name"]: deployment["spec"] for deployment in previous["deployments"]}
    for deployment in target["deployments"]:
        specs = deployment["spec"], previous_specs.get(deployment["name"])
        restore_name(*(get_nested(spec, "template", "spec", "containers", default=[]) for spec in specs))


def _has_removed_parent(path: FieldPath, original_tree: Obj, target_tree: Obj) -> bool:
    """Return True if the new version removes the Deployment or container that `path` is in."""
    lists = ("deployments", "containers", "initContainers")
    parents = (path[: index + 2] for index, key in enumerate(path) if key in lists)
    return any(get_nested(original_tree, *parent) and not get_nested(target_tree, *parent) for parent in parents)


def _apply_config_to_deployments(editable: Obj, config: Obj) -> Obj:
    deployments = [
        item | {"spec": normalize_deployment(item["name"], apply_config(item["spec"], config))["spec"]}
        for item in editable["deployments"]
    ]
    return editable | {"deployments": deployments}


def _get_config_field(path: FieldPath) -> tuple[str, FieldPath]:
    """Return the config field that can set `path` and the path of that field's value, or "" if there is none."""
    match path:
        case ("deployments", _, "spec", "template", "spec", "containers", _, field, *_):
            length = 9 if field in CONTAINER_LIST_KEYS else 8 if field == "resources" else 0
        case ("deployments", _, "spec", "template", "spec", field, *_):
            length = 7 if field in POD_LIST_KEYS else 6 if field in ("nodeSelector", "affinity") else 0
        case ("deployments", _, "spec", "template", "metadata", "annotations" as field, *_):
            length = 6
        case _:
            field, length = "", 0
    return (field, path[:length]) if length else ("", ())


def _find_config_value(path: FieldPath, live_tree: Obj, target: Obj) -> ConfigValue | None:
    field, source_path = _get_config_field(path)
    value = from_tree(get_nested(live_tree, *source_path)) if field else None
    if value is None:
        # An empty value erases the CSV's own.
        return ConfigValue(field, {}, "") if field in ("resources", "affinity") else None
    if field == "resources" and _would_lower_other_limit(value, source_path[-2], target):
        return None
    return ConfigValue(field, value, _format_json_path(live_tree, source_path))


def _format_json_path(tree: Obj, path: FieldPath) -> str:
    json_path = ".spec.install.spec"
    for key in path:
        json_path += f"[{list(tree).index(key)}]" if isinstance(tree, KeyedList) else f".{key}"
        tree = tree[key]
    return json_path


def _would_lower_other_limit(resources: Obj, container_name: str, target: Obj) -> bool:
    """`config.resources` applies to every container, so a sidecar's limits could starve the operator itself."""
    return any(
        is_smaller_quantity(limit, other_limit)
        for deployment in target["deployments"]
        for container in get_nested(deployment, "spec", "template", "spec", "containers", default=[])
        if container["name"] != container_name
        for name, limit in get_nested(resources, "limits", default={}).items()
        if (other_limit := get_nested(container, "resources", "limits", name))
    )
