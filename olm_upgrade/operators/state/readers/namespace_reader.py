"""Read the `NamespaceState` of namespaces from the cluster, once or with a watch."""

import time
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.objects import Obj, Ref, index_by_ref, is_condition_true
from olm_upgrade.core.parallel import parallel_map, spawn
from olm_upgrade.kube.access import Permission, build_permissions, find_missing_permissions
from olm_upgrade.kube.api_errors import Forbidden, NotFound
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import Watch
from olm_upgrade.operators.state.namespace_state import (
    ClusterContext,
    NamespaceObject,
    NamespaceState,
    build_namespace_state,
    parse_namespace_object,
)
from olm_upgrade.operators.state.olm_resources import Csv
from olm_upgrade.operators.state.readers.context_reader import find_if_allowed, is_unpack_job, read_cluster_contexts

PERMISSIONS_HINT = "manifests/operators-role.yaml has the required RBAC permissions."
_WORKLOAD_KINDS = (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.POD)
MAX_INDIVIDUAL_READS = 8
_CONTEXT_MAX_AGE_SECONDS = 3  # How long a watcher caches the cluster context.
_MIN_INTERVAL_SECONDS = 0.05  # A CSV in a retry loop changes continuously.


class OlmNotInstalledError(OlmUpgradeError):
    def __init__(self) -> None:
        super().__init__("this cluster has no OLM", "Install it: olm-upgrade apply")


def read_namespace(client: Client, name: str, global_namespace: str | None = None) -> NamespaceState:
    workload_objects = spawn(_read_workload_objects, client, name)
    objects, _ = _read_namespace_objects(client, name)
    cluster_context = read_cluster_contexts(client, objects, global_namespace)[name]
    return build_namespace_state(
        name, client.transport.get_server_time(), objects[name], cluster_context, workload_objects.result()
    )


def read_namespaces(client: Client, names: Sequence[str], global_namespace: str) -> list[NamespaceState]:
    """Return the state of each of `names`. Many are read with cluster-wide lists, if the user has that permission."""
    if len(names) > MAX_INDIVIDUAL_READS and not find_missing_permissions(client, _list_cluster_read_permissions()):
        states = {state.name: state for state in read_all_namespaces(client, global_namespace, extra_namespaces=names)}
        return [states[name] for name in names]
    return parallel_map(lambda name: read_namespace(client, name, global_namespace), names)


def read_all_namespaces(
    client: Client, global_namespace: str | None = None, extra_namespaces: Sequence[str] = ()
) -> list[NamespaceState]:
    """Return the state of every namespace that has OLM objects or is in `extra_namespaces`.

    Pods are read only in namespaces with a CSV whose phase is not Succeeded.
    """
    objects, _ = _read_namespace_objects(client, "")
    for name in extra_namespaces:
        objects.setdefault(name, [])
    cluster_contexts, now = read_cluster_contexts(client, objects, global_namespace), client.transport.get_server_time()
    unhealthy = [
        name
        for name in objects
        if any(isinstance(parsed_object, Csv) and parsed_object.phase != "Succeeded" for parsed_object in objects[name])
    ]
    pods = dict(zip(unhealthy, parallel_map(lambda name: _read_workload_objects(client, name), unhealthy), strict=True))
    return [
        build_namespace_state(name, now, objects[name], cluster_contexts[name], pods.get(name))
        for name in sorted(objects)
    ]


class NamespaceWatcher:
    """Watches one namespace. A watch may lag behind this run's own writes, so use `read` to decide on a write."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._namespace = client, name
        self._latest_state: NamespaceState | None = None
        self._context_read_at = 0.0
        self._can_list_conditions = True
        self.running_unpack_jobs = 0  # Counts only the Jobs that the user has permission to watch.

    def read(self) -> NamespaceState:
        workload_objects = spawn(_read_workload_objects, self._client, self._namespace)
        objects, self._can_list_conditions = _read_namespace_objects(self._client, self._namespace)
        return self._build_state(objects[self._namespace], workload_objects.result())

    def watch_states(self) -> Generator[NamespaceState]:
        """Yield the current state, then a new one after each watch event or tick, until the client's deadline."""
        initial_state = self.read()
        yield initial_state
        optional_queries = (
            [Query(kind, self._namespace) for kind in _WORKLOAD_KINDS] if initial_state.has_pod_data else []
        )
        optional_queries += [
            Query(kinds.JOB, namespace)
            for namespace in {operator.catalog.namespace for operator in initial_state.operators}
            if namespace
        ]
        conditions_query = Query(kinds.OPERATOR_CONDITION, self._namespace)
        optional_queries += [conditions_query] if self._can_list_conditions else []
        denied_permissions = find_missing_permissions(
            self._client,
            [
                permission
                for query in optional_queries
                for permission in build_permissions(query.kind, "watch", query.namespace)
            ],
        )
        watched_queries = [
            query
            for query in optional_queries
            if build_permissions(query.kind, "watch", query.namespace)[0] not in denied_permissions
        ]
        watches_pods = all(Query(kind, self._namespace) in watched_queries for kind in _WORKLOAD_KINDS)
        must_poll = (initial_state.has_pod_data and not watches_pods) or (
            self._can_list_conditions and conditions_query not in watched_queries
        )
        with Watch(self._client, [*_build_resolver_queries(self._namespace), *watched_queries], tick=0.5) as watch:
            for view in watch.iter_views(lambda: f"OLM in {self._namespace}"):
                jobs = (obj for ref, obj in view.items() if ref.kind == "Job" and is_unpack_job(obj))
                self.running_unpack_jobs = sum(
                    not (is_condition_true(job, "Complete") or is_condition_true(job, "Failed")) for job in jobs
                )
                if must_poll:
                    yield self.read()
                else:
                    objects = [
                        *filter(None, map(parse_namespace_object, view.values())),
                        *(self._latest_state or initial_state).groups,
                    ]
                    yield self._build_state(objects, view if watches_pods else None)
                self._client.deadline.sleep(_MIN_INTERVAL_SECONDS)

    def _build_state(
        self, objects: Sequence[NamespaceObject], workload_objects: Mapping[Ref, Obj] | None
    ) -> NamespaceState:
        cluster_context = self._latest_state.cluster_context if self._latest_state else ClusterContext()
        if time.monotonic() - self._context_read_at > _CONTEXT_MAX_AGE_SECONDS:
            previous_context = cluster_context
            cluster_context = read_cluster_contexts(self._client, {self._namespace: objects})[self._namespace]
            if previous_context.packages_were_read and not cluster_context.packages_were_read:  # A transient error.
                cluster_context = replace(cluster_context, packages=previous_context.packages, packages_were_read=True)
            self._context_read_at = time.monotonic()
        self._latest_state = build_namespace_state(
            self._namespace, self._client.transport.get_server_time(), objects, cluster_context, workload_objects
        )
        return self._latest_state


def _build_resolver_queries(namespace: str) -> list[Query]:
    return [
        Query(kinds.SUBSCRIPTION, namespace, page_size=500),
        Query(kinds.INSTALL_PLAN, namespace, page_size=100),
        Query(kinds.CSV, namespace, kinds.NOT_COPIED, page_size=100, cached=not namespace),
    ]


def _list_cluster_read_permissions() -> list[Permission]:
    return [permission for query in _build_resolver_queries("") for permission in build_permissions(query.kind, "list")]


def _read_namespace_objects(client: Client, namespace: str) -> tuple[dict[str, list[NamespaceObject]], bool]:
    """Return the parsed objects by namespace, and whether OperatorConditions could be listed."""

    def list_objects(query: Query) -> list[tuple[str, NamespaceObject | None]]:
        return [
            (obj["metadata"]["namespace"], parse_namespace_object(obj))
            for page in client.list_pages(query)
            for obj in page["items"]
        ]

    def read_conditions() -> list[tuple[str, NamespaceObject | None]] | None:
        try:
            return list_objects(Query(kinds.OPERATOR_CONDITION, namespace, page_size=500))
        except NotFound, Forbidden:  # Old OLM releases lack the kind, and older Roles lack the permission.
            return None

    conditions_task = spawn(read_conditions)
    try:
        lists = parallel_map(
            list_objects, [*_build_resolver_queries(namespace), Query(kinds.OPERATOR_GROUP, namespace, page_size=500)]
        )
    except NotFound:
        raise OlmNotInstalledError from None
    except Forbidden as error:
        raise OlmUpgradeError(error.message, PERMISSIONS_HINT) from None
    objects: dict[str, list[NamespaceObject]] = defaultdict(list, {namespace: []} if namespace else {})
    conditions = conditions_task.result()
    for name, parsed_object in (pair for items in (*lists, conditions or []) for pair in items):
        if parsed_object:
            objects[name].append(parsed_object)
    return objects, conditions is not None


def _read_workload_objects(client: Client, namespace: str) -> dict[Ref, Obj] | None:
    lists = parallel_map(lambda kind: find_if_allowed(client, Query(kind, namespace)), _WORKLOAD_KINDS)
    return None if None in lists else index_by_ref(obj for items in lists for obj in items or [])
