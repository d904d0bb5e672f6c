"""Plan the small writes that unblock OLM. All are listed, since often only the run shows which are needed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from olm_upgrade.core.kinds import DEPLOYMENT
from olm_upgrade.core.objects import Ref, list_csv_deployments, list_deployment_specs
from olm_upgrade.olm_v0.planning.plan import Plan, Repair, RepairKind

CLEANUP_FINALIZER = "operators.coreos.com/csv-cleanup"


@dataclass(frozen=True)
class RepairCandidates:
    """The objects found to need a repair before the run."""

    stale_deployments: Collection[Ref] = ()  # Not ready, and different from the spec in their CSV.
    failed_csvs: Collection[Ref] = ()  # Failed, though their pods are ready.
    pods_with_invalid_tokens: Collection[Ref] = ()


def plan_packageserver_repairs(plan: Plan, candidates: RepairCandidates) -> Iterator[Repair]:
    written_refs = {change.ref for change in plan.writes}
    for csv in plan.final_objects:
        if csv["kind"] != "ClusterServiceVersion":
            continue
        # A write to the CSV may unblock it without a repair.
        is_csv_unchanged = Ref.from_object(csv) not in written_refs
        for deployment in map(Ref.from_object, list_csv_deployments(csv)):
            yield Repair(
                RepairKind.CORRECT_DEPLOYMENT,
                deployment,
                "updated from its CSV, which OLM skips while it is unready",
                is_certain=is_csv_unchanged and deployment in candidates.stale_deployments,
            )
        yield Repair(
            RepairKind.RECHECK_CSV,
            Ref.from_object(csv),
            "temporarily labelled, to make OLM retry it",
            is_certain=is_csv_unchanged and Ref.from_object(csv) in candidates.failed_csvs,
        )


def plan_readiness_triggers(plan: Plan) -> Iterator[Repair]:
    """Yield a readiness probe trigger for each written Deployment that has a readiness probe.

    The kubelet probes a new pod once at startup, often too early, then not for 10 s unless the pod changes.
    """
    for change in plan.changes if plan.unfinished else plan.writes:
        for name, spec in list_deployment_specs(change.desired) if change.desired else ():
            if any("readinessProbe" in container for container in spec["template"]["spec"]["containers"]):
                description = "its new pods are temporarily labelled, to trigger the readiness probe"
                yield Repair(
                    RepairKind.TRIGGER_READINESS_PROBE, DEPLOYMENT.to_ref(name, change.ref.namespace), description
                )


def plan_pod_replacements(candidates: RepairCandidates) -> Iterator[Repair]:
    """Yield a replacement for each pod whose token is invalid because its ServiceAccount was deleted.

    Recreating a ServiceAccount of the same name does not make the token valid again.
    """
    for pod in sorted(candidates.pods_with_invalid_tokens):
        description = "replaced, since the ServiceAccount that issued the token was deleted"
        yield Repair(RepairKind.REPLACE_POD, pod, description, is_certain=True)


def build_finalizer_removal(csv: Ref, is_certain: bool, when: str = "") -> Repair:
    description = f"the finalizer {CLEANUP_FINALIZER} is removed {when}".strip()
    return Repair(RepairKind.REMOVE_FINALIZER, csv, description, is_certain)
