"""Reconcile one namespace with its declared operators. The upgrades use the same code as `operators approve`."""

from collections.abc import Collection
from dataclasses import replace

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.kube.access import Permission, build_permissions
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.approve_command import finish_interrupted_rollbacks
from olm_upgrade.operators.actions.namespace_run import NamespaceRun, list_rollback_permissions
from olm_upgrade.operators.actions.operator_settings import (
    change_configs,
    change_target_namespaces,
    read_operator_group,
)
from olm_upgrade.operators.actions.subscription_pause import delete_blocking_plans
from olm_upgrade.operators.actions.undoable_writes import commit_change, create_undoably, undo_change, update_undoably
from olm_upgrade.operators.actions.upgrade_workflow import clean_up_after_failure, run_upgrade
from olm_upgrade.operators.decisions.convergence import NamespacePlan, OperatorChange
from olm_upgrade.operators.decisions.operator_groups import ALL_NAMESPACES
from olm_upgrade.operators.decisions.target_bundles import ApproveRequest
from olm_upgrade.operators.explaining.results import UpgradeError
from olm_upgrade.operators.state import subscription_annotations
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher, read_namespace
from olm_upgrade.operators.state.undo import read_undo_record

_MINIMUM_UNDO_SECONDS = 60
_SOURCE_KEYS = ("channel", "source", "sourceNamespace")


def list_plan_permissions(plan: NamespacePlan) -> list[Permission]:
    required = list_rollback_permissions(plan.name)
    if plan.creates_namespace:
        required += build_permissions(kinds.NAMESPACE, "create patch delete")
    if plan.target_namespaces:
        required += build_permissions(kinds.OPERATOR_GROUP, "create patch delete", plan.name)
    if any(change.is_new for change in plan.changes):
        required += build_permissions(kinds.SUBSCRIPTION, "create delete", plan.name)
    return required


def reconcile_namespace(run: NamespaceRun, plan: NamespacePlan) -> None:
    """Apply `plan`. `run` must hold the namespace's lock, and `plan` must have been computed under that lock."""
    target_bundles = {change.declared.package: change.target_bundle for change in plan.changes if change.target_bundle}
    pinned_packages = [declared.package for declared in plan.declared if declared.version]
    finish_interrupted_rollbacks(
        run, ApproveRequest({package: bundle.csv for package, bundle in target_bundles.items()})
    )
    state = read_namespace(run.client, plan.name)
    configured = change_configs(run, plan, state)
    has_new_namespaces = bool(state.groups) and change_target_namespaces(run, plan.target_namespaces, target_bundles)
    if configured or has_new_namespaces:
        state = read_namespace(run.client, plan.name)
    has_permanent_changes = run.result.changed

    def undo_changes(error: OlmUpgradeError) -> None:
        is_blocked = isinstance(error, Refused) or any(review.blockers for review in run.result.reviews)
        if run.options.rollback or is_blocked:
            undo_pending_changes(run, target_bundles)
            if isinstance(error, Refused):
                run.result = replace(run.result, changed=has_permanent_changes)

    try:
        _write_declarations(run, plan, state, configured)
    except OlmUpgradeError as error:
        clean_up_after_failure(run, error, target_bundles, pinned_packages, undo_changes)
        raise UpgradeError(error.message, error.hint, run.result) from None
    if target_bundles:
        run_upgrade(run, lambda _: target_bundles, pinned_packages, undo_changes)
    _commit_pending_changes(run.client.with_renewed_timeout(_MINIMUM_UNDO_SECONDS), plan.name, target_bundles)


def undo_pending_changes(run: NamespaceRun, packages: Collection[str]) -> None:
    """Undo the unverified changes to the Subscriptions of `packages` and to the OperatorGroup.

    A change that an installed version depends on is committed instead.
    """
    client = run.client.with_renewed_timeout(_MINIMUM_UNDO_SECONDS)
    watcher = NamespaceWatcher(client, run.namespace)
    state = watcher.read()
    undone, deleted = [], []
    for operator in (operator for operator in state.operators if operator.package in packages):
        if (record := read_undo_record(operator.subscription)) is None or _is_in_transition(operator, state):
            continue
        if operator.installed and (record.created or operator.installed.name != record.csv):
            commit_change(client, operator.subscription)
            continue
        undo_change(client, operator.subscription)
        undone.append(operator.package)
        deleted += [operator.package] if record.created else []
        restored = f"Restored the {', '.join(record.fields)} of {operator.ref}"
        run.reporter.log_step(f"Removed {operator.ref} again" if record.created else restored)
    if undone:
        state = watcher.read()
        olm_writes.delete_plans(
            client, watcher, [plan for plan in state.pending_plans if any(map(plan.get_bundle, undone))]
        )
    if deleted:
        delete_blocking_plans(client, watcher)

    group = read_operator_group(client, run.namespace)
    if group and (record := read_undo_record(group)):
        if state.csvs or (record.created and state.operators):
            commit_change(client, group)
        else:
            undo_change(client, group)
            run.reporter.log_step(
                f"Removed {Ref.from_object(group)} again" if record.created else f"Restored {Ref.from_object(group)}"
            )


def _is_in_transition(operator: Operator, state: NamespaceState) -> bool:
    """Return True if OLM is installing a version of `operator`, so that a later run must decide on its record."""
    is_installing = any(plan.is_installing and plan.get_bundle(operator.package) for plan in state.plans)
    return bool(is_installing or operator.csv_replacement or operator.outgoing)


def _commit_pending_changes(client: Client, namespace: str, packages: Collection[str]) -> None:
    for subscription in client.list_objects(Query(kinds.SUBSCRIPTION, namespace)):
        if subscription["spec"]["name"] in packages:
            commit_change(client, subscription)
    if group := read_operator_group(client, namespace):
        commit_change(client, group)


def _write_declarations(run: NamespaceRun, plan: NamespacePlan, state: NamespaceState, configured: set[str]) -> None:
    run.mark_changed()
    if plan.target_namespaces and not state.groups:
        spec = {} if plan.target_namespaces == ALL_NAMESPACES else {"targetNamespaces": list(plan.target_namespaces)}
        create_undoably(run.client, _build_object(kinds.OPERATOR_GROUP, plan.name, plan.name, spec))
    # Pause the Automatic Subscriptions first: resuming only a Manual one would let them upgrade without approval.
    for change in sorted(plan.changes, key=lambda change: change.declared.package in state.manual_packages):
        is_configured = change.declared.package in configured
        spec = {key: value for key, value in change.spec.items() if not (key == "config" and is_configured)}
        _write_subscription(run.client, state, replace(change, spec=spec))
    _delete_obsolete_pins_and_plans(run, state, plan)


def _write_subscription(client: Client, state: NamespaceState, change: OperatorChange) -> None:
    package, existing = change.declared.package, state.get_operator(change.declared.package)
    approval = {"installPlanApproval": "Manual"} if change.should_pause else {}
    annotations = {subscription_annotations.PAUSED_ANNOTATION: "true"} if change.should_pause else {}
    if existing is None:
        subscription = _build_object(kinds.SUBSCRIPTION, package, state.name, change.spec | approval)
        subscription["metadata"]["annotations"] = annotations
        create_undoably(client, subscription)
    elif change.spec or (change.should_pause and not (existing.is_paused and existing.is_manual)):
        pause_patch = {"metadata": {"annotations": annotations}, "spec": approval}
        running = existing.outgoing or existing.installed
        update_undoably(
            client, existing.subscription, change.spec, csv=running.name if running else "", extra_patch=pause_patch
        )


def _delete_obsolete_pins_and_plans(run: NamespaceRun, state: NamespaceState, plan: NamespacePlan) -> None:
    unpinned_packages = [change.declared.package for change in plan.changes if change.declared.version is None]
    pins = list(filter(None, (state.temporary_pin, *map(state.get_persistent_pin, unpinned_packages))))
    for pin in pins:
        olm_writes.delete_pin(run.client, pin)
    switched = [change.declared.package for change in plan.changes if change.spec.keys() & _SOURCE_KEYS]
    olm_writes.delete_plans(
        run.client,
        NamespaceWatcher(run.client, state.name),
        [install_plan for install_plan in state.pending_plans if any(map(install_plan.get_bundle, switched))],
    )
    if pins:
        olm_writes.trigger_resolution(run.client, state)


def _build_object(kind: kinds.Kind, name: str, namespace: str, spec: Obj) -> Obj:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
