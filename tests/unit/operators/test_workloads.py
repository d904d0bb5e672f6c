"""When an operator counts as running, and which of OLM's messages end a wait early."""

from datetime import UTC, datetime

import pytest

from harness.api import build_object
from harness.bundles import SampleBundle
from olm_upgrade.core.objects import index_by_ref
from olm_upgrade.operators.state.olm_resources import parse_csv
from olm_upgrade.operators.state.workload_status import evaluate_workload

NOW, LONG_AGO = datetime(2027, 1, 1, tzinfo=UTC), "2026-01-01T00:00:00Z"


def build_csv(**status):
    csv = SampleBundle("alpha", "1.0.0", None).csv | {"status": status}
    csv["metadata"] |= {"namespace": "team", "creationTimestamp": LONG_AGO}
    return csv


def build_objects(ready_pod_count, is_available, outdated_pod_count=0):
    spec = build_csv()["spec"]["install"]["spec"]["deployments"][0]["spec"] | {"replicas": 3}
    status = {"observedGeneration": 1, "replicas": 3 + outdated_pod_count, "updatedReplicas": 3}
    status |= {"availableReplicas": ready_pod_count, "conditions": [{"type": "Available", "status": str(is_available)}]}
    deployment = build_object(
        "Deployment", "team/alpha", labels={"olm.owner": "alpha.v1.0.0"}, spec=spec, status=status
    )
    deployment["metadata"] |= {"generation": 1, "uid": "deployment"}
    running = {"name": "main", "ready": True, "restartCount": 0, "state": {"running": {"startedAt": LONG_AGO}}}
    pods = []
    for index in range(3):
        pod = build_object("Pod", f"team/alpha-{index}", labels={"app": "alpha"}, spec=spec["template"]["spec"])
        pod["metadata"]["generateName"] = "alpha-"
        pods.append(pod | {"status": {"containerStatuses": [running] if index < ready_pod_count else []}})
    return index_by_ref([deployment, *pods])


@pytest.mark.parametrize(
    ("ready_pod_count", "is_available", "outdated_pod_count", "expected"),
    [(3, True, 0, True), (1, True, 0, True), (1, False, 0, False), (0, True, 0, False), (2, True, 1, False)],
)
def test_an_operator_runs_once_its_deployment_is_available(ready_pod_count, is_available, outdated_pod_count, expected):
    objects = build_objects(ready_pod_count, is_available, outdated_pod_count)
    assert evaluate_workload(parse_csv(build_csv(phase="Succeeded")), {}, objects, NOW).is_stable is expected


@pytest.mark.parametrize(
    ("phase", "reason", "ends_early"),
    [
        ("Pending", "RequirementsNotMet", False),
        ("Pending", "OperatorConditionNotUpgradeable", False),
        ("Failed", "InstallComponentFailed", False),
        ("Failed", "InstallCheckFailed", False),
        ("Failed", "UnsupportedOperatorGroup", True),
    ],
)
def test_only_a_permanent_cause_ends_the_wait_before_the_timeout(phase, reason, ends_early):
    unmet = [{"kind": "ServiceAccount", "name": "alpha", "status": "NotPresent"}]
    csv = parse_csv(build_csv(phase=phase, reason=reason, message="from OLM", requirementStatus=unmet))
    assert (
        any(diagnosis.timeout is not None for diagnosis in evaluate_workload(csv, {}, {}, NOW).diagnoses) is ends_early
    )
