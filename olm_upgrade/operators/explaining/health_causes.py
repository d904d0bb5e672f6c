"""Diagnose why an installed operator does not run."""

import json
import shlex

from olm_upgrade.core.redaction import mask_urls
from olm_upgrade.operators.decisions.hints import format_command
from olm_upgrade.operators.decisions.plan_classification import find_failed_plan
from olm_upgrade.operators.decisions.rbac_repair import find_csv_with_deleted_rbac
from olm_upgrade.operators.explaining.causes import Cause, build_broken_cause
from olm_upgrade.operators.explaining.upgrade_block_causes import find_pending_upgrade_cause
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Csv, Operator

# OLM's own timeout for an install. On a loaded cluster, a CSV's status can be stale for minutes.
STARTUP_TIMEOUT_SECONDS = 300
_INSTALL_RETRY_SECONDS = 30  # OLM retries a rejected install continuously, so that error is never stale.
# The requirements that an InstallPlan, or a dependency that it installs, can satisfy.
_INSTALLABLE_KINDS = frozenset({"CustomResourceDefinition", "ServiceAccount", "APIService"})


def find_health_cause(operator: Operator, state: NamespaceState) -> Cause | None:
    """Return why `operator` does not run, or None if it runs or is not installed."""
    csv = operator.installed
    if csv is None:
        return None
    if pending_cause := find_pending_upgrade_cause(operator, state):
        return pending_cause
    if damaged_csv := find_csv_with_deleted_rbac(operator, state):
        message = (
            f"{damaged_csv.bundle} has lost RBAC objects that OLM does not recreate:"
            f" {'; '.join(damaged_csv.unmet_requirements)}."
        )
        return build_broken_cause(
            "missing-rbac", "its RBAC objects", message, format_command(state, "refresh", operator.package)
        )
    if not operator.csv_replacement and (lifecycle_cause := _find_lifecycle_cause(csv, state)):
        return lifecycle_cause
    problem = _describe_problem(operator, state)
    if problem and operator.outgoing and csv.phase != "Succeeded":
        message = (
            f"The upgrade from {operator.outgoing.bundle.label} to {csv.bundle.label} failed: {problem}."
            f" Until that is settled, no operator in {state.name} can be installed or upgraded."
        )
        if state.get_workload(operator).selector_conflicts:
            fix = f"{format_command(state, 'approve', operator.package)}  # recreates the Deployment"
        else:
            fix = format_command(state, "rollback", operator.package)
        return build_broken_cause("failed-upgrade", f"a failed upgrade to {csv.bundle.label}", message, fix)
    if problem:
        diagnoses = state.get_workload(operator).diagnoses
        ref = diagnoses[0].ref if diagnoses else None
        subject = f"{ref.kind.lower()} -n {state.name} {ref.name}" if ref else f"csv -n {state.name} {csv.name}"
        return build_broken_cause(
            "csv-not-ready", "its CSV", f"{csv.bundle} does not run: {problem}.", f"kubectl describe {subject}"
        )
    if csv.phase != "Succeeded":
        return Cause("installing", "installation", f"{csv.bundle} is starting: its CSV is {csv.phase or 'new'}.")
    return None


def _find_lifecycle_cause(csv: Csv, state: NamespaceState) -> Cause | None:
    """Return a cause if `csv`, the operator's newest, is being deleted or replaced although it has no successor."""
    csv_arguments = f"csv -n {state.name} {csv.name}"
    if any(successor.bundle.replaces == csv.name for successor in state.csvs.values()):
        return None
    if csv.is_terminating:
        message = f"{csv.name} is being deleted. If that does not finish, a finalizer blocks it."
        return build_broken_cause("csv-not-ready", "its CSV", message, f"kubectl describe {csv_arguments}")
    if csv.phase == "Replacing":
        message = f"The CSV that was to replace {csv.name} is gone, and OLM never takes a CSV out of phase Replacing."
        patch = shlex.quote(json.dumps({"status": {"phase": "Pending", "reason": "RequirementsUnknown"}}))
        fix = f"kubectl patch {csv_arguments} --subresource=status --type=merge -p {patch}"
        return build_broken_cause("csv-not-ready", "its CSV", message, fix)
    return None


def _describe_problem(operator: Operator, state: NamespaceState) -> str:
    assert operator.installed
    workload, plan = state.get_workload(operator), find_failed_plan(operator, state)
    if plan and plan.contains_csv(operator.installed.name):
        return f"InstallPlan {plan.name} failed: {plan.message}".rstrip(".")
    if workload.selector_conflicts:
        return (
            f"it changes the selector of Deployment {workload.selector_conflicts[0]['metadata']['name']}, which OLM"
            " cannot do"
        )
    csv = operator.installed
    is_starting = csv.phase == "Succeeded" or _is_starting(csv, state)
    for diagnosis in workload.diagnoses:
        is_csv_diagnosis = diagnosis.ref.kind == "ClusterServiceVersion"
        is_normal_during_startup = is_csv_diagnosis or diagnosis.kind == "starting"
        if not (is_normal_during_startup and is_starting) or workload.cannot_run:
            # A termination message may contain a credential, which only the installing run can redact.
            cause = mask_urls(diagnosis.cause.partition("\n")[0]).rstrip(".")
            return cause if is_csv_diagnosis else f"{diagnosis.ref}: {cause}"
    if is_starting:
        return ""
    return f"its CSV is still in phase {csv.phase or 'none'}: {csv.message or 'OLM gives no reason'}".rstrip(".")


def _is_starting(csv: Csv, state: NamespaceState) -> bool:
    """Return True if `csv`, which has not succeeded, may yet do so without intervention."""
    plans = [plan for plan in state.plans if plan.approved and plan.contains_csv(csv.name)]
    if any(plan.is_installing for plan in plans):
        return True  # A plan creates the CSV before its CRDs and RBAC objects. A stalled plan is a cause of its own.
    if csv.unmet_requirements and (csv.has_succeeded or csv.unmet_kinds - _INSTALLABLE_KINDS):
        return False
    if csv.install_error:
        return (state.now - csv.unready_since).total_seconds() < _INSTALL_RETRY_SECONDS
    started_at = max([csv.unready_since, *(plan.updated_at for plan in plans)])
    return (state.now - started_at).total_seconds() < STARTUP_TIMEOUT_SECONDS
