"""Every release and every way of installing it converges."""

import shutil

import pytest

from harness.cluster import CATALOG_OPERATOR, CSV, KUBECTL_METHODS, OLM_OPERATOR, Cluster
from harness.equality import assert_converges, assert_snapshots_equal, snapshot_cluster, snapshot_fresh_install
from harness.releases import MIDDLE, NEW, OLD, SAMPLES, Manifests, list_real_tags, load_sample
from olm_upgrade.releases.catalog import DEFECT_FREE_VERSIONS
from olm_upgrade.releases.versions import format_tag as tag_of

NEWEST = "v0.46.0"
# The oldest, which has the port conflict, single-dash flags and defaulted rollingUpdate; and one with cert-manager.
REPRESENTATIVE_TAGS = ("0.15.1", "v0.36.0")
METHODS = list(KUBECTL_METHODS)
START_CASES = [
    pytest.param(tag, METHODS[index % 3], marks=() if tag in REPRESENTATIVE_TAGS else pytest.mark.exhaustive)
    for index, tag in enumerate(list_real_tags() or REPRESENTATIVE_TAGS)
]


@pytest.mark.parametrize(("start", "method"), START_CASES)
def test_a_release_upgrades_to_the_newest(real_release_cluster, start, method):
    expected = snapshot_fresh_install(
        real_release_cluster, real_release_cluster.source / NEWEST, Cluster.add_cert_manager
    )
    real_release_cluster.add_cert_manager()
    real_release_cluster.install(start, method)
    plan = (
        assert_converges(real_release_cluster, NEWEST, expected)
        if start != NEWEST
        else real_release_cluster.plan(NEWEST, "--check")
    )
    assert plan["installed"] == start and not any(change["kept"] for change in plan["changes"])


@pytest.mark.parametrize(
    "chain",
    [
        ["v0.25.0", "v0.31.0", "v0.45.0", NEWEST],
        ["0.15.1", *map(tag_of, DEFECT_FREE_VERSIONS)],
    ],
    ids=["some", "all"],
)
@pytest.mark.exhaustive
def test_a_chain_of_upgrades_through_the_good_releases_converges(real_release_cluster, chain):
    expected = snapshot_fresh_install(
        real_release_cluster, real_release_cluster.source / NEWEST, Cluster.add_cert_manager
    )
    real_release_cluster.add_cert_manager()
    for tag in chain:
        real_release_cluster.apply(tag)
    assert_snapshots_equal(snapshot_cluster(real_release_cluster), expected)


def test_v0_29_0_is_detected_and_upgraded_without_its_own_files(real_release_cluster):
    expected = snapshot_fresh_install(real_release_cluster, real_release_cluster.source / NEWEST)
    real_release_cluster.install("v0.29.0")
    for tag in ("v0.30.0", NEWEST):
        shutil.copytree(real_release_cluster.source / tag, real_release_cluster.directory / "source" / tag)
    real_release_cluster.source = real_release_cluster.directory / "source"
    plan = assert_converges(real_release_cluster, NEWEST, expected)
    assert plan["installed"] == "v0.29.0" and {finding["severity"] for finding in plan["findings"]} <= {"note"}


@pytest.mark.parametrize(
    ("name", "version", "namespace", "kept"),
    [
        ("quickstart-master", "v0.18.3", "olm", []),
        ("minikube-addon", "v0.18.3", "olm", ["image quay.io/operatorhubio/catalog"]),
        (
            "helm-cloudtooling",
            "v0.28.0",
            "operator-lifecycle-manager",
            ["imagePullPolicy Always", "label pod-security.kubernetes.io/enforce baseline"],
        ),
    ],
)
def test_other_installs_are_upgraded_in_their_own_namespace(real_release_cluster, name, version, namespace, kept):
    real_release_cluster.install(real_release_cluster.source.parent / "other-installs" / name)
    plan = real_release_cluster.apply(NEWEST, "-o", "json").json["plan"]
    assert (plan["installed"], plan["namespace"]) == (version, namespace)
    assert sorted({phrase for change in plan["changes"] for phrase in change["kept"]}) == kept
    assert real_release_cluster.is_healthy(namespace) and len(real_release_cluster.get_running_images(namespace)) == 1
    assert (
        len(real_release_cluster.api.list("NetworkPolicy", namespace)) == 6
        and len(real_release_cluster.api.list("Namespace")) == 6
    )
    assert [
        binding["subjects"][0]["namespace"]
        for binding in real_release_cluster.api.list("ClusterRoleBinding")
        if "olm" in binding["metadata"]["name"]
    ] == [namespace]
    real_release_cluster.plan(NEWEST, "--check")


def test_an_olm_yaml_edited_to_other_namespaces_keeps_those_namespaces(cluster):
    def load_relocated_sample(tag):
        return load_sample(tag).replace_text('"olm"', '"platform"').replace_text('"operators"', '"addons"')

    expected = snapshot_fresh_install(cluster, load_relocated_sample(MIDDLE).save(cluster.directory / "moved"))
    cluster.install(load_relocated_sample(OLD))
    cluster.apply(MIDDLE)
    assert_snapshots_equal(snapshot_cluster(cluster), expected)


def test_an_install_older_than_any_supported_is_refused_clearly(cluster):
    cluster.install(load_sample(OLD, "0.14.1"))
    assert "OLM 0.14.1 is installed, and the oldest that can be upgraded is 0.15.1" in cluster.assert_refused(MIDDLE)


@pytest.mark.parametrize("last", ["CustomResourceDefinition", "ServiceAccount", "Deployment"])
def test_a_partial_install_is_completed(cluster, last):
    expected, partial = snapshot_fresh_install(cluster, SAMPLES / NEW), load_sample(MIDDLE)
    partial.objects = partial.objects[
        : next((i + 1 for i, obj in enumerate(partial.objects) if obj["kind"] == last), 0)
    ]
    cluster.install(partial, wait=False)
    cluster.apply(NEW)
    assert_snapshots_equal(snapshot_cluster(cluster), expected)


def test_a_csv_that_is_newer_than_the_controllers_does_not_mask_their_version(real_release_cluster):
    """Reproduce a failed `kubectl apply`: the Deployments were rejected, and every other object was applied."""
    expected = snapshot_fresh_install(real_release_cluster, real_release_cluster.source / NEWEST)
    real_release_cluster.install("v0.18.3")
    partial_release = Manifests(real_release_cluster.source / "v0.28.0")
    partial_release.remove(OLM_OPERATOR)
    partial_release.remove(CATALOG_OPERATOR)
    partial_release.objects = [obj for obj in partial_release.objects if obj["kind"] != "Namespace"]
    real_release_cluster.install(partial_release, wait=False)
    real_release_cluster.wait_until_healthy()
    plan = assert_converges(real_release_cluster, NEWEST, expected)
    assert plan["installed"] == "v0.18.3" and "found parts of v0.18.3 and v0.28.0" in str(plan["findings"])


def test_a_cluster_upgraded_by_another_tool_is_merged_from_its_running_release(cluster):
    expected = snapshot_fresh_install(cluster, SAMPLES / NEW)
    cluster.apply(OLD)
    cluster.api.delete("ConfigMap", "olm/retired-settings")
    for obj in load_sample(MIDDLE).objects:
        if cluster.api.get(obj["kind"], f"{obj['metadata'].get('namespace', '')}/{obj['metadata']['name']}"):
            cluster.api.edit(
                obj["kind"],
                f"{obj['metadata'].get('namespace', '')}/{obj['metadata']['name']}",
                lambda live, obj=obj: replace_content(live, obj),
            )
        else:
            cluster.api.apply(obj)
    cluster.wait_until_healthy()
    cluster.proxy.requests.clear()
    assert "changed without olm-upgrade" in cluster.run("rollback", "--yes", code=3).err
    assert assert_converges(cluster, NEW, expected)["installed"] == MIDDLE


def replace_content(live, obj):
    live.update({key: value for key, value in obj.items() if key != "metadata"})
    live["metadata"].setdefault("labels", {}).update(obj["metadata"].get("labels", {}))


def test_with_no_base_every_overwritten_value_is_a_conflict_and_nothing_is_pruned(cluster):
    cluster.install(load_sample(OLD, "v0.89.0"))
    plan = cluster.plan(MIDDLE, code=3)
    assert "the source has no v0.89.0 to compare with" in str(plan["findings"]) and plan["counts"]["delete"] == 0
    assert {"spec.strategy", "spec.template.spec.containers[olm-operator].ports.metrics.containerPort"} <= {
        conflict["field"] for change in plan["changes"] for conflict in change["conflicts"]
    }
    explicit_plan = cluster.plan(MIDDLE, "--from", OLD)
    assert explicit_plan["counts"]["delete"] == 1 and not any(
        change["conflicts"] for change in explicit_plan["changes"]
    )


def test_a_chart_built_from_git_is_identified_by_its_image_tag(cluster):
    dev_release = load_sample(OLD)
    dev_release[CSV]["metadata"]["labels"]["olm.version"] = dev_release[CSV]["spec"]["version"] = "0.0.0-dev"
    cluster.install(dev_release)
    assert cluster.plan(MIDDLE)["installed"] == OLD


def test_a_private_registrys_own_tag_is_not_parsed_as_a_release(cluster):
    cluster.install(load_sample(OLD).replace_text(f"registry.example/sample/olm:{OLD}", "corp.example/olm:3.1.0"))
    plan = cluster.plan(MIDDLE, code=3)
    assert plan["installed"] == OLD and sum(bool(change["conflicts"]) for change in plan["changes"]) == 3
