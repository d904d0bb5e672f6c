"""The `operators uninstall` command. Deletions are ordered so that a rerun can find what an interrupted run left."""

from contextlib import suppress

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import TimedOut
from olm_upgrade.core.objects import Obj, Ref, get_name, get_nested, index_by_ref
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.access import Permission, build_permissions
from olm_upgrade.kube.api_errors import Forbidden, NotFound
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import Watch
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.execution.lock import acquire_lock
from olm_upgrade.operators.actions import olm_writes, retained_crds
from olm_upgrade.operators.actions.namespace_run import (
    NamespaceRun,
    find_namespaces_to_clean_up,
    get_namespace_lock_ref,
)
from olm_upgrade.operators.actions.proposal_executor import wait_for_new_plans
from olm_upgrade.operators.actions.storage_migration import check_migration, migrate_stored_objects
from olm_upgrade.operators.decisions.hints import format_command
from olm_upgrade.operators.decisions.removals import OperatorRemoval, plan_removal
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.readers.inventory_reader import read_operator_inventory
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher, read_namespace

_MAX_DELETE_ATTEMPTS = 10


def uninstall_operator(run: NamespaceRun, package: str, delete_crds: bool) -> None:
    def build_removal() -> tuple[NamespaceState, OperatorRemoval]:
        state = read_namespace(run.client, run.namespace)
        return state, plan_removal(state, package, read_operator_inventory(run.client, state, package), delete_crds)

    state, previewed = build_removal()
    if not previewed.steps:
        installed = ", ".join(operator.package for operator in state.operators) or "none"
        run.reporter.log_warning(f"{state.name} has no operator {package}. It has: {installed}.")
        run.record_steps(warnings=previewed.warnings)
        _finish_interrupted_run(run)
        return
    _check_migrations(run, state, previewed)
    warnings = previewed.warnings + _list_approval_warnings(state, package)
    if not run.confirm_steps(previewed.steps, warnings, extra_permissions=_list_permissions(run, previewed)):
        return
    # A migration takes time, in which OLM may upgrade the operator, so the removal is planned again after each.
    while True:
        state, removal = build_removal()
        if new_steps := [step for step in removal.steps if step not in run.result.steps]:
            _check_migrations(run, state, removal)
            new_warnings = [warning for warning in removal.warnings if warning not in run.result.warnings]
            run.confirm_steps(new_steps, new_warnings, extra_permissions=_list_permissions(run, removal))
        run.mark_changed()
        if not removal.migrated_crds:
            break
        for crd in removal.migrated_crds:
            migrate_stored_objects(run.client, run.reporter, get_name(crd))
    _execute_removal(run, state, removal)


def _check_migrations(run: NamespaceRun, state: NamespaceState, removal: OperatorRemoval) -> None:
    for crd_name in map(get_name, removal.migrated_crds):
        if reason := check_migration(run.client, crd_name):
            raise run.build_error(
                f"objects of {crd_name} may be stored in an older version, and would lose fields without the"
                f" operator's conversion webhook. They cannot be rewritten: {reason}",
                f"Fix that, then run the same command again. If a webhook fails: {format_command(state, 'explain')}",
            )


def _finish_interrupted_run(run: NamespaceRun) -> None:
    """Delete the Lease and trigger the resolution that a run killed after its last deletion left pending."""
    if not run.options.dry_run and find_namespaces_to_clean_up(run.client, [run.namespace]):
        with (
            suppress(Forbidden),
            acquire_lock(run.client, run.reporter, get_namespace_lock_ref(run.namespace)) as client,
        ):
            _resolve_and_wait(client, run.namespace)


def _list_approval_warnings(state: NamespaceState, package: str) -> list[str]:
    other_packages = [operator.package for operator in state.operators if operator.package != package]
    if other_packages and state.manual_packages == [package]:
        return [
            "it is the only Manual Subscription here,"
            f" so plans for {', '.join(other_packages)} will run with no approval"
        ]
    return []


def _list_permissions(run: NamespaceRun, removal: OperatorRemoval) -> list[Permission]:
    required = build_permissions(kinds.SUBSCRIPTION, "delete", run.namespace)
    for crd in removal.webhook_crds:
        required += build_permissions(kinds.CRD, "patch", name=get_name(crd))
    return required + (build_permissions(kinds.CRD, "delete") if removal.deleted_crds else [])


def _execute_removal(run: NamespaceRun, state: NamespaceState, removal: OperatorRemoval) -> None:
    client, inventory = run.client, removal.inventory
    retained_crds.record_ownership(client, removal)
    _detach_plans(client, removal)
    # Without a Subscription no upgrade can start, so delete the pin next. Otherwise OLM would reinstall the package.
    for subscription in removal.subscriptions:
        client.delete(subscription)
    for pin in removal.pins:
        olm_writes.delete_pin(client, pin)
    _delete_and_wait(run, [obj for crd in removal.deleted_crds for obj in inventory.objects[get_name(crd)]])
    _delete_and_wait(run, removal.deleted_crds)
    _delete_if_permitted(run, list(inventory.orphaned))  # Only the plans identify their owner.
    olm_writes.delete_plans(
        client, NamespaceWatcher(client, state.name), [plan for plan in removal.plans if plan.is_pending]
    )
    olm_writes.clear_generated_by_annotations(client, state, {plan.name for plan in removal.plans})
    for plan in removal.plans:
        client.delete(plan.identity)
    retained_crds.protect_external_webhooks(client, removal)
    _delete_and_wait(run, list(inventory.csvs))
    # OLM removes most of these itself, but not in every release, and an orphaned webhook rejects writes.
    _delete_if_permitted(run, list(inventory.owned))
    # While the CSV existed, OLM recreated the roles for its APIs.
    _delete_if_permitted(run, list(filter(None, parallel_map(client.get, index_by_ref(inventory.orphaned)))))
    retained_crds.disable_conversion(client, removal)
    retained_crds.release_crds(run, removal)
    if removal.operator_object:
        _delete_operator_object(run, removal)
    run.reporter.log_step(f"Removed {removal.package}")
    _resolve_and_wait(client, state.name)


def _detach_plans(client: Client, removal: OperatorRemoval) -> None:
    """Keep the completed plans from being garbage-collected with the Subscription.

    They are the only evidence from which a rerun can identify a bundle's cluster-scoped objects, which have no owner.
    """
    if any(not get_nested(obj, "metadata", "ownerReferences") for obj in removal.inventory.orphaned):
        for plan in removal.plans:
            if plan.phase == "Complete":
                with suppress(NotFound):
                    client.patch(Ref.from_object(plan.identity), {"metadata": {"ownerReferences": None}})


def _resolve_and_wait(client: Client, namespace: str) -> None:
    olm_writes.trigger_resolution(client, read_namespace(client, namespace))
    wait_for_new_plans(client, namespace, set())


def _delete_and_wait(run: NamespaceRun, objects: list[Obj]) -> None:
    if not objects:
        return
    client = run.client
    parallel_map(client.delete, objects)
    uids, refs = {obj["metadata"]["uid"] for obj in objects}, list(index_by_ref(objects))
    remaining = objects
    try:
        with Watch(client, {_build_query(client, ref) for ref in refs}) as watch:
            for view in watch.iter_views(lambda: "deletions"):
                if not (remaining := [obj for obj in view.values() if obj["metadata"]["uid"] in uids]):
                    return
                run.reporter.log_waiting(
                    f"Waiting for {format_truncated_list([Ref.from_object(obj) for obj in remaining], 2)} to be deleted"
                )
    except TimedOut as timeout:
        descriptions = [
            f"{Ref.from_object(obj)} ({', '.join(get_nested(obj, 'metadata', 'finalizers', default=[]))})"
            for obj in remaining
        ]
        raise TimedOut(
            f"{timeout.message}: these are held by their finalizers: {format_truncated_list(descriptions)}",
            "See the operator's logs, then run the same command again.",
        ) from None


def _build_query(client: Client, ref: Ref) -> Query:
    if ref.kind == kinds.CSV.name:
        return Query(kinds.CSV, ref.namespace, name=ref.name)
    return Query(client.get_kind(ref), name=ref.name if ref.kind == kinds.CRD.name else "")


def _delete_if_permitted(run: NamespaceRun, objects: list[Obj]) -> None:
    def delete_object(obj: Obj) -> None:
        try:
            run.client.delete(obj)
        except Forbidden:
            if not get_nested(obj, "metadata", "ownerReferences"):  # Otherwise it is garbage-collected.
                run.reporter.log_warning(f"missing permission to delete {Ref.from_object(obj)}, so that is left to OLM")

    parallel_map(delete_object, objects)


def _delete_operator_object(run: NamespaceRun, removal: OperatorRemoval) -> None:
    """Delete the package's Operator object, with retries: OLM recreates it while any object has its label."""
    client, label = run.client, removal.label
    ref = kinds.OPERATOR.to_ref(f"{removal.package}.{run.namespace}")
    for _ in range(_MAX_DELETE_ATTEMPTS):
        if (operator_object := client.get(ref)) is None:
            return
        client.delete(operator_object)
        client.deadline.sleep(0.5)
        retained_crds.release_crds(run, removal)  # OLM may restore a label from its cached copy of the CSV.
    components = [
        f"{component['kind']} {component['name']}"
        for component in get_nested(operator_object, "status", "components", "refs", default=[])
    ]
    run.reporter.log_warning(
        f"OLM keeps {ref}, since these still have the label {label}: {format_truncated_list(components)}"
    )
