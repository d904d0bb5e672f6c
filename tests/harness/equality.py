"""Compare a cluster's raw objects with a fresh install, without using the product's normalization."""

from harness.api import get_object_key
from harness.releases import Manifests

IGNORED_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
IGNORED_ANNOTATIONS = (
    "deployment.kubernetes.io/revision",
    "kubectl.kubernetes.io/last-applied-configuration",
    "olm-upgrade/release",
)
_KINDS = (
    *("CustomResourceDefinition", "Namespace", "ServiceAccount", "ConfigMap", "ClusterRole", "ClusterRoleBinding"),
    *("NetworkPolicy", "Deployment", "OLMConfig", "OperatorGroup", "ClusterServiceVersion", "CatalogSource"),
    *("Certificate", "Issuer"),
)
_fresh_snapshots = {}


def snapshot_cluster(cluster):
    """Return every object of the kinds that releases ship, by key, without its status and the ignored metadata."""
    objects = {get_object_key(obj): obj for kind in _KINDS for obj in cluster.api.list(kind)}
    # The controller manager creates the default ServiceAccounts asynchronously.
    objects = {
        key: obj for key, obj in objects.items() if not (key[0] == "ServiceAccount" and key[1].endswith("/default"))
    }
    for obj in objects.values():
        obj.pop("status", None)
        metadata = obj["metadata"]
        metadata["annotations"] = {
            key: value for key, value in metadata.get("annotations", {}).items() if key not in IGNORED_ANNOTATIONS
        }
        for field in IGNORED_METADATA:
            metadata.pop(field, None)
    return objects


def snapshot_fresh_install(cluster, directory, prepare=None):
    """Return the cached snapshot of a fresh install of `directory`. Call it first: it may reset `cluster`."""
    manifests = Manifests(directory)
    key = repr(vars(manifests)), prepare and prepare.__name__
    if key not in _fresh_snapshots:
        if prepare:
            prepare(cluster)
        cluster.install(manifests)
        _fresh_snapshots[key] = snapshot_cluster(cluster)
        cluster.reset()
    return _fresh_snapshots[key]


def assert_snapshots_equal(actual, expected, except_kinds=()):
    actual, expected = (
        {key: value for key, value in snapshot.items() if key[0] not in except_kinds} for snapshot in (actual, expected)
    )
    assert sorted(actual) == sorted(expected)
    for key in expected:
        assert actual[key] == expected[key], key


def assert_converges(cluster, tag, expected, *flags):
    """Assert that `plan` writes nothing, `apply` makes the planned writes, and a second `apply` is a no-op.

    The resulting snapshot must equal `expected`. Return the plan.
    """
    before = snapshot_cluster(cluster)
    plan = cluster.plan(tag, "--check", *flags, code=4)
    assert cluster.proxy.writes == [] and snapshot_cluster(cluster) == before

    cluster.apply(tag, *flags)
    written = {request.name for request in cluster.proxy.writes if not request.is_internal_write}
    planned = {change["name"] for change in plan["changes"] if change["action"] in ("create", "update", "delete")}
    assert planned <= written <= planned | {entry["name"] for entry in plan["repairs"] + plan["tasks"]}
    assert cluster.is_healthy()
    assert_snapshots_equal(snapshot_cluster(cluster), expected)

    cluster.proxy.requests.clear()
    assert cluster.apply(tag, "-o", "json", *flags).json["changed"] is False
    assert cluster.plan(tag, "--check", *flags)["hasChanges"] is False
    assert cluster.proxy.writes == []
    cluster.proxy.requests.clear()
    return plan
