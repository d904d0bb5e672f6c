"""Download a URL into memory. `requests` honors proxy variables, CA bundles and credentials in the URL."""

from contextlib import suppress
from dataclasses import dataclass

import requests
import tenacity
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.documents import MAX_BYTES
from olm_upgrade.core.errors import OlmUpgradeError, UsageError
from olm_upgrade.core.redaction import mask_urls, mask_user_url


class _TransientError(OlmUpgradeError):
    retry_after: float = 0


@dataclass(frozen=True)
class Download:
    data: bytes
    final_url: str


def download_url(url: str, deadline: Deadline, optional: bool = False) -> Download | None:
    """Download `url` with retries. Return None on 404, or on 403 if `optional`: object stores use 403 for not found."""

    def get_retry_delay(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        return max(tenacity.wait_random_exponential(multiplier=0.3)(state), getattr(error, "retry_after", 0))

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_TransientError),
        stop=tenacity.stop_after_attempt(4),
        wait=get_retry_delay,
        sleep=deadline.sleep,
        reraise=True,
    )(_download_once, url, deadline, optional)


def _download_once(url: str, deadline: Deadline, optional: bool) -> Download | None:
    masked_url = mask_user_url(url)
    prefix, hint = (
        f"cannot download {masked_url}",
        "Check the network and proxy variables, or give a directory as --source.",
    )
    deadline.check(masked_url)
    try:
        with requests.get(url, stream=True, timeout=max(0.1, min(20, deadline.remaining))) as response:
            if response.status_code == 404 or (optional and response.status_code == 403):
                return None
            if not response.ok:
                raise _build_http_error(response, f"{prefix}: {response.status_code} {response.reason}", hint, deadline)
            data = bytearray()
            for chunk in response.iter_content(2**16):
                deadline.check(masked_url)
                data += chunk
                if len(data) > MAX_BYTES:
                    break  # The parser rejects oversized data.
            return Download(bytes(data), response.url)
    except requests.exceptions.ChunkedEncodingError:
        raise _TransientError(f"{prefix}: the transfer was interrupted", hint) from None
    except requests.exceptions.SSLError as error:
        raise OlmUpgradeError(
            f"{prefix}: {_format_root_cause(error)}", "Put your CA bundle in REQUESTS_CA_BUNDLE."
        ) from None
    except (requests.ConnectionError, requests.Timeout) as error:
        raise _TransientError(f"{prefix}: {_format_root_cause(error)}", hint) from None
    except ValueError:
        raise UsageError("--source is not a valid URL", "Percent-encode any special characters in it.") from None
    except OSError as error:
        raise OlmUpgradeError(f"{prefix}: {_format_root_cause(error)}", hint) from None


def _build_http_error(response: requests.Response, message: str, hint: str, deadline: Deadline) -> OlmUpgradeError:
    retry_after = 0.0
    with suppress(InvalidHeader):
        retry_after = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    # GitHub's rate limit may return 403.
    if not (
        response.status_code == 429 or response.status_code >= 500 or (response.status_code == 403 and retry_after)
    ):
        return OlmUpgradeError(message, hint)
    if retry_after > deadline.remaining:
        return OlmUpgradeError(
            f"{message}, and the server asks to wait {retry_after:.0f}s", "Try again then, or give a longer --timeout."
        )
    error = _TransientError(message, hint)
    error.retry_after = retry_after
    return error


def _format_root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return mask_urls(getattr(error, "strerror", None) or str(error))
