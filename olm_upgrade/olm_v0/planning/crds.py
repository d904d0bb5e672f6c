"""Decide the action for each CRD. CRDs are never downgraded, since an older schema drops data."""

from collections.abc import Iterator

from packaging.version import Version

from olm_upgrade.core.kinds import CRD
from olm_upgrade.core.objects import Obj, Ref, get_annotations, get_name
from olm_upgrade.manifests.crd_schemas import is_same_crd, summarize_crd_change
from olm_upgrade.manifests.ownership import RELEASE_ANNOTATION
from olm_upgrade.olm_v0.planning.plan import Change
from olm_upgrade.releases.base import Baseline
from olm_upgrade.releases.versions import find_version, format_tag


def plan_crds(crds: list[Obj], version: Version, baseline: Baseline, live: dict[Ref, Obj]) -> Iterator[Change]:
    for crd in crds:
        ref, desired = Ref.from_object(crd), with_release_annotation(crd, version)
        current = live.get(ref)
        if current is None:
            yield Change(ref, "create", desired=desired)
        elif is_same_crd(current, crd):
            yield Change(ref, "unchanged", current)
        elif keep_change := _plan_newer_crd(current, version, baseline):
            yield keep_change
        else:
            yield Change(ref, "update", current, desired=desired, summary=summarize_crd_change(current, desired))
    if not crds:
        return  # A rollback leaves the CRDs alone.
    base_crd_names = {name for base in baseline.bases for name in base.crds}
    for ref in map(CRD.to_ref, sorted(base_crd_names - set(map(get_name, crds)))):
        if ref in live:
            leave_change = Change(ref, "leave", live[ref], summary=["no longer in the release; left, with its objects"])
            yield _plan_newer_crd(live[ref], version, baseline) or leave_change


def build_annotation_change(crd: Obj, annotations: dict[str, str], summary: list[str]) -> Change:
    desired = {"apiVersion": crd["apiVersion"], "kind": crd["kind"]}
    desired["metadata"] = {"name": get_name(crd), "annotations": annotations}
    return Change(Ref.from_object(crd), "update", live=crd, desired=desired, summary=summary, only_annotates=True)


def with_release_annotation(crd: Obj, version: Version) -> Obj:
    annotations = get_annotations(crd) | {RELEASE_ANNOTATION: format_tag(version)}
    return crd | {"metadata": crd["metadata"] | {"annotations": annotations}}


def _plan_newer_crd(crd: Obj, version: Version, baseline: Baseline) -> Change | None:
    # The annotation lags when someone upgrades without us, or when a release leaves the CRD as it was.
    annotated_version = find_version(get_annotations(crd).get(RELEASE_ANNOTATION))
    release = max(filter(None, (annotated_version, baseline.newest_version)), default=version)
    if release <= version:
        return None
    summary = [f"stays at {format_tag(release)}, since an older schema would drop data"]
    if release == annotated_version:
        return Change(Ref.from_object(crd), "leave", crd, summary=summary)
    return build_annotation_change(crd, {RELEASE_ANNOTATION: format_tag(release)}, [*summary, "annotated as such"])
