"""Parse a release's two files into objects, and reject an incomplete release."""

import re
from collections import Counter
from dataclasses import dataclass, field

from packaging.version import Version

from olm_upgrade.core.documents import parse_documents
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.kinds import CRD, KNOWN_KINDS, OLM_GROUP
from olm_upgrade.core.object_schemas import find_object_error
from olm_upgrade.core.objects import (
    Obj,
    Ref,
    get_annotations,
    get_labels,
    get_name,
    get_nested,
    list_containers,
    list_deployment_specs,
)
from olm_upgrade.releases.cache import parse_with_cache
from olm_upgrade.releases.catalog import OLDEST_VERSION
from olm_upgrade.releases.images import find_image_version
from olm_upgrade.releases.versions import find_version, format_tag

RELEASE_FILES = ("crds.yaml", "olm.yaml")
CORE_CRDS = [
    f"{plural}.{OLM_GROUP}"
    for plural in ("catalogsources", "clusterserviceversions", "installplans", "operatorgroups", "subscriptions")
]
_DOWNLOAD_AGAIN_HINT = "Copy the file again from the release's page, or try another --source."


@dataclass(frozen=True)
class Release:
    version: Version
    crds: list[Obj] = field(repr=False)
    objects: list[Obj] = field(repr=False)
    files: dict[str, bytes] = field(default_factory=dict, repr=False, compare=False)  # As published.


def get_declared_version(csv: Obj | None) -> Version | None:
    return find_version(get_labels(csv).get("olm.version")) or find_version(get_nested(csv, "spec", "version"))


def parse_release(files: dict[str, bytes], origin: str, expected: Version | None) -> Release:
    crd_documents = parse_with_cache(files["crds.yaml"], lambda: _parse_file(files["crds.yaml"], f"{origin}/crds.yaml"))
    crds, objects = _partition_crds([*crd_documents, *_parse_file(files["olm.yaml"], f"{origin}/olm.yaml")], origin)
    for name, problem in zip(
        RELEASE_FILES, (_find_crd_problem(crds, objects), _find_object_problem(objects)), strict=True
    ):
        if problem:
            raise Refused(f"{origin}/{name} is truncated or incomplete: {problem}", _DOWNLOAD_AGAIN_HINT)
    version = _find_csv_version(objects)
    if version is None or expected not in (None, version):
        detail = f"says that it is {format_tag(version)}" if version else "names no version"
        raise Refused(
            f"{origin}/olm.yaml {detail}" + (f", not {format_tag(expected)}" if expected else ""), _DOWNLOAD_AGAIN_HINT
        )
    return Release(version, crds, objects, files)


def parse_rendered_release(data: bytes, origin: str, expected: Version | None) -> Release:
    """Parse `data` as a whole release in one file: the output of `render`, `helm template` or `kustomize build`."""
    crds, objects = _partition_crds([obj for obj in _parse_file(data, origin) if not _is_excluded_hook(obj)], origin)
    if problem := _find_crd_problem(crds, objects) or _find_object_problem(objects):
        hint = "It needs all of OLM, CRDs included (`helm template --include-crds`), each object with its namespace."
        raise Refused(f"{origin} is truncated or incomplete: {problem}", hint)
    # A chart may put its own version in the CSV, so the image takes precedence, then `expected`.
    controllers = (
        container
        for obj in objects
        for container in list_containers(obj)
        if (container.get("command") or [""])[0].endswith("/olm")
    )
    image_version = _filter_supported_version(
        next((find_image_version(container["image"]) for container in controllers), None)
    )
    if expected and image_version not in (None, expected):
        raise Refused(
            f"{origin} runs the image of {format_tag(image_version or expected)}, not of {format_tag(expected)}"
        )
    version = image_version or expected or _filter_supported_version(_find_csv_version(objects))
    if version is None:
        raise Refused(f"{origin} does not say which release of OLM it is", "Name the release as VERSION.")
    return Release(version, crds, objects)


def _partition_crds(documents: list[Obj], origin: str) -> tuple[list[Obj], list[Obj]]:
    crds = list({get_name(obj): obj for obj in documents if obj["kind"] == CRD.name}.values())
    if any(crd["apiVersion"] != CRD.api_version for crd in crds):
        raise Refused(f"{origin} has v1beta1 CRDs: releases before {format_tag(OLDEST_VERSION)} are not supported")
    return crds, [obj for obj in documents if obj["kind"] != CRD.name]


def _find_csv_version(objects: list[Obj]) -> Version | None:
    return next(
        filter(None, (get_declared_version(obj) for obj in objects if obj["kind"] == "ClusterServiceVersion")), None
    )


def _filter_supported_version(version: Version | None) -> Version | None:
    return version if version and version.major == 0 and version >= OLDEST_VERSION else None


def _is_excluded_hook(obj: Obj) -> bool:
    """Return True if `obj` is a hook that is not part of an installation, such as a Helm test or an uninstall Job."""
    annotations = get_annotations(obj)
    events = annotations.get("helm.sh/hook") or annotations.get("argocd.argoproj.io/hook")
    return bool(events) and (obj["kind"] in ("Job", "Pod") or not re.search("(?i)install|upgrade|sync", events or ""))


def _parse_file(data: bytes, origin: str) -> list[Obj]:
    if re.match(rb"\s*<", data):
        raise Refused(
            f"{origin} is an HTML page, not a manifest", "Check whether a proxy or a login page is in the way."
        )
    try:
        documents = parse_documents(data, origin)
    except Refused as error:
        raise Refused(error.message, f"It may be truncated. {_DOWNLOAD_AGAIN_HINT}") from None
    if documents in (["Not Found"], [{"404": "Not Found"}]):
        raise Refused(f"{origin} holds only 'Not Found': it is a saved error page", _DOWNLOAD_AGAIN_HINT)
    if not documents:
        raise Refused(f"{origin} is empty", _DOWNLOAD_AGAIN_HINT)
    for number, document in enumerate(documents, 1):
        names = (
            get_nested(document, "apiVersion"),
            get_nested(document, "kind"),
            get_nested(document, "metadata", "name"),
        )
        if not all(isinstance(name, str) and name for name in names):
            raise Refused(
                f"{origin} is truncated or is not a manifest: document {number} is no object", _DOWNLOAD_AGAIN_HINT
            )
        if schema_error := find_object_error(document):
            raise Refused(
                f"{origin} is truncated or malformed: in {names[1]} {names[2]}, {schema_error}", _DOWNLOAD_AGAIN_HINT
            )
        document.pop("status", None)
        document["metadata"].pop("creationTimestamp", None)
    return documents


def _find_crd_problem(crds: list[Obj], objects: list[Obj]) -> str:
    for crd in crds:
        versions = crd["spec"]["versions"]
        # Subscriptions come last in every release, and end with their status subresource.
        is_complete = get_name(crd) != CORE_CRDS[-1] or all(
            get_nested(version, "subresources", "status") == {} for version in versions
        )
        if not (is_complete and any(version["storage"] for version in versions)):
            return f"CRD {get_name(crd)} ends early"
    if missing := sorted(set(CORE_CRDS) - set(map(get_name, crds))):
        return f"it has no CRD {missing[0]}"
    kinds = {crd["spec"]["names"]["kind"] for crd in crds}
    used_kinds = (ref.kind for ref in map(Ref.from_object, objects) if ref.group == OLM_GROUP)
    return next((f"it has no CRD for {kind}" for kind in used_kinds if kind not in kinds), "")


def _find_object_problem(objects: list[Obj]) -> str:
    for obj in objects:
        ref, kind = Ref.from_object(obj), KNOWN_KINDS.get((obj["apiVersion"], obj["kind"]))
        if kind and kind.namespaced and not ref.namespace:
            return f"{ref} has no namespace"
        if not _has_trailing_fields(obj):
            return f"{ref} ends early"
    if duplicates := [ref for ref, count in Counter(map(Ref.from_object, objects)).items() if count > 1]:
        return f"{duplicates[0]} appears twice"
    present = {(obj["kind"], get_name(obj)) for obj in objects}
    if not any(kind == "Deployment" for kind, _ in present):
        return "it has no Deployment"
    if not present & {("ClusterServiceVersion", "packageserver"), ("Deployment", "packageserver")}:
        return "it has no ClusterServiceVersion packageserver"
    return ""


def _has_trailing_fields(obj: Obj) -> bool:
    """Return True if `obj` has the fields that end it in upstream's manifests. Truncated YAML is often still valid."""
    try:
        if obj["kind"] == "CatalogSource":
            spec = obj["spec"]
            has_interval = (
                "updateStrategy" not in spec or spec["updateStrategy"]["registryPoll"]["interval"][-1] in "smh"
            )
            has_pod_config = "grpcPodConfig" not in spec or None not in spec["grpcPodConfig"].values()
            has_origin = any(spec.get(source) for source in ("image", "address", "configMap"))
            return has_interval and has_pod_config and has_origin
        if obj["kind"] == "ClusterServiceVersion":
            apis = obj["spec"]["apiservicedefinitions"]["owned"]
            if not (list(list_deployment_specs(obj)) and all(api["containerPort"] for api in apis)):
                return False
        return True
    except KeyError, TypeError, AttributeError, IndexError:
        return False
