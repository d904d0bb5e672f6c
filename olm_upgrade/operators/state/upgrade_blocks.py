"""Evaluate the `Upgradeable` condition of an OperatorCondition as OLM does."""

from dataclasses import dataclass

from olm_upgrade.core.objects import Obj, get_condition, get_name, get_nested

_UPGRADEABLE = "Upgradeable"


@dataclass(frozen=True)
class UpgradeBlock:
    """While this exists, OLM keeps any CSV that replaces `csv_name` in phase Pending."""

    csv_name: str
    message: str  # Never empty.


def parse_upgrade_block(operator_condition: Obj) -> UpgradeBlock | None:
    """Return None if `operator_condition` permits an upgrade of the CSV with the same name."""
    message = _get_block_message(operator_condition)
    return UpgradeBlock(get_name(operator_condition), message) if message else None


def _get_block_message(operator_condition: Obj) -> str:
    if override := _find_in_spec(operator_condition, "overrides"):
        return "" if override.get("status") == "True" else f"{_format_condition(override)} (set in spec.overrides)"
    # OLM copies spec.conditions to the status, so the spec is the newer of the two.
    reported = _find_in_spec(operator_condition, "conditions")
    current = reported or get_condition(operator_condition, _UPGRADEABLE)
    if current.get("status") == "False":
        return _format_condition(current)
    # OLM never updates a status condition that the spec lacks, and treats an outdated one as False.
    generation = operator_condition["metadata"].get("generation", 0)
    if current and not reported and current.get("observedGeneration", 0) != generation:
        return f"its status condition {_UPGRADEABLE}={current.get('status')} is older than generation {generation}"
    return ""


def _find_in_spec(operator_condition: Obj, key: str) -> Obj:
    entries = get_nested(operator_condition, "spec", key, default=[])
    return next((entry for entry in entries if entry.get("type") == _UPGRADEABLE), {})


def _format_condition(entry: Obj) -> str:
    """Return a single line, because the operator controls this text."""
    return " ".join(str(entry.get("message") or "").split()) or str(entry.get("reason") or "no reason given")
