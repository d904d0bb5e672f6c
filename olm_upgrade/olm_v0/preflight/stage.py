"""Run the preflight stage: the server-side dry run, the checks and the image probe. None of them modifies OLM.

The probe starts pods, so it runs only after the plan is confirmed and the lock is acquired.
"""

from collections.abc import Collection
from dataclasses import replace

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import UsageError
from olm_upgrade.core.objects import Ref
from olm_upgrade.core.parallel import spawn
from olm_upgrade.core.progress import Reporter
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.execution.reconcile_prober import delete_probe_object
from olm_upgrade.olm_v0.planning.plan import Finding, Plan
from olm_upgrade.olm_v0.planning.reconcile_probes import PROBE_LABEL, PROBE_OBJECT_NAME
from olm_upgrade.olm_v0.preflight import checks, dry_run, image_probe
from olm_upgrade.olm_v0.preflight.checks.base import CheckContext
from olm_upgrade.olm_v0.preflight.probe_pods import build_probe_pods
from olm_upgrade.olm_v0.preflight.probe_runner import delete_probe_pods

SKIPPABLE_CHECKS = [*(check.name for check in checks.ALL if check.skippable), dry_run.NAME, image_probe.CHECK_NAME]


def require_known_checks(skipped_checks: Collection[str], extra_checks: Collection[str] = ()) -> None:
    known_checks = list(dict.fromkeys([*SKIPPABLE_CHECKS, *extra_checks]))
    if unknown := sorted(set(skipped_checks) - set(known_checks)):
        raise UsageError(
            f"{unknown[0]!r} is not a check that can be skipped", f"Choose from: {', '.join(known_checks)}."
        )


def check_plan(context: CheckContext, crd_runner: dry_run.CrdDryRunner) -> Plan:
    """Return `context.plan` with the findings of the checks and the corrections from the server-side dry run."""
    plan, skipped_checks = context.plan, context.skipped_checks
    dry_run_task = (
        None if dry_run.NAME in skipped_checks else spawn(dry_run.dry_run_plan, context.client, plan, crd_runner)
    )
    findings = checks.run_checks(context)
    plan = dry_run_task.result() if dry_run_task else plan
    findings += plan.findings
    if skipped_checks:
        findings.append(Finding("", "note", f"skipped checks: {', '.join(skipped_checks)}"))
    mask = plan.build_masker()
    return replace(plan, findings=[replace(finding, message=mask(finding.message)) for finding in findings])


def probe_plan(client: Client, plan: Plan, skipped_checks: Collection[str], reporter: Reporter) -> None:
    """Run the image probe for `plan`, and delete the probe pods and probe objects left by a killed run."""
    cleanup_task = spawn(_delete_stale_probe_objects, client, plan)
    if image_probe.CHECK_NAME not in skipped_checks and (pods := build_probe_pods(plan)):
        image_probe.probe_images(client, plan, pods, reporter)
    elif plan.present:
        delete_probe_pods(client, plan.namespace, reporter)
    cleanup_task.result()


def _delete_stale_probe_objects(client: Client, plan: Plan) -> None:
    if plan.unfinished and not plan.probe_objects:
        for kind, namespace in ((kinds.CSV, plan.namespace), (kinds.CATALOG_SOURCE, "")):
            for probe_object in client.list_objects(Query(kind, namespace, labels=PROBE_LABEL, name=PROBE_OBJECT_NAME)):
                delete_probe_object(client, Ref.from_object(probe_object))
