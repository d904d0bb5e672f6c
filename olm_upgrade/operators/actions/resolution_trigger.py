"""Trigger a resolution or an InstallPlan that OLM has stopped retrying, and wait for the result."""

import time
from contextlib import closing

from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.objects import Obj, Ref, get_condition
from olm_upgrade.core.timestamps import format_time
from olm_upgrade.kube.api_errors import Conflict
from olm_upgrade.kube.client import Client
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.namespace_run import NamespaceRun
from olm_upgrade.operators.decisions.hints import format_command
from olm_upgrade.operators.decisions.resolution import RESOLUTION_FAILED, is_awaiting_resolution
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import RECONCILE_ANNOTATION, InstallPlan, Operator
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher

# OLM leaves an identical error untouched. With this suffix, a repeated error is distinguishable from no resolution.
_RETRY_SUFFIX = " (retry requested by olm-upgrade)"
# BundleUnpacking has a message only if the bundle image cannot be pulled.
_ERROR_CONDITIONS = (RESOLUTION_FAILED, "BundleUnpackFailed", "BundleUnpacking")
_PLAN_TIMEOUT_SECONDS = 20  # A resolution that finds no upgrade writes nothing that could be waited for.


def resolve_namespace(run: NamespaceRun, watcher: NamespaceWatcher) -> None:
    """Trigger a resolution and wait for it. Raise OlmUpgradeError if it fails."""
    had_error = run.client.build_retry(Conflict)(_request_resolution, run.client, watcher)
    started = time.monotonic()
    run.reporter.log_waiting(f"Waiting for OLM to resolve {run.namespace}")
    with closing(watcher.watch_states()) as states:
        for state in states:
            messages = [entry["message"] for operator in state.operators for entry in _get_errors(operator, state)]
            if failure := next((message for message in messages if not message.endswith(_RETRY_SUFFIX)), None):
                raise OlmUpgradeError(f"OLM cannot resolve {state.name}: {failure}", format_command(state, "explain"))
            if messages:
                continue  # OLM keeps the old errors until the bundles are unpacked.
            if had_error or not _is_any_awaiting_resolution(state):
                run.reporter.log_step(f"OLM has resolved {state.name}")
                return
            if time.monotonic() - started > _PLAN_TIMEOUT_SECONDS:
                run.reporter.log_warning(f"OLM has created no InstallPlan yet. See: {format_command(state, 'explain')}")
                return


def retry_install_plan(run: NamespaceRun, watcher: NamespaceWatcher, plan: InstallPlan) -> None:
    """Return when `plan` has passed OLM's check of the OperatorGroup."""
    annotations = {RECONCILE_ANNOTATION: format_time(run.client.transport.get_server_time())}
    run.client.patch(Ref.from_object(plan.identity), {"metadata": {"annotations": annotations}})
    run.reporter.log_waiting(f"Waiting for OLM to retry InstallPlan {plan.name}")
    with closing(watcher.watch_states()) as states:
        for state in states:
            if all(abandoned.name != plan.name for abandoned in state.abandoned_plans):
                return


def _request_resolution(client: Client, watcher: NamespaceWatcher) -> bool:
    """Queue a resolution by writing to a Subscription. Return True if a Subscription had an error condition."""
    state, had_error = watcher.read(), False
    for operator in state.operators:
        if errors := _get_errors(operator, state):
            had_error = True
            conditions = [
                entry | {"message": entry["message"].removesuffix(_RETRY_SUFFIX) + _RETRY_SUFFIX}
                if entry in errors
                else entry
                for entry in operator.subscription["status"]["conditions"]
            ]
            olm_writes.patch_if_unchanged(client, operator.subscription, {"status": {"conditions": conditions}})
    olm_writes.trigger_resolution(client, state)
    return had_error


def _get_errors(operator: Operator, state: NamespaceState) -> list[Obj]:
    """Return the error conditions that the next resolution either removes or rewrites."""
    if all(map(state.get_awaited_plan, state.operators)):
        return []
    conditions = (get_condition(operator.subscription, condition_type) for condition_type in _ERROR_CONDITIONS)
    return [entry for entry in conditions if entry.get("status") == "True" and entry.get("message")]


def _is_any_awaiting_resolution(state: NamespaceState) -> bool:
    return any(is_awaiting_resolution(operator, state) for operator in state.operators)
