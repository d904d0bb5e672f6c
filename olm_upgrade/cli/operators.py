"""`olm-upgrade operators`: the commands that change operators. The read-only ones are in `operators_reports`."""

from collections.abc import Callable

import click

from olm_upgrade.cli import operators_reports, options
from olm_upgrade.cli.error_boundary import Outcome, build_error_outcome, report_outcome
from olm_upgrade.cli.flags import Flags
from olm_upgrade.cli.terminal import Terminal
from olm_upgrade.core.errors import UsageError
from olm_upgrade.operators.check_names import OPERATOR_CHECKS
lazy from olm_upgrade.cli.operators_view import (
    format_namespace_preview,
    format_namespace_result,
    format_refused_upgrades,
)
lazy from olm_upgrade.operators.commands import Operators
lazy from olm_upgrade.operators.explaining.results import NamespaceResult, UpgradeError

_write_options = options.combine_decorators(
    options.dry_run, options.yes, operators_reports.namespace, options.cluster, report_outcome()
)
_skip_check = click.option(
    "--skip-check",
    "skip_checks",
    type=click.Choice(OPERATOR_CHECKS),
    multiple=True,
    help="Skip a check. Repeatable.",
)
_no_rollback = click.option("--no-rollback", is_flag=True, help="Keep a failed version installed, for debugging.")


@click.group(commands=operators_reports.COMMANDS)
def operators() -> None:
    """Install, inspect, upgrade and remove the operators that OLM runs.

    \b
    Examples:
      olm-upgrade operators list -A --outdated
      olm-upgrade operators diff etcd -n operators
      olm-upgrade operators approve etcd=0.9.4 -n operators
    """


@operators.command()
@click.argument("packages", metavar="[PACKAGE[=VERSION]]...", nargs=-1)
@click.option("--to", metavar="VERSION|CSV", help="The target version, never exceeded. [default: the one offered]")
@click.option("--starting-csv", is_flag=True, help="Use each Subscription's startingCSV as the target.")
@_skip_check
@_no_rollback
@options.allow_reinstall
@_write_options
def approve(
    terminal: Terminal,
    flags: Flags,
    packages: tuple[str, ...],
    to: str | None,
    starting_csv: bool,
    skip_checks: tuple[str, ...],
    no_rollback: bool,
) -> Outcome:
    """Upgrade operators and their dependencies, and nothing else. Checks each step, and rolls back one that fails.

    \b
    Examples:
      olm-upgrade operators approve etcd -n operators
      olm-upgrade operators approve etcd=0.9.4 redis=1.2.0 -n operators --yes
      olm-upgrade operators approve --starting-csv -n operators --yes
    """
    versions = _parse_package_versions(packages, to, starting_csv)
    return _run_write_command(
        terminal,
        flags,
        lambda api: api.approve(
            versions,
            starting_csv=starting_csv,
            rollback=not no_rollback,
            allow_reinstall=flags.allow_reinstall,
            skip_checks=skip_checks,
        ),
    )


@operators.command()
@click.argument("package")
@_skip_check
@_write_options
def rollback(terminal: Terminal, flags: Flags, package: str, skip_checks: tuple[str, ...]) -> Outcome:
    """Restore the version that ran before a failed upgrade, regardless of who approved the upgrade."""
    return _run_write_command(terminal, flags, lambda api: api.rollback(package, skip_checks=skip_checks))


@operators.command()
@click.argument("package")
@click.option("--version", metavar="VERSION|CSV", help="Install and keep this version. [default: follow the channel]")
@click.option("--channel", metavar="NAME", help="[default: the package's own default]")
@click.option("--catalog", metavar="[NAMESPACE/]NAME", help="Needed only if several catalogs have the package.")
@click.option("--watch", metavar="NAMESPACE", multiple=True, help="A namespace to watch; '*' for all. Repeatable.")
@_skip_check
@_no_rollback
@options.allow_reinstall
@_write_options
def install(
    terminal: Terminal,
    flags: Flags,
    package: str,
    version: str | None,
    channel: str | None,
    catalog: str | None,
    watch: tuple[str, ...],
    skip_checks: tuple[str, ...],
    no_rollback: bool,
) -> Outcome:
    """Install an operator, with its namespace and OperatorGroup, as a cluster file with one entry would.

    \b
    Example:
      olm-upgrade operators install etcd --version 0.9.4 -n db
    """
    return _run_write_command(
        terminal,
        flags,
        lambda api: api.install(
            package,
            version,
            channel=channel,
            catalog=catalog,
            watch=watch or None,
            rollback=not no_rollback,
            allow_reinstall=flags.allow_reinstall,
            skip_checks=skip_checks,
        ),
    )


@operators.command()
@click.argument("package")
@click.option("--delete-crds", is_flag=True, help="Also delete its CRDs, and with them all their custom resources.")
@_write_options
def uninstall(terminal: Terminal, flags: Flags, package: str, delete_crds: bool) -> Outcome:
    """Remove an operator and the objects that OLM created for it. Its CRDs and your objects stay."""
    return _run_write_command(terminal, flags, lambda api: api.uninstall(package, delete_crds=delete_crds))


@operators.command()
@click.argument("package", required=False)
@_write_options
def refresh(terminal: Terminal, flags: Flags, package: str | None) -> Outcome:
    """Replace stale, failed or empty InstallPlans, and retry failed unpack Jobs."""
    return _run_write_command(terminal, flags, lambda api: api.refresh(package), show_all_columns=True)


@operators.command()
@click.argument("package")
@click.argument("version", required=False)
@_skip_check
@_write_options
def pin(terminal: Terminal, flags: Flags, package: str, version: str | None, skip_checks: tuple[str, ...]) -> Outcome:
    """Pin an operator at its version, or let it upgrade as far as VERSION, without editing its Subscription.

    \b
    Example:
      olm-upgrade operators pin etcd 0.9.4 -n operators
    """
    return _run_write_command(terminal, flags, lambda api: api.pin(package, version, skip_checks=skip_checks))


@operators.command()
@click.argument("package")
@_write_options
def unpin(terminal: Terminal, flags: Flags, package: str) -> Outcome:
    """Remove an operator's pin."""
    return _run_write_command(terminal, flags, lambda api: api.unpin(package))


def _parse_package_versions(packages: tuple[str, ...], to: str | None, starting_csv: bool) -> dict[str, str | None]:
    if to is not None and (starting_csv or len(packages) != 1 or "=" in packages[0]):
        raise UsageError(
            "--to takes exactly one package, and cannot be used with --starting-csv",
            "For several, write PACKAGE=VERSION.",
        )
    versions: dict[str, str | None] = {}
    for argument in packages:
        package, separator, version = (argument if to is None else f"{argument}={to}").partition("=")
        # An empty version is probably an unset shell variable, and must not select the offered version.
        if not package or (separator and not version):
            raise UsageError(f"{argument!r} needs both a package and a version, as in etcd=0.9.4")
        if versions.setdefault(package, version or None) != (version or None):
            raise UsageError(f"{package} is named twice, with different versions")
    return versions


def _run_write_command(
    terminal: Terminal,
    flags: Flags,
    run_command: Callable[[Operators], NamespaceResult],
    show_all_columns: bool = False,
) -> Outcome:

    def confirm_preview(preview: NamespaceResult) -> bool:
        return terminal.confirm(format_namespace_preview(preview), f"Do this on {preview.context}?", flags.yes)

    try:
        result = run_command(Operators(flags.connection, flags.namespace, confirm_preview, flags.dry_run))
    except UpgradeError as error:
        error_outcome, partial_result = build_error_outcome(error), error.result
        return error_outcome._replace(
            document=lambda: error_outcome.document() | partial_result.to_dict(),
            lines=lambda: format_refused_upgrades(partial_result),
        )
    return Outcome(result.to_dict, lambda: format_namespace_result(result, flags.dry_run, show_all_columns))
