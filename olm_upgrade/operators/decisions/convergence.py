"""Plan the changes that bring one namespace to its declared operators.

An operator with a `version` becomes Automatic and pinned, so that it blocks no other Automatic Subscription. If an
admin has made Subscriptions Manual and no declared operator follows its channel, Manual approval replaces the pin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj, Ref, get_annotations
from olm_upgrade.operators.decisions.blockers import find_spec_blockers
from olm_upgrade.operators.decisions.bundle_order import compare_bundles
from olm_upgrade.operators.decisions.hints import format_command, join_names
from olm_upgrade.operators.decisions.operator_groups import choose_target_namespaces, describe_target_namespaces
from olm_upgrade.operators.decisions.package_index import (
    ChannelEntry,
    PackageIndex,
    find_channel_entry,
    matches_catalog,
)
from olm_upgrade.operators.decisions.plan_classification import find_failed_plan
from olm_upgrade.operators.decisions.reviews import Review
from olm_upgrade.operators.decisions.target_bundles import find_bundle
from olm_upgrade.operators.decisions.version_constraints import find_upgrade_within_pin
from olm_upgrade.operators.declarations import DeclaredOperator
from olm_upgrade.operators.state import subscription_annotations
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.configs import list_changed_config_keys, normalize_config
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.ranges import parse_semver
from olm_upgrade.operators.state.undo import read_undo_record


@dataclass(frozen=True)
class DeclarationProblem:
    source_location: str
    message: str
    hint: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.source_location, self.message)))

    def to_dict(self) -> Obj:
        return {"place": self.source_location, "message": self.message, "hint": self.hint}


@dataclass(frozen=True)
class OperatorChange:
    declared: DeclaredOperator
    steps: tuple[str, ...]
    target_bundle: Bundle | None = None  # None until its catalog can be queried.
    spec: Obj = field(default_factory=dict, repr=False)  # The spec of a new Subscription, or the fields to replace.
    is_new: bool = False
    should_pause: bool = False  # The Subscription is Manual during the run, and Automatic afterwards.


@dataclass(frozen=True)
class NamespacePlan:
    name: str
    declared: tuple[DeclaredOperator, ...]
    creates_namespace: bool = False
    target_namespaces: tuple[str, ...] | None = None  # Set if the OperatorGroup is created or changed.
    changes: tuple[OperatorChange, ...] = ()
    steps: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    problems: tuple[DeclarationProblem, ...] = ()
    reviews: tuple[Review, ...] = ()
    prefers_own_namespace: bool = False

    @property
    def is_waiting_for_catalogs(self) -> bool:
        return any(change.target_bundle is None for change in self.changes)


@dataclass(frozen=True)
class NamespacePlanInputs:
    package_index: PackageIndex
    namespace_exists: bool = True
    kubernetes_version: str = ""
    prefers_own_namespace: bool = False  # One of its packages is declared for another namespace too.
    unverified_refs: Sequence[Ref] = ()  # The Namespace and the OperatorGroup, if they have an undo record.


def plan_namespace(
    state: NamespaceState, declared: Sequence[DeclaredOperator], inputs: NamespacePlanInputs
) -> NamespacePlan:
    declared_operators = [operator for declaration in declared if (operator := state.get_operator(declaration.package))]
    has_unversioned = any(declaration.version is None for declaration in declared)
    becomes_automatic = has_unversioned and any(
        operator.is_manual and not operator.is_paused for operator in declared_operators
    )
    changes, entries, problems = [], [], []
    for declaration in declared:
        try:
            entry = _find_declared_entry(declaration, state, inputs.package_index, becomes_automatic)
            changes.append(_plan_operator_change(declaration, entry, state, becomes_automatic))
            entries.append(entry)
        except Refused as refusal:
            problems.append(DeclarationProblem(declaration.source_location, refusal.message, refusal.hint))

    steps = [] if inputs.namespace_exists else [f"create Namespace {state.name}"]
    target_namespaces = None
    try:
        target_namespaces = choose_target_namespaces(state, declared, entries, inputs.prefers_own_namespace)
    except Refused as refusal:
        problems.append(DeclarationProblem(declared[0].source_location, refusal.message, refusal.hint))
    if not state.groups:
        steps.append(
            f"create an OperatorGroup"
            f" {f'for {describe_target_namespaces(target_namespaces)}' if target_namespaces else 'that fits'}"
        )
    elif target_namespaces and target_namespaces != state.target_namespaces:
        running = [operator.package for operator in state.operators if operator.installed]
        restart = f", which restarts {join_names(running)}; undone if it fails" if running else ""
        steps.append(f"make {state.groups[0].ref} watch {describe_target_namespaces(target_namespaces)}{restart}")
    for change, entry in zip(changes, entries, strict=True):
        if entry and change.steps and entry.bundle == entry.channel.head and not problems:
            blockers = find_spec_blockers(
                entry.bundle, entry.channel.head_spec, state.name, target_namespaces, inputs.kubernetes_version
            )
            problems += [
                DeclarationProblem(change.declared.source_location, blocker.message, blocker.remediation)
                for blocker in blockers
            ]

    steps += [step for change in changes for step in change.steps]
    steps += [f"verify {ref}, which an interrupted run wrote; undone if it fails" for ref in inputs.unverified_refs]
    if not (inputs.namespace_exists and state.groups) or any(change.is_new for change in changes):
        steps.append("if no operator gets installed, delete what this creates")
    if state.temporary_pin:
        steps.append("lift the temporary pin that an interrupted run left")
    return NamespacePlan(
        name=state.name,
        declared=tuple(declared),
        creates_namespace=not inputs.namespace_exists,
        target_namespaces=target_namespaces
        if target_namespaces != state.target_namespaces or not state.groups
        else None,
        changes=tuple(change for change in changes if change.steps),
        steps=tuple(steps),
        warnings=tuple(_list_warnings(state, declared, becomes_automatic)),
        problems=tuple(problems),
        prefers_own_namespace=inputs.prefers_own_namespace,
    )


def _find_declared_entry(
    declaration: DeclaredOperator, state: NamespaceState, package_index: PackageIndex, becomes_automatic: bool
) -> ChannelEntry | None:
    existing = state.get_operator(declaration.package)
    if existing is None:
        if unowned_csv := next((csv for csv in state.unowned_csvs if csv.bundle.package == declaration.package), None):
            raise Refused(
                f"{unowned_csv.name} runs in {state.name} with no Subscription, and a new one would not adopt it",
                "Remove it first; its CRDs and objects stay:"
                f" {format_command(state, 'uninstall', declaration.package)}",
            )
    elif _can_skip_catalog(declaration, existing, state, becomes_automatic):
        if declaration.version is None and existing.catalog in package_index.missing_catalogs:
            raise Refused(
                f"{existing.package} cannot follow its channel: {existing.catalog} does not exist",
                "Declare that catalog, or move the operator to another with `catalog:`.",
            )
        return None
    elif declaration.version and existing.bundle and not find_bundle(declaration.version, [existing.bundle]):
        _refuse_downgrade(
            Bundle(declaration.version, declaration.package, parse_semver(declaration.version)), existing, state
        )
    return find_channel_entry(declaration, existing, package_index)


def _can_skip_catalog(
    declaration: DeclaredOperator, existing: Operator, state: NamespaceState, becomes_automatic: bool
) -> bool:
    """Return True if `existing` can be planned without querying its catalog.

    An unchanged operator must not depend on a catalog that is unavailable or has dropped its version.
    """
    keeps_source = declaration.channel in (None, existing.get_spec_field("channel")) and (
        declaration.catalog is None or matches_catalog(declaration.catalog, existing.catalog)
    )
    if not (keeps_source and existing.bundle and state.groups):
        return False
    if declaration.version:
        return find_bundle(declaration.version, [existing.bundle]) is not None
    return not (becomes_automatic or existing.is_paused or state.get_persistent_pin(declaration.package))


def _refuse_downgrade(target_bundle: Bundle, existing: Operator, state: NamespaceState) -> None:
    installed = existing.outgoing.bundle if existing.outgoing else existing.bundle
    if existing.outgoing and find_bundle(target_bundle.label, [existing.outgoing.bundle]):
        raise Refused(
            f"{existing.package} is on its way from {target_bundle.label} to {existing.bundle}",
            f"If that upgrade has failed, undo it first: {format_command(state, 'rollback', existing.package)}",
        )
    if installed and compare_bundles(target_bundle, installed, state, state.get_channel(existing)) == "before":
        raise Refused(
            f"{existing.package} is at {installed.label}, above {target_bundle.label},"
            " and OLM cannot downgrade an operator",
            f"Set `version: {installed.label}`.",
        )


def _plan_operator_change(
    declaration: DeclaredOperator, entry: ChannelEntry | None, state: NamespaceState, becomes_automatic: bool
) -> OperatorChange:
    existing, package = state.get_operator(declaration.package), declaration.package
    suffix = "and hold it there" if declaration.version else "and let it follow its channel"
    if existing is None:
        if entry is None:
            step = (
                f"install {package} {declaration.version or 'at its newest'}, {suffix}; checked once its catalog serves"
            )
            return OperatorChange(declaration, (step,), is_new=True, should_pause=True)
        step = f"install {entry.bundle} from {entry.channel} of {entry.package.catalog.path}, {suffix}"
        spec = {
            "name": package,
            **_build_source_fields(entry),
            **({"config": normalize_config(declaration.config)} if declaration.config else {}),
        }
        if declaration.version:
            spec["startingCSV"] = entry.bundle.csv
        return OperatorChange(
            declaration, (step,), target_bundle=entry.bundle, spec=spec, is_new=True, should_pause=True
        )

    should_pause = becomes_automatic or existing.is_paused or not existing.is_manual
    if entry is None and not _can_skip_catalog(declaration, existing, state, becomes_automatic):
        step = f"bring {package} to {declaration.version or 'its newest'}, {suffix}; checked once its catalog serves"
        return OperatorChange(declaration, (step,), should_pause=should_pause)
    target_bundle = _choose_target_bundle(declaration, entry, existing, state)
    spec, steps = _plan_subscription_edits(declaration, entry, existing)
    if not existing.has_installed_bundle(target_bundle):
        steps.append(
            f"move {package} from {existing.bundle.label} to {target_bundle.label}"
            if existing.bundle
            else f"install {target_bundle}"
        )
        steps[-1] += f", {suffix}"
    elif declaration.version and not _is_version_fixed(existing, state, becomes_automatic):
        steps.append(f"pin {target_bundle}")
    if declaration.version is None and (constraint := state.get_version_constraint(package)):
        steps.append(f"remove the pin {constraint} from {package}")
    if existing.is_paused or (becomes_automatic and existing.is_manual):
        steps.append(
            f"make {package} Automatic" + (", so that it keeps no neighbour waiting" if declaration.version else "")
        )
    elif (
        declaration.version is None
        and not state.manual_packages
        and state.get_awaited_plan(existing) in state.pending_plans
    ):
        steps.append(f"replace the Manual plan that {package} waits on")
    if existing.csv_replacement or not (steps or _is_running(declaration, existing, state)):
        is_broken = (
            existing.csv_replacement or state.get_workload(existing).is_unhealthy or find_failed_plan(existing, state)
        )
        reason = "runs, which it does not now" if is_broken else "stays up, since it is still starting"
        steps.append(f"see that {target_bundle} {reason}")
    if subscription_annotations.ACCOUNT_ADDITIONS_ANNOTATION in get_annotations(existing.subscription):
        steps.append(f"restore your additions to the ServiceAccounts of {package}, after an interrupted run")
    return OperatorChange(declaration, tuple(steps), target_bundle=target_bundle, spec=spec, should_pause=should_pause)


def _is_running(declaration: DeclaredOperator, existing: Operator, state: NamespaceState) -> bool:
    """Return True if `existing` is healthy. One that follows its channel may restart, so has no stability period."""
    workload = state.get_workload(existing)
    if declaration.version:
        return workload.is_stable
    return workload.is_available and not (workload.is_unhealthy or find_failed_plan(existing, state))


def _choose_target_bundle(
    declaration: DeclaredOperator, entry: ChannelEntry | None, existing: Operator, state: NamespaceState
) -> Bundle:
    installed = existing.bundle
    if entry is None:
        assert installed
        return installed
    if installed and compare_bundles(entry.bundle, installed, state, entry.channel) == "before":
        if declaration.version is None:
            return installed  # The head of its new channel is older than the installed version.
        _refuse_downgrade(entry.bundle, existing, state)
    return entry.bundle


def _plan_subscription_edits(
    declaration: DeclaredOperator, entry: ChannelEntry | None, existing: Operator
) -> tuple[Obj, list[str]]:
    spec: Obj = {}
    steps = []
    if entry and entry.package.catalog != existing.catalog:
        spec |= {"source": entry.package.catalog.name, "sourceNamespace": entry.package.catalog.namespace}
        steps.append(
            f"switch {declaration.package} from catalog {existing.catalog.path} to {entry.package.catalog.path}"
        )
    if declaration.channel and declaration.channel != existing.get_spec_field("channel"):
        spec["channel"] = declaration.channel
        steps.append(
            f"switch {declaration.package} from channel {existing.get_spec_field('channel') or '(any)'} to"
            f" {declaration.channel}"
        )
    if entry and declaration.version and not (existing.installed or existing.csv_replacement):
        spec["startingCSV"] = entry.bundle.csv
    if declaration.config is not None and (keys := list_changed_config_keys(existing.config, declaration.config)):
        spec["config"] = normalize_config(declaration.config) or None
        steps.append(
            f"change the config of {declaration.package} ({', '.join(keys)}), which restarts it; undone if it fails"
        )
    if record := read_undo_record(existing.subscription):
        subject = f"the {', '.join(record.fields)} of {existing.ref}" if record.fields else str(existing.ref)
        steps.append(f"verify {subject}, which an interrupted run wrote; undone if it fails")
    return spec, steps


def _build_source_fields(entry: ChannelEntry) -> Obj:
    catalog = entry.package.catalog
    return {"channel": entry.channel.name, "source": catalog.name, "sourceNamespace": catalog.namespace}


def _is_version_fixed(operator: Operator, state: NamespaceState, becomes_automatic: bool) -> bool:
    constraint = state.get_version_constraint(operator.package)
    if (
        constraint
        and operator.bundle
        and constraint.allows_version(operator.bundle.version)
        and not find_upgrade_within_pin(operator, state)
    ):
        return True
    return not (state.is_automatic or becomes_automatic)


def _list_warnings(state: NamespaceState, declared: Sequence[DeclaredOperator], becomes_automatic: bool) -> list[str]:
    declared_packages = {declaration.package for declaration in declared}
    other_operators = [operator for operator in state.operators if operator.package not in declared_packages]
    manual = [operator.package for operator in other_operators if operator.is_manual]
    unversioned_packages = [declaration.package for declaration in declared if declaration.version is None]
    if manual and unversioned_packages:
        return [
            f"upgrades of {join_names(unversioned_packages)} will wait for approval, as {join_names(manual)} stays"
            " Manual"
        ]
    if becomes_automatic and other_operators:
        return [
            f"no Subscription here will be Manual,"
            f" so {join_names([operator.package for operator in other_operators])} will upgrade unasked"
        ]
    return []
