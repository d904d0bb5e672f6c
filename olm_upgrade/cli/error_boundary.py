"""The error boundary of every command: print its result, or its error and hint, and set the exit code."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import click

from olm_upgrade.cli.flags import Flags
from olm_upgrade.cli.hint_view import format_hint
from olm_upgrade.cli.terminal import Line, Terminal
from olm_upgrade.core.errors import OlmUpgradeError, Stopped
lazy from olm_upgrade.cli.plan_view import format_plan
lazy from olm_upgrade.olm_v0.planning.plan import describe_ref
lazy from olm_upgrade.olm_v0.workflows.result import PlanRefused, RunFailed

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Outcome(NamedTuple):
    """A command's result. `document` builds its JSON output, and `lines` its text output."""

    document: Callable[[], dict[str, Any]]
    lines: Callable[[], Iterable[Line]]
    exit_code: int = 0
    error: OlmUpgradeError | None = None
    summary: str = ""  # The DETAIL column of the multi-cluster table.
    changed: bool = False
    has_warnings: bool = False  # If True, a multi-cluster run prints `lines` even on success.


def build_error_outcome(error: OlmUpgradeError) -> Outcome:

    document: dict[str, Any] = {"error": {"message": error.message, "hint": error.hint, "exitCode": error.exit_code}}
    if isinstance(error, PlanRefused | RunFailed):
        document["plan"] = error.plan.to_dict()
    if isinstance(error, RunFailed):
        document |= {"written": list(map(describe_ref, error.written)), "rolledBack": error.rolled_back}
    lines = list(format_plan(error.plan)) if isinstance(error, PlanRefused) else []
    changed = isinstance(error, RunFailed) and bool(error.written)
    summary = ("rolled back: " if document.get("rolledBack") else "") + error.message
    return Outcome(lambda: document, lambda: lines, error.exit_code, error, summary, changed)


def report_outcome(*formats: str) -> Decorator:
    """Return a decorator that adds -o and -v, passes a Terminal and Flags to the command, and prints its Outcome.

    `formats` are the values that -o accepts besides text and json.
    """

    def decorate_command(command: Callable[..., Outcome]) -> Callable[..., None]:
        @click.option(
            "-o",
            "--output",
            type=click.Choice(["text", "json", *formats]),
            default="text",
            help="Format of the result.",
        )
        @click.option("-v", "--verbose", is_flag=True, help="Log every request to stderr.")
        @functools.wraps(command)
        def run_command(output: str, verbose: bool, **arguments: Any) -> None:
            terminal = Terminal(output, verbose)
            flags = Flags(click.get_current_context(), terminal.report_progress)
            try:
                outcome = command(terminal, flags, **arguments)
            except OlmUpgradeError as error:
                outcome = build_error_outcome(error)
            except KeyboardInterrupt, click.Abort:
                outcome = build_error_outcome(Stopped())
            _print_outcome(terminal, outcome)
            if any(flags.cluster_flags not in text for text in terminal.suggested_commands):
                reminder = f"Add `{flags.cluster_flags}` to any command above, or it goes to your current cluster."
                terminal.print_lines([Line(reminder, "yellow")], err=True)
            stdout_error = terminal.stdout_error
            # A stdout error fails only a read-only command, whose output is its only effect.
            if (
                stdout_error
                and not isinstance(stdout_error, BrokenPipeError)
                and not (flags.is_write_command or outcome.exit_code)
            ):
                terminal.print_lines(
                    [Line(f"Error: cannot write the output: {stdout_error.strerror}", "red")], err=True
                )
                sys.exit(OlmUpgradeError.exit_code)
            sys.exit(outcome.exit_code)

        return run_command

    return decorate_command


def _print_outcome(terminal: Terminal, outcome: Outcome) -> None:
    if terminal.output_format == "json":
        terminal.print_json(outcome.document())
    elif terminal.output_format == "markdown":
        terminal.print_markdown(
            [*outcome.lines(), *([Line(), Line(f"x {outcome.error.message}")] if outcome.error else [])]
        )
    else:
        terminal.print_lines(outcome.lines())
    if error := outcome.error:
        terminal.print_lines([Line(f"Error: {error.message}", "red"), *format_hint(error.hint)], err=True)
