"""The checks of a bundle refuse what would fail or lose data, and nothing else."""

import base64
import gzip
import json

from harness.api import build_object
from harness.bundles import MISSING_IMAGE
from harness.operator_conditions import set_upgradeable
from harness.scenario_catalog import SIZE_PROPERTY, build_two_versions

SMALL_LIMIT = {"container": {"resources": {"limits": {"memory": "64Mi"}}}}
LATE_REFERENCES = {
    "webhook": True,
    "container": {"volumeMounts": [{"name": "webhook-cert", "mountPath": "/certs"}], "unknownField": 1},
    "pod": {"priorityClassName": "late-priority", "securityContext": {"readOnlyRootFilesystem": True}},
}
PACKAGES = {
    "unwritable": build_two_versions(),
    "converter": build_two_versions(
        {"crds": {"Widget": {"v1": SIZE_PROPERTY, "v2": SIZE_PROPERTY}}},
        crds={"Widget": {"v1": SIZE_PROPERTY, "v2": SIZE_PROPERTY}},
    ),
    "late": build_two_versions(**LATE_REFERENCES),
    "unknown-field": build_two_versions(image=MISSING_IMAGE, pod={"securityContext": {"readOnlyRootFilesystem": True}}),
    "edited": build_two_versions(SMALL_LIMIT, **SMALL_LIMIT),
    "planless": build_two_versions(SMALL_LIMIT, **SMALL_LIMIT),
    "configured": build_two_versions(),
    "busy": build_two_versions(),
    "migrator": build_two_versions(
        {"crds": {"Widget": {"v1": SIZE_PROPERTY, "v2": SIZE_PROPERTY}}}, crds={"Widget": {"v2": SIZE_PROPERTY}}
    ),
}


def install_first_version(tenant, package):
    """Install 1.0.0 from a catalog in the tenant's namespace, and wait until OLM offers 1.1.0."""
    catalog = f"{tenant.namespace}/own"
    tenant.environment.add_catalog(catalog, {package: PACKAGES[package]})
    tenant.install(package, "1.0.0", catalog=catalog)
    tenant.wait_for_plan(**{package: "1.1.0"})


def get_review(tenant, package, code=0, command=("diff",), **variables):
    (review,) = tenant.run(*command, package, "-o", "json", code=code, **variables).json["upgrades"]
    return review


def list_checks(review):
    return [blocker["check"] for blocker in review["blockers"]]


def add_manifests(tenant, *manifests):
    """Add `manifests` to the unpacked bundle of the pending plan."""
    (plan,) = tenant.list_pending_plans()
    reference = json.loads(plan["status"]["plan"][0]["resource"]["manifest"])
    files = {
        f"extra-{index}.yaml": base64.b64encode(base64.b64encode(gzip.compress(json.dumps(obj).encode()))).decode()
        for index, obj in enumerate(manifests)
    }
    tenant.api.patch("ConfigMap", f"{reference['namespace']}/{reference['name']}", {"binaryData": files})


def build_manifest(api_version, kind, name, **fields):
    return build_object(kind, name, **fields) | {"apiVersion": api_version}


def edit_container(tenant, package, **fields):
    def update_container(csv):
        csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]["containers"][0].update(fields)

    tenant.api.edit("ClusterServiceVersion", f"{tenant.namespace}/{package}.v1.0.0", update_container)


def run_remediation_command(tenant, blocker):
    tenant.environment.run_in_shell(f"cd {tenant.environment.directory} && {blocker['cure'].splitlines()[-1]}")


def test_an_operator_that_is_not_upgradeable_is_not_replaced(tenant):
    install_first_version(tenant, "busy")
    set_upgradeable(tenant, "busy.v1.0.0", False, "reindexing")
    for command in (("diff",), ("approve", "--yes")):
        review = get_review(tenant, "busy", 3, command)
        assert list_checks(review) == ["upgradeable"] and "reindexing" in review["blockers"][0]["message"]
    assert tenant.get_csv_phases() == {"busy.v1.0.0": "Succeeded"}

    tenant.approve_manually("busy", "1.1.0")
    tenant.wait_until(
        lambda: "OperatorConditionNotUpgradeable" in str(tenant.list("ClusterServiceVersion")), "the block"
    )
    set_upgradeable(tenant, "busy.v1.0.0", True)
    tenant.wait_for_csvs(busy="1.1.0")


def test_a_dropped_stored_version_is_migrated_if_the_storage_version_remains(tenant):
    crd_name = "widgets.migrator.example.com"
    install_first_version(tenant, "migrator")
    tenant.add_object("migrator", "Widget", "old", spec={"size": 1})
    tenant.api.patch("CustomResourceDefinition", crd_name, {"status": {"storedVersions": ["v1", "v2"]}}, "/status")
    review = get_review(tenant, "migrator")
    assert (review["migrations"], review["notChecked"]) == ([crd_name], [])


def test_manifests_that_olm_cannot_write_are_refused_and_all_others_pass(tenant):
    def build_binding(role_name):
        return build_object(
            "RoleBinding", f"{tenant.namespace}/reader", roleRef={"kind": "ClusterRole", "name": role_name}
        )

    install_first_version(tenant, "unwritable")
    tenant.api.apply(build_binding("view"))
    tenant.api.add("Service", f"{tenant.namespace}/metrics", spec={"ports": [{"port": 80}]})
    writable = [
        build_manifest("rbac.authorization.k8s.io/v1beta1", "ClusterRole", "typed-by-olm", unknownField=1),
        build_object("Service", "placeholder/metrics", spec={"ports": [{"port": 8443}]}),
    ]
    add_manifests(tenant, *writable, build_binding("edit"))
    (blocker,) = get_review(tenant, "unwritable", 3, ("approve", "--yes"))["blockers"]
    assert (blocker["check"], tenant.get_csv_phases()) == ("manifests", {"unwritable.v1.0.0": "Succeeded"})
    run_remediation_command(tenant, blocker)
    assert get_review(tenant, "unwritable")["notChecked"] == []

    unwritable = [
        build_manifest("monitoring.coreos.com/v1", "ServiceMonitor", "metrics"),
        build_manifest("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "olds.example.com"),
        build_manifest("batch/v1", "Job", "unsupported"),
        build_object("ConfigMap", "invalid", data={"no spaces": "in keys"}),
    ]
    add_manifests(tenant, *unwritable)
    assert list_checks(get_review(tenant, "unwritable", 3)) == ["manifests"] * len(unwritable)


def test_an_unreachable_conversion_webhook_is_refused(tenant):
    install_first_version(tenant, "converter")
    tenant.add_object("converter", "Widget", "stored", version="v2", spec={"size": 1})
    service = {"namespace": tenant.namespace, "name": "absent"}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}}
    patch = {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
    tenant.api.patch("CustomResourceDefinition", "widgets.converter.example.com", patch)
    assert list_checks(get_review(tenant, "converter", 3)) == ["manifests"]
    reset = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
    tenant.api.patch("CustomResourceDefinition", "widgets.converter.example.com", reset)


def test_a_pod_may_depend_on_what_olm_adds_or_drops(tenant):
    install_first_version(tenant, "late")
    assert list_checks(get_review(tenant, "late", 3)) == ["pods"]
    add_manifests(tenant, build_manifest("scheduling.k8s.io/v1", "PriorityClass", "late-priority", value=10))
    assert get_review(tenant, "late")["notChecked"] == []


def test_the_image_probe_ignores_unknown_fields(tenant):
    install_first_version(tenant, "unknown-field")
    assert list_checks(get_review(tenant, "unknown-field", 3, ("approve", "--yes"))) == ["image"]


def test_edits_to_the_csv_stop_the_upgrade_until_the_printed_config_preserves_them(tenant):
    install_first_version(tenant, "edited")
    config_variable, csv_variable = (
        {"name": "OLD", "value": "hunter2 'old'"},
        {"name": "NEW", "value": 'hunter2 "$new"'},
    )
    tenant.edit_subscription("edited", config={"env": [config_variable]})
    resources = {"limits": {"memory": "2Gi"}}
    edit_container(tenant, "edited", resources=resources, env=[{"name": "VERSION", "value": "1.0.0"}, csv_variable])
    review = get_review(tenant, "edited", 3, ("approve", "--yes"))
    assert list_checks(review) == ["local-changes"] and "hunter2" not in str(review)
    assert "2Gi -> 64Mi" in str(review["changes"])

    run_remediation_command(tenant, review["blockers"][0])
    expected_config = {"env": [config_variable, csv_variable], "resources": resources}
    assert tenant.get_subscription("edited")["spec"]["config"] == expected_config
    get_review(tenant, "edited")

    edit_container(tenant, "edited", workingDir="/tmp")
    (blocker,) = get_review(tenant, "edited", 3)["blockers"]
    assert "workingDir" in blocker["message"]
    tenant.run("approve", "edited", "--yes", "--skip-check", "local-changes")


def test_keys_that_were_edited_with_kubectl_stop_an_upgrade_that_would_overwrite_them(tenant):
    install_first_version(tenant, "configured")
    config_map_path, secret_path = f"{tenant.namespace}/settings", f"{tenant.namespace}/login"
    tenant.api.apply(build_object("ConfigMap", config_map_path, data={"state": "a"}), manager="operator")
    tenant.api.apply(build_object("ConfigMap", config_map_path, data={"same": "1"}), manager="kubectl-edit")
    tenant.api.apply(build_object("Secret", secret_path, stringData={"user": "admin"}), manager="kubectl")
    add_manifests(
        tenant,
        build_object("ConfigMap", "settings", data={"same": "1", "state": "b", "level": "info"}),
        build_object("Secret", "login", stringData={"user": "admin"}),
    )
    get_review(tenant, "configured")

    edited_data = {"same": "1", "level": "debug", "added": "x"}
    tenant.api.apply(build_object("ConfigMap", config_map_path, data=edited_data), manager="kubectl-edit")
    tenant.api.apply(build_object("Secret", secret_path, stringData={"user": "hunter2"}), manager="kubectl")
    review = get_review(tenant, "configured", 3, ("approve", "--yes"))
    assert [blocker["message"].rpartition(": ")[2] for blocker in review["blockers"]] == ["added, level", "user"]
    assert list_checks(review) == ["local-changes"] * 2 and "hunter2" not in str(review)


def test_without_the_original_bundle_the_field_managers_show_an_edit(tenant):
    install_first_version(tenant, "planless")
    for plan in tenant.list("InstallPlan"):
        if plan["spec"]["approved"]:
            tenant.api.delete("InstallPlan", f"{tenant.namespace}/{plan['metadata']['name']}")
    assert get_review(tenant, "planless")["notChecked"] == []
    edit_container(tenant, "planless", resources={"limits": {"memory": "2Gi"}})
    review = get_review(tenant, "planless", 3)
    assert list_checks(review) == ["local-changes"] and review["notChecked"]
