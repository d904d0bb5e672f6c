"""Compute the changes that `pin`, `unpin` and `refresh` would make."""

from dataclasses import dataclass, field

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj, Ref, is_condition_true
from olm_upgrade.operators.decisions.bundle_order import compare_bundles
from olm_upgrade.operators.decisions.hints import format_command, require_operator
from olm_upgrade.operators.decisions.plan_classification import classify_plan, is_generating_plan_missing
from olm_upgrade.operators.decisions.rbac_repair import find_csv_with_deleted_rbac
from olm_upgrade.operators.decisions.resolution import is_awaiting_resolution, needs_resolution
from olm_upgrade.operators.decisions.target_bundles import resolve_bundle
from olm_upgrade.operators.decisions.version_constraints import (
    build_exact_constraint,
    build_max_version_constraint,
    find_latest_allowed_bundle,
)
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Csv, InstallPlan
from olm_upgrade.operators.state.pins import Pin, build_persistent_pin


@dataclass(frozen=True)
class Proposal:
    steps: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    pin: Pin | None = None
    removed_pins: list[Pin] = field(default_factory=list)
    plans: list[InstallPlan] = field(default_factory=list)  # To delete.
    jobs: list[Obj] = field(default_factory=list)  # To delete.
    resumes_subscriptions: bool = False  # Whether Subscriptions that an interrupted run paused become Automatic.
    target_bundle: Bundle | None = None  # The operator is upgraded to it before the pin is set.
    retried_plans: list[InstallPlan] = field(default_factory=list)
    triggers_resolution: bool = False  # Whether to trigger a resolution and wait for its result.
    csvs_lacking_rbac: list[Csv] = field(default_factory=list)  # Their steps depend on further reads.


def propose_pin(state: NamespaceState, package: str, version: str | None) -> Proposal:
    operator = require_operator(state, package)
    installed = operator.bundle
    if installed is None or installed.version is None:
        raise Refused(
            f"{package} is not installed, or has no version, so a pin would not hold it back",
            f"Install it first: {format_command(state, 'approve', package, *(('--to', version) if version else ()))}",
        )
    maximum = resolve_bundle(version, operator, state) if version else installed
    if compare_bundles(maximum, installed, state, state.get_channel(operator)) == "before":
        raise Refused(f"{package} is at {installed.label}, above {maximum.label}", "OLM cannot downgrade an operator.")
    is_at_maximum = operator.has_installed_bundle(maximum)
    constraint = (
        build_exact_constraint(installed) if is_at_maximum else build_max_version_constraint(maximum, operator, state)
    )
    violating_plans = [
        plan
        for plan in state.plans
        if (bundle := plan.get_bundle(package)) and not constraint.allows_version(bundle.version)
    ]
    if installing_plan := next((plan for plan in violating_plans if plan.is_installing), None):
        raise Refused(
            f"InstallPlan {installing_plan.name} is already installing {installing_plan.get_bundle(package)}",
            "Pin it once that is done.",
        )

    plans, current_pin = [plan for plan in violating_plans if plan.is_pending], state.get_persistent_pin(package)
    is_new = current_pin is None or current_pin.constraints[package] != constraint or bool(current_pin.excluded_csv)
    steps = [f"pin {package} to {constraint}"] if is_new else []
    steps += [f"delete InstallPlan {plan.name} ({plan.contents}), which would break the pin" for plan in plans]
    # With only a maximum version pinned, OLM would run no checks, and start each upgrade only at random.
    target_bundle = find_latest_allowed_bundle(constraint, operator, state) if version and state.is_automatic else None
    if version and state.is_automatic and target_bundle is None and not is_at_maximum:
        raise Refused(
            f"the catalog does not list {package}, so the upgrade path to {maximum.label} cannot be checked",
            format_command(state, "explain", package),
        )
    if (
        target_bundle
        and operator.has_installed_bundle(target_bundle)
        and not (operator.is_paused or state.temporary_pin)
    ):
        target_bundle = None
    if target_bundle:
        steps.insert(
            0, f"take {package} to {target_bundle.label}, checking each step, since no Subscription here is Manual"
        )
    unblocked_packages = {bundle.package for plan in plans for bundle in plan.bundles} - {package}
    pin = build_persistent_pin(state.name, package, constraint) if is_new else None
    return Proposal(
        steps,
        _list_auto_approval_warnings(state, unblocked_packages),
        pin=pin,
        plans=plans,
        target_bundle=target_bundle,
    )


def propose_unpin(state: NamespaceState, package: str) -> Proposal:
    pin = state.get_persistent_pin(package)
    if pin is None:
        require_operator(state, package)
        return Proposal()
    warnings = [] if state.manual_packages else _list_unpin_warnings(state, package)
    if pin.excluded_csv and not state.manual_packages:
        warnings.append(f"the pin keeps OLM from trying {pin.excluded_csv} again, which failed")
    return Proposal([f"remove the pin {pin.constraints[package]} from {package}"], warnings, removed_pins=[pin])


def propose_refresh(state: NamespaceState, package: str | None) -> Proposal:
    awaited_plan = require_operator(state, package).awaited_plan if package else ""
    relevant_plans = [
        plan
        for plan in state.plans
        if not package or plan.get_bundle(package) or plan.name == awaited_plan or not plan.phase
    ]
    replaceable = [
        (plan, classification) for plan in relevant_plans if (classification := classify_plan(plan, state)).replaceable
    ]
    retried_plans = [plan for plan in relevant_plans if plan in state.abandoned_plans]
    temporary_pins = [state.temporary_pin] if state.temporary_pin else []
    blocked = [operator for operator in state.operators if is_generating_plan_missing(operator, state)]
    unpack_failed = {
        operator.package
        for operator in state.operators
        if operator.get_condition_message("BundleUnpackFailed") is not None
    }
    is_failing = unpack_failed or any(classification.state == "failed" for _, classification in replaceable)
    jobs = [job for job in state.cluster_context.unpack_jobs if is_failing and is_condition_true(job, "Failed")]
    paused = [
        operator
        for operator in state.operators
        if operator.is_paused and operator.bundle and not operator.csv_replacement
    ]
    steps = [
        *(
            f"delete InstallPlan {plan.name} ({plan.contents or 'nothing'}),"
            f" {_format_deletion_reason(classification.state, classification.reason)}"
            for plan, classification in replaceable
        ),
        *(f"have OLM retry the approved InstallPlan {plan.name} ({plan.contents})" for plan in retried_plans),
        *(f"delete the failed unpack {Ref.from_object(job)}, so that OLM tries again" for job in jobs),
        *(
            f"lift the temporary pin on {', '.join(pin.constraints)} that an interrupted approve left"
            for pin in temporary_pins
        ),
        *(f"make {operator.ref} forget the deleted InstallPlan {operator.generated_by}" for operator in blocked),
        *(
            f"make {operator.ref} forget the deleted InstallPlan {operator.awaited_plan}"
            for operator in state.operators_with_dangling_plan_ref
        ),
        *(
            f"pin {operator.bundle}, and make its Subscription Automatic again, as before an interrupted run"
            for operator in paused
        ),
    ]
    catalog_namespaces = {operator.catalog.namespace for operator in state.operators}
    if unpack_failed and not steps and not catalog_namespaces <= state.cluster_context.readable_catalog_namespaces:
        raise Refused(
            "a bundle failed to unpack, but missing permission to read its Job",
            "manifests/operators-role.yaml has a Role for that.",
        )
    selected = [operator for operator in state.operators if package in (None, operator.package)]
    # Every other step triggers a resolution too.
    triggers_resolution = not steps and any(needs_resolution(operator, state) for operator in selected)
    if triggers_resolution:
        steps.append(f"trigger a resolution of {state.name}, which OLM does not retry")
    # The new plan contains every pending upgrade, not only those of the deleted plan.
    plans = [plan for plan, _ in replaceable]
    upgrading_packages = {bundle.package for plan in (*state.pending_plans, *plans) for bundle in plan.bundles}
    upgrading_packages |= unpack_failed | {name for pin in temporary_pins for name in pin.constraints}
    upgrading_packages |= {operator.package for operator in (*blocked, *state.operators_with_dangling_plan_ref)}
    upgrading_packages |= {
        operator.package
        for operator in state.operators
        if triggers_resolution and is_awaiting_resolution(operator, state)
    }
    warnings = (
        _list_auto_approval_warnings(state, upgrading_packages - {operator.package for operator in paused})
        if steps
        else []
    )
    return Proposal(
        steps,
        warnings,
        removed_pins=temporary_pins,
        plans=plans,
        jobs=jobs,
        resumes_subscriptions=bool(paused),
        retried_plans=retried_plans,
        triggers_resolution=triggers_resolution,
        csvs_lacking_rbac=[csv for operator in selected if (csv := find_csv_with_deleted_rbac(operator, state))],
    )


def _format_deletion_reason(plan_state: str, reason: str) -> str:
    return f"since {reason}" if plan_state == "current" else f"which is {plan_state}: {reason}"


def _list_unpin_warnings(state: NamespaceState, package: str) -> list[str]:
    warnings = []
    for operator in state.operators:
        channel = state.get_channel(operator)
        is_behind = channel is not None and operator.installed is not None and not state.is_at_head(operator)
        if operator.package != package:
            if is_behind and not state.get_persistent_pin(operator.package):
                warnings.append(f"{operator.package} may start to upgrade at once")
        elif channel is None:
            warnings.append(f"{package} may start to upgrade at once")
        elif is_behind:
            warnings.append(f"{package} starts to upgrade towards {channel.head.csv} at once")
    return [f"no Subscription here is Manual, so {warning}" for warning in warnings]


def _list_auto_approval_warnings(state: NamespaceState, packages: set[str]) -> list[str]:
    if not (state.is_automatic and packages):
        return []
    return [
        f"no Subscription here is Manual, so the fresh plan for {', '.join(sorted(packages))} runs with no approval"
    ]
