"""Verify that operators run after one of their settings has changed, and restore the previous value if they do not."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from olm_upgrade.core.errors import OlmUpgradeError, TimedOut
from olm_upgrade.kube.api_errors import Conflict, NotFound
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.namespace_run import NamespaceRun
from olm_upgrade.operators.actions.upgrade_monitor import OperatorsFailed, UpgradeMonitor
from olm_upgrade.operators.decisions.hints import format_command, join_names, require_operator
from olm_upgrade.operators.explaining.results import UpgradeError
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher, read_namespace

# OLM usually reacts in a second, and never to a setting that leaves the pods as they are. This period applies only
# where the Deployments already match the Subscription.
_REACTION_SECONDS = 30
_TRIGGER_INTERVAL_SECONDS = 2
_MINIMUM_UNDO_SECONDS = 180

# By CSV name: the generations of its Deployments.
type Generations = Mapping[str, Sequence[int]]
# Restores the previous setting for all packages, since a failure of one ends the verification of the others.
type RestoreCallback = Callable[[NamespaceState], None]


def get_generations(state: NamespaceState) -> Generations:
    """Return the Deployment generations by CSV name.

    A CSV that OLM no longer retries gets [0], so that this change of state also counts as a reaction.
    """
    return {
        name: [0] if workload.has_terminal_failure else list(workload.generations)
        for name, workload in state.workloads.items()
    }


def verify_restarts(
    run: NamespaceRun, old_generations: Generations, setting: str, packages: list[str], undo: RestoreCallback
) -> None:
    """Raise UpgradeError if one of `packages` does not run with its new `setting`, after calling `undo`."""
    try:
        for package in _wait_for_restarts(run, old_generations, packages):
            run.reporter.log_warning(f"the new {setting} of {package} changed nothing in its pods")
        return
    except OperatorsFailed as failure:
        errors = list(failure.failures.values())
    except TimedOut as timeout:
        errors = [timeout]
    lines = [error.message for error in errors]
    if run.options.rollback:
        lines += _restore_setting(run, setting, packages, undo)
    raise UpgradeError("\n".join(lines), errors[0].hint, run.result)


def _restore_setting(run: NamespaceRun, setting: str, packages: list[str], undo: RestoreCallback) -> list[str]:
    run.client = run.client.with_renewed_timeout(_MINIMUM_UNDO_SECONDS)
    state = read_namespace(run.client, run.namespace)
    try:
        undo(state)
    except OlmUpgradeError as error:
        return [f"Not rolled back: {error.message}. The same command restores the old {setting}"]
    run.result = replace(run.result, rolled_back=[*run.result.rolled_back, *packages])
    try:
        _wait_for_restarts(run, get_generations(state), packages)
    except OperatorsFailed, OlmUpgradeError:
        return [f"The old {setting} is restored, but does not run either. See {format_command(state, 'explain')}"]
    return [f"Rolled back: {package} runs again with its old {setting}" for package in packages]


def _wait_for_restarts(run: NamespaceRun, old_generations: Generations, packages: list[str]) -> list[str]:
    """Return the packages whose Deployments OLM left unchanged. Raise OperatorsFailed if one does not run."""
    watcher = NamespaceWatcher(run.client, run.namespace)
    monitor, started = UpgradeMonitor(run.client, run.reporter, watcher), time.monotonic()
    last_trigger_time, unchanged = started, []
    try:
        with closing(watcher.watch_states()) as states:
            for state in states:
                if not state.has_pod_data:
                    run.reporter.log_warning("not checked: whether the pods restart (missing permission to list pods)")
                    return []
                operators = [require_operator(state, package) for package in packages]
                unchanged = [operator for operator in operators if _is_unchanged(operator, old_generations, state)]
                is_early = time.monotonic() - started < _REACTION_SECONDS
                awaited = [
                    operator for operator in unchanged if is_early or not state.get_workload(operator).has_config
                ]
                monitor.check_operators([operator for operator in operators if operator not in awaited], state)
                if awaited and time.monotonic() - last_trigger_time > _TRIGGER_INTERVAL_SECONDS:
                    last_trigger_time = time.monotonic()
                    _trigger_reinstall(run, awaited)
                unverified = [
                    operator.package
                    for operator in operators
                    if operator in awaited or not state.get_workload(operator).is_stable
                ]
                if not unverified:
                    break
                run.reporter.log_waiting(f"Waiting for {join_names(unverified)} to restart and become stable")
    except TimedOut as timeout:
        monitor.raise_if_unhealthy(timeout)
        raise
    return [operator.package for operator in unchanged]


def _is_unchanged(operator: Operator, old_generations: Generations, state: NamespaceState) -> bool:
    name = operator.installed.name if operator.installed else ""
    return get_generations(state).get(name) == old_generations.get(name)


def _trigger_reinstall(run: NamespaceRun, operators: list[Operator]) -> None:
    """Reset each CSV in phase Installing. OLM ignores new settings for five minutes while a rollout is incomplete."""
    for csv in (operator.installed for operator in operators):
        if csv and csv.phase == "Installing":
            with suppress(Conflict, NotFound):
                olm_writes.reinstall_csv(run.client, csv)
