"""Execute the steps of a CSV replacement, which `operators.decisions` chooses."""

from collections.abc import Collection
from contextlib import suppress

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.progress import Reporter
from olm_upgrade.core.timestamps import format_time
from olm_upgrade.kube.api_errors import Conflict, Forbidden, NotFound
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.storage_migration import check_migration, list_crds_to_migrate
from olm_upgrade.operators.decisions.steps import (
    CsvReplacementStep,
    DeleteCsv,
    DeletePlan,
    FinishCsvReplacement,
    ReactivateCsv,
    RecordCsv,
    SetStartingCsv,
)
from olm_upgrade.operators.state import subscription_annotations
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import GENERATED_BY_ANNOTATION, Operator


def check_csv_deletion(client: Client, namespace: str, csv_name: str, skip_checks: Collection[str]) -> list[str]:
    """Return the CRDs to migrate before the CSV is deleted, which turns their conversion off. Refuse if that fails."""
    csv = client.get(kinds.CSV.to_ref(csv_name, namespace))
    migrations = []
    for crd_name in list_crds_to_migrate(client, csv) if csv else []:
        if (error := check_migration(client, crd_name)) is None:
            migrations.append(crd_name)
        elif "stored-data" not in skip_checks:
            raise Refused(
                f"deleting {csv_name} turns off the conversion of {crd_name}, so objects stored in an older version"
                f" could lose fields, and they cannot be migrated first: {error}",
                "Fix that cause, then run the same command again.",
            )
    return migrations


def begin_csv_replacement(
    client: Client, operator: Operator, replacement: subscription_annotations.CsvReplacement, state: NamespaceState
) -> None:
    """Record `replacement` and pause the Subscription in one write, so that any later run can finish it.

    The pause keeps OLM from continuing without approval.
    """
    # With its status cleared, a generated Subscription would fall back on the plan that first installed it.
    annotations: dict[str, str | None] = {
        subscription_annotations.REPLACEMENT_ANNOTATION: replacement.encode(),
        GENERATED_BY_ANNOTATION: None,
    }
    if replacement.is_rollback:
        annotations[subscription_annotations.FAILED_CSV_ANNOTATION] = replacement.remove
    if state.is_automatic:
        olm_writes.annotate_subscription(
            client,
            operator,
            annotations | {subscription_annotations.PAUSED_ANNOTATION: "true"},
            installPlanApproval="Manual",
        )
    else:
        olm_writes.annotate_subscription(client, operator, annotations)


def execute_replacement_step(
    client: Client, reporter: Reporter, step: CsvReplacementStep, state: NamespaceState
) -> None:
    with suppress(Conflict, NotFound):  # The object has changed, so the next iteration chooses the step again.
        match step:
            case DeletePlan(plan):
                olm_writes.clear_generated_by_annotations(client, state, {plan.name})
                client.delete(plan.identity)
            case DeleteCsv(csv):
                # This CSV may already own the Deployment in which the old version's pod still runs.
                client.delete(csv.identity, propagationPolicy="Orphan")
                reporter.log_step(f"Removed the CSV {csv.name}")
            case ReactivateCsv(csv):
                olm_writes.reinstall_csv(client, csv)
            case SetStartingCsv(operator, name):
                olm_writes.annotate_subscription(client, operator, {}, startingCSV=name)
            case RecordCsv(operator, recorded):
                _set_installed_csv(client, operator, recorded)
            case FinishCsvReplacement(operator, replacement):
                _delete_orphans(client, reporter, state.name, replacement.remove)
                olm_writes.annotate_subscription(
                    client,
                    operator,
                    {subscription_annotations.REPLACEMENT_ANNOTATION: None},
                    startingCSV=replacement.starting_csv or None,
                )


def _set_installed_csv(client: Client, operator: Operator, csv: str | None) -> None:
    status = olm_writes.CLEARED_PLAN_STATUS | {
        "currentCSV": csv,
        "installedCSV": csv,
        "state": "AtLatestKnown" if csv else None,
        "conditions": None,
        "lastUpdated": format_time(client.transport.get_server_time()),
    }
    olm_writes.patch_if_unchanged(client, operator.subscription, {"status": status})


def _delete_orphans(client: Client, reporter: Reporter, namespace: str, csv: str) -> None:
    """Delete the namespaced objects of the removed `csv` that no CSV adopted. OLM deletes the cluster-scoped ones."""
    labels = f"olm.owner={csv},olm.owner.kind=ClusterServiceVersion,olm.owner.namespace={namespace}"
    for kind in (kinds.DEPLOYMENT, kinds.ROLE_BINDING, kinds.ROLE):
        try:
            for obj in client.list_objects(Query(kind, namespace, labels, metadata_only=True)):
                if not obj["metadata"].get("ownerReferences"):
                    client.delete(obj, only_if_unchanged=True)
        except Forbidden:
            reporter.log_warning(
                f"missing permission to delete the {kind.plural} that {csv} left. An administrator can run:\n"
                f"kubectl delete {kind.plural} -n {namespace} -l {labels}"
            )
