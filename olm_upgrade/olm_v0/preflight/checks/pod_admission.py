"""Dry-run the new pods of each Deployment.

The server accepts a Deployment even if it rejects its pods, and the Recreate strategy deletes the old pods first.
"""

from collections.abc import Iterator

from olm_upgrade.core.kinds import NAMESPACE, SERVICE_ACCOUNT
from olm_upgrade.core.objects import Obj, is_terminating
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker
from olm_upgrade.olm_v0.preflight.probe_pods import list_new_pod_templates, without_pending_service_account
from olm_upgrade.olm_v0.preflight.probe_runner import find_pod_admission_error


def _check_pod_admission(context: CheckContext) -> Iterator[Finding]:
    plan, client = context.plan, context.client
    namespaces = {change.ref.name: change for change in plan.changes if change.ref.kind == NAMESPACE.name}

    def check_template(deployment: tuple[str, str, Obj]) -> Finding | None:
        namespace, name, template = deployment
        namespace_change = namespaces.get(namespace)
        if namespace_change and (namespace_change.action == "create" or is_terminating(namespace_change.live)):
            return None
        spec = without_pending_service_account(plan, namespace, template["spec"])
        if "serviceAccountName" not in spec and not client.get(SERVICE_ACCOUNT.to_ref("default", namespace)):
            return None  # A new namespace accepts no pods until its default ServiceAccount exists.
        rejection = find_pod_admission_error(client, namespace, name, template | {"spec": spec})
        # The server enforces the current Pod Security level. The `pod-security` check uses the planned level.
        if rejection is None or (namespace_change and "violates PodSecurity" in rejection):
            return None
        return build_blocker(
            f"the server would refuse {name}'s pods: {rejection}", "Change what it names, or the pods."
        )

    yield from filter(None, parallel_map(check_template, list_new_pod_templates(plan)))


CHECK = Check("pod-admission", _check_pod_admission)
