"""Set Subscriptions to Manual for the duration of a run, since an Automatic plan cannot be checked before it runs."""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing, suppress

from olm_upgrade.core.errors import TimedOut
from olm_upgrade.kube.client import Client
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.decisions.plan_classification import classify_plan, find_failed_plan
from olm_upgrade.operators.decisions.version_constraints import build_exact_constraint
from olm_upgrade.operators.state import subscription_annotations
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import InstallPlan, Operator
from olm_upgrade.operators.state.pins import Pin, build_persistent_pin
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher

_RESOLUTION_SECONDS = 20
_IN_FLIGHT_SECONDS = 1.5  # A resolution that began before the change may still create a Manual plan.


def pause_subscriptions(client: Client, operators: Iterable[Operator]) -> None:
    # Manual Subscriptions go last: resuming only such a one would let the Automatic ones upgrade without approval.
    for operator in sorted(operators, key=lambda operator: operator.is_manual):
        if not (operator.is_paused and operator.is_manual):
            olm_writes.annotate_subscription(
                client, operator, {subscription_annotations.PAUSED_ANNOTATION: "true"}, installPlanApproval="Manual"
            )


def wait_for_resolution_with_pin(client: Client, state: NamespaceState, temporary_pin: Pin) -> None:
    """Wait until a ResolutionFailed condition names `temporary_pin`, which contradicts the persistent pin.

    A resolution that began before the pause would create an Automatic plan once the persistent pin is deleted. OLM
    resolves a namespace serially, so the condition proves that any such resolution has ended.
    """
    olm_writes.trigger_resolution(client, state)
    with (
        suppress(TimedOut),
        closing(NamespaceWatcher(client.with_timeout(_RESOLUTION_SECONDS), state.name).watch_states()) as states,
    ):
        for current_state in states:
            if any(
                temporary_pin.ref.name in (operator.get_condition_message("ResolutionFailed") or "")
                for operator in current_state.operators
            ):
                return


def resume_subscriptions(
    client: Client, namespace: str, packages: Collection[str], packages_to_pin: Mapping[str, str]
) -> list[str]:
    """Set the paused Subscriptions of `packages` to Automatic again, and return descriptions of the new pins.

    The keys of `packages_to_pin` are first pinned at their installed versions. Each value is the failed CSV that the
    pin excludes, or "".
    """
    watcher = NamespaceWatcher(client, namespace)
    state = watcher.read()
    settled_operators = [
        operator for operator in state.operators if operator.package in packages and _is_settled(operator, state)
    ]
    pins = []
    for operator in settled_operators:
        assert operator.bundle
        constraint = state.get_version_constraint(operator.package)
        is_outside_pin = constraint is not None and not constraint.allows_version(operator.bundle.version)
        if (operator.is_paused and operator.package in packages_to_pin) or is_outside_pin:
            pins.append(
                build_persistent_pin(
                    namespace,
                    operator.package,
                    build_exact_constraint(operator.bundle),
                    packages_to_pin.get(operator.package, ""),
                )
            )
    pins = [pin for pin in pins if pin not in state.pins]
    for pin in pins:
        olm_writes.apply_pin(client, pin)
    if state.temporary_pin:
        olm_writes.delete_pin(client, state.temporary_pin)

    paused = [operator for operator in settled_operators if operator.is_paused]
    for operator in paused:
        if operator.is_manual:
            olm_writes.annotate_subscription(client, operator, {}, installPlanApproval="Automatic")
    if paused or pins:
        delete_blocking_plans(client, watcher)
    for operator in paused:  # Last, so that a run killed earlier is detected as unfinished.
        olm_writes.annotate_subscription(client, operator, {subscription_annotations.PAUSED_ANNOTATION: None})
    if state.temporary_pin and not paused:
        olm_writes.trigger_resolution(client, state)
    return list(map(str, pins))


def _is_settled(operator: Operator, state: NamespaceState) -> bool:
    """Return True if `operator` is installed and not in transition. Others stay paused: no pin can stop them."""
    return operator.bundle is not None and not (
        operator.csv_replacement or operator.outgoing or find_failed_plan(operator, state)
    )


def delete_blocking_plans(client: Client, watcher: NamespaceWatcher) -> None:
    """Delete the plans created during the pause. They stay Manual, and would block the Automatic operators."""
    started = time.monotonic()
    with closing(watcher.watch_states()) as states:
        for current_state in states:
            if _list_blocking_plans(current_state):
                olm_writes.delete_plans(client, watcher, _list_blocking_plans(watcher.read()))
                continue
            olm_writes.clear_dangling_plan_refs(client, current_state)
            could_be_planned = any(
                not (current_state.is_at_head(operator) or current_state.get_persistent_pin(operator.package))
                for operator in current_state.operators
            )
            is_early = could_be_planned and time.monotonic() - started < _IN_FLIGHT_SECONDS
            is_planning = any(classify_plan(plan, current_state).state == "new" for plan in current_state.plans)
            if not (is_early or is_planning or current_state.operators_with_dangling_plan_ref):
                return


def _list_blocking_plans(state: NamespaceState) -> list[InstallPlan]:
    return [
        plan
        for plan in state.pending_plans
        if not state.manual_packages or classify_plan(plan, state, is_fresh=True).state == "stale"
    ]
