"""Query the user's RBAC permissions with SelfSubjectAccessReviews."""

from collections.abc import Iterable
from dataclasses import dataclass

from olm_upgrade.core.kinds import Kind
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.transport import Request


@dataclass(frozen=True, order=True)
class Permission:
    resource: str
    group: str
    namespace: str
    verb: str
    name: str = ""
    subresource: str = ""

    def __str__(self) -> str:
        resource = "/".join(filter(None, (f"{self.resource}.{self.group}".rstrip("."), self.name, self.subresource)))
        return f"{self.verb} {resource}" + (f" in {self.namespace}" if self.namespace else "")


def build_permissions(kind: Kind, verbs: str, namespace: str = "", name: str = "") -> list[Permission]:
    return [
        Permission(kind.plural, kind.api_version.rpartition("/")[0], namespace, verb, name) for verb in verbs.split()
    ]


def is_allowed(client: Client, permission: Permission) -> bool:
    attributes = {
        "resource": permission.resource,
        "group": permission.group,
        "namespace": permission.namespace,
        "verb": permission.verb,
        "name": permission.name,
        "subresource": permission.subresource,
    }
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    }
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    response = client.send(Request("POST", path, "access review", {"dryRun": "All"}, review)).json()
    return bool(response["status"]["allowed"])


def find_missing_permissions(client: Client, required: Iterable[Permission]) -> list[Permission]:
    if is_allowed(client, Permission("*", "*", "", "*")):
        return []
    unique_permissions = sorted(set(required))
    return [
        permission
        for permission, allowed in zip(
            unique_permissions,
            parallel_map(lambda permission: is_allowed(client, permission), unique_permissions),
            strict=True,
        )
        if not allowed
    ]
