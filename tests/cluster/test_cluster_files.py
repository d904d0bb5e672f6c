"""`plan -f`, `apply -f` and `export`, for OLM itself. tests/scenarios has the operators."""

import json

import pytest
import yaml

import olm_upgrade
from harness.cluster import CATALOG, CATALOG_OPERATOR, OLM_OPERATOR
from harness.equality import snapshot_cluster
from harness.releases import MIDDLE, OLD, SAMPLES, get_main_container

FAST_FLAGS = ("--no-wait", "--skip-check=images")
NODE_SELECTOR = {"spec": {"template": {"spec": {"nodeSelector": {"pool": "infra"}}}}}


def write_file(cluster, **olm):
    (cluster.directory / "cluster.yaml").write_text(yaml.safe_dump({"olm": olm}))
    return "-f", "cluster.yaml"


def add_variable(cluster, name, value):
    patch = {"name": "catalog-operator", "env": [{"name": name, "value": value}]}
    body = json.dumps({"spec": {"template": {"spec": {"containers": [patch]}}}})
    cluster.kubectl("-n", "olm", "patch", "deployment", "catalog-operator", "-p", body)


def test_the_files_options_replace_the_recorded_ones_and_a_repeat_writes_nothing(cluster):
    cluster.apply(OLD, "--image-mirror=registry.example=corp.example", "--no-default-catalog", *FAST_FLAGS)
    patch = {"target": {"kind": "Deployment", "name": "olm-operator"}, "patch": json.dumps(NODE_SELECTOR)}
    file = write_file(cluster, version=MIDDLE, defaultCatalog=True, patches=[patch])
    assert cluster.plan(*file, "--check", code=4)["olm"]["hasChanges"]
    result = cluster.apply(*file, "-o", "json").json
    assert (result["version"], result["changed"], result["operators"]) == (MIDDLE, True, None)
    assert "corp.example" not in str(snapshot_cluster(cluster)) and cluster.api.get(*CATALOG)
    assert cluster.api.get(*OLM_OPERATOR)["spec"]["template"]["spec"]["nodeSelector"]["pool"] == "infra"
    cluster.proxy.requests.clear()
    assert "everything is as the file says" in cluster.apply(*file).out and cluster.proxy.writes == []
    cluster.plan(*file, "--check")


def test_the_namespace_and_the_group_that_come_with_olm_are_not_planned_a_second_time(cluster):
    def plan_steps(**operator):
        content = {"olm": {"version": OLD}, "operators": [{"package": "alpha", **operator}]}
        (cluster.directory / "cluster.yaml").write_text(json.dumps(content))
        *steps, _install, _undo = cluster.plan("-f", "cluster.yaml")["operators"]["namespaces"][0]["steps"]
        return steps

    assert plan_steps(namespace="operators") == []
    assert plan_steps(namespace="operators", watch=["db"]) == ["make OperatorGroup operators/global-operators watch db"]
    assert plan_steps(namespace="db") == ["create Namespace db", "create an OperatorGroup that fits"]


def test_a_local_change_that_the_file_does_not_declare_is_drift_until_the_export_declares_it(cluster):
    cluster.install(OLD)
    file = write_file(cluster, version=OLD)
    cluster.plan(*file, "--check")
    cluster.api.patch(*OLM_OPERATOR, NODE_SELECTOR)
    cluster.api.delete(*CATALOG)
    plan = cluster.plan(*file, "--check", code=4)
    assert {entry["name"] for entry in plan["undeclared"]} == {"olm-operator", "operatorhubio-catalog"}
    assert not plan["hasChanges"]
    output = cluster.apply(*file).out
    assert "Deployment olm/olm-operator" in output and "olm-upgrade export" in output
    assert cluster.api.get(*OLM_OPERATOR)["spec"]["template"]["spec"]["nodeSelector"]["pool"] == "infra"

    exported = cluster.run("export")
    (cluster.directory / "cluster.yaml").write_text(exported.out)
    assert exported.err == "" and cluster.plan(*file, "--check")["undeclared"] == []


@pytest.mark.parametrize("flags", [(), ("--image-mirror=registry.example=corp.example", "--no-default-catalog")])
@pytest.mark.first_case_only
def test_an_export_reproduces_olm_on_an_empty_cluster_and_warns_of_credentials(cluster, flags):
    cluster.apply(OLD, *flags, *FAST_FLAGS)
    add_variable(cluster, "HTTPS_PROXY", "http://me:hunter2pass@proxy.example:3128")
    cluster.api.patch(*OLM_OPERATOR, NODE_SELECTOR | {"metadata": {"labels": {"team": "platform"}}})
    cluster.wait_until_healthy()
    before = snapshot_cluster(cluster)
    exported = cluster.run("export")
    assert "may hold credentials" in exported.err and "hunter2" not in exported.err
    (cluster.directory / "cluster.yaml").write_text(exported.out)
    assert "hunter2" not in cluster.run("plan", "-f", "cluster.yaml", "--check", "--diff").text

    cluster.reset()
    assert "hunter2" not in cluster.apply("-f", "cluster.yaml", "--skip-check=images").text
    assert snapshot_cluster(cluster) == before
    assert "hunter2pass" in str(get_main_container(cluster.api.get(*CATALOG_OPERATOR)))


def test_a_file_setting_cannot_also_be_a_flag_and_an_older_version_is_refused(cluster):
    cluster.install(MIDDLE)
    file = write_file(cluster, version=OLD)
    for flags in ([MIDDLE], ["--no-default-catalog"], ["--image-mirror=a=b"], ["--plan=saved"]):
        assert "-f" in cluster.apply(*file, *flags, code=2).err
    assert "--allow-downgrade" in cluster.assert_refused(*file)
    assert cluster.apply(*file, "-o", "json", code=3).json["plan"]["refused"]
    assert "refused" in cluster.run("plan", *file, "-o", "markdown", code=3).text.lower()


def test_the_python_api_confirms_once_and_exports(cluster):
    path, confirmed_plans = cluster.directory / write_file(cluster, version=OLD)[1], []
    connection, decisions = olm_upgrade.Connection(cluster.kubeconfig), olm_upgrade.Target(source=SAMPLES)
    assert olm_upgrade.plan_file(path, connection, decisions=decisions).has_changes
    result = olm_upgrade.apply_file(
        path, connection, decisions=decisions, confirm=lambda plan: not confirmed_plans.append(plan)
    )
    assert (result.changed, result.olm.version, len(confirmed_plans)) == (True, OLD, 1)
    assert yaml.safe_load(olm_upgrade.export(connection, decisions=decisions).text) == {"olm": {"version": OLD}}


def test_an_export_reports_the_catalog_settings_that_it_cannot_represent(cluster):
    cluster.install(OLD)
    cluster.api.add("CatalogSource", "olm/far", spec={"sourceType": "grpc", "address": "catalog.example:50051"})
    private = {"sourceType": "grpc", "image": "registry.example/catalog:1", "secrets": ["login"]}
    cluster.api.add("CatalogSource", "olm/private", spec=private)
    exported = cluster.run("export")
    assert yaml.safe_load(exported.out)["catalogs"] == [{"name": "private", "image": private["image"]}]
    assert "olm/far is left out" in exported.err and "the secrets of CatalogSource olm/private" in exported.err
