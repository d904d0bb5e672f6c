"""Compute the semantic differences between two bundles."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Literal

from olm_upgrade.core.objects import Obj, get_name, get_nested, list_containers
from olm_upgrade.manifests.crd_schemas import (
    get_storage_version,
    list_version_names,
    normalize_crd_spec,
    summarize_crd_change,
)
from olm_upgrade.manifests.fields import FieldChange, list_field_changes
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.summaries import describe_field, summarize_field_changes
from olm_upgrade.operators.decisions.rbac_permissions import (
    RbacPermission,
    collect_permissions,
    group_permissions,
    subtract_permissions,
)
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.candidates import Manifests
from olm_upgrade.operators.state.olm_resources import get_install_modes
from olm_upgrade.operators.state.pod_templates import apply_config

type ChangeTopic = Literal[
    "rights", "images", "deployments", "crds", "apis", "webhooks", "install modes", "requirements"
]
type ChangeAction = Literal["added", "removed", "changed"]
_QUANTITY_MAPS = (("resources", "limits"), ("resources", "requests"))


@dataclass(frozen=True)
class BundleChange:
    topic: ChangeTopic
    action: ChangeAction
    text: str
    dangers: tuple[str, ...] = ()  # Labels of the risks, such as "downtime".

    def __post_init__(self) -> None:
        # `text` quotes the bundle, whose line breaks must not start output lines of their own.
        object.__setattr__(self, "text", self.text.replace("\n", "\\n"))


def compare_manifests(
    before: Manifests, after: Manifests, watches_all_namespaces: bool = False, config: Obj | None = None
) -> list[BundleChange]:
    """Return the changes from `before` to `after`, with the Subscription's `config` applied to both sides."""
    changes = [
        *_compare_permissions(before, after, watches_all_namespaces),
        *_compare_images(before, after),
        *_compare_deployments(before, after, config or {}),
        *_compare_crds(before, after),
        *_compare_sets("apis", _list_api_services(before), _list_api_services(after)),
        *_compare_webhooks(before, after),
    ]
    if before.csv.get("spec"):
        changes += _compare_sets(
            "install modes", get_install_modes(before.csv["spec"]), get_install_modes(after.csv["spec"])
        )
    minimum_version = get_nested(after.csv, "spec", "minKubeVersion")
    if minimum_version and minimum_version != get_nested(before.csv, "spec", "minKubeVersion"):
        changes.append(BundleChange("requirements", "added", f"Kubernetes {minimum_version} or newer"))
    return changes


def compare_requirements(installed: Bundle | None, bundle: Bundle) -> list[BundleChange]:
    """Return the changed requirements. They come from the InstallPlan, so the manifests need not be readable."""
    before = set(map(_describe_requirement, installed.requirements)) if installed else set()
    return _compare_sets("requirements", before, set(map(_describe_requirement, bundle.requirements)))


def describe_migration(live_crd: Obj) -> BundleChange:
    text = f"{get_name(live_crd)}: its objects are rewritten in {get_storage_version(live_crd)} before the approval"
    return BundleChange("crds", "changed", text, ("migration",))


def list_recreated_deployments(before: Manifests, after: Manifests) -> list[str]:
    old = before.deployments
    return [
        name
        for name, spec in after.deployments.items()
        if name in old and _get_selector(old[name]) != _get_selector(spec)
    ]


def _get_selector(deployment: Obj) -> Obj:
    return {key: value for key, value in (deployment.get("selector") or {}).items() if value}


def _compare_sets(topic: ChangeTopic, before: Set[str], after: Set[str]) -> list[BundleChange]:
    added = [BundleChange(topic, "added", text) for text in sorted(after - before)]
    return added + [BundleChange(topic, "removed", text) for text in sorted(before - after)]


def _compare_permissions(before: Manifests, after: Manifests, watches_all_namespaces: bool) -> Iterator[BundleChange]:
    old, new = collect_permissions(before, watches_all_namespaces), collect_permissions(after, watches_all_namespaces)
    differences: dict[ChangeAction, set[RbacPermission]] = {
        "added": subtract_permissions(new, old),
        "removed": subtract_permissions(old, new),
    }
    for action, permissions in differences.items():
        for group in group_permissions(permissions):
            scope_text = "cluster-wide" if group.scope == "cluster" else "in its namespaces"
            text = f"{scope_text}: {', '.join(group.verbs)} on {', '.join(group.subjects)}"
            yield BundleChange("rights", action, text, group.dangers if action == "added" else ())


def _compare_images(before: Manifests, after: Manifests) -> Iterator[BundleChange]:
    def list_images(manifests: Manifests) -> set[str]:
        related = get_nested(manifests.csv, "spec", "relatedImages", default=[])
        return {str(entry["image"]) for entry in (*list_containers(manifests.csv), *related) if entry.get("image")}

    def get_repository(image: str) -> str:
        path, slash, last_segment = image.partition("@")[0].rpartition("/")
        return path + slash + last_segment.partition(":")[0]

    removed, added = sorted(list_images(before) - list_images(after)), sorted(list_images(after) - list_images(before))
    for image in added:
        if old_image := next(
            (old_image for old_image in removed if get_repository(old_image) == get_repository(image)), None
        ):
            removed.remove(old_image)
            yield BundleChange(
                "images", "changed", f"{old_image} -> {image.removeprefix(get_repository(image)).lstrip(':')}"
            )
        else:
            yield BundleChange("images", "added", image)
    yield from (BundleChange("images", "removed", image) for image in removed)


def _compare_deployments(before: Manifests, after: Manifests, config: Obj) -> Iterator[BundleChange]:
    old, new, recreated = before.deployments, after.deployments, list_recreated_deployments(before, after)
    if old:
        yield from _compare_sets("deployments", set(old), set(new))
    for name in sorted(old.keys() & new.keys()):
        if name in recreated:
            yield BundleChange(
                "deployments", "changed", f"{name} is recreated, since its selector changes", ("downtime",)
            )
        changes = list_field_changes(
            *(normalize_deployment(name, apply_config(side[name], config)) for side in (old, new))
        )
        quantities = [change for change in changes if change.path[-3:-1] in _QUANTITY_MAPS]
        other_phrases = summarize_field_changes(
            "Deployment", [change for change in changes if change not in quantities]
        )
        has_sidecars = len(get_nested(new[name], "template", "spec", "containers", default=[])) > 1
        phrases = [_describe_quantity(change, has_sidecars) for change in quantities]
        phrases += (phrase for phrase in other_phrases if phrase != "image")
        if phrases:
            yield BundleChange("deployments", "changed", f"{name}: {', '.join(phrases)}")


def _describe_quantity(change: FieldChange, has_sidecars: bool) -> str:
    owner = f" of {change.path[-4]}" if has_sidecars or "initContainers" in change.path else ""
    return f"{describe_field('Deployment', change.path)}{owner} {change.before or 'unset'} -> {change.after or 'unset'}"


def normalize_deployment(name: str, spec: Obj) -> Obj:
    """Return the Deployment in canonical form, since OLM adds empty fields when it rewrites the installed CSV.

    The selector is cleared, because a change to it is reported separately.
    """
    metadata = {"name": name}
    return normalize_object(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec | {"selector": {}}}
    )


def _compare_crds(before: Manifests, after: Manifests) -> Iterator[BundleChange]:
    for name, crd in after.crds.items():
        live_crd = before.crds.get(name)
        if live_crd is None:
            yield BundleChange("crds", "added", f"{name} ({', '.join(list_version_names(crd))})")
            continue
        # OLM fills in the conversion webhook's address, so that part always differs.
        old, new = (
            {"metadata": {"name": name}, "spec": normalize_crd_spec(side) | {"conversion": None}}
            for side in (live_crd, crd)
        )
        if old != new:
            # OLM does not rewrite stored objects. The preflight says what follows from that.
            phrases = [phrase for phrase in summarize_crd_change(old, new) if "rewritten" not in phrase]
            yield BundleChange("crds", "changed", f"{name}: {', '.join(phrases)}")
    owned_before, owned_after = (
        {entry["name"] for entry in side.list_api_descriptions("customresourcedefinitions", "owned")}
        for side in (before, after)
    )
    for name in sorted(owned_before - owned_after):
        yield BundleChange("crds", "removed", f"{name} is no longer owned; it stays, with its objects", ("unmanaged",))


def _list_api_services(manifests: Manifests) -> set[str]:
    owned = manifests.list_api_descriptions("apiservicedefinitions", "owned")
    return {f"APIService {entry.get('version')}.{entry.get('group')}" for entry in owned}


def _compare_webhooks(before: Manifests, after: Manifests) -> Iterator[BundleChange]:
    def index_webhooks(manifests: Manifests) -> dict[str, Obj]:
        definitions = get_nested(manifests.csv, "spec", "webhookdefinitions", default=[])
        return {
            f"{entry.get('type', '').removesuffix('Webhook')} {entry.get('generateName', '')}": entry
            for entry in definitions
        }

    old, new = index_webhooks(before), index_webhooks(after)
    for name, webhook in new.items():
        resources = [resource for rule in webhook.get("rules") or [] for resource in rule.get("resources") or []]
        subjects = ", ".join(dict.fromkeys([*resources, *(webhook.get("conversionCRDs") or [])]))
        if name not in old:
            yield BundleChange("webhooks", "added", f"{name} on {subjects or 'nothing'}")
        elif keys := [key for key in {**old[name], **webhook} if old[name].get(key) != webhook.get(key)]:
            yield BundleChange("webhooks", "changed", f"{name} on {subjects or 'nothing'}: {', '.join(keys)}")
    yield from (BundleChange("webhooks", "removed", name) for name in old if name not in new)


def _describe_requirement(requirement: Obj) -> str:
    if package := requirement.get("package"):
        return f"package {get_nested(package, 'packageName')} {get_nested(package, 'versionRange')}"
    if gvk := requirement.get("gvk"):
        return f"API {get_nested(gvk, 'kind')}.{get_nested(gvk, 'version')}.{get_nested(gvk, 'group')}"
    for key, separator in (("all", " and "), ("any", " or "), ("not", " nor ")):
        if parts := get_nested(requirement, key, "constraints"):
            return ("not " if key == "not" else "") + f"({separator.join(map(_describe_requirement, parts))})"
    return f"rule {get_nested(requirement, 'cel', 'rule')}"
