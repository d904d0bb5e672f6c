"""Check the cluster against the target's minimum Kubernetes version."""

from collections.abc import Iterator

from packaging.version import InvalidVersion

from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker, build_warning
from olm_upgrade.releases.catalog import get_minimum_kubernetes_version
from olm_upgrade.releases.versions import format_tag, parse_kubernetes_version


def _check_kubernetes_version(context: CheckContext) -> Iterator[Finding]:
    reported, minimum = context.plan.cluster.kubernetes, get_minimum_kubernetes_version(context.plan.version)
    requirement = f"{format_tag(context.plan.version)} needs Kubernetes {minimum} or newer"
    try:
        if parse_kubernetes_version(reported) < minimum:
            yield build_blocker(
                f"{requirement}, and this is {reported}", "Upgrade Kubernetes first, or choose an older OLM."
            )
    except InvalidVersion:
        yield build_warning(f"{requirement}, and this cluster's version {reported!r} cannot be read")


CHECK = Check("kubernetes-version", _check_kubernetes_version)
