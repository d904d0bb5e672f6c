"""Create the namespaces that a run needs, and delete them again if the run fails and leaves them empty."""

from contextlib import suppress

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import TimedOut
from olm_upgrade.core.objects import is_terminating
from olm_upgrade.core.progress import Reporter
from olm_upgrade.kube.api_errors import Conflict
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.installation.user_objects import list_user_objects
from olm_upgrade.operators.actions.catalog_writes import POLL_SECONDS
from olm_upgrade.operators.actions.undoable_writes import commit_change, create_undoably, undo_change
from olm_upgrade.operators.state.undo import read_undo_record

_DELETION_SECONDS = 20  # A longer deletion continues after the run, and the next run waits for it.


def create_namespace(client: Client, reporter: Reporter, name: str) -> None:
    _wait_for_deletion(client, reporter, name)
    with suppress(Conflict):  # Another writer has created it, so it has no undo record and is never deleted.
        create_undoably(client, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})


def commit_namespace(client: Client, name: str) -> None:
    if namespace := client.get(kinds.NAMESPACE.to_ref(name)):
        commit_change(client, namespace)


def undo_namespace(client: Client, reporter: Reporter, name: str) -> bool:
    """Delete the namespace if a run created it and it is empty. Return True if it was deleted."""
    namespace = client.get(kinds.NAMESPACE.to_ref(name))
    if not (namespace and (record := read_undo_record(namespace)) and record.created):
        return False
    if any(map(read_undo_record, client.list_objects(Query(kinds.SUBSCRIPTION, name)))):
        return False  # Its install is unfinished, so the next run decides.
    if list_user_objects(client, name, excluded=()):
        commit_change(client, namespace)
        return False
    undo_change(client, namespace)
    with suppress(TimedOut):
        _wait_for_deletion(client.with_timeout(_DELETION_SECONDS), reporter, name)
    reporter.log_step(f"Removed Namespace {name} again")
    return True


def _wait_for_deletion(client: Client, reporter: Reporter, name: str) -> None:
    while is_terminating(client.get(kinds.NAMESPACE.to_ref(name))):
        reporter.log_waiting(f"Waiting for Namespace {name} to be deleted")
        client.deadline.sleep(POLL_SECONDS)
