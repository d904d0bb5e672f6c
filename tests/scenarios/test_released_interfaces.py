"""Programs that were written for a released version keep working: its JSON keys, annotations and Python examples."""

import json
import re
import sys

from harness import command, json_keys
from harness.declared_tenant import DeclaredTenant
from harness.releases import ROOT
from harness.scenario_catalog import READ_SECRETS_RULES, build_two_versions

USES_SHARED_CATALOG = False
PACKAGES = {"plain": build_two_versions(rules=READ_SECRETS_RULES), "toonew": build_two_versions(minKubeVersion="9.0.0")}


def test_the_json_of_operators_and_cluster_files_keeps_its_keys(tenant):
    def check_keys(name, *arguments, code=0):
        json_keys.assert_released_keys(f"operators {name}", tenant.run(name, *arguments, "-o", "json", code=code).json)

    declared_tenant = DeclaredTenant(tenant, PACKAGES).add_catalog()
    declared_tenant.install("plain", "1.0.0")
    tenant.wait_for_plan(plain="1.1.0")
    for name in ("list", "explain", "diff"):
        check_keys(name)
    check_keys("versions", "plain")
    file_arguments = (*declared_tenant.write_file(plain={"version": "1.1.0"}), "-o", "json")
    json_keys.assert_released_keys("plan -f", tenant.environment.run("plan", *file_arguments).json)
    check_keys("approve", "plain", "--yes")
    for name in ("pin", "unpin", "refresh", "uninstall"):
        check_keys(name, "plain", "--yes")
    json_keys.assert_released_keys("apply -f", tenant.environment.run("apply", *file_arguments, "--yes").json)
    check_keys("install", "toonew", "--version", "1.1.0", "--yes", code=3)


def test_a_rollback_that_a_released_version_began_is_finished(tenant):
    DeclaredTenant(tenant, PACKAGES).add_catalog().install("toonew", "1.0.0")
    tenant.approve_manually("toonew", "1.1.0")
    tenant.wait_until(lambda: tenant.get_csv_phases().get("toonew.v1.0.0") == "Replacing", "the upgrade to begin")
    annotations = json.loads((ROOT / "tests" / "stored" / "subscription-annotations.json").read_text())
    tenant.api.patch("Subscription", f"{tenant.namespace}/toonew", {"metadata": {"annotations": annotations}})
    tenant.run("rollback", "toonew", "--yes")
    tenant.wait_for_csvs(toonew="1.0.0")
    assert tenant.get_annotation_keys("toonew") == {"olm-upgrade/failed"}
    assert tenant.get_subscription("toonew")["spec"]["installPlanApproval"] == "Automatic"


def test_the_python_examples_of_the_manual_run(tenant):
    declared_tenant, environment = DeclaredTenant(tenant, PACKAGES).add_catalog(), tenant.environment
    declared_tenant.install("plain", "1.0.0")
    _, path = declared_tenant.write_file(plain={"version": "1.0.0", "config": {"env": [{"name": "A", "value": "1"}]}})
    values = {'"v0.46.0"': environment.version, '"cluster.yaml"': str(path), '"team"': tenant.namespace}
    outputs = []
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S):
        for placeholder, value in values.items():
            example = example.replace(placeholder, repr(value))
        process = command.start_process([example], environment.build_env_variables(), [sys.executable, "-c"])
        outputs.append(command.wait_for_exit(process).expect(0).out)
    olm_output, file_output, operators_output = outputs
    assert olm_output.endswith("healthy\n") and "package: plain" in file_output and operators_output == ""
    assert tenant.get_subscription("plain")["spec"]["config"] == {"env": [{"name": "A", "value": "1"}]}
