"""Write and read the `Upgradeable` condition of an operator, on simulated or real OLM."""

from harness.api import build_object, wait_until
from harness.catalog_operator import format_current_time

_API_VERSION = "operators.coreos.com/v2"
_CRD_NAME = "operatorconditions.operators.coreos.com"


def install_condition_crd(api):
    """Create the CRD, which the sample releases lack. A run watches conditions only if it exists at its start."""
    if api.get("CustomResourceDefinition", _CRD_NAME):
        return
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "operators.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "OperatorCondition", "plural": "operatorconditions"},
        "versions": [{"name": "v2", "served": True, "storage": True, "schema": schema}],
    }
    api.add("CustomResourceDefinition", _CRD_NAME, spec=spec)
    wait_until(lambda: api.read(f"/apis/{_API_VERSION}/operatorconditions"))


def set_upgradeable(tenant, csv_name, is_upgradeable, message="a migration is running"):
    """Report the condition in `spec.conditions`, as the operator of `csv_name` would."""
    install_condition_crd(tenant.api)
    condition = {"type": "Upgradeable", "status": str(is_upgradeable), "reason": "Migration", "message": message}
    spec = {"conditions": [condition | {"lastTransitionTime": format_current_time()}]}
    obj = build_object("OperatorCondition", f"{tenant.namespace}/{csv_name}", spec=spec)
    tenant.api.apply(obj | {"apiVersion": _API_VERSION}, "operator")


def get_upgrade_block(api, csv):
    """Return OLM's message if `csv` must not be replaced, or None."""
    namespace, name = csv["metadata"]["namespace"], csv["metadata"]["name"]
    spec = (api.read(f"/apis/{_API_VERSION}/namespaces/{namespace}/operatorconditions/{name}") or {}).get("spec", {})
    conditions = [*spec.get("overrides", []), *spec.get("conditions", [])]
    condition = next((entry for entry in conditions if entry["type"] == "Upgradeable"), {})
    return f"the operator is not upgradeable: {condition['message']}" if condition.get("status") == "False" else None
