"""Build the result of a successful run. These reads only add detail to the report, so their errors are ignored."""

from contextlib import suppress

from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.objects import Ref
from olm_upgrade.core.parallel import spawn
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.execution.execution import Execution
from olm_upgrade.olm_v0.installation.operator_csvs import find_regressed_operators, list_healthy_operators
from olm_upgrade.olm_v0.installation.readiness import Component, check_catalog
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.olm_v0.workflows.result import Result
from olm_upgrade.olm_v0.workflows.run_options import RunOptions
from olm_upgrade.releases.versions import format_tag

_READ_TIMEOUT_SECONDS = 10


class OperatorHealthTracker:
    """Records which operators were healthy before the run, to report those that are unhealthy after it."""

    def __init__(self, client: Client, plan: Plan, options: RunOptions) -> None:
        self._is_enabled = options.wait and plan.present and plan.operation != "uninstall"
        self._read_task = spawn(self._read_healthy_operators, client)
        self._healthy_refs: set[Ref] = set()

    def wait_for_baseline(self) -> None:
        self._healthy_refs = self._read_task.result()

    def find_broken_operators(self, client: Client) -> dict[Ref, str]:
        with suppress(OlmUpgradeError):
            return find_regressed_operators(client.with_timeout(_READ_TIMEOUT_SECONDS), self._healthy_refs)
        return {}

    def _read_healthy_operators(self, client: Client) -> set[Ref]:
        with suppress(OlmUpgradeError):
            return list_healthy_operators(client) if self._is_enabled else set()
        return set()


def read_catalog_health(client: Client, plan: Plan) -> list[Component]:
    with suppress(OlmUpgradeError):
        refs = [Ref.from_object(obj) for obj in plan.final_objects if obj["kind"] == "CatalogSource"]
        return [check_catalog(ref, client.with_timeout(_READ_TIMEOUT_SECONDS).get(ref)) for ref in refs]
    return []


def build_result(
    client: Client,
    plan: Plan,
    options: RunOptions,
    execution: Execution | None = None,
    operators: OperatorHealthTracker | None = None,
) -> Result:
    version = plan.target.version or plan.installed
    return Result(
        cluster=plan.cluster,
        version=format_tag(version) if version else None,
        plan=plan,
        changed=execution is not None,
        ready=options.wait,
        catalogs=read_catalog_health(client, plan) if options.wait else [],
        broken_operators=operators.find_broken_operators(client) if operators else {},
        spared=execution.skipped_deletions if execution else [],
        kept_namespaces=execution.kept_namespaces if execution else {},
    )
