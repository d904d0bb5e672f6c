"""Check every RBAC permission that the run needs, before its first write."""

from collections.abc import Iterator
from contextlib import suppress

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Ref
from olm_upgrade.kube.access import Permission, build_permissions, find_missing_permissions
from olm_upgrade.kube.api_errors import NotFound
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.execution.crd_writes import list_kinds_to_rewrite
from olm_upgrade.olm_v0.execution.lock import get_lock_ref
from olm_upgrade.olm_v0.installation.readiness import ExpectedWorkloads
from olm_upgrade.olm_v0.installation.record_store import get_record_ref
from olm_upgrade.olm_v0.planning.plan import Change, Finding, RepairKind
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext
from olm_upgrade.olm_v0.preflight.image_probe import CHECK_NAME as IMAGES_CHECK
from olm_upgrade.olm_v0.preflight.probe_pods import build_probe_pods

_MAX_LISTED_PERMISSIONS = 12
_VERBS_BY_REPAIR_KIND = {
    RepairKind.CORRECT_DEPLOYMENT: "update",
    RepairKind.RECHECK_CSV: "get patch",
    RepairKind.REPLACE_POD: "get delete",
    RepairKind.TRIGGER_READINESS_PROBE: "",  # Optional: it only speeds up the rollout.
    RepairKind.REMOVE_FINALIZER: "get patch",
}


def _list_change_permissions(context: CheckContext, change: Change) -> Iterator[Permission]:
    ref = change.ref
    verbs = {"create": "create patch", "update": "patch" if change.is_crd else "update"}.get(change.action, "delete")
    with suppress(NotFound):  # The `kinds` check reports it.
        kind = context.client.get_kind(ref)
        yield from build_permissions(kind, verbs, ref.namespace, "" if change.action == "create" else ref.name)
        if change.action != "delete" and ref.kind in ("ClusterRole", "Role"):
            yield from build_permissions(kind, "escalate", ref.namespace, ref.name)
    if change.action != "delete" and (role := change.manifest.get("roleRef")):
        yield Permission(f"{role['kind'].lower()}s", ref.group, ref.namespace, "bind", role["name"])
    if change.is_crd:
        yield from build_permissions(kinds.CRD, "list watch")


def _list_required_permissions(context: CheckContext) -> Iterator[Permission]:
    plan, client = context.plan, context.client
    record, lock = get_record_ref(plan.record_namespace), get_lock_ref(plan.record_namespace)
    for kind, ref in ((kinds.SECRET, record), (kinds.LEASE, lock)):
        yield from build_permissions(kind, "create", ref.namespace)
        yield from build_permissions(kind, "get update", ref.namespace, ref.name)
    yield from build_permissions(kinds.LEASE, "delete list watch", lock.namespace, lock.name)
    for change in plan.writes:
        yield from _list_change_permissions(context, change)
    for kind in list_kinds_to_rewrite(plan.changes):
        yield from build_permissions(kind, "list patch")
    for repair in plan.repairs:
        yield from build_permissions(
            client.get_kind(repair.ref), _VERBS_BY_REPAIR_KIND[repair.kind], repair.ref.namespace
        )
    for ref in map(Ref.from_object, plan.probe_objects):
        yield from build_permissions(client.get_kind(ref), "get list watch create patch delete", ref.namespace)
    if plan.operation == "uninstall":
        yield from build_permissions(kinds.POD, "list watch", plan.namespace)
    elif context.should_wait:
        for query in ExpectedWorkloads.from_objects(plan.final_objects).queries:
            yield from build_permissions(query.kind, "list watch", query.namespace, query.name)
    if IMAGES_CHECK not in context.skipped_checks and build_probe_pods(plan):
        yield from build_permissions(kinds.POD, "create delete list watch", plan.namespace)


def _check_permissions(context: CheckContext) -> Iterator[Finding]:
    if context.plan.may_write and (
        missing := find_missing_permissions(context.client, _list_required_permissions(context))
    ):
        missing.sort(key=lambda permission: permission.verb not in ("escalate", "bind"))
        yield context.build_apply_blocker(
            f"missing permission to {format_truncated_list(missing, _MAX_LISTED_PERMISSIONS)}",
            "Run as cluster-admin: OLM's own role grants everything, so installing it takes no less.",
        )


CHECK = Check("permissions", _check_permissions, runs_on_uninstall=True)
