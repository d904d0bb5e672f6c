"""Apply a strategic merge patch to an object."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from olm_upgrade.core.objects import Obj
from olm_upgrade.manifests.tree import NAMED_LISTS

# As in Kubernetes, a patch replaces every other list entirely.
_MERGE_KEYS = {
    **dict.fromkeys((*NAMED_LISTS, "resourceClaims", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
    "ports": "containerPort",
}
_MERGE_KEYS_BY_KIND: dict[str, Obj] = {
    "Service": {"ports": "port"},
    "ServiceAccount": {"secrets": "name", "imagePullSecrets": None},
}
REPLACE_DIRECTIVE = {"$patch": "replace"}


class PatchApplyError(Exception):
    pass


def apply_strategic_merge(obj: Obj, patch: Obj, patched_items_first: bool) -> Obj | None:
    """Return `obj` with `patch` applied, or None if `patch` deletes it.

    `patched_items_first` moves the patched items to the front of their list, as kustomize does.
    """
    # Under a target, the patch's own name is a placeholder.
    metadata = patch.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise PatchApplyError("metadata must be a map")
    metadata = {key: value for key, value in metadata.items() if key not in ("name", "namespace")}
    patch = patch | {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}
    merged: Obj | None = _Patcher(obj["kind"], patched_items_first).merge_value(obj, patch, "")
    return merged


def get_merge_key(kind: str, field: str) -> str | None:
    """Return the key that identifies the items of the list `field`, or None if a patch replaces the whole list."""
    return (_MERGE_KEYS | _MERGE_KEYS_BY_KIND.get(kind, {})).get(field)


def get_item_identity(field: str, key: str, item: Obj) -> tuple[Any, ...]:
    if field == "ports":
        return item.get(key), str(item.get("protocol", "TCP"))
    return (item.get(key),)


@dataclass(frozen=True)
class _Patcher:
    kind: str
    patched_items_first: bool

    def merge_value(self, original: Any, patch: Any, field: str) -> Any:
        if isinstance(patch, list):
            return self._merge_list(original if isinstance(original, list) else [], patch, field)
        if not isinstance(patch, dict):
            return patch
        directive = patch.get("$patch", "merge")
        if directive not in ("merge", "replace", "delete"):
            raise PatchApplyError("`$patch` must be merge, replace or delete")
        if unknown_directives := [key for key in patch if key.startswith("$") and key != "$patch"]:
            raise PatchApplyError(f"olm-upgrade does not take the directive `{unknown_directives[0]}`")
        if directive == "delete":
            return None
        merged = dict(original) if isinstance(original, dict) and directive == "merge" else {}
        merged |= {
            key: self.merge_value(merged.get(key), value, key) for key, value in patch.items() if key != "$patch"
        }
        return {key: value for key, value in merged.items() if value is not None}

    def _merge_list(self, original: list[Any], patch: list[Any], field: str) -> list[Any]:
        key = get_merge_key(self.kind, field)
        if key is None or REPLACE_DIRECTIVE in patch:
            return [item for item in patch if item != REPLACE_DIRECTIVE]
        if not all(isinstance(item, dict) and isinstance(item.get(key), str | int) for item in patch):
            if field == "ports":
                return patch  # These are not container ports.
            raise PatchApplyError(f"in {field}, an item lacks its {key}")

        identity = partial(get_item_identity, field, key)
        items = {identity(item): item for item in original}
        patched = {identity(item): self.merge_value(items.get(identity(item)), item, "") for item in patch}
        merged = patched | items | patched if self.patched_items_first else items | patched
        return [item for item in merged.values() if item is not None]
