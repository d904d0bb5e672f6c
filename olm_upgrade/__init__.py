"""Install and upgrade Operator Lifecycle Manager. docs/python.md describes this API.

The imports are lazy, so that `--help` does not import the Kubernetes client.
"""

from olm_upgrade.about import __version__
lazy from olm_upgrade.api import apply, history, plan, rollback, status, uninstall
lazy from olm_upgrade.cluster_file.file_reconciler import FileFailed, FilePlan, FileRefused, FileResult
lazy from olm_upgrade.core.errors import OlmUpgradeError, Refused, TimedOut, UsageError
lazy from olm_upgrade.core.inputs import Connection, Target
lazy from olm_upgrade.core.progress import Event
lazy from olm_upgrade.file_api import apply_file, export, plan_file
lazy from olm_upgrade.olm_v0.planning.plan import Plan
lazy from olm_upgrade.olm_v0.workflows.result import PlanRefused, Result, RunFailed
lazy from olm_upgrade.olm_v0.workflows.status import Status
lazy from olm_upgrade.operators.commands import Operators
lazy from olm_upgrade.operators.explaining.results import UpgradeError, UpgradeRefused

__all__ = [
    "Connection",
    "Event",
    "FileFailed",
    "FilePlan",
    "FileRefused",
    "FileResult",
    "OlmUpgradeError",
    "Operators",
    "Plan",
    "PlanRefused",
    "Refused",
    "Result",
    "RunFailed",
    "Status",
    "Target",
    "TimedOut",
    "UpgradeError",
    "UpgradeRefused",
    "UsageError",
    "__version__",
    "apply",
    "apply_file",
    "export",
    "history",
    "plan",
    "plan_file",
    "rollback",
    "status",
    "uninstall",
]
