"""Format the plan and the result of a cluster file as text."""

from collections.abc import Iterator

from olm_upgrade.cli.operators_view import format_operators_plan, format_operators_result
from olm_upgrade.cli.plan_view import format_cluster_suffix, format_plan, format_plan_title
from olm_upgrade.cli.result_view import format_result
from olm_upgrade.cli.terminal import Line
from olm_upgrade.cluster_file.file_reconciler import FilePlan, FileResult
from olm_upgrade.cluster_file.image_prepull import describe_prepull_pod
from olm_upgrade.manifests.summaries import format_count
from olm_upgrade.olm_v0.planning.plan import Plan


def format_file_plan(plan: FilePlan, with_fields: bool = False) -> Iterator[Line]:
    if plan.olm and _is_clean_plan(plan.olm):
        yield Line(f"{format_plan_title(plan.olm)}: nothing to change")
    elif plan.olm:
        yield from format_plan(plan.olm, with_fields)
    else:
        yield Line(f"Catalogs and operators {format_cluster_suffix(plan.cluster)}; OLM is left as it is")
    if plan.operators:
        yield from (Line(), *format_operators_plan(plan.operators))
    if plan.prepull_pod:
        yield Line(f"i {describe_prepull_pod(plan.prepull_pod)}")
    if plan.undeclared:
        yield from (Line(), *_format_undeclared_changes(plan))


def format_file_result(result: FileResult) -> Iterator[Line]:
    cluster_suffix, operators = format_cluster_suffix(result.plan.cluster), result.operators
    if not result.changed and not (operators and operators.failed):
        subject = "apart from the changes below, everything" if result.plan.undeclared else "everything"
        yield Line(f"Nothing to change: {subject} is as the file says {cluster_suffix}", "green")
    elif result.olm and result.olm.changed:
        yield from format_result(result.olm)
    if operators and (operators.changed or operators.failed):
        if not operators.failed:
            yield Line(f"The catalogs and operators are as the file says {cluster_suffix}", "green")
        yield from format_operators_result(operators)
    yield from _format_undeclared_changes(result.plan)


def summarize_file_plan(plan: FilePlan) -> str:
    parts = [f"{format_count(len(plan.olm.writes), 'change')} to OLM"] if plan.olm and plan.olm.has_changes else []
    if plan.operators and plan.operators.has_changes:
        step_count = len(plan.operators.catalog_steps) + sum(
            len(namespace.steps) for namespace in plan.operators.namespaces
        )
        parts.append(f"{format_count(step_count, 'step')} for catalogs and operators")
    if plan.undeclared:
        parts.append(f"{format_count(len(plan.undeclared), 'object')} with undeclared changes")
    return ", ".join(parts) or "as the file says"


def _is_clean_plan(plan: Plan) -> bool:
    has_warnings = any(finding.severity != "note" for finding in plan.findings)
    return not (plan.may_write or plan.refused or plan.health_error or has_warnings)


def _format_undeclared_changes(plan: FilePlan) -> Iterator[Line]:
    if plan.undeclared:
        yield Line("! These local changes to OLM are kept, but the file does not declare them:", "yellow")
        yield from (Line(f"    {ref}: {', '.join(changes)}") for ref, changes in plan.undeclared.items())
        yield Line(
            "    Next step: To declare them, copy the `olm:` section that `olm-upgrade export` prints into the file."
        )
