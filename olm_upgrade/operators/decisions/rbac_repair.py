"""Compute the RBAC objects that a CSV declares and the cluster lacks. OLM creates them once, and never again."""

import hashlib
import json
from collections.abc import Iterator, Sequence

from olm_upgrade.core import kinds
from olm_upgrade.core.kinds import Kind
from olm_upgrade.core.objects import Obj, Ref, get_name, get_nested
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Csv, Operator, get_owner_labels

# By the key in the CSV's install strategy.
ROLE_AND_BINDING_KINDS = {
    "permissions": (kinds.ROLE, kinds.ROLE_BINDING),
    "clusterPermissions": (kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING),
}


def find_csv_with_deleted_rbac(operator: Operator, state: NamespaceState) -> Csv | None:
    """Return the CSV of `operator` that once succeeded and now lacks its RBAC objects.

    A CSV that never succeeded is excluded: permissions that OLM never granted must not be granted here.
    """
    csvs = filter(None, (operator.outgoing, operator.installed))
    return next((csv for csv in csvs if csv.lacks_rbac and csv.has_succeeded), None)


def get_service_account_names(csv: Obj) -> list[str]:
    permissions = (entry for section in ROLE_AND_BINDING_KINDS for entry in get_permissions(csv, section))
    return sorted({entry["serviceAccountName"] for entry in permissions})


def get_permissions(csv: Obj, section: str) -> list[Obj]:
    return list(get_nested(csv, "spec", "install", "spec", section, default=[]))


def build_service_account(csv: Obj, name: str) -> Obj:
    return _build_object(kinds.SERVICE_ACCOUNT, name, csv)


def build_missing_roles(csv: Obj, section: str, roles: Sequence[Obj], bindings: Sequence[Obj]) -> Iterator[Obj]:
    """Yield the roles and bindings for `section` of `csv` that are not among the existing `roles` and `bindings`."""
    role_kind, binding_kind = ROLE_AND_BINDING_KINDS[section]
    role_names = set(map(get_name, roles))
    for permission in get_permissions(csv, section):
        rules = _normalize_rules(permission.get("rules"))
        subject = {"kind": "ServiceAccount", "name": permission["serviceAccountName"]}
        subject["namespace"] = Ref.from_object(csv).namespace
        bound_names = {
            binding["roleRef"]["name"]
            for binding in bindings
            if any(subject.items() <= entry.items() for entry in binding.get("subjects") or [])
        }
        matching_names = [get_name(role) for role in roles if _normalize_rules(role.get("rules")) == rules]
        if bound_names.intersection(matching_names):
            continue
        role_name = matching_names[0] if matching_names else _generate_name(csv, subject, rules)
        if not matching_names and role_name not in role_names:
            role_names.add(role_name)
            yield _build_object(role_kind, role_name, csv) | {"rules": rules}
        if role_name not in bound_names:
            role_ref = {"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind.name, "name": role_name}
            binding = _build_object(binding_kind, _generate_name(csv, subject, role_ref), csv)
            yield binding | {"roleRef": role_ref, "subjects": [subject]}


def _generate_name(csv: Obj, *contents: object) -> str:
    digest = hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:10]
    return f"{get_name(csv)}-{digest}"


def _normalize_rules(rules: list[Obj] | None) -> list[Obj]:
    return [{key: value for key, value in rule.items() if value} for rule in rules or []]


def _build_object(kind: Kind, name: str, csv: Obj) -> Obj:
    """Set the labels and owner that OLM sets, so that it watches the object and deletes it with `csv`."""
    metadata: Obj = {"name": name, "labels": get_owner_labels(Ref.from_object(csv)) | {"olm.managed": "true"}}
    if kind.namespaced:
        owner = {"apiVersion": csv["apiVersion"], "kind": csv["kind"], "name": get_name(csv)}
        metadata |= {
            "namespace": Ref.from_object(csv).namespace,
            "ownerReferences": [owner | {"uid": csv["metadata"]["uid"]}],
        }
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
