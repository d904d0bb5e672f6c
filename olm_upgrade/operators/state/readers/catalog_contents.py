"""Read the catalogs that a set of namespaces can use, with their packages, for looking up declared operators."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_labels, get_nested, index_by_ref, list_containers
from olm_upgrade.core.parallel import parallel_map, spawn
from olm_upgrade.core.timestamps import parse_time
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.installation.installation_state import OPENSHIFT_NAMESPACE
from olm_upgrade.olm_v0.installation.readiness import check_catalog
from olm_upgrade.operators.state.readers.context_reader import (
    DEFAULT_GLOBAL_NAMESPACES,
    Packages,
    build_controllers_query,
    find_if_allowed,
    read_packages,
)

# packageserver has a gRPC connection of its own to each catalog, and no status for it. It usually connects within
# seconds of catalog-operator, but after an outage its backoff can reach 120 s plus 20% jitter.
_TYPICAL_LISTING_SECONDS = 20
_MAX_LISTING_SECONDS = 160
_UPSTREAM_GLOBAL_NAMESPACE, _OPENSHIFT_GLOBAL_NAMESPACE = DEFAULT_GLOBAL_NAMESPACES


@dataclass(frozen=True)
class CatalogContents:
    catalogs: Mapping[Ref, Obj] = field(default_factory=dict)
    packages: Packages = field(default_factory=dict)
    is_complete: bool = False  # Whether the user may list all of those catalogs.
    # For each READY catalog without packages: the seconds for which packageserver could have listed them.
    seconds_without_packages: Mapping[Ref, float] = field(default_factory=dict)

    @property
    def unlisted_catalogs(self) -> set[Ref]:
        """The catalogs for which packageserver lists no package yet, except those that are certainly empty."""
        return self.catalogs.keys() - {ref for ref, _ in self.packages} - self._select_empty(_MAX_LISTING_SECONDS)

    @property
    def probably_empty(self) -> frozenset[Ref]:
        """The READY catalogs that packageserver would usually have listed by now."""
        return self._select_empty(_TYPICAL_LISTING_SECONDS)

    @property
    def unavailable_catalogs(self) -> set[Ref]:
        """The `unlisted_catalogs`, and those to which catalog-operator reports no READY connection."""
        return self.unlisted_catalogs | {
            ref for ref, obj in self.catalogs.items() if not check_catalog(ref, obj).healthy
        }

    def _select_empty(self, min_seconds: float) -> frozenset[Ref]:
        return frozenset(ref for ref, seconds in self.seconds_without_packages.items() if seconds >= min_seconds)


def read_catalog_contents(client: Client, namespaces: Collection[str], global_namespace: str) -> CatalogContents:
    catalog_namespaces = sorted({global_namespace, *namespaces})
    packages_task = spawn(read_packages, client, "")
    catalogs = find_if_allowed(client, Query(kinds.CATALOG_SOURCE))
    catalog_lists = [catalogs]
    if catalogs is None:
        catalog_lists = parallel_map(
            lambda namespace: find_if_allowed(client, Query(kinds.CATALOG_SOURCE, namespace)), catalog_namespaces
        )
    packages = packages_task.result()
    has_all_packages = packages is not None
    if packages is None:
        package_maps = parallel_map(lambda namespace: read_packages(client, namespace), namespaces)
        packages = {key: package for package_map in package_maps for key, package in (package_map or {}).items()}
        has_all_packages = bool(package_maps) and None not in package_maps
    contents = CatalogContents(
        catalogs=index_by_ref(
            obj for items in catalog_lists for obj in items or [] if obj["metadata"]["namespace"] in catalog_namespaces
        ),
        packages=packages,
        is_complete=None not in catalog_lists,
    )
    ready = {
        ref: obj for ref in contents.unlisted_catalogs if check_catalog(ref, obj := contents.catalogs[ref]).healthy
    }
    if not (ready and has_all_packages):
        return contents
    return replace(contents, seconds_without_packages=_measure_listing_seconds(client, ready))


def _measure_listing_seconds(client: Client, catalogs: Mapping[Ref, Obj]) -> dict[Ref, float]:
    """Return, for each of `catalogs`, the seconds since the later of its own start and packageserver's."""
    packageserver_starts = _list_readiness_times(client, Query(kinds.POD, labels="app=packageserver", cached=True))

    def measure_seconds(ref: Ref) -> float:
        # `lastConnect` is only the fallback, since it is updated whenever any catalog's connection changes.
        last_connect = get_nested(catalogs[ref], "status", "connectionState", "lastConnect")
        starts = _list_readiness_times(client, Query(kinds.POD, ref.namespace, f"olm.catalogSource={ref.name}"))
        starts = starts or [last_connect or catalogs[ref]["metadata"]["creationTimestamp"]]
        return (
            client.transport.get_server_time() - max(map(parse_time, starts + packageserver_starts))
        ).total_seconds()

    return {ref: measure_seconds(ref) for ref in catalogs}


def _list_readiness_times(client: Client, pod_query: Query) -> list[str]:
    """Return the time at which each Ready pod of `pod_query` became Ready."""
    return [
        condition["lastTransitionTime"]
        for pod in find_if_allowed(client, pod_query) or []
        for condition in get_nested(pod, "status", "conditions", default=[])
        if (condition["type"], condition["status"]) == ("Ready", "True") and condition.get("lastTransitionTime")
    ]


def find_global_namespace(client: Client) -> str:
    """Return the namespace of the global catalogs, which catalog-operator's `--namespace` flag sets."""
    for deployment in find_if_allowed(client, build_controllers_query()) or []:
        arguments = [argument for container in list_containers(deployment) for argument in container.get("args") or []]
        for flag, value in pairwise(part for argument in arguments for part in argument.split("=", 1)):
            if get_labels(deployment)["app"] == "catalog-operator" and flag.lstrip("-") == "namespace":
                return Ref.from_object(deployment).namespace if value.startswith("$(") else str(value)
    if _is_openshift(client):  # With a hosted control plane, catalog-operator runs in another cluster.
        return _OPENSHIFT_GLOBAL_NAMESPACE
    for namespace in DEFAULT_GLOBAL_NAMESPACES:
        with suppress(Forbidden):
            if next(client.list_objects(Query(kinds.CATALOG_SOURCE, namespace)), None):
                return namespace
    return _UPSTREAM_GLOBAL_NAMESPACE


def _is_openshift(client: Client) -> bool:
    def has_namespace(name: str) -> bool:
        return client.get(kinds.NAMESPACE.to_ref(name)) is not None

    with suppress(Forbidden):
        return has_namespace(OPENSHIFT_NAMESPACE) or (
            has_namespace(_OPENSHIFT_GLOBAL_NAMESPACE) and not has_namespace(_UPSTREAM_GLOBAL_NAMESPACE)
        )
    return bool(client.list_resources("security.openshift.io/v1"))  # Discovery needs no RBAC permission.
