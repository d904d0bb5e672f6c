"""RBAC and NetworkPolicy rules have no names. The tests compare what the merged rules allow."""

import copy
import itertools
import random

import pytest

from harness.api import build_object
from harness.releases import MIDDLE, Manifests, get_pod_spec, load_sample
from olm_upgrade.manifests.merge import merge_three_way
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.summaries import describe_kept_changes

SEEDS = range(150)
FIRST_DIMENSION, SECOND_DIMENSION = ["a", "b", "c", "d"], ["x", "y", "z"]
ALL_PAIRS = set(itertools.product(FIRST_DIMENSION, SECOND_DIMENSION))


def build_policy(rules):
    def build_egress_rule(ports, peers):
        rule = {"ports": [{"port": port} for port in ports or []]}
        return rule | {"to": [{"podSelector": {"matchLabels": {"app": peer}}} for peer in peers or []]}

    spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [build_egress_rule(*rule) for rule in rules]}
    return normalize_object(build_object("NetworkPolicy", "olm/x", spec=spec))


def build_role(rules):
    policy_rules = [
        {"apiGroups": ["g"], "resources": names or ["*"], "verbs": verbs or ["*"]} for names, verbs in rules
    ]
    return normalize_object(build_object("ClusterRole", "x", rules=policy_rules))


def extract_rules(obj):
    if obj["kind"] == "ClusterRole":
        return [[None if "*" in r[key] else r[key] for key in ("resources", "verbs")] for r in obj.get("rules", [])]
    return [
        ([p["port"] for p in r.get("ports", [])], [p["podSelector"]["matchLabels"]["app"] for p in r.get("to", [])])
        for r in obj["spec"].get("egress", [])
    ]


def get_allowed_pairs(rules):
    return {
        pair
        for first, second in rules
        for pair in itertools.product(first or FIRST_DIMENSION, second or SECOND_DIMENSION)
    }


def generate_merge_inputs(seed):
    """Return (base, live, target). `live` narrows or removes one rule, and `target` widens, drops or joins any."""
    rng = random.Random(seed)
    base = [([name], rng.choice([None, SECOND_DIMENSION[:2]])) for name in FIRST_DIMENSION[:2]] + [
        (FIRST_DIMENSION[2:], None)
    ]
    live, index = list(base), rng.randrange(3)
    names, values = base[index]
    live[index : index + 1] = rng.choice([[], [(names, ["x"])], [(names[:1], ["x"])]])
    target = []
    for names, values in base:
        choices = [[(names, values)]] * 3 + [
            [],
            [(None, None)],
            [(names, SECOND_DIMENSION)],
            [(sorted({*names, "a"}), values)],
        ]
        target += [rule for rule in rng.choice(choices) if rule not in target]
    return base, live, target


@pytest.mark.parametrize("build", [build_policy, build_role])
def test_access_that_the_admin_removed_is_never_restored_without_a_conflict(build):
    conflicts = 0
    for seed in SEEDS:
        base, live, target = generate_merge_inputs(seed)
        merged = merge_three_way([build(base)], build(live), build(target), "keep-local")
        result = get_allowed_pairs(extract_rules(merged.content))
        assert not result & (get_allowed_pairs(base) - get_allowed_pairs(live)), seed
        assert result >= get_allowed_pairs(live) & get_allowed_pairs(target), seed
        conflicts += bool(merged.conflicts)
    assert 20 < conflicts < len(SEEDS) - 20


@pytest.mark.parametrize("build", [build_policy, build_role])
def test_take_release_gives_the_releases_rules_where_they_conflict(build):
    for seed in SEEDS:
        base, live, target = generate_merge_inputs(seed)
        merged = merge_three_way([build(base)], build(live), build(target), "take-release")
        assert not merged.conflicts or get_allowed_pairs(extract_rules(merged.content)) == get_allowed_pairs(target), (
            seed
        )


@pytest.mark.parametrize("build", [build_policy, build_role])
@pytest.mark.parametrize("choice", ["keep-local", "take-release"])
def test_a_run_that_is_repeated_or_resumed_gives_the_same_rules(build, choice):
    for seed in SEEDS:
        base, live, target = map(build, generate_merge_inputs(seed))
        first_result = merge_three_way([base], live, target, choice).content
        second_result = merge_three_way([target], first_result, target)
        assert (second_result.content, second_result.conflicts) == (first_result, []), seed
        for state in (live, first_result):
            assert get_allowed_pairs(
                extract_rules(merge_three_way([base, target], state, target, choice).content)
            ) == get_allowed_pairs(extract_rules(first_result)), seed


@pytest.mark.parametrize("build", [build_policy, build_role])
def test_untouched_rules_follow_the_release_and_added_ones_stay(build):
    extra = (["e"], ["x"])
    for seed in SEEDS:
        base, attempted, target = generate_merge_inputs(seed)
        for live in (base, attempted):
            merged = merge_three_way([build(base), build(attempted)], build(live), build(target))
            assert (get_allowed_pairs(extract_rules(merged.content)), merged.conflicts) == (
                get_allowed_pairs(target),
                [],
            ), seed
        merged = merge_three_way([build(base)], build([*base, extra]), build(target))
        assert (get_allowed_pairs(extract_rules(merged.content)), merged.conflicts) == (
            get_allowed_pairs([*target, extra]),
            [],
        ), seed


@pytest.mark.parametrize("build", [build_policy, build_role])
def test_with_no_base_a_narrow_rule_conflicts_with_the_releases_wide_one(build):
    live, target = build([(["a"], ["x"]), (["b"], None)]), build([(["a", "c"], None), (["b"], None)])
    merged = merge_three_way([None], live, target)
    assert (merged.content, len(merged.conflicts)) == (live, 1)
    assert merge_three_way([None], live, target, "take-release").content == target


@pytest.mark.parametrize("rule", [0, 1], ids=["api-server", "dns"])
def test_a_narrowed_egress_rule_conflicts_with_the_real_allow_all(real_releases, rule):
    base, target = (
        normalize_object(Manifests(real_releases / tag)["NetworkPolicy", "olm/olm-operator"])
        for tag in ("v0.40.0", "v0.46.0")
    )
    live = copy.deepcopy(base)
    live["spec"]["egress"][rule]["to"] = [{"ipBlock": {"cidr": "10.0.0.0/8"}}]
    assert describe_kept_changes("NetworkPolicy", merge_three_way([base], live, base).kept) == ["egress rule"]
    kept = merge_three_way([base], live, target, "keep-local")
    assert (kept.content, len(kept.conflicts), kept.kept) == (live, 1, [])
    assert merge_three_way([base], live, target, "take-release").content == target


def test_a_toleration_that_both_sides_replaced_is_a_conflict():
    def build_with_tolerations(*keys):
        deployment = load_sample(MIDDLE)["Deployment", "olm/olm-operator"]
        get_pod_spec(deployment)["tolerations"] = [{"key": key} for key in keys]
        return normalize_object(deployment)

    merged = merge_three_way(
        [build_with_tolerations("master", "b")],
        build_with_tolerations("infra", "b"),
        build_with_tolerations("control-plane", "b", "c"),
    )
    assert (merged.content, len(merged.conflicts)) == (build_with_tolerations("infra", "b", "c"), 1)
