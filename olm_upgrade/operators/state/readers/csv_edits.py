"""Detect whether the installed CSV was edited, and read the manifest from which it was created."""

from typing import Any

from olm_upgrade.core import kinds
from olm_upgrade.core.kinds import OLM_FIELD_MANAGERS
from olm_upgrade.core.objects import Obj, get_managed_fields, get_name, get_nested
from olm_upgrade.kube.client import Client
from olm_upgrade.manifests.defaults import fill_schema_defaults
from olm_upgrade.operators.state.candidates import CsvHistory, Manifests
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.readers.manifests import UnreadableBundleError, read_manifests


def read_csv_history(client: Client, state: NamespaceState, live_csv: Obj) -> CsvHistory | None:
    """Return None if the spec of `live_csv` is as OLM created it."""
    editors = _list_editors(live_csv)
    was_updated = live_csv["metadata"].get("generation", 1) > 1
    if not (editors or was_updated):
        return None
    try:
        original = _read_original(client, state, get_name(live_csv))
    except UnreadableBundleError as error:
        # At generation 1 the manager is the creator, such as a restore from a backup, and no editor.
        return CsvHistory(editors=editors if was_updated else (), unreadable_reason=str(error))
    schema = _read_spec_schema(client)
    spec = coerce_to_schema(original.get("spec") or {}, schema)
    fill_schema_defaults(spec, schema)
    return CsvHistory(original=original | {"spec": spec}, editors=editors)


def coerce_to_schema(value: Any, schema: Obj) -> Any:
    """Return `value` as OLM's Go types decode it: unknown fields are dropped, and names match in any letter case."""
    if isinstance(value, list):
        return [coerce_to_schema(item, schema.get("items", {})) for item in value]
    if not (isinstance(value, dict) and (properties := schema.get("properties"))):
        return value
    field_names = {name.lower(): name for name in properties}
    known = ((field_names[key.lower()], child) for key, child in value.items() if key.lower() in field_names)
    return {name: coerce_to_schema(child, properties[name]) for name, child in known}


def _list_editors(csv: Obj) -> tuple[str, ...]:
    """Return the field managers other than OLM that own a part of the CSV's install strategy or webhooks."""
    return tuple(
        entry.get("manager", "")
        for entry in get_managed_fields(csv)
        if entry.get("manager") not in OLM_FIELD_MANAGERS
        and get_nested(entry, "fieldsV1", "f:spec", default={}).keys() & {"f:install", "f:webhookdefinitions"}
    )


def _read_original(client: Client, state: NamespaceState, csv_name: str) -> Obj:
    error = UnreadableBundleError("its InstallPlan is gone")
    for plan in state.plans:
        if plan.approved and plan.contains_csv(csv_name):
            try:
                return Manifests(tuple(read_manifests(client, plan, csv_name))).csv
            except UnreadableBundleError as plan_error:
                error = plan_error
    raise error


def _read_spec_schema(client: Client) -> Obj:
    """Read the schema from OpenAPI discovery, which every user may read, unlike the CRD."""
    schemas = get_nested(
        client.get_path(f"/openapi/v3/apis/{kinds.CSV.api_version}"), "components", "schemas", default={}
    )
    csv_schema: Obj = next((schema for name, schema in schemas.items() if name.endswith(f".{kinds.CSV.name}")), {})
    return dict(get_nested(csv_schema, "properties", "spec", default={}))
