"""A refused or failed run preserves the working state: catalogs, channels, ServiceAccounts and running operators."""

import json

import pytest

import olm_upgrade
from harness import command
from harness.api import get_object_key
from harness.bundles import IDLE_IMAGE, MISSING_IMAGE, SHORT_LIVED_COMMAND
from harness.declared_tenant import DeclaredTenant
from harness.operator_conditions import install_condition_crd, set_upgradeable
from harness.scenario_catalog import SIZE_PROPERTY, WIDGET_CRDS, build_two_versions

WIDER_WIDGET = {"Widget": {"v1": SIZE_PROPERTY | {"colour": {"type": "string"}}}}
USES_SHARED_CATALOG = False
PACKAGES = {
    "plain": ["1.0.0", "1.1.0", "1.2.0"],
    "unpullable": {"stable": ["1.0.0"], "fast": [*build_two_versions(image=MISSING_IMAGE), "1.2.0"]},
    "stillborn": [{"version": "1.0.0", "image": MISSING_IMAGE}],
    "exiting": build_two_versions(command=SHORT_LIVED_COMMAND),
    "widening": [*build_two_versions({"crds": WIDGET_CRDS}, crds=WIDER_WIDGET, command=SHORT_LIVED_COMMAND)],
    "stuck": [
        *build_two_versions({"crds": WIDGET_CRDS}, crds=WIDER_WIDGET, command=SHORT_LIVED_COMMAND),
        {"version": "1.2.0", "crds": WIDER_WIDGET},
    ],
    "island": {"stable": ["1.0.0"], "other": [{"version": "2.0.0"}, "3.0.0"]},
}
MISTYPED_IMAGE = "quay.io/lab/catalog:missing"


@pytest.fixture
def declared_tenant(tenant):
    return DeclaredTenant(tenant, PACKAGES).add_catalog()


def test_a_catalog_image_that_cannot_be_pulled_is_refused_and_one_that_does_not_serve_is_undone(declared_tenant):
    environment = declared_tenant.environment
    environment.proxy.requests.clear()
    result = declared_tenant.apply("-o", "json", image=MISTYPED_IMAGE, code=3).json
    assert not result["changed"] and all(write.is_internal_write for write in environment.proxy.writes)

    declared_tenant.apply(image=environment.publish_crashing_catalog(), code=1)
    assert declared_tenant.get_catalog_image() == declared_tenant.image and not declared_tenant.tenant.list_leftovers()
    environment.run("plan", *declared_tenant.write_file(), "--check")


def test_a_declared_catalog_that_does_not_serve_fails_the_check_and_the_run(declared_tenant):
    tenant = declared_tenant.tenant
    tenant.api.patch("CatalogSource", declared_tenant.catalog, {"spec": {"image": MISTYPED_IMAGE}})
    tenant.wait_until(lambda: "READY" not in str(tenant.list("CatalogSource")[0]["status"]), "the catalog to fail")
    declared_tenant.environment.run("plan", *declared_tenant.write_file(MISTYPED_IMAGE), "--check", code=4)
    declared_tenant.apply(image=MISTYPED_IMAGE, code=1)
    assert declared_tenant.get_catalog_image() == MISTYPED_IMAGE  # The admin wrote that, so there is nothing to undo.


def test_an_operator_that_follows_its_channel_fails_the_check_if_its_catalog_is_gone(declared_tenant):
    tenant = declared_tenant.tenant
    declared_tenant.apply(plain={})
    tenant.edit_subscription("plain", source="deleted")
    plan = tenant.environment.run("plan", *declared_tenant.write_file(plain={}), "--check", "-o", "json", code=3).json
    assert [problem for problem in plan["operators"]["problems"] if "deleted" in problem["message"]]
    declared_tenant.apply(plain={"catalog": declared_tenant.catalog})
    tenant.environment.run("plan", *declared_tenant.write_file(plain={}), "--check")


@pytest.mark.parametrize("annotation", ["operatorframework.io/managed-by", "argocd.argoproj.io/tracking-id"])
def test_a_catalog_that_another_controller_reverts_is_not_edited(declared_tenant, annotation):
    declared_tenant.tenant.api.patch(
        "CatalogSource", declared_tenant.catalog, {"metadata": {"annotations": {annotation: "other"}}}
    )
    declared_tenant.apply(image=IDLE_IMAGE, code=3)
    assert declared_tenant.get_catalog_image() == declared_tenant.image


def test_a_denied_catalog_write_is_a_failure_of_the_file(tenant):
    declared_tenant = DeclaredTenant(tenant, PACKAGES)
    denial = 403, "admission webhook denied the request"
    tenant.environment.proxy.fault = lambda request: (
        denial if request.is_write and "/catalogsources" in request.path else None
    )
    try:
        result = declared_tenant.apply("-o", "json", plain={}, code=1).json
    finally:
        tenant.environment.proxy.fault = lambda request: None
    assert [error["where"] for error in result["operators"]["errors"]] == ["catalogs"]
    assert not (result["changed"] or tenant.list("Subscription") or tenant.list_leftovers())


def test_a_refused_channel_switch_is_undone_and_a_reinstall_needs_its_flag(declared_tenant):
    tenant = declared_tenant.tenant
    declared_tenant.install("unpullable", "1.0.0")
    pods = tenant.get_pod_versions("unpullable")
    for version in ("1.1.0", "1.2.0"):
        assert not declared_tenant.apply("-o", "json", unpullable={"channel": "fast", "version": version}, code=3).json[
            "changed"
        ]
        assert tenant.get_subscription("unpullable")["spec"]["channel"] == "stable"
        assert tenant.get_pod_versions("unpullable") == pods and not (
            tenant.list_leftovers() or tenant.list_pending_plans()
        )
    declared_tenant.apply("--allow-reinstall", unpullable={"channel": "fast", "version": "1.2.0"})
    assert tenant.get_csv_phases() == {"unpullable.v1.2.0": "Succeeded"} and not tenant.list_leftovers()


def test_a_switch_to_a_channel_with_no_path_ends_on_the_resolvers_answer_and_is_undone(declared_tenant):
    declared_tenant.install("island", "1.0.0")
    error = declared_tenant.apply("-o", "json", island={"channel": "other", "version": "3.0.0"}, code=1).json["error"]
    assert "timed out" not in error["message"]
    assert declared_tenant.tenant.get_subscription("island")["spec"]["channel"] == "stable"
    assert not declared_tenant.tenant.list_leftovers()


def test_a_refused_install_leaves_no_namespace_unless_it_has_objects_of_the_user(tenant_factory, environment):
    environment.add_catalog("olm/refused", {"stillborn": PACKAGES["stillborn"]})
    empty, used = tenant_factory(), tenant_factory()
    try:
        empty.run("install", "stillborn", "--catalog=refused", "--yes", code=3)
        namespace = environment.api.get("Namespace", empty.namespace)
        assert namespace is None or "deletionTimestamp" in namespace["metadata"]

        arguments = used.build_arguments("install", "stillborn", "--catalog=refused", "--yes")
        assert environment.proxy.kill_at_write(
            lambda request: "/subscriptions" in request.path, True, lambda: environment.start(*arguments)
        )
        environment.api.add("ConfigMap", f"{used.namespace}/mine")
        used.expire_lease()
        command.wait_for_exit(environment.start(*arguments))
        assert environment.api.get("ConfigMap", f"{used.namespace}/mine")
        assert not (used.list("OperatorGroup") or used.list("Subscription") or used.list_leftovers())
    finally:
        environment.api.delete("CatalogSource", "olm/refused")


def test_additions_to_a_service_account_survive_an_upgrade_and_a_rollback(declared_tenant):
    tenant, secrets = declared_tenant.tenant, [{"name": "corp-login"}]
    declared_tenant.install("exiting", "1.0.0")
    path = f"{tenant.namespace}/exiting"
    additions = {"imagePullSecrets": secrets, "automountServiceAccountToken": False}
    tenant.api.patch("ServiceAccount", path, {"metadata": {"labels": {"team": "db"}}, **additions})
    assert tenant.run("approve", "exiting", "--yes", "-o", "json", code=1).json["rolledBack"] == ["exiting"]
    account = tenant.api.get("ServiceAccount", path)
    assert additions.items() <= account.items() and account["metadata"]["labels"]["team"] == "db"
    pods = [pod for pod in tenant.list("Pod", "app=exiting") if "deletionTimestamp" not in pod["metadata"]]
    assert [pod["spec"]["imagePullSecrets"] for pod in pods] == [secrets] and not tenant.list_leftovers()


def test_upgradeable_false_is_refused_under_a_pin_and_awaited_in_mid_run(declared_tenant):
    tenant, environment = declared_tenant.tenant, declared_tenant.environment
    install_condition_crd(tenant.api)
    declared_tenant.apply(plain={"version": "1.0.0"})
    set_upgradeable(tenant, "plain.v1.0.0", False)
    environment.proxy.requests.clear()
    declared_tenant.apply(plain={"version": "1.2.0"}, code=3)
    tenant.run("pin", "plain", "1.2.0", "--yes", code=3)
    assert not environment.proxy.writes

    def block_at_approval(request):
        if request.is_write and b'"approved"' in request.body:
            set_upgradeable(tenant, "plain.v1.0.0", False)

    set_upgradeable(tenant, "plain.v1.0.0", True)
    environment.proxy.fault = block_at_approval
    try:
        declared_tenant.apply(f"--timeout={90 if environment.is_real else 15}s", plain={"version": "1.2.0"}, code=1)
    finally:
        environment.proxy.fault = lambda request: None
    assert "olm-upgrade/failed" not in tenant.get_annotation_keys("plain") and set(
        tenant.get_pod_versions("plain").values()
    ) == {"1.0.0"}
    set_upgradeable(tenant, "plain.v1.0.0", True)
    declared_tenant.apply(plain={"version": "1.2.0"})
    assert tenant.get_csv_phases() == {"plain.v1.2.0": "Succeeded"} and not tenant.list_leftovers()


def add_object_at_write(tenant, package, matches_write):
    """Store a field that only the new schema has, just before the write that `matches_write` selects."""

    def add_object(request):
        if matches_write(request) and f"{package}.v1.1.0" in tenant.get_csv_phases():
            tenant.add_object(package, "Widget", "mine", spec={"colour": "red"})

    tenant.environment.proxy.fault = add_object


def test_a_rollback_whose_old_bundle_is_missing_is_refused_before_it_deletes_the_csv(declared_tenant):
    tenant = declared_tenant.tenant
    declared_tenant.install("widening", "1.0.0")
    tenant.wait_for_plan(widening="1.1.0")
    for plan in tenant.list("InstallPlan"):
        if plan["status"]["phase"] == "Complete":
            tenant.api.delete(*get_object_key(plan))
    add_object_at_write(tenant, "widening", lambda request: request.path.endswith("/log"))
    try:
        result = tenant.run("approve", "widening", "--yes", "-o", "json", code=1).json
    finally:
        tenant.environment.proxy.fault = lambda request: None
    assert result["rolledBack"] == [] and list(tenant.get_csv_phases()) == ["widening.v1.1.0"]


def test_a_rollback_that_has_left_no_csv_can_be_abandoned_for_a_later_version(declared_tenant):
    tenant = declared_tenant.tenant
    declared_tenant.install("stuck", "1.0.0")
    add_object_at_write(tenant, "stuck", lambda request: request.is_write and b"olm-upgrade/swap" in request.body)
    try:
        tenant.run("approve", "stuck", "--yes", code=1)
    finally:
        tenant.environment.proxy.fault = lambda request: None
    assert tenant.get_csv_phases() == {}
    assert (
        "--allow-reinstall"
        in command.wait_for_exit(tenant.environment.start(*tenant.build_arguments("rollback", "stuck", "--yes"))).err
    )
    tenant.run("approve", "stuck=1.2.0", "--yes", "--allow-reinstall")
    path = f"/apis/stuck.example.com/v1/namespaces/{tenant.namespace}/widgets/mine"
    assert tenant.get_csv_phases() == {"stuck.v1.2.0": "Succeeded"} and tenant.api.read(path)["spec"] == {
        "colour": "red"
    }
    assert not tenant.list_leftovers()


def test_plans_that_differ_only_in_a_value_are_not_the_same(declared_tenant):
    connection = olm_upgrade.Connection(declared_tenant.environment.write_client_kubeconfig("api"))

    def plan_level(value):
        _, path = declared_tenant.write_file(plain={"config": {"env": [{"name": "LEVEL", "value": value}]}})
        return olm_upgrade.plan_file(path, connection)

    assert plan_level("debug").does_the_same_as(plan_level("debug"))
    assert not plan_level("debug").does_the_same_as(plan_level("info"))


def test_a_catalog_that_is_declared_with_and_without_its_namespace_is_refused(environment):
    catalogs = [{"name": "corp", "image": IDLE_IMAGE}, {"name": "corp", "namespace": "olm", "image": IDLE_IMAGE}]
    (environment.directory / "twice.yaml").write_text(json.dumps({"catalogs": catalogs}))
    assert len(environment.run("plan", "-f", "twice.yaml", "-o", "json", code=3).json["operators"]["problems"]) == 1
