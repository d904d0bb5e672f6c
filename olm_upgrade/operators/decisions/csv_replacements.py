"""Replace one CSV with another: the previous one after a failure, or a later one to skip a version that cannot run.

If the desired CSV still exists, it is reactivated without restarting its pods. Otherwise OLM reinstalls it.
"""

from olm_upgrade.operators.decisions.steps import (
    CsvReplacementStep,
    DeleteCsv,
    DeletePlan,
    FinishCsvReplacement,
    ReactivateCsv,
    RecordCsv,
    SetStartingCsv,
    Wait,
)
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.subscription_annotations import CsvReplacement

_IN_FLIGHT_SECONDS = 10


def build_csv_replacement(operator: Operator, remove: str, install: Bundle, is_rollback: bool) -> CsvReplacement:
    starting_csv = (
        operator.csv_replacement.starting_csv if operator.csv_replacement else operator.get_spec_field("startingCSV")
    )
    return CsvReplacement(remove=remove, install=install, is_rollback=is_rollback, starting_csv=starting_csv)


def choose_replacement_step(operator: Operator, state: NamespaceState) -> CsvReplacementStep | Wait | None:
    """Return the next step of the operator's CSV replacement, or None if there is none or OLM must act next."""
    replacement = operator.csv_replacement
    if replacement is None:
        return None
    for plan in state.plans:
        if plan.approved and plan.phase != "Complete" and plan.contains_csv(replacement.remove):
            return DeletePlan(plan)  # Otherwise it would recreate the CSV.
    if removed_csv := state.csvs.get(replacement.remove):
        return Wait(f"{removed_csv.name} to go") if removed_csv.is_terminating else DeleteCsv(removed_csv)

    desired_csv = state.csvs.get(replacement.install.csv)
    if desired_csv is None:
        if operator.get_spec_field("startingCSV") != replacement.install.csv:
            return SetStartingCsv(operator, replacement.install.csv)
        if operator.recorded_csv or operator.resolved_csv not in ("", replacement.install.csv):
            return RecordCsv(operator, None)
        return None
    if desired_csv.is_terminating or desired_csv.phase == "Deleting":
        return Wait(f"{desired_csv.name} to go, so that OLM can install it again")
    if desired_csv.phase == "Replacing":
        return ReactivateCsv(desired_csv)
    is_offered_again = any(not plan.approved and plan.contains_csv(replacement.remove) for plan in state.plans)
    if operator.recorded_csv != desired_csv.name or (
        operator.resolved_csv == replacement.remove and not is_offered_again
    ):
        return RecordCsv(operator, desired_csv.name)
    if not state.workloads[desired_csv.name].is_stable:
        return None
    # A concurrent resolution can still restore the old status. A plan reference proves that a later one has run.
    if not operator.has_plan_reference and state.get_seconds_since_update(operator) < _IN_FLIGHT_SECONDS:
        return Wait(f"OLM to take {desired_csv.name} as the installed version")
    return FinishCsvReplacement(operator, replacement)
