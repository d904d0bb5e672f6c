"""Build probe pods with the scheduling, images, mounts and security settings of the real pods, but no side effects."""

import json
from collections.abc import Iterator

from olm_upgrade.core.objects import Obj, Ref, get_labels, get_nested, list_deployment_specs
from olm_upgrade.manifests.pod_security import ENFORCE_LABEL
from olm_upgrade.olm_v0.installation.detection import get_binary_name
from olm_upgrade.olm_v0.planning.plan import Plan, RepairKind
from olm_upgrade.olm_v0.preflight.pod_references import get_created_refs, list_required_references
from olm_upgrade.olm_v0.preflight.probe_runner import build_empty_probe_pod, build_pull_container, get_pod_placement

# By binary: a flag that makes it parse all other flags and then exit with code 0.
_EXIT_FLAGS = {"olm": "--version", "catalog": "--version", "package-server": "--help"}
_CONTAINER_FIELDS = ("image", "imagePullPolicy", "command", "resources", "securityContext")
_ALLOWED_VOLUME_TYPES = {"configMap", "secret", "emptyDir", "downwardAPI", "csi", "image"}


def list_new_pod_templates(plan: Plan) -> Iterator[tuple[str, str, Obj]]:
    """Yield the namespace, name and pod template of each Deployment for which `plan` starts new pods."""
    replaces_pods = bool(plan.list_repair_refs(RepairKind.REPLACE_POD))
    for change in plan.changes:
        if change.is_crd or not change.desired:
            continue
        before = dict(list_deployment_specs(change.before)) if change.before else {}
        for name, spec in list_deployment_specs(change.desired):
            if replaces_pods or spec["template"] != get_nested(before.get(name), "template"):
                yield change.ref.namespace, name, spec["template"]


def build_probe_pods(plan: Plan) -> list[Obj]:
    """Return one probe pod per distinct namespace and placement in `plan`.

    Return no pods for an uninstall, or for a first install, which cannot cause downtime.
    """
    if not plan.present or plan.operation == "uninstall":
        return []
    pods: dict[str, Obj] = {}
    pending_refs = get_created_refs(plan)
    for namespace, name, template in list_new_pod_templates(plan):
        placement = get_pod_placement(without_pending_service_account(plan, namespace, template["spec"]))
        pod = pods.setdefault(
            json.dumps([namespace, placement], sort_keys=True), build_empty_probe_pod(namespace, placement)
        )
        _add_containers(pod, name, template["spec"], pending_refs)
    for pod in pods.values():
        if _is_restricted_level_relaxed(plan, Ref.from_object(pod).namespace):
            _apply_restricted_security_context(pod)
    return list(pods.values())


def without_pending_service_account(plan: Plan, namespace: str, pod_spec: Obj) -> Obj:
    """Return `pod_spec` without its ServiceAccount if `plan` has yet to create it; otherwise return it unchanged."""
    account = Ref("", "ServiceAccount", namespace, pod_spec.get("serviceAccountName", "default"))
    if account not in get_created_refs(plan):
        return pod_spec
    return {key: value for key, value in pod_spec.items() if key not in ("serviceAccountName", "serviceAccount")}


def _add_containers(pod: Obj, deployment_name: str, pod_spec: Obj, pending_refs: set[Ref]) -> None:
    namespace = Ref.from_object(pod).namespace

    def has_no_pending_references(spec_fragment: Obj) -> bool:
        return not any(
            reference.ref in pending_refs for reference in list_required_references(spec_fragment, namespace)
        )

    # A PersistentVolumeClaim may be exclusive to one pod, and a projected volume may contain a token.
    volumes = {
        volume["name"]: volume
        for volume in pod_spec.get("volumes", [])
        if volume.keys() & _ALLOWED_VOLUME_TYPES and has_no_pending_references(volume)
    }
    prefix = f"v{len(pod['spec']['containers'])}-"
    pod["spec"].setdefault("volumes", []).extend(
        volume | {"name": f"{prefix}{name}"[:63]} for name, volume in volumes.items()
    )
    containers = [*pod_spec.get("initContainers", []), *pod_spec["containers"]]
    for container in containers:
        name = (
            deployment_name if len(containers) == 1 else f"{deployment_name[:30]}-{container['name']}"[:63].rstrip("-")
        )
        if binary := get_binary_name(container):
            probe = {field: container[field] for field in _CONTAINER_FIELDS if field in container}
            probe |= {"name": name, "args": [*container.get("args", []), _EXIT_FLAGS[binary]]}
            probe["terminationMessagePolicy"] = "FallbackToLogsOnError"
        else:
            probe = build_pull_container(name, container)
        probe |= {
            field: list(filter(has_no_pending_references, container.get(field, []))) for field in ("env", "envFrom")
        }
        mounts = [mount for mount in container.get("volumeMounts", []) if mount["name"] in volumes]
        probe["volumeMounts"] = [mount | {"name": f"{prefix}{mount['name']}"[:63]} for mount in mounts]
        pod["spec"]["containers"].append(probe)


def _is_restricted_level_relaxed(plan: Plan, namespace: str) -> bool:
    return any(
        get_labels(change.live).get(ENFORCE_LABEL) == "restricted" != get_labels(change.desired).get(ENFORCE_LABEL)
        for change in plan.writes
        if change.ref == Ref("", "Namespace", "", namespace)
    )


def _apply_restricted_security_context(pod: Obj) -> None:
    """Make `pod` comply with the `restricted` Pod Security level, which is still enforced when the probe runs."""
    spec = pod["spec"]
    restrictions = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    spec["securityContext"] = spec.get("securityContext", {}) | restrictions
    for container in spec["containers"]:
        restrictions = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        container["securityContext"] = container.get("securityContext", {}) | restrictions
