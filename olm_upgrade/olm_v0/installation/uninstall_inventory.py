"""Read all objects that an uninstall may affect."""

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_labels, get_name, get_nested
from olm_upgrade.core.parallel import parallel_map, spawn
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.installation.installation_state import InstallationState
from olm_upgrade.olm_v0.installation.operator_csvs import is_operator, list_original_csvs
from olm_upgrade.olm_v0.installation.record_store import DEFAULT_RECORD_NAMESPACE
from olm_upgrade.olm_v0.installation.user_objects import list_user_objects
from olm_upgrade.olm_v0.planning.removal import Inventory

# Kinds that olm-operator creates for a CSV and that garbage collection deletes late or not at all.
_CSV_OWNED_KINDS = (
    kinds.API_SERVICE,
    kinds.VALIDATING_WEBHOOKS,
    kinds.MUTATING_WEBHOOKS,
    kinds.DEPLOYMENT,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.CLUSTER_ROLE,
    kinds.ROLE_BINDING,
)
_USER_KINDS = (kinds.SUBSCRIPTION, kinds.INSTALL_PLAN, kinds.CATALOG_SOURCE, kinds.OPERATOR_GROUP)


def read_inventory(
    client: Client, state: InstallationState, shipped: dict[Ref, Obj], tool_refs: list[Ref], delete_crds: bool
) -> Inventory:
    """Return the uninstall's inventory. `tool_refs` are the lock and the record, which may be in OLM's namespace."""
    csvs = spawn(lambda: list(list_original_csvs(client, metadata_only=True)))
    owned_queries = [
        Query(kind, labels=f"olm.owner.kind={kinds.CSV.name}", metadata_only=True) for kind in _CSV_OWNED_KINDS
    ]
    crds: list[Obj] = []
    custom_resources: list[Obj] = []
    contents: dict[str, list[tuple[Ref, str]]] = {}
    if delete_crds:
        owned_queries.append(
            Query(kinds.CLUSTER_ROLE, labels=f"olm.owner.kind={kinds.OPERATOR_GROUP.name}", metadata_only=True)
        )
        all_crds = client.list_objects(Query(kinds.CRD, metadata_only=True))
        crds = [crd for crd in all_crds if get_name(crd).partition(".")[2] == kinds.OLM_GROUP]
        custom_resources = _list_all(client, [Query(kind, metadata_only=True) for kind in _USER_KINDS])
        for ref in shipped:
            if ref.kind == kinds.NAMESPACE.name:
                contents[ref.name] = list_user_objects(client, ref.name, excluded=tool_refs)
    return Inventory(
        namespace=state.layout.namespace,
        shipped=shipped,
        created_for_packageserver=list(filter(None, [state.packages_api, _find_auth_reader_binding(client, state)])),
        csvs=csvs.result(),
        operators=[Ref.from_object(csv) for csv in csvs.result() if is_operator(csv)],
        created_by_olm=_list_all(client, owned_queries),
        csvs_already_deleted=state.record.deleted_csvs if state.record else [],
        crds=crds,
        custom_resources=custom_resources,
        namespace_contents=contents,
    )


def _find_auth_reader_binding(client: Client, state: InstallationState) -> Obj | None:
    """Return packageserver's RoleBinding for kube-system's authentication config. Some releases never delete it."""
    if state.record_namespace != DEFAULT_RECORD_NAMESPACE:
        return None  # Access to kube-system is restricted.
    binding = client.get(kinds.ROLE_BINDING.to_ref("packageserver-service-auth-reader", "kube-system"))
    subjects = {(subject["kind"], subject.get("namespace")) for subject in get_nested(binding, "subjects", default=[])}
    is_olm_managed = get_labels(binding).get("olm.managed") == "true"
    return binding if is_olm_managed and subjects == {("ServiceAccount", state.layout.namespace)} else None


def _list_all(client: Client, queries: list[Query]) -> list[Obj]:
    return [obj for objects in parallel_map(lambda query: list(client.list_objects(query)), queries) for obj in objects]
