from packaging.version import Version

from harness.cluster import CATALOG_OPERATOR, CSV
from harness.equality import assert_snapshots_equal, snapshot_cluster, snapshot_fresh_install
from harness.olm_operator import FINALIZER
from harness.releases import Manifests, get_main_container
from olm_upgrade.olm_v0.migrations import list_crossed_migrations
from olm_upgrade.releases.base import Base


def get_migration_names(plan):
    return [step["name"] for step in plan["migrations"]]


def test_migrations_between_two_versions_are_ordered_from_start_to_target():
    def list_steps(start, target):
        return [
            (migration.boundary, migration.direction)
            for migration in list_crossed_migrations([Base(Version(start))], Version(target))
        ]

    assert list_steps("0.25.0", "0.27.0") == [("0.26.0", "up"), ("0.27.0", "up")]
    assert list_steps("0.27.0", "0.25.0") == [("0.27.0", "down"), ("0.26.0", "down")]
    assert list_steps("0.27.0", "0.28.0") == list_steps("0.26.0", "0.26.0") == []


def test_an_admins_own_single_dash_flag_gains_its_second_dash(real_release_cluster):
    old = Manifests(real_release_cluster.source / "v0.17.0")
    get_main_container(old[CATALOG_OPERATOR])["args"] += ["-debug", "-interval=5m"]
    real_release_cluster.install(old)
    plan = real_release_cluster.apply("v0.46.0", "-o", "json").json["plan"]
    assert get_migration_names(plan) == [
        *("operators-restart", "condition-storage", "metrics-port", "double-dash-flags", "pod-security"),
        *("group-roles", "csv-finalizer", "keyed-pod-lists", "network-policies"),
    ]
    assert "from port 8081 to 8080" in plan["migrations"][2]["description"]
    assert {"--debug", "--interval=5m"} <= set(
        get_main_container(real_release_cluster.api.get(*CATALOG_OPERATOR))["args"]
    )


def test_a_downgrade_drops_the_finalizer_that_the_older_olm_would_never_remove(real_release_cluster):
    expected = snapshot_fresh_install(real_release_cluster, real_release_cluster.source / "v0.18.2")
    real_release_cluster.install("v0.46.0")
    operator = ("ClusterServiceVersion", "operators/etcd.v1")
    spec = {"displayName": "etcd", "install": {"strategy": "deployment"}}
    real_release_cluster.api.add(*operator, finalizers=[FINALIZER, "example.com/mine"], spec=spec)
    plan = real_release_cluster.apply("v0.18.2", "--allow-downgrade", "-o", "json").json["plan"]
    assert get_migration_names(plan) == [
        "metrics-port",
        "network-policies",
        "csv-finalizer",
        "group-roles",
        "pod-security",
        "condition-storage",
    ]
    assert real_release_cluster.api.get(*operator)["metadata"]["finalizers"] == ["example.com/mine"]
    assert "finalizers" not in real_release_cluster.api.get(*CSV)["metadata"]
    # The newer CRDs give OperatorGroups a default that the older ones lack.
    actual = {key: obj for key, obj in snapshot_cluster(real_release_cluster).items() if key != operator}
    assert_snapshots_equal(
        actual, expected, except_kinds=["CustomResourceDefinition", "OperatorGroup", "ClusterServiceVersion"]
    )
    real_release_cluster.plan("v0.18.2", "--check")
