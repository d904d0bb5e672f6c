"""Merge a command's options with those stored on the cluster."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from olm_upgrade.core.errors import UsageError
from olm_upgrade.core.inputs import Target
from olm_upgrade.core.objects import Obj
from olm_upgrade.manifests.patches import get_patch_name
from olm_upgrade.olm_v0.customization.patch_files import get_patch_file_identity, read_patches
from olm_upgrade.olm_v0.planning.customization import get_patch_content
from olm_upgrade.releases.base import CustomizationOptions


def merge_options(target: Target, stored: CustomizationOptions) -> CustomizationOptions:
    """Return `stored` updated by `target`. A patch file replaces its stored version, so the command is idempotent."""
    if target.reset_options:
        stored = CustomizationOptions()
    files: dict[str, list[Obj]] = {}
    for patch in stored.patches:
        files.setdefault(get_patch_name(patch), []).append(patch)
    new_files = {
        get_patch_name(get_patch_file_identity(Path(path))): read_patches(Path(path)) for path in target.patches
    }
    for name, patches in new_files.items():
        if name not in files:
            candidates = (old for old in files if old not in new_files)
            moved_from = next((old for old in candidates if _is_same_file(old, files[old], name, patches)), None)
            files = {name if old == moved_from else old: kept for old, kept in files.items()}
        files[name] = patches
    return replace(
        stored,
        patches=[patch for patches in files.values() for patch in patches],
        image_mirrors=stored.image_mirrors | validate_mirrors(target.image_mirrors),
        default_catalog=stored.default_catalog if target.default_catalog is None else target.default_catalog,
    )


def validate_mirrors(mirrors: Mapping[str, str]) -> dict[str, str]:
    trimmed = {source.rstrip("/"): mirror.rstrip("/") for source, mirror in mirrors.items()}
    if any(not name or "://" in name or set(name) & set(" @") for pair in trimmed.items() for name in pair):
        raise UsageError(
            "an image mirror is FROM=TO with no scheme or login, such as quay.io=registry.example.com/quay"
        )
    return trimmed


def _is_same_file(old_name: str, old: list[Obj], new_name: str, new: list[Obj]) -> bool:
    """Return True if both names are one patch file, passed from different directories.

    Return False if in doubt, so that both are kept.
    """
    old_parts, new_parts = PurePosixPath(old_name).parts, PurePosixPath(new_name).parts
    if old_parts[-1] != new_parts[-1]:
        return False
    if list(map(get_patch_content, old)) == list(map(get_patch_content, new)):
        return True
    has_same_suffix = all(left == right for left, right in zip(reversed(old_parts), reversed(new_parts), strict=False))
    return has_same_suffix and not _collect_patched_fields(old).isdisjoint(_collect_patched_fields(new))


def _collect_patched_fields(patches: list[Obj]) -> set[tuple[str, ...]]:
    def walk_paths(value: Any) -> Iterator[tuple[str, ...]]:
        if isinstance(value, dict) and "op" in value:
            is_append = value["path"].endswith("/-")
            yield (value["path"], json.dumps(value.get("value")) if is_append else "")
        elif isinstance(value, dict):
            name = str(value.get("name", ""))
            for key in value.keys() - {"apiVersion", "kind", "name", "namespace"}:
                yield from ((name, key, *path) for path in walk_paths(value[key]))
        elif isinstance(value, list):
            for item in value:
                yield from walk_paths(item)
        else:
            yield ()

    return {
        (json.dumps(patch.get("target"), sort_keys=True), *path)
        for patch in patches
        for path in walk_paths(patch.get("patch", patch.get("settings")))
    }
