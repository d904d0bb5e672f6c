"""The versions in which a CRD's objects may be stored, and the webhook that converts between them."""

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.manifests.crd_schemas import get_storage_version


def has_conversion_webhook(crd: Obj) -> bool:
    return bool(get_nested(crd, "spec", "conversion", "strategy") == "Webhook")


def get_webhook_service(crd: Obj) -> Ref | None:
    service = get_nested(crd, "spec", "conversion", "webhook", "clientConfig", "service")
    return kinds.SERVICE.to_ref(service["name"], service["namespace"]) if service else None


def list_conversion_crds(csv: Obj) -> list[str]:
    """Return the names of the CRDs whose conversion OLM sets to None when `csv` is deleted."""
    return sorted({name for webhook in _list_conversion_webhooks(csv) for name in webhook.get("conversionCRDs") or []})


def list_conversion_services(csv: Obj) -> list[Ref]:
    """Return the Services that OLM creates for the conversion webhooks of `csv`."""
    deployments = (webhook.get("deploymentName", "") for webhook in _list_conversion_webhooks(csv))
    return [
        kinds.SERVICE.to_ref(f"{name.replace('.', '-')}-service", Ref.from_object(csv).namespace)
        for name in deployments
    ]


def _list_conversion_webhooks(csv: Obj) -> list[Obj]:
    webhooks = get_nested(csv, "spec", "webhookdefinitions", default=[])
    return [webhook for webhook in webhooks if webhook.get("type") == "ConversionWebhook"]


def list_stale_versions(crd: Obj) -> list[str]:
    """Return the entries of `status.storedVersions` other than the storage version."""
    return [
        name for name in get_nested(crd, "status", "storedVersions", default=[]) if name != get_storage_version(crd)
    ]


def get_request_version(crd: Obj) -> str | None:
    """Return the storage version if it is served, else the first served version, else None."""
    versions = sorted(crd["spec"]["versions"], key=lambda version: not version["storage"])
    return next((version["name"] for version in versions if version.get("served")), None)
