"""Failed upgrades: `explain`, `rollback`, and skipping to a later version."""

import pytest

exhaustive = pytest.mark.exhaustive


def start_failing_upgrade(tenant, package, approval="Manual"):
    """Install 1.0.0 of `package` and approve 1.1.0 without olm-upgrade. Return the pods of 1.0.0."""
    tenant.install(package, "1.0.0")
    pods = tenant.get_pod_versions(package)
    tenant.approve_manually(package, "1.1.0")
    tenant.edit_subscription(package, installPlanApproval=approval)
    tenant.wait_until(lambda: tenant.get_csv_phases().get(f"{package}.v1.0.0") == "Replacing", "the upgrade to begin")
    return pods


def is_rolled_back(tenant, package):
    """Return True if only 1.0.0 runs and the failure is annotated. Assert that RBAC and startingCSV are restored."""
    tenant.wait_for_csvs(**{package: "1.0.0"})
    tenant.wait_until(
        lambda: {owner for _, owner in tenant.get_cluster_object_owners()} == {f"{package}.v1.0.0"}, "RBAC cleanup"
    )
    assert {role["metadata"]["labels"].get("olm.owner") for role in tenant.list("Role", "olm.owner")} == {
        f"{package}.v1.0.0"
    }
    assert tenant.get_subscription(package)["spec"]["startingCSV"] == f"{package}.v1.0.0"
    return tenant.get_annotation_keys(package) == {"olm-upgrade/failed"} and list(
        tenant.get_pod_versions(package).values()
    ) == ["1.0.0"]


@pytest.mark.parametrize(
    ("package", "expected_message"),
    [
        ("hooked", "cannot pull quay.io/lab/operator:missing"),
        ("floor", "needs a newer Kubernetes: minKubeVersion (9.0.0)"),
        ("halfway", "risk of data loss"),
        pytest.param("modes", "OwnNamespace InstallModeType not supported", marks=exhaustive),
    ],
)
def test_explain_names_the_cause_and_its_first_step_restores_the_old_version(tenant, package, expected_message):
    pods = start_failing_upgrade(tenant, package)
    assert expected_message in tenant.wait_for_cause("failed-upgrade", package)["message"]
    text = tenant.run("explain", code=1).out
    assert expected_message in text.splitlines()[1] and text.count("$ ") == 1 and "constraints" not in text
    row = tenant.get_row(package)
    assert (row["installed"], row["offered"], row["health"]) == ("1.0.0", "1.1.0", "upgrade failed")
    tenant.environment.run_in_shell(text.partition("$ ")[2].strip())
    assert is_rolled_back(tenant, package) and tenant.get_pod_versions(package) == pods
    assert (("ValidatingWebhookConfiguration", "hooked.v1.0.0") in tenant.get_cluster_object_owners()) == (
        package == "hooked"
    )
    tenant.wait_for_plan(**{package: "1.1.0"})
    assert not tenant.get_explanation()["broken"] and "Nothing to do" in tenant.run("rollback", package).out


@pytest.mark.parametrize("package", ["crasher", pytest.param("quitter", marks=exhaustive)])
def test_a_version_that_fails_the_stability_period_is_rolled_back(tenant, package):
    tenant.install(package, "1.0.0")
    output = tenant.run("approve", package, "--yes", "-o", "json", code=1).json
    assert output["rolledBack"] == [package] and "container main" in output["error"]["message"]
    assert is_rolled_back(tenant, package)


def test_an_automatic_namespace_does_not_retry_a_failed_upgrade_and_can_skip_to_a_later_version(tenant):
    start_failing_upgrade(tenant, "noimage", "Automatic")
    tenant.wait_for_cause("failed-upgrade", "noimage")
    tenant.run("rollback", "noimage", "--yes")
    tenant.subscribe("beta", "2.0.0", "Automatic")
    tenant.wait_for_csvs(noimage="1.0.0", beta="2.1.0")
    assert tenant.list_pins() == ["Pin: noimage 1.0.0"]
    (fix,) = tenant.wait_for_cause("rolled-back", "noimage")["fixes"]
    result = tenant.environment.run_in_shell(fix)
    assert "remove the CSV noimage.v1.0.0" in result.out and "does not run" not in result.err
    tenant.wait_for_csvs(noimage="1.2.0", beta="2.1.0")
    spec = tenant.get_subscription("noimage")["spec"]
    assert (spec["installPlanApproval"], spec["startingCSV"]) == ("Automatic", "noimage.v1.0.0")
    assert (tenant.list_pins(), tenant.get_annotation_keys("noimage")) == ([], set())


def test_no_rollback_leaves_the_failure_and_approve_to_a_later_version_clears_it(tenant):
    tenant.install("noimage", "1.0.0")
    stderr = tenant.run("approve", "noimage", "--yes", "--no-rollback", "--skip-check=image", code=1).err
    assert "operators rollback noimage" in stderr and tenant.get_csv_phases()["noimage.v1.0.0"] == "Replacing"
    tenant.run("approve", "noimage=1.2.0", "--yes", "--allow-reinstall")
    assert tenant.get_csv_phases() == {"noimage.v1.2.0": "Succeeded"}


@exhaustive
@pytest.mark.parametrize("package", ["noimage", "crasher"])
def test_a_multi_step_upgrade_skips_a_version_that_cannot_run(tenant, package):
    tenant.install(package, "1.0.0")
    if package == "crasher":  # No preflight check can detect the crash.
        stderr = tenant.run("approve", "crasher=1.2.0", "--yes", code=1).err
        tenant.environment.run_in_shell(stderr[stderr.rindex("olm-upgrade operators") :])
    else:
        tenant.run("approve", "noimage=1.2.0", "--yes", "--allow-reinstall")
    tenant.wait_for_csvs(**{package: "1.2.0"})


def test_a_rollback_that_could_make_stored_objects_unreadable_is_refused(tenant):
    tenant.install("mover", "1.0.0")
    stderr = tenant.run("approve", "mover", "--yes", code=1).err
    assert "Not rolled back: it is not safe" in stderr and "may be stored as v2" in stderr
    assert "not safe" in tenant.run("rollback", "mover", "--yes", code=3).err


@exhaustive
def test_a_selector_that_someone_else_changed_is_fixed_by_the_first_step(tenant):
    start_failing_upgrade(tenant, "selector")
    tenant.wait_until(
        lambda: "changes the selector" in tenant.wait_for_cause("failed-upgrade", "selector")["message"], "the cause"
    )
    tenant.environment.run_in_shell(tenant.get_explanation()["firstStep"])
    tenant.wait_for_csvs(selector="1.1.0")


def assert_rollback_finished(tenant, pods):
    assert is_rolled_back(tenant, "floor")
    assert tenant.get_pod_versions("floor") == pods
    assert tenant.list_pins() == ["Pin: floor 1.0.0"]
    assert tenant.get_subscription("floor")["spec"]["installPlanApproval"] == "Automatic"
    assert not tenant.list_pending_plans()


def test_killed_after_every_write_in_turn_rollback_finishes(tenant):
    pods = start_failing_upgrade(tenant, "floor", "Automatic")
    assert len(tenant.kill_after_every_write("rollback", "floor", "--yes")) >= 9
    assert "Nothing to do" in tenant.run("rollback", "floor").out
    assert_rollback_finished(tenant, pods)


@exhaustive
@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
def test_killed_at_any_one_write_rollback_finishes_when_it_is_repeated(tenant_factory, after):
    for write_index in range(30):
        tenant = tenant_factory().create()
        pods = start_failing_upgrade(tenant, "floor", "Automatic")
        was_killed = tenant.kill_at_write(write_index, after, "rollback", "floor", "--yes")
        tenant.run("rollback", "floor", "--yes")
        assert_rollback_finished(tenant, pods)
        tenant.remove()
        if not was_killed:
            break
    assert write_index >= 8


@exhaustive
def test_killed_at_any_write_of_its_own_rollback_approve_ends_as_it_would_have(tenant_factory):
    for write_index in range(5, 30):
        tenant = tenant_factory().create()
        tenant.install("quitter", "1.0.0")
        was_killed = tenant.kill_at_write(write_index, True, "approve", "quitter=1.1.0", "--yes")
        assert "Rolled back: quitter 1.0.0" in tenant.run("approve", "quitter=1.1.0", "--yes", code=1).err
        assert is_rolled_back(tenant, "quitter")
        tenant.remove()
        if not was_killed:
            break
    assert write_index >= 10
