"""The evidence that a CRD is managed by another tool or by the platform."""

import pytest

from olm_upgrade.operators.state.crd_ownership import find_implicit_manager, find_labeled_manager

HELM_ANNOTATION = "meta.helm.sh/release-name"
VERSIONS_FIELD = {"f:spec": {"f:versions": {}}}
HELM_ANNOTATION_FIELD = {"f:metadata": {"f:annotations": {f"f:{HELM_ANNOTATION}": {}}}}


def build_managed_fields(manager, fields):
    return {"managedFields": [{"manager": manager, "fieldsV1": fields}]}


@pytest.mark.parametrize(
    ("group", "metadata", "is_external"),
    [
        ("example.com", build_managed_fields("catalog", VERSIONS_FIELD), False),
        ("example.com", build_managed_fields("helm", VERSIONS_FIELD), True),
        ("example.com", build_managed_fields("cainjector", {"f:spec": {"f:conversion": {}}}), False),
        (
            "example.com",
            {"annotations": {HELM_ANNOTATION: "x"}} | build_managed_fields("helm", HELM_ANNOTATION_FIELD),
            True,
        ),
        (
            "example.com",
            {"annotations": {HELM_ANNOTATION: "x"}} | build_managed_fields("catalog", HELM_ANNOTATION_FIELD),
            False,
        ),
        ("example.com", {"labels": {"kustomize.toolkit.fluxcd.io/name": "crds"}}, True),
        ("example.com", {"labels": {"addonmanager.kubernetes.io/mode": "Reconcile"}}, True),
        ("example.com", {"ownerReferences": [{"kind": "CoreProvider", "name": "core"}]}, True),
        ("monitoring.coreos.com", {"annotations": {"include.release.openshift.io/ibm-cloud-managed": "true"}}, True),
        ("gateway.networking.k8s.io", {}, True),
        ("config.openshift.io", {}, True),
        ("cluster.x-k8s.io", {}, False),
        ("logging.openshift.io", {}, False),
    ],
)
def test_external_manager_is_detected(group, metadata, is_external):
    crd = {"kind": "CustomResourceDefinition", "metadata": metadata, "spec": {"group": group}}
    assert bool(find_labeled_manager(crd) or find_implicit_manager(crd)) == is_external
