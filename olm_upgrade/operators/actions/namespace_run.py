"""The state of one command in one namespace: its confirmations, its lock, and its accumulated result."""

import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.core.objects import Ref
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.access import Permission, build_permissions, find_missing_permissions
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.session import Session
from olm_upgrade.olm_v0.execution.lock import acquire_lock
from olm_upgrade.olm_v0.planning.reconcile_probes import PROBE_LABEL
from olm_upgrade.olm_v0.preflight.probe_runner import delete_probe_pods
from olm_upgrade.operators.decisions.reviews import Review
from olm_upgrade.operators.explaining.reports import build_operator_rows
from olm_upgrade.operators.explaining.results import ConfirmSteps, NamespaceResult
from olm_upgrade.operators.state.readers.context_reader import find_if_allowed
from olm_upgrade.operators.state.readers.namespace_reader import PERMISSIONS_HINT, read_namespace
from olm_upgrade.operators.state.readers.scoped_lists import list_in_namespaces

_REPORT_SECONDS = 30


@dataclass(frozen=True)
class OperatorOptions:
    confirm: ConfirmSteps | None = None
    dry_run: bool = False
    rollback: bool = True
    skip_checks: Collection[str] = ()
    allow_reinstall: bool = False  # Whether a running CSV may be deleted, to skip a broken version.
    other_namespace_count: int = 0  # The other namespaces that the same command makes OLM resolve.
    is_declarative: bool = False  # Whether a failure undoes the channel and catalog that the command declared.


def get_namespace_lock_ref(namespace: str) -> Ref:
    return kinds.LEASE.to_ref("olm-upgrade-operators", namespace)


def build_probe_query(namespace: str) -> Query:
    return Query(kinds.POD, namespace, PROBE_LABEL, metadata_only=True, cached=not namespace)


def find_namespaces_to_clean_up(client: Client, namespaces: Collection[str]) -> set[str]:
    """Return those of `namespaces` that have a lock or a probe pod."""
    queries = (Query(kinds.LEASE, name=get_namespace_lock_ref("").name, metadata_only=True), build_probe_query(""))
    lists = parallel_map(lambda query: list_in_namespaces(client, query, namespaces), queries)
    return {Ref.from_object(obj).namespace for objects in lists for obj in objects}


class NamespaceRun(ExitStack):
    def __init__(self, session: Session, namespace: str, options: OperatorOptions) -> None:
        super().__init__()
        self.namespace, self.options, self.reporter = namespace, options, session.reporter
        # With its own deadline, so that losing this namespace's lock does not end the runs in others.
        self.client = session.client.with_timeout(math.ceil(session.client.deadline.remaining))
        self.result = NamespaceResult(session.client.transport.context.name, namespace)
        self.has_lock = False
        self._session = session

    def confirm_steps(
        self,
        steps: Sequence[str],
        warnings: Sequence[str] = (),
        reviews: Sequence[Review] = (),
        extra_permissions: Iterable[Permission] = (),
    ) -> bool:
        """Record `steps`, check the permissions, ask for confirmation, and acquire the lock.

        In a dry run, only record `steps` and return False.
        """
        preview = replace(self.result, steps=list(steps), warnings=list(warnings), reviews=list(reviews))
        self.record_steps(steps, warnings, reviews)
        if self.options.dry_run:
            return False
        if missing := find_missing_permissions(
            self.client, [*list_base_permissions(self.namespace), *extra_permissions]
        ):
            raise self.build_error(f"missing permission to {', '.join(map(str, missing))}", PERMISSIONS_HINT)
        try:
            with self.client.deadline.pause():
                self._session.require_confirmation(self.options.confirm, preview)
        except Refused:
            if self.result.changed:
                raise OlmUpgradeError("not confirmed, so it stopped after the steps above") from None
            raise
        if not self.has_lock:
            self.client = self.enter_context(
                acquire_lock(self.client, self.reporter, get_namespace_lock_ref(self.namespace))
            )
            self.has_lock = True
            if find_if_allowed(self.client, build_probe_query(self.namespace)):
                delete_probe_pods(self.client, self.namespace, self.reporter)
        return True

    def delete_stale_objects(self) -> None:
        """Delete the Lease and the probe pods of a killed run, even if this run had nothing else to write."""
        if not (self.has_lock or self.options.dry_run) and find_namespaces_to_clean_up(self.client, [self.namespace]):
            with (
                suppress(Forbidden),
                acquire_lock(self.client, self.reporter, get_namespace_lock_ref(self.namespace)) as client,
            ):
                delete_probe_pods(client, self.namespace, self.reporter)

    def record_steps(
        self, steps: Sequence[str] = (), warnings: Sequence[str] = (), reviews: Sequence[Review] = ()
    ) -> None:
        self.result = replace(
            self.result,
            steps=[*self.result.steps, *steps],
            warnings=[*self.result.warnings, *warnings],
            reviews=[*self.result.reviews, *reviews],
        )

    def mark_changed(self, message: str = "") -> None:
        self.result = replace(self.result, changed=True)
        if message:
            self.reporter.log_step(message)

    def build_error(self, reason: str, hint: str = "") -> OlmUpgradeError:
        """Return Refused if the run has changed nothing yet, otherwise OlmUpgradeError."""
        return (OlmUpgradeError if self.result.changed else Refused)(reason, hint)

    def build_result(self, packages: Collection[str] | None) -> NamespaceResult:
        state = read_namespace(self._session.client.with_renewed_timeout(_REPORT_SECONDS), self.namespace)
        return replace(self.result, operators=build_operator_rows(state, packages))


def list_base_permissions(namespace: str) -> list[Permission]:
    return [
        *build_permissions(kinds.SUBSCRIPTION, "list watch patch", namespace),
        Permission("subscriptions", kinds.OLM_GROUP, namespace, "patch", subresource="status"),
        *build_permissions(kinds.INSTALL_PLAN, "list watch patch delete", namespace),
        *build_permissions(kinds.CSV, "get list watch create patch delete", namespace),
        *build_permissions(kinds.LEASE, "create", namespace),
        *build_permissions(
            kinds.LEASE, "get list watch update delete", namespace, get_namespace_lock_ref(namespace).name
        ),
    ]


def list_rollback_permissions(namespace: str) -> list[Permission]:
    return [Permission(kinds.CSV.plural, kinds.OLM_GROUP, namespace, "patch", subresource="status")]
