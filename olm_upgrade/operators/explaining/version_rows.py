"""The rows of `operators versions`: each version of a package in the catalogs."""

from dataclasses import dataclass

from olm_upgrade.core.objects import Obj
from olm_upgrade.operators.decisions.bundle_order import list_bundles_newest_first
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.packages import Package


@dataclass(frozen=True)
class VersionRow:
    catalog: str
    channel: str
    version: str
    csv: str
    is_default_channel: bool
    is_followed: bool
    is_head: bool
    is_installed: bool
    deprecations: tuple[str, ...]

    def to_dict(self) -> Obj:
        return {
            "catalog": self.catalog,
            "channel": self.channel,
            "version": self.version,
            "csv": self.csv,
            "defaultChannel": self.is_default_channel,
            "followed": self.is_followed,
            "head": self.is_head,
            "installed": self.is_installed,
            "deprecations": list(self.deprecations),
        }


def build_version_rows(package: Package, operator: Operator | None) -> list[VersionRow]:
    if operator and operator.catalog != package.catalog:
        operator = None
    return [
        VersionRow(
            catalog=package.catalog.path,
            channel=name,
            version=bundle.label,
            csv=bundle.csv,
            is_default_channel=name == package.default_channel,
            is_followed=operator is not None and operator.get_spec_field("channel") in ("", name),
            is_head=bundle == channel.head,
            is_installed=operator is not None and operator.has_installed_bundle(bundle),
            deprecations=tuple(package.list_deprecations(name, bundle.csv)),
        )
        for name, channel in package.channels.items()
        for bundle in list_bundles_newest_first(channel)
    ]
