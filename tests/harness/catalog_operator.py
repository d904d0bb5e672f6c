"""Simulate catalog-operator, including these behaviors of real OLM.

- It resolves a namespace only after a Subscription is written or a CSV is deleted, and not while all wait on plans.
- A bundle is unpacked into a ConfigMap before its plan exists, and `BundleUnpacking` stays true afterwards.
- `ResolutionFailed` stays set after its cause is fixed, and older plans stay approvable.
- A plan creates its CSVs before their CRDs, so one that fails on a CRD leaves them Pending.
"""

import base64
import gzip
import json
import secrets
from datetime import UTC, datetime

from harness.api import ApiStatusError, build_object, get_object_key
from harness.bundles import build_channels, format_properties_annotation
from harness.resolver import PROPERTIES_ANNOTATION, InstalledCsv, UnsatisfiableError, resolve_subscriptions

GLOBAL_NAMESPACE = "olm"


def format_current_time():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def build_owner_labels(csv):
    metadata = csv["metadata"]
    return {"olm.owner": metadata["name"], "olm.owner.kind": csv["kind"], "olm.owner.namespace": metadata["namespace"]}


def build_owner_reference(obj):
    return {key: obj[key] for key in ("apiVersion", "kind")} | {key: obj["metadata"][key] for key in ("name", "uid")}


class CatalogOperator:
    def __init__(self, api, packages_api):
        self._api, self._packages_api = api, packages_api
        self.images = {}  # Each catalog image's packages, as `harness.bundles` describes them.
        self._served_images, self._catalogs, self._last_resolutions, self._planned_csvs = {}, {}, {}, {}
        self._unpacked_bundles, self._unpacking_namespaces = set(), set()
        self._pod_times = {}  # By the UID of a catalog: its image, and when that was first seen.

    def reconcile_catalogs(self, catalogs, connection_state=lambda catalog: None):
        served_images = {get_object_key(catalog)[1]: catalog["spec"].get("image") for catalog in catalogs}
        if served_images != self._served_images:
            self._served_images = served_images
            self._catalogs = {
                path: {name: build_channels(name, value) for name, value in self.images.get(image, {}).items()}
                for path, image in served_images.items()
            }
            self._packages_api.packages = [
                _build_package_manifest(path, name, channels)
                for path, packages in self._catalogs.items()
                for name, channels in packages.items()
            ]
        for catalog in catalogs:
            state = "READY" if self._catalogs[get_object_key(catalog)[1]] else "TRANSIENT_FAILURE"
            connection = connection_state(catalog) or {"lastObservedState": state}
            # Real OLM records the time whenever it replaces the catalog's pod.
            uid, image = catalog["metadata"]["uid"], catalog["spec"].get("image")
            if self._pod_times.get(uid, ("", ""))[0] != image:
                self._pod_times[uid] = image, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            status = {"connectionState": connection, "registryService": {"createdAt": self._pod_times[uid][1]}}
            if catalog.get("status") != status:
                self._api.patch(*get_object_key(catalog), {"status": status}, "/status")

    def reconcile(self, namespace, subscriptions, plans, csvs, groups):
        for plan in plans:
            if plan["spec"]["approved"] and plan.get("status", {}).get("phase") in ("RequiresApproval", "Installing"):
                return self._execute_plan(plan)
        write_results = [self._sync_subscription_status(subscription, plans, csvs) for subscription in subscriptions]
        if any(write_results) or len(groups) != 1:
            return None
        changes = {subscription["metadata"]["resourceVersion"] for subscription in subscriptions}, self._served_images
        csv_uids = {csv["metadata"]["uid"] for csv in csvs}
        previous_changes, previous_csv_uids = self._last_resolutions.get(namespace, (None, set()))
        if changes != previous_changes or previous_csv_uids - csv_uids or namespace in self._unpacking_namespaces:
            self._unpacking_namespaces.discard(namespace)
            self._resolve_namespace(namespace, subscriptions, plans, csvs)
        self._last_resolutions[namespace] = changes, csv_uids
        return None

    def _sync_subscription_status(self, subscription, plans, csvs):
        status = subscription.get("status", {})
        plan = next((p for p in plans if p["metadata"]["name"] == status.get("installPlanRef", {}).get("name")), None)
        phase = plan.get("status", {}).get("phase") if plan else None
        condition_by_phase = {
            "RequiresApproval": "InstallPlanPending",
            "Installing": "InstallPlanPending",
            "Failed": "InstallPlanFailed",
        }
        desired = _with_conditions(status, InstallPlanPending=None, InstallPlanFailed=None)
        if phase in condition_by_phase:
            desired = _with_conditions(desired, **{condition_by_phase[phase]: phase})
        if not plan and desired != _with_conditions(status) and status.get("state") == "UpgradePending":
            desired = {
                key: value for key, value in desired.items() if key not in ("installPlanRef", "currentCSV", "state")
            }
        if current_csv := desired.get("currentCSV"):
            exists = any(csv["metadata"]["name"] == current_csv for csv in csvs)
            if desired.get("state") != ("AtLatestKnown" if exists else "UpgradePending"):
                desired |= (
                    {"state": "AtLatestKnown", "installedCSV": current_csv} if exists else {"state": "UpgradePending"}
                )
        return self._set_status(subscription, desired)

    def _resolve_namespace(self, namespace, subscriptions, plans, csvs):
        statuses = [subscription.get("status", {}) for subscription in subscriptions]
        if all(status.get("state") == "UpgradePending" and "installPlanRef" in status for status in statuses):
            return
        in_scope = {
            path: packages
            for path, packages in self._catalogs.items()
            if path.split("/")[0] in (namespace, GLOBAL_NAMESPACE)
        }
        try:
            if unavailable_catalog := next((path for path, packages in in_scope.items() if not packages), None):
                raise UnsatisfiableError(
                    f"failed to populate resolver cache from source {unavailable_catalog}: rpc error"
                )
            selected, dependencies = resolve_subscriptions(
                subscriptions, csvs, lambda s: in_scope.get(_get_catalog_path(s), {})
            )
        except UnsatisfiableError as error:
            reason = "ErrorPreventedResolution" if "rpc" in str(error) else "ConstraintsNotSatisfiable"
            for subscription, status in zip(subscriptions, statuses, strict=True):
                self._set_status(subscription, _with_conditions(status, ResolutionFailed=(reason, str(error))))
            return
        upgrades = [
            (s, bundle)
            for s in subscriptions
            if not isinstance(bundle := selected[s["metadata"]["name"]], InstalledCsv)
        ]
        changed = [s for s, bundle in upgrades if s.get("status", {}).get("currentCSV") != bundle.name]
        bundles = [*upgrades, *((None, bundle) for bundle in dependencies)]
        catalog_namespaces = {s["spec"]["sourceNamespace"] for s in subscriptions} - {GLOBAL_NAMESPACE}
        if any(
            "count/jobs.batch" in quota["spec"]["hard"]
            for catalog_namespace in catalog_namespaces
            for quota in self._api.list("ResourceQuota", catalog_namespace)
        ):
            return  # Real OLM only logs that the quota forbids the unpack Job.
        unpacked_now = [self._unpack_bundle(bundle) for _, bundle in bundles]
        if any(unpacked_now):
            self._unpacking_namespaces.add(namespace)
            for subscription, status in zip(subscriptions, statuses, strict=True):
                self._set_status(subscription, _with_conditions(status, BundleUnpacking="UnpackingInProgress"))
            return
        plan = self._create_plan(namespace, subscriptions, plans, bundles) if changed else None
        for subscription, status in zip(subscriptions, statuses, strict=True):
            status = _with_conditions(status, ResolutionFailed=None)
            if subscription in changed:
                name = selected[subscription["metadata"]["name"]].name
                status |= {"currentCSV": name, "state": "UpgradePending", "installPlanRef": {"name": plan}}
            else:
                status = _with_conditions(status, BundleUnpacking=None)
            self._set_status(subscription, status, force=True)

    def _unpack_bundle(self, bundle):
        """Unpack `bundle` into a ConfigMap. Return False if it is inline or already unpacked."""
        if bundle.name in self._unpacked_bundles or bundle.entry.get("inline"):
            return False
        files = {
            f"{obj['metadata']['name']}.yaml": base64.b64encode(
                base64.b64encode(gzip.compress(json.dumps(obj).encode()))
            ).decode()
            for obj in (bundle.csv, *bundle.crds)
        }
        annotations = {"olm.contentEncoding": "gzip+base64"}
        self._api.add("ConfigMap", f"{GLOBAL_NAMESPACE}/{bundle.name}", annotations=annotations, binaryData=files)
        self._unpacked_bundles.add(bundle.name)
        return True

    def _create_plan(self, namespace, subscriptions, plans, bundles):
        is_manual = any(s["spec"].get("installPlanApproval") == "Manual" for s in subscriptions)
        steps, name = [], f"install-{secrets.token_hex(3)}"
        self._planned_csvs[name] = []
        for subscription, bundle in bundles:
            replaces = (subscription or {}).get("status", {}).get("installedCSV") or bundle.replaces
            csv = bundle.csv
            csv["spec"]["replaces"] = replaces
            csv["metadata"] |= {
                "namespace": namespace,
                "annotations": {PROPERTIES_ANNOTATION: format_properties_annotation(bundle)},
            }
            self._planned_csvs[name].append((csv, bundle, None if subscription else subscriptions[0]["spec"]))
            reference = {"kind": "ConfigMap", "name": bundle.name, "namespace": GLOBAL_NAMESPACE, "replaces": replaces}
            reference["properties"] = format_properties_annotation(bundle)
            account = build_object("ServiceAccount", bundle.package, labels=build_owner_labels(csv))
            for obj in (
                csv,
                *bundle.crds,
                account,
                *([] if subscription else [build_object("Subscription", bundle.package)]),
            ):
                manifest = _strip_requirements(obj) if bundle.entry.get("inline") else reference
                resource = {"kind": obj["kind"], "name": obj["metadata"]["name"], "manifest": json.dumps(manifest)}
                group, _, version = obj["apiVersion"].rpartition("/")
                resource |= {"group": group, "version": version, "sourceName": "", "sourceNamespace": ""}
                steps.append({"resolving": bundle.name, "resource": resource, "status": "Unknown"})
        spec = {
            "approval": "Manual" if is_manual else "Automatic",
            "approved": not is_manual,
            "clusterServiceVersionNames": [bundle.name for _, bundle in bundles],
            "generation": max((plan["spec"]["generation"] for plan in plans), default=0) + 1,
        }
        status = {"phase": "RequiresApproval" if is_manual else "Installing", "plan": steps, "catalogSources": []}
        self._api.add("InstallPlan", f"{namespace}/{name}", spec=spec, status=status)
        return name

    def _execute_plan(self, plan):
        namespace, name = plan["metadata"]["namespace"], plan["metadata"]["name"]
        planned = self._planned_csvs.get(name, [])
        created = [self._api.get(*get_object_key(csv)) or self._api.apply(csv, "catalog") for csv, _, _ in planned]
        status = {"phase": "Complete"}
        try:
            for csv, (_, bundle, source) in zip(created, planned, strict=True):
                for crd in bundle.crds:
                    label = {f"operators.coreos.com/{bundle.package}.{namespace}": ""}
                    self._api.apply(crd | {"metadata": crd["metadata"] | {"labels": label}}, "catalog")
                self._create_rbac_objects(csv, bundle.package)
                if source:
                    spec = {key: source[key] for key in ("source", "sourceNamespace")}
                    spec |= {"name": bundle.package, "channel": "stable", "startingCSV": bundle.name}
                    self._api.add(
                        "Subscription",
                        f"{namespace}/{bundle.package}-stable-generated",
                        annotations={"olm.generated-by": name},
                        spec=spec,
                        status={"currentCSV": bundle.name, "state": "UpgradePending", "installPlanRef": {"name": name}},
                    )
        except ApiStatusError as error:
            if "storedVersions" not in str(error):
                raise
            status = {"phase": "Failed", "message": "risk of data loss updating a CRD: it removes a stored version"}
        self._api.patch(*get_object_key(plan), {"status": status}, "/status")

    def _create_rbac_objects(self, csv, package):
        namespace, name = csv["metadata"]["namespace"], csv["metadata"]["name"]
        install, labels, owners = csv["spec"]["install"]["spec"], build_owner_labels(csv), [build_owner_reference(csv)]
        account = self._api.get("ServiceAccount", f"{namespace}/{package}") or {"metadata": {}}
        other_owners = [owner for owner in account["metadata"].get("ownerReferences", []) if owner not in owners]
        # Real OLM overwrites an existing ServiceAccount, and keeps only its owners and annotations.
        annotations = account["metadata"].get("annotations", {})
        desired = build_object(
            "ServiceAccount", f"{namespace}/{package}", ownerReferences=other_owners + owners, annotations=annotations
        )
        self._api.put(desired, "catalog") if account["metadata"] else self._api.apply(desired, "catalog")
        self._api.add(
            "Role",
            f"{namespace}/{name}",
            labels=labels,
            ownerReferences=owners,
            rules=install["permissions"][0]["rules"],
        )
        self._api.add(
            "ClusterRole", f"{name}-{namespace}", labels=labels, rules=install["clusterPermissions"][0]["rules"]
        )

    def _set_status(self, subscription, status, force=False):
        if _with_conditions(subscription.get("status", {})) == _with_conditions(status):
            return False
        patch = {
            "status": dict.fromkeys(subscription.get("status", {})) | status | {"lastUpdated": format_current_time()}
        }
        if not force:  # After a resolution, real OLM writes without a resourceVersion precondition.
            patch["metadata"] = {"resourceVersion": subscription["metadata"]["resourceVersion"]}
        self._api.patch(*get_object_key(subscription), patch, "/status")
        return True


def _get_catalog_path(subscription):
    return f"{subscription['spec']['sourceNamespace']}/{subscription['spec']['source']}"


def _with_conditions(status, **changes):
    """Return `status` with `changes` by condition type: a reason, (reason, message), or None to remove it."""
    conditions = {condition["type"]: condition for condition in status.get("conditions") or []}
    for name, change in changes.items():
        conditions.pop(name, None)
        if change:
            reason, message = (change, "") if isinstance(change, str) else change
            conditions[name] = {"type": name, "status": "True", "reason": reason, "message": message}
    return status | {"conditions": [conditions[name] for name in sorted(conditions)]}


def _strip_requirements(obj):
    """Return `obj` without requirement properties, like a plan from a catalog that serves `dependencies`."""
    if annotation := obj["metadata"].get("annotations", {}).get(PROPERTIES_ANNOTATION):
        kept = [entry for entry in json.loads(annotation)["properties"] if entry["type"] in ("olm.package", "olm.gvk")]
        return obj | {
            "metadata": obj["metadata"] | {"annotations": {PROPERTIES_ANNOTATION: json.dumps({"properties": kept})}}
        }
    return obj


def _build_package_manifest(path, package, channels):
    def build_entry(bundle):
        notice = {"deprecation": {"message": bundle.entry["deprecated"]}} if "deprecated" in bundle.entry else {}
        return {"name": bundle.name, "version": bundle.version, **notice}

    namespace, catalog = path.split("/")
    status = {"catalogSource": catalog, "catalogSourceNamespace": namespace, "defaultChannel": next(iter(channels))}
    status["channels"] = [
        {
            "name": name,
            "currentCSV": bundles[-1].name,
            "currentCSVDesc": bundles[-1].description | {"version": bundles[-1].version},
            "entries": [build_entry(bundle) for bundle in reversed(bundles)],
        }
        for name, bundles in channels.items()
    ]
    metadata = {"name": package, "namespace": namespace}
    return {
        "apiVersion": "packages.operators.coreos.com/v1",
        "kind": "PackageManifest",
        "metadata": metadata,
        "status": status,
    }
