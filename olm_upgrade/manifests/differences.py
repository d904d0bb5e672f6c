"""Diff two nested maps with deepdiff."""

from collections.abc import Callable
from typing import Any

from deepdiff import DeepDiff
from deepdiff.operator import BaseOperator

from olm_upgrade.manifests.tree import FieldPath, KeyedList

type DifferenceRow = tuple[FieldPath, Any, Any]  # The value before and after, None where it is absent.
type FieldPredicate = Callable[[FieldPath, Any, Any], bool]


def find_differences(
    before: Any, after: Any, is_single_value: FieldPredicate, is_optional_map: FieldPredicate, root_path: FieldPath = ()
) -> list[DifferenceRow]:
    """Return the differing fields in the key order of `after`. An added or removed optional map is listed by entry."""
    report = DeepDiff(
        before,
        after,
        view="tree",
        custom_operators=[_KubernetesRules(root_path, is_single_value)],
        threshold_to_diff_deeper=0,
        ignore_private_variables=False,
    )
    rows: list[DifferenceRow] = []
    for report_type, levels in report.items():
        for level in levels:
            path = (*root_path, *level.path(output_format="list"))
            old = None if report_type == "dictionary_item_added" else level.t1
            new = None if report_type == "dictionary_item_removed" else level.t2
            if report_type == "reordered":
                rows.append(
                    ((*path, "order"), _list_shared_keys(level.t1, level.t2), _list_shared_keys(level.t2, level.t1))
                )
            elif None in (old, new) and not is_single_value(path, old, new) and is_optional_map(path, old, new):
                empty = type(new if old is None else old)()
                rows += find_differences(old or empty, new or empty, is_single_value, is_optional_map, path)
            else:
                rows.append((path, old, new))
    order = _Order(before, after)
    return sorted(rows, key=lambda row: order.get_sort_key(row[0][len(root_path) :]))


class _KubernetesRules(BaseOperator):
    """A deepdiff operator that does not descend into single values, and reports reordered keyed lists."""

    def __init__(self, root_path: FieldPath, is_single_value: FieldPredicate) -> None:
        super().__init__()
        self._root_path, self._is_single_value = root_path, is_single_value

    def match(self, level: Any) -> bool:
        return True

    def give_up_diffing(self, level: Any, diff_instance: Any) -> bool:
        if repr(level.t1) == repr(level.t2):
            return True  # Unlike ==, repr compares order too. This skips most of an object.
        if self._is_single_value((*self._root_path, *level.path(output_format="list")), level.t1, level.t2):
            if level.t1 != level.t2:
                diff_instance.custom_report_result("replaced", level)
            return True
        if isinstance(level.t2, KeyedList) and _list_shared_keys(level.t1, level.t2) != _list_shared_keys(
            level.t2, level.t1
        ):
            diff_instance.custom_report_result("reordered", level)
        return False


def _list_shared_keys(left: dict[str, Any], right: dict[str, Any]) -> list[str]:
    return [key for key in left if key in right]


class _Order:
    """Sort keys for field paths: the key order of `after`, then that of `before`."""

    def __init__(self, before: Any, after: Any) -> None:
        self._before, self._after = before or {}, after or {}
        self._indexes = {key: index for index, key in enumerate({**self._after, **self._before})}

    def get_sort_key(self, path: FieldPath) -> list[int]:
        if not path:
            return []
        key, rest = path[0], path[1:]
        child_sort_key = _Order(self._before.get(key), self._after.get(key)).get_sort_key(rest) if rest else []
        return [self._indexes.get(key, len(self._indexes)), *child_sort_key]
