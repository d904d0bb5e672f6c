"""The read-only commands: status, versions and history."""

import click
lazy import msgspec

import olm_upgrade
from olm_upgrade.cli import options
from olm_upgrade.cli.cluster_runner import ClusterRunner
from olm_upgrade.cli.error_boundary import Outcome, report_outcome
from olm_upgrade.cli.flags import Flags
from olm_upgrade.cli.line_wrap import shorten_text
from olm_upgrade.cli.terminal import Line, Terminal, format_table
lazy from olm_upgrade.cli.result_view import format_state, format_status
lazy from olm_upgrade.olm_v0.installation.record_schema import StoredRun
lazy from olm_upgrade.olm_v0.workflows.versions import list_versions


@click.command()
@click.option("--wait", is_flag=True, help="Wait until OLM is healthy, within --timeout.")
@click.option(
    "--catalog", "catalogs", metavar="NS/NAME", multiple=True, help="With --wait: also wait for this catalog."
)
@click.option("--package", "packages", metavar="NAME", multiple=True, help="With --wait: also wait for this package.")
@options.clusters
@report_outcome()
def status(
    terminal: Terminal, flags: Flags, wait: bool, catalogs: tuple[str, ...], packages: tuple[str, ...]
) -> Outcome:
    """Report whether OLM is absent, healthy, unhealthy or half upgraded. Exits 0 only if healthy.

    \b
    Examples:
      olm-upgrade status -o json
      olm-upgrade status --wait --catalog olm/operatorhubio-catalog --package etcd
    """

    def check_cluster(connection: olm_upgrade.Connection) -> Outcome:
        olm_status = olm_upgrade.status(connection, wait=wait, catalogs=catalogs, packages=packages)
        upgrade_notice = olm_status.upgrade_available and "upgrade available"
        summary = ", ".join(filter(None, (format_state(olm_status), olm_status.version, upgrade_notice)))
        return Outcome(
            olm_status.to_dict, lambda: format_status(olm_status), int(olm_status.state != "healthy"), summary=summary
        )

    return ClusterRunner(terminal, flags).run_read_command(check_cluster, show_details=False)


@click.command()
@options.source
@report_outcome()
def versions(terminal: Terminal, flags: Flags) -> Outcome:
    """List OLM's releases, and their known defects. Needs no cluster.

    With a custom source, it lists the releases in that source.

    \b
    Example:
      olm-upgrade versions --source ./mirror
    """

    releases = list_versions(flags.source)
    rows = [
        (release["version"], release["date"], release["verdict"], "; ".join(release["defects"])) for release in releases
    ]
    return Outcome(
        lambda: {"versions": releases}, lambda: format_table(("VERSION", "DATE", "VERDICT", "KNOWN DEFECTS"), rows)
    )


@click.command()
@options.cluster
@report_outcome()
def history(terminal: Terminal, flags: Flags) -> Outcome:
    """List the runs that changed this cluster, oldest first.

    \b
    Example:
      olm-upgrade history -o json
    """
    runs = olm_upgrade.history(flags.connection)
    rows = [
        (run.started, run.action, run.before, run.target, run.outcome, run.by, shorten_text(run.message, 100))
        for run in runs
    ]
    lines = (
        format_table(("STARTED", "ACTION", "FROM", "TO", "OUTCOME", "BY", "CAUSE"), rows)
        if runs
        else [Line("No runs are recorded")]
    )
    return Outcome(lambda: {"runs": msgspec.to_builtins(list(map(StoredRun.from_run, runs)))}, lambda: lines)


COMMANDS = (status, versions, history)
