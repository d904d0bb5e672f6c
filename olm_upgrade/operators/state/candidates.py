"""A bundle that an InstallPlan offers, with the data that can be read from the cluster before its approval."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from olm_upgrade.core.objects import Obj, Ref, get_nested, list_deployment_specs
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.olm_resources import OperatorGroup


@dataclass(frozen=True)
class Manifests:
    """One side of a comparison: the manifests of a bundle, or the corresponding live objects."""

    objects: tuple[Obj, ...] = ()

    @property
    def csv(self) -> Obj:
        return next(iter(self.get_objects_by_name("ClusterServiceVersion").values()), {"kind": "ClusterServiceVersion"})

    @property
    def deployments(self) -> dict[str, Obj]:
        return dict(list_deployment_specs(self.csv))

    @property
    def crds(self) -> dict[str, Obj]:
        """The apiextensions.k8s.io/v1 CRDs by name. Kubernetes 1.22 and later reject v1beta1."""
        crds = self.get_objects_by_name("CustomResourceDefinition")
        return {name: crd for name, crd in crds.items() if crd.get("apiVersion", "/v1").endswith("/v1")}

    def get_objects_by_name(self, kind: str) -> dict[str, Obj]:
        return {obj["metadata"]["name"]: obj for obj in self.objects if obj["kind"] == kind}

    def list_api_descriptions(self, section: str, role: str) -> list[Obj]:
        """Return the CSV's `spec[section][role]`.

        `section` is `customresourcedefinitions` or `apiservicedefinitions`, and `role` is `owned` or `required`.
        """
        return list(get_nested(self.csv, "spec", section, role, default=[]))


@dataclass(frozen=True)
class StoredObjects:
    """The objects of one CRD that a new schema would reject or prune, each with the field path."""

    invalid: tuple[str, ...] = ()
    pruned: tuple[str, ...] = ()


@dataclass(frozen=True)
class ManifestError:
    """Why OLM would fail at the InstallPlan step that writes `ref`."""

    ref: Ref
    reason: Literal["unsupported-kind", "missing-api", "role-ref", "conversion", "rejected"]
    detail: str


@dataclass(frozen=True)
class PodAdmission:
    """The result of a dry run of one Deployment's pod."""

    template: Obj = field(repr=False)  # As OLM renders it, without references to objects that the plan creates.
    service_account: str = "default"
    pending_pull_secrets: tuple[str, ...] = ()  # The plan creates them, so no probe can use them.
    missing_priority_class: str = ""  # Neither the cluster nor the plan has it. The dry run omitted it.
    scc: str | None = None  # The OpenShift SCC that admits the pod: "" if none does, None if SCCs do not apply.
    refusal: str = ""
    inconclusive: str = ""  # Why there is no result.


@dataclass(frozen=True)
class CsvHistory:
    """The evidence about an installed CSV that may have been edited."""

    original: Obj | None = field(default=None, repr=False)  # The manifest from its bundle.
    editors: tuple[str, ...] = ()  # Field managers other than OLM.
    unreadable_reason: str = ""  # Why `original` is None.


@dataclass(frozen=True)
class Candidate:
    bundle: Bundle
    installed: Bundle | None
    config: Obj = field(default_factory=dict, repr=False)  # The `spec.config` that the bundle will run with.
    before: Manifests = field(default_factory=Manifests)
    after: Manifests | None = None  # None if it could not be read.
    kubernetes_version: str = ""
    other_groups: tuple[OperatorGroup, ...] = ()
    copied_from: str = ""  # If a copied CSV with the bundle's name exists in the namespace: its source namespace.
    stored_objects: Mapping[str, StoredObjects] = field(default_factory=dict)  # By CRD.
    manifest_errors: tuple[ManifestError, ...] = ()
    pods: Mapping[str, PodAdmission] = field(default_factory=dict)  # By Deployment.
    csv_history: CsvHistory | None = None  # None if the installed CSV is unedited.
    # By ConfigMap or Secret: the keys that were edited with kubectl, and that the bundle changes or drops.
    overwritten_keys: Mapping[Ref, list[str]] = field(default_factory=dict)
    not_checked: tuple[str, ...] = ()
