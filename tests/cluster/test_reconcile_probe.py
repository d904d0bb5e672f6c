"""Exit code 0 means that the controllers reconcile, which Ready pods alone do not prove."""

import json
import re
import shlex
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

import olm_upgrade
from harness import command
from harness.api import wait_until
from harness.cluster import CATALOG_OPERATOR, LOCK, OLM_OPERATOR
from harness.equality import assert_snapshots_equal, snapshot_cluster
from harness.kubelet import build_crash_status
from harness.releases import MIDDLE, NEW, OLD, get_main_container, load_sample
from olm_upgrade.kube import outages
from olm_upgrade.olm_v0.installation import pods

ACCOUNT = ("ServiceAccount", "olm/olm-operator-serviceaccount")
ROLE = ("ClusterRole", "system:controller:operator-lifecycle-manager")
NO_PROBE = "--skip-check=images"


def is_pod_of(pod, name, tag=""):
    return pod["metadata"]["name"].startswith(name) and tag in pod["spec"]["containers"][0]["image"]


def list_probe_objects(cluster):
    return [
        *(cluster.api.list(kind, labels="olm-upgrade/probe") for kind in ("ClusterServiceVersion", "CatalogSource"))
    ]


def format_timestamp(seconds_ago):
    return f"{datetime.now(UTC) - timedelta(seconds=seconds_ago):%Y-%m-%dT%H:%M:%SZ}"


def serve_log(cluster, name, *lines):
    text = "".join(f"{format_timestamp(age)} {line}\n" for age, line in lines).encode()
    cluster.proxy.fault = lambda request: (200, text) if f"/pods/{name}" in request.path else None


def apply_in_process(cluster, version, on_progress=None):
    target = olm_upgrade.Target(version, source=cluster.source, skip_checks=["images"])
    return olm_upgrade.apply(target, olm_upgrade.Connection(cluster.kubeconfig, timeout=120, progress=on_progress))


@pytest.mark.parametrize("name", ["catalog-operator", "olm-operator"])
@pytest.mark.first_case_only
def test_a_controller_that_is_ready_but_idle_fails_the_run_and_is_rolled_back(cluster, name):
    cluster.install(OLD)
    before = snapshot_cluster(cluster)
    cluster.simulation.is_idle = lambda pod: is_pod_of(pod, name, MIDDLE)
    output = cluster.force_timeout_at("has done no work yet", MIDDLE, skip_checks=["images"])
    assert f"Deployment olm/{name}: its pod runs, but has done no work yet" in output and "Rolled back" in output
    assert_snapshots_equal(snapshot_cluster(cluster), before, ["CustomResourceDefinition"])
    assert list_probe_objects(cluster) == [[], []]


def test_the_reconcile_probe_waits_until_the_old_pod_has_terminated(cluster):
    cluster.simulation.kubelet.keeps_terminating = lambda pod: is_pod_of(pod, "catalog-operator")
    cluster.install(OLD)
    rolling = load_sample(MIDDLE)
    rolling[CATALOG_OPERATOR]["spec"]["strategy"] = {"type": "RollingUpdate"}
    cluster.publish(MIDDLE, rolling)
    cluster.simulation.is_idle = lambda pod: is_pod_of(pod, "catalog-operator", MIDDLE)
    process = cluster.start("apply", MIDDLE, "--yes", NO_PROBE)
    assert any("catalog-operator: Ready, reconcile probe pending" in line for line in process.stderr)
    assert list_probe_objects(cluster)[1] == [] and len(cluster.api.list("Pod", "olm", "app=catalog-operator")) == 2
    cluster.simulation.kubelet.keeps_terminating = lambda pod: False
    wait_until(lambda: list_probe_objects(cluster)[1])
    assert process.poll() is None
    cluster.simulation.is_idle = lambda pod: False
    command.wait_for_exit(process).expect(0)


def build_restarted_status(restarts, started_at=None):
    termination = {"exitCode": 137, "reason": "OOMKilled"}
    running = {"startedAt": started_at} if started_at else {}
    return {
        "ready": True,
        "state": {"running": running},
        "lastState": {"terminated": termination},
        "restartCount": restarts,
    }


def test_a_controller_that_crashes_again_in_the_stability_period_is_rolled_back(cluster):
    def build_container_status(pod, container, age):
        if not is_pod_of(pod, "catalog-operator", MIDDLE):
            return None
        return build_crash_status(age, "killed", 137) if crashed_again else build_restarted_status(1)

    def on_progress(event):
        if "it has crashed, so it must now run without a crash" in event.message:
            crashed_again.append(True)

    crashed_again = []
    cluster.install(OLD)
    cluster.simulation.kubelet.script = build_container_status
    with pytest.raises(olm_upgrade.RunFailed, match="exit code 137") as raised:
        apply_in_process(cluster, MIDDLE, on_progress)
    assert raised.value.rolled_back and crashed_again


def test_a_controller_that_runs_through_the_stability_period_passes(cluster, monkeypatch):
    monkeypatch.setattr(pods, "_MIN_STABILITY_SECONDS", 3)
    cluster.simulation.kubelet.script = lambda pod, container, age: (
        build_restarted_status(1) if is_pod_of(pod, "packageserver") else None
    )
    assert apply_in_process(cluster, OLD).ready


def test_status_reports_a_crash_loop_while_the_pod_is_briefly_ready(cluster):
    cluster.install(OLD)
    for restarts, uptime, code in ((5, -30, 1), (6, 600, 0)):
        status = build_restarted_status(restarts, format_timestamp(uptime))
        cluster.simulation.kubelet.script = lambda pod, container, age, status=status: (
            status if is_pod_of(pod, "catalog-operator") else None
        )
        wait_until(lambda count=restarts: f"'restartCount': {count}" in str(cluster.api.list("Pod", "olm")))
        assert ("OOMKilled" in cluster.run("status", code=code).out) == bool(code)


def restrict_role(real, without):
    groups = ["", "apps", "batch", "rbac.authorization.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io"]
    groups += ["operators.coreos.com", "packages.operators.coreos.com", "authorization.k8s.io", "networking.k8s.io"]
    real.api.edit(
        *ROLE, lambda role: role["rules"][0].update(apiGroups=[group for group in groups if group != without])
    )


def test_a_role_restricted_to_the_old_releases_permissions_blocks_the_upgrade_until_it_is_extended(
    real_release_cluster,
):
    real_release_cluster.install("v0.28.0")
    restrict_role(real_release_cluster, without="networking.k8s.io")
    real_release_cluster.run("status")
    output = real_release_cluster.assert_refused("v0.46.0", "--on-conflict=keep-local")
    assert "controller-rights: v0.46.0 must list/watch/create networkpolicies.networking.k8s.io" in output
    assert "get apiservers.config.openshift.io" in output  # For packageserver's CSV.
    (remediation,) = re.findall(r"(?m)^ *kubectl (patch .*)", output)
    real_release_cluster.kubectl(*shlex.split(remediation))
    real_release_cluster.plan("v0.46.0", "--on-conflict=keep-local")
    restrict_role(real_release_cluster, without="batch")
    assert "is missing permission to list/watch/create jobs.batch" in real_release_cluster.run("status", code=1).out
    real_release_cluster.api.add(
        "ClusterRole", "more", rules=[{"apiGroups": ["batch"], "resources": ["*"], "verbs": ["*"]}]
    )
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "more"}
    accounts = {"kind": "Group", "name": "system:serviceaccounts:olm"}
    real_release_cluster.api.add("ClusterRoleBinding", "more", roleRef=role, subjects=[accounts])
    real_release_cluster.run("status")


@pytest.mark.parametrize("recreated_by_hand", [False, True])
@pytest.mark.first_case_only
def test_a_deleted_account_shows_in_status_and_apply_replaces_the_pods(cluster, recreated_by_hand):
    cluster.install(MIDDLE)
    old_pods = {pod["metadata"]["uid"] for pod in cluster.api.list("Pod", "olm")}
    cluster.api.delete(*ACCOUNT)
    if recreated_by_hand:
        time.sleep(1.1)  # Creation times are in seconds.
        cluster.api.add(*ACCOUNT)
    assert "its service account token is invalid" in cluster.run("status", code=1).out
    cluster.plan(MIDDLE, "--check", code=4)
    cluster.apply(MIDDLE)
    assert old_pods.isdisjoint(pod["metadata"]["uid"] for pod in cluster.api.list("Pod", "olm"))
    cluster.run("status")


def test_status_reads_the_controllers_logs_and_reports_only_current_errors(cluster):
    def format_forbidden_error(resource, group):
        message = f'User "x" cannot list resource "{resource}" in API group "{group}" at the cluster scope'
        return f"err={json.dumps(message)}"

    cluster.install(MIDDLE)
    sync_message, start_message = 'msg="waiting for caches to sync..."', 'msg="starting workers..."'
    for cause, lines in (
        ("is missing permission to list widgets.example.com", [(0, format_forbidden_error("widgets", "example.com"))]),
        ("answers its token with Unauthorized", [(0, "failed to list *v1.Pod: Unauthorized")] * 2),
        ("filling its caches since", [(300, sync_message), (299, start_message), (290, sync_message)]),
        (None, [(0, format_forbidden_error("deployments", "apps"))]),
        (None, [(200, "failed to list *v1.Pod: Unauthorized")] * 2),
        (None, [(0, "pull failed: 401 Unauthorized")] * 2),
        (None, [(300, sync_message), (299, start_message)]),
    ):
        serve_log(cluster, "catalog-operator", *lines)
        assert (cause or "is healthy") in cluster.run("status", code=int(bool(cause))).out


def test_an_idle_controller_whose_cause_is_known_ends_the_run_without_a_timeout(cluster):
    cluster.simulation.is_idle = lambda pod: is_pod_of(pod, "olm-operator")
    cluster.add_crd("config.openshift.io", "Infrastructure")
    assert "kubectl delete crd infrastructures.config.openshift.io" in cluster.assert_refused(OLD)
    output = cluster.apply(OLD, "--skip-check=openshift-api", code=1).err.split("Error:")[1]
    assert "takes it for OpenShift" in output and "timed out" not in output
    assert "takes it for OpenShift" in cluster.run("status", code=1).out


def test_a_probe_object_that_admission_refuses_is_detected_first_and_one_left_by_a_kill_is_removed(cluster):
    cluster.install(OLD)
    assert cluster.kill_at_write(
        lambda request: request.method == "DELETE" and "probe" in request.path, "apply", MIDDLE, "-y", NO_PROBE
    )
    assert list_probe_objects(cluster) != [[], []]
    cluster.apply(MIDDLE, "--no-wait", NO_PROBE)
    assert list_probe_objects(cluster) == [[], []]
    cluster.add_policy("catalogsources", "false", "only ours", namespace="kube-public")
    assert "--skip-check proof-of-work" in cluster.assert_refused(NEW)
    cluster.apply(NEW, "--skip-check=proof-of-work", NO_PROBE)


def test_crashes_during_an_outage_of_the_api_server_do_not_fail_the_upgrade(cluster, monkeypatch):
    def build_container_status(pod, container, age):
        if not is_pod_of(pod, "catalog-operator", MIDDLE) or phase[-1] == "recovered":
            return None
        return build_crash_status(2) if phase[-1] == "reported" else {"state": {"running": {}}}

    def pause(request):
        if phase[-1] == "paused":
            time.sleep(max(0, phase[-2] + 5 - time.monotonic()))
            phase.append("reported")

    def on_progress(event):
        if phase == ["starting"] and event.message.startswith("Updated ClusterServiceVersion"):
            phase.extend([time.monotonic() + 1, "paused"])
        elif phase[-1] == "reported" and event.level == "debug" and "/leases/" in event.message:
            renewals.append(event)
            phase.extend(["recovered"] * (len(renewals) > 2))

    phase, renewals = ["starting"], []
    monkeypatch.setattr(outages, "_SILENCE_SECONDS", 2)
    cluster.install(OLD)
    cluster.simulation.kubelet.script, cluster.proxy.fault = build_container_status, pause
    assert apply_in_process(cluster, MIDDLE, on_progress).version == MIDDLE and phase[-1] == "recovered"


@pytest.mark.parametrize(
    "redirection", ["2>&1 | grep -m1 Updated", ">&- 2>&-", ">/dev/full 2>/dev/full", "-o json >/dev/full"]
)
@pytest.mark.first_case_only
def test_output_that_cannot_be_written_does_not_stop_a_run(cluster, redirection):
    cluster.install(OLD)
    line = f"{' '.join(command.COMMAND)} apply {MIDDLE} -y {NO_PROBE} {redirection}; exit ${{PIPESTATUS[0]}}"
    command.wait_for_exit(command.start_process(["-c", line], cluster.build_environment(), ["bash"])).expect(0)
    assert cluster.is_healthy() and get_main_container(cluster.api.get(*OLM_OPERATOR))["image"].endswith(MIDDLE)
    assert cluster.api.get(*LOCK) is None


def test_a_command_that_has_only_its_output_fails_if_the_disk_is_full(cluster):
    with open("/dev/full", "w") as full:
        result = command.wait_for_exit(
            command.start_process(["render", OLD], cluster.build_environment(), stdout=full)
        ).expect(1)
    assert "cannot write the output: No space left" in result.err
    process = command.start_process(["render", OLD], cluster.build_environment(), stderr=subprocess.DEVNULL)
    process.stdout.close()
    assert process.wait() == 0


def test_a_pod_that_missed_its_first_readiness_probe_is_probed_again_and_keeps_no_label(cluster):
    def get_labeled_pods():
        return {
            request.name for request in cluster.proxy.writes if request.method == "PATCH" and "/pods/" in request.path
        }

    def report_ready_once_labeled(pod, container_spec, age):
        if "readinessProbe" in container_spec:
            return {"ready": pod["metadata"]["name"] in get_labeled_pods(), "state": {"running": {}}}
        return None

    cluster.simulation.kubelet.script = report_ready_once_labeled
    repairs = cluster.plan(OLD)["repairs"]
    assert "olm-operator" in [repair["name"] for repair in repairs if repair["repair"] == "retest-pods"]
    assert cluster.kill_at_write(lambda request: "/pods/" in request.path, "apply", OLD, "--yes", after=True)
    assert cluster.api.list("Pod", "olm", "olm-upgrade/nudge")
    cluster.apply(OLD)
    assert cluster.is_healthy() and cluster.api.list("Pod", "olm", "olm-upgrade/nudge") == []
