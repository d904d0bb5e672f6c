"""The writes of `operators uninstall` that concern the CRDs that it does not delete."""

from contextlib import suppress
from functools import partial

from olm_upgrade.core.objects import Obj, Ref, get_annotations, get_labels, get_nested, index_by_ref
from olm_upgrade.kube.api_errors import Forbidden, NotFound
from olm_upgrade.kube.client import Client
from olm_upgrade.operators.actions.namespace_run import NamespaceRun
from olm_upgrade.operators.decisions.removals import OperatorRemoval
from olm_upgrade.operators.state.conversion import get_webhook_service, list_conversion_crds
from olm_upgrade.operators.state.crd_ownership import (
    UNINSTALL_ANNOTATION,
    encode_uninstall_record,
    has_uninstall_record,
)


def record_ownership(client: Client, removal: OperatorRemoval) -> None:
    for crd in removal.recorded_crds:
        record = encode_uninstall_record(crd, removal.operator_path)
        if get_annotations(crd).get(UNINSTALL_ANNOTATION) != record:
            # Only a rerun needs the record. Permission is checked beforehand for a CRD whose conversion is disabled.
            with suppress(Forbidden, NotFound):
                client.patch(Ref.from_object(crd), {"metadata": {"annotations": {UNINSTALL_ANNOTATION: record}}})


def protect_external_webhooks(client: Client, removal: OperatorRemoval) -> None:
    """Remove `removal.protected_crds` from the `conversionCRDs` of the operator's CSVs.

    OLM resets the conversion of every CRD that a deleted CSV lists there, whichever webhook it uses.
    """
    protected = set(removal.protected_crds)

    def build_patch(csv: Obj) -> Obj | None:
        if protected.isdisjoint(list_conversion_crds(csv)):
            return None
        webhooks = []
        for webhook in get_nested(csv, "spec", "webhookdefinitions"):
            if webhook.get("type") != "ConversionWebhook":
                webhooks.append(webhook)
            elif remaining := [name for name in webhook.get("conversionCRDs") or [] if name not in protected]:
                webhooks.append(webhook | {"conversionCRDs": remaining})
        return {"spec": {"webhookdefinitions": webhooks}}

    for csv in removal.inventory.csvs if protected else ():
        client.edit_object(Ref.from_object(csv), build_patch)


def disable_conversion(client: Client, removal: OperatorRemoval) -> None:
    """Set `spec.conversion` to None on each CRD that still names the removed operator's Service."""

    def build_patch(planned: Obj, live: Obj) -> Obj | None:
        if get_webhook_service(live) != get_webhook_service(planned):
            return None
        return {"spec": {"conversion": {"strategy": "None", "webhook": None}}}

    for crd in removal.webhook_crds:
        client.edit_object(Ref.from_object(crd), partial(build_patch, crd))


def release_crds(run: NamespaceRun, removal: OperatorRemoval) -> None:
    """Remove OLM's component label and the uninstall record."""
    unlabeled = index_by_ref(removal.unlabeled_crds)

    def build_patch(live: Obj) -> Obj | None:
        metadata: Obj = {}
        if Ref.from_object(live) in unlabeled and removal.label in get_labels(live):
            metadata["labels"] = {removal.label: None}
        if has_uninstall_record(live, removal.operator_path):
            metadata["annotations"] = {UNINSTALL_ANNOTATION: None}
        return {"metadata": metadata} if metadata else None

    for ref in unlabeled | index_by_ref([*removal.recorded_crds, *removal.previously_recorded_crds]):
        try:
            run.client.edit_object(ref, build_patch)
        except Forbidden as error:
            run.reporter.log_warning(f"cannot remove the label {removal.label}: {error.message}")
