"""Describe a live cluster's catalogs and operators as a cluster file would."""

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_annotations, get_nested
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.operators.decisions.operator_groups import ALL_NAMESPACES
from olm_upgrade.operators.decisions.version_constraints import find_upgrade_within_pin
from olm_upgrade.operators.declarations import DeclaredCatalog, DeclaredOperator
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.readers.catalog_contents import find_global_namespace
from olm_upgrade.operators.state.readers.namespace_reader import OlmNotInstalledError, read_all_namespaces

_DEFAULT_CATALOG = "operatorhubio-catalog"


def export_declared(client: Client) -> tuple[list[DeclaredCatalog], list[DeclaredOperator]]:
    global_namespace = find_global_namespace(client)
    try:
        states = read_all_namespaces(client, global_namespace)
    except OlmNotInstalledError:
        return [], []
    catalogs = [
        DeclaredCatalog(
            ref.name, catalog["spec"]["image"], None if ref.namespace == global_namespace else ref.namespace
        )
        for catalog in client.list_objects(Query(kinds.CATALOG_SOURCE))
        if _is_declarable(catalog, ref := Ref.from_object(catalog), global_namespace)
    ]
    return catalogs, [_build_declaration(operator, state) for state in states for operator in state.operators]


def _is_declarable(catalog: Obj, ref: Ref, global_namespace: str) -> bool:
    """Return True if `catalog` has an image and is not shipped with OLM or OpenShift."""
    is_shipped = ref == kinds.CATALOG_SOURCE.to_ref(_DEFAULT_CATALOG, global_namespace) or (
        "operatorframework.io/managed-by" in get_annotations(catalog)
    )
    return bool(get_nested(catalog, "spec", "image")) and not is_shipped


def _build_declaration(operator: Operator, state: NamespaceState) -> DeclaredOperator:
    # One Manual Subscription blocks automatic upgrades of every operator in the namespace.
    is_pinned = not state.is_automatic or (
        state.get_persistent_pin(operator.package) and not find_upgrade_within_pin(operator, state)
    )
    running = operator.outgoing.bundle if operator.outgoing else operator.bundle
    channel = state.get_channel(operator)
    planned = channel.bundles.get(operator.resolved_csv) if channel else None
    version = (running or planned) if is_pinned else None
    same_name_catalogs = [ref for ref in state.cluster_context.catalogs if ref.name == operator.catalog.name]
    uses_selector = any(group.has_selector for group in state.groups)
    target_namespaces = None if uses_selector else state.target_namespaces
    return DeclaredOperator(
        package=operator.package,
        namespace=state.name,
        version=version.label if version else None,
        channel=operator.get_spec_field("channel") or None,
        catalog=operator.catalog.path if len(same_name_catalogs) > 1 else operator.catalog.name,
        watch=("*",) if target_namespaces == ALL_NAMESPACES else target_namespaces or None,
        config=operator.config or None,
        validate=False,
    )
