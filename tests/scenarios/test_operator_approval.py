"""Upgrades of one operator at a time: temporary and persistent pins, multi-step upgrades and dependencies."""

import re

import pytest

from harness.scenario_catalog import SEVEN_PACKAGES

exhaustive = pytest.mark.exhaustive


def test_one_operator_upgrades_and_its_neighbor_is_unchanged(tenant):
    tenant.install_together(alpha="1.0.0", beta="2.0.0")
    tenant.wait_for_plan(alpha="1.1.0", beta="2.1.0")
    pods_before = tenant.get_pod_versions("beta")
    preview = tenant.run("approve", "alpha=1.2.0", "--dry-run").out
    assert "hold beta 2.0.0" in preview and "check each further step of alpha" in preview
    result = tenant.run("approve", "alpha=1.2.0", "--yes")
    assert "alpha 1.1.0 -> 1.2.0" in result.text and "beta" not in result.out.partition("Done")[2]
    assert tenant.get_csv_phases() == {"alpha.v1.2.0": "Succeeded", "beta.v2.0.0": "Succeeded"}
    tenant.wait_for_plan(beta="2.1.0")
    assert (tenant.get_pod_versions("beta"), tenant.list_pins()) == (pods_before, [])
    assert "Nothing to do" in tenant.run("approve", "alpha", "--to", "1.2.0").out
    assert "too late" in tenant.run("rollback", "alpha", "--yes", code=3).err


def test_several_operators_each_stop_at_their_own_version(tenant):
    tenant.install_together(alpha="1.0.0", long="1.0.0", skipper="1.0.0")
    tenant.run("approve", "alpha=1.1.0", "long=1.2.0", "skipper=1.1.0", "--yes")
    tenant.wait_for_csvs(alpha="1.1.0", long="1.2.0", skipper="1.1.0")
    assert tenant.list_pins() == []


def test_a_pin_lets_an_automatic_operator_run_beside_one_that_upgrades_to_a_maximum_version(tenant):
    tenant.install("alpha", "1.0.0")
    tenant.subscribe("beta", "2.0.0", "Automatic")
    for fix in tenant.wait_for_cause("manual-neighbour", "beta")["fixes"][1:]:
        tenant.environment.run_in_shell(fix)
    tenant.wait_for_csvs(alpha="1.0.0", beta="2.1.0")
    tenant.run("pin", "alpha", "1.1.0", "--yes")
    tenant.wait_for_csvs(alpha="1.1.0", beta="2.1.0")
    assert (tenant.list_pins(), tenant.get_annotation_keys("alpha")) == (["Pin: alpha <=1.1.0"], set())
    assert (
        "starts to upgrade towards alpha.v1.2.0"
        in tenant.environment.run_in_shell(tenant.wait_for_cause("pinned", "alpha")["fixes"][0]).out
    )
    tenant.wait_for_csvs(alpha="1.2.0", beta="2.1.0")


def test_raising_a_pin_in_an_automatic_namespace_checks_the_step_first(tenant):
    tenant.install("floor", "1.0.0")
    tenant.run("pin", "floor", "--yes")
    tenant.edit_subscription("floor", installPlanApproval="Automatic")
    assert "needs Kubernetes 9.0.0" in tenant.run("pin", "floor", "1.1.0", "--yes", code=3).err
    assert (tenant.get_csv_phases(), tenant.list_pins()) == ({"floor.v1.0.0": "Succeeded"}, ["Pin: floor 1.0.0"])
    assert tenant.get_subscription("floor")["spec"]["installPlanApproval"] == "Automatic"


@pytest.mark.parametrize("written_back", [None, "alpha.v1.0.0"], ids=["new", "upgraded"])
def test_a_subscription_whose_status_olm_has_written_back_gets_its_csv_again(tenant, written_back):
    tenant.install("alpha", "1.0.0")
    tenant.approve_manually("alpha", "1.1.0")
    tenant.wait_for_csvs(alpha="1.1.0")
    tenant.wait_for_plan(alpha="1.2.0")
    status = {"currentCSV": written_back, "installedCSV": written_back, "installPlanRef": None, "state": None}
    tenant.api.patch("Subscription", f"{tenant.namespace}/alpha", {"status": status}, "/status")
    assert "has lost track of" in tenant.run("approve", "alpha=1.2.0", "--yes").out
    assert tenant.get_csv_phases() == {"alpha.v1.2.0": "Succeeded"}


def test_versions_are_ordered_by_the_upgrade_graph_and_not_by_semver(tenant):
    tenant.install("rebuilt", "1.2.3")
    tenant.wait_for_plan(rebuilt="1.2.3+0.168.p")
    assert "Done" in tenant.run("approve", "rebuilt", "--to", "1.2.3+0.168.p", "--yes").out
    tenant.run("approve", "rebuilt=1.47.0", "--yes")
    tenant.run("approve", "rebuilt=1.47.0-2", "--yes")
    tenant.wait_for_csvs(rebuilt="1.47.0-2")
    assert "past 1.47.0" in tenant.run("approve", "rebuilt=1.47.0", "--yes", code=3).err


def test_a_pin_excludes_a_rebuild_of_the_same_version(tenant):
    tenant.install_together(rebuilt="1.2.3", beta="2.0.0")
    tenant.run("pin", "rebuilt", "--yes")
    tenant.wait_for_plan(beta="2.1.0")
    assert not any(
        "rebuilt.v1.2.3-0.168.p" in plan["spec"]["clusterServiceVersionNames"] for plan in tenant.list_pending_plans()
    )


def test_a_subscription_with_no_channel_follows_them_all(tenant):
    tenant.install("channels", "1.0.0", channel=None)
    tenant.wait_for_plan(channels="2.0.0")
    assert tenant.get_explanation()["operators"][0]["causes"][0]["code"] == "awaits-approval"
    tenant.run("approve", "channels", "--yes")
    tenant.wait_for_csvs(channels="2.0.0")


@pytest.mark.parametrize("package", ["app2", pytest.param("app3", marks=exhaustive)])
def test_a_dependency_that_the_plan_does_not_declare_is_also_installed(tenant, package):
    tenant.subscribe(package)
    result = tenant.run("approve", package, "--yes")
    assert "also install dep 5.1.0" in result.out and "superseded" not in result.text
    assert tenant.get_csv_phases() == {f"{package}.v4.0.0": "Succeeded", "dep.v5.1.0": "Succeeded"}


@exhaustive
def test_dependencies_are_previewed_and_no_other_operator_is_upgraded(tenant):
    tenant.install_together(alpha="1.0.0", dep="5.0.0", app="4.0.0")
    tenant.wait_for_plan(alpha="1.1.0", app="4.1.0", dep="5.1.0")
    assert "also install dep 5.1.0, which app needs" in tenant.run("approve", "app", "--yes").out
    tenant.wait_for_csvs(alpha="1.0.0", app="4.1.0", dep="5.1.0")


def test_starting_csv_is_followed_when_git_raises_it(tenant):
    assert "no Subscription" in tenant.run("approve", "--starting-csv", "--yes", code=3).err
    tenant.subscribe("alpha", "1.0.0")
    tenant.run("approve", "--starting-csv", "--yes")
    tenant.edit_subscription("alpha", startingCSV="alpha.v1.1.0")
    tenant.run("approve", "--starting-csv", "--yes")
    assert tenant.get_csv_phases() == {"alpha.v1.1.0": "Succeeded"}
    tenant.edit_subscription("alpha", startingCSV="alpha.v1.0.0")
    assert "Nothing to do" in tenant.run("approve", "--starting-csv", "--yes").out


def test_a_package_that_a_ready_catalog_lacks_fails_at_once(tenant):
    tenant.subscribe("alhpa")
    assert "has no package alhpa" in tenant.run("approve", "alhpa", "--yes", code=3).err
    assert tenant.wait_for_cause("not-in-catalog", "alhpa")["broken"]


def test_with_seven_new_subscriptions_the_suggested_commands_work_when_pasted(tenant):
    for package in SEVEN_PACKAGES:
        tenant.subscribe(package)
    tenant.wait_for_plan(**dict.fromkeys(SEVEN_PACKAGES, "1.0.0"))
    (fix,) = tenant.wait_for_cause("awaits-approval", SEVEN_PACKAGES[-1])["fixes"]
    refusal = tenant.run("approve", SEVEN_PACKAGES[-1], "--yes", code=3).err
    assert re.search("olm-upgrade operators .*", refusal)[0] == fix
    tenant.environment.run_in_shell(fix)
    tenant.wait_for_csvs(**dict.fromkeys(SEVEN_PACKAGES, "1.0.0"))


def test_a_plan_is_stale_only_once_the_catalog_has_dropped_its_version(tenant):
    catalog = f"{tenant.namespace}/own"
    tenant.environment.add_catalog(catalog, {"fixed": ["1.0.0", "1.1.0"]})
    tenant.install("fixed", "1.0.0", catalog=catalog)
    tenant.wait_for_plan(fixed="1.1.0")
    assert "Nothing to do" in tenant.run("refresh", "--yes").out
    tenant.environment.add_catalog(catalog, {"fixed": ["1.0.0", "1.1.1"]})
    (fix,) = tenant.wait_for_cause("stale-plan", "fixed")["fixes"]
    assert "is stale" in tenant.run("approve", "fixed", "--yes", code=3).err
    tenant.environment.run_in_shell(fix)
    tenant.wait_for_plan(fixed="1.1.1")
    tenant.run("approve", "fixed", "--yes")
    tenant.wait_for_csvs(fixed="1.1.1")


def test_killed_after_every_write_in_turn_approve_upgrades_nothing_else_and_finishes(tenant):
    tenant.install_together(alpha="1.0.0", long="1.0.0")
    tenant.wait_for_plan(alpha="1.1.0", long="1.1.0")
    pods_before = tenant.get_pod_versions("alpha")
    writes = tenant.kill_after_every_write("approve", "long=1.2.0", "--yes")
    kinds = {write.path.split("/")[5 if write.path.startswith("/api/") else 6] for write in writes}
    assert kinds >= {"leases", "pods", "clusterserviceversions", "installplans"}
    assert "Nothing to do" in tenant.run("approve", "long=1.2.0").out
    tenant.wait_for_csvs(alpha="1.0.0", long="1.2.0")
    assert (tenant.list_pins(), tenant.get_pod_versions("alpha"), tenant.list("Pod", "olm-upgrade/probe")) == (
        [],
        pods_before,
        [],
    )


@exhaustive
@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
def test_killed_at_any_one_write_approve_upgrades_nothing_else_and_the_next_run_finishes(tenant, after):
    tenant.install_together(alpha="1.0.0", long="1.0.0")
    pods_before = tenant.get_pod_versions("alpha")
    for minor, write_index in enumerate(range(15), start=1):
        tenant.wait_for_plan(alpha="1.1.0", long=f"1.{minor}.0")
        arguments = ("approve", f"long=1.{minor}.0", "--yes")
        was_killed = tenant.kill_at_write(write_index, after, *arguments)
        tenant.run(*arguments)
        tenant.wait_for_csvs(alpha="1.0.0", long=f"1.{minor}.0")
        assert (tenant.list_pins(), tenant.get_pod_versions("alpha"), tenant.list("Pod", "olm-upgrade/probe")) == (
            [],
            pods_before,
            [],
        )
        if not was_killed:
            break
    assert write_index >= 5
