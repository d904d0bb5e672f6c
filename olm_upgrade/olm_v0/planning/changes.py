"""Decide the action for each object: create, merge, leave deleted, or prune."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from olm_upgrade.core.objects import Obj, Ref, index_by_ref
from olm_upgrade.manifests.fields import format_field_value, format_path, list_field_changes
from olm_upgrade.manifests.merge import Difference, OnConflict, merge_three_way
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.summaries import describe_kept_changes, summarize_field_changes
from olm_upgrade.olm_v0.planning.crds import plan_crds
from olm_upgrade.olm_v0.planning.plan import Change, FieldConflict
from olm_upgrade.releases.base import Base, Baseline, CustomizationOptions


def plan_changes(
    target: Base,
    crds: list[Obj],
    baseline: Baseline,
    live: dict[Ref, Obj],
    on_conflict: OnConflict | None,
    adjustments: Sequence[Callable[[Obj], None]] = (),
) -> list[Change]:
    """Return the change for each CRD and object. `adjustments` are the migrations' edits to merged objects."""
    assert target.version
    crd_changes = list(plan_crds(crds, target.version, baseline, live))
    live_crds = {ref: obj for ref, obj in live.items() if ref.kind == "CustomResourceDefinition"}
    final_crds = live_crds | {change.ref: change.crd_definition for change in crd_changes if change.crd_definition}
    planner = _Planner(
        baseline=baseline,
        live=live,
        crds_now=list(live_crds.values()),
        crds_after=list(final_crds.values()),
        on_conflict=on_conflict,
        adjustments=adjustments,
        options=target.options,
    )
    desired = target.by_ref | index_by_ref(target.restore_objects)
    # A packageserver with no CSV needs the APIService that `uninstall` deleted, and no release has one.
    desired |= {ref: obj for ref, obj in baseline.uninstalled.items() if ref.kind == "APIService"}
    base_refs = {ref: None for base in baseline.bases for ref in base.by_ref}
    dropped = [ref for ref in base_refs if ref not in desired and ref in live]
    return [
        *crd_changes,
        *map(planner.plan_desired_object, desired.values()),
        *map(planner.plan_dropped_object, dropped),
    ]


def find_local_changes(base: Obj, content: Obj) -> list[Difference]:
    """Return how `content` differs from `base`, ignoring controller-written fields. Both must be normalized."""
    return merge_three_way([base], content, base).kept


@dataclass(frozen=True)
class _Planner:
    baseline: Baseline
    live: dict[Ref, Obj]
    crds_now: list[Obj]
    crds_after: list[Obj]
    on_conflict: OnConflict | None
    adjustments: Sequence[Callable[[Obj], None]]
    options: CustomizationOptions

    def plan_desired_object(self, target: Obj) -> Change:
        ref = Ref.from_object(target)
        if live := self.live.get(ref):
            return self._plan_merge(self._normalize_object(live), target, live)
        if ref in self.baseline.omitted:
            return Change(ref, "leave", summary=[_describe_omission(ref)])
        if ref in self.baseline.uninstalled:
            merged = self._plan_merge(self._normalize_object(self.baseline.uninstalled[ref]), target, live=None)
            return replace(
                merged,
                action="create",
                before=None,
                summary=["with your changes from before the uninstall (--reset-options drops them)"],
            )
        return Change(ref, "create", desired=target, after=self._normalize_object(target))

    def plan_dropped_object(self, ref: Ref) -> Change:
        live = self.live[ref]
        if ref.kind == "Namespace":
            return Change(ref, "leave", live, summary=["no longer in the release; left, with what is in it"])
        if ref in self.baseline.adopted:
            change = self.plan_desired_object(self.baseline.adopted[ref])
            return replace(change, summary=["yours before OLM shipped one of this name; it stays", *change.summary])
        before, bases = self._normalize_object(live), [base for base in self._list_base_objects(ref) if base]
        # Deleting an object that the admin has edited would lose the edits.
        edits = merge_three_way(bases, before, bases[0]).kept
        conflicts = [_build_conflict(ref, Difference(edit.path, edit.base, edit.live, None)) for edit in edits]
        is_kept = conflicts and self.on_conflict == "keep-local"
        is_turned_off = ref.kind == "CatalogSource" and not self.options.default_catalog
        reason = "the default catalog is turned off" if is_turned_off else "no longer in the release"
        summary = [reason + (", but edited on this cluster" if conflicts else "")]
        return Change(ref, "leave" if is_kept else "delete", live, before, summary=summary, conflicts=conflicts)

    def _plan_merge(self, before: Obj, target: Obj, live: Obj | None) -> Change:
        ref = Ref.from_object(target)
        merged = merge_three_way(
            self._list_base_objects(ref),
            before,
            normalize_object(target, self.crds_after),
            self.on_conflict,
            self.options,
        )
        for adjust in self.adjustments:
            adjust(merged.content)
        is_changed = merged.content != before | {"apiVersion": ref.api_version}
        return Change(
            ref=ref,
            action="update" if is_changed else "unchanged",
            live=live,
            before=before,
            desired=merged.content,
            after=merged.content,
            summary=summarize_field_changes(ref.kind, list_field_changes(before, merged.content)) if is_changed else [],
            kept=describe_kept_changes(ref.kind, merged.kept),
            conflicts=[_build_conflict(ref, difference) for difference in merged.conflicts],
        )

    def _list_base_objects(self, ref: Ref) -> list[Obj | None]:
        return [
            self._normalize_object(base.by_ref[ref]) if ref in base.by_ref else None for base in self.baseline.bases
        ]

    def _normalize_object(self, obj: Obj) -> Obj:
        return normalize_object(obj, [*self.crds_now, *self.crds_after])


def _describe_omission(ref: Ref) -> str:
    if ref.kind == "CatalogSource":
        return "not on this cluster; left out (--default-catalog adds it)"
    return "not on this cluster; left out"


def _build_conflict(ref: Ref, difference: Difference) -> FieldConflict:
    sides = (difference.base, difference.live, difference.target)
    return FieldConflict(
        format_path(difference.path), *(format_field_value(ref.kind, difference.path, side) for side in sides)
    )
