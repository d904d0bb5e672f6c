"""`apply` forces OLM to reconnect to a new catalog as soon as it serves, and then reverts its edits."""

import json

from harness import slow_catalog

PACKAGES = {"quick": ["1.0.0"]}


def write_file(tenant):
    catalog = {"name": slow_catalog.NAME, "namespace": tenant.namespace, "image": tenant.environment.publish(PACKAGES)}
    content = {"catalogs": [catalog], "operators": [{"package": "quick", "namespace": tenant.namespace}]}
    file = tenant.environment.directory / f"{tenant.namespace}.yaml"
    file.write_text(json.dumps(content))
    return file


def get_remaining_edits(tenant):
    catalog, service = (tenant.api.get(kind, f"{tenant.namespace}/slow") for kind in ("CatalogSource", "Service"))
    fields = [*catalog["spec"], *service["spec"], *service["metadata"].get("labels", {})]
    return {"address", "publishNotReadyAddresses", "olm-upgrade/hurried"} & set(fields)


def test_the_forced_reconnect_is_in_the_plan_and_leaves_no_edits(tenant):
    file = write_file(tenant)
    assert "so that OLM connects sooner" in tenant.environment.run("plan", "-f", file).out
    tenant.environment.run("apply", "-f", file, "--yes")
    assert (tenant.get_csv_phases(), get_remaining_edits(tenant)) == ({"quick.v1.0.0": "Succeeded"}, set())
    assert "connects sooner" not in tenant.environment.run("plan", "-f", file, "--check").out

    # Simulate a run that was killed with only these edits left to revert.
    path, label_patch = f"{tenant.namespace}/slow", {"metadata": {"labels": {"olm-upgrade/hurried": "slow"}}}
    tenant.api.patch("Service", path, label_patch | {"spec": {"publishNotReadyAddresses": True}})
    tenant.api.patch("CatalogSource", path, {"spec": {"address": f"SLOW.{tenant.namespace}.svc:50051"}})
    assert "undo an interrupted run's edits" in tenant.environment.run("plan", "-f", file, "--check", code=4).out
    tenant.environment.run("apply", "-f", file, "--yes")
    assert get_remaining_edits(tenant) == set()

    tenant.api.patch("Service", path, {"spec": {"publishNotReadyAddresses": True}})
    tenant.environment.run("apply", "-f", file, "--yes")
    assert get_remaining_edits(tenant) == {"publishNotReadyAddresses"}  # Without the label, it is an admin's edit.


def test_killed_after_every_write_in_turn_the_forced_reconnect_leaves_no_edits(tenant):
    arguments = ("apply", "-f", write_file(tenant), "--yes")
    writes = tenant.environment.proxy.kill_after_every_write(
        lambda: tenant.environment.start(*arguments), tenant.delete_lease
    )
    assert any("/services/" in write.path for write in writes)
    assert (tenant.get_csv_phases(), get_remaining_edits(tenant)) == ({"quick.v1.0.0": "Succeeded"}, set())
