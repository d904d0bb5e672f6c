"""Every command that changes OLM builds a plan and passes it to this runner:

    detect -> plan -> preflight -> confirm -> lock -> record -> write -> wait -> clean up | roll back

Besides what the plan lists, it writes only the lock, the record and the probe pods.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.parallel import Task, spawn
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.session import Session
from olm_upgrade.olm_v0.execution.execution import Execution
from olm_upgrade.olm_v0.execution.rollout import Rollout
from olm_upgrade.olm_v0.execution.teardown import Teardown
from olm_upgrade.olm_v0.installation.installation_state import InstallationState, detect_installation
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.olm_v0.preflight.checks.base import CheckContext
from olm_upgrade.olm_v0.preflight.dry_run import CrdDryRunner
from olm_upgrade.olm_v0.preflight.stage import check_plan, probe_plan, require_known_checks
from olm_upgrade.olm_v0.workflows.result import PlanRefused, Result, RunFailed
from olm_upgrade.olm_v0.workflows.result_builder import OperatorHealthTracker, build_result
from olm_upgrade.olm_v0.workflows.rollback import plan_automatic_rollback
from olm_upgrade.olm_v0.workflows.run_lock import StalePlan, detect_installation_when_unlocked, hold_run_lock
from olm_upgrade.olm_v0.workflows.run_options import RunOptions
from olm_upgrade.olm_v0.workflows.run_recorder import RunRecorder
from olm_upgrade.releases.versions import format_tag

# Receives the running detection task, so that it can read a release concurrently. Returns None to leave OLM unchanged.
type PlanBuilder = Callable[[Client, Task[InstallationState], RunOptions], Plan | None]

REPLANNING_MESSAGE = "Another run has changed the cluster; planning again"
_MIN_ROLLBACK_TIMEOUT_SECONDS = 120  # Applies even if the failed run had a shorter timeout.
_RETRY_HINT = "Once the cause is fixed, the same command finishes the job."


def preview_plan(
    session: Session, build_plan: PlanBuilder, options: RunOptions
) -> tuple[Plan | None, InstallationState]:
    """Detect the installation, build the plan and run the preflight checks, without writing to the cluster."""
    require_known_checks(options.target.skip_checks)
    detection_task = spawn(detect_installation_when_unlocked, session, options)
    crd_runner = CrdDryRunner(session.client)
    plan = build_plan(session.client, detection_task, replace(options, start_crd_dry_run=crd_runner.start_slowest_crd))
    installation = detection_task.result()
    if plan is None:
        return None, installation
    context = CheckContext(
        client=session.client,
        plan=plan,
        installation=installation,
        is_applying=options.is_applying,
        should_wait=options.wait,
        skipped_checks=options.target.skip_checks,
        allow_downgrade=options.target.allow_downgrade,
        declared_catalogs=options.declared_catalogs,
    )
    return check_plan(context, crd_runner), installation


def run_workflow(session: Session, build_plan: PlanBuilder, options: RunOptions) -> Result:
    while True:
        plan, installation = preview_plan(session, build_plan, options)
        if plan and options.verify:
            options.verify(plan)
        if plan and plan.refused:
            raise PlanRefused(plan)
        if plan and plan.may_write:
            session.require_confirmation(options.confirm, plan)
        with suppress(StalePlan):
            return execute_plan(session, plan, installation, options)
        session.reporter.log_step(REPLANNING_MESSAGE)


def execute_plan(session: Session, plan: Plan | None, installation: InstallationState, options: RunOptions) -> Result:
    """Execute a checked and confirmed `plan`. Raise StalePlan, with nothing changed, if another run intervened."""
    if plan is None:
        return Result(installation.cluster, installation.detection.tag)
    if not plan.may_write:
        return build_result(session.client, plan, options)
    reporter = session.reporter
    with hold_run_lock(session, plan, installation) as client:
        operators = OperatorHealthTracker(client, plan, options)
        probe_plan(client, plan, options.target.skip_checks, reporter)
        operators.wait_for_baseline()
        execution: Execution
        if plan.operation == "uninstall":
            execution = Teardown(client, plan, reporter)
        else:
            execution = Rollout(client, plan, reporter, should_wait=options.wait)
        recorder = RunRecorder(client, plan, installation)
        recorder.record_start()
        try:
            execution.write()
            if options.on_writes_complete:
                options.on_writes_complete()
            execution.wait()
        except OlmUpgradeError as error:
            recorder.record_failure(error)
            raise _roll_back_if_planned(Session(client, reporter), execution, error) from None
        try:
            execution.clean_up()
            recorder.record_success(keep_record=not plan.deletes_crds or execution.deletes_record_namespace)
        except OlmUpgradeError as error:
            recorder.record_failure(error)
            state_message = "The target is running.\n" if plan.operation != "uninstall" and options.wait else ""
            raise _build_run_error(execution, error, f"{state_message}{_RETRY_HINT}") from None
    execution.finish_after_unlock(session.client)
    return build_result(session.client, plan, options, execution, operators)


def _roll_back_if_planned(session: Session, failed_execution: Execution, error: OlmUpgradeError) -> RunFailed:
    """Roll back `failed_execution` if its plan allows that, and return the error to raise.

    The rollback reuses the failed run's lock and has its own deadline. It skips the preflight checks, because the base
    release was running on this cluster immediately before.
    """
    fallback, mask = failed_execution.plan.rollback_plan, failed_execution.plan.build_masker()
    if not fallback.rolls_back:
        state_message = (
            f"Not rolled back: {fallback.disabled_reason}.\n"
            if fallback.disabled_reason and failed_execution.plan.present
            else ""
        )
        return _build_run_error(failed_execution, error, f"{state_message}{_RETRY_HINT}")
    session.reporter.log_warning(f"Rolling back, after this failure: {mask(error.message).splitlines()[0]}")
    client = session.client.with_timeout(max(session.client.deadline.seconds, _MIN_ROLLBACK_TIMEOUT_SECONDS))
    try:
        installation = detect_installation(client)
        plan = plan_automatic_rollback(client, installation, failed_execution.plan)
        rollout, recorder = (
            Rollout(client, plan, session.reporter, should_wait=True),
            RunRecorder(client, plan, installation),
        )
        recorder.record_start(automatic=True)
        try:
            rollout.write()
            rollout.wait()
            rollout.clean_up()
        except OlmUpgradeError as rollback_error:
            recorder.record_failure(rollback_error)
            raise
        recorder.record_success(keep_record=True)
    except OlmUpgradeError as rollback_error:
        cause = mask(rollback_error.message).replace("\n", "\n  ")
        state_message = f"The rollback failed too: {cause}\nRun `olm-upgrade rollback` to continue it."
        return _build_run_error(failed_execution, error, state_message)
    return _build_run_error(
        failed_execution, error, f"Rolled back: OLM {format_tag(plan.version)} is running and ready.", rolled_back=True
    )


def _build_run_error(
    execution: Execution, error: OlmUpgradeError, state_message: str, rolled_back: bool = False
) -> RunFailed:
    return RunFailed(
        message=execution.plan.build_masker()(error.message),
        hint=f"{error.hint}\n{state_message}".strip(),
        plan=execution.plan,
        written=list(dict.fromkeys(execution.written)),
        rolled_back=rolled_back,
    )
