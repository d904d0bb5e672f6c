"""The catalogs and operators that a cluster file declares."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace

from olm_upgrade.core.errors import Refused, UsageError
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.schema_validation import SchemaError
from olm_upgrade.operators.config_schema import find_config_error

_OPTIONAL_STRING_FIELDS = ("version", "channel", "catalog")


@dataclass(frozen=True)
class DeclaredCatalog:
    name: str
    image: str
    namespace: str | None = None  # None: OLM's global catalog namespace.


@dataclass(frozen=True)
class DeclaredOperator:
    package: str
    namespace: str
    version: str | None = None  # None: follow the channel.
    channel: str | None = None
    catalog: str | None = None  # NAME, or NAMESPACE/NAME.
    watch: Sequence[str] | None = None  # The target namespaces; ["*"] means all namespaces.
    config: Obj | None = None  # The Subscription's `spec.config`.
    source_location: str = field(default="", compare=False)  # For errors, such as "cluster.yaml, line 12".
    _: KW_ONLY
    validate: InitVar[bool] = True  # False if the caller reports errors itself, or describes a live Subscription.

    def __post_init__(self, validate: bool) -> None:
        if validate and (error := self.find_validation_error()):
            raise (Refused if error.location[0] == "config" else UsageError)(str(error), error.hint)

    def find_validation_error(self) -> SchemaError | None:
        """Return the first validation error. An empty value is one: it is most likely an unset variable."""
        for name in ("package", "namespace", *_OPTIONAL_STRING_FIELDS):
            value, is_optional = getattr(self, name), name in _OPTIONAL_STRING_FIELDS
            if not (_is_non_empty_string(value) or (value is None and is_optional)):
                hint = "Omit it for the default." if is_optional else ""
                return SchemaError((name,), "must be a non-empty string", hint)
        return self._find_watch_error() or self._find_config_error()

    def _find_watch_error(self) -> SchemaError | None:
        if self.watch is None:
            return None
        hint = 'Name the namespaces, give "*" for all namespaces, or omit it for the default.'
        if isinstance(self.watch, str) or not self.watch:
            return SchemaError(("watch",), "must be a non-empty list of namespaces", hint)
        for index, namespace in enumerate(self.watch):
            if not _is_non_empty_string(namespace):
                return SchemaError(("watch", index), "must be a non-empty string", hint)
        if "*" in self.watch and len(set(self.watch)) > 1:
            return SchemaError(("watch",), 'cannot name namespaces beside "*"')
        return None

    def _find_config_error(self) -> SchemaError | None:
        if self.config is None:
            return None
        try:
            config = json.loads(json.dumps(self.config, allow_nan=False))
        except TypeError, ValueError:
            return SchemaError(("config",), "has a value that JSON cannot express")
        error = find_config_error(config)
        return error and replace(error, location=("config", *error.location))


def _is_non_empty_string(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
