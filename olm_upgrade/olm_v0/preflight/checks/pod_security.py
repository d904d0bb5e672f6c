"""Check OLM's pods, with local changes, against the Pod Security level that their namespace will enforce."""

from collections.abc import Iterator

from olm_upgrade.core.objects import get_labels, get_name, list_deployment_specs
from olm_upgrade.manifests.pod_security import ENFORCE_LABEL, list_violations
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker


def _check_pod_security(context: CheckContext) -> Iterator[Finding]:
    objects = context.plan.final_objects
    levels = {get_name(obj): get_labels(obj).get(ENFORCE_LABEL, "") for obj in objects if obj["kind"] == "Namespace"}
    for obj in objects:
        namespace = obj["metadata"].get("namespace", "")
        for name, spec in list_deployment_specs(obj):
            if violated := list_violations(spec["template"]["spec"], levels.get(namespace, "")):
                yield build_blocker(
                    f"{namespace} will enforce {levels[namespace]}, which refuses {name}'s pods: {', '.join(violated)}",
                    f"Correct your changes to {name}, or relax the namespace's {ENFORCE_LABEL} label.",
                )


CHECK = Check("pod-security", _check_pod_security)
