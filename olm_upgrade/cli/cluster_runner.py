"""Run a command on each cluster that `--context` selects, and merge the outcomes into one table or JSON document."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from olm_upgrade.cli.error_boundary import Outcome, build_error_outcome
from olm_upgrade.cli.flags import Flags
from olm_upgrade.cli.hint_view import format_hint
from olm_upgrade.cli.line_wrap import shorten_text
from olm_upgrade.cli.terminal import Line, Terminal, format_table
from olm_upgrade.core.errors import CHANGES_FOUND, OlmUpgradeError, Refused
lazy from olm_upgrade import Connection, FilePlan, Plan
lazy from olm_upgrade.olm_v0.workflows.multi_cluster import get_most_severe_exit_code, run_on_clusters, select_contexts

_READ_CONCURRENCY = 8
_OUTCOME_BY_EXIT_CODE = {0: "ok", CHANGES_FOUND: "changes", Refused.exit_code: "refused"}


class ClusterRunner:
    def __init__(self, terminal: Terminal, flags: Flags) -> None:

        self._terminal, self._parallel, self._yes = terminal, flags.parallel, flags.yes
        self.is_multi_cluster = terminal.has_context_prefix = flags.is_multi_cluster
        self.connection = flags.build_connection(None) if self.is_multi_cluster else flags.connection
        self._contexts = select_contexts(self.connection, flags.contexts) if self.is_multi_cluster else []

    def run_read_command(self, run_command: Callable[[Connection], Outcome], show_details: bool = True) -> Outcome:
        if not self.is_multi_cluster:
            return run_command(self.connection)
        return self._merge_outcomes(
            self._run_on_clusters(run_command, self._parallel or _READ_CONCURRENCY), show_details
        )

    def run_write_command[AnyPlan: (Plan, FilePlan)](
        self,
        run_command: Callable[[Connection, Callable[[AnyPlan], bool]], Outcome],
        preview: Callable[[Connection], AnyPlan | None],
        render_plan: Callable[[AnyPlan], Iterable[Line]],
    ) -> Outcome:
        """Call `run_command` on each cluster, with a single confirmation prompt for all of them.

        With several clusters, `preview` supplies the plans to confirm, and the first cluster runs alone as a canary.
        """
        yes = self._yes

        def prompt_user(plan: AnyPlan) -> bool:
            question = f"Apply this to {plan.cluster.context} ({plan.cluster.server})?"
            return self._terminal.confirm(render_plan(plan), question, yes)

        if not self.is_multi_cluster:
            return run_command(self.connection, prompt_user)
        previewed_plans: dict[str | None, AnyPlan] = {}

        def preview_cluster(connection: Connection) -> Outcome:
            plan = preview(connection)
            if plan is None:
                return Outcome(dict, lambda: [Line(f"{connection.context}: OLM is installed, and stays unchanged")])
            previewed_plans[connection.context] = plan
            return Outcome(plan.to_dict, lambda: render_plan(plan))

        def confirm_plan(plan: AnyPlan) -> bool:
            context = plan.cluster.context
            if yes:
                self._terminal.print_lines(
                    [Line(f"[{context}] {text}", color) for text, color in render_plan(plan)], err=True
                )
            elif not (context in previewed_plans and plan.does_the_same_as(previewed_plans[context])):
                raise Refused("its plan is no longer the one that was confirmed", "Run the command again.")
            return True

        canary, parallel = self._contexts[0], self._parallel or 1
        order_description = (
            f"{canary} goes first, alone, as the canary; then {len(self._contexts) - 1} more, {parallel} at a time"
        )
        previews: dict[str, Outcome] = {} if yes else self._run_on_clusters(preview_cluster, _READ_CONCURRENCY)
        if not self._terminal.confirm(
            [*_format_details(previews, True), Line(f"{order_description}. A failure stops new starts.")],
            f"Apply, starting with {canary}?",
            yes,
        ):
            raise Refused("not confirmed; nothing was changed")
        return self._merge_outcomes(
            self._run_on_clusters(
                lambda connection: run_command(connection, confirm_plan), parallel, stop_on_failure=True
            ),
            False,
        )

    def _run_on_clusters(
        self, run_command: Callable[[Connection], Outcome], parallel: int, stop_on_failure: bool = False
    ) -> dict[str, Outcome]:

        def run_catching_errors(connection: Connection) -> Outcome:
            try:
                return run_command(connection)
            except OlmUpgradeError as error:
                return build_error_outcome(error)

        return run_on_clusters(
            self.connection,
            self._contexts,
            run_catching_errors,
            parallel,
            (lambda outcome: bool(outcome.exit_code)) if stop_on_failure else None,
        )

    def _merge_outcomes(self, outcomes: dict[str, Outcome], show_details: bool) -> Outcome:

        def build_entry(context: str) -> dict[str, Any]:
            outcome = outcomes.get(context)
            return {
                "context": context,
                "outcome": _OUTCOME_BY_EXIT_CODE.get(outcome.exit_code, "failed") if outcome else "not started",
                "changed": bool(outcome and outcome.changed),
                "exitCode": outcome.exit_code if outcome else None,
                "summary": outcome.summary.partition("\n")[0] if outcome else "",
            }

        entries = list(map(build_entry, self._contexts))
        rows = [
            (
                entry["context"],
                entry["outcome"],
                "yes" if entry["changed"] else "no",
                shorten_text(entry["summary"], 120),
            )
            for entry in entries
        ]
        exit_codes = [outcome.exit_code for outcome in outcomes.values()]
        interrupted = len(outcomes) < len(entries) and not any(exit_codes)
        return Outcome(
            lambda: {
                "clusters": [
                    entry | {"result": outcome.document() if (outcome := outcomes.get(entry["context"])) else None}
                    for entry in entries
                ]
            },
            lambda: [
                *_format_details(outcomes, show_details),
                *format_table(("CONTEXT", "RESULT", "CHANGED", "DETAIL"), rows),
            ],
            OlmUpgradeError.exit_code if interrupted else get_most_severe_exit_code(exit_codes),
        )


def _format_details(outcomes: dict[str, Outcome], show_details: bool) -> Iterator[Line]:
    for context, outcome in outcomes.items():
        lines = list(outcome.lines())
        if outcome.error:
            lines += [
                Line(f"x {context}: {outcome.error.message}", "red"),
                *format_hint(outcome.error.hint, "    "),
            ]
        if show_details or outcome.exit_code or outcome.has_warnings:
            yield from (*lines, Line())
