"""Apply an `OperatorsPlan`. There are no prompts, since the user has already confirmed the whole plan."""

import threading
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.core.parallel import Task, parallel_map, spawn, wait_for_all
from olm_upgrade.core.progress import Event, Reporter
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.session import Session
from olm_upgrade.operators.actions.catalog_checks import probe_catalog_images
from olm_upgrade.operators.actions.catalog_reconnect import force_catalog_reconnects
from olm_upgrade.operators.actions.catalog_writes import POLL_SECONDS, CatalogChange, verify_catalog, write_catalog
from olm_upgrade.operators.actions.namespace_reconciler import reconcile_namespace
from olm_upgrade.operators.actions.namespace_run import NamespaceRun, OperatorOptions, find_namespaces_to_clean_up
from olm_upgrade.operators.actions.new_namespaces import commit_namespace, create_namespace, undo_namespace
from olm_upgrade.operators.decisions.convergence import NamespacePlan, NamespacePlanInputs, plan_namespace
from olm_upgrade.operators.declared.declared_plan import OperatorsPlan, build_package_index
from olm_upgrade.operators.explaining.results import NamespaceResult
from olm_upgrade.operators.state.readers.catalog_contents import CatalogContents, read_catalog_contents
from olm_upgrade.operators.state.readers.namespace_reader import read_namespace

_MINIMUM_LISTING_SECONDS = 5
_MINIMUM_UNDO_SECONDS = 60

type NamespaceOutcome = tuple[NamespaceResult, OlmUpgradeError | None]


@dataclass(frozen=True)
class OperatorsResult:
    catalogs: tuple[str, ...] = ()  # The executed catalog steps.
    namespaces: tuple[NamespaceResult, ...] = ()
    errors: tuple[tuple[str, OlmUpgradeError], ...] = ()  # Pairs of a namespace (or "catalogs") and its error.

    @property
    def changed(self) -> bool:
        return bool(self.catalogs) or any(namespace.changed for namespace in self.namespaces)

    @property
    def failed(self) -> bool:
        return bool(self.errors)

    @property
    def error(self) -> OlmUpgradeError | None:
        """All `errors` combined, or None. It is a Refused only if all are refusals and nothing has changed."""
        if not self.errors:
            return None
        is_refusal = not self.changed and all(isinstance(error, Refused) for _, error in self.errors)
        return (Refused if is_refusal else OlmUpgradeError)(
            "\n".join(f"{scope}: {error.message}" for scope, error in self.errors),
            "\n".join(dict.fromkeys(error.hint for _, error in self.errors if error.hint)),
        )

    def to_dict(self) -> Obj:
        return {
            "changed": self.changed,
            "failed": self.failed,
            "catalogs": list(self.catalogs),
            "namespaces": [namespace.to_dict() for namespace in self.namespaces],
            "errors": [{"where": scope, "message": error.message, "hint": error.hint} for scope, error in self.errors],
        }


def apply_declared(
    session: Session, plan: OperatorsPlan, *, rollback: bool = True, skip_checks: Collection[str] = ()
) -> OperatorsResult:
    with DeclaredRun(session, plan, rollback=rollback, skip_checks=skip_checks) as run:
        return run.probe_catalogs() or run.apply_plan()


class DeclaredRun(ExitStack):
    def __init__(self, session: Session, plan: OperatorsPlan, *, rollback: bool, skip_checks: Collection[str]) -> None:
        super().__init__()
        if plan.refused:
            raise Refused(plan.problems[0].message, plan.problems[0].hint)
        self._session, self._plan = session, plan
        changing = [namespace for namespace in plan.namespaces if namespace.steps]
        self._options = OperatorOptions(
            rollback=rollback,
            skip_checks=skip_checks,
            allow_reinstall=plan.allow_reinstall,
            other_namespace_count=len(changing[1:]),
            is_declarative=True,
        )
        self._catalog_tasks: dict[Ref, Task[None]] | None = None  # Each writes and verifies one catalog.
        self._written_catalogs: set[Ref] = set()
        self._contents, self._contents_expiry_time = CatalogContents(), 0.0
        self._contents_lock = threading.Lock()

    def probe_catalogs(self) -> OperatorsResult | None:
        """Pull the catalogs' new images before any write. Return the result of the run if that refuses it."""
        try:
            if "image" not in self._options.skip_checks:
                probe_catalog_images(self._session.client, self._session.reporter, list(self._plan.probed_catalogs))
        except Refused as refusal:
            return OperatorsResult(errors=(("catalogs", refusal),))
        return None

    def start_catalogs(self) -> None:
        """Write the catalogs. This needs only OLM's CRDs, so a first install calls it while OLM's pods start."""
        if self._catalog_tasks is not None:
            return
        session, plan = self._session, self._plan
        self._catalog_tasks = {change.ref: spawn(self._write_catalog, change) for change in plan.catalogs}
        wait_for_all(self._catalog_tasks.values())
        with suppress(OlmUpgradeError):  # OLM then connects after its normal backoff.
            self.enter_context(
                force_catalog_reconnects(session, plan.reconnect_catalogs, restore_only=plan.unrestored_catalogs)
            )

    def apply_plan(self) -> OperatorsResult:
        """Apply the plan to all namespaces concurrently. A failure in one does not stop the others."""
        plan, client = self._plan, self._session.client
        self.start_catalogs()
        assert self._catalog_tasks is not None
        namespaces_to_clean = find_namespaces_to_clean_up(
            client, {*(namespace.name for namespace in plan.namespaces), *plan.catalog_namespaces}
        )
        verifications = {ref: spawn(self._verify_catalog, ref) for ref in plan.declared_catalogs if plan.has_changes}
        apply_task = spawn(
            parallel_map, lambda previewed: self._apply_namespace(previewed, verifications), plan.namespaces
        )
        try:
            wait_for_all([apply_task, *verifications.values()])
        except KeyboardInterrupt:
            client.deadline.cancel()  # Each thread then deletes its temporary pin and releases its lock.
            wait_for_all([apply_task, *verifications.values()])
            raise
        catalog_errors = [error for task in verifications.values() if (error := _get_error(task))]
        outcomes = parallel_map(lambda outcome: self._finish_namespace(*outcome), apply_task.result())
        errors = [("catalogs", error) for error in catalog_errors]
        errors += [(result.namespace, error) for result, error in outcomes if error and error not in catalog_errors]
        if not errors:
            parallel_map(self._delete_stale_objects, namespaces_to_clean)
        for name in plan.pending_catalog_namespaces:
            _, error = self._finish_namespace(NamespaceResult(plan.context, name), next(iter(catalog_errors), None))
            errors += [(name, error)] if error and not catalog_errors else []
        has_written = bool(
            self._written_catalogs or plan.unrestored_catalogs or (plan.unverified_catalogs and not errors)
        )
        return OperatorsResult(
            tuple(plan.catalog_steps if has_written else ()), tuple(result for result, _ in outcomes), tuple(errors)
        )

    def _write_catalog(self, change: CatalogChange) -> None:
        session = self._session
        if change.ref.namespace in self._plan.new_namespaces:
            create_namespace(session.client, session.reporter, change.ref.namespace)
        write_catalog(session.client, change)
        self._written_catalogs.add(change.ref)
        session.reporter.log_step(f"{'Changed' if change.live else 'Created'} {change.ref}")

    def _verify_catalog(self, ref: Ref) -> None:
        if self._catalog_tasks and ref in self._catalog_tasks:
            self._catalog_tasks[ref].result()  # It raises if the write was denied.
        unchanged = CatalogChange(ref, self._plan.declared_catalogs[ref])
        change = next((change for change in self._plan.catalogs if change.ref == ref), unchanged)
        verify_catalog(self._session.client, self._session.reporter, change, self._options.rollback)

    def _delete_stale_objects(self, name: str) -> None:
        with suppress(OlmUpgradeError), NamespaceRun(self._session, name, self._options) as run:
            run.delete_stale_objects()

    def _apply_namespace(self, previewed: NamespacePlan, verifications: Mapping[Ref, Task[None]]) -> NamespaceOutcome:
        if not previewed.steps:
            return NamespaceResult(self._plan.context, previewed.name), None
        session = replace(self._session, reporter=_build_prefixed_reporter(self._session.reporter, previewed.name))
        with NamespaceRun(session, previewed.name, self._options) as run:
            try:
                if previewed.creates_namespace:
                    create_namespace(run.client, run.reporter, previewed.name)
                run.confirm_steps(previewed.steps, previewed.warnings, previewed.reviews)
                reconcile_namespace(run, self._replan_namespace(run, previewed, verifications))
                return run.build_result([declared.package for declared in previewed.declared]), None
            except OlmUpgradeError as error:
                return run.result, error

    def _finish_namespace(self, result: NamespaceResult, error: OlmUpgradeError | None) -> NamespaceOutcome:
        """Commit or undo the creation of a namespace. This comes last, since its lock and its catalogs are in it."""
        name = result.namespace
        if name not in (*self._plan.new_namespaces, *self._plan.unverified_namespaces):
            return result, error
        client = self._session.client.with_renewed_timeout(_MINIMUM_UNDO_SECONDS)
        try:
            if error is None:
                commit_namespace(client, name)
            elif (self._options.rollback or isinstance(error, Refused)) and undo_namespace(
                client, self._session.reporter, name
            ):
                return result, error
        except OlmUpgradeError as cleanup_error:
            error = error or cleanup_error
        return replace(result, changed=True), error

    def _replan_namespace(
        self, run: NamespaceRun, previewed: NamespacePlan, verifications: Mapping[Ref, Task[None]]
    ) -> NamespacePlan:
        """Plan the namespace again under the lock, once the catalogs are listed. Change only previewed operators."""
        client, plan, started = run.client, self._plan, time.monotonic()
        scope = (previewed.name, plan.global_namespace)
        changed = [change for change in plan.catalogs if change.ref.namespace in scope]
        replaced = {change.ref for change in changed if change.live}
        replaced |= {ref for ref in plan.unverified_catalogs if ref.namespace in scope}
        if previewed.is_waiting_for_catalogs:
            for ref in replaced:
                verifications[ref].result()  # Until then, packageserver may list what the old image had.
        state, evaluated_packages, last_change = None, None, started
        while True:
            contents = self._read_contents(client)
            # A catalog's status lags seconds behind its connection, so packageserver's listing is sufficient.
            unknown_catalogs = contents.unlisted_catalogs | {
                change.ref for change in changed if change.ref not in contents.catalogs
            }
            if state is None or contents.packages != evaluated_packages:  # Otherwise the inputs are unchanged.
                state = read_namespace(client, previewed.name, plan.global_namespace)
                evaluated_packages, last_change = contents.packages, time.monotonic()
            package_index = build_package_index(state, plan, contents, unknown_catalogs)
            inputs = NamespacePlanInputs(
                package_index,
                kubernetes_version=client.get_kubernetes_version(),
                prefers_own_namespace=previewed.prefers_own_namespace,
            )
            current = plan_namespace(state, previewed.declared, inputs)
            if not (current.problems or current.is_waiting_for_catalogs):
                previewed_packages = {change.declared.package for change in previewed.changes}
                return replace(
                    current,
                    changes=tuple(
                        change for change in current.changes if change.declared.package in previewed_packages
                    ),
                )
            for ref, verification in verifications.items():
                if ref.namespace in scope and verification.done():
                    verification.result()  # It raises if the catalog does not serve.
            pending_catalogs = (
                ", ".join(ref.path for ref in package_index.catalogs if ref in package_index.pending_catalogs)
                or "a catalog"
            )
            if not current.problems:
                last_change = time.monotonic()
            elif client.deadline.remaining < _MINIMUM_LISTING_SECONDS or self._is_listing_final(
                previewed, contents, replaced, last_change, started
            ):
                raise run.build_error("\n".join(map(str, current.problems)), current.problems[0].hint)
            run.reporter.log_waiting(f"Waiting for {pending_catalogs} to list its packages")
            client.deadline.sleep(POLL_SECONDS)
            client.deadline.check(f"{pending_catalogs} to list its packages")

    def _is_listing_final(
        self,
        previewed: NamespacePlan,
        contents: CatalogContents,
        replaced: set[Ref],
        last_change: float,
        started: float,
    ) -> bool:
        """Return True if what packageserver does not list can be taken as missing from the catalogs.

        packageserver loads a catalog a package at a time, and lists an old image until it has reconnected. The listing
        must be unchanged for as long as its last change took to appear.
        """
        if not previewed.is_waiting_for_catalogs:
            return True
        for change in self._plan.catalogs:
            packages = {key: package for key, package in contents.packages.items() if key[0] == change.ref}
            if change.ref in replaced and packages == self._plan.old_packages.get(change.ref):
                return False
        return time.monotonic() - last_change > max(_MINIMUM_LISTING_SECONDS, last_change - started)

    def _read_contents(self, client: Client) -> CatalogContents:
        """Read the catalog contents, cached for `POLL_SECONDS` across namespaces: a large catalog is many megabytes."""
        with self._contents_lock:
            if time.monotonic() >= self._contents_expiry_time:
                names = [namespace.name for namespace in self._plan.namespaces]
                self._contents = read_catalog_contents(client, names, self._plan.global_namespace)
                self._contents_expiry_time = time.monotonic() + POLL_SECONDS
            return self._contents


def _get_error(task: Task[None]) -> OlmUpgradeError | None:
    try:
        task.result()
    except OlmUpgradeError as error:
        return error
    return None


def _build_prefixed_reporter(reporter: Reporter, namespace: str) -> Reporter:
    log_functions = {
        "step": reporter.log_step,
        "waiting": reporter.log_waiting,
        "warning": reporter.log_warning,
        "debug": reporter.log_debug,
    }

    def forward_event(event: Event) -> None:
        log_functions[event.level](f"{namespace}: {event.message}")

    return Reporter(forward_event)
