"""The schema of a Subscription's `spec.config`, to any depth. It needs no cluster, which may not have OLM yet."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any

from msgspec import Meta, defstruct

from olm_upgrade.core.schema_validation import SchemaError, find_schema_error
from olm_upgrade.kube.models import list_model_fields

QUANTITY_FIELDS = ("sizeLimit", "divisor")
QUANTITY_MAP_FIELDS = ("limits", "requests")

# The fields of OLM's SubscriptionConfig. Each has one of Kubernetes' own types.
_CONFIG_FIELD_TYPES = {
    "env": "List[V1EnvVar]",
    "envFrom": "List[V1EnvFromSource]",
    "resources": "V1ResourceRequirements",
    "nodeSelector": "Dict[str, str]",
    "tolerations": "List[V1Toleration]",
    "affinity": "V1Affinity",
    "volumes": "List[V1Volume]",
    "volumeMounts": "List[V1VolumeMount]",
    "annotations": "Dict[str, str]",
    "selector": "V1LabelSelector",
}
_SCALAR_TYPES: dict[str, Any] = {"str": str, "datetime": str, "int": int, "bool": bool, "object": Any}
_QUANTITY_PATTERN = r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$(?!\n)"
_QUANTITY_TYPE: Any = Annotated[str, Meta(pattern=_QUANTITY_PATTERN)] | Annotated[float, Meta(ge=0, lt=1e30)]


def find_config_error(config: Any) -> SchemaError | None:
    """Return the first validation error of `config`, at a location relative to it."""
    used_fields = _CONFIG_FIELD_TYPES.keys() & config.keys() if isinstance(config, dict) else ()
    error = find_schema_error(config, build_config_type(used_fields), null_is_absent=False)
    if error and error.pattern:
        return SchemaError(error.location, "must be a non-negative quantity, such as 500m, 0.5 or 256Mi")
    if error and error.problem == "must be text, not nothing":
        return SchemaError(error.location, error.problem, 'For an empty string, write "".')
    return error


def build_config_type(validated_fields: Iterable[str] = _CONFIG_FIELD_TYPES) -> Any:
    """Return a msgspec type for a config. Only `validated_fields` get a nested type, whose models must be imported."""
    types = dict.fromkeys(_CONFIG_FIELD_TYPES, Any) | {
        name: _build_type(_CONFIG_FIELD_TYPES[name]) | None for name in validated_fields
    }
    fields = [(name, field_type, None) for name, field_type in types.items()]
    return defstruct("SubscriptionConfig", fields, forbid_unknown_fields=True)


@cache
def _build_type(type_name: str) -> Any:
    if type_name in _SCALAR_TYPES:
        return _SCALAR_TYPES[type_name]
    if match := re.fullmatch(r"List\[(.*)\]", type_name):
        return list[_build_type(match[1])]  # type: ignore[misc]
    if match := re.fullmatch(r"Dict\[str, (.*)\]", type_name):
        return dict[str, _build_type(match[1])]  # type: ignore[misc]
    fields: list[Any] = []
    for name, field_type_name, is_required in list_model_fields(type_name):
        field_type = _build_field_type(name, field_type_name)
        fields.append((name, field_type) if is_required else (name, field_type | None, None))
    return defstruct(type_name, fields, kw_only=True, forbid_unknown_fields=True)


def _build_field_type(field_name: str, type_name: str) -> Any:
    """Return the msgspec type of a field. Quantities are detected by `field_name`, as the models declare `str`."""
    if field_name in QUANTITY_MAP_FIELDS:
        return dict[str, _QUANTITY_TYPE | None]
    return _QUANTITY_TYPE if field_name in QUANTITY_FIELDS else _build_type(type_name)
