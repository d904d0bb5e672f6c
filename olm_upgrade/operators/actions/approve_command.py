"""The `operators approve` command."""

from olm_upgrade.operators.actions.csv_replacement_writes import begin_csv_replacement
from olm_upgrade.operators.actions.namespace_run import NamespaceRun
from olm_upgrade.operators.actions.operator_rollback import roll_back_on_request
from olm_upgrade.operators.actions.upgrade_workflow import run_upgrade
from olm_upgrade.operators.decisions.csv_replacements import build_csv_replacement
from olm_upgrade.operators.decisions.hints import format_command
from olm_upgrade.operators.decisions.target_bundles import (
    ApproveRequest,
    choose_target_bundles,
    find_bundle,
    list_known_bundles,
)
from olm_upgrade.operators.explaining.results import NamespaceResult, UpgradeError
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.readers.namespace_reader import read_namespace


def approve_upgrades(run: NamespaceRun, request: ApproveRequest) -> NamespaceResult:
    finish_interrupted_rollbacks(run, request)
    target_bundles = run_upgrade(run, lambda state: choose_target_bundles(state, request))
    return run.build_result({*target_bundles, *(review.bundle.package for review in run.result.reviews)})


def finish_interrupted_rollbacks(run: NamespaceRun, request: ApproveRequest) -> None:
    """Complete each rollback that a killed run began, unless `request` can replace it with a reinstall.

    Raise UpgradeError after the rollback if `request` targets the failed version or an unknown one.
    """
    state = read_namespace(run.client, run.namespace)
    for operator in state.operators:
        replacement, is_requested = (
            operator.csv_replacement,
            operator.package in request.versions or not request.versions,
        )
        if not (replacement and replacement.is_rollback and is_requested):
            continue
        requested_version = request.versions.get(operator.package) or replacement.remove
        target_bundle = find_bundle(requested_version, list_known_bundles(operator, state))
        if target_bundle and run.options.allow_reinstall and _abandon_rollback(run, operator, target_bundle, state):
            continue
        roll_back_on_request(run, operator.package)
        if not run.options.dry_run and (target_bundle is None or target_bundle.csv == replacement.remove):
            raise UpgradeError(
                f"{replacement.remove} failed in a run that was interrupted\n"
                f"Rolled back: {replacement.install} runs again",
                f"To see whether a later version fixes it: {format_command(state, 'versions', operator.package)}",
                run.result,
            )


def _abandon_rollback(run: NamespaceRun, operator: Operator, target: Bundle, state: NamespaceState) -> bool:
    """Reinstall `target` if the rollback has left no version that runs. Return False if the rollback should finish."""
    assert operator.csv_replacement
    restored = operator.csv_replacement.install
    is_stuck = operator.installed is None or (
        operator.has_installed_bundle(restored) and state.get_workload(operator).cannot_run
    )
    if target.csv == restored.csv or not is_stuck:
        return False
    if run.confirm_steps([f"abandon the rollback to {restored}, and install {target} afresh"]):
        run.mark_changed()
        begin_csv_replacement(
            run.client, operator, build_csv_replacement(operator, restored.csv, target, is_rollback=False), state
        )
    return True
