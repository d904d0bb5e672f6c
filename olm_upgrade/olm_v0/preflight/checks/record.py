"""Check that the record's namespace is writable. Moving the record would create a duplicate."""

from collections.abc import Iterator

from olm_upgrade.kube.api_errors import NotFound
from olm_upgrade.olm_v0.installation.record_store import DEFAULT_RECORD_NAMESPACE
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext
from olm_upgrade.olm_v0.preflight.record_namespace import find_lock_or_record_write_error


def _check_record_writable(context: CheckContext) -> Iterator[Finding]:
    namespace = context.plan.record_namespace
    was_already_checked = namespace == DEFAULT_RECORD_NAMESPACE and not context.installation.record
    if not (context.is_applying and context.plan.may_write) or was_already_checked:
        return
    error = find_lock_or_record_write_error(context.client, namespace)
    if error and not (error.is_missing_permission or isinstance(error, NotFound)):
        yield context.build_apply_blocker(
            f"the lock and the record belong in {namespace}, but the server refuses {error.message}",
            f"Allow the Lease and the Secret named olm-upgrade in {namespace}.",
        )


CHECK = Check("record", _check_record_writable, skippable=False, runs_on_uninstall=True)
