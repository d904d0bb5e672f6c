"""Read a --patch file: a kustomization, a list of its `patches`, or a strategic merge patch."""

import os
from pathlib import Path
from typing import Any

from olm_upgrade.core.documents import parse_documents, read_file
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.schema_validation import validate_schema
from olm_upgrade.olm_v0.customization.kustomization import (
    KUSTOMIZATION_FILE_NAMES,
    find_kustomization_file,
    read_kustomization,
)
from olm_upgrade.olm_v0.customization.patch_entries import read_patch_entry
from olm_upgrade.olm_v0.customization.patch_schemas import Kustomization, PatchEntry

_KUSTOMIZATION_KEYS = set(Kustomization.__struct_encode_fields__) - {"apiVersion", "kind", "metadata"}


def read_patches(path: Path) -> list[Obj]:
    """Return the patches in the file or kustomization directory `path`, in the record's storage format."""
    if os.path.isdir(path):
        path = find_kustomization_file(path)
    patches: list[Obj] = []
    is_kustomization = False
    for document in parse_documents(read_file(path), str(path)):
        is_kustomization |= _is_for_kustomize(document, path)
        if isinstance(document, dict) and (is_kustomization or document.keys() & _KUSTOMIZATION_KEYS):
            patches += read_kustomization(document, path)
        else:
            entries = document if isinstance(document, list) else [document]
            patches += [patch for entry in entries for patch in _read_standalone_entry(entry, path)]
    if not (patches or is_kustomization):
        raise Refused(f"{path} holds no patch")
    return [
        get_patch_file_identity(path) | patch | ({"kustomize": True} if is_kustomization else {}) for patch in patches
    ]


def get_patch_file_identity(path: Path) -> Obj:
    """Return the file name of `path`, and its directory relative to the working directory.

    A kustomization always gets a directory, since all kustomizations have the same file name.
    """
    if os.path.isdir(path):
        path = find_kustomization_file(path)
    directory = Path(os.path.abspath(path.parent))
    if directory != Path.cwd():
        display_path = (
            directory.relative_to(Path.cwd())
            if directory.is_relative_to(Path.cwd())
            else Path(os.path.normpath(path.parent))
        )
        return {"file": path.name, "folder": display_path.as_posix()}
    if path.name in KUSTOMIZATION_FILE_NAMES:
        return {"file": path.name, "folder": directory.name}
    return {"file": path.name}


def _is_for_kustomize(document: Any, path: Path) -> bool:
    if not isinstance(document, dict):
        return False
    return (
        path.name in KUSTOMIZATION_FILE_NAMES
        or document.get("kind") in ("Kustomization", "Component")
        or "resources" in document
    )


def _read_standalone_entry(entry: Any, path: Path) -> list[Obj]:
    if not isinstance(entry, dict) or "op" in entry:
        raise Refused(f"{path} is not a patch of a named object", "Put JSON patches under `target:` and `patch:`.")
    if not entry.keys() & {"patch", "path"}:
        body = {key: value for key, value in entry.items() if key != "target"}
        entry = {"target": entry.get("target"), "patch": body}
    validate_schema(entry, PatchEntry, str(path))
    return read_patch_entry(entry, path.parent, str(path))
