"""Order bundles. OLM follows a channel's upgrade graph, of which the cluster exposes only parts.

SemVer is the fallback only where it is reliable: `1.47.0-2` may replace `1.47.0`, and so may `1.47.0+0.168.p`.
"""

import re
from typing import Literal

from semver import Version

from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.packages import Channel
from olm_upgrade.operators.state.releases import get_release_sort_key

type BundleOrder = Literal["before", "same", "after", "unknown"]

_PRERELEASE_PATTERN = re.compile(r"(?i)alpha|beta|rc|dev|pre|snapshot|nightly")


def compare_bundles(left: Bundle, right: Bundle, state: NamespaceState, channel: Channel | None) -> BundleOrder:
    """Return the position of `left` relative to `right` in the upgrade graph."""
    if left.csv == right.csv:
        return "same"
    if channel and channel.name and {left.csv, right.csv} <= channel.bundles.keys():
        if right.csv == channel.head.csv:
            return "before"
        if left.csv == channel.head.csv:
            return "after"
    if left.csv in _find_ancestors(right, state):
        return "before"
    if right.csv in _find_ancestors(left, state):
        return "after"
    return compare_bundle_versions(left.version, right.version)


def compare_bundle_versions(left: Version | None, right: Version | None) -> BundleOrder:
    if left is None or right is None:
        return "unknown"
    if str(left) == str(right):
        first, second = get_release_sort_key(left), get_release_sort_key(right)
        return "unknown" if first == second else "before" if first < second else "after"
    if left == right:  # They differ only in build metadata, and a rebuild follows its original.
        first, second = (Version(0, prerelease=version.build or "0") for version in (left, right))
        if left.build and right.build and first == second:
            return "unknown"
        return "before" if not left.build or (right.build and first < second) else "after"
    is_same_release = left.finalize_version() == right.finalize_version()
    suffixes = [version.prerelease for version in (left, right) if version.prerelease]
    if is_same_release and len(suffixes) == 1 and not _PRERELEASE_PATTERN.match(suffixes[0]):
        return "unknown"
    return "before" if left < right else "after"


def list_bundles_newest_first(channel: Channel) -> list[Bundle]:
    def get_sort_key(bundle: Bundle) -> tuple[bool, Version, str]:
        return bundle == channel.head, bundle.version or Version(0), str(bundle.version)

    return sorted(channel.bundles.values(), key=get_sort_key, reverse=True)


def _find_ancestors(bundle: Bundle, state: NamespaceState) -> set[str]:
    known = [
        *(entry for plan in state.plans for entry in plan.bundles),
        *(csv.bundle for csv in state.csvs.values()),
        bundle,
    ]
    ancestors, frontier = set[str](), {bundle.csv}
    while frontier := {entry.replaces for entry in known if entry.csv in frontier and entry.replaces} - ancestors:
        ancestors |= frontier
    return ancestors
