"""Turning off the default catalog while Subscriptions use it. On real OLM, run this module alone."""

import json

from harness.declared_tenant import DeclaredTenant
from harness.tenant import Tenant

DEFAULT_CATALOG = "olm/operatorhubio-catalog"
PACKAGES = {"first": ["1.0.0"], "second": ["1.0.0"]}


def test_the_default_catalog_is_deleted_only_after_the_same_run_has_moved_its_subscriptions(bare_environment):
    environment, image = bare_environment, bare_environment.publish(PACKAGES)
    patch = {"target": {"kind": "CatalogSource"}, "patch": [{"op": "replace", "path": "/spec/image", "value": image}]}
    declared_tenant = DeclaredTenant(Tenant(environment), PACKAGES)
    tenant = declared_tenant.tenant

    def apply_file(olm, code=0, **catalogs):
        _, path = declared_tenant.write_file(**{package: {"catalog": name} for package, name in catalogs.items()})
        path.write_text(json.dumps(json.loads(path.read_text()) | {"olm": {"version": environment.version, **olm}}))
        return environment.run("apply", "-f", path, "--yes", "-o", "json", code=code).json

    apply_file({"defaultCatalog": True, "patches": [patch]}, **dict.fromkeys(PACKAGES, "operatorhubio-catalog"))
    pods = tenant.get_pod_versions("first")

    findings = apply_file({"defaultCatalog": False}, code=3, first="declared")["plan"]["olm"]["findings"]
    assert [finding["check"] for finding in findings if finding["severity"] == "blocker"] == ["catalog-in-use"]
    environment.run("apply", environment.version, "--no-default-catalog", "--reset-options", "--yes", code=3)
    assert environment.api.get("CatalogSource", DEFAULT_CATALOG)

    environment.proxy.requests.clear()
    apply_file({"defaultCatalog": False}, first="declared", second="declared")
    assert {subscription["spec"]["source"] for subscription in tenant.list("Subscription")} == {"declared"}
    paths = [write.path for write in environment.proxy.writes]
    deletion_index = next(index for index, path in enumerate(paths) if path.endswith("/operatorhubio-catalog"))
    assert not any("/subscriptions/" in path for path in paths[deletion_index:])
    assert environment.api.get("CatalogSource", DEFAULT_CATALOG) is None and tenant.get_pod_versions("first") == pods
    tenant.remove()
