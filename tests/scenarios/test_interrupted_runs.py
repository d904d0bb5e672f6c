"""A kill or a lost response at every write: a rerun ends with the old or the new state working, and no leftovers."""

import signal

import pytest

from harness import command
from harness.bundles import MISSING_IMAGE
from harness.declared_tenant import DeclaredTenant
from harness.environments import INSUFFICIENT_MEMORY
from harness.scenario_catalog import build_two_versions

USES_SHARED_CATALOG = False
PACKAGES = {
    "mover": {"stable": ["1.0.0"], "fast": ["1.0.0", "2.0.0"]},
    "unpullable": {"stable": ["1.0.0"], "fast": build_two_versions(image=MISSING_IMAGE)},
    "climber": ["1.0.0", "1.1.0", "1.2.0", "1.3.0"],
    "toonew": build_two_versions(minKubeVersion="9.0.0"),
}
WORKING_CONFIG = {"env": [{"name": "LEVEL", "value": "debug"}]}
CRASHING_CONFIG = {"resources": {"limits": {"memory": INSUFFICIENT_MEMORY}}}
SECRETS = [{"name": "corp-login"}]


@pytest.fixture
def declared_tenant(tenant):
    return DeclaredTenant(tenant, PACKAGES).add_catalog()


@pytest.fixture(params=["kill", "lost-response"])
def run_with_faults(request, tenant):
    """Return a function that runs a command with the fault at every write, and returns the number of faults."""
    environment = tenant.environment

    def run(*arguments, code=0):
        if request.param == "lost-response":
            with environment.proxy.drop_first_responses() as lost:
                environment.run(*arguments, code=code)
            return len(lost)
        return len(environment.proxy.kill_after_every_write(lambda: environment.start(*arguments), tenant.expire_lease))

    return run


def test_a_file_that_changes_the_catalog_the_channel_and_the_config(declared_tenant, run_with_faults):
    tenant, environment = declared_tenant.tenant, declared_tenant.environment
    declared_tenant.install("mover", "1.0.0", approval="Manual")
    new_image = environment.publish(PACKAGES | {"added": ["1.0.0"]})
    file = declared_tenant.write_file(
        new_image, mover={"channel": "fast", "version": "2.0.0", "config": WORKING_CONFIG}
    )
    assert run_with_faults("apply", *file, "--yes") >= 10
    spec = tenant.get_subscription("mover")["spec"]
    assert (declared_tenant.get_catalog_image(), spec["channel"], spec["config"]["env"]) == (
        new_image,
        "fast",
        WORKING_CONFIG["env"],
    )
    assert tenant.get_csv_phases() == {"mover.v2.0.0": "Succeeded"} and not tenant.list_leftovers()
    environment.run("plan", *file, "--check")


def test_a_config_that_does_not_run(declared_tenant, run_with_faults):
    tenant = declared_tenant.tenant
    declared_tenant.install("mover", "1.0.0", config=WORKING_CONFIG)
    file = declared_tenant.write_file(mover={"version": "1.0.0", "config": CRASHING_CONFIG})
    assert run_with_faults("apply", *file, "--yes", code=1) >= 4
    config = tenant.get_subscription("mover")["spec"]["config"]
    assert (config["env"], config.get("resources")) == (WORKING_CONFIG["env"], None)
    tenant.wait_for_csvs(mover="1.0.0")
    assert not tenant.list_leftovers()


def test_a_file_that_changes_the_watched_namespaces(declared_tenant, run_with_faults):
    tenant = declared_tenant.tenant
    declared_tenant.apply(climber={"version": "1.0.0"})
    file = declared_tenant.write_file(climber={"version": "1.0.0", "watch": ["kube-public"]})
    assert run_with_faults("apply", *file, "--yes") >= 3
    assert [group["spec"]["targetNamespaces"] for group in tenant.list("OperatorGroup")] == [["kube-public"]]
    assert tenant.get_csv_phases() == {"climber.v1.0.0": "Succeeded"} and not tenant.list_leftovers()
    tenant.environment.run("plan", *file, "--check")


def test_a_catalog_that_does_not_serve(declared_tenant, run_with_faults):
    file = declared_tenant.write_file(declared_tenant.environment.publish_crashing_catalog())
    assert run_with_faults("apply", *file, "--yes", code=1) >= 4
    assert declared_tenant.get_catalog_image() == declared_tenant.image and not declared_tenant.tenant.list_leftovers()


def test_a_channel_switch_that_is_refused(declared_tenant, run_with_faults):
    tenant = declared_tenant.tenant
    declared_tenant.install("unpullable", "1.0.0")
    pods = tenant.get_pod_versions("unpullable")
    file = declared_tenant.write_file(unpullable={"channel": "fast", "version": "1.1.0"})
    assert run_with_faults("apply", *file, "--yes", code=3) >= 6
    assert (tenant.get_subscription("unpullable")["spec"]["channel"], tenant.get_pod_versions("unpullable")) == (
        "stable",
        pods,
    )
    assert not (tenant.list_leftovers() or tenant.list_pending_plans())


def test_an_approval_of_two_steps(declared_tenant, run_with_faults):
    tenant = declared_tenant.tenant
    declared_tenant.install("climber", "1.0.0")
    tenant.api.patch("ServiceAccount", f"{tenant.namespace}/climber", {"imagePullSecrets": SECRETS})
    assert run_with_faults(*tenant.build_arguments("approve", "climber=1.2.0", "--yes")) >= 8
    assert tenant.get_csv_phases() == {"climber.v1.2.0": "Succeeded"} and not tenant.list_leftovers()
    assert tenant.api.get("ServiceAccount", f"{tenant.namespace}/climber")["imagePullSecrets"] == SECRETS


def test_a_rollback_with_every_response_lost(declared_tenant):
    tenant = declared_tenant.tenant
    declared_tenant.install("toonew", "1.0.0")
    tenant.approve_manually("toonew", "1.1.0")
    tenant.wait_until(lambda: tenant.get_csv_phases().get("toonew.v1.0.0") == "Replacing", "the upgrade to begin")
    with tenant.environment.proxy.drop_first_responses() as lost:
        assert tenant.run("rollback", "toonew", "--yes", "-o", "json").json["changed"]
    assert len(lost) >= 6 and tenant.get_csv_phases() == {"toonew.v1.0.0": "Succeeded"} and not tenant.list_leftovers()


def test_a_first_install_with_every_response_lost(tenant_factory):
    declared_tenant = DeclaredTenant(tenant_factory(), PACKAGES)
    with declared_tenant.environment.proxy.drop_first_responses():
        declared_tenant.apply(climber={"version": "1.1.0"})
    assert (
        declared_tenant.tenant.get_csv_phases() == {"climber.v1.1.0": "Succeeded"}
        and not declared_tenant.tenant.list_leftovers()
    )


def test_ctrl_c_releases_the_lock_and_lifts_the_temporary_pin(declared_tenant):
    tenant, environment = declared_tenant.tenant, declared_tenant.environment
    declared_tenant.apply(climber={"version": "1.0.0"})
    arguments = ("apply", *declared_tenant.write_file(climber={"version": "1.3.0"}), "--yes")
    process = command.start_process(arguments, environment.build_env_variables())
    tenant.wait_until(lambda: tenant.list("ClusterServiceVersion", "olm-upgrade/pin=temporary"), "the temporary pin")
    process.send_signal(signal.SIGINT)
    command.wait_for_exit(process).expect(1)
    assert set(tenant.list_leftovers()) <= {"Subscription olm-upgrade/paused"}
    environment.run(*arguments)
    assert tenant.get_csv_phases() == {"climber.v1.3.0": "Succeeded"} and not tenant.list_leftovers()
