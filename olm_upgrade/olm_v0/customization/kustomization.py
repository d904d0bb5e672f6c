"""Read a kustomization as the list of steps that kustomize would apply, with the release as its resources."""

import os
import re
from pathlib import Path

from olm_upgrade.core.documents import parse_documents, read_file
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.kinds import OLM_GROUP
from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.core.redaction import mask_user_url
from olm_upgrade.core.schema_validation import drop_nulls, validate_schema
from olm_upgrade.olm_v0.customization.patch_entries import read_patch_entry, require_valid_pattern
from olm_upgrade.olm_v0.customization.patch_schemas import Kustomization

KUSTOMIZATION_FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_RELEASE_FILE = re.compile(r"(olm[-_.])?(crds|olm)\.ya?ml")
_BUILD_HINT = "To use all of it, build it with kustomize and give the result as --source."


def find_kustomization_file(directory: Path) -> Path:
    for name in KUSTOMIZATION_FILE_NAMES:
        if os.path.isfile(directory / name):
            return directory / name
    raise Refused(f"{directory} is a directory with no {KUSTOMIZATION_FILE_NAMES[0]}")


def read_kustomization(document: Obj, path: Path, include_chain: tuple[Path, ...] = ()) -> list[Obj]:
    """Return the steps of `document` in kustomize's order. `include_chain` has the kustomizations that include it."""
    origin, directory = str(path), path.parent
    validate_schema(document, Kustomization, origin, _BUILD_HINT)
    if path.resolve() in include_chain:
        raise Refused(f"{path} includes itself")
    settings = drop_nulls(document)

    steps: list[Obj] = []
    for key in ("resources", "bases", "components"):
        for location in settings.get(key, []):
            steps += _read_resource(location, path, (*include_chain, path.resolve()))
    for text in settings.get("patchesStrategicMerge", []):
        is_inline = "\n" in text or text.startswith("{")
        steps += read_patch_entry({"patch" if is_inline else "path": text}, directory, origin)
    for entry in document.get("patches") or []:
        steps += read_patch_entry(entry, directory, origin)
    labels = [*settings.get("labels", []), {"pairs": settings.get("commonLabels"), "includeSelectors": True}]
    steps += [_build_step("labels", entry) for entry in labels if entry.get("pairs")]
    if annotations := settings.get("commonAnnotations"):
        steps.append(_build_step("commonAnnotations", {"pairs": annotations}))
    for entry in document.get("patchesJson6902") or []:
        steps += read_patch_entry(entry, directory, origin)
    steps += [_build_step("replicas", entry) for entry in settings.get("replicas", [])]
    for entry in settings.get("images", []):
        require_valid_pattern(entry["name"], origin)
        steps.append(_build_step("images", entry))
    return steps


def _build_step(transformer: str, settings: Obj) -> Obj:
    return {"transformer": transformer, "settings": settings}


def _read_resource(location: str, path: Path, include_chain: tuple[Path, ...]) -> list[Obj]:
    local_path = path.parent / location
    if os.path.isdir(local_path):
        base = find_kustomization_file(local_path)
        documents = parse_documents(read_file(base), str(base))
        return [step for document in documents for step in read_kustomization(document, base, include_chain)]
    if not _is_release(location, local_path):
        raise Refused(
            f"{path}: the resource {mask_user_url(location)} is no release of OLM, and patches cannot add objects",
            _BUILD_HINT,
        )
    return []


def _is_release(location: str, local_path: Path) -> bool:
    name = location.partition("?")[0].rpartition("/")[2]
    if _RELEASE_FILE.fullmatch(name) or "operator-framework/operator-lifecycle-manager" in location:
        return True
    if not os.path.isfile(local_path):
        return False
    names = (
        str(get_nested(obj, "metadata", "name")) for obj in parse_documents(read_file(local_path), str(local_path))
    )
    return any(name in ("olm-operator", f"clusterserviceversions.{OLM_GROUP}") for name in names)
