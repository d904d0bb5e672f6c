"""Upgrade operators to their target bundles: a control loop that executes the result of `choose_next_step`."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from olm_upgrade.core.errors import OlmUpgradeError, TimedOut
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.kube.api_errors import Conflict, NotFound
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.approval_gate import ApprovalGate, IntermediateBundlesBlocked
from olm_upgrade.operators.actions.csv_replacement_writes import begin_csv_replacement, execute_replacement_step
from olm_upgrade.operators.actions.namespace_run import NamespaceRun
from olm_upgrade.operators.actions.olm_waiter import OlmWaiter
from olm_upgrade.operators.actions.service_accounts import AdditionRestorer, has_recorded_additions, record_additions
from olm_upgrade.operators.actions.storage_migration import migrate_stored_objects
from olm_upgrade.operators.actions.subscription_pause import pause_subscriptions, wait_for_resolution_with_pin
from olm_upgrade.operators.actions.upgrade_monitor import OperatorsFailed, UpgradeMonitor
from olm_upgrade.operators.decisions.hints import format_command
from olm_upgrade.operators.decisions.step_selection import (
    RunHistory,
    choose_next_step,
    defer_blocked_step,
    list_monitored_operators,
)
from olm_upgrade.operators.decisions.steps import (
    Approve,
    BeginCsvReplacement,
    Done,
    RecreateDeployment,
    Resolve,
    Step,
    Stop,
    TargetBundles,
    Wait,
    WaitForPlan,
    WriteStep,
)
from olm_upgrade.operators.explaining.previews import describe_unreached_targets
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher
from olm_upgrade.operators.state.readers.owned_crds import read_csvs_with_crds

type TargetSelector = Callable[[NamespaceState], TargetBundles | Wait | WaitForPlan | Stop]

# Per upgrade step, in addition to those for each operator's version constraint. Each resolution can reveal one fact:
# a stale plan, or an operator that needs a temporary pin.
_MAX_RESOLUTIONS = 4


class UpgradeController:
    """The upgrade loop. It keeps its approvals and the previous bundles, so it can be reused after a failure."""

    def __init__(self, run: NamespaceRun) -> None:
        self._run, self._approval_gate = run, ApprovalGate(run)
        self.target_bundles: TargetBundles = {}
        self.history = RunHistory()
        self.previous_bundles: dict[str, Bundle] = {}  # By the CSV that was approved to replace it.
        self.previous_crds: dict[str, dict[str, Obj]] = {}  # By CSV: its live CRDs before it was replaced.
        self._resolution_count = 0
        self._is_pin_from_earlier_step = False

    def upgrade_operators(self, select_targets: TargetSelector) -> None:
        """Upgrade to the bundles that `select_targets` returns. Raise OperatorsFailed if an operator does not run."""
        run, self.target_bundles, self._resolution_count = self._run, {}, 0
        watcher = NamespaceWatcher(run.client, run.namespace)
        monitor, waiter = UpgradeMonitor(run.client, run.reporter, watcher), OlmWaiter(run, watcher)
        restorer = AdditionRestorer(run.reporter)

        def choose_step(state: NamespaceState) -> Step:
            if waiter.is_plan_overdue:
                self.history = replace(self.history, is_plan_overdue=True)
            if not self.target_bundles:
                selection = select_targets(state)
                if isinstance(selection, Wait | WaitForPlan | Stop):
                    return selection
                self.target_bundles = selection
            if run.has_lock:
                restorer.restore_additions(run.client, state)
            # Until the additions are restored, a pod may fail only because it lacks them.
            if run.has_lock or not any(map(has_recorded_additions, state.operators)):
                monitor.check_operators(list_monitored_operators(state, self.target_bundles, self.history), state)
            step = choose_next_step(state, self.target_bundles, self.history)
            should_wait_for_upgradeable = run.has_lock and "upgradeable" not in run.options.skip_checks
            return defer_blocked_step(step, state) if should_wait_for_upgradeable else step

        state = None
        try:
            with closing(watcher.watch_states()) as states:
                for state in states:
                    step = choose_step(state)
                    while self._requires_action(step, state):
                        state = watcher.read()  # The watch may not show our own writes yet.
                        step = choose_step(state)
                        if self._requires_action(step, state):
                            waiter.reset_wait()
                            if self._execute_step(step, state, watcher):
                                return
                    assert isinstance(step, Wait | WaitForPlan)
                    self._wait_for_olm(waiter, step, state)
        except TimedOut as timeout:
            monitor.raise_if_unhealthy(timeout)
            if not (waiter.current_wait and state):
                raise
            message = (
                f"timed out after {self._run.client.deadline.run_seconds:g}s waiting for {waiter.current_wait.reason}"
            )
            error = TimedOut(
                message + describe_unreached_targets(state, self.target_bundles),
                waiter.current_wait.hint or timeout.hint,
            )
            raise self._classify_failure(error, state) from None
        except OlmUpgradeError as error:
            raise self._classify_failure(error, state) from None

    def _classify_failure(self, error: OlmUpgradeError, state: NamespaceState | None) -> Exception:
        """Return OperatorsFailed, which starts a rollback, if `error` would leave an operator with no CSV."""
        removed = {
            operator.package: operator.csv_replacement.install.csv
            for operator in (state.operators if state and self._run.has_lock else ())
            if operator.package in self.target_bundles
            and operator.csv_replacement
            and not (operator.csv_replacement.is_rollback or operator.installed)
        }
        return OperatorsFailed(dict.fromkeys(removed, error), removed) if removed else error

    def _requires_action(self, step: Step, state: NamespaceState) -> bool:
        needs_lock = isinstance(step, WaitForPlan) and self.history.is_plan_overdue and not self._run.has_lock
        return not isinstance(step, Wait | WaitForPlan) or needs_lock or self._must_resume_interrupted_run(state)

    def _must_resume_interrupted_run(self, state: NamespaceState) -> bool:
        """Return True if a killed run left unfinished state, which requires the lock even if this run only waits."""
        target_operators = [operator for operator in state.operators if operator.package in self.target_bundles]
        has_unfinished_state = state.temporary_pin or any(
            operator.is_paused or operator.csv_replacement or has_recorded_additions(operator)
            for operator in target_operators
        )
        return bool(self.target_bundles and has_unfinished_state and not self._run.has_lock)

    def _execute_step(self, step: Step, state: NamespaceState, watcher: NamespaceWatcher) -> bool:
        """Execute `step`. Return True if the upgrade loop should end."""
        if isinstance(step, Stop):
            raise self._build_error(step, state)
        if isinstance(step, Done) and not self._must_resume_interrupted_run(state):
            return True
        self._run.client.deadline.check(f"OLM in {state.name}")
        try:
            if self._run.has_lock and isinstance(step, WriteStep):
                self._execute_write(step, state, watcher)
            elif self._approval_gate.confirm_start(step, state, self.target_bundles, self.history):
                self._prepare_namespace(watcher.read(), has_upgrades=not isinstance(step, Done))
            else:
                return True
        except IntermediateBundlesBlocked as blocked:
            self.history = replace(self.history, blocked_csvs=self.history.blocked_csvs | blocked.csvs)
        return False

    def _prepare_namespace(self, state: NamespaceState, has_upgrades: bool) -> None:
        if state.is_automatic and has_upgrades:
            pause_subscriptions(
                self._run.client, (operator for operator in state.operators if operator.package in self.target_bundles)
            )
        # The temporary pin of a killed run may block an operator that this run upgrades.
        if state.temporary_pin and state.temporary_pin.target_versions != {
            package: bundle.label for package, bundle in self.target_bundles.items()
        }:
            self._delete_temporary_pin(state)

    def _execute_write(self, step: WriteStep, state: NamespaceState, watcher: NamespaceWatcher) -> None:
        run = self._run
        match step:
            case Approve():
                self._approve_plan(step, state)
            case Resolve():
                self._request_new_plan(step, state, watcher)
            case RecreateDeployment(deployment):
                run.client.delete(deployment)
                run.mark_changed(f"Deleted {Ref.from_object(deployment)}, so that OLM makes it with its new selector")
            case BeginCsvReplacement():
                migrations = self._approval_gate.check_replacement(step, state, self.target_bundles)
                self._approval_gate.has_changed_operator = True
                run.mark_changed()
                self._migrate_crds(migrations)
                self._delete_temporary_pin(state)
                begin_csv_replacement(run.client, step.operator, step.csv_replacement, state)
            case _:
                run.mark_changed()
                execute_replacement_step(run.client, run.reporter, step, state)

    def _approve_plan(self, step: Approve, state: NamespaceState) -> None:
        reviews = self._approval_gate.check_plan(step, state, self.target_bundles, self.history)
        run = self._run
        if run.options.rollback:
            replaced = [review.installed.csv for review in reviews if review.installed]
            manifests, _ = read_csvs_with_crds(run.client, state.name, *replaced)
            self.previous_crds |= {csv: owned.crds for csv, owned in zip(replaced, manifests, strict=True)}
        record_additions(run, state, step.plan)
        self._migrate_crds([crd_name for review in reviews for crd_name in review.migrations])
        with suppress(Conflict, NotFound):  # The plan has changed, so the next iteration classifies it again.
            olm_writes.approve_plan(run.client, step.plan)
            approved = self.history.approved_csvs | {bundle.csv for bundle in step.plan.bundles}
            self.history = replace(self.history, approved_csvs=approved, is_plan_overdue=False)
            self.previous_bundles |= {review.bundle.csv: review.installed for review in reviews if review.installed}
            self._resolution_count, self._is_pin_from_earlier_step = 0, True
            self._approval_gate.has_changed_operator = True
            run.mark_changed(f"Approved InstallPlan {step.plan.name} ({step.plan.contents})")

    def _migrate_crds(self, crd_names: list[str]) -> None:
        for crd_name in crd_names:
            self._run.mark_changed()
            migrate_stored_objects(self._run.client, self._run.reporter, crd_name)

    def _request_new_plan(self, step: Resolve, state: NamespaceState, watcher: NamespaceWatcher) -> None:
        run = self._run
        if self._resolution_count >= _MAX_RESOLUTIONS + 2 * len(self.target_bundles):
            raise self._build_error(
                Stop(f"OLM makes no plan that fits: {step.reason}", format_command(state, "explain")), state
            )
        self._resolution_count += 1
        if step.plans or step.removed_pins:  # The temporary pin is no change, since every run deletes it.
            run.mark_changed()
        if step.pin and step.pin != state.temporary_pin:
            olm_writes.apply_pin(run.client, step.pin)
        if step.pin and step.removed_pins and state.is_automatic:
            wait_for_resolution_with_pin(run.client, state, step.pin)
        for pin in step.removed_pins:
            olm_writes.delete_pin(run.client, pin)
        if step.plans:
            olm_writes.delete_plans(run.client, watcher, step.plans)
            self.history = replace(self.history, has_deleted_plans=True)
            run.reporter.log_step(f"Asked OLM for a fresh plan, since {step.reason}")
        else:
            olm_writes.trigger_resolution(run.client, state)

    def _wait_for_olm(self, waiter: OlmWaiter, step: Wait | WaitForPlan, state: NamespaceState) -> None:
        if (stop := waiter.handle_state(step, state)) is None:
            return
        # The temporary pin of an earlier step may block a dependency of this step, so retry without the pin.
        if not (isinstance(step, WaitForPlan) and state.temporary_pin and self._is_pin_from_earlier_step):
            raise self._build_error(stop, state)
        self._delete_temporary_pin(state)
        self._is_pin_from_earlier_step = False
        waiter.reset_wait()

    def _delete_temporary_pin(self, state: NamespaceState) -> None:
        if state.temporary_pin:
            olm_writes.delete_pin(self._run.client, state.temporary_pin)
            olm_writes.trigger_resolution(self._run.client, state)
            self._run.mark_changed()

    def _build_error(self, stop: Stop, state: NamespaceState) -> OlmUpgradeError:
        return self._run.build_error(stop.reason + describe_unreached_targets(state, self.target_bundles), stop.hint)
