"""OLM's and Kubernetes' version numbers."""

import re

from packaging.version import InvalidVersion, Version

from olm_upgrade.core.errors import UsageError

_FIRST_V_PREFIXED_VERSION = Version("0.17.0")


def find_version(text: object) -> Version | None:
    """Return the release version that `text` names, or None. Charts built from git use 0.0.0-dev, which gives None."""
    if not re.fullmatch(r"v?\d+\.\d+\.\d+(-rc\.\d+)?", str(text)):
        return None
    version = Version(str(text))
    return version if any(version.release) else None


def parse_version(text: str) -> Version:
    if version := find_version(text.strip()):
        return version
    raise UsageError(f"{text!r} is not an OLM version", "Write it like 0.46.0 or v0.46.0. See `olm-upgrade versions`.")


def format_tag(version: Version) -> str:
    """Return the upstream git tag of `version`."""
    rc_suffix = f"-rc.{version.pre[1]}" if version.pre else ""
    return f"{'v' if version >= _FIRST_V_PREFIXED_VERSION else ''}{version.base_version}{rc_suffix}"


def parse_kubernetes_version(git_version: str) -> Version:
    """Parse `git_version`, ignoring a vendor suffix as in v1.30.4-eks-a737599 or v1.29.1+k3s1."""
    if not (match := re.match(r"v?(\d+\.\d+(\.\d+)?)", git_version)):
        raise InvalidVersion(git_version)
    return Version(match[1])
