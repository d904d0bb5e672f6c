"""Plan what `operators uninstall` removes."""

from dataclasses import dataclass

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj, Ref, get_labels, get_name, get_nested
from olm_upgrade.manifests.crd_schemas import get_storage_version
from olm_upgrade.manifests.summaries import format_count, format_truncated_list
from olm_upgrade.operators.decisions.hints import format_command, join_names
from olm_upgrade.operators.state.conversion import (
    get_webhook_service,
    has_conversion_webhook,
    list_conversion_crds,
    list_stale_versions,
)
from olm_upgrade.operators.state.crd_ownership import UNINSTALL_ANNOTATION, CrdOwnership, has_uninstall_record
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import InstallPlan
from olm_upgrade.operators.state.operator_inventory import OperatorInventory, format_component_label
from olm_upgrade.operators.state.pins import Pin


@dataclass(frozen=True)
class OperatorRemoval:
    namespace: str
    package: str
    subscriptions: tuple[Obj, ...]
    pins: tuple[Pin, ...]
    plans: tuple[InstallPlan, ...]
    inventory: OperatorInventory
    delete_crds: bool

    @property
    def operator_path(self) -> str:
        return f"{self.namespace}/{self.package}"

    @property
    def label(self) -> str:
        return format_component_label(self.package, self.namespace)

    @property
    def deleted_crds(self) -> list[Obj]:
        """The CRDs to delete. They are deleted before the CSV, the only proof that no other tool has adopted them."""
        can_delete = self.delete_crds and self.inventory.csvs
        return [entry.crd for entry in self.inventory.crds if can_delete and entry.is_exclusive]

    @property
    def _retained_crds(self) -> list[CrdOwnership]:
        """The CRDs that are not deleted and have no external manager."""
        deleted = set(map(get_name, self.deleted_crds))
        return [entry for entry in self.inventory.crds if entry.name not in deleted and not entry.external_manager]

    @property
    def webhook_crds(self) -> list[Obj]:
        """The retained CRDs whose conversion webhook must be removed, or their objects would be unreadable."""
        return [entry.crd for entry in self._retained_crds if entry.uses_operator_webhook]

    @property
    def migrated_crds(self) -> list[Obj]:
        """The CRDs that lose their conversion webhook while objects may be stored in a stale version."""
        return list(filter(list_stale_versions, self.webhook_crds))

    @property
    def recorded_crds(self) -> list[Obj]:
        """The CRDs that need an uninstall record, because their roles or webhook are removed after the CSV."""
        return [entry.crd for entry in self._retained_crds if entry.is_exclusive or entry.uses_operator_webhook]

    @property
    def unlabeled_crds(self) -> list[Obj]:
        """The CRDs from which OLM's component label is removed, since OLM keeps an Operator object for it."""
        return [entry.crd for entry in self._retained_crds if entry.is_claimed or self.label in get_labels(entry.crd)]

    @property
    def previously_recorded_crds(self) -> list[Obj]:
        """The CRDs that have the record of an interrupted uninstall."""
        return [entry.crd for entry in self.inventory.crds if has_uninstall_record(entry.crd, self.operator_path)]

    @property
    def protected_crds(self) -> list[str]:
        """The CRDs with another installation's conversion webhook, which OLM would reset on deleting the CSV."""
        reset_by_olm = {name for csv in self.inventory.csvs for name in list_conversion_crds(csv)}
        return [
            entry.name
            for entry in self.inventory.crds
            if entry.name in reset_by_olm and has_conversion_webhook(entry.crd) and not entry.uses_operator_webhook
        ]

    @property
    def operator_object(self) -> Obj | None:
        """OLM's Operator object, unless OLM would recreate it for the label on an externally managed CRD."""
        external_crds = (entry.crd for entry in self.inventory.crds if entry.external_manager)
        return None if any(self.label in get_labels(crd) for crd in external_crds) else self.inventory.operator_object

    @property
    def steps(self) -> list[str]:
        inventory = self.inventory
        steps = [
            f"rewrite the objects of {get_name(crd)} in {get_storage_version(crd)} while its conversion webhook runs,"
            f" since some may be stored in {join_names(list_stale_versions(crd), 'or')}"
            for crd in self.migrated_crds
        ]
        steps += [f"delete {Ref.from_object(subscription)}" for subscription in self.subscriptions]
        steps += [f"remove the pin {pin}" for pin in self.pins]
        for crd in map(get_name, self.deleted_crds):
            if objects := [Ref.from_object(obj).path for obj in inventory.objects[crd]]:
                steps.append(
                    f"delete {format_count(len(objects), 'object')} of {crd}, while the operator runs:"
                    f" {format_truncated_list(objects)}"
                )
            steps.append(f"delete CustomResourceDefinition {crd}")
        steps += [f"delete InstallPlan {plan.name} ({plan.contents})" for plan in self.plans]
        steps += [
            f"remove {name} from the CSV's conversionCRDs, so that OLM does not reset its conversion webhook"
            for name in self.protected_crds
        ]
        other_objects = (*inventory.csvs, *inventory.owned, *inventory.orphaned, *filter(None, [self.operator_object]))
        steps += [f"delete {Ref.from_object(obj)}" for obj in other_objects]
        steps += [f"take the conversion webhook out of {get_name(crd)}" for crd in self.webhook_crds]
        steps += [f"remove the label {self.label} from {get_name(crd)}" for crd in self.unlabeled_crds]
        return steps + [
            f"remove the annotation {UNINSTALL_ANNOTATION} from {get_name(crd)}"
            for crd in self.previously_recorded_crds
        ]

    @property
    def warnings(self) -> list[str]:
        inventory, deleted = self.inventory, set(map(get_name, self.deleted_crds))
        warnings = [self._describe_retained_crd(entry) for entry in inventory.crds if entry.name not in deleted]
        for crd in self.webhook_crds:
            versions = crd["spec"]["versions"]
            if other_versions := [
                version["name"] for version in versions if version["served"] and not version["storage"]
            ]:
                warnings.append(
                    f"{get_name(crd)} will have no conversion, so use only {get_storage_version(crd)}: reading or"
                    " writing"
                    f" through {join_names(other_versions, 'or')} prunes the fields that differ between the versions"
                )
        if inventory.not_checked:
            warnings.append(f"not checked, missing permission to read them: {', '.join(inventory.not_checked)}")
        return list(filter(None, warnings))

    def _describe_retained_crd(self, entry: CrdOwnership) -> str | None:
        if entry.external_manager:
            return f"{entry.name}, its objects and its roles are not changed: it is managed by {entry.external_manager}"
        if self.delete_crds and not entry.other_csvs:
            return f"{entry.name} is not deleted: no installed CSV of {self.package} owns it"
        if not entry.is_claimed:
            return None
        objects = self.inventory.objects[entry.name]
        finalizer_count = sum(bool(get_nested(obj, "metadata", "finalizers")) for obj in objects)
        finalizer_suffix = (
            f"; {finalizer_count} with a finalizer, which nothing will run any more" if finalizer_count else ""
        )
        return f"{entry.name} stays, with {format_count(len(objects), 'object')}{finalizer_suffix}"


def plan_removal(
    state: NamespaceState, package: str, inventory: OperatorInventory, delete_crds: bool
) -> OperatorRemoval:
    subscriptions = tuple(operator.subscription for operator in state.operators if operator.package == package)
    pins = tuple(pin for pin in state.pins if package in pin.constraints)
    _refuse_if_required(state, package, inventory)
    _refuse_unsafe_webhook_removal(package, inventory)
    if delete_crds:
        _refuse_to_delete_shared_crds(inventory)
    csvs = set(map(get_name, inventory.csvs))

    def should_delete_plan(plan: InstallPlan) -> bool:
        """Return True if `plan` is unfinished and would reinstall the operator, or has only its bundles.

        A Complete plan with other bundles is kept as the history of those operators.
        """
        own_bundles = [bundle for bundle in plan.bundles if bundle.package == package or bundle.csv in csvs]
        return bool(own_bundles) and (plan.phase != "Complete" or len(own_bundles) == len(plan.bundles))

    plans = tuple(filter(should_delete_plan, state.plans))
    if shared_plan := next((plan for plan in plans if plan.is_installing and len(plan.bundles) > 1), None):
        raise Refused(
            f"InstallPlan {shared_plan.name} is installing {shared_plan.contents}", "Uninstall it once that is done."
        )
    return OperatorRemoval(state.name, package, subscriptions, pins, plans, inventory, delete_crds)


def _refuse_if_required(state: NamespaceState, package: str, inventory: OperatorInventory) -> None:
    names = set(map(get_name, inventory.csvs))
    removed = [csv.bundle for csv in state.csvs.values() if csv.name in names]
    retained = [csv.bundle for csv in state.csvs.values() if csv.name not in names]
    dependents = [
        bundle
        for bundle in retained
        if any(
            any(provider.satisfies_requirement(requirement) for provider in removed)
            and not any(provider.satisfies_requirement(requirement) for provider in retained)
            for requirement in bundle.requirements
        )
    ]
    if dependents:
        raise Refused(
            f"{join_names(list(map(str, dependents)))} {'needs' if len(dependents) == 1 else 'need'} {package}",
            f"Uninstall that first: {format_command(state, 'uninstall', dependents[0].package or dependents[0].csv)}",
        )
    if inventory.dependents and inventory.csvs:
        raise Refused(
            f"{join_names(list(inventory.dependents))} would lose an API of {package}", "Uninstall that first."
        )


def _refuse_unsafe_webhook_removal(package: str, inventory: OperatorInventory) -> None:
    conversion_crds = {name for csv in inventory.csvs for name in list_conversion_crds(csv)}
    unreadable = sorted(conversion_crds - {entry.name for entry in inventory.crds})
    if unreadable and kinds.CRD.plural in inventory.not_checked:
        raise Refused(
            f"missing permission to read the CRDs {format_truncated_list(unreadable)}, whose conversion OLM turns"
            " off with the CSV",
            "Run the command as a cluster admin, so that objects stored in an older version can be rewritten first.",
        )
    for entry in inventory.crds:
        if inventory.csvs and entry.external_manager and entry.uses_operator_webhook:
            raise Refused(
                f"{entry.name} is managed by {entry.external_manager}, but its conversion webhook is"
                f" {get_webhook_service(entry.crd)}, which would be removed with {package}",
                "Have that manager set the CRD's spec.conversion to a Service that is not the OLM operator's, then run"
                " the same command again.",
            )


def _refuse_to_delete_shared_crds(inventory: OperatorInventory) -> None:
    if inventory.not_checked:
        raise Refused(
            f"missing permission to read {', '.join(inventory.not_checked)}, so the effect of --delete-crds is unknown",
            "Leave out --delete-crds, or run it as a cluster admin.",
        )
    for entry in inventory.crds:
        if entry.is_claimed and entry.other_csvs and not entry.external_manager:
            raise Refused(f"{join_names(list(entry.other_csvs))} also owns {entry.name}", "Leave out --delete-crds.")
