"""Dry-run every write on the server, to detect admission rejections and no-op updates."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from packaging.version import Version

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_name
from olm_upgrade.core.parallel import Task, parallel_map, spawn
from olm_upgrade.kube.api_errors import ApiError, NotFound
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.transport import Response
from olm_upgrade.manifests.crd_schemas import has_metadata_of
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.execution.change_writes import filter_actionable_warnings, write_change
from olm_upgrade.olm_v0.execution.crd_writes import get_first_definition
from olm_upgrade.olm_v0.planning.crds import with_release_annotation
from olm_upgrade.olm_v0.planning.plan import Change, Finding, Plan

NAME = "dry-run"


@dataclass(frozen=True)
class _DryRunResult:
    change: Change  # Updated from the server's response.
    error: ApiError | None = None
    warnings: list[str] = field(default_factory=list)


class CrdDryRunner:
    """Dry-runs CRDs. The slowest request can start before the plan is complete."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._prefetched: tuple[Obj, Task[Response]] | None = None

    def start_slowest_crd(self, crds: list[Obj], version: Version) -> None:
        """Start the dry run of the CSV CRD in `crds`, which takes longer than planning and changes in most releases."""
        for crd in crds:
            if get_name(crd) == f"{kinds.CSV.plural}.{kinds.OLM_GROUP}":
                definition = with_release_annotation(crd, version)
                self._prefetched = definition, spawn(self._send_dry_run, definition)

    def dry_run_change(self, change: Change) -> Response | None:
        if change.only_annotates:
            return None
        definition = get_first_definition(change)
        if self._prefetched and self._prefetched[0] == definition:
            return self._prefetched[1].result()
        return self._send_dry_run(definition)

    def _send_dry_run(self, crd: Obj) -> Response:
        """Dry-run `crd`, requesting only metadata in the response because a schema can be a megabyte."""
        return self._client.apply(crd, force=True, dry_run=True, metadata_only=True)


def dry_run_plan(client: Client, plan: Plan, crd_runner: CrdDryRunner) -> Plan:
    # Send the largest objects first, because their requests take longest.
    queue = sorted(plan.writes, key=lambda change: (not change.is_crd, "clusterservice" not in change.ref.name))
    results = parallel_map(lambda change: _dry_run_change(client, plan, change, crd_runner), queue)
    errors = [result.error for result in results if result.error]
    findings = [
        Finding(
            NAME, "blocker", f"the server refuses {error.message}", "Change the policy that it names, or the object."
        )
        for error in errors
        if not error.is_missing_permission
    ]
    was_allowed = len(findings) == len(errors)
    if not was_allowed:
        findings.append(
            Finding(
                NAME, "note", "not dry-run: missing permission for these writes, so the server has not validated them"
            )
        )
    corrected = {result.change.ref: result.change for result in results}
    return replace(
        plan,
        changes=[corrected.get(change.ref, change) for change in plan.changes],
        dry_run=was_allowed,
        findings=[*plan.findings, *findings, *_list_server_warnings(results)],
    )


def _list_server_warnings(results: list[_DryRunResult]) -> Iterator[Finding]:
    refs_by_warning: dict[str, list[Ref]] = {}
    for result in results:
        for warning in filter_actionable_warnings(result.warnings):
            refs_by_warning.setdefault(warning, []).append(result.change.ref)
    for warning, refs in refs_by_warning.items():
        yield Finding(NAME, "warning", f"the server warns of {format_truncated_list(refs, 3)}: {warning}")


def _send_dry_run(client: Client, change: Change, crd_runner: CrdDryRunner) -> Response | None:
    if change.action == "delete":
        client.delete(change.manifest, dry_run=True)
        return None
    return crd_runner.dry_run_change(change) if change.is_crd else write_change(client, change, dry_run=True)


def _dry_run_change(client: Client, plan: Plan, change: Change, crd_runner: CrdDryRunner) -> _DryRunResult:
    prerequisites, deferred = plan.list_prerequisites(change), replace(change, deferred=True)
    if any(prerequisite.action == "create" for prerequisite in prerequisites):
        return _DryRunResult(deferred)
    gets_new_schema = any(prerequisite.is_crd for prerequisite in prerequisites)
    try:
        response = _send_dry_run(client, change, crd_runner)
    except NotFound:
        return _DryRunResult(deferred)  # The `kinds` check reports a kind that the plan does not define.
    except ApiError as error:
        # The server validated against the old schema, so only a policy denial still applies after the CRD update.
        if gets_new_schema and error.status in (400, 422) and "denied" not in error.detail:
            return _DryRunResult(deferred)
        return _DryRunResult(change, error)
    if response is None:
        return _DryRunResult(change)
    if gets_new_schema:
        return _DryRunResult(deferred, warnings=response.warnings)
    if change.action == "update" and _is_no_op_update(change, response.json()):
        return _DryRunResult(
            replace(change, action="unchanged", summary=[], desired=None if change.is_crd else change.before)
        )
    return _DryRunResult(change, warnings=response.warnings)


def _is_no_op_update(change: Change, result: Obj) -> bool:
    assert change.live
    if not change.is_crd:
        return normalize_object(change.live) == normalize_object(result)
    same_spec = change.live["metadata"]["generation"] == result["metadata"]["generation"]
    return same_spec and has_metadata_of(change.live, result)
