"""Select the namespace for the lock and the record. Some platforms, such as GKE Autopilot, restrict kube-system."""

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Ref
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.access import build_permissions, is_allowed
from olm_upgrade.kube.api_errors import ApiError, Conflict
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.transport import is_transient
from olm_upgrade.olm_v0.execution.lock import get_lock_ref
from olm_upgrade.olm_v0.installation.installation_state import InstallationState
from olm_upgrade.olm_v0.installation.record_store import DEFAULT_RECORD_NAMESPACE, get_record_ref


def choose_record_namespace(client: Client, installation: InstallationState) -> str:
    """Return the namespace for the record. An existing or unreadable record never moves, to prevent a duplicate."""
    if installation.record or not installation.record_readable:
        return installation.record_namespace
    write_error = find_lock_or_record_write_error(client, DEFAULT_RECORD_NAMESPACE)
    if write_error is None:
        return DEFAULT_RECORD_NAMESPACE
    (create_lock,) = build_permissions(kinds.LEASE, "create", installation.layout.namespace)
    if write_error.is_missing_permission and not is_allowed(client, create_lock):
        return DEFAULT_RECORD_NAMESPACE  # Neither namespace is writable; the `permissions` check reports that.
    return installation.layout.namespace


def find_lock_or_record_write_error(client: Client, namespace: str) -> ApiError | None:
    def dry_run_create(ref: Ref) -> ApiError | None:
        metadata = {"name": ref.name, "namespace": namespace}
        try:
            client.create({"apiVersion": ref.api_version, "kind": ref.kind, "metadata": metadata}, dry_run=True)
        except Conflict:
            pass  # The server reports an existing object only after admission has passed.
        except ApiError as error:
            if is_transient(error) or error.status == 401:
                raise
            return error
        return None

    return next(filter(None, parallel_map(dry_run_create, [get_lock_ref(namespace), get_record_ref(namespace)])), None)
