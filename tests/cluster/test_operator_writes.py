"""The writes of `operators`, on namespaces captured from real OLM. Nothing here resolves: each test stops where OLM
would have to respond, or writes OLM's single response itself."""

import json

import yaml

from harness import command
from harness.api import get_object_key, wait_until
from harness.control_plane import write_kubeconfig
from harness.operators import load_capture
from harness.releases import MIDDLE, NEW, ROOT


class CapturedNamespace:
    def __init__(self, cluster, name):
        capture = load_capture("v0.46.0", name)
        self.cluster, self.api, self.namespace = cluster, cluster.api, capture["namespace"]
        cluster.install(MIDDLE)
        cluster.api.delete("CatalogSource", "olm/operatorhubio-catalog")
        cluster.api.add("Namespace", self.namespace)
        wait_until(lambda: cluster.api.get("ServiceAccount", f"{self.namespace}/default"))
        for obj in sorted(capture["objects"], key=lambda obj: obj["kind"] != "CatalogSource"):
            self._restore(obj)
        self._bind_shipped_roles()

    def _restore(self, obj):
        obj["metadata"] = {
            key: value
            for key, value in obj["metadata"].items()
            if key in ("name", "namespace", "labels", "annotations")
        }
        if obj["kind"] == "PackageManifest":
            self.cluster.simulation.packages.packages.append(obj)
        elif obj["kind"] != "Job":
            obj["spec"].pop("install", None)  # No controller creates its Deployments in these tests.
            obj.get("status", {}).get("connectionState", {}).pop("lastConnect", None)
            self.api.apply(obj)

    def _bind_shipped_roles(self):
        roles = yaml.safe_load_all((ROOT / "manifests" / "operators-role.yaml").read_text())
        for role, namespace in zip(roles, (self.namespace, "olm"), strict=True):
            role["metadata"]["namespace"] = namespace
            self.api.apply(role)
            reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role["metadata"]["name"]}
            self.api.add(
                "RoleBinding", get_object_key(role)[1], roleRef=reference, subjects=[{"kind": "User", "name": "team"}]
            )
        self.kubeconfig = self.cluster.write_client_kubeconfig("team", **{"as": "team"})

    def start(self, *arguments):
        return self.cluster.start("operators", *arguments, "-n", self.namespace, KUBECONFIG=self.kubeconfig)

    def run(self, *arguments, code=0):
        return command.wait_for_exit(self.start(*arguments)).expect(code)

    def list_plans(self, approved=False):
        return [plan for plan in self.api.list("InstallPlan", self.namespace) if plan["spec"]["approved"] == approved]

    def list_pins(self):
        return self.api.list("ClusterServiceVersion", self.namespace, "olm-upgrade/pin")

    def get_required_versions(self):
        (pin,) = self.list_pins()
        properties = json.loads(pin["metadata"]["annotations"]["operatorframework.io/properties"])["properties"]
        return {
            entry["value"]["packageName"]: entry["value"]["versionRange"]
            for entry in properties
            if "packageName" in entry["value"]
        }

    def list_subscriptions(self):
        return [
            (obj["metadata"].get("annotations"), obj["spec"]) for obj in self.api.list("Subscription", self.namespace)
        ]

    def set_status(self, kind, name, **status):
        self.api.patch(kind, f"{self.namespace}/{name}", {"status": status}, "/status")

    def wait_for_message(self, process, text):
        assert any(text in line for line in process.stderr)


def test_reading_and_dry_runs_need_only_the_shipped_role_and_write_nothing(cluster):
    team = CapturedNamespace(cluster, "shared")
    assert (
        "beta     -          2.0.0 " in team.run("list").out
        and "also carries alpha 1.1.0" in team.run("explain", "beta").out
    )
    for arguments in (["approve", "beta"], ["pin", "alpha"]):
        assert "alpha 1.0.0" in team.run(*arguments, "--dry-run").out.replace(" to ", " ")
        assert "Add --yes" in team.run(*arguments, code=2).err
    assert cluster.proxy.writes == []


def test_list_all_excludes_copies_pins_and_olm_itself(cluster):
    team = CapturedNamespace(cluster, "pinned")
    cluster.api.add("ClusterServiceVersion", "default/alpha.v1.0.0", labels={"olm.copiedFrom": team.namespace})
    cluster.api.add("ClusterServiceVersion", "default/by-hand.v3", spec={"version": "3.0.0"})
    listed = cluster.run("operators", "list", "-A", "-o", "json").json["operators"]
    assert [(row["package"], row["pin"]) for row in listed] == [
        ("by-hand.v3", None),
        ("alpha", "1.0.0"),
        ("beta", None),
    ]


def test_missing_permissions_are_reported_before_the_first_write(cluster):
    team = CapturedNamespace(cluster, "shared")
    team.kubeconfig = cluster.add_user(
        "reader", {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    )
    for arguments in (["approve", "beta"], ["pin", "alpha"]):
        assert "delete installplans" in team.run(*arguments, "--yes", code=3).err
    assert cluster.proxy.writes == []


def test_approve_is_guarded_by_the_resource_version_and_waits_for_the_csv(cluster):
    team = CapturedNamespace(cluster, "past-start")
    (plan,) = team.list_plans()
    process = team.start("approve", "alpha", "--yes", "-o", "json")
    team.wait_for_message(process, "to install alpha 1.1.0")
    (write,) = (
        request for request in cluster.proxy.writes if "/leases" not in request.path and "/pods" not in request.path
    )
    assert json.loads(write.body) == {
        "metadata": {"resourceVersion": plan["metadata"]["resourceVersion"]},
        "spec": {"approved": True},
    }
    cluster.api.add(
        "ClusterServiceVersion",
        f"{team.namespace}/alpha.v1.1.0",
        spec={"version": "1.1.0"},
        status={"phase": "Installing"},
    )
    team.set_status("InstallPlan", plan["metadata"]["name"], phase="Complete")
    team.wait_for_message(process, "alpha 1.1.0 to start")
    team.set_status("ClusterServiceVersion", "alpha.v1.1.0", phase="Succeeded")
    cluster.api.delete("ClusterServiceVersion", f"{team.namespace}/alpha.v1.0.0")
    team.set_status("Subscription", "alpha", installedCSV="alpha.v1.1.0", state="AtLatestKnown")
    assert command.wait_for_exit(process).expect(0).json["operators"][0]["installed"] == "1.1.0"


def test_the_pin_exists_before_a_plan_is_deleted_and_is_removed_when_olm_offers_nothing(cluster):
    team = CapturedNamespace(cluster, "shared")
    before, required = team.list_subscriptions(), []
    cluster.proxy.fault = lambda request: (
        required.append(team.get_required_versions())
        if request.method == "DELETE" and "/installplans/" in request.path
        else None
    )
    output = team.run("approve", "beta", "--yes", "--timeout=25s", code=1).err
    assert (
        "timed out after 25s waiting for a plan for beta" in output
        and required
        and all(versions == {"alpha": "1.0.0"} for versions in required)
    )
    assert (team.list_pins(), team.list_plans(), team.list_subscriptions()) == ([], [], before) and len(
        team.list_plans(approved=True)
    ) == 1


def test_a_killed_approves_pin_is_found_by_explain_and_removed_by_refresh(cluster):
    team = CapturedNamespace(cluster, "shared")
    assert cluster.proxy.kill_at_write(
        lambda request: "/installplans/" in request.path, False, lambda: team.start("approve", "beta", "--yes")
    )
    cluster.api.delete("Lease", f"{team.namespace}/olm-upgrade-operators")
    output = team.run("explain").out
    assert "approve beta=2.0.0" in output and "  Next step:\n    $ olm-upgrade operators approve" in output
    team.run("refresh", "--yes")
    assert team.list_pins() == []


def test_pin_and_unpin_leave_the_subscription_unchanged_and_are_idempotent(cluster):
    team = CapturedNamespace(cluster, "past-start")
    before = team.list_subscriptions()
    team.run("pin", "alpha", "1.1.0", "--yes")
    assert team.get_required_versions() == {"alpha": "<=1.1.0"} and len(team.list_plans()) == 1
    process = team.start("pin", "alpha", "--yes")
    wait_until(lambda: not team.list_plans())
    # Simulate an in-flight resolution that writes back a stale status: OLM would wait for that plan indefinitely.
    team.set_status("Subscription", "alpha", conditions=[])
    command.wait_for_exit(process).expect(0)
    status = cluster.api.get("Subscription", f"{team.namespace}/alpha")["status"]
    assert (
        team.get_required_versions() == {"alpha": "1.0.0"}
        and "installPlanRef" not in status
        and status["installedCSV"] == "alpha.v1.0.0"
    )
    assert "Nothing to do" in team.run("pin", "alpha").out
    team.run("unpin", "alpha", "--yes")
    assert "Nothing to do" in team.run("unpin", "alpha").out and (team.list_pins(), team.list_subscriptions()) == (
        [],
        before,
    )


def test_refresh_waits_until_the_subscription_reports_the_plan_and_first_drops_the_generated_by_annotation(cluster):
    team = CapturedNamespace(cluster, "stale")
    key = ("Subscription", f"{team.namespace}/alpha")
    conditions = cluster.api.get(*key)["status"]["conditions"]
    cluster.api.patch(*key, {"metadata": {"annotations": {"olm.generated-by": "install-first"}}})
    team.set_status("Subscription", "alpha", conditions=[])
    process = team.start("refresh", "--yes")
    wait_until(lambda: any("/installplans?watch" in request.url for request in cluster.proxy.requests))
    assert len(team.list_plans()) == 1
    team.set_status("Subscription", "alpha", conditions=conditions)
    wait_until(lambda: not team.list_plans())
    assert "olm.generated-by" not in cluster.api.get(*key)["metadata"].get("annotations", {})
    team.set_status("Subscription", "alpha", installPlanRef=None, currentCSV="alpha.v1.1.1")
    command.wait_for_exit(process).expect(0)


def test_refresh_deletes_failed_unpack_jobs_and_no_other(cluster):
    team = CapturedNamespace(cluster, "unpack-failed")
    (job,) = (obj for obj in load_capture("v0.46.0", "unpack-failed")["objects"] if obj["kind"] == "Job")
    failed = {"startTime": job["status"]["startTime"], "conditions": job["status"]["conditions"]}
    for name, container_command in (
        ("unpack", job["spec"]["template"]["spec"]["containers"][0]["command"]),
        ("backup", ["backup"]),
    ):
        pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "x", "command": container_command}]}
        cluster.api.add("Job", f"olm/{name}", spec={"template": {"spec": pod}}, status=failed)
    team.run("refresh", "--yes")
    assert [job["metadata"]["name"] for job in cluster.api.list("Job")] == ["backup"]


def test_olms_own_plan_mentions_install_plans_in_mid_install(cluster):
    cluster.install(MIDDLE)
    for name, phase in (("busy", "Installing"), ("waiting", "RequiresApproval")):
        status = {
            "installPlanRef": {"name": f"install-{name}"},
            "conditions": [{"type": "InstallPlanPending", "reason": phase}],
        }
        cluster.api.add("Subscription", f"operators/{name}", status=status)
    assert "executing 1 InstallPlan: operators/install-busy\n" in cluster.run("plan", NEW).out


def test_explain_reports_when_olm_itself_is_down_or_absent(cluster):
    assert "this cluster has no OLM" in cluster.run("operators", "explain", code=1).err
    team = CapturedNamespace(cluster, "past-start")
    cluster.api.patch("Deployment", "olm/catalog-operator", {"spec": {"replicas": 0}})
    wait_until(lambda: not cluster.api.get("Deployment", "olm/catalog-operator")["status"].get("availableReplicas"))
    output = cluster.run("operators", "explain", "-n", team.namespace, "--context=test", code=1).out
    assert (
        "no pod is ready in Deployment olm/catalog-operator" in output
        and "$ olm-upgrade status --context test" in output
    )


def test_list_explain_and_diff_accept_every_namespace_and_several_clusters(cluster):
    team = CapturedNamespace(cluster, "past-start")
    kubeconfig = write_kubeconfig(
        cluster.directory / "both", {name: (cluster.build_cluster_entry(name), {}) for name in ("east", "west")}
    )
    for name, key in (("list", "operators"), ("explain", "namespaces"), ("diff", "upgrades")):
        clusters = cluster.run("operators", name, "-A", "--context=*st", "-o", "json", KUBECONFIG=kubeconfig).json[
            "clusters"
        ]
        assert [(entry["context"], entry["result"][key][0]["namespace"]) for entry in clusters] == [
            ("east", team.namespace),
            ("west", team.namespace),
        ]
    cluster.run("operators", "approve", "alpha", "--context=east", "--context=west", KUBECONFIG=kubeconfig, code=2)


def test_a_subscription_with_a_dangling_plan_reference_is_reported_and_repaired(cluster):
    team = CapturedNamespace(cluster, "past-start")
    (plan,) = team.list_plans()
    subscription_name = f"{team.namespace}/alpha"
    assert "InstallPlanPending" in str(cluster.api.get("Subscription", subscription_name)["status"]["conditions"])
    cluster.api.delete(*get_object_key(plan))
    assert "which is gone" in team.run("explain", "alpha", code=1).out
    assert "forget the deleted InstallPlan" in team.run("refresh", "--yes").out
    status = cluster.api.get("Subscription", subscription_name)["status"]
    assert not {"installPlanRef", "currentCSV"} & status.keys() and "InstallPlanPending" not in str(status)
    assert status["installedCSV"] == "alpha.v1.0.0"
