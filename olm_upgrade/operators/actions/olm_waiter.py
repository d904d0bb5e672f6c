"""Wait for OLM: report the reason, trigger a resolution where that helps, and detect a permanent failure."""

import time

from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.namespace_run import NamespaceRun
from olm_upgrade.operators.decisions.hints import join_names
from olm_upgrade.operators.decisions.steps import Stop, Wait, WaitForPlan
from olm_upgrade.operators.explaining.missing_plan_diagnosis import diagnose_missing_plan
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher

_TRIGGER_INTERVAL_SECONDS = 8  # A resolution takes a few seconds, and every trigger adds to OLM's queue.
_SECONDS_PER_NAMESPACE = 10  # OLM resolves namespaces serially, at five requests a second in total.
_OVERDUE_SECONDS = 15  # After this long with no plan, the run forces a plan or a resolver error.
# A resolver error outlives its cause, and a resolution in flight can write it back once. So it counts only after it
# has been cleared this many times and has returned each time.
_RESOLVER_ERROR_CONFIRMATIONS = 2


class OlmWaiter:
    def __init__(self, run: NamespaceRun, watcher: NamespaceWatcher) -> None:
        self._run, self._watcher = run, watcher
        self.current_wait: Wait | None = None
        self._step: Wait | WaitForPlan | None = None
        self._step_started = self._cause_started = self._last_trigger_time = time.monotonic()
        self._was_unpacking = False
        self._cleared_error_count = 0

    @property
    def is_plan_overdue(self) -> bool:
        is_idle = isinstance(self._step, WaitForPlan) and not self._watcher.running_unpack_jobs
        return is_idle and time.monotonic() - self._step_started > _OVERDUE_SECONDS + self._queue_seconds

    @property
    def _queue_seconds(self) -> float:
        return _SECONDS_PER_NAMESPACE * self._run.options.other_namespace_count

    def reset_wait(self) -> None:
        self.current_wait = self._step = None

    def handle_state(self, step: Wait | WaitForPlan, state: NamespaceState) -> Stop | None:
        """Handle one state during a wait. Return a Stop if a fresh read confirms a permanent failure."""
        if self._find_stop(step, state):
            state = self._watcher.read()
            if stop := self._find_stop(step, state):
                return stop
        assert self.current_wait
        run, now = self._run, time.monotonic()
        # Before it creates a plan, OLM passes through transient states that resemble errors.
        if isinstance(step, WaitForPlan) and now - self._cause_started < _TRIGGER_INTERVAL_SECONDS:
            run.reporter.log_waiting(f"Waiting for a plan for {join_names(list(step.packages))}")
        else:
            run.reporter.log_waiting(f"Waiting for {self.current_wait.reason}")
        if run.has_lock:
            olm_writes.clear_dangling_plan_refs(run.client, state)
            self._was_unpacking |= bool(self._watcher.running_unpack_jobs)
            if isinstance(step, WaitForPlan) and self._should_trigger_resolution(now):
                self._last_trigger_time, self._was_unpacking = now, bool(self._watcher.running_unpack_jobs)
                if self.current_wait.is_resolver_error:
                    self._cleared_error_count += olm_writes.clear_resolver_errors(run.client, self._watcher.read())
                olm_writes.trigger_resolution(run.client, state)
        return None

    def _find_stop(self, step: Wait | WaitForPlan, state: NamespaceState) -> Stop | None:
        now = time.monotonic()
        wait = diagnose_missing_plan(state, step.packages) if isinstance(step, WaitForPlan) else step
        if isinstance(wait, Stop):
            return wait
        if step != self._step:
            self._step_started, self._cleared_error_count = now, 0
        if step != self._step or self.current_wait is None or self.current_wait.timeout != wait.timeout:
            self._cause_started = now
        self.current_wait, self._step = wait, step
        is_confirmed = wait.is_resolver_error and self._cleared_error_count >= _RESOLVER_ERROR_CONFIRMATIONS
        has_timed_out = wait.timeout is not None and now - self._cause_started > wait.timeout + self._queue_seconds
        return Stop(f"gave up waiting for {wait.reason}", wait.hint) if is_confirmed or has_timed_out else None

    def _should_trigger_resolution(self, now: float) -> bool:
        """Return True if an unpack Job has just finished or the trigger interval has elapsed.

        OLM checks its unpack Jobs only every five seconds, or when a Subscription changes.
        """
        has_finished_unpacking = self._was_unpacking and not self._watcher.running_unpack_jobs
        return (
            has_finished_unpacking or now - max(self._step_started, self._last_trigger_time) > _TRIGGER_INTERVAL_SECONDS
        )
