"""Parse image references, and find and rewrite them in OLM's objects."""

import re
from collections.abc import Callable, Iterable
from copy import deepcopy

from packaging.version import Version

from olm_upgrade.core.objects import Obj, get_nested, list_containers
from olm_upgrade.releases.catalog import find_version_by_digest, get_built_in_opm_image
from olm_upgrade.releases.versions import find_version


def split_image(image: str) -> tuple[str, str]:
    """Split `image` into its repository and its suffix: `:tag`, `@digest`, both or an empty string."""
    match = re.fullmatch(r"(.*?)((?::[^:/@]+)?(?:@.+)?)", image, re.DOTALL)
    assert match
    return match[1], match[2]


def is_image_flag(flag: str) -> bool:
    return flag.lower().endswith("image")


def find_image_version(image: str) -> Version | None:
    image_tag, _, digest = split_image(image)[1].partition("@")
    return find_version_by_digest(digest) or find_version(image_tag.removeprefix(":"))


def map_images(obj: Obj, rewrite: Callable[[str], str]) -> Obj:
    """Return a copy of `obj` with `rewrite` applied to the images of containers, their flags and a CatalogSource."""
    obj = deepcopy(obj)
    if obj["kind"] == "CatalogSource" and get_nested(obj, "spec", "image"):
        obj["spec"]["image"] = rewrite(obj["spec"]["image"])
    for container in list_containers(obj):
        if "image" in container:
            container["image"] = rewrite(container["image"])
        for arguments in (container.get("command") or [], container.get("args") or []):
            for index, argument in enumerate(arguments):
                flag, separator, value = str(argument).partition("=")
                if flag.startswith("-") and is_image_flag(flag):
                    if separator:
                        arguments[index] = f"{flag}={rewrite(value)}"
                    elif index + 1 < len(arguments):
                        arguments[index + 1] = rewrite(arguments[index + 1])
    return obj


def with_built_in_images(objects: list[Obj], version: Version, should_include: Callable[[str], bool]) -> list[Obj]:
    """Return `objects` with catalog-operator's default opm image as a flag, if `should_include` accepts that image."""
    image = get_built_in_opm_image(version)
    if not (image and should_include(image)):
        return objects
    objects = deepcopy(objects)
    for container in (container for obj in objects for container in list_containers(obj)):
        if container.get("command") == ["/bin/catalog"] and not any(
            "-opmImage" in argument for argument in container["args"]
        ):
            container["args"].append(f"--opmImage={image}")
    return objects


def list_images(objects: Iterable[Obj]) -> list[str]:
    images: dict[str, str] = {}
    for obj in objects:
        map_images(obj, lambda image: images.setdefault(image, image))
    return sorted(images)
