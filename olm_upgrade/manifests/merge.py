"""The three-way merge: the target, plus the local changes made since the base.

There are several bases if earlier runs were interrupted. A live value that matches any of them came from a
release. The first base decides whether the release has changed a field.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from olm_upgrade.core.arguments import Flag
from olm_upgrade.core.objects import Obj
from olm_upgrade.manifests.image_merge import is_image_field, merge_image
from olm_upgrade.manifests.ownership import is_reconcile_trigger_label, is_version_field, is_written_by_controllers
from olm_upgrade.manifests.set_conflicts import SET_FIELDS, find_set_conflicts, find_set_conflicts_without_base
from olm_upgrade.manifests.tree import FieldPath, KeyedList, from_tree, is_optional_map, is_single_value, to_tree
from olm_upgrade.releases.base import CustomizationOptions

type OnConflict = Literal["keep-local", "take-release"]


@dataclass(frozen=True)
class Difference:
    """One field's tree value in the base, the live object and the target. None where the field is absent."""

    path: FieldPath
    base: Any
    live: Any
    target: Any


@dataclass
class MergeResult:
    content: Obj = field(default_factory=dict)
    kept: list[Difference] = field(default_factory=list)
    conflicts: list[Difference] = field(default_factory=list)


def merge_three_way(
    bases: Sequence[Obj | None],
    live: Obj,
    target: Obj,
    on_conflict: OnConflict | None = None,
    options: CustomizationOptions | None = None,
) -> MergeResult:
    """Return `target` merged with the changes from `bases` to `live`.

    All objects must be normalized, with `options` applied to `target`. An unresolved conflict keeps the live value.
    """
    merger = _Merger(
        kind=target["kind"],
        has_base=any(bases),
        takes_release=on_conflict == "take-release",
        options=options or CustomizationOptions(),
    )
    identity = {"apiVersion": target["apiVersion"]}
    tree = merger.merge_field((), [to_tree(base) for base in bases], to_tree(live | identity), to_tree(target))
    merger.result.content = from_tree(tree)
    return merger.result


@dataclass
class _Merger:
    kind: str
    has_base: bool
    takes_release: bool
    options: CustomizationOptions
    result: MergeResult = field(default_factory=MergeResult)

    def merge_field(self, path: FieldPath, bases: list[Any], live: Any, target: Any) -> Any:
        if is_reconcile_trigger_label(path):
            return None
        if is_version_field(self.kind, path):
            # OLM drops the `v` when it rewrites the CSV.
            return live if str(live).lstrip("v") == str(target).lstrip("v") else target
        if isinstance(live, Flag) and isinstance(target, Flag) and live.name == target.name:
            return self._merge_flag(path, bases, live, target)
        if is_image_field(path) and isinstance(live, str) and isinstance(target, str):
            return self._merge_image(path, bases, live, target)
        on_both_sides = live is not None and target is not None
        if not is_single_value(path, *bases, live, target) and (
            on_both_sides or is_optional_map(path, *bases, live, target)
        ):
            return self._merge_entries(path, bases, live, target)
        return self._merge_single_value(path, bases, live, target)

    def _merge_single_value(self, path: FieldPath, bases: list[Any], live: Any, target: Any) -> Any:
        if _is_equivalent(path, live, target):
            return live
        if any(_is_equivalent(path, live, base) for base in bases):
            return target
        return self._resolve_local_change(
            Difference(path, bases[0], live, target), disputed=not _is_equivalent(path, bases[0], target)
        )

    def _resolve_local_change(self, local_change: Difference, disputed: bool) -> Any:
        if disputed:
            self.result.conflicts.append(local_change)
            return local_change.target if self.takes_release else local_change.live
        if not is_written_by_controllers(self.kind, local_change.path):
            self.result.kept.append(local_change)
        return local_change.live

    def _merge_entries(self, path: FieldPath, bases: list[Any], live: Any, target: Any) -> Any:
        is_list = any(isinstance(value, KeyedList) for value in (live, target, *bases))
        bases, live, target = [base or {} for base in bases], live or {}, target or {}
        resolved = self._resolve_set_conflicts(path, bases, live, target) if is_list and path[-1] in SET_FIELDS else {}
        merged = KeyedList() if is_list else {}
        for key in _merge_key_order(bases, live, target):
            if key in resolved:
                child = resolved[key]
            else:
                child = self.merge_field(
                    (*path, key), [base.get(key) for base in bases], live.get(key), target.get(key)
                )
            if child is not None:
                merged[key] = child
        if not merged and is_optional_map(path, merged):
            return None
        return merged

    def _resolve_set_conflicts(self, path: FieldPath, bases: list[Obj], live: Obj, target: Obj) -> Obj:
        """Record the set's conflicts, and return the resolved item for each key involved. None removes the key."""
        resolved: Obj = {}
        if self.has_base:
            conflicts = find_set_conflicts(path[-1], bases, live, target)
        else:
            conflicts = find_set_conflicts_without_base(path[-1], live, target)
        for conflict in conflicts:
            sides = (conflict.base or None, conflict.live or None, conflict.target or None)
            self.result.conflicts.append(Difference(path, *sides))
            winner = conflict.target if self.takes_release else conflict.live
            resolved |= dict.fromkeys([*conflict.live, *conflict.target]) | winner
        return resolved

    def _merge_flag(self, path: FieldPath, bases: list[Any], live: Flag, target: Flag) -> Flag:
        def get_flag_value(flag: Any) -> str | bool | None:
            if not isinstance(flag, Flag):
                return None
            return True if flag.value is None else flag.value  # A flag with no value must not look absent.

        value = self.merge_field(
            path, [get_flag_value(base) for base in bases], get_flag_value(live), get_flag_value(target)
        )
        release_changed_syntax = any(not isinstance(base, Flag) or base.raw_name != target.raw_name for base in bases)
        if value == get_flag_value(live) and (live.raw_name == target.raw_name or not release_changed_syntax):
            return live
        source = target if value == get_flag_value(target) else live
        return replace(source, raw_name=target.raw_name, value=None if value is True else value)

    def _merge_image(self, path: FieldPath, bases: list[Any], live: str, target: str) -> str:
        old_images = [base if isinstance(base, str) else None for base in bases]
        merged = merge_image(path, old_images, live, target, self.options)
        if merged.image == target:
            return target
        return str(self._resolve_local_change(Difference(path, bases[0], merged.image, target), merged.has_conflict))


def _is_equivalent(path: FieldPath, left: Any, right: Any) -> bool:
    if path[-1] == "verbs" and isinstance(left, list) and isinstance(right, list):
        return set(left) == set(right)
    if isinstance(left, Flag) and isinstance(right, Flag):
        return (left.name, left.value) == (right.name, right.value)
    return bool(left == right)


def _merge_key_order(bases: list[Obj], live: Obj, target: Obj) -> list[str]:
    """Return the merged keys in the order of `target`, or of `live` if the admin reordered them.

    A key that only the other side has is inserted after its predecessor on that side.
    """

    def list_shared_keys(keys: Obj, other_keys: Obj) -> list[str]:
        return [key for key in keys if key in other_keys]

    admin_reordered = all(list_shared_keys(live, base) != list_shared_keys(base, live) for base in bases)
    primary, secondary = (live, target) if admin_reordered else (target, live)
    order, index = list(primary), 0
    for key in secondary:
        if key not in primary:
            order.insert(index, key)
        index = order.index(key) + 1
    return order
