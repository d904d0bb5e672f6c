"""Look up the package, channel and version of a declared operator in the catalogs."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.kinds import CATALOG_SOURCE
from olm_upgrade.core.objects import Ref
from olm_upgrade.operators.decisions.hints import join_names
from olm_upgrade.operators.decisions.target_bundles import find_bundle, format_version_hint
from olm_upgrade.operators.declarations import DeclaredOperator
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.packages import Channel, Package
from olm_upgrade.operators.state.releases import get_release_sort_key


@dataclass(frozen=True)
class PackageIndex:
    """The packages in the catalogs that one namespace can use."""

    catalogs: Sequence[Ref] = ()
    packages: Mapping[tuple[Ref, str], Package] = field(default_factory=dict)
    pending_catalogs: frozenset[Ref] = frozenset()  # Not yet created, updated or started.
    preferred_catalogs: Sequence[Ref] = ()  # Declared in the cluster file.
    is_complete: bool = True  # False while there may be catalogs whose names are unknown.
    probably_empty_catalogs: frozenset[Ref] = frozenset()  # Pending, but ignored if another has the package.
    missing_catalogs: frozenset[Ref] = frozenset()  # Named by a Subscription, and known not to exist.


@dataclass(frozen=True)
class ChannelEntry:
    package: Package
    channel: Channel
    bundle: Bundle


def find_channel_entry(
    declared: DeclaredOperator, existing: Operator | None, package_index: PackageIndex
) -> ChannelEntry | None:
    """Return the channel entry for `declared`, or None while a catalog that may have it cannot be queried."""
    package = _find_package(declared, existing, package_index)
    if package is None:
        return None
    name, version = declared.channel or (existing.get_spec_field("channel") if existing else ""), declared.version
    if not (name or existing):
        matching = (
            candidate.name
            for candidate in package.channels_in_resolver_order
            if version and _find_in_channel(candidate, version)
        )
        name = next(matching, package.default_channel)
    installed = existing.bundle if existing else None
    channel = package.get_subscribed_channel(name, installed)
    if channel is None:
        raise Refused(
            f"{package.name} has no channel {name}",
            format_suggestion(name, list(package.channels), include_choices=True),
        )
    bundle = _find_in_channel(channel, version, installed) if version else channel.head
    if bundle is None and version and installed:
        bundle = find_bundle(version, [installed])  # A catalog may drop what is installed.
    if bundle is None:
        assert version
        matching_channels = [
            key for key, other_channel in package.channels.items() if _find_in_channel(other_channel, version)
        ]
        hint = (
            f"Set `channel: {matching_channels[0]}`, which has it."
            if matching_channels
            else format_version_hint(version, channel)
        )
        raise Refused(f"{channel} of {package.name} has no {version}", hint)
    return ChannelEntry(package, channel, bundle)


def matches_catalog(text: str, ref: Ref) -> bool:
    return text in (ref.name, ref.path)


def _find_in_channel(channel: Channel, version: str, installed: Bundle | None = None) -> Bundle | None:
    """Of several releases of `version`, return `installed`, or else the first, which no later rebuild changes."""
    installed_csv = installed.csv if installed else ""
    bundles = sorted(
        channel.bundles.values(), key=lambda bundle: (bundle.csv != installed_csv, get_release_sort_key(bundle.version))
    )
    return find_bundle(version, bundles)


def _find_package(declared: DeclaredOperator, existing: Operator | None, package_index: PackageIndex) -> Package | None:
    catalogs = _list_candidate_catalogs(declared, existing, package_index)
    matches = [
        package_index.packages[ref, declared.package]
        for ref in catalogs
        if (ref, declared.package) in package_index.packages
    ]
    for ref in package_index.preferred_catalogs:
        if ref in catalogs and ref in package_index.pending_catalogs:
            return None
        if ref in catalogs and (ref, declared.package) in package_index.packages:
            return package_index.packages[ref, declared.package]
    blocking_catalogs = (
        package_index.pending_catalogs - package_index.probably_empty_catalogs
        if matches
        else package_index.pending_catalogs
    )
    if blocking_catalogs & set(catalogs) or not (package_index.is_complete or matches):
        return None
    if len(matches) > 1:
        names = [package.catalog.path for package in matches]
        raise Refused(
            f"{join_names(names)} each have {declared.package}", f"Choose one, such as `catalog: {names[0]}`."
        )
    if not matches:
        names = sorted({name for ref, name in package_index.packages if ref in catalogs})
        catalog_paths = join_names([ref.path for ref in catalogs], "or")
        message = (
            f"there is no package {declared.package} in {catalog_paths}"
            if catalogs
            else "there is no catalog to install from"
        )
        raise Refused(message, format_suggestion(declared.package, names))
    return matches[0]


def _list_candidate_catalogs(
    declared: DeclaredOperator, existing: Operator | None, package_index: PackageIndex
) -> list[Ref]:
    if existing and (declared.catalog is None or matches_catalog(declared.catalog, existing.catalog)):
        return [existing.catalog]
    if declared.catalog is None:
        return list(package_index.catalogs)
    matches = [ref for ref in package_index.catalogs if matches_catalog(declared.catalog, ref)]
    if not matches and "/" in declared.catalog and not package_index.is_complete:
        namespace, _, name = declared.catalog.partition("/")
        return [CATALOG_SOURCE.to_ref(name, namespace)]
    if not matches and package_index.is_complete:
        raise Refused(
            f"{declared.namespace} has no catalog {declared.catalog}, and none of that name is global",
            format_suggestion(declared.catalog, [ref.name for ref in package_index.catalogs], include_choices=True),
        )
    return sorted(matches, key=lambda ref: ref.namespace != declared.namespace)[:1]  # Prefer the operator's namespace.


def format_suggestion(text: str, choices: list[str], include_choices: bool = False) -> str:
    close_matches = difflib.get_close_matches(text, choices, n=1)
    hints = [f"Did you mean {close_matches[0]}?"] if close_matches else []
    if include_choices:
        hints.append(f"There {'is' if len(choices) == 1 else 'are'}: {', '.join(choices) or 'none'}.")
    return " ".join(hints) or "`kubectl get packagemanifests` lists the packages."
