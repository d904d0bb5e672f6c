"""Send one planned change, as a write or as a dry run."""

import re
from dataclasses import replace

import tenacity

from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.objects import Obj, is_terminating
from olm_upgrade.kube.api_errors import ApiError, Conflict, NotFound
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.transport import Response
from olm_upgrade.manifests.fields import format_path, list_field_changes
from olm_upgrade.manifests.merge import merge_three_way
from olm_upgrade.manifests.normalization import build_replacement, normalize_object
from olm_upgrade.manifests.ownership import strip_controller_fields
from olm_upgrade.olm_v0.planning.plan import Change, RemovalStage
from olm_upgrade.olm_v0.planning.removal import get_labeled_owner

_UNKNOWN_FIELD = re.compile("unknown field|not declared in schema")
# On relabeling a namespace, the server lists OLM's own old pods; the `workloads` check lists the user's instead.
# Some servers also warn about integer formats that they support.
_IGNORED_WARNINGS = re.compile(
    r'^existing pods in namespace|unrecognized format "int'
    r"|^[\w.-]+( \(and \d+ other pods?\))?: (allowPrivilegeEscalation|unrestricted cap|runAsNonRoot|seccompProfile)"
)
_REPLAN_HINT = "Run the same command again, to plan with that change."


def write_change(client: Client, change: Change, dry_run: bool = False) -> Response:
    """Send `change`, a create or an update of any kind except CustomResourceDefinition."""
    if change.action == "update":
        return _update_object(client, change, dry_run)
    try:
        # A kind that was only just established may still answer 404.
        return client.build_retry(NotFound)(client.apply, change.manifest, dry_run=dry_run)
    except Conflict as error:
        raise OlmUpgradeError(
            f"{change.ref} was created by someone else during the run: {error.detail}", _REPLAN_HINT
        ) from None


def write_under_new_schema(client: Client, change: Change, dry_run: bool = False) -> Response:
    """Send `change`, retrying while the server still uses the old schema of its CRD.

    An updated CRD stays Established, so each API server may briefly keep the old schema. It then rejects the new
    fields or, before Kubernetes 1.25, silently drops them.
    """

    def is_lagging(state: tenacity.RetryCallState) -> bool:
        assert state.outcome
        if error := state.outcome.exception():
            return isinstance(error, ApiError) and bool(_UNKNOWN_FIELD.search(error.detail))
        if not dry_run:
            return False
        differences = list_field_changes(
            normalize_object(change.manifest), normalize_object(state.outcome.result().json())
        )
        return any(field.after is None for field in differences)

    # If fields are still dropped after the last attempt, the cause is admission, not the schema.
    retrying = client.build_retry().copy(
        retry=is_lagging, retry_error_callback=lambda state: state.outcome and state.outcome.result()
    )
    return retrying(write_change, client, change, dry_run)


def filter_actionable_warnings(warnings: list[str]) -> list[str]:
    return [warning for warning in warnings if not _IGNORED_WARNINGS.search(warning)]


def delete_as_planned(client: Client, change: Change) -> bool:
    """Delete the object of `change`. Return False, deleting nothing, if it no longer matches the plan."""
    planned = change.manifest

    def try_delete() -> bool:
        live = client.get(change.ref)
        if live is None or is_terminating(live):
            return True
        if not _is_as_planned(change, planned, live):
            return False
        return client.delete(live, only_if_unchanged=change.before is not None)

    return client.build_retry(Conflict)(try_delete)


def _is_as_planned(change: Change, planned: Obj, live: Obj) -> bool:
    if change.removal_stage == RemovalStage.CREATED_BY_OLM:
        return get_labeled_owner(live) == get_labeled_owner(planned)  # OLM may have recreated it since planning.
    if live["metadata"]["uid"] != planned["metadata"]["uid"]:
        return False
    if change.before is None:
        return True  # It is deleted regardless of its content.
    return strip_controller_fields(normalize_object(live)) == strip_controller_fields(normalize_object(planned))


def _update_object(client: Client, planned: Change, dry_run: bool) -> Response:
    change = planned

    def try_update() -> Response:
        nonlocal change
        assert change.live
        try:
            return client.update(build_replacement(change.manifest, change.live), dry_run)
        except Conflict:
            change = _rebase_change(planned, client.get(planned.ref))
            raise

    return client.build_retry(Conflict)(try_update)


def _rebase_change(change: Change, live: Obj | None) -> Change:
    """Return `change` rebased onto `live`, the current object. Usually only its status has changed."""
    assert change.live and change.before
    if live is None:
        raise OlmUpgradeError(f"{change.ref} was deleted during the run", _REPLAN_HINT)
    merged = merge_three_way([change.before, normalize_object(change.live)], normalize_object(live), change.manifest)
    if merged.conflicts:
        raise OlmUpgradeError(
            f"{change.ref}: {format_path(merged.conflicts[0].path)} was changed during the run", _REPLAN_HINT
        )
    return replace(change, live=live, desired=merged.content)
