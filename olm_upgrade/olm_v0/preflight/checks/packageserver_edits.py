"""Detect direct edits to the packageserver Deployment, which are lost when OLM regenerates it from its CSV."""

from collections.abc import Iterator

from olm_upgrade.core.objects import list_field_managers
from olm_upgrade.manifests.fields import list_field_changes
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.summaries import summarize_field_changes
from olm_upgrade.olm_v0.installation.packageserver import build_reconciled_deployment, index_csv_deployments
from olm_upgrade.olm_v0.installation.readiness import ExpectedWorkloads, is_rolled_out
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker

_OLM_FIELD_MANAGERS = {"olm", "olm-upgrade", "kube-controller-manager"}


def _check_packageserver_edits(context: CheckContext) -> Iterator[Finding]:
    for change in context.plan.writes:
        if change.ref.kind != "ClusterServiceVersion" or not (change.before and change.desired):
            continue
        for ref, current_spec in index_csv_deployments(change.before).items():
            live = context.client.get(ref)
            # A Deployment that is unready or stale relative to its CSV is repaired instead.
            if (
                not live
                or not is_rolled_out(live)
                or ExpectedWorkloads.from_objects([change.before]).is_stale(ref, live)
            ):
                continue
            # Admission mutations of OLM's own writes are applied again, so only other field managers matter.
            field_managers = list_field_managers(live)
            edits = list_field_changes(build_reconciled_deployment(current_spec, live), normalize_object(live))
            target_spec = index_csv_deployments(change.desired).get(ref, current_spec)
            lost_paths = {
                edit.path
                for edit in list_field_changes(build_reconciled_deployment(target_spec, live), normalize_object(live))
            }
            if field_managers - _OLM_FIELD_MANAGERS and (edits := [edit for edit in edits if edit.path in lost_paths]):
                yield build_blocker(
                    f"{ref} was edited directly, and OLM will overwrite that:"
                    f" {', '.join(summarize_field_changes(ref.kind, edits))}",
                    f"Make the same edit in {change.ref}, or with --patch, where it survives upgrades.",
                )


CHECK = Check("packageserver-edits", _check_packageserver_edits)
