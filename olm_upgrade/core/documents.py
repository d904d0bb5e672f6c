"""All YAML parsing and serialization: releases, patches, cluster files and kubeconfigs."""

import json
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from olm_upgrade.core.errors import Refused

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 500_000
_CI_COMMAND_PREFIX = re.compile(r"#(?=#(?i:vso)?\[)")
_ANCHOR = re.compile(rb"&\0?[\w-]")  # In UTF-8 or UTF-16. With none, there is no alias to expand.


class _LimitExceeded(Exception):
    pass


class _Loader(yaml.CSafeLoader):
    """Enforces the depth and value limits while composing, since deep nesting would overflow the C parser's stack."""

    depth = values = 0

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        """Return string scalars directly, skipping alias tracking. A CRD schema consists almost entirely of them."""
        is_text = node.tag == self.DEFAULT_SCALAR_TAG and node.id == "scalar"
        return node.value if is_text else super().construct_object(node, deep)

    def descend_resolver(self, parent: Any, index: Any) -> None:
        self.depth += 1
        self.values += 1
        _enforce_limits(self.depth, self.values)

    def ascend_resolver(self) -> None:
        self.depth -= 1


# Kubernetes has no such types: an unquoted date or `=` is a string.
for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


# Kubernetes' parser has no base 60 numbers, so `12:30` is a string too.
def _construct_number(loader: Any, node: Any) -> Any:
    return node.value if ":" in node.value else yaml.SafeLoader.yaml_constructors[node.tag](loader, node)


for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _construct_number)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_string(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Double-quote `text` if it could be a CI workflow command, which keeps it on one line and allows escapes."""
    style = '"' if _CI_COMMAND_PREFIX.search(text) or re.search(r"(?m)^\s*::", text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_string)

# Quote strings that kubectl, unlike PyYAML, would parse as a boolean or a number.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^([yYnN]|[-+]?(0[oOxXbB]\w+|\.?\d[\d_]*\.?\d*([eE][-+]?\d+)?))$"),
    list("yYnN-+.0123456789"),
)


def dump_documents(documents: list[Any], explicit_start: bool = True) -> str:
    text = yaml.dump_all(documents, Dumper=_Dumper, explicit_start=explicit_start, sort_keys=False, width=10**6)
    return _CI_COMMAND_PREFIX.sub(r"\\u0023", str(text))


def _enforce_limits(depth: int, value_count: int, size: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise _LimitExceeded(f"is nested more than {MAX_DEPTH} levels deep")
    if value_count > MAX_VALUES:
        raise _LimitExceeded(f"holds more than {MAX_VALUES:,} values")
    if size > MAX_BYTES:
        raise _LimitExceeded(f"is larger than {MAX_BYTES // 2**20} MiB")


def _enforce_limits_with_aliases_expanded(roots: list[Any]) -> None:
    level, depth, value_count, size = roots, 0, 0, 0
    while level:
        depth += 1
        next_level: list[Any] = []
        for node in level:
            if isinstance(node, yaml.ScalarNode):
                size += len(node.value)
                continue
            previous_length = len(next_level)
            next_level.extend(node.value if isinstance(node, yaml.SequenceNode) else chain.from_iterable(node.value))
            value_count += len(next_level) - previous_length
            _enforce_limits(depth, value_count)
        _enforce_limits(depth, value_count, size)
        level = next_level


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise Refused(f"cannot read {str(path)!r}: no file can have that name") from None


def parse_documents(data: bytes, origin: str) -> list[Any]:
    """Return the non-empty YAML documents in `data` as JSON values, with `kind: List` replaced by its items."""
    loader = _Loader(data)
    try:
        _enforce_limits(0, 0, len(data))
        roots = []
        while loader.check_node():
            roots.append(loader.get_node())
        if _ANCHOR.search(data):
            _enforce_limits_with_aliases_expanded(roots)
        # Through JSON, so that keys are strings and aliased values are separate copies.
        documents = json.loads(json.dumps([loader.construct_document(root) for root in roots], allow_nan=False))
    except _LimitExceeded as error:
        raise Refused(f"{origin} {error}, which is past the limit") from None
    except yaml.MarkedYAMLError as error:
        # str(error) quotes the source line, which may contain a credential.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = re.sub(
            r"(?s)could not determine a constructor.*", "put text that starts with ! in quotes", error.problem or ""
        )
        raise Refused(f"{origin}{line}: not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise Refused(f"{origin} is not UTF-8 or UTF-16 text: {error.reason} at byte {error.position}") from None
    except TypeError, ValueError, LookupError:
        raise Refused(f"{origin} holds a YAML value that JSON cannot express") from None
    unpacked = (document["items"] if _is_list(document) else [document] for document in documents)
    return [document for group in unpacked for document in group if document is not None]


def _is_list(document: Any) -> bool:
    return isinstance(document, dict) and document.get("kind") == "List" and isinstance(document.get("items"), list)


class SourcePositions:
    """Source positions of the values in a file's first document, for error messages. `data` must be valid YAML."""

    def __init__(self, data: bytes) -> None:
        loader = _Loader(data)
        roots = []
        while loader.check_node():
            roots.append(loader.get_node())
        self._root = next((root for root in roots if root and root.tag != "tag:yaml.org,2002:null"), None)

    def get_line_number(self, location: Sequence[str | int]) -> int:
        return self._find_node(location)[0]

    def get_source_text(self, location: Sequence[str | int]) -> str | None:
        """Return the source text of the scalar at `location`, or None if there is no scalar."""
        node = self._find_node(location)[1]
        return str(node.value) if isinstance(node, yaml.ScalarNode) else None

    def find_duplicate_key(self) -> tuple[str, int, int] | None:
        """Return the first duplicate map key and both line numbers. The parser silently keeps the last value."""
        nodes = [self._root]
        for node in nodes:
            if isinstance(node, yaml.SequenceNode):
                nodes += node.value
            elif isinstance(node, yaml.MappingNode):
                lines: dict[str, int] = {}
                for key, value in node.value:
                    if str(key.value) in lines:
                        return key.value, lines[str(key.value)], key.start_mark.line + 1
                    lines[str(key.value)] = key.start_mark.line + 1
                    nodes.append(value)
        return None

    def _find_node(self, location: Sequence[str | int]) -> tuple[int, Any]:
        """Return the line and node at `location`. With no node, as in a merged map, use the nearest parent's line."""
        node: Any = self._root
        line = node.start_mark.line + 1 if node else 1
        for step in location:
            if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                start = node = node.value[step]
            elif isinstance(node, yaml.MappingNode):
                start, node = next(((key, value) for key, value in node.value if key.value == step), (None, None))
            else:
                start = None
            if start is None:
                return line, None
            line = start.start_mark.line + 1
        return line, node
