"""Causes from a Subscription's resolver and unpack conditions, except stale ones, which OLM does not always clear."""

from collections.abc import Iterator

from olm_upgrade.core.objects import Ref, get_condition, is_condition_true
from olm_upgrade.operators.decisions.hints import format_command, format_patch_command
from olm_upgrade.operators.decisions.resolution import (
    ResolutionError,
    get_idle_seconds,
    get_resolution_error,
    has_active_unpack_job,
    has_resolution_timed_out,
    is_awaiting_resolution,
)
from olm_upgrade.operators.decisions.target_bundles import describe_missing_catalog_entry
from olm_upgrade.operators.decisions.version_constraints import build_exact_constraint
from olm_upgrade.operators.explaining.causes import Cause, build_broken_cause
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator

_UNPACK_TIMEOUT_SECONDS = 600  # OLM's default deadline for an unpack Job.


def find_resolver_causes(operator: Operator, state: NamespaceState) -> Iterator[Cause]:
    catalog, error = operator.catalog, get_resolution_error(operator, state)
    if state.is_catalog_missing(operator):
        message = f"Its {catalog} does not exist."
        yield build_broken_cause("missing-catalog", f"catalog {catalog.path}", message, "kubectl get catalogsources -A")
    elif missing_content := describe_missing_catalog_entry(operator, state):
        message = f"OLM cannot resolve the namespace, since {missing_content}."
        yield build_broken_cause(
            "not-in-catalog", "its catalog", message, _format_missing_content_remediation(operator, state)
        )
    elif error and not error.is_stale:
        fix = f"kubectl get subscriptions.operators.coreos.com,csv -n {state.name}"
        retry = f"{format_command(state, 'refresh')}  # after the cause is fixed"
        yield build_broken_cause(
            "resolution-failed", "resolution", f"OLM cannot resolve the namespace: {error.message}", fix, retry
        )
    elif error and _is_resolution_stalled(error, operator, state):
        message = f"OLM has not resolved the namespace again since an error whose cause is gone: {error.message}"
        yield build_broken_cause("stale-resolution", "a new resolution", message, format_command(state, "refresh"))
    if not state.get_awaited_plan(operator):
        yield from _find_unpack_causes(operator, state)


def _is_resolution_stalled(error: ResolutionError, operator: Operator, state: NamespaceState) -> bool:
    """Return True if OLM has not resolved for `operator` again since the stale `error`.

    Every upgrade causes a constraint error while both CSVs exist, which OLM normally clears within seconds.
    """
    if error.is_constraint_error and not has_resolution_timed_out(operator, state):
        return False
    return is_awaiting_resolution(operator, state) and not has_active_unpack_job(operator, state)


def _format_missing_content_remediation(operator: Operator, state: NamespaceState) -> str:
    package = state.get_package(operator)
    if package is None:
        return f"kubectl get packagemanifests -n {state.name} -l catalog={operator.catalog.name}"
    if state.get_channel(operator) is None:
        return format_patch_command(operator, {"spec": {"channel": package.default_channel}})
    return format_command(state, "versions", operator.package)


def _find_unpack_causes(operator: Operator, state: NamespaceState) -> Iterator[Cause]:
    may_upgrade = not state.is_at_head(operator)
    jobs = [
        job for job in state.cluster_context.unpack_jobs if Ref.from_object(job).namespace == operator.catalog.namespace
    ]
    quota_errors = [
        text for namespace, text in state.cluster_context.unpack_quota_errors if namespace == operator.catalog.namespace
    ]
    is_unpacking = operator.get_condition_message("BundleUnpacking") is not None
    if quota_errors and may_upgrade and (is_unpacking or not state.get_persistent_pin(operator.package)):
        namespace = operator.catalog.namespace
        message = f"OLM cannot unpack bundles, since a quota in {namespace} stops its Jobs: {quota_errors[0]}"
        yield build_broken_cause(
            "unpack-quota", f"a quota in {namespace}", message, f"kubectl describe resourcequota -n {namespace}"
        )
    elif (failure_message := operator.get_condition_message("BundleUnpackFailed")) is not None:
        failed_jobs_text = "".join(
            f" {Ref.from_object(job)} failed." for job in jobs if is_condition_true(job, "Failed")
        )
        message = f"A bundle for this namespace was not unpacked.{failed_jobs_text} {failure_message}"
        yield build_broken_cause("unpack-failed", "a failed unpack Job", message, format_command(state, "refresh"))
    elif is_unpacking and may_upgrade and not _is_pinned_to_installed_version(operator, state):
        yield from _describe_unpacking(operator, state)


def _describe_unpacking(operator: Operator, state: NamespaceState) -> Iterator[Cause]:
    namespace = operator.catalog.namespace
    are_jobs_readable = namespace in state.cluster_context.readable_catalog_namespaces
    if are_jobs_readable and has_resolution_timed_out(operator, state) and not has_active_unpack_job(operator, state):
        return  # The condition is left over from an earlier bundle.
    error_message = get_condition(operator.subscription, "BundleUnpacking").get("message", "")
    message = f"OLM is unpacking a bundle for this namespace. {error_message}".strip()
    if error_message or get_idle_seconds(operator, state) > _UNPACK_TIMEOUT_SECONDS:
        yield build_broken_cause("unpacking", "unpacking", message, f"kubectl describe pods -n {namespace} -l job-name")
    else:
        yield Cause("unpacking", "unpacking", message)


def _is_pinned_to_installed_version(operator: Operator, state: NamespaceState) -> bool:
    bundle, constraint = operator.bundle, state.get_version_constraint(operator.package)
    return bool(bundle and bundle.version and str(constraint) in (bundle.label, str(build_exact_constraint(bundle))))
