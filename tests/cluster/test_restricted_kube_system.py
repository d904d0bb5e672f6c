"""Where kube-system refuses writes, as on GKE Autopilot, the lock and the record are in OLM's namespace."""

import pytest

from harness.cluster import CATALOG, RECORD
from harness.preview import run_and_verify_preview
from harness.releases import MIDDLE, NEW, OLD, load_sample

GKE_WARDEN_DENIAL = (
    'leases.coordination.k8s.io is forbidden: User "admin" cannot create resource "leases" in API group "x" in the'
    ' namespace "kube-system": GKE Warden authz [denied by managed-namespaces-limitation]: the namespace is managed'
)
SKIP_IMAGE_PROBE = "--skip-check=images"


def list_record_namespaces(cluster):
    return [
        secret["metadata"]["namespace"]
        for secret in cluster.api.list("Secret")
        if secret["metadata"]["name"] == "olm-upgrade"
    ]


def deny_kube_system_writes(cluster):
    cluster.add_policy("leases-secrets", "request.name != 'olm-upgrade'", "managed namespace", namespace="kube-system")


def deny_kube_system_requests(cluster):
    cluster.proxy.fault = lambda request: (
        (403, GKE_WARDEN_DENIAL) if "/namespaces/kube-system/" in request.path else None
    )


@pytest.mark.parametrize("deny_access", [deny_kube_system_writes, deny_kube_system_requests])
@pytest.mark.first_case_only
def test_every_command_works_with_no_flag(cluster, deny_access):
    deny_access(cluster)
    assert "the lock and the record go in olm" in run_and_verify_preview(cluster, "apply", OLD).out
    cluster.apply(MIDDLE, SKIP_IMAGE_PROBE)
    cluster.run("rollback", "--yes", SKIP_IMAGE_PROBE)
    assert len(cluster.run("history", "-o", "json").json["runs"]) == 3 and list_record_namespaces(cluster) == ["olm"]
    run_and_verify_preview(cluster, "uninstall", "--delete-crds")
    assert list_record_namespaces(cluster) == [] and cluster.api.get("Namespace", "olm") is None


def test_the_record_keeps_its_namespace_when_access_to_kube_system_changes(cluster):
    deny_kube_system_requests(cluster)
    cluster.apply(OLD, "--no-wait")
    cluster.proxy.fault = lambda request: None
    cluster.apply(MIDDLE, "--no-wait", SKIP_IMAGE_PROBE)
    assert list_record_namespaces(cluster) == ["olm"]
    cluster.api.add(*RECORD, data=cluster.api.get("Secret", "olm/olm-upgrade")["data"])
    assert "there are two records" in cluster.assert_refused(NEW)
    cluster.api.delete("Secret", "olm/olm-upgrade")
    deny_kube_system_writes(cluster)
    assert "the lock and the record belong in kube-system" in cluster.assert_refused(NEW)


def test_after_a_plain_uninstall_the_record_is_found_in_an_unusual_namespace(cluster):
    cluster.install(load_sample(MIDDLE).replace_text('"olm"', '"platform"'))
    cluster.api.delete(CATALOG[0], "platform/operatorhubio-catalog")
    deny_kube_system_requests(cluster)
    run_and_verify_preview(cluster, "uninstall")
    cluster.apply(MIDDLE)
    assert (
        list_record_namespaces(cluster) == ["platform"]
        and cluster.is_healthy("platform")
        and not cluster.api.list(CATALOG[0])
    )


def test_a_record_in_an_unrelated_namespace_is_ignored(cluster):
    cluster.apply(OLD, "--no-wait", "--no-default-catalog")
    cluster.api.add("Secret", "default/olm-upgrade", data=cluster.api.get(*RECORD)["data"])
    cluster.api.delete(*RECORD)
    assert cluster.run("history", "-o", "json").json["runs"] == []
