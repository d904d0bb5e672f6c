"""Classify an InstallPlan by its content. Old plans stay approvable, and Subscriptions may reference the wrong one."""

from dataclasses import dataclass
from typing import Literal

from olm_upgrade.core.objects import get_nested
from olm_upgrade.core.timestamps import parse_time
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import InstallPlan, Operator

# OLM creates a plan, writes its status and then updates the Subscriptions. Until then it looks broken.
NEW_PLAN_GRACE_SECONDS = 5
# Under load, OLM takes this long to write a new Subscription's first plan reference.
_FIRST_REFERENCE_GRACE_SECONDS = 20


@dataclass(frozen=True)
class PlanClassification:
    state: Literal["current", "stale", "superseded", "empty", "failed", "installing", "new", "done"]
    reason: str = ""
    approvable: bool = False
    replaceable: bool = False


def classify_plan(plan: InstallPlan, state: NamespaceState, is_fresh: bool = False) -> PlanClassification:
    """Classify `plan`. If `is_fresh`, this run just requested it, so it is more current than packageserver."""
    is_recent = state.get_age_seconds(plan) < NEW_PLAN_GRACE_SECONDS
    if plan.phase == "Failed":
        is_awaited = any(operator.awaited_plan == plan.name for operator in state.operators)
        is_partially_applied = any(
            csv.phase == "Pending" and plan.contains_csv(name) for name, csv in state.csvs.items()
        )
        return (
            PlanClassification("failed", plan.message, replaceable=is_awaited)
            if is_awaited or is_partially_applied
            else PlanClassification("done")
        )
    if plan.phase == "Complete":
        return PlanClassification("done")
    if not (plan.phase and plan.bundles):
        reason = "it names no operator" if plan.phase else "OLM never wrote its steps, as when it is approved too early"
        return PlanClassification("new") if is_recent else PlanClassification("empty", reason, replaceable=True)
    if not plan.is_pending:
        return PlanClassification("installing")
    for bundle in plan.bundles:
        if reason := _find_superseded_reason(bundle, plan, state):
            is_settled = not (is_recent or _awaits_first_reference(bundle, plan, state)) or bundle.csv in state.csvs
            return (
                PlanClassification("superseded", reason, replaceable=True) if is_settled else PlanClassification("new")
            )
    for bundle in plan.bundles:
        if reason := _find_stale_reason(bundle, state, is_fresh):
            return PlanClassification("stale", reason, replaceable=True)
    if not state.manual_packages:
        reason = "it was made while a Subscription here was Manual, and none is now"
        return PlanClassification("stale", reason, approvable=True, replaceable=True)
    for other_plan in state.pending_plans:
        if other_plan.generation > plan.generation and all(
            other_plan.contains_csv(bundle.csv) for bundle in plan.bundles
        ):
            reason = f"{other_plan.name} holds all of it, though this one can still be approved"
            return PlanClassification("superseded", reason, approvable=True)
    if any(_predates_catalog(plan, bundle, state) for bundle in plan.bundles):
        return PlanClassification(
            "current", "its catalog was replaced after it was made", approvable=True, replaceable=True
        )
    return PlanClassification("current", approvable=True)


def can_delete_plan(plan: InstallPlan, state: NamespaceState) -> bool:
    """Return True if it is safe to delete `plan`.

    A Subscription whose plan is deleted before it has recorded the plan's phase waits for that plan forever.
    """
    waiting = [operator for operator in state.operators if operator.awaited_plan == plan.name]
    is_phase_recorded = all(operator.has_plan_condition for operator in waiting)
    is_csv_recorded = all(
        not (operator := state.get_operator(bundle.package)) or operator.resolved_csv == bundle.csv
        for bundle in plan.bundles
    )
    return is_phase_recorded and (
        bool(waiting and is_csv_recorded) or state.get_age_seconds(plan) >= NEW_PLAN_GRACE_SECONDS
    )


def find_upgrade_plan(operator: Operator, state: NamespaceState) -> InstallPlan | None:
    """Return the newest plan that would install or upgrade `operator`."""
    for plan in state.plans:
        if (plan.is_pending or plan.is_installing) and plan.get_bundle(operator.package):
            classification = classify_plan(plan, state)
            if classification.approvable or classification.state != "superseded":
                return plan
    return None


def find_failed_plan(operator: Operator, state: NamespaceState) -> InstallPlan | None:
    """Return the plan that failed to install the CSV that OLM resolved for `operator`."""
    plan = next((plan for plan in state.plans if plan.approved and plan.contains_csv(operator.resolved_csv)), None)
    if plan is None or (
        operator.installed and operator.installed.name == operator.resolved_csv and _has_succeeded(operator)
    ):
        return None
    # OLM retries these errors for a minute before it sets the phase Failed, and the retries cannot succeed.
    has_permanent_error = any(text in plan.message for text in ("error validating existing CRs", "risk of data loss"))
    return (
        plan if classify_plan(plan, state).state == "failed" or (plan.is_installing and has_permanent_error) else None
    )


def is_generating_plan_missing(operator: Operator, state: NamespaceState) -> bool:
    is_missing = all(plan.name != operator.generated_by for plan in state.plans)
    return bool(operator.generated_by) and not operator.has_plan_reference and is_missing


def _has_succeeded(operator: Operator) -> bool:
    return operator.installed is not None and operator.installed.phase == "Succeeded"


def _awaits_first_reference(bundle: Bundle, plan: InstallPlan, state: NamespaceState) -> bool:
    operator = state.get_operator(bundle.package)
    is_unresolved = operator is not None and not (operator.resolved_csv or operator.installed)
    return is_unresolved and state.get_age_seconds(plan) < _FIRST_REFERENCE_GRACE_SECONDS


def _find_superseded_reason(bundle: Bundle, plan: InstallPlan, state: NamespaceState) -> str:
    operator = state.get_operator(bundle.package)
    if operator is None:
        is_needed = bundle.csv in plan.dependencies or any(
            other_bundle.requires_bundle(bundle) for other_bundle in plan.bundles
        )
        return "" if is_needed else f"{bundle.package or bundle.csv} has no Subscription any more"
    installed = operator.bundle
    if installed and (installed.csv == bundle.csv or bundle.replaces not in ("", installed.csv)):
        return f"{installed} has been installed since"
    if operator.resolved_csv != bundle.csv:
        return f"OLM no longer chooses {bundle}" if operator.resolved_csv else f"{operator.ref} does not refer to it"
    return ""


def _find_stale_reason(bundle: Bundle, state: NamespaceState, is_fresh: bool) -> str:
    if (constraint := state.get_version_constraint(bundle.package)) and not constraint.allows_version(bundle.version):
        return f"{bundle} would break the pin {constraint}"
    if (operator := state.get_operator(bundle.package)) is None:
        return ""
    if not operator.installed and operator.get_spec_field("startingCSV") not in ("", bundle.csv):
        return f"the Subscription's startingCSV is now {operator.get_spec_field('startingCSV')}"
    channel = state.get_channel(operator)
    if channel and channel.lists_all_bundles and bundle.csv not in channel.bundles and not is_fresh:
        return f"{channel} no longer has {bundle}"
    return ""


def _predates_catalog(plan: InstallPlan, bundle: Bundle, state: NamespaceState) -> bool:
    """Return True if the catalog was replaced after `plan` was created, and `bundle` is not the channel head.

    OLM might now resolve differently. The plan stays valid, but `refresh` replaces it.
    """
    operator = state.get_operator(bundle.package)
    channel = state.get_channel(operator) if operator else None
    if operator is None or channel is None or channel.head.csv == bundle.csv:
        return False
    catalog = state.cluster_context.catalogs.get(operator.catalog)
    timestamps = (
        get_nested(catalog, "metadata", "creationTimestamp"),
        get_nested(catalog, "status", "registryService", "createdAt"),
    )
    return any(timestamp and parse_time(timestamp) > plan.created_at for timestamp in timestamps)
