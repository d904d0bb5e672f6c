import re

import pytest

from harness.api import build_object, wait_until
from harness.cluster import CATALOG, CATALOG_OPERATOR, CSV, OLM_OPERATOR, PACKAGESERVER, RECORD
from harness.equality import assert_snapshots_equal, snapshot_cluster, snapshot_fresh_install
from harness.olm_operator import API_SERVICE, FINALIZER
from harness.releases import MIDDLE, NEW, SAMPLES, get_main_container, get_pod_spec, load_sample

OPERATOR = ("ClusterServiceVersion", "operators/etcd.v1")
OPERATORS_ROLE = ("ClusterRole", "etcd.v1-role")


def add_operator(cluster):
    cluster.api.add(*OPERATOR, finalizers=[FINALIZER], status={"phase": "Succeeded"})
    cluster.api.add("Subscription", "operators/etcd", spec={"name": "etcd"})
    owner = {"olm.owner": "etcd.v1", "olm.owner.namespace": "operators", "olm.owner.kind": "ClusterServiceVersion"}
    cluster.api.add(*OPERATORS_ROLE, labels=owner)


def test_with_no_olm_uninstall_exits_0_and_writes_nothing(cluster):
    for flags in ([], ["--delete-crds"]):
        assert "Nothing to uninstall" in cluster.run("uninstall", *flags).out
    assert cluster.proxy.writes == []


def test_uninstall_shows_its_plan_and_prompts_first(cluster):
    cluster.install(MIDDLE)
    add_operator(cluster)
    assert "- Operator operators/etcd.v1" in cluster.run("uninstall", "--delete-crds", code=2).err
    preview = cluster.run("uninstall", "--dry-run").out
    assert (
        "- Deployment olm/olm-operator" in preview
        and "CustomResourceDefinition" not in preview
        and "- Operator" not in preview
    )
    assert cluster.proxy.writes == []


@pytest.mark.parametrize("broken", [False, True])
def test_by_default_operators_are_kept_without_finalizers_and_apply_reinstalls_olm(cluster, broken):
    expected = snapshot_fresh_install(cluster, SAMPLES / MIDDLE)
    cluster.install(MIDDLE)
    add_operator(cluster)
    if broken:
        cluster.api.patch(*OLM_OPERATOR, {"spec": {"replicas": 0}})
        wait_until(lambda: not cluster.api.list("Pod", "olm", "app=olm-operator"))
    assert "1 operator will keep running" in cluster.run("uninstall", "--yes").out
    assert not any(
        cluster.api.get(*key)
        for key in (CSV, OLM_OPERATOR, PACKAGESERVER, ("APIService", API_SERVICE), ("ClusterRole", "sample-olm"))
    )
    assert "finalizers" not in cluster.api.get(*OPERATOR)["metadata"] and cluster.api.get(*OPERATORS_ROLE)
    assert cluster.api.get("OLMConfig", "cluster") and len(cluster.api.list("OperatorGroup")) == 2
    assert cluster.run("status", "-o", "json", code=1).json["state"] == "absent"
    assert "Nothing to uninstall" in cluster.run("uninstall").out

    cluster.apply(MIDDLE)
    assert_snapshots_equal(
        {key: value for key, value in snapshot_cluster(cluster).items() if key not in (OPERATOR, OPERATORS_ROLE)},
        expected,
    )


def test_delete_crds_removes_operators_first_and_keeps_a_namespace_that_contains_a_user_object(cluster):
    empty = snapshot_cluster(cluster)
    cluster.apply(MIDDLE)
    add_operator(cluster)
    cluster.add_crd("example.com", "Widget")
    cluster.api.apply(build_object("Widget", "operators/mine") | {"apiVersion": "example.com/v1"})
    orphan = {"olm.managed": "true", "operatorframework.io/bundle-unpack-ref": "a"}
    context = {"runAsNonRoot": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    context["seccompProfile"] = {"type": "RuntimeDefault"}
    spec = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a", "securityContext": context}]}
    cluster.api.add("Pod", "olm/unpacked", labels=orphan, spec=spec)
    cluster.proxy.requests.clear()
    output = cluster.run("uninstall", "--delete-crds", "--yes").out
    assert "This removes 1 operator," in output
    assert "Namespace operators stays, since it holds Widget operators/mine" in output
    deleted = [request.path.rpartition("/")[2] for request in cluster.proxy.writes if request.method == "DELETE"]
    order = [
        deleted.index(name)
        for name in (
            "etcd",
            "etcd.v1",
            "packageserver",
            "olm-operator",
            "subscriptions.operators.coreos.com",
            "olm",
            "olm-upgrade",
        )
    ]
    assert order == sorted(order)
    assert snapshot_cluster(cluster).keys() - empty.keys() == {
        ("Namespace", "operators"),
        ("CustomResourceDefinition", "widgets.example.com"),
    }
    assert cluster.api.get(*RECORD) is None


@pytest.mark.parametrize("path_suffix", ["/deployments/olm-operator", "/clusterroles/sample-olm"])
@pytest.mark.first_case_only
def test_an_interrupted_uninstall_is_finished_by_the_next(cluster, path_suffix):
    cluster.install(MIDDLE)
    assert cluster.kill_at_write(lambda request: request.path.endswith(path_suffix), "uninstall", "--yes", after=True)
    assert "`olm-upgrade uninstall`" in cluster.run("status", code=1).out
    cluster.run("uninstall", "--yes")
    assert cluster.api.list("Deployment") == cluster.api.list("NetworkPolicy") == []
    assert not [role for role in cluster.api.list("ClusterRole") if "olm" in role["metadata"]["name"]]


def build_group_labels(name, namespace="team"):
    return {"olm.owner": name, "olm.owner.namespace": namespace, "olm.owner.kind": "OperatorGroup"}


def test_delete_crds_deletes_only_objects_provably_owned_by_olm_and_reports_the_rest(cluster):
    cluster.install(MIDDLE)
    bootstrapped = {"kubernetes.io/bootstrapping": "rbac-defaults"}
    orphan = {"olm.owner": "gone.v1", "olm.owner.namespace": "team", "olm.owner.kind": "ClusterServiceVersion"}
    retained_roles = {
        "built-in-admin": build_group_labels("built-in") | bootstrapped,
        "team-edit": build_group_labels("team"),
        "olm.og.lookalike": build_group_labels("team"),
        "copied-by-hand": orphan,
    }
    for name, labels in (retained_roles | {"olm.og.team.edit-8Xy3": build_group_labels("team")}).items():
        cluster.api.add("ClusterRole", name, labels=labels)
    cluster.add_crd("operators.coreos.com", "Gadget")
    role = {
        "apiGroup": "rbac.authorization.k8s.io",
        "kind": "Role",
        "name": "extension-apiserver-authentication-reader",
    }
    account = {"kind": "ServiceAccount", "name": "olm-operator-serviceaccount", "namespace": "olm"}
    reader = ("RoleBinding", "kube-system/packageserver-service-auth-reader")
    cluster.api.add(*reader, labels={"olm.managed": "true"}, roleRef=role, subjects=[account])
    cluster.add_crd("more.operators.coreos.com", "Gizmo")
    preview, _, summary = cluster.run("uninstall", "--delete-crds", "--yes").out.partition("OLM is uninstalled")
    for name in (*retained_roles, "gadgets.operators.coreos.com"):
        assert re.search(rf"^= \w+ {name} +stays", preview, re.MULTILINE) and name in summary
    assert all(cluster.api.get("ClusterRole", name) for name in retained_roles)
    assert cluster.api.get("ClusterRole", "olm.og.team.edit-8Xy3") is None and cluster.api.get(*reader) is None
    assert sorted(crd["spec"]["names"]["kind"] for crd in cluster.api.list("CustomResourceDefinition")) == [
        "Gadget",
        "Gizmo",
    ]


def add_object_in_non_preferred_version(cluster):
    cluster.add_crd("example.com", "Widget")
    cluster.add_crd("example.com", "Dial", "v1alpha1")
    cluster.api.apply(build_object("Dial", "operators/mine") | {"apiVersion": "example.com/v1alpha1"})
    return "Dial operators/mine"


def add_manual_token(cluster):
    annotations = {"kubernetes.io/service-account.name": "default"}
    cluster.api.add("Secret", "operators/ci", annotations=annotations, type="kubernetes.io/service-account-token")
    return "Secret operators/ci"


def add_custom_event_kind(cluster):
    cluster.add_crd("example.com", "Event")
    cluster.api.apply(build_object("Event", "operators/launch") | {"apiVersion": "example.com/v1"})
    return "Event operators/launch"


def add_manual_endpoints(cluster):
    cluster.api.add("EndpointSlice", "operators/database", addressType="IPv4", endpoints=[])
    return "EndpointSlice operators/database"


def add_operand_with_finalizer(cluster):
    add_operator(cluster)
    csv = cluster.api.get(*OPERATOR)
    owner = {key: csv[key] for key in ("apiVersion", "kind")} | {key: csv["metadata"][key] for key in ("name", "uid")}
    cluster.api.add("ConfigMap", "operators/operand", finalizers=["etcd.example.com/backup"], ownerReferences=[owner])
    return "ConfigMap operators/operand (with the finalizer etcd.example.com/backup)"


def test_a_namespace_is_kept_for_any_user_object_and_the_preview_gives_the_reason(cluster):
    cluster.install(MIDDLE)
    reasons = [
        add(cluster)
        for add in (
            add_object_in_non_preferred_version,
            add_manual_token,
            add_custom_event_kind,
            add_manual_endpoints,
            add_operand_with_finalizer,
        )
    ]
    preview, _, summary = cluster.run("uninstall", "--delete-crds", "--yes").out.partition("OLM is uninstalled")
    assert [reason for reason in reasons if reason not in preview or reason not in summary] == []
    assert cluster.api.get("Namespace", "operators")["status"]["phase"] == "Active"
    assert cluster.api.get("Namespace", "olm") is None


def test_an_object_created_after_the_plan_prevents_the_deletion_of_its_namespace(cluster):
    def add(request):
        if request.is_write and "/customresourcedefinitions/" in request.path:
            cluster.api.add("ConfigMap", "operators/late")

    cluster.install(MIDDLE)
    cluster.proxy.fault = add
    assert "holds ConfigMap operators/late" in cluster.run("uninstall", "--delete-crds", "--yes").out


def test_with_an_api_unavailable_uninstall_finishes_and_keeps_the_namespaces_that_it_cannot_inspect(cluster):
    cluster.install(MIDDLE)
    spec = {"group": "down.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    cluster.api.add("APIService", "v1.down.example.com", spec=spec | {"service": {"namespace": "default", "name": "x"}})
    output = cluster.run("uninstall", "--delete-crds", "--yes").out
    assert "Namespace olm stays, since it holds whatever is in down.example.com/v1, which cannot be read" in output
    assert cluster.api.list("CustomResourceDefinition") == [] and cluster.api.get(*RECORD) is None
    assert cluster.api.get("Namespace", "olm")["status"]["phase"] == "Active"


def test_an_interrupted_uninstall_still_cleans_up_after_the_operators_that_it_deleted(cluster):
    cluster.install(MIDDLE)
    add_operator(cluster)
    assert cluster.kill_at_write(
        lambda request: request.path.endswith("/olm-operator"), "uninstall", "--delete-crds", "--yes"
    )
    assert cluster.api.get(*OPERATOR) is None
    cluster.run("uninstall", "--delete-crds", "--yes")
    assert cluster.api.get(*OPERATORS_ROLE) is None


@pytest.mark.parametrize("next_release", [MIDDLE, NEW])
@pytest.mark.first_case_only
def test_the_next_install_keeps_manual_edits_and_omits_deleted_objects(cluster, next_release):
    def build_customized_sample(tag):
        manifests = load_sample(tag)
        get_main_container(manifests[CATALOG_OPERATOR])["env"] = [{"name": "HTTPS_PROXY", "value": "http://proxy"}]
        get_pod_spec(manifests[CSV])["tolerations"] = [{"key": "infra", "operator": "Exists"}]
        manifests["ServiceAccount", "olm/olm-operator-serviceaccount"]["imagePullSecrets"] = [{"name": "corp"}]
        manifests.remove(CATALOG)
        manifests.remove(("NetworkPolicy", "operators/default-allow-all"))
        return manifests

    expected = snapshot_fresh_install(
        cluster, build_customized_sample(next_release).save(cluster.directory / "expected")
    )
    cluster.install(build_customized_sample(MIDDLE))
    cluster.run("uninstall", "--yes")
    assert "HTTPS_PROXY" not in cluster.run("plan", next_release, "--reset-options").out
    assert "kept: env HTTPS_PROXY" in cluster.apply(next_release).out
    assert_snapshots_equal(snapshot_cluster(cluster), expected)
    cluster.plan(next_release, "--check")
