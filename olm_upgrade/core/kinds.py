"""The kinds that the code references directly. Hard-coding their API paths saves discovery requests on every run."""

from dataclasses import dataclass

from olm_upgrade.core.objects import Obj, Ref

OLM_GROUP = "operators.coreos.com"
OLM_FIELD_MANAGERS = frozenset({"catalog", "olm", "olm.install"})
COPIED_FROM = "olm.copiedFrom"  # OLM copies each CSV, with this label, to every namespace that its operator watches.
NOT_COPIED = f"!{COPIED_FROM}"


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str
    namespaced: bool = True

    def to_ref(self, name: str, namespace: str = "") -> Ref:
        group, _, version = self.api_version.rpartition("/")
        return Ref(group, self.name, namespace, name, version)


def get_crd_kind(crd: Obj, version: str) -> Kind:
    spec = crd["spec"]
    return Kind(
        f"{spec['group']}/{version}", spec["names"]["kind"], spec["names"]["plural"], spec["scope"] == "Namespaced"
    )


KNOWN_KINDS: dict[tuple[str, str], Kind] = {}


def _register_kind(api_version: str, name: str, plural: str, namespaced: bool = True) -> Kind:
    return KNOWN_KINDS.setdefault((api_version, name), Kind(api_version, name, plural, namespaced))


NAMESPACE = _register_kind("v1", "Namespace", "namespaces", False)
NODE = _register_kind("v1", "Node", "nodes", False)
POD = _register_kind("v1", "Pod", "pods")
SECRET = _register_kind("v1", "Secret", "secrets")
DEPLOYMENT = _register_kind("apps/v1", "Deployment", "deployments")
REPLICA_SET = _register_kind("apps/v1", "ReplicaSet", "replicasets")
JOB = _register_kind("batch/v1", "Job", "jobs")
LEASE = _register_kind("coordination.k8s.io/v1", "Lease", "leases")
ENDPOINT_SLICE = _register_kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
NETWORK_POLICY = _register_kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
ROLE_BINDING = _register_kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
CLUSTER_ROLE = _register_kind("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", False)
CLUSTER_ROLE_BINDING = _register_kind(
    "rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings", False
)
CRD = _register_kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)
API_SERVICE = _register_kind("apiregistration.k8s.io/v1", "APIService", "apiservices", False)
SERVICE = _register_kind("v1", "Service", "services")
RESOURCE_QUOTA = _register_kind("v1", "ResourceQuota", "resourcequotas")
ROLE = _register_kind("rbac.authorization.k8s.io/v1", "Role", "roles")
_ADMISSION = "admissionregistration.k8s.io/v1"
VALIDATING_WEBHOOKS = _register_kind(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", False
)
MUTATING_WEBHOOKS = _register_kind(_ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False)
CSV = _register_kind(f"{OLM_GROUP}/v1alpha1", "ClusterServiceVersion", "clusterserviceversions")
CATALOG_SOURCE = _register_kind(f"{OLM_GROUP}/v1alpha1", "CatalogSource", "catalogsources")
INSTALL_PLAN = _register_kind(f"{OLM_GROUP}/v1alpha1", "InstallPlan", "installplans")
SUBSCRIPTION = _register_kind(f"{OLM_GROUP}/v1alpha1", "Subscription", "subscriptions")
OPERATOR_GROUP = _register_kind(f"{OLM_GROUP}/v1", "OperatorGroup", "operatorgroups")
OPERATOR_CONDITION = _register_kind(f"{OLM_GROUP}/v2", "OperatorCondition", "operatorconditions")
OPERATOR = _register_kind(f"{OLM_GROUP}/v1", "Operator", "operators", False)
PACKAGE_MANIFEST = _register_kind(f"packages.{OLM_GROUP}/v1", "PackageManifest", "packagemanifests")
SERVICE_ACCOUNT = _register_kind("v1", "ServiceAccount", "serviceaccounts")
CONFIG_MAP = _register_kind("v1", "ConfigMap", "configmaps")
EVENT = _register_kind("v1", "Event", "events")

PACKAGES_API = API_SERVICE.to_ref(f"v1.packages.{OLM_GROUP}")

# Not referenced in the code, but part of the release manifests.
_register_kind(f"{OLM_GROUP}/v1", "OLMConfig", "olmconfigs", False)
