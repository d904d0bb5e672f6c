"""Update the record before a run's first write and after its last."""

from contextlib import suppress

from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.execution.lock import get_holder_identity
from olm_upgrade.olm_v0.installation.installation_state import InstallationState
from olm_upgrade.olm_v0.installation.record import Record, Run
from olm_upgrade.olm_v0.installation.record_store import check_record_size, get_record_ref, write_record
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.releases.base import Base
from olm_upgrade.releases.versions import format_tag

_FAILURE_WRITE_TIMEOUT_SECONDS = 5


class RunRecorder:
    def __init__(self, client: Client, plan: Plan, installation: InstallationState) -> None:
        self._client, self._plan, self._installation = client, plan, installation
        self._record = installation.record or Record(installation.layout, Base())

    def record_start(self, automatic: bool = False) -> None:
        version = self._plan.target.version
        run = Run(
            action=self._plan.operation,
            before=self._installation.detection.tag,
            target=format_tag(version) if version else None,
            by=get_holder_identity(),
            started=self._get_server_timestamp(),
            automatic=automatic,
        )
        record = self._record.with_run_started(run, self._plan)
        if self._plan.operation not in ("rollback", "uninstall"):
            check_record_size(record)
        self._write_record(self._client, record)

    def record_failure(self, error: OlmUpgradeError) -> None:
        with suppress(OlmUpgradeError):  # Do not mask the original `error`.
            record = self._record.with_run_outcome(
                "failed", self._get_server_timestamp(), self._plan.build_masker()(error.message)
            )
            self._write_record(self._client.with_timeout(_FAILURE_WRITE_TIMEOUT_SECONDS), record)

    def record_success(self, keep_record: bool) -> None:
        if keep_record:
            self._write_record(self._client, self._record.with_run_completed(self._get_server_timestamp()))
        elif secret := self._client.get(get_record_ref(self._plan.record_namespace)):
            self._client.delete(secret)

    def _write_record(self, client: Client, record: Record) -> None:
        self._record = write_record(client, self._plan.record_namespace, record)

    def _get_server_timestamp(self) -> str:
        return f"{self._client.transport.get_server_time():%Y-%m-%dT%H:%M:%SZ}"
