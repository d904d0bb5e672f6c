"""A deadline shared by all threads of a run, so that `--timeout` and Ctrl-C stop all of them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from olm_upgrade.core.errors import Cancelled, Stopped, TimedOut

# Upper bound for a blocking wait: any thread may receive a signal, but only the main thread handles it, on waking.
MAX_BLOCK_SECONDS = 0.2


class Deadline:
    def __init__(self, seconds: float, stop: threading.Event | None = None, parent: Deadline | None = None) -> None:
        self.seconds = seconds
        self.run_seconds: float = parent.run_seconds if parent else seconds  # The value of --timeout.
        self._stop, self._parent = stop, parent
        self._expiry_time = time.monotonic() + seconds
        self._cancelled = threading.Event()
        self._reason = Stopped()

    @property
    def remaining(self) -> float:
        return max(0.0, self._expiry_time - time.monotonic())

    @property
    def _stop_reason(self) -> Stopped | None:
        if self._cancelled.is_set() or (self._stop and self._stop.is_set()):
            return self._reason
        return self._parent._stop_reason if self._parent else None

    def check(self, waiting_for: str = "the cluster") -> None:
        if reason := self._stop_reason:
            raise Cancelled(reason)
        if not self.remaining:
            raise TimedOut(
                f"timed out after {self.seconds:g}s waiting for {waiting_for}",
                "Run the same command again to continue, with a longer --timeout if the cluster is slow.",
            )

    def create_child(self, seconds: float) -> Deadline:
        """Return a deadline `seconds` from now that is also canceled when this one is."""
        return Deadline(seconds, parent=self)

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + min(seconds, self.remaining)
        while not self._stop_reason and (remaining_seconds := end - time.monotonic()) > 0:
            self._cancelled.wait(min(remaining_seconds, MAX_BLOCK_SECONDS))

    def cancel(self, reason: Stopped | None = None) -> None:
        if reason and not self._cancelled.is_set():
            self._reason = reason
        self._cancelled.set()

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Suspend the countdown inside the `with` block, so that time spent at a prompt is not counted."""
        remaining_seconds = self.remaining
        try:
            yield
        finally:
            self._expiry_time = time.monotonic() + remaining_seconds
