"""Apply the admin's customization options to a release."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj, list_containers
from olm_upgrade.manifests.patches import apply_patch, get_patch_name, require_patch_match
from olm_upgrade.releases.base import CustomizationOptions
from olm_upgrade.releases.catalog import RELEASE_DATES
from olm_upgrade.releases.images import find_image_version, map_images, with_built_in_images
from olm_upgrade.releases.versions import format_tag


def customize_objects(
    objects: list[Obj], version: Version, options: CustomizationOptions, crds: Sequence[Obj] = ()
) -> list[Obj]:
    """Return `objects` with `options` applied. A patch may match only `crds`, which `customize_crds` patches."""
    for patch in options.patches:
        require_patch_match(objects, crds, patch)
        objects = apply_patch(objects, patch)
    if not options.default_catalog:
        objects = [obj for obj in objects if obj["kind"] != "CatalogSource"]
    if options.image_mirrors:
        objects = with_built_in_images(
            objects, version, lambda image: apply_image_mirrors(image, options.image_mirrors) != image
        )
        objects = [map_images(obj, lambda image: apply_image_mirrors(image, options.image_mirrors)) for obj in objects]
    return objects


def customize_crds(crds: list[Obj], options: CustomizationOptions) -> list[Obj]:
    """Return `crds` with `options.patches` applied. Only labels and annotations can change."""
    for patch in options.patches:
        crds = apply_patch(crds, patch)
    return crds


def require_target_release_image(published: list[Obj], customized: list[Obj], version: Version) -> None:
    """Raise Refused if a patch sets a controller's image to that of a release other than `version`.

    A stored patch with a fixed tag would keep the old controllers running under the new release's version.
    """

    def get_image_versions(objects: list[Obj]) -> set[Version | None]:
        containers = (container for obj in objects for container in list_containers(obj))
        return {
            find_image_version(container["image"])
            for container in containers
            if container["name"] in ("olm-operator", "catalog-operator")
        }

    patched_versions = get_image_versions(customized) - get_image_versions(published) if published else set()
    if mismatches := [
        image_version
        for image_version in patched_versions
        if image_version in RELEASE_DATES and image_version != version
    ]:
        raise Refused(
            f"a patch sets OLM's image to that of {format_tag(mismatches[0] or version)}, but the target is"
            f" {format_tag(version)}",
            "Correct the patch and give it with --patch. To move images to your registry, use --image-mirror.",
        )


def apply_image_mirrors(image: str, mirrors: dict[str, str]) -> str:
    """Rewrite `image` by the longest key of `mirrors` that is a whole registry, path or repository prefix of it."""
    for prefix in sorted(mirrors, key=len, reverse=True):
        suffix = image.removeprefix(prefix)
        if suffix != image and (not suffix or suffix[0] == "/" or (suffix[0] in ":@" and "/" in prefix)):
            return mirrors[prefix] + suffix
    return image


def describe_options(options: CustomizationOptions) -> list[str]:
    descriptions = [f"patch {name}" for name in dict.fromkeys(map(get_patch_name, options.patches))]
    descriptions += [f"image mirror {source}={mirror}" for source, mirror in options.image_mirrors.items()]
    if not options.default_catalog:
        descriptions.append("no default catalog")
    return descriptions


def describe_dropped_options(stored: CustomizationOptions, desired: CustomizationOptions) -> Iterator[str]:
    """Yield messages for the options in `stored` that `desired` drops or replaces."""
    desired_contents, desired_names = (
        list(map(get_patch_content, desired.patches)),
        set(map(get_patch_name, desired.patches)),
    )
    removed_names = dict.fromkeys(
        get_patch_name(patch) for patch in stored.patches if get_patch_content(patch) not in desired_contents
    )
    dropped = [f"patch {name}" for name in removed_names if name not in desired_names]
    non_patch_options = describe_options(replace(stored, patches=[]))
    dropped += [option for option in non_patch_options if option not in describe_options(desired)]
    if dropped:
        yield f"options that are no longer remembered afterwards: {', '.join(dropped)}"
    yield from (
        f"the remembered patch {name} is replaced by the one given" for name in removed_names if name in desired_names
    )


def get_patch_content(patch: Obj) -> Obj:
    """Return `patch` without the keys that identify its source file."""
    return {key: value for key, value in patch.items() if key not in ("file", "folder", "kustomize")}
