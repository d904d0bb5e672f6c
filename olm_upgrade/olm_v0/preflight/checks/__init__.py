"""Named preflight checks, one module each. All of them run, so that every blocker is reported at once."""

from dataclasses import replace

from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks import (
    catalog_in_use,
    controller_role,
    downgrade,
    install_plans,
    kinds,
    known_bad,
    kubernetes_version,
    manager,
    network_policies,
    openshift,
    packageserver_edits,
    permissions,
    pod_admission,
    pod_security,
    probe_object_admission,
    record,
    references,
    scaled_down,
    second_olm,
    stored_data,
    terminating,
    workloads,
)
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext

ALL: list[Check] = [
    openshift.CHECK,
    openshift.API_CHECK,
    second_olm.CHECK,
    manager.CHECK,
    downgrade.CHECK,
    known_bad.CHECK,
    kubernetes_version.CHECK,
    kinds.CHECK,
    permissions.CHECK,
    record.CHECK,
    terminating.CHECK,
    scaled_down.CHECK,
    controller_role.CHECK,
    packageserver_edits.CHECK,
    pod_security.CHECK,
    pod_admission.CHECK,
    references.CHECK,
    workloads.CHECK,
    network_policies.CHECK,
    stored_data.CHECK,
    catalog_in_use.CHECK,
    install_plans.CHECK,
    probe_object_admission.CHECK,
]


def run_checks(context: CheckContext) -> list[Finding]:
    enabled_checks = [check for check in ALL if check.name not in context.skipped_checks]
    if context.plan.operation == "uninstall":
        enabled_checks = [check for check in enabled_checks if check.runs_on_uninstall]
    return [
        finding
        for findings in parallel_map(lambda check: _run_check(check, context), enabled_checks)
        for finding in findings
    ]


def _run_check(check: Check, context: CheckContext) -> list[Finding]:
    try:
        return [replace(finding, check=check.name) for finding in check.run(context)]
    except Forbidden as error:
        hint = f"Ask for that permission, or use --skip-check {check.name}."
        return [replace(context.build_apply_blocker(f"could not check: {error.detail}", hint), check=check.name)]
