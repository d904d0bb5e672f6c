"""Force OLM to connect to a new catalog as soon as it serves. Otherwise two timers delay the connection.

The kubelet probes the catalog's pod only every 10 s, so the Service gets `publishNotReadyAddresses`. That is safe
because opm opens its port only once it can respond. gRPC backs off between attempts, so `spec.address` is briefly set
to an equivalent address, which makes catalog-operator and packageserver reconnect. Both writes are safe if a killed
run does not revert them.
"""

import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.objects import Obj, Ref, get_labels, get_nested, is_condition_true, is_terminating
from olm_upgrade.core.parallel import spawn, wait_for_all
from olm_upgrade.kube.access import Permission, build_permissions, find_missing_permissions
from olm_upgrade.kube.api_errors import Conflict, NotFound
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.session import Session
from olm_upgrade.kube.watch import View, Watch
from olm_upgrade.manifests.catalog_address import build_alternate_address, get_service_name, has_alternate_address
from olm_upgrade.olm_v0.installation.readiness import check_catalog
from olm_upgrade.operators.actions.catalog_writes import build_catalog_pods_query
from olm_upgrade.operators.state.readers.context_reader import find_if_allowed

_PATCHED_SERVICE_LABEL = "olm-upgrade/hurried"  # Its value is the name of the Service's catalog.
# gRPC makes four attempts in this interval, then backs off further. A shorter interval would slow OLM down,
# since it handles each change to a catalog with several requests, and sends only five a second.
_RECONNECT_SECONDS = 6
_READY_SECONDS = 25  # The maximum time that a serving catalog pod needs to pass its two probes.
_CLEANUP_SECONDS = 10


def describe_forced_reconnect(catalog: Ref) -> str:
    return f"while {catalog.path} starts, edit its Service and its address for a moment, so that OLM connects sooner"


def can_force_reconnect(client: Client, catalog: Ref) -> bool:
    required: list[Permission] = []
    for kind in (kinds.CATALOG_SOURCE, kinds.SERVICE):
        required += build_permissions(kind, "get list watch patch", catalog.namespace)
    return not find_missing_permissions(
        client, [*required, *build_permissions(kinds.POD, "list watch", catalog.namespace)]
    )


def find_unrestored_catalogs(client: Client, catalogs: Mapping[Ref, Obj]) -> list[Ref]:
    """Return the `catalogs` whose address or Service still has the temporary edits of a killed run."""
    services = find_if_allowed(client, Query(kinds.SERVICE, labels=_PATCHED_SERVICE_LABEL, metadata_only=True)) or []
    patched_services = {
        (Ref.from_object(service).namespace, get_labels(service)[_PATCHED_SERVICE_LABEL]) for service in services
    }
    return [
        ref
        for ref, obj in catalogs.items()
        if (ref.namespace, ref.name) in patched_services or has_alternate_address(obj)
    ]


@contextmanager
def force_catalog_reconnects(
    session: Session, catalogs: Collection[Ref], restore_only: Collection[Ref]
) -> Iterator[None]:
    """Force reconnects to `catalogs` in background threads, and revert the edits on exit.

    For the catalogs in `restore_only`, only revert the edits of an earlier run.
    """
    client, is_finishing = session.client.with_timeout(session.client.deadline.remaining), threading.Event()
    for catalog in set(restore_only) - set(catalogs):
        _CatalogReconnector(client, catalog).restore_objects(client)
    tasks = [spawn(_CatalogReconnector(client, catalog).force_reconnect, session, is_finishing) for catalog in catalogs]
    try:
        yield
        is_finishing.set()
        for task in tasks:
            task.result()
    finally:
        client.deadline.cancel()
        wait_for_all(tasks)


class _CatalogReconnector:
    def __init__(self, client: Client, catalog: Ref) -> None:
        self._client, self._catalog = client, catalog
        self._service = kinds.SERVICE.to_ref(get_service_name(catalog), catalog.namespace)
        self._next_retry_time: float | None = None
        self._ready_deadline: float | None = None

    def force_reconnect(self, session: Session, is_finishing: threading.Event) -> None:
        try:
            with suppress(OlmUpgradeError):  # OLM then connects after its normal backoff.
                self._watch_catalog(is_finishing)
        finally:
            try:
                self.restore_objects(self._client.with_cleanup_timeout(_CLEANUP_SECONDS))
            except OlmUpgradeError as error:
                session.reporter.log_warning(f"could not clean up: {error.message}. The same command does that.")

    def _watch_catalog(self, is_finishing: threading.Event) -> None:
        namespace = self._catalog.namespace
        queries = [
            Query(kinds.CATALOG_SOURCE, namespace, name=self._catalog.name),
            Query(kinds.SERVICE, namespace, name=self._service.name),
            build_catalog_pods_query(self._catalog),
        ]
        with Watch(self._client, queries, tick=0.1) as watch:
            for view in watch.iter_views(lambda: str(self._catalog)):
                with suppress(Conflict, NotFound):  # The watch delivers the new state.
                    self._handle_view(view)
                if is_finishing.is_set() and not self._would_lose_endpoint(view):
                    return

    def _handle_view(self, view: View) -> None:
        catalog, service = view.get(self._catalog), view.get(self._service)
        if not (catalog and service and _is_owned_by(service, catalog)):
            return
        is_connected = check_catalog(self._catalog, catalog).healthy
        if has_alternate_address(catalog):
            is_observed = get_nested(catalog, "status", "connectionState", "address") == build_alternate_address(
                self._catalog
            )
            if is_observed or self._is_retry_due():
                self._next_retry_time = None
                self._client.edit_object(self._catalog, _build_clear_address_patch)
        elif is_connected or get_nested(catalog, "spec", "address"):
            self._next_retry_time = None
        elif _list_starting_pods(view) and not get_nested(service, "spec", "publishNotReadyAddresses"):
            label_patch = {"metadata": {"labels": {_PATCHED_SERVICE_LABEL: self._catalog.name}}}
            self._client.patch(self._service, label_patch | {"spec": {"publishNotReadyAddresses": True}})
        elif not any(get_nested(pod, "status", "phase") == "Running" for pod in _list_pods(view)):
            self._next_retry_time = None
        elif self._is_retry_due():
            self._next_retry_time = None
            self._client.edit_object(self._catalog, _build_set_address_patch)

    def _is_retry_due(self) -> bool:
        self._next_retry_time = self._next_retry_time or time.monotonic() + _RECONNECT_SECONDS
        return time.monotonic() >= self._next_retry_time

    def _would_lose_endpoint(self, view: View) -> bool:
        """Return True if restoring the Service now would leave it with no endpoint, because the pod is not Ready."""
        self._ready_deadline = self._ready_deadline or time.monotonic() + _READY_SECONDS
        is_connected = check_catalog(self._catalog, view.get(self._catalog)).healthy
        is_patched = _PATCHED_SERVICE_LABEL in get_labels(view.get(self._service))
        return (
            is_connected and is_patched and bool(_list_starting_pods(view)) and time.monotonic() < self._ready_deadline
        )

    def restore_objects(self, client: Client) -> None:
        client.edit_object(self._catalog, _build_clear_address_patch)
        client.edit_object(self._service, _build_service_restore_patch)


def _list_pods(view: View) -> list[Obj]:
    return [obj for ref, obj in view.items() if ref.kind == kinds.POD.name and not is_terminating(obj)]


def _list_starting_pods(view: View) -> list[Obj]:
    return [pod for pod in _list_pods(view) if not is_condition_true(pod, "Ready")]


def _is_owned_by(service: Obj, catalog: Obj) -> bool:
    owners = get_nested(service, "metadata", "ownerReferences", default=[])
    return any(owner["uid"] == catalog["metadata"]["uid"] for owner in owners)


def _build_set_address_patch(catalog: Obj) -> Obj | None:
    if get_nested(catalog, "spec", "address") or check_catalog(Ref.from_object(catalog), catalog).healthy:
        return None
    return {"spec": {"address": build_alternate_address(Ref.from_object(catalog))}}


def _build_clear_address_patch(catalog: Obj) -> Obj | None:
    return {"spec": {"address": None}} if has_alternate_address(catalog) else None


def _build_service_restore_patch(service: Obj) -> Obj | None:
    if _PATCHED_SERVICE_LABEL not in get_labels(service):
        return None
    return {"metadata": {"labels": {_PATCHED_SERVICE_LABEL: None}}, "spec": {"publishNotReadyAddresses": None}}
