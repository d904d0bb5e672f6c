"""Mutual exclusion of runs: wait for the lock before planning, and detect a stale plan once it is acquired."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from olm_upgrade.core.kinds import NAMESPACE
from olm_upgrade.core.parallel import parallel_map, spawn
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.session import Session
from olm_upgrade.olm_v0.execution.change_writes import write_change
from olm_upgrade.olm_v0.execution.lock import acquire_lock, get_lock_ref, is_locked, wait_for_unlock
from olm_upgrade.olm_v0.execution.waiter import wait_for_node
from olm_upgrade.olm_v0.installation.installation_state import InstallationState, detect_installation
from olm_upgrade.olm_v0.installation.record_store import DEFAULT_RECORD_NAMESPACE, read_record
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.olm_v0.preflight.record_namespace import choose_record_namespace
from olm_upgrade.olm_v0.workflows.run_options import RunOptions


class StalePlan(Exception):
    """Another run intervened between planning and lock acquisition."""


def detect_installation_when_unlocked(session: Session, options: RunOptions) -> InstallationState:
    client = session.client
    if options.wait_for_node:
        wait_for_node(client, session.reporter)
    while True:
        installation = detect_installation(client)
        namespace_task = spawn(choose_record_namespace, client, installation)
        locks = map(get_lock_ref, _list_lock_namespaces(installation)) if options.is_applying else []
        held_locks = list(filter(None, parallel_map(lambda lock: lock if is_locked(client, lock) else None, locks)))
        if not held_locks:
            return replace(installation, record_namespace=namespace_task.result())
        wait_for_unlock(client, session.reporter, held_locks[0])


@contextmanager
def hold_run_lock(session: Session, plan: Plan, installation: InstallationState) -> Iterator[Client]:
    record_namespace = plan.record_namespace
    for change in plan.writes:
        if change.action == "create" and change.ref == NAMESPACE.to_ref(record_namespace):
            write_change(
                session.client, change
            )  # The Lease needs the namespace. Repeating this write later is a no-op.
    with acquire_lock(session.client, session.reporter, get_lock_ref(record_namespace)) as client:
        parallel_map(
            lambda namespace: _require_no_concurrent_run(session, installation, namespace),
            _list_lock_namespaces(installation),
        )
        yield client


def _list_lock_namespaces(installation: InstallationState) -> list[str]:
    """Return the namespaces that may contain the lock and the record.

    For a cluster's first record, users with different RBAC permissions may select different ones.
    """
    return list(dict.fromkeys([DEFAULT_RECORD_NAMESPACE, installation.layout.namespace]))


def _require_no_concurrent_run(session: Session, installation: InstallationState, namespace: str) -> None:
    client, is_record_namespace = session.client, namespace == installation.record_namespace
    if not is_record_namespace and is_locked(client, get_lock_ref(namespace)):
        if namespace == DEFAULT_RECORD_NAMESPACE:
            raise StalePlan  # If two runs hold different locks, the one in the default namespace has priority.
        wait_for_unlock(client, session.reporter, get_lock_ref(namespace))
    with suppress(Forbidden):
        record, expected_record = read_record(client, namespace), installation.record if is_record_namespace else None
        if (record and record.resource_version) != (expected_record and expected_record.resource_version):
            raise StalePlan
