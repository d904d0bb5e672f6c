"""Read an `OperatorInventory`. Only OLM's owner references, labels and InstallPlans attribute an object to it."""

from dataclasses import replace

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_labels, get_name, get_nested, index_by_ref
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.api_errors import ApiError, Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.operators.state.candidates import Manifests
from olm_upgrade.operators.state.conversion import (
    get_request_version,
    get_webhook_service,
    list_conversion_crds,
    list_conversion_services,
)
from olm_upgrade.operators.state.crd_ownership import (
    CrdOwnership,
    describe_webhook_manager,
    find_implicit_manager,
    find_labeled_manager,
    has_only_olm_field_managers,
    has_uninstall_record,
    is_operator_webhook,
    is_webhook_written_by_olm,
)
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.operator_inventory import OperatorInventory, format_component_label
from olm_upgrade.operators.state.readers.manifests import read_steps

_OWNER_REFERENCE_KINDS = (
    *(kinds.DEPLOYMENT, kinds.SERVICE, kinds.SERVICE_ACCOUNT, kinds.CONFIG_MAP, kinds.SECRET),
    *(kinds.ROLE, kinds.ROLE_BINDING),
)
_OWNER_LABEL_KINDS = (
    *(kinds.VALIDATING_WEBHOOKS, kinds.MUTATING_WEBHOOKS, kinds.API_SERVICE),
    *(kinds.CLUSTER_ROLE_BINDING, kinds.CLUSTER_ROLE, kinds.ROLE_BINDING, kinds.ROLE),
)


def read_operator_inventory(client: Client, state: NamespaceState, package: str) -> OperatorInventory:
    reader, label = _InventoryReader(client, state), format_component_label(package, state.name)
    operator = state.get_operator(package)
    names = {csv.name for csv in state.csvs.values() if csv.bundle.package == package}
    names |= {csv.name for csv in (operator.installed, operator.outgoing) if csv} if operator else set()
    # An interrupted run may have deleted the Subscription, and a CSV from an old catalog does not name its package.
    names |= set(map(get_name, reader.find(Query(kinds.CSV, state.name, f"{label},{kinds.NOT_COPIED}"))))
    csvs = list(filter(None, (client.get(kinds.CSV.to_ref(name, state.name)) for name in sorted(names))))

    other_csvs = [
        Manifests((csv,))
        for csv in reader.find(Query(kinds.CSV, labels=kinds.NOT_COPIED, cached=True), metadata_only=False)
        if not (csv["metadata"]["namespace"] == state.name and get_name(csv) in names)
    ]
    is_installed_elsewhere = any(
        f'"{package}"' in str(get_nested(manifests.csv, "metadata", "annotations")) for manifests in other_csvs
    )
    owned = reader.list_owned_objects(csvs, label)
    crds = reader.read_crd_ownership(package, csvs, other_csvs, owned)
    orphaned = reader.list_crd_roles([entry.crd for entry in crds if entry.is_exclusive])
    orphaned += reader.list_auth_reader_bindings(owned)
    orphaned += [] if is_installed_elsewhere else reader.list_bundle_cluster_objects(names, package)
    unshared_crd_names = [entry.name for entry in crds if entry.is_claimed and not entry.other_csvs]
    return OperatorInventory(
        csvs=tuple(csvs),
        owned=tuple(owned),
        orphaned=tuple(
            obj for obj in index_by_ref(orphaned).values() if Ref.from_object(obj) not in index_by_ref(owned)
        ),
        crds=tuple(crds),
        objects={
            entry.name: tuple(reader.list_custom_resources(entry.crd))
            for entry in crds
            if entry.is_claimed and not entry.external_manager
        },
        dependents=tuple(
            dependent
            for name in unshared_crd_names
            for dependent in _list_csvs_declaring_crd(name, "required", other_csvs)
        ),
        operator_object=reader.get(kinds.OPERATOR.to_ref(f"{package}.{state.name}")),
        not_checked=tuple(dict.fromkeys(reader.not_checked)),
    )


def _list_csvs_declaring_crd(crd: str, role: str, csvs: list[Manifests]) -> tuple[str, ...]:
    return tuple(
        Ref.from_object(manifests.csv).path
        for manifests in csvs
        if any(entry["name"] == crd for entry in manifests.list_api_descriptions("customresourcedefinitions", role))
    )


class _InventoryReader:
    def __init__(self, client: Client, state: NamespaceState) -> None:
        self._client, self._state = client, state
        self.not_checked: list[str] = []

    def find(self, query: Query, metadata_only: bool = True) -> list[Obj]:
        try:
            return list(self._client.list_objects(replace(query, metadata_only=metadata_only)))
        except Forbidden:
            self.not_checked.append(query.kind.plural)
            return []

    def get(self, ref: Ref) -> Obj | None:
        try:
            return self._client.get(ref)
        except Forbidden:
            self.not_checked.append(self._client.get_kind(ref).plural)
            return None

    def read_crd_ownership(
        self, package: str, csvs: list[Obj], other_csvs: list[Manifests], owned: list[Obj]
    ) -> list[CrdOwnership]:
        namespace = self._state.name
        operator_path, label = f"{namespace}/{package}", format_component_label(package, namespace)
        claimed = {
            entry["name"]
            for csv in csvs
            for entry in Manifests((csv,)).list_api_descriptions("customresourcedefinitions", "owned")
        }
        conversion_crds = {name for csv in csvs for name in list_conversion_crds(csv)}
        services = {*index_by_ref(owned), *(service for csv in csvs for service in list_conversion_services(csv))}
        names = claimed | conversion_crds
        for crd in self.find(Query(kinds.CRD)):
            if label in get_labels(crd) or has_uninstall_record(crd, operator_path):
                names.add(get_name(crd))

        def is_webhook_from_bundle(crd: Obj) -> bool:
            """Return True if the conversion webhook of `crd` comes from the operator's bundle.

            A bundle's CRD may name a Service that the operator creates, or a placeholder that OLM overwrites.
            """
            service = get_webhook_service(crd)
            if not (service and get_name(crd) in claimed and is_webhook_written_by_olm(crd)):
                return False
            if service.namespace != namespace and get_name(crd) not in conversion_crds:
                return False
            return not ((live := self.get(service)) and find_labeled_manager(live))

        def classify_crd(crd: Obj) -> CrdOwnership:
            other_owners = _list_csvs_declaring_crd(get_name(crd), "owned", other_csvs)
            uses_webhook = is_operator_webhook(crd, operator_path, services)
            uses_webhook = uses_webhook or (not other_owners and is_webhook_from_bundle(crd))
            is_recorded = has_uninstall_record(crd, operator_path)
            manager = find_labeled_manager(crd)
            if not (manager or uses_webhook or other_owners):
                manager = describe_webhook_manager(crd) or (None if is_recorded else find_implicit_manager(crd))
            is_claimed = get_name(crd) in claimed or is_recorded
            return CrdOwnership(crd, is_claimed, other_owners, manager, uses_webhook)

        return list(map(classify_crd, filter(None, (self.get(kinds.CRD.to_ref(name)) for name in sorted(names)))))

    def list_owned_objects(self, csvs: list[Obj], label: str) -> list[Obj]:
        namespace, uids, names = self._state.name, {csv["metadata"]["uid"] for csv in csvs}, set(map(get_name, csvs))

        def has_no_other_owner(obj: Obj) -> bool:
            owners = {owner["uid"] for owner in get_nested(obj, "metadata", "ownerReferences", default=[])}
            # A rollback leaves what both versions shared with no owner, but with OLM's labels.
            is_orphan = label in get_labels(obj) and get_labels(obj).get("olm.managed") == "true"
            return owners <= uids if owners else is_orphan and not find_labeled_manager(obj)

        def has_owner_label(obj: Obj) -> bool:
            owner = get_labels(obj).get("olm.owner")
            is_orphan = label in get_labels(obj) and owner not in self._state.csvs
            return owner in names or (is_orphan and not find_labeled_manager(obj))

        selector = f"olm.owner.kind=ClusterServiceVersion,olm.owner.namespace={namespace}"
        namespaced_lists = parallel_map(lambda kind: self.find(Query(kind, namespace)), _OWNER_REFERENCE_KINDS)
        labeled_lists = parallel_map(lambda kind: self.find(Query(kind, labels=selector)), _OWNER_LABEL_KINDS)
        matches = [
            *(obj for objects in namespaced_lists for obj in objects if has_no_other_owner(obj)),
            *(obj for objects in labeled_lists for obj in objects if has_owner_label(obj)),
        ]
        return list(index_by_ref(matches).values())

    def list_crd_roles(self, crds: list[Obj]) -> list[Obj]:
        """Return the admin, edit, view and crdview ClusterRoles that OLM created for each of `crds`."""
        uids = {crd["metadata"]["uid"] for crd in crds}
        return [
            role
            for role in (self.find(Query(kinds.CLUSTER_ROLE)) if crds else [])
            if any(owner["uid"] in uids for owner in get_nested(role, "metadata", "ownerReferences", default=[]))
            and any(key.startswith("olm.opgroup.permissions/") for key in get_labels(role))
            and not find_labeled_manager(role)
        ]

    def list_auth_reader_bindings(self, owned: list[Obj]) -> list[Obj]:
        """Return the kube-system RoleBindings that OLM created for the webhook Services in `owned`.

        They have no owner reference or owner label.
        """
        services = (get_name(obj) for obj in owned if obj["kind"] == kinds.SERVICE.name)
        bindings = (self.get(kinds.ROLE_BINDING.to_ref(f"{name}-auth-reader", "kube-system")) for name in services)
        return [
            binding
            for binding in filter(None, bindings)
            if has_only_olm_field_managers(binding)
            and {subject.get("namespace") for subject in binding.get("subjects") or []} == {self._state.name}
        ]

    def list_bundle_cluster_objects(self, csvs: set[str], package: str) -> list[Obj]:
        """Return the ClusterRoles and ClusterRoleBindings from the bundles `csvs`, on which OLM sets no owner.

        Exclude those that another bundle in the namespace also contains.
        """
        plans = [plan for plan in self._state.plans if plan.phase == "Complete"]
        kinds_by_name = {kind.name: kind for kind in (kinds.CLUSTER_ROLE_BINDING, kinds.CLUSTER_ROLE)}

        def collect_refs(names: set[str]) -> set[Ref]:
            steps = (
                step
                for plan in plans
                for name in names
                if plan.contains_csv(name)
                for step in read_steps(self._client, plan, name)
            )
            return {kinds_by_name[step["kind"]].to_ref(step["name"]) for step in steps if step["kind"] in kinds_by_name}

        matches = map(self.get, sorted(collect_refs(csvs) - collect_refs(set(self._state.csvs) - csvs)))
        return [obj for obj in matches if obj and _is_exclusive_to_package(package, obj)]

    def list_custom_resources(self, crd: Obj) -> list[Obj]:
        version = get_request_version(crd)
        try:
            return self.find(Query(kinds.get_crd_kind(crd, version))) if version else []
        except ApiError:  # Its conversion webhook may be down.
            self.not_checked.append(get_name(crd))
            return []


def _is_exclusive_to_package(package: str, obj: Obj) -> bool:
    """Return True if only OLM has written `obj` and its name contains that of `package`.

    Another operator may share a generic name, such as metrics-reader. An object that an admin edited is the admin's.
    """
    return has_only_olm_field_managers(obj) and package.removesuffix("-operator") in get_name(obj)
