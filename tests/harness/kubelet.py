"""A fake scheduler and kubelet that only writes pod statuses.

A pod runs, unless its image's tag is `missing` (cannot be pulled), it selects a node label that no node has, it
references a Secret or mounts a ConfigMap that does not exist, it has the flag --no-such-flag, or a test's `script`
overrides its status. A deleted pod is removed immediately, unless a test's `keeps_terminating` returns True for it.
"""

import time

from harness.api import build_api_path, get_object_key

NODE_LABELS = {
    "kubernetes.io/os": "linux",
    "beta.kubernetes.io/os": "linux",
    "kubernetes.io/arch": "amd64",
    "pool": "infra",
}
RESTART_INTERVAL_SECONDS = 0.4


def build_waiting_status(reason, message):
    return {"state": {"waiting": {"reason": reason, "message": message}}}


def build_crash_status(age, message="panic: simulated crash", exit_code=1):
    termination = {
        "terminated": {"exitCode": exit_code, "reason": "Error" if exit_code else "Completed", "message": message}
    }
    return build_waiting_status("CrashLoopBackOff", "back-off") | {
        "lastState": termination,
        "restartCount": int(age / RESTART_INTERVAL_SECONDS),
    }


class Kubelet:
    def __init__(self, api):
        self._api, self._first_seen_times = api, {}
        self.node_labels = dict(NODE_LABELS)
        # Takes a pod, a container and the pod's age in seconds. Returns a container status, or None for the default.
        self.script = lambda pod, container, age: None
        # Takes a deleted pod and returns True if it still runs. Set it before the pod is created.
        self.keeps_terminating = None

    def register(self, ready=True):
        status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
        self._api.add("Node", "simulated", labels=self.node_labels, status=status)

    def reconcile(self, pods):
        for pod in pods:
            if self.keeps_terminating:
                self._bind_or_delete_pod(pod)
            status = self._build_pod_status(
                pod, time.monotonic() - self._first_seen_times.setdefault(pod["metadata"]["uid"], time.monotonic())
            )
            if not pod["metadata"].get("deletionTimestamp") and _summarize_status(status) != _summarize_status(
                pod["status"]
            ):
                self._api.patch(*get_object_key(pod), {"status": status}, "/status")

    def _bind_or_delete_pod(self, pod):
        """Bind `pod` to the node, or finish its deletion. The server gives a grace period only to a bound pod."""
        path = build_api_path(*get_object_key(pod))
        if pod["metadata"].get("deletionTimestamp"):
            if not self.keeps_terminating(pod):
                self._api.request("DELETE", path, {"gracePeriodSeconds": 0})
        elif not pod["spec"].get("nodeName"):
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "simulated"}}
            self._api.request("POST", f"{path}/binding", binding)

    def _build_pod_status(self, pod, age):
        if not pod["spec"].get("nodeSelector", {}).items() <= self.node_labels.items():
            message = "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."
            conditions = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]
            return {"phase": "Pending", "conditions": conditions}
        containers = [
            {"name": container["name"], "image": container["image"], "imageID": "", "ready": False, "restartCount": 0}
            | (self.script(pod, container, age) or self._build_default_container_status(pod, container))
            for container in pod["spec"]["containers"]
        ]
        exit_codes = [container["state"].get("terminated", {}).get("exitCode") for container in containers]
        phase = "Running" if None in exit_codes else "Failed" if any(exit_codes) else "Succeeded"
        conditions = [{"type": "Ready", "status": str(all(container["ready"] for container in containers))}]
        return {"phase": phase, "conditions": conditions, "containerStatuses": containers}

    def _build_default_container_status(self, pod, container):
        if container["image"].endswith(":missing"):
            return build_waiting_status(
                "ErrImagePull", f'failed to resolve reference "{container["image"]}": not found'
            )
        for source in container.get("envFrom", []):
            name = source.get("secretRef", {}).get("name")
            if name and not self._api.get("Secret", f"{pod['metadata']['namespace']}/{name}"):
                return build_waiting_status("CreateContainerConfigError", f'secret "{name}" not found')
        for volume in pod["spec"].get("volumes", []):
            name = volume.get("configMap", {}).get("name")
            if name and not self._api.get("ConfigMap", f"{pod['metadata']['namespace']}/{name}"):
                return build_waiting_status("ContainerCreating", "")
        if container.get("command") == ["/olm-upgrade-runs-nothing"]:
            return {"state": {"terminated": {"exitCode": 128, "reason": "StartError"}}}
        rejects_flag = "--no-such-flag" in container.get("args", []) and "v0.90" not in container["image"]
        if pod["spec"]["restartPolicy"] == "Never":
            termination = (
                {"exitCode": 2, "message": "unknown flag: --no-such-flag"} if rejects_flag else {"exitCode": 0}
            )
            return {"state": {"terminated": termination}}
        return {"ready": True, "state": {"running": {}}}


def _summarize_status(status):
    conditions = [(condition["type"], condition["status"]) for condition in status.get("conditions", [])]
    containers = [
        (container["ready"], container["restartCount"], list(container["state"]), container["state"].get("waiting"))
        for container in status.get("containerStatuses", [])
    ]
    return status.get("phase"), conditions, containers
