"""Format operator reports, plans and results as text."""

from collections.abc import Callable, Iterator, Sequence

from olm_upgrade.cli.terminal import Line, format_table
from olm_upgrade.manifests.summaries import format_count
from olm_upgrade.operators.decisions.reviews import Review
from olm_upgrade.operators.declared import OperatorsPlan, OperatorsResult
from olm_upgrade.operators.explaining.causes import Cause
from olm_upgrade.operators.explaining.previews import format_review_lines, format_review_title
from olm_upgrade.operators.explaining.reports import Explanation, OperatorRow
from olm_upgrade.operators.explaining.results import NamespaceResult
from olm_upgrade.operators.explaining.version_rows import VersionRow

_COLORS = {"+": "green", "!": "yellow", "x": "red"}
_COLUMNS: dict[str, Callable[[OperatorRow], object]] = {
    "NAMESPACE": lambda row: row.namespace,
    "PACKAGE": lambda row: row.package,
    "INSTALLED": lambda row: row.installed,
    "OFFERED": lambda row: row.offered,
    "NEWEST": lambda row: row.newest,
    "HEALTH": lambda row: row.health + (", deprecated" if row.deprecations else ""),
    "CHANNEL": lambda row: row.channel,
    "NEWER CHANNELS": lambda row: ",".join(row.newer_channels),
    "CATALOG": lambda row: row.catalog,
    "APPROVAL": lambda row: row.approval,
    "IN EFFECT": lambda row: row.effective_approval,
    "PIN": lambda row: row.pin,
    "WAITS ON": lambda row: row.waits_on,
}
_OPTIONAL_COLUMNS = ("NEWER CHANNELS", "PIN")
# Right after a run, OLM has not resolved the next upgrade yet, so the columns that describe it would be stale.
_RESULT_COLUMNS = ("NAMESPACE", "PACKAGE", "INSTALLED", "NEWEST", "HEALTH", "PIN")


def format_operator_list(rows: list[OperatorRow], all_namespaces: bool, are_all_current: bool) -> list[Line]:
    if rows:
        notices = [Line(f"! {row.namespace}: {notice}", "yellow") for row in rows for notice in row.deprecations]
        notices += [
            Line(f"! {row.namespace}: cannot determine whether {row.package} is outdated: {error}", "yellow")
            for row in rows
            if (error := row.catalog_error)
        ]
        return [*_format_operator_table(rows, list(_COLUMNS)), *notices]
    if are_all_current:
        return [Line("Every operator is at its newest version")]
    return [Line("No operators found" if all_namespaces else "No operators in this namespace. Add -A to look in all.")]


def format_version_list(rows: list[VersionRow]) -> list[Line]:
    def format_remarks(row: VersionRow) -> str:
        conditions = {"installed": row.is_installed, "newest": row.is_head, "deprecated": bool(row.deprecations)}
        return ", ".join(remark for remark, applies in conditions.items() if applies)

    def format_channel(row: VersionRow) -> str:
        labels = [
            label for label, applies in (("default", row.is_default_channel), ("followed", row.is_followed)) if applies
        ]
        return f"{row.channel} ({', '.join(labels)})" if labels else row.channel

    cells = [(row.catalog, format_channel(row), row.version, row.csv, format_remarks(row)) for row in rows]
    notices = dict.fromkeys(notice for row in rows for notice in row.deprecations)
    return [
        *format_table(("CATALOG", "CHANNEL", "VERSION", "CSV", "REMARKS"), cells),
        *(Line(f"! {notice}", "yellow") for notice in notices),
    ]


def format_explanations(explanations: list[Explanation], all_namespaces: bool) -> Iterator[Line]:
    sections = [
        section
        for explanation in sorted(explanations, key=lambda explanation: explanation.first_problem is None)
        for section in _format_sections(explanation, all_namespaces)
    ]
    if not sections:
        message = (
            "No namespace has Subscriptions."
            if all_namespaces
            else f"{explanations[0].namespace} has no Subscriptions."
        )
        yield Line(message if all_namespaces else f"{message} Choose the namespace with -n, or all with -A.")
    for index, lines in enumerate(sections):
        if index:
            yield Line()
        yield from lines


def format_upgrade_diffs(reviews: Sequence[Review], package: str | None) -> Iterator[Line]:
    if not reviews:
        subject = f" for {package}" if package else ""
        yield Line(f"OLM offers no upgrade{subject}. `olm-upgrade operators explain` says why.")
    for index, review in enumerate(reviews):
        if index:
            yield Line()
        yield from _format_review(review, show_details=True)


def format_namespace_preview(preview: NamespaceResult) -> Iterator[Line]:
    for review in preview.reviews:
        yield from (*_format_review(review, show_details=False), Line())
    yield Line(f"In {preview.namespace} on {preview.context}:")
    yield from (Line(f"  {step}") for step in preview.steps)
    yield from (Line(f"! {warning}", "yellow") for warning in preview.warnings)


def format_namespace_result(result: NamespaceResult, dry_run: bool, show_all_columns: bool) -> Iterator[Line]:
    if dry_run and result.steps:
        yield from (*format_namespace_preview(result), Line("Dry run: nothing was changed"))
        return
    yield Line("Done" if result.changed else "Nothing to do", "green")
    if result.operators:
        yield from _format_operator_table(result.operators, list(_COLUMNS) if show_all_columns else _RESULT_COLUMNS)


def format_refused_upgrades(result: NamespaceResult) -> Iterator[Line]:
    """Yield the changes of each refused upgrade, without its blockers, which the error message reports."""
    for review in result.reviews:
        if review.blockers and not result.steps:  # With steps, the preview already printed it.
            yield from (line for line in _format_review(review, show_details=False) if line.color != _COLORS["x"])


def format_operators_plan(plan: OperatorsPlan) -> Iterator[Line]:
    if plan.catalog_steps:
        yield Line("Catalogs:")
        yield from (Line(f"  {step}") for step in plan.catalog_steps)
    for namespace in plan.namespaces:
        if namespace.steps:
            yield Line(f"Operators in {namespace.name}:")
            yield from (Line(f"  {step}") for step in namespace.steps)
        yield from (Line(f"! {namespace.name}: {warning}", "yellow") for warning in namespace.warnings)
        for review in namespace.reviews:
            yield from (line for line in _format_review(review, show_details=False) if line.color != _COLORS["x"])
    for problem in plan.problems:
        yield Line(f"x {problem}", "red")
        yield from (Line(f"    {line}") for line in problem.hint.splitlines())
    if any(
        change.target_bundle is None or change.declared.version
        for namespace_plan in plan.namespaces
        for change in namespace_plan.changes
    ):
        yield Line(
            "i Each version is checked when OLM offers it. Its dependencies are included, and the namespace's other"
            " operators are temporarily pinned."
        )
    if not (plan.has_changes or plan.refused):
        counts = {
            "catalog": len(plan.declared_catalogs),
            "operator": sum(len(namespace_plan.declared) for namespace_plan in plan.namespaces),
        }
        subjects = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
        yield Line(f"Nothing to change: {subjects} {'is' if sum(counts.values()) == 1 else 'are'} as the file says")


def format_operators_result(result: OperatorsResult) -> Iterator[Line]:
    """Yield the operator table and a line for each failure. The error messages are in `result.error`."""
    if rows := [row for namespace in result.namespaces for row in namespace.operators]:
        yield from _format_operator_table(rows, _RESULT_COLUMNS)
    yield from (Line(f"x {scope}: failed", "red") for scope, _ in result.errors)


def _format_operator_table(rows: list[OperatorRow], columns: Sequence[str]) -> list[Line]:
    visible_columns = [
        column for column in columns if column not in _OPTIONAL_COLUMNS or any(map(_COLUMNS[column], rows))
    ]
    return format_table(visible_columns, ([_COLUMNS[column](row) for column in visible_columns] for row in rows))


def _format_review(review: Review, show_details: bool) -> Iterator[Line]:
    yield Line(f"{format_review_title(review)} in {review.namespace}", "cyan")
    yield from (
        Line(f"{symbol} {text}", _COLORS.get(symbol)) for symbol, text in format_review_lines(review, show_details)
    )


def _format_sections(explanation: Explanation, show_namespace: bool) -> Iterator[list[Line]]:
    """Yield a section per namespace or operator with causes. If any is broken, only the first problem has commands."""
    first_problem, namespace_suffix = (
        explanation.first_problem,
        f" in {explanation.namespace}" if show_namespace else "",
    )
    titled_causes = [(f"Namespace {explanation.namespace}", explanation.causes)]
    titled_causes += [
        (f"{row.package} {row.installed or '(not installed)'}{namespace_suffix}", causes)
        for row, causes in explanation.operators
    ]
    for title, causes in titled_causes:
        if causes:
            yield [Line(title, "cyan"), *_format_causes(causes, first_problem)]


def _format_causes(causes: list[Cause], first_problem: Cause | None) -> Iterator[Line]:
    """Yield each cause's message, with the commands of `first_problem`, or of every cause if that is None.

    A command that fixes several causes is printed once, after the last of them.
    """
    for index, cause in enumerate(causes):
        yield Line(f"  {cause.message}", "red" if cause.is_broken else "yellow" if cause.brief else None)
        if cause is first_problem and cause.fixes:
            yield from (Line("  First step:"), Line(f"    $ {cause.fixes[0]}"))
            yield from (Line(f"    or $ {fix}") for fix in cause.fixes[1:])
        elif first_problem is None:
            later_fixes = {
                fix for later_cause in causes[index + 1 :] for fix in later_cause.fixes if len(cause.fixes) == 1
            }
            if fixes := [fix for fix in cause.fixes if fix not in later_fixes]:
                yield from (Line("  Next step:"), *(Line(f"    $ {fix}") for fix in fixes))
