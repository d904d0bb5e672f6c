"""Every write of every command is in the preview that it showed, on healthy and broken clusters."""

import pytest

import olm_upgrade
from harness.api import wait_until
from harness.cluster import CATALOG_OPERATOR, CSV, OLM_OPERATOR, PACKAGESERVER, RECORD
from harness.kubelet import build_crash_status
from harness.olm_operator import FINALIZER
from harness.preview import run_and_verify_preview
from harness.releases import MIDDLE, NEW, OLD, get_main_container, get_pod_spec, load_sample
from olm_upgrade.olm_v0.execution.rollout import Rollout

RETIRED = ("ConfigMap", "olm/retired-settings")
OWNER = {"olm.owner": "etcd.v1", "olm.owner.namespace": "operators", "olm.owner.kind": "ClusterServiceVersion"}


def add_operator(cluster):
    cluster.api.add("ClusterServiceVersion", "operators/etcd.v1", finalizers=[FINALIZER], status={"phase": "Succeeded"})
    cluster.api.add("ClusterServiceVersion", "default/other.v1", finalizers=[FINALIZER])
    cluster.api.add("Subscription", "operators/etcd", spec={"name": "etcd"})
    cluster.api.add("InstallPlan", "operators/install-etcd")
    cluster.api.add("CatalogSource", "default/mine")
    cluster.api.add("ClusterRole", "etcd.v1-role", labels=OWNER)
    cluster.api.add("ValidatingWebhookConfiguration", "etcd-webhook", labels=OWNER)
    group = {"olm.owner": "global-operators", "olm.owner.namespace": "operators", "olm.owner.kind": "OperatorGroup"}
    cluster.api.add("ClusterRole", "olm.og.global-operators.view-abc123", labels=group)


def block_packageserver_rollout(cluster):
    cluster.api.edit(*CSV, lambda obj: get_pod_spec(obj)["nodeSelector"].update(pool="none"))
    wait_until(lambda: "pool" in get_pod_spec(cluster.api.get(*PACKAGESERVER))["nodeSelector"])
    cluster.api.edit(*CSV, lambda obj: get_pod_spec(obj)["nodeSelector"].pop("pool"))


def fail_csv(cluster):
    cluster.simulation.olm.simulate_startup_race(cluster.api.get(*CSV))


def delete_service_account(cluster):
    cluster.api.delete("ServiceAccount", "olm/olm-operator-serviceaccount")


def delete_olm_operator(cluster):
    cluster.api.delete(*OLM_OPERATOR)
    wait_until(lambda: not cluster.api.list("Pod", "olm", "app=olm-operator"))


FAULT_INJECTORS = [block_packageserver_rollout, fail_csv, delete_service_account, delete_olm_operator]


def test_the_preview_lists_every_write_on_a_healthy_cluster(cluster):
    for tag, new_tag in ((OLD, "v0.25.0"), (MIDDLE, "v0.28.0")):
        cluster.publish(new_tag, load_sample(tag, new_tag))
    run_and_verify_preview(cluster, "apply", "v0.25.0")
    run_and_verify_preview(cluster, "apply", "v0.28.0")
    add_operator(cluster)
    assert (
        "Removed OLM's finalizer from ClusterServiceVersion default/other.v1"
        in run_and_verify_preview(cluster, "rollback").err
    )
    run_and_verify_preview(cluster, "apply", "v0.28.0", "--skip-check=images")
    run_and_verify_preview(cluster, "uninstall")
    run_and_verify_preview(cluster, "apply", "v0.28.0")
    assert "Deleted ClusterRole olm.og.global" in run_and_verify_preview(cluster, "uninstall", "--delete-crds").err


@pytest.mark.parametrize("inject_fault", FAULT_INJECTORS)
@pytest.mark.first_case_only
def test_the_preview_lists_every_write_on_a_broken_cluster(cluster, inject_fault):
    """Inject the same fault before each command. An apply that only repairs must not report "Nothing to change"."""
    cluster.install(OLD)
    cluster.apply(MIDDLE, "--skip-check=images")
    add_operator(cluster)
    for arguments in (["apply", MIDDLE], ["rollback", "--skip-check=images"]):
        inject_fault(cluster)
        assert "is running" in run_and_verify_preview(cluster, *arguments).out and cluster.is_healthy()
    inject_fault(cluster)
    run_and_verify_preview(
        cluster, "uninstall", *(["--delete-crds"] if FAULT_INJECTORS.index(inject_fault) % 2 else [])
    )
    assert cluster.api.list("Deployment") == []


def test_an_automatic_rollback_makes_only_previewed_writes(cluster):
    for tag, new_tag in ((OLD, "v0.25.0"), (MIDDLE, "v0.28.0")):
        cluster.publish(new_tag, load_sample(tag, new_tag))
    cluster.install("v0.25.0")
    add_operator(cluster)
    cluster.api.delete(*RETIRED)
    cluster.simulation.kubelet.script = lambda pod, container, age: (
        build_crash_status(age) if container["name"] == "packageserver" and "v0.28" in container["image"] else None
    )
    assert "Rolled back" in run_and_verify_preview(cluster, "apply", "v0.28.0", "--skip-check=images", code=1).err
    assert cluster.api.get(*RETIRED) is None


def test_a_write_that_the_plan_does_not_list_is_not_sent(cluster, monkeypatch):
    cluster.install(OLD)
    unplanned_ref = olm_upgrade.core.objects.Ref("", "Namespace", "", "default")
    monkeypatch.setattr(
        Rollout, "write", lambda self: self.client.patch(unplanned_ref, {"metadata": {"labels": {"a": "b"}}})
    )
    target = olm_upgrade.Target(MIDDLE, source=cluster.source, skip_checks=["images"])
    with pytest.raises(olm_upgrade.RunFailed, match="Namespace default is not in the plan"):
        olm_upgrade.apply(target, olm_upgrade.Connection(cluster.kubeconfig), rollback=False)
    assert all(request.is_internal_write for request in cluster.proxy.writes)


def test_an_apply_that_only_updates_the_record_reports_it_prompts_and_is_checked(cluster):
    cluster.install(MIDDLE)
    mirror = "--image-mirror=unused.example=corp.example"
    assert "only brings its record up to date" in cluster.run("apply", MIDDLE, mirror, code=2).err
    cluster.api.patch(*CATALOG_OPERATOR, {"metadata": {"annotations": {"meta.helm.sh/release-name": "olm"}}})
    assert "Helm manages" in cluster.assert_refused(MIDDLE, mirror)
    assert "Nothing to change" in cluster.apply(MIDDLE).out and cluster.api.get(*RECORD) is None


def test_an_apply_with_no_object_to_change_still_runs_its_checks(cluster):
    cluster.install(MIDDLE)
    cluster.api.patch(*CATALOG_OPERATOR, {"spec": {"replicas": 0}})
    assert "catalog-operator is scaled to zero" in cluster.assert_refused(MIDDLE)


@pytest.mark.parametrize("path_suffix", ["/deployments/olm-operator", "/configmaps/retired-settings"])
def test_an_object_that_is_edited_before_its_pruning_is_kept_and_not_reported_as_deleted(cluster, path_suffix):
    def edit(request):
        if request.is_write and request.path.endswith(path_suffix):
            cluster.api.patch(*RETIRED, {"data": {"mine": "precious"}})

    cluster.install(OLD)
    cluster.proxy.fault = edit
    result = cluster.apply(MIDDLE, "--skip-check=images", "-o", "json")
    assert cluster.api.get(*RETIRED)["data"]["mine"] == "precious" and "Deleted ConfigMap" not in result.err
    assert [entry["name"] for entry in result.json["notDeleted"]] == ["retired-settings"]


def test_a_concurrent_controller_write_does_not_prevent_pruning(cluster):
    def add_label(request):
        if request.is_write and request.method == "DELETE" and "retired" in request.path:
            cluster.api.patch(*RETIRED, {"metadata": {"labels": {"olm.managed": "true"}}})

    cluster.install(OLD)
    cluster.proxy.fault = add_label
    assert "Deleted ConfigMap" in cluster.apply(NEW, "--skip-check=images").err and not cluster.api.get(*RETIRED)


def test_an_edit_during_an_uninstall_stops_it_and_the_next_one_records_the_edit(cluster):
    def edit(request):
        if request.is_write and request.path.endswith("/packageserver"):
            cluster.proxy.fault = lambda request: None
            cluster.api.edit(*CATALOG_OPERATOR, lambda obj: get_main_container(obj)["args"].append("--debug"))

    cluster.install(MIDDLE)
    cluster.proxy.fault = edit
    assert "and so not deleted: Deployment olm/catalog-operator" in cluster.run("uninstall", "--yes", code=1).err
    assert "remembered for the next install: --debug" in cluster.run("uninstall", "--yes").out
