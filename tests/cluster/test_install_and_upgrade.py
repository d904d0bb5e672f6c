import os
import pty
import time
from collections import Counter

import pytest

from harness import command
from harness.api import wait_until
from harness.cluster import CATALOG, CSV, OLM_OPERATOR, PACKAGESERVER, RECORD
from harness.equality import assert_converges, snapshot_fresh_install
from harness.proxy import DROP
from harness.releases import MIDDLE, NEW, OLD, SAMPLES, get_main_container, load_sample


def test_a_sample_is_installed_and_upgraded_twice(cluster):
    expected = {tag: snapshot_fresh_install(cluster, SAMPLES / tag) for tag in (OLD, MIDDLE, NEW)}
    for tag in expected:
        assert_converges(cluster, tag, expected[tag])
        assert cluster.get_running_images() == {f"registry.example/sample/olm:{tag}"}


@pytest.mark.exhaustive
def test_an_empty_cluster_gets_v0_46_0(real_release_cluster):
    plan = assert_converges(
        real_release_cluster,
        "v0.46.0",
        snapshot_fresh_install(real_release_cluster, real_release_cluster.source / "v0.46.0"),
    )
    assert plan["installed"] is None and plan["counts"]["create"] == 29


def test_v0_28_0_from_kubectl_create_goes_to_v0_46_0(real_release_cluster):
    expected = snapshot_fresh_install(real_release_cluster, real_release_cluster.source / "v0.46.0")
    real_release_cluster.install("v0.28.0", "create")
    summary, diff = real_release_cluster.run("plan").out, real_release_cluster.run("plan", "0.46.0", "--diff").out
    assert summary.startswith("OLM v0.28.0 -> v0.46.0 on test") and len(summary.splitlines()) <= 80
    assert "clusterserviceversions    29 fields added, 1 field removed (resourceClaims.source)" in summary
    assert "containers[olm-operator].securityContext.readOnlyRootFilesystem\n      + true" in diff
    assert 'resourceClaims[].source (type)\n      - "object"' in diff
    plan = assert_converges(real_release_cluster, "v0.46.0", expected)
    assert [plan["counts"][action] for action in ("create", "update", "delete")] == [7, 12, 0]
    assert not any(change["kept"] for change in plan["changes"])


@pytest.mark.exhaustive
def test_v0_37_0_to_v0_38_0_prunes_the_cert_manager_objects(real_release_cluster):
    expected = snapshot_fresh_install(
        real_release_cluster, real_release_cluster.source / "v0.38.0", type(real_release_cluster).add_cert_manager
    )
    real_release_cluster.add_cert_manager()
    real_release_cluster.install("v0.37.0")
    plan = assert_converges(real_release_cluster, "v0.38.0", expected)
    assert [change["name"] for change in plan["changes"] if change["action"] == "delete"] == [
        "olm-cert",
        "olm-ca-issuer",
    ]
    assert [step["name"] for step in plan["migrations"]] == ["metrics-port", "cert-manager"]


def test_writes_are_in_dependency_order_between_the_records_two_writes(cluster):
    cluster.install(OLD)
    cluster.apply(MIDDLE)
    paths = [
        request.path
        for request in cluster.proxy.writes
        if "/leases" not in request.path and "/pods" not in request.path
    ]
    path_fragments = [
        "secrets",
        "subscriptions.operators",
        "namespaces/olm$",
        "olm-pods",
        "default-deny",
        "olm-operator$",
        "packageserver",
        "retired",
        "secrets/",
    ]
    indexes = [next(i for i, path in enumerate(paths) if fragment in f"{path}$") for fragment in path_fragments]
    assert indexes == sorted(indexes) and (indexes[0], indexes[-1]) == (0, len(paths) - 1)


def test_an_up_to_date_install_is_not_written_to_by_the_first_run(cluster):
    cluster.install(MIDDLE)
    assert "Nothing to change" in cluster.run("apply", MIDDLE).out
    assert cluster.proxy.writes == []


def test_without_a_terminal_apply_needs_yes(cluster):
    output = cluster.run("apply", OLD, code=2).err
    assert "Add --yes" in output and "Install OLM v0.90.0 on test" in output and cluster.proxy.writes == []


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("n", 3)])
def test_on_a_terminal_apply_names_the_cluster_prompts_and_shows_live_progress(cluster, answer, code):
    controller, terminal = pty.openpty()
    process = command.start_process(
        ["apply", OLD], cluster.build_environment(TERM="xterm"), stdin=terminal, stdout=terminal, stderr=terminal
    )
    os.close(terminal)
    os.write(controller, f"{answer}\n".encode())
    screen = b""
    with pytest.raises(OSError):
        while True:
            screen += os.read(controller, 4096)
    os.close(controller)
    assert process.wait() == code and b"Apply this to test (http://127.0.0.1" in screen
    assert (b"\x1b[2K" in screen) == bool(cluster.proxy.writes) == (answer == "y")


def test_a_bad_release_is_refused_before_anything_is_written(cluster):
    (cluster.publish(MIDDLE, load_sample(MIDDLE)) / "olm.yaml").write_text("Not Found")
    assert "holds only 'Not Found'" in cluster.assert_refused(MIDDLE)


def test_a_stale_succeeded_phase_is_not_treated_as_ready(cluster):
    cluster.install(OLD)
    not_ready = {"state": {"running": {}}}
    cluster.simulation.kubelet.script = lambda pod, container, age: (
        not_ready
        if pod["metadata"]["name"].startswith("packageserver") and MIDDLE in container["image"] and age < 2
        else None
    )
    cluster.apply(MIDDLE)
    assert cluster.is_healthy() and get_main_container(cluster.api.get(*PACKAGESERVER))["image"].endswith(MIDDLE)


@pytest.mark.parametrize("delay", [0, 0.2])
def test_the_startup_race_neither_stalls_the_install_nor_leaves_the_csv_failed(cluster, delay):
    request_times = []

    def fail_csv_after_delay(request):
        if request.path == "/apis/packages.operators.coreos.com/v1" and cluster.is_healthy():
            request_times.append(time.monotonic())
            if request_times[-1] - request_times[0] >= delay:
                cluster.proxy.fault = lambda request: None
                cluster.simulation.olm.simulate_startup_race(cluster.api.get(*CSV))

    cluster.proxy.fault = fail_csv_after_delay
    assert "Triggering a reconcile" in cluster.apply(OLD).err
    csv = cluster.api.get(*CSV)
    assert csv["status"]["phase"] == "Succeeded" and list(csv["metadata"]["labels"]) == ["olm.version"]
    assert cluster.api.get(*PACKAGESERVER)["metadata"]["generation"] == 1


def test_no_wait_works_where_no_pod_ever_runs(cluster):
    cluster.simulation.stop()
    cluster.api.delete("Node", "simulated")
    cluster.apply(OLD, "--no-wait")
    assert cluster.apply(MIDDLE, "--no-wait", "--skip-check", "images", "-o", "json").json["ready"] is False
    assert cluster.api.get("ConfigMap", "olm/retired-settings") is None
    assert cluster.plan(MIDDLE, "--check")["hasChanges"] is False


def test_the_default_catalog_is_reported_but_does_not_fail_the_run(cluster):
    cluster.install(OLD)
    cluster.api.patch(*CATALOG, {"status": {"connectionState": {"lastObservedState": "TRANSIENT_FAILURE"}}}, "/status")
    output = cluster.apply(MIDDLE).out
    assert "(TRANSIENT_FAILURE)" in output and "--catalog olm/operatorhubio-catalog" in output
    assert cluster.run("status", "-o", "json").json["catalogs"][0]["healthy"] is False


def test_a_cluster_that_is_still_starting_is_waited_for_and_reported_immediately(cluster):
    cluster.simulation.kubelet.register(ready=False)
    cluster.proxy.fault = lambda request: DROP
    process = cluster.start("apply", OLD, "--yes")
    assert "Waiting for the cluster: cannot reach" in process.stderr.readline()
    cluster.proxy.fault = lambda request: None
    assert any("no node is Ready yet" in line for line in process.stderr)
    assert cluster.proxy.writes == []
    cluster.simulation.kubelet.register()
    command.wait_for_exit(process).expect(0)


def test_a_cluster_that_never_starts_ends_the_run_at_the_timeout(cluster):
    cluster.proxy.fault = lambda request: DROP
    assert "cannot reach" in cluster.apply(OLD, "--timeout=1s", code=1).err.splitlines()[-2]


def test_waiting_uses_watches_rather_than_polling(cluster):
    cluster.simulation.kubelet.script = lambda pod, container, age: {"state": {"running": {}}}
    process = cluster.start("apply", OLD, "--yes")
    wait_until(lambda: sum("pods?watch=true" in request.url for request in cluster.proxy.requests))
    cluster.proxy.requests.clear()
    time.sleep(3.5)
    reads = Counter(
        request.url for request in cluster.proxy.requests if request.method == "GET" and "/leases/" not in request.url
    )
    assert [url for url, count in reads.items() if count > 2] == []
    cluster.simulation.kubelet.script = lambda pod, container, age: None
    command.wait_for_exit(process).expect(0)


def test_status_distinguishes_the_four_states(cluster):
    def get_status(code):
        return cluster.run("status", "-o", "json", code=code).json

    assert get_status(1)["state"] == "absent"
    cluster.install(load_sample(OLD, "v0.28.0"))
    healthy = get_status(0)
    assert (healthy["state"], healthy["version"], healthy["upgradeAvailable"]) == ("healthy", "v0.28.0", "v0.46.0")
    assert [component["name"] for component in healthy["components"] if component["healthy"]] == [
        *("olm-operator", "catalog-operator", "packageserver", "packageserver", "v1.packages.operators.coreos.com")
    ]
    cluster.api.edit(
        *OLM_OPERATOR,
        lambda deployment: get_main_container(deployment).update(image="registry.example/sample/olm:v0.30.0"),
    )
    assert get_status(1)["state"] == "half upgraded"
    cluster.api.delete(*OLM_OPERATOR)
    unhealthy = get_status(1)
    assert (unhealthy["state"], unhealthy["components"][0]["detail"]) == ("unhealthy", "missing")
    assert cluster.proxy.writes == [] and cluster.api.get(*RECORD) is None


def test_status_does_not_print_its_retries_while_the_packages_api_starts(cluster):
    cluster.install(OLD)
    failures = iter([503] * 5)
    cluster.proxy.fault = lambda request: (
        next(failures, None) if "/packages.operators.coreos.com/" in request.path else None
    )
    assert "Retrying" not in cluster.run("status", "--wait").err and next(failures, None) is None


def test_a_refused_plan_starts_with_its_blocker_and_ends_with_the_next_step(cluster):
    cluster.install(MIDDLE)
    result = cluster.run("plan", OLD, code=3)
    assert result.out.splitlines()[2].startswith("x downgrade:") and "If this fails" not in result.out
    assert result.err.endswith("Next step: To downgrade, add --allow-downgrade.\n")


def test_requests_are_few_and_cluster_wide_lists_are_filtered_on_the_server(real_release_cluster):
    real_release_cluster.install("v0.28.0")
    for arguments, max_requests in {
        "plan": 92,
        "status": 32,
        "operators list -A": 8,
        "uninstall --dry-run": 56,
    }.items():
        real_release_cluster.proxy.requests.clear()
        real_release_cluster.run(*arguments.split())
        assert len(real_release_cluster.proxy.requests) <= max_requests, arguments
        cluster_wide_urls = [
            request.url
            for request in real_release_cluster.proxy.requests
            if request.path.endswith("v1alpha1/clusterserviceversions")
        ]
        assert all("labelSelector=%21olm.copiedFrom" in url and "resourceVersion=0" in url for url in cluster_wide_urls)
