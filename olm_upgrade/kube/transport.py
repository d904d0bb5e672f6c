"""Send HTTP requests to the API server, and retry transient failures."""

import json
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode
from urllib.request import parse_http_list

import tenacity
import urllib3
from kubernetes.client.exceptions import ApiException

from olm_upgrade.about import __version__
from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.progress import Reporter
from olm_upgrade.core.redaction import mask_urls
from olm_upgrade.kube.api_errors import ERRORS_BY_STATUS, ApiError, ConfigError, Conflict, Unreachable
from olm_upgrade.kube.connection import open_pool
from olm_upgrade.kube.credentials import Credential, CredentialProvider, build_impersonation_headers
from olm_upgrade.kube.kubeconfig import Context
from olm_upgrade.kube.outages import OutageTracker

CONNECT_SECONDS = 10
READ_SECONDS = 40  # Longer than the 30 s that an admission webhook may take.
SERVER_ERROR_SECONDS = 30  # A 500 that lasts longer is a persistent error, such as a broken webhook.


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    subject: str
    query: dict[str, str] = field(default_factory=dict)
    body: Any = field(default=None, repr=False)
    content_type: str = "application/json"
    accept: str = "application/json"
    retry: bool = True
    quiet: bool = False  # The caller expects failures, and reports its own progress.

    @property
    def url(self) -> str:
        return f"{self.path}?{urlencode(self.query)}".rstrip("?")


@dataclass(frozen=True)
class Response:
    data: bytes
    warnings: list[str]
    stream: urllib3.HTTPResponse

    def json(self) -> Obj:
        try:
            return dict(json.loads(self.data))
        except ValueError, TypeError:
            raise OlmUpgradeError(
                "the server's answer is not JSON", "Check that the kubeconfig names a Kubernetes API server."
            ) from None


class Transport:
    def __init__(self, context: Context, reporter: Reporter, wait_for_cluster: bool = False) -> None:
        self.context = context
        self.server = mask_urls(context.cluster["server"])
        # Whether to retry an unreachable server until the deadline. Set after the first response, so that a restart
        # is tolerated while a wrong address fails fast.
        self._waits_for_server = wait_for_cluster
        self._reporter = reporter
        self._credentials = CredentialProvider(context)
        self._pools: dict[bytes, Any] = {}
        self._lock = threading.Lock()
        self._clock_offset = timedelta()
        self.outages = OutageTracker()

    def get_server_time(self) -> datetime:
        """Return the API server's current time, with 1 s resolution. The local clock may be skewed."""
        return datetime.now(UTC) + self._clock_offset

    def send(self, request: Request, deadline: Deadline, guard: Callable[[], None] | None = None) -> Response:
        """Send `request`, retrying transient errors. `guard` runs before every attempt, and raises to block it."""

        def should_stop(state: tenacity.RetryCallState) -> bool:
            error = _get_attempt_error(state)
            if isinstance(error, Unreachable) and not self._waits_for_server:
                return state.attempt_number >= 5
            is_internal_error = isinstance(error, ApiError) and error.status == 500
            return not deadline.remaining or (
                is_internal_error and (state.seconds_since_start or 0) > SERVER_ERROR_SECONDS
            )

        def get_retry_delay(state: tenacity.RetryCallState) -> float:
            backoff = tenacity.wait_random_exponential(multiplier=0.05, max=2)(state)
            return max(backoff, getattr(_get_attempt_error(state), "retry_after", 0))

        def report_retry(state: tenacity.RetryCallState) -> None:
            error = _get_attempt_error(state)
            if self._waits_for_server and isinstance(error, Unreachable):
                self._reporter.log_waiting(f"Waiting for the cluster: {error.message}")
            elif state.attempt_number > 3 and not request.quiet:
                self._reporter.log_waiting(f"Retrying {mask_urls(str(error))}")

        failures: list[OlmUpgradeError] = []

        def try_send() -> Response:
            deadline.check(f"the cluster: {failures[-1].message}" if failures else request.subject)
            if guard:
                guard()
            try:
                return self._send_authenticated(request, deadline)
            except OlmUpgradeError as error:
                if isinstance(error, Conflict):
                    error.follows_lost_response = any(getattr(failure, "status", 0) != 429 for failure in failures)
                if isinstance(error, Unreachable) and self._waits_for_server and not failures:
                    deadline.check(request.subject)  # The deadline limits the read, so this may be no outage.
                failures.append(error)
                raise

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: request.retry and is_transient(error)),
            stop=should_stop,
            wait=get_retry_delay,
            sleep=deadline.sleep,
            before_sleep=report_retry,
            reraise=True,
        )(try_send)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _send_authenticated(self, request: Request, deadline: Deadline) -> Response:
        credential = self._credentials.get_credential(deadline)
        try:
            return self._send_once(request, credential, deadline)
        except ApiError as error:
            if error.status != 401 or not self._credentials.renew_credential(credential, deadline):
                raise
        return self._send_once(request, self._credentials.get_credential(deadline), deadline)

    def _send_once(self, request: Request, credential: Credential, deadline: Deadline) -> Response:
        started = time.monotonic()
        max_seconds = max(deadline.remaining, 0.1)
        try:
            raw = self._get_pool(credential).request(
                request.method,
                self.context.cluster["server"].rstrip("/") + request.url,
                headers=self._build_headers(request, credential),
                body=request.body,
                _request_timeout=(min(CONNECT_SECONDS, max_seconds), min(READ_SECONDS, max_seconds)),
            )
            stream: urllib3.HTTPResponse = raw.response
            data = b"" if "watch" in request.query and stream.status == 200 else stream.data
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            self.outages.record_failure(started)
            raise self._translate_error(error) from None
        self.outages.record_response(started)
        self._waits_for_server = True
        if date := stream.headers.get("Date"):
            self._clock_offset = parsedate_to_datetime(date) - datetime.now(UTC)
        self._reporter.log_debug(f"{request.method} {request.url} {stream.status} {time.monotonic() - started:.3f}s")
        if stream.status >= 300:
            raise _build_api_error(request, stream, data)
        warnings = parse_http_list(stream.headers.get("Warning", ""))
        return Response(data, [warning.partition('"')[2][:-1] for warning in warnings], stream)

    def _get_pool(self, credential: Credential) -> Any:
        with self._lock:
            if credential.certificate_and_key not in self._pools:
                pool = open_pool(self.context.cluster, credential.certificate_and_key)
                self._pools[credential.certificate_and_key] = pool
            return self._pools[credential.certificate_and_key]

    def _build_headers(self, request: Request, credential: Credential) -> urllib3.HTTPHeaderDict:
        headers = build_impersonation_headers(self.context.user)
        headers.update({"Accept": request.accept, "Content-Type": request.content_type})
        headers["User-Agent"] = f"olm-upgrade/{__version__}"
        if credential.authorization:
            headers["Authorization"] = credential.authorization
        if not self.context.cluster.get("disable-compression") and "watch" not in request.query:
            headers["Accept-Encoding"] = "gzip"
        return headers

    def _translate_error(self, error: BaseException) -> OlmUpgradeError:
        while (cause := error.__cause__ or error.__context__) and not isinstance(error, OSError):
            error = cause
        reason = mask_urls(getattr(error, "strerror", None) or str(error))
        is_connection_closed = isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError)
        if (isinstance(error, ssl.SSLError) and not is_connection_closed) or "CertificateError" in type(error).__name__:
            return ConfigError(f"TLS with {self.server} failed: {reason}", "Check the kubeconfig's certificates.")
        return Unreachable(f"cannot reach {self.server}: {reason}", "Check the context, and that the cluster is up.")


def is_transient(error: BaseException) -> bool:
    return isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status in (429, 500, 502, 503, 504))


def _get_attempt_error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _build_api_error(request: Request, stream: urllib3.HTTPResponse, data: bytes) -> ApiError:
    try:
        detail = str(json.loads(data)["message"])
    except ValueError, KeyError, TypeError:
        # The aggregator returns its errors as plain text.
        is_text = stream.headers.get("Content-Type", "").startswith("text/plain")
        detail = f"{stream.status} {data[:500].decode(errors='replace').strip() if is_text else stream.reason}"
    status = stream.status
    if status == 500 and "failed to create typed" in detail:
        status = 422  # Server-side apply reports a schema violation as a server error.
    retry_after = stream.headers.get("Retry-After", "")
    return ERRORS_BY_STATUS.get(status, ApiError)(
        request.subject, status, mask_urls(detail), int(retry_after) if retry_after.isdigit() else 0
    )
