"""Export releases: a mirror directory for air-gapped clusters, and rendered manifests for a Git repository."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.errors import OlmUpgradeError, UsageError
from olm_upgrade.core.inputs import FilePath, Target
from olm_upgrade.core.objects import Obj
from olm_upgrade.olm_v0.customization.options import merge_options
from olm_upgrade.olm_v0.planning.customization import customize_crds, customize_objects
from olm_upgrade.olm_v0.planning.order import get_stage
from olm_upgrade.releases.base import CustomizationOptions
from olm_upgrade.releases.images import list_images, with_built_in_images
from olm_upgrade.releases.release import Release
from olm_upgrade.releases.source import DirectorySource, RenderedFileSource, open_source, write_release_directory
from olm_upgrade.releases.versions import format_tag

IMAGE_LIST_FILENAME = "images.txt"


@dataclass(frozen=True)
class MirrorResult:
    directory: Path
    versions: list[str]
    images: list[str]

    def to_dict(self) -> Obj:
        return {"folder": str(self.directory), "versions": self.versions, "images": self.images}


def mirror_releases(
    versions: Sequence[str], output_directory: Path, location: FilePath | None, timeout: float
) -> MirrorResult:
    """Add the releases `versions` to `output_directory`. Nothing is written unless every release loads."""
    source = open_source(location, Deadline(timeout))
    if isinstance(source, RenderedFileSource):
        raise UsageError("a mirror is made of published releases, not of one rendered file")
    releases = {format_tag(release.version): release for release in map(source.resolve_target, versions)}
    try:
        for name, release in releases.items():
            write_release_directory(output_directory / name, release.files)
            (output_directory / name / IMAGE_LIST_FILENAME).write_text(_join_lines(_list_images(release)))
        tags = [format_tag(version) for version in DirectorySource(output_directory).list_versions()]
        (output_directory / "index.json").write_text(json.dumps(tags) + "\n")
        all_images = {
            image for path in output_directory.glob(f"*/{IMAGE_LIST_FILENAME}") for image in path.read_text().split()
        }
        (output_directory / IMAGE_LIST_FILENAME).write_text(_join_lines(sorted(all_images)))
    except OSError as error:
        raise OlmUpgradeError(f"cannot write {error.filename}: {error.strerror}") from None
    return MirrorResult(
        output_directory,
        list(releases),
        sorted({image for release in releases.values() for image in _list_images(release)}),
    )


def render_manifests(target: Target, timeout: float) -> list[Obj]:
    """Return the customized CRDs and objects of `target`, in apply order."""
    release = open_source(target.source, Deadline(timeout)).resolve_target(target.version)
    options = merge_options(target, CustomizationOptions())
    objects = customize_objects(release.objects, release.version, options, release.crds)
    return sorted([*customize_crds(release.crds, options), *objects], key=get_stage)


def _list_images(release: Release) -> list[str]:
    return list_images(with_built_in_images(release.objects, release.version, lambda _: True))


def _join_lines(items: list[str]) -> str:
    return "".join(f"{item}\n" for item in items)
