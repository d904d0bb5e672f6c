"""Find the fields of a valid config that the installed OLM is too old to have."""

from collections.abc import Sequence

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import get_nested
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client
from olm_upgrade.manifests.crd_schemas import find_pruned_paths
from olm_upgrade.operators.declarations import DeclaredOperator
from olm_upgrade.operators.state.configs import normalize_config

_SUBSCRIPTION_CRD = kinds.CRD.to_ref(f"{kinds.SUBSCRIPTION.plural}.{kinds.OLM_GROUP}")
_CONFIG_SCHEMA_PATH = ("schema", "openAPIV3Schema", "properties", "spec", "properties", "config")


def list_unsupported_config_fields(
    client: Client, operators: Sequence[DeclaredOperator]
) -> list[tuple[DeclaredOperator, str]]:
    """Return each field path in the configs of `operators` that the live Subscription CRD lacks, with its operator.

    If that CRD is unreadable, the list is empty, and the API server's strict validation refuses the write instead.
    """
    configured = [operator for operator in operators if operator.config]
    try:
        crd = client.get(_SUBSCRIPTION_CRD) if configured else None
    except Forbidden:
        return []
    return [
        (operator, ".".join(map(str, field_path)))
        for version in get_nested(crd, "spec", "versions", default=[])
        if version["storage"] and (schema := get_nested(version, *_CONFIG_SCHEMA_PATH))
        for operator in configured
        for field_path in dict.fromkeys(find_pruned_paths(normalize_config(operator.config or {}), schema, ("config",)))
    ]
