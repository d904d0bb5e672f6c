"""Detect the installed release from several signals. The CSV's version alone changes on write, whatever is running."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from olm_upgrade.core.objects import Obj, get_nested, list_containers
from olm_upgrade.releases import catalog
from olm_upgrade.releases.base import Base
from olm_upgrade.releases.images import find_image_version, split_image
from olm_upgrade.releases.release import get_declared_version
from olm_upgrade.releases.versions import format_tag

CONTROLLERS = {"olm": "olm-operator", "catalog": "catalog-operator"}  # Each program, and its default Deployment name.
PACKAGE_SERVER = "package-server"
# OLM's first release with a packageserver CSV, and its next major version. A number outside these is a chart's own.
_VERSION_RANGE = Version("0.7.0"), Version("1.0.0")


@dataclass(frozen=True)
class Detection:
    version: Version | None  # The running version, if it can be detected.
    versions: list[Version]  # The releases of all components, oldest first.
    mixed: bool  # The components use images of different releases.

    @property
    def tag(self) -> str | None:
        return format_tag(self.version) if self.version else None


def get_binary_name(container: Obj) -> str:
    path = str((container.get("command") or [""])[0])
    name = path.rpartition("/")[2]
    if name == "catalog" and path != "/bin/catalog" and "olm" not in str(container.get("image")):
        return ""  # Other products have a program of that name.
    return name if name in (*CONTROLLERS, PACKAGE_SERVER) else ""


def get_main_container(obj: Obj | None) -> Obj:
    """Return the container of `obj`, a Deployment or CSV, that runs an OLM program, or {}. Skips sidecars."""
    return next(filter(get_binary_name, list_containers(obj)), {}) if obj else {}


def get_program(obj: Obj | None) -> str:
    return get_binary_name(get_main_container(obj))


def get_image(obj: Obj | None) -> str:
    return str(get_main_container(obj).get("image", ""))


def detect_version(controllers: Sequence[Obj], packageserver: Obj | None, recorded: Sequence[Base]) -> Detection:
    declared = get_declared_version(packageserver)
    if declared == catalog.MISLABELED_AS and any(map(_is_from_mislabeled_release, controllers)):
        declared = catalog.MISLABELED_VERSION
    if declared and not _VERSION_RANGE[0] <= declared < _VERSION_RANGE[1]:
        declared = None

    def detect_release(obj: Obj) -> Version | None:
        """Return the release of `obj`, preferring its image: a chart may set any version in the CSV."""
        tag_or_digest, image = _get_tag_or_digest(obj), get_image(obj)
        matching_versions = [
            base.version for base in recorded if tag_or_digest in map(_get_tag_or_digest, base.objects)
        ]
        if matching_versions:
            return declared if declared in matching_versions else matching_versions[-1]
        # A private registry may number its tags in its own way.
        version = find_image_version(image)
        is_upstream_image = "operator-framework" in image or declared is None
        if version and (
            version in catalog.RELEASE_DATES or (is_upstream_image and _VERSION_RANGE[0] <= version < _VERSION_RANGE[1])
        ):
            return version
        return declared if tag_or_digest == _get_tag_or_digest(packageserver) else None

    workloads = [*controllers, *filter(None, [packageserver])]
    versions = {version for version in map(detect_release, workloads) if version}
    running = [version for version in map(detect_release, controllers) if version]
    return Detection(
        version=min(running or versions, default=None),
        versions=sorted(versions),
        mixed=len(set(map(_get_tag_or_digest, workloads))) > 1 and len(set(map(detect_release, workloads))) > 1,
    )


def _get_tag_or_digest(obj: Obj | None) -> str | None:
    image = get_image(obj)
    return split_image(image)[1] if image else None


def _is_from_mislabeled_release(controller: Obj) -> bool:
    arguments = [str(token) for container in list_containers(controller) for token in container.get("args", [])]
    return get_nested(controller, "spec", "strategy", "type") == "Recreate" or any(
        argument.startswith("--opmImage") for argument in arguments
    )
