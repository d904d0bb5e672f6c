"""Decide what an uninstall deletes, and in which order. Objects not provably owned by OLM are kept and reported.

Subscriptions are deleted first, or OLM would reinstall the operators. CSVs are deleted while olm-operator runs, so that
it cleans up their resources. The rest is deleted after it has stopped: it would recreate its own objects, and when an
OperatorGroup is deleted it deletes every ClusterRole with that group's labels, whoever created the role.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_labels, get_name, get_nested, list_deployment_specs
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.ownership import strip_controller_fields
from olm_upgrade.manifests.summaries import describe_kept_changes, format_truncated_list
from olm_upgrade.olm_v0.planning.changes import find_local_changes
from olm_upgrade.olm_v0.planning.order import Stage, get_stage
from olm_upgrade.olm_v0.planning.plan import Change, Plan, RemovalStage, Repair
from olm_upgrade.olm_v0.planning.repairs import CLEANUP_FINALIZER, build_finalizer_removal
from olm_upgrade.releases.base import Baseline
from olm_upgrade.releases.catalog import CRD_NAMES

_KINDS_KEPT_BY_DEFAULT = ("CustomResourceDefinition", "Namespace", "OperatorGroup", "CatalogSource", "OLMConfig")
_STAGES = {
    Stage.CRDS: RemovalStage.CRDS,
    Stage.NAMESPACES: RemovalStage.NAMESPACES,
    Stage.PREREQUISITES: RemovalStage.PREREQUISITES,
    Stage.BINDINGS_AND_DENY_POLICIES: RemovalStage.BINDINGS_AND_DENY_POLICIES,
    Stage.CONTROLLERS: RemovalStage.CONTROLLERS,
    Stage.RECONCILED_RESOURCES: RemovalStage.PREREQUISITES,
}
_STAGE_BY_OLM_KIND = {
    kinds.SUBSCRIPTION.name: RemovalStage.SUBSCRIPTIONS,
    kinds.INSTALL_PLAN.name: RemovalStage.SUBSCRIPTIONS,
    kinds.CSV.name: RemovalStage.OPERATORS,
}


@dataclass(frozen=True)
class Inventory:
    """The live objects that an uninstall may affect."""

    namespace: str
    shipped: dict[Ref, Obj]  # The live objects that belong to the installed release.
    created_for_packageserver: list[Obj]  # These may lack OLM's owner labels.
    csvs: list[Obj]  # All CSVs except copies.
    operators: list[Ref]  # The `csvs` that are operators.
    created_by_olm: list[Obj]  # Objects with OLM's owner labels.
    csvs_already_deleted: list[Ref]  # Deleted by an interrupted uninstall.
    # These are read only when the CRDs are to be deleted.
    crds: list[Obj] = field(default_factory=list)
    custom_resources: list[Obj] = field(default_factory=list)
    namespace_contents: dict[str, list[tuple[Ref, str]]] = field(default_factory=dict)  # (user's object, reason)


def plan_removal(inventory: Inventory, baseline: Baseline, delete_crds: bool) -> list[Change]:
    changes = {change.ref: change for change in _plan_release_objects(inventory, baseline, delete_crds)}
    if delete_crds:
        for obj in (*inventory.custom_resources, *inventory.csvs):
            stage = _STAGE_BY_OLM_KIND.get(obj["kind"], RemovalStage.PREREQUISITES)
            changes.setdefault(Ref.from_object(obj), _build_deletion(obj, stage))
        changes |= {Ref.from_object(crd): _plan_crd_removal(crd, baseline) for crd in inventory.crds}
    changes |= {
        Ref.from_object(obj): _build_deletion(obj, RemovalStage.CREATED_BY_OLM)
        for obj in inventory.created_for_packageserver
    }
    owners = {kinds.CSV.to_ref("packageserver", inventory.namespace), *inventory.csvs_already_deleted}
    owners |= {ref for ref, change in changes.items() if ref.kind == kinds.CSV.name and change.action == "delete"}
    for obj in inventory.created_by_olm:
        if get_labeled_owner(obj) in owners or delete_crds:
            changes.setdefault(Ref.from_object(obj), _plan_owned_object(obj, owners))
    for name, contents in inventory.namespace_contents.items():
        remaining = [reason for ref, reason in contents if ref not in changes or changes[ref].action != "delete"]
        if remaining and (ref := kinds.NAMESPACE.to_ref(name)) in changes:
            changes[ref] = Change(
                ref, "leave", changes[ref].live, summary=[f"stays, since it holds {format_truncated_list(remaining)}"]
            )
    return sorted(changes.values(), key=lambda change: (change.action != "delete", change.removal_stage or 0))


def plan_finalizer_removals(inventory: Inventory, changes: list[Change], is_olm_installed: bool) -> Iterator[Repair]:
    """Yield repairs that remove the CSV cleanup finalizer. Without OLM, it blocks CSV and namespace deletion."""
    deleted = {change.ref for change in changes if change.action == "delete"}
    for csv in inventory.csvs:
        has_finalizer = CLEANUP_FINALIZER in get_nested(csv, "metadata", "finalizers", default=[])
        if Ref.from_object(csv) in deleted:
            yield build_finalizer_removal(
                Ref.from_object(csv), is_certain=False, when="if OLM does not remove it itself"
            )
        elif has_finalizer or is_olm_installed:
            yield build_finalizer_removal(
                Ref.from_object(csv), is_certain=has_finalizer, when="so that the CSV can still be deleted"
            )


def collect_edited_objects(plan: Plan) -> dict[Ref, Obj]:
    """Return the objects with local changes that the uninstall `plan` deletes, for the next install to restore."""
    edited = {change.ref: change.before for change in plan.writes if change.before and change.kept}
    if plan.layout.plain_packageserver:
        edited |= {
            change.ref: normalize_object(change.manifest) for change in plan.writes if change.ref == kinds.PACKAGES_API
        }
    return plan.baseline.uninstalled | {
        ref: _strip_csv_version(strip_controller_fields(obj)) for ref, obj in edited.items()
    }


def get_labeled_owner(obj: Obj) -> Ref:
    """Return the owner in the `olm.owner` labels of `obj`.

    OLM uses labels because a cluster-scoped object cannot have an owner reference to a namespaced one.
    """
    kind, namespace, name = (get_labels(obj).get(f"olm.owner{part}", "") for part in (".kind", ".namespace", ""))
    return Ref(kinds.OLM_GROUP, kind, namespace, name)


def _build_deletion(obj: Obj, stage: RemovalStage) -> Change:
    return Change(Ref.from_object(obj), "delete", live=obj, removal_stage=stage)


def _plan_release_objects(inventory: Inventory, baseline: Baseline, delete_crds: bool) -> Iterator[Change]:
    published = {ref: obj for base in baseline.bases for ref, obj in base.by_ref.items()}
    for ref, live in inventory.shipped.items():
        if ref.kind in _KINDS_KEPT_BY_DEFAULT and not delete_crds:
            continue
        if ref in baseline.adopted and ref.group != kinds.OLM_GROUP:
            yield Change(ref, "leave", live, summary=["stays: it was yours before OLM shipped one of this name"])
        elif ref.kind == "Namespace":
            summary = ["if nothing of yours is left in it"]
            yield Change(ref, "delete", live, summary=summary, removal_stage=RemovalStage.NAMESPACES)
        else:
            before = _reset_stopped_deployments(normalize_object(live), published[ref])
            edits = [] if delete_crds else find_local_changes(normalize_object(published[ref]), before)
            stage = RemovalStage.PACKAGESERVER if ref.kind == kinds.CSV.name else _STAGES[get_stage(live)]
            yield Change(ref, "delete", live, before, kept=describe_kept_changes(ref.kind, edits), removal_stage=stage)


def _plan_crd_removal(crd: Obj, baseline: Baseline) -> Change:
    if get_name(crd) in CRD_NAMES or any(get_name(crd) in base.crds for base in baseline.bases):
        return _build_deletion(crd, RemovalStage.CRDS)
    return Change(Ref.from_object(crd), "leave", crd, summary=["stays: no release of OLM ships it"])


def _plan_owned_object(obj: Obj, deleted_owners: set[Ref]) -> Change:
    owner = get_labeled_owner(obj)
    if "kubernetes.io/bootstrapping" in get_labels(obj):
        reason = "it is Kubernetes' own, though OLM has labelled it"
    elif owner.kind == kinds.OPERATOR_GROUP.name:
        # Before v0.26.0 the names were GROUP-admin and so on, and OLM took over any role that had such a name.
        is_generated_name = re.fullmatch(r"olm\.og\..+\.(admin|edit|view)-\w+", get_name(obj))
        reason = (
            "" if is_generated_name else "OLM labelled it for an OperatorGroup, but it may be yours, or bound by you"
        )
    else:
        reason = "" if owner in deleted_owners else f"its labels name {owner}, which is not there"
    if reason:
        return Change(Ref.from_object(obj), "leave", obj, summary=[f"stays: {reason}"])
    return _build_deletion(obj, RemovalStage.CREATED_BY_OLM)


def _reset_stopped_deployments(content: Obj, published: Obj) -> Obj:
    """Undo `paused` and `replicas: 0` in `content`. If they were stored, the next install would never become ready."""
    published_specs = dict(list_deployment_specs(published))
    for name, spec in list_deployment_specs(content):
        spec.pop("paused", None)
        if spec.get("replicas") == 0:
            spec["replicas"] = get_nested(published_specs.get(name), "replicas", default=1)
    return content


def _strip_csv_version(content: Obj) -> Obj:
    """Remove a CSV's version fields from `content`, so that the merge takes them from the next release."""
    if content["kind"] == kinds.CSV.name:
        content["spec"].pop("version", None)
        get_nested(content, "metadata", "labels", default={}).pop("olm.version", None)
    return content
