"""Detect the installation state of a cluster: OLM's namespace, its release and its record."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import (
    Obj,
    Ref,
    get_annotations,
    get_labels,
    get_name,
    get_nested,
    index_by_ref,
    list_deployment_specs,
)
from olm_upgrade.core.parallel import Task, parallel_map, spawn
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.installation.detection import (
    CONTROLLERS,
    Detection,
    detect_version,
    get_main_container,
    get_program,
)
from olm_upgrade.olm_v0.installation.record import Record, Run
from olm_upgrade.olm_v0.installation.record_store import (
    DEFAULT_RECORD_NAMESPACE,
    NAMESPACE_ANNOTATION,
    get_record_ref,
    read_record,
)
from olm_upgrade.olm_v0.planning.plan import Cluster
from olm_upgrade.releases.base import Layout

OPENSHIFT_NAMESPACE = "openshift-operator-lifecycle-manager"
ANCHOR_CRD = kinds.CRD.to_ref(f"{kinds.OPERATOR_GROUP.plural}.{kinds.OLM_GROUP}")  # Small, and in every release.
_UPSTREAM = Layout()


@dataclass(frozen=True)
class InstallationState:
    cluster: Cluster
    layout: Layout
    namespaces: list[str]  # Every namespace that runs OLM's controllers.
    controllers: list[Obj] = field(repr=False)
    packageserver: Obj | None = field(repr=False)  # Its CSV, or its Deployment if it has no CSV.
    packages_api: Obj | None = field(repr=False)  # The APIService, if its service is in this OLM's namespace.
    detection: Detection
    record: Record | None = field(repr=False)
    record_namespace: str
    record_readable: bool

    @property
    def is_present(self) -> bool:
        return bool(self.controllers or self.packageserver)

    @property
    def has_both_controllers(self) -> bool:
        return len(self.controllers) >= len(CONTROLLERS)

    @property
    def on_openshift(self) -> bool:
        return OPENSHIFT_NAMESPACE in self.namespaces

    @property
    def current_record(self) -> Record | None:
        """The record, or None if another tool has since changed the layout or the release."""
        recorded = {base.version for base in self.record.bases} if self.record else set()
        detected = set(self.detection.versions)
        has_same_layout = self.record and self.record.layout == self.layout
        return self.record if has_same_layout and (not detected or detected & recorded) else None

    @property
    def last_run(self) -> Run | None:
        return self.current_record.last_run if self.current_record else None

    @property
    def unfinished(self) -> bool:
        return bool(self.current_record and self.current_record.attempts)

    @property
    def is_uninstall_unfinished(self) -> bool:
        run = self.last_run
        return run is not None and run.action == "uninstall" and run.outcome != "succeeded"


def detect_installation(client: Client) -> InstallationState:
    cluster = spawn(describe_cluster, client)
    records = {
        namespace: spawn(read_record, client, namespace)
        for namespace in (DEFAULT_RECORD_NAMESPACE, _UPSTREAM.namespace)
    }
    api = spawn(client.get, kinds.PACKAGES_API)
    default_workloads = spawn(read_objects, client, _list_workload_refs(_UPSTREAM.namespace))
    labeled = index_by_ref(
        client.list_objects(Query(kinds.DEPLOYMENT, labels=f"app in ({','.join(CONTROLLERS.values())})"))
    )
    controllers = _filter_controllers(labeled | default_workloads.result())
    anchor = None
    if not controllers:
        anchor = client.get(ANCHOR_CRD)
    if anchor:  # OLM was installed, and a chart may have given its controllers custom names and labels.
        controllers = _filter_controllers(
            index_by_ref(obj for obj in client.list_objects(Query(kinds.DEPLOYMENT)) if get_program(obj))
        )

    namespaces = sorted({Ref.from_object(controller).namespace for controller in controllers})
    api_namespace = get_nested(api.result(), "spec", "service", "namespace")
    hints = [
        _get_recorded_namespace(records[DEFAULT_RECORD_NAMESPACE]),
        get_annotations(anchor).get(NAMESPACE_ANNOTATION),
    ]
    hints += [api_namespace, _UPSTREAM.namespace]
    namespace = next(hint for hint in [*(name for name in hints if name in namespaces), *namespaces, *hints] if hint)

    workloads = default_workloads.result()
    if namespace != _UPSTREAM.namespace:
        records[namespace] = spawn(read_record, client, namespace)
        workloads = read_objects(client, _list_workload_refs(namespace))
    controllers = _filter_controllers(
        workloads | {ref: obj for ref, obj in index_by_ref(controllers).items() if ref.namespace == namespace}
    )
    packageserver = _find_packageserver(workloads, namespace)
    # Only kube-system and OLM's own namespace are trusted: any user could create a record elsewhere.
    record, record_namespace, readable = _choose_record(
        records[DEFAULT_RECORD_NAMESPACE], records[namespace], namespace
    )
    if record and record.layout.namespace == namespace:
        layout = record.layout
    else:
        layout = _find_layout(client, namespace, controllers, packageserver)
    return InstallationState(
        cluster=cluster.result(),
        layout=layout,
        namespaces=namespaces,
        controllers=controllers,
        packageserver=packageserver,
        packages_api=api.result() if api_namespace == namespace else None,
        detection=detect_version(controllers, packageserver, record.bases if record else []),
        record=record,
        record_namespace=record_namespace,
        record_readable=readable,
    )


def describe_cluster(client: Client) -> Cluster:
    return Cluster(client.transport.context.name, client.transport.server, client.get_kubernetes_version())


def read_objects(client: Client, refs: Iterable[Ref]) -> dict[Ref, Obj]:
    """Return the existing objects of `refs`. If a ref has several API versions, the first one served is used."""
    unique_refs = list({(ref, ref.version): ref for ref in refs}.values())
    objects: dict[Ref, Obj] = {}
    for ref, obj in zip(unique_refs, parallel_map(client.get, unique_refs), strict=True):
        if obj:
            objects.setdefault(ref, obj)
    return objects


def _list_workload_refs(namespace: str) -> list[Ref]:
    deployments = [kinds.DEPLOYMENT.to_ref(name, namespace) for name in (*CONTROLLERS.values(), "packageserver")]
    return [*deployments, kinds.CSV.to_ref("packageserver", namespace)]


def _filter_controllers(objects: dict[Ref, Obj]) -> list[Obj]:
    deployments = (obj for ref, obj in objects.items() if ref.kind == kinds.DEPLOYMENT.name)
    return [deployment for deployment in deployments if get_program(deployment) in CONTROLLERS]


def _find_packageserver(workloads: dict[Ref, Obj], namespace: str) -> Obj | None:
    csv, deployment = (workloads.get(kind.to_ref("packageserver", namespace)) for kind in (kinds.CSV, kinds.DEPLOYMENT))
    if csv and kinds.COPIED_FROM not in get_labels(csv):
        return csv
    is_plain = deployment and get_program(deployment) and "olm.owner" not in get_labels(deployment)
    return deployment if is_plain else None


def _get_recorded_namespace(default_task: Task[Record | None]) -> str | None:
    with suppress(Forbidden):
        if record := default_task.result():
            return record.layout.namespace
    return None


def _choose_record(
    default_task: Task[Record | None], olm_namespace_task: Task[Record | None], namespace: str
) -> tuple[Record | None, str, bool]:
    """Return the record, its namespace, and False if a missing permission may hide a record."""
    records: dict[str, Record | None] = {}
    readable = True
    try:
        records[DEFAULT_RECORD_NAMESPACE] = default_task.result()
    except Forbidden as error:
        readable = not error.is_missing_permission  # If the platform restricts kube-system, no run has written there.
    with suppress(Forbidden):
        records[namespace] = olm_namespace_task.result()
    record_namespaces = [candidate for candidate, record in records.items() if record]
    if len(record_namespaces) > 1:
        raise Refused(
            f"there are two records: {' and '.join(str(get_record_ref(candidate)) for candidate in record_namespaces)}",
            "Delete the one that was copied or restored there. Each holds its history under `record.json`.",
        )
    return (
        (records[record_namespaces[0]], record_namespaces[0], True)
        if record_namespaces
        else (None, DEFAULT_RECORD_NAMESPACE, readable)
    )


def _find_layout(client: Client, namespace: str, controllers: list[Obj], packageserver: Obj | None) -> Layout:
    workloads = {CONTROLLERS[get_program(controller)]: controller for controller in controllers}
    names = {default_name: get_name(controller) for default_name, controller in workloads.items()}
    workloads |= {"packageserver": packageserver} if packageserver and get_program(packageserver) else {}
    containers = {default_name: get_main_container(workload)["name"] for default_name, workload in workloads.items()}
    specs = {default_name: next(list_deployment_specs(workload))[1] for default_name, workload in workloads.items()}
    operators_namespace, binding = _UPSTREAM.operators_namespace, _UPSTREAM.binding_name
    if namespace != _UPSTREAM.namespace:
        # Upstream's chart names the binding after the namespace; an edited olm.yaml may not.
        candidates = [
            kinds.CLUSTER_ROLE_BINDING.to_ref(name) for name in (f"olm-operator-binding-{namespace}", binding)
        ]
        binding = next(iter(read_objects(client, candidates)), candidates[0]).name
        groups = client.list_objects(Query(kinds.OPERATOR_GROUP, name="global-operators"))
        group_namespaces = [
            Ref.from_object(group).namespace for group in groups if Ref.from_object(group).namespace != namespace
        ]
        operators_namespace = group_namespaces[0] if len(group_namespaces) == 1 else operators_namespace
    return Layout(
        namespace=namespace,
        operators_namespace=operators_namespace,
        binding_name=binding,
        controller_names={default_name: name for default_name, name in names.items() if name != default_name},
        container_names={default_name: name for default_name, name in containers.items() if name != default_name},
        pod_labels={
            default_name: spec["selector"].get("matchLabels", {})
            for default_name, spec in specs.items()
            if get_labels(spec["template"]).get("app") != default_name
        },
        plain_packageserver=packageserver is not None and packageserver["kind"] == kinds.DEPLOYMENT.name,
    )
