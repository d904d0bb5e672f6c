"""Operators whose OperatorCondition reports Upgradeable=False."""

from olm_upgrade.operators.decisions.plan_classification import find_upgrade_plan
from olm_upgrade.operators.explaining.causes import Cause, build_broken_cause
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Csv, Operator

UPGRADE_BLOCK_BRIEF = "Upgradeable=False"


def find_pending_upgrade_cause(operator: Operator, state: NamespaceState) -> Cause | None:
    """Return a cause if OLM keeps the new CSV of `operator` Pending for the running one."""
    new_csv, running_csv = operator.installed, operator.outgoing
    if not (new_csv and running_csv and new_csv.phase in ("", "Pending")):
        return None
    reason = state.upgrade_blocks.get(running_csv.name)
    if reason is None and new_csv.reason == "OperatorConditionNotUpgradeable":
        reason = new_csv.message.rpartition("is not upgradeable: ")[2]  # OperatorConditions may be unreadable.
    if reason is None:
        return None
    effect = f"The upgrade to {new_csv.bundle.label} is approved, and continues when that changes."
    return build_broken_cause(
        "not-upgradeable",
        UPGRADE_BLOCK_BRIEF,
        _format_message(running_csv, reason, effect),
        _format_get_command(running_csv),
    )


def find_upgrade_block_cause(operator: Operator, state: NamespaceState) -> Cause | None:
    """Return a cause if the installed CSV is not upgradeable. It is a problem only while an upgrade is offered."""
    csv = operator.installed
    if csv is None or (reason := state.upgrade_blocks.get(csv.name)) is None:
        return None
    if plan := find_upgrade_plan(operator, state):
        effect = f"InstallPlan {plan.name} offers {plan.get_bundle(operator.package)}, which must wait for that."
        return build_broken_cause(
            "not-upgradeable", UPGRADE_BLOCK_BRIEF, _format_message(csv, reason, effect), _format_get_command(csv)
        )
    return Cause("not-upgradeable", "", _format_message(csv, reason, "No upgrade is offered."))


def _format_message(csv: Csv, reason: str, effect: str) -> str:
    return f"{csv.bundle} reports Upgradeable=False: {reason.rstrip('.')}. {effect}"


def _format_get_command(csv: Csv) -> str:
    """Return a command that only displays the condition: an override could interrupt the operator's data migration."""
    return f"kubectl get operatorconditions -n {csv.identity['metadata']['namespace']} {csv.name} -o yaml"
