"""Behavior that CI jobs, GitOps tools and Python programs rely on."""

import base64
import itertools
import json
import threading

import pytest
import yaml

import olm_upgrade
from harness import command
from harness.api import build_object
from harness.cluster import CATALOG, CATALOG_OPERATOR, CSV, OLM_OPERATOR, RECORD
from harness.equality import snapshot_cluster
from harness.releases import MIDDLE, NEW, OLD, ROOT, SAMPLES, get_main_container, load_sample
from harness.servers import Server

FAST_FLAGS = ("--no-wait", "--skip-check=images")
ENV_PATCH = "{kind: Deployment, metadata: {name: catalog-operator}, spec: {template: {spec: {containers: [%s]}}}}"


def write_patch(cluster, value, name="patch.yaml"):
    (cluster.directory / name).write_text(
        ENV_PATCH % json.dumps({"name": "catalog-operator", "env": [{"name": name[0].upper(), "value": value}]})
    )
    return "--patch", name


def get_env_variables(cluster):
    return {
        variable["name"]: variable["value"]
        for variable in get_main_container(cluster.api.get(*CATALOG_OPERATOR)).get("env", [])
    }


def test_options_persist_until_they_are_reset(cluster):
    cluster.apply(
        OLD,
        *write_patch(cluster, "one"),
        "--image-mirror=registry.example=corp.example",
        "--no-default-catalog",
        *FAST_FLAGS,
    )
    output = cluster.apply(MIDDLE, *write_patch(cluster, "other", "second.yaml")).out
    assert (
        "patch patch.yaml, patch second.yaml, image mirror registry.example=corp.example, no default catalog" in output
    )
    assert "registry.example" not in str(snapshot_cluster(cluster)) and cluster.api.get(*CATALOG) is None
    cluster.apply(MIDDLE, *write_patch(cluster, "two"), *FAST_FLAGS)
    assert get_env_variables(cluster) == {"P": "two", "S": "other"}
    cluster.plan(MIDDLE, "--check")
    cluster.apply(NEW, "--reset-options")
    assert (
        "corp.example" not in str(snapshot_cluster(cluster))
        and get_env_variables(cluster) == {}
        and cluster.api.get(*CATALOG)
    )


def test_a_recorded_patch_that_no_longer_matches_stops_the_upgrade(cluster):
    (cluster.directory / "p.yaml").write_text("{kind: ConfigMap, metadata: {name: retired-settings}, data: {a: b}}")
    cluster.apply(OLD, "--patch=p.yaml", *FAST_FLAGS)
    assert "--reset-options" in cluster.assert_refused(MIDDLE)


def test_a_saved_plan_does_not_contain_its_patches_and_requires_them_again(cluster):
    patch = write_patch(cluster, "hunter2pass")
    cluster.run("plan", OLD, *patch, "--image-mirror=registry.example=corp.example", "--out=saved")
    assert "hunter2" not in (cluster.directory / "saved").read_text()
    assert "Give the same --patch again" in cluster.assert_refused("--plan=saved")
    assert "not those that the plan was made with" in cluster.assert_refused(
        "--plan=saved", *write_patch(cluster, "edited")
    )
    cluster.apply("--plan=saved", *write_patch(cluster, "hunter2pass"), "--no-wait")
    assert get_env_variables(cluster) == {"P": "hunter2pass"}


def test_if_absent_installs_or_finishes_but_does_not_modify_a_complete_olm(cluster):
    assert cluster.kill_at_write(
        lambda request: "/catalogsources/" in request.path, "apply", OLD, "--if-absent", "--yes"
    )
    assert cluster.apply(OLD, "--if-absent", "-o", "json").json["changed"] and cluster.api.get(*CATALOG)
    cluster.proxy.requests.clear()
    result = cluster.run("apply", NEW, "--if-absent", "-o", "json", OLM_UPGRADE_SOURCE=cluster.directory).json
    assert (result["version"], result["changed"], cluster.proxy.writes) == (OLD, False, [])


def test_if_absent_does_not_modify_openshift(cluster):
    cluster.install(load_sample(OLD).replace_text('"olm"', '"openshift-operator-lifecycle-manager"'), wait=False)
    assert "left as it is" in cluster.run("apply", NEW, "--if-absent").out and cluster.proxy.writes == []


def test_a_catalog_is_ready_only_when_it_is_ready_and_its_packages_are_listed(cluster):
    status_process = cluster.start("status", "--wait", "--catalog=olm/operatorhubio-catalog", "--package=etcd")
    apply_process = cluster.start("apply", OLD, "--yes", "--wait-for-catalog")
    assert any("not connected yet" in line for line in apply_process.stderr)
    cluster.api.patch(*CATALOG, {"status": {"connectionState": {"lastObservedState": "READY"}}}, "/status")
    assert any("the packages of CatalogSource" in line for line in apply_process.stderr)
    cluster.simulation.packages.packages.append({"metadata": {"name": "other"}})
    assert "operatorhubio-catalog: READY" in command.wait_for_exit(apply_process).expect(0).out
    assert any("package etcd" in line for line in status_process.stderr)
    cluster.simulation.packages.packages.append({"metadata": {"name": "etcd"}})
    command.wait_for_exit(status_process).expect(0)
    assert "timed out" in cluster.run("status", "--wait", "--package=missing", "--timeout=2s", code=1).err
    # One packageserver pod has the catalog, and another has yet to connect to it.
    request_counter = itertools.count()
    cluster.proxy.fault = lambda request: (
        {"items": []} if "packagemanifests" in request.path and next(request_counter) % 3 else None
    )
    for flag in ("--package=etcd", "--catalog=olm/operatorhubio-catalog"):
        assert "timed out" in cluster.run("status", "--wait", flag, "--timeout=2s", code=1).err


def test_text_from_the_cluster_is_escaped_in_markdown_and_on_the_terminal(cluster):
    hostile = "\x1b[2J```\n# Approved <img src=x> @admin"
    new = load_sample(NEW)
    new[OLM_OPERATOR]["metadata"]["annotations"] = {"prometheus.io/port": "ours"}  # Its value is never masked.
    cluster.publish(NEW, new)
    cluster.install(MIDDLE)
    cluster.api.patch(*OLM_OPERATOR, {"metadata": {"annotations": {"prometheus.io/port": hostile}}})
    assert "\x1b" not in cluster.run("plan", NEW, code=3).text
    lines = cluster.run("plan", NEW, "-o", "markdown", code=3).out.splitlines()
    assert (lines[2], lines[-1]) == ("````diff", "````") and "OLM v0.91.0 -> v0.92.0" in lines[3]
    assert not any(line.startswith(("#", "```")) for line in lines[3:-1]) and "@admin" in "".join(lines[3:-1])


def test_credentials_in_the_source_url_are_not_recorded(cluster):

    def serve_sample(handler):
        file = SAMPLES / handler.path[1:]
        handler.reply(*((200, file.read_bytes()) if file.is_file() else (404, b"")))

    with Server(serve_sample) as mirror:
        source = mirror.url.replace("//", "//me:hunter2pass@")
        output = (
            cluster.run("plan", OLD, "--source", source, "--out=saved", "-v").text
            + cluster.apply(OLD, "--source", source, "-v", *FAST_FLAGS).text
        )
    record = base64.b64decode(cluster.api.get(*RECORD)["data"]["record.json"]).decode()
    assert "hunter2" not in output + record + (cluster.directory / "saved").read_text()


def test_the_python_api(cluster):
    events, confirmed_plans = [], []
    connection = olm_upgrade.Connection(cluster.kubeconfig, progress=events.append)
    target = olm_upgrade.Target(OLD, source=SAMPLES)
    assert olm_upgrade.plan(target, connection).count_changes("create") == 20
    with pytest.raises(olm_upgrade.Refused, match="not confirmed"):
        olm_upgrade.apply(target, connection, confirm=lambda plan: confirmed_plans.append(plan) or False)
    result = olm_upgrade.apply(target, connection)
    assert (result.version, result.changed, result.ready, len(confirmed_plans)) == (OLD, True, True, 1)
    assert olm_upgrade.Event("step", "Created Namespace olm", "test") in events
    assert olm_upgrade.status(connection).state == "healthy"
    assert all(getattr(olm_upgrade, name) for name in olm_upgrade.__all__)
    (stop := threading.Event()).set()
    with pytest.raises(olm_upgrade.OlmUpgradeError, match="interrupted"):
        olm_upgrade.status(olm_upgrade.Connection(cluster.kubeconfig, stop=stop))


@pytest.mark.exhaustive
def test_the_jobs_account_can_install_upgrade_and_roll_back_and_its_pod_is_restricted(real_release_cluster):
    objects = list(yaml.safe_load_all(real_release_cluster.kubectl("kustomize", ROOT / "manifests" / "job")))
    for obj in objects:
        real_release_cluster.api.apply(obj)
    pod = next(obj for obj in objects if obj["kind"] == "Job")["spec"]["template"]["spec"]
    real_release_cluster.api.apply(build_object("Pod", "olm-upgrade/as-the-job-makes-it", spec=pod))
    account = real_release_cluster.write_client_kubeconfig(
        "job", **{"as": "system:serviceaccount:olm-upgrade:olm-upgrade"}
    )
    real_release_cluster.apply("v0.25.0", KUBECONFIG=account)
    assert "could not check" not in real_release_cluster.run(*pod["containers"][0]["args"], KUBECONFIG=account).text
    real_release_cluster.run("rollback", "--yes", KUBECONFIG=account)
    assert real_release_cluster.api.get(*CSV)["spec"]["version"] == "0.25.0"


def test_the_actions_script_writes_the_plan_and_its_outputs(cluster):
    summary, outputs = cluster.directory / "summary", cluster.directory / "outputs"
    env = cluster.build_environment(
        VERSION=OLD,
        FLAGS="--no-default-catalog\n--skip-check images",
        GITHUB_STEP_SUMMARY=summary,
        GITHUB_OUTPUT=outputs,
    )
    command.wait_for_exit(command.start_process([], env, [ROOT / "scripts" / "action.sh"])).expect(0)
    assert "Install OLM v0.90.0" in summary.read_text() and cluster.api.get(*CATALOG) is None
    assert outputs.read_text() == "version=v0.90.0\nchanged=true\n"
