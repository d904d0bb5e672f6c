"""Detect API server outages. Controllers crash during one, which must not count as a rollout failure."""

import time

_SILENCE_SECONDS = 8  # No response to any request for this long is an outage. A run renews its lock more often.
_RECOVERY_SECONDS = 20  # Time for the kubelets to report crashes from during the outage.


class OutageTracker:
    def __init__(self) -> None:
        self._last_response_time = 0.0
        self._unresponsive_since: float | None = None
        self._last_outage_end: float | None = None

    def record_failure(self, request_started: float) -> None:
        if self._unresponsive_since is None:
            self._unresponsive_since = max(request_started, self._last_response_time)

    def record_response(self, request_started: float) -> None:
        now = time.monotonic()
        if now - (self._unresponsive_since or max(request_started, self._last_response_time)) > _SILENCE_SECONDS:
            self._last_outage_end = now
        self._last_response_time, self._unresponsive_since = now, None

    @property
    def has_recent_outage(self) -> bool:
        """True during an outage and for `_RECOVERY_SECONDS` after it."""
        now = time.monotonic()
        if self._unresponsive_since is not None and now - self._unresponsive_since > _SILENCE_SECONDS:
            return True
        return self._last_outage_end is not None and now - self._last_outage_end < _RECOVERY_SECONDS
