"""Detect tools that reconcile OLM's objects and would revert an upgrade.

Each marker (a label, annotation or owner) is taken from the tool's own source or documentation. Every detach
procedure is safe to interrupt.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from olm_upgrade.core.objects import (
    Obj,
    get_annotations,
    get_labels,
    get_nested,
    list_field_managers,
)

OWNER_REFERENCE = "ownerReferences"  # The marker name for an owner, instead of a label or annotation key.
_OBJECT_SET = "objectset.rio.cattle.io/"  # Rancher's tools share these markers.
_HELM_RELEASE = "meta.helm.sh/release-name"
_ARGO_OLD_LABEL = "app.kubernetes.io/instance"  # Before Argo CD 3. Other tools use it too, so it is inconclusive.
_ARGO_FIELD_MANAGERS = {"argocd-controller", "argocd-application-controller"}
_PLATFORM_KEY_PREFIXES = (
    "include.release.openshift.io/",  # These three are read by OpenShift's cluster-version operator.
    "release.openshift.io/",
    "capability.openshift.io/",
    "addonmanager.kubernetes.io/mode",
    "components.gke.io/component-name",
    "eks.amazonaws.com/component",
    "kubernetes.azure.com/managedby",
)
# Not all of openshift.io: optional operators define their own groups there, such as logging.openshift.io.
_PLATFORM_GROUPS = (
    *("k8s.io", "kubernetes.io", "operators.coreos.com"),
    *("config.openshift.io", "operator.openshift.io", "console.openshift.io", "route.openshift.io"),
    *("security.openshift.io", "machine.openshift.io", "machineconfiguration.openshift.io"),
)


@dataclass(frozen=True)
class Manager:
    name: str
    find_markers: Callable[[Obj], list[str]]
    detach_instructions: str  # How to stop it from managing OLM without deleting any object.


def _build_marker_finder(*keys: str) -> Callable[[Obj], list[str]]:
    return lambda obj: [key for key in keys if key in get_labels(obj) or key in get_annotations(obj)]


def _find_argo_markers(obj: Obj) -> list[str]:
    field_managers = list_field_managers(obj)
    old_label = [_ARGO_OLD_LABEL] if field_managers & _ARGO_FIELD_MANAGERS else []
    return _build_marker_finder("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", *old_label)(obj)


def _find_k3s_markers(obj: Obj) -> list[str]:
    owner = get_annotations(obj).get(f"{_OBJECT_SET}owner-gvk", "")
    if owner.startswith("k3s.cattle.io/") and owner.endswith("Kind=Addon"):
        return _build_marker_finder(f"{_OBJECT_SET}hash", f"{_OBJECT_SET}owner-gvk")(obj)
    return []


def _find_fleet_markers(obj: Obj) -> list[str]:
    """Return Fleet's markers on `obj`. Fleet installs through Helm, and adds an object set with an ID and no owner."""
    annotations = get_annotations(obj)
    is_object_set = annotations.get(f"{_OBJECT_SET}id") and f"{_OBJECT_SET}owner-gvk" not in annotations
    if is_object_set and (_HELM_RELEASE in annotations or obj["kind"] == "CustomResourceDefinition"):
        return _build_marker_finder(f"{_OBJECT_SET}hash", f"{_OBJECT_SET}id", _HELM_RELEASE)(obj)
    return []


def _find_flux_helm_markers(obj: Obj) -> list[str]:
    flux_markers = _build_marker_finder("helm.toolkit.fluxcd.io/name")(obj)
    return [*flux_markers, *_build_marker_finder(_HELM_RELEASE)(obj)] if flux_markers else []


def _find_plain_helm_markers(obj: Obj) -> list[str]:
    return [] if _find_fleet_markers(obj) or _find_flux_helm_markers(obj) else _build_marker_finder(_HELM_RELEASE)(obj)


def _find_config_sync_markers(obj: Obj) -> list[str]:
    if get_annotations(obj).get("configmanagement.gke.io/managed") == "enabled":
        return ["configmanagement.gke.io/managed"]
    return []


def _find_open_cluster_management_markers(obj: Obj) -> list[str]:
    owners = get_nested(obj, "metadata", "ownerReferences", default=[])
    return [OWNER_REFERENCE] if any(owner.get("kind") == "AppliedManifestWork" for owner in owners) else []


_MANAGERS = (
    Manager(
        "Flux",
        _build_marker_finder("kustomize.toolkit.fluxcd.io/name"),
        "In Git, set `prune: false` and `deletionPolicy: Orphan` (where your Flux has it) on the Kustomization that"
        " applies OLM, and see both in `kubectl get kustomization NAME -o yaml`. Only then, in a second commit, remove"
        " OLM or that Kustomization. `flux suspend` is not enough: a parent can bring it back, and it then prunes the"
        " CRDs and with them every operator.",
    ),
    Manager(
        "Flux's HelmRelease",
        _find_flux_helm_markers,
        "In Git, set `suspend: true` on the HelmRelease, and see it in `kubectl get helmrelease NAME -o yaml`. Only"
        " then, in a second commit, remove the HelmRelease: a suspended one uninstalls nothing. Then delete Helm's"
        " record with `kubectl delete secret -n NAMESPACE -l owner=helm,name=RELEASE`.",
    ),
    Manager(
        "Argo CD",
        _find_argo_markers,
        "In Git, annotate all of OLM's objects, CRDs included, with `argocd.argoproj.io/sync-options:"
        " Prune=false,Delete=false`, and sync. Take the finalizer `resources-finalizer.argocd.argoproj.io` off the"
        " Application where it is defined (for an ApplicationSet, `preserveResourcesOnDeletion: true`), and see that"
        " it is gone on the cluster. Only then, in a second commit, remove OLM or the Application. `argocd app delete`"
        " is not enough: a parent can bring it back.",
    ),
    Manager(
        "Rancher Fleet",
        _find_fleet_markers,
        "Set `keepResources: true` in the bundle's fleet.yaml, and wait until that is deployed. Only then, in a second"
        " commit, remove the whole bundle. Taking OLM out of a bundle that stays would delete it.",
    ),
    Manager(
        "Helm",
        _find_plain_helm_markers,
        "Delete Helm's record with `kubectl delete secret -n NAMESPACE -l owner=helm,name=RELEASE`. `helm uninstall`"
        " would delete OLM, and so would removing a controller's resource for the release, such as a HelmChart, first.",
    ),
    Manager(
        "a k3s or RKE2 AddOn",
        _find_k3s_markers,
        "On every server, create FILE.skip beside each of OLM's files in /var/lib/rancher/*/server/manifests."
        " `--disable`, or emptying the file, would delete OLM.",
    ),
    Manager(
        "a k0s stack",
        _build_marker_finder("k0s.k0sproject.io/stack"),
        "Removing a file from /var/lib/k0s/manifests prunes every object that has the stack's label. So stop k0s on"
        " every controller, move the stack's whole directory away on each, and start them again.",
    ),
    Manager(
        "kapp",
        _build_marker_finder("kapp.k14s.io/app", "kapp.k14s.io/association", "kapp.k14s.io/identity"),
        "Stop whatever runs `kapp deploy` (for kapp-controller, set `paused: true` and `noopDelete: true` where the App"
        " or PackageInstall is defined). kapp deletes by label, so remove the marks before OLM leaves its"
        " configuration.",
    ),
    Manager(
        "Config Sync",
        _find_config_sync_markers,
        "In the repository, annotate all of OLM's objects, CRDs included, with `configmanagement.gke.io/managed:"
        " disabled`, and wait until their marks are gone on the cluster. Only then, in a second commit, remove them.",
    ),
    Manager(
        "Open Cluster Management",
        _find_open_cluster_management_markers,
        "On the hub, set the ManifestWork's `deleteOption.propagationPolicy` to Orphan where it is defined, and wait"
        " until OLM's objects have lost their AppliedManifestWork owner. Only then remove it.",
    ),
)


def find_managers(obj: Obj) -> list[tuple[Manager, str]]:
    """Return a (manager, marker) pair for each marker on `obj`."""
    return [(manager, marker) for manager in _MANAGERS for marker in manager.find_markers(obj)]


def get_platform_evidence(obj: Obj) -> str | None:
    """Return the label, annotation or owner that shows that the cluster's distribution installed `obj`."""
    owners = get_nested(obj, "metadata", "ownerReferences", default=[])
    if any(owner.get("kind") == "ClusterVersion" for owner in owners):
        return OWNER_REFERENCE
    return next((key for key in get_labels(obj) | get_annotations(obj) if key.startswith(_PLATFORM_KEY_PREFIXES)), None)


def is_platform_group(api_group: str) -> bool:
    return any(f".{api_group}".endswith(f".{group}") for group in _PLATFORM_GROUPS)


def list_manager_names(objects: Iterable[Obj]) -> list[str]:
    return list(dict.fromkeys(manager.name for obj in objects for manager, _ in find_managers(obj)))
