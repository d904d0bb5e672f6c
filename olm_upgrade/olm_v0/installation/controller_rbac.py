"""The RBAC permissions that OLM's controllers require, and whether their roles grant them.

A controller without permission to list one of its kinds blocks on that list forever, Ready but idle. Roles are
evaluated locally, since an access review covers only the current roles and not those after a plan is applied.
"""

from collections.abc import Iterable, Mapping
from itertools import product

from packaging.version import Version

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_nested, index_by_ref, list_deployment_specs
from olm_upgrade.kube.access import Permission
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.releases.base import Layout

_READ, _WRITE = ("list", "watch"), ("list", "watch", "create", "update")
_RBAC = "rbac.authorization.k8s.io"
# The first release that needs it, the API group, its resources, and the verbs. Both controllers share one account.
_REQUIRED_PERMISSIONS = (
    ("0.15.1", "", "namespaces", _READ),
    ("0.15.1", "", "configmaps secrets services serviceaccounts", _WRITE),
    ("0.15.1", "", "pods", (*_READ, "create", "delete")),
    ("0.15.1", "apps", "deployments", _WRITE),
    ("0.15.1", "batch", "jobs", (*_READ, "create")),
    ("0.15.1", _RBAC, "roles rolebindings clusterroles clusterrolebindings", _WRITE),
    ("0.15.1", "apiextensions.k8s.io", "customresourcedefinitions", _WRITE),
    ("0.15.1", "apiregistration.k8s.io", "apiservices", _WRITE),
    ("0.15.1", kinds.OLM_GROUP, "catalogsources operatorgroups subscriptions", _READ),
    ("0.15.1", kinds.OLM_GROUP, "clusterserviceversions installplans", _WRITE),
    ("0.18.0", kinds.OLM_GROUP, "operatorconditions operators", _WRITE),
    ("0.20.0", kinds.OLM_GROUP, "olmconfigs", _READ),
    ("0.32.0", "networking.k8s.io", "networkpolicies", (*_READ, "create")),
)


def list_controller_permissions(version: Version) -> list[Permission]:
    return [
        Permission(resource, group, "", verb)
        for first_version, group, resources, verbs in _REQUIRED_PERMISSIONS
        if version >= Version(first_version)
        for resource in resources.split()
        for verb in verbs
    ]


def list_csv_permissions(csv: Obj, account: Ref) -> list[Permission]:
    """Return the cluster permissions that `csv` requires for `account`.

    No InstallPlan creates the roles of packageserver's CSV, so it stays Pending unless OLM's own role covers them.
    """
    grants = get_nested(csv, "spec", "install", "spec", "clusterPermissions", default=[])
    return [
        Permission(resource, group, "", verb, name)
        for grant in grants
        for rule in grant.get("rules") or []
        for group, resource, verb in product(*(rule.get(key) or [] for key in ("apiGroups", "resources", "verbs")))
        for name in rule.get("resourceNames") or [""]
        if grant["serviceAccountName"] == account.name
    ]


def get_service_account(obj: Obj) -> Ref:
    """Return the ServiceAccount of the pods of `obj`, a Deployment or a CSV."""
    _, spec = next(list_deployment_specs(obj))
    name = get_nested(spec, "template", "spec", "serviceAccountName", default="default")
    return kinds.SERVICE_ACCOUNT.to_ref(name, Ref.from_object(obj).namespace)


def is_granted(rules: Iterable[Obj], permission: Permission) -> bool:
    attributes = {"apiGroups": permission.group, "resources": permission.resource, "verbs": permission.verb}
    return any(
        permission.name in (rule.get("resourceNames") or [permission.name])
        and all({value, "*"} & set(rule.get(key) or []) for key, value in attributes.items())
        for rule in rules
    )


def find_missing_grants(
    client: Client, account: Ref, required: list[Permission], default_binding: str, planned: Mapping[Ref, Obj | None]
) -> list[Permission]:
    """Return the permissions in `required` that no ClusterRoleBinding grants to `account`.

    `planned` overrides the live objects: each value is the desired object, or None if it will be deleted.
    """

    def get_effective_object(ref: Ref) -> Obj | None:
        return planned[ref] if ref in planned else client.get(ref)

    def list_ungranted(bindings: Iterable[Obj | None]) -> list[Permission]:
        roles = (
            get_effective_object(_get_role_ref(binding))
            for binding in bindings
            if binding and _has_subject(binding, account)
        )
        rules = [rule for role in roles for rule in get_nested(role, "rules", default=[])]
        return [permission for permission in required if not is_granted(rules, permission)]

    if not required or not list_ungranted([get_effective_object(kinds.CLUSTER_ROLE_BINDING.to_ref(default_binding))]):
        return []
    bindings = {**index_by_ref(client.list_objects(Query(kinds.CLUSTER_ROLE_BINDING))), **planned}
    return list_ungranted(obj for ref, obj in bindings.items() if ref.kind == kinds.CLUSTER_ROLE_BINDING.name)


def has_olm_role(client: Client, account: Ref) -> bool:
    """Return True if any ClusterRole lets `account` update CSVs, which is OLM's core permission."""
    update_csvs = Permission(kinds.CSV.plural, kinds.OLM_GROUP, "", "update")
    return not find_missing_grants(client, account, [update_csvs], default_binding=Layout().binding_name, planned={})


def format_permissions(permissions: Iterable[Permission]) -> list[str]:
    verbs: dict[str, list[str]] = {}
    for permission in permissions:
        verbs.setdefault(f"{permission.resource}.{permission.group}".rstrip("."), []).append(permission.verb)
    return [f"{'/'.join(dict.fromkeys(resource_verbs))} {resource}" for resource, resource_verbs in verbs.items()]


def to_rbac_rules(permissions: Iterable[Permission]) -> list[Obj]:
    rules: dict[tuple[str, str, str], Obj] = {}
    for permission in dict.fromkeys(permissions):
        names = {"resourceNames": [permission.name]} if permission.name else {}
        rule = {"apiGroups": [permission.group], "resources": [permission.resource], **names, "verbs": []}
        rules.setdefault((permission.group, permission.resource, permission.name), rule)["verbs"].append(
            permission.verb
        )
    return list(rules.values())


def _get_role_ref(binding: Obj) -> Ref:
    return kinds.CLUSTER_ROLE.to_ref(binding["roleRef"]["name"])


def _has_subject(binding: Obj, account: Ref) -> bool:
    identities = {
        ("ServiceAccount", account.namespace, account.name),
        ("User", "", f"system:serviceaccount:{account.namespace}:{account.name}"),
        ("Group", "", f"system:serviceaccounts:{account.namespace}"),
        ("Group", "", "system:serviceaccounts"),
        ("Group", "", "system:authenticated"),
    }
    subjects = binding.get("subjects") or []
    return any((subject["kind"], subject.get("namespace", ""), subject["name"]) in identities for subject in subjects)
