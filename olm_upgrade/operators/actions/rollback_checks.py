"""Decide whether a rollback is safe before its first write, since that write deletes the installed CSV."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj
from olm_upgrade.kube.api_errors import ApiError
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.manifests.crd_schemas import get_storage_version
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.operators.actions.bundle_preflight import BundlePreflight
from olm_upgrade.operators.actions.csv_replacement_writes import check_csv_deletion
from olm_upgrade.operators.actions.namespace_run import NamespaceRun
from olm_upgrade.operators.decisions.hints import format_command
from olm_upgrade.operators.decisions.rollbacks import Rollback, find_unsafe_rollback_reason
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import InstallPlan
from olm_upgrade.operators.state.readers.manifests import UnreadableBundleError, read_manifests
from olm_upgrade.operators.state.readers.owned_crds import read_csvs_with_crds
from olm_upgrade.operators.state.readers.stored_objects import validate_stored_objects

# They protect the installed version, which a rollback is meant to remove.
_UPGRADE_ONLY_CHECKS = ("upgradeable", "local-changes")


def check_rollback(
    run: NamespaceRun,
    rollback: Rollback,
    state: NamespaceState,
    packages: Collection[str],
    old_crds: Mapping[str, Obj] | None,
) -> Rollback:
    """Return `rollback` with the migrations that it needs, or raise Refused.

    `packages` are all that are rolled back. `old_crds` are the CRDs that this run saw before the upgrade, if any.
    """
    replacement, skip_checks = rollback.csv_replacement, run.options.skip_checks
    if rollback.operator.csv_replacement == replacement or rollback.operator.installed is None:
        return rollback  # It has begun, or there is no CSV to lose. The old bundle is checked when OLM offers it.
    (old_manifests, new_manifests), can_read_crds = read_csvs_with_crds(
        run.client, state.name, replacement.install.csv, replacement.remove
    )
    if not can_read_crds:
        run.reporter.log_warning(
            f"not checked: whether {replacement.install} can work with the new CRDs (missing permission to get them)"
        )
    reasons = list(filter(None, [find_unsafe_rollback_reason(rollback, old_manifests, new_manifests, state, packages)]))
    if rollback.reinstalls and not reasons:  # Reinstalling the old bundle also restores its CRDs.
        if plan := _find_readable_plan(run.client, state, replacement.install):
            preflight = BundlePreflight([*skip_checks, *_UPGRADE_ONLY_CHECKS])
            (review,) = preflight.review_bundles(run.client, state, plan, [replacement.install])
            reasons = [blocker.message for blocker in review.blockers]
        elif "stored-data" not in skip_checks:
            reasons = list(_check_stored_objects(run.client, replacement.install, new_manifests.crds, old_crds))
    if reasons:
        raise Refused(
            f"it is not safe to roll back to {replacement.install}: {'; '.join(reasons)}",
            f"Fix what stops {rollback.failed_description}, or upgrade to a later version:"
            f" {format_command(state, 'versions', rollback.operator.package)}",
        )
    if not rollback.reinstalls:
        return rollback
    return replace(
        rollback, migrations=tuple(check_csv_deletion(run.client, state.name, replacement.remove, skip_checks))
    )


def _find_readable_plan(client: Client, state: NamespaceState, bundle: Bundle) -> InstallPlan | None:
    """Return a plan through which `bundle` can be read. OLM deletes old plans, and the unpacked bundle may be gone."""
    for plan in state.plans:
        if plan.contains_csv(bundle.csv):
            try:
                read_manifests(client, plan, bundle.csv)
            except UnreadableBundleError:
                continue
            return plan
    return None


def _check_stored_objects(
    client: Client, bundle: Bundle, live_crds: Mapping[str, Obj], old_crds: Mapping[str, Obj] | None
) -> Iterator[str]:
    """Yield why the schemas of `bundle`, whose manifests cannot be read, may reject or prune the stored objects."""
    for name, live in live_crds.items():
        try:
            if old_crds is None:
                if any(
                    client.list_objects(Query(kinds.get_crd_kind(live, get_storage_version(live)), metadata_only=True))
                ):
                    yield (
                        f"its manifests are no longer on the cluster, so the objects of {name} cannot be checked"
                        " against its schema (--skip-check stored-data leaves this check out)"
                    )
            elif name in old_crds:
                stored = validate_stored_objects(client, live, old_crds[name])
                if affected := (*stored.invalid, *stored.pruned):
                    yield (
                        f"the schema of {name} in {bundle} refuses or drops fields of {format_truncated_list(affected)}"
                    )
        except ApiError as error:
            yield f"the objects of {name} cannot be read: {error.detail}"
