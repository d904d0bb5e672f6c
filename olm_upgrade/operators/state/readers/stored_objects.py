"""Validate a CRD's stored objects against the schema in a bundle."""

import re
from collections.abc import Iterator
from typing import Any

lazy from jsonschema import Draft4Validator  # Slow to import, and few upgrades need it.

from olm_upgrade.core.kinds import get_crd_kind
from olm_upgrade.core.objects import Obj, Ref, get_name
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.manifests.crd_schemas import find_pruned_paths, get_storage_version
from olm_upgrade.manifests.fields import format_path
from olm_upgrade.manifests.normalization import get_crd_schema
from olm_upgrade.operators.state.candidates import StoredObjects
from olm_upgrade.operators.state.conversion import has_conversion_webhook, list_conversion_crds


def list_served_versions(crd: Obj) -> list[str]:
    return [version["name"] for version in crd["spec"]["versions"] if version.get("served")]


def validate_stored_objects(client: Client, live: Obj, target: Obj, target_csv: Obj | None = None) -> StoredObjects:
    """Validate the objects of the CRD `live` against `target`, in each version that both serve, as OLM does.

    Unlike OLM, also report the values that would be pruned.
    """
    # A conversion webhook of the new version may turn old objects into valid ones, so OLM only warns then.
    skips_validation = has_conversion_webhook(target)
    # OLM also configures a webhook that only the CSV declares, but only after it has validated the objects.
    converts = skips_validation or get_name(target) in list_conversion_crds(target_csv or {})
    invalid: list[str] = []
    pruned: list[str] = []
    for version in list_served_versions(live):
        schema = get_crd_schema(target, version)
        validates = (
            not skips_validation and version in list_served_versions(target) and schema != get_crd_schema(live, version)
        )
        # Reading prunes by the stored version's schema. Without a converter, the next write prunes by the new one's.
        pruning_schemas = [schema, *([] if converts else [get_crd_schema(target, get_storage_version(target))])]
        pruning_schemas = [
            pruning_schema
            for pruning_schema in pruning_schemas
            if pruning_schema and pruning_schema != get_crd_schema(live, version)
        ]
        if version != get_storage_version(live):
            pruning_schemas = []
        if not (validates or pruning_schemas):
            continue
        for obj in client.list_objects(Query(get_crd_kind(live, version))):
            if validates:
                invalid += [
                    f"{Ref.from_object(obj)} ({violation})" for violation in find_schema_violations(obj, schema)
                ]
            pruned += [
                f"{Ref.from_object(obj)} ({format_path(path)})"
                for pruning_schema in pruning_schemas
                for path in find_pruned_paths(obj, pruning_schema)
            ]
    return StoredObjects(invalid=tuple(dict.fromkeys(invalid)), pruned=tuple(dict.fromkeys(pruned)))


def find_schema_violations(obj: Obj, schema: Obj) -> Iterator[str]:
    """Yield the field path and rule of each violation of `schema` in `obj`. Omit the value: it may be a credential."""

    for error in Draft4Validator(_to_json_schema(schema)).iter_errors(obj):
        field_path = format_path(tuple("[]" if isinstance(step, int) else step for step in error.absolute_path))
        if error.validator == "required":
            yield f"{field_path or 'it'}: {error.message}"
        else:
            yield f"{field_path} breaks the rule {error.validator}: {str(error.validator_value)[:80]}"


def _to_json_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    converted = dict(schema)
    if "properties" in schema:
        converted["properties"] = {name: _to_json_schema(child) for name, child in schema["properties"].items()}
    for key in {"items", "additionalProperties", "not"} & schema.keys():
        converted[key] = _to_json_schema(schema[key])
    for key in {"allOf", "anyOf", "oneOf"} & schema.keys():
        converted[key] = list(map(_to_json_schema, schema[key]))
    if "pattern" in schema and not _is_python_compatible_pattern(schema["pattern"]):
        del converted["pattern"]
    return {"anyOf": [{"type": "null"}, converted]} if schema.get("nullable") else converted


def _is_python_compatible_pattern(pattern: str) -> bool:
    if "[:" in pattern or "[[" in pattern:  # Go's named classes, such as [[:alpha:]].
        return False
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True
