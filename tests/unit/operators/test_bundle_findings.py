"""Cases of the bundle checks that the scenarios' cluster cannot produce, or that need no cluster."""

from types import SimpleNamespace

import pytest

from harness.bundles import SampleBundle
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.operators.decisions.comparison import compare_manifests
from olm_upgrade.operators.decisions.local_changes import find_lost_edits
from olm_upgrade.operators.decisions.pod_check import check_pods
from olm_upgrade.operators.state.bundles import parse_csv_bundle
from olm_upgrade.operators.state.candidates import Candidate, Manifests, PodAdmission
from olm_upgrade.operators.state.readers.csv_edits import coerce_to_schema
from olm_upgrade.operators.state.readers.pod_admission_reader import PodAdmissionReader
from olm_upgrade.operators.state.readers.stored_objects import validate_stored_objects

USE_SCC = [{"apiGroups": ["security.openshift.io"], "resources": ["securitycontextconstraints"], "verbs": ["use"]}]


def build_bundle(**entry):
    return SampleBundle("alpha", {"version": "1.0.0", **entry}, None)


def build_csv(**memory_limits):
    containers = [{"name": name, "resources": {"limits": {"memory": limit}}} for name, limit in memory_limits.items()]
    return build_bundle(pod={"containers": containers}).csv


class OpenShiftClient:
    """The caller may use any SCC. The ServiceAccount gets `scc`, and None denies the caller the review."""

    def __init__(self, scc, pod_annotations):
        self._scc, self._pod_annotations = scc, pod_annotations

    def list_resources(self, api_version):
        return [{"name": "podsecuritypolicysubjectreviews"}]

    def get(self, ref):
        return None

    def get_object_path(self, ref):
        return f"/pods/{ref.name}"

    def send(self, request):
        if request.path == "/pods":
            return SimpleNamespace(json=lambda: {"metadata": {"annotations": self._pod_annotations}})
        if self._scc is None:
            raise Forbidden("SCC review", 403, 'forbidden: User "team" cannot create resource "reviews"')
        spec = request.body["spec"]
        assert spec["user"] == "system:serviceaccount:team:alpha" and "system:authenticated" in spec["groups"]
        return SimpleNamespace(json=lambda: {"status": {"allowedBy": {"name": self._scc}} if self._scc else {}})


@pytest.mark.parametrize(
    ("scc", "entry", "is_exempt", "expected"),
    [
        ("restricted-v2", {}, False, []),
        ("", {}, False, ["Blocker"]),
        ("", {}, True, []),
        ("", {"rules": USE_SCC}, False, ["NotChecked"]),
        (None, {}, False, ["NotChecked"]),
    ],
)
def test_on_openshift_the_sccs_of_the_service_account_decide(scc, entry, is_exempt, expected):
    client = OpenShiftClient(scc, {} if is_exempt else {"openshift.io/scc": "privileged"})
    manifests = Manifests((build_bundle(**entry).csv,))
    pods = {"alpha": PodAdmissionReader(client, "team", None, manifests, {}).read("alpha")}
    candidate = Candidate(parse_csv_bundle(manifests.csv), None, after=manifests, pods=pods)
    assert [type(finding).__name__ for finding in check_pods(candidate, "team")] == expected


@pytest.mark.parametrize(("verb", "is_refused"), [("create", False), ("get", True)])
def test_an_operator_may_create_the_priority_class_of_its_other_deployments(verb, is_refused):
    rules = [{"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": [verb]}]
    csv = build_bundle(rules=rules).csv
    pods = {"alpha": PodAdmission({}), "worker": PodAdmission({}, missing_priority_class="critical")}
    candidate = Candidate(parse_csv_bundle(csv), None, after=Manifests((csv,)), pods=pods)
    assert any(check_pods(candidate, "team")) == is_refused


def test_a_conversion_webhook_in_the_csv_alone_preserves_renamed_fields():
    old_version, new_version = {"v1": {"size": {"type": "integer"}}}, {"v2": {"count": {"type": "integer"}}}
    (live_crd,) = build_bundle(crds={"Widget": old_version}).crds
    target = build_bundle(crds={"Widget": old_version | new_version})
    widget = {"apiVersion": "alpha.example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"size": 1}}
    client, csv = SimpleNamespace(list_objects=lambda query: [widget]), target.csv
    assert validate_stored_objects(client, live_crd, target.crds[0], csv).pruned
    csv["spec"]["webhookdefinitions"] = [{"type": "ConversionWebhook", "conversionCRDs": ["widgets.alpha.example.com"]}]
    assert not validate_stored_objects(client, live_crd, target.crds[0], csv).pruned


@pytest.mark.parametrize(
    ("live", "target", "config", "expected_fields"),
    [
        ({"main": "1024Mi", "proxy": "64Mi"}, {"main": "64Mi"}, {}, []),
        ({"main": "2Gi", "proxy": "64Mi"}, {"main": "2048Mi", "proxy": "64Mi"}, {}, []),
        ({"main": "2Gi", "proxy": "64Mi"}, {"renamed": "1Gi", "proxy": "64Mi"}, {}, ["resources"]),
        ({"main": "2Gi", "proxy": "64Mi"}, {"main": "1Gi"}, {"resources": {"limits": {"memory": "3Gi"}}}, []),
        ({"main": "1Gi", "proxy": "128Mi"}, {"main": "1Gi"}, {}, []),
        ({"main": "1Gi", "proxy": "128Mi"}, {"main": "1Gi", "proxy": "64Mi"}, {}, [None]),
        ({"main": "1Gi", "proxy": "64Mi", "added": "1Gi"}, {"main": "1Gi", "proxy": "64Mi"}, {}, [None]),
    ],
)
def test_an_edit_is_lost_unless_the_new_version_or_the_config_has_it(live, target, config, expected_fields):
    edits = find_lost_edits(build_csv(main="1Gi", proxy="64Mi"), build_csv(**live), build_csv(**target), config)
    assert [edit.config_value and edit.config_value.field for edit in edits] == expected_fields


def test_the_original_csv_is_decoded_as_by_olm():
    schema = {"properties": {"items": {"items": {"properties": {"name": {}, "labels": {"additionalProperties": {}}}}}}}
    manifest = {"unknown": 1, "items": [{"Name": "a", "labels": {"Key": "b"}}]}
    assert coerce_to_schema(manifest, schema) == {"items": [{"name": "a", "labels": {"Key": "b"}}]}


def test_a_line_break_in_a_bundle_stays_within_its_change():
    rules = [{"apiGroups": [""], "resources": ["pods\n::error::x"], "verbs": ["get"]}]
    changes = compare_manifests(Manifests(), Manifests((build_bundle(rules=rules).csv,)))
    assert changes and all("\n" not in change.text for change in changes)
