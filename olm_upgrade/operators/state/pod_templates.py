"""Render the pod template that OLM creates from a CSV's Deployment and a Subscription's `spec.config`."""

import copy
from collections.abc import Mapping

from olm_upgrade.core.objects import Obj, get_nested

_CERTIFICATE_MOUNTS = {
    "apiservice-cert": "/apiserver.local.config/certificates",
    "webhook-cert": "/tmp/k8s-webhook-server/serving-certs",
}
# The list fields of a config, each with the key by which an item replaces another. Without a key, items are added.
POD_LIST_KEYS = {"volumes": "name", "tolerations": None}
CONTAINER_LIST_KEYS = {"env": "name", "volumeMounts": "name", "envFrom": None}


def render_pod_template(csv: Obj, deployment_name: str, deployment_spec: Obj, config: Obj) -> Obj:
    spec = copy.deepcopy(deployment_spec)
    servers = [
        *get_nested(csv, "spec", "webhookdefinitions", default=[]),
        *get_nested(csv, "spec", "apiservicedefinitions", "owned", default=[]),
    ]
    if any(server.get("deploymentName") == deployment_name for server in servers):
        _add_certificate_volumes(get_nested(spec, "template", "spec", default={}), f"{deployment_name}-service-cert")
    template: Obj = apply_config(spec, config)["template"]
    return template


def apply_config(deployment_spec: Obj, config: Obj) -> Obj:
    """Return a copy of `deployment_spec` with `config` injected, as in OLM's `overrides/inject` package."""
    spec, config = copy.deepcopy(deployment_spec), copy.deepcopy(config)
    template = spec["template"] = spec.get("template") or {}
    pod = template["spec"] = template.get("spec") or {}
    _merge_lists(pod, config, POD_LIST_KEYS)
    for container in pod.get("containers") or []:
        _merge_lists(container, config, CONTAINER_LIST_KEYS)
        if config.get("resources") is not None:
            container["resources"] = config["resources"]
    if config.get("nodeSelector") is not None:
        pod["nodeSelector"] = config["nodeSelector"]
    if (override := config.get("affinity")) is not None:
        affinity = (pod.pop("affinity", None) or {}) | override if override else {}
        pod["affinity"] = {key: rules for key, rules in affinity.items() if rules} or None
    if config.get("annotations"):
        metadata = template["metadata"] = template.get("metadata") or {}
        metadata["annotations"] = config["annotations"] | (metadata.get("annotations") or {})
    return spec


def merge_items(items: list[Obj], overrides: list[Obj], key: str | None) -> list[Obj]:
    """Return `items` with each of `overrides` in place of the item with the same `key`, or else appended."""
    merged = list(items)
    for override in overrides:
        matches = (
            i for i, item in enumerate(merged) if (item.get(key) == override.get(key) if key else item == override)
        )
        index = next(matches, len(merged))
        merged[index : index + 1] = [override]
    return merged


def _merge_lists(target: Obj, config: Obj, list_keys: Mapping[str, str | None]) -> None:
    for field, key in list_keys.items():
        if config.get(field):
            target[field] = merge_items(target.get(field) or [], config[field], key)


def _add_certificate_volumes(pod: Obj, secret_name: str) -> None:
    for name, mount_path in _CERTIFICATE_MOUNTS.items():
        volume = {"name": name, "secret": {"secretName": secret_name}}
        pod["volumes"] = merge_items(pod.get("volumes") or [], [volume], "name")
        for container in pod.get("containers") or []:
            mounts = container.get("volumeMounts") or []
            if all(mount.get("name") != name for mount in mounts):
                container["volumeMounts"] = merge_items(mounts, [{"name": name, "mountPath": mount_path}], "mountPath")
