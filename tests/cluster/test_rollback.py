import base64
import json
import random

import pytest

from harness.api import wait_until
from harness.cluster import CATALOG, CATALOG_OPERATOR, CSV, OLM_OPERATOR, PACKAGESERVER
from harness.equality import assert_snapshots_equal, snapshot_cluster, snapshot_fresh_install
from harness.kubelet import build_crash_status
from harness.olm_operator import FINALIZER
from harness.preview import run_and_verify_preview
from harness.proxy import DROP
from harness.releases import MIDDLE, NEW, OLD, SAMPLES, get_main_container, get_pod_spec, load_sample

CRDS = ["CustomResourceDefinition"]


def inject_crash(cluster, name, tag):
    def build_container_status(pod, container, age):
        is_probe = pod["spec"]["restartPolicy"] == "Never"
        return (
            build_crash_status(age)
            if container["name"] == name and tag in container["image"] and not is_probe
            else None
        )

    cluster.simulation.kubelet.script = build_container_status


def get_history(cluster):
    return [(run["action"], run["target"], run["outcome"]) for run in cluster.run("history", "-o", "json").json["runs"]]


@pytest.mark.parametrize("failing_component", ["packageserver", "olm-operator"])
@pytest.mark.first_case_only
def test_a_failed_upgrade_is_rolled_back_to_exactly_what_ran_before(cluster, failing_component):
    cluster.install(OLD)
    cluster.api.edit(*CATALOG_OPERATOR, lambda obj: get_main_container(obj)["args"].append("--debug"))
    cluster.wait_until_healthy()
    before = snapshot_cluster(cluster)
    inject_crash(cluster, failing_component, MIDDLE)
    output = cluster.apply(MIDDLE, code=1).err
    assert "panic: simulated crash" in output and "Rolled back: OLM v0.90.0 is running and ready" in output
    assert cluster.is_healthy()
    assert_snapshots_equal(snapshot_cluster(cluster), before, CRDS)
    assert get_history(cluster) == [("upgrade", MIDDLE, "failed"), ("rollback", OLD, "succeeded")]
    assert cluster.run("rollback", "--yes", "-o", "json").json["changed"] is False


def test_the_rollback_has_a_deadline_of_its_own_and_runs_the_down_migrations(cluster):
    cluster.publish("v0.25.0", load_sample(OLD, "v0.25.0"))
    cluster.publish("v0.28.0", load_sample(MIDDLE, "v0.28.0"))
    cluster.install("v0.25.0")
    operator = ("ClusterServiceVersion", "operators/etcd.v1")
    cluster.api.add(*operator, finalizers=[FINALIZER])
    never_ready = {"state": {"running": {}}}
    cluster.simulation.kubelet.script = lambda pod, container, age: (
        never_ready if container["name"] == "packageserver" and "v0.28" in container["image"] else None
    )
    output = cluster.force_timeout_at(
        "Waiting for Deployment olm/packageserver: rolling out", "v0.28.0", skip_checks=["images"]
    )
    assert "waiting for Deployment olm/packageserver" in output and "Rolled back" in output
    assert cluster.is_healthy() and "finalizers" not in cluster.api.get(*operator)["metadata"]


def test_there_is_no_rollback_to_an_olm_that_was_unhealthy_before_the_upgrade(cluster):
    cluster.install(OLD)
    inject_crash(cluster, "catalog-operator", "v0.9")
    wait_until(lambda: not cluster.is_healthy())
    assert "Not rolled back: OLM is unhealthy already" in cluster.apply(MIDDLE, code=1).err
    assert get_main_container(cluster.api.get(*OLM_OPERATOR))["image"].endswith(MIDDLE)


@pytest.mark.exhaustive
def test_no_rollback_leaves_the_failure_for_rollback_to_undo_despite_the_blocked_rollout(cluster):
    cluster.install(OLD)
    before = snapshot_cluster(cluster)
    inject_crash(cluster, "packageserver", MIDDLE)
    cluster.apply(MIDDLE, "--no-rollback", code=1)
    assert cluster.run("status", "-o", "json", code=1).json["state"] == "half upgraded"
    assert "Corrected Deployment olm/packageserver" in cluster.run("rollback", "--yes").err
    assert_snapshots_equal(snapshot_cluster(cluster), before, CRDS)


def test_apply_repairs_an_olm_whose_packageserver_rollout_is_blocked(cluster):
    expected = snapshot_fresh_install(cluster, SAMPLES / MIDDLE)
    cluster.install(MIDDLE)
    cluster.api.edit(*CSV, lambda obj: get_main_container(obj).update(image="registry.example/sample/olm:missing"))
    wait_until(lambda: get_main_container(cluster.api.get(*PACKAGESERVER))["image"].endswith(":missing"))
    cluster.apply(MIDDLE)
    assert_snapshots_equal(snapshot_cluster(cluster), expected)


def test_apply_unblocks_the_rollout_even_when_the_csv_was_already_fixed_manually(cluster):
    cluster.install(MIDDLE)
    cluster.api.edit(*CSV, lambda obj: get_pod_spec(obj)["nodeSelector"].update(pool="none"))
    wait_until(lambda: "pool" in get_pod_spec(cluster.api.get(*PACKAGESERVER))["nodeSelector"])
    cluster.api.edit(*CSV, lambda obj: get_pod_spec(obj)["nodeSelector"].pop("pool"))
    assert cluster.apply(MIDDLE, "-o", "json").json["changed"] is True
    assert cluster.is_healthy()


def test_rollback_needs_no_source_keeps_later_edits_and_does_nothing_when_repeated(cluster):
    def edit(obj):
        get_main_container(obj)["resources"]["requests"]["cpu"] = "1"
        get_main_container(obj)["args"].append("--debug")

    edited = load_sample(MIDDLE)
    edit(edited[CATALOG_OPERATOR])
    expected = snapshot_fresh_install(cluster, edited.save(cluster.directory / "edited"))
    for tag in (OLD, MIDDLE, NEW):
        cluster.apply(tag, "--no-wait", "--skip-check=images")
    cluster.api.edit(*CATALOG_OPERATOR, edit)
    cluster.source = cluster.directory / "no-source"
    assert "OLM v0.92.0 -> v0.91.0" in cluster.run("rollback", "--yes").out
    assert_snapshots_equal(snapshot_cluster(cluster), expected, CRDS)
    cluster.proxy.requests.clear()
    assert "Nothing to change" in cluster.run("rollback", "--yes").out and cluster.proxy.writes == []
    assert [action for action, _, _ in get_history(cluster)] == ["install", "upgrade", "upgrade", "rollback"]


def test_with_nothing_earlier_recorded_rollback_suggests_an_alternative(cluster):
    assert "there is no record" in cluster.run("rollback", "--yes", code=3).err
    cluster.apply(OLD, "--no-wait")
    assert "--allow-downgrade" in cluster.run("rollback", "--yes", code=3).err


@pytest.mark.exhaustive
def test_operators_that_the_upgrade_broke_are_reported(cluster):
    def fail_two_operators(request):
        if request.is_write and request.path.endswith("/packageserver"):
            for name in ("broken", "recovers"):
                cluster.api.patch(
                    "ClusterServiceVersion",
                    f"operators/{name}",
                    {"status": {"phase": "Failed", "message": "oh no"}},
                    "/status",
                )
        if "clusterserviceversions?watch=true" in request.url and "copiedFrom" in request.url:
            cluster.api.patch(
                "ClusterServiceVersion", "operators/recovers", {"status": {"phase": "Succeeded"}}, "/status"
            )

    cluster.install(OLD)
    for name, phase in {"fine": "Succeeded", "broken": "Succeeded", "recovers": "Succeeded", "never": "Failed"}.items():
        cluster.api.add("ClusterServiceVersion", f"operators/{name}", status={"phase": phase})
    cluster.proxy.fault = fail_two_operators
    broken = cluster.apply(MIDDLE, "-o", "json").json["brokenOperators"]
    assert [(operator["name"], operator["detail"]) for operator in broken] == [("broken", "Failed: oh no")]


@pytest.mark.parametrize("automatic", [True, False])
@pytest.mark.first_case_only
def test_a_rollback_restores_the_local_values_that_the_upgrade_matched_or_overwrote(cluster, automatic):
    cluster.install(OLD)
    # The release makes the first change too, and overrides the second.
    cluster.api.patch(*OLM_OPERATOR, {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}})
    cluster.api.edit(*CATALOG_OPERATOR, lambda obj: get_main_container(obj)["resources"]["requests"].update(cpu="1"))
    cluster.wait_until_healthy()
    before = snapshot_cluster(cluster)
    if automatic:
        inject_crash(cluster, "packageserver", NEW)
    else:
        cluster.api.edit(*OLM_OPERATOR, lambda obj: get_main_container(obj)["args"].append("--for-a-while"))
    cluster.apply(NEW, "--on-conflict=take-release", code=int(automatic))
    if not automatic:
        cluster.api.edit(*OLM_OPERATOR, lambda obj: get_main_container(obj)["args"].remove("--for-a-while"))
        cluster.run("rollback", "--yes")
    assert_snapshots_equal(snapshot_cluster(cluster), before, CRDS)
    cluster.plan(OLD, "--check")


OWN_POLICY = ("NetworkPolicy", "olm/default-deny-all-traffic")
FAST_FLAGS = ("--skip-check=images", "--skip-check=network-policies")


@pytest.mark.parametrize("undo_method", ["automatic", "rollback", "downgrade", "uninstall"])
@pytest.mark.first_case_only
def test_an_admins_own_object_with_a_name_that_the_target_ships_is_preserved(cluster, undo_method):
    cluster.install(OLD)
    policy_spec = {"podSelector": {"matchLabels": {"team": "a"}}, "policyTypes": ["Ingress"]}
    cluster.api.add(*OWN_POLICY, spec=policy_spec, labels={"owner": "security"})
    before = snapshot_cluster(cluster)
    if undo_method == "automatic":
        inject_crash(cluster, "packageserver", MIDDLE)
    cluster.apply(MIDDLE, *FAST_FLAGS, "--on-conflict=take-release", code=int(undo_method == "automatic"))
    if undo_method == "uninstall":
        assert "it was yours before" in cluster.run("uninstall", "--yes").out and cluster.api.get(*OWN_POLICY)
        return
    if undo_method != "automatic":
        cluster.run(
            *(["rollback"] if undo_method == "rollback" else ["apply", OLD, "--allow-downgrade"]), "--yes", *FAST_FLAGS
        )
    assert_snapshots_equal(snapshot_cluster(cluster), before, CRDS)
    cluster.plan(OLD, "--check")


def write_patch(cluster, name, patch):
    (cluster.directory / name).write_text(json.dumps(patch))
    return f"--patch={name}"


def write_annotation_patch(cluster, text):
    patch = {"target": {"kind": "Deployment"}, "patch": {"metadata": {"annotations": {"note": text}}}}
    return write_patch(cluster, "note.yaml", patch)


def test_options_given_after_an_upgrade_keep_the_rollback_target_and_persist_through_the_rollback(cluster):
    cluster.install(OLD)
    cluster.apply(MIDDLE, *FAST_FLAGS)
    new_release_patch = {"kind": "NetworkPolicy", "metadata": {"name": "olm-pods", "labels": {"a": "b"}}}
    patches = write_annotation_patch(cluster, "mine"), write_patch(cluster, "policy.yaml", new_release_patch)
    cluster.apply(MIDDLE, *patches, *FAST_FLAGS)
    cluster.apply(MIDDLE, "--no-default-catalog", "--image-mirror=registry.example=corp.example", *FAST_FLAGS)
    output = cluster.run("rollback", "--yes", *FAST_FLAGS).out
    assert "OLM v0.91.0 -> v0.90.0" in output and "no longer remembered afterwards: patch policy.yaml" in output
    live = cluster.api.get(*CATALOG_OPERATOR)
    assert (live["metadata"]["annotations"]["note"], get_main_container(live)["image"]) == (
        "mine",
        f"corp.example/sample/olm:{OLD}",
    )
    assert cluster.api.get(*CATALOG) is None
    cluster.plan(OLD, "--check")


@pytest.mark.parametrize("later_arguments", [[NEW], [MIDDLE, "--image-mirror=registry.example=broken.example"]])
@pytest.mark.first_case_only
def test_a_later_run_that_fails_keeps_the_rollback_state(cluster, later_arguments):
    cluster.install(OLD)
    cluster.apply(MIDDLE, *FAST_FLAGS)
    inject_crash(cluster, "catalog-operator", NEW if later_arguments == [NEW] else "broken.example")
    assert "Rolled back: OLM v0.91.0" in cluster.apply(*later_arguments, *FAST_FLAGS, code=1).err
    assert "OLM v0.90.0 is running" in cluster.run("rollback", "--yes", *FAST_FLAGS).out
    assert "Nothing to change" in cluster.run("rollback", "--yes").out


@pytest.mark.exhaustive
def test_a_large_patch_fits_in_the_record_with_its_rollback_state_and_a_huge_one_is_refused_first(cluster):
    text = base64.b64encode(random.Random(1).randbytes(170_000)).decode()
    cluster.apply(OLD, write_annotation_patch(cluster, text), "--no-wait")
    cluster.apply(MIDDLE, *FAST_FLAGS)
    cluster.run("rollback", "--yes", *FAST_FLAGS)
    live = cluster.api.get(*OLM_OPERATOR)
    assert live["metadata"]["annotations"]["note"] == text and get_main_container(live)["image"].endswith(OLD)

    before, random_text = snapshot_cluster(cluster), base64.b64encode(random.Random(2).randbytes(700_000)).decode()
    huge = write_patch(
        cluster,
        "huge.yaml",
        {"kind": "ConfigMap", "metadata": {"name": "retired-settings"}, "data": {"a": random_text}},
    )
    assert "has room for 800" in cluster.apply(OLD, huge, code=3).err and snapshot_cluster(cluster) == before


@pytest.mark.parametrize("upgrade_command", [["rollback"], ["apply", MIDDLE]])
@pytest.mark.first_case_only
def test_a_policy_that_was_deleted_on_purpose_stays_deleted_through_a_release_that_lacks_it(cluster, upgrade_command):
    policy = ("NetworkPolicy", "operators/default-allow-all")
    cluster.install(MIDDLE)
    cluster.api.delete(*policy)
    cluster.apply(OLD, "--allow-downgrade", *FAST_FLAGS, "--no-wait")
    cluster.run(*upgrade_command, "--yes", *FAST_FLAGS, "--no-wait")
    assert cluster.api.get(*policy) is None and cluster.api.get("NetworkPolicy", "olm/olm-pods")


def test_an_edited_object_that_take_release_pruned_is_restored_with_its_edit(cluster):
    cluster.install(OLD)
    cluster.api.patch("ConfigMap", "olm/retired-settings", {"data": {"mine": "precious"}})
    cluster.apply(MIDDLE, "--on-conflict=take-release", *FAST_FLAGS, "--no-wait")
    cluster.run("rollback", "--yes", *FAST_FLAGS, "--no-wait")
    assert cluster.api.get("ConfigMap", "olm/retired-settings")["data"]["mine"] == "precious"


@pytest.mark.parametrize("fault", [429, 503, DROP])
def test_one_failed_request_to_the_packages_api_does_not_disable_the_rollback(cluster, fault):
    faults = [fault]
    cluster.install(OLD)
    cluster.proxy.fault = lambda request: faults.pop() if faults and "/apis/packages." in request.path else None
    assert cluster.plan(MIDDLE)["onFailure"]["rollsBackTo"] == OLD and not faults


def test_rerunning_a_killed_upgrade_whose_target_crashes_rolls_back(cluster):
    cluster.install(OLD)
    before = snapshot_cluster(cluster)
    inject_crash(cluster, "catalog-operator", MIDDLE)
    assert cluster.kill_at_write(
        lambda request: request.path.endswith("/packageserver"), "apply", MIDDLE, "--yes", *FAST_FLAGS
    )
    assert "Rolled back: OLM v0.90.0" in run_and_verify_preview(cluster, "apply", MIDDLE, *FAST_FLAGS, code=1).err
    assert_snapshots_equal(snapshot_cluster(cluster), before, CRDS)


def test_the_preview_states_before_the_prompt_whether_a_failure_is_rolled_back(cluster):
    def get_preview(*flags):
        return cluster.run("apply", MIDDLE, *flags, code=2).err

    assert "it is not rolled back: there is nothing to go back to" in get_preview()
    cluster.install(OLD)
    assert "If this fails, OLM is rolled back to v0.90.0" in get_preview()
    assert "not rolled back: --no-rollback was given" in get_preview("--no-rollback")
    inject_crash(cluster, "catalog-operator", OLD)
    wait_until(lambda: not cluster.is_healthy())
    assert "not rolled back: OLM is unhealthy already (Deployment olm/catalog-operator" in get_preview()
