"""A cluster file's config reaches the operator as written, and malformed cluster data does not stop a report."""

import json

import yaml

from harness.bundles import format_csv_name

CONFIG = {
    "resources": {"limits": {"cpu": 0.5}},
    "env": [{"name": "EMPTY", "value": ""}],
    "volumes": [{"name": "scratch", "emptyDir": {}}],
    "affinity": {},
}


def test_a_config_converges_with_its_empty_values(environment, tenant):
    def run_with_config(config, *arguments, code=0):
        entry = {"package": "alpha", "namespace": tenant.namespace, "version": "1.0.0", "config": config}
        (environment.directory / "config.yaml").write_text(yaml.safe_dump({"operators": [entry]}))
        environment.run(*arguments, "--file", environment.directory / "config.yaml", code=code)

    run_with_config({"resources": {"limit": {"cpu": 1}}}, "apply", "--yes", code=3)
    assert tenant.list("Subscription") == []

    run_with_config(CONFIG, "apply", "--yes")
    live_config = tenant.get_subscription("alpha")["spec"]["config"]
    assert (live_config["resources"], live_config["affinity"]) == ({"limits": {"cpu": "500m"}}, {})
    run_with_config(CONFIG, "plan", "--check")
    run_with_config(CONFIG | {"nodeSelector": {"node-role.kubernetes.io/infra": ""}}, "plan", "--check", code=4)
    exported = environment.run("export", "-o", "json").json["file"]["operators"]
    assert [entry["config"] for entry in exported if entry["namespace"] == tenant.namespace] == [live_config]

    annotations = {"operatorframework.io/properties": json.dumps({"properties": 5})}
    csv_path = f"{tenant.namespace}/{format_csv_name('alpha', '1.0.0')}"
    environment.api.patch("ClusterServiceVersion", csv_path, {"metadata": {"annotations": annotations}})
    rows = environment.run("operators", "list", "-A", "-o", "json").json["operators"]
    assert [row["installed"] for row in rows if row["namespace"] == tenant.namespace] == ["1.0.0"]
