"""The `pods` check: classify the dry run of each Deployment's pod."""

from collections.abc import Iterator

from olm_upgrade.operators.decisions.blockers import Blocker, NotChecked
from olm_upgrade.operators.decisions.rbac_permissions import (
    EXTERNAL_ROLE_VERB,
    RbacPermission,
    collect_permissions,
    subtract_permissions,
)
from olm_upgrade.operators.state.candidates import Candidate, Manifests

_SUBJECT = "whether its pods would be admitted"


def check_pods(candidate: Candidate, namespace: str) -> Iterator[Blocker | NotChecked]:
    before, after = candidate.before, candidate.after or Manifests()
    for name, pod in candidate.pods.items():
        message_prefix = f"the pods of {candidate.bundle}'s Deployment {name} would be refused"
        if pod.inconclusive:
            yield NotChecked(f"{_SUBJECT}, since {pod.inconclusive}")
        elif pod.missing_priority_class and not _can_create_priority_class(candidate, after):
            message = f"{message_prefix}: PriorityClass {pod.missing_priority_class} does not exist"
            yield Blocker("pods", message, "Create the PriorityClass first.")
        elif pod.refusal:
            hint = f"Change the policy or quota in {namespace} that refuses them, or the Subscription's spec.config."
            yield Blocker("pods", f"{message_prefix}: {pod.refusal}", hint)
        # OpenShift reviews the ServiceAccount with the permissions that it has before the plan runs.
        elif pod.scc == "" and _can_grant_scc(after, before):
            yield NotChecked(f"{_SUBJECT}, since they need an SCC that the bundle may grant")
        elif pod.scc and _can_grant_scc(before, after):
            yield NotChecked(f"{_SUBJECT}, since the bundle may revoke the SCC {pod.scc}")
        elif pod.scc == "":
            yield Blocker(
                "pods",
                f"{message_prefix}: no SCC that ServiceAccount {pod.service_account} may use admits them",
                f"Grant ServiceAccount {namespace}/{pod.service_account} the SCC that the operator requires.",
            )


def _can_create_priority_class(candidate: Candidate, manifests: Manifests) -> bool:
    """Return True if a Deployment that starts without the class may create it for the others, as KubeVirt's does."""
    required = RbacPermission("cluster", "scheduling.k8s.io", "priorityclasses", "create")
    has_starting_pod = any(not pod.missing_priority_class for pod in candidate.pods.values())
    return has_starting_pod and not subtract_permissions({required}, collect_permissions(manifests))


def _can_grant_scc(manifests: Manifests, baseline: Manifests) -> bool:
    """Return True if `manifests` has a permission that `baseline` lacks and that may allow the use of an SCC."""
    return any(
        permission.verb == EXTERNAL_ROLE_VERB
        or (
            permission.group in ("security.openshift.io", "*")
            and permission.resource in ("securitycontextconstraints", "*")
            and permission.verb in ("use", "*")
        )
        for permission in subtract_permissions(collect_permissions(manifests), collect_permissions(baseline))
    )
