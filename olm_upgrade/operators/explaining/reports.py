"""The reports of `operators list` and `operators explain`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from olm_upgrade.core.objects import Obj
from olm_upgrade.olm_v0.installation.readiness import check_catalog
from olm_upgrade.operators.decisions.bundle_order import compare_bundles
from olm_upgrade.operators.decisions.hints import require_operator
from olm_upgrade.operators.decisions.plan_classification import find_upgrade_plan
from olm_upgrade.operators.explaining.causes import Cause, CauseCode
from olm_upgrade.operators.explaining.namespace_causes import list_namespace_causes
from olm_upgrade.operators.explaining.operator_causes import list_operator_causes
from olm_upgrade.operators.explaining.upgrade_block_causes import UPGRADE_BLOCK_BRIEF
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator

type OperatorHealth = Literal["healthy", "starting", "failing", "upgrade failed", "not installed"]

_SECONDARY_CODES: tuple[CauseCode, ...] = (
    *("resolution-failed", "stale-resolution", "no-path", "not-resolved", "error-condition", "stalled-plan"),
)


@dataclass(frozen=True)
class OperatorRow:
    namespace: str
    package: str
    installed: str | None  # The last version that ran. One that failed to replace it is `offered`.
    health: OperatorHealth
    offered: str | None = None
    newest: str | None = None  # The head of its channel.
    channel: str | None = None
    catalog: str | None = None
    newer_channels: tuple[str, ...] = ()
    deprecations: tuple[str, ...] = ()
    approval: str | None = None  # None for a CSV with no Subscription.
    effective_approval: str | None = None
    pin: str | None = None
    waits_on: str | None = None
    outdated: bool = False
    catalog_error: str | None = None  # Why it cannot be determined whether a newer version exists.

    @property
    def may_be_outdated(self) -> bool:
        return self.outdated or self.catalog_error is not None

    def to_dict(self) -> Obj:
        return {
            "namespace": self.namespace,
            "package": self.package,
            "installed": self.installed,
            "health": self.health,
            "offered": self.offered,
            "newest": self.newest,
            "channel": self.channel,
            "catalog": self.catalog,
            "newerChannels": list(self.newer_channels),
            "deprecations": list(self.deprecations),
            "approval": self.approval,
            "effectiveApproval": self.effective_approval,
            "pin": self.pin,
            "waitsOn": self.waits_on,
            "outdated": self.outdated,
            "catalogError": self.catalog_error,
        }


@dataclass(frozen=True)
class Explanation:
    namespace: str
    causes: list[Cause]
    operators: list[tuple[OperatorRow, list[Cause]]]  # The broken ones first.

    @property
    def first_problem(self) -> Cause | None:
        all_causes = [*self.causes, *(cause for _, causes in self.operators for cause in causes)]
        problems = (cause for cause in all_causes if cause.is_broken or cause.code == "blocked-by-neighbour")
        return min(problems, key=lambda cause: cause.code == "not-upgradeable", default=None)

    @property
    def is_only_not_upgradeable(self) -> bool:
        """Whether Upgradeable=False is the only problem."""
        problem = self.first_problem
        return problem is not None and problem.code == "not-upgradeable"

    def to_dict(self) -> Obj:
        problem = self.first_problem
        return {
            "namespace": self.namespace,
            "broken": problem is not None,
            "notUpgradeable": self.is_only_not_upgradeable,
            "firstStep": problem.fixes[0] if problem and problem.fixes else None,
            "causes": [cause.to_dict() for cause in self.causes],
            "operators": [
                row.to_dict() | {"causes": [cause.to_dict() for cause in causes]} for row, causes in self.operators
            ],
        }


def explain_namespace(state: NamespaceState, package: str | None = None) -> Explanation:
    namespace_level_causes = list_namespace_causes(state)
    if package and not state.get_persistent_pin(package):
        require_operator(state, package)
    explained = []
    for operator in state.operators:
        if package in (None, operator.package):
            causes = list_operator_causes(operator, state)
            if any(cause.brief and cause.is_broken for cause in namespace_level_causes):  # Omit their consequences.
                causes = [cause for cause in causes if cause.code not in _SECONDARY_CODES]
            explained.append((_build_row(operator, state, [*namespace_level_causes, *causes]), causes))
    explained.sort(key=lambda pair: min((_get_sort_priority(cause) for cause in pair[1]), default=2))
    return Explanation(state.name, namespace_level_causes, explained)


def build_operator_rows(state: NamespaceState, packages: Collection[str] | None = None) -> list[OperatorRow]:
    subscribed = {operator.package for operator in state.operators}
    unsubscribed_rows = [
        OperatorRow(
            namespace=state.name,
            package=csv.bundle.package or csv.name,
            installed=csv.bundle.label,
            health="healthy" if csv.phase == "Succeeded" else "failing",
            catalog_error="it has no Subscription",
        )
        for csv in state.unowned_csvs
        if csv.bundle.package not in subscribed
    ]
    all_rows = [
        *sorted((row for row, _ in explain_namespace(state).operators), key=lambda row: row.package),
        *unsubscribed_rows,
    ]
    return [row for row in all_rows if packages is None or row.package in packages]


def _get_sort_priority(cause: Cause) -> int:
    """Return 0, 1 or 2, where 0 is the most likely root cause.

    The resolver's error is on every Subscription, so any other broken `cause` is the more likely one.
    """
    if not cause.is_broken:
        return 2
    is_blocked_by_other_operator = cause.code == "not-upgradeable" and cause.brief != UPGRADE_BLOCK_BRIEF
    return 1 if cause.code == "resolution-failed" or is_blocked_by_other_operator else 0


def _build_row(operator: Operator, state: NamespaceState, causes: list[Cause]) -> OperatorRow:
    plan, constraint = find_upgrade_plan(operator, state), state.get_version_constraint(operator.package)
    package, channel = state.get_package(operator), state.get_channel(operator)
    installed, offered = operator.bundle, plan.get_bundle(operator.package) if plan else None
    if operator.outgoing and operator.installed and operator.installed.phase != "Succeeded":
        installed, offered = operator.outgoing.bundle, operator.bundle
    newest_bundle = channel.head if channel else installed
    channels = package.channels if package else {}
    newer_channels = [
        name
        for name, candidate in channels.items()
        if newest_bundle and compare_bundles(candidate.head, newest_bundle, state, None) == "after"
    ]
    is_behind = bool(
        installed and channel and compare_bundles(installed, channel.head, state, channel) in ("before", "unknown")
    )
    deprecations = (
        package.list_deprecations(operator.get_spec_field("channel"), installed.csv if installed else "")
        if package
        else []
    )
    return OperatorRow(
        namespace=state.name,
        package=operator.package,
        installed=installed.label if installed else None,
        health=_classify_health(operator, causes),
        offered=offered.label if offered else None,
        newest=channel.head.label if channel else None,
        channel=operator.get_spec_field("channel") or None,
        catalog=operator.catalog.path,
        newer_channels=tuple(newer_channels),
        deprecations=tuple(deprecations),
        approval="Manual" if operator.is_manual else "Automatic",
        effective_approval="Manual" if state.manual_packages or (plan and plan.is_pending) else "Automatic",
        pin=str(constraint) if constraint else None,
        waits_on=next((cause.brief for cause in causes if cause.brief), None),
        outdated=bool(installed and (is_behind or offered or newer_channels)),
        catalog_error=_get_catalog_error(operator, state),
    )


def _get_catalog_error(operator: Operator, state: NamespaceState) -> str | None:
    """Return why the newest version of `operator` is unknown, or None.

    packageserver keeps serving the last contents of an unhealthy catalog, so the catalog's health is checked first.
    """
    ref = operator.catalog
    if state.is_catalog_missing(operator):
        return f"{ref} does not exist"
    if (catalog := state.cluster_context.catalogs.get(ref)) and not (health := check_catalog(ref, catalog)).healthy:
        return f"{ref} is {health.detail}"
    if not state.cluster_context.packages_were_read:
        return "packageserver is unavailable, or the permission to list packagemanifests is missing"
    if state.get_package(operator) is None:
        return f"{ref} does not list the package"
    if state.get_channel(operator) is None:
        return f"{ref} does not list the channel {operator.get_spec_field('channel')}"
    return None


def _classify_health(operator: Operator, causes: list[Cause]) -> OperatorHealth:
    codes = {cause.code for cause in causes}
    if operator.installed is None:
        return "not installed"
    if "failed-upgrade" in codes:
        return "upgrade failed"
    if codes & {"csv-not-ready", "missing-rbac"}:
        return "failing"
    if "not-upgradeable" in codes and operator.outgoing:
        return "healthy"  # The row shows the version that still runs.
    return "healthy" if operator.installed.phase == "Succeeded" else "starting"
