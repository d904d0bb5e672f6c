"""Plan a rollback to an earlier recorded base. It is a regular merge and needs no download."""

from dataclasses import replace

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.inputs import Target
from olm_upgrade.core.parallel import Task, spawn
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0 import migrations
from olm_upgrade.olm_v0.installation.installation_state import InstallationState
from olm_upgrade.olm_v0.installation.record_store import get_record_ref
from olm_upgrade.olm_v0.planning.plan import Plan, RepairKind
from olm_upgrade.olm_v0.planning.repairs import RepairCandidates, plan_packageserver_repairs
from olm_upgrade.olm_v0.workflows.plan_builder import (
    check_initial_health,
    complete_plan,
    plan_objects,
    read_release_objects,
)
from olm_upgrade.olm_v0.workflows.run_options import RunOptions
from olm_upgrade.releases.base import Base

_DOWNGRADE_HINT = "To go to an older release: `olm-upgrade apply VERSION --allow-downgrade`."


def plan_rollback(client: Client, detection_task: Task[InstallationState], options: RunOptions) -> Plan:
    installation = detection_task.result()
    rollback_base = _get_rollback_base(installation)
    health_task = spawn(check_initial_health, client, installation, options)
    return complete_plan(
        client,
        _plan_rollback_to(client, installation, rollback_base, options),
        installation,
        health_task.result(),
        options,
    )


def plan_automatic_rollback(client: Client, installation: InstallationState, failed_plan: Plan) -> Plan:
    """Plan the automatic rollback of `failed_plan`, writing only the objects that its fallback lists."""
    assert installation.record
    plan = _plan_rollback_to(
        client, installation, installation.record.base, RunOptions(Target(on_conflict="keep-local"))
    )
    plan = replace(
        plan,
        changes=[
            change
            for change in plan.changes
            if change not in plan.writes or change.ref in failed_plan.rollback_plan.refs
        ],
    )
    finalizers = [
        replace(repair, is_for_rollback=False)
        for repair in failed_plan.repairs
        if repair.kind == RepairKind.REMOVE_FINALIZER and repair.is_for_rollback
    ]
    repairs = [*plan_packageserver_repairs(plan, RepairCandidates()), *finalizers]
    return replace(
        plan, repairs=repairs, probe_objects=failed_plan.probe_objects, migrations=migrations.describe_migrations(plan)
    )


def _plan_rollback_to(
    client: Client, installation: InstallationState, rollback_base: Base, options: RunOptions
) -> Plan:
    assert installation.record
    bases = installation.record.bases
    live = read_release_objects(client, [rollback_base, *bases])
    plan = plan_objects(client, installation, options, bases=bases, desired=rollback_base, crds=[], live=live)
    return replace(plan, operation="rollback")


def _get_rollback_base(installation: InstallationState) -> Base:
    record = installation.current_record
    if not installation.record_readable:
        raise Refused(f"missing permission to read the record ({get_record_ref(installation.record_namespace)})")
    if record is None or record.last_run is None:
        changed = (
            "OLM was changed without olm-upgrade since its last run" if installation.record else "there is no record"
        )
        raise Refused(f"nothing to roll back to: {changed}", _DOWNGRADE_HINT)
    last_run = record.last_run
    # An automatic rollback reverted only a failed run, so the last successful upgrade can still be rolled back.
    can_roll_back_further = last_run.automatic and record.previous and not record.attempts
    if last_run.action == "rollback" and not can_roll_back_further:
        return record.bases[-1]  # Resumes an interrupted rollback; otherwise a no-op.
    rollback_base = record.base if record.attempts else record.previous
    if not (rollback_base and rollback_base.objects and installation.is_present):
        raise Refused("nothing to roll back to: the record holds no earlier release", _DOWNGRADE_HINT)
    return rollback_base
