"""Choose the next step toward the target bundles. It depends on the cluster state, so a run can resume anywhere."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from olm_upgrade.operators.decisions.blockers import find_upgrade_block
from olm_upgrade.operators.decisions.bundle_order import compare_bundles
from olm_upgrade.operators.decisions.csv_replacements import build_csv_replacement, choose_replacement_step
from olm_upgrade.operators.decisions.hints import format_command, join_names, require_operator
from olm_upgrade.operators.decisions.plan_classification import classify_plan, find_failed_plan
from olm_upgrade.operators.decisions.steps import (
    Approve,
    BeginCsvReplacement,
    Done,
    RecordCsv,
    RecreateDeployment,
    Resolve,
    Step,
    Stop,
    TargetBundles,
    Wait,
    WaitForPlan,
)
from olm_upgrade.operators.decisions.version_constraints import build_exact_constraint, build_upgrade_constraint
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import InstallPlan, Operator
from olm_upgrade.operators.state.pins import Pin, VersionConstraint, build_temporary_pin


@dataclass(frozen=True)
class RunHistory:
    """The in-memory state of a run. None of it is needed to resume after the process is killed."""

    approved_csvs: frozenset[str] = frozenset()  # The run waits for these CSVs to succeed.
    has_deleted_plans: bool = False  # If True, OLM created the pending plans during this run.
    blocked_csvs: frozenset[str] = frozenset()  # Refused by the preflight; a later version may pass.
    is_plan_overdue: bool = False  # OLM has created no plan in time, so there may be no upgrade.


@dataclass(frozen=True)
class BundlePartition:
    """The bundles of an InstallPlan, split into the requested ones, their dependencies, and unrelated ones."""

    requested: tuple[Bundle, ...]
    dependencies: tuple[Bundle, ...]
    unrelated: tuple[Bundle, ...]


def choose_next_step(state: NamespaceState, target_bundles: TargetBundles, history: RunHistory) -> Step:
    operators = [require_operator(state, package) for package in target_bundles]
    for operator in operators:
        if replacement_step := choose_replacement_step(operator, state):
            return replacement_step
    if record_step := _record_untracked_csv(state, target_bundles, history):
        return record_step
    for operator in operators:
        target_bundle = target_bundles[operator.package]
        if (
            operator.bundle
            and compare_bundles(operator.bundle, target_bundle, state, state.get_channel(operator)) == "after"
        ):
            return Stop(
                f"{operator.package} is at {operator.bundle.label}, past {target_bundle.label}",
                "OLM cannot downgrade an operator.",
            )
    remaining = {
        operator.package: target_bundles[operator.package]
        for operator in operators
        if not operator.has_installed_bundle(target_bundles[operator.package])
    }
    if step := _pin_upgraded_operators(state, target_bundles, remaining, history) or _wait_for_approved_bundles(
        state, target_bundles, history
    ):
        return step

    step = (
        _choose_upgrade_step(state, target_bundles, remaining, history)
        if remaining
        else _clean_up_plans(state, target_bundles, history)
    )
    # OLM may prepare the next plan during the stability period, but it is not approved before that period ends.
    unstable_operators = [
        operator
        for operator in list_monitored_operators(state, target_bundles, history)
        if not state.get_workload(operator).is_stable
    ]
    if unstable_operators and isinstance(step, Approve | Done):
        return Wait(f"{join_names([str(operator.bundle) for operator in unstable_operators])} to stay up")
    return step


def defer_blocked_step(step: Step, state: NamespaceState) -> Step:
    """Return a Wait in place of a `step` that would replace a CSV which reports Upgradeable=False."""
    match step:
        case Approve(plan):
            bundles = plan.bundles
        case BeginCsvReplacement(_, csv_replacement):
            bundles = (csv_replacement.install,)
        case _:
            return step
    for bundle in bundles:
        if blocker := find_upgrade_block(bundle, state):
            return Wait(f"{bundle.package} to become upgradeable: {blocker.message}", hint=blocker.remediation)
    return step


def list_monitored_operators(
    state: NamespaceState, target_bundles: TargetBundles, history: RunHistory
) -> list[Operator]:
    """Return the operators whose failure fails the run.

    An operator that was already broken is excluded until its upgrade starts, since the upgrade may be the fix.
    """

    def is_monitored(operator: Operator) -> bool:
        if operator.csv_replacement:
            return operator.has_installed_bundle(operator.csv_replacement.install)
        if {operator.resolved_csv, operator.bundle and operator.bundle.csv} & history.approved_csvs:
            return True
        target_bundle = target_bundles.get(operator.package)
        return target_bundle is not None and bool(
            operator.has_installed_bundle(target_bundle) or operator.outgoing or find_failed_plan(operator, state)
        )

    return list(filter(is_monitored, state.operators))


def partition_bundles(plan: InstallPlan, state: NamespaceState, packages: Collection[str]) -> BundlePartition:
    requested = [bundle for bundle in plan.bundles if bundle.package in packages]
    included, unrelated = list(requested), [bundle for bundle in plan.bundles if bundle not in requested]
    for bundle in included:  # The list grows during iteration, which adds transitive dependencies.
        for requirement in bundle.requirements:
            replaced_packages = {member.package for member in included}
            retained = (csv.bundle for csv in state.csvs.values() if csv.bundle.package not in replaced_packages)
            if not any(provider.satisfies_requirement(requirement) for provider in (*included, *retained)):
                included += [candidate for candidate in unrelated if candidate.satisfies_requirement(requirement)][:1]
                unrelated = [candidate for candidate in unrelated if candidate not in included]
    # The resolver adds a package without a Subscription only as a dependency. If the plan has no other operator, the
    # requested bundles depend on it, through a constraint that their properties do not list.
    if unrelated and not any(
        state.get_operator(bundle.package) or state.get_persistent_pin(bundle.package) for bundle in unrelated
    ):
        included, unrelated = included + unrelated, []
    return BundlePartition(
        requested=tuple(requested), dependencies=tuple(included[len(requested) :]), unrelated=tuple(unrelated)
    )


def list_unpinnable_bundles(plan: InstallPlan, state: NamespaceState, packages: Collection[str]) -> list[Bundle]:
    """Return the unrelated bundles of `plan` whose operator is not installed yet. A pin would install them."""
    unrelated = partition_bundles(plan, state, packages).unrelated
    return [
        bundle
        for bundle in unrelated
        if (operator := state.get_operator(bundle.package)) and operator.installed is None
    ]


def find_upcoming_bundles(
    step: Step, state: NamespaceState, target_bundles: TargetBundles, history: RunHistory
) -> tuple[InstallPlan | None, list[Bundle]]:
    """Return the plan of the next approval and the bundles that it will install, or (None, []) if unknown."""
    if isinstance(step, Approve):
        return step.plan, list(step.plan.bundles)
    for plan in state.pending_plans:
        if any(map(plan.get_bundle, target_bundles)) and classify_plan(plan, state).approvable:
            partition = partition_bundles(plan, state, target_bundles)
            if isinstance(step, BeginCsvReplacement):
                return plan, [
                    bundle for bundle in partition.requested if bundle.csv == step.csv_replacement.install.csv
                ]
            failed = {operator.failed_csv for operator in state.operators} | history.blocked_csvs
            failed -= {target_bundle.csv for target_bundle in target_bundles.values()}
            if not (_list_bundles_past_target(partition, target_bundles, state) or any(map(plan.contains_csv, failed))):
                return plan, [*partition.requested, *partition.dependencies]
    return None, []


def _record_untracked_csv(
    state: NamespaceState, target_bundles: TargetBundles, history: RunHistory
) -> RecordCsv | None:
    """Return a step that records an installed CSV that is missing from its Subscription's status.

    A concurrent resolution can overwrite the status with its value from before the plan. OLM then installs a CSV that
    the Subscription does not reference, and permanently stops resolving the namespace.
    """
    replaced = {csv.bundle.replaces for csv in state.csvs.values()}
    installed = (bundle for plan in state.plans if plan.phase == "Complete" for bundle in plan.bundles)
    for bundle in installed:
        operator, csv = state.get_operator(bundle.package), state.csvs.get(bundle.csv)
        if not (operator and csv) or csv.is_terminating or csv.name in replaced or operator.csv_replacement:
            continue
        is_managed = bundle.package in target_bundles or bundle.csv in history.approved_csvs
        is_being_generated = operator.generated_by and not operator.has_plan_reference
        if is_managed and not is_being_generated and csv.name not in (operator.resolved_csv, operator.recorded_csv):
            return RecordCsv(operator, csv.name)
    return None


def _pin_upgraded_operators(
    state: NamespaceState, target_bundles: TargetBundles, remaining: TargetBundles, history: RunHistory
) -> Resolve | None:
    """Return a step that temporarily pins the operators that have reached their target bundle.

    Otherwise OLM spends seconds unpacking their next versions, for a plan that would only be deleted.
    """
    pinned = state.temporary_pin.constraints if state.temporary_pin else {}
    constraints = {
        operator.package: build_exact_constraint(target_bundle)
        for operator in state.operators
        if (target_bundle := target_bundles.get(operator.package))
        and target_bundle.version
        and target_bundle.csv in history.approved_csvs
        if operator.has_installed_bundle(target_bundle)
        and (remaining or operator.is_paused)
        and not operator.csv_replacement
        if not (operator.package in pinned or state.is_at_head(operator) or state.get_persistent_pin(operator.package))
    }
    return (
        Resolve(
            f"{join_names(list(constraints))} must stay", pin=_build_temporary_pin(state, constraints, target_bundles)
        )
        if constraints
        else None
    )


def _wait_for_approved_bundles(
    state: NamespaceState, target_bundles: TargetBundles, history: RunHistory
) -> Step | None:
    monitored = list_monitored_operators(state, target_bundles, history)
    for operator in monitored:
        if conflicting_deployments := state.get_workload(operator).selector_conflicts:
            return RecreateDeployment(conflicting_deployments[0])
    for plan in state.plans:
        is_managed = any(
            bundle.csv in history.approved_csvs or bundle.package in target_bundles for bundle in plan.bundles
        )
        if plan.is_installing and is_managed:
            return Wait(f"InstallPlan {plan.name} to install {plan.contents}")
    for operator in monitored:
        csv = operator.installed
        if csv and csv.reason == "OperatorConditionNotUpgradeable":
            return Wait(f"the running {operator.package} to become upgradeable: {csv.message}")
        if csv is None or csv.phase != "Succeeded" or operator.outgoing or operator.recorded_csv != csv.name:
            name = csv.name if csv else operator.resolved_csv
            return Wait(f"{operator.bundle or name} to start", hint=f"kubectl describe csv -n {state.name} {name}")
    if dependencies := sorted(history.approved_csvs & {csv.name for csv in state.unowned_csvs}):
        return Wait(f"OLM to subscribe to {join_names(dependencies)}")
    return None


def _choose_upgrade_step(
    state: NamespaceState, target_bundles: TargetBundles, remaining: TargetBundles, history: RunHistory
) -> Step:
    if step := _replace_blocking_pins(state, target_bundles, remaining):
        return step
    pending_plans = [plan for plan in state.pending_plans if any(map(plan.get_bundle, remaining))]
    classifications = [classify_plan(plan, state, is_fresh=history.has_deleted_plans) for plan in pending_plans]
    approvable = [
        plan for plan, classification in zip(pending_plans, classifications, strict=True) if classification.approvable
    ]
    for plan in approvable:
        partition = _include_new_operators(partition_bundles(plan, state, remaining), state)
        if not (partition.unrelated or _list_bundles_past_target(partition, remaining, state)):
            return _handle_broken_versions(state, partition, remaining, history) or Approve(
                plan, partition.dependencies
            )
    if any(classification.state == "new" for classification in classifications):
        return Wait("OLM to finish its new plan")
    if approvable:
        return _constrain_plan(approvable[0], state, target_bundles, remaining)
    if pending_plans:
        reason = f"InstallPlan {pending_plans[0].name} is {classifications[0].state}: {classifications[0].reason}"
        return Resolve(reason, plans=tuple(state.pending_plans))
    return _force_upgrade(state, target_bundles, remaining, history) or WaitForPlan(tuple(remaining))


def _include_new_operators(partition: BundlePartition, state: NamespaceState) -> BundlePartition:
    """Reclassify as dependencies the new operators that OLM would have installed had the run not paused it."""
    is_paused = state.is_automatic and bool(state.manual_packages)
    new_bundles = [
        bundle
        for bundle in partition.unrelated
        if (operator := state.get_operator(bundle.package)) and not (operator.installed or operator.is_paused)
    ]
    if not (is_paused and new_bundles):
        return partition
    unrelated = [
        bundle for bundle in partition.unrelated if bundle not in new_bundles and state.get_operator(bundle.package)
    ]
    implicit_dependencies = [bundle for bundle in partition.unrelated if bundle not in unrelated]
    return BundlePartition(
        requested=partition.requested,
        dependencies=(*partition.dependencies, *implicit_dependencies),
        unrelated=tuple(unrelated),
    )


def _list_bundles_past_target(
    partition: BundlePartition, target_bundles: TargetBundles, state: NamespaceState
) -> list[Bundle]:
    """Return the requested bundles that are not known to precede or equal their target bundle."""

    def is_on_upgrade_path(bundle: Bundle) -> bool:
        channel = state.get_channel(require_operator(state, bundle.package))
        return compare_bundles(bundle, target_bundles[bundle.package], state, channel) in ("before", "same")

    return [bundle for bundle in partition.requested if not is_on_upgrade_path(bundle)]


def _replace_blocking_pins(
    state: NamespaceState, target_bundles: TargetBundles, remaining: TargetBundles
) -> Resolve | None:
    """Return a step that replaces the persistent pins that exclude a target. The caller has checked that it may."""
    blocking_pins = {
        package: pin
        for package, target_bundle in remaining.items()
        if (pin := state.get_persistent_pin(package))
        and not pin.constraints[package].allows_version(target_bundle.version)
    }
    if not blocking_pins:
        return None
    constraints = {
        package: build_upgrade_constraint(target_bundles[package], require_operator(state, package), state)
        for package in blocking_pins
    }
    pins = tuple(blocking_pins.values())
    return Resolve(
        f"the pin on {join_names(list(blocking_pins))} moves",
        pin=_build_temporary_pin(state, constraints, target_bundles),
        removed_pins=pins,
    )


def _handle_broken_versions(
    state: NamespaceState, partition: BundlePartition, target_bundles: TargetBundles, history: RunHistory
) -> Step | None:
    for bundle in partition.requested:
        operator, target_bundle = require_operator(state, bundle.package), target_bundles[bundle.package]
        installed = operator.installed
        if installed is None or installed.name in history.approved_csvs:
            continue
        if bundle.csv != target_bundle.csv and bundle.csv in {operator.failed_csv, *history.blocked_csvs}:
            if not history.has_deleted_plans:  # The catalog may have gained a version that skips it.
                return Resolve(f"{bundle} cannot run", plans=tuple(state.pending_plans))
            return _skip_broken_version(operator, target_bundle, f"{bundle} cannot run, and no upgrade skips it", state)
        # OLM replaces only a CSV that has succeeded.
        if state.get_workload(operator).cannot_run and installed.phase != "Succeeded":
            csv_replacement = build_csv_replacement(operator, installed.name, bundle, is_rollback=False)
            return BeginCsvReplacement(
                operator, csv_replacement, f"{installed.bundle} cannot run, and OLM upgrades only what runs"
            )
        if installed.phase != "Succeeded":
            reason = f"{installed.bundle} to be healthy, since OLM upgrades only what runs"
            return Wait(reason, hint=format_command(state, "explain", bundle.package))
    return None


def _skip_broken_version(
    operator: Operator, target_bundle: Bundle, reason: str, state: NamespaceState
) -> BeginCsvReplacement | Stop:
    assert operator.installed
    channel = state.get_channel(operator)
    if not (channel and operator.installed.name in channel.bundles):
        return Stop(
            f"{reason}. Reinstalling as {target_bundle} could not be undone:"
            f" the catalog no longer has {operator.bundle}",
            f"Have the catalog's owner make {target_bundle.csv} skip the broken version.",
        )
    csv_replacement = build_csv_replacement(operator, operator.installed.name, target_bundle, is_rollback=False)
    return BeginCsvReplacement(operator, csv_replacement, reason, skips_version=True)


def _constrain_plan(
    plan: InstallPlan, state: NamespaceState, target_bundles: TargetBundles, remaining: TargetBundles
) -> Resolve | Stop:
    """Return a step that makes OLM replace `plan` with one that has no unrelated or too new bundles."""
    partition = _include_new_operators(partition_bundles(plan, state, remaining), state)
    # A lower version may have other dependencies than this plan, so first set only a maximum version.
    if past_target := _list_bundles_past_target(partition, remaining, state):
        constraints = {
            bundle.package: build_upgrade_constraint(
                target_bundles[bundle.package], require_operator(state, bundle.package), state
            )
            for bundle in past_target
        }
        reason = f"InstallPlan {plan.name} goes too far, to {join_names(list(map(str, past_target)))}"
        return Resolve(
            reason, pin=_build_temporary_pin(state, constraints, target_bundles), plans=tuple(state.pending_plans)
        )
    if new_bundles := [
        bundle for bundle in list_unpinnable_bundles(plan, state, remaining) if bundle in partition.unrelated
    ]:
        arguments = sorted(f"{bundle.package}={bundle.label}" for bundle in (*target_bundles.values(), *new_bundles))
        return Stop(
            f"InstallPlan {plan.name} also carries {join_names(list(map(str, new_bundles)))},"
            " and only an installed operator can be pinned",
            f"Approve them together: {format_command(state, 'approve', *arguments)}",
        )
    other_operators = filter(None, (state.get_operator(bundle.package) for bundle in partition.unrelated))
    constraints = {
        operator.package: build_exact_constraint(operator.bundle) for operator in other_operators if operator.bundle
    }
    return Resolve(
        f"InstallPlan {plan.name} also carries {join_names(list(map(str, partition.unrelated)))}",
        pin=_build_temporary_pin(
            state, constraints, target_bundles, unpinned_packages=[bundle.package for bundle in partition.dependencies]
        ),
        plans=tuple(state.pending_plans),
        dependencies=partition.dependencies,
    )


def _force_upgrade(
    state: NamespaceState, target_bundles: TargetBundles, remaining: TargetBundles, history: RunHistory
) -> Resolve | None:
    """Return a step that pins the `remaining` packages to versions above the installed ones, so that OLM must upgrade.

    If a pin or a CSV requires a package, the resolver keeps its installed version at random, since it iterates over a
    Go map. A constraint that excludes that version is deterministic, and always yields a plan or a resolver error.
    """
    pinned = state.temporary_pin.constraints if state.temporary_pin else {}
    constraints = {}
    for package, target_bundle in remaining.items():
        operator = require_operator(state, package)
        if operator.bundle is None or operator.awaited_plan or target_bundle.version is None:
            continue
        is_dependency = any(csv.bundle.requires_bundle(operator.bundle) for csv in state.csvs.values())
        constraint = build_upgrade_constraint(target_bundle, operator, state)
        needs_constraint = (
            package in pinned or state.get_persistent_pin(package) or is_dependency or history.is_plan_overdue
        )
        if needs_constraint and constraint != pinned.get(package):
            constraints[package] = constraint
    if not constraints:
        return None
    return Resolve(
        f"OLM has offered nothing for {join_names(list(constraints))}",
        pin=_build_temporary_pin(state, constraints, target_bundles),
    )


def _build_temporary_pin(
    state: NamespaceState,
    constraints: Mapping[str, VersionConstraint],
    target_bundles: TargetBundles,
    unpinned_packages: Collection[str] = (),
) -> Pin:
    combined = {**(state.temporary_pin.constraints if state.temporary_pin else {}), **constraints}
    retained = {package: constraint for package, constraint in combined.items() if package not in unpinned_packages}
    return build_temporary_pin(
        state.name, retained, {package: target_bundle.label for package, target_bundle in target_bundles.items()}
    )


def _clean_up_plans(state: NamespaceState, target_bundles: TargetBundles, history: RunHistory) -> Step:
    """Return Done, or the step that cleans up superseded plans and dangling plan references.

    Another Subscription may wait on a plan that also contains a bundle just installed. OLM never replaces that plan.
    """
    if not history.approved_csvs:
        return Done()
    superseded = [
        plan
        for plan in state.pending_plans
        if any(map(plan.get_bundle, target_bundles)) or any(map(plan.contains_csv, history.approved_csvs))
        if (classification := classify_plan(plan, state)).state == "superseded" and not classification.approvable
    ]
    if superseded and state.manual_packages:
        return Resolve(f"InstallPlan {superseded[0].name} is superseded now", plans=tuple(superseded))
    if state.operators_with_dangling_plan_ref:
        return Wait("the other Subscriptions to drop their references to the deleted plans")
    return Done()
