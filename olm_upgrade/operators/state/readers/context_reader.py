"""Read the `ClusterContext` of namespaces: catalogs, packages, unpack Jobs and OLM's own controllers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import TimedOut
from olm_upgrade.core.objects import Obj, Ref, get_labels, get_name, get_nested, is_condition_true
from olm_upgrade.core.parallel import parallel_map, spawn
from olm_upgrade.kube.api_errors import ApiError, Forbidden, Unreachable
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.installation.detection import CONTROLLERS
from olm_upgrade.olm_v0.installation.readiness import check_catalog
from olm_upgrade.operators.state.namespace_state import ClusterContext, NamespaceObject
from olm_upgrade.operators.state.olm_resources import Operator, OperatorGroup, get_identity
from olm_upgrade.operators.state.packages import Package, parse_package_manifest

DEFAULT_GLOBAL_NAMESPACES = ("olm", "openshift-marketplace")
_PACKAGES_TIMEOUT_SECONDS = 15
_MAX_PACKAGES_BY_NAME = 6  # Above this count, a single list request is faster.
_UNPACK_QUOTA_RESOURCES = ("count/jobs.batch", "configmaps", "count/configmaps")

type Packages = dict[tuple[Ref, str], Package]


def find_if_allowed(client: Client, query: Query) -> list[Obj] | None:
    try:
        return list(client.list_objects(query))
    except Forbidden:
        return None


def read_cluster_contexts(
    client: Client, objects_by_namespace: Mapping[str, Sequence[NamespaceObject]], global_namespace: str | None = None
) -> dict[str, ClusterContext]:
    """Return the cluster context of each namespace in `objects_by_namespace`."""
    operators = [obj for objects in objects_by_namespace.values() for obj in objects if isinstance(obj, Operator)]
    single_namespace = next(iter(objects_by_namespace)) if len(objects_by_namespace) == 1 else ""
    global_namespaces = {global_namespace} if global_namespace else _infer_global_namespaces(operators)
    packages_task = spawn(read_packages, client, single_namespace, {operator.package for operator in operators})
    controllers_task = spawn(find_if_allowed, client, build_controllers_query())
    unpack_state_task = spawn(_read_unpack_state, client, operators)
    groups = [obj for objects in objects_by_namespace.values() for obj in objects if isinstance(obj, OperatorGroup)]
    service_accounts_task = spawn(_find_missing_service_accounts, client, groups)

    namespaces = sorted({single_namespace, *global_namespaces}) if single_namespace else [""]
    catalog_lists = parallel_map(
        lambda namespace: find_if_allowed(client, Query(kinds.CATALOG_SOURCE, namespace)), namespaces
    )
    readable_namespaces = {
        namespace for namespace, objects in zip(namespaces, catalog_lists, strict=True) if objects is not None
    }
    catalogs = [catalog for objects in catalog_lists for catalog in objects or []]
    packages = packages_task.result()
    shared_context = replace(
        unpack_state_task.result(),
        unused_catalogs=_find_unused_unhealthy_catalogs(client, catalogs),
        missing_service_accounts=service_accounts_task.result(),
        packages=packages or {},
        packages_were_read=packages is not None,
        olm_outage=_describe_outage(controllers_task.result(), has_packages=packages is not None),
    )

    def build_context(name: str) -> ClusterContext:
        is_excluded = any(
            isinstance(obj, OperatorGroup) and obj.excludes_global_catalogs for obj in objects_by_namespace[name]
        )
        scope = {name} if is_excluded else {name, *global_namespaces}
        return replace(
            shared_context,
            catalogs={
                Ref.from_object(catalog): catalog for catalog in catalogs if catalog["metadata"]["namespace"] in scope
            },
            readable_catalog_namespaces=frozenset(scope if "" in readable_namespaces else scope & readable_namespaces),
        )

    return {name: build_context(name) for name in objects_by_namespace}


def read_packages(client: Client, namespace: str, names: Collection[str] | None = None) -> Packages | None:
    """Return the packages in `names`, or all, that are visible in `namespace`.

    Return None if packageserver is unavailable or the request is forbidden.
    """
    query = Query(kinds.PACKAGE_MANIFEST, namespace)
    by_name = names is not None and len(names) <= _MAX_PACKAGES_BY_NAME
    queries = [replace(query, name=name) for name in names or ()] if by_name else [query]

    def list_packages(query: Query) -> list[Package]:
        request = replace(query.to_request(), retry=False)
        manifests = (
            client.with_timeout(min(_PACKAGES_TIMEOUT_SECONDS, client.deadline.remaining)).send(request).json()["items"]
        )
        return [
            parse_package_manifest(manifest)
            for manifest in manifests or []
            if names is None or get_name(manifest) in names
        ]

    try:
        return {
            (package.catalog, package.name): package
            for packages in parallel_map(list_packages, queries)
            for package in packages
        }
    except ApiError, Unreachable, TimedOut:
        return None


def build_controllers_query() -> Query:
    return Query(kinds.DEPLOYMENT, labels=f"app in ({','.join(CONTROLLERS.values())})", cached=True)


def is_unpack_job(job: Obj) -> bool:
    containers = get_nested(job, "spec", "template", "spec", "containers", default=[])
    return any(container.get("command", [])[:4] == ["opm", "alpha", "bundle", "extract"] for container in containers)


def _infer_global_namespaces(operators: Iterable[Operator]) -> set[str]:
    """Infer the global catalog namespaces from `operators`: a catalog in another namespace must be a global one."""
    referenced_namespaces = {
        operator.catalog.namespace
        for operator in operators
        if operator.catalog.namespace not in ("", operator.ref.namespace)
    }
    return (
        (referenced_namespaces & set(DEFAULT_GLOBAL_NAMESPACES))
        or referenced_namespaces
        or set(DEFAULT_GLOBAL_NAMESPACES)
    )


def _find_unused_unhealthy_catalogs(client: Client, catalogs: list[Obj]) -> frozenset[Ref]:
    unhealthy = {
        Ref.from_object(catalog) for catalog in catalogs if not check_catalog(Ref.from_object(catalog), catalog).healthy
    }
    subscriptions = find_if_allowed(client, Query(kinds.SUBSCRIPTION, cached=True)) if unhealthy else None
    if subscriptions is None:
        return frozenset()
    return frozenset(unhealthy - {Operator(subscription, installed=None).catalog for subscription in subscriptions})


def _find_missing_service_accounts(client: Client, groups: Sequence[OperatorGroup]) -> frozenset[Ref]:
    """Read each ServiceAccount, because the status of its OperatorGroup shows a deletion only after a resync."""

    def is_missing(ref: Ref) -> bool:
        try:
            return client.get(ref) is None
        except Forbidden:
            return False

    refs = [group.service_account for group in groups if group.service_account]
    return frozenset(compress(refs, parallel_map(is_missing, refs)))


def _describe_outage(controllers: list[Obj] | None, has_packages: bool) -> str:
    if controllers is None:
        return ""
    if not controllers:
        # Another distribution may use other labels, but its packageserver would respond.
        return "" if has_packages else "OLM's CRDs are here, but its controllers are not installed"
    available_apps = {
        get_labels(deployment)["app"]
        for deployment in controllers
        if get_nested(deployment, "status", "availableReplicas")
    }
    unavailable = [
        str(Ref.from_object(deployment))
        for deployment in controllers
        if get_labels(deployment)["app"] not in available_apps
    ]
    return f"OLM is down: no pod is ready in {' and '.join(unavailable)}" if unavailable else ""


def _read_unpack_state(client: Client, operators: Sequence[Operator]) -> ClusterContext:
    """Read the unpack Jobs and quota errors in the catalog namespaces of `operators` with no plan or a failed one."""
    namespaces = {
        operator.catalog.namespace
        for operator in operators
        if not operator.awaited_plan
        or any(operator.get_condition_message(name) is not None for name in ("InstallPlanFailed", "BundleUnpackFailed"))
    }
    jobs: list[Obj] = []
    quota_errors: list[tuple[str, str]] = []
    for namespace in sorted(namespaces - {""}):
        namespace_jobs = list(filter(is_unpack_job, find_if_allowed(client, Query(kinds.JOB, namespace)) or []))
        jobs += [get_identity(job) | {"status": job.get("status", {})} for job in namespace_jobs]
        quota_errors += [
            (namespace, quota_error) for quota_error in _list_unpack_quota_errors(client, namespace, namespace_jobs)
        ]
    return ClusterContext(unpack_jobs=tuple(jobs), unpack_quota_errors=tuple(quota_errors))


def _list_unpack_quota_errors(client: Client, namespace: str, jobs: list[Obj]) -> list[str]:
    quotas = find_if_allowed(client, Query(kinds.RESOURCE_QUOTA, namespace)) or []
    quota_errors = [
        f"ResourceQuota {get_name(quota)} allows no more {resource}"
        for quota in quotas
        for resource, hard in get_nested(quota, "status", "hard", default={}).items()
        if resource in _UNPACK_QUOTA_RESOURCES and get_nested(quota, "status", "used", resource) == hard
    ]
    podless_job_uids = {
        job["metadata"]["uid"]
        for job in jobs
        if not (get_nested(job, "status", "active") or is_condition_true(job, "Complete"))
    }
    if not (quotas and podless_job_uids):
        return quota_errors
    # Only an Event reports that a Job's pod was rejected.
    events = find_if_allowed(client, Query(kinds.EVENT, namespace, fields="reason=FailedCreate")) or []
    messages = [
        event.get("message", "") for event in events if get_nested(event, "involvedObject", "uid") in podless_job_uids
    ]
    return quota_errors + [text.partition("forbidden: ")[2] or text for text in messages if "quota" in text][-1:]
