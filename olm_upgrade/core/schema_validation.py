"""Validate data against msgspec schemas at the input boundary, so that other code can rely on its types."""

import ast
import difflib
import re
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import inspect

from olm_upgrade.core.errors import Refused

type Location = tuple[str | int, ...]

_TYPE_NAMES = {
    "object": "a map",
    "array": "a list",
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "null": "nothing",
}


class Schema(msgspec.Struct, kw_only=True, rename="camel"):
    """The base of schemas that declare only the fields that are read, and allow unknown fields."""


class StrictSchema(msgspec.Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """The base of schemas that reject unknown fields, for files in which an ignored key would be a silent error."""


@dataclass(frozen=True)
class SchemaError:
    """A validation error. It never includes the value, which may be a credential."""

    location: Location
    problem: str
    hint: str = ""
    pattern: str = ""  # The regular expression that the value does not match.

    def __str__(self) -> str:
        field_path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.location)
        return f"{field_path.removeprefix('.') or 'it'} {self.problem}"


def validate_schema(value: Any, schema: Any, origin: str, hint: str = "", null_is_absent: bool = True) -> None:
    if error := find_schema_error(value, schema, null_is_absent):
        raise Refused(f"{origin}: {error}", f"{error.hint} {hint}".strip())


def decode_document[T](value: Any, schema: type[T], origin: str, hint: str = "", null_is_absent: bool = True) -> T:
    """Return `value` as an instance of `schema`, or raise Refused with the path of the first invalid field."""
    try:
        return _convert(value, schema)
    except msgspec.ValidationError:
        validate_schema(value, schema, origin, hint, null_is_absent)
        return _convert(drop_nulls(value), schema)


def find_schema_error(value: Any, schema: Any, null_is_absent: bool = True) -> SchemaError | None:
    """Return the first validation error of `value` against `schema`, a Schema or a dataclass.

    With `null_is_absent`, a key with a null value is treated as absent, as in Kubernetes manifests.
    """
    if not _get_error_message(value, schema):
        return None  # Skips the copy below, which is slow for a CRD.
    value = drop_nulls(value) if null_is_absent else deepcopy(value)
    if not (message := _get_error_message(value, schema)):
        return None
    problem, _, path = message.partition(" - at `$")
    location, invalid_value = _resolve_error_path(value, schema, path, message)
    if unknown := re.fullmatch(r"(?s)Object contains unknown field `(.*)`", problem):
        keys = [field.encode_name for field in _get_type_at(schema, location, inspect.StructType).fields]
        return SchemaError(
            (*location, unknown[1]), "is not a key that olm-upgrade takes", suggest_choice(unknown[1], keys)
        )
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return SchemaError(location, f"needs `{missing[1]}`")
    if problem.startswith("Invalid enum value"):
        choices = map(str, _get_type_at(schema, location, inspect.LiteralType).values)
        return SchemaError(location, "is not one of its choices", suggest_choice(str(invalid_value), choices))
    if types := re.fullmatch(r"Expected `(.*)`, got `(.*)`", problem):
        expected = [_TYPE_NAMES.get(name, name) for name in types[1].split(" | ") if name != "null"]
        hint = "Put it in quotes." if "text" in expected and types[2] in ("int", "float", "bool") else ""
        return SchemaError(location, f"must be {' or '.join(expected)}, not {_TYPE_NAMES.get(types[2])}", hint)
    if regex := re.fullmatch(r"Expected `str` matching regex (.*)", problem):
        return SchemaError(location, f"must match {regex[1]}", pattern=ast.literal_eval(regex[1]))
    return SchemaError(location, f"is not valid: {problem[:1].lower()}{problem[1:]}")


def suggest_choice(value: str, choices: Iterable[str]) -> str:
    """Return a hint that names the closest match to `value` in `choices`, or lists them all."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if matches := difflib.get_close_matches(value.lower(), by_lower_case, n=1):
        return f"Did you mean `{by_lower_case[matches[0]]}`?"
    return f"The choices are: {', '.join(by_lower_case.values())}."


def drop_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: drop_nulls(child) for key, child in value.items() if child is not None}
    if isinstance(value, list):
        return [drop_nulls(item) for item in value]
    return value


def _convert[T](value: Any, schema: type[T]) -> T:
    return msgspec.convert(value, schema, dec_hook=lambda other_type, text: other_type(str(text)))


def _get_error_message(value: Any, schema: Any) -> str:
    try:
        _convert(value, schema)
    except msgspec.ValidationError as error:
        return str(error)
    except UnicodeEncodeError:
        return "A key is not valid Unicode"
    return ""


def _resolve_error_path(root: Any, schema: Any, path: str, message: str) -> tuple[Location, Any]:
    """Return the location and value at msgspec's error `path`.

    msgspec writes `[...]` for a map key, so each key is validated alone until `message` is reproduced.
    """
    location: list[str | int] = []
    value = root
    for field, index in re.findall(r"\.([\w$-]+)|\[(\d+|\.\.\.)\]", path):
        step: str | int = int(index) if index.isdigit() else field
        if index == "...":
            for step, child in list(value.items()):
                value.clear()
                value[step] = child
                if _get_error_message(root, schema) == message:
                    break
        location.append(step)
        value = value[step]
    return tuple(location), value


def _get_type_at(schema: Any, location: Location, info_class: type) -> Any:
    def list_alternatives(info: Any) -> list[Any]:
        if isinstance(info, inspect.Metadata):
            return list_alternatives(info.type)
        if isinstance(info, inspect.UnionType):
            return [option for member in info.types for option in list_alternatives(member)]
        return [info]

    def list_child_types(info: Any, step: str | int) -> list[Any]:
        if isinstance(info, inspect.StructType | inspect.DataclassType):
            return [field.type for field in info.fields if field.encode_name == step]
        if isinstance(info, inspect.ListType) and isinstance(step, int):
            return [info.item_type]
        return [info.value_type] if isinstance(info, inspect.DictType) else []

    candidates = list_alternatives(inspect.type_info(schema))
    for step in location:
        candidates = [
            option
            for info in candidates
            for child in list_child_types(info, step)
            for option in list_alternatives(child)
        ]
    return next(info for info in candidates if isinstance(info, info_class))
