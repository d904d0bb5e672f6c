"""The state that a run records before it writes, so that a rollback can restore every object."""

from contextlib import suppress
from dataclasses import replace

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.kinds import CRD
from olm_upgrade.core.objects import Obj, Ref, get_nested, index_by_ref
from olm_upgrade.manifests.merge import merge_three_way
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.ownership import strip_controller_fields
from olm_upgrade.olm_v0.planning.customization import customize_objects, get_patch_content
from olm_upgrade.olm_v0.planning.plan import Change, Plan, RollbackPlan
from olm_upgrade.releases.base import Base, CustomizationOptions


def plan_automatic_rollback(plan: Plan, disabled_reason: str) -> RollbackPlan:
    """Return the rollback plan. `disabled_reason` is any reason against a rollback that `plan` does not show."""
    base = plan.baseline.bases[0]
    if plan.operation == "install":
        disabled_reason = "there is nothing to go back to"
    elif plan.operation == "rollback":
        disabled_reason = "it is a rollback itself"
    elif not (base.objects and base.version):
        disabled_reason = "the files of the installed release are not known"
    if disabled_reason or not base.version:
        return RollbackPlan(disabled_reason=disabled_reason)
    refs = [change.ref for change in plan.writes if not change.is_crd]
    if plan.unfinished:
        # The interrupted run may have written any object that differs between the releases.
        attempted = [*plan.baseline.bases[1:], plan.target]
        differing = (
            ref
            for attempt in attempted
            for ref in attempt.by_ref | base.by_ref
            if attempt.by_ref.get(ref) != base.by_ref.get(ref)
        )
        refs += [ref for ref in differing if ref not in plan.baseline.omitted]
    return RollbackPlan(target_version=base.version, refs=list(dict.fromkeys(refs))) if refs else RollbackPlan()


def list_objects_to_restore(plan: Plan) -> list[Obj]:
    """Return the objects with local changes that `plan` hides, because the release matches, overrides or prunes them.

    Each has its current content, minus the local changes that a later merge can still detect.
    """
    base, target = plan.baseline.bases[0].by_ref, plan.target.by_ref
    restore = []
    for change in plan.changes:
        if not change.before or change.ref not in base:
            continue
        if change.action == "delete" and change.conflicts:
            restore.append(strip_controller_fields(change.before))
        elif change.after and change.ref in target and base[change.ref] != target[change.ref]:
            restore.append(
                merge_three_way(
                    [change.after], normalize_object(target[change.ref]), change.before, "take-release"
                ).content
            )
    return restore


def collect_adopted_objects(plan: Plan) -> dict[Ref, Obj]:
    """Return the admin's objects that have the name of a target object, both recorded and newly detected."""
    base_refs = {ref for base in plan.baseline.bases for ref in base.by_ref}
    has_known_bases = plan.present and all(base.objects for base in plan.baseline.bases)

    def is_user_owned(change: Change) -> bool:
        if change.ref in base_refs or change.ref.kind in ("Namespace", "APIService"):
            return False
        # With an unknown base, the object may be OLM's. But admins often use the same NetworkPolicy names.
        return has_known_bases or (change.ref.kind == "NetworkPolicy" and bool(change.kept or change.conflicts))

    detected = {change.ref: change.before for change in plan.changes if change.before and is_user_owned(change)}
    return detected | plan.baseline.adopted


def with_later_options(previous: Base, before: CustomizationOptions, after: CustomizationOptions) -> Base:
    """Return the rollback target `previous` with the option changes from `before` to `after` applied."""
    if before == after:
        return previous
    old_options = previous.options
    kept_patches = [
        patch
        for patch in old_options.patches
        if _contains_patch(patch, after.patches) or not _contains_patch(patch, before.patches)
    ]
    new_patches = [patch for patch in after.patches if not _contains_patch(patch, [*before.patches, *kept_patches])]
    dropped_mirrors = before.image_mirrors.keys() - after.image_mirrors.keys()
    mirrors = {source: mirror for source, mirror in old_options.image_mirrors.items() if source not in dropped_mirrors}
    mirrors |= dict(after.image_mirrors.items() - before.image_mirrors.items())
    default_catalog = (
        old_options.default_catalog if before.default_catalog == after.default_catalog else after.default_catalog
    )

    if previous.uncustomized_objects or old_options == CustomizationOptions():
        published = previous.uncustomized_objects or previous.objects
        objects, patches, to_apply = published, [], [*kept_patches, *new_patches]
    else:
        # A record of format 1 has the objects only with their options applied, so options can only be added.
        published = []
        objects, patches, to_apply = previous.objects, list(old_options.patches), new_patches
    assert previous.version
    for patch in to_apply:
        with suppress(Refused):  # The patch targets an object that the earlier release lacks.
            if get_nested(patch, "target", "kind") != CRD.name:  # A rollback leaves the CRDs alone.
                objects = customize_objects(objects, previous.version, CustomizationOptions(patches=[patch]))
            patches.append(patch)
    options = CustomizationOptions(patches=patches, image_mirrors=mirrors, default_catalog=default_catalog)
    objects = customize_objects(objects, previous.version, replace(options, patches=[]))

    new_objects = index_by_ref(objects)
    restore = [
        merge_three_way(
            [normalize_object(previous.by_ref[ref])], obj, normalize_object(new_objects[ref]), "take-release"
        ).content
        for ref, obj in index_by_ref(previous.restore_objects).items()
        if ref in new_objects
    ]
    return replace(previous, objects=objects, options=options, restore_objects=restore, uncustomized_objects=published)


def _contains_patch(patch: Obj, patches: list[Obj]) -> bool:
    """Return True if `patches` has a patch with the content of `patch`, ignoring the source file."""
    return get_patch_content(patch) in map(get_patch_content, patches)
