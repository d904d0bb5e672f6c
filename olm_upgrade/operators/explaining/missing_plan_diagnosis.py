"""Diagnose why OLM has created no InstallPlan, and choose the timeout for waiting for one."""

from collections.abc import Sequence
from dataclasses import replace

from olm_upgrade.core.objects import get_condition
from olm_upgrade.operators.decisions.hints import format_command, join_names, require_operator
from olm_upgrade.operators.decisions.steps import Stop, Wait
from olm_upgrade.operators.explaining.causes import CauseCode
from olm_upgrade.operators.explaining.namespace_causes import list_namespace_causes
from olm_upgrade.operators.explaining.operator_causes import list_operator_causes
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator

# For a cause that only an admin can remove. The timeout covers OLM's cache lag after its removal.
_PERMANENT_CAUSE_TIMEOUT_SECONDS = 60
_FATAL_CODES: tuple[CauseCode, ...] = ("failed-plan", "unadopted-csv", "blocked-by-neighbour", "not-in-catalog")
_TRANSIENT_CODES: tuple[CauseCode, ...] = ("unpacking", "installing", "new-plan")
_PERMANENT_CODES: tuple[CauseCode, ...] = ("unpack-failed", "unpack-quota", "operator-group")


def diagnose_missing_plan(state: NamespaceState, packages: Sequence[str]) -> Wait | Stop:
    operators = [require_operator(state, package) for package in packages]
    is_replacing_csv = any(operator.csv_replacement for operator in operators)
    causes = [
        *(cause for cause in list_namespace_causes(state) if cause.brief and cause.code != "interrupted-approve"),
        *(
            cause
            for operator in operators
            for cause in list_operator_causes(operator, state)
            if cause.code not in ("pinned", "rolled-back")
        ),
    ]
    fatal_cause = next((cause for cause in causes if cause.code in _FATAL_CODES), None)
    if fatal_cause and not is_replacing_csv:
        return Stop(fatal_cause.message, "\n".join(fatal_cause.fixes))
    subject, temporary_pin = f"a plan for {join_names(list(packages))}", state.temporary_pin
    cause = next((cause for cause in causes if cause.brief and cause.code != "not-resolved"), None)
    if cause and cause.code in _TRANSIENT_CODES:
        return Wait(f"{subject}. {cause.message}")
    is_resolver_error = (
        cause is not None and cause.code == "resolution-failed" and any(map(_is_unsatisfiable, operators))
    )
    if temporary_pin and (cause is None or (is_resolver_error and temporary_pin.ref.name in cause.message)):
        return replace(_diagnose_temporary_pin(subject, state, packages), is_resolver_error=is_resolver_error)
    timeout = _PERMANENT_CAUSE_TIMEOUT_SECONDS if cause and cause.code in _PERMANENT_CODES else None
    cause = cause or next(iter(causes), None)
    hint = "\n".join(cause.fixes) if cause and cause.fixes else format_command(state, "explain")
    return Wait(f"{subject}. {cause.message}" if cause else subject, timeout, hint, is_resolver_error)


def _is_unsatisfiable(operator: Operator) -> bool:
    """Return True for ConstraintsNotSatisfiable. Other resolver errors, such as a catalog outage, may be transient."""
    return get_condition(operator.subscription, "ResolutionFailed").get("reason") == "ConstraintsNotSatisfiable"


def _diagnose_temporary_pin(subject: str, state: NamespaceState, packages: Sequence[str]) -> Wait:
    assert state.temporary_pin
    temporarily_pinned = sorted(
        state.temporary_pin.constraints.keys() - (state.temporary_pin.target_versions or {}).keys()
    )
    pinned = sorted(
        {package for pin in state.pins if pin.target_versions is None for package in pin.constraints} - set(packages)
    )
    if temporarily_pinned:
        reason = f"It may need a newer {join_names(temporarily_pinned, 'or')}, or they may need it as it is."
        hint = f"Approve them together: {format_command(state, 'approve', *packages, *temporarily_pinned)}"
    elif pinned:
        reason = (
            f"It may need a newer {join_names(pinned, 'or')} than its pin allows, or no upgrade leads to that version."
        )
        hint = format_command(state, "explain")
    else:
        reason = "No upgrade is known to lead from here to that version without passing it."
        hint = f"Name a version on the way, or a later one: {format_command(state, 'versions', packages[0])}"
    return Wait(f"{subject}. {reason}", hint=hint)
