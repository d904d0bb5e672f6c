"""Change the settings of installed operators: a Subscription's config, and the namespaces that they watch.

This precedes any upgrade, so that a bad setting is never mistaken for a bad version. A setting that an interrupted run
wrote is verified in the same way as a new one.
"""

from collections.abc import Mapping, Sequence

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.operators.actions.namespace_run import NamespaceRun
from olm_upgrade.operators.actions.restart_verification import get_generations, verify_restarts
from olm_upgrade.operators.actions.undoable_writes import commit_change, undo_change, update_undoably
from olm_upgrade.operators.decisions.convergence import NamespacePlan
from olm_upgrade.operators.decisions.hints import require_operator
from olm_upgrade.operators.decisions.operator_groups import ALL_NAMESPACES, describe_target_namespaces
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.readers.namespace_reader import read_namespace
from olm_upgrade.operators.state.undo import has_pending_field, read_undo_record

_TARGET_KEYS = ("targetNamespaces", "selector")


def change_configs(run: NamespaceRun, plan: NamespacePlan, state: NamespaceState) -> set[str]:
    """Write and verify the configs of installed operators. Return the packages whose config is now in effect."""
    subscriptions: dict[str, Obj] = {}
    generations: dict[str, Sequence[int]] = {}
    for change in plan.changes:
        operator = state.get_operator(change.declared.package)
        if operator is None or not _must_run_with_new_setting(operator, change.target_bundle, state):
            continue
        assert operator.installed
        subscription, csv = operator.subscription, operator.installed.name
        if "config" in change.spec:
            run.mark_changed(f"Set the config of {operator.package}")
            spec, old_generations = {"config": change.spec["config"]}, {csv: get_generations(state)[csv]}
            subscription = update_undoably(run.client, subscription, spec, generations=old_generations)
        if (record := read_undo_record(subscription)) and "config" in record.fields:
            subscriptions[operator.package] = subscription
            generations |= record.generations

    def restore_configs(current: NamespaceState) -> None:
        for package in subscriptions:
            undo_change(run.client, require_operator(current, package).subscription, ["config"])
            run.mark_changed(f"Restored the config of {package}")

    if subscriptions:
        run.mark_changed()
        verify_restarts(run, generations, "config", list(subscriptions), restore_configs)
    for subscription in subscriptions.values():
        commit_change(run.client, subscription, ["config"])
    return set(subscriptions)


def change_target_namespaces(
    run: NamespaceRun, target_namespaces: tuple[str, ...] | None, target_bundles: Mapping[str, Bundle]
) -> bool:
    """Write and verify the `target_namespaces` of the existing OperatorGroup. Return True if operators restarted.

    With no operator to verify, the change stays pending until the new operators are installed.
    """
    group = read_operator_group(run.client, run.namespace)
    if group is None or not (target_namespaces or has_pending_field(group, *_TARGET_KEYS)):
        return False
    state = read_namespace(run.client, run.namespace)
    ref = state.groups[0].ref
    packages = [
        operator.package
        for operator in state.operators
        if _must_run_with_new_setting(operator, target_bundles.get(operator.package), state)
    ]
    if packages:
        run.mark_changed()
    if target_namespaces:
        spec = {
            "targetNamespaces": None if target_namespaces == ALL_NAMESPACES else list(target_namespaces),
            "selector": None,
        }
        group = update_undoably(run.client, group, spec, generations=get_generations(state))
        run.reporter.log_step(f"Made {ref} watch {describe_target_namespaces(target_namespaces)}")

    def restore_namespaces(_current: NamespaceState) -> None:
        undo_change(run.client, group, _TARGET_KEYS)
        run.reporter.log_step(f"Restored the target namespaces of {ref}")

    if packages and (record := read_undo_record(group)):
        verify_restarts(run, record.generations, "watch list", packages, restore_namespaces)
        commit_change(run.client, group, _TARGET_KEYS)
    return bool(packages)


def read_operator_group(client: Client, namespace: str) -> Obj | None:
    return next(client.list_objects(Query(kinds.OPERATOR_GROUP, namespace)), None)


def _must_run_with_new_setting(operator: Operator, target_bundle: Bundle | None, state: NamespaceState) -> bool:
    """Return False for an operator that was already broken and is to be upgraded: its new version is verified."""
    if operator.installed is None or operator.csv_replacement or operator.outgoing:
        return False
    keeps_version = target_bundle is None or operator.has_installed_bundle(target_bundle)
    return (
        keeps_version
        or has_pending_field(operator.subscription, "config")
        or not state.get_workload(operator).is_unhealthy
    )
