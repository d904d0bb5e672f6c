"""Redact credentials from output and saved plans.

A credential can be in any field, so every string in an object is redacted unless its field path is allowlisted.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from olm_upgrade.core.arguments import ARGV_FIELDS, Flag, parse_arguments
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.redaction_allowlist import (
    is_allowlisted,
    is_allowlisted_flag_value,
    is_allowlisted_positional,
    is_known_flag,
)

MASK = "***"

_USERINFO_START = re.compile(r"://|(?<![\w.%\\-])(?=[\w.%\\-]+:(?!//))")
_UP_TO_LAST_AT_SIGN = re.compile(r"(?s).*@(?!sha\d+:)")
_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]+")
_BEARER = re.compile(r"(?i)\b(bearer|basic) [\w.~+/=-]{12,}")
_FLAG_NAME = re.compile(r"--?[A-Za-z][\w.-]*|--?")
_MIN_SECRET_LENGTH = 4  # Replacing shorter values would corrupt unrelated words and numbers in a message.


def mask_urls(text: str) -> str:
    """Redact URL userinfo, URL queries and Authorization header values in arbitrary `text`."""
    if "@" in text:
        text = re.sub(r"\S+", lambda match: _mask_userinfo(match[0]), text)
    return _BEARER.sub(rf"\1 {MASK}", _QUERY.sub(rf"\1{MASK}", text))


def mask_user_url(url: str) -> str:
    """Redact the userinfo and query of a user-supplied `url`, whose scheme and userinfo may be malformed."""
    without_userinfo = re.sub(r"(?s)^(\w+://)?.*@", rf"\1{MASK}@", url)
    return re.sub(r"(?s)\?.+", f"?{MASK}", without_userinfo)


def mask_value(path: tuple[str, ...], value: Any) -> Any:
    """Return a copy of `value`, the field at `path` of an object, with all non-allowlisted strings redacted."""
    field = path[-1] if path else ""
    if isinstance(value, dict):
        return {key: mask_value((*path, key), child) for key, child in value.items()}
    if isinstance(value, list) and field in ARGV_FIELDS:
        return [word for argument in parse_arguments(value) for word in mask_argument(argument)]
    if isinstance(value, list):
        return [mask_value(_get_item_path(path, item), item) for item in value]
    is_variable = path[-3:-2] == ("env",) and field == "value"
    if not isinstance(value, str):
        is_unquoted_secret = is_variable and value is not None and not is_allowlisted(path, json.dumps(value))
        return MASK if is_unquoted_secret else value
    if not is_allowlisted(path, value):
        return MASK
    return mask_user_url(value) if is_variable else mask_urls(value)


def mask_argument(argument: Flag | str) -> list[str]:
    """Return the tokens of `argument`, each either unchanged or redacted."""
    if isinstance(argument, str):
        return [argument if is_allowlisted_positional(argument) else MASK]
    raw_name, value = argument.raw_name, argument.value
    if not has_plain_name(argument):
        raw_name = MASK
    if value and not is_allowlisted_flag_value(argument.name, value):
        value = MASK
    return Flag(raw_name, argument.is_joined, value and mask_urls(value)).tokens


def has_plain_name(flag: Flag) -> bool:
    """Return False if the name of `flag` may include a value: `-pPASSWORD`, or `--header 'A: b'` as one token."""
    may_end_in_value = not (flag.raw_name.startswith("--") or flag.is_joined or len(flag.name) <= 1)
    return is_known_flag(flag.name) or (bool(_FLAG_NAME.fullmatch(flag.raw_name)) and not may_end_in_value)


def has_redacted_text(obj: Obj) -> bool:
    return any(text != masked_text for text, masked_text in _list_string_pairs(obj))


class Masker:
    """Replaces the redacted values of `objects` in arbitrary text, such as log lines and API server messages."""

    def __init__(self, objects: Iterable[Obj]) -> None:
        self._objects = list(objects)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            if secret in text:
                # A short value matches only as a whole word.
                pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<![\w-]){re.escape(secret)}(?![\w-])"
                text = re.sub(pattern, MASK, text)
        return mask_urls(text)

    @cached_property
    def _secrets(self) -> list[str]:
        """The strings to redact, longest first, so that a substring is not replaced before its containing string."""
        texts = {pair for obj in self._objects for pair in _list_string_pairs(obj)}
        visible_strings = {masked_text for _, masked_text in texts}
        redacted = {
            part
            for text, masked_text in texts
            if text != masked_text
            for part in _list_quotable_parts(text, masked_text)
        }
        return sorted(
            (text for text in redacted - visible_strings if len(text) >= _MIN_SECRET_LENGTH), key=len, reverse=True
        )


def _mask_userinfo(word: str) -> str:
    up_to_host = _UP_TO_LAST_AT_SIGN.match(word)
    start = _USERINFO_START.search(word, 0, up_to_host.end()) if up_to_host else None
    if not (up_to_host and start):
        return word
    return f"{word[: start.end()]}{MASK}@{word[up_to_host.end() :]}"


def _get_item_path(path: tuple[str, ...], item: Any) -> tuple[str, ...]:
    if path[-1:] == ("env",) and isinstance(item, dict):
        return (*path, str(item.get("name")))
    return path


def _list_string_pairs(obj: Obj) -> Iterator[tuple[str, str]]:
    """Yield (original, redacted) for each user-editable string in `obj`."""

    def walk_pairs(value: Any, masked: Any) -> Iterator[tuple[str, str]]:
        if isinstance(masked, str):
            yield str(value), masked
        elif isinstance(masked, dict):
            for key in masked:
                yield from walk_pairs(value[key], masked[key])
        elif isinstance(masked, list):
            for item, masked_item in zip(value, masked, strict=True):
                yield from walk_pairs(item, masked_item)

    # The skipped fields are written by controllers, or contain a schema.
    skipped = ("status", "spec") if obj.get("kind") == "CustomResourceDefinition" else ("status",)
    content = {key: value for key, value in obj.items() if key not in skipped}
    metadata = obj.get("metadata") or {}
    content["metadata"] = {key: metadata.get(key) for key in ("name", "namespace", "labels", "annotations")}
    return walk_pairs(content, mask_value((), content))


def _list_quotable_parts(text: str, masked_text: str) -> Iterator[str]:
    """Yield the substrings of `text` that a message may quote, escaped or not: the redacted part, or a credential."""
    prefix, suffix = masked_text.partition(MASK)[0], masked_text.rpartition(MASK)[2]
    redacted = text.removeprefix(prefix).removesuffix(suffix)
    parts = [redacted, *redacted.splitlines()]
    if prefix.endswith("://") or suffix.startswith("@"):
        parts.append(redacted.partition(":")[2])
    # Skip a serialized copy of the object, such as kubectl's: each value is checked at its own field path.
    if not re.search(r'"(apiVersion|kind)":', redacted):
        parts += re.findall(
            r"(?i)(?:pass\w*|pwd|secret|token|key|bearer|basic)[\"']?[=:\s]+[\"']?([^\s\"',;&]+)", redacted
        )
        parts += [word for word in re.findall(r"[\w+/.~%-]{8,}", redacted) if re.search(r"[A-Za-z]\d|\d[A-Za-z]", word)]
    for part in parts:
        yield from (part, unquote(part), json.dumps(part, ensure_ascii=False)[1:-1])
