"""Schemas for the fields of Kubernetes objects that are read before an API server has validated them.

The server-side dry run validates the other fields.
"""

from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType, field

from olm_upgrade.core.schema_validation import Schema, SchemaError, find_schema_error

Name = Annotated[str, Meta(min_length=1)]
Map = dict[str, Any]
Quantities = dict[str, str | float]


class TemplateMetadata(Schema):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class Metadata(TemplateMetadata, kw_only=True):
    name: Name
    namespace: str | None = None


class AnyObject(Schema, kw_only=True):
    api_version: Name
    kind: Name
    metadata: Metadata
    spec: Map | None = None


class Named(Schema):
    name: Name


class Requirement(Schema):
    key: str
    operator: str
    values: list[str] | None = None


class Selector(Schema):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Requirement] | None = None


class EnvVar(Named):
    value: str | None = None
    value_from: dict[str, Map] | None = None


class Capabilities(Schema):
    add: list[str] | None = None
    drop: list[str] | None = None


class SecurityContext(Schema):
    capabilities: Capabilities | None = None
    seccomp_profile: dict[str, str] | None = None
    se_linux_options: dict[str, str] | None = None
    sysctls: list[Named] | None = None


class ContainerPort(Schema):
    container_port: int
    name: str | None = None


class VolumeMount(Named):
    mount_path: str


class Resources(Schema):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Probe(Schema):
    http_get: Map | None = None
    exec: dict[str, list[str]] | None = None


class Container(Named):
    image: Name
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[EnvVar] | None = None
    env_from: list[Map] | None = None
    ports: list[ContainerPort] | None = None
    volume_mounts: list[VolumeMount] | None = None
    resources: Resources | None = None
    security_context: SecurityContext | None = None
    liveness_probe: Probe | None = None
    readiness_probe: Probe | None = None
    startup_probe: Probe | None = None


class Volume(Named):
    empty_dir: Map | None = None
    secret: Map | None = None
    config_map: Map | None = None
    projected: Map | None = None
    image: dict[str, str] | None = None


class PodSpec(Schema):
    containers: Annotated[list[Container], Meta(min_length=1)]
    init_containers: list[Container] | None = None
    volumes: list[Volume] | None = None
    image_pull_secrets: list[Named] | None = None
    node_selector: dict[str, str] | None = None
    tolerations: list[Map] | None = None
    affinity: dict[str, Map] | None = None
    host_aliases: list[Map] | None = None
    topology_spread_constraints: list[Map] | None = None
    security_context: SecurityContext | None = None
    service_account_name: str | None = None


class PodTemplate(Schema):
    spec: PodSpec
    metadata: TemplateMetadata | None = None


class Strategy(Schema):
    type: str | None = None
    rolling_update: Map | None = None


class DeploymentSpec(Schema):
    selector: Selector
    template: PodTemplate
    replicas: int | None = None
    strategy: Strategy | None = None


class Deployment(Schema):
    spec: DeploymentSpec


class Rule(Schema):
    verbs: list[str]
    api_groups: list[str] | None = None
    resources: list[str] | None = None
    resource_names: list[str] | None = None
    non_resource_urls: list[str] | None = field(default=None, name="nonResourceURLs")


class Role(Schema):
    rules: list[Rule] | None = None


class Subject(Named):
    kind: str
    namespace: str | None = None


class Binding(Schema):
    role_ref: Subject
    subjects: list[Subject] | None = None


class NamedDeployment(Named):
    spec: DeploymentSpec


class InstallSpec(Schema):
    deployments: Annotated[list[NamedDeployment], Meta(min_length=1)]
    permissions: list[Role] | None = None
    cluster_permissions: list[Role] | None = None


class InstallStrategy(Schema):
    spec: InstallSpec


class CsvSpec(Schema):
    install: InstallStrategy
    apiservicedefinitions: dict[str, list[Named]] | None = None


class CsvObject(Schema):
    spec: CsvSpec


class PolicyPort(Schema):
    port: int | str | None = None


class PolicyRule(Schema):
    ports: list[PolicyPort] | None = None
    to: list[dict[str, Map]] | None = None
    sources: list[dict[str, Map]] | None = field(default=None, name="from")


class PolicySpec(Schema):
    pod_selector: Selector | None = None
    policy_types: list[str] | None = None
    ingress: list[PolicyRule] | None = None
    egress: list[PolicyRule] | None = None


class NetworkPolicy(Schema):
    spec: PolicySpec | None = None


class ServicePort(Schema):
    port: int


class OtherSpec(Schema):
    """The spec of a CatalogSource, an OperatorGroup, a Certificate or a Service."""

    image: str | None = None
    target_namespaces: list[str] | None = None
    dns_names: list[str] | None = None
    ports: list[ServicePort] | None = None


class OtherObject(Schema):
    spec: OtherSpec | None = None


class FieldSchema(Schema):
    properties: dict[str, FieldSchema] = field(default_factory=dict)
    items: FieldSchema | UnsetType = UNSET
    additional_properties: FieldSchema | bool = False
    list_keys: list[str] = field(default_factory=list, name="x-kubernetes-list-map-keys")
    validations: list[Map] = field(default_factory=list, name="x-kubernetes-validations")


class RootSchema(FieldSchema, kw_only=True):
    type: str


class CrdSchema(Schema):
    root: RootSchema = field(name="openAPIV3Schema")


class CrdVersion(Named):
    storage: bool
    schema: CrdSchema


class CrdNames(Schema):
    kind: Name
    plural: Name


class CrdSpec(Schema):
    group: Name
    names: CrdNames
    versions: list[CrdVersion]


class Crd(Schema):
    spec: CrdSpec


_SCHEMAS_BY_KIND: dict[str, type[Schema]] = {
    "CustomResourceDefinition": Crd,
    "Deployment": Deployment,
    "ClusterServiceVersion": CsvObject,
    "NetworkPolicy": NetworkPolicy,
    **dict.fromkeys(("Role", "ClusterRole"), Role),
    **dict.fromkeys(("RoleBinding", "ClusterRoleBinding"), Binding),
    **dict.fromkeys(("CatalogSource", "OperatorGroup", "Certificate", "Service"), OtherObject),
}


def find_object_error(obj: Any) -> SchemaError | None:
    if error := find_schema_error(obj, AnyObject):
        return error
    if obj["apiVersion"] == "apiextensions.k8s.io/v1beta1":
        return None  # Rejected later, with a more specific error.
    # Code that reads a CRD schema does not handle null values.
    return find_schema_error(
        obj, _SCHEMAS_BY_KIND.get(obj["kind"], Schema), null_is_absent=obj["kind"] != "CustomResourceDefinition"
    )
