"""The diff of an operator upgrade, and the checks that block its approval."""

import pytest


def assert_approval_refused(tenant, package, check):
    """Assert that `approve` exits 3, names `check` and leaves the plan pending. Return the error message."""
    plan = tenant.wait_for_plan(**{package: "1.1.0"})
    output = tenant.run("approve", package, "--yes", "-o", "json", code=3).json
    assert [blocker["check"] for upgrade in output["upgrades"] for blocker in upgrade["blockers"]] == [check]
    assert plan["metadata"]["uid"] in [pending_plan["metadata"]["uid"] for pending_plan in tenant.list_pending_plans()]
    assert tenant.get_csv_phases() == {f"{package}.v1.0.0": "Succeeded"} and output["error"]["hint"]
    return output["error"]["message"]


def test_diff_shows_permissions_crds_and_webhooks_and_approve_shows_a_dangerous_later_step(tenant):
    tenant.install("grabby", "1.0.0")
    tenant.wait_for_plan(grabby="1.1.0")
    tenant.environment.proxy.requests.clear()
    text = tenant.run("diff", "grabby").out
    assert "! rights: gains cluster-wide: get, list on secrets [Secrets]" in text
    assert "- rights: cluster-wide: get on configmaps" in text
    assert "widgets.grabby.example.com: 1 field added" in text and "+ webhooks: ValidatingAdmission guard" in text
    assert tenant.run("diff", "-o", "markdown").out.startswith(
        "### olm-upgrade operators diff\n\n```diff\ngrabby 1.0.0"
    )
    assert tenant.environment.proxy.writes == []
    assert tenant.get_row("grabby")["deprecations"] == ["grabby.v1.0.0 is deprecated: 1.0.0 has a leak"]
    result = tenant.run("approve", "grabby=1.2.0", "--yes")
    assert "on secrets [Secrets]" in result.out and "* on everything [wildcard]" in result.out


@pytest.mark.parametrize(
    ("package", "check", "expected_message"),
    [
        ("modes", "install-mode", "does not support OwnNamespace"),
        ("floor", "kubernetes-version", "needs Kubernetes 9.0.0"),
        ("dropper", "stored-version", "drops v1 from widgets.dropper.example.com"),
        ("noimage", "image", "cannot pull quay.io/lab/operator:missing"),
    ],
)
def test_a_version_that_cannot_run_is_refused(tenant, package, check, expected_message):
    tenant.install(package, "1.0.0")
    assert expected_message in assert_approval_refused(tenant, package, check)
    assert tenant.list("Pod", "olm-upgrade/probe") == []


def test_an_object_that_the_new_schema_refuses_stops_the_upgrade_until_it_is_corrected(tenant):
    tenant.install("stricter", "1.0.0")
    tenant.add_object("stricter", "Widget", "big", spec={"size": 9})
    assert f"Widget {tenant.namespace}/big (spec.size breaks the rule maximum: 5)" in assert_approval_refused(
        tenant, "stricter", "stored-data"
    )
    tenant.add_object("stricter", "Widget", "big", spec={"size": 4})
    tenant.run("approve", "stricter", "--yes")


def test_a_value_that_would_be_pruned_stops_the_upgrade_unless_its_loss_is_accepted(tenant):
    tenant.install("pruner", "1.0.0")
    tenant.add_object("pruner", "Widget", "used", spec={"size": 1})
    assert "drops fields that are in use" in assert_approval_refused(tenant, "pruner", "stored-data")
    tenant.run("diff", "pruner", code=3)
    tenant.run("approve", "pruner", "--yes", "--skip-check", "stored-data")


def test_pods_that_would_be_refused_stop_the_upgrade(tenant_factory):
    tenant = tenant_factory().create(**{"pod-security.kubernetes.io/enforce": "baseline"})
    tenant.install("hostly", "1.0.0")
    assert "violates PodSecurity" in assert_approval_refused(tenant, "hostly", "pods")


def test_an_api_that_another_operator_group_owns_stops_an_install(tenant, tenant_factory):
    tenant.install("owner", "1.0.0")
    other_tenant = tenant_factory()
    output = other_tenant.run("install", "owner", "--watch", tenant.namespace, "--yes", code=3).err
    assert f"as does an operator under OperatorGroup {tenant.namespace}/own" in output
    assert (other_tenant.get_csv_phases(), other_tenant.list("Subscription"), other_tenant.list_pending_plans()) == (
        {},
        [],
        [],
    )


def test_a_version_that_already_watches_the_namespace_from_another_is_not_approved(tenant, tenant_factory):
    source_tenant = tenant_factory().create()
    tenant.api.patch(
        "OperatorGroup", f"{source_tenant.namespace}/own", {"spec": {"targetNamespaces": [tenant.namespace]}}
    )
    source_tenant.install("alpha", "1.0.0")
    if not tenant.environment.is_real:
        (csv,) = source_tenant.list("ClusterServiceVersion")
        copied = {"olm.copiedFrom": source_tenant.namespace}
        tenant.api.add("ClusterServiceVersion", f"{tenant.namespace}/alpha.v1.0.0", labels=copied, spec=csv["spec"])
    tenant.wait_until(lambda: tenant.list("ClusterServiceVersion", "olm.copiedFrom"), "OLM to copy the CSV")
    tenant.subscribe("alpha", "1.0.0")
    tenant.wait_for_plan(alpha="1.0.0")
    output = tenant.run("approve", "alpha=1.0.0", "--yes", code=3).text
    assert f"alpha 1.0.0 already runs in {source_tenant.namespace}" in output and len(tenant.list_pending_plans()) == 1


def test_a_changed_selector_is_announced_and_the_deployment_is_recreated(tenant):
    tenant.install("selector", "1.0.0")
    result = tenant.run("approve", "selector", "--yes")
    assert "selector is recreated, since its selector changes" in result.out and len(result.err.splitlines()) < 20
    assert (tenant.get_csv_phases(), list(tenant.get_pod_versions("selector").values())) == (
        {"selector.v1.1.0": "Succeeded"},
        ["1.1.0"],
    )


def test_the_shipped_role_is_enough_and_what_it_cannot_read_is_named(tenant):
    tenant.install("noimage", "1.0.0")
    tenant.wait_for_plan(noimage="1.1.0")
    team_variables = tenant.impersonate_role_user()
    assert "not checked: all that noimage 1.1.0 changes" in tenant.run("diff", "noimage", **team_variables).out
    assert "Rolled back: noimage 1.0.0" in tenant.run("approve", "noimage", "--yes", code=1, **team_variables).err
    tenant.wait_for_csvs(noimage="1.0.0")
