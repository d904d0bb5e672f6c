"""Validate a bundle's properties. They are JSON inside a string, which no API server has checked."""

from typing import Any

from msgspec import field

from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.core.schema_validation import Schema, drop_nulls, find_schema_error

REQUIRES_PACKAGE = "olm.package.required"
CONSTRAINT = "olm.constraint"
_MAX_DEPTH = 64  # Constraints are evaluated recursively.


class _Package(Schema):
    package_name: str = ""
    version: str = ""
    release: str = ""


class _PackageRequirement(Schema):
    package_name: str = ""
    version_range: str = ""


class _Gvk(Schema, kw_only=True):
    group: str = ""
    version: str
    kind: str


class _CelRule(Schema):
    rule: str = ""


class _CompoundConstraint(Schema):
    constraints: list[_Constraint] = field(default_factory=list)


class _Constraint(Schema):
    package: _PackageRequirement | None = None
    gvk: _Gvk | None = None
    cel: _CelRule | None = None
    all_of: _CompoundConstraint | None = field(default=None, name="all")
    any_of: _CompoundConstraint | None = field(default=None, name="any")
    none_of: _CompoundConstraint | None = field(default=None, name="not")


_SCHEMAS = {
    "olm.package": _Package,
    "olm.gvk": _Gvk,
    "olm.gvk.required": _Gvk,
    REQUIRES_PACKAGE: _PackageRequirement,
    CONSTRAINT: _Constraint,
}


def list_valid_properties(document: Any) -> list[Obj]:
    """Return the well-formed properties in `document` of the types that affect resolution, and skip all others."""
    entries = get_nested(document, "properties")
    return [drop_nulls(entry) for entry in entries if _is_valid(entry)] if isinstance(entries, list) else []


def _is_valid(entry: Any) -> bool:
    schema = _SCHEMAS.get(kind) if isinstance(kind := get_nested(entry, "type"), str) else None
    return (
        schema is not None
        and not _exceeds_depth(entry, _MAX_DEPTH)
        and not find_schema_error(entry.get("value"), schema)
    )


def _exceeds_depth(value: Any, max_depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return max_depth == 0 or any(_exceeds_depth(child, max_depth - 1) for child in children)
