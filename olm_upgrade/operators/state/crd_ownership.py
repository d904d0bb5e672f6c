"""Decide whether a CRD belongs to an operator, or to another manager or the platform.

OLM's component label is not evidence: it stays on a CRD after its operator is removed or moved to another tool.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass

from olm_upgrade.core import kinds
from olm_upgrade.core.kinds import OLM_FIELD_MANAGERS
from olm_upgrade.core.objects import (
    Obj,
    Ref,
    get_annotations,
    get_managed_fields,
    get_name,
    get_nested,
    list_field_managers,
)
from olm_upgrade.olm_v0.installation.managers import find_managers, get_platform_evidence, is_platform_group
from olm_upgrade.operators.state.bundles import parse_json_or_none
from olm_upgrade.operators.state.conversion import get_webhook_service, has_conversion_webhook

# Written while the CSV still proves ownership, so that an interrupted uninstall can finish once the CSV is deleted.
UNINSTALL_ANNOTATION = "olm-upgrade/uninstalling"


@dataclass(frozen=True)
class CrdOwnership:
    crd: Obj
    is_claimed: bool  # A CSV of the operator lists it as owned, or did so when an interrupted uninstall began.
    other_csvs: tuple[str, ...]  # The CSVs of other operators that list it as owned.
    external_manager: str | None  # The tool or platform that manages it, with the evidence.
    uses_operator_webhook: bool  # Its conversion webhook stops with the operator.

    @property
    def name(self) -> str:
        return get_name(self.crd)

    @property
    def is_exclusive(self) -> bool:
        return self.is_claimed and not self.other_csvs and not self.external_manager


def encode_uninstall_record(crd: Obj, operator_path: str) -> str:
    """Return the value of UNINSTALL_ANNOTATION for `crd`. `operator_path` is NAMESPACE/PACKAGE."""
    service = get_webhook_service(crd)
    return json.dumps({"operator": operator_path, "webhookService": service.path if service else None})


def has_uninstall_record(crd: Obj, operator_path: str) -> bool:
    return bool(
        get_nested(parse_json_or_none(get_annotations(crd).get(UNINSTALL_ANNOTATION)), "operator") == operator_path
    )


def find_labeled_manager(obj: Obj) -> str | None:
    """Return the tool or platform that the metadata of `obj` names, ignoring metadata that came from a bundle."""
    metadata = dict(obj["metadata"])
    for section in ("labels", "annotations"):
        metadata[section] = {
            key: value
            for key, value in (metadata.get(section) or {}).items()
            if not _is_written_by_olm(obj, "metadata", section, key)
        }
    external = obj | {"metadata": metadata}
    if evidence := get_platform_evidence(external):
        return f"the platform ({evidence})"
    return next((f"{manager.name} ({key})" for manager, key in find_managers(external)), None)


def find_implicit_manager(crd: Obj) -> str | None:
    """Return a manager of `crd` from evidence that also fits an operator that maintains its own CRD."""
    if is_platform_group(group := crd["spec"]["group"]):
        return f"the platform (API group {group})"
    owners = get_nested(crd, "metadata", "ownerReferences", default=[])
    if owner := next((owner for owner in owners if owner["kind"] != kinds.CSV.name), None):
        return f"{owner['kind']} {owner['name']} (ownerReferences)"
    if field_managers := sorted(_list_field_owners(crd, "spec", "versions") - OLM_FIELD_MANAGERS):
        return f"the field manager {field_managers[0]} (spec.versions)"
    return None


def describe_webhook_manager(crd: Obj) -> str | None:
    """Return the manager of `crd` that its conversion webhook implies, given that the webhook is not the operator's."""
    if not has_conversion_webhook(crd):
        return None
    return f"another installation (its conversion webhook is {get_webhook_service(crd) or 'a URL'})"


def is_operator_webhook(crd: Obj, operator_path: str, services: Collection[Ref]) -> bool:
    """Return whether the conversion webhook of `crd` is one of `services`, or the one that an uninstall recorded."""
    service = get_webhook_service(crd)
    is_recorded = get_annotations(crd).get(UNINSTALL_ANNOTATION) == encode_uninstall_record(crd, operator_path)
    return service is not None and (service in services or is_recorded)


def has_only_olm_field_managers(obj: Obj) -> bool:
    return list_field_managers(obj) <= OLM_FIELD_MANAGERS


def is_webhook_written_by_olm(crd: Obj) -> bool:
    return _is_written_by_olm(crd, "spec", "conversion", "webhook", "clientConfig", "service")


def _is_written_by_olm(obj: Obj, *field_path: str) -> bool:
    field_managers = _list_field_owners(obj, *field_path)
    return bool(field_managers) and field_managers <= OLM_FIELD_MANAGERS


def _list_field_owners(obj: Obj, *field_path: str) -> set[str]:
    keys = [f"f:{key}" for key in field_path]
    entries = get_managed_fields(obj)
    return {entry.get("manager", "") for entry in entries if get_nested(entry, "fieldsV1", *keys) is not None}
