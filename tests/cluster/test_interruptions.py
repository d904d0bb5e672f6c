"""A command still completes when it is repeated after a kill at any write, or when requests fail at random."""

import itertools
import random
import signal
import time

import pytest

import olm_upgrade
from harness import command
from harness.api import build_object, wait_until
from harness.cluster import CATALOG, CATALOG_OPERATOR, CSV, LOCK
from harness.equality import assert_snapshots_equal, snapshot_cluster, snapshot_fresh_install
from harness.proxy import DROP, DROP_RESPONSE, match_nth_write
from harness.releases import MIDDLE, NEW, OLD, SAMPLES, get_main_container, get_pod_spec, load_sample
from olm_upgrade.kube.session import connect
from olm_upgrade.olm_v0.execution import lock

CRDS = ["CustomResourceDefinition"]
NEVER_READY = {"state": {"running": {}}}


def build_customized_sample(tag):
    manifests = load_sample(tag)
    get_main_container(manifests[CATALOG_OPERATOR])["env"] = [{"name": "HTTPS_PROXY", "value": "http://proxy"}]
    get_pod_spec(manifests[CSV])["tolerations"] = [{"key": "infra", "operator": "Exists"}]
    manifests.remove(CATALOG)
    return manifests


def prepare_upgrade(cluster):
    cluster.install(build_customized_sample(OLD))


def prepare_rollback(cluster):
    prepare_upgrade(cluster)
    cluster.apply(MIDDLE, "--no-wait", "--skip-check=images")
    cluster.wait_until_healthy()


# Setup function, command, maximum write count, expected result if repeated, and if followed by another target.
SCENARIOS = {
    "install": (lambda cluster: None, ["apply", MIDDLE], 30, load_sample(MIDDLE), load_sample(NEW)),
    "upgrade": (prepare_upgrade, ["apply", MIDDLE], 22, build_customized_sample(MIDDLE), build_customized_sample(NEW)),
    "rollback": (prepare_rollback, ["rollback"], 21, build_customized_sample(OLD), build_customized_sample(NEW)),
}
DEFAULT_INTERRUPTIONS = {
    ("install", 9, False, "other"),
    ("upgrade", 11, True, "other"),
    ("upgrade", 14, False, "same"),
    ("rollback", 13, True, "other"),
}
INTERRUPTIONS = [
    pytest.param(*interruption, marks=() if interruption in DEFAULT_INTERRUPTIONS else pytest.mark.exhaustive)
    for scenario, (_, _, write_count, _, _) in SCENARIOS.items()
    for interruption in itertools.product([scenario], range(write_count), (False, True), ("same", "other"))
]


@pytest.mark.parametrize(("scenario", "write_index", "after", "next_target"), INTERRUPTIONS)
def test_a_run_killed_at_a_write_is_finished_by_the_next(cluster, scenario, write_index, after, next_target):
    prepare, arguments, _, same_target, other_target = SCENARIOS[scenario]
    expected = snapshot_fresh_install(
        cluster, (same_target if next_target == "same" else other_target).save(cluster.directory / "expected")
    )
    prepare(cluster)
    assert cluster.kill_at_write(match_nth_write(write_index), *arguments, "--yes", after=after)
    cluster.run(*(arguments if next_target == "same" else ["apply", NEW]), "--yes")
    assert_snapshots_equal(
        snapshot_cluster(cluster), expected, CRDS if (scenario, next_target) == ("rollback", "same") else ()
    )
    assert cluster.is_healthy() and cluster.api.list("Pod", "olm", "olm-upgrade/probe") == []
    cluster.run("status")


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.exhaustive
def test_the_interruption_cases_cover_every_write(cluster, scenario):
    prepare, arguments, write_count, _, _ = SCENARIOS[scenario]
    prepare(cluster)
    cluster.proxy.requests.clear()
    cluster.run(*arguments, "--yes")
    # A write is retried after a conflict, or if its kind is not served yet.
    assert write_count <= sum(not request.is_renewal for request in cluster.proxy.writes) <= write_count + 3


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(2, 11))])
def test_runs_succeed_with_a_fifth_of_all_requests_failing(cluster, seed):
    expected = {tag: snapshot_fresh_install(cluster, SAMPLES / tag) for tag in (OLD, MIDDLE)}
    rng = random.Random(seed)
    cluster.proxy.fault = lambda request: (
        rng.choice([DROP, DROP_RESPONSE, 429, 500, 503]) if rng.random() < 0.2 else None
    )
    for arguments, tag in ((["apply", OLD], OLD), (["apply", MIDDLE], MIDDLE), (["rollback"], OLD)):
        cluster.run(*arguments, "--yes")
        assert_snapshots_equal(snapshot_cluster(cluster), expected[tag], CRDS)


def test_retry_after_is_honored_and_a_refusal_is_not_retried(cluster):
    request_times = []

    def throttle(request):
        if request.path == "/version":
            request_times.append(time.monotonic())
            return 429 if len(request_times) == 1 else 403
        return None

    cluster.proxy.fault = throttle
    cluster.run("status", code=1)
    assert len(request_times) == 2 and request_times[1] - request_times[0] >= 1


def test_a_request_that_hangs_ends_with_the_timeout(cluster):
    cluster.proxy.fault = lambda request: time.sleep(4) if request.path == "/version" else None
    assert "timed out" in cluster.run("status", "--timeout=1s", code=1).err


def start_waiting_install(cluster, *arguments, **variables):
    """Start an install, and return its process once it has made its writes and waits for unready pods."""
    cluster.simulation.kubelet.script = lambda pod, container, age: NEVER_READY
    process = cluster.start("apply", OLD, "--yes", *arguments, **variables)
    assert any("Waiting for Deployment" in line for line in process.stderr)
    return process


def make_pods_ready(cluster):
    cluster.simulation.kubelet.script = lambda pod, container, age: None


def test_expired_watches_are_restarted(cluster):
    process = start_waiting_install(cluster)
    cluster.proxy.fault = lambda request: 410 if "watch=true" in request.url else None
    cluster.proxy.end_watches()
    make_pods_ready(cluster)
    command.wait_for_exit(process).expect(0)


def test_a_run_tolerates_an_api_server_restart(cluster):
    process = start_waiting_install(cluster, KUBECONFIG=cluster.control_plane.kubeconfig)
    cluster.control_plane.stop_api_server()
    cluster.control_plane.start_api_server()
    make_pods_ready(cluster)
    command.wait_for_exit(process).expect(0)
    assert cluster.is_healthy()


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.first_case_only
def test_a_signal_stops_the_run_releases_the_lock_and_prints_how_to_continue(cluster, interruption):
    process = start_waiting_install(cluster)
    process.send_signal(interruption)
    assert "Run the same command again" in command.wait_for_exit(process).expect(1).err
    assert cluster.api.get(*LOCK) is None
    make_pods_ready(cluster)
    cluster.apply(OLD)


def test_two_runs_started_together_never_interleave(cluster):
    expected = snapshot_fresh_install(cluster, SAMPLES / MIDDLE)
    cluster.install(OLD)
    cluster.publish("v0.91.1", load_sample(MIDDLE, "v0.91.1"))
    runs = {
        name: cluster.start(
            "apply", tag, "--yes", "--allow-downgrade", KUBECONFIG=cluster.write_client_kubeconfig(name)
        )
        for name, tag in (("one", MIDDLE), ("two", "v0.91.1"))
    }
    for process in runs.values():
        command.wait_for_exit(process).expect(0)
    writers = [request.client for request in cluster.proxy.writes if "/leases" not in request.path]
    assert len(list(itertools.groupby(writers))) == 2
    cluster.apply(MIDDLE, "--allow-downgrade")
    assert_snapshots_equal(snapshot_cluster(cluster), expected)


@pytest.mark.exhaustive
def test_the_lock_is_renewed_while_held_and_expires_after_its_holder_is_killed(cluster):
    process = start_waiting_install(cluster)
    lease_spec = cluster.api.get(*LOCK)["spec"]
    wait_until(lambda: cluster.api.get(*LOCK)["spec"]["renewTime"] != lease_spec["renewTime"])
    assert lease_spec["holderIdentity"] in cluster.force_timeout_at(
        "holds the lock", OLD, expected=olm_upgrade.TimedOut
    )
    process.kill()
    command.wait_for_exit(process)
    make_pods_ready(cluster)
    assert lease_spec["leaseDurationSeconds"] == 15 and "holds the lock" in cluster.apply(OLD, "--timeout=30s").err


def test_a_run_that_loses_its_lock_stops_immediately_and_makes_no_further_writes(cluster):
    cluster.install(OLD)
    cluster.simulation.kubelet.script = lambda pod, container, age: (
        NEVER_READY if MIDDLE in container["image"] else None
    )
    process = cluster.start("apply", MIDDLE, "--yes", "--skip-check=images")
    assert any("Updated ClusterServiceVersion" in line for line in process.stderr)
    cluster.api.patch(*LOCK, {"spec": {"holderIdentity": "usurper"}})
    cluster.proxy.requests.clear()
    wait_until(
        lambda: any(request.method == "GET" and "/leases/" in request.path for request in cluster.proxy.requests)
    )
    assert "lost its lock, now held by usurper" in command.wait_for_exit(process).expect(1).err
    # Before the run detects the loss, it may label pods and create probe objects. It reverts those writes afterwards.
    written = [
        request for request in cluster.proxy.writes if not (request.method == "PATCH" and "/pods/" in request.path)
    ]
    assert [request.url for request in written if request.name not in ("olm-upgrade", "olm-upgrade-probe")] == []
    assert not any("/secrets/" in request.path for request in cluster.proxy.writes)
    assert (
        cluster.api.get("ConfigMap", "olm/retired-settings")
        and cluster.api.get(*LOCK)["spec"]["holderIdentity"] == "usurper"
    )


def test_a_rollback_after_a_timeout_renews_the_lock_under_its_own_deadline(cluster, monkeypatch):
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 60)
    monkeypatch.setattr(lock, "_TRUST_SECONDS", 1)
    with connect(olm_upgrade.Connection(cluster.write_client_kubeconfig("test"))) as session:
        run_client = session.client.with_timeout(5)
        with lock.acquire_lock(run_client, session.reporter, lock.get_lock_ref("kube-system")) as client:
            wait_until(lambda: not run_client.deadline.remaining)
            client.with_renewed_timeout(30).create(build_object("ConfigMap", "default/after-timeout"))
    assert cluster.api.get("ConfigMap", "default/after-timeout") and cluster.api.get(*LOCK) is None
    cluster.api.delete("ConfigMap", "default/after-timeout")
