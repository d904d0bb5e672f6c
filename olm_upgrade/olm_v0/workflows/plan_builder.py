"""Compare a cluster with a release, for both `apply` and `rollback`. This module is read-only."""

from contextlib import suppress
from dataclasses import replace

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0 import migrations
from olm_upgrade.olm_v0.installation.baseline import build_baseline, parse_from_version
from olm_upgrade.olm_v0.installation.installation_state import InstallationState, read_objects
from olm_upgrade.olm_v0.installation.olm_health import Health, check_health
from olm_upgrade.olm_v0.installation.omissions import Omissions, find_omissions
from olm_upgrade.olm_v0.installation.record_store import DEFAULT_RECORD_NAMESPACE
from olm_upgrade.olm_v0.migrations import csv_finalizer
from olm_upgrade.olm_v0.planning.changes import plan_changes
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.olm_v0.planning.reconcile_probes import build_probe_objects
from olm_upgrade.olm_v0.planning.repairs import (
    plan_packageserver_repairs,
    plan_pod_replacements,
    plan_readiness_triggers,
)
from olm_upgrade.olm_v0.planning.rollback_state import plan_automatic_rollback
from olm_upgrade.olm_v0.preflight.checks import probe_object_admission
from olm_upgrade.olm_v0.workflows.plan_notes import list_plan_notes
from olm_upgrade.olm_v0.workflows.run_options import RunOptions
from olm_upgrade.releases.base import Base, CustomizationOptions


def read_release_objects(client: Client, bases: list[Base], already_read: list[Base] | None = None) -> dict[Ref, Obj]:
    """Return the live objects and CRDs that `bases` define, except those that `already_read` defines."""

    def list_refs(releases: list[Base]) -> list[Ref]:
        return [ref for base in releases for ref in (*map(kinds.CRD.to_ref, base.crds), *base.by_ref)]

    read_refs = {(ref, ref.version) for ref in list_refs(already_read or [])}
    return read_objects(client, (ref for ref in list_refs(bases) if (ref, ref.version) not in read_refs))


def check_initial_health(client: Client, installation: InstallationState, options: RunOptions) -> Health:
    if installation.is_present and options.wait:
        with suppress(Forbidden):  # The `permissions` check reports the missing permissions.
            return check_health(client, installation, read_logs=options.is_applying)
    return Health()


def plan_objects(
    client: Client,
    installation: InstallationState,
    options: RunOptions,
    *,
    bases: list[Base],
    desired: Base,
    crds: list[Obj],
    live: dict[Ref, Obj],
) -> Plan:
    """Return a plan with the change to each object. `complete_plan` fills in the remaining fields."""
    assert desired.version
    target, from_version = options.target, parse_from_version(options.target)
    if installation.packages_api:
        live = live | {kinds.PACKAGES_API: installation.packages_api}
    omissions = find_omissions(
        client, installation, bases, desired, live, finishing=options.if_absent or not options.upgrade
    )
    baseline = build_baseline(installation, bases, _exclude_requested_objects(omissions, options), from_version)
    if target.reset_options:
        baseline = replace(
            baseline, uninstalled={ref: obj for ref, obj in baseline.uninstalled.items() if ref == kinds.PACKAGES_API}
        )
    adjustments = [
        migration.adjust for migration in migrations.list_crossed_migrations(bases, desired.version) if migration.adjust
    ]
    plan = Plan(
        operation="upgrade",
        cluster=installation.cluster,
        layout=installation.layout,
        installed=from_version or installation.detection.version,
        present=installation.is_present,
        baseline=baseline,
        target=desired,
        changes=plan_changes(desired, crds, baseline, live, target.on_conflict, adjustments),
        on_conflict=target.on_conflict,
        unfinished=installation.unfinished,
        record_namespace=installation.record_namespace,
    )
    if not plan.present or (plan.unfinished and baseline.newest_version is None and plan.installed == plan.version):
        return replace(plan, operation="install")
    if plan.is_downgrade:
        return replace(plan, operation="downgrade")
    return replace(plan, operation="repair") if baseline.newest_version == plan.version else plan


def complete_plan(
    client: Client, plan: Plan, installation: InstallationState, health: Health, options: RunOptions
) -> Plan:
    """Return `plan` with its repairs, probe objects, record update, rollback behavior, migrations and notes."""
    omitted_refs = set(plan.baseline.omitted)
    if any(ref.kind == kinds.CSV.name for ref in omitted_refs):
        omitted_refs.add(kinds.PACKAGES_API)
    unhealthy = [component for component in health.components if not component.healthy]
    health_error = next(
        (f"{component.ref}: {component.detail}" for component in unhealthy if component.ref not in omitted_refs), ""
    )
    # Without a record, `status` would keep reporting a deliberately omitted component as missing.
    updates_record = _is_record_stale(plan, installation) or (bool(unhealthy) and not health_error)
    plan = replace(plan, health_error=plan.build_masker()(health_error), updates_record=updates_record)

    plan = replace(
        plan, rollback_plan=plan_automatic_rollback(plan, _get_no_rollback_reason(plan, installation, options))
    )
    plan = replace(plan, repairs=[*plan_pod_replacements(health.symptoms), *csv_finalizer.plan_repairs(client, plan)])
    if options.wait and (plan.has_changes or plan.health_error):
        plan = replace(
            plan,
            repairs=[*plan_packageserver_repairs(plan, health.symptoms), *plan_readiness_triggers(plan), *plan.repairs],
        )
        if probe_object_admission.NAME not in options.target.skip_checks:
            plan = replace(
                plan,
                probe_objects=build_probe_objects(plan.namespace, _find_namespace_without_subscriptions(client, plan)),
            )
    return replace(
        plan, migrations=migrations.describe_migrations(plan), findings=list(list_plan_notes(plan, installation))
    )


def _exclude_requested_objects(omissions: Omissions, options: RunOptions) -> Omissions:
    if options.target.restore_missing:
        return replace(omissions, refs=omissions.conflicting)
    if options.target.default_catalog:
        return replace(
            omissions, refs=frozenset(ref for ref in omissions.refs if ref.kind != kinds.CATALOG_SOURCE.name)
        )
    return omissions


def _is_record_stale(plan: Plan, installation: InstallationState) -> bool:
    """Return True if the record must be updated. With no record, only non-default options require one."""
    if installation.record is None:
        return plan.target.options != CustomizationOptions()
    return installation.record.base != plan.target or not installation.record.was_fully_installed


def _get_no_rollback_reason(plan: Plan, installation: InstallationState, options: RunOptions) -> str:
    if not options.rollback:
        return "--no-rollback was given"
    if not options.wait:
        return "--no-wait was given"
    # After an interrupted run, use the health of OLM before that run.
    if plan.unfinished and installation.current_record:
        return "" if installation.current_record.was_healthy else "OLM was unhealthy before the interrupted run"
    return f"OLM is unhealthy already ({plan.health_error})" if plan.health_error else ""


def _find_namespace_without_subscriptions(client: Client, plan: Plan) -> str:
    candidates = ["kube-public", "default", "kube-node-lease"]
    if plan.record_namespace != DEFAULT_RECORD_NAMESPACE:
        candidates.sort(key=lambda name: name.startswith("kube-"))  # A kube-system restriction may cover kube-*.
    for namespace in candidates:
        with suppress(Forbidden):
            if any(client.list_objects(Query(kinds.SUBSCRIPTION, namespace, metadata_only=True))):
                continue
        return namespace
    return candidates[0]
