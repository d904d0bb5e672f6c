"""Roll operators back to the versions that ran before a failed upgrade."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.csv_replacement_writes import begin_csv_replacement, execute_replacement_step
from olm_upgrade.operators.actions.namespace_run import NamespaceRun, list_rollback_permissions
from olm_upgrade.operators.actions.rollback_checks import check_rollback
from olm_upgrade.operators.actions.service_accounts import finalize_account_additions, has_recorded_additions
from olm_upgrade.operators.actions.storage_migration import migrate_stored_objects
from olm_upgrade.operators.actions.subscription_pause import resume_subscriptions
from olm_upgrade.operators.actions.upgrade_controller import UpgradeController
from olm_upgrade.operators.actions.upgrade_monitor import OperatorsFailed
from olm_upgrade.operators.decisions.hints import format_command, join_names, require_operator
from olm_upgrade.operators.decisions.plan_classification import find_failed_plan
from olm_upgrade.operators.decisions.rollbacks import Rollback, choose_rollback
from olm_upgrade.operators.decisions.steps import FinishCsvReplacement
from olm_upgrade.operators.explaining.previews import (
    RESTORE_ACCOUNT_ADDITIONS_STEP,
    describe_conversion_migration,
    describe_rollback,
)
from olm_upgrade.operators.explaining.results import UpgradeError
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.readers.namespace_reader import read_namespace

_ROLLBACK_SECONDS = 180  # A separate timeout, since the run's own has often expired.


@dataclass
class RollbackOutcome:
    restored: dict[str, Bundle] = field(default_factory=dict)  # By package.
    problems: list[str] = field(default_factory=list)
    hint: str = ""  # The next step after `problems`.


def roll_back_on_request(run: NamespaceRun, package: str) -> list[str]:
    """Run `operators rollback` for `package`. Return it and the other packages of its failed plan."""
    state = read_namespace(run.client, run.namespace)
    operator = require_operator(state, package)
    # A plan that failed has left all of its operators half installed.
    plan = find_failed_plan(operator, state)
    packages = [
        package,
        *(
            candidate.package
            for candidate in state.operators
            if plan and candidate != operator and plan.contains_csv(candidate.resolved_csv)
        ),
    ]
    if (
        operator.failed_csv
        and not (operator.csv_replacement or operator.outgoing or plan)
        and state.get_workload(operator).is_stable
    ):
        step = f"pin {operator.bundle}, and make its Subscription Automatic again, as before an interrupted rollback"
        steps = [step] if operator.is_paused else []
        steps += [RESTORE_ACCOUNT_ADDITIONS_STEP] if has_recorded_additions(operator) else []
        if not (steps and run.confirm_steps(steps)):
            return packages
        run.mark_changed()
    else:
        outcome = roll_back_operators(run, UpgradeController(run), packages, is_user_requested=True)
        if outcome.problems:
            raise UpgradeError(
                "\n".join(outcome.problems), outcome.hint or format_command(state, "explain"), run.result
            )
    if run.has_lock:
        state = read_namespace(run.client, run.namespace)
        finalize_account_additions(run.client, run.reporter, state)
        failed_csvs = {operator.package: operator.failed_csv for operator in state.operators}
        for pin in resume_subscriptions(run.client, run.namespace, packages, failed_csvs):
            run.mark_changed(f"Pinned {pin}, so that OLM does not try the same upgrade again")
    return packages


def roll_back_operators(
    run: NamespaceRun,
    controller: UpgradeController,
    packages: Collection[str],
    is_user_requested: bool,
    next_steps: Sequence[str] = (),
) -> RollbackOutcome:
    """Roll back `packages`. Wait for the other upgrades that the run has begun, and roll back those that fail too."""
    run.client = run.client.with_renewed_timeout(_ROLLBACK_SECONDS)
    outcome, failing = RollbackOutcome(), list(packages)
    while True:
        state = read_namespace(run.client, run.namespace)
        rollbacks = _choose_rollbacks(run, controller, state, failing, outcome, is_user_requested)
        if rollbacks and not _begin_rollbacks(run, rollbacks, state, next_steps):
            return RollbackOutcome(
                {rollback.operator.package: rollback.csv_replacement.install for rollback in rollbacks}
            )
        outcome.restored |= {rollback.operator.package: rollback.csv_replacement.install for rollback in rollbacks}
        if not rollbacks:
            break
        abandoned_csvs = {rollback.csv_replacement.remove for rollback in rollbacks}
        abandoned_csvs |= {
            name
            for candidate in state.operators
            if candidate.package in failing
            for name in (candidate.resolved_csv, candidate.recorded_csv)
        }
        controller.history = replace(
            controller.history, approved_csvs=controller.history.approved_csvs - abandoned_csvs
        )
        try:
            controller.upgrade_operators(lambda _: dict(outcome.restored))
            break
        except OperatorsFailed as failure:
            outcome.problems += [error.message for error in failure.failures.values()]
            if failed_again := [package for package in failure.failures if outcome.restored.pop(package, None)]:
                outcome.problems.append(f"The rollback of {join_names(failed_again)} failed too")
                break
            failing = list(failure.failures)
        except OlmUpgradeError as error:
            outcome.restored.clear()
            outcome.problems.append(f"The rollback did not finish: {error.message}")
            reinstall_hints = (
                f"To install {rollback.csv_replacement.remove} again instead: "
                + format_command(
                    state,
                    "approve",
                    f"{rollback.operator.package}={rollback.csv_replacement.remove}",
                    "--allow-reinstall",
                )
                for rollback in rollbacks
            )
            outcome.hint = "\n".join([error.hint, *reinstall_hints]).strip()
            break
    run.result = replace(run.result, rolled_back=[*run.result.rolled_back, *outcome.restored])
    return outcome


def _choose_rollbacks(
    run: NamespaceRun,
    controller: UpgradeController,
    state: NamespaceState,
    packages: list[str],
    outcome: RollbackOutcome,
    is_user_requested: bool,
) -> list[Rollback]:
    rollbacks = []
    for operator in filter(None, map(state.get_operator, packages)):
        try:
            rollback = choose_rollback(operator, state, controller.previous_bundles)
            if rollback:
                old_crds = controller.previous_crds.get(rollback.csv_replacement.install.csv)
                rollbacks.append(check_rollback(run, rollback, state, packages, old_crds))
            elif is_user_requested and operator.package == packages[0]:
                raise Refused(
                    f"{operator.package} has no failed upgrade to undo, and no earlier version of it is known here",
                    format_command(state, "explain", operator.package),
                )
        except Refused as refusal:
            if is_user_requested and not run.result.changed:
                raise
            outcome.problems.append(f"Not rolled back: {refusal.message}")
            outcome.hint = refusal.hint
            if (
                run.has_lock
                and (replacement := operator.csv_replacement)
                and operator.has_installed_bundle(replacement.install)
            ):
                # The reinstalled version stays. While it is marked as unfinished, no later version could replace it.
                execute_replacement_step(run.client, run.reporter, FinishCsvReplacement(operator, replacement), state)
    return rollbacks


def _begin_rollbacks(
    run: NamespaceRun, rollbacks: list[Rollback], state: NamespaceState, next_steps: Sequence[str]
) -> bool:
    migrations = [crd_name for rollback in rollbacks for crd_name in rollback.migrations]
    steps = [*map(describe_rollback, rollbacks), *map(describe_conversion_migration, migrations)]
    if state.is_automatic:
        packages = join_names([rollback.operator.package for rollback in rollbacks])
        steps.append(f"pin {packages}, so that OLM does not try the same upgrade again")
    warnings = [
        f"{rollback.failed_description} did start, so it may have changed the objects that it manages"
        if rollback.reinstalls
        else f"the CRDs and other objects that {rollback.failed_description} brought stay as they are"
        for rollback in rollbacks
    ]
    if run.has_lock:  # The user confirmed this together with the upgrade.
        run.record_steps(steps, warnings)
    elif not run.confirm_steps(
        [*steps, *next_steps], warnings, extra_permissions=list_rollback_permissions(state.name)
    ):
        return False
    for crd_name in migrations:
        migrate_stored_objects(run.client, run.reporter, crd_name)
    if state.temporary_pin:
        olm_writes.delete_pin(run.client, state.temporary_pin)
    for rollback in rollbacks:
        begin_csv_replacement(run.client, rollback.operator, rollback.csv_replacement, state)
        run.mark_changed(f"Rolling back to {rollback.csv_replacement.install}")
    return True
