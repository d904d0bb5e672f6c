"""`uninstall` preserves the user's objects, changes only its own CRDs, and finishes after any interruption."""

import secrets
from contextlib import ExitStack

import pytest

from harness.api import build_object, get_object_key, wait_until
from harness.bundles import format_csv_name
from harness.catalog_operator import build_owner_reference
from harness.conversion_webhook import WIDGET_VERSIONS, ConversionWebhook, set_storage_version
from olm_upgrade import Connection
from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.kube.session import connect
from olm_upgrade.operators.actions.storage_migration import (
    check_migration,
    list_crds_to_migrate,
    migrate_stored_objects,
)

CRD = "CustomResourceDefinition"
NO_CONVERSION = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
HELM_METADATA = {"annotations": {"meta.helm.sh/release-name": "widgets"}}
FLAGS = pytest.mark.parametrize("flags", [[], ["--delete-crds"]], ids=["plain", "delete-crds"])


class WidgetOperator(ExitStack):
    """An installed operator with a conversion webhook. Its CRD stores v2, and its one Widget is stored in v1."""

    def __init__(self, tenant, control_plane):
        super().__init__()
        self.tenant, self.api, self._control_plane = tenant, tenant.api, control_plane
        self.package = f"widgets{secrets.token_hex(3)}"
        self.crd_name = f"widgets.{self.package}.example.com"
        self.csv_key = "ClusterServiceVersion", f"{tenant.namespace}/{format_csv_name(self.package, '1.0.0')}"
        self.lease_key = "Lease", f"{tenant.namespace}/olm-upgrade-operators"
        self.binding_key = "RoleBinding", f"kube-system/{self.package}-service-auth-reader"
        self.role_key = "ClusterRole", f"{self.crd_name}-v2-view"

    def install(self):
        tenant, catalog = self.tenant, f"{self.tenant.namespace}/own"
        bundle = {"version": "1.0.0", "crds": {"Widget": WIDGET_VERSIONS}}
        tenant.environment.add_catalog(catalog, {self.package: [bundle]})
        tenant.install(self.package, "1.0.0", catalog=catalog)
        set_storage_version(self.api, self.crd_name, "v1")
        self.widget_path = tenant.add_object(self.package, "Widget", "old", spec={"size": 7}).replace("/v1/", "/v2/")
        # The simulated OLM creates neither conversion webhooks nor the roles for an API.
        definition = {
            "type": "ConversionWebhook",
            "deploymentName": self.package,
            "conversionCRDs": [self.crd_name],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        csv = self.api.patch(*self.csv_key, {"spec": {"webhookdefinitions": [definition]}})
        self.start_webhook(f"{self.package}-service", "olm", ownerReferences=[build_owner_reference(csv)])
        role_ref = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "authentication-reader"}
        subject = {"kind": "ServiceAccount", "namespace": tenant.namespace, "name": self.package}
        self.api.apply(build_object(*self.binding_key, roleRef=role_ref, subjects=[subject]), "olm.install")
        role_labels = {"olm.opgroup.permissions/aggregate-to-0-view": "true"}
        self.api.add(*self.role_key, labels=role_labels, ownerReferences=[build_owner_reference(self.get_crd())])
        set_storage_version(self.api, self.crd_name, "v2")
        wait_until(lambda: self.get_widget_spec() == {"count": 7})
        return self

    def start_webhook(self, service_name, field_manager, **service_metadata):
        webhook = self.enter_context(ConversionWebhook(self._control_plane, self.tenant.namespace, service_name))
        webhook.attach_to_crd(self.crd_name, field_manager, **service_metadata)

    def get_crd(self):
        return self.api.get(CRD, self.crd_name)

    def get_widget_spec(self):
        return self.api.read(self.widget_path)["spec"]

    def run_uninstall(self, *flags, code=0, **variables):
        return self.tenant.run("uninstall", self.package, "--yes", *flags, code=code, **variables)

    def expire_lease(self):
        if self.api.get(*self.lease_key):
            self.api.patch(*self.lease_key, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})

    def list_leftovers(self):
        """Omit the Service, which the CSV owns: the garbage collector needs up to 30 s to discover that kind."""
        kinds = ("Subscription", "ClusterServiceVersion", "InstallPlan", "Deployment", "Role", "Lease", "Pod")
        keys = [get_object_key(obj) for kind in kinds for obj in self.tenant.list(kind)]
        return [
            *keys,
            *self.tenant.get_cluster_object_owners(),
            *filter(None, [self.api.get(*self.role_key), self.api.get(*self.binding_key)]),
        ]

    def assert_removed(self, is_crd_deleted=False):
        assert not self.api.get(*self.lease_key)
        wait_until(lambda: not self.list_leftovers(), description=f"garbage collection of {self.list_leftovers()}")
        crd = self.get_crd()
        if is_crd_deleted:
            assert crd is None
            return
        assert (crd["spec"]["conversion"], crd["status"]["storedVersions"]) == ({"strategy": "None"}, ["v2"])
        assert not crd["metadata"].get("labels") and not crd["metadata"].get("annotations")
        assert self.get_widget_spec() == {"count": 7}


@pytest.fixture
def operator(request, tenant):
    if tenant.environment.is_real:
        pytest.skip("the API server must reach a conversion webhook on loopback")
    with WidgetOperator(tenant, request.getfixturevalue("control_plane")) as widget_operator:
        yield widget_operator.install()
    tenant.environment.proxy.fault = lambda request: None
    tenant.api.delete(CRD, widget_operator.crd_name)


@FLAGS
def test_uninstall_finishes_after_a_kill_at_every_write(operator, flags):
    tenant = operator.tenant
    tenant.run("pin", operator.package, "--yes")
    arguments = tenant.build_arguments("uninstall", operator.package, "--yes", *flags)
    writes = tenant.environment.proxy.kill_after_every_write(
        lambda: tenant.environment.start(*arguments), operator.expire_lease
    )
    assert len(writes) >= 8
    operator.run_uninstall(*flags)
    operator.assert_removed(is_crd_deleted=bool(flags))


@FLAGS
def test_uninstall_tolerates_a_lost_response_at_every_write(operator, flags):
    operator.tenant.run("pin", operator.package, "--yes")
    with operator.tenant.environment.proxy.drop_first_responses():
        operator.run_uninstall(*flags)
    operator.assert_removed(is_crd_deleted=bool(flags))


def test_uninstall_refuses_without_writing_if_objects_cannot_be_rewritten(operator):
    tenant, proxy = operator.tenant, operator.tenant.environment.proxy
    proxy.requests.clear()
    operator.run_uninstall(code=3, **tenant.impersonate_role_user())
    proxy.fault = lambda request: (400, "admission webhook denied it") if request.path == operator.widget_path else None
    assert f"Widget {tenant.namespace}/old" in operator.run_uninstall(code=3).err
    assert proxy.writes == []


def test_migration_never_prunes_fields_without_a_conversion_webhook(operator):
    api, crd_name = operator.api, operator.crd_name
    with connect(Connection(operator.tenant.environment.write_client_kubeconfig("test"))) as session:
        client, csv = session.client, api.get(*operator.csv_key)
        assert list_crds_to_migrate(client, csv) == [crd_name] and check_migration(client, crd_name) is None

        api.patch(CRD, crd_name, NO_CONVERSION)
        assert list_crds_to_migrate(client, csv) == [] and "spec.size" in check_migration(client, crd_name)
        with pytest.raises(OlmUpgradeError, match=r"Widget \S+/old"):
            migrate_stored_objects(client, session.reporter, crd_name)
        assert set(operator.get_crd()["status"]["storedVersions"]) == {"v1", "v2"}


def test_uninstall_does_not_change_a_crd_that_helm_has_adopted(operator):
    api, proxy = operator.api, operator.tenant.environment.proxy
    api.patch(CRD, operator.crd_name, {"metadata": HELM_METADATA})
    operator.run_uninstall(code=3)  # The CRD still depends on the operator's webhook.

    operator.start_webhook("helm-webhook", "helm", **HELM_METADATA)
    expected_crd = operator.get_crd()

    def reset_conversion_as_olm_does(request):
        is_csv_deletion = request.method == "DELETE" and "/clusterserviceversions/" in request.path
        if is_csv_deletion and operator.crd_name in str(api.get(*operator.csv_key)["spec"].get("webhookdefinitions")):
            api.patch(CRD, operator.crd_name, NO_CONVERSION)

    proxy.fault = reset_conversion_as_olm_does
    operator.run_uninstall("--delete-crds")
    assert not operator.tenant.get_csv_phases()
    proxy.requests.clear()
    operator.run_uninstall("--delete-crds")  # Only the stale label is left.
    assert proxy.writes == []
    assert operator.get_crd() == expected_crd and api.get(*operator.role_key)
    assert operator.get_widget_spec() == {"count": 7}


def test_a_stale_label_alone_does_not_make_a_crd_deletable(operator):
    """Helm does not annotate the CRDs of a chart's crds/ directory."""
    api = operator.api
    api.patch(CRD, operator.crd_name, NO_CONVERSION)
    api.delete(*get_object_key(operator.tenant.get_subscription(operator.package)))
    api.delete(*operator.csv_key)
    operator.run_uninstall("--delete-crds")
    assert api.read(operator.widget_path.replace("/v2/", "/v1/"))["spec"] == {"size": 7}
    assert api.get(*operator.role_key)
