"""Build the catalog entries and bundles of the scenarios' sample operators.

A package is a list of versions, which is its channel `stable`, or a dict of such lists. Each version replaces the one
before it. An entry is a version string, or a dict with `version` and any of these keys:

- upgrade graph: `replaces`, `skips`, `skipRange`, `deprecated`
- requirements: `requires` ({package: range}), `constraint` (an olm.constraint), `modes`, `minKubeVersion`
- workload: `image`, `command`, `labels` (its selector), `pod` (fields of the pod's spec), `rules`, `webhook`,
  `container` (fields of its container)
- `crds`: {kind: {version: the properties of its spec}}. The last version is the storage version.
"""

import json

from harness.api import build_object

IDLE_IMAGE = "registry.k8s.io/pause:lab"  # Its entry point sleeps, and /bin/sleep is its only program.
MISSING_IMAGE = "quay.io/lab/operator:missing"
FAILING_COMMAND = ["/bin/sleep", "no-number"]
SHORT_LIVED_COMMAND = ["/bin/sleep", "2"]
ALL_MODES = ["OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"]


class SampleBundle:
    def __init__(self, package, entry, previous):
        self.entry = entry = {"version": entry} if isinstance(entry, str) else entry
        self.package, self.version = package, entry["version"]
        self.name = format_csv_name(package, self.version)
        self.replaces = entry.get("replaces", previous.name if previous else "")
        self.crds = [self._build_crd(kind, versions) for kind, versions in entry.get("crds", {}).items()]

    @property
    def properties(self):
        properties = [("olm.package", {"packageName": self.package, "version": self.version})]
        properties += [
            ("olm.gvk", {"group": self._group, "kind": crd["kind"], "version": crd["version"]})
            for crd in self._owned_crds
        ]
        requires = self.entry.get("requires", {}).items()
        properties += [
            ("olm.package.required", {"packageName": name, "versionRange": version_range})
            for name, version_range in requires
        ]
        properties += [("olm.constraint", self.entry["constraint"])] if "constraint" in self.entry else []
        return [{"type": kind, "value": value} for kind, value in properties]

    @property
    def csv(self):
        entry, package = self.entry, self.package
        labels = {"app": package, **entry.get("labels", {})}
        container = {
            "name": "main",
            "image": entry.get("image", IDLE_IMAGE),
            "env": [{"name": "VERSION", "value": self.version}],
            **({"command": entry["command"]} if "command" in entry else {}),
            **entry.get("container", {}),
        }
        pod = {"serviceAccountName": package, "terminationGracePeriodSeconds": 0, "containers": [container]}
        template = {"metadata": {"labels": labels}, "spec": pod | entry.get("pod", {})}
        deployment = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
        read_rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]
        install = {
            "clusterPermissions": [{"serviceAccountName": package, "rules": entry.get("rules", read_rules)}],
            "permissions": [{"serviceAccountName": package, "rules": read_rules}],
            "deployments": [{"name": package, "spec": deployment}],
        }
        spec = {
            "displayName": package,
            "version": self.version,
            "installModes": [{"type": mode, "supported": mode in entry.get("modes", ALL_MODES)} for mode in ALL_MODES],
            "customresourcedefinitions": {"owned": self._owned_crds},
            "install": {"strategy": "deployment", "spec": install},
            **({"minKubeVersion": entry["minKubeVersion"]} if "minKubeVersion" in entry else {}),
            **({"webhookdefinitions": [self._webhook]} if entry.get("webhook") else {}),
        }
        return build_object("ClusterServiceVersion", self.name, spec=spec)

    @property
    def description(self):
        """The CSV fields that a catalog serves without unpacking the bundle."""
        spec = self.csv["spec"]
        return {key: spec[key] for key in ("displayName", "installModes", "minKubeVersion") if key in spec}

    @property
    def _group(self):
        return f"{self.package}.example.com"

    @property
    def _owned_crds(self):
        return [
            {"name": crd["metadata"]["name"], "kind": crd["spec"]["names"]["kind"], "version": version["name"]}
            for crd in self.crds
            for version in crd["spec"]["versions"]
        ]

    @property
    def _webhook(self):
        rule = {"apiGroups": [self._group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["guards"]}
        return {
            "type": "ValidatingAdmissionWebhook",
            "generateName": f"guard.{self._group}",
            "deploymentName": self.package,
            "containerPort": 443,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "rules": [rule],
            "webhookPath": "/validate",
        }

    def _build_crd(self, kind, versions):
        def build_version(name, fields):
            schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
            is_stored = name == list(versions)[-1]
            return {"name": name, "served": True, "storage": is_stored, "schema": {"openAPIV3Schema": schema}}

        plural = f"{kind.lower()}s"
        spec = {"group": self._group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [build_version(name, fields) for name, fields in versions.items()]
        return build_object("CustomResourceDefinition", f"{plural}.{self._group}", spec=spec)


def format_csv_name(package, version):
    return f"{package}.v{version.replace('+', '-')}"


def build_channels(package, package_spec):
    """Return the bundles of `package` by channel name, oldest first. The first channel is the default."""
    channels = {}
    for name, entries in (package_spec if isinstance(package_spec, dict) else {"stable": package_spec}).items():
        channels[name] = []
        for entry in entries:
            channels[name].append(SampleBundle(package, entry, channels[name][-1] if channels[name] else None))
    return channels


def format_properties_annotation(bundle):
    return json.dumps({"properties": bundle.properties})
