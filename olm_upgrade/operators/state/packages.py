"""A catalog's packages, from packageserver. It reports each channel's head and bundles, but not the upgrade graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from semver import Version

from olm_upgrade.core.kinds import CATALOG_SOURCE
from olm_upgrade.core.objects import Obj, Ref, get_name, get_nested
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.ranges import parse_semver


@dataclass(frozen=True)
class Channel:
    name: str  # "" for the union of a package's channels, which a Subscription without `spec.channel` follows.
    head: Bundle
    bundles: Mapping[str, Bundle]  # By CSV name.
    lists_all_bundles: bool  # Older OLM releases list only the head.
    head_spec: Obj = field(default_factory=dict, repr=False)  # The head's installModes and minKubeVersion.
    deprecation: str = ""
    may_continue_past_head: bool = False  # Only without a name: another channel has a newer head.

    def __str__(self) -> str:
        return f"channel {self.name}" if self.name else "the catalog"


@dataclass(frozen=True)
class Package:
    name: str
    catalog: Ref
    default_channel: str
    channels: Mapping[str, Channel]
    deprecation: str = ""
    deprecated_bundles: Mapping[str, str] = field(default_factory=dict)

    @property
    def channels_in_resolver_order(self) -> list[Channel]:
        """The default channel, then the others by name."""
        return sorted(self.channels.values(), key=lambda channel: (channel.name != self.default_channel, channel.name))

    def get_subscribed_channel(self, channel_name: str, installed: Bundle | None = None) -> Channel | None:
        """Return the channel that OLM resolves for `spec.channel` == `channel_name` and the bundle `installed`."""
        if channel_name or not self.channels:
            return self.channels.get(channel_name)
        channels = self.channels_in_resolver_order
        if len(channels) == 1:
            return channels[0]
        preferred = _find_preferred_channel(channels, installed)
        return Channel(
            name="",
            head=preferred.head,
            bundles={csv: bundle for channel in channels for csv, bundle in channel.bundles.items()},
            lists_all_bundles=all(channel.lists_all_bundles for channel in channels),
            head_spec=preferred.head_spec,
            may_continue_past_head=any(_is_newer(channel.head, preferred.head) for channel in channels),
        )

    def list_deprecations(self, channel_name: str, csv: str) -> list[str]:
        channel = self.channels.get(channel_name)
        notices = {
            f"package {self.name}": self.deprecation,
            f"channel {channel_name}": channel.deprecation if channel else "",
            csv: self.deprecated_bundles.get(csv, ""),
        }
        return [f"{subject} is deprecated: {notice}" for subject, notice in notices.items() if notice]


def parse_package_manifest(manifest: Obj) -> Package:
    name, status = get_name(manifest), manifest.get("status") or {}
    channels = status.get("channels") or []
    entries = [entry for channel in channels for entry in channel.get("entries") or []]
    return Package(
        name=name,
        catalog=CATALOG_SOURCE.to_ref(status.get("catalogSource", ""), status.get("catalogSourceNamespace", "")),
        default_channel=status.get("defaultChannel", ""),
        channels={channel["name"]: _parse_channel(name, channel) for channel in channels},
        deprecation=_get_deprecation_message(status),
        deprecated_bundles={entry["name"]: notice for entry in entries if (notice := _get_deprecation_message(entry))},
    )


def _find_preferred_channel(channels: list[Channel], installed: Bundle | None) -> Channel:
    """Return the first of `channels` that has `installed`, or has a newer bundle of a channel that has `installed`."""
    reachable = {
        bundle.csv
        for channel in channels
        if installed and installed.csv in channel.bundles
        for bundle in channel.bundles.values()
        if bundle.csv == installed.csv or _is_newer(bundle, installed)
    }
    return next((channel for channel in channels if reachable & channel.bundles.keys()), channels[0])


def _is_newer(bundle: Bundle, reference: Bundle) -> bool:
    return (bundle.version or Version(0)) > (reference.version or Version(0))


def _parse_channel(package: str, channel: Obj) -> Channel:
    head_description, entries = channel.get("currentCSVDesc") or {}, channel.get("entries") or []
    versions = {channel["currentCSV"]: head_description.get("version")} | {
        entry["name"]: entry.get("version") for entry in entries
    }
    bundles = {csv: Bundle(csv, package, parse_semver(version)) for csv, version in versions.items()}
    return Channel(
        name=channel["name"],
        head=bundles[channel["currentCSV"]],
        bundles=bundles,
        lists_all_bundles=bool(entries),
        head_spec={
            key: head_description[key] for key in ("installModes", "minKubeVersion") if head_description.get(key)
        },
        deprecation=_get_deprecation_message(channel),
    )


def _get_deprecation_message(entry: Obj) -> str:
    return " ".join(str(get_nested(entry, "deprecation", "message", default="")).split())
