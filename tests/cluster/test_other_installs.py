"""OLM as other products ship it is upgraded with its layout preserved, and no unrequested object is added."""

import base64
import copy

import pytest

from harness.api import build_object, get_object_key, wait_until
from harness.cluster import CATALOG, CATALOG_OPERATOR, CSV, OLM_OPERATOR, PACKAGESERVER
from harness.equality import assert_snapshots_equal, snapshot_cluster, snapshot_fresh_install
from harness.kubelet import build_crash_status
from harness.olm_operator import API_SERVICE, is_rolled_out
from harness.releases import MIDDLE, NEW, OLD, SAMPLES, Manifests, get_deployment_spec, get_main_container, load_sample

NEWEST = "v0.46.0"
NO_PROBE = "--skip-check=images"
OPERATORS_NAMESPACE = [("Namespace", "operators"), ("OperatorGroup", "operators/global-operators")]


def install_and_wait(cluster, manifests):
    cluster.install(manifests, wait=False)
    wait_until(lambda: all(map(is_rolled_out, cluster.api.list("Deployment"))))
    if any(obj["kind"] == "APIService" for obj in manifests.objects):
        wait_until(lambda: "'status': 'True'" in str(cluster.api.get("APIService", API_SERVICE)["status"]))


def load_other_install(real, name):
    manifests = Manifests(real.source.parent / "other-installs" / name)
    for obj in list(manifests.objects):
        obj["metadata"] = {key: value for key, value in obj["metadata"].items() if value}
        if obj["kind"] == "APIService":
            manifests.remove(("Service", f"{obj['spec']['service']['namespace']}/packageserver-service"))
            manifests.remove(get_object_key(obj))
            manifests.objects += build_fake_api_route(real, obj["spec"]["service"]["namespace"])
        elif obj["kind"] == "Secret":
            obj.update(data=dict.fromkeys(obj["data"], "eA=="))
    return manifests


def build_fake_api_route(cluster, namespace):
    service = {"namespace": namespace, "name": "packageserver-service", "port": cluster.simulation.packages.port}
    spec = {"group": "packages.operators.coreos.com", "version": "v1", "service": service}
    spec |= {"groupPriorityMinimum": 2000, "versionPriority": 15}
    spec["caBundle"] = base64.b64encode(cluster.control_plane.authority.certificate.read_bytes()).decode()
    external = {"type": "ExternalName", "externalName": "localhost"}
    return [
        build_object("Service", f"{namespace}/packageserver-service", spec=external),
        build_object("APIService", API_SERVICE, spec=spec),
    ]


def get_created_objects(plan):
    return {(change["kind"], change["name"]) for change in plan["changes"] if change["action"] == "create"}


def build_policy_keys(*names):
    common_names = ("default-deny-all-traffic", "olm-operator", "catalog-operator", "olm-catalog-grpc-ingress")
    return {("NetworkPolicy", name) for name in (*common_names, "bundle-unpack-egress", *names)}


@pytest.mark.parametrize(
    ("name", "version", "added"),
    [
        ("pixie", "v0.27.0", build_policy_keys()),
        ("everest", "v0.27.0", build_policy_keys("packageserver")),
        ("otomi", "v0.22.0", build_policy_keys("packageserver", "default-allow-all")),
    ],
)
def test_a_third_party_install_is_upgraded_with_only_what_the_target_newly_ships_and_rolled_back(
    real_release_cluster, name, version, added
):
    install_and_wait(real_release_cluster, load_other_install(real_release_cluster, name))
    status = wait_until(
        lambda: (result := real_release_cluster.finish("status", "-o", "json")).code == 0 and result.json
    )
    before = snapshot_cluster(real_release_cluster)
    plan = real_release_cluster.apply(NEWEST, "--on-conflict=keep-local", NO_PROBE, "-o", "json").json["plan"]
    assert (status["version"], plan["installed"], get_created_objects(plan)) == (version, version, added)
    assert snapshot_cluster(real_release_cluster).keys() - before.keys() == {
        key for key in snapshot_cluster(real_release_cluster) if key[0] == "NetworkPolicy"
    }
    assert (
        len(real_release_cluster.get_running_images(plan["namespace"])) == 1
        and real_release_cluster.run("status", "-o", "json").json["version"] == NEWEST
    )
    real_release_cluster.plan(NEWEST, "--check")
    real_release_cluster.run("rollback", "--yes", NO_PROBE)
    assert_snapshots_equal(snapshot_cluster(real_release_cluster), before, ["CustomResourceDefinition"])


def test_an_install_of_an_unknown_release_is_refused_with_the_most_similar_release(real_release_cluster):
    real_release_cluster.install(load_other_install(real_release_cluster, "upstream-chart"))
    output = real_release_cluster.assert_refused(NEWEST)
    assert "If OLM is v0.46.0, as it seems, add --from v0.46.0" in output
    assert (
        get_created_objects(real_release_cluster.apply(NEWEST, "--from=v0.46.0", NO_PROBE, "-o", "json").json["plan"])
        == set()
    )
    real_release_cluster.plan(NEWEST, "--check")


def load_sample_with_chart_version(tag, version, image_tag=None):
    manifests = load_sample(tag).replace_text(f"olm:{tag}", f"olm:{image_tag or tag}")
    manifests[CSV]["metadata"]["labels"]["olm.version"] = manifests[CSV]["spec"]["version"] = version
    return manifests


@pytest.mark.parametrize("version", ["0.1.0", "0.30.0", "4.2.0"])
@pytest.mark.first_case_only
def test_a_charts_own_version_is_not_used_as_the_olm_version(cluster, version):
    cluster.publish("v0.28.0", load_sample(OLD, "v0.28.0"))
    old = load_sample(OLD, "v0.28.0")
    old[CSV]["metadata"]["labels"]["olm.version"] = old[CSV]["spec"]["version"] = version
    cluster.install(old)
    assert cluster.run("status", "-o", "json").json["version"] == "v0.28.0"
    plan = cluster.plan(MIDDLE)
    assert plan["installed"] == "v0.28.0" and {finding["severity"] for finding in plan["findings"]} == {"note"}


def test_where_neither_the_image_nor_the_chart_has_the_version_the_closest_release_is_proposed(cluster):
    cluster.install(load_sample_with_chart_version(MIDDLE, "4.2.0", image_tag="stable"))
    plan = cluster.plan(NEW, code=3)
    assert (plan["installed"], plan["likelyInstalled"]) == (None, MIDDLE) and "--from v0.91.0" in str(plan["findings"])
    assert not any(finding["check"] == "downgrade" for finding in plan["findings"])


def load_sample_without(tag, *keys):
    manifests = load_sample(tag)
    for key in keys:
        manifests.remove(key)
    return manifests


@pytest.mark.parametrize(
    "missing",
    [
        [CSV],
        [CSV, CATALOG],
        [*OPERATORS_NAMESPACE, ("ClusterRole", "sample-olm-view")],
        [("OperatorGroup", "operators/global-operators"), CATALOG],
    ],
    ids=["packageserver", "the-end-of-the-file", "operators-namespace", "global-group"],
)
@pytest.mark.first_case_only
def test_omitted_objects_are_reported_and_created_only_with_restore_missing(cluster, missing):
    expected = snapshot_fresh_install(cluster, SAMPLES / MIDDLE)
    install_and_wait(cluster, load_sample_without(OLD, *missing))
    output = cluster.apply(MIDDLE, NO_PROBE).out
    assert " ".join(missing[0]) in output.partition("goes without")[2] and "--restore-missing" in output
    assert f"= {' '.join(missing[0])}" not in output
    assert not any(cluster.api.get(*key) for key in missing)
    cluster.run("status")
    assert "left as it is" in cluster.apply(NEW, "--if-absent").out
    cluster.apply(MIDDLE, "--restore-missing", NO_PROBE)
    assert_snapshots_equal(snapshot_cluster(cluster), expected)


def test_an_install_whose_custom_resources_were_all_refused_is_completed(cluster):
    expected, partial = snapshot_fresh_install(cluster, SAMPLES / MIDDLE), load_sample(OLD)
    partial.objects = [obj for obj in partial.objects if not obj["apiVersion"].startswith("operators.")]
    install_and_wait(cluster, partial)
    cluster.apply(MIDDLE, NO_PROBE)
    assert_snapshots_equal(snapshot_cluster(cluster), expected)


def test_missing_dependencies_of_installed_components_are_created(cluster):
    needed = [
        ("OperatorGroup", "olm/olm-operators"),
        ("ClusterRoleBinding", "olm-operator-binding-olm"),
        CATALOG_OPERATOR,
    ]
    install_and_wait(cluster, load_sample_without(OLD, *needed, *OPERATORS_NAMESPACE))
    plan = cluster.plan(OLD)
    assert get_created_objects(plan) == {(kind, name.rpartition("/")[2]) for kind, name in needed}


def test_a_second_operator_group_is_never_added(cluster):
    cluster.apply(OLD, "--no-wait")
    cluster.api.delete("OperatorGroup", "operators/global-operators")
    cluster.api.add("OperatorGroup", "operators/mine")
    assert get_created_objects(cluster.plan(OLD, "--restore-missing")) == set()


def test_default_catalog_recreates_a_deleted_catalog(cluster):
    cluster.install(load_sample_without(OLD, CATALOG))
    assert "--default-catalog adds it" in cluster.apply(MIDDLE, "--no-wait", NO_PROBE).out
    cluster.apply(MIDDLE, "--default-catalog", "--no-wait")
    assert cluster.api.get(*CATALOG)


def test_controllers_with_a_charts_own_names_and_labels_are_not_duplicated_or_isolated(real_release_cluster):
    old = Manifests(real_release_cluster.source / "v0.28.0")
    for key in (OLM_OPERATOR, CATALOG_OPERATOR):
        deployment, name = old[key], f"acme-{key[1].partition('/')[2]}"
        labels = {"app.kubernetes.io/name": name}
        deployment["metadata"].update(name=name, labels=labels)
        deployment["spec"]["selector"]["matchLabels"] = deployment["spec"]["template"]["metadata"]["labels"] = labels
        get_main_container(deployment)["name"] = "manager"
    real_release_cluster.install(old)
    real_release_cluster.apply(NEWEST, NO_PROBE)
    pods = {
        deployment["metadata"]["name"]: deployment["spec"]["template"]["spec"]
        for deployment in real_release_cluster.api.list("Deployment")
    }
    assert {name: [container["name"] for container in pod["containers"]] for name, pod in pods.items()} == {
        "acme-catalog-operator": ["manager"],
        "acme-olm-operator": ["manager"],
        "packageserver": ["packageserver"],
    }
    policy = real_release_cluster.api.get("NetworkPolicy", "olm/olm-operator")
    assert policy["spec"]["podSelector"] == {"matchLabels": {"app.kubernetes.io/name": "acme-olm-operator"}}


def test_policies_that_would_isolate_olms_own_pods_are_refused(cluster):
    cluster.install(OLD)
    (cluster.directory / "p.yaml").write_text("{kind: NetworkPolicy, metadata: {name: olm-pods}, $patch: delete}")
    assert "would isolate olm-operator, catalog-operator, packageserver from" in cluster.assert_refused(
        MIDDLE, "--patch=p.yaml"
    )


def test_a_plain_packageserver_is_waited_for_rolled_back_and_reinstalled_after_an_uninstall(cluster):
    old = load_sample(OLD)
    plain = build_object(*PACKAGESERVER, spec=copy.deepcopy(get_deployment_spec(old[CSV])))
    old.remove(CSV)
    old.objects += [plain, *build_fake_api_route(cluster, "olm")]
    install_and_wait(cluster, old)
    cluster.simulation.kubelet.script = lambda pod, container, age: (
        build_crash_status(age) if container["name"] == "packageserver" and MIDDLE in container["image"] else None
    )
    assert "Rolled back" in cluster.apply(MIDDLE, NO_PROBE, code=1).err
    cluster.run("uninstall", "--yes")
    assert cluster.api.get("APIService", API_SERVICE) is None and cluster.api.list("Deployment") == []
    cluster.apply(NEW)
    assert get_main_container(cluster.api.get(*PACKAGESERVER))["image"].endswith(NEW) and cluster.api.get(*CSV) is None
