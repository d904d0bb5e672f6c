"""OLM v0.27.0 adds a finalizer to every CSV, which older releases never remove."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from olm_upgrade.core.objects import Ref
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.installation.operator_csvs import has_cleanup_finalizer, list_original_csvs
from olm_upgrade.olm_v0.migrations.base import Migration
from olm_upgrade.olm_v0.planning.plan import Plan, Repair
from olm_upgrade.olm_v0.planning.repairs import CLEANUP_FINALIZER, build_finalizer_removal

_FIRST_FINALIZER_VERSION = Version("0.27.0")
_NOTICE = f"the finalizer {CLEANUP_FINALIZER} is removed from every CSV, since the older OLM never would"

MIGRATIONS = [Migration("csv-finalizer", str(_FIRST_FINALIZER_VERSION), "down", _NOTICE, writes=True)]


def plan_repairs(client: Client, plan: Plan) -> Iterator[Repair]:
    """Yield finalizer removals if `plan` or its rollback ends on a release before v0.27.0.

    This applies even if no boundary is crossed, to remove finalizers that an earlier run missed.
    """
    base_versions = [base.version for base in plan.baseline.bases if base.version]
    if not base_versions:
        return
    if plan.version < _FIRST_FINALIZER_VERSION:
        newer_olm_may_run = max(base_versions) >= _FIRST_FINALIZER_VERSION
        for csv in list_original_csvs(client, metadata_only=True):
            if has_cleanup_finalizer(csv) or newer_olm_may_run:
                yield build_finalizer_removal(Ref.from_object(csv), is_certain=has_cleanup_finalizer(csv))
    elif plan.rollback_plan.rolls_back and base_versions[0] < _FIRST_FINALIZER_VERSION:
        for csv in list_original_csvs(client, metadata_only=True):
            repair = build_finalizer_removal(
                Ref.from_object(csv), is_certain=False, when="if the upgrade is rolled back"
            )
            yield replace(repair, is_for_rollback=True)
