"""Subscriptions that cannot progress: `explain` exits non-zero, and the command that it prints unblocks them."""

import pytest

from harness.api import get_object_key

PACKAGES = {"stalled": ["1.0.0", "1.1.0"]}


@pytest.fixture
def catalog(tenant):
    path = f"{tenant.namespace}/own"
    tenant.environment.add_catalog(path, PACKAGES)
    return path


def test_refresh_fails_while_a_catalog_is_unreachable_and_list_does_not_omit_its_operator(tenant, catalog):
    tenant.install("stalled", "1.1.0", catalog=catalog)
    assert tenant.run("list", "--outdated", "-o", "json").json["operators"] == []
    tenant.api.add("CatalogSource", f"{tenant.namespace}/dead", spec={"sourceType": "grpc", "address": "127.0.0.1:1"})
    tenant.edit_subscription("stalled", source="dead")
    tenant.wait_until(
        lambda: "ResolutionFailed" in str(tenant.get_subscription("stalled")["status"]), "the resolver error"
    )
    assert "Add `--" not in tenant.run("explain", "--context", "test", code=1).err
    tenant.run("refresh", "--yes", code=1)
    assert tenant.run("list", "--outdated", "-o", "json").json["operators"][0]["catalogError"]
    tenant.api.delete("CatalogSource", f"{tenant.namespace}/dead")
    (row,) = tenant.run("list", "--outdated", "-o", "json").json["operators"]
    assert row["catalogError"] and row["outdated"] is False


def test_a_missing_service_account_of_the_operator_group_is_created_by_the_first_step(tenant):
    tenant.api.patch("OperatorGroup", f"{tenant.namespace}/own", {"spec": {"serviceAccountName": "installer"}})
    tenant.subscribe("beta")
    tenant.environment.run_in_shell(tenant.wait_for_cause("operator-group")["fixes"][0])
    tenant.wait_until(lambda: not tenant.get_explanation()["causes"], "the OperatorGroup to be reconciled")


def test_a_deleted_csv_is_offered_again_at_the_same_version(tenant, catalog):
    tenant.install("stalled", "1.1.0", catalog=catalog)
    tenant.edit_subscription("stalled", startingCSV="stalled.v1.0.0")
    tenant.api.delete("ClusterServiceVersion", f"{tenant.namespace}/stalled.v1.1.0")
    tenant.environment.run_in_shell(tenant.wait_for_cause("missing-csv", "stalled")["fixes"][0])
    tenant.run("approve", "stalled", "--yes")
    tenant.wait_for_csvs(stalled="1.1.0")


def test_refresh_recreates_deleted_rbac_objects(tenant, catalog, monkeypatch):
    def get_unmet_requirements(_, csv):
        name = f"{csv['metadata']['namespace']}/{csv['spec']['displayName']}"
        requirement = {"kind": "ServiceAccount", "name": "stalled", "status": "NotPresent"}
        return [] if tenant.api.get("ServiceAccount", name) else [requirement]

    tenant.install("stalled", "1.1.0", catalog=catalog)
    old_pods, selector = (
        tenant.get_pod_versions("stalled"),
        f"olm.owner=stalled.v1.1.0,olm.owner.namespace={tenant.namespace}",
    )
    for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"):
        for obj in tenant.api.list(kind, labels=selector):
            tenant.api.delete(*get_object_key(obj))
    tenant.api.delete("ServiceAccount", f"{tenant.namespace}/stalled")
    if not tenant.environment.is_real:  # The simulation neither checks RBAC nor revisits a CSV that has succeeded.
        monkeypatch.setattr("harness.csv_operator.CsvOperator._list_unmet_requirements", get_unmet_requirements)
        csv_path = f"{tenant.namespace}/stalled.v1.1.0"
        tenant.api.patch("ClusterServiceVersion", csv_path, {"status": {"phase": "Pending"}}, "/status")
    tenant.environment.run_in_shell(tenant.wait_for_cause("missing-rbac", "stalled")["fixes"][0])
    assert tenant.get_csv_phases() == {"stalled.v1.1.0": "Succeeded"} and not tenant.get_explanation()["broken"]
    assert old_pods.keys().isdisjoint(tenant.get_pod_versions("stalled"))
    user = f"system:serviceaccount:{tenant.namespace}:stalled"
    tenant.environment.run_in_shell(f"kubectl auth can-i get configmaps --all-namespaces --as={user}")
