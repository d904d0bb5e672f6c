"""`explain`, `list` and `versions`. Every fix that is printed is run."""


def test_a_pending_plan_is_not_reported_as_unpacking(tenant):
    assert "Add -A" in tenant.run("list").out
    tenant.install("channels", "1.0.0")
    tenant.subscribe("alpha", "1.0.0")
    tenant.wait_for_plan(alpha="1.0.0")
    explanation = tenant.get_explanation("alpha")
    assert [cause["code"] for cause in explanation["operators"][0]["causes"]] == [
        "awaits-approval"
    ] and not explanation["broken"]
    (row,) = tenant.run("list", "--outdated", "-o", "json").json["operators"]
    assert (row["package"], row["newest"], row["newerChannels"], row["health"]) == (
        "channels",
        "1.0.0",
        ["fast", "island"],
        "healthy",
    )
    versions = tenant.run("versions", "channels", "-o", "json").json["versions"]
    assert {(entry["channel"], entry["version"]) for entry in versions if entry["installed"]} == {
        ("stable", "1.0.0"),
        ("fast", "1.0.0"),
    }
    assert "Did you mean channels?" in tenant.run("versions", "chanels", code=3).err


def test_a_channel_with_no_path_from_the_installed_version_is_found(tenant):
    tenant.install("channels", "1.0.0")
    tenant.edit_subscription("channels", channel="island")
    cause = tenant.wait_for_cause("no-path", "channels")
    assert cause["broken"] and "from 1.0.0" in cause["message"]
    tenant.environment.run_in_shell(cause["fixes"][0])
    tenant.wait_until(lambda: not tenant.get_explanation()["broken"], "the remediation to take effect")


def test_a_missing_and_a_second_operator_group_are_fixed_by_the_first_step(tenant_factory):
    tenant = tenant_factory()
    tenant.api.add("Namespace", tenant.namespace)
    tenant.subscribe("beta", approval="Automatic")
    tenant.environment.run_in_shell(tenant.wait_for_cause("operator-group")["fixes"][0])
    tenant.wait_for_csvs(beta="2.1.0")
    tenant.api.add("OperatorGroup", f"{tenant.namespace}/zz-second", spec={"targetNamespaces": [tenant.namespace]})
    tenant.environment.run_in_shell(tenant.wait_for_cause("operator-group")["fixes"][0])
    assert [group["metadata"]["name"] for group in tenant.list("OperatorGroup")] == [tenant.namespace]


def test_deleting_an_unreachable_catalog_is_suggested_only_if_it_is_unused(tenant):
    tenant.subscribe("beta", catalog=f"{tenant.namespace}/dead")
    tenant.api.add("CatalogSource", f"{tenant.namespace}/dead", spec={"sourceType": "grpc", "address": "127.0.0.1:1"})
    (inspect_command,) = tenant.wait_for_cause("dead-catalog")["fixes"]
    assert "delete" not in inspect_command and "dead" in tenant.environment.run_in_shell(inspect_command).out
    tenant.edit_subscription("beta", source="test", sourceNamespace="olm")
    tenant.wait_until(lambda: len(tenant.wait_for_cause("dead-catalog")["fixes"]) == 2, "the second fix")
    tenant.environment.run_in_shell(tenant.wait_for_cause("dead-catalog")["fixes"][1])
    tenant.wait_for_plan(beta="2.1.0")
    assert not tenant.get_explanation()["broken"]


def test_a_quota_that_blocks_unpacking_is_named(tenant):
    catalog = f"{tenant.namespace}/own"
    tenant.environment.add_catalog(catalog, {"fixed": ["1.0.0", "1.1.0"]})
    tenant.api.add("ResourceQuota", f"{tenant.namespace}/tight", spec={"hard": {"count/jobs.batch": "0"}})
    tenant.wait_until(lambda: tenant.list("ResourceQuota")[0]["status"].get("used"), "the quota to count")
    tenant.subscribe("fixed", catalog=catalog)
    cause = tenant.wait_for_cause("unpack-quota", "fixed")
    assert "count/jobs.batch" in cause["message"] and "tight" in tenant.environment.run_in_shell(cause["fixes"][0]).out


def test_an_orphaned_pin_and_a_recreated_subscription_are_fixed(tenant):
    tenant.install("beta", "2.0.0")
    tenant.run("pin", "beta", "--yes")
    tenant.api.delete("Subscription", f"{tenant.namespace}/beta")
    tenant.environment.run_in_shell(tenant.wait_for_cause("orphaned-pin")["fixes"][0])
    tenant.subscribe("beta")
    fix = tenant.wait_for_cause("unadopted-csv", "beta")["fixes"][0]
    tenant.wait_until(
        lambda: tenant.list_pending_plans() or not tenant.environment.run_in_shell(fix), "OLM to adopt the CSV"
    )
    tenant.wait_for_plan(beta="2.1.0")
