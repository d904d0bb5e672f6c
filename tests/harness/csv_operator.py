"""Simulate olm-operator's handling of operators' CSVs, including these behaviors of real OLM.

- A CSV is Succeeded as soon as its Deployment is available, and the old CSV is then deleted.
- It replaces only a CSV that has succeeded, and that one never leaves Replacing by itself.
- While the old CSV reports Upgradeable=False, it goes to Replacing and the new one stays Pending.
- With a changed selector, a CSV loops through Failed indefinitely.
- A Subscription's config reaches the Deployment only once its status names the CSV, and not while that is rolling out.

It also simulates garbage collection for CSVs, since the real collector takes up to 30 seconds to discover their CRD.
"""

import copy
import hashlib
import json

from semver import Version

from harness.api import ApiStatusError, build_object, get_object_key
from harness.catalog_operator import build_owner_labels, build_owner_reference
from harness.olm_operator import HASH_LABEL, is_rolled_out
from harness.operator_conditions import get_upgrade_block

_OWNED_KINDS = ("Deployment", "Role", "ServiceAccount")
_LABELED_KINDS = ("ClusterRole", "ValidatingWebhookConfiguration")


class CsvOperator:
    def __init__(self, api):
        self._api, self._known_csvs = api, {}
        self._kubernetes_version = Version.parse(api.read("/version")["gitVersion"].lstrip("v").partition("-")[0])

    def collect_garbage(self, csvs):
        csvs_by_uid = {csv["metadata"]["uid"]: csv for csv in csvs}
        for uid, csv in self._known_csvs.items():
            if uid not in csvs_by_uid:
                self._release_owned_objects(csv, is_orphaning=False)
                selector = ",".join(f"{key}={value}" for key, value in build_owner_labels(csv).items())
                for obj in (obj for kind in _LABELED_KINDS for obj in self._api.list(kind, labels=selector)):
                    self._api.delete(*get_object_key(obj))
        self._known_csvs = csvs_by_uid

    def reconcile(self, csvs, groups, deployments, subscriptions):
        configs = {
            subscription.get("status", {}).get("installedCSV"): subscription["spec"].get("config", {})
            for subscription in subscriptions
        }
        by_name = {csv["metadata"]["name"]: csv for csv in csvs}
        for csv in csvs:
            if "orphan" in csv["metadata"].get("finalizers", []):
                self._release_owned_objects(csv, is_orphaning=True)
                self._api.patch(*get_object_key(csv), {"metadata": {"finalizers": []}})
            elif "olm-upgrade/pin" not in csv["metadata"].get("labels", {}) and len(groups) == 1:
                successor = next((c for c in csvs if c["spec"].get("replaces") == csv["metadata"]["name"]), None)
                previous = by_name.get(csv["spec"].get("replaces"))
                config = configs.get(csv["metadata"]["name"], {})
                if status := self._compute_next_status(csv, groups[0], previous, successor, deployments, config):
                    self._set_status(csv, *status)

    def _compute_next_status(self, csv, group, previous, successor, deployments, config):
        phase = _get_phase(csv)
        (desired,) = csv["spec"]["install"]["spec"]["deployments"]
        live = next((d for d in deployments if d["metadata"]["name"] == desired["name"]), None)
        is_own = live and live["metadata"]["labels"]["olm.owner"] == csv["metadata"]["name"]
        if mode := _find_unsupported_mode(csv, group):
            return "Failed", "UnsupportedOperatorGroup", f"{mode} InstallModeType not supported"
        if phase == "Replacing":
            if successor and _get_phase(successor) == "Succeeded":
                self._api.delete(*get_object_key(csv))
            return None
        if phase == "Succeeded" and successor:
            return "Replacing", "BeingReplaced", ""
        if phase in ("Installing", "Succeeded") and is_own:
            if is_rolled_out(live) and live["metadata"]["labels"].get(HASH_LABEL) != _compute_hash(config, group):
                return "Pending", "NeedsReinstall", ""
            if is_rolled_out(live):
                return "Succeeded", "InstallSucceeded", ""
            return "Installing", "InstallWaiting", "waiting for the deployment to become ready"
        if phase != "Pending":
            return "Pending", "RequirementsUnknown", ""
        if previous and (message := get_upgrade_block(self._api, previous)):
            return "Pending", "OperatorConditionNotUpgradeable", f"operator is not upgradeable: {message}"
        if unmet := self._list_unmet_requirements(csv):
            return "Pending", "RequirementsNotMet", "one or more requirements couldn't be found", unmet
        if previous and _get_phase(previous) != "Replacing":
            return None
        try:
            self._install_csv(csv, group, desired, live, config)
        except ApiStatusError as error:
            if "immutable" not in str(error):
                raise
            return "Failed", "InstallComponentFailed", "install strategy failed: spec.selector: field is immutable"
        return "Installing", "InstallWaiting", ""

    def _list_unmet_requirements(self, csv):
        unmet, min_version = [], csv["spec"].get("minKubeVersion")
        if min_version and Version.parse(min_version) > self._kubernetes_version:
            message = (
                f"CSV version requirement not met: minKubeVersion ({min_version}) > server version"
                f" ({self._kubernetes_version})"
            )
            unmet.append(
                {
                    "kind": csv["kind"],
                    "name": csv["metadata"]["name"],
                    "status": "PresentNotSatisfied",
                    "message": message,
                }
            )
        for owned in csv["spec"]["customresourcedefinitions"]["owned"]:
            crd = self._api.get("CustomResourceDefinition", owned["name"])
            if not (crd and any(version["name"] == owned["version"] for version in crd["spec"]["versions"])):
                unmet.append({"kind": "CustomResourceDefinition", "name": owned["name"], "status": "NotPresent"})
        return unmet

    def _install_csv(self, csv, group, desired, live, config):
        name, namespace = csv["metadata"]["name"], csv["metadata"]["namespace"]
        spec = copy.deepcopy(desired["spec"])
        spec["template"]["metadata"]["annotations"] = {"olm.targetNamespaces": _format_target_namespaces(group)}
        container = spec["template"]["spec"]["containers"][0]
        container["env"] += [*config.get("env", []), {"name": "OPERATOR_CONDITION_NAME", "value": name}]
        container["envFrom"] = config.get("envFrom", [])
        if "resources" in config:
            container["resources"] = config["resources"]
        if "nodeSelector" in config:
            spec["template"]["spec"]["nodeSelector"] = config["nodeSelector"]
        deployment = build_object(
            "Deployment",
            f"{namespace}/{desired['name']}",
            labels=build_owner_labels(csv) | {HASH_LABEL: _compute_hash(config, group)},
            ownerReferences=[build_owner_reference(csv)],
            spec=spec,
        )
        self._api.put(deployment, "olm") if live else self._api.apply(deployment, "olm")
        for webhook in csv["spec"].get("webhookdefinitions", []):
            hook = {key: webhook[key] for key in ("admissionReviewVersions", "sideEffects", "rules")}
            hook |= {
                "name": webhook["generateName"],
                "clientConfig": {"service": {"namespace": namespace, "name": "guard"}},
            }
            self._api.add(
                "ValidatingWebhookConfiguration", f"{name}-{namespace}", labels=build_owner_labels(csv), webhooks=[hook]
            )
        owned = csv["spec"]["customresourcedefinitions"]["owned"]
        apis = {f"{entry['kind']}.{entry['version']}.{entry['name'].partition('.')[2]}" for entry in owned}
        apis |= set(filter(None, group["metadata"].get("annotations", {}).get("olm.providedAPIs", "").split(",")))
        self._api.patch(
            *get_object_key(group), {"metadata": {"annotations": {"olm.providedAPIs": ",".join(sorted(apis))}}}
        )

    def _release_owned_objects(self, csv, is_orphaning):
        for obj in (obj for kind in _OWNED_KINDS for obj in self._api.list(kind, csv["metadata"]["namespace"])):
            owners = obj["metadata"].get("ownerReferences", [])
            other_owners = [owner for owner in owners if owner["uid"] != csv["metadata"]["uid"]]
            if other_owners != owners and (other_owners or is_orphaning):
                self._api.patch(*get_object_key(obj), {"metadata": {"ownerReferences": other_owners}})
            elif other_owners != owners:
                self._api.delete(*get_object_key(obj))

    def _set_status(self, csv, phase, reason, message, unmet=None):
        status, new_status = csv.get("status", {}), {"phase": phase, "reason": reason, "message": message}
        if not new_status.items() <= status.items():
            history = [*status.get("conditions", []), new_status][-20:]
            precondition = {"resourceVersion": csv["metadata"]["resourceVersion"]}
            patch = {
                "metadata": precondition,
                "status": new_status | {"conditions": history, "requirementStatus": unmet},
            }
            self._api.patch(*get_object_key(csv), patch, "/status")


def _compute_hash(config, group):
    return hashlib.sha256(json.dumps([config, _format_target_namespaces(group)], sort_keys=True).encode()).hexdigest()[
        :20
    ]


def _format_target_namespaces(group):
    return ",".join(group.get("spec", {}).get("targetNamespaces") or [])


def _get_phase(csv):
    return csv.get("status", {}).get("phase")


def _find_unsupported_mode(csv, group):
    targets = group.get("spec", {}).get("targetNamespaces")
    mode = (
        "OwnNamespace"
        if targets == [csv["metadata"]["namespace"]]
        else "SingleNamespace"
        if targets
        else "AllNamespaces"
    )
    return None if {"type": mode, "supported": True} in csv["spec"]["installModes"] else mode
