"""Block on terminating objects, which would reject the new objects or cascade their deletion to them."""

from collections.abc import Iterator

from olm_upgrade.core.objects import get_nested, is_terminating
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker


def _check_terminating(context: CheckContext) -> Iterator[Finding]:
    terminating = [c for c in context.plan.changes if is_terminating(c.live) and c.action in ("update", "unchanged")]
    namespaces = {change.ref.name for change in terminating if change.ref.kind == "Namespace"}
    for change in terminating:
        if change.ref.namespace in namespaces:
            continue
        conditions = (
            get_nested(change.live, "status", "conditions", default=[]) if change.ref.kind == "Namespace" else []
        )
        causes = [c["message"] for c in conditions if c["status"] == "True"] or get_nested(
            change.live, "metadata", "finalizers"
        )
        yield build_blocker(
            f"{change.ref} is Terminating" + (f", held by: {'; '.join(causes)}" if causes else ""),
            "Wait until it is gone. If a broken OLM keeps it from going, `olm-upgrade uninstall` clears that.",
        )


CHECK = Check("terminating", _check_terminating)
