"""List field changes, and format field paths and values. All returned values are masked."""

import json
import re
from dataclasses import dataclass
from typing import Any

from olm_upgrade.core.arguments import ARGV_FIELDS, Flag
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.redaction import mask_argument, mask_urls, mask_value
from olm_upgrade.manifests.tree import SET_LISTS, FieldPath, from_tree, is_optional_map, is_single_value, to_tree
lazy from olm_upgrade.manifests.differences import find_differences  # Slow to import, and an empty plan needs none.


@dataclass(frozen=True)
class FieldChange:
    """A changed field. `before` and `after` are formatted values, or None where the field is absent."""

    path: FieldPath
    before: str | None
    after: str | None


def list_field_changes(before: Obj, after: Obj) -> list[FieldChange]:
    """Return the changes from `before` to `after` at the granularity of the merge, with removals last."""

    kind = after.get("kind", "")
    rows = find_differences(to_tree(before), to_tree(after), is_single_value, is_optional_map)
    changes = [
        FieldChange(path, format_field_value(kind, path, old), format_field_value(kind, path, new))
        for path, old, new in rows
    ]
    return sorted(changes, key=lambda change: change.after is None)


def format_path(path: FieldPath) -> str:
    text = ""
    for key in path:
        if key == "[]":  # In a schema: any item.
            text += key
        elif key.startswith("("):  # In a schema: a keyword of the field.
            text += f" {key}"
        elif re.fullmatch(r"[A-Za-z]\w*", key):
            text += f".{key}"
        else:
            text += f"[{mask_urls(key)}]"
    return text.lstrip(".")


def format_field_value(kind: str, path: FieldPath, value: Any) -> str | None:
    """Return the tree node `value` at `path` as masked text, or None if it is absent."""
    parent, name = ("", "", *path)[-2:]
    if value is None:
        return None
    if name == "order" and isinstance(value, list):  # A list's keys, masked as in paths.
        return json.dumps([mask_urls(key) for key in value], ensure_ascii=False)
    if parent in ARGV_FIELDS:
        return _format_argument(name, value)
    # Masking paths have no segment for a set item.
    masked = mask_value(path[:-1] if parent in SET_LISTS else path, from_tree(value))
    return masked if isinstance(masked, str) else json.dumps(masked, ensure_ascii=False)


def _format_argument(key: str, value: Flag | str | bool) -> str:
    if isinstance(value, bool):  # The merge represents a flag with no value as True.
        return "true"
    if isinstance(value, str) and key.startswith("-"):
        return mask_argument(Flag(key, is_joined=False, value=value))[1]
    return " ".join(word or '""' for word in mask_argument(value))
