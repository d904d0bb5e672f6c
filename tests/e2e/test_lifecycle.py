from harness.api import wait_until
from harness.operators import build_operator_csv
from harness.releases import Manifests, get_main_container


def assert_running(live, tag):
    image = get_main_container(Manifests(live.source / tag)["Deployment", "olm/olm-operator"])["image"]
    pods = live.list_pods()
    assert sorted(pod["metadata"]["labels"]["app"] for pod in pods) == [
        "catalog-operator",
        "olm-operator",
        *["packageserver"] * 2,
    ]
    assert {
        (pod["spec"]["containers"][0]["image"], pod["status"]["containerStatuses"][0]["ready"]) for pod in pods
    } == {(image, True)}
    live.kubectl("get", "packagemanifests")
    live.run("plan", tag, "--check")
    live.run("status")


def get_uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def test_install_upgrade_and_downgrade_each_end_with_the_targets_pods_running(live_cluster):
    old, new = live_cluster.versions
    for arguments in ([old], [new], [old, "--allow-downgrade"]):
        live_cluster.run("apply", *arguments, "--yes")
        assert_running(live_cluster, arguments[0])


def test_an_unpullable_target_is_refused_with_the_old_pods_untouched(live_cluster):
    old, new = live_cluster.versions
    live_cluster.run("apply", old, "--yes")
    before = get_uids(live_cluster.list_pods())
    directory = (
        Manifests(live_cluster.source / new)
        .replace_text(r'(operator-framework/olm)[:@][^"]+', r"\1:no-such-tag")
        .save(live_cluster.directory / "unpullable")
    )
    assert "cannot pull" in live_cluster.run("apply", new, "--source", directory, "--yes", code=3).err
    assert get_uids(live_cluster.list_pods()) == before and live_cluster.list_pods(labels="olm-upgrade/probe") == []


def test_a_target_whose_packageserver_crashes_is_rolled_back(live_cluster):
    old, new = live_cluster.versions
    live_cluster.run("apply", old, "--yes")
    crashing_release = Manifests(live_cluster.source / new)
    # A valid flag, so the probe passes; the server then fails to load the file.
    get_main_container(crashing_release["ClusterServiceVersion", "olm/packageserver"])["command"].append(
        "--kubeconfig=/missing"
    )
    failed = live_cluster.run(
        "apply",
        new,
        "--source",
        crashing_release.save(live_cluster.directory / "crashing"),
        "--yes",
        "-o",
        "json",
        code=1,
    ).json
    message = failed["error"]["message"]
    # The log's last line is shown, without the value of a flag that is not allowlisted.
    assert failed["rolledBack"] and "crashed" in message and "stat ***: no such file or directory" in message
    # After an outage, the API server takes up to a minute to list packageserver's kinds for kubectl again.
    wait_until(lambda: "packagemanifests" in live_cluster.kubectl("api-resources", check=False), 90)
    assert_running(live_cluster, old)


def test_uninstall_then_install_leaves_an_operator_running(live_cluster):
    tag = live_cluster.versions[1]
    live_cluster.run("apply", tag, "--yes")
    csv = build_operator_csv("demo", "1.0.0", live_cluster.idle_image)
    csv["metadata"]["namespace"] = "operators"
    live_cluster.apply(csv)

    def has_succeeded():
        return live_cluster.get("csv", "-n", "operators", "demo.v1.0.0").get("status", {}).get("phase") == "Succeeded"

    wait_until(has_succeeded, 120)
    before = get_uids(live_cluster.list_pods("operators"))
    live_cluster.run("uninstall", "--yes")
    assert live_cluster.run("status", "-o", "json", code=1).json["state"] == "absent"
    live_cluster.run("apply", tag, "--yes")
    assert_running(live_cluster, tag)
    assert has_succeeded() and get_uids(live_cluster.list_pods("operators")) == before != set()
