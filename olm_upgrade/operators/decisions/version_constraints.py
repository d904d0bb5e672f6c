"""Build the version constraints of pins."""

from collections.abc import Collection

from semver import Version

from olm_upgrade.core.errors import Refused
from olm_upgrade.operators.decisions.bundle_order import compare_bundles
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.pins import VersionConstraint
from olm_upgrade.operators.state.releases import get_release


def build_exact_constraint(bundle: Bundle) -> VersionConstraint:
    return _build_version_list_constraint([_require_version(bundle)])


def build_max_version_constraint(target_bundle: Bundle, operator: Operator, state: NamespaceState) -> VersionConstraint:
    """Return a constraint that allows the installed bundle, `target_bundle`, and the bundles between them."""
    allowed = [*filter(None, [operator.bundle]), *_list_upgrade_path(target_bundle, operator, state)]
    return _build_simplest_constraint(f"<={_format_bound(_require_version(target_bundle))}", allowed, operator, state)


def build_upgrade_constraint(target_bundle: Bundle, operator: Operator, state: NamespaceState) -> VersionConstraint:
    """Return a constraint that allows up to `target_bundle` but not the installed bundle, so OLM must upgrade."""
    lower_bound = f">{_format_bound(operator.bundle.version)} " if operator.bundle and operator.bundle.version else ""
    return _build_simplest_constraint(
        f"{lower_bound}<={_format_bound(_require_version(target_bundle))}",
        _list_upgrade_path(target_bundle, operator, state),
        operator,
        state,
    )


def find_upgrade_within_pin(operator: Operator, state: NamespaceState) -> Bundle | None:
    """Return the latest bundle in the channel that the pin allows, if it is newer than the installed one."""
    constraint = state.get_version_constraint(operator.package)
    latest = find_latest_allowed_bundle(constraint, operator, state) if constraint else None
    return None if latest is None or operator.has_installed_bundle(latest) else latest


def find_latest_allowed_bundle(
    constraint: VersionConstraint, operator: Operator, state: NamespaceState
) -> Bundle | None:
    """Return the latest bundle that `constraint` allows, which may be the installed one.

    Return None if the installed bundle or the channel is unknown.
    """
    channel, latest = state.get_channel(operator), operator.bundle
    if not (channel and latest):
        return None
    for bundle in channel.bundles.values():
        if constraint.allows_version(bundle.version) and compare_bundles(bundle, latest, state, channel) == "after":
            latest = bundle
    return latest


def _list_upgrade_path(target_bundle: Bundle, operator: Operator, state: NamespaceState) -> list[Bundle]:
    channel, installed = state.get_channel(operator), operator.bundle
    channel_bundles = channel.bundles.values() if channel else []
    return [target_bundle] + [
        bundle
        for bundle in channel_bundles
        if compare_bundles(bundle, target_bundle, state, channel) == "before"
        and (installed is None or compare_bundles(bundle, installed, state, channel) in ("after", "unknown"))
    ]


def _build_simplest_constraint(
    version_range: str, allowed: list[Bundle], operator: Operator, state: NamespaceState
) -> VersionConstraint:
    """Return `version_range` if it matches exactly `allowed` among the known bundles, or else a list of versions."""
    channel, installed, names = state.get_channel(operator), operator.bundle, {bundle.csv for bundle in allowed}
    known = [*allowed, *filter(None, [installed]), *(channel.bundles.values() if channel else [])]
    # OLM never downgrades, so it does not matter whether older versions are allowed.
    reachable = [
        bundle
        for bundle in known
        if bundle.version and not (installed and compare_bundles(bundle, installed, state, channel) == "before")
    ]
    if "x" not in version_range and all(
        VersionConstraint(version_range).allows_version(bundle.version) == (bundle.csv in names) for bundle in reachable
    ):
        return VersionConstraint(version_range)
    return _build_version_list_constraint([bundle.version for bundle in allowed if bundle.version])


def _build_version_list_constraint(versions: Collection[Version]) -> VersionConstraint:
    lowest, highest = min(versions), max(versions)
    # OLM reads any x in a range as a wildcard, so such a bound is widened to its whole release.
    lower_bound = f"{lowest.finalize_version()}-0" if "x" in _format_bound(lowest) else _format_bound(lowest)
    upper_bound = str(highest.finalize_version()) if "x" in _format_bound(highest) else _format_bound(highest)
    releases = {(str(version), release) for version in versions if (release := get_release(version))}
    return VersionConstraint(
        range=lower_bound if lower_bound == upper_bound else f">={lower_bound} <={upper_bound}",
        versions=tuple(sorted(set(map(str, versions)))),
        releases=tuple(sorted(releases)),
    )


def _format_bound(version: Version) -> str:
    return str(version.replace(build=None))


def _require_version(bundle: Bundle) -> Version:
    if bundle.version is None:
        raise Refused(f"{bundle.csv} has no version, so no pin can name it")
    return bundle.version
