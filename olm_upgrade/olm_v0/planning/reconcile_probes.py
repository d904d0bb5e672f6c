"""A no-op probe object for each controller. OLM's pods are Ready before they reconcile, so a status is the proof."""

from olm_upgrade.core.kinds import CATALOG_SOURCE, CSV
from olm_upgrade.core.objects import Obj, get_nested

PROBE_LABEL = "olm-upgrade/probe"
PROBE_OBJECT_NAME = "olm-upgrade-probe"
_DISPLAY_NAME = "Made by olm-upgrade to see that OLM works. It runs nothing, and can be deleted."
RECONCILER_BY_KIND = {CSV.name: "olm", CATALOG_SOURCE.name: "catalog"}  # The program that writes each kind's status.


def build_probe_objects(olm_namespace: str, catalog_namespace: str) -> list[Obj]:
    """Return a probe CSV in `olm_namespace` and a probe CatalogSource in `catalog_namespace`.

    `catalog_namespace` must have no Subscriptions, since an unavailable catalog blocks their resolution.
    """
    modes = ("OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces")
    csv_spec = {
        "displayName": _DISPLAY_NAME,
        "version": "0.0.0",
        "installModes": [{"type": mode, "supported": True} for mode in modes],
        "install": {"strategy": "deployment", "spec": {"deployments": []}},
    }
    # With no image or address, catalog-operator starts no pod, and reports that in the status.
    catalog_spec = {"displayName": _DISPLAY_NAME, "sourceType": "grpc"}
    return [
        {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {"name": PROBE_OBJECT_NAME, "namespace": namespace, "labels": {PROBE_LABEL: "true"}},
            "spec": spec,
        }
        for kind, namespace, spec in (
            (CSV, olm_namespace, csv_spec),
            (CATALOG_SOURCE, catalog_namespace, catalog_spec),
        )
    ]


def is_reconciled(probe_object: Obj | None) -> bool:
    return any(get_nested(probe_object, "status", field) for field in ("phase", "reason", "message"))
