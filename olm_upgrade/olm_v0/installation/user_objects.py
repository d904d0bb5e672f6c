"""Find the user's objects of any kind in a namespace. An unreadable API is assumed to have some."""

import re
from collections.abc import Collection

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.kinds import Kind
from olm_upgrade.core.objects import (
    Obj,
    Ref,
    get_annotations,
    get_labels,
    get_name,
    get_nested,
    is_condition_true,
    is_terminating,
    list_field_managers,
)
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.planning.repairs import CLEANUP_FINALIZER

_API_TIMEOUT_SECONDS = 10
# These only report on other objects.
_IGNORED_KINDS = {("", "Event"), ("events.k8s.io", "Event"), ("metrics.k8s.io", "PodMetrics")}
_DEFAULT_OBJECTS = {("", "ServiceAccount", "default"), ("", "ConfigMap", "kube-root-ca.crt")}
UNPACK_LABEL = "operatorframework.io/bundle-unpack-ref"
_KUBERNETES_FINALIZER = re.compile(r"orphan|foregroundDeletion|([\w.-]+\.)?kubernetes\.io/.*")


def list_user_objects(client: Client, namespace: str, excluded: Collection[Ref]) -> list[tuple[Ref, str]]:
    """Return (ref, description) for each object that would be lost with `namespace`, or would block its deletion.

    `excluded` are the objects that the uninstall deletes itself.
    """
    listable, unreadable = _discover_namespaced_kinds(client)

    def list_kind(kind: Kind) -> list[Obj]:
        try:
            return list(
                client.with_timeout(_API_TIMEOUT_SECONDS).list_objects(Query(kind, namespace, metadata_only=True))
            )
        except OlmUpgradeError:
            unreadable.append(kind.api_version)
            return []

    objects = [obj for listed in parallel_map(list_kind, listable) for obj in listed]
    generated_tokens = _list_generated_tokens(client, namespace)
    user_objects = []
    for obj in objects:
        ref = Ref.from_object(obj)
        if ref in excluded:
            continue
        if finalizers := _list_third_party_finalizers(obj):
            user_objects.append((ref, f"{ref} (with the finalizer {finalizers[0]})"))
        elif not (ref in generated_tokens or _is_disposable(obj)):
            user_objects.append((ref, str(ref)))
    for api_version in sorted(set(unreadable)):
        group, _, version = api_version.rpartition("/")
        user_objects.append(
            (kinds.API_SERVICE.to_ref(f"{version}.{group}"), f"whatever is in {api_version}, which cannot be read")
        )
    return user_objects


def _discover_namespaced_kinds(client: Client) -> tuple[list[Kind], list[str]]:
    """Return the listable namespaced kinds, each in one served version, and the unavailable API versions."""
    services = [
        service
        for service in client.list_objects(Query(kinds.API_SERVICE))
        if get_name(service) != kinds.PACKAGES_API.name
    ]
    unavailable = [
        service["spec"]
        for service in services
        if get_nested(service, "spec", "service") and not is_condition_true(service, "Available")
    ]
    unreadable = [f"{spec['group']}/{spec['version']}" for spec in unavailable]
    groups = client.get_path("/apis")["groups"]
    api_versions = ["v1", *(version["groupVersion"] for group in groups for version in group["versions"])]

    def discover_kinds(api_version: str) -> list[Kind]:
        if api_version in (*unreadable, kinds.PACKAGE_MANIFEST.api_version):
            return []
        try:
            resources = client.with_timeout(_API_TIMEOUT_SECONDS).list_resources(api_version)
        except OlmUpgradeError:
            unreadable.append(api_version)
            return []
        return [
            Kind(api_version, resource["kind"], resource["name"])
            for resource in resources
            if resource["namespaced"] and "list" in resource["verbs"]
        ]

    by_name: dict[tuple[str, str], Kind] = {}
    for served_kinds in parallel_map(discover_kinds, api_versions):
        for kind in served_kinds:
            by_name.setdefault((kind.to_ref("").group, kind.name), kind)
    return [kind for name, kind in by_name.items() if name not in _IGNORED_KINDS], unreadable


def _list_generated_tokens(client: Client, namespace: str) -> set[Ref]:
    """Return the token Secrets that Kubernetes before 1.24 generated for, and listed in, each ServiceAccount."""
    return {
        kinds.SECRET.to_ref(secret["name"], namespace)
        for account in client.list_objects(Query(kinds.SERVICE_ACCOUNT, namespace))
        for secret in account.get("secrets") or []
        if re.fullmatch(rf"{re.escape(get_name(account))}-token-[a-z0-9]{{5}}", secret["name"])
    }


def _list_third_party_finalizers(obj: Obj) -> list[str]:
    """Return the third-party finalizers of `obj`. Without their operator, the namespace stays Terminating forever."""
    finalizers = get_nested(obj, "metadata", "finalizers", default=[])
    return [name for name in finalizers if name != CLEANUP_FINALIZER and not _KUBERNETES_FINALIZER.fullmatch(name)]


def _is_disposable(obj: Obj) -> bool:
    ref, owners = Ref.from_object(obj), get_nested(obj, "metadata", "ownerReferences", default=[])
    if is_terminating(obj) or (ref.group, ref.kind, ref.name) in _DEFAULT_OBJECTS:
        return True
    if (ref.group, ref.kind) == ("", "Endpoints"):
        field_managers = list_field_managers(obj)
        metadata_keys = {**get_labels(obj), **get_annotations(obj)}
        return "kube-controller-manager" in field_managers or any(
            key.startswith("endpoints.kubernetes.io/") for key in metadata_keys
        )
    if ref.group == kinds.OLM_GROUP and kinds.COPIED_FROM in get_labels(obj):
        return True
    if (ref.group, ref.kind) == ("", "Pod") and UNPACK_LABEL in get_labels(obj):
        return get_labels(obj).get("olm.managed") == "true"  # OLM leaves them with no owner when it replaces their Job.
    # Such an owner is in the same namespace: it is either reported itself, or its deletion cascades to `obj`.
    return bool(owners) and all(map(_is_namespaced_owner, owners))


def _is_namespaced_owner(owner: Obj) -> bool:
    kind = kinds.KNOWN_KINDS.get((owner["apiVersion"], owner["kind"]))
    return bool(kind and kind.namespaced) or (owner["kind"], owner["apiVersion"].partition("/")[0]) in (
        ("OperatorCondition", kinds.OLM_GROUP),
        ("Endpoints", "v1"),
    )
