"""Fill in the API server's defaults, so that a default is never mistaken for a local change."""

from copy import deepcopy
from typing import Any

from olm_upgrade.core.objects import Obj, get_nested, list_containers
from olm_upgrade.releases.images import split_image

_DEPLOYMENT_DEFAULTS = {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600, "strategy": {}}
_POD_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
}
_CONTAINER_DEFAULTS = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}
_PROBE_DEFAULTS = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
# Defaults at any depth of a pod spec, keyed by the name of the parent field.
_NESTED_POD_DEFAULTS: dict[str, Obj] = {
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE_DEFAULTS),
    "httpGet": {"scheme": "HTTP", "path": "/"},
    "grpc": {"service": ""},
    "httpHeaders": {"value": ""},
    "ports": {"protocol": "TCP"},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": "0"},
    "fileKeyRef": {"optional": False},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "hostPath": {"type": ""},
    "iscsi": {"iscsiInterface": "default"},
    "rbd": {"pool": "rbd", "user": "admin", "keyring": "/etc/ceph/keyring"},
    "azureDisk": {"cachingMode": "ReadWrite", "fsType": "ext4", "kind": "Shared"},
    "scaleIO": {"storageMode": "ThinProvisioned", "fsType": "xfs"},
}


def fill_builtin_defaults(obj: Obj) -> None:
    if obj["kind"] == "Deployment":
        _fill_deployment(obj)
    if obj["kind"] == "NetworkPolicy":
        _fill_network_policy(obj.setdefault("spec", {}))
    for subject in obj.get("subjects", []):
        if subject.get("kind") != "ServiceAccount":
            _set_defaults(subject, {"apiGroup": "rbac.authorization.k8s.io"})
    if obj["kind"] == "Service":
        for port in get_nested(obj, "spec", "ports", default=[]):
            _set_defaults(port, {"protocol": "TCP", "targetPort": port["port"]})


def fill_schema_defaults(value: Any, schema: Obj) -> None:
    """Add the `default` values of the CRD `schema` to `value`, in place."""
    if isinstance(value, list):
        for item in value:
            fill_schema_defaults(item, schema.get("items", {}))
    elif isinstance(value, dict):
        for name, field_schema in schema.get("properties", {}).items():
            if "default" in field_schema:
                _set_defaults(value, {name: field_schema["default"]})
            if name in value:
                fill_schema_defaults(value[name], field_schema)


def _set_defaults(target: object, defaults: Obj) -> None:
    if isinstance(target, dict):
        target.update({key: deepcopy(value) for key, value in defaults.items() if key not in target})


def _fill_deployment(deployment: Obj) -> None:
    spec = deployment["spec"]
    _set_defaults(spec, _DEPLOYMENT_DEFAULTS)
    if spec["strategy"].setdefault("type", "RollingUpdate") == "RollingUpdate":
        _set_defaults(spec["strategy"].setdefault("rollingUpdate", {}), {"maxSurge": "25%", "maxUnavailable": "25%"})
    pod = spec["template"]["spec"]
    _set_defaults(pod, _POD_DEFAULTS)
    if alias := pod.pop("serviceAccount", None):
        pod.setdefault("serviceAccountName", alias)
    _fill_nested(pod, "spec")
    for container in list_containers(deployment):
        _set_defaults(
            container, _CONTAINER_DEFAULTS | {"imagePullPolicy": _get_default_pull_policy(container.get("image", ""))}
        )
    for volume in pod.get("volumes", []):
        if volume.keys() == {"name"}:
            volume["emptyDir"] = {}
        for source in ("secret", "configMap", "projected", "downwardAPI"):
            _set_defaults(volume.get(source), {"defaultMode": 0o644})
        _set_defaults(
            volume.get("image"),
            {"pullPolicy": _get_default_pull_policy(get_nested(volume, "image", "reference", default=""))},
        )


def _fill_nested(value: Any, field: str) -> None:
    if isinstance(value, list):
        for item in value:
            _fill_nested(item, field)
    elif isinstance(value, dict):
        _set_defaults(value, _NESTED_POD_DEFAULTS.get(field, {}))
        if field == "volumeClaimTemplate":
            _set_defaults(value.get("spec"), {"volumeMode": "Filesystem"})
        for key, child in value.items():
            _fill_nested(child, key)


def _get_default_pull_policy(image: str) -> str:
    build = split_image(image)[1]
    return "Always" if not build or build.partition("@")[0] == ":latest" else "IfNotPresent"


def _fill_network_policy(spec: Obj) -> None:
    _set_defaults(spec, {"podSelector": {}, "policyTypes": ["Ingress", "Egress"] if "egress" in spec else ["Ingress"]})
    for rule in (*spec.get("ingress", []), *spec.get("egress", [])):
        for port in rule.get("ports", []):
            _set_defaults(port, {"protocol": "TCP"})
