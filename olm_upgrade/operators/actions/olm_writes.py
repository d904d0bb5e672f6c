"""The writes that control how OLM resolves a namespace, with the preconditions that make each one safe."""

from collections.abc import Collection, Iterable
from contextlib import closing, suppress

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError, TimedOut
from olm_upgrade.core.objects import Obj, Ref, get_nested, is_terminating
from olm_upgrade.core.timestamps import format_time
from olm_upgrade.kube.api_errors import Conflict, NotFound
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import Watch
from olm_upgrade.olm_v0.installation.operator_csvs import drop_cleanup_finalizer
from olm_upgrade.operators.decisions.plan_classification import can_delete_plan, is_generating_plan_missing
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import (
    GENERATED_BY_ANNOTATION,
    PLAN_CONDITIONS,
    Csv,
    InstallPlan,
    Operator,
)
from olm_upgrade.operators.state.pins import Pin, build_pin_csv
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher

_OLM_TIMEOUT_SECONDS = 10  # For OLM to observe a write.
CLEARED_PLAN_STATUS = dict.fromkeys(("installPlanRef", "installplan", "currentCSV", "state"))


def apply_pin(client: Client, pin: Pin) -> None:
    if is_terminating(client.get(pin.ref)):
        _wait_for_pin_deletion(client, pin)
    if get_nested(client.apply(build_pin_csv(pin), force=True).json(), "status"):
        return
    # A plan created before OLM has seen the pin would ignore it, and might need no approval.
    with Watch(client, [Query(kinds.CSV, pin.ref.namespace, name=pin.ref.name)]) as watch:
        watch.wait_until(lambda view: get_nested(view.get(pin.ref), "status"), f"olm-operator to see {pin.ref}")


def delete_pin(client: Client, pin: Pin) -> None:
    if live := client.get(pin.ref):
        client.delete(live)
        _wait_for_pin_deletion(client, pin)


def approve_plan(client: Client, plan: InstallPlan) -> None:
    """Approve `plan`. Raise Conflict if it has changed since it was read."""
    patch_if_unchanged(client, plan.identity, {"spec": {"approved": True}})


def reinstall_csv(client: Client, csv: Csv) -> None:
    """Have OLM write the CSV's Deployments again. Pods restart only if that changes them."""
    status = {"phase": "Pending", "reason": "RequirementsUnknown", "message": "put back by olm-upgrade"}
    patch_if_unchanged(client, csv.identity, {"status": status})


def patch_if_unchanged(client: Client, obj: Obj, patch: Obj) -> None:
    precondition = {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]}}
    client.patch(Ref.from_object(obj), precondition | patch, "status" if "status" in patch else "")


def annotate_subscription(
    client: Client, operator: Operator, annotations: dict[str, str | None], **spec: str | None
) -> None:
    """Set or remove annotations on a Subscription, and fields of its spec in the same write."""
    client.patch(operator.ref, {"metadata": {"annotations": annotations}} | ({"spec": spec} if spec else {}))


def delete_plans(client: Client, watcher: NamespaceWatcher, plans: Iterable[InstallPlan]) -> None:
    plan_uids = {plan.identity["metadata"]["uid"] for plan in plans}
    if not plan_uids:
        return
    with closing(watcher.watch_states()) as states:
        for state in states:
            remaining = [plan for plan in state.plans if plan.identity["metadata"]["uid"] in plan_uids]
            if started := next((plan for plan in remaining if plan.is_installing), None):
                raise OlmUpgradeError(f"someone approved InstallPlan {started.name} ({started.contents}) meanwhile")
            if all(can_delete_plan(plan, state) for plan in remaining):
                clear_generated_by_annotations(client, state, {plan.name for plan in remaining})
                # Oldest first: OLM resolves again as soon as a plan that it waits on is gone.
                with suppress(Conflict):
                    for plan in reversed(remaining):
                        client.delete(plan.identity, only_if_unchanged=True)
                    return


def clear_generated_by_annotations(client: Client, state: NamespaceState, deleted_plan_names: Collection[str]) -> None:
    """Remove `GENERATED_BY_ANNOTATION` from each Subscription whose plan is missing or in `deleted_plan_names`.

    A generated Subscription with no plan falls back on the plan that generated it, and OLM stalls if that is deleted.
    """
    for operator in state.operators:
        is_affected = operator.generated_by in deleted_plan_names or operator.awaited_plan in deleted_plan_names
        if operator.generated_by and (is_affected or is_generating_plan_missing(operator, state)):
            annotate_subscription(client, operator, {GENERATED_BY_ANNOTATION: None})


def clear_dangling_plan_refs(client: Client, state: NamespaceState) -> None:
    """Clear each Subscription's reference to a deleted InstallPlan, as OLM normally does.

    Waiting before the deletion is not enough: a resolution in flight can write an older status back afterwards.
    """
    for operator in state.operators_with_dangling_plan_ref:
        # The lists behind `state` were not read atomically, so the plan may have just been created.
        if not list(client.list_objects(Query(kinds.INSTALL_PLAN, state.name, name=operator.awaited_plan))):
            other_conditions = _exclude_conditions(operator, PLAN_CONDITIONS)
            with suppress(Conflict, NotFound):
                patch_if_unchanged(
                    client, operator.subscription, {"status": CLEARED_PLAN_STATUS | {"conditions": other_conditions}}
                )


def clear_resolver_errors(client: Client, state: NamespaceState) -> bool:
    """Remove ResolutionFailed, so that its return is fresh evidence. Return False if a Subscription has changed."""
    try:
        for operator in state.operators:
            if operator.get_condition_message("ResolutionFailed") is not None:
                conditions = _exclude_conditions(operator, ["ResolutionFailed"])
                patch_if_unchanged(client, operator.subscription, {"status": {"conditions": conditions}})
    except Conflict, NotFound:
        return False
    return True


def _exclude_conditions(operator: Operator, types: Collection[str]) -> list[Obj]:
    conditions = get_nested(operator.subscription, "status", "conditions", default=[])
    return [condition for condition in conditions if condition.get("type") not in types]


def trigger_resolution(client: Client, state: NamespaceState) -> None:
    """Queue a resolution, which only a write to a Subscription does. Patching `status.lastUpdated` needs no cleanup."""
    if state.operators:
        now = format_time(client.transport.get_server_time())
        with suppress(NotFound):
            client.patch(state.operators[0].ref, {"status": {"lastUpdated": now}}, "status")


def _wait_for_pin_deletion(client: Client, pin: Pin) -> None:
    query = Query(kinds.CSV, pin.ref.namespace, name=pin.ref.name)
    try:
        with Watch(client.with_timeout(min(_OLM_TIMEOUT_SECONDS, client.deadline.remaining / 2)), [query]) as watch:
            watch.wait_until(lambda view: not view, f"{pin.ref} to be deleted")
    except TimedOut:
        drop_cleanup_finalizer(client, pin.ref)  # A pin owns nothing for OLM to clean up.
