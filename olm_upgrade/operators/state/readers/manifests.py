"""Read the manifests that an InstallPlan would install, before it is approved."""

import base64
import zlib
from contextlib import suppress
from functools import cached_property

from olm_upgrade.core import kinds
from olm_upgrade.core.documents import MAX_BYTES, parse_documents
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj, Ref, get_annotations, get_nested
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.operators.state.bundles import parse_json_or_none
from olm_upgrade.operators.state.olm_resources import InstallPlan

_GZIP_WINDOW = 16 + zlib.MAX_WBITS


class UnreadableBundleError(Exception):
    """A bundle's manifests cannot be read. The message gives the reason."""


class PlanContents:
    """The objects that an InstallPlan creates. The plan's steps are read lazily, if `manifests` do not suffice."""

    def __init__(self, client: Client, plan: InstallPlan, manifests: list[Obj]) -> None:
        self._client, self._plan, self._manifests = client, plan, manifests

    def creates_object(self, kind: str, name: str) -> bool:
        if any((obj["kind"], obj["metadata"]["name"]) == (kind, name) for obj in self._manifests):
            return True
        resources = (step["resource"] for step in self._steps)
        return any(
            (resource["kind"].replace("BundleSecret", "Secret"), resource["name"]) == (kind, name)
            for resource in resources
        )

    def defines_kind(self, ref: Ref) -> bool:
        """Return True if a CRD of the plan serves the kind and version of `ref`."""
        steps = (step for step in self._steps if step["resource"]["name"].endswith(f".{ref.group}"))
        manifests = list(self._manifests)
        for csv in {step["resolving"] for step in steps if step["resource"]["kind"] == kinds.CRD.name}:
            with suppress(UnreadableBundleError):
                manifests += read_manifests(self._client, self._plan, csv)
        return any(
            (get_nested(obj, "spec", "group"), get_nested(obj, "spec", "names", "kind"), version.get("name"))
            == (ref.group, ref.kind, ref.version)
            for obj in manifests
            if obj["kind"] == kinds.CRD.name
            for version in get_nested(obj, "spec", "versions", default=[])
            if version.get("served")
        )

    @cached_property
    def _steps(self) -> list[Obj]:
        return _read_all_steps(self._client, self._plan)


def read_steps(client: Client, plan: InstallPlan, csv: str) -> list[Obj]:
    """Return the resources of the steps of `plan` that belong to the bundle `csv`."""
    return [step["resource"] for step in _read_all_steps(client, plan) if step.get("resolving") == csv]


def _read_all_steps(client: Client, plan: InstallPlan) -> list[Obj]:
    plans = client.list_objects(Query(kinds.INSTALL_PLAN, Ref.from_object(plan.identity).namespace, name=plan.name))
    return [step for obj in plans for step in get_nested(obj, "status", "plan", default=[])]


def read_manifests(client: Client, plan: InstallPlan, csv: str) -> list[Obj]:
    """Return the manifests of the bundle `csv` in `plan`, without the RBAC objects that OLM generates from the CSV."""
    resources = read_steps(client, plan, csv)
    csv_resource = next((resource for resource in resources if resource["kind"] == "ClusterServiceVersion"), None)
    if csv_resource is None:
        raise UnreadableBundleError("this OLM unpacks a bundle only once its plan is approved")
    reference = parse_json_or_none(csv_resource.get("manifest"))
    if get_nested(reference, "kind") == "ConfigMap":
        manifests = _read_unpacked_bundle(client, kinds.CONFIG_MAP.to_ref(reference["name"], reference["namespace"]))
    else:
        inline = ((resource, parse_json_or_none(resource.get("manifest"))) for resource in resources)
        manifests = [
            {"kind": resource["kind"]} | manifest
            for resource, manifest in inline
            if isinstance(manifest, dict) and not get_nested(manifest, "metadata", "labels", "olm.owner")
        ]
    manifests = [
        manifest
        for manifest in manifests
        if isinstance(get_nested(manifest, "kind"), str) and get_nested(manifest, "metadata", "name")
    ]
    if not any(manifest["kind"] == "ClusterServiceVersion" for manifest in manifests):
        raise UnreadableBundleError("the unpacked bundle has no CSV")
    return manifests


def _read_unpacked_bundle(client: Client, ref: Ref) -> list[Obj]:
    try:
        config_map = client.get(ref)
    except Forbidden:
        raise UnreadableBundleError(
            f"missing permission to get configmaps in {ref.namespace}, where OLM unpacks bundles"
        ) from None
    if config_map is None:
        raise UnreadableBundleError(f"{ref}, which held the unpacked bundle, is gone")
    try:
        if get_annotations(config_map).get("olm.contentEncoding") == "gzip+base64":
            files = [_decompress(text) for text in get_nested(config_map, "binaryData", default={}).values()]
        else:
            files = [text.encode() for text in get_nested(config_map, "data", default={}).values()]
        # OLM reads only the first document of each file.
        return [document for data in files for document in parse_documents(data, str(ref))[:1]]
    except ValueError, zlib.error:
        raise UnreadableBundleError(f"{ref} cannot be decoded") from None
    except Refused as error:
        raise UnreadableBundleError(error.message) from None


def _decompress(text: str) -> bytes:
    # Base64-encoded twice: by opm, and by Kubernetes, as every binary field is.
    return zlib.decompressobj(_GZIP_WINDOW).decompress(base64.b64decode(base64.b64decode(text)), MAX_BYTES + 1)
