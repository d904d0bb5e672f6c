"""Warn about InstallPlans in progress. OLM resumes them after its restart, but the admin may prefer to wait."""

from collections.abc import Iterator

from olm_upgrade.core.kinds import SUBSCRIPTION
from olm_upgrade.core.objects import Ref, get_condition, get_nested
from olm_upgrade.kube.client import Query
from olm_upgrade.manifests.summaries import format_count, format_truncated_list, get_object_pronoun
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_warning


def _check_install_plans(context: CheckContext) -> Iterator[Finding]:
    if not (context.plan.present and context.plan.has_changes):
        return
    # Subscriptions mirror the phase of their InstallPlan, and are much smaller.
    installing = {
        f"{Ref.from_object(subscription).namespace}/{get_nested(subscription, 'status', 'installPlanRef', 'name')}"
        for subscription in context.client.list_objects(Query(SUBSCRIPTION, cached=True))
        if get_condition(subscription, "InstallPlanPending").get("reason") == "Installing"
    }
    if installing:
        yield build_warning(
            f"OLM is still executing {format_count(len(installing), 'InstallPlan')}:"
            f" {format_truncated_list(sorted(installing))}",
            f"Consider letting {get_object_pronoun(installing)} finish first.",
        )


CHECK = Check("install-plans", _check_install_plans)
