"""A fake of olm-operator's handling of the packageserver CSV, which reproduces these behaviors of real OLM.

- It acts only while an olm-operator pod is reconciling, and after a delay, so `Succeeded` is stale after a write.
- It rewrites the CSV as a typed update would: no `v` in the version, empty structs added.
- A blocked rollout: while the Deployment is unready, a changed CSV is ignored.
- The startup race, when a test triggers it: the CSV fails after it has succeeded, until it is next written.
"""

import base64
import copy
import hashlib
import json
import threading
import time

from harness.api import build_object, get_object_key

FINALIZER = "operators.coreos.com/csv-cleanup"
HASH_LABEL = "olm.deployment-spec-hash"
API_SERVICE = "v1.packages.operators.coreos.com"
_LAG_SECONDS = 0.1


def is_rolled_out(deployment):
    status, desired_replicas = deployment.get("status", {}), deployment["spec"]["replicas"]
    counts = {status.get(count, 0) for count in ("replicas", "updatedReplicas", "availableReplicas")}
    return status.get("observedGeneration") == deployment["metadata"]["generation"] and counts == {desired_replicas}


class OlmOperator:
    def __init__(self, api, authority, packages_port):
        self._api, self._authority, self.packages_port = api, authority, packages_port
        self.forced_status = None
        self._first_seen, self._failed_resource_version = {}, None
        self._reconcile_lock = threading.Lock()

    def reconcile(self, csvs, deployments, is_reconciling):
        for csv in csvs if is_reconciling else ():
            version = csv["metadata"]["uid"], csv["metadata"]["generation"]
            if time.monotonic() - self._first_seen.setdefault(version, time.monotonic()) < _LAG_SECONDS:
                continue
            if csv["metadata"]["name"] == "packageserver":
                with self._reconcile_lock:
                    self._handle(
                        csv,
                        {get_object_key(deployment)[1]: deployment for deployment in deployments}.get(
                            get_object_key(csv)[1]
                        ),
                    )
            elif csv["metadata"].get("deletionTimestamp") and FINALIZER in csv["metadata"].get("finalizers", []):
                self._api.patch(*get_object_key(csv), {"metadata": {"finalizers": []}})
            elif {"olm-upgrade/pin", "olm-upgrade/probe"} & csv["metadata"].get("labels", {}).keys():
                self._set_status(csv, phase="Succeeded")

    def _handle(self, csv, deployment):
        if csv["metadata"].get("deletionTimestamp"):
            for kind, name in (
                ("APIService", API_SERVICE),
                ("Deployment", get_object_key(csv)[1]),
                ("Service", f"{get_object_key(csv)[1]}-service"),
            ):
                self._api.delete(kind, name)
            self._api.patch(*get_object_key(csv), {"metadata": {"finalizers": []}})
        elif (typed := _apply_typed_round_trip(csv)) != csv:
            self._api.put(typed, "olm")
        elif self.forced_status:
            self._set_status(csv, **self.forced_status)
        elif csv["metadata"]["resourceVersion"] != self._failed_resource_version:
            self._install(csv, deployment)

    def _install(self, csv, deployment):
        desired = _build_deployment(csv)
        if deployment and not is_rolled_out(deployment):
            self._set_status(csv, phase="Installing", reason="InstallWaiting")
        elif (
            not deployment
            or deployment["metadata"]["labels"].get(HASH_LABEL) != desired["metadata"]["labels"][HASH_LABEL]
        ):
            if deployment:
                self._api.put(
                    deployment | {"spec": desired["spec"], "metadata": deployment["metadata"] | desired["metadata"]},
                    "olm",
                )
            else:
                self._api.apply(desired, "olm")
            self._set_status(csv, phase="Installing", reason="InstallWaiting")
        elif csv.get("status", {}).get("phase") != "Succeeded":
            self.publish(csv)
            self._set_status(csv, phase="Succeeded", reason="InstallSucceeded")

    def simulate_startup_race(self, csv):
        with self._reconcile_lock:
            failed = self._set_status(csv, phase="Failed", reason="APIServiceInstallFailed")
            self._failed_resource_version = failed["metadata"]["resourceVersion"]

    def publish(self, csv):
        namespace = csv["metadata"]["namespace"]
        spec = {"type": "ExternalName", "externalName": "localhost"}
        self._api.add(
            "Service", f"{namespace}/packageserver-service", spec=spec, ownerReferences=[_build_owner_reference(csv)]
        )
        spec = {
            "group": "packages.operators.coreos.com",
            "version": "v1",
            "groupPriorityMinimum": 2000,
            "versionPriority": 15,
        }
        spec["service"] = {"namespace": namespace, "name": "packageserver-service", "port": self.packages_port}
        spec["caBundle"] = base64.b64encode(self._authority.certificate.read_bytes()).decode()
        self._api.add("APIService", API_SERVICE, labels=_build_owner_labels(csv), spec=spec)

    def _set_status(self, csv, **status):
        if status.items() <= csv.get("status", {}).items():
            return csv
        patch = {"metadata": {"resourceVersion": csv["metadata"]["resourceVersion"]}, "status": status}
        status["conditions"] = [{"phase": status["phase"]}]  # Unlike Kubernetes' own, these have no type or status.
        return self._api.patch(*get_object_key(csv), patch, "/status")


def _apply_typed_round_trip(csv):
    csv = copy.deepcopy(csv)
    csv["metadata"].setdefault("annotations", {}).update({"olm.operatorGroup": "olm-operators"})
    csv["metadata"]["finalizers"] = [FINALIZER] if _has_finalizers(csv) else csv["metadata"].get("finalizers")
    csv["metadata"] = {key: value for key, value in csv["metadata"].items() if value}
    spec = csv["spec"]
    spec["version"] = spec["version"].lstrip("v")
    spec.setdefault("customresourcedefinitions", {})
    if _get_minor_version(csv) >= 18:
        spec.setdefault("cleanup", {"enabled": False})
    for deployment in spec["install"]["spec"]["deployments"]:
        for container in deployment["spec"]["template"]["spec"]["containers"]:
            container.setdefault("resources", {})
    return csv


def _get_minor_version(csv):
    return int(csv["spec"]["version"].split(".")[1])


def _has_finalizers(csv):
    return _get_minor_version(csv) >= 27


def _build_owner_reference(csv):
    return {
        "apiVersion": csv["apiVersion"],
        "kind": csv["kind"],
        "name": "packageserver",
        "uid": csv["metadata"]["uid"],
    }


def _build_owner_labels(csv):
    return {
        "olm.owner": "packageserver",
        "olm.owner.kind": csv["kind"],
        "olm.owner.namespace": csv["metadata"]["namespace"],
    }


def _build_deployment(csv):
    spec = copy.deepcopy(csv["spec"]["install"]["spec"]["deployments"][0]["spec"])
    template = spec["template"]
    annotations = {key: value for key, value in csv["metadata"]["annotations"].items() if "last-applied" not in key}
    template["metadata"]["annotations"] = template["metadata"].get("annotations", {}) | annotations
    template["spec"].setdefault("volumes", []).append(
        {"name": "apiservice-cert", "secret": {"secretName": "packageserver-service-cert"}}
    )
    for container in template["spec"]["containers"]:
        container.setdefault("env", []).append({"name": "OPERATOR_CONDITION_NAME", "value": "packageserver"})
        container.setdefault("volumeMounts", []).append({"name": "apiservice-cert", "mountPath": "/certificates"})
    labels = _build_owner_labels(csv) | {
        HASH_LABEL: hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:20]
    }
    return build_object("Deployment", get_object_key(csv)[1], labels=labels, spec=spec)
