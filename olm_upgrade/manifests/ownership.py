"""Identify fields that differ from the release but are not local changes by an admin."""

import re
from typing import Any

from olm_upgrade.core.objects import Obj
from olm_upgrade.manifests.tree import FieldPath

RELEASE_ANNOTATION = "olm-upgrade/release"
RECONCILE_TRIGGER_LABEL = "olm-upgrade/nudge"

_CONTROLLER_METADATA_KEY = re.compile(
    r"olm\.|operatorframework\.io/|operators\.coreos\.com/|kubernetes\.io/metadata\.name"
    r"|(deployment|kubectl)\.kubernetes\.io/(revision|last-applied-configuration|restartedAt)"
)
_SERVER_ASSIGNED_SERVICE_FIELDS = {"clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "internalTrafficPolicy"}


def is_version_field(kind: str, path: FieldPath) -> bool:
    return kind == "ClusterServiceVersion" and path in (("spec", "version"), ("metadata", "labels", "olm.version"))


def is_reconcile_trigger_label(path: FieldPath) -> bool:
    return path == ("metadata", "labels", RECONCILE_TRIGGER_LABEL)


def is_written_by_controllers(kind: str, path: FieldPath) -> bool:
    """Return True if controllers set the field at `path`. The merge keeps it, but the plan does not list it."""
    if path[-3:-1] in (("metadata", "labels"), ("metadata", "annotations")):
        return bool(_CONTROLLER_METADATA_KEY.match(path[-1]))
    if kind == "Service":
        return path[-1] in _SERVER_ASSIGNED_SERVICE_FIELDS | {"type", "sessionAffinity"}
    return (kind, path) in (("Namespace", ("spec", "finalizers")), ("ServiceAccount", ("secrets",)))


def strip_controller_fields(content: Obj) -> Obj:
    """Return the normalized `content` without the fields that controllers can write at any time."""

    def strip_node(path: FieldPath, node: Any) -> Any:
        if is_version_field(content["kind"], path):
            return str(node).lstrip("v")
        if not isinstance(node, dict):
            return node
        children = {
            key: strip_node((*path, key), child)
            for key, child in node.items()
            if not is_reconcile_trigger_label((*path, key))
            and not is_written_by_controllers(content["kind"], (*path, key))
        }
        # Also drop a map that became empty through these removals.
        return {key: child for key, child in children.items() if child != {} or node[key] == {}}

    return dict(strip_node((), content))
