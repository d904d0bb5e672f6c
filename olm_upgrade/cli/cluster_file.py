"""`plan -f`, `apply -f` and `export`."""

from collections.abc import Callable

import click

import olm_upgrade
from olm_upgrade.cli import options
from olm_upgrade.cli.cluster_runner import ClusterRunner
from olm_upgrade.cli.error_boundary import Outcome, build_error_outcome, report_outcome
from olm_upgrade.cli.flags import Flags
from olm_upgrade.cli.terminal import Line, Terminal, VerbatimLine
from olm_upgrade.core.errors import CHANGES_FOUND, Refused
lazy from olm_upgrade import Connection, FilePlan, FileResult
lazy from olm_upgrade.cli.cluster_file_view import format_file_plan, format_file_result, summarize_file_plan
lazy from olm_upgrade.cluster_file.file_reconciler import FileFailed, FileRefused
lazy from olm_upgrade.core.documents import parse_documents


def run_plan_file_command(clusters: ClusterRunner, flags: Flags, path: str, diff: bool, check: bool) -> Outcome:

    def plan_cluster(connection: Connection) -> Outcome:
        file_plan = olm_upgrade.plan_file(path, connection, decisions=flags.target)
        error = FileRefused(file_plan) if file_plan.refused else None
        return Outcome(
            document=lambda: file_plan.to_dict(diff),
            lines=lambda: format_file_plan(file_plan, diff),
            exit_code=Refused.exit_code if error else CHANGES_FOUND if check and file_plan.has_drifted else 0,
            error=error,
            summary=error.message if error else summarize_file_plan(file_plan),
        )

    return clusters.run_read_command(plan_cluster)


def run_apply_file_command(
    clusters: ClusterRunner, flags: Flags, path: str, rollback: bool, if_absent: bool
) -> Outcome:

    def apply_to_cluster(connection: Connection, confirm: Callable[[FilePlan], bool]) -> Outcome:
        try:
            result = olm_upgrade.apply_file(
                path,
                connection,
                decisions=flags.target,
                confirm=confirm,
                wait=flags.wait,
                rollback=rollback,
                if_absent=if_absent,
            )
        except FileRefused as refusal:
            plan, error_outcome = refusal.plan, build_error_outcome(refusal)
            document = error_outcome.document() | {"plan": plan.to_dict()}
            return error_outcome._replace(document=lambda: document, lines=lambda: format_file_plan(plan))
        except FileFailed as error:
            failure_outcome, result_outcome = build_error_outcome(error), _build_result_outcome(error.result)
            document = failure_outcome.document() | result_outcome.document()
            return failure_outcome._replace(
                document=lambda: document, lines=result_outcome.lines, changed=result_outcome.changed
            )
        return _build_result_outcome(result)

    def preview_plan(connection: Connection) -> FilePlan:
        return olm_upgrade.plan_file(
            path, connection, decisions=flags.target, wait=flags.wait, rollback=rollback, if_absent=if_absent
        )

    return clusters.run_write_command(apply_to_cluster, preview_plan, format_file_plan)


@click.command()
@options.source
@options.from_version
@options.cluster
@report_outcome()
def export(terminal: Terminal, flags: Flags) -> Outcome:
    """Print the cluster file for this cluster: OLM with your changes as patches, the catalogs and the operators.

    \b
    Example:
      olm-upgrade export > cluster.yaml
    """

    exported = olm_upgrade.export(flags.connection, decisions=flags.target)
    terminal.print_lines([Line(f"! {warning}", "yellow") for warning in exported.warnings], err=True)
    return Outcome(
        document=lambda: {
            "file": parse_documents(exported.text.encode(), "the export")[0],
            "warnings": exported.warnings,
        },
        lines=lambda: map(VerbatimLine, exported.text.splitlines()),
    )


def _build_result_outcome(result: FileResult) -> Outcome:

    return Outcome(
        document=result.to_dict,
        lines=lambda: format_file_result(result),
        summary="as the file says" if result.changed else "nothing to change",
        changed=result.changed,
        has_warnings=bool(result.plan.undeclared or (result.olm and result.olm.broken_operators)),
    )
