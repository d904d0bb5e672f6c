"""All terminal output: results go to stdout; progress, prompts and errors go to stderr."""

import os
import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, TextIO
lazy import json

import click
lazy from rich.console import Console
lazy from rich.status import Status
lazy from rich.text import Text

from olm_upgrade.cli.line_wrap import wrap_text
from olm_upgrade.core.errors import UsageError
lazy from olm_upgrade.core.progress import Event

# Control and bidirectional formatting characters. In text from the cluster, they could spoof terminal output.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WRITE_COMMAND = re.compile(
    r"kubectl (-n|annotate|apply|create|delete|edit|label|patch|rollout|scale|set) "
    r"|olm-upgrade (apply|rollback|uninstall|operators)\b"
)
# GitHub Actions runs `::name::` at the start of a line, after any whitespace. It and Azure Pipelines run `##[name]` and
# `##vso[name]` anywhere in a line. Each match ends with the character to escape.
_CI_COMMAND = re.compile(r"(?m)^\s*:(?=:.*::)|#(?=#(?i:vso)?\[)")
_DEBOUNCE_SECONDS = 2
_MARKDOWN_SYMBOLS = {"~": "!", "!": "! warning:", "x": "- stopped:"}


class Line(NamedTuple):
    text: str = ""
    color: str | None = None


class VerbatimLine(Line):
    """A line of a document, such as YAML, which wrapping or escaping would corrupt."""


def sanitize_text(text: str, width: int = 0) -> str:
    """Return `text` escaped for terminals and CI logs, and wrapped to `width` unless that is 0."""
    return _escape_ci_commands(wrap_text(_escape_control_characters(text), width))


def _escape_control_characters(text: str) -> str:
    """Escape unprintable characters, and indent continuation lines so that `text` cannot spoof an output line."""
    indent = " " * (len(text) - len(text.lstrip(" ")) + 2)
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text).replace("\n", f"\n{indent}")


def _escape_ci_commands(text: str) -> str:
    """Neutralize the CI commands in `text` with JSON Unicode escapes, which preserve a JSON document's value."""
    return _CI_COMMAND.sub(lambda match: f"{match[0][:-1]}\\u{ord(match[0][-1]):04x}", text)


def format_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> list[Line]:
    cells = [
        list(header),
        *(["-" if cell in (None, "") else " ".join(str(cell).split()) for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [Line("  ".join(map(str.ljust, row, widths, strict=True)).rstrip()) for row in cells]


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()  # None if the shell has closed it.


def _get_terminal_width(stream: TextIO) -> int:
    """Return the column count of `stream`, or 0 for a file or a pipe, whose lines stay unwrapped for grep."""
    with suppress(OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns if _is_terminal(stream) else 0
    return 0


class Terminal:
    def __init__(self, output_format: str, verbose: bool) -> None:
        self.output_format, self._verbose = output_format, verbose
        self.has_context_prefix = False
        self.markdown_title = "olm-upgrade plan"
        self._spinner: Status | None = None
        self._lock = threading.RLock()
        self.stdout_error: OSError | None = None  # The error of a failed write to stdout.
        self.suggested_commands: list[str] = []  # The printed lines that contain a write command.
        self._has_stderr_failed = False
        self._logged_wait_messages: dict[str, str] = {}  # The last logged message for each wait subject.
        self._log_timer: threading.Timer | None = None

    def print_lines(self, lines: Iterable[Line], err: bool = False) -> None:
        no_color, width = bool(os.environ.get("NO_COLOR")), _get_terminal_width(sys.stderr if err else sys.stdout)

        def format_line(line: Line) -> str:
            if not isinstance(line, VerbatimLine) and _WRITE_COMMAND.search(line.text):
                self.suggested_commands.append(line.text)
            text = (
                _escape_control_characters(line.text)
                if isinstance(line, VerbatimLine)
                else sanitize_text(line.text, width)
            )
            return click.style(text, line.color) if line.color and not no_color else text

        with self._lock:
            self.stop_spinner()
            if not err:
                self._cancel_log_timer()
            self._write_text("".join(f"{format_line(line)}\n" for line in lines), err)

    def print_json(self, document: dict[str, Any]) -> None:

        self.stop_spinner()
        self._cancel_log_timer()
        # A Kubernetes document has an apiVersion, and kubectl would reject schemaVersion.
        document = document if "apiVersion" in document else {"schemaVersion": 1, **document}
        self._write_text(_escape_ci_commands(json.dumps(document, indent=2)) + "\n")

    def print_markdown(self, lines: list[Line]) -> None:
        """Print `lines` in one code block, so that text from the cluster cannot render as a link, mention or HTML."""
        text = "\n".join(sanitize_text(line.text) for line in lines).strip("\n")
        fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
        # Replace the symbols with those that a diff block highlights.
        text = re.sub("(?m)^[~!x](?= )", lambda match: _MARKDOWN_SYMBOLS[match[0]], text)
        self.stop_spinner()
        self._write_text(f"### {self.markdown_title}\n\n{fence}diff\n{text}\n{fence}\n")

    def report_progress(self, event: Event) -> None:
        message = f"[{event.context}] {event.message}" if self.has_context_prefix else event.message
        use_spinner = _is_terminal(sys.stderr) and os.environ.get("TERM") != "dumb" and not self._verbose
        if event.level == "waiting" and use_spinner:
            self._update_spinner(message)
        elif event.level == "waiting":
            self._log_waiting(message)
        elif event.level != "debug":
            self._logged_wait_messages.clear()
            self._cancel_log_timer()
            self.print_lines([Line(f"! {message}", "yellow") if event.level == "warning" else Line(message)], err=True)
        elif self._verbose:
            self.print_lines([Line(message)], err=True)

    def confirm(self, preview_lines: Iterable[Line], question: str, yes: bool) -> bool:
        """Print `preview_lines` and prompt with `question`. With `yes`, do not prompt, and print only text output."""
        if self.output_format == "text" or not yes:
            self.print_lines(
                [*preview_lines, Line()], err=self.output_format != "text" or not (yes or _is_terminal(sys.stdout))
            )
        if yes:
            return True
        if not _is_terminal(sys.stdin) or self._has_stderr_failed or self.stdout_error:
            raise UsageError("there is no terminal to ask on, so nothing was changed", "Add --yes to go ahead.")
        return click.confirm(sanitize_text(question, _get_terminal_width(sys.stderr)), err=True)

    def stop_spinner(self) -> None:
        with self._lock:
            if self._spinner:
                with suppress(OSError):
                    self._spinner.stop()
                self._spinner = None

    def _write_text(self, text: str, err: bool = False) -> None:
        """Write `text`. Record an OSError instead of raising it: a broken pipe or full disk must not abort a run."""
        try:
            click.echo(text, nl=False, err=err)
        except OSError as error:
            if err:
                self._has_stderr_failed = True
            else:
                self.stdout_error = error
            # Redirect the stream, or flushing its buffer would fail again when Python exits.
            with open(os.devnull, "w") as null_device:
                os.dup2(null_device.fileno(), (sys.stderr if err else sys.stdout).fileno())

    def _log_waiting(self, message: str) -> None:
        """Log a subject's first message immediately, and a changed one only if it persists for `_DEBOUNCE_SECONDS`."""
        with self._lock:
            self._cancel_log_timer()
            subject = message.partition(": ")[0]
            if subject not in self._logged_wait_messages:
                self._log_wait_message(subject, message)
            elif self._logged_wait_messages[subject] != message:
                self._log_timer = threading.Timer(_DEBOUNCE_SECONDS, self._log_wait_message, [subject, message])
                self._log_timer.daemon = True
                self._log_timer.start()

    def _log_wait_message(self, subject: str, message: str) -> None:
        self._logged_wait_messages[subject] = message
        self.print_lines([Line(message)], err=True)

    def _cancel_log_timer(self) -> None:
        if self._log_timer:
            self._log_timer.cancel()

    def _update_spinner(self, message: str) -> None:

        with self._lock:
            if self._spinner is None:
                self._spinner = Console(stderr=True).status("")
                self._spinner.start()
            self._spinner.update(Text(sanitize_text(message)))
