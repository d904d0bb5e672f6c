"""Detect a failing operator early, with the same `FailureTracker` that monitors OLM's own pods."""

from olm_upgrade.core.errors import OlmUpgradeError, TimedOut
from olm_upgrade.core.objects import Ref
from olm_upgrade.core.progress import Reporter
from olm_upgrade.core.redaction import Masker
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.execution.failure_tracker import FailureTracker
from olm_upgrade.olm_v0.installation.pods import DiagnosisKind
from olm_upgrade.operators.decisions.plan_classification import find_failed_plan
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher

# Every healthy install passes through these states, and a loaded cluster stays in them for long.
_QUIET_SECONDS: dict[DiagnosisKind, float] = {"requirements": 180, "failed": 60, "starting": 120}


class OperatorsFailed(Exception):
    """Some operators do not run. It ends the upgrade loop, whose caller decides whether to roll back."""

    def __init__(self, failures: dict[str, OlmUpgradeError], csvs: dict[str, str]) -> None:
        super().__init__(", ".join(failures))
        self.failures, self.csvs = failures, csvs  # Both by package.


class UpgradeMonitor:
    def __init__(self, client: Client, reporter: Reporter, watcher: NamespaceWatcher) -> None:
        self._client, self._reporter, self._watcher = client, reporter, watcher
        self._trackers: dict[str, FailureTracker] = {}  # By CSV.
        self._unhealthy_trackers: dict[str, FailureTracker] = {}  # By package.
        self._csvs: dict[str, str] = {}  # By package: the name of the monitored CSV.

    def check_operators(self, operators: list[Operator], state: NamespaceState) -> None:
        """Raise OperatorsFailed if one of `operators` has failed, both in `state` and in a fresh read."""
        if self._find_failures(operators, state):
            state = self._watcher.read()
            current = [refreshed for operator in operators if (refreshed := state.get_operator(operator.package))]
            if failures := self._find_failures(current, state):
                raise OperatorsFailed(failures, self._csvs)

    def _find_failures(self, operators: list[Operator], state: NamespaceState) -> dict[str, OlmUpgradeError]:
        failures, self._unhealthy_trackers = {}, {}
        for operator in operators:
            workload = state.get_workload(operator)
            self._csvs[operator.package] = operator.installed.name if operator.installed else ""
            if plan := find_failed_plan(operator, state):
                self._csvs[operator.package] = operator.resolved_csv
                failures[operator.package] = OlmUpgradeError(f"InstallPlan {plan.name} failed: {plan.message}")
            elif operator.installed and (workload.diagnoses or operator.installed.name in self._trackers):
                tracker = self._get_tracker(operator)
                if workload.diagnoses:
                    self._unhealthy_trackers[operator.package] = tracker
                try:
                    tracker.observe_diagnoses(() if workload.selector_conflicts else workload.diagnoses)
                except OlmUpgradeError as error:
                    failures[operator.package] = OlmUpgradeError(
                        f"{operator.bundle} does not run: {error.message}", error.hint
                    )
        return failures

    def raise_if_unhealthy(self, timeout: TimedOut) -> None:
        """Raise OperatorsFailed if an operator was unhealthy when `timeout` occurred."""
        if self._unhealthy_trackers:
            errors = {
                package: tracker.explain_timeout(timeout) for package, tracker in self._unhealthy_trackers.items()
            }
            raise OperatorsFailed(dict(errors), self._csvs)

    def _get_tracker(self, operator: Operator) -> FailureTracker:
        csv = operator.installed
        assert csv
        if csv.name not in self._trackers:
            # The Subscription's environment variables can appear in the pods' logs, so they are redacted too.
            pod = {"containers": [{"env": operator.config.get("env") or []}]}
            configured = {"kind": "Deployment", "metadata": {"name": ""}, "spec": {"template": {"spec": pod}}}
            masker = Masker([configured, *filter(None, [self._client.get(Ref.from_object(csv.identity))])])
            self._trackers[csv.name] = FailureTracker(self._client, self._reporter, masker, _QUIET_SECONDS)
        return self._trackers[csv.name]
