"""Convert the local changes to OLM into patches that reproduce them.

The patches are minimal, so that they still apply after the file's version is raised: a strategic merge patch
where that can express the change, and JSON Patch operations for single arguments, appended items and order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from olm_upgrade.cluster_file.model import PATCHES_NAME
from olm_upgrade.core.arguments import ARGV_FIELDS
from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.kinds import CRD
from olm_upgrade.core.objects import Obj, Ref, index_by_ref, list_deployment_specs
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.ownership import is_version_field, strip_controller_fields
from olm_upgrade.manifests.patch_targets import escape_pattern
from olm_upgrade.manifests.patches import apply_patch
from olm_upgrade.manifests.strategic_merge import REPLACE_DIRECTIVE, get_item_identity, get_merge_key

_UNCHANGED = object()
# One iteration can leave items out of order, or change a default that depends on another field.
_MAX_ITERATIONS = 4


def build_local_change_patches(
    base_objects: Sequence[Obj], live_objects: Sequence[Obj], crds: Sequence[Obj] = ()
) -> list[Obj]:
    """Return the patches that turn `base_objects` into `live_objects`, in the record's format.

    A base object that is not live gets a delete patch, unless it is a CRD or has a Deployment spec, which OLM needs.
    `crds` supply the defaults that the server sets on OLM's custom resources.
    """
    live, patches = index_by_ref(live_objects), []
    for base in base_objects:
        ref = Ref.from_object(base)
        target = {"kind": ref.kind, "name": escape_pattern(ref.name)}
        if (
            sum(
                (base_ref.kind, base_ref.name) == (ref.kind, ref.name)
                for base_ref in map(Ref.from_object, base_objects)
            )
            > 1
        ):
            target["namespace"] = escape_pattern(ref.namespace)
        if ref.kind == CRD.name:
            continue
        if ref in live:
            patches += _build_object_patches(base, live[ref], target, crds)
        elif not any(list_deployment_specs(base)):
            patches.append({"file": PATCHES_NAME, "target": target, "patch": {"$patch": "delete"}})
    return patches


def _build_object_patches(base: Obj, live: Obj, target: Obj, crds: Sequence[Obj]) -> list[Obj]:
    def normalize_content(obj: Obj) -> Obj:
        return strip_controller_fields(normalize_object(obj, crds)) | {"apiVersion": base["apiVersion"]}

    patches: list[Obj] = []
    patched, desired = base, normalize_content(live)
    for _ in range(_MAX_ITERATIONS):
        differ = _Differ(base["kind"])
        merge_patch = differ.diff_value((), normalize_content(patched), desired)
        bodies = [body for body in (differ.operations, merge_patch) if body and body is not _UNCHANGED]
        if not bodies:
            return patches
        for body in bodies:
            patches.append({"file": PATCHES_NAME, "target": target, "patch": body})
            (patched,) = apply_patch([patched], patches[-1])
    raise OlmUpgradeError(f"the local changes to {Ref.from_object(base)} cannot be written as patches")


@dataclass
class _Differ:
    kind: str
    operations: list[Obj] = field(default_factory=list)  # Applied before the strategic merge patch.

    def diff_value(self, path: tuple[str, ...], old: Any, new: Any) -> Any:
        """Return the strategic merge patch fragment that turns `old` into `new` at `path`, or `_UNCHANGED`.

        Changes that need JSON Patch are appended to `operations` instead.
        """
        if old == new or is_version_field(self.kind, path):
            return _UNCHANGED
        if isinstance(old, dict) and (isinstance(new, dict) or (new is None and path[-1] in ("labels", "annotations"))):
            return self._diff_map(path, old, new or {})
        if isinstance(new, list):
            return self._diff_list(path, old if isinstance(old, list) else [], new)
        if isinstance(new, dict) and new:
            return self._diff_map(path, {}, new)
        return new

    def _diff_map(self, path: tuple[str, ...], old: Obj, new: Obj) -> Any:
        children = {key: self.diff_value((*path, key), old.get(key), new.get(key)) for key in new | old}
        return {key: child for key, child in children.items() if child is not _UNCHANGED} or _UNCHANGED

    def _diff_list(self, path: tuple[str, ...], old: list[Any], new: list[Any]) -> Any:
        if key := get_merge_key(self.kind, path[-1]):
            old_items, new_items = _index_by_identity(path[-1], key, old), _index_by_identity(path[-1], key, new)
            if (len(old_items), len(new_items)) == (len(old), len(new)):
                return self._diff_keyed_list(path, key, old_items, new_items)
            return [REPLACE_DIRECTIVE, *new]
        if old and path[-1] in ARGV_FIELDS:
            self._diff_arguments(path, old, new)
        elif old and new[: len(old)] == old:
            self.operations += [
                {"op": "add", "path": _format_json_pointer(*path, "-"), "value": item} for item in new[len(old) :]
            ]
        else:
            return new
        return _UNCHANGED

    def _diff_keyed_list(self, path: tuple[str, ...], key: str, old: dict[Any, Obj], new: dict[Any, Obj]) -> Any:
        def get_key_fields(item: Obj) -> Obj:
            return {name: item[name] for name in (key, "protocol") if name in item}

        def build_index_test(index: int, item: Obj) -> Obj:
            return {"op": "test", "path": _format_json_pointer(*path, index, key), "value": item[key]}

        items = [get_key_fields(item) | {"$patch": "delete"} for identity, item in old.items() if identity not in new]
        for identity, item in new.items():
            index, operation_count = [*old, identity].index(identity), len(self.operations)
            fragment = self.diff_value((*path, str(index)), old.get(identity), item)
            if len(self.operations) > operation_count:
                self.operations.insert(operation_count, build_index_test(index, item))
            if fragment is not _UNCHANGED:
                items.append(get_key_fields(item) | fragment)
        if old.keys() == new.keys():
            order = list(old)
            for index, identity in enumerate(new):
                if (current_index := order.index(identity)) != index:
                    move = {
                        "op": "move",
                        "from": _format_json_pointer(*path, current_index),
                        "path": _format_json_pointer(*path, index),
                    }
                    self.operations += [build_index_test(current_index, new[identity]), move]
                    order.insert(index, order.pop(current_index))
        return items or _UNCHANGED

    def _diff_arguments(self, path: tuple[str, ...], old: list[str], new: list[str]) -> None:
        """Append the operations that turn `old` into `new`, in reverse order so that the indexes stay valid.

        The `test` operations make the patch fail if a release reorders its arguments.
        """
        for opcode, start, end, new_start, new_end in reversed(SequenceMatcher(None, old, new).get_opcodes()):
            if opcode == "equal":
                continue
            is_appended = start == len(old)
            # The anchor must not contain an image, since mirrors are applied only after the patches.
            anchor = next(
                (index for index in (start, start - 1) if 0 <= index < len(old) and "/" not in old[index]), None
            )
            if anchor is not None and not is_appended:
                self.operations.append(
                    {"op": "test", "path": _format_json_pointer(*path, anchor), "value": old[anchor]}
                )
            self.operations += [{"op": "remove", "path": _format_json_pointer(*path, start)} for _ in range(start, end)]
            for index, argument in enumerate(new[new_start:new_end], start):
                self.operations.append(
                    {"op": "add", "path": _format_json_pointer(*path, "-" if is_appended else index), "value": argument}
                )


def _index_by_identity(field_name: str, key: str, items: list[Any]) -> dict[Any, Obj]:
    return {get_item_identity(field_name, key, item): item for item in items if isinstance(item, dict) and key in item}


def _format_json_pointer(*segments: str | int) -> str:
    return "".join("/" + str(segment).replace("~", "~0").replace("/", "~1") for segment in segments)
