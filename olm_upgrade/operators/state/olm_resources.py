"""Subscriptions, CSVs, InstallPlans and OperatorGroups as immutable data, reduced to the fields that decisions use."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from olm_upgrade.core.kinds import CATALOG_SOURCE, SERVICE_ACCOUNT
from olm_upgrade.core.objects import (
    Obj,
    Ref,
    get_annotations,
    get_condition,
    get_managed_fields,
    get_name,
    get_nested,
    is_condition_true,
    is_terminating,
    list_deployment_specs,
)
from olm_upgrade.core.timestamps import parse_time
from olm_upgrade.olm_v0.installation.operator_csvs import list_unmet_requirements
from olm_upgrade.operators.state import subscription_annotations
from olm_upgrade.operators.state.bundles import Bundle, list_plan_bundles, parse_csv_bundle

GENERATED_BY_ANNOTATION = "olm.generated-by"
RECONCILE_ANNOTATION = "olm-upgrade/reconcile"  # Written only to make OLM reconcile an object.
PLAN_CONDITIONS = ("InstallPlanPending", "InstallPlanFailed")  # Conditions of a Subscription.
_RETRY_CYCLE_LENGTH = 4  # An uninstallable CSV cycles through Failed, Pending and InstallReady several times a second.


@dataclass(frozen=True)
class Csv:
    identity: Obj = field(repr=False)
    bundle: Bundle
    created_at: datetime
    phase: str
    reason: str
    message: str
    unmet_requirements: tuple[str, ...]  # A description of each unmet requirement.
    install_error: str  # Why OLM's latest attempts to install it failed.
    selectors: Mapping[str, Obj] = field(repr=False)  # By the name of each Deployment.
    is_terminating: bool
    install_modes: frozenset[str]  # The install modes that it supports.
    unmet_kinds: frozenset[str]  # The kinds of the requirements in `unmet_requirements`.
    has_succeeded: bool  # Its phase is Succeeded, or was in any entry of status.conditions.
    unready_since: datetime  # When it last left phase Succeeded, or else its creation time.
    phase_changed_at: datetime

    @property
    def lacks_rbac(self) -> bool:
        """Whether a ServiceAccount requirement is unmet, which is how OLM reports missing roles and bindings."""
        return "ServiceAccount" in self.unmet_kinds

    @property
    def name(self) -> str:
        return self.bundle.csv


@dataclass(frozen=True)
class InstallPlan:
    identity: Obj = field(repr=False)
    created_at: datetime
    generation: int
    phase: str
    approved: bool
    message: str
    bundles: tuple[Bundle, ...]
    # The CSVs for which it creates a Subscription, which OLM does only for a dependency of another bundle.
    dependencies: frozenset[str]
    updated_at: datetime  # The time of the last write by any field manager.
    started_at: datetime  # When OLM began to execute it, or else `updated_at`.
    has_failed_install_check: bool  # The OperatorGroup was unusable when OLM last reconciled the plan.

    @property
    def name(self) -> str:
        return get_name(self.identity)

    @property
    def is_pending(self) -> bool:
        return self.phase == "RequiresApproval" and not self.approved

    @property
    def is_installing(self) -> bool:
        return self.approved and self.phase in ("RequiresApproval", "Planning", "Installing")

    @property
    def contents(self) -> str:
        return ", ".join(map(str, self.bundles))

    def get_bundle(self, package: str) -> Bundle | None:
        return next((bundle for bundle in self.bundles if bundle.package == package), None)

    def contains_csv(self, csv: str) -> bool:
        return any(bundle.csv == csv for bundle in self.bundles)


@dataclass(frozen=True)
class Operator:
    subscription: Obj = field(repr=False)
    installed: Csv | None  # Its newest CSV, in any phase.
    outgoing: Csv | None = None  # The previous CSV, which OLM keeps until `installed` has succeeded.

    @property
    def ref(self) -> Ref:
        return Ref.from_object(self.subscription)

    @property
    def package(self) -> str:
        return self.get_spec_field("name")

    @property
    def config(self) -> Obj:
        return dict(get_nested(self.subscription, "spec", "config", default={}))

    @property
    def bundle(self) -> Bundle | None:
        return self.installed.bundle if self.installed else None

    @property
    def is_manual(self) -> bool:
        return self.get_spec_field("installPlanApproval") == "Manual"

    @property
    def is_paused(self) -> bool:
        return subscription_annotations.PAUSED_ANNOTATION in get_annotations(self.subscription)

    @property
    def failed_csv(self) -> str:
        return get_annotations(self.subscription).get(subscription_annotations.FAILED_CSV_ANNOTATION, "")

    @property
    def csv_replacement(self) -> subscription_annotations.CsvReplacement | None:
        return subscription_annotations.CsvReplacement.decode(
            get_annotations(self.subscription).get(subscription_annotations.REPLACEMENT_ANNOTATION), self.package
        )

    @property
    def catalog(self) -> Ref:
        return CATALOG_SOURCE.to_ref(self.get_spec_field("source"), self.get_spec_field("sourceNamespace"))

    @property
    def resolved_csv(self) -> str:
        return str(get_nested(self.subscription, "status", "currentCSV", default=""))

    @property
    def recorded_csv(self) -> str:
        return str(get_nested(self.subscription, "status", "installedCSV", default=""))

    @property
    def awaited_plan(self) -> str:
        """The name of the InstallPlan that the Subscription waits for, or "".

        While it is set, OLM creates no new plan for this operator. That plan does not necessarily upgrade it.
        """
        is_waiting = get_nested(self.subscription, "status", "state") in ("UpgradePending", "UpgradeFailed")
        return str(get_nested(self.subscription, "status", "installPlanRef", "name", default="")) if is_waiting else ""

    @property
    def has_plan_reference(self) -> bool:
        return "installPlanRef" in self.subscription.get("status", {})

    @property
    def has_plan_condition(self) -> bool:
        return any(is_condition_true(self.subscription, name) for name in PLAN_CONDITIONS)

    @property
    def generated_by(self) -> str:
        return get_annotations(self.subscription).get(GENERATED_BY_ANNOTATION, "")

    def has_installed_bundle(self, bundle: Bundle) -> bool:
        return self.installed is not None and self.installed.name == bundle.csv

    def get_spec_field(self, key: str) -> str:
        return str(get_nested(self.subscription, "spec", key, default=""))

    def get_condition_message(self, name: str) -> str | None:
        """Return the message of the Subscription's condition `name`, or None unless its status is True."""
        if not is_condition_true(self.subscription, name):
            return None
        true_condition = get_condition(self.subscription, name)
        return str(true_condition.get("message") or true_condition.get("reason", ""))


@dataclass(frozen=True)
class OperatorGroup:
    ref: Ref
    creation_timestamp: str
    target_namespaces: (
        tuple[str, ...] | None
    )  # ("",) is all namespaces. None: by a selector that OLM has not evaluated yet.
    has_selector: bool
    provided_apis: frozenset[str]  # As Kind.version.group.
    excludes_global_catalogs: bool
    service_account: Ref | None  # OLM executes InstallPlans as this ServiceAccount.
    service_account_error: str


def get_owner_labels(csv: Ref) -> dict[str, str]:
    """Return the labels that OLM sets on the objects that it creates for `csv`."""
    return {"olm.owner": csv.name, "olm.owner.kind": csv.kind, "olm.owner.namespace": csv.namespace}


def get_identity(obj: Obj) -> Obj:
    """Return `obj` with only the fields that a write conditional on its uid and resourceVersion needs."""
    metadata = {key: obj["metadata"].get(key) for key in ("name", "namespace", "uid", "resourceVersion")}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}


def parse_csv(csv: Obj) -> Csv:
    status = csv.get("status") or {}
    recent_conditions = [*(status.get("conditions") or [])[-_RETRY_CYCLE_LENGTH:], status]
    errors = [
        entry.get("message", "") for entry in recent_conditions if entry.get("reason") == "InstallComponentFailed"
    ]
    is_past_errors = status.get("phase") in ("Installing", "Succeeded", "Replacing", "Deleting")
    requirements = list_unmet_requirements(csv) if status.get("reason") == "RequirementsNotMet" else []
    created = csv["metadata"]["creationTimestamp"]
    history = [*(status.get("conditions") or []), status]
    success_indexes = [index for index, entry in enumerate(history) if entry.get("phase") == "Succeeded"]
    first_unready = history[min(success_indexes[-1] + 1, len(history) - 1)] if success_indexes else {}
    return Csv(
        identity=get_identity(csv),
        bundle=parse_csv_bundle(csv),
        created_at=parse_time(created),
        phase=status.get("phase", ""),
        reason=status.get("reason", ""),
        message=status.get("message", ""),
        unmet_requirements=tuple(map(_describe_requirement, requirements)),
        install_error=errors[-1] if errors and not is_past_errors else "",
        selectors={name: spec.get("selector") or {} for name, spec in list_deployment_specs(csv)},
        is_terminating=is_terminating(csv),
        install_modes=get_install_modes(csv.get("spec") or {}),
        unmet_kinds=frozenset(requirement.get("kind", "") for requirement in requirements),
        has_succeeded=bool(success_indexes),
        unready_since=parse_time(first_unready.get("lastTransitionTime") or created),
        phase_changed_at=parse_time(status.get("lastTransitionTime") or created),
    )


def get_install_modes(spec: Obj) -> frozenset[str]:
    return frozenset(mode["type"] for mode in spec.get("installModes") or [] if mode.get("supported"))


def parse_install_plan(plan: Obj) -> InstallPlan:
    steps = get_nested(plan, "status", "plan", default=[])
    write_times = (entry.get("time", "") for entry in get_managed_fields(plan))
    updated_at = max([plan["metadata"]["creationTimestamp"], *write_times])
    return InstallPlan(
        identity=get_identity(plan),
        created_at=parse_time(plan["metadata"]["creationTimestamp"]),
        generation=get_nested(plan, "spec", "generation", default=0),
        phase=get_nested(plan, "status", "phase", default=""),
        approved=bool(get_nested(plan, "spec", "approved")),
        message=get_condition(plan, "Installed").get("message") or get_nested(plan, "status", "message", default=""),
        bundles=tuple(list_plan_bundles(plan)),
        dependencies=frozenset(step["resolving"] for step in steps if step["resource"]["kind"] == "Subscription"),
        has_failed_install_check=get_condition(plan, "Installed").get("reason") == "InstallCheckFailed",
        updated_at=parse_time(updated_at),
        started_at=parse_time(get_nested(plan, "status", "startTime", default=updated_at)),
    )


def parse_operator_group(group: Obj) -> OperatorGroup:
    spec, annotations = group.get("spec") or {}, get_annotations(group)
    has_selector = any((spec.get("selector") or {}).values()) and not spec.get("targetNamespaces")
    target_namespaces = (
        get_nested(group, "status", "namespaces") if has_selector else spec.get("targetNamespaces") or [""]
    )
    excludes_global_catalogs = annotations.get("olm.operatorframework.io/exclude-global-namespace-resolution") == "true"
    account_condition = get_condition(group, "OperatorGroupServiceAccount")
    account_name = spec.get("serviceAccountName")
    has_account_error = account_name and not get_nested(group, "status", "serviceAccountRef")
    return OperatorGroup(
        ref=Ref.from_object(group),
        creation_timestamp=group["metadata"].get("creationTimestamp", ""),
        target_namespaces=tuple(sorted(target_namespaces)) if target_namespaces else None,
        has_selector=has_selector,
        provided_apis=frozenset(filter(None, annotations.get("olm.providedAPIs", "").split(","))),
        excludes_global_catalogs=excludes_global_catalogs,
        service_account=SERVICE_ACCOUNT.to_ref(account_name, Ref.from_object(group).namespace)
        if account_name
        else None,
        service_account_error=account_condition.get("message", "") if has_account_error else "",
    )


def _describe_requirement(requirement: Obj) -> str:
    # OLM reports a minKubeVersion as a requirement on the CSV itself.
    if requirement.get("kind") == "ClusterServiceVersion":
        return str(requirement.get("message", "")).removeprefix("CSV version requirement not met: ")
    state = "is missing" if requirement.get("status") == "NotPresent" else f"is not ready: {requirement.get('message')}"
    return f"{requirement.get('kind')} {requirement.get('name')} {state}"
