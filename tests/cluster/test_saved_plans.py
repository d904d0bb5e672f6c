import json
import stat

import pytest

from harness.cluster import CATALOG_OPERATOR, OLM_OPERATOR
from harness.releases import MIDDLE, NEW, OLD, get_main_container, load_sample

PROXY = {"name": "HTTPS_PROXY", "value": "http://user:hunter2pass@proxy:3128"}


@pytest.fixture
def planned_cluster(cluster):
    cluster.install(OLD)
    cluster.api.edit(*OLM_OPERATOR, lambda obj: get_main_container(obj)["env"].append(PROXY))
    cluster.wait_until_healthy()
    (cluster.directory / "saved").touch(0o644)
    cluster.run("plan", MIDDLE, "--out", "saved")
    cluster.source = cluster.directory / "no-source"
    return cluster


def test_a_saved_plan_needs_no_source_contains_no_credential_and_can_be_repeated(planned_cluster):
    saved = (planned_cluster.directory / "saved").read_text()
    assert "hunter2" not in saved and planned_cluster.control_plane.token not in saved and "env HTTPS_PROXY" in saved
    assert stat.S_IMODE((planned_cluster.directory / "saved").stat().st_mode) == 0o600
    planned_cluster.api.patch(*OLM_OPERATOR, {"metadata": {"labels": {"olm.managed": "true"}}})
    planned_cluster.apply("--plan", "saved")
    live = get_main_container(planned_cluster.api.get(*OLM_OPERATOR))
    assert live["image"].endswith(MIDDLE) and PROXY in live["env"]
    assert planned_cluster.apply("--plan", "saved", "-o", "json").json["changed"] is False


@pytest.mark.parametrize(
    ("key", "change"),
    [
        (CATALOG_OPERATOR, lambda api, key: api.patch(*key, {"spec": {"replicas": 2}})),
        (("ClusterRole", "sample-olm"), lambda api, key: api.delete(*key)),
        (("NetworkPolicy", "olm/olm-pods"), lambda api, key: api.add(*key, spec={"podSelector": {}})),
    ],
    ids=["edited", "deleted", "created"],
)
def test_a_saved_plan_is_refused_once_an_object_that_it_writes_has_changed(planned_cluster, key, change):
    change(planned_cluster.api, key)
    assert f"{' '.join(key)} has changed since the plan was made" in planned_cluster.assert_refused("--plan", "saved")


def test_a_saved_plan_is_refused_on_another_cluster(planned_cluster):
    planned_cluster.proxy.fault = lambda request: (
        {"metadata": {"uid": "another"}} if request.path.endswith("/namespaces/kube-system") else None
    )
    assert "made for another cluster" in planned_cluster.assert_refused("--plan", "saved")


@pytest.mark.parametrize("path_suffix", ["/deployments/olm-operator", "/configmaps/retired-settings"])
@pytest.mark.first_case_only
def test_a_saved_plan_can_be_resumed_after_an_interruption(planned_cluster, path_suffix):
    planned_cluster.kill_at_write(
        lambda request: request.path.endswith(path_suffix), "apply", "--plan", "saved", "--yes", after=True
    )
    planned_cluster.apply("--plan", "saved")
    assert planned_cluster.get_running_images() == {f"registry.example/sample/olm:{MIDDLE}"}
    planned_cluster.run("status")


def test_a_truncated_or_newer_file_is_refused(planned_cluster):
    saved = (planned_cluster.directory / "saved").read_text()
    (planned_cluster.directory / "cut").write_text(saved[:-100])
    (planned_cluster.directory / "newer").write_text(json.dumps(json.loads(saved) | {"format": 3}))
    assert "is not a complete plan" in planned_cluster.assert_refused("--plan", "cut")
    assert "written by a newer olm-upgrade" in planned_cluster.assert_refused("--plan", "newer")


def test_a_saved_plan_installs_on_an_empty_cluster_and_resumes_there_too(real_release_cluster):
    real_release_cluster.run("plan", "v0.46.0", "--out", "saved")
    real_release_cluster.kill_at_write(
        lambda request: "/clusterserviceversions/" in request.path, "apply", "--plan", "saved", "--yes", after=True
    )
    real_release_cluster.wait_until_healthy()
    real_release_cluster.apply("--plan", "saved")
    real_release_cluster.plan("v0.46.0", "--check")


@pytest.mark.parametrize("form", ["file", pytest.param("folder", marks=pytest.mark.exhaustive)])
def test_a_source_with_a_credential_is_not_saved_but_required_again(cluster, form):
    def publish(proxy):
        manifests = load_sample(NEW)
        get_main_container(manifests[OLM_OPERATOR])["env"].append(proxy)
        directory = cluster.publish(NEW, manifests)
        if form == "folder":
            return cluster.source
        (directory / "all.yaml").write_text(
            "---\n".join(path.read_text() for path in (directory / "crds.yaml", directory / "olm.yaml"))
        )
        return directory / "all.yaml"

    cluster.install(MIDDLE)
    source = publish(PROXY)
    cluster.run("plan", NEW, "--source", source, "--out", "saved")
    assert "hunter2" not in (cluster.directory / "saved").read_text()
    assert "Give the same --source again" in cluster.assert_refused("--plan", "saved", OLM_UPGRADE_SOURCE="")
    publish(PROXY | {"value": "http://user:changed@proxy:3128"})
    assert "is not what the plan was made from" in cluster.assert_refused("--plan", "saved", "--source", source)
    publish(PROXY)
    cluster.apply("--plan", "saved", "--source", source, "--no-wait", OLM_UPGRADE_SOURCE=cluster.directory / "nowhere")
    assert PROXY in get_main_container(cluster.api.get(*OLM_OPERATOR))["env"]
