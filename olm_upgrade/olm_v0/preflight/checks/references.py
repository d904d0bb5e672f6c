"""Detect missing objects that new pods reference.

A running pod survives the deletion of a mounted ConfigMap or Secret, but its replacement cannot start.
"""

from collections.abc import Iterator
from contextlib import suppress

from olm_upgrade.core.objects import Obj
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.manifests.summaries import format_truncated_list, get_object_pronoun
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker, build_warning
from olm_upgrade.olm_v0.preflight.pod_references import get_created_refs, list_required_references
from olm_upgrade.olm_v0.preflight.probe_pods import list_new_pod_templates


def _check_references(context: CheckContext) -> Iterator[Finding]:
    plan = context.plan
    pending_refs = get_created_refs(plan)
    planned = {change.ref: change.desired for change in plan.writes}
    for namespace, name, template in list_new_pod_templates(plan):
        missing = []
        for ref, keys in dict.fromkeys(list_required_references(template["spec"], namespace)):
            if ref in pending_refs:
                continue
            with suppress(Forbidden):  # The probe pod mounts the object, which needs no read permission.
                obj = planned[ref] if ref in planned else context.client.get(ref)
                missing += (
                    [f"the key {key} of {ref}" for key in keys if key not in _get_data_keys(obj)] if obj else [str(ref)]
                )
        if missing:
            # A first install causes no downtime, and the object may be created later.
            build_finding = build_blocker if plan.present else build_warning
            message = (
                f"{name}'s new pods could not start without {format_truncated_list(missing)}, which the cluster lacks"
            )
            yield build_finding(
                message,
                f"Create {get_object_pronoun(missing)} again, or take {get_object_pronoun(missing)} out of {name}.",
            )


def _get_data_keys(obj: Obj) -> set[str]:
    return {key for field in ("data", "binaryData", "stringData") for key in obj.get(field) or {}}


CHECK = Check("references", _check_references)
