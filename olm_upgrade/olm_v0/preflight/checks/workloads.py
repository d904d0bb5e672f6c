"""Detect user pods and catalogs that a stricter Pod Security level would reject at their next restart."""

from collections.abc import Iterator

from olm_upgrade.core.kinds import CATALOG_SOURCE, POD
from olm_upgrade.core.objects import Ref, get_labels, get_nested
from olm_upgrade.kube.client import Query
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.pod_security import ENFORCE_LABEL, list_violations
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker

_STRICTNESS = {"baseline": 1, "restricted": 2}


def _list_legacy_catalogs(context: CheckContext, namespace: str) -> Iterator[str]:
    final_objects = {Ref.from_object(obj): obj for obj in context.plan.final_objects}
    crds = context.plan.crd_definitions
    for live in context.client.list_objects(Query(CATALOG_SOURCE, namespace)):
        catalog = normalize_object(final_objects.get(Ref.from_object(live), live), crds)
        if get_nested(catalog, "spec", "grpcPodConfig", "securityContextConfig") == "legacy":
            yield f"{Ref.from_object(live)} (securityContextConfig: legacy)"


def _check_workloads(context: CheckContext) -> Iterator[Finding]:
    for change in context.plan.writes:
        before, after = (get_labels(obj).get(ENFORCE_LABEL, "") for obj in (change.live, change.desired))
        if change.ref.kind != "Namespace" or not change.live or _STRICTNESS.get(after, 0) <= _STRICTNESS.get(before, 0):
            continue
        namespace = change.ref.name
        pods = filter(context.is_user_pod, context.client.list_objects(Query(POD, namespace)))
        refused = [
            f"{Ref.from_object(pod)} ({', '.join(violated)})"
            for pod in pods
            if (violated := list_violations(pod["spec"], after))
        ]
        if refused := refused + (list(_list_legacy_catalogs(context, namespace)) if after == "restricted" else []):
            yield build_blocker(
                f"{namespace} will enforce {after}, so these would not start again: {format_truncated_list(refused)}",
                f"Correct or move them. Or keep a looser level: label the namespace {ENFORCE_LABEL}=privileged,"
                " and add --on-conflict keep-local.",
            )


CHECK = Check("workloads", _check_workloads)
