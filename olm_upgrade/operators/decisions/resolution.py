"""Classify OLM's resolver errors, and detect Subscriptions for which it has stopped resolving.

OLM retries a failed resolution eight times, and keeps the `ResolutionFailed` condition after its cause is gone.
"""

import re
from dataclasses import dataclass
from datetime import timedelta

from olm_upgrade.core.objects import Ref, get_condition, get_nested, is_condition_true
from olm_upgrade.core.timestamps import parse_time
from olm_upgrade.olm_v0.installation.readiness import check_catalog
from olm_upgrade.operators.decisions.bundle_order import compare_bundles
from olm_upgrade.operators.decisions.plan_classification import find_upgrade_plan
from olm_upgrade.operators.decisions.target_bundles import describe_missing_catalog_entry
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator

RESOLUTION_FAILED = "ResolutionFailed"
# OLM does not report a resolution without a result, so a Subscription that is unchanged for this long has had none.
RESOLUTION_TIMEOUT_SECONDS = 60
# OLM releases differ in their wording, and in the order of the catalog's namespace and name.
_CATALOG_IN_ERROR = re.compile(
    r"(?:using catalogsource|from source|using catalog) ([\w.-]+)(?:/| \(in namespace )([\w.-]+)"
)
_OPERATOR_GROUP_COUNT_ERROR = re.compile(r"expected 1 OperatorGroup|operatorGroups, expected 1")


@dataclass(frozen=True)
class ResolutionError:
    message: str
    is_stale: bool  # The cause that `message` names no longer exists.
    is_constraint_error: bool  # Otherwise an error, such as an unreachable catalog, prevented the resolution.


def get_resolution_error(operator: Operator, state: NamespaceState) -> ResolutionError | None:
    message = operator.get_condition_message(RESOLUTION_FAILED)
    # While every Subscription waits on a plan, OLM does not resolve again, and so never clears the error.
    if message is None or all(map(state.get_awaited_plan, state.operators)):
        return None
    is_transient = get_condition(operator.subscription, RESOLUTION_FAILED).get("reason") == "ErrorPreventedResolution"
    is_stale = (is_transient and _has_recovered(message, state)) or _mentions_obsolete_constraint(message, state)
    return ResolutionError(message, is_stale, is_constraint_error=not is_transient)


def is_awaiting_resolution(operator: Operator, state: NamespaceState) -> bool:
    """Return True if `operator` is not pinned, has no plan, and is not known to be at the head of its channel."""
    if (
        find_upgrade_plan(operator, state)
        or state.get_awaited_plan(operator)
        or operator.outgoing
        or operator.csv_replacement
    ):
        return False
    if operator.bundle is None:
        return True
    if any(operator.package in pin.constraints for pin in state.pins):
        return False
    return not is_up_to_date(operator, state)


def is_up_to_date(operator: Operator, state: NamespaceState) -> bool:
    """Return False also if the catalog does not list the channel of `operator`."""
    channel, installed = state.get_channel(operator), operator.bundle
    if channel is None or installed is None:
        return False
    is_past_head = (
        installed.csv in channel.bundles and compare_bundles(installed, channel.head, state, channel) == "after"
    )
    return state.is_at_head(operator) or is_past_head


def get_idle_seconds(operator: Operator, state: NamespaceState) -> float:
    """Return the time since the Subscription or the phase of its CSV last changed."""
    subscription = operator.subscription
    timestamp = get_nested(subscription, "status", "lastUpdated") or subscription["metadata"]["creationTimestamp"]
    changes = [parse_time(timestamp), *([operator.installed.phase_changed_at] if operator.installed else [])]
    return (state.now - max(changes)).total_seconds()


def has_resolution_timed_out(operator: Operator, state: NamespaceState) -> bool:
    return get_idle_seconds(operator, state) > RESOLUTION_TIMEOUT_SECONDS


def has_active_unpack_job(operator: Operator, state: NamespaceState) -> bool:
    """Return True if `BundleUnpacking`, which OLM often fails to clear, matches a running or just completed Job."""
    cutoff = state.now - timedelta(seconds=RESOLUTION_TIMEOUT_SECONDS)
    return is_condition_true(operator.subscription, "BundleUnpacking") and any(
        not (completed := get_nested(job, "status", "completionTime")) or parse_time(completed) > cutoff
        for job in state.cluster_context.unpack_jobs
        if Ref.from_object(job).namespace == operator.catalog.namespace and not is_condition_true(job, "Failed")
    )


def needs_resolution(operator: Operator, state: NamespaceState) -> bool:
    """Return True if OLM would resolve the namespace on request, and that may unblock `operator`."""
    if state.cluster_context.olm_outage or len(state.groups) != 1 or has_active_unpack_job(operator, state):
        return False
    if get_resolution_error(operator, state):
        return True
    is_idle = state.cluster_context.packages_were_read and has_resolution_timed_out(operator, state)
    has_unpack_failed = is_condition_true(operator.subscription, "BundleUnpackFailed")
    return (is_idle or has_unpack_failed) and is_awaiting_resolution(operator, state)


def _has_recovered(message: str, state: NamespaceState) -> bool:
    if catalog_paths := _CATALOG_IN_ERROR.findall(message):
        are_readable = all(
            state.cluster_context.readable_catalog_namespaces.intersection(path) for path in catalog_paths
        )
        return are_readable and all(check_catalog(*pair).healthy for pair in state.cluster_context.catalogs.items())
    if _OPERATOR_GROUP_COUNT_ERROR.search(message):
        return len(state.groups) == 1
    return "lister caches incoherent" in message


def _mentions_obsolete_constraint(message: str, state: NamespaceState) -> bool:
    csv_names = {*state.csvs, *(pin.ref.name for pin in state.pins)}
    subscription_names = {operator.ref.name for operator in state.operators}
    named_csvs = re.findall(r"(?:clusterserviceversion |@existing/[^/]+//)([^\s,]+)", message)
    named_subscriptions = re.findall(r"subscription ([^\s,]+) (?:exists|requires)", message)
    if set(named_csvs) - csv_names or set(named_subscriptions) - subscription_names:
        return True
    is_about_missing_bundle = "no operators found in" in message or "no operators found with" in message
    return is_about_missing_bundle and not any(
        describe_missing_catalog_entry(operator, state) for operator in state.operators
    )
