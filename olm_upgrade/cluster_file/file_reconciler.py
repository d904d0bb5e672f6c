"""Reconcile a cluster with its file: plan and confirm once, then apply OLM, then the catalogs and operators."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from olm_upgrade.cluster_file.drift import find_undeclared_changes
from olm_upgrade.cluster_file.image_prepull import (
    build_prepull_pod,
    create_prepull_pod,
    delete_prepull_pod,
    describe_prepull_pod,
)
from olm_upgrade.cluster_file.model import ClusterFile
from olm_upgrade.core.errors import OlmUpgradeError, Refused, UsageError
from olm_upgrade.core.inputs import Target
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.kube.session import Session
from olm_upgrade.olm_v0.installation.installation_state import InstallationState, describe_cluster
from olm_upgrade.olm_v0.planning.plan import Cluster, Plan, describe_ref
from olm_upgrade.olm_v0.preflight.checks.catalog_in_use import list_deleted_catalogs, list_subscriptions_using
from olm_upgrade.olm_v0.preflight.stage import SKIPPABLE_CHECKS as OLM_CHECKS
from olm_upgrade.olm_v0.preflight.stage import require_known_checks
from olm_upgrade.olm_v0.workflows import runner
from olm_upgrade.olm_v0.workflows.apply import plan_apply
from olm_upgrade.olm_v0.workflows.result import PlanRefused, Result
from olm_upgrade.olm_v0.workflows.result_builder import read_catalog_health
from olm_upgrade.olm_v0.workflows.run_lock import StalePlan
from olm_upgrade.olm_v0.workflows.run_options import RunOptions
from olm_upgrade.operators.check_names import OPERATOR_CHECKS
from olm_upgrade.operators.decisions.convergence import DeclarationProblem
from olm_upgrade.operators.declared import DeclaredRun, OperatorsPlan, OperatorsResult, plan_declared
from olm_upgrade.releases.base import CustomizationOptions
from olm_upgrade.releases.source import open_source


@dataclass(frozen=True)
class FilePlan:
    cluster: Cluster
    olm: Plan | None  # None if the file has no `olm` section.
    operators: OperatorsPlan | None  # None if the file declares no catalog or operator.
    undeclared: dict[Ref, list[str]] = field(default_factory=dict)
    prepull_pod: Obj | None = field(default=None, repr=False)

    @property
    def has_changes(self) -> bool:
        return any(part.has_changes for part in (self.olm, self.operators) if part)

    @property
    def has_drifted(self) -> bool:
        """True if the cluster differs from the file, including by local changes that `apply` would keep."""
        return self.has_changes or bool(self.undeclared)

    @property
    def refused(self) -> bool:
        return any(part.refused for part in (self.olm, self.operators) if part)

    def does_the_same_as(self, other: FilePlan) -> bool:
        is_same_olm_plan = self.olm.does_the_same_as(other.olm) if self.olm and other.olm else self.olm is other.olm
        if self.operators and other.operators:
            return is_same_olm_plan and self.operators.does_the_same_as(other.operators)
        return is_same_olm_plan and self.operators is other.operators

    def to_dict(self, with_fields: bool = False) -> Obj:
        return {
            "cluster": self.cluster.to_dict(),
            "hasChanges": self.has_changes,
            "refused": self.refused,
            "undeclared": [describe_ref(ref) | {"changes": changes} for ref, changes in self.undeclared.items()],
            "olm": self.olm and self.olm.to_dict(with_fields),
            "operators": self.operators and self.operators.to_dict(),
            "earlyPulls": self.prepull_pod and describe_prepull_pod(self.prepull_pod),
        }


@dataclass(frozen=True)
class FileResult:
    plan: FilePlan
    olm: Result | None = None
    operators: OperatorsResult | None = None

    @property
    def changed(self) -> bool:
        return any(part.changed for part in (self.olm, self.operators) if part)

    def to_dict(self) -> Obj:
        return {
            "cluster": self.plan.cluster.to_dict(),
            "version": self.olm and self.olm.version,
            "changed": self.changed,
            "undeclared": self.plan.to_dict()["undeclared"],
            "olm": self.olm and self.olm.to_dict(),
            "operators": self.operators and self.operators.to_dict(),
        }


class FileRefused(Refused):
    def __init__(self, plan: FilePlan) -> None:
        if plan.olm and plan.olm.refused:
            refusal = PlanRefused(plan.olm)
            super().__init__(refusal.message, refusal.hint)
        else:
            assert plan.operators
            first_problem, *other_problems = plan.operators.problems
            count_suffix = f" (and {len(other_problems)} more)" if other_problems else ""
            super().__init__(f"refused, with nothing changed: {first_problem}{count_suffix}")
        self.plan = plan


class FileFailed(OlmUpgradeError):
    """Some catalogs or namespaces could not be reconciled with the file. `result` has the outcome of each."""

    def __init__(self, result: FileResult, cause: OlmUpgradeError) -> None:
        super().__init__(cause.message, cause.hint)
        self.result = result
        if not result.changed:
            self.exit_code = cause.exit_code


def build_file_plan(
    session: Session, file: ClusterFile, options: RunOptions
) -> tuple[FilePlan, InstallationState | None]:
    """Return the plan for `file`, and the installation state if `file` declares OLM. Write nothing."""
    if not options.wait and (file.catalogs or file.operators):
        raise UsageError(
            "--no-wait cannot be used with a file that has catalogs or operators, which need a running OLM"
        )
    _require_no_conflicting_flags(options.target)
    require_known_checks(options.target.skip_checks, extra_checks=OPERATOR_CHECKS)
    olm, installation = None, None
    if file.olm:
        source = open_source(options.target.source, session.client.deadline)
        olm, installation = runner.preview_plan(session, partial(plan_apply, source), _build_olm_options(file, options))
    operators = None
    if file.catalogs or file.operators:
        operators = plan_declared(
            session,
            file.catalogs,
            file.operators,
            catalog_namespace=olm.namespace if olm and not olm.present else None,
            olm_pending=bool(olm and olm.has_changes),
            olm_objects=olm.final_objects if olm else [],
            skip_checks=_list_skipped_operator_checks(options),
            allow_reinstall=options.target.allow_reinstall,
        )
        if olm:
            operators = _refuse_deleted_catalogs(operators, list_deleted_catalogs(olm))
    cluster = installation.cluster if installation else describe_cluster(session.client)
    prepull_pod = build_prepull_pod(session.client, olm, operators) if olm and operators else None
    return FilePlan(cluster, olm, operators, find_undeclared_changes(olm) if olm else {}, prepull_pod), installation


def reconcile_cluster_file(
    session: Session, file: ClusterFile, options: RunOptions, confirm: Callable[[FilePlan], bool] | None
) -> FileResult:
    while True:
        plan, installation = build_file_plan(session, file, options)
        if plan.refused:
            raise FileRefused(plan)
        if plan.has_changes or (plan.olm and plan.olm.may_write):
            session.require_confirmation(confirm, plan)
        with suppress(StalePlan):
            return _execute_file_plan(session, file, plan, installation, options)
        session.reporter.log_step(runner.REPLANNING_MESSAGE)


def _execute_file_plan(
    session: Session, file: ClusterFile, plan: FilePlan, installation: InstallationState | None, options: RunOptions
) -> FileResult:
    def apply_olm(on_writes_complete: Callable[[], None] | None = None) -> Result | None:
        if installation is None:
            return None
        return runner.execute_plan(
            session,
            plan.olm,
            installation,
            replace(_build_olm_options(file, options), on_writes_complete=on_writes_complete),
        )

    if plan.operators is None:
        return FileResult(plan, apply_olm())
    with DeclaredRun(
        session, plan.operators, rollback=options.rollback, skip_checks=_list_skipped_operator_checks(options)
    ) as run:
        if plan.olm:
            run.callback(delete_prepull_pod, session.client, plan.olm.namespace)

        def start_prepull_and_catalogs() -> None:
            if plan.prepull_pod:
                create_prepull_pod(session.client, plan.prepull_pod)
            run.start_catalogs()

        deleted_catalogs = list_deleted_catalogs(plan.olm) if plan.olm else []
        if operators := run.probe_catalogs():
            olm = None
        elif any(list_subscriptions_using(session.client, catalog) for catalog in deleted_catalogs):
            # Switch the operators to other catalogs first, so that a failed switch can be rolled back.
            operators = run.apply_plan()
            olm = None if operators.failed else apply_olm()
        else:
            # An upgrade may be rolled back, so only a first install starts the catalogs before OLM is healthy.
            is_first_install = plan.olm is not None and plan.olm.operation == "install"
            olm = apply_olm(on_writes_complete=start_prepull_and_catalogs if is_first_install else None)
            operators = run.apply_plan()
    if olm and olm.plan and olm.changed:
        olm = replace(
            olm, catalogs=read_catalog_health(session.client, olm.plan)
        )  # Their health may have changed since.
    result = FileResult(plan, olm, operators)
    if operators.error:
        raise FileFailed(result, operators.error)
    return result


def _refuse_deleted_catalogs(plan: OperatorsPlan, deleted_catalogs: list[Ref]) -> OperatorsPlan:
    """Add a problem for each declaration that relies on a catalog which `defaultCatalog: false` deletes."""
    hint = "Use a catalog of another name, or keep the default catalog."
    problems = [
        DeclarationProblem("", f"{ref} is declared, but `defaultCatalog: false` deletes it", hint)
        for ref in deleted_catalogs
        if ref in plan.declared_catalogs
    ]
    problems += [
        DeclarationProblem(
            change.declared.source_location, f"{change.declared.package} would use {ref}, which is deleted", hint
        )
        for namespace in plan.namespaces
        for change in namespace.changes
        for ref in deleted_catalogs
        if (change.spec.get("sourceNamespace"), change.spec.get("source")) == (ref.namespace, ref.name)
    ]
    return replace(plan, catalog_problems=(*plan.catalog_problems, *problems))


def _require_no_conflicting_flags(target: Target) -> None:
    if (
        target.version
        or target.patches
        or target.image_mirrors
        or target.reset_options
        or target.default_catalog is not None
    ):
        raise UsageError(
            "with -f, OLM's version, patches, image mirrors and default catalog come from the file",
            "Put them under `olm:` there.",
        )


def _build_olm_options(file: ClusterFile, options: RunOptions) -> RunOptions:
    declared, flag_target = file.olm, options.target
    assert declared
    target = replace(
        flag_target,
        version=declared.version,
        default_catalog=declared.default_catalog,
        skip_checks=[name for name in flag_target.skip_checks if name in OLM_CHECKS],
    )
    customization = CustomizationOptions(
        patches=declared.patches,
        image_mirrors=declared.image_mirrors,
        default_catalog=declared.default_catalog is not False,
    )
    catalogs = {(entry.namespace, entry.package): entry.catalog for entry in file.operators if entry.catalog}
    return replace(options, target=target, customization=customization, declared_catalogs=catalogs)


def _list_skipped_operator_checks(options: RunOptions) -> list[str]:
    return [name for name in options.target.skip_checks if name in OPERATOR_CHECKS]
