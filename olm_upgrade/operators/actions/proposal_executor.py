"""Apply the `Proposal` of `operators pin`, `unpin` or `refresh`."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import TimedOut
from olm_upgrade.core.objects import Ref
from olm_upgrade.kube.access import build_permissions
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.execution.lock import wait_for_unlock
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.namespace_run import NamespaceRun, get_namespace_lock_ref
from olm_upgrade.operators.actions.rbac_repair_writes import (
    RbacRepair,
    apply_rbac_repair,
    check_rbac_repair,
    plan_rbac_repair,
)
from olm_upgrade.operators.actions.resolution_trigger import resolve_namespace, retry_install_plan
from olm_upgrade.operators.actions.subscription_pause import pause_subscriptions, resume_subscriptions
from olm_upgrade.operators.actions.upgrade_workflow import run_upgrade
from olm_upgrade.operators.decisions.blockers import find_upgrade_block
from olm_upgrade.operators.decisions.hints import require_operator
from olm_upgrade.operators.decisions.plan_classification import classify_plan
from olm_upgrade.operators.decisions.proposals import Proposal
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher

_NEW_PLAN_TIMEOUT_SECONDS = 20
_RESOLUTION_SECONDS = 4


def apply_proposal(run: NamespaceRun, propose: Callable[[NamespaceState], Proposal]) -> None:
    # The temporary pin of a running `approve` must not be mistaken for that of an interrupted run.
    wait_for_unlock(run.client, run.reporter, get_namespace_lock_ref(run.namespace))
    watcher = NamespaceWatcher(run.client, run.namespace)
    state = watcher.read()
    previewed, repairs = _propose_with_repairs(run.client, propose, state)
    blocker = previewed.target_bundle and find_upgrade_block(previewed.target_bundle, state)
    if blocker and blocker.check not in run.options.skip_checks:
        raise run.build_error(blocker.message, blocker.remediation)
    required_permissions = [
        permission
        for job in previewed.jobs
        for permission in build_permissions(kinds.JOB, "delete", Ref.from_object(job).namespace)
    ]
    required_permissions += [
        permission for repair in repairs for permission in repair.get_required_permissions(run.client)
    ]
    if not (
        previewed.steps
        and run.confirm_steps(previewed.steps, previewed.warnings, extra_permissions=required_permissions)
    ):
        return
    state = watcher.read()
    proposal, repairs = _propose_with_repairs(run.client, propose, state)
    new_steps = [step for step in proposal.steps if step not in previewed.steps]
    new_warnings = [warning for warning in proposal.warnings if warning not in previewed.warnings]
    if new_steps or new_warnings:
        run.confirm_steps(new_steps, new_warnings)
    if not proposal.steps:
        return
    for repair in repairs:
        check_rbac_repair(run.client, repair)

    client, pinned_packages = run.client, set(proposal.pin.constraints if proposal.pin else ())
    if target_bundle := proposal.target_bundle:
        final_pin = proposal.pin or state.get_persistent_pin(
            target_bundle.package
        )  # The upgrade pins the exact target.
        pause_subscriptions(client, [require_operator(state, target_bundle.package)])
        run_upgrade(run, lambda _: {target_bundle.package: target_bundle}, pinned_packages=[target_bundle.package])
        state = watcher.read()
        proposal = replace(propose(state), pin=final_pin)
    run.mark_changed()
    if proposal.pin:
        olm_writes.apply_pin(client, proposal.pin)
        proposal = propose(watcher.read())  # OLM may have created a plan just before it saw the pin.
    if proposal.resumes_subscriptions:
        paused = {operator.package: operator.failed_csv for operator in state.operators if operator.is_paused}
        resume_subscriptions(client, state.name, paused, packages_to_pin=paused)
    for pin in proposal.removed_pins:
        olm_writes.delete_pin(client, pin)
    for job in proposal.jobs:
        client.delete(job)
    olm_writes.clear_generated_by_annotations(client, state, deleted_plan_names=())
    olm_writes.delete_plans(client, watcher, proposal.plans)
    for repair in repairs:
        apply_rbac_repair(run, repair, watcher)
    for plan in proposal.retried_plans:
        retry_install_plan(run, watcher, plan)
    if proposal.triggers_resolution:
        resolve_namespace(run, watcher)
        return
    olm_writes.trigger_resolution(client, state)
    # No resolution can be in flight for an operator that already has a plan or is at its channel head.
    if any(
        operator.package in pinned_packages and not (state.get_awaited_plan(operator) or state.is_at_head(operator))
        for operator in state.operators
    ):
        _wait_for_in_flight_resolution(run, watcher, propose)
    expected_packages = {bundle.package for plan in proposal.plans for bundle in plan.bundles} - pinned_packages
    wait_for_new_plans(client, state.name, expected_packages)


def _propose_with_repairs(
    client: Client, propose: Callable[[NamespaceState], Proposal], state: NamespaceState
) -> tuple[Proposal, list[RbacRepair]]:
    proposal = propose(state)
    repairs = [plan_rbac_repair(client, csv, state) for csv in proposal.csvs_lacking_rbac]
    steps = [*proposal.steps, *(step for repair in repairs for step in repair.steps)]
    warnings = [*proposal.warnings, *(warning for repair in repairs for warning in repair.warnings)]
    return replace(proposal, steps=steps, warnings=warnings), repairs


def _wait_for_in_flight_resolution(
    run: NamespaceRun, watcher: NamespaceWatcher, propose: Callable[[NamespaceState], Proposal]
) -> None:
    """Delete the plans that violate a new pin, which a resolution that began before the pin can still create."""
    started = time.monotonic()
    with closing(watcher.watch_states()) as states:
        for state in states:
            if propose(state).plans:
                olm_writes.delete_plans(run.client, watcher, propose(watcher.read()).plans)
            elif time.monotonic() - started > _RESOLUTION_SECONDS:
                return


def wait_for_new_plans(client: Client, namespace: str, packages: set[str]) -> None:
    """Clear dangling plan references, and wait for OLM to resolve `packages`. A timeout is not an error."""
    with (
        suppress(TimedOut),
        closing(NamespaceWatcher(client.with_timeout(_NEW_PLAN_TIMEOUT_SECONDS), namespace).watch_states()) as states,
    ):
        for state in states:
            olm_writes.clear_dangling_plan_refs(client, state)
            is_resolved = all(operator.resolved_csv for operator in state.operators if operator.package in packages)
            is_planning = any(classify_plan(plan, state).state == "new" for plan in state.plans)
            if is_resolved and not (is_planning or state.operators_with_dangling_plan_ref):
                return
