import copy
import json
import random
import re

import jsonschema
import pytest
import yaml
from packaging.version import Version

from harness.cluster import CATALOG, CATALOG_OPERATOR, CSV, OLM_OPERATOR
from harness.fuzzer import generate_mutations
from harness.releases import MIDDLE, NEW, ROOT, get_deployment_spec, get_main_container, get_pod_spec, load_sample
from olm_upgrade.cluster_file import (
    ClusterFile,
    DeclaredOlm,
    build_json_schema,
    build_local_change_patches,
    dump_cluster_file,
    load_cluster_file,
)
from olm_upgrade.core.errors import Refused, UsageError
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.olm_v0.planning.customization import customize_objects
from olm_upgrade.operators.declarations import DeclaredCatalog, DeclaredOperator
from olm_upgrade.releases.base import CustomizationOptions

SAMPLE = ROOT / "tests" / "stored" / "cluster-file.yaml"
SAMPLE_TEXT = SAMPLE.read_text()


@pytest.fixture
def load_content(tmp_path):
    def load_file(content):
        (tmp_path / "c.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_cluster_file(tmp_path / "c.yaml")

    return load_file


def customize_sample(tag, patches):
    return customize_objects(load_sample(tag).objects, Version(tag), CustomizationOptions(patches))


def test_the_stored_sample_is_read_completely():
    file = load_cluster_file(SAMPLE)
    assert (file.olm.version, file.olm.default_catalog) == (MIDDLE, False)
    assert file.olm.image_mirrors == {"registry.example": "corp.example"}
    assert all(word in str(customize_sample(MIDDLE, file.olm.patches)) for word in ("--debug", "disableCopiedCSVs"))
    assert file.catalogs == [DeclaredCatalog("corp", "corp.example/catalog:2027")]
    config = {"env": [{"name": "LOG_LEVEL", "value": "debug"}]}
    assert file.operators == [
        DeclaredOperator("etcd", "db", "0.9.4", "stable", "olm/corp", ["db", "apps"], config),
        DeclaredOperator("certs", "operators"),
    ]
    assert file.operators[1].source_location == f"{SAMPLE}, line 21"


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE_TEXT.encode("utf-8-sig"),
        SAMPLE_TEXT.replace("\n", "\r\n").encode("utf-16"),
        json.dumps({"$schema": "cluster.schema.json"} | yaml.safe_load(SAMPLE_TEXT), indent="\t"),
        f"---\n# mine\n---\n{SAMPLE_TEXT}---\n",
        SAMPLE_TEXT.replace("0.9.4", "v0.9.4"),
        dump_cluster_file(load_cluster_file(SAMPLE)),
    ],
    ids=["bom", "powershell", "json", "empty-documents", "v", "dumped"],
)
def test_equivalent_encodings_and_formats_load_the_same(load_content, content):
    assert load_content(content) == load_cluster_file(SAMPLE)


def test_a_patchs_path_is_relative_to_the_file_and_no_olm_section_means_none(load_content, tmp_path):
    (tmp_path / "p.yaml").write_text("{kind: OLMConfig, metadata: {name: cluster}, spec: {a: null}}")
    assert load_content("olm: {patches: [{path: p.yaml}]}").olm.patches[0]["patch"]["spec"] == {"a": None}
    assert load_content("olm:\noperators: []") == ClusterFile()


def test_text_that_looks_like_a_number_is_dumped_as_text(load_content):
    file = ClusterFile(operators=[DeclaredOperator("on", "123", "1.10.0", channel="4.10", watch=["1"])])
    assert load_content(dump_cluster_file(file)) == file


@pytest.mark.parametrize(
    ("old", "new", "message", "hint"),
    [
        ("0.9.4", "1.10", "line 15: operators[0].version is read as a number, since 1.10 has", "`version: 1.10.0`"),
        ("0.9.4", '"1.10"', "line 15: operators[0].version must be an exact version", "`version: 1.10.0`"),
        ("v0.91.0", "0.90", "line 2: olm.version is read as a number", "`version: v0.90.0`"),
        ("0.9.4", "", "line 15: operators[0].version is empty", "leave the key out"),
        ("stable", "4.10", "line 16: operators[0].channel is read as a number", '`channel: "4.10"`'),
        ("channel", "chanel", "line 16: operators[0].chanel is not a key", "`channel`"),
        ("defaultCatalog", "default-catalog", "line 3: olm.default-catalog is not a key", "`defaultCatalog`"),
        ("operators:", "operator:", "line 12: operator is not a key", "`operators`"),
        ("      env:", "      envs:", "line 20: operators[0].config.envs is not a key", "`env`"),
        ("    channel:", "    version:", "line 16: `version` is given twice; the first is on line 15", "Keep one"),
        ("certs, namespace: operators", "etcd, namespace: db", "line 21: operators[1] names etcd again", "Keep one"),
        ("    namespace: db\n", "", "line 13: operators[0] needs `namespace`", ""),
        ("namespace: db", "namespace: My_DB", "line 14: operators[0].namespace must be a namespace's", "`my-db`"),
        ("[db, apps]", "db", "line 18: operators[0].watch must be a list, not text", ""),
        ("[db, apps]", '[db, "*"]', "line 18: operators[0].watch cannot name namespaces beside", ""),
        ("[db, apps]", "[]", "line 18: operators[0].watch must be a non-empty list", '"*"'),
        ("stable", '""', "line 16: operators[0].channel must be a non-empty string", ""),
        ("value: debug", "vale: debug", "line 20: operators[0].config.env[0].vale is not a key", "`value`"),
        ("debug}]", "7}]", "line 20: operators[0].config.env[0].value must be text", "quotes"),
        (": corp.example}", ': "https://me:hunter2@corp"}', "line 4: olm.imageMirrors must map", "quay.io"),
        ("op: add", "op: ad", "line 6: patch[0].op is not one of its choices", "`add`"),
        ("catalogs:", "---\ncatalogs:", "holds 2 documents", ""),
        (SAMPLE_TEXT, "# nothing", "declares nothing", "`operators`"),
    ],
)
def test_an_error_reports_its_location_its_cause_and_the_nearest_choice(load_content, old, new, message, hint):
    with pytest.raises(Refused) as raised:
        load_content(SAMPLE_TEXT.replace(old, new))
    assert message in raised.value.message and hint in raised.value.hint and "hunter2" not in raised.value.message


@pytest.mark.parametrize(
    ("config", "field_path", "hint"),
    [
        ({"resources": {"limit": {"cpu": 1}}}, "resources.limit", "`limits`"),
        ({"resources": {"limits": {"cpu": 1, "memory": "2GB"}}}, "resources.limits.memory", ""),
        ({"resources": {"requests": {"cpu": -1}}}, "resources.requests.cpu", ""),
        ({"resources": {"requests": {"cpu": True}}}, "resources.requests.cpu", ""),
        ({"nodeSelector": {"infra": None}}, "nodeSelector.infra", '""'),
        ({"tolerations": [{"tolerationSeconds": "60"}]}, "tolerations[0].tolerationSeconds", ""),
        ({"volumes": [{"name": "v", "emptyDir": {"sizeLimit": "big"}}]}, "volumes[0].emptyDir.sizeLimit", ""),
        ({"volumeMounts": [{"name": "v"}]}, "volumeMounts[0] needs `mountPath`", ""),
        ({"envFrom": [{"secret_ref": {"name": "a"}}]}, "envFrom[0].secret_ref", "`secretRef`"),
        (
            {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologykey": "a"}]}}},
            "affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution[0].topologykey",
            "`topologyKey`",
        ),
    ],
)
def test_an_invalid_config_is_refused_in_a_file_and_in_python(load_content, config, field_path, hint):
    entry = {"package": "etcd", "namespace": "db", "config": config}
    with pytest.raises(Refused) as from_file:
        load_content(yaml.safe_dump({"operators": [entry]}))
    with pytest.raises(Refused) as from_python:
        DeclaredOperator(**entry)

    assert re.search(rf"c\.yaml, line \d+: operators\[0\]\.config\.{re.escape(field_path)}", from_file.value.message)
    assert from_python.value.message.startswith(f"config.{field_path}")
    assert hint in from_file.value.hint and hint in from_python.value.hint


def test_a_valid_config_keeps_its_empty_values_through_a_file(load_content):
    config = {
        "resources": {"limits": {"cpu": 0.5, "memory": "1.5Gi", "example.com/gpu": 1}},
        "nodeSelector": {"node-role.kubernetes.io/infra": ""},
        "affinity": {},
        "volumes": [{"name": "a", "emptyDir": {}}, {"name": "b", "secret": {"secretName": "b", "optional": False}}],
    }
    file = ClusterFile(operators=[DeclaredOperator("etcd", "db", config=config)])
    assert load_content(dump_cluster_file(file)) == file


@pytest.mark.parametrize(
    "arguments", [{"version": ""}, {"channel": " "}, {"catalog": ""}, {"watch": []}, {"watch": [""]}, {"watch": "db"}]
)
def test_an_empty_argument_does_not_select_the_default(arguments):
    with pytest.raises(UsageError):
        DeclaredOperator("etcd", "db", **arguments)


def test_no_mutation_crashes_and_the_schema_accepts_whatever_is_read(load_content):
    validator, refusal_count = jsonschema.Draft202012Validator(build_json_schema()), 0
    validator.check_schema(build_json_schema())
    for document in generate_mutations(yaml.safe_load(SAMPLE_TEXT), 500):
        try:
            load_content(json.dumps(document, indent=1))
            assert "null" in json.dumps(document) or validator.is_valid(document), document
        except Refused as error:
            refusal_count += 1
            assert re.search(r"c\.yaml, line \d+", error.message), document
    assert refusal_count > 250 and not validator.is_valid(
        {"operators": [{"package": "a", "namespace": "b", "version": 1.1}]}
    )


def test_the_schema_command_prints_it(run_cli):
    assert run_cli("schema").json == build_json_schema()


def get_command_arguments(obj):
    return get_main_container(obj).get("args") or get_main_container(obj)["command"]


def insert_at_random_index(rng, items, item, start=0):
    items.insert(rng.randint(start, len(items)), item)


POD_EDITS = [
    lambda rng, o: insert_at_random_index(
        rng, get_main_container(o).setdefault("env", []), {"name": rng.choice("AB"), "value": "1"}
    ),
    lambda rng, o: get_main_container(o).pop("env", None),
    lambda rng, o: get_main_container(o).update(env=[{"name": "OPERATOR_NAMESPACE", "value": "olm"}]),
    lambda rng, o: insert_at_random_index(rng, get_command_arguments(o), rng.choice(["--debug", "-v=9"]), 1),
    lambda rng, o: (
        len(get_command_arguments(o)) > 1
        and get_command_arguments(o).pop(rng.randrange(1, len(get_command_arguments(o))))
    ),
    lambda rng, o: get_main_container(o).update(image=rng.choice(["corp/olm:latest", "corp/olm@sha256:a"])),
    lambda rng, o: get_main_container(o).update(resources=rng.choice([{}, {"limits": {"memory": "1Gi"}}])),
    lambda rng, o: get_main_container(o)["ports"].append(
        {"containerPort": 8080, "protocol": rng.choice(["UDP", "SCTP"])}
    ),
    lambda rng, o: get_main_container(o)["ports"][0].update(containerPort=rng.randrange(1, 9)),
    lambda rng, o: insert_at_random_index(
        rng, get_pod_spec(o)["containers"], {"name": f"s{rng.random()}", "image": "s:1"}
    ),
    lambda rng, o: get_pod_spec(o).update(volumes=[{"name": "v", rng.choice(["emptyDir", "downwardAPI"]): {}}]),
    lambda rng, o: get_pod_spec(o).setdefault("tolerations", []).append({"key": rng.choice("ab")}),
    lambda rng, o: get_pod_spec(o).update(nodeSelector=rng.choice([{}, {"pool": "infra"}])),
    lambda rng, o: get_deployment_spec(o).update(strategy=rng.choice([{}, {"type": "Recreate"}]), replicas=3),
    lambda rng, o: o["metadata"].setdefault("annotations", {}).update({"a/b~c": "d"}),
]
OTHER_EDITS = [
    lambda manifests: manifests["ClusterRole", "sample-olm"]["rules"].append(
        {"nonResourceURLs": ["/a"], "verbs": ["get"]}
    ),
    lambda manifests: manifests["ClusterRole", "sample-olm"]["rules"][0].update(verbs=["get"]),
    lambda manifests: manifests["NetworkPolicy", "olm/olm-pods"]["spec"].update(egress=[{"to": [{"podSelector": {}}]}]),
    lambda manifests: manifests["NetworkPolicy", "olm/olm-pods"]["spec"].update(podSelector={}, ingress=[]),
    lambda manifests: manifests["Namespace", "olm"]["metadata"].pop("labels", None),
    lambda manifests: manifests["OLMConfig", "cluster"].update(spec={"features": {"disableCopiedCSVs": True}}),
    lambda manifests: manifests.remove(("NetworkPolicy", "operators/default-allow-all")),
    lambda manifests: manifests.remove(CATALOG),
]


def test_exported_patches_reproduce_the_local_changes_exactly(load_content):
    for seed in range(120):
        rng, live = random.Random(seed), load_sample(MIDDLE)
        live.objects = list(map(normalize_object, live.objects))
        for _ in range(rng.randrange(10)):
            rng.choice(POD_EDITS)(rng, live[rng.choice([OLM_OPERATOR, CATALOG_OPERATOR, CSV])])
        for edit in rng.sample(OTHER_EDITS, rng.randrange(3)):
            edit(live)
        expected = [normalize_object(obj) for obj in copy.deepcopy(live.objects)]
        patches = build_local_change_patches(load_sample(MIDDLE).objects, live.objects)
        read_back = load_content(dump_cluster_file(ClusterFile(DeclaredOlm(MIDDLE, patches=patches)))).olm.patches
        assert [normalize_object(obj) for obj in customize_sample(MIDDLE, read_back)] == expected, seed


def test_exported_patches_name_no_release_and_nothing_that_controllers_wrote():
    def load_edited_sample(tag):
        manifests = load_sample(tag)
        for key in (CATALOG_OPERATOR, CSV):
            get_command_arguments(manifests[key]).append("--debug")
            get_pod_spec(manifests[key])["containers"].insert(0, {"name": "logs", "image": "logs:1"})
        return manifests

    live = load_edited_sample(MIDDLE)
    live[CSV]["metadata"]["annotations"] = {"olm.operatorGroup": "olm-operators"}
    live[CSV]["spec"]["version"] = MIDDLE.removeprefix("v")
    patches = build_local_change_patches(load_sample(MIDDLE).objects, live.objects)
    assert list(map(normalize_object, customize_sample(NEW, patches))) == list(
        map(normalize_object, load_edited_sample(NEW).objects)
    )
