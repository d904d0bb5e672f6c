"""Adapt a release's objects to an installation's layout: its namespaces, names and form of packageserver."""

from copy import deepcopy
from itertools import pairwise

from olm_upgrade.core.objects import Obj, get_nested, list_containers, list_csv_deployments, list_deployment_specs
from olm_upgrade.releases.base import Layout

_UPSTREAM_LAYOUT = Layout()


def apply_layout(objects: list[Obj], layout: Layout) -> list[Obj]:
    if layout == _UPSTREAM_LAYOUT:
        return objects
    namespace_map = {
        _UPSTREAM_LAYOUT.namespace: layout.namespace,
        _UPSTREAM_LAYOUT.operators_namespace: layout.operators_namespace,
    }
    renames = {
        "Namespace": namespace_map,
        "ClusterRoleBinding": {_UPSTREAM_LAYOUT.binding_name: layout.binding_name},
        "Deployment": layout.controller_names,
    }
    objects = deepcopy(objects)
    if layout.plain_packageserver:
        objects = [plain for obj in objects for plain in _expand_csv(obj)]
    for obj in objects:
        _rename_pods(obj, layout)
        metadata = obj["metadata"]
        metadata["name"] = renames.get(obj["kind"], {}).get(metadata["name"], metadata["name"])
        for namespaced in (metadata, *obj.get("subjects", [])):
            if namespaced.get("namespace") in namespace_map:
                namespaced["namespace"] = namespace_map[namespaced["namespace"]]
        if targets := get_nested(obj, "spec", "targetNamespaces"):
            targets[:] = [namespace_map.get(name, name) for name in targets]
        if hosts := get_nested(obj, "spec", "dnsNames"):
            hosts[:] = [
                host.replace(f".{_UPSTREAM_LAYOUT.namespace}.svc", f".{layout.namespace}.svc") for host in hosts
            ]
        for container in list_containers(obj):
            for arguments in (container.get("command") or [], container.get("args") or []):
                arguments[:] = [
                    _rewrite_argument(previous, argument, namespace_map)
                    for previous, argument in pairwise(["", *arguments])
                ]
    return objects


def _rename_pods(obj: Obj, layout: Layout) -> None:
    """Apply the container names and pod labels of `layout` to `obj`, including NetworkPolicy pod selectors."""
    for name, spec in list_deployment_specs(obj):
        for container in spec["template"]["spec"]["containers"]:
            if container["name"] == name:
                container["name"] = layout.container_names.get(name, name)
        if labels := layout.pod_labels.get(name):
            spec["selector"]["matchLabels"], spec["template"]["metadata"]["labels"] = dict(labels), dict(labels)
    selected_app = get_nested(obj, "spec", "podSelector", "matchLabels", "app")
    if obj["kind"] == "NetworkPolicy" and selected_app in layout.pod_labels:
        obj["spec"]["podSelector"]["matchLabels"] = dict(layout.pod_labels[selected_app])


def _expand_csv(obj: Obj) -> list[Obj]:
    return list_csv_deployments(obj) if obj["kind"] == "ClusterServiceVersion" else [obj]


def _rewrite_argument(previous: str, argument: str, namespace_map: dict[str, str]) -> str:
    flag, separator, value = argument.partition("=")
    if separator and flag.endswith("namespace"):
        return f"{flag}={namespace_map.get(value, value)}"
    return namespace_map.get(argument, argument) if previous.endswith("namespace") else argument
