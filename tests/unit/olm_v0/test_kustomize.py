"""A kustomization renders the same objects as kustomize, or is refused with the unsupported field's name."""

import json
import shutil
import subprocess

import pytest
import yaml

from harness.api import get_object_key
from harness.binaries import find_programs
from harness.fuzzer import generate_mutations
from harness.releases import MIDDLE, ROOT, SAMPLES
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.inputs import Target
from olm_upgrade.core.redaction import Masker
from olm_upgrade.manifests.fields import list_field_changes
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.olm_v0.customization.options import merge_options
from olm_upgrade.olm_v0.planning.customization import describe_dropped_options, describe_options
from olm_upgrade.olm_v0.workflows.distribution import render_manifests
from olm_upgrade.releases.base import CustomizationOptions

RESOURCES = {"resources": ["crds.yaml", "olm.yaml"]}
DEPLOYMENTS = {"kind": "Deployment"}
CRDS = {"kind": "CustomResourceDefinition"}


def build_pod_patch(**pod):
    metadata = {"name": "olm-operator", "namespace": "olm"}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": {"spec": pod}}}


def build_container_patch(**fields):
    return build_pod_patch(containers=[{"name": "olm-operator", **fields}])


def build_patch_entry(patch, target=None):
    return {"patch": json.dumps(patch)} | ({"target": target} if target else {})


def build_annotation_patch(key="a"):
    return [{"op": "add", "path": f"/metadata/annotations/{key}", "value": "b"}]


def build_host_alias_entry(ip, name):
    return build_patch_entry(build_pod_patch(hostAliases=[{"ip": ip, "hostnames": [name]}]))


CASES = {
    "images": {
        "images": [
            {"name": "registry.example/sample/olm", "newName": "corp.example:5000/olm"},
            {"name": "corp.example:5000/olm", "newTag": "mine", "digest": "sha256:abc"},
            {"name": "registry.example/sample/catalog", "newName": "never/used"},
        ]
    },
    "metadata": {
        "commonAnnotations": {"argocd.argoproj.io/sync-options": "ServerSideApply=true"},
        "labels": [{"pairs": {"a": "1"}}, {"pairs": {"b": "2"}, "includeTemplates": True}],
        "replicas": [{"name": "olm-operator", "count": 2}],
    },
    "selectors": {
        "commonLabels": {"team": "platform"},
        "patches": [
            build_patch_entry(
                build_pod_patch(
                    topologySpreadConstraints=[{"topologyKey": "z", "labelSelector": {"matchLabels": {"a": "b"}}}]
                )
            )
        ],
    },
    "older lists": {
        "patchesJson6902": [
            build_patch_entry(
                [{"op": "replace", "path": "/spec/template/spec/containers/1/imagePullPolicy", "value": "Always"}],
                {"group": "apps", "version": "v1", "kind": "Deployment", "name": "olm-operator"},
            )
        ],
        "patchesStrategicMerge": [yaml.safe_dump(build_pod_patch(containers=[{"name": "logs", "image": "logs:1"}]))],
    },
    "label selectors": {
        "patches": [
            build_patch_entry(build_annotation_patch("a"), {"labelSelector": "app in (olm-operator, other),!gone"}),
            build_patch_entry(build_annotation_patch("b"), DEPLOYMENTS | {"labelSelector": "app!=olm-operator"}),
            build_patch_entry(build_annotation_patch("c"), {"annotationSelector": "a=b"}),
        ]
    },
    "crds": {
        "patches": [
            build_patch_entry(build_annotation_patch(), CRDS | {"name": "clusterserviceversions.operators.coreos.com"}),
            build_patch_entry({"kind": "Any", "metadata": {"name": "any", "labels": {"a": "b"}}}, CRDS),
            build_patch_entry(build_annotation_patch("wide"), {"name": ".*"}),
        ]
    },
    "lists": {
        "patches": [
            build_host_alias_entry("10.0.0.1", "a"),
            build_host_alias_entry("10.0.0.2", "b"),
            build_host_alias_entry("10.0.0.1", "c"),
            build_patch_entry(build_container_patch(env=[{"name": "A", "value": "1"}, {"name": "B", "value": "2"}])),
            build_patch_entry(
                build_container_patch(env=[{"name": "A", "$patch": "delete"}], args=["--debug"], resources=None)
            ),
            build_patch_entry(build_container_patch(ports=[{"name": "pprof", "containerPort": 6060}])),
            build_patch_entry(
                build_pod_patch(nodeSelector={"$patch": "replace", "pool": "infra"}, tolerations=[{"key": "a"}])
            ),
            build_patch_entry(
                {"kind": "CatalogSource", "metadata": {"name": "any"}, "$patch": "delete"}, {"kind": "CatalogSource"}
            ),
        ]
    },
}


def write_kustomization(directory, content, name="kustomization.yaml"):
    shutil.copytree(SAMPLES / MIDDLE, directory, dirs_exist_ok=True)
    (directory / name).write_text(json.dumps(content))
    return directory / name


def render_with_patches(*patches):
    return {get_object_key(obj): obj for obj in render_manifests(Target(MIDDLE, SAMPLES, patches=patches), 30)}


def run_kustomize(directory):
    result = subprocess.run([find_programs()["kubectl"], "kustomize", directory], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return {get_object_key(obj): obj for obj in yaml.safe_load_all(result.stdout)}


@pytest.mark.parametrize("case", CASES)
def test_a_kustomization_gives_what_kubectl_kustomize_gives(tmp_path, case):
    assert (
        render_with_patches(write_kustomization(tmp_path, RESOURCES | CASES[case]))
        == run_kustomize(tmp_path)
        != render_with_patches()
    )


def test_an_overlay_has_its_bases_and_components_steps_first(tmp_path):
    write_kustomization(tmp_path / "base", RESOURCES | CASES["images"])
    write_kustomization(
        tmp_path / "part", {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"} | CASES["lists"]
    )
    write_kustomization(tmp_path / "prod", {"resources": ["../base"], "components": ["../part"]} | CASES["older lists"])
    assert render_with_patches(tmp_path / "prod") == run_kustomize(tmp_path / "prod")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"namespace": "other"}, "namespace is not a key that olm-upgrade takes"),
        ({"configMapGenerator": [{"name": "a"}]}, "configMapGenerator is not a key"),
        ({"resources": ["subscription.yaml"]}, "the resource subscription.yaml is no release of OLM"),
        ({"resources": ["."]}, "includes itself"),
        ({"images": [{"name": "a", "newTag": 1.1}]}, "images[0].newTag must be text, not a number"),
        ({"patches": [build_patch_entry({}, "Deployment")]}, "patches[0].target must be a map, not text"),
        ({"patches": [build_patch_entry({}, {"labelSelector": "a b"})]}, "'a b' is no requirement"),
        (
            {"patches": [build_patch_entry(build_container_patch(env={"A": "b"}))]},
            "containers[0].env must be a list, not a map",
        ),
        (
            {"patches": [build_patch_entry({"spec": {"strategy": "Recreate"}}, DEPLOYMENTS)]},
            "spec.strategy must be a map",
        ),
        (
            {"patches": [build_patch_entry({"metadata": {"labels": ["a"]}}, DEPLOYMENTS)]},
            "metadata.labels must be a map",
        ),
        ({"patches": [build_patch_entry({"spec": {"$retainKeys": []}}, DEPLOYMENTS)]}, "the directive `$retainKeys`"),
        ({"patches": [build_patch_entry({"spec": {"scope": "Cluster"}}, CRDS)]}, "than its labels and annotations"),
        ({"patches": [build_patch_entry({"$patch": "delete"}, DEPLOYMENTS)]}, "removes Deployment olm/olm-operator"),
        (
            {"patches": [build_patch_entry({"$patch": "delete"}, {"name": "packageserver"})]},
            "removes ClusterServiceVersion",
        ),
        (
            {"patches": [build_patch_entry(build_container_patch(command=["sleep"]))]},
            "no container whose command is olm",
        ),
        ({"replicas": [{"name": "typo", "count": 1}]}, "matches nothing in the release"),
    ],
)
def test_unsupported_content_is_refused_by_name(tmp_path, content, cause):
    with pytest.raises(Refused) as raised:
        render_with_patches(write_kustomization(tmp_path, content))
    assert cause in raised.value.message and "kustomization.yaml" in raised.value.message


def build_full_pod_patch():
    main = {
        "env": [{"name": "A", "value": "b"}, {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "a"}}}],
        "args": ["--a", "b"],
        "ports": [{"containerPort": 1, "protocol": "TCP"}],
        "volumeMounts": [{"name": "v", "mountPath": "/v"}],
        "resources": {"limits": {"cpu": "0.5"}},
        "livenessProbe": {"httpGet": {"port": 1}},
        "securityContext": {"capabilities": {"add": ["A"]}},
    }
    volumes = [{"name": "v", "emptyDir": {"sizeLimit": "1Gi"}}, {"name": "i", "image": {"reference": "a"}}]
    patch = build_pod_patch(containers=[{"name": "olm-operator", **main}], volumes=volumes, tolerations=[{"key": "a"}])
    patch["spec"] |= {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}, "replicas": 1}
    return patch


@pytest.mark.parametrize(
    "content",
    [
        build_full_pod_patch(),
        {
            "target": DEPLOYMENTS,
            "patch": [*build_annotation_patch(), {"op": "copy", "from": "/kind", "path": "/spec/a"}],
        },
        {"target": {"kind": "ClusterRole"}, "patch": {"rules": [{"apiGroups": ["a"], "verbs": ["get"]}]}},
        {"target": {"kind": "NetworkPolicy"}, "patch": {"spec": {"egress": [{"ports": [{"port": 1}], "to": [{}]}]}}},
        {"target": {"kind": "ClusterRoleBinding"}, "patch": {"subjects": [{"kind": "User", "name": "a"}]}},
        RESOURCES | CASES["images"] | CASES["metadata"] | CASES["older lists"],
    ],
    ids=["pod", "json", "role", "policy", "binding", "kustomization"],
)
def test_no_mutation_of_a_patch_crashes_anything_that_reads_the_result(tmp_path, content):
    original, refusal_count = render_with_patches(), 0
    for document in generate_mutations(content, 60):
        (tmp_path / "p.yaml").write_text(json.dumps(document))
        try:
            patched = render_with_patches(tmp_path / "p.yaml")
        except Refused as error:
            refusal_count += 1
            assert str(tmp_path) in error.message
            continue
        for key, obj in patched.items():
            if obj != original[key]:
                list_field_changes(normalize_object(original[key]), normalize_object(obj))
                Masker([obj])("text")
    assert 10 < refusal_count < 60


@pytest.fixture
def accumulate_options(tmp_path, monkeypatch):
    """Return a function that passes each (name, content) to a separate run, and returns the stored options."""

    def apply_files(*files, options=None):
        monkeypatch.chdir(tmp_path)
        options = options or CustomizationOptions()
        for name, content in files:
            path = write_kustomization((tmp_path / name).parent, content, name.rpartition("/")[2])
            options = merge_options(Target(patches=[path.relative_to(tmp_path)]), options)
        return options

    return apply_files


PROXY = {"patches": [build_patch_entry(build_container_patch(env=[{"name": "HTTPS_PROXY", "value": "a"}]))]}
OTHER_PROXY = {"patches": [build_patch_entry(build_container_patch(env=[{"name": "HTTPS_PROXY", "value": "b"}]))]}
LIMITS = {"patches": [build_patch_entry(build_container_patch(resources={"limits": {"memory": "1Gi"}}))]}


def test_files_of_one_name_in_two_directories_are_both_remembered(accumulate_options):
    options = accumulate_options(("proxy/kustomization.yaml", PROXY), ("limits/kustomization.yaml", LIMITS))
    assert describe_options(options) == ["patch proxy/kustomization.yaml", "patch limits/kustomization.yaml"]
    assert accumulate_options(("proxy/kustomization.yaml", PROXY), options=options) == options


def test_the_same_file_replaces_itself_from_any_directory_and_that_is_reported(accumulate_options):
    before = accumulate_options(("mine.yaml", PROXY))
    moved, edited = (
        accumulate_options(("a/mine.yaml", PROXY), options=before),
        accumulate_options(("a/mine.yaml", OTHER_PROXY), options=before),
    )
    assert describe_options(moved) == describe_options(edited) == ["patch a/mine.yaml"]
    assert list(describe_dropped_options(before, moved)) == []
    assert list(describe_dropped_options(before, edited)) == [
        "options that are no longer remembered afterwards: patch mine.yaml"
    ]
    replaced = accumulate_options(("mine.yaml", LIMITS), options=before)
    assert list(describe_dropped_options(before, replaced)) == [
        "the remembered patch mine.yaml is replaced by the one given"
    ]


def test_a_kustomization_in_a_record_of_format_1_is_replaced_by_itself_and_by_no_other(accumulate_options):
    directory = ROOT / "tests" / "stored" / "customised"
    stored = CustomizationOptions(**json.loads((directory / "record-1.json").read_text())["base"]["options"])
    assert len(accumulate_options(("limits/kustomization.yaml", LIMITS), options=stored).patches) == 3
    assert len(merge_options(Target(patches=[directory / "sidecar", directory / "debug.yaml"]), stored).patches) == 2
