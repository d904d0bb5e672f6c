"""Mutual exclusion between runs on a cluster, using a Lease that expires soon after its holder dies.

Timestamps use the API server's clock, so that clock skew between clients has no effect.
"""

import getpass
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.errors import Cancelled, OlmUpgradeError, Stopped
from olm_upgrade.core.kinds import LEASE
from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.core.parallel import spawn
from olm_upgrade.core.progress import Reporter
from olm_upgrade.core.timestamps import format_time, parse_time
from olm_upgrade.kube.api_errors import Conflict, Forbidden, NotFound
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import Watch

LEASE_SECONDS = 15
_RENEW_SECONDS = 3
_TRUST_SECONDS = 9  # After a renewal. The rest is margin for a write in flight and for the clock's resolution.
_CLEANUP_SECONDS = 5


def get_lock_ref(namespace: str) -> Ref:
    return LEASE.to_ref("olm-upgrade", namespace)


def get_holder_identity() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except KeyError, OSError:  # A container's user may have no name.
        return socket.gethostname()


def get_lease_holder(client: Client, lease: Obj | None) -> str:
    spec = get_nested(lease, "spec", default={})
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return ""
    expiry_time = parse_time(spec["renewTime"]) + timedelta(seconds=spec.get("leaseDurationSeconds", LEASE_SECONDS))
    return str(spec["holderIdentity"]) if client.transport.get_server_time() < expiry_time else ""


def is_locked(client: Client, ref: Ref) -> bool:
    with suppress(Forbidden):
        return bool(get_lease_holder(client, client.get(ref)))
    return False


def wait_for_unlock(client: Client, reporter: Reporter, ref: Ref) -> Obj | None:
    """Wait until the Lease `ref` has no holder, and return it, or None if it does not exist. Writes nothing."""
    lease = None
    with suppress(Forbidden):  # The permissions check reports this with all other missing permissions.
        lease = client.get(ref)
    if not (holder := get_lease_holder(client, lease)):
        return lease
    reporter.log_waiting(f"Waiting for another run, which holds the lock: {holder}")
    with Watch(client, [Query(LEASE, ref.namespace, name=ref.name)]) as watch:
        return watch.wait_until(lambda view: not get_lease_holder(client, view.get(ref)), f"the run of {holder}").get(
            ref
        )


@contextmanager
def acquire_lock(client: Client, reporter: Reporter, ref: Ref) -> Iterator[Client]:
    """Hold the Lease `ref`, and yield a client that blocks writes once it is lost. Losing it also cancels the run."""
    lock = _Lock(client, ref)
    try:
        while not lock.write_lease(client, wait_for_unlock(client, reporter, ref)):
            client.deadline.check("the lock")
        spawn(lock.renew_periodically)
        yield client.with_write_guard(lambda _, deadline: lock.ensure_held(deadline))
    except KeyboardInterrupt:
        client.deadline.cancel()  # Before the lock is released, so that no thread writes without it.
        raise
    finally:
        lock.release()


class _Lock:
    def __init__(self, client: Client, ref: Ref) -> None:
        self._client, self._ref = client, ref
        self._identity = f"{get_holder_identity()} ({secrets.token_hex(4)})"
        self._lease: Obj | None = None
        self._renewal_time = 0.0
        self._mutex = threading.Lock()
        self._ended = threading.Event()

    def write_lease(self, client: Client, observed_lease: Obj | None) -> bool:
        """Acquire or renew the Lease. Return False if `observed_lease` is stale and this run is not the holder."""
        started = time.monotonic()
        now = format_time(client.transport.get_server_time())
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        metadata = get_nested(
            observed_lease, "metadata", default={"name": self._ref.name, "namespace": self._ref.namespace}
        )
        lease = {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": metadata, "spec": spec}
        try:
            self._lease = client.update(lease).json() if observed_lease else client.create(lease)
        except (Conflict, NotFound) as error:
            if isinstance(error, NotFound) and not observed_lease:
                raise
            self._lease = client.get(self._ref)
            if get_nested(self._lease, "spec", "holderIdentity") != self._identity:
                return False
            if get_nested(self._lease, "spec", "renewTime") != now:
                return self.write_lease(client, self._lease)  # An earlier renewal succeeded, but its response was lost.
        self._renewal_time = started
        return True

    def renew_periodically(self) -> None:
        while not self._ended.wait(_RENEW_SECONDS):
            with suppress(OlmUpgradeError):
                self._renew_lease(0)

    def ensure_held(self, deadline: Deadline) -> None:
        """Renew the Lease if it may be about to expire. Raise Cancelled if it is lost.

        `deadline` is the writer's, since a rollback writes after the deadline that acquired the lock has expired.
        """
        while time.monotonic() - self._renewal_time > _TRUST_SECONDS and not self._ended.is_set():
            deadline.check("the lock to be renewed")
            with suppress(OlmUpgradeError):  # The API server may be restarting.
                self._renew_lease(_TRUST_SECONDS)
        if self._ended.is_set():
            raise Cancelled(self._build_lost_error())

    def _build_lost_error(self) -> Stopped:
        holder = get_nested(self._lease, "spec", "holderIdentity", default="nobody")
        return Stopped(f"this run lost its lock, now held by {holder}", "Once that run ends, run this command again.")

    def release(self) -> None:
        self._ended.set()
        # If this fails, the Lease expires.
        with self._mutex, suppress(OlmUpgradeError):
            client = self._client.with_cleanup_timeout(_CLEANUP_SECONDS)
            lease = client.get(self._ref) if self._lease else None
            if lease and get_nested(lease, "spec", "holderIdentity") == self._identity:
                client.delete(lease, only_if_unchanged=True)

    def _renew_lease(self, min_age_seconds: float) -> None:
        with self._mutex:
            is_due = time.monotonic() - self._renewal_time > min_age_seconds and not self._ended.is_set()
            if is_due and not self.write_lease(self._client.with_cleanup_timeout(_RENEW_SECONDS), self._lease):
                self._ended.set()
                self._client.deadline.cancel(self._build_lost_error())
