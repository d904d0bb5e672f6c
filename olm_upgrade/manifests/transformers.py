"""Apply a kustomization's `images`, `labels`, `commonAnnotations` and `replicas` to an object.

Each transformer changes exactly the fields that it changes in kustomize.
"""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from olm_upgrade.core.objects import Obj, get_name, list_containers
from olm_upgrade.releases.images import split_image

_POD_SPEC_PATH = "spec/template/spec"
# Labels are added to each of these selectors, if it exists.
_SELECTORS = {
    "Deployment": (
        *(
            f"{_POD_SPEC_PATH}/affinity/{affinity}/{term}/labelSelector"
            for affinity in ("podAffinity", "podAntiAffinity")
            for term in (
                "requiredDuringSchedulingIgnoredDuringExecution",
                "preferredDuringSchedulingIgnoredDuringExecution/podAffinityTerm",
            )
        ),
        f"{_POD_SPEC_PATH}/topologySpreadConstraints/labelSelector",
    ),
    "NetworkPolicy": ("spec/podSelector", "spec/ingress/from/podSelector", "spec/egress/to/podSelector"),
}


def apply_transformer(obj: Obj, transformer: str, settings: Obj) -> Obj:
    # A CRD's schema is large, and no transformer changes it.
    mutable_keys = ["metadata"] if obj["kind"] == "CustomResourceDefinition" else list(obj)
    result = obj | {key: deepcopy(obj[key]) for key in mutable_keys}
    TRANSFORMERS[transformer](result, settings)
    return result


def _add_labels(obj: Obj, settings: Obj) -> None:
    labels, in_selectors = settings["pairs"], settings.get("includeSelectors")
    _add_entries(obj, ("metadata", "labels"), labels)
    if obj["kind"] == "Deployment" and (in_selectors or settings.get("includeTemplates")):
        _add_entries(obj, ("spec", "template", "metadata", "labels"), labels)
    if not in_selectors:
        return
    if obj["kind"] == "Deployment":
        _add_entries(obj, ("spec", "selector", "matchLabels"), labels)
    if obj["kind"] == "Service":
        _add_entries(obj, ("spec", "selector"), labels)
    for path in _SELECTORS.get(obj["kind"], ()):
        for match_labels in _find_maps(obj, [*path.split("/"), "matchLabels"]):
            match_labels.update(labels)


def _add_annotations(obj: Obj, settings: Obj) -> None:
    _add_entries(obj, ("metadata", "annotations"), settings["pairs"])
    if obj["kind"] == "Deployment":
        _add_entries(obj, ("spec", "template", "metadata", "annotations"), settings["pairs"])


def _set_replicas(obj: Obj, settings: Obj) -> None:
    if (obj["kind"], get_name(obj)) == ("Deployment", settings["name"]):
        obj["spec"]["replicas"] = settings["count"]


def _set_image(obj: Obj, settings: Obj) -> None:
    for container in list_containers(obj):
        if re.fullmatch(rf"{settings['name']}(:[\w.{{}}-]*)?(@\w+:[\w.{{}}-]*)?", container["image"]):
            repository, build = split_image(container["image"])
            new_build = "".join(
                separator + settings[key] for separator, key in ((":", "newTag"), ("@", "digest")) if settings.get(key)
            )
            container["image"] = (settings.get("newName") or repository) + (new_build or build)


def _add_entries(obj: Obj, path: tuple[str, ...], entries: dict[str, str]) -> None:
    for key in path:
        obj[key] = obj.get(key) or {}
        obj = obj[key]
    obj.update(entries)


def _find_maps(value: Any, path: list[str]) -> Iterator[Obj]:
    if isinstance(value, list):
        for item in value:
            yield from _find_maps(item, path)
    elif isinstance(value, dict) and path:
        yield from _find_maps(value.get(path[0]), path[1:])
    elif isinstance(value, dict):
        yield value


TRANSFORMERS: dict[str, Callable[[Obj, Obj], None]] = {
    "labels": _add_labels,
    "commonAnnotations": _add_annotations,
    "replicas": _set_replicas,
    "images": _set_image,
}
