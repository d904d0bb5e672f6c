"""Compare two CRDs semantically, and find stored values that a new schema would prune or reject."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from olm_upgrade.core.objects import Obj, get_annotations, get_labels, get_nested
from olm_upgrade.core.redaction import mask_value
from olm_upgrade.manifests.fields import FieldChange
from olm_upgrade.manifests.normalization import get_crd_schema
from olm_upgrade.manifests.ownership import RELEASE_ANNOTATION
from olm_upgrade.manifests.summaries import format_count, format_truncated_list
from olm_upgrade.manifests.tree import FieldPath
lazy from olm_upgrade.manifests.differences import find_differences  # Slow to import, and only --diff gets here.

_CHILD_PATH_SEGMENTS = {"items": "[]", "additionalProperties": "*"}
_SERVER_DEFAULTS = {"conversion": {"strategy": "None"}, "preserveUnknownFields": False}


def get_storage_version(crd: Obj) -> str:
    return str(next(version["name"] for version in crd["spec"]["versions"] if version["storage"]))


def list_version_names(crd: Obj) -> list[str]:
    return [version["name"] for version in crd["spec"]["versions"]]


def list_dropped_stored_versions(live: Obj, target: Obj) -> list[str]:
    return [
        name
        for name in get_nested(live, "status", "storedVersions", default=[])
        if name not in list_version_names(target)
    ]


def is_same_crd(live: Obj, target: Obj) -> bool:
    """Return True if applying `target` to `live` would change at most the release annotation."""
    return has_metadata_of(live, target) and normalize_crd_spec(live) == normalize_crd_spec(target)


def has_metadata_of(live: Obj, target: Obj) -> bool:
    desired = {key: value for key, value in get_annotations(target).items() if key != RELEASE_ANNOTATION}
    return desired.items() <= get_annotations(live).items() and get_labels(target).items() <= get_labels(live).items()


def summarize_crd_change(live: Obj, target: Obj) -> list[str]:
    old, new = _collect_changed_fields(live, target)
    before, after = list_version_names(live), list_version_names(target)
    phrases = [f"+ version {name}" for name in after if name not in before]
    phrases += [f"- version {name}" for name in before if name not in after]
    if get_storage_version(live) != get_storage_version(target):
        phrases.append(f"stored as {get_storage_version(target)}")
    if rewritten := list_dropped_stored_versions(live, target):
        phrases.append(f"objects stored as {', '.join(rewritten)} are rewritten first")
    changed = [(old[path], new[path]) for path in old.keys() & new.keys() if old[path] != new[path]]
    if added := _list_exclusive_fields(new, old):
        phrases.append(f"{format_count(len(added), 'field')} added")
    # Removing a field drops its stored values, so list the names.
    if removed := _list_exclusive_fields(old, new):
        names = list(dict.fromkeys(".".join([key for key in path[1:] if key != "[]"][-2:]) for path in removed))
        phrases.append(f"{format_count(len(removed), 'field')} removed ({format_truncated_list(names, 3)})")
    if phrases:
        return phrases
    if any(
        {**before_field, "description": ""} != {**after_field, "description": ""}
        for before_field, after_field in changed
    ):
        return ["schema updated"]
    if changed and not any(path[0] != "metadata" for path, _, _ in _list_setting_changes(live, target)):
        return ["descriptions only"]
    return ["descriptions and settings only" if changed else "settings or annotations only"]


def list_crd_field_changes(live: Obj, target: Obj) -> list[FieldChange]:

    # Each schema keyword of a field, such as `required`, is compared as one value.
    old_fields, new_fields = _collect_changed_fields(live, target)
    schema_rows = find_differences(
        {path: keywords for path, keywords in old_fields.items() if keywords != new_fields.get(path)},
        {path: keywords for path, keywords in new_fields.items() if keywords != old_fields.get(path)},
        is_single_value=lambda path, *_: len(path) == 2,
        is_optional_map=lambda *_: True,
    )
    rows = _list_setting_changes(live, target)
    rows += [((*field, f"({keyword})"), old, new) for (field, keyword), old, new in schema_rows]

    def format_value(path: FieldPath, value: Any) -> str | None:
        if value is None:
            return None
        return json.dumps(mask_value(path, value) if path[0] == "metadata" else value)

    return [FieldChange(path, format_value(path, old), format_value(path, new)) for path, old, new in rows]


def find_pruned_paths(value: Any, schema: Obj, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the paths in `value` that the API server would prune under `schema`."""
    if isinstance(value, list):
        for item in value:
            yield from find_pruned_paths(item, schema.get("items", schema), path)
    elif isinstance(value, dict):
        for key, child in value.items():
            child_schema = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
            if key in ("apiVersion", "kind", "metadata") and (not path or schema.get("x-kubernetes-embedded-resource")):
                continue
            if isinstance(child_schema, dict):
                yield from find_pruned_paths(child, child_schema, (*path, key))
            elif not (child_schema or schema.get("x-kubernetes-preserve-unknown-fields")):
                yield (*path, key)


def find_duplicate_keys(value: Any, schema: Obj, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the path of each duplicate key in the lists of `value` that have list-map keys in `schema`."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from find_duplicate_keys(child, schema.get("properties", {}).get(key, {}), (*path, key))
    elif isinstance(value, list) and schema:
        if keys := schema.get("x-kubernetes-list-map-keys"):
            counts = Counter("/".join(str(get_nested(item, key, default="")) for key in keys) for item in value)
            yield from ((*path, name) for name, count in counts.items() if count > 1)
        for item in value:
            yield from find_duplicate_keys(item, schema.get("items", {}), path)


def may_reject_stored_objects(live: Obj, target: Obj) -> bool:
    """Return True if `target` removes a field, or changes list-map keys, pruning or the storage version of `live`."""
    old, new = _collect_changed_fields(live, target)
    keywords = ("x-kubernetes-list-map-keys", "x-kubernetes-preserve-unknown-fields")
    keywords_changed = any(
        old[path].get(key) != new[path].get(key) for path in old.keys() & new.keys() for key in keywords
    )
    return (
        keywords_changed
        or bool(_list_exclusive_fields(old, new))
        or get_storage_version(live) != get_storage_version(target)
    )


def normalize_crd_spec(crd: Obj) -> Obj:
    kind = crd["spec"]["names"]["kind"]
    names = {"listKind": f"{kind}List", "singular": kind.lower()} | crd["spec"]["names"]
    return {**_SERVER_DEFAULTS, **crd["spec"], "names": names}


def _list_setting_changes(live: Obj, target: Obj) -> list[tuple[FieldPath, Any, Any]]:
    def flatten_settings(crd: Obj) -> dict[FieldPath, Any]:
        flat: dict[FieldPath, Any] = {
            ("spec", key): value for key, value in normalize_crd_spec(crd).items() if key != "versions"
        }
        for version in crd["spec"]["versions"]:
            flat |= {(version["name"], key): value for key, value in version.items() if key not in ("name", "schema")}
        for section, get_section in (("annotations", get_annotations), ("labels", get_labels)):
            flat |= {
                ("metadata", section, key): get_section(crd)[key]
                for key in get_section(target)
                if key in get_section(crd)
            }
        return flat

    before, after = flatten_settings(live), flatten_settings(target)
    return [
        (path, before.get(path), after.get(path)) for path in {**after, **before} if before.get(path) != after.get(path)
    ]


def _collect_changed_fields(live: Obj, target: Obj) -> tuple[dict[FieldPath, Obj], dict[FieldPath, Obj]]:
    """Return the schema keywords by field path, for `live` and for `target`. Equal subtrees are omitted."""
    old_fields: dict[FieldPath, Obj] = {}
    new_fields: dict[FieldPath, Obj] = {}

    def compare_schemas(path: FieldPath, old: Obj | None, new: Obj | None) -> None:
        if old == new:
            return
        old_children, new_children = _record_field(old_fields, path, old), _record_field(new_fields, path, new)
        for name in new_children | old_children:
            compare_schemas((*path, name), old_children.get(name), new_children.get(name))

    old_schemas, new_schemas = (
        {name: get_crd_schema(crd, name) for name in list_version_names(crd)} for crd in (live, target)
    )
    for name in new_schemas | old_schemas:
        compare_schemas((name,), old_schemas.get(name), new_schemas.get(name))
    return old_fields, new_fields


def _record_field(fields: dict[FieldPath, Obj], path: FieldPath, schema: Obj | None) -> Obj:
    """Store the keywords of `schema` in `fields[path]`, and return the schemas of its child fields."""
    if schema is None:
        return {}
    keywords = fields[path] = dict(schema)
    children = dict(keywords.pop("properties", {}))
    for key, name in _CHILD_PATH_SEGMENTS.items():
        if isinstance(keywords.get(key), dict):
            children[name] = keywords.pop(key)
    return children


def _list_exclusive_fields(fields: dict[FieldPath, Obj], other_fields: dict[FieldPath, Obj]) -> list[FieldPath]:
    """Return the paths in `fields` that `other_fields` lacks, without their descendants."""
    return [path for path in fields if path not in other_fields and path[:-1] in other_fields]
