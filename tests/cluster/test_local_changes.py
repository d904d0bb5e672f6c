import json

import pytest

from harness.api import build_object, get_object_key, wait_until
from harness.cluster import CATALOG, CATALOG_OPERATOR, CSV, OLM_OPERATOR, PACKAGESERVER, RECORD
from harness.equality import assert_snapshots_equal, snapshot_cluster, snapshot_fresh_install
from harness.releases import (
    MIDDLE,
    NEW,
    OLD,
    Manifests,
    get_deployment_spec,
    get_main_container,
    get_pod_spec,
    load_sample,
)
from olm_upgrade.cluster_file import build_local_change_patches
from olm_upgrade.manifests.normalization import normalize_object

PROXY = "http://user:hunter2pass@proxy.corp:3128"
RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
ENFORCE = "pod-security.kubernetes.io/enforce"


def mirror_images(obj):
    text = json.dumps(get_deployment_spec(obj))
    for registry in ("registry.example/sample/olm", "quay.io/operator-framework/olm"):
        text = text.replace(registry, "corp.example:5000/olm")
    get_deployment_spec(obj).update(json.loads(text))


def add_flag(obj):
    arguments = get_main_container(obj).get("args") or get_main_container(obj)["command"]
    arguments.insert(arguments[0].startswith("/"), "--debug")


# Each edit is applied to both Deployments and inside the CSV. The key is its description in the plan.
POD_EDITS = {
    "env HTTPS_PROXY": lambda obj: (
        get_main_container(obj).setdefault("env", []).insert(0, {"name": "HTTPS_PROXY", "value": PROXY})
    ),
    "memory limit 1Gi": lambda obj: (
        get_main_container(obj).setdefault("resources", {}).update(limits={"memory": "1Gi"})
    ),
    "toleration": lambda obj: get_pod_spec(obj).update(tolerations=[{"key": "infra", "operator": "Exists"}]),
    "node selector pool infra": lambda obj: get_pod_spec(obj)["nodeSelector"].update(pool="infra"),
    "replicas 3": lambda obj: get_deployment_spec(obj).update(replicas=3),
    "--debug": add_flag,
    "pull secret corp": lambda obj: get_pod_spec(obj).update(imagePullSecrets=[{"name": "corp"}]),
    "container logs": lambda obj: get_pod_spec(obj)["containers"].insert(
        0, {"name": "logs", "image": "corp.example/logs:1", "securityContext": RESTRICTED}
    ),
    "image corp.example:5000/olm": mirror_images,
}
OTHER_EDITS = {
    ("OLMConfig", "cluster"): lambda obj: obj.update(spec={"features": {"disableCopiedCSVs": True}}),
    CATALOG: lambda obj: obj["spec"].update(image="corp.example/catalog:pinned"),
    ("Namespace", "olm"): lambda obj: obj["metadata"]["labels"].update({ENFORCE: "privileged"}),
}


def edit_pods(obj):
    for edit in POD_EDITS.values():
        edit(obj)


EDITS = dict.fromkeys((OLM_OPERATOR, CATALOG_OPERATOR, CSV), edit_pods) | OTHER_EDITS


def load_edited_release(directory):
    manifests = Manifests(directory)
    for key, edit in EDITS.items():
        edit(manifests[key])
    return manifests


@pytest.mark.parametrize("edit_location", ["on the cluster", "in olm.yaml"])
@pytest.mark.first_case_only
def test_every_kind_of_local_change_survives_three_upgrades(real_release_cluster, edit_location):
    expected = snapshot_fresh_install(
        real_release_cluster,
        load_edited_release(real_release_cluster.source / "v0.46.0").save(real_release_cluster.directory / "expected"),
    )
    real_release_cluster.install(
        load_edited_release(real_release_cluster.source / "v0.25.0") if edit_location == "in olm.yaml" else "v0.25.0"
    )
    for key, edit in EDITS.items() if edit_location == "on the cluster" else ():
        real_release_cluster.api.edit(*key, edit)
    real_release_cluster.wait_until_healthy()
    for tag in ("v0.28.0", "v0.41.0", "v0.46.0"):
        result = real_release_cluster.apply(tag, "-o", "json", "-v")
        kept = {
            get_object_key(
                {"kind": change["kind"], "metadata": {"name": change["name"], "namespace": change["namespace"] or ""}}
            ): change["kept"]
            for change in result.json["plan"]["changes"]
        }
        for key in (OLM_OPERATOR, CATALOG_OPERATOR, CSV):
            assert [name for name in POD_EDITS if not any(phrase.startswith(name) for phrase in kept[key])] == []
        assert all(kept[key] for key in OTHER_EDITS) and "hunter2" not in result.text
    assert_snapshots_equal(snapshot_cluster(real_release_cluster), expected)
    assert "hunter2" not in real_release_cluster.run("plan", "v0.46.0", "--check", "--diff").text


def test_a_deleted_catalog_and_network_policy_stay_deleted_and_other_objects_are_recreated(cluster):
    cluster.publish("v0.93.0", load_sample(NEW, "v0.93.0"))
    cluster.install(MIDDLE)
    policy = ("NetworkPolicy", "operators/default-allow-all")
    for key in (CATALOG, policy):
        cluster.api.delete(*key)
    assert cluster.apply(NEW).out.count("not on this cluster; left out") == 2
    cluster.api.delete("OperatorGroup", "operators/global-operators")
    cluster.apply("v0.93.0")
    assert cluster.api.get("OperatorGroup", "operators/global-operators")
    assert cluster.api.get(*CATALOG) is None and cluster.api.get(*policy) is None


def test_after_olm_was_removed_manually_the_catalog_is_recreated(cluster):
    cluster.apply(MIDDLE)
    cluster.api.delete(*CSV)

    wait_until(lambda: not cluster.api.get(*CSV))
    for key in (CATALOG, OLM_OPERATOR, CATALOG_OPERATOR):
        cluster.api.delete(*key)
    cluster.apply(MIDDLE)
    assert cluster.api.get(*CATALOG)


@pytest.mark.parametrize(("choice", "cpu"), [("keep-local", "1"), ("take-release", "20m")])
@pytest.mark.first_case_only
def test_a_conflict_shows_three_values_and_stops_the_run_until_it_is_resolved(cluster, choice, cpu):
    cluster.install(MIDDLE)
    cluster.api.edit(
        *CATALOG_OPERATOR, lambda obj: get_main_container(obj)["resources"]["requests"].update(cpu="1", memory="1Gi")
    )
    output = cluster.assert_refused(NEW)
    assert (
        "resources.requests.cpu\n      base:   10m\n      live:   1\n      target: 20m" in output
        and "--on-conflict" in output
    )
    cluster.apply(NEW, "--on-conflict", choice)
    assert get_main_container(cluster.api.get(*CATALOG_OPERATOR))["resources"]["requests"] == {
        "cpu": cpu,
        "memory": "1Gi",
    }
    cluster.plan(NEW, "--check")


def test_credentials_in_a_conflict_or_a_diff_are_masked(cluster):
    def add_secrets(obj, value):
        get_main_container(obj)["args"].append(f"--api-token={value}")
        get_main_container(obj)["env"] = [{"name": "UPSTREAM", "value": value}]

    target = load_sample(NEW)
    add_secrets(target[CATALOG_OPERATOR], "placeholder")
    cluster.publish(NEW, target)
    cluster.install(MIDDLE)
    cluster.api.edit(*CATALOG_OPERATOR, lambda obj: add_secrets(obj, "hunter2pass"))
    for output in ("text", "json"):
        text = cluster.run("plan", NEW, "--diff", "--on-conflict", "take-release", "-o", output).text
        assert "--api-token" in text and "UPSTREAM" in text and "hunter2" not in text


def test_an_edit_made_while_the_run_is_writing_is_kept(cluster):
    def edit_first(request):
        if request.is_write and request.path.endswith("/catalog-operator") and not edited_once:
            edited_once.append(cluster.api.edit(*CATALOG_OPERATOR, POD_EDITS["toleration"]))

    edited_once = []
    cluster.install(OLD)
    cluster.proxy.fault = edit_first
    cluster.apply(MIDDLE)
    live = cluster.api.get(*CATALOG_OPERATOR)
    assert get_pod_spec(live)["tolerations"] and get_main_container(live)["image"].endswith(MIDDLE)


def test_a_new_helper_image_is_reported_when_the_others_are_mirrored(cluster):
    manifests = load_sample(OLD)
    for key in (OLM_OPERATOR, CATALOG_OPERATOR, CSV):
        mirror_images(manifests[key])
    cluster.install(manifests)
    assert "also uses registry.example/sample/opm, which you have not moved" in cluster.run("plan", MIDDLE).out


def test_server_defaults_are_never_listed_as_local_changes(cluster):
    """Use fields that no release has had yet."""

    def build_extended_sample(tag):
        manifests = load_sample(tag)
        for key in (OLM_OPERATOR, CSV):
            pod, main = get_pod_spec(manifests[key]), get_main_container(manifests[key])
            pod["volumes"] = [{"name": "a", "secret": {"secretName": "s"}}, {"name": "b", "configMap": {"name": "c"}}]
            main.update(
                volumeMounts=[{"name": "a", "mountPath": "/a", "readOnly": False}],
                startupProbe={"httpGet": {"port": 1}},
            )
            main.update(resources={"limits": {"cpu": 1, "memory": "1024Mi"}}, env=[{"name": "EMPTY", "value": ""}])
        manifests.objects.insert(
            3, build_object("Service", "olm/metrics", spec={"ports": [{"port": 80}], "selector": {"app": "x"}})
        )
        manifests.objects.insert(3, build_object("ConfigMap", "olm/c"))
        return manifests

    for tag in (MIDDLE, NEW):
        cluster.publish(tag, build_extended_sample(tag))
    cluster.install(MIDDLE)
    cluster.api.add("Secret", "olm/s")
    plan = cluster.apply(NEW, "-o", "json").json["plan"]
    assert [change["kept"] for change in plan["changes"] if change["kept"]] == []
    assert cluster.plan(NEW, "--check", "--skip-check", "dry-run")["hasChanges"] is False and cluster.api.get(
        *PACKAGESERVER
    )


def test_a_normalized_pod_template_equals_the_one_that_the_server_stores(cluster):
    deployment = load_sample(MIDDLE)[OLM_OPERATOR]
    deployment["metadata"]["namespace"] = "default"
    quantities = ["0.5Gi", "1.5", "0.1Ki", "1000M", "1024Ki", "15e2", "12e6", "1e-3", "100000", "0.0005", "+1", ".5Mi"]
    claim = {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "0.5Gi"}}}}
    fields = [
        {"path": "a", "fieldRef": {"fieldPath": "metadata.name"}},
        {"path": "b", "resourceFieldRef": {"containerName": "olm-operator", "resource": "limits.cpu"}},
    ]
    sources = [
        *({"emptyDir": {"sizeLimit": quantity, "medium": ""}} for quantity in quantities),
        {"projected": {"sources": [{"serviceAccountToken": {"path": "t"}}, {"downwardAPI": {"items": fields}}]}},
        {"downwardAPI": {"items": fields}},
        {"ephemeral": {"volumeClaimTemplate": claim}},
        {"persistentVolumeClaim": {"claimName": "c", "readOnly": False}},
        {"csi": {"driver": "d", "readOnly": False, "volumeAttributes": {"a": ""}}},
        {"hostPath": {"path": "/a"}},
        {"nfs": {"server": "s", "path": "/", "readOnly": False}},
        {"iscsi": {"targetPortal": "p", "iqn": "iqn.2001-04.com.example:a", "lun": 0}},
        {},
    ]
    get_pod_spec(deployment).update(
        volumes=[{"name": f"v{index}", **source} for index, source in enumerate(sources)],
        tolerations=[{"key": "", "operator": "Exists", "value": "", "effect": ""}],
        priorityClassName="",
        automountServiceAccountToken=False,
        nodeSelector={"empty": ""},
    )
    get_main_container(deployment).update(
        tty=False,
        workingDir="",
        ports=[{"containerPort": 1, "hostPort": 0}],
        lifecycle={"preStop": {"httpGet": {"port": 1, "httpHeaders": [{"name": "a"}]}}},
        startupProbe={"grpc": {"port": 1}, "initialDelaySeconds": 0},
        env=[{"name": "A", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1024Ki"}}}],
    )
    deployment["spec"]["replicas"] = 0
    stored = cluster.api.apply(deployment)
    assert normalize_object(deployment) == normalize_object(stored)


def test_a_kustomization_applies_to_the_crds_and_a_patch_that_is_replaced_is_shown(cluster):
    def write_kustomization(**content):
        (cluster.directory / "kustomization.yaml").write_text(json.dumps(content))

    write_kustomization(commonAnnotations={"team": "platform"})
    cluster.apply(MIDDLE, "--patch", ".", "--no-wait")
    crd = cluster.api.get("CustomResourceDefinition", "subscriptions.operators.coreos.com")
    assert crd["metadata"]["annotations"]["team"] == "platform"
    cluster.plan(MIDDLE, "--check")
    write_kustomization(labels=[{"pairs": {"team": "platform"}}])
    assert "kustomization.yaml is replaced by the one given" in cluster.run("plan", MIDDLE, "--patch", ".").out
    write_kustomization(images=[{"name": "registry.example/sample/olm", "newTag": "v0.28.0"}])
    assert "sets OLM's image to that of v0.28.0" in cluster.assert_refused(MIDDLE, "--patch", ".")


def test_a_rendered_file_is_compared_with_the_cluster_even_at_the_installed_version(cluster):
    def write_rendered_file(manifests):
        items = [*manifests.crds, *manifests.objects]
        (cluster.directory / "all.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return "--source=all.json"

    source_flag = write_rendered_file(load_sample(MIDDLE).replace_text('"olm"', '"operator-lifecycle-manager"'))
    assert "is running" in cluster.apply(source_flag).out and cluster.is_healthy("operator-lifecycle-manager")
    cluster.api.delete(*RECORD)
    cluster.plan(source_flag, "--check")
    plan = cluster.plan(write_rendered_file(load_sample(MIDDLE).replace_text("160Mi", "1Gi")))
    assert [change["summary"] for change in plan["changes"] if change["action"] == "update"] == [["memory request"]]
    assert "would make a second OLM" in cluster.assert_refused(
        write_rendered_file(load_sample(MIDDLE).replace_text('"olm"', '"other"'))
    )


def test_patches_from_a_live_cluster_contain_its_local_changes_and_nothing_else(real_release_cluster):
    release = Manifests(real_release_cluster.source / "v0.46.0")

    def export_patches():
        live = [real_release_cluster.api.get(*get_object_key(obj)) for obj in release.objects]
        return build_local_change_patches(release.objects, live, release.crds)

    real_release_cluster.install(release)
    assert export_patches() == []
    for key, edit in EDITS.items():
        real_release_cluster.api.edit(*key, edit)
    entries = [{"target": patch["target"], "patch": patch["patch"]} for patch in export_patches()]
    (real_release_cluster.directory / "exported.json").write_text(json.dumps(entries))
    changes = real_release_cluster.plan("v0.46.0", "--patch", "exported.json", "--skip-check", "packageserver-edits")[
        "changes"
    ]
    assert [change for change in changes if change["action"] != "unchanged" or change["kept"]] == []
