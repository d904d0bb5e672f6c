"""Block clusters with two OLM installations, which conflict over the same CSVs and the packages APIService."""

from collections.abc import Iterator

from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker


def _check_second_olm(context: CheckContext) -> Iterator[Finding]:
    if len(context.installation.namespaces) > 1:
        yield build_blocker(
            f"OLM runs in more than one namespace: {', '.join(context.installation.namespaces)}",
            "Delete the packageserver CSV and both controller Deployments of the one that you do not want.",
        )


CHECK = Check("second-olm", _check_second_olm)
