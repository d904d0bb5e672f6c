"""Report each diagnosis as soon as it is known, and fail the run when one exceeds its timeout."""

import time
from collections.abc import Iterable, Mapping

from olm_upgrade.core.errors import OlmUpgradeError, TimedOut
from olm_upgrade.core.objects import Ref
from olm_upgrade.core.progress import Reporter
from olm_upgrade.core.redaction import Masker
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.installation.diagnosis import with_evidence
from olm_upgrade.olm_v0.installation.pods import Diagnosis, DiagnosisKind

# These occur briefly in every healthy rollout, so they are reported only after this many seconds.
_QUIET_SECONDS: dict[DiagnosisKind, float] = {
    "unreachable": 8,
    "silent": 8,
    "requirements": 5,
    "group": 5,
    "failed": 5,
    "starting": 15,
    "unanswered": 15,
}


class FailureTracker:
    def __init__(
        self,
        client: Client,
        reporter: Reporter,
        mask: Masker,
        quiet_seconds: Mapping[DiagnosisKind, float] = _QUIET_SECONDS,
    ) -> None:
        self._quiet_seconds = quiet_seconds
        self._client, self._reporter, self._mask = client, reporter, mask
        self._first_seen: dict[tuple[Ref, str], float] = {}
        self._reported: set[tuple[Ref, str]] = set()
        self._diagnoses: list[Diagnosis] = []

    def observe_diagnoses(self, diagnoses: Iterable[Diagnosis]) -> None:
        self._diagnoses, now = list(diagnoses), time.monotonic()
        if self._client.transport.outages.has_recent_outage:
            self._first_seen = {}
            return  # Clients of the API server fail during an outage, so every timeout restarts.
        self._first_seen = {(d.ref, d.kind): self._first_seen.get((d.ref, d.kind), now) for d in self._diagnoses}
        for diagnosis in self._diagnoses:
            key = diagnosis.ref, diagnosis.kind
            elapsed_seconds = now - self._first_seen[key]
            if diagnosis.timeout is not None and elapsed_seconds >= diagnosis.timeout:
                raise OlmUpgradeError(self._format_diagnosis(diagnosis), diagnosis.hint)
            if key not in self._reported and elapsed_seconds >= self._quiet_seconds.get(diagnosis.kind, 0):
                self._reported.add(key)
                self._reporter.log_warning(
                    f"{self._format_diagnosis(diagnosis)}\n  Still waiting. Next step, if it lasts: {diagnosis.hint}"
                )

    def explain_timeout(self, timeout: TimedOut) -> TimedOut:
        if not self._diagnoses:
            return timeout
        return TimedOut(f"{timeout.message}\n{self._format_diagnosis(self._diagnoses[0])}", self._diagnoses[0].hint)

    def _format_diagnosis(self, diagnosis: Diagnosis) -> str:
        return self._mask(str(with_evidence(self._client, diagnosis)))
