"""Detect paused or scaled-to-zero controllers. That local change is preserved, so OLM would never become ready."""

from collections.abc import Iterator

from olm_upgrade.core.objects import list_deployment_specs
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext


def _check_scaled_down(context: CheckContext) -> Iterator[Finding]:
    if not context.should_wait:
        return
    for obj in context.plan.final_objects:
        for name, spec in list_deployment_specs(obj):
            if spec.get("replicas") == 0 or spec.get("paused"):
                state = "paused" if spec.get("paused") else "scaled to zero"
                yield context.build_apply_blocker(
                    f"{name} is {state}", "Start it again first, or leave it so with --no-wait."
                )


CHECK = Check("scaled-down", _check_scaled_down)
