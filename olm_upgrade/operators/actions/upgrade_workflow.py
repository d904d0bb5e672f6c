"""The complete upgrade workflow: upgrade, roll back what failed, and restore the approval modes and pins."""

from collections.abc import Callable, Collection
from contextlib import suppress

from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.namespace_run import NamespaceRun
from olm_upgrade.operators.actions.operator_rollback import roll_back_operators
from olm_upgrade.operators.actions.service_accounts import finalize_account_additions
from olm_upgrade.operators.actions.subscription_pause import resume_subscriptions
from olm_upgrade.operators.actions.upgrade_controller import TargetSelector, UpgradeController
from olm_upgrade.operators.actions.upgrade_monitor import OperatorsFailed
from olm_upgrade.operators.decisions.bundle_order import compare_bundles
from olm_upgrade.operators.decisions.hints import format_command, format_reinstall_hint
from olm_upgrade.operators.decisions.steps import TargetBundles
from olm_upgrade.operators.explaining.results import UpgradeError
from olm_upgrade.operators.state import subscription_annotations
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.readers.namespace_reader import read_namespace

_CLEANUP_SECONDS = 45

# Undoes the caller's own writes after a failure, while the Subscriptions are still Manual.
type UndoCallback = Callable[[OlmUpgradeError], None]


def run_upgrade(
    run: NamespaceRun,
    select_targets: TargetSelector,
    pinned_packages: Collection[str] | None = None,
    undo: UndoCallback | None = None,
) -> TargetBundles:
    """Upgrade to the bundles that `select_targets` returns, and return them.

    `pinned_packages` are pinned at their target bundles. If it is None, those that OLM would upgrade further are.
    """
    controller = UpgradeController(run)
    target_bundles: TargetBundles = {}
    try:
        try:
            controller.upgrade_operators(select_targets)
            target_bundles = dict(controller.target_bundles)
        except OperatorsFailed as failed:
            target_bundles = dict(controller.target_bundles)
            _recover_from_failure(run, controller, failed, target_bundles)
    except OlmUpgradeError as error:
        clean_up_after_failure(run, error, target_bundles or controller.target_bundles, pinned_packages or (), undo)
        if isinstance(error, UpgradeError):
            error.result = run.result
        raise
    except BaseException:
        _delete_temporary_pin(run)  # Subscriptions stay paused, so that a rerun can continue.
        raise
    if run.has_lock:
        _clean_up_after_success(run, target_bundles, pinned_packages)
    return target_bundles


def _recover_from_failure(
    run: NamespaceRun, controller: UpgradeController, failure: OperatorsFailed, target_bundles: TargetBundles
) -> None:
    """Roll back after `failure`, and retry if it was in an intermediate version.

    Raise UpgradeError unless `target_bundles` are reached or this is a dry run.
    """
    state = read_namespace(run.client.with_renewed_timeout(_CLEANUP_SECONDS), run.namespace)
    failed_csvs = failure.csvs
    # Another client approved the failed version, and this run targets a later one.
    is_intermediate_failure = not run.result.rolled_back and all(
        package in target_bundles
        and failed_csvs[package] not in {target_bundles[package].csv, *controller.history.approved_csvs}
        for package in failure.failures
    )
    errors = list(failure.failures.values())
    message, hint = "\n".join(error.message for error in errors), errors[0].hint
    if not run.options.rollback:
        rollback_commands = [
            format_command(state, "rollback", operator.package)
            for operator in state.operators
            if operator.package in failure.failures and operator.outgoing
        ]
        raise UpgradeError(message, f"To roll back: {rollback_commands[0]}" if rollback_commands else hint, run.result)

    run.reporter.log_warning(message)
    next_steps = [
        f"then go on to {bundle}, around the version that failed"
        for bundle in target_bundles.values()
        if is_intermediate_failure
    ]
    outcome = roll_back_operators(run, controller, failure.failures, is_user_requested=False, next_steps=next_steps)
    if run.options.dry_run and outcome.restored:
        return None
    if is_intermediate_failure and outcome.restored.keys() >= failure.failures.keys() and not outcome.problems:
        try:
            return controller.upgrade_operators(lambda _: target_bundles)
        except OperatorsFailed as next_failure:
            return _recover_from_failure(run, controller, next_failure, target_bundles)
    lines = [message, *(f"Rolled back: {bundle} runs again" for bundle in outcome.restored.values()), *outcome.problems]
    for package in outcome.restored:
        is_below_target = package in target_bundles and target_bundles[package].csv != failed_csvs[package]
        if is_below_target:
            hint = format_reinstall_hint(state, target_bundles[package], run.options.is_declarative)
        else:
            hint = f"To see whether a later version fixes it: {format_command(state, 'versions', package)}"
    raise UpgradeError("\n".join(lines), outcome.hint or hint, run.result)


def _clean_up_after_success(
    run: NamespaceRun, target_bundles: TargetBundles, pinned_packages: Collection[str] | None
) -> None:
    client = run.client.with_renewed_timeout(_CLEANUP_SECONDS)
    state = read_namespace(client, run.namespace)
    finalize_account_additions(client, run.reporter, state)
    if pinned_packages is None:
        upgradeable = [
            operator
            for operator in state.operators
            if not (state.is_at_head(operator) or state.get_persistent_pin(operator.package))
        ]
        packages_to_pin = {
            operator.package: operator.failed_csv if _is_possibly_newer(operator.failed_csv, operator, state) else ""
            for operator in upgradeable
        }
    else:
        packages_to_pin = dict.fromkeys(pinned_packages, "")
    for pin in resume_subscriptions(client, run.namespace, target_bundles, packages_to_pin):
        run.mark_changed(f"Pinned {pin}")
    operators = [operator for operator in state.operators if operator.package in target_bundles]
    if state.temporary_pin or any(operator.is_paused for operator in operators):
        run.mark_changed()
    for operator in operators:
        if operator.failed_csv and not _is_possibly_newer(operator.failed_csv, operator, state):
            olm_writes.annotate_subscription(client, operator, {subscription_annotations.FAILED_CSV_ANNOTATION: None})


def _is_possibly_newer(csv: str, operator: Operator, state: NamespaceState) -> bool:
    channel = state.get_channel(operator)
    bundle = channel.bundles.get(csv) if channel else None
    return bool(
        bundle and operator.bundle and compare_bundles(bundle, operator.bundle, state, channel) in ("after", "unknown")
    )


def clean_up_after_failure(
    run: NamespaceRun,
    error: OlmUpgradeError,
    target_bundles: TargetBundles,
    pinned_packages: Collection[str],
    undo: UndoCallback | None,
) -> None:
    """Call `undo`, then pin and resume the paused operators. Without a pin, OLM would retry the failed upgrade."""
    if not run.has_lock:
        return
    client = run.client.with_renewed_timeout(_CLEANUP_SECONDS)
    try:
        if undo:
            undo(error)
        state = read_namespace(client, run.namespace)
        finalize_account_additions(client, run.reporter, state)
        packages_to_pin = {
            operator.package: operator.failed_csv or ("" if operator.has_installed_bundle(bundle) else bundle.csv)
            for operator in state.operators
            if (bundle := target_bundles.get(operator.package))
            and (operator.package in pinned_packages or not state.is_at_head(operator))
        }
        for pin in resume_subscriptions(client, run.namespace, target_bundles, packages_to_pin):
            run.reporter.log_step(f"Pinned {pin}, so that OLM does not upgrade it automatically")
    except OlmUpgradeError as cleanup_error:
        run.mark_changed()
        run.reporter.log_warning(
            f"could not clean up: {cleanup_error.message}\nolm-upgrade operators explain -n {run.namespace}"
        )


def _delete_temporary_pin(run: NamespaceRun) -> None:
    if run.has_lock:
        with suppress(OlmUpgradeError):
            client = run.client.with_cleanup_timeout(_CLEANUP_SECONDS)
            state = read_namespace(client, run.namespace)
            if state.temporary_pin:
                olm_writes.delete_pin(client, state.temporary_pin)
                olm_writes.trigger_resolution(client, state)
