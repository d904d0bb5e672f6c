"""`install` and `uninstall`."""

import pytest

from harness import command
from harness.api import get_object_key


def list_leftovers(tenant, package):
    kinds = (
        "Subscription",
        "ClusterServiceVersion",
        "InstallPlan",
        "Deployment",
        "Role",
        "RoleBinding",
        "ServiceAccount",
        "Service",
    )
    namespaced_keys = [get_object_key(obj) for kind in kinds for obj in tenant.list(kind) if package in str(obj)]
    roles = [get_object_key(role) for role in tenant.api.list("ClusterRole") if package in role["metadata"]["name"]]
    summary = tenant.api.read(f"/apis/operators.coreos.com/v1/operators/{package}.{tenant.namespace}")
    return [*namespaced_keys, *roles, *tenant.get_cluster_object_owners(), *([summary] if summary else [])]


def test_install_creates_what_is_missing_and_uninstall_leaves_only_crds_and_objects(tenant_factory):
    tenant = tenant_factory()
    arguments = ("install", "kept", "--version", "1.0.0", "--watch", tenant.namespace)
    assert "create Namespace" in tenant.run(*arguments, "--dry-run").out and not tenant.api.get(
        "Namespace", tenant.namespace
    )
    tenant.run(*arguments, "--yes")
    assert (tenant.get_csv_phases(), tenant.list_pins(), tenant.get_annotation_keys("kept")) == (
        {"kept.v1.0.0": "Succeeded"},
        ["Pin: kept 1.0.0"],
        set(),
    )
    assert (
        tenant.get_subscription("kept")["spec"]["installPlanApproval"] == "Automatic"
        and not tenant.list_pending_plans()
    )
    assert "Nothing to do" in tenant.run(*arguments).out

    widget = tenant.add_object("kept", "Widget", "mine", spec={"size": 1})
    preview = tenant.run("uninstall", "kept", "--dry-run").out
    assert (
        "widgets.kept.example.com stays, with 1 object" in preview
        and "delete ValidatingWebhookConfiguration" in preview
    )
    tenant.environment.proxy.requests.clear()
    tenant.run("uninstall", "kept", "--yes")
    deleted = [request.name for request in tenant.environment.proxy.writes if request.method == "DELETE"]
    assert [name for name in deleted if name not in preview and not name.startswith("olm-upgrade-")] == []
    assert list_leftovers(tenant, "kept") == [] and tenant.api.read(widget)


def test_with_delete_crds_the_objects_are_deleted_first_while_the_operator_still_runs(tenant):
    tenant.install("wiped", "1.0.0")
    widget = tenant.add_object("wiped", "Widget", "mine", finalizers=["example.com/cleanup"])
    process = command.start_process(
        tenant.build_arguments("uninstall", "wiped", "--delete-crds", "--yes"), tenant.environment.build_env_variables()
    )
    with process:
        tenant.wait_until(
            lambda: "deletionTimestamp" in tenant.api.read(widget)["metadata"], "the object to be deleted"
        )
        assert tenant.get_csv_phases() == {"wiped.v1.0.0": "Succeeded"}
        tenant.api.request("PATCH", widget, {"metadata": {"finalizers": []}}, "application/merge-patch+json")
        assert process.wait(tenant.environment.timeout) == 0, process.stderr.read()
    assert list_leftovers(tenant, "wiped") == [] and not tenant.api.get(
        "CustomResourceDefinition", "widgets.wiped.example.com"
    )


def test_an_operator_that_another_needs_is_not_uninstalled(tenant):
    tenant.run("install", "app", "--yes")
    tenant.wait_for_csvs(app="4.1.0", dep="5.1.0")
    stderr = tenant.run("uninstall", "dep", "--yes", code=3).err
    assert "app 4.1.0 needs dep" in stderr
    tenant.environment.run_in_shell(stderr.partition("Uninstall that first: ")[2])
    tenant.run("uninstall", "dep", "--yes")
    assert (tenant.get_csv_phases(), tenant.list("Subscription")) == ({}, [])


def test_what_cannot_be_installed_is_refused_with_the_nearest_choice_and_nothing_is_written(tenant):
    tenant.install("beta", "2.1.0")
    tenant.environment.proxy.requests.clear()
    for arguments, expected_message in [
        (["alhpa"], "Did you mean alpha?"),
        (["alpha", "--version", "1.1"], "Did you mean 1.1.0?"),
        (["channels", "--channel", "stable", "--version", "2.0.0"], "channel: fast"),
        (["modes"], "does not support OwnNamespace"),
        (["beta", "--version", "2.0.0"], "OLM cannot downgrade an operator"),
        (["alpha", "--watch", "*"], "serves beta too"),
    ]:
        assert expected_message in tenant.run("install", *arguments, "--yes", code=3).err
    assert tenant.environment.proxy.writes == []


@pytest.mark.exhaustive
def test_killed_at_any_write_uninstall_finishes_when_it_is_repeated(tenant_factory):
    for write_index in range(30):
        tenant = tenant_factory().create()
        tenant.install("hooked", "1.0.0")
        tenant.run("pin", "hooked", "--yes")
        was_killed = tenant.kill_at_write(write_index, True, "uninstall", "hooked", "--yes")
        tenant.run("uninstall", "hooked", "--yes")
        tenant.wait_until(
            lambda tenant=tenant: list_leftovers(tenant, "hooked") == [], "the remaining objects to be deleted"
        )
        if not was_killed:
            break
    assert write_index >= 6
