import copy
import time
from contextlib import suppress

import pytest

from harness.api import ApiStatusError, build_api_path, build_object
from harness.cluster import CATALOG_OPERATOR
from harness.equality import assert_converges, assert_snapshots_equal, snapshot_cluster, snapshot_fresh_install
from harness.releases import MIDDLE, NEW, OLD, SAMPLES, load_sample

SUBSCRIPTIONS = ("CustomResourceDefinition", "subscriptions.operators.coreos.com")
RETIRED = ("ConfigMap", "olm/retired-settings")


def test_renamed_deployments_and_unknown_kinds_are_pruned_once_the_new_pods_run(cluster):
    def add_widgets(cluster):
        cluster.add_crd("example.com", "Widget")

    old, new = load_sample(MIDDLE), load_sample(NEW).replace_text("catalog-operator", "catalog-controller")
    old.objects.append(build_object("Widget", "olm/dial") | {"apiVersion": "example.com/v1"})
    cluster.publish(MIDDLE, old)
    expected = snapshot_fresh_install(cluster, cluster.publish(NEW, new), add_widgets)
    add_widgets(cluster)
    cluster.install(MIDDLE)
    ready_at_deletion = []
    cluster.proxy.fault = lambda request: (
        ready_at_deletion.append(cluster.is_healthy())
        if request.is_write and request.method == "DELETE" and "/deployments/" in request.path
        else None
    )
    assert_converges(cluster, NEW, expected)
    assert ready_at_deletion == [True] and cluster.api.get(*CATALOG_OPERATOR) is None
    assert cluster.api.read("/apis/example.com/v1/namespaces/olm/widgets")["items"] == []
    cluster.run("status")


def test_a_dropped_crd_or_namespace_is_reported_and_not_deleted(cluster):
    new = load_sample(NEW)
    dropped_keys = [("CustomResourceDefinition", "olmconfigs.operators.coreos.com"), ("Namespace", "operators")]
    for key in (
        *dropped_keys,
        ("OLMConfig", "cluster"),
        ("OperatorGroup", "operators/global-operators"),
        ("NetworkPolicy", "operators/default-allow-all"),
    ):
        new.remove(key)
    cluster.publish(NEW, new)
    cluster.install(MIDDLE)
    assert cluster.apply(NEW).out.count("no longer in the release; left") == 2
    assert all("deletionTimestamp" not in cluster.api.get(*key)["metadata"] for key in dropped_keys)


def test_an_edited_object_is_not_pruned_silently(cluster):
    cluster.install(OLD)
    cluster.api.patch(*RETIRED, {"data": {"mine": "precious"}})
    assert "but edited on this cluster" in cluster.assert_refused(MIDDLE)
    cluster.apply(MIDDLE, "--on-conflict", "keep-local")
    assert cluster.api.get(*RETIRED)["data"]["mine"] == "precious"


def test_an_object_recreated_with_the_same_name_is_not_pruned(cluster):
    def replace_object(request):
        if request.is_write and request.method == "DELETE" and "retired" in request.path:
            cluster.api.delete(*RETIRED)
            cluster.api.add(*RETIRED, data={"mine": "new"})

    cluster.install(OLD)
    cluster.proxy.fault = replace_object
    cluster.apply(MIDDLE)
    assert cluster.api.get(*RETIRED)["data"] == {"mine": "new"}


@pytest.mark.exhaustive
def test_crds_stay_newer_through_a_downgrade_and_a_later_upgrade_to_a_version_between(cluster):
    expected = snapshot_fresh_install(cluster, SAMPLES / OLD)
    intermediate_release = load_sample(OLD, "v0.90.5")
    cluster.publish("v0.90.5", intermediate_release)
    cluster.install(NEW)
    newest = cluster.api.get(*SUBSCRIPTIONS)["spec"]
    assert "stays at v0.92.0" in cluster.apply(OLD, "--allow-downgrade").out
    assert_snapshots_equal(snapshot_cluster(cluster), expected, except_kinds=["CustomResourceDefinition"])
    cluster.plan(OLD, "--check")
    cluster.apply("v0.90.5")
    assert cluster.api.get(*SUBSCRIPTIONS)["spec"] == newest


def test_objects_are_rewritten_before_their_stored_version_is_dropped(cluster):
    old = load_sample(MIDDLE)
    current = old["CustomResourceDefinition", "olmconfigs.operators.coreos.com"]["spec"]["versions"]
    current[:] = [copy.deepcopy(current[0]) | {"name": "v1beta1"}, current[0] | {"storage": False}]
    cluster.publish(MIDDLE, old)
    cluster.install(MIDDLE)
    cluster.api.add("OLMConfig", "mine", spec={"precious": True})
    assert b"v1beta1" in cluster.control_plane.read_etcd_value("operators.coreos.com/olmconfigs/mine")[:60]

    assert "objects stored as v1beta1 are rewritten first" in cluster.apply(NEW).out
    crd = cluster.api.get("CustomResourceDefinition", "olmconfigs.operators.coreos.com")
    assert crd["status"]["storedVersions"] == [version["name"] for version in crd["spec"]["versions"]] == ["v1"]
    assert (
        b'"apiVersion":"operators.coreos.com/v1"'
        in cluster.control_plane.read_etcd_value("operators.coreos.com/olmconfigs/mine")[:60]
    )
    assert cluster.api.get("OLMConfig", "mine")["spec"] == {"precious": True}


@pytest.mark.exhaustive
def test_the_rule_rewritten_for_older_kubernetes_is_equivalent_and_is_reverted_once_it_is_not_needed(
    real_release_cluster,
):
    def list_accepted_releases():
        accepted = []
        for release in ("0", "01", "10", "1.0", "1.02", "1.02.a", "a.00", "0a", "1.0a.2", "a-01", "100.200"):
            spec = {"displayName": "x", "install": {"strategy": "deployment"}, "release": release}
            with suppress(ApiStatusError):
                real_release_cluster.api.request(
                    "POST",
                    build_api_path("ClusterServiceVersion", "olm/") + "?dryRun=All",
                    build_object("ClusterServiceVersion", "olm/x", spec=spec),
                )
                accepted.append(release)
        return accepted

    real_release_cluster.proxy.fault = lambda request: {"gitVersion": "v1.25.3"} if request.path == "/version" else None
    assert "is reworded" in real_release_cluster.apply("v0.46.0").out
    real_release_cluster.plan("v0.46.0", "--check")
    real_release_cluster.proxy.fault = lambda request: None
    time.sleep(4)  # The server delays each create for 2 s while the CRD is under 5 s old.
    accepted_by_rewritten_rule = list_accepted_releases()
    assert "schema updated" in real_release_cluster.apply("v0.46.0").out
    assert (
        list_accepted_releases() == accepted_by_rewritten_rule == ["0", "10", "1.0", "0a", "1.0a.2", "a-01", "100.200"]
    )


def test_a_crd_that_differs_only_in_canonical_form_is_unchanged(cluster):
    release = load_sample(OLD)
    schema = release[SUBSCRIPTIONS]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["nullable"] = False  # The server omits this field.
    cluster.publish(OLD, release)
    cluster.apply(OLD)
    assert cluster.plan(OLD, "--check")["hasChanges"] is False
    schema["description"] = "Another meaning."
    cluster.publish(OLD, release)
    assert cluster.plan(OLD, "--check", code=4)["counts"]["update"] == 1
