"""Decide whether an upgrade can be rolled back, and to which bundle."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import get_nested
from olm_upgrade.operators.decisions.csv_replacements import build_csv_replacement
from olm_upgrade.operators.decisions.hints import format_command
from olm_upgrade.operators.decisions.plan_classification import find_failed_plan
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.candidates import Manifests
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator
from olm_upgrade.operators.state.subscription_annotations import CsvReplacement

# A failing version older than this may have run successfully and changed the objects that it manages.
REINSTALL_WINDOW_SECONDS = 3600


@dataclass(frozen=True)
class Rollback:
    operator: Operator
    csv_replacement: CsvReplacement
    failed_description: str  # The failed version, for messages.
    reinstalls: bool  # OLM has deleted the old CSV, so it has to come from the catalog again.
    migrations: tuple[str, ...] = ()  # The CRDs whose objects are migrated before the failed CSV is deleted.


def choose_rollback(
    operator: Operator, state: NamespaceState, replaced_bundles: Mapping[str, Bundle]
) -> Rollback | None:
    """Return the rollback of `operator`, or None if there is no earlier version.

    `replaced_bundles` maps a CSV name to the bundle that it replaced during this run.
    """
    installed, replacement = operator.installed, operator.csv_replacement
    if replacement and replacement.is_rollback:
        return Rollback(operator, replacement, replacement.remove, reinstalls=replacement.install.csv not in state.csvs)
    if replacement:
        channel = state.get_channel(operator)
        previous = channel.bundles.get(replacement.remove) if channel else None
        return _build_rollback(previous, replacement.install, operator, state) if previous else None
    if installed is None:
        return None
    plan = find_failed_plan(operator, state)
    if plan and (offered := plan.get_bundle(operator.package)) and offered.csv != installed.name:
        return _build_rollback(installed.bundle, offered, operator, state)
    if operator.outgoing and installed.phase != "Succeeded":
        return _build_rollback(operator.outgoing.bundle, installed.bundle, operator, state)

    completed = (bundle for plan in state.plans if plan.phase == "Complete" for bundle in plan.bundles)
    previous = replaced_bundles.get(installed.name) or next(
        (bundle for bundle in completed if bundle.csv == installed.bundle.replaces), None
    )
    if previous is None:
        return None
    if state.get_workload(operator).is_stable:
        raise _build_too_late_error(operator, state, f"the upgrade from {previous.label} has finished, and it runs")
    if state.get_age_seconds(installed) > REINSTALL_WINDOW_SECONDS:
        raise _build_too_late_error(
            operator, state, f"it replaced {previous.label} over an hour ago, and may have done work since"
        )
    channel = state.get_channel(operator)
    if not (channel and previous.csv in channel.bundles):
        raise _build_too_late_error(
            operator, state, f"OLM has deleted {previous.csv}, and the catalog does not list it"
        )
    return _build_rollback(previous, installed.bundle, operator, state)


def find_unsafe_rollback_reason(
    rollback: Rollback, old: Manifests, new: Manifests, state: NamespaceState, rollback_packages: Collection[str]
) -> str:
    """Return the reason why `rollback` is unsafe, or "".

    `old` and `new` have the previous and the failed CSV, if they exist, and the live CRDs. `rollback_packages` are all
    the packages that are rolled back together.
    """
    previous, package = rollback.csv_replacement.install, rollback.operator.package
    failed = rollback.operator.bundle
    retained = [
        operator.bundle for operator in state.operators if operator.bundle and operator.package not in rollback_packages
    ]
    for bundle in retained:
        if failed and previous.properties and bundle.requires_bundle(failed) and not bundle.requires_bundle(previous):
            return f"{bundle} needs a newer {package} than {previous.label}"
    for owned in old.list_api_descriptions("customresourcedefinitions", "owned"):
        crd = old.crds.get(owned["name"])
        if crd and not any(
            version["name"] == owned["version"] and version["served"] for version in crd["spec"]["versions"]
        ):
            return f"{owned['name']} no longer serves {owned['version']}, which {previous} needs"
    webhooks = get_nested(old.csv, "spec", "webhookdefinitions", default=[])
    old_conversion_crds = {name for webhook in webhooks for name in webhook.get("conversionCRDs") or []}
    for name, crd in new.crds.items():
        stored_versions, spec = get_nested(crd, "status", "storedVersions", default=[]), crd["spec"]
        known_versions = {
            gvk["version"]
            for gvk in previous.list_property_values("olm.gvk")
            if gvk.get("kind") == spec["names"]["kind"]
        }
        has_webhook = get_nested(spec, "conversion", "strategy") == "Webhook"
        loses_webhook = has_webhook and name not in old_conversion_crds
        if (
            known_versions
            and (unknown_versions := set(stored_versions) - known_versions)
            and (rollback.reinstalls or loses_webhook)
        ):
            return (
                f"objects of {name} may be stored as {', '.join(sorted(unknown_versions))} by now,"
                f" which {previous} cannot read"
            )
    return ""


def _build_rollback(previous: Bundle, failed: Bundle, operator: Operator, state: NamespaceState) -> Rollback:
    replacement = build_csv_replacement(operator, failed.csv, previous, is_rollback=True)
    previous_csv = state.csvs.get(previous.csv)
    return Rollback(
        operator,
        replacement,
        str(failed),
        reinstalls=not previous_csv or previous_csv.is_terminating or previous_csv.phase == "Deleting",
    )


def _build_too_late_error(operator: Operator, state: NamespaceState, reason: str) -> Refused:
    return Refused(
        f"it is too late to roll back {operator.bundle}: {reason}",
        f"Upgrade to a later version instead: {format_command(state, 'versions', operator.package)}",
    )
