"""Merge an image in two parts: its repository, and its build (the tag or digest)."""

import json
import re
from dataclasses import dataclass

from olm_upgrade.core.arguments import ARGV_FIELDS
from olm_upgrade.manifests.tree import FieldPath
from olm_upgrade.releases.base import CustomizationOptions
from olm_upgrade.releases.catalog import OLDEST_VERSION, find_version_by_digest
from olm_upgrade.releases.images import is_image_flag, split_image
from olm_upgrade.releases.versions import find_version

_UPSTREAM_REPOSITORY = "quay.io/operator-framework/olm"
# Registries that allow no nested paths flatten the name.
_MIRROR_OF_UPSTREAM = re.compile(r"(.*[/_.-])?operator-framework[/_.-]+olm")
_OLM_CONTAINERS = ("olm-operator", "catalog-operator", "packageserver")


@dataclass(frozen=True)
class MergedImage:
    image: str  # Keeps the repository and the build that the admin overrode, if any.
    has_conflict: bool  # The release has changed a part that the admin overrode.


def is_image_field(path: FieldPath) -> bool:
    grandparent, parent, field = ("", "", "", *path)[-3:]
    if grandparent in ("containers", "initContainers"):
        return field == "image"
    return parent in ARGV_FIELDS and is_image_flag(field)


def merge_image(
    path: FieldPath, bases: list[str | None], live: str, target: str, options: CustomizationOptions
) -> MergedImage:
    repository, build = split_image(live)
    target_repository, target_build = split_image(target)
    old_repositories = [split_image(base)[0] if base else None for base in bases]
    old_builds = [split_image(base)[1] if base else None for base in bases]

    is_repository_overridden = repository not in (target_repository, *old_repositories)
    if build in (target_build, *old_builds):
        is_pinned = False
    elif path[-2] in _OLM_CONTAINERS or path[-1] == "--util-image":
        is_release_repository = not is_repository_overridden and not _is_custom_repository(repository, options)
        is_pinned = not (is_release_repository or _is_upstream_build(repository, build, old_builds))
    elif path[-2] in ARGV_FIELDS:
        is_pinned = build not in ("", ":latest")  # Charts and older binaries default to that for the helper images.
    else:
        is_pinned = True

    release_changed_repository = old_repositories[0] not in (None, target_repository)
    return MergedImage(
        image=(repository if is_repository_overridden else target_repository) + (build if is_pinned else target_build),
        has_conflict=(is_repository_overridden and release_changed_repository)
        or (is_pinned and old_builds[0] != target_build),
    )


def _is_custom_repository(repository: str, options: CustomizationOptions) -> bool:
    """Return True if `repository` is in the release's objects only because the admin rewrote their images."""
    if repository == _UPSTREAM_REPOSITORY:
        return False
    is_mirrored = repository.startswith(tuple(options.image_mirrors.values()))
    return is_mirrored or repository in json.dumps(options.patches) or bool(_MIRROR_OF_UPSTREAM.fullmatch(repository))


def _is_upstream_build(repository: str, build: str, old_builds: list[str | None]) -> bool:
    """Return True if the tag or digest `build` identifies an upstream image, not a custom build of OLM."""
    image_tag, _, digest = build.removeprefix(":").partition("@")
    if repository == _UPSTREAM_REPOSITORY:
        return True
    is_mirror = bool(_MIRROR_OF_UPSTREAM.fullmatch(repository))
    if digest:
        old_digests = {old.partition("@")[2] for old in old_builds if old and "@" in old}
        # With no digest to compare it to, decide by the repository name.
        return digest in old_digests or find_version_by_digest(digest) is not None or (is_mirror and not old_digests)
    version = find_version(image_tag)
    is_release_tag = version is not None and version.major == 0 and version >= OLDEST_VERSION
    return is_release_tag or (is_mirror and image_tag in ("", "latest", "master"))
