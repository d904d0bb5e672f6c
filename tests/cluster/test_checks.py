"""Each check blocks with nothing changed, and reports no finding for the most similar valid case."""

import base64
import copy
import json
import random

import pytest

from harness.api import ApiStatusError, build_api_path, build_object, wait_until
from harness.cluster import CATALOG_OPERATOR, CSV, OLM_OPERATOR, PACKAGESERVER
from harness.releases import MIDDLE, NEW, OLD, get_main_container, get_pod_spec, load_sample
from harness.servers import Server
from olm_upgrade.manifests.pod_security import ENFORCE_LABEL, list_violations

READ_ALL = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
RESTRICTED_POD = get_pod_spec(load_sample(MIDDLE)[CATALOG_OPERATOR]) | {"serviceAccountName": "default"}
PLAIN_POD = {"containers": [{"name": "main", "image": "app:1"}]}


def assert_blocked(cluster, check, *arguments, **variables):
    """Assert that exactly the space-separated checks in `check` block `apply`. Return their messages and hints."""
    cluster.proxy.requests.clear()
    findings = cluster.apply(*arguments, "-o", "json", code=3, **variables).json["plan"]["findings"]
    blockers = [finding for finding in findings if finding["severity"] == "blocker"]
    assert (
        cluster.proxy.writes == []
        and {finding["check"] for finding in blockers} == set(check.split())
        and all(finding["hint"] for finding in blockers)
    )
    return "\n".join(f"{finding['message']}\n{finding['hint']}" for finding in blockers)


def has_no_finding(cluster, check, *arguments, **variables):
    return check not in {finding["check"] for finding in cluster.plan(*arguments, **variables)["findings"]}


def add_controller(cluster, namespace, command="/bin/olm"):
    deployment = load_sample(OLD)[OLM_OPERATOR]
    deployment["metadata"]["namespace"], get_main_container(deployment)["command"] = namespace, [command]
    cluster.api.add("Namespace", namespace)
    cluster.api.apply(deployment)


def add_pod(cluster, name, spec, **metadata):
    wait_until(lambda: cluster.api.get("ServiceAccount", f"{name.partition('/')[0]}/default"))
    cluster.api.add("Pod", name, spec=spec, **metadata)


def test_openshift(cluster):
    assert has_no_finding(cluster, "openshift", MIDDLE)
    add_controller(cluster, "openshift-operator-lifecycle-manager")
    assert "this is OpenShift" in assert_blocked(cluster, "openshift", OLD)
    assert "OpenShift" in cluster.run("uninstall", "--yes", code=3).err


def test_second_olm(cluster):
    cluster.install(OLD)
    add_controller(cluster, "namesake", "/bin/unrelated")
    assert has_no_finding(cluster, "second-olm", MIDDLE)
    add_controller(cluster, "another")
    assert "another, olm" in assert_blocked(cluster, "second-olm", MIDDLE)


def test_downgrade(cluster):
    cluster.install(MIDDLE)
    assert "v0.90.0 is older than the installed v0.91.0" in assert_blocked(cluster, "downgrade", OLD)
    assert has_no_finding(cluster, "downgrade", OLD, "--allow-downgrade") and has_no_finding(cluster, "downgrade", NEW)


@pytest.mark.exhaustive
def test_known_bad_blocks_only_where_olm_could_not_work(real_release_cluster):
    def serve_api_on(port):
        real_release_cluster.api.add(
            "EndpointSlice",
            "default/kubernetes",
            addressType="IPv4",
            endpoints=[],
            ports=[{"name": "https", "port": port}],
        )

    serve_api_on(443)
    output = assert_blocked(real_release_cluster, "known-bad", "v0.35.0")
    assert "6443 only, and this cluster's is 443" in output and "Choose v0.41.0" in output
    assert has_no_finding(real_release_cluster, "known-bad", "v0.41.0")
    serve_api_on(6443)
    assert [
        (finding["check"], finding["severity"]) for finding in real_release_cluster.plan("v0.35.0")["findings"]
    ] == [("known-bad", "warning")]
    assert "no /bin/cp" in assert_blocked(real_release_cluster, "known-bad", "v0.18.0")
    real_release_cluster.plan("v0.24.0")
    real_release_cluster.api.patch("Node", "simulated", {"metadata": {"labels": {"kubernetes.io/arch": "arm64"}}})
    assert "arm64" in assert_blocked(real_release_cluster, "known-bad", "v0.24.0")


def test_kinds(real_release_cluster):
    assert "does not serve cert-manager.io/v1" in assert_blocked(real_release_cluster, "kinds known-bad", "v0.36.0")
    real_release_cluster.add_cert_manager()
    assert has_no_finding(real_release_cluster, "kinds", "v0.36.0")


def test_kubernetes_version(cluster):
    def fake_version(version):
        cluster.proxy.fault = lambda request: {"gitVersion": version} if request.path == "/version" else None

    fake_version("v1.21.14-eks-a737599")
    assert "needs Kubernetes 1.22 or newer, and this is v1.21.14-eks" in assert_blocked(
        cluster, "kubernetes-version", MIDDLE
    )
    fake_version("v1.22.0+k3s1")
    assert has_no_finding(cluster, "kubernetes-version", MIDDLE)


def test_permissions_reports_missing_escalate_and_bind(cluster):
    editor_rule = READ_ALL | {"verbs": ["get", "list", "watch", "create", "update", "patch", "delete"]}
    output = assert_blocked(cluster, "permissions", MIDDLE, KUBECONFIG=cluster.add_user("editor", editor_rule))
    assert "escalate clusterroles.rbac.authorization.k8s.io/sample-olm" in output and "bind clusterroles" in output
    installer = cluster.add_user("installer", editor_rule | {"verbs": [*editor_rule["verbs"], "escalate", "bind"]})
    assert has_no_finding(cluster, "permissions", MIDDLE, KUBECONFIG=installer)
    cluster.apply(MIDDLE, KUBECONFIG=installer)


def test_a_read_only_user_gets_the_same_plan_marked_as_not_dry_run(cluster):
    cluster.apply(OLD)
    groups = [
        "apps",
        "apiextensions.k8s.io",
        "apiregistration.k8s.io",
        "networking.k8s.io",
        "operators.coreos.com",
        "rbac.authorization.k8s.io",
    ]
    core = READ_ALL | {"apiGroups": [""], "resources": ["namespaces", "pods", "configmaps", "serviceaccounts"]}
    plan, full_plan = (
        cluster.plan(MIDDLE, KUBECONFIG=cluster.add_user("reader", READ_ALL | {"apiGroups": groups}, core)),
        cluster.plan(MIDDLE),
    )
    assert (plan["dryRun"], full_plan["dryRun"], plan["changes"]) == (False, True, full_plan["changes"])
    assert "not dry-run" in str(plan["findings"]) and "missing permission to read the record" in str(plan["findings"])


def test_terminating(cluster):
    cluster.api.add("Namespace", "olm")
    cluster.api.add("ConfigMap", "olm/held", finalizers=["example.com/hold"])
    assert has_no_finding(cluster, "terminating", OLD)
    cluster.api.delete("Namespace", "olm")
    assert "Namespace olm is Terminating" in assert_blocked(cluster, "terminating", OLD, "--skip-check", "dry-run")


def test_scaled_down(cluster):
    cluster.install(OLD)
    cluster.api.patch(*CATALOG_OPERATOR, {"spec": {"replicas": 0}})
    assert "catalog-operator is scaled to zero" in assert_blocked(cluster, "scaled-down", MIDDLE)
    cluster.apply(MIDDLE, "--no-wait")
    assert cluster.api.get(*CATALOG_OPERATOR)["spec"]["replicas"] == 0


def test_packageserver_edits(cluster):
    def add_toleration(obj):
        get_pod_spec(obj)["tolerations"] = [{"key": "infra", "operator": "Exists"}]

    cluster.install(OLD)
    cluster.api.edit(*PACKAGESERVER, add_toleration)
    cluster.wait_until_healthy()
    assert "OLM will overwrite that: + toleration" in assert_blocked(cluster, "packageserver-edits", MIDDLE)
    cluster.api.edit(*CSV, add_toleration)
    assert has_no_finding(cluster, "packageserver-edits", MIDDLE)


def test_pod_security(cluster):
    cluster.install(OLD)
    cluster.api.edit(
        *OLM_OPERATOR, lambda obj: get_pod_spec(obj)["containers"].append({"name": "logs", "image": "logs:1"})
    )
    assert "refuses olm-operator's pods: allowPrivilegeEscalation" in assert_blocked(cluster, "pod-security", MIDDLE)
    cluster.api.patch("Namespace", "olm", {"metadata": {"labels": {ENFORCE_LABEL: "baseline"}}})
    assert has_no_finding(cluster, "pod-security", MIDDLE, "--on-conflict", "keep-local")


def test_pod_security_violations_match_those_of_the_api_server(cluster):
    def get_security_context(pod):
        return pod["containers"][0]["securityContext"]

    changes = [
        lambda pod: pod.update(hostPID=True),
        lambda pod: pod.update(volumes=[{"name": "v", "hostPath": {"path": "/"}}]),
        lambda pod: pod.update(volumes=[{"name": "v", "nfs": {"server": "s", "path": "/"}}]),
        lambda pod: pod.update(volumes=[{"name": "v", "emptyDir": {}}]),
        lambda pod: pod.update(initContainers=[{"name": "init", "image": "x"}]),
        lambda pod: pod["containers"][0].update(ports=[{"containerPort": 1, "hostPort": 1}]),
        lambda pod: pod["securityContext"].pop("runAsNonRoot", None),
        lambda pod: pod["securityContext"].pop("seccompProfile", None),
        lambda pod: pod["securityContext"].update(runAsUser=0),
        lambda pod: pod["securityContext"].update(sysctls=[{"name": "kernel.msgmax", "value": "1"}]),
        lambda pod: get_security_context(pod).update(runAsNonRoot=True, seccompProfile={"type": "RuntimeDefault"}),
        lambda pod: get_security_context(pod).update(seccompProfile={"type": "Unconfined"}),
        lambda pod: get_security_context(pod).update(privileged=True, allowPrivilegeEscalation=True),
        lambda pod: get_security_context(pod).update(seLinuxOptions={"type": "spc_t"}),
        *(
            lambda pod, capability=capability: get_security_context(pod)["capabilities"].update(add=[capability])
            for capability in ("NET_BIND_SERVICE", "CHOWN", "SYS_ADMIN")
        ),
    ]
    rng = random.Random(7)
    for level in ("baseline", "restricted"):
        cluster.api.add("Namespace", level, labels={ENFORCE_LABEL: level})
        wait_until(lambda level=level: cluster.api.get("ServiceAccount", f"{level}/default"))
        for selected_changes in [[], *([change] for change in changes), *(rng.sample(changes, 2) for _ in range(60))]:
            pod = copy.deepcopy(RESTRICTED_POD)
            for change in selected_changes:
                change(pod)
            try:
                cluster.api.request(
                    "POST",
                    build_api_path("Pod", f"{level}/") + "?dryRun=All",
                    build_object("Pod", f"{level}/p", spec=pod),
                )
                assert list_violations(pod, level) == [], pod
            except ApiStatusError as error:
                assert "violates PodSecurity" in str(error) and list_violations(pod, level), error


def test_workloads(cluster):
    skip = ("--skip-check", "network-policies")
    cluster.install(OLD)
    add_pod(cluster, "olm/careful", RESTRICTED_POD)
    add_pod(cluster, "operators/plain", PLAIN_POD)
    add_pod(cluster, "olm/catalog", PLAIN_POD, labels={"olm.catalogSource": "operatorhubio-catalog"})
    assert has_no_finding(cluster, "workloads", MIDDLE, *skip)
    add_pod(cluster, "operators/agent", PLAIN_POD | {"hostPID": True})
    cluster.api.add("CatalogSource", "olm/mine", spec={"grpcPodConfig": {"securityContextConfig": "legacy"}})
    output = assert_blocked(cluster, "workloads", MIDDLE, *skip)
    assert "Pod operators/agent (host namespaces)" in output and "CatalogSource olm/mine" in output


def test_network_policies_that_would_isolate_a_users_pod(cluster):
    cluster.install(OLD)
    add_pod(cluster, "olm/exporter", RESTRICTED_POD, labels={"app": "exporter"})
    assert "would isolate Pod olm/exporter" in assert_blocked(cluster, "network-policies", MIDDLE)
    allowed = {
        "podSelector": {"matchLabels": {"app": "exporter"}},
        "ingress": [{"ports": [{"port": 80}]}],
        "egress": [{}],
    }
    cluster.api.add("NetworkPolicy", "olm/exporter", spec=allowed)
    assert has_no_finding(cluster, "network-policies", MIDDLE)


def test_network_policies_that_would_override_a_users_policy(cluster):
    cluster.install(OLD)
    cluster.api.add("NetworkPolicy", "default/lockdown", spec={"podSelector": {}})
    assert has_no_finding(cluster, "network-policies", MIDDLE)
    cluster.api.add("NetworkPolicy", "operators/lockdown", spec={"podSelector": {}})
    assert "operators/default-allow-all will override your NetworkPolicy operators/lockdown" in assert_blocked(
        cluster, "network-policies", MIDDLE
    )


def test_stored_data(cluster):
    cluster.install(OLD)
    cluster.api.add("Subscription", "operators/plain", spec={"name": "a", "config": {"anything": {"goes": 1}}})
    assert has_no_finding(cluster, "stored-data", MIDDLE)
    cluster.api.add("Subscription", "operators/special", spec={"name": "b", "legacyMode": "on"})
    assert "Subscription operators/special (spec.legacyMode)" in assert_blocked(cluster, "stored-data", MIDDLE)


@pytest.mark.exhaustive
def test_stored_data_finds_a_csv_that_the_keyed_lists_would_make_unwritable(real_release_cluster):
    real_release_cluster.install("v0.28.0")
    csv = load_sample(OLD)[CSV] | build_object("ClusterServiceVersion", "operators/etcd.v1")
    get_main_container(csv)["env"] = [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]
    real_release_cluster.api.request("POST", build_api_path("ClusterServiceVersion", "operators/"), csv)
    for version, severity in (("v1.29.0", "blocker"), ("v1.30.0", "warning")):
        real_release_cluster.proxy.fault = lambda request, server_version=version: (
            {"gitVersion": server_version} if request.path == "/version" else None
        )
        (finding,) = real_release_cluster.plan("v0.46.0", code=3 if severity == "blocker" else 0)["findings"]
        assert (finding["check"], finding["severity"]) == ("stored-data", severity) and "etcd.v1 (env.A)" in finding[
            "message"
        ]


def test_dry_run_catches_admission_even_for_a_write_that_is_deferred(cluster):
    def deny_request(handler):
        uid = json.loads(handler.read_body())["request"]["uid"]
        admission_response = {"uid": uid, "allowed": False, "status": {"message": "frozen until Monday"}}
        handler.reply(
            200, {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": admission_response}
        )

    new = load_sample(MIDDLE)
    new["CustomResourceDefinition", "clusterserviceversions.operators.coreos.com"]["spec"]["names"]["categories"] = [
        "olm"
    ]
    cluster.publish(MIDDLE, new)
    cluster.install(OLD)
    assert has_no_finding(cluster, "dry-run", MIDDLE)
    with Server(deny_request, cluster.control_plane.authority.issue("webhook")) as server:
        client = {
            "url": server.url,
            "caBundle": base64.b64encode(cluster.control_plane.authority.certificate.read_bytes()).decode(),
        }
        rule = {
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "operations": ["UPDATE"],
            "resources": ["deployments", "clusterserviceversions"],
        }
        webhook = {
            "name": "freeze.example.com",
            "clientConfig": client,
            "rules": [rule],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        cluster.api.add("ValidatingWebhookConfiguration", "freeze", webhooks=[webhook])
        wait_until(lambda: "frozen" in cluster.finish("plan", MIDDLE).out)
        output = assert_blocked(cluster, "dry-run", MIDDLE)
    assert output.count("frozen until Monday") == 3 and "ClusterServiceVersion olm/packageserver" in output


def test_all_blockers_are_reported_at_once_and_each_can_be_skipped(cluster):
    cluster.install(OLD)
    cluster.api.add("Subscription", "operators/special", spec={"legacyMode": "on"})
    add_pod(cluster, "olm/plain", PLAIN_POD)
    assert_blocked(cluster, "stored-data workloads network-policies", MIDDLE)
    skipped = [f"--skip-check={name}" for name in ("stored-data", "workloads", "network-policies")]
    assert "skipped checks: stored-data, workloads, network-policies" in cluster.apply(MIDDLE, *skipped).out
