"""Decisions on namespaces that were captured from real OLM by tests/e2e."""

import json
import random
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

import pytest
from semver import Version

from harness.operators import CAPTURES_DIRECTORY, load_capture
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import index_by_ref
from olm_upgrade.operators.decisions.bundle_order import compare_bundle_versions
from olm_upgrade.operators.decisions.plan_classification import can_delete_plan, classify_plan
from olm_upgrade.operators.decisions.proposals import propose_pin, propose_refresh, propose_unpin
from olm_upgrade.operators.decisions.step_selection import RunHistory, choose_next_step
from olm_upgrade.operators.decisions.steps import Approve, Done, Resolve, Stop, WaitForPlan
from olm_upgrade.operators.decisions.target_bundles import ApproveRequest, choose_target_bundles
from olm_upgrade.operators.decisions.version_constraints import build_exact_constraint, build_upgrade_constraint
from olm_upgrade.operators.explaining import reports
from olm_upgrade.operators.explaining.missing_plan_diagnosis import diagnose_missing_plan
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import ClusterContext, build_namespace_state, parse_namespace_object
from olm_upgrade.operators.state.packages import parse_package_manifest
from olm_upgrade.operators.state.pins import (
    VersionConstraint,
    build_persistent_pin,
    build_pin_csv,
    build_temporary_pin,
    parse_pin,
)
from olm_upgrade.operators.state.ranges import is_in_range


def load_captured_state(olm, name, edit=lambda objects: None):
    capture = load_capture(olm, name)
    objects = capture["objects"]
    edit(objects)
    packages = map(parse_package_manifest, filter_by_kind(objects, "PackageManifest"))
    cluster_context = ClusterContext(
        catalogs=index_by_ref(filter_by_kind(objects, "CatalogSource")),
        readable_catalog_namespaces=frozenset({"olm"}),
        packages={(package.catalog, package.name): package for package in packages},
        unpack_jobs=tuple(filter_by_kind(objects, "Job")),
    )
    parts = filter(None, map(parse_namespace_object, objects))
    return build_namespace_state(
        capture["namespace"], datetime.fromisoformat(capture["now"]), parts, cluster_context, None
    )


@pytest.fixture(params=["v0.28.0", "v0.46.0"])
def load_state(request):
    return partial(load_captured_state, request.param)


def build_bundle(package, version):
    return Bundle(f"{package}.v{version}", package, Version.parse(version))


def format_constraints(pin):
    return {package: str(constraint) for package, constraint in pin.constraints.items()}


def filter_by_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def get_subscription(objects, name):
    return next(obj for obj in filter_by_kind(objects, "Subscription") if obj["spec"]["name"] == name)


def get_pending_plan(objects):
    plans = [obj for obj in filter_by_kind(objects, "InstallPlan") if not obj["spec"]["approved"]]
    return max(plans, key=lambda plan: plan["spec"]["generation"])


def list_cause_codes(namespace, package=None):
    explanation = reports.explain_namespace(namespace, package)
    return [cause.code for cause in (explanation.operators[0][1] if package else explanation.causes)]


def decide_step(namespace, *packages, to=None, starting_csv=False):
    target_bundles = choose_target_bundles(namespace, ApproveRequest(dict.fromkeys(packages, to), starting_csv))
    return (
        choose_next_step(namespace, target_bundles, RunHistory())
        if isinstance(target_bundles, dict)
        else target_bundles
    )


@pytest.mark.parametrize(
    ("name", "package", "code"),
    [
        ("stale", "alpha", "stale-plan"),
        ("shared", "beta", "shared-plan"),
        ("past-start", "alpha", "past-starting-csv"),
        ("manual-neighbour", "beta", "manual-neighbour"),
        ("switched-to-automatic", "beta", "stale-plan"),
        ("pinned", "alpha", "pinned"),
        ("pinned", "beta", "up-to-date"),
        ("unpack-failed", "packed", "unpack-failed"),
        ("unadopted", "alpha", "unadopted-csv"),
        ("orphaned-pin", None, "orphaned-pin"),
        ("dead-catalog-and-two-groups", None, "dead-catalog"),
        ("dead-catalog-and-two-groups", None, "operator-group"),
    ],
)
def test_explain_finds_the_cause(load_state, name, package, code):
    assert code in list_cause_codes(load_state(name), package)


def test_a_plain_pending_plan_has_no_other_cause(load_state):
    assert (list_cause_codes(load_state("overshoot")), list_cause_codes(load_state("past-start"), "alpha")) == (
        [],
        ["awaits-approval", "past-starting-csv"],
    )


def test_list_shows_the_approval_in_effect_and_does_not_count_a_pin_as_an_operator(load_state):
    def list_rows(name):
        fields = ("package", "installed", "offered", "approval", "effective_approval", "pin", "waits_on")
        return [tuple(getattr(row, field) for field in fields) for row in reports.build_operator_rows(load_state(name))]

    assert list_rows("manual-neighbour") == [
        ("alpha", "1.0.0", "1.1.0", "Manual", "Manual", None, "approval"),
        ("beta", None, "2.0.0", "Automatic", "Manual", None, "approval (alpha is Manual)"),
    ]
    assert list_rows("pinned") == [
        ("alpha", "1.0.0", None, "Automatic", "Automatic", "1.0.0", "its pin"),
        ("beta", "2.1.0", None, "Automatic", "Automatic", None, None),
    ]


def test_a_plan_that_includes_another_operator_is_never_approved(load_state):
    decision = decide_step(load_state("shared"), "beta")
    assert isinstance(decision, Resolve) and (format_constraints(decision.pin), decision.pin.target_versions) == (
        {"alpha": "1.0.0"},
        {"beta": "2.0.0"},
    )
    assert list(decision.plans) == load_state("shared").pending_plans


def test_a_plan_is_classified_by_its_content_whatever_the_subscription_names(load_state):
    def point_at_the_shared_plan(objects):
        get_subscription(objects, "alpha")["status"]["installPlanRef"]["name"] = get_pending_plan(objects)["metadata"][
            "name"
        ]

    decision = decide_step(load_state("both-new", point_at_the_shared_plan), "alpha")
    assert isinstance(decision, Approve) and decision.plan.contents == "alpha 1.0.0"


def test_a_neighbour_that_is_not_installed_stops_it_unless_both_are_asked_for(load_state):
    assert "only an installed operator can be pinned" in decide_step(load_state("both-new"), "beta").reason
    assert isinstance(decide_step(load_state("both-new"), starting_csv=True), Approve)


def test_a_dependency_is_upgraded_only_if_the_installed_version_is_insufficient(load_state):
    decision = decide_step(load_state("dependency"), "app")
    assert (list(map(str, decision.dependencies)), format_constraints(decision.pin)) == (
        ["dep 5.1.0"],
        {"alpha": "1.0.0"},
    )

    def relax_requirement(objects):
        objects[:] = json.loads(json.dumps(objects).replace("=5.1.0", "=5.0.0"))

    decision = decide_step(load_state("dependency", relax_requirement), "app")
    assert (decision.dependencies, format_constraints(decision.pin)) == ((), {"alpha": "1.0.0", "dep": "5.0.0"})


def test_an_unpacked_bundles_properties_are_read_like_an_inline_ones(load_state):
    """Most catalogs serve bundles as images, and the step then contains a reference instead of the CSV."""

    def convert_to_references(objects):
        for resource in (
            s["resource"]
            for s in get_pending_plan(objects)["status"]["plan"]
            if s["resource"]["kind"] == "ClusterServiceVersion"
        ):
            csv = json.loads(resource["manifest"])
            properties = csv["metadata"]["annotations"]["operatorframework.io/properties"]
            resource["manifest"] = json.dumps(
                {"kind": "ConfigMap", "replaces": csv["spec"]["replaces"], "properties": properties}
            )

    assert (
        load_state("dependency", convert_to_references).pending_plans[0].bundles
        == load_state("dependency").pending_plans[0].bundles
    )


def test_to_sets_a_maximum_version_if_the_plan_exceeds_the_target(load_state):
    assert format_constraints(decide_step(load_state("overshoot"), "skipper", to="skipper.v1.1.0").pin) == {
        "skipper": ">1.0.0 <=1.1.0"
    }
    assert isinstance(decide_step(load_state("overshoot"), "skipper", to="2.0.0"), Approve)
    assert decide_step(load_state("overshoot"), "skipper", to="v1.0.0") == Done()
    assert isinstance(decide_step(load_state("pinned"), "beta", to="2.1.0"), Done)
    assert "past 1.0.0" in decide_step(load_state("pinned"), "beta", to="1.0.0").reason


@pytest.mark.parametrize(
    ("name", "package", "to", "cause"),
    [
        ("overshoot", "skipper", "1.5.0", "has no 1.5.0"),
        ("overshoot", "skipper", "nonsense", "neither a version nor a known CSV"),
        ("overshoot", "stranger", None, "has no Subscription to the package stranger"),
        ("pinned", "alpha", "1.1.0", "is pinned to 1.0.0"),
        ("switched-to-automatic", "beta", "2.0.0", "would take beta past 2.0.0 by itself"),
    ],
)
def test_what_approve_cannot_do_is_refused_first(load_state, name, package, to, cause):
    with pytest.raises(Refused, match=cause):
        decide_step(load_state(name), package, to=to)


def test_under_a_maximum_version_approve_excludes_the_installed_version(load_state):
    def raise_the_pin(objects):
        (pin,) = (obj for obj in objects if "olm-upgrade/pin" in obj["metadata"].get("labels", {}))
        pin["metadata"]["annotations"] = {
            k: v.replace('"1.0.0"', '"<=1.1.5"') for k, v in pin["metadata"]["annotations"].items()
        }

    namespace = load_state("pinned", raise_the_pin)
    assert list_cause_codes(namespace, "alpha")[0] == "below-ceiling"
    assert format_constraints(decide_step(namespace, "alpha", to="1.1.0").pin) == {"alpha": ">1.0.0 <=1.1.0"}


def test_a_pending_plan_that_contains_what_was_just_installed_is_replaced(load_state):
    def add_installed_steps(objects):
        (approved_plan,) = (plan for plan in filter_by_kind(objects, "InstallPlan") if plan["spec"]["approved"])
        get_pending_plan(objects)["status"]["plan"] += approved_plan["status"]["plan"]

    namespace, target_bundles = load_state("past-start", add_installed_steps), {"alpha": build_bundle("alpha", "1.0.0")}
    assert (
        list(choose_next_step(namespace, target_bundles, RunHistory(approved_csvs=frozenset({"alpha.v1.0.0"}))).plans)
        == namespace.pending_plans
        and choose_next_step(namespace, target_bundles, RunHistory()) == Done()
    )


def test_a_stale_plan_is_not_approved(load_state):
    assert isinstance(decide_step(load_state("stale"), "alpha"), Stop)
    assert (
        list(decide_step(load_state("stale"), "alpha", to="1.1.1").plans)
        == propose_refresh(load_state("stale"), "alpha").plans
        == load_state("stale").pending_plans
    )


def test_a_failed_unpack_has_a_timeout_and_refresh_retries_it(load_state):
    assert decide_step(load_state("unpack-failed"), "packed") == WaitForPlan(("packed",))
    waiting = diagnose_missing_plan(load_state("unpack-failed"), ["packed"])
    assert waiting.timeout and "refresh" in waiting.hint
    assert len(propose_refresh(load_state("unpack-failed"), None).jobs) == 1


def test_a_rerun_reads_its_target_from_the_pin_that_an_interrupted_run_left():
    namespace = load_captured_state("v0.46.0", "interrupted")
    assert "interrupted-approve" in list_cause_codes(namespace) and propose_refresh(namespace, None).removed_pins == [
        namespace.temporary_pin
    ]
    assert (
        choose_target_bundles(namespace, ApproveRequest({"beta": None}))["beta"].label
        == namespace.temporary_pin.target_versions["beta"]
    )


@pytest.mark.parametrize(
    ("edit", "classification"),
    [
        (lambda objects: get_pending_plan(objects).pop("status"), "empty"),
        (lambda objects: get_pending_plan(objects)["status"].update(phase="Failed"), "failed"),
        (lambda objects: get_subscription(objects, "alpha")["status"].update(currentCSV="alpha.v1.2.0"), "superseded"),
    ],
)
def test_refresh_replaces_empty_failed_and_superseded_plans_and_approve_takes_none(load_state, edit, classification):
    namespace = load_state("past-start", edit)
    (plan,) = propose_refresh(namespace, "alpha").plans
    assert classify_plan(plan, namespace).state == classification and not isinstance(
        decide_step(namespace, "alpha", to="1.1.0"), Approve
    )
    assert propose_refresh(load_state("past-start"), None).steps == []


def test_a_plan_is_not_deleted_before_its_subscription_reports_it(load_state):
    unreferenced = load_state(
        "past-start", lambda objects: get_subscription(objects, "alpha")["status"].update(conditions=[])
    )
    assert not can_delete_plan(unreferenced.pending_plans[0], unreferenced) and can_delete_plan(
        unreferenced.pending_plans[0], load_state("past-start")
    )


def test_a_just_created_plan_is_not_classified_as_broken(load_state):
    namespace = load_state("past-start", lambda objects: get_pending_plan(objects).pop("status"))
    namespace = replace(namespace, now=namespace.plans[0].created_at + timedelta(seconds=1))
    assert propose_refresh(namespace, None).steps == []


def test_upgrades_without_approval_are_reported_first(load_state):
    assert "runs with no approval" in propose_refresh(load_state("switched-to-automatic"), None).warnings[0]
    assert "at once" in propose_unpin(load_state("pinned"), "alpha").warnings[0]
    assert "take alpha to 1.1.0, checking each step" in propose_pin(load_state("pinned"), "alpha", "1.1.0").steps[0]
    assert (
        propose_refresh(load_state("stale"), None).warnings
        == propose_pin(load_state("shared"), "alpha", None).warnings
        == []
    )


def test_a_pin_removes_just_the_plans_that_would_break_it(load_state):
    shared = load_state("shared")
    assert propose_pin(shared, "alpha", None).plans == shared.pending_plans
    assert propose_pin(shared, "alpha", "1.1.0").plans == []
    # The captured pin has no list of releases, so it admits rebuilds and is replaced once.
    pinned = load_state("pinned")
    exact_pin = propose_pin(pinned, "alpha", None).pin
    assert propose_pin(replace(pinned, pins=(exact_pin,)), "alpha", None).steps == []
    with pytest.raises(Refused, match="beta is not installed"):
        propose_pin(shared, "beta", None)
    with pytest.raises(Refused, match=r"above 0\.9\.0"):
        propose_pin(shared, "alpha", "0.9.0")


@pytest.mark.parametrize(
    ("version", "text", "expected"),
    [
        ("4.14.0-202310201027", "<=4.14.0", True),
        ("4.14.0-202310201027", ">=4.14.0", False),
        ("1.2.3+0.168.p", "1.2.3", True),
        ("1.10.0", ">=1.2.0 <1.9.0 || >= 1.10.0", True),
        ("1.2.9", ">=1.1.x <1.3.x", True),
        ("1.3.0", "1.2.x", False),
        ("1.0.0", ">0.1.0 !1.0.0", False),
        ("1.0.0", "", False),
        ("1.0.0", "~banana", False),
    ],
)
def test_ranges_are_semver(version, text, expected):
    assert is_in_range(Version.parse(version), text) == expected


def generate_version(rng):
    suffix = rng.choice([None, None, "rc.1", "2", "202310201027", "hotfix"])
    return Version(*rng.choices(range(2), k=3), suffix, rng.choice([None, None, "0.fix", "0.168.p"]))


def test_a_temporary_pin_admits_its_version_and_no_other_and_has_no_wildcard():
    rng = random.Random(3)
    for version, pinned in ((generate_version(rng), generate_version(rng)) for _ in range(1000)):
        constraint = build_exact_constraint(build_bundle("alpha", str(pinned)))
        assert (
            constraint.allows_version(version) == (str(version) == str(pinned))
            and constraint.allows_version(pinned)
            and "x" not in constraint.range
        )


def test_the_order_of_two_versions_is_the_same_in_either_argument_order():
    rng, opposite = random.Random(4), {"before": "after", "after": "before", "unknown": "unknown"}
    for left, right in ((generate_version(rng), generate_version(rng)) for _ in range(1000)):
        assert compare_bundle_versions(right, left) == opposite[compare_bundle_versions(left, right)]
    assert compare_bundle_versions(Version.parse("1.47.0-2"), Version.parse("1.47.0")) == "unknown"
    assert compare_bundle_versions(Version.parse("1.2.3"), Version.parse("1.2.3+0.168.p")) == "before"
    assert compare_bundle_versions(Version.parse("1.0.0-rc.1"), Version.parse("1.0.0")) == "before"


def test_a_constraint_for_a_target_admits_the_target_and_never_the_installed_version_or_the_head():
    rng = random.Random(5)
    for _ in range(100):
        versions = list(dict.fromkeys(str(generate_version(rng).replace(major=2)) for _ in range(6)))

        def publish(objects, versions=versions):
            (channel,) = filter_by_kind(objects, "PackageManifest")[0]["status"]["channels"]
            channel["entries"] = [{"name": f"alpha.v{text}", "version": text} for text in ("1.0.0", *versions)]
            channel["currentCSV"] = f"alpha.v{versions[-1]}"

        namespace = load_captured_state("v0.46.0", "past-start", publish)
        constraint = build_upgrade_constraint(
            build_bundle("alpha", versions[0]), namespace.get_operator("alpha"), namespace
        )
        assert [constraint.allows_version(Version.parse(text)) for text in (versions[0], "1.0.0", versions[-1])] == [
            True,
            False,
            False,
        ]


def test_pins_from_0_1_0_are_parsed_completely_and_current_pins_round_trip():
    persistent, maximum, temporary = map(
        parse_pin, json.loads((CAPTURES_DIRECTORY.parent / "stored" / "pins-1.json").read_text())
    )
    assert persistent == build_persistent_pin("team", "alpha", VersionConstraint("1.0.0"))
    assert maximum == build_persistent_pin("team", "My_Operator", VersionConstraint("<=1.2.0"))
    assert temporary == build_temporary_pin(
        "team", {"alpha": VersionConstraint("1.0.0"), "beta": VersionConstraint(">2.0.0 <=2.1.0")}, {"beta": "2.1.0"}
    )
    current_pin = build_persistent_pin(
        "team", "alpha", build_exact_constraint(build_bundle("alpha", "1.2.3+0.168.p")), excluded_csv="alpha.v1.3.0"
    )
    assert parse_pin(build_pin_csv(current_pin)) == current_pin


def test_a_catalog_that_only_reconnects_makes_no_plan_stale(load_state):
    def reconnect(objects):
        filter_by_kind(objects, "CatalogSource")[0]["status"]["connectionState"]["lastConnect"] = "2099-01-01T00:00:00Z"

    namespace = load_state("past-start", reconnect)
    assert (
        classify_plan(namespace.pending_plans[0], namespace).state == "current"
        and propose_refresh(namespace, None).steps == []
    )


def test_stale_conditions_are_not_reported(load_state):
    def leave_conditions(objects):
        get_subscription(objects, "alpha")["status"]["conditions"] += [
            {"type": "BundleUnpacking", "status": "True"},
            {"type": "ResolutionFailed", "status": "True", "message": "clusterserviceversion gone.v1 exists and ..."},
        ]

    assert list_cause_codes(load_state("past-start", leave_conditions), "alpha") == list_cause_codes(
        load_state("past-start"), "alpha"
    )
    assert list_cause_codes(load_state("pinned", leave_conditions), "alpha") == ["pinned"]
