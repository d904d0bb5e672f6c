"""The Python API, on which the commands of the same names are built."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from olm_upgrade.core.errors import UsageError
from olm_upgrade.core.inputs import Connection, FilePath, Target
from olm_upgrade.kube.session import connect
from olm_upgrade.olm_v0.installation.installation_state import detect_installation
from olm_upgrade.olm_v0.installation.record import Run
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.olm_v0.workflows import runner
from olm_upgrade.olm_v0.workflows.apply import plan_apply
from olm_upgrade.olm_v0.workflows.readiness_wait import (
    parse_catalog_ref,
    wait_for_catalogs,
    wait_for_healthy_status,
    wait_for_packages,
)
from olm_upgrade.olm_v0.workflows.result import Result, UninstallResult
from olm_upgrade.olm_v0.workflows.rollback import plan_rollback
from olm_upgrade.olm_v0.workflows.run_options import RunOptions
from olm_upgrade.olm_v0.workflows.saved_plan import load_plan, save_plan
from olm_upgrade.olm_v0.workflows.status import Status, read_status
from olm_upgrade.olm_v0.workflows.uninstall import plan_uninstall
from olm_upgrade.releases.source import open_source

_DEFAULT_TARGET = Target()
_CURRENT_CONTEXT = Connection()


def plan(
    target: Target = _DEFAULT_TARGET, connection: Connection = _CURRENT_CONTEXT, *, out: FilePath | None = None
) -> Plan:
    """Return the plan that `apply` would execute. A refused plan is also returned, but is not saved to `out`."""
    with connect(connection) as session:
        source = open_source(target.source, session.client.deadline)
        apply_plan, _ = runner.preview_plan(
            session, partial(plan_apply, source), RunOptions(target=target, is_applying=False)
        )
        assert apply_plan
        if out and not apply_plan.refused:
            save_plan(session.client, Path(out), apply_plan, source, target)
        return apply_plan


def preview_apply(
    target: Target, connection: Connection, *, wait: bool, rollback: bool, if_absent: bool, upgrade: bool
) -> Plan | None:
    """Return the plan that `apply` makes with these options, or None if `if_absent` leaves OLM unchanged."""
    options = RunOptions(
        target=target, is_applying=False, wait=wait, rollback=rollback, if_absent=if_absent, upgrade=upgrade
    )
    with connect(connection) as session:
        source = open_source(target.source, session.client.deadline)
        return runner.preview_plan(session, partial(plan_apply, source), options)[0]


def apply(
    target: Target = _DEFAULT_TARGET,
    connection: Connection = _CURRENT_CONTEXT,
    *,
    saved_plan: FilePath | None = None,
    confirm: Callable[[Plan], bool] | None = None,
    wait: bool = True,
    rollback: bool = True,
    if_absent: bool = False,
    upgrade: bool = True,
    wait_for_catalog: bool = False,
) -> Result:
    """Install or upgrade OLM to `target`. `confirm`, if set, is called with the plan before the first write."""
    if wait_for_catalog and not wait:
        raise UsageError("--wait-for-catalog cannot be used with --no-wait")
    if saved_plan is not None and replace(target, skip_checks=(), patches=(), source=None) != Target():
        raise UsageError(
            "--plan takes the version and the options from its file",
            "Only --patch, --source and --skip-check may be added.",
        )
    options = RunOptions(
        target=target,
        confirm=confirm,
        wait=wait,
        wait_for_node=wait,
        rollback=rollback,
        if_absent=if_absent,
        upgrade=upgrade,
    )
    with connect(connection, wait_for_cluster=True) as session:
        if saved_plan is not None:
            saved = load_plan(Path(saved_plan))
            source = saved.open_releases(session.client, target)
            options = replace(
                options, target=saved.with_decisions_of(target), verify=partial(saved.verify_plan, session.client)
            )
        else:
            source = open_source(target.source, session.client.deadline)
        result = runner.run_workflow(session, partial(plan_apply, source), options)
        return wait_for_catalogs(session, result) if wait_for_catalog else result


def status(
    connection: Connection = _CURRENT_CONTEXT,
    *,
    wait: bool = False,
    catalogs: Sequence[str] = (),
    packages: Sequence[str] = (),
) -> Status:
    """Return the status of OLM.

    With `wait`, block until OLM is healthy, `catalogs` (`NAMESPACE/NAME`) are ready and `packages` are listed.
    """
    refs = list(map(parse_catalog_ref, catalogs))
    if (refs or packages) and not wait:
        raise UsageError("--catalog and --package require --wait")
    with connect(connection, wait_for_cluster=wait) as session:
        current_status = wait_for_healthy_status(session) if wait else read_status(session.client)
        if current_status.state == "healthy" and (refs or packages):
            wait_for_packages(session, current_status.namespace or "", refs, packages)
            return read_status(session.client)
        return current_status


def history(connection: Connection = _CURRENT_CONTEXT) -> list[Run]:
    with connect(connection) as session:
        record = detect_installation(session.client).record
        return record.history if record else []


def rollback(
    decisions: Target = _DEFAULT_TARGET,
    connection: Connection = _CURRENT_CONTEXT,
    *,
    confirm: Callable[[Plan], bool] | None = None,
    wait: bool = True,
) -> Result:
    """Roll OLM back. Only `skip_checks` and `on_conflict` of `decisions` are used."""
    target = Target(
        skip_checks=decisions.skip_checks, on_conflict=decisions.on_conflict or "keep-local", allow_downgrade=True
    )
    with connect(connection) as session:
        return runner.run_workflow(session, plan_rollback, RunOptions(target=target, confirm=confirm, wait=wait))


def uninstall(
    decisions: Target = _DEFAULT_TARGET,
    connection: Connection = _CURRENT_CONTEXT,
    *,
    delete_crds: bool = False,
    confirm: Callable[[UninstallResult], bool] | None = None,
    dry_run: bool = False,
) -> UninstallResult:
    """Uninstall OLM. Uses `decisions.skip_checks`, and also `source` and `from_version` if there is no record."""
    options = RunOptions(
        target=decisions,
        is_applying=not dry_run,
        confirm=(lambda plan: confirm(UninstallResult(plan))) if confirm else None,
        delete_crds=delete_crds,
    )
    with connect(connection) as session:
        build_plan = partial(plan_uninstall, open_source(decisions.source, session.client.deadline))
        if dry_run:
            uninstall_plan, _ = runner.preview_plan(session, build_plan, options)
            assert uninstall_plan
            return UninstallResult(uninstall_plan)
        result = runner.run_workflow(session, build_plan, options)
        assert result.plan
        return UninstallResult(result.plan, result.changed, result.kept_namespaces)
