"""Create and change CatalogSources, wait until they serve, and undo a change that does not."""

import time
from dataclasses import dataclass, field, replace

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError, TimedOut
from olm_upgrade.core.objects import Obj, Ref, get_nested, is_condition_true, is_terminating
from olm_upgrade.core.progress import Reporter
from olm_upgrade.core.redaction import Masker
from olm_upgrade.kube.api_errors import ApiError
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.execution.failure_tracker import FailureTracker
from olm_upgrade.olm_v0.installation.pods import diagnose_pod
from olm_upgrade.olm_v0.installation.readiness import check_catalog
from olm_upgrade.operators.actions.undoable_writes import commit_change, create_undoably, undo_change, update_undoably
from olm_upgrade.operators.state.readers.context_reader import find_if_allowed
from olm_upgrade.operators.state.undo import read_undo_record

POLL_SECONDS = 0.2  # A user who can create a catalog may lack the permission to watch it.
_MINIMUM_UNDO_SECONDS = 180
_STALE_CONNECTION_SECONDS = 15  # After OLM has replaced a catalog's pod, READY may still be the old pod's state.
_PULL_HINT = "Check that the registry has the image, and that the nodes may pull it."


@dataclass(frozen=True)
class CatalogChange:
    ref: Ref
    image: str
    live: Obj | None = field(default=None, repr=False, compare=False)  # None if it is new.

    def __str__(self) -> str:
        if self.live is None:
            return f"create {self.ref} from {self.image}; deleted again if it does not serve"
        old_image = get_nested(self.live, "spec", "image") or "(none)"
        return f"change the image of {self.ref} from {old_image} to {self.image}; undone if it does not serve"


def read_catalog(client: Client, ref: Ref) -> Obj | None:
    return next(client.list_objects(Query(kinds.CATALOG_SOURCE, ref.namespace, name=ref.name)), None)


def write_catalog(client: Client, change: CatalogChange, dry_run: bool = False) -> None:
    spec = {"sourceType": "grpc", "image": change.image}
    if change.live and (live := read_catalog(client, change.ref)):
        update_undoably(client, live, spec | {"address": None}, dry_run=dry_run)
        return
    metadata = {"name": change.ref.name, "namespace": change.ref.namespace}
    catalog: Obj = {"apiVersion": change.ref.api_version, "kind": change.ref.kind, "metadata": metadata}
    try:
        # OLM's own namespace admits only pods at the restricted level.
        restricted = {"grpcPodConfig": {"securityContextConfig": "restricted"}}
        create_undoably(client, catalog | {"spec": spec | restricted}, dry_run)
    except ApiError as error:
        if "unknown field" not in error.detail:
            raise
        create_undoably(client, catalog | {"spec": spec}, dry_run)  # This OLM predates Pod Security.


def build_catalog_pods_query(catalog: Ref) -> Query:
    return Query(kinds.POD, catalog.namespace, f"olm.catalogSource={catalog.name}")


def verify_catalog(client: Client, reporter: Reporter, change: CatalogChange, rollback: bool) -> None:
    """Wait until the catalog serves `change.image`, and commit its change. With `rollback`, undo it on failure."""
    try:
        catalog = _wait_until_serving(client, reporter, change)
    except OlmUpgradeError as error:
        outcome = _undo_catalog_change(client, reporter, change.ref) if rollback else ""
        raise OlmUpgradeError(f"{change.ref} does not serve: {error.message}\n{outcome}".strip(), error.hint) from None
    commit_change(client, catalog)


def _undo_catalog_change(client: Client, reporter: Reporter, ref: Ref) -> str:
    """Return the outcome for the error message, or "" if the catalog has no unverified change."""
    client = client.with_renewed_timeout(_MINIMUM_UNDO_SECONDS)
    try:
        failed_catalog = read_catalog(client, ref)
        if not (failed_catalog and (record := read_undo_record(failed_catalog))):
            return ""
        undo_change(client, failed_catalog)
        if record.created:
            return f"Rolled back: {ref} is deleted again"
        if "image" not in record.fields:
            return ""  # Another writer has replaced our image.
        image = record.fields["image"].previous or ""
        _wait_until_serving(client, reporter, CatalogChange(ref, image, failed_catalog))
    except OlmUpgradeError as error:
        return f"The rollback did not finish: {error.message}"
    return f"Rolled back: {ref} serves {image or 'its previous address'} again"


def _wait_until_serving(client: Client, reporter: Reporter, change: CatalogChange) -> Obj:
    """Return the catalog once OLM is connected to a pod of `change.image`. Fail as early as a diagnosis allows."""
    ref, tracker = change.ref, FailureTracker(client, reporter, Masker([]))
    old_pod_time = get_nested(change.live, "status", "registryService", "createdAt") if change.image else None
    was_disconnected, had_pods, replaced_at = False, False, None
    try:
        while True:
            pods, catalog = find_if_allowed(client, build_catalog_pods_query(ref)), read_catalog(client, ref)
            if catalog is None or get_nested(catalog, "spec", "image", default="") != change.image:
                raise OlmUpgradeError(
                    "another controller has changed its image or deleted it",
                    "Change it where that controller reads it.",
                )
            active_pods = [pod for pod in pods or [] if change.image and not is_terminating(pod)]
            updated_pods = [pod for pod in active_pods if _uses_image(pod, change.image)]
            had_pods |= bool(change.image and pods)
            # Until OLM has replaced the pod, the catalog's status describes the old image.
            if had_pods:
                is_replaced = bool(updated_pods) and len(updated_pods) == len(active_pods)
            else:
                is_replaced = (
                    not old_pod_time or get_nested(catalog, "status", "registryService", "createdAt") != old_pod_time
                )
            replaced_at = (replaced_at or time.monotonic()) if is_replaced else None
            is_connected = check_catalog(ref, catalog).healthy
            was_disconnected |= not is_connected and len(updated_pods) == len(active_pods)
            if replaced_at and is_connected:
                is_ready = all(is_condition_true(pod, "Ready") for pod in updated_pods)
                is_trusted = pods is not None or not old_pod_time
                if was_disconnected or (is_ready and is_trusted):
                    return catalog
                if pods is None and time.monotonic() - replaced_at > _STALE_CONNECTION_SECONDS:
                    return catalog
            diagnoses = [diagnosis for pod in updated_pods for diagnosis in diagnose_pod(pod)]
            tracker.observe_diagnoses(
                replace(diagnosis, hint=_PULL_HINT) if diagnosis.kind == "pull" else diagnosis
                for diagnosis in diagnoses
            )
            reporter.log_waiting(f"Waiting for catalog {ref.path} to serve")
            client.deadline.sleep(POLL_SECONDS)
            client.deadline.check(f"catalog {ref.path}")
    except TimedOut as timeout:
        raise tracker.explain_timeout(timeout) from None


def _uses_image(pod: Obj, image: str) -> bool:
    containers = [*get_nested(pod, "spec", "initContainers", default=[]), *pod["spec"]["containers"]]
    return any(container["image"] == image for container in containers)
