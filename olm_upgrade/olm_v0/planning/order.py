"""The order of writes. Objects in one stage do not depend on each other."""

from collections.abc import Iterable
from enum import IntEnum
from itertools import groupby

from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.olm_v0.planning.plan import Change


class Stage(IntEnum):
    CRDS = 0
    NAMESPACES = 1
    PREREQUISITES = 2
    BINDINGS_AND_DENY_POLICIES = 3
    CONTROLLERS = 4
    RECONCILED_RESOURCES = 5


_STAGES = {
    "CustomResourceDefinition": Stage.CRDS,
    "Namespace": Stage.NAMESPACES,
    "ClusterRoleBinding": Stage.BINDINGS_AND_DENY_POLICIES,
    "RoleBinding": Stage.BINDINGS_AND_DENY_POLICIES,
    "Deployment": Stage.CONTROLLERS,
    "ClusterServiceVersion": Stage.RECONCILED_RESOURCES,
    "CatalogSource": Stage.RECONCILED_RESOURCES,
}


def get_stage(obj: Obj) -> Stage:
    # A deny-all policy would isolate running pods until the allow policies are created.
    if obj["kind"] == "NetworkPolicy" and not (get_nested(obj, "spec", "ingress") or get_nested(obj, "spec", "egress")):
        return Stage.BINDINGS_AND_DENY_POLICIES
    return _STAGES.get(obj["kind"], Stage.PREREQUISITES)


def group_by_stage(changes: Iterable[Change]) -> dict[Stage, list[Change]]:
    def get_change_stage(change: Change) -> Stage:
        return get_stage(change.manifest)

    return {key: list(group) for key, group in groupby(sorted(changes, key=get_change_stage), get_change_stage)}
