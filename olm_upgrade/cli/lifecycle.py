"""The commands that plan, install, upgrade and remove OLM."""

import shlex
import shutil
import sys
from collections.abc import Callable

import click

import olm_upgrade
from olm_upgrade.cli import cluster_file, options
from olm_upgrade.cli.cluster_runner import ClusterRunner
from olm_upgrade.cli.error_boundary import Outcome, report_outcome
from olm_upgrade.cli.flags import Flags
from olm_upgrade.cli.terminal import Terminal
from olm_upgrade.core.errors import CHANGES_FOUND, Refused, UsageError
from olm_upgrade.core.required_values import require_non_empty
lazy from olm_upgrade import Connection, Plan, Result
lazy from olm_upgrade.api import preview_apply
lazy from olm_upgrade.cli.plan_view import format_plan, format_plan_totals
lazy from olm_upgrade.cli.result_view import format_result, format_uninstall_result
lazy from olm_upgrade.core.redaction import mask_urls
lazy from olm_upgrade.olm_v0.workflows.result import OtherReleaseInstalled, UninstallResult


@click.command()
@options.target
@options.file
@click.option("--diff", is_flag=True, help="Show every field that changes.")
@click.option("--check", is_flag=True, help="Exit 4 if there is anything to change.")
@click.option("--out", metavar="FILE", help="Save the plan for `apply --plan`.")
@options.clusters
@report_outcome("markdown")
def plan(terminal: Terminal, flags: Flags, file: str | None, diff: bool, check: bool, out: str | None) -> Outcome:
    """Show what `apply` would do. Writes nothing.

    VERSION is like 0.46.0 or v0.46.0, or `latest` to query the source. The default is the newest release
    known to be good.

    \b
    Examples:
      olm-upgrade plan v0.46.0 --diff
      olm-upgrade plan --out upgrade.plan
      olm-upgrade plan -f cluster.yaml --check
    """
    require_non_empty({"--file": file, "--out": out})
    clusters = ClusterRunner(terminal, flags)
    if out and clusters.is_multi_cluster:
        raise UsageError("--out saves the plan of one cluster")
    if file and out:
        raise UsageError(
            "--out cannot be used with -f, since an operator's later versions are checked only when OLM offers them"
        )
    if file:
        return cluster_file.run_plan_file_command(clusters, flags, file, diff, check)
    target = flags.target
    return clusters.run_read_command(
        lambda connection: _build_plan_outcome(olm_upgrade.plan(target, connection, out=out), diff, check)
    )


@click.command()
@options.target
@options.file
@click.option("--plan", "saved_plan", metavar="FILE", help="Execute a plan saved by `plan --out`.")
@options.yes
@click.option("--if-absent", is_flag=True, help="Leave any complete OLM as it is, and exit 0.")
@click.option("--no-upgrade", is_flag=True, help="Install or finish this version, but refuse if another is installed.")
@options.no_wait
@click.option("--wait-for-catalog", is_flag=True, help="Also wait until the default catalog lists its packages.")
@click.option("--no-rollback", is_flag=True, help="Leave a failed upgrade as it is.")
@options.clusters
@report_outcome()
def apply(
    terminal: Terminal,
    flags: Flags,
    file: str | None,
    saved_plan: str | None,
    if_absent: bool,
    no_upgrade: bool,
    wait_for_catalog: bool,
    no_rollback: bool,
) -> Outcome:
    """Install or upgrade OLM, or apply a cluster file, and wait until it is healthy.

    Your own changes to OLM's objects are kept. If the run is interrupted, the same command resumes it.

    \b
    Examples:
      olm-upgrade apply v0.46.0
      olm-upgrade apply -f cluster.yaml
      olm-upgrade apply --if-absent --yes --wait-for-catalog
      olm-upgrade apply v0.46.0 --source ./mirror --image-mirror quay.io=registry.example.com
    """

    require_non_empty({"--file": file, "--plan": saved_plan})
    clusters = ClusterRunner(terminal, flags)
    if file and (saved_plan or no_upgrade or wait_for_catalog):
        raise UsageError("-f cannot be used with --plan, --no-upgrade or --wait-for-catalog")
    if file:
        return cluster_file.run_apply_file_command(clusters, flags, file, rollback=not no_rollback, if_absent=if_absent)
    target = flags.target
    if saved_plan and clusters.is_multi_cluster:
        raise UsageError("a saved plan is for one cluster")

    def apply_to_cluster(connection: Connection, confirm: Callable[[Plan], bool] | None) -> Outcome:
        try:
            result = olm_upgrade.apply(
                target,
                connection,
                saved_plan=saved_plan,
                confirm=confirm,
                wait=flags.wait,
                rollback=not no_rollback,
                if_absent=if_absent,
                upgrade=not no_upgrade,
                wait_for_catalog=wait_for_catalog,
            )
        except OtherReleaseInstalled as error:
            retry_command = _format_command_without("--no-upgrade", "--yes", "-y")
            error.hint = (
                f"To downgrade it: {retry_command} --allow-downgrade"
                if error.is_newer
                else f"To upgrade it: {retry_command}"
            )
            raise
        return _build_result_outcome(result)

    def preview_plan(connection: Connection) -> Plan | None:
        return preview_apply(
            target, connection, wait=flags.wait, rollback=not no_rollback, if_absent=if_absent, upgrade=not no_upgrade
        )

    return clusters.run_write_command(apply_to_cluster, preview_plan, format_plan)


@click.command()
@options.decisions
@options.yes
@options.no_wait
@options.cluster
@report_outcome()
def rollback(terminal: Terminal, flags: Flags) -> Outcome:
    """Roll back to the release before the last upgrade.

    It needs no download, keeps your changes and the newer CRDs, and does nothing when repeated.

    \b
    Example:
      olm-upgrade history && olm-upgrade rollback
    """

    def confirm_rollback(plan: Plan) -> bool:
        return terminal.confirm(
            format_plan(plan), f"Roll {plan.cluster.context} ({plan.cluster.server}) back?", flags.yes
        )

    return _build_result_outcome(
        olm_upgrade.rollback(flags.target, flags.connection, confirm=confirm_rollback, wait=flags.wait)
    )


@click.command()
@click.option("--delete-crds", is_flag=True, help="Also remove every operator, the CRDs and the empty namespaces.")
@options.source
@options.from_version
@options.skip_check
@options.dry_run
@options.yes
@options.cluster
@report_outcome()
def uninstall(terminal: Terminal, flags: Flags, delete_crds: bool) -> Outcome:
    """Remove OLM. By default, the operators stay and keep running.

    \b
    Example:
      olm-upgrade uninstall --delete-crds --dry-run
    """

    def confirm_uninstall(result: UninstallResult) -> bool:
        return terminal.confirm(format_plan(result.plan), f"Remove these from {result.cluster.context}?", flags.yes)

    result = olm_upgrade.uninstall(
        flags.target, flags.connection, delete_crds=delete_crds, dry_run=flags.dry_run, confirm=confirm_uninstall
    )
    if flags.dry_run and result.plan.may_write:
        return Outcome(result.to_dict, lambda: format_plan(result.plan))
    return Outcome(result.to_dict, lambda: format_uninstall_result(result))


def _build_plan_outcome(olm_plan: Plan, diff: bool, check: bool) -> Outcome:

    error = olm_upgrade.PlanRefused(olm_plan) if olm_plan.refused else None
    exit_code = Refused.exit_code if error else CHANGES_FOUND if check and olm_plan.has_changes else 0
    summary = error.message if error else format_plan_totals(olm_plan).partition(";")[0]
    return Outcome(lambda: olm_plan.to_dict(diff), lambda: format_plan(olm_plan, diff), exit_code, error, summary)


def _format_command_without(*flags: str) -> str:

    program = "olm-upgrade" if shutil.which("olm-upgrade") or sys.argv[0].endswith(".py") else sys.argv[0]
    return shlex.join([program, *(mask_urls(argument) for argument in sys.argv[1:] if argument not in flags)])


def _build_result_outcome(result: Result) -> Outcome:

    lines = list(format_result(result))
    return Outcome(
        result.to_dict,
        lambda: lines,
        summary=lines[0].text.partition(" on ")[0],
        changed=result.changed,
        has_warnings=bool(result.broken_operators),
    )


COMMANDS = (plan, apply, rollback, uninstall, cluster_file.export)
