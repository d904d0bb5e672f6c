"""The read-only commands of `olm-upgrade operators`."""

from collections.abc import Callable

import click

from olm_upgrade.cli import options
from olm_upgrade.cli.cluster_runner import ClusterRunner
from olm_upgrade.cli.error_boundary import Outcome, report_outcome
from olm_upgrade.cli.flags import Flags
from olm_upgrade.cli.terminal import Line, Terminal
from olm_upgrade.core.errors import OlmUpgradeError, Refused, UsageError
lazy from olm_upgrade.cli.operators_view import (
    format_explanations,
    format_operator_list,
    format_upgrade_diffs,
    format_version_list,
)
lazy from olm_upgrade.core.inputs import Connection
lazy from olm_upgrade.manifests.summaries import format_count
lazy from olm_upgrade.operators.commands import Operators

namespace = options.declare_shared_option("-n", "--namespace", metavar="NAMESPACE", help="[default: the context's]")
_scope_options = options.combine_decorators(
    namespace, click.option("-A", "--all-namespaces", is_flag=True, help="In every namespace."), options.clusters
)


@click.command("list")
@click.option("--outdated", is_flag=True, help="Only those that have a newer version in any channel, or may have one.")
@_scope_options
@report_outcome()
def list_operators(terminal: Terminal, flags: Flags, all_namespaces: bool, outdated: bool) -> Outcome:
    """List operators: their versions, channels, health, and what each waits on."""

    def list_cluster(api: Operators) -> Outcome:
        all_rows = api.rows(all_namespaces=all_namespaces)
        outdated_rows = [row for row in all_rows if row.outdated]
        selected_rows = [row for row in all_rows if row.may_be_outdated or not outdated]
        unknown_count = sum(row.may_be_outdated and not row.outdated for row in all_rows)
        unknown_summary = f", {unknown_count} unknown" if unknown_count else ""
        return Outcome(
            lambda: {"operators": [row.to_dict() for row in selected_rows]},
            lambda: format_operator_list(selected_rows, all_namespaces, are_all_current=bool(all_rows)),
            summary=f"{format_count(len(all_rows), 'operator')}, {len(outdated_rows)} outdated{unknown_summary}",
        )

    return _run_on_clusters(terminal, flags, all_namespaces, list_cluster)


@click.command()
@click.argument("package", required=False)
@_scope_options
@report_outcome()
def explain(terminal: Terminal, flags: Flags, package: str | None, all_namespaces: bool) -> Outcome:
    """Explain why operators are or are not upgrading, and what to do first.

    Exits 1 if something is broken, or 3 if only Upgradeable=False stops an upgrade.
    """

    def explain_cluster(api: Operators) -> Outcome:
        explanations = api.explain(package, all_namespaces=all_namespaces)
        sorted_explanations = sorted(explanations, key=lambda explanation: explanation.is_only_not_upgradeable)
        problems = [problem for explanation in sorted_explanations if (problem := explanation.first_problem)]
        is_refusal = all(problem.code == "not-upgradeable" for problem in problems)
        failure_code = Refused.exit_code if is_refusal else OlmUpgradeError.exit_code
        return Outcome(
            lambda: (
                {"namespaces": [explanation.to_dict() for explanation in explanations]}
                if all_namespaces
                else explanations[0].to_dict()
            ),
            lambda: format_explanations(explanations, all_namespaces),
            exit_code=failure_code if problems else 0,
            summary=problems[0].message if problems else "nothing is broken",
        )

    return _run_on_clusters(terminal, flags, all_namespaces, explain_cluster)


@click.command()
@click.argument("package", required=False)
@_scope_options
@report_outcome("markdown")
def diff(terminal: Terminal, flags: Flags, package: str | None, all_namespaces: bool) -> Outcome:
    """Show what the offered upgrade changes: RBAC, images, CRDs, webhooks. Exits 3 if approve would refuse it."""

    terminal.markdown_title = "olm-upgrade operators diff"

    def diff_cluster(api: Operators) -> Outcome:
        reviews = api.diff(package, all_namespaces=all_namespaces)
        return Outcome(
            lambda: {"upgrades": [review.to_dict() for review in reviews]},
            lambda: format_upgrade_diffs(reviews, package),
            exit_code=Refused.exit_code if any(review.blockers for review in reviews) else 0,
            summary=f"{format_count(len(reviews), 'upgrade')} on offer",
        )

    return _run_on_clusters(terminal, flags, all_namespaces, diff_cluster)


@click.command()
@click.argument("package")
@namespace
@options.cluster
@report_outcome()
def versions(terminal: Terminal, flags: Flags, package: str) -> Outcome:
    """Show a package's channels and versions, in every catalog that the namespace can use."""

    rows = Operators(flags.connection, flags.namespace).versions(package)
    return Outcome(
        lambda: {"package": package, "versions": [row.to_dict() for row in rows]}, lambda: format_version_list(rows)
    )


def _run_on_clusters(
    terminal: Terminal, flags: Flags, all_namespaces: bool, run_command: Callable[[Operators], Outcome]
) -> Outcome:

    if all_namespaces and flags.namespace:
        raise UsageError("-A cannot be used with -n")

    def run_on_cluster(connection: Connection) -> Outcome:
        outcome = run_command(Operators(connection, flags.namespace))
        if not flags.is_multi_cluster:
            return outcome
        return outcome._replace(lines=lambda: [Line(f"On {connection.context}:", "cyan"), *outcome.lines()])

    return ClusterRunner(terminal, flags).run_read_command(run_on_cluster)


COMMANDS = [list_operators, explain, diff, versions]
