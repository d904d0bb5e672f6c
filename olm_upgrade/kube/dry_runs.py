"""Send a request as a controller with typed clients would, to learn whether it would succeed. Nothing is stored."""

import time
from dataclasses import replace

from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.kube.api_errors import ApiError
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.transport import Request, is_transient

_OPTIONS = {"dryRun": "All", "fieldValidation": "Ignore"}  # A typed client drops unknown fields.
_WEBHOOK_RETRY_SECONDS = 5  # Covers the certificate rotation of a webhook that was just upgraded.
_WEBHOOK_RETRY_INTERVAL = 1


def dry_run_create(client: Client, obj: Obj) -> Obj:
    """Return `obj` as admitted. Raises ApiError if the server rejects it."""
    ref = Ref.from_object(obj)
    collection_path = client.get_object_path(ref).rpartition("/")[0]
    return send_through_webhooks(client, Request("POST", collection_path, str(ref), _OPTIONS, obj))


def dry_run_update(client: Client, obj: Obj) -> Obj:
    ref = Ref.from_object(obj)
    return send_through_webhooks(client, Request("PUT", client.get_object_path(ref), str(ref), _OPTIONS, obj))


def send_through_webhooks(client: Client, request: Request) -> Obj:
    """Send `request`. A failing webhook is a result here, so it is retried for less time than other server errors."""
    retry_until = time.monotonic() + _WEBHOOK_RETRY_SECONDS
    while True:
        try:
            return client.send(replace(request, retry=False)).json()
        except OlmUpgradeError as error:
            if is_transient(error) and not is_webhook_failure(error):
                return client.send(request).json()
            if not is_webhook_failure(error) or time.monotonic() >= retry_until:
                raise
        client.deadline.sleep(_WEBHOOK_RETRY_INTERVAL)


def is_webhook_failure(error: OlmUpgradeError) -> bool:
    """Return True if the server could not call an admission or conversion webhook."""
    return isinstance(error, ApiError) and is_transient(error) and "webhook" in error.detail


def is_inconclusive(error: ApiError) -> bool:
    """Return True if `error` says nothing about the same request from a controller, without `dryRun`."""
    is_server_outage = is_transient(error) and not is_webhook_failure(error)
    return error.is_missing_permission or is_server_outage or "does not support dry run" in error.detail


def describe_inconclusive(error: ApiError) -> str:
    """Return the reason to print after "not checked: ..., since"."""
    return "a permission is missing" if error.is_missing_permission else error.detail
