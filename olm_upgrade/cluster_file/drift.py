"""Local changes to OLM that a cluster file does not declare."""

from copy import deepcopy

from olm_upgrade.cluster_file.local_patches import build_local_change_patches
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.olm_v0.installation.managers import find_managers
from olm_upgrade.olm_v0.planning.plan import Plan


def find_undeclared_changes(plan: Plan) -> dict[Ref, list[str]]:
    """Return the differences of each object that, after `plan`, will not match the release as the file patches it."""
    undeclared = {}
    for change in plan.changes:
        declared = plan.target.by_ref.get(change.ref)
        is_omitted = change.ref in plan.baseline.omitted and change.live is None
        if declared is None or not (change.kept or change.conflicts or is_omitted):
            continue
        actual = [strip_manager_markers(change.desired)] if change.desired else []
        if build_local_change_patches([declared], actual, plan.crd_definitions):
            differences = [*change.kept, *(conflict.field for conflict in change.conflicts)]
            undeclared[change.ref] = differences or ["deleted"]
    return undeclared


def strip_manager_markers(obj: Obj) -> Obj:
    """Return a copy of `obj` without the labels and annotations that identify the tool that manages it.

    If a file declared them, every cluster that it is applied to would be detected as managed by that tool.
    """
    obj = deepcopy(obj)
    for _, marker in find_managers(obj):
        for section in ("labels", "annotations"):
            (obj["metadata"].get(section) or {}).pop(marker, None)
    return obj
