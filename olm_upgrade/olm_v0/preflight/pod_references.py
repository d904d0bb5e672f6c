"""Find the objects that a pod requires in order to start."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from olm_upgrade.core.objects import Ref, get_nested
from olm_upgrade.olm_v0.planning.plan import Plan

# By reference field: the kind of the referenced object, and the nested field that contains its name.
_REFERENCE_FIELDS = {
    "configMap": ("ConfigMap", "name"),
    "configMapRef": ("ConfigMap", "name"),
    "configMapKeyRef": ("ConfigMap", "name"),
    "secret": ("Secret", "secretName"),
    "secretRef": ("Secret", "name"),
    "secretKeyRef": ("Secret", "name"),
    "persistentVolumeClaim": ("PersistentVolumeClaim", "claimName"),
}


class Reference(NamedTuple):
    ref: Ref
    keys: tuple[str, ...]


def list_required_references(spec_fragment: Any, namespace: str) -> Iterator[Reference]:
    """Yield the non-optional references in `spec_fragment`, which is a pod spec or any value nested in one."""
    if isinstance(spec_fragment, list):
        for item in spec_fragment:
            yield from list_required_references(item, namespace)
    elif isinstance(spec_fragment, dict):
        for field, value in spec_fragment.items():
            if field not in _REFERENCE_FIELDS or not isinstance(value, dict):
                yield from list_required_references(value, namespace)
                continue
            kind, name_field = _REFERENCE_FIELDS[field]
            name = value.get(name_field) or value.get("name")
            keys = [item["key"] for item in [value, *(value.get("items") or [])] if "key" in item]
            if name and not value.get("optional"):
                yield Reference(Ref("", kind, namespace, name), tuple(keys))


def get_created_refs(plan: Plan) -> set[Ref]:
    """Return the objects that `plan` creates, and the Secrets that cert-manager will create for its Certificates."""
    created = [change for change in plan.writes if change.action == "create"]
    certificates = [change for change in created if change.ref.kind == "Certificate"]
    secrets = (Ref("", "Secret", c.ref.namespace, get_nested(c.manifest, "spec", "secretName")) for c in certificates)
    return {*(change.ref for change in created), *secrets}
