"""Operator upgrades under real OLM with a catalog that serves its bundles inline. It writes tests/captured."""

import itertools
import os
import time
from datetime import UTC, datetime

import pytest

from harness import command
from harness.api import build_object, wait_until
from harness.operators import save_capture

PACKAGES = {
    "alpha": ["1.0.0", "1.1.0", "1.2.0"],
    "beta": ["2.0.0", "2.1.0"],
    "dep": ["5.0.0", "5.1.0"],
    "app": ["4.0.0", {"version": "4.1.0", "requires": {"dep": ">=5.1.0"}}],
    "skipper": ["1.0.0", "1.1.0", {"version": "2.0.0", "skipRange": "<2.0.0"}],
}
_namespace_counter = itertools.count()


class Tenant:
    def __init__(self, live, catalog, olm, namespace, capturing):
        self.live, self.catalog, self.olm, self.namespace, self._capturing = live, catalog, olm, namespace, capturing

    def get(self, kind, *arguments):
        return self.live.get(kind, "-n", self.namespace, *arguments)

    def run(self, *arguments, code=0):
        return self.live.run("operators", *arguments, "-n", self.namespace, "--timeout=2m", code=code)

    def publish(self, **packages):
        """Serve `packages`, and recreate the CatalogSource so that OLM and packageserver reload the catalog."""
        self.catalog.packages = PACKAGES | packages
        self.live.kubectl("delete", "catalogsources", "-n", "olm", "--all")
        self.live.apply(
            build_object("CatalogSource", "olm/test", spec={"sourceType": "grpc", "address": self.catalog.address})
        )
        self.live.run("status", "--wait", "--catalog", "olm/test", "--package", "alpha")

    def subscribe(self, package, approval="Manual", start=None):
        spec = {
            "name": package,
            "channel": "stable",
            "source": "test",
            "sourceNamespace": "olm",
            "installPlanApproval": approval,
        }
        self.live.apply(
            build_object(
                "Subscription",
                f"{self.namespace}/{package}",
                spec=spec | ({"startingCSV": f"{package}.v{start}"} if start else {}),
            )
        )

    def install(self, package, version, approval="Manual"):
        self.subscribe(package, approval, version)
        self.run("approve", package, "--to", version, "--yes")

    def get_csv_phases(self):
        return {
            csv["metadata"]["name"]: csv.get("status", {}).get("phase")
            for csv in self.get("csv", "-l", "!olm.copiedFrom,!olm-upgrade/pin")
        }

    def wait_for_csvs(self, *names):
        wait_until(lambda: self.get_csv_phases() == dict.fromkeys(names, "Succeeded"), 90, f"only {names} to run")

    def list_pending_plans(self):
        plans = (plan for plan in self.get("installplans") if plan.get("status", {}).get("phase") == "RequiresApproval")
        return [sorted(plan["spec"]["clusterServiceVersionNames"]) for plan in plans]

    def wait_for_plan(self, *names):
        wait_until(lambda: sorted(names) in self.list_pending_plans(), 60, f"a plan for {names}")

    def list_pins(self):
        return self.get("csv", "-l", "olm-upgrade/pin")

    def get_explanation(self):
        return command.wait_for_exit(self.live.start("operators", "explain", "-o", "json", "-n", self.namespace)).json

    def get_cause_codes(self):
        explanation = self.get_explanation()
        return {"": [cause["code"] for cause in explanation["causes"]]} | {
            operator["package"]: [cause["code"] for cause in operator["causes"]]
            for operator in explanation["operators"]
        }

    def wait_for_cause(self, package, code):
        wait_until(lambda: code in self.get_cause_codes()[package], 90, f"explain to find {code}")

    def get_fingerprint(self, package):
        """Return a tuple that changes if the CSV or pod of `package` is updated or recreated."""
        (csv,) = (csv for csv in self.get("csv") if csv["metadata"]["name"].startswith(f"{package}."))
        (pod,) = self.live.list_pods(self.namespace, f"app={package}")
        return (
            csv["metadata"]["uid"],
            csv["metadata"]["generation"],
            csv["status"]["lastTransitionTime"],
            pod["metadata"]["resourceVersion"],
        )

    def capture(self, name):
        if self._capturing and self.namespace != "operators":
            time.sleep(6)  # Wait until no InstallPlan counts as just created.
            objects = self.get("subscriptions.operators.coreos.com,installplans,operatorgroups,packagemanifests")
            objects += self.get("csv", "-l", "!olm.copiedFrom") + self.live.get("catalogsources,jobs", "-n", "olm")
            subscribed = {obj["spec"]["name"] for obj in objects if obj["kind"] == "Subscription"}
            objects = [
                obj for obj in objects if obj["kind"] != "PackageManifest" or obj["metadata"]["name"] in subscribed
            ]
            save_capture(self.olm, name, datetime.now(UTC).isoformat(timespec="seconds"), self.namespace, objects)


@pytest.fixture(scope="module", params=[0, 1], ids=["older-olm", "newer-olm"])
def olm(request, session_cluster):
    if not os.environ.get("OLM_UPGRADE_E2E_HOST"):
        pytest.skip("needs OLM_UPGRADE_E2E_HOST: an address of this machine that pods can reach")
    from harness.catalog import Catalog

    tag = session_cluster.versions[request.param]
    session_cluster.clear()
    session_cluster.run("apply", tag, "--yes", "--no-default-catalog")
    catalog = Catalog(os.environ["OLM_UPGRADE_E2E_HOST"], session_cluster.idle_image)
    yield session_cluster, catalog, tag
    catalog.stop()


@pytest.fixture
def tenant(request, olm):
    live, is_global = olm[0], getattr(request, "param", "own") == "global"
    namespace = "operators" if is_global else f"team-{os.getpid()}-{next(_namespace_counter)}"
    if not is_global:
        live.apply(
            build_object("Namespace", namespace),
            build_object("OperatorGroup", f"{namespace}/own", spec={"targetNamespaces": [namespace]}),
        )
    new_tenant = Tenant(*olm, namespace, request.config.getoption("--capture-states"))
    new_tenant.publish()
    yield new_tenant
    live.kubectl("delete", "subscriptions.operators.coreos.com,installplans,csv", "-n", namespace, "--all")
    if not is_global:
        live.kubectl("delete", "namespace", namespace, "--wait=false")


in_both_groups = pytest.mark.parametrize("tenant", ["own", "global"], indirect=True)


@in_both_groups
def test_a_a_plan_from_a_catalog_that_has_since_been_fixed_is_replaced(tenant):
    tenant.install("alpha", "1.0.0")
    tenant.wait_for_plan("alpha.v1.1.0")
    tenant.publish(alpha=["1.0.0", "1.1.1"])
    tenant.wait_for_cause("alpha", "stale-plan")
    tenant.capture("stale")
    assert (
        tenant.list_pending_plans() == [["alpha.v1.1.0"]]
        and "is stale" in tenant.run("approve", "alpha", "--yes", code=3).err
    )
    assert tenant.run("refresh", "--yes", "-o", "json").json["operators"][0]["offered"] == "1.1.1"
    assert tenant.list_pending_plans() == [["alpha.v1.1.1"]] and "Nothing to do" in tenant.run("refresh").out
    tenant.run("approve", "alpha", "--yes")
    tenant.wait_for_csvs("alpha.v1.1.1")


@in_both_groups
def test_b_one_operator_is_upgraded_and_the_other_is_never_modified(tenant):
    tenant.install("alpha", "1.0.0")
    initial_fingerprint = tenant.get_fingerprint("alpha")
    tenant.subscribe("beta", start="2.0.0")
    tenant.wait_for_plan("alpha.v1.1.0", "beta.v2.0.0")
    tenant.wait_for_cause("beta", "shared-plan")
    tenant.capture("shared")
    tenant.run("approve", "beta", "--yes")
    tenant.wait_for_csvs("alpha.v1.0.0", "beta.v2.0.0")
    tenant.wait_for_plan("alpha.v1.1.0", "beta.v2.1.0")
    tenant.run("approve", "beta", "--yes")
    tenant.wait_for_csvs("alpha.v1.0.0", "beta.v2.1.0")
    tenant.wait_for_plan("alpha.v1.1.0")
    assert tenant.get_fingerprint("alpha") == initial_fingerprint and tenant.list_pins() == []


@in_both_groups
def test_c_exactly_the_requested_version_is_installed(tenant):
    tenant.subscribe("alpha", start="1.0.0")
    tenant.run("approve", "--starting-csv", "--yes")
    tenant.wait_for_plan("alpha.v1.1.0")
    tenant.wait_for_cause("alpha", "past-starting-csv")
    tenant.capture("past-start")
    assert "Nothing to do" in tenant.run("approve", "--starting-csv", "--yes").out
    assert "has no 1.5.0" in tenant.run("approve", "alpha", "--to", "1.5.0", "--yes", code=3).err
    tenant.wait_for_csvs("alpha.v1.0.0")
    tenant.run("approve", "alpha", "--to", "alpha.v1.2.0", "--yes")
    tenant.wait_for_csvs("alpha.v1.2.0")


@in_both_groups
def test_d_a_pin_lets_an_automatic_operator_upgrade_alongside_a_pinned_one(tenant):
    tenant.install("alpha", "1.0.0")
    initial_fingerprint = tenant.get_fingerprint("alpha")
    tenant.subscribe("beta", "Automatic", "2.0.0")
    tenant.wait_for_cause("beta", "manual-neighbour")
    tenant.capture("manual-neighbour")
    tenant.run("pin", "alpha", "--yes")
    tenant.wait_for_plan("beta.v2.0.0")
    tenant.subscribe("alpha", "Automatic", "1.0.0")
    tenant.capture("switched-to-automatic")
    assert "runs with no approval" in tenant.run("refresh", "--yes").out
    tenant.wait_for_csvs("alpha.v1.0.0", "beta.v2.1.0")
    assert tenant.get_fingerprint("alpha") == initial_fingerprint
    tenant.capture("pinned")
    tenant.run("pin", "alpha", "1.1.0", "--yes")
    tenant.wait_for_csvs("alpha.v1.1.0", "beta.v2.1.0")
    assert "starts to upgrade towards alpha.v1.2.0 at once" in tenant.run("unpin", "alpha", "--yes").out
    tenant.wait_for_csvs("alpha.v1.2.0", "beta.v2.1.0")


def test_to_never_exceeds_its_version_even_where_olm_would_skip_it(tenant):
    tenant.subscribe("skipper")
    tenant.run("approve", "skipper", "--to", "1.0.0", "--yes")
    tenant.wait_for_plan("skipper.v2.0.0")
    tenant.capture("overshoot")
    tenant.run("approve", "skipper", "--to", "1.1.0", "--yes")
    tenant.wait_for_csvs("skipper.v1.1.0")
    assert tenant.list_pins() == []


def test_dependencies_are_previewed_and_upgraded_with_the_operator(tenant):
    for package, version in (("alpha", "1.0.0"), ("dep", "5.0.0"), ("app", "4.0.0")):
        tenant.install(package, version)
    tenant.wait_for_plan("alpha.v1.1.0", "app.v4.1.0", "dep.v5.1.0")
    tenant.capture("dependency")
    tenant.run("pin", "dep", "--yes")
    assert "It may need a newer dep" in tenant.run("approve", "app", "--to", "4.1.0", "--yes", code=3).err
    tenant.run("unpin", "dep", "--yes")
    assert "also install dep 5.1.0, which app needs" in tenant.run("approve", "app", "--yes").out
    tenant.wait_for_csvs("alpha.v1.0.0", "app.v4.1.0", "dep.v5.1.0")


def test_a_generated_subscription_survives_the_replacement_of_its_plans(tenant):
    tenant.publish(dep=["5.1.0"])
    tenant.install("alpha", "1.0.0")
    tenant.subscribe("app")
    assert "also install dep 5.1.0" in tenant.run("approve", "app", "--yes").out
    tenant.publish(dep=["5.1.0", "5.2.0"])
    tenant.wait_for_plan("alpha.v1.1.0", "dep.v5.2.0")
    tenant.run("approve", "alpha", "--yes")
    tenant.run("approve", "dep", "--yes")
    tenant.wait_for_csvs("alpha.v1.1.0", "app.v4.1.0", "dep.v5.2.0")


def test_an_operator_that_is_not_installed_cannot_be_pinned_temporarily(tenant):
    tenant.subscribe("alpha", start="1.0.0")
    tenant.wait_for_plan("alpha.v1.0.0")
    tenant.subscribe("beta", start="2.0.0")
    tenant.wait_for_plan("alpha.v1.0.0", "beta.v2.0.0")
    tenant.capture("both-new")
    assert "only an installed operator can be pinned" in tenant.run("approve", "beta", "--yes", code=3).err
    tenant.run("approve", "--starting-csv", "--yes")
    tenant.wait_for_csvs("alpha.v1.0.0", "beta.v2.0.0")


def test_a_failed_unpack_job_is_explained_and_retried(tenant):
    tenant.publish(packed=[{"version": "1.0.0", "path": "quay.io/olm-upgrade/no-such-bundle:1"}])
    tenant.live.kubectl(
        "annotate", "operatorgroup", "-n", tenant.namespace, "own", "operatorframework.io/bundle-unpack-timeout=8s"
    )
    tenant.subscribe("packed")
    tenant.wait_for_cause("packed", "unpack-failed")
    tenant.capture("unpack-failed")
    (failed,) = tenant.live.get("jobs", "-n", "olm")
    assert "delete the failed unpack Job" in tenant.run("refresh", "--yes").out
    wait_until(
        lambda: {job["metadata"]["uid"] for job in tenant.live.get("jobs", "-n", "olm")} - {failed["metadata"]["uid"]}
    )


def test_other_causes_are_explained_and_the_printed_command_fixes_an_unadopted_csv(tenant):
    tenant.install("alpha", "1.0.0")
    tenant.run("pin", "alpha", "--yes")
    tenant.live.kubectl("delete", "subscriptions.operators.coreos.com", "-n", tenant.namespace, "alpha")
    tenant.wait_for_cause("", "orphaned-pin")
    tenant.capture("orphaned-pin")
    tenant.run("unpin", "alpha", "--yes")
    time.sleep(8)  # Otherwise an in-flight resolution fixes the new Subscription by writing the old one's status.
    tenant.subscribe("alpha")
    tenant.wait_for_cause("alpha", "resolution-failed")
    tenant.capture("unadopted")
    cause = tenant.get_explanation()["operators"][0]["causes"][0]
    assert cause["code"] == "unadopted-csv"
    while "unadopted-csv" in tenant.get_cause_codes()["alpha"]:
        command.wait_for_exit(command.start_process(["-c", cause["fixes"][0]], tenant.live.env, ["sh"])).expect(0)
        time.sleep(5)
    tenant.wait_for_plan("alpha.v1.1.0")
    tenant.live.apply(build_object("CatalogSource", "olm/dead", spec={"sourceType": "grpc", "address": "127.0.0.1:1"}))
    tenant.live.apply(build_object("OperatorGroup", f"{tenant.namespace}/second", spec={}))
    tenant.wait_for_cause("", "dead-catalog")
    tenant.capture("dead-catalog-and-two-groups")
    assert "operator-group" in tenant.get_cause_codes()[""]


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
def test_killed_at_any_write_approve_upgrades_nothing_else_and_the_next_run_finishes(tenant, after):
    versions = [f"2.{minor}.0" for minor in range(9)]
    tenant.publish(beta=versions)
    tenant.install("alpha", "1.0.0")
    tenant.install("beta", versions[0])
    initial_fingerprint = tenant.get_fingerprint("alpha")
    kill_count = 0
    # A run makes up to eight writes, and fewer when a plan for beta alone already exists.
    for write_index, version in enumerate(versions[1:]):
        tenant.wait_for_plan("alpha.v1.1.0", f"beta.v{version}")
        arguments = ("approve", "beta", "--to", version, "--yes")
        kill_count += tenant.live.kill_at_write(write_index, after, "operators", *arguments, "-n", tenant.namespace)
        if tenant.list_pins() and write_index == 2:
            tenant.capture("interrupted")
        tenant.live.kubectl("delete", "leases", "-n", tenant.namespace, "--all")  # Do not wait for it to expire.
        tenant.run(*arguments)
        tenant.wait_for_csvs("alpha.v1.0.0", f"beta.v{version}")
        assert tenant.list_pins() == [] and tenant.get_fingerprint("alpha") == initial_fingerprint
    assert kill_count >= 5
