"""Manager detection. The metadata is what each tool's source code sets on the objects that it applies."""

import copy
import re
import shlex

import pytest

from harness.api import build_object
from harness.cluster import OLM_OPERATOR
from harness.releases import MIDDLE, OLD
from olm_upgrade.olm_v0.installation.managers import list_manager_names

HELM = {"meta.helm.sh/release-name": "olm", "meta.helm.sh/release-namespace": "olm"}
OBJECT_SET = {"objectset.rio.cattle.io/hash": "0a1b"}
MANIFEST_WORK_OWNER = {
    "apiVersion": "work.open-cluster-management.io/v1",
    "kind": "AppliedManifestWork",
    "name": "w",
    "uid": "1",
}
MANAGER_METADATA = {
    "Helm": {"annotations": HELM},
    "Argo CD": {"annotations": {"argocd.argoproj.io/tracking-id": "olm:apps/Deployment:olm/x"}},
    "Flux": {"labels": {"kustomize.toolkit.fluxcd.io/name": "olm"}},
    "Flux's HelmRelease": {"labels": {"helm.toolkit.fluxcd.io/name": "olm"}, "annotations": HELM},
    "Rancher Fleet": {"labels": OBJECT_SET, "annotations": HELM | {"objectset.rio.cattle.io/id": "default-olm"}},
    "a k3s or RKE2 AddOn": {
        "labels": OBJECT_SET,
        "annotations": {
            "objectset.rio.cattle.io/id": "",
            "objectset.rio.cattle.io/owner-gvk": "k3s.cattle.io/v1, Kind=Addon",
        },
    },
    "a k0s stack": {"labels": {"k0s.k0sproject.io/stack": "olm"}},
    "kapp": {"labels": {"kapp.k14s.io/app": "1", "kapp.k14s.io/association": "v1.a"}},
    "Config Sync": {"annotations": {"configmanagement.gke.io/managed": "enabled"}},
    "Open Cluster Management": {"ownerReferences": [MANIFEST_WORK_OWNER]},
}


@pytest.mark.parametrize("name", MANAGER_METADATA)
def test_each_manager_is_distinguished_from_the_others(name):
    assert list_manager_names([build_object(*OLM_OPERATOR, **MANAGER_METADATA[name])]) == [name]


@pytest.mark.parametrize(
    "metadata",
    [
        {"labels": {"app.kubernetes.io/instance": "olm", "app.kubernetes.io/managed-by": "Helm"}},
        {"annotations": {"configmanagement.gke.io/managed": "disabled"}},
        {"annotations": {"argocd.argoproj.io/sync-options": "Prune=false"}},
    ],
)
def test_inconclusive_metadata_identifies_no_manager(metadata):
    assert list_manager_names([build_object(*OLM_OPERATOR, **metadata)]) == []


@pytest.mark.parametrize(
    ("name", "metadata", "writer"),
    [
        ("Argo CD", {"labels": {"app.kubernetes.io/instance": "olm"}}, "argocd-controller"),
        ("Rancher Fleet", MANAGER_METADATA["Rancher Fleet"], "fleetagent"),
        *(
            pytest.param(name, metadata, "other", marks=pytest.mark.exhaustive)
            for name, metadata in MANAGER_METADATA.items()
            if "ownerReferences" not in metadata
        ),
    ],
)
@pytest.mark.first_case_only
def test_a_managed_install_is_planned_but_not_applied_until_the_printed_commands_are_run(
    cluster, name, metadata, writer
):
    cluster.install(OLD)
    for kind, key in (OLM_OPERATOR, ("ClusterRole", "sample-olm")):
        cluster.api.apply(build_object(kind, key, **copy.deepcopy(metadata)), writer)
    assert f"It is managed by {name}." in cluster.run("status").out
    plan = cluster.plan(MIDDLE)
    assert plan["counts"]["update"] == 7 and "apply will be refused" in plan["findings"][0]["message"]
    output = cluster.assert_refused(MIDDLE)
    assert f"x manager: {name} manages Deployment olm/olm-operator" in output
    assert "it would bring OLM back" in cluster.run("uninstall", "--yes", code=3).text
    for line in re.findall(r"^ *kubectl (.*)", output, re.MULTILINE):
        cluster.kubectl(*shlex.split(line))
    cluster.apply(MIDDLE, "--no-wait")
