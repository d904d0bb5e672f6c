"""Convert an entry of a `patches` list to the record's storage format."""

import re
from pathlib import Path
from typing import Any

from olm_upgrade.core.documents import parse_documents, read_file
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.core.schema_validation import drop_nulls, validate_schema
from olm_upgrade.manifests.patch_targets import SELECTORS, escape_pattern, parse_selector
from olm_upgrade.olm_v0.customization.patch_schemas import TRANSFORMER_SCHEMAS, JsonOperation, StoredPatch


def read_patch_entry(entry: Obj, directory: Path, origin: str) -> list[Obj]:
    """Return a `{target, patch}` for each document of `entry`, which must be a valid `PatchEntry`."""
    path, inline = entry.get("path"), entry.get("patch")
    if (path is None) == (inline is None):
        raise Refused(f"{origin}: a patch needs either `patch` or `path`")
    if path is not None:
        bodies = parse_documents(read_file(directory / path), str(directory / path))
    elif isinstance(inline, str):
        bodies = parse_documents(inline.encode(), f"{origin}: the text of a patch")
    else:
        bodies = [inline]
    if not bodies:
        raise Refused(f"{origin}: a patch is empty")
    explicit_target = drop_nulls(entry.get("target"))
    for body in bodies:
        _require_patch(body, origin)
    return [{"target": _resolve_target(explicit_target, body, origin), "patch": body} for body in bodies]


def require_stored_patch(patch: Obj, origin: str) -> None:
    origin = f"{origin}: in a remembered patch"
    validate_schema(patch, StoredPatch, origin, null_is_absent=False)
    if "transformer" in patch:
        validate_schema(patch.get("settings"), TRANSFORMER_SCHEMAS[patch["transformer"]], origin)
        if patch["transformer"] == "images":
            require_valid_pattern(patch["settings"]["name"], origin)
    else:
        validate_schema({"target": patch.get("target")}, dict[str, dict[str, str]], origin, null_is_absent=False)
        _require_patch(patch.get("patch"), origin)
        _resolve_target(patch["target"], patch["patch"], origin)


def require_valid_pattern(pattern: str, origin: str) -> None:
    try:
        re.compile(f"{pattern}(end)?")
    except re.error as error:
        raise Refused(f"{origin}: {pattern!r} is not a regular expression: {error.msg}") from None


def _require_patch(body: Any, origin: str) -> None:
    if isinstance(body, list):
        validate_schema({"patch": body}, dict[str, list[JsonOperation]], origin)
        for operation in body:
            required_key = {"move": "from", "copy": "from", "remove": "path"}.get(operation["op"], "value")
            if required_key not in operation:
                raise Refused(f"{origin}: a JSON patch's `{operation['op']}` needs `{required_key}`")
    elif not isinstance(body, dict):
        raise Refused(f"{origin}: a patch must be a map, or a list of JSON operations")


def _resolve_target(explicit_target: Obj | None, body: Any, origin: str) -> Obj:
    identity = {
        "kind": get_nested(body, "kind"),
        **{key: get_nested(body, "metadata", key) for key in ("name", "namespace")},
    }
    if explicit_target is None and not (identity["kind"] and identity["name"]):
        raise Refused(f"{origin}: a patch needs a `target`, or its own `kind` and `metadata.name`")
    if not explicit_target:
        return {key: escape_pattern(str(value)) for key, value in identity.items() if value}
    for key, pattern in explicit_target.items():
        if key not in SELECTORS:
            require_valid_pattern(pattern, origin)
            continue
        try:
            parse_selector(pattern)
        except ValueError as error:
            raise Refused(f"{origin}: in a target's {key}, {error}") from None
    return explicit_target
