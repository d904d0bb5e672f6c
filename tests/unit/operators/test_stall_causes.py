"""`explain` on captured namespaces that are edited into states which take minutes to reach."""

from dataclasses import replace
from datetime import timedelta

import pytest
from unit.operators.test_operator_decisions import (
    filter_by_kind,
    get_pending_plan,
    get_subscription,
    load_captured_state,
)

from olm_upgrade.operators.decisions.proposals import propose_refresh
from olm_upgrade.operators.decisions.rbac_repair import build_missing_roles
from olm_upgrade.operators.explaining import reports

CATALOG_ERROR = "error using catalogsource {}/other: failed to list bundles: rpc error: code = Unavailable"
MISSING_CRD = {"kind": "CustomResourceDefinition", "name": "widgets.example.com", "status": "NotPresent"}


def load_state(capture_name, edit=lambda objects: None, elapsed_seconds=0):
    state = load_captured_state("v0.46.0", capture_name, edit)
    cluster_context = replace(state.cluster_context, packages_were_read=True)
    return replace(state, cluster_context=cluster_context, now=state.now + timedelta(seconds=elapsed_seconds))


def get_problem_code(state, package=None):
    problem = reports.explain_namespace(state, package).first_problem
    return problem and problem.code


def remove_offer(objects, *conditions):
    objects.remove(get_pending_plan(objects))
    status = {"state": "AtLatestKnown", "currentCSV": "alpha.v1.0.0", "conditions": list(conditions)}
    get_subscription(objects, "alpha")["status"].update(status)


@pytest.mark.parametrize(
    ("message", "expected_code"),
    [
        (CATALOG_ERROR.format("olm"), "stale-resolution"),
        ("failed to populate resolver cache from source other/olm: rpc error", "stale-resolution"),
        (CATALOG_ERROR.format("unreadable"), "resolution-failed"),
        ("the server could not find the requested resource", "resolution-failed"),
        ('operatorgroups.operators.coreos.com is forbidden: cannot list resource "x"', "resolution-failed"),
    ],
)
def test_a_resolver_error_is_reported_and_refresh_retries_it(message, expected_code):
    error = {"type": "ResolutionFailed", "status": "True", "reason": "ErrorPreventedResolution", "message": message}
    state = load_state("past-start", lambda objects: remove_offer(objects, error))
    assert get_problem_code(state) == expected_code and propose_refresh(state, None).triggers_resolution


def test_no_progress_and_unknown_conditions_are_problems_by_default():
    assert get_problem_code(load_state("past-start", remove_offer)) is None
    assert get_problem_code(load_state("past-start", remove_offer, 120)) == "no-path"
    unknown = {"type": "SomethingFailed", "status": "True"}
    assert (
        get_problem_code(load_state("past-start", lambda objects: remove_offer(objects, unknown))) == "error-condition"
    )


@pytest.mark.parametrize("capture_name", ["past-start", "pinned", "manual-neighbour", "shared"])
def test_awaiting_approval_pinned_and_up_to_date_are_never_problems(capture_name):
    state = load_state(capture_name, elapsed_seconds=86400)
    assert get_problem_code(state) is None and not propose_refresh(state, None).steps


def test_an_approved_plan_that_olm_retries_indefinitely_is_a_problem():
    def forbid_execution(objects):
        plan = get_pending_plan(objects)
        plan["spec"]["approved"] = True
        plan["status"].update(phase="Installing", message="retrying execution due to error: roles is forbidden")

    assert get_problem_code(load_state("past-start", forbid_execution)) == "stalled-plan"


@pytest.mark.parametrize(
    ("requirement", "plan_phase", "elapsed_seconds", "expected_code"),
    [
        (MISSING_CRD, "Installing", 120, None),
        (MISSING_CRD, "Complete", 120, None),
        (MISSING_CRD, "Complete", 600, "csv-not-ready"),
        (MISSING_CRD | {"kind": "ServiceAccount"}, "Complete", 600, "csv-not-ready"),
        (MISSING_CRD | {"kind": "PodSecurityPolicy"}, "Complete", 0, "csv-not-ready"),
    ],
)
def test_unmet_requirements_are_a_problem_only_if_they_cannot_be_stale(
    requirement, plan_phase, elapsed_seconds, expected_code
):
    def make_csv_pending(objects):
        remove_offer(objects)
        filter_by_kind(objects, "InstallPlan")[0]["status"]["phase"] = plan_phase
        status = {"phase": "Pending", "reason": "RequirementsNotMet", "requirementStatus": [requirement]}
        filter_by_kind(objects, "ClusterServiceVersion")[0]["status"] = status

    assert get_problem_code(load_state("past-start", make_csv_pending, elapsed_seconds)) == expected_code


def test_upgradeable_false_is_a_problem_only_with_an_upgrade_and_suggests_no_write():
    offered = replace(load_state("past-start"), upgrade_blocks={"alpha.v1.0.0": "migrating"})
    operator = offered.get_operator("alpha")
    new_csv = replace(operator.installed, bundle=offered.pending_plans[0].bundles[0], phase="Pending")
    blocked_operator = replace(operator, installed=new_csv, outgoing=operator.installed)
    blocked = replace(offered, operators=(blocked_operator,), plans=(), now=offered.now + timedelta(days=1))
    for explanation in map(reports.explain_namespace, (offered, blocked)):
        assert explanation.is_only_not_upgradeable and "migrating" in explanation.first_problem.message
        assert not any("approve" in fix or "rollback" in fix for c in explanation.operators[0][1] for fix in c.fixes)
    assert get_problem_code(replace(load_state("pinned"), upgrade_blocks={"beta.v2.1.0": "migrating"})) is None


def test_only_the_missing_rbac_objects_are_built():
    permission = {
        "serviceAccountName": "alpha",
        "rules": [{"verbs": ["get"], "resources": ["pods"], "apiGroups": [""]}],
    }
    csv = {
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {"name": "alpha.v1.0.0", "namespace": "team", "uid": "1"},
        "spec": {"install": {"spec": {"permissions": [permission]}}},
    }
    role, binding = build_missing_roles(csv, "permissions", [], [])
    assert list(build_missing_roles(csv, "permissions", [role], [binding])) == []
    assert list(build_missing_roles(csv, "permissions", [role], [])) == [binding]
    assert list(build_missing_roles(csv, "permissions", [], [binding])) == [role]


def test_refresh_retries_a_plan_that_failed_the_operator_group_check():
    def fail_install_check(objects):
        plan = get_pending_plan(objects)
        plan["spec"]["approved"] = True
        plan["status"]["conditions"] = [{"type": "Installed", "status": "False", "reason": "InstallCheckFailed"}]

    state = load_state("past-start", fail_install_check)
    assert get_problem_code(state) == "stalled-plan" and propose_refresh(state, None).retried_plans


def test_a_csv_left_in_phase_replacing_is_a_problem():
    def set_replacing(objects):
        filter_by_kind(objects, "ClusterServiceVersion")[0]["status"]["phase"] = "Replacing"

    assert get_problem_code(load_state("past-start", set_replacing)) == "csv-not-ready"


def test_an_undo_record_is_reported_as_an_interrupted_run():
    def add_undo_record(objects):
        record = '{"fields": {"channel": {"previous": "fast", "written": "stable"}}}'
        get_subscription(objects, "alpha")["metadata"]["annotations"] = {"olm-upgrade/undo": record}

    (cause,) = reports.explain_namespace(load_state("past-start", add_undo_record)).causes
    assert cause.code == "interrupted-approve"
