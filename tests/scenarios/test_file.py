"""One file takes an empty cluster to OLM and six operators. On real OLM, run this module alone: it removes OLM."""

import json

import pytest
import yaml

from harness.proxy import match_nth_write
from harness.scenario_catalog import WIDGET_CRDS
from harness.tenant import Tenant

PACKAGES = {
    "alpha": ["1.0.0", "1.1.0", "1.2.0"],
    "beta": ["2.0.0", "2.1.0", "2.2.0"],
    "gamma": ["3.0.0"],
    "dep": ["5.0.0"],
    "app": [{"version": "4.0.0", "requires": {"dep": ">=5.0.0"}}],
    "store": [{"version": "1.0.0", "crds": WIDGET_CRDS, "webhook": True}],
    "ownonly": [{"version": "1.0.0", "modes": ["OwnNamespace"]}],
}


class DeclaredCluster:
    """Three namespaces, and the cluster file that declares their operators."""

    def __init__(self, environment):
        self.environment = environment
        self.shared, self.apps, self.own = self.tenants = [Tenant(environment) for _ in range(3)]

    def write_file(self, packages=PACKAGES, alpha="1.0.0", beta="2.0.0", olm=True):
        operators = [
            {"package": "alpha", "namespace": self.shared.namespace, "version": alpha},
            {"package": "beta", "namespace": self.shared.namespace, "version": beta},
            {"package": "gamma", "namespace": self.shared.namespace, "config": {"env": [{"name": "A", "value": "b"}]}},
            {"package": "app", "namespace": self.apps.namespace},
            {"package": "store", "namespace": self.apps.namespace, "watch": [self.apps.namespace]},
            {"package": "ownonly", "namespace": self.own.namespace},
        ]
        content = {"catalogs": [{"name": "corp", "image": self.environment.publish(packages)}], "operators": operators}
        content |= {"olm": {"version": self.environment.version, "defaultCatalog": False}} if olm else {}
        (self.environment.directory / "cluster.yaml").write_text(json.dumps(content))

    def apply(self, file="cluster.yaml"):
        return self.environment.run("apply", "-f", file, "--yes", "--timeout=10m")

    def assert_converged(self, alpha="1.0.0", beta="2.0.0", gamma="3.0.0"):
        self.shared.wait_for_csvs(alpha=alpha, beta=beta, gamma=gamma)
        self.apps.wait_for_csvs(app="4.0.0", dep="5.0.0", store="1.0.0")
        self.own.wait_for_csvs(ownonly="1.0.0")
        assert self.shared.list_pins() == [f"Pin: alpha {alpha}", f"Pin: beta {beta}"]
        assert self.environment.api.list("Pod", "olm", "olm-upgrade/probe") == []
        for tenant in self.tenants:
            subscriptions = tenant.list("Subscription")
            assert {subscription["spec"].get("installPlanApproval", "Automatic") for subscription in subscriptions} == {
                "Automatic"
            }
            assert not (
                tenant.list_pending_plans()
                or any(tenant.get_annotation_keys(subscription["spec"]["name"]) for subscription in subscriptions)
            )
            assert tenant.list("Pod", "olm-upgrade/probe") == []
        return self.environment.run("plan", "-f", "cluster.yaml", "--check")

    def has_one_configured_pod(self):
        containers = [pod["spec"]["containers"][0] for pod in self.shared.list("Pod", "app=gamma")]
        return [{"name": "A", "value": "b"} in container["env"] for container in containers] == [True]

    def remove(self):
        for tenant in self.tenants:
            tenant.remove()


def uninstall_olm(environment):
    environment.run("uninstall", "--delete-crds", "--yes", "--timeout=5m")


def test_one_file_installs_olm_and_six_operators_and_then_upgrades_only_what_changes(bare_environment):
    environment, declared_cluster = bare_environment, DeclaredCluster(bare_environment)
    uninstall_olm(environment)
    declared_cluster.write_file()
    is_pulled_early = f"pulls {environment.publish(PACKAGES)}" in declared_cluster.apply().out
    assert is_pulled_early or environment.is_real  # A real node may have the image already.
    assert is_pulled_early == any(request.name == "olm-upgrade-probe-images" for request in environment.proxy.writes)
    assert declared_cluster.shared.get_csv_phases() == dict.fromkeys(
        ("alpha.v1.0.0", "beta.v2.0.0", "gamma.v3.0.0"), "Succeeded"
    )
    assert declared_cluster.assert_converged()
    assert declared_cluster.own.list("OperatorGroup")[0]["spec"]["targetNamespaces"] == [declared_cluster.own.namespace]
    environment.proxy.requests.clear()
    declared_cluster.apply()
    assert environment.proxy.writes == []

    # The catalog gains a version. Its Automatic operator upgrades unattended, beside two that are pinned.
    newer = PACKAGES | {"gamma": ["3.0.0", "3.1.0"]}
    environment.api.patch("CatalogSource", "olm/corp", {"spec": {"image": environment.publish(newer)}})
    declared_cluster.write_file(newer)
    declared_cluster.shared.wait_for_csvs(alpha="1.0.0", beta="2.0.0", gamma="3.1.0")
    declared_cluster.shared.wait_until(declared_cluster.has_one_configured_pod, "OLM to give the new gamma its config")
    assert declared_cluster.assert_converged(gamma="3.1.0")

    untouched = declared_cluster.shared.get_pod_versions("gamma"), declared_cluster.apps.get_pod_versions("app")
    declared_cluster.write_file(newer, alpha="1.2.0", beta="2.1.0")
    environment.run("plan", "-f", "cluster.yaml", "--check", code=4)
    declared_cluster.apply()
    assert declared_cluster.assert_converged("1.2.0", "2.1.0", "3.1.0")
    assert (
        declared_cluster.shared.get_pod_versions("gamma"),
        declared_cluster.apps.get_pod_versions("app"),
    ) == untouched

    exported = environment.run("export").out
    (environment.directory / "exported.yaml").write_text(exported)
    environment.run("plan", "-f", "exported.yaml", "--check")
    declared_cluster.remove()
    uninstall_olm(environment)
    declared_cluster.apply("exported.yaml")
    assert declared_cluster.assert_converged("1.2.0", "2.1.0", "3.1.0")
    assert yaml.safe_load(environment.run("export").out) == yaml.safe_load(exported)

    declared_cluster.apps.run("uninstall", "store", "--yes")
    assert "store" not in str(
        [
            declared_cluster.apps.get_cluster_object_owners(),
            declared_cluster.apps.get_csv_phases(),
            declared_cluster.apps.list("Deployment"),
        ]
    )
    assert environment.api.get("CustomResourceDefinition", "widgets.store.example.com")
    declared_cluster.remove()


def test_killed_after_every_write_in_turn_the_same_file_converges(bare_environment):
    environment, declared_cluster = bare_environment, DeclaredCluster(bare_environment)
    uninstall_olm(environment)

    def delete_leases():
        environment.api.delete("Lease", "kube-system/olm-upgrade")
        for tenant in declared_cluster.tenants:
            tenant.delete_lease()

    for versions, min_write_count in (({}, 45), ({"alpha": "1.2.0", "beta": "2.1.0"}, 10)):
        declared_cluster.write_file(**versions)
        writes = environment.proxy.kill_after_every_write(
            lambda: environment.start("apply", "-f", "cluster.yaml", "--yes"), delete_leases
        )
        assert len(writes) >= min_write_count and declared_cluster.assert_converged(**versions)
    declared_cluster.remove()


@pytest.mark.exhaustive
def test_killed_at_any_one_write_the_same_file_converges(bare_environment):
    environment = bare_environment
    environment.install_olm()
    arguments = ("apply", "-f", "cluster.yaml", "--yes")
    for write_index in range(200):
        declared_cluster, kill_results = DeclaredCluster(environment), []
        environment.api.delete("CatalogSource", "olm/corp")
        for versions in ({}, {"alpha": "1.2.0", "beta": "2.1.0"}):
            declared_cluster.write_file(olm=False, **versions)
            kill_results.append(
                environment.proxy.kill_at_write(
                    match_nth_write(write_index), write_index % 2 == 0, lambda: environment.start(*arguments)
                )
            )
            for tenant in declared_cluster.tenants:
                tenant.delete_lease()
            declared_cluster.apply()
            assert declared_cluster.assert_converged(**versions)
        declared_cluster.remove()
        if not any(kill_results):
            break
    assert all(kill_results) or write_index > 20
