import hashlib
import json

import pytest
import yaml

from harness.api import get_object_key
from harness.cluster import CATALOG, CATALOG_OPERATOR, CSV, OLM_OPERATOR
from harness.releases import MIDDLE, NEW, OLD, SAMPLES, get_main_container, get_pod_spec, load_sample
from olm_upgrade.olm_v0.planning.customization import apply_image_mirrors

PROXY_PATCH = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: olm-operator, namespace: olm}
spec:
  template:
    spec:
      nodeSelector: {kubernetes.io/os: null, pool: infra}
      containers:
        - name: olm-operator
          env: [{name: HTTPS_PROXY, value: "http://proxy:3128"}]
"""


@pytest.fixture
def render_with_patch(run_cli, tmp_path):
    def render_objects(patch, *flags, code=0):
        (tmp_path / "patch.yaml").write_bytes(patch.encode() if isinstance(patch, str) else patch)
        result = run_cli("render", MIDDLE, "--source", SAMPLES, "--patch", "patch.yaml", *flags, code=code)
        return result.err if code else {get_object_key(obj): obj for obj in yaml.safe_load_all(result.out)}

    return render_objects


def test_render_gives_the_release_as_it_is_with_crds_first(run_cli):
    rendered, release = (
        list(yaml.safe_load_all(run_cli("render", MIDDLE, "--source", SAMPLES).out)),
        load_sample(MIDDLE),
    )
    assert rendered[: len(release.crds)] == release.crds
    assert sorted(rendered, key=get_object_key) == sorted(release.crds + release.objects, key=get_object_key)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_strategic_merge_patch_merges_by_name_however_it_was_saved(render_with_patch, encoding):
    patched = render_with_patch(f"---\n# mine\n{PROXY_PATCH}---\n".replace("\n", "\r\n").encode(encoding))[OLM_OPERATOR]
    assert [variable["name"] for variable in get_main_container(patched)["env"]] == [
        "OPERATOR_NAMESPACE",
        "HTTPS_PROXY",
    ]
    assert get_pod_spec(patched)["nodeSelector"] == {"pool": "infra"} and get_main_container(patched)["image"]


def test_a_kustomizations_patches_work_with_targets_json_patches_paths_and_deletion(render_with_patch, tmp_path):
    (tmp_path / "proxy.yaml").write_text(PROXY_PATCH)
    objects = render_with_patch("""
kind: Kustomization
patches:
  - path: proxy.yaml
  - target: {kind: Deployment, name: ".*-operator"}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --debug}
  - patch: "{kind: NetworkPolicy, metadata: {name: default-allow-all}, $patch: delete}"
  - target: {kind: ClusterServiceVersion}
    patch: "{spec: {install: {spec: {deployments: [{name: packageserver, spec: {replicas: 1}}]}}}}"
""")
    assert [get_main_container(objects[key])["args"][-1] for key in (OLM_OPERATOR, CATALOG_OPERATOR)] == ["--debug"] * 2
    assert (
        len(get_main_container(objects[OLM_OPERATOR])["env"]) == 2
        and ("NetworkPolicy", "operators/default-allow-all") not in objects
    )
    assert objects[CSV]["spec"]["install"]["spec"]["deployments"][0]["spec"]["replicas"] == 1 and get_main_container(
        objects[CSV]
    )


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (
            PROXY_PATCH.replace("name: olm-operator,", "name: typo,"),
            "matches nothing in the release (kind Deployment, name typo",
        ),
        (PROXY_PATCH.replace("- name: olm-operator", "- name: typo"), "matches no container named typo"),
        (PROXY_PATCH.replace("- name: olm-operator", "- image: x"), "an item lacks its name"),
        (
            "{target: {kind: Deployment}, patch: [{op: replace, path: /spec/no/such, value: 1}]}",
            "does not fit Deployment",
        ),
        ("{target: {kind: Deployment}, patch: [{op: remove, path: /metadata}]}", "does not fit Deployment"),
        ("- {op: add, path: /a, value: 1}", "under `target:` and `patch:`"),
        ("spec: {replicas: 2}", "needs a `target`"),
        ("# nothing", "holds no patch"),
        ("a: [", "line 2: not valid YAML"),
    ],
)
def test_a_bad_patch_is_refused_with_its_file_and_cause(render_with_patch, patch, cause):
    stderr = render_with_patch(patch, code=3)
    assert cause in stderr and "patch.yaml" in stderr


def test_text_stays_text_for_kubectls_parser(run_cli, tmp_path):
    values = ["y", "no", "1e3", "0o17", "0x1F", "012", "1_000", "null", "2027-01-02", "12:30", "a\nb\x1b[0m", "é\u202e"]
    patch = {
        "kind": "OLMConfig",
        "metadata": {"name": "cluster", "annotations": dict(zip("abcdefghijkl", values, strict=True))},
    }
    (tmp_path / "p.yaml").write_text(
        json.dumps(patch).replace('"12:30"', "12:30").replace('"2027-01-02"', "2027-01-02")
    )
    text = run_cli("render", MIDDLE, "--source", SAMPLES, "--patch", "p.yaml").out
    assert all(f"{key}: '{value}'" in text for key, value in zip("abcdefghij", values, strict=False))
    assert [
        list(o["metadata"]["annotations"].values()) for o in yaml.safe_load_all(text) if o["kind"] == "OLMConfig"
    ] == [values]


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("quay.io/a/b@sha256:1", "corp/quay/a/b@sha256:1"),
        ("quay.io/special/b:1", "corp/b:1"),
        ("quay.io/special/bee:1", "corp/quay/special/bee:1"),
        ("quay.io.evil/a:1", "quay.io.evil/a:1"),
        ("quay.io:8443/a:1", "quay.io:8443/a:1"),
    ],
)
def test_an_image_mirror_matches_whole_names_and_the_longest_wins(image, expected):
    assert apply_image_mirrors(image, {"quay.io": "corp/quay", "quay.io/special/b": "corp/b"}) == expected


@pytest.mark.parametrize(
    ("tag", "opm"),
    [
        ("v0.18.3", None),
        ("v0.22.0", "upstream-opm-builder:latest"),
        ("v0.28.0", "opm:latest"),
        ("v0.46.0", "opm@sha256:"),
    ],
)
def test_an_image_mirror_rewrites_every_image_including_the_default_in_the_binary(run_cli, real_releases, tag, opm):
    text = run_cli("render", tag, "--source", real_releases, "--image-mirror", "quay.io=mirror.test").out
    objects = {
        get_object_key(obj): obj
        for obj in yaml.load_all(text, yaml.CSafeLoader)
        if obj["kind"] != "CustomResourceDefinition"
    }
    assert "quay.io" not in str(objects) and objects[CATALOG]["spec"]["image"].startswith("mirror.test/")
    flags = [argument for argument in get_main_container(objects[CATALOG_OPERATOR])["args"] if "opmImage" in argument]
    assert [flag.startswith(f"--opmImage=mirror.test/operator-framework/{opm}") for flag in flags] == [True] * bool(opm)


def test_mirror_writes_a_source_whose_checksums_are_verified_on_use(run_cli, tmp_path):
    assert "also mirror the release that" in run_cli("mirror", OLD, "--to", "m", "--source", SAMPLES).out
    run_cli("mirror", "0.91.0", "latest", "--to", "m", "--source", SAMPLES)
    manifest = tmp_path / "m" / MIDDLE / "olm.yaml"
    assert manifest.read_bytes() == (SAMPLES / MIDDLE / "olm.yaml").read_bytes()
    assert (
        f"{hashlib.sha256(manifest.read_bytes()).hexdigest()}  olm.yaml" in (manifest.parent / "SHA256SUMS").read_text()
    )
    assert json.loads((tmp_path / "m" / "index.json").read_text()) == [OLD, MIDDLE, NEW]
    images = (tmp_path / "m" / "images.txt").read_text().split()
    assert len(images) == 6 and "registry.example/sample/opm:v1.91.0" in images
    run_cli("render", MIDDLE, "--source", "m")
    manifest.write_text(manifest.read_text().replace("160Mi", "16Mi"))
    assert "does not match its checksum" in run_cli("render", MIDDLE, "--source", "m", code=3).err


def test_mirror_writes_nothing_unless_it_has_every_release(run_cli, tmp_path):
    run_cli("mirror", OLD, "v0.99.0", "--to", "m", "--source", SAMPLES, code=3)
    assert not (tmp_path / "m").exists()
