"""A snapshot of one namespace's operators, InstallPlans, pins and catalogs, which OLM resolves together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.core.timestamps import parse_time
from olm_upgrade.olm_v0.installation.operator_csvs import is_operator
from olm_upgrade.operators.state.olm_resources import (
    Csv,
    InstallPlan,
    Operator,
    OperatorGroup,
    parse_csv,
    parse_install_plan,
    parse_operator_group,
)
from olm_upgrade.operators.state.packages import Channel, Package
from olm_upgrade.operators.state.pins import Pin, VersionConstraint, parse_pin
from olm_upgrade.operators.state.upgrade_blocks import UpgradeBlock, parse_upgrade_block
from olm_upgrade.operators.state.workload_status import Workload, evaluate_workload

# Each object is reduced to one of these as soon as it is read, which limits memory use on a large cluster.
type NamespaceObject = Operator | Csv | Pin | InstallPlan | OperatorGroup | UpgradeBlock


@dataclass(frozen=True)
class ClusterContext:
    """The state outside the namespace. Reading it needs additional RBAC permissions, so any field may be empty."""

    catalogs: Mapping[Ref, Obj] = field(default_factory=dict)  # Those that the namespace resolves against.
    readable_catalog_namespaces: frozenset[str] = frozenset()
    unused_catalogs: frozenset[Ref] = frozenset()  # Unhealthy, and referenced by no Subscription in the cluster.
    packages: Mapping[tuple[Ref, str], Package] = field(default_factory=dict)  # By catalog and name.
    packages_were_read: bool = False
    unpack_jobs: tuple[Obj, ...] = ()  # All those in the catalogs' namespaces: a Job names no Subscription.
    unpack_quota_errors: tuple[tuple[str, str], ...] = ()  # Pairs of namespace and error message.
    olm_outage: str = ""
    missing_service_accounts: frozenset[Ref] = frozenset()  # Referenced by an OperatorGroup, but not found.


@dataclass(frozen=True)
class NamespaceState:
    name: str
    now: datetime
    operators: tuple[Operator, ...] = ()
    csvs: Mapping[str, Csv] = field(default_factory=dict)
    workloads: Mapping[str, Workload] = field(default_factory=dict)  # For every CSV.
    has_pod_data: bool = False
    plans: tuple[InstallPlan, ...] = ()  # Newest first.
    pins: tuple[Pin, ...] = ()
    groups: tuple[OperatorGroup, ...] = ()
    cluster_context: ClusterContext = field(default_factory=ClusterContext)
    # By CSV name: the message of an OperatorCondition that says Upgradeable=False.
    upgrade_blocks: Mapping[str, str] = field(default_factory=dict)

    @property
    def pending_plans(self) -> list[InstallPlan]:
        return [plan for plan in self.plans if plan.is_pending]

    @property
    def manual_packages(self) -> list[str]:
        """The packages with a Manual Subscription. Any one of them makes every new plan in the namespace Manual."""
        return [operator.package for operator in self.operators if operator.is_manual]

    @property
    def is_automatic(self) -> bool:
        """Whether every Subscription is Automatic, counting those that a run has temporarily made Manual."""
        return not any(operator.is_manual and not operator.is_paused for operator in self.operators)

    @property
    def temporary_pin(self) -> Pin | None:
        """The temporary pin of an `approve`."""
        return next((pin for pin in self.pins if pin.target_versions is not None), None)

    @property
    def target_namespaces(self) -> tuple[str, ...] | None:
        return self.groups[0].target_namespaces if len(self.groups) == 1 else None

    @property
    def abandoned_plans(self) -> list[InstallPlan]:
        """Return the approved plans that OLM stopped retrying while the OperatorGroup, now usable, was not."""
        is_group_usable = self.target_namespaces is not None and not any(
            group.service_account_error or group.service_account in self.cluster_context.missing_service_accounts
            for group in self.groups
        )
        return [plan for plan in self.plans if is_group_usable and plan.is_installing and plan.has_failed_install_check]

    @property
    def unowned_csvs(self) -> list[Csv]:
        owned_names = {name for operator in self.operators for name in (operator.resolved_csv, operator.recorded_csv)}
        owned_names |= {csv.bundle.replaces for csv in self.csvs.values()}
        return [csv for name, csv in self.csvs.items() if name not in owned_names]

    @property
    def operators_with_dangling_plan_ref(self) -> list[Operator]:
        """The operators that wait for a deleted plan. OLM clears such a reference either immediately or never."""
        return [
            operator for operator in self.operators if operator.awaited_plan and not self.get_awaited_plan(operator)
        ]

    def get_operator(self, package: str) -> Operator | None:
        return self._operators_by_package.get(package)

    @cached_property
    def _operators_by_package(self) -> dict[str, Operator]:
        return {operator.package: operator for operator in reversed(self.operators)}

    def get_awaited_plan(self, operator: Operator) -> InstallPlan | None:
        return next((plan for plan in self.plans if plan.name == operator.awaited_plan), None)

    def get_persistent_pin(self, package: str) -> Pin | None:
        return next((pin for pin in self.pins if pin.target_versions is None and package in pin.constraints), None)

    def get_version_constraint(self, package: str) -> VersionConstraint | None:
        pin = self.get_persistent_pin(package)
        return pin.constraints[package] if pin else None

    def get_package(self, operator: Operator) -> Package | None:
        return self.cluster_context.packages.get((operator.catalog, operator.package))

    def get_channel(self, operator: Operator) -> Channel | None:
        package = self.get_package(operator)
        return package.get_subscribed_channel(operator.get_spec_field("channel"), operator.bundle) if package else None

    def is_catalog_missing(self, operator: Operator) -> bool:
        catalog = operator.catalog
        return (
            catalog.namespace in self.cluster_context.readable_catalog_namespaces
            and catalog not in self.cluster_context.catalogs
        )

    def is_at_head(self, operator: Operator) -> bool:
        channel = self.get_channel(operator)
        return channel is not None and operator.has_installed_bundle(channel.head)

    def get_workload(self, operator: Operator) -> Workload:
        return self.workloads[operator.installed.name] if operator.installed else Workload()

    def get_seconds_since_update(self, operator: Operator) -> float:
        updated = get_nested(operator.subscription, "status", "lastUpdated")
        return (self.now - parse_time(updated)).total_seconds() if updated else 0

    def get_age_seconds(self, resource: InstallPlan | Csv) -> float:
        return (self.now - resource.created_at).total_seconds()


def parse_namespace_object(obj: Obj) -> NamespaceObject | None:
    match obj["kind"]:
        case "Subscription":
            metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
            return Operator(obj | {"metadata": metadata}, installed=None)
        case "OperatorGroup":
            return parse_operator_group(obj)
        case "OperatorCondition":
            return parse_upgrade_block(obj)
        case "InstallPlan":
            return parse_install_plan(obj)
        case "ClusterServiceVersion":
            return parse_pin(obj) or (parse_csv(obj) if is_operator(obj) else None)
    return None


def build_namespace_state(
    name: str,
    now: datetime,
    objects: Iterable[NamespaceObject],
    cluster_context: ClusterContext,
    workload_objects: Mapping[Ref, Obj] | None,
) -> NamespaceState:
    objects = list(objects)
    csvs = {obj.name: obj for obj in objects if isinstance(obj, Csv)}
    operators = [_with_csvs(obj, csvs) for obj in objects if isinstance(obj, Operator)]
    packages = {operator.resolved_csv: operator.package for operator in operators}
    plans = [_with_packages(obj, packages) for obj in objects if isinstance(obj, InstallPlan)]
    configs = {operator.installed.name: operator.config for operator in operators if operator.installed}
    return NamespaceState(
        name=name,
        now=now,
        operators=tuple(sorted(operators, key=lambda operator: operator.package)),
        csvs=csvs,
        workloads={
            name: evaluate_workload(csv, configs.get(name, {}), workload_objects, now) for name, csv in csvs.items()
        },
        has_pod_data=workload_objects is not None,
        plans=tuple(sorted(plans, key=lambda plan: (plan.generation, plan.created_at), reverse=True)),
        pins=tuple(obj for obj in objects if isinstance(obj, Pin)),
        groups=tuple(obj for obj in objects if isinstance(obj, OperatorGroup)),
        cluster_context=cluster_context,
        upgrade_blocks={obj.csv_name: obj.message for obj in objects if isinstance(obj, UpgradeBlock)},
    )


def _with_csvs(operator: Operator, csvs: Mapping[str, Csv]) -> Operator:
    def get_csv(name: str) -> Csv | None:
        csv = csvs.get(name)
        return csv and replace(
            csv, bundle=replace(csv.bundle, package=get_nested(operator.subscription, "spec", "name"))
        )

    # The Subscription's status lags behind the CSVs, and a concurrent resolution can write an older CSV name back.
    installed = get_csv(operator.resolved_csv) or get_csv(operator.recorded_csv)
    successors = {csv.bundle.replaces: csv.name for csv in csvs.values() if csv.bundle.replaces}
    installed = get_csv(successors.get(installed.name if installed else operator.recorded_csv, "")) or installed
    return replace(operator, installed=installed, outgoing=installed and get_csv(installed.bundle.replaces))


def _with_packages(plan: InstallPlan, packages: Mapping[str, str]) -> InstallPlan:
    """Return `plan` with missing package names from `packages`, by CSV name. Old catalogs omit bundle properties."""
    bundles = (replace(bundle, package=bundle.package or packages.get(bundle.csv, "")) for bundle in plan.bundles)
    return replace(plan, bundles=tuple(sorted(bundles, key=str)))
