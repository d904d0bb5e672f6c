"""Choose the target bundle of each operator in an `approve` request."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field

from olm_upgrade.core.errors import Refused, UsageError
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.operators.decisions.bundle_order import compare_bundles, list_bundles_newest_first
from olm_upgrade.operators.decisions.hints import format_command, require_operator
from olm_upgrade.operators.decisions.plan_classification import classify_plan, find_failed_plan, find_upgrade_plan
from olm_upgrade.operators.decisions.steps import Stop, TargetBundles, Wait, WaitForPlan
from olm_upgrade.operators.decisions.version_constraints import find_upgrade_within_pin
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.packages import Channel
from olm_upgrade.operators.state.ranges import parse_semver


@dataclass(frozen=True)
class ApproveRequest:
    versions: Mapping[str, str | None] = field(default_factory=dict)  # By package. None: the offered version.
    starting_csv: bool = False


def choose_target_bundles(state: NamespaceState, request: ApproveRequest) -> TargetBundles | Wait | WaitForPlan | Stop:
    """Return the target bundles, a Stop, or a wait step while OLM or the catalog has not listed the versions."""
    packages = list(request.versions) or [
        operator.package for operator in state.operators if operator.get_spec_field("startingCSV")
    ]
    if not packages:
        description = "no Subscription with a startingCSV" if state.operators else "no Subscription, or does not exist"
        raise Refused(f"{state.name} has {description}", "Choose the namespace with -n: olm-upgrade operators list -A")
    target_bundles = {}
    for operator in (require_operator(state, package) for package in packages):
        if missing_entry := describe_missing_catalog_entry(operator, state):
            raise Refused(missing_entry, format_command(state, "explain", operator.package))
        target_bundle: Bundle | Wait | WaitForPlan | Stop
        if request.starting_csv:
            target_bundle = _choose_starting_bundle(operator, state)
        elif requested_version := request.versions[operator.package]:
            target_bundle = _choose_requested_bundle(requested_version, operator, state)
        else:
            target_bundle = _choose_offered_bundle(operator, state)
        if not isinstance(target_bundle, Bundle):
            return target_bundle
        target_bundles[operator.package] = target_bundle
    return target_bundles


def describe_missing_catalog_entry(operator: Operator, state: NamespaceState) -> str:
    """Describe the package, channel or startingCSV of `operator` that its catalog lacks, or return "".

    OLM must report it and packageserver must not contradict it, since either may lag behind the catalog.
    """
    message = operator.get_condition_message("ResolutionFailed") or ""
    if f"referenced by subscription {operator.ref.name}" not in message or operator.awaited_plan:
        return ""
    package, channel, starting_csv = (
        operator.package,
        state.get_channel(operator),
        operator.get_spec_field("startingCSV"),
    )
    catalog_package = state.get_package(operator)
    if f"no operators found in package {package} " in message and catalog_package is None:
        return f"{operator.catalog} has no package {package}"
    if (
        f"in channel {operator.get_spec_field('channel')} of package {package} " in message
        and catalog_package
        and channel is None
    ):
        return (
            f"{package} has no channel {operator.get_spec_field('channel')}; it has"
            f" {', '.join(catalog_package.channels)}"
        )
    if f"no operators found with name {starting_csv} " in message and not (channel and starting_csv in channel.bundles):
        return f"{channel or 'its channel'} of {package} has no {starting_csv}, the Subscription's startingCSV"
    return ""


def find_bundle(text: str, bundles: list[Bundle]) -> Bundle | None:
    """Return the bundle whose CSV name or exact version is `text`. CSV names have no fixed format to parse."""
    by_name = (bundle for bundle in bundles if bundle.csv == text)
    by_version = (bundle for bundle in bundles if str(bundle.version) == text.removeprefix("v"))
    return next(by_name, None) or next(by_version, None)


def list_known_bundles(operator: Operator, state: NamespaceState) -> list[Bundle]:
    channel = state.get_channel(operator)
    return [
        *(csv.bundle for csv in (operator.installed, operator.outgoing) if csv),
        *(list_bundles_newest_first(channel) if channel else []),
        *(bundle for plan in state.pending_plans for bundle in plan.bundles if bundle.package == operator.package),
    ]


def format_version_hint(text: str, channel: Channel) -> str:
    labels = [bundle.label for bundle in list_bundles_newest_first(channel)]
    close_matches = difflib.get_close_matches(text, labels, n=1, cutoff=0.7)
    return (
        f"Did you mean {close_matches[0]}? " if close_matches else ""
    ) + f"It has: {format_truncated_list(labels, 12)}."


def resolve_bundle(text: str, operator: Operator, state: NamespaceState) -> Bundle:
    if bundle := find_bundle(text, list_known_bundles(operator, state)):
        return bundle
    channel, package = state.get_channel(operator), operator.package
    if version := parse_semver(text):
        return Bundle(f"{package}.v{version}", package, version)
    hint = format_version_hint(text, channel) if channel else ""
    raise (Refused if channel else UsageError)(f"{text!r} is neither a version nor a known CSV of {package}", hint)


def has_rollback_pin(operator: Operator, state: NamespaceState) -> bool:
    """Return True if a rollback pinned `operator`. That pin only stops OLM's retries, so `approve` may move it."""
    pin = state.get_persistent_pin(operator.package)
    return bool(pin and pin.excluded_csv)


def _choose_starting_bundle(operator: Operator, state: NamespaceState) -> Bundle | Wait:
    starting_csv = (
        operator.csv_replacement.starting_csv if operator.csv_replacement else operator.get_spec_field("startingCSV")
    )
    if not starting_csv:
        raise Refused(f"{operator.ref} has no startingCSV")
    installed, channel = operator.bundle, state.get_channel(operator)
    starting_bundle = find_bundle(starting_csv, list_known_bundles(operator, state)) or _infer_bundle_from_name(
        starting_csv, operator
    )
    if installed and (
        starting_csv == installed.replaces
        or (starting_bundle and compare_bundles(starting_bundle, installed, state, channel) == "before")
    ):
        return installed  # Already upgraded past its startingCSV, which must not fail a hook.
    return _choose_requested_bundle(starting_csv, operator, state)


def _infer_bundle_from_name(csv: str, operator: Operator) -> Bundle | None:
    """Parse a version from the name `csv`. Used only to detect that a CSV missing from the catalog is older."""
    version = parse_semver(csv.partition(".")[2])
    return Bundle(csv, operator.package, version) if version else None


def _choose_requested_bundle(text: str, operator: Operator, state: NamespaceState) -> Bundle | Wait:
    package, installed, channel = operator.package, operator.bundle, state.get_channel(operator)
    target_bundle = find_bundle(text, list_known_bundles(operator, state))
    if target_bundle and operator.has_installed_bundle(target_bundle):
        return target_bundle
    if target_bundle is None and channel is None:
        explain_command = format_command(state, "explain", package)
        cluster_context = state.cluster_context
        if (
            operator.catalog.namespace in cluster_context.readable_catalog_namespaces
            and operator.catalog not in cluster_context.catalogs
        ):
            raise Refused(f"{operator.catalog} does not exist", explain_command)
        return Wait(f"{operator.catalog} to list {package}", hint=explain_command)
    if target_bundle is None or (channel and channel.lists_all_bundles and target_bundle.csv not in channel.bundles):
        inferred_bundle = resolve_bundle(text, operator, state)
        if installed and compare_bundles(inferred_bundle, installed, state, channel) == "before":
            return inferred_bundle  # The caller refuses it as a downgrade.
        assert channel
        if channel.lists_all_bundles:
            raise Refused(f"{channel} of {package} has no {text}", format_version_hint(text, channel))
        target_bundle = inferred_bundle
    if installed and compare_bundles(target_bundle, installed, state, channel) == "before":
        return target_bundle
    constraint = state.get_version_constraint(package)
    if constraint and not constraint.allows_version(target_bundle.version) and not has_rollback_pin(operator, state):
        raise Refused(
            f"{package} is pinned to {constraint}",
            f"Raise the pin first: {format_command(state, 'pin', package, target_bundle.label)}",
        )
    final_bundles = [
        channel.head if channel and not channel.may_continue_past_head else None,
        find_upgrade_within_pin(operator, state),
    ]
    stops_at_target = any(bundle and bundle.csv == target_bundle.csv for bundle in final_bundles) or has_rollback_pin(
        operator, state
    )
    is_broken = operator.outgoing or find_failed_plan(operator, state) or operator.csv_replacement
    if not (state.manual_packages or stops_at_target or is_broken):
        raise Refused(
            f"no Subscription in {state.name} is Manual,"
            f" so OLM would take {package} past {target_bundle.label} by itself",
            f"Make its Subscription Manual, or pin a maximum version:"
            f" {format_command(state, 'pin', package, target_bundle.label)}",
        )
    return target_bundle


def _choose_offered_bundle(operator: Operator, state: NamespaceState) -> Bundle | WaitForPlan | Stop:
    """Return the default target: that of an interrupted run, the bundle being installed, or the offered upgrade."""
    package, installed, channel = operator.package, operator.installed, state.get_channel(operator)
    if operator.csv_replacement:
        return operator.csv_replacement.install
    recorded_target = (state.temporary_pin.target_versions or {}).get(package) if state.temporary_pin else None
    if recorded_target and (resumed := find_bundle(recorded_target, list_known_bundles(operator, state))):
        is_past_target = installed and compare_bundles(installed.bundle, resumed, state, channel) == "after"
        return installed.bundle if installed and is_past_target else resumed
    plan = find_upgrade_plan(operator, state)
    is_unstable = installed and (installed.phase != "Succeeded" or state.get_workload(operator).is_unhealthy)
    if installed and (operator.outgoing or (plan is None and is_unstable)):
        return installed.bundle
    if plan and (classification := classify_plan(plan, state)).state == "stale" and not classification.approvable:
        return Stop(
            f"InstallPlan {plan.name} is stale: {classification.reason}", format_command(state, "refresh", package)
        )
    plan = plan or find_failed_plan(operator, state)
    if plan and (bundle := plan.get_bundle(package)):
        return bundle
    if allowed_upgrade := find_upgrade_within_pin(operator, state):
        return Stop(
            f"OLM offers no plan for {package} just now",
            f"Name the version: {format_command(state, 'approve', package, '--to', allowed_upgrade.label)}",
        )
    can_upgrade = channel and not state.is_at_head(operator) and not state.get_persistent_pin(package)
    is_unresolved = channel is None and any(
        operator.get_condition_message(name) is not None for name in ("BundleUnpacking", "ResolutionFailed")
    )
    if installed and not (can_upgrade or operator.awaited_plan or is_unresolved):
        return installed.bundle
    return WaitForPlan((package,))
