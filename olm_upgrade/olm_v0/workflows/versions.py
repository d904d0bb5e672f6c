"""List releases with their dates and known defects."""

from packaging.version import Version

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.inputs import FilePath
from olm_upgrade.core.objects import Obj
from olm_upgrade.releases import catalog
from olm_upgrade.releases.source import DEFAULT_SOURCE, open_source
from olm_upgrade.releases.versions import format_tag

_TIMEOUT_SECONDS = 60


def list_versions(location: FilePath | None) -> list[Obj]:
    """List the releases at `location`, newest first.

    For GitHub, and for a mirror without an index, use the built-in release catalog.
    """
    source = open_source(location, Deadline(_TIMEOUT_SECONDS))
    source_versions = [] if source.name == DEFAULT_SOURCE else source.list_versions()
    rows = []
    for version in sorted(source_versions or catalog.RELEASE_DATES, reverse=True):
        defects = [defect.description for defect in catalog.list_defects(version)]
        rows.append(
            {
                "version": format_tag(version),
                "date": catalog.RELEASE_DATES.get(version),
                "verdict": _classify_version(version),
                "defects": defects,
            }
        )
    return rows


def _classify_version(version: Version) -> str:
    if version == catalog.RECOMMENDED_VERSION:
        return "recommended"
    if catalog.list_defects(version):
        return "known defect"
    return "good" if version in catalog.RELEASE_DATES else "unknown"
