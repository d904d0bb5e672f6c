"""Find the release closest to an installation whose version cannot be detected, for the user to confirm."""

from contextlib import suppress

from packaging.version import Version

from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.kinds import CRD
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.client import Client
from olm_upgrade.manifests.crd_schemas import normalize_crd_spec
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.olm_v0.installation.baseline import build_base
from olm_upgrade.olm_v0.installation.installation_state import read_objects
from olm_upgrade.olm_v0.planning.changes import find_local_changes
from olm_upgrade.releases import catalog
from olm_upgrade.releases.base import CustomizationOptions, Layout
from olm_upgrade.releases.images import map_images
from olm_upgrade.releases.release import Release
from olm_upgrade.releases.source import DEFAULT_SOURCE, Source


def find_closest_release(client: Client, source: Source, layout: Layout) -> Version | None:
    """Return the version with the fewest differences from the cluster, ignoring images. The newest wins a tie."""

    def load_release(version: Version) -> Release | None:
        with suppress(OlmUpgradeError):
            return source.get_release(version)
        return None

    available_versions = [] if source.name == DEFAULT_SOURCE else source.list_versions()
    releases = [
        release for release in parallel_map(load_release, available_versions or catalog.RELEASE_DATES) if release
    ]
    bases = {release.version: build_base(release, layout, CustomizationOptions()) for release in releases}
    refs = {ref: None for base in bases.values() for ref in (*map(CRD.to_ref, base.crds), *base.by_ref)}
    live = read_objects(client, refs)
    crds = {ref: normalize_crd_spec(obj) for ref, obj in live.items() if ref.kind == CRD.name}
    objects = {ref: _normalize_without_images(obj) for ref, obj in live.items() if ref.kind != CRD.name}

    def count_differences(release: Release) -> int:
        released = bases[release.version].by_ref
        count = len(released.keys() ^ objects.keys())
        count += sum(
            len(find_local_changes(_normalize_without_images(released[ref]), objects[ref]))
            for ref in released.keys() & objects
        )
        return count + sum(crds.get(Ref.from_object(crd)) != normalize_crd_spec(crd) for crd in release.crds)

    newest_first = sorted(releases, key=lambda release: release.version, reverse=True)
    return min(newest_first, key=count_differences).version if releases else None


def _normalize_without_images(obj: Obj) -> Obj:
    return map_images(normalize_object(obj), lambda _: "image:tag")
