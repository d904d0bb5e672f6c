"""A cluster file with no `olm:`, applied to operators that are already installed."""

import json

import pytest

import olm_upgrade


def write_cluster_file(environment, *entries):
    operators = [{"namespace": tenant.namespace, "package": package, **fields} for tenant, package, fields in entries]
    (environment.directory / "operators.yaml").write_text(json.dumps({"operators": operators}))
    return "-f", "operators.yaml"


def get_approval_modes(tenant):
    return {
        subscription["spec"]["name"]: subscription["spec"]["installPlanApproval"]
        for subscription in tenant.list("Subscription")
    }


def test_with_only_the_operators_role_manual_subscriptions_are_adopted_and_switched(tenant):
    environment = tenant.environment
    tenant.install_together(alpha="1.0.0", channels="1.0.0")
    team_variables = tenant.impersonate_role_user(in_catalog_namespace=True)
    file = write_cluster_file(environment, (tenant, "alpha", {"version": "1.0.0"}))
    tenant.wait_until(
        lambda: "still starting" not in environment.run("plan", *file, **team_variables).out,
        "the stability period of alpha to end",
    )
    environment.run("plan", *file, "--check", **team_variables)

    pods_before = tenant.get_pod_versions("alpha")
    file = write_cluster_file(
        environment, (tenant, "alpha", {"version": "1.0.0"}), (tenant, "channels", {"channel": "fast"})
    )
    assert (
        "switch channels from channel stable to fast" in environment.run("apply", *file, "--yes", **team_variables).out
    )
    tenant.wait_for_csvs(alpha="1.0.0", channels="2.0.0")
    assert (
        get_approval_modes(tenant) == {"alpha": "Automatic", "channels": "Automatic"}
        and not tenant.list_pending_plans()
    )
    assert (tenant.list_pins(), tenant.get_pod_versions("alpha")) == (["Pin: alpha 1.0.0"], pods_before)
    environment.run("plan", *file, "--check", **team_variables)


def test_a_failure_in_one_namespace_is_undone_and_does_not_stop_another(tenant_factory):
    healthy, refused, crashing = (tenant_factory().create() for _ in range(3))
    environment = healthy.environment

    def write_versions(version):
        pairs = (healthy, "alpha"), (refused, "floor"), (crashing, "quitter")
        return write_cluster_file(environment, *((tenant, package, {"version": version}) for tenant, package in pairs))

    environment.run("apply", *write_versions("1.0.0"), "--yes")
    assert "needs Kubernetes 9.0.0" in environment.run("apply", *write_versions("1.1.0"), "--yes", code=3).text
    both = write_cluster_file(
        environment, (healthy, "alpha", {"version": "1.1.0"}), (crashing, "quitter", {"version": "1.1.0"})
    )
    assert "Rolled back: quitter 1.0.0" in environment.run("apply", *both, "--yes", code=1).err
    healthy.wait_for_csvs(alpha="1.1.0")
    crashing.wait_for_csvs(quitter="1.0.0")
    assert (crashing.list_pins(), get_approval_modes(crashing), crashing.list_pending_plans()) == (
        ["Pin: quitter 1.0.0"],
        {"quitter": "Automatic"},
        [],
    )
    assert "cannot downgrade an operator" in environment.run("apply", *write_versions("1.0.0"), "--yes", code=3).text


def test_a_new_config_is_verified_and_a_failing_one_is_undone_with_the_version_kept(tenant):
    def apply(config, code=0):
        file = write_cluster_file(tenant.environment, (tenant, "alpha", {"version": "1.1.0", "config": config}))
        return tenant.environment.run("apply", *file, "--yes", code=code)

    def list_log_levels():
        pods = [pod for pod in tenant.list("Pod", "app=alpha") if "deletionTimestamp" not in pod["metadata"]]
        return [[v["value"] for v in pod["spec"]["containers"][0]["env"] if v["name"] == "LEVEL"] for pod in pods]

    tenant.install("alpha", "1.0.0")
    working = {"env": [{"name": "LEVEL", "value": "debug"}]}
    apply(working)
    assert list_log_levels() == [["debug"]]
    output = apply({"envFrom": [{"secretRef": {"name": "absent"}}]}, code=1).err
    assert 'secret "absent" not found' in output and "Rolled back: alpha runs again with its old config" in output
    config = tenant.get_subscription("alpha")["spec"]["config"]
    assert (config["env"], config.get("envFrom"), list_log_levels()) == (working["env"], None, [["debug"]])
    assert tenant.get_csv_phases() == {"alpha.v1.1.0": "Succeeded"}
    apply({})
    assert list_log_levels() == [[]]


def apply_watch(tenant, package, watch, *flags, code=0):
    file = write_cluster_file(tenant.environment, (tenant, package, {"version": "1.0.0", "watch": watch}))
    return tenant.environment.run("apply", *file, "--yes", *flags, code=code)


def list_pod_target_namespaces(tenant):
    pods = [pod for pod in tenant.list("Pod", "app") if "deletionTimestamp" not in pod["metadata"]]
    return [pod["metadata"]["annotations"]["olm.targetNamespaces"] for pod in pods]


def test_a_new_watch_is_verified_and_one_that_shares_an_api_with_another_group_is_refused(tenant, tenant_factory):
    other_tenant, empty = tenant_factory().create(), tenant_factory().create()
    tenant.install("twin", "1.0.0")
    other_tenant.install("twin", "1.0.0")
    assert "which restarts twin" in apply_watch(tenant, "twin", [empty.namespace]).out
    assert list_pod_target_namespaces(tenant) == [empty.namespace]
    output = apply_watch(tenant, "twin", [other_tenant.namespace], code=3).text
    assert f"as does an operator under OperatorGroup {other_tenant.namespace}/own" in output
    assert (list_pod_target_namespaces(tenant), list_pod_target_namespaces(other_tenant)) == (
        [empty.namespace],
        [other_tenant.namespace],
    )


def test_a_watch_that_the_running_version_does_not_support_is_refused_and_if_forced_is_undone(tenant):
    tenant.install("ownonly", "1.0.0")
    assert "ownonly 1.0.0 does not support AllNamespaces" in apply_watch(tenant, "ownonly", ["*"], code=3).text
    output = apply_watch(tenant, "ownonly", ["*"], "--skip-check", "install-mode", code=1).err
    assert "UnsupportedOperatorGroup" in output and "Rolled back: ownonly runs again with its old watch list" in output
    assert tenant.list("OperatorGroup")[0]["spec"]["targetNamespaces"] == [tenant.namespace]
    assert (tenant.get_csv_phases(), list_pod_target_namespaces(tenant)) == (
        {"ownonly.v1.0.0": "Succeeded"},
        [tenant.namespace],
    )


@pytest.mark.exhaustive
def test_an_undeclared_operator_in_the_namespace_is_unchanged(tenant):
    tenant.install_together(alpha="1.0.0", beta="2.0.0")
    before = tenant.get_subscription("beta")["spec"], tenant.get_pod_versions("beta")
    tenant.environment.run(
        "apply", *write_cluster_file(tenant.environment, (tenant, "alpha", {"version": "1.2.0"})), "--yes"
    )
    tenant.wait_for_csvs(alpha="1.2.0", beta="2.0.0")
    assert (tenant.get_subscription("beta")["spec"], tenant.get_pod_versions("beta")) == before


@pytest.mark.exhaustive
def test_raising_the_version_repairs_a_first_install_that_never_ran(tenant):
    tenant.environment.run(
        "apply", *write_cluster_file(tenant.environment, (tenant, "stillborn", {"version": "1.0.0"})), "--yes", code=1
    )
    tenant.environment.run(
        "apply", *write_cluster_file(tenant.environment, (tenant, "stillborn", {"version": "1.1.0"})), "--yes"
    )
    assert (tenant.get_csv_phases(), tenant.list_pins()) == (
        {"stillborn.v1.1.0": "Succeeded"},
        ["Pin: stillborn 1.1.0"],
    )


def test_many_namespaces_are_planned_with_no_request_for_each(tenant, tenant_factory):
    environment, other_tenants = tenant.environment, [tenant_factory() for _ in range(30)]
    tenant.install("beta", "2.1.0")
    file = write_cluster_file(
        environment, *((declared_tenant, "beta", {"version": "2.1.0"}) for declared_tenant in (tenant, *other_tenants))
    )
    environment.proxy.requests.clear()
    text = environment.run("plan", *file, "--check", code=4).out
    assert (
        text.count("create Namespace") == 30 and tenant.namespace not in text and len(environment.proxy.requests) < 30
    )


def test_the_python_api_does_what_the_commands_do(tenant):
    previews = []
    connection = olm_upgrade.Connection(tenant.environment.write_client_kubeconfig("api"))
    team = olm_upgrade.Operators(
        connection, tenant.namespace, confirm=lambda preview: not previews.append(preview.steps)
    )
    tenant.install("floor", "1.0.0")
    tenant.wait_for_plan(floor="1.1.0")
    assert [blocker.check for upgrade in team.diff() for blocker in upgrade.blockers] == ["kubernetes-version"]
    with pytest.raises(olm_upgrade.UpgradeRefused):
        team.approve({"floor": None})
    assert team.install("beta").changed and len(previews) == 1
    assert [(row.package, row.installed) for row in team.rows(outdated=True)] == [("floor", "1.0.0")]
