import copy
import random

import pytest

from harness.api import build_object
from harness.releases import MIDDLE, get_main_container, get_pod_spec, load_sample
from olm_upgrade.manifests.fields import list_field_changes
from olm_upgrade.manifests.merge import merge_three_way
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.quantities import canonicalize_quantity
from olm_upgrade.manifests.tree import from_tree, to_tree
from olm_upgrade.releases.base import CustomizationOptions

ABSENT = None
SEEDS = range(150)


def build_deployment(settings):
    """Build a Deployment from independent `settings`, so that the expected merge can be computed per setting."""
    main = {
        "name": "main",
        "image": "r/olm:v1",
        "command": ["/bin/olm"],
        "args": [],
        "env": [],
        "ports": [],
        "volumeMounts": [],
    }
    pod = {"containers": [main], "volumes": [], "tolerations": [], "nodeSelector": {}}
    obj = build_object("Deployment", "olm/x", labels={}, spec={"template": {"spec": pod}})
    for (kind, name), value in settings.items():
        if value is ABSENT:
            continue
        match kind:
            case "env":
                main["env"].append({"name": name, "value": f"v{value}"})
            case "flag":
                main["args"] += [f"--{name}={value}"] if name < "b" else [f"--{name}", str(value)]
            case "port":
                main["ports"].append({"name": name, "containerPort": 8000 + value})
            case "mount":
                main["volumeMounts"].append({"mountPath": f"/{name}", "name": f"v{value}"})
            case "volume":
                pod["volumes"].append(
                    {"name": name} | ({"emptyDir": {}} if value == 1 else {"secret": {"secretName": f"s{value}"}})
                )
            case "toleration":
                pod["tolerations"].append({"key": name})
            case "selector":
                pod["nodeSelector"][name] = str(value)
            case "label":
                obj["metadata"]["labels"][name] = str(value)
            case "request":
                main.setdefault("resources", {"requests": {}})["requests"][name] = f"{value}Mi"
    return normalize_object(obj)


FIELDS = [
    (kind, name)
    for kind in ("env", "flag", "port", "mount", "volume", "toleration", "selector", "label", "request")
    for name in "abc"
]


def mutate_settings(rng, settings, probability):
    def choose_value(field):
        return rng.choice([ABSENT, 1] if field[0] == "toleration" else [ABSENT, 1, 2, 3])

    return {field: choose_value(field) if rng.random() < probability else settings.get(field) for field in FIELDS}


def generate_merge_inputs(seed):
    rng = random.Random(seed)
    base = mutate_settings(rng, {}, 1)
    return base, mutate_settings(rng, base, 0.3), mutate_settings(rng, base, 0.3)


@pytest.mark.parametrize("choice", ["keep-local", "take-release"])
def test_every_local_change_is_kept_and_listed_or_else_is_a_conflict(choice):
    for seed in SEEDS:
        base, live, target = generate_merge_inputs(seed)
        local = [field for field in FIELDS if live[field] not in (base[field], target[field])]
        conflicting = [field for field in local if target[field] != base[field]]
        surviving = [field for field in local if choice == "keep-local" or field not in conflicting]
        merged = merge_three_way([build_deployment(base)], build_deployment(live), build_deployment(target), choice)
        assert to_tree(merged.content) == to_tree(
            build_deployment(target | {field: live[field] for field in surviving})
        ), seed
        assert (len(merged.conflicts), len(merged.kept)) == (len(conflicting), len(local) - len(conflicting)), seed


def test_with_nothing_changed_locally_the_result_is_the_target():
    for seed in SEEDS:
        base, _, target = map(build_deployment, generate_merge_inputs(seed))
        merged = merge_three_way([base], base, target)
        assert (merged.content, merged.kept, merged.conflicts) == (target, [], []), seed


@pytest.mark.parametrize("choice", ["keep-local", "take-release"])
def test_merging_again_changes_nothing(choice):
    for seed in SEEDS:
        base, live, target = generate_merge_inputs(seed)
        shuffled = dict(random.Random(seed).sample(list(live.items()), len(live)))
        base, live, target = map(build_deployment, (base, shuffled if seed % 2 else live, target))
        first_result = merge_three_way([base], live, target, choice).content
        after_completion = merge_three_way([target], first_result, target)
        assert (after_completion.content, after_completion.conflicts) == (first_result, []), seed
        assert to_tree(merge_three_way([base, target], first_result, target, choice).content) == to_tree(
            first_result
        ), seed


def test_after_an_interrupted_run_either_release_counts_as_unchanged():
    for seed in SEEDS:
        base, attempted, target = map(build_deployment, generate_merge_inputs(seed))
        for live in (base, attempted):
            merged = merge_three_way([base, attempted], live, target)
            assert (merged.content, merged.kept, merged.conflicts) == (target, [], []), seed


def test_a_tree_round_trips_to_its_object_and_shows_every_difference():
    for seed in SEEDS:
        base, live, _ = generate_merge_inputs(seed)
        assert from_tree(to_tree(build_deployment(live))) == build_deployment(live)
        assert len(list_field_changes(build_deployment(base), build_deployment(live))) == sum(
            base[field] != live[field] for field in FIELDS
        ), seed


def merge_containers(base, live, target):
    sides = [load_sample(MIDDLE)["Deployment", "olm/catalog-operator"] for _ in range(3)]
    for side, fields in zip(sides, (base, live, target), strict=True):
        get_main_container(side).update(fields)
    result = merge_three_way([normalize_object(sides[0])], normalize_object(sides[1]), normalize_object(sides[2]))
    return get_main_container(result.content), len(result.conflicts)


OLM = "quay.io/operator-framework/olm"
FLATTENED_REPOSITORY = "corp/quay.io-operator-framework-olm"
V0_28_0 = "@sha256:40d0363f4aa68431" + "0" * 48


@pytest.mark.parametrize(
    ("base", "live", "expected"),
    [
        (f"{OLM}@sha256:a", "corp:5000/olm@sha256:a", "corp:5000/olm"),
        (f"{OLM}@sha256:a", f"{OLM}:master", OLM),
        (f"{OLM}@sha256:a", f"{OLM}@sha256:other", OLM),
        (f"{OLM}@sha256:a", "corp/lifecycle:0.28.0", "corp/lifecycle"),
        (f"{OLM}@sha256:a", "corp/olm:v0.28.0@sha256:a", "corp/olm"),
        (f"{OLM}:v0.28.0", f"corp/olm{V0_28_0}", "corp/olm"),
        (f"{OLM}@sha256:a", f"{FLATTENED_REPOSITORY}:master", FLATTENED_REPOSITORY),
        (f"{OLM}:v0.40.0", f"{FLATTENED_REPOSITORY}@sha256:published", FLATTENED_REPOSITORY),
        ("old/olm:v1", "old/olm:v1", OLM),
    ],
)
def test_upstreams_image_follows_the_release_in_the_admins_repository(base, live, expected):
    sides = [{"image": image, "args": ["--util-image", image]} for image in (base, live, f"{OLM}@sha256:b")]
    result, conflicts = merge_containers(*sides)
    assert (result["image"], result["args"][1], conflicts) == (f"{expected}@sha256:b", f"{expected}@sha256:b", 0)


@pytest.mark.parametrize(
    "rebuild",
    [
        "corp/olm:fips",
        "corp/olm:1.4.2",
        f"{FLATTENED_REPOSITORY}:v0.28.0-fips",
        f"{FLATTENED_REPOSITORY}@sha256:own",
        "corp/olm:latest",
    ],
)
def test_a_rebuild_of_olm_is_kept_until_the_release_changes_the_image_and_then_is_a_conflict(rebuild):
    for target, conflicts in ((f"{OLM}@sha256:a", 0), (f"{OLM}@sha256:b", 1)):
        result, conflict_count = merge_containers({"image": f"{OLM}@sha256:a"}, {"image": rebuild}, {"image": target})
        assert (result["image"], conflict_count) == (rebuild, conflicts)


def test_a_rebuild_in_a_declared_mirror_is_the_admins_too():
    base, live = (load_sample(MIDDLE)["Deployment", "olm/olm-operator"] for _ in range(2))
    get_main_container(base)["image"], get_main_container(live)["image"] = "corp/olm:v0.91.0", "corp/olm:hotfix"
    options = CustomizationOptions(image_mirrors={"registry.example/sample": "corp"})
    assert merge_three_way(
        [normalize_object(base)], normalize_object(live), normalize_object(base), options=options
    ).content == normalize_object(live)


@pytest.mark.parametrize(
    ("base", "live", "target", "conflicts"),
    [
        ("q/opm:v1", "q/opm@sha256:mine", "q/opm:v1", 0),
        ("q/opm:latest", "corp/opm:v7", "q/opm:latest", 0),
        ("q/opm:v1", "q/opm@sha256:mine", "q/opm:v2", 1),
        ("q/opm:latest", "q/opm:v7", "q/opm@sha256:b", 1),
        (None, "q/opm:v7", "q/opm:v2", 1),
    ],
)
def test_a_pinned_helper_image_is_a_local_change(base, live, target, conflicts):
    sides = [{"args": [f"--opmImage={image}"] if image else []} for image in (base, live, target)]
    result, conflict_count = merge_containers(*sides)
    assert (result["args"], conflict_count) == ([f"--opmImage={live}"], conflicts)


@pytest.mark.parametrize(("target", "conflicts"), [("1", 0), ("3", 1)])
@pytest.mark.parametrize("bumped", ["2", "v0.28.0", "latest"])
def test_a_sidecars_tag_that_was_bumped_manually_is_a_local_change(bumped, target, conflicts):
    def build_with_sidecar(image_tag):
        deployment = load_sample(MIDDLE)["Deployment", "olm/olm-operator"]
        get_pod_spec(deployment)["containers"].append(
            {"name": "a", "image": f"c/a:{image_tag}", "imagePullPolicy": "Never"}
        )
        return normalize_object(deployment)

    merged = merge_three_way([build_with_sidecar("1")], build_with_sidecar(bumped), build_with_sidecar(target))
    assert (merged.content, len(merged.conflicts), len(merged.kept)) == (
        build_with_sidecar(bumped),
        conflicts,
        1 - conflicts,
    )


@pytest.mark.parametrize(
    ("base", "live", "target", "expected"),
    [
        (["-namespace", "olm"], ["-namespace", "mine"], ["--namespace", "olm"], ["--namespace", "mine"]),
        (["--a", "1"], ["--a=1"], ["--a", "1"], ["--a=1"]),
        (["--a", ""], ["--a", "", "--debug"], ["--a", "", "--b"], ["--a", "", "--debug", "--b"]),
        (["--a=1"], ["--a=1", "--a=2"], ["--a=3"], ["--a=3", "--a=2"]),
        (["--a", "--b"], ["--b"], ["--a", "--b", "--c"], ["--b", "--c"]),
        ([], ["--opmImage=corp/opm:latest"], ["--opmImage=q/opm@sha256:b"], ["--opmImage=corp/opm@sha256:b"]),
    ],
)
def test_arguments_merge_by_flag(base, live, target, expected):
    result, conflicts = merge_containers(*({"args": side} for side in (base, live, target)))
    assert (result["args"], conflicts) == (expected, 0)


def test_a_tuned_rolling_update_conflicts_with_recreate_rather_than_mixing_with_it():
    base, live, target = (load_sample(MIDDLE)["Deployment", "olm/olm-operator"] for _ in range(3))
    base["spec"]["strategy"], live["spec"]["strategy"] = {}, {"rollingUpdate": {"maxSurge": 0}}
    merged = merge_three_way([normalize_object(base)], normalize_object(live), normalize_object(target), "take-release")
    assert [c.path for c in merged.conflicts] == [("spec", "strategy")] and merged.content == normalize_object(target)


def test_a_narrowed_rule_is_not_silently_widened_again():
    def build_role(*verbs):
        return normalize_object(
            build_object("ClusterRole", "x", rules=[{"apiGroups": ["*"], "resources": ["*"], "verbs": list(verbs)}])
        )

    merged = merge_three_way([build_role("*")], build_role("get"), build_role("get", "delete"))
    assert len(merged.conflicts) == 1 and merged.content == build_role("get")


def test_meaningful_empty_values_are_kept():
    policy = build_object("NetworkPolicy", "a/b", spec={"podSelector": {}, "egress": [{}], "policyTypes": ["Egress"]})
    deployment = load_sample(MIDDLE)["Deployment", "olm/olm-operator"]
    get_pod_spec(deployment)["volumes"] = [{"name": "tmp", "emptyDir": {}}]
    assert normalize_object(copy.deepcopy(policy)) == policy
    assert get_pod_spec(normalize_object(deployment))["volumes"] == [{"name": "tmp", "emptyDir": {}}]
    assert get_main_container(normalize_object(deployment))["args"][-1] == ""


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [
        (0.5, "500m"),
        (2, "2"),
        ("2000m", "2"),
        ("1024Mi", "1Gi"),
        ("1.5Gi", "1536Mi"),
        ("1000M", "1G"),
        ("0", "0"),
        ("1e3", "1e3"),
        ("15e2", "1500"),
        ("0.0005", "500u"),
        ("lots", "lots"),
    ],
)
def test_quantities_have_the_servers_canonical_form(quantity, expected):
    assert canonicalize_quantity(quantity) == expected


def test_a_changed_order_is_a_difference_of_its_own():
    before, after = (build_deployment({("env", name): 1 for name in names}) for names in ("ab", "ba"))
    (change,) = list_field_changes(before, after)
    assert (change.path[-2:], change.before, change.after) == (("env", "order"), '["a", "b"]', '["b", "a"]')
