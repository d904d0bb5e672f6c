"""Compute the RBAC permissions that an operator gains and loses, regardless of how the rules are written."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal

from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.operators.state.candidates import Manifests

type PermissionScope = Literal["cluster", "namespace"]
EXTERNAL_ROLE_VERB = "all rights of"  # Stands for the rules of a role that the bundle binds but does not define.
_DANGEROUS_VERBS = ("escalate", "bind", "impersonate")
_DANGEROUS_VERBS_BY_RESOURCE = {
    "roles": ("escalate", "bind"),
    "clusterroles": ("escalate", "bind"),
    **dict.fromkeys(("serviceaccounts", "users", "groups"), ("impersonate",)),
}
_CORE_AND_RBAC_GROUPS = ("", "*", "rbac.authorization.k8s.io")


@dataclass(frozen=True, order=True)
class RbacPermission:
    scope: PermissionScope
    group: str
    resource: str  # Or a URL path, or the name of a role that is bound but not defined here.
    verb: str
    name: str = ""

    @property
    def subject(self) -> str:
        wildcard_names = {("*", "*"): "everything", ("", "*"): "everything in the core group"}
        qualified_name = f"{self.resource}.{self.group}".rstrip(".")
        description = wildcard_names.get((self.group, self.resource), qualified_name)
        return f"{description} named {self.name}" if self.name else description

    @property
    def dangers(self) -> list[str]:
        is_core = self.group in _CORE_AND_RBAC_GROUPS
        labels = ["Secrets"] if self.resource == "secrets" and self.group in ("", "*") else []
        if "*" in (self.group, self.resource, self.verb) or self.resource == "ClusterRole cluster-admin":
            labels.append("wildcard")
        if self.verb in _DANGEROUS_VERBS:
            labels.append(self.verb)
        elif self.verb == "*" and is_core:
            labels += _DANGEROUS_VERBS_BY_RESOURCE.get(self.resource, ())
        return labels

    def iter_covering_permissions(self) -> Iterator[RbacPermission]:
        """Yield every permission that includes this one, including itself."""
        if self.resource.startswith("/"):
            resources = {self.resource, *(f"{self.resource[:end]}*" for end in range(1, len(self.resource) + 1))}
        else:
            _, slash, subresource = self.resource.partition("/")
            resources = {self.resource, "*", f"*{slash}{subresource}"}
        scopes: set[PermissionScope] = {self.scope, "cluster"}
        for fields in product(scopes, {self.group, "*"}, resources, {self.verb, "*"}, {self.name, ""}):
            yield RbacPermission(*fields)


@dataclass(frozen=True)
class PermissionGroup:
    """Permissions with the same scope, verbs and dangers, which are printed as one line."""

    scope: PermissionScope
    verbs: tuple[str, ...]
    subjects: tuple[str, ...]
    dangers: tuple[str, ...]


def collect_permissions(manifests: Manifests, watches_all_namespaces: bool = False) -> set[RbacPermission]:
    """Return the permissions in `manifests`. With `watches_all_namespaces`, the CSV's are all cluster-wide."""
    install = get_nested(manifests.csv, "spec", "install", "spec", default={})
    scopes: dict[str, PermissionScope] = {
        "clusterPermissions": "cluster",
        "permissions": "cluster" if watches_all_namespaces else "namespace",
    }
    permissions = {
        permission
        for section, scope in scopes.items()
        for entry in install.get(section) or []
        for permission in _expand_rules(entry.get("rules") or [], scope)
    }
    bindings: dict[str, PermissionScope] = {"ClusterRoleBinding": "cluster", "RoleBinding": "namespace"}
    for kind, scope in bindings.items():
        for binding in manifests.get_objects_by_name(kind).values():
            role_kind, role_name = (get_nested(binding, "roleRef", key, default="") for key in ("kind", "name"))
            if role := manifests.get_objects_by_name(role_kind).get(role_name):
                permissions.update(_expand_rules(role.get("rules") or [], scope))
            else:
                permissions.add(RbacPermission(scope, "", f"{role_kind} {role_name}", EXTERNAL_ROLE_VERB))
    return permissions


def subtract_permissions(permissions: set[RbacPermission], granted: set[RbacPermission]) -> set[RbacPermission]:
    """Return the `permissions` that no permission in `granted` includes.

    It uses set lookups, since the rules of some operators expand to tens of thousands of permissions.
    """
    return {
        permission for permission in permissions - granted if granted.isdisjoint(permission.iter_covering_permissions())
    }


def group_permissions(permissions: Iterable[RbacPermission]) -> list[PermissionGroup]:
    """Group `permissions` for display, with the dangerous groups first."""
    by_subject = defaultdict(list)
    for permission in sorted(permissions):
        by_subject[permission.scope, permission.subject].append(permission)
    merged = defaultdict(list)
    for (scope, subject), subject_permissions in by_subject.items():
        verbs = tuple(permission.verb for permission in subject_permissions)
        dangers = tuple(dict.fromkeys(danger for permission in subject_permissions for danger in permission.dangers))
        merged[scope, ("*",) if "*" in verbs else verbs, dangers].append(subject)
    groups = [
        PermissionGroup(scope, verbs, tuple(subjects), dangers) for (scope, verbs, dangers), subjects in merged.items()
    ]
    return sorted(groups, key=lambda group: (not group.dangers, group.scope))


def _expand_rules(rules: list[Obj], scope: PermissionScope) -> Iterator[RbacPermission]:
    for rule in rules:
        verbs, names = rule.get("verbs") or [], rule.get("resourceNames") or [""]
        for group, resource, verb, name in product(
            rule.get("apiGroups") or [], rule.get("resources") or [], verbs, names
        ):
            yield RbacPermission(scope, str(group or ""), str(resource), str(verb), str(name))
        for url, verb in product(rule.get("nonResourceURLs") or [], verbs):
            yield RbacPermission(scope, "", "/*" if url == "*" else str(url), str(verb))
