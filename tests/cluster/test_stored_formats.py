"""What users stored with an earlier release must keep working. The files in tests/stored are never rewritten."""

import base64
import json

import msgspec
import pytest

from harness import json_keys
from harness.cluster import CATALOG, CATALOG_OPERATOR, CSV, OLM_OPERATOR, RECORD
from harness.releases import MIDDLE, NEW, OLD, ROOT, get_main_container, get_pod_spec, load_sample
from olm_upgrade.olm_v0.installation.record_schema import StoredRecord
from olm_upgrade.olm_v0.installation.record_store import parse_record

STORED = ROOT / "tests" / "stored"


def store_record(cluster, text):
    cluster.api.add(*RECORD, data={"record.json": base64.b64encode(text.encode()).decode()})


@pytest.mark.parametrize("format_version", [1, 2])
def test_a_record_provides_its_history_its_options_and_its_rollback(cluster, format_version):
    cluster.install(MIDDLE)
    store_record(cluster, (STORED / f"record-{format_version}.json").read_text())
    assert [run["target"] for run in cluster.run("history", "-o", "json").json["runs"]] == [OLD, MIDDLE]
    assert "patch debug.yaml, image mirror unused.example=corp.example" in cluster.run("plan", NEW).out
    cluster.run("rollback", "--yes")
    assert get_main_container(cluster.api.get(*CATALOG_OPERATOR))["image"].endswith(OLD)


def test_a_newer_or_corrupted_record_is_refused_and_not_modified(cluster):
    for text, cause in ((json.dumps({"format": 3}), "written by a newer olm-upgrade"), ("{", "is not a record")):
        store_record(cluster, text)
        assert cause in cluster.assert_refused(OLD)


@pytest.mark.parametrize("format_version", [1, 2])
def test_a_saved_plan_is_applied(cluster, format_version):
    cluster.install(OLD)
    cluster.proxy.fault = lambda request: (
        {"metadata": {"uid": "stored"}} if request.path.endswith("/namespaces/kube-system") else None
    )
    assert "OLM v0.91.0 is running" in cluster.apply("--plan", STORED / f"plan-{format_version}.json").out


def test_a_plan_of_format_1_with_patches_and_a_mirror_is_applied(cluster):
    """Use a patch and a CSV with defaults and quantities whose canonical form has changed since the plan was saved."""
    directory, installed = STORED / "customised", load_sample(OLD)
    get_pod_spec(installed[CSV])["volumes"] = [{"name": "cache", "emptyDir": {"sizeLimit": "0.5Gi"}}]
    cluster.install(installed)
    cluster.proxy.fault = lambda request: (
        {"metadata": {"uid": "stored"}} if request.path.endswith("/namespaces/kube-system") else None
    )
    patches = ["--patch", directory / "sidecar" / "kustomization.yaml", "--patch", directory / "debug.yaml"]
    assert "not those that the plan was made with" in cluster.assert_refused(
        "--plan", directory / "plan-1.json", *patches[2:], *patches[:2]
    )
    cluster.apply("--plan", directory / "plan-1.json", *patches)
    assert f"corp.example/sample/olm:{MIDDLE}" in cluster.get_running_images() and cluster.api.get(*CATALOG) is None

    # The record that the old program wrote after the same run.
    store_record(cluster, (directory / "record-1.json").read_text())
    cluster.plan(MIDDLE, "--check")
    cluster.apply(NEW, "--no-wait")
    assert [container["name"] for container in get_pod_spec(cluster.api.get(*OLM_OPERATOR))["containers"]].count(
        "logs"
    ) == 1
    assert get_main_container(cluster.api.get(*CATALOG_OPERATOR))["args"].count("--debug") == 1


def test_a_record_of_format_2_is_written_again_with_the_same_content():
    document = json.loads((STORED / "record-2.json").read_text())
    stored = StoredRecord.from_record(parse_record(document, "record-2.json"))
    assert json.loads(msgspec.json.encode(stored, enc_hook=str)) == document


def test_the_json_of_olms_commands_keeps_its_keys(cluster):
    def check_keys(name, *arguments, code=0):
        json_keys.assert_released_keys(name, cluster.run(*name.split()[:1], *arguments, "-o", "json", code=code).json)

    cluster.install(OLD)
    check_keys("plan", MIDDLE)
    check_keys("apply", MIDDLE, "--yes")
    check_keys("apply (refused)", OLD, "--yes", code=3)
    check_keys("status")
    check_keys("history")
    check_keys("rollback", "--yes")
    check_keys("uninstall", "--yes")


def test_a_mirror_directory_is_read(run_cli):
    assert "sample-olm" in run_cli("render", "latest", "--source", STORED / "mirror").out
