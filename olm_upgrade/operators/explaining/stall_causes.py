"""Subscriptions that cannot progress for a reason that OLM reports only indirectly, or not at all."""

from collections.abc import Iterator

from olm_upgrade.core.objects import get_nested
from olm_upgrade.core.timestamps import format_time
from olm_upgrade.operators.decisions.hints import format_command, format_patch_command
from olm_upgrade.operators.decisions.resolution import has_resolution_timed_out
from olm_upgrade.operators.explaining.causes import Cause, build_broken_cause
from olm_upgrade.operators.explaining.health_causes import STARTUP_TIMEOUT_SECONDS
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import InstallPlan, Operator

_PLAN_RETRY_SECONDS = 60  # OLM fails a plan after this long, unless the error is Forbidden or precedes execution.
# Informational, or evaluated against the current state by a more specific cause.
_EXPLAINED_CONDITIONS = {
    *("InstallPlanPending", "InstallPlanMissing", "BundleUnpacking", "BundleUnpackFailed", "ResolutionFailed"),
    *("Deprecated", "PackageDeprecated", "ChannelDeprecated", "BundleDeprecated"),
}


def find_stalled_plan_cause(plan: InstallPlan, state: NamespaceState) -> Cause | None:
    """Return a cause if the approved `plan` neither completes nor fails."""
    if plan in state.abandoned_plans:
        message = f"OLM does not retry InstallPlan {plan.name} after an error whose cause is gone: {plan.message}"
        return build_broken_cause("stalled-plan", "a stalled plan", message, format_command(state, "refresh"))
    elapsed_seconds = (state.now - plan.started_at).total_seconds()
    timeout_seconds = _PLAN_RETRY_SECONDS if plan.message else STARTUP_TIMEOUT_SECONDS
    if elapsed_seconds <= timeout_seconds and "is forbidden" not in plan.message:
        return None
    detail = plan.message or f"it is still in phase {plan.phase} after {elapsed_seconds:.0f} s"
    message = f"InstallPlan {plan.name} ({plan.contents}) is approved, but does not complete: {detail}"
    fix = f"kubectl describe installplans -n {state.name} {plan.name}"
    return build_broken_cause("stalled-plan", "a stalled plan", message, fix)


def find_missing_csv_causes(operator: Operator, state: NamespaceState) -> Iterator[Cause]:
    """Yield a cause if the CSV of `operator` was deleted after its plan completed. OLM does not resolve it again."""
    plan, csv_name = state.get_awaited_plan(operator), operator.recorded_csv
    if operator.installed or operator.csv_replacement or not csv_name or (plan and plan.phase != "Complete"):
        return
    if any(other_plan.is_installing and other_plan.get_bundle(operator.package) for other_plan in state.plans):
        return
    # Without startingCSV, OLM would install the channel's head and skip the migrations in between.
    status = dict.fromkeys(("installPlanRef", "installplan", "currentCSV", "installedCSV", "state"))
    commands = (
        format_patch_command(operator, {"spec": {"startingCSV": csv_name}}),
        format_patch_command(operator, {"status": status | {"lastUpdated": format_time(state.now)}}),
    )
    message = f"Its CSV {csv_name} was deleted. Resetting the Subscription's status makes OLM offer that version again."
    yield build_broken_cause("missing-csv", "a deleted CSV", message, " && ".join(commands))


def find_error_condition_causes(operator: Operator, state: NamespaceState) -> Iterator[Cause]:
    """Report every condition that no other cause evaluates, including types that a later OLM adds."""
    for entry in get_nested(operator.subscription, "status", "conditions", default=[]):
        condition_type = entry.get("type", "")
        if entry.get("status") != "True" or condition_type in _EXPLAINED_CONDITIONS:
            continue
        # OLM sets this one for the first seconds of a new catalog, and does not always clear it.
        if condition_type == "CatalogSourcesUnhealthy" and not has_resolution_timed_out(operator, state):
            continue
        message = (
            f"Its Subscription has the condition {condition_type}: {operator.get_condition_message(condition_type)}"
        )
        fix = f"kubectl describe subscriptions.operators.coreos.com -n {state.name} {operator.ref.name}"
        yield build_broken_cause("error-condition", condition_type, message, fix)
