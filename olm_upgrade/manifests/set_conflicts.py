"""Find the items of a set that the admin and the release have both replaced.

Set items have no name, so an edit looks like a removal and an addition. Merging both sides' additions would put the
release's broad rule beside the admin's restricted one, which cancels the restriction.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from olm_upgrade.core.objects import Obj
from olm_upgrade.manifests.tree import SET_LISTS, KeyedList

SET_FIELDS = (*SET_LISTS, "rules")
# The fields that constrain a rule. A field that is absent or contains "*" matches everything.
_CONSTRAINT_FIELDS = {
    "rules": ("apiGroups", "resources", "resourceNames", "nonResourceURLs", "verbs"),
    "ingress": ("from", "ports"),
    "egress": ("to", "ports"),
}


@dataclass(frozen=True)
class SetConflict:
    """Conflicting items of a base, and their replacements in the live object and in the target."""

    base: KeyedList
    live: KeyedList
    target: KeyedList


def find_set_conflicts(field: str, bases: list[Obj], live: Obj, target: Obj) -> Iterator[SetConflict]:
    """Yield the conflicts in the list `field`. `bases`, `live` and `target` are its keyed forms."""
    reported: Obj = {}
    for base in bases:
        for key, item in base.items():
            if not (_has_item(live, item) or _has_item(reported, item)) and _has_conflict(
                field, key, base, bases, live, target
            ):
                conflict = _expand_conflict(field, key, base, bases, live, target)
                reported |= conflict.base
                yield conflict


def find_set_conflicts_without_base(field: str, live: Obj, target: Obj) -> Iterator[SetConflict]:
    """Yield one conflict for all similar but unequal items of `live` and `target`: no base shows which side changed."""
    pairs = [
        (live_key, target_key)
        for live_key in _list_added_keys(target, live)
        for target_key in _list_added_keys(live, target)
        if _is_similar(field, live[live_key], target[target_key])
    ]
    if pairs:
        live_keys, target_keys = map(set, zip(*pairs, strict=True))
        yield SetConflict(
            base=KeyedList(), live=_select_keys(live, live_keys), target=_select_keys(target, target_keys)
        )


def _has_conflict(field: str, key: str, base: Obj, bases: list[Obj], live: Obj, target: Obj) -> bool:
    """Return True if `base[key]`, which `live` no longer has, was changed incompatibly in `target`."""
    live_keys = _find_local_replacements(field, key, base, bases, live)
    if not live_keys and any(_is_removed_by_other_base(field, key, base, other_base, live) for other_base in bases):
        return False
    if any(not _has_item(live, target[k]) for k in _find_wider_additions(field, key, base, target)):
        return True
    if _has_item(target, base[key]):
        return False
    target_keys = _find_replacements(field, key, base, target)
    if live_keys == target_keys == [key]:
        return False  # A rule that keeps its key on both sides merges field by field.
    return _has_different_replacements(
        field, base[key], [live[k] for k in live_keys], [target[k] for k in target_keys], live
    )


def _expand_conflict(field: str, key: str, base: Obj, bases: list[Obj], live: Obj, target: Obj) -> SetConflict:
    """Return the conflict for `base[key]` and all base items that share a replacement with it.

    One new rule can replace several, so they must be resolved together or a permission is lost.
    """

    def get_live_keys(k: str) -> set[str]:
        return set(_find_keys(live, base[k]) or _find_local_replacements(field, k, base, bases, live))

    def get_target_keys(k: str) -> set[str]:
        if _has_item(live, base[k]) and _has_item(target, base[k]):
            return set()
        keys = _find_keys(target, base[k]) or _find_replacements(field, k, base, target)
        return {*keys, *_find_wider_additions(field, k, base, target)}

    group, live_keys, target_keys = {key}, get_live_keys(key), get_target_keys(key)
    while linked := {
        k for k in base.keys() - group if get_live_keys(k) & live_keys or get_target_keys(k) & target_keys
    }:
        group |= linked
        live_keys = live_keys.union(*map(get_live_keys, linked))
        target_keys = target_keys.union(*map(get_target_keys, linked))
    # Keep the items that both sides have, whichever side wins.
    live_keys = live_keys.union(*(_find_keys(live, target[k]) for k in target_keys))
    target_keys = target_keys.union(*(_find_keys(target, live[k]) for k in live_keys))
    return SetConflict(
        base=_select_keys(base, group), live=_select_keys(live, live_keys), target=_select_keys(target, target_keys)
    )


def _select_keys(items: Obj, keys: set[str]) -> KeyedList:
    return KeyedList({key: item for key, item in items.items() if key in keys})


def _find_local_replacements(field: str, key: str, base: Obj, bases: list[Obj], live: Obj) -> list[str]:
    return [
        k
        for k in _find_replacements(field, key, base, live)
        if not any(_has_item(other_base, live[k]) for other_base in bases)
    ]


def _find_wider_additions(field: str, key: str, base: Obj, target: Obj) -> list[str]:
    """Return the keys of other added rules in `target` that cover `base[key]`, or were widened to overlap it.

    An entirely new narrow rule is excluded: the new release requires it, and the plan shows it.
    """
    if field not in _CONSTRAINT_FIELDS:
        return []
    changed = [k for k, item in base.items() if k != key and not _has_item(target, item)]
    widened = {new for k in changed for new in _find_replacements(field, k, base, target)}
    overlapping = (k for k in _list_added_keys(base, target) if k != key and _is_similar(field, target[k], base[key]))
    return [k for k in overlapping if k in widened or _covers_rule(field, target[k], base[key])]


def _has_different_replacements(
    field: str, item: Any, live_items: list[Any], target_items: list[Any], live: Obj
) -> bool:
    if target_items and all(_has_item(live, replacement) for replacement in target_items):
        return False
    if live_items and target_items:
        return True
    # One side removed it. The other side's item at that position is unrelated unless it is similar.
    return any(_is_similar(field, replacement, item) for replacement in (*live_items, *target_items))


def _is_removed_by_other_base(field: str, key: str, base: Obj, other_base: Obj, live: Obj) -> bool:
    """Return True if `live` lacks `base[key]` because it has the version of the list in `other_base`."""
    if _has_item(other_base, base[key]):
        return False
    return all(_has_item(live, other_base[k]) for k in _find_replacements(field, key, base, other_base))


def _find_replacements(field: str, key: str, base: Obj, side: Obj) -> list[str]:
    """Return the keys that replace `base[key]` in `side`: similar added items, or else those at the same position."""
    added = _list_added_keys(base, side)
    if key in added:
        return [key]
    if similar_keys := [k for k in added if _is_similar(field, side[k], base[key])]:
        return similar_keys
    base_keys, side_keys = list(base), list(side)
    for _, base_start, base_end, side_start, side_end in SequenceMatcher(None, base_keys, side_keys).get_opcodes():
        if key in base_keys[base_start:base_end]:
            removed_items = [item for item in base.values() if not _has_item(side, item)]
            same_position_keys = [k for k in side_keys[side_start:side_end] if k in added]
            return [
                k for k in same_position_keys if not any(_is_similar(field, side[k], item) for item in removed_items)
            ]
    return []


def _list_added_keys(base: Obj, side: Obj) -> list[str]:
    return [key for key, item in side.items() if not _has_item(base, item)]


def _has_item(items: Obj, expected: Any) -> bool:
    return bool(_find_keys(items, expected))


def _find_keys(items: Obj, expected: Any) -> list[str]:
    return [key for key, item in items.items() if _to_unordered(item) == _to_unordered(expected)]


def _to_unordered(item: Any) -> Any:
    if isinstance(item, dict) and "verbs" in item:
        return {field: set(values) if isinstance(values, list) else values for field, values in item.items()}
    return item


def _is_similar(field: str, left: Any, right: Any) -> bool:
    """Return True if some request matches both rules, or if two non-rule items have the same `key` or `name`."""
    if not (isinstance(left, dict) and isinstance(right, dict)):
        return False
    if field not in _CONSTRAINT_FIELDS:
        return any(name in left and left[name] == right.get(name) for name in ("key", "name"))

    def has_overlap(left_values: list[Any] | None, right_values: list[Any] | None) -> bool:
        return left_values is None or right_values is None or any(value in right_values for value in left_values)

    return _compare_constraints(field, left, right, has_overlap)


def _covers_rule(field: str, wide: Any, narrow: Any) -> bool:
    def is_superset(left_values: list[Any] | None, right_values: list[Any] | None) -> bool:
        return left_values is None or (right_values is not None and all(value in left_values for value in right_values))

    return (
        isinstance(wide, dict) and isinstance(narrow, dict) and _compare_constraints(field, wide, narrow, is_superset)
    )


def _compare_constraints(field: str, left: Obj, right: Obj, predicate: Callable[[Any, Any], bool]) -> bool:
    def get_constraint(rule: Obj, name: str) -> list[Any] | None:
        values: list[Any] | None = rule.get(name)
        return None if not values or "*" in values else values

    if ("nonResourceURLs" in left) != ("nonResourceURLs" in right):
        return False
    return all(predicate(get_constraint(left, name), get_constraint(right, name)) for name in _CONSTRAINT_FIELDS[field])
