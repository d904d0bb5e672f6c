"""The Python API of the operators, on which `olm-upgrade operators` is built. docs/python.md describes it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from olm_upgrade.core.errors import OlmUpgradeError, Refused, UsageError
from olm_upgrade.core.inputs import Connection
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.core.required_values import require_non_empty
from olm_upgrade.kube.session import Session, connect
from olm_upgrade.operators.actions import operator_uninstall
from olm_upgrade.operators.actions.approve_command import approve_upgrades
from olm_upgrade.operators.actions.bundle_preflight import review_available_upgrades
from olm_upgrade.operators.actions.namespace_run import NamespaceRun, OperatorOptions
from olm_upgrade.operators.actions.operator_rollback import roll_back_on_request
from olm_upgrade.operators.actions.proposal_executor import apply_proposal
from olm_upgrade.operators.decisions.package_index import format_suggestion
from olm_upgrade.operators.decisions.proposals import propose_pin, propose_refresh, propose_unpin
from olm_upgrade.operators.decisions.reviews import Review
from olm_upgrade.operators.decisions.target_bundles import ApproveRequest
from olm_upgrade.operators.declarations import DeclaredOperator
from olm_upgrade.operators.declared import apply_declared, plan_declared
from olm_upgrade.operators.explaining import reports
from olm_upgrade.operators.explaining.connection_flags import add_connection_flags, add_connection_flags_to_fixes
from olm_upgrade.operators.explaining.reports import Explanation, OperatorRow
from olm_upgrade.operators.explaining.results import ConfirmSteps, NamespaceResult, UpgradeError, UpgradeRefused
from olm_upgrade.operators.explaining.version_rows import VersionRow, build_version_rows
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.readers.context_reader import read_packages
from olm_upgrade.operators.state.readers.namespace_reader import read_all_namespaces, read_namespace


@dataclass(frozen=True)
class Operators:
    """The operators of `namespace`, which defaults to the namespace of the kubeconfig context.

    `confirm`, if set, is called before the first write, and again before any step that its preview did not show.
    """

    connection: Connection = field(default_factory=Connection)
    namespace: str | None = None
    confirm: ConfirmSteps | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        require_non_empty({"namespace": self.namespace})

    def rows(self, *, all_namespaces: bool = False, outdated: bool = False) -> list[OperatorRow]:
        with self._open_session() as session:
            operator_rows = [
                row
                for state in self._read_states(session, all_namespaces)
                for row in reports.build_operator_rows(state)
            ]
            return [row for row in operator_rows if row.may_be_outdated or not outdated]

    def explain(self, package: str | None = None, *, all_namespaces: bool = False) -> list[Explanation]:
        """Return one explanation per namespace."""
        with self._open_session() as session:
            states = self._read_states(session, all_namespaces, package)
            return [
                add_connection_flags_to_fixes(self.connection, reports.explain_namespace(state, package))
                for state in states
            ]

    def diff(self, package: str | None = None, *, all_namespaces: bool = False) -> list[Review]:
        """Return one review per available upgrade."""
        with self._open_session() as session:
            states = self._read_states(session, all_namespaces, package)
            namespace_reviews = parallel_map(
                lambda state: review_available_upgrades(session.client, state, package), states
            )
            return [review for reviews in namespace_reviews for review in reviews]

    def versions(self, package: str) -> list[VersionRow]:
        with self._open_session() as session:
            state = read_namespace(session.client, self._get_namespace(session))
            packages = read_packages(session.client, state.name, [package])
            if packages is None:
                raise OlmUpgradeError(
                    "packageserver does not answer, or missing permission to query it", "olm-upgrade status"
                )
            if not packages:
                names = sorted({name for _, name in read_packages(session.client, state.name) or {}})
                raise Refused(f"no catalog that {state.name} can use has {package}", format_suggestion(package, names))
            return [
                row
                for _, catalog_package in sorted(packages.items())
                for row in build_version_rows(catalog_package, state.get_operator(package))
            ]

    def approve(
        self,
        versions: Mapping[str, str | None] | None = None,
        *,
        starting_csv: bool = False,
        rollback: bool = True,
        allow_reinstall: bool = False,
        skip_checks: Collection[str] = (),
    ) -> NamespaceResult:
        """Approve upgrades. `versions` maps each package to a version, a CSV name, or None for the offered version."""
        require_non_empty({f"the version of {package}": version for package, version in (versions or {}).items()})
        if not (versions or starting_csv):
            raise UsageError("name a package, or give --starting-csv")
        if starting_csv and any((versions or {}).values()):
            raise UsageError("a version cannot be used with --starting-csv")
        with self._start_run(rollback, skip_checks, allow_reinstall) as run:
            return approve_upgrades(run, ApproveRequest(versions or {}, starting_csv))

    def rollback(self, package: str, *, skip_checks: Collection[str] = ()) -> NamespaceResult:
        with self._start_run(skip_checks=skip_checks) as run:
            return run.build_result(roll_back_on_request(run, package))

    def install(
        self,
        package: str,
        version: str | None = None,
        *,
        channel: str | None = None,
        catalog: str | None = None,
        watch: Sequence[str] | None = None,
        config: Obj | None = None,
        rollback: bool = True,
        allow_reinstall: bool = False,
        skip_checks: Collection[str] = (),
    ) -> NamespaceResult:
        """Install `package`, like applying a cluster file that declares only this operator."""
        with self._open_session() as session:
            namespace = self._get_namespace(session)
            declared = DeclaredOperator(package, namespace, version, channel, catalog, watch, config)
            plan = plan_declared(session, [], [declared], skip_checks=skip_checks, allow_reinstall=allow_reinstall)
            (namespace_plan,) = plan.namespaces
            preview = NamespaceResult(
                plan.context,
                namespace,
                list(namespace_plan.steps),
                list(namespace_plan.warnings),
                list(namespace_plan.reviews),
            )
            if problems := plan.problems:
                raise UpgradeRefused("\n".join(problem.message for problem in problems), problems[0].hint, preview)
            if not (self.dry_run or plan.has_changes):
                apply_declared(session, plan)  # Only cleans up after an interrupted run.
            if self.dry_run or not plan.has_changes:
                return replace(
                    preview, operators=reports.build_operator_rows(read_namespace(session.client, namespace), [package])
                )
            session.require_confirmation(self.confirm, preview)
            result = apply_declared(session, plan, rollback=rollback, skip_checks=skip_checks)
            for _, error in result.errors:
                is_refusal = isinstance(error, Refused) and not result.changed
                raise (UpgradeRefused if is_refusal else UpgradeError)(error.message, error.hint, result.namespaces[0])
            return result.namespaces[0]

    def uninstall(self, package: str, *, delete_crds: bool = False) -> NamespaceResult:
        with self._start_run() as run:
            operator_uninstall.uninstall_operator(run, package, delete_crds)
            return run.result

    def refresh(self, package: str | None = None) -> NamespaceResult:
        require_non_empty({"package": package})
        with self._start_run() as run:
            apply_proposal(run, lambda state: propose_refresh(state, package))
            return run.build_result(None)

    def pin(self, package: str, version: str | None = None, *, skip_checks: Collection[str] = ()) -> NamespaceResult:
        require_non_empty({"version": version})
        with self._start_run(skip_checks=skip_checks) as run:
            apply_proposal(run, lambda state: propose_pin(state, package, version))
            return run.build_result([package])

    def unpin(self, package: str) -> NamespaceResult:
        with self._start_run() as run:
            apply_proposal(run, lambda state: propose_unpin(state, package))
            return run.build_result([package])

    def _read_states(self, session: Session, all_namespaces: bool, package: str | None = None) -> list[NamespaceState]:
        require_non_empty({"package": package})
        if not all_namespaces:
            return [read_namespace(session.client, self._get_namespace(session))]
        states = [state for state in read_all_namespaces(session.client) if state.operators or state.csvs or state.pins]
        if package is None:
            return states
        if not (states := [state for state in states if state.get_operator(package)]):
            raise Refused(f"no namespace has a Subscription to the package {package}", "olm-upgrade operators list -A")
        return states

    @contextmanager
    def _start_run(
        self, rollback: bool = True, skip_checks: Collection[str] = (), allow_reinstall: bool = False
    ) -> Iterator[NamespaceRun]:
        options = OperatorOptions(
            self.confirm,
            dry_run=self.dry_run,
            rollback=rollback,
            skip_checks=skip_checks,
            allow_reinstall=allow_reinstall,
        )
        with self._open_session() as session, NamespaceRun(session, self._get_namespace(session), options) as run:
            yield run
            run.delete_stale_objects()

    @contextmanager
    def _open_session(self) -> Iterator[Session]:
        try:
            with connect(self.connection) as session:
                yield session
        except OlmUpgradeError as error:
            error.hint = add_connection_flags(self.connection, error.hint)
            raise

    def _get_namespace(self, session: Session) -> str:
        return self.namespace or session.client.transport.context.namespace
