"""Choose the bases of the merge: from the record, or else from the releases that were detected."""

from packaging.version import Version

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.inputs import Target
from olm_upgrade.core.objects import get_name, index_by_ref
from olm_upgrade.olm_v0.installation.installation_state import InstallationState
from olm_upgrade.olm_v0.installation.omissions import Omissions
from olm_upgrade.olm_v0.planning.customization import customize_objects
from olm_upgrade.olm_v0.planning.layout import apply_layout
from olm_upgrade.releases import catalog
from olm_upgrade.releases.base import Base, Baseline, CustomizationOptions, Layout
from olm_upgrade.releases.images import map_images, split_image
from olm_upgrade.releases.release import Release
from olm_upgrade.releases.source import ReleaseNotFound, Source
from olm_upgrade.releases.versions import format_tag, parse_version


def build_base(release: Release, layout: Layout, options: CustomizationOptions) -> Base:
    published = apply_layout(release.objects, layout)
    return Base(
        version=release.version,
        objects=customize_objects(published, release.version, options, release.crds),
        crds=[get_name(crd) for crd in release.crds],
        options=options,
        uncustomized_objects=[] if options == CustomizationOptions() else published,
    )


def parse_from_version(target: Target) -> Version | None:
    """Return the installed version that the user specified with --from, or None."""
    return parse_version(target.from_version) if target.from_version else None


def choose_bases(state: InstallationState, source: Source, from_version: Version | None) -> list[Base]:
    record = state.current_record
    bases = record.bases if record else []
    if from_version:
        if not (bases and bases[0].version == from_version and bases[0].objects):
            bases = [load_published_base(state, source, from_version, required=True), *bases[1:]]
        return bases
    versions = state.detection.versions
    if versions and versions[0] < catalog.OLDEST_VERSION:
        raise Refused(
            f"OLM {format_tag(versions[0])} is installed, and the oldest that can be upgraded is"
            f" {format_tag(catalog.OLDEST_VERSION)}",
            f"If {format_tag(versions[0])} is only the version of a chart, name OLM's real release with --from"
            " VERSION.\n"
            f"If OLM really is that old, apply upstream's {format_tag(catalog.OLDEST_VERSION)} manifests with"
            " kubectl first.",
        )
    recorded_versions = {base.version for base in bases}
    return [
        *bases,
        *(load_published_base(state, source, version) for version in versions if version not in recorded_versions),
    ] or [Base()]


def build_baseline(
    state: InstallationState, bases: list[Base], omissions: Omissions, from_version: Version | None
) -> Baseline:
    record = state.current_record
    attempted = {attempt.version for attempt in record.attempts} if record else set()
    detected = [] if from_version else [version for version in state.detection.versions if version not in attempted]
    return Baseline(
        bases=bases,
        was_fully_installed=omissions.was_fully_installed,
        omitted=omissions.refs,
        newest_version=max(filter(None, [bases[0].version, *detected]), default=None),
        adopted=index_by_ref(state.record.adopted) if state.record else {},
        uninstalled=index_by_ref(record.uninstalled) if record else {},
    )


def load_published_base(state: InstallationState, source: Source, version: Version, required: bool = False) -> Base:
    try:
        release = source.get_release(
            catalog.MISLABELED_EQUIVALENT if version == catalog.MISLABELED_VERSION else version
        )
    except ReleaseNotFound:
        if required:
            raise
        return Base(version)
    objects = release.objects
    if version == catalog.MISLABELED_VERSION:
        objects = [map_images(obj, _to_mislabeled_release_image) for obj in objects]
    return build_base(Release(version, release.crds, objects), state.layout, CustomizationOptions())


def _to_mislabeled_release_image(image: str) -> str:
    is_opm = split_image(image)[0] == split_image(catalog.MISLABELED_OPM_IMAGE)[0]
    return catalog.MISLABELED_OPM_IMAGE if is_opm else image
