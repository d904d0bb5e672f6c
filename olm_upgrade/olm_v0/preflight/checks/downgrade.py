"""Require --allow-downgrade for a downgrade, which is otherwise indistinguishable from a mistyped version."""

from collections.abc import Iterator

from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker
from olm_upgrade.releases.versions import format_tag


def _check_downgrade(context: CheckContext) -> Iterator[Finding]:
    plan = context.plan
    if plan.is_downgrade and plan.baseline.newest_version and not context.allow_downgrade:
        yield build_blocker(
            f"{format_tag(plan.version)} is older than the installed {format_tag(plan.baseline.newest_version)}",
            "To downgrade, add --allow-downgrade.",
        )


CHECK = Check("downgrade", _check_downgrade, skippable=False)
