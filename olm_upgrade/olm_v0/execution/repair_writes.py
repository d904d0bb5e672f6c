"""Small writes that unblock a controller that is stuck, or would not resync for minutes."""

from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.kube.client import Client
from olm_upgrade.manifests.normalization import build_replacement
from olm_upgrade.manifests.ownership import RECONCILE_TRIGGER_LABEL
from olm_upgrade.olm_v0.installation.packageserver import SPEC_HASH_LABEL, build_reconciled_deployment


def correct_deployment(client: Client, desired: Obj, deployment: Obj) -> None:
    corrected = build_reconciled_deployment(desired, deployment)
    # With no hash, OLM rewrites the Deployment once it is ready, so this write is always superseded.
    corrected["metadata"].get("labels", {}).pop(SPEC_HASH_LABEL, None)
    client.update(build_replacement(corrected, deployment))


def trigger_reconcile(client: Client, ref: Ref) -> None:
    """Add and remove a label on `ref`, so that its controller reconciles it now. No pod is restarted."""
    for value in ("true", None):
        client.patch(ref, {"metadata": {"labels": {RECONCILE_TRIGGER_LABEL: value}}})
