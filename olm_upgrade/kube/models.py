"""Describe the fields of Kubernetes' types, from the `kubernetes` package's generated models."""

from typing import NamedTuple

lazy from kubernetes.client import models  # Each model is slow to import, and few runs need one.


class ModelField(NamedTuple):
    json_name: str
    type_name: str  # Such as "str", "V1EnvVar", "List[V1EnvVar]" or "Dict[str, str]".
    is_required: bool


def list_model_fields(model_name: str) -> list[ModelField]:
    """Return the fields of the model `model_name`, such as "V1EnvVar"."""
    model = getattr(models, model_name)
    required = {field.alias or name for name, field in model.model_fields.items() if field.is_required()}
    return [
        ModelField(json_name, model.openapi_types[name], is_required=bool({name, json_name} & required))
        for name, json_name in model.attribute_map.items()
    ]
