"""A bundle's release, from its CSV's `spec.release`, which distinguishes rebuilds of one version.

OLM's version ranges ignore it. Its resolver sees it only as `release` in the `olm.package` property.
"""

from semver import Version


class _ReleasedVersion(Version):
    """Prints and compares as the plain version, as it does in OLM."""

    release = ""


def attach_release(version: Version | None, release: str) -> Version | None:
    if version is None or not release:
        return version
    released = _ReleasedVersion(*version.to_tuple())
    released.release = release
    return released


def get_release(version: Version | None) -> str:
    """Return the release of `version`, or "" if it has none."""
    return version.release if isinstance(version, _ReleasedVersion) else ""


def get_release_sort_key(version: Version | None) -> Version:
    """Return a key that orders releases as SemVer prereleases, with a `version` that has no release first."""
    release = get_release(version)
    return Version(0, 0, 1, prerelease=release) if release else Version(0)
