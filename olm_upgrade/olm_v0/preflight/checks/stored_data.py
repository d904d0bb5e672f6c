"""Detect stored objects that would lose values or fail validation under a new CRD schema."""

from collections.abc import Iterator
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from olm_upgrade.core.kinds import NOT_COPIED, get_crd_kind
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.client import Query
from olm_upgrade.manifests.crd_schemas import (
    find_duplicate_keys,
    find_pruned_paths,
    get_storage_version,
    may_reject_stored_objects,
)
from olm_upgrade.manifests.fields import format_path
from olm_upgrade.manifests.normalization import get_crd_schema
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker, build_warning
from olm_upgrade.releases.versions import parse_kubernetes_version

_MIN_VERSION_ALLOWING_STORED_DUPLICATES = Version("1.30")


def _check_crd(context: CheckContext, live: Obj, target: Obj) -> Iterator[Finding]:
    old_schema = get_crd_schema(live, get_storage_version(live))
    schema = get_crd_schema(target, get_storage_version(target))
    lost_fields, duplicated_fields = [], []
    for obj in context.client.list_objects(
        Query(get_crd_kind(live, get_storage_version(live)), labels=NOT_COPIED, cached=True)
    ):
        lost_fields += [
            f"{Ref.from_object(obj)} ({format_path(path)})" for path in dict.fromkeys(find_pruned_paths(obj, schema))
        ]
        if duplicates := set(find_duplicate_keys(obj, schema)):
            duplicated_fields += [
                f"{Ref.from_object(obj)} ({format_path(p[-2:])})"
                for p in sorted(duplicates - set(find_duplicate_keys(obj, old_schema)))
            ]
    if lost_fields:
        yield build_blocker(
            f"the new schema drops fields that these use: {format_truncated_list(lost_fields)}",
            "Remove those values, or accept their loss with --skip-check stored-data.",
        )
    if duplicated_fields:
        blocks_updates = False
        with suppress(InvalidVersion):
            blocks_updates = (
                parse_kubernetes_version(context.plan.cluster.kubernetes) < _MIN_VERSION_ALLOWING_STORED_DUPLICATES
            )
        effect = "so they could no longer be updated" if blocks_updates else "so they could not be created again"
        message = (
            f"the new schema forbids the repeated names in these, {effect}: {format_truncated_list(duplicated_fields)}"
        )
        yield (build_blocker if blocks_updates else build_warning)(
            message, "Remove the repeats, or upgrade those operators first."
        )


def _check_stored_data(context: CheckContext) -> Iterator[Finding]:
    pairs = [(c.live, c.manifest) for c in context.plan.writes if c.redefines_crd and c.live]
    incompatible = [(live, target) for live, target in pairs if may_reject_stored_objects(live, target)]
    for findings in parallel_map(lambda pair: list(_check_crd(context, *pair)), incompatible):
        yield from findings


CHECK = Check("stored-data", _check_stored_data)
