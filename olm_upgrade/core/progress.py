"""Progress events of a run."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Event:
    """A progress event. `level` is `step` for a completed action, `waiting` for a wait and `debug` for a request."""

    level: Literal["step", "waiting", "warning", "debug"]
    message: str
    context: str = ""


type Progress = Callable[[Event], None]


class Reporter:
    def __init__(self, progress: Progress | None = None, context: str = "") -> None:
        self._listener = progress
        self._context = context
        self._last_waiting_message = ""
        self._logged_warnings: set[str] = set()

    def _emit_event(self, event: Event) -> None:
        if self._listener:
            with suppress(OSError):  # A listener that cannot print must not stop a run in mid-write.
                self._listener(event)

    def log_step(self, message: str) -> None:
        self._emit_event(Event("step", message, self._context))

    def log_waiting(self, message: str) -> None:
        if message != self._last_waiting_message:
            self._last_waiting_message = message
            self._emit_event(Event("waiting", message, self._context))

    def log_warning(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            self._emit_event(Event("warning", message, self._context))

    def log_debug(self, message: str) -> None:
        self._emit_event(Event("debug", message, self._context))
