"""Block OpenShift, whose cluster version operator manages OLM, and other clusters that serve OpenShift kinds."""

from collections.abc import Iterator

from olm_upgrade.olm_v0.installation.idle_diagnosis import (
    describe_partial_openshift_api,
    find_partial_openshift_api,
    format_crd_removal_hint,
)
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker


def _check_openshift(context: CheckContext) -> Iterator[Finding]:
    if context.installation.on_openshift:
        yield build_blocker(
            "this is OpenShift, which upgrades its own OLM", "Upgrade OpenShift. `operators` works here."
        )


def _check_openshift_api(context: CheckContext) -> Iterator[Finding]:
    if not context.installation.on_openshift and (openshift_kinds := find_partial_openshift_api(context.client)):
        yield build_blocker(describe_partial_openshift_api(openshift_kinds), format_crd_removal_hint(openshift_kinds))


CHECK = Check("openshift", _check_openshift, skippable=False)
API_CHECK = Check("openshift-api", _check_openshift_api)
