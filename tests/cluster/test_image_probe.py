import json
import threading
import time

import pytest

import olm_upgrade
from harness import command
from harness.api import wait_until
from harness.cluster import CATALOG_OPERATOR, CSV, OLM_OPERATOR, RECORD
from harness.equality import snapshot_cluster
from harness.kubelet import build_waiting_status
from harness.releases import MIDDLE, OLD, get_main_container, get_pod_spec, load_sample


def list_probe_pods(cluster):
    return cluster.api.list("Pod", "olm", "olm-upgrade/probe")


def assert_refused_without_changes(cluster, *arguments):
    cluster.wait_until_healthy()
    before, pods = snapshot_cluster(cluster), cluster.api.list("Pod", "olm")
    output = cluster.apply(*arguments, code=3).err
    assert (
        snapshot_cluster(cluster) == before
        and cluster.api.list("Pod", "olm") == pods
        and cluster.api.get(*RECORD) is None
    )
    return output


def test_an_image_that_cannot_be_pulled_is_refused_with_the_old_pods_untouched(cluster):
    cluster.publish(MIDDLE, load_sample(MIDDLE).replace_text(f"olm:{MIDDLE}", "olm:missing"))
    cluster.install(OLD)
    output = assert_refused_without_changes(cluster, MIDDLE)
    assert "images: Pod olm/olm-upgrade-probe" in output and "cannot pull registry.example/sample/olm:missing" in output


def test_a_local_flag_that_the_target_rejects_is_refused(cluster):
    cluster.install(OLD)
    cluster.api.edit(*CATALOG_OPERATOR, lambda obj: get_main_container(obj)["args"].append("--no-such-flag"))
    output = assert_refused_without_changes(cluster, MIDDLE)
    assert "catalog-operator does not start" in output and "unknown flag: --no-such-flag" in output


def test_a_probe_that_cannot_be_scheduled_is_refused_at_the_timeout_with_the_cause(cluster):
    new = load_sample(MIDDLE)
    get_pod_spec(new[OLM_OPERATOR])["nodeSelector"]["pool"] = "gpu"
    cluster.publish(MIDDLE, new)
    cluster.install(OLD)
    before = snapshot_cluster(cluster)
    assert "cannot be scheduled: 0/1 nodes" in cluster.force_timeout_at(
        "cannot be scheduled", MIDDLE, olm_upgrade.Refused
    )
    assert snapshot_cluster(cluster) == before and list_probe_pods(cluster) == []


def test_the_probe_is_scheduled_and_pulled_like_the_merged_pods_but_is_unprivileged(cluster):
    placement = {"tolerations": [{"key": "infra", "operator": "Exists"}], "imagePullSecrets": [{"name": "corp"}]}
    cluster.install(OLD)
    cluster.api.edit(*CSV, lambda obj: get_pod_spec(obj).update(placement))
    cluster.apply(MIDDLE)
    pods = [
        json.loads(request.body)
        for request in cluster.proxy.writes
        if request.method == "POST" and request.path.endswith("/pods")
    ]
    controllers, packageserver = sorted((pod["spec"] for pod in pods), key=lambda spec: "tolerations" in spec)
    assert placement.items() <= packageserver.items() and packageserver["containers"][0]["imagePullPolicy"] == "Always"
    assert [container["args"][-1] for container in controllers["containers"] + packageserver["containers"]] == [
        "--version",
        "--version",
        "--help",
    ]
    assert controllers["securityContext"]["runAsNonRoot"] and controllers["automountServiceAccountToken"] is False
    assert list_probe_pods(cluster) == []


def test_a_transient_registry_error_is_tolerated(cluster):
    pull_error = build_waiting_status("ErrImagePull", "unexpected status: 503 Service Unavailable")
    cluster.install(OLD)
    cluster.simulation.kubelet.script = lambda pod, container, age: (
        pull_error if "probe" in pod["metadata"]["name"] and age < 1.5 else None
    )
    assert "503 Service Unavailable" in cluster.apply(MIDDLE).err


@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_the_probe_is_removed_on_sigterm_and_after_a_kill_by_the_next_run(cluster, stop_method):
    cluster.install(OLD)
    cluster.simulation.kubelet.script = lambda pod, container, age: (
        build_waiting_status("ContainerCreating", "") if "probe" in pod["metadata"]["name"] else None
    )
    process = cluster.start("apply", MIDDLE, "--yes")
    wait_until(lambda: list_probe_pods(cluster))
    getattr(process, stop_method)()
    command.wait_for_exit(process)
    if stop_method == "kill":
        cluster.expire_lock()
        cluster.simulation.kubelet.script = lambda pod, container, age: None
        cluster.apply(MIDDLE, "--skip-check", "images")
    assert list_probe_pods(cluster) == []


RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


@pytest.mark.parametrize("group", ["containers", "initContainers"])
@pytest.mark.first_case_only
def test_a_sidecar_whose_image_is_missing_is_refused_and_one_that_pulls_is_never_run(cluster, group):
    sidecar = {"name": "logs", "image": "corp.example/logs:1", "args": ["ship"], "securityContext": RESTRICTED}
    cluster.install(OLD)
    cluster.api.edit(*OLM_OPERATOR, lambda obj: get_pod_spec(obj).setdefault(group, []).append(sidecar))
    pull_error = build_waiting_status("ErrImagePull", "corp.example/logs:1: not found")
    cluster.simulation.kubelet.script = lambda pod, container, age: (
        pull_error if "logs" in container["image"] and "probe" in pod["metadata"]["name"] else None
    )
    assert "cannot pull corp.example/logs:1" in assert_refused_without_changes(cluster, MIDDLE)
    (probe,) = (
        json.loads(request.body)
        for request in cluster.proxy.writes
        if request.method == "POST" and b"logs:1" in request.body
    )
    (probe_container,) = (container for container in probe["spec"]["containers"] if "logs" in container["image"])
    assert probe_container["command"] == ["/olm-upgrade-runs-nothing"] and "args" not in probe_container
    cluster.simulation.kubelet.script = lambda pod, container, age: None
    cluster.apply(MIDDLE, "--no-wait")


def build_mount_edit(volume):
    def edit(obj):
        get_pod_spec(obj).setdefault("volumes", []).append({"name": "extra", **volume})
        get_main_container(obj).setdefault("volumeMounts", []).append({"name": "extra", "mountPath": "/extra"})

    return edit


def test_missing_objects_that_the_new_pods_reference_are_reported(cluster):
    cluster.install(OLD)
    cluster.api.add("ConfigMap", "olm/ca")
    cluster.api.add("Secret", "olm/proxy", stringData={"other": "x"})
    cluster.api.edit(*OLM_OPERATOR, build_mount_edit({"configMap": {"name": "ca"}}))
    cluster.api.edit(*CATALOG_OPERATOR, build_mount_edit({"secret": {"secretName": "absent", "optional": True}}))
    variable = {"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}}
    cluster.api.edit(*CSV, lambda obj: get_main_container(obj).update(env=[variable]))
    cluster.wait_until_healthy()
    cluster.api.delete("ConfigMap", "olm/ca")
    output = cluster.assert_refused(MIDDLE)
    assert "olm-operator's new pods could not start without ConfigMap olm/ca" in output and "absent" not in output
    assert "packageserver's new pods could not start without the key url of Secret olm/proxy" in output
    # The probe mounts it too, which protects a user without permission to read it.
    cluster.api.patch("Secret", "olm/proxy", {"stringData": {"url": "x"}})
    cluster.proxy.fault = lambda request: (
        {"items": [{"message": 'configmap "ca" not found'}]} if request.path.endswith("/events") else None
    )
    output = cluster.force_timeout_at("still being set up", MIDDLE, olm_upgrade.Refused, skip_checks=["references"])
    assert 'configmap "ca" not found' in output


@pytest.mark.parametrize("message", ["tokens must not be mounted", 'User "x" cannot create resource "pods" like this'])
def test_a_policy_that_admits_the_probe_but_not_the_real_pods_is_refused(cluster, message):
    cluster.install(OLD)
    rule = "has(object.spec.automountServiceAccountToken) && !object.spec.automountServiceAccountToken"
    cluster.add_policy("pods", rule, message)
    output = cluster.assert_refused(MIDDLE)
    assert "would refuse olm-operator's pods" in output and message in output


def test_an_admission_denial_containing_cannot_is_not_classified_as_a_missing_permission(cluster):
    cluster.install(OLD)
    cluster.add_policy("deployments", "false", "you cannot change this during the freeze")
    assert "dry-run: the server refuses Deployment olm/olm-operator" in cluster.assert_refused(MIDDLE)


def test_the_servers_warnings_are_shown(cluster):
    cluster.install(OLD)
    cluster.add_policy("deployments", "false", "set a memory limit", action="Warn")
    output = cluster.apply(MIDDLE, "--no-wait", "--skip-check=images").text
    assert "the server warns of Deployment olm/olm-operator" in output and output.count("set a memory limit") == 1


def test_sigterm_while_the_probe_is_being_created_does_not_leak_it(cluster):
    signal_sent, arrived = threading.Event(), threading.Event()

    def delay_creation(request):
        if request.is_write and request.method == "POST" and request.path.endswith("/pods"):
            arrived.set()
            signal_sent.wait()
            time.sleep(1)

    cluster.install(OLD)
    cluster.proxy.fault = delay_creation
    process = cluster.start("apply", MIDDLE, "--yes")
    assert arrived.wait(60)
    process.terminate()
    signal_sent.set()
    command.wait_for_exit(process).expect(1)
    assert any(
        request.method == "DELETE" and "/pods/" in request.path for request in cluster.proxy.writes
    ) and not list_probe_pods(cluster)
