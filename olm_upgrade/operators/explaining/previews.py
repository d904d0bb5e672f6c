"""Format the planned steps, the reviews and the progress of a run as text."""

from collections.abc import Iterator, Sequence

from olm_upgrade.manifests.summaries import format_count
from olm_upgrade.operators.decisions.comparison import BundleChange
from olm_upgrade.operators.decisions.hints import join_names
from olm_upgrade.operators.decisions.reviews import Review
from olm_upgrade.operators.decisions.rollbacks import Rollback
from olm_upgrade.operators.decisions.steps import (
    Approve,
    BeginCsvReplacement,
    RecordCsv,
    RecreateDeployment,
    Resolve,
    Step,
    TargetBundles,
    WaitForPlan,
)
from olm_upgrade.operators.decisions.version_constraints import find_upgrade_within_pin
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_MAX_SUMMARY_LINES = 4  # Lines for each topic, not counting dangerous changes.
RESTORE_ACCOUNT_ADDITIONS_STEP = "restore what you added to a ServiceAccount, if OLM overwrites it"


def describe_approval(
    step: Step, state: NamespaceState, target_bundles: TargetBundles, reviews: Sequence[Review]
) -> list[str]:
    upgrades = [
        (operator, target_bundles[operator.package])
        for operator in state.operators
        if operator.package in target_bundles and not operator.has_installed_bundle(target_bundles[operator.package])
    ]
    steps = [describe_upgrade(operator.bundle, target_bundle) for operator, target_bundle in upgrades]
    dependencies = step.dependencies if isinstance(step, Approve | Resolve) else ()
    steps += [
        describe_dependency(bundle, [review.bundle for review in reviews] or list(target_bundles.values()))
        for bundle in dependencies
    ]
    if upgrades and state.is_automatic:
        steps.append(
            f"for the moment, make {join_names(list(target_bundles))} Manual, so that each step can be checked"
        )
    steps += _describe_step(step, state)

    changing_packages = {*target_bundles, *(bundle.package for bundle in dependencies)}
    if upgrades and (bundles_to_pin := list_bundles_to_pin(state, changing_packages)):
        steps.append(
            f"for the moment, hold {join_names(list(map(str, bundles_to_pin)))} with a pin,"
            " wherever OLM's plan would move more"
        )
    reviewed = {review.bundle.csv for review in reviews}
    if unreviewed_packages := [
        target_bundle.package for _, target_bundle in upgrades if target_bundle.csv not in reviewed
    ]:
        steps.append(
            f"check each further step of {join_names(unreviewed_packages)} when OLM offers it,"
            " and stop at one that cannot run"
        )
    steps += [
        describe_possible_reinstall(operator.failed_csv, target_bundle)
        for operator, target_bundle in upgrades
        if operator.failed_csv not in ("", target_bundle.csv) and not isinstance(step, BeginCsvReplacement)
    ]
    if state.temporary_pin and not upgrades:
        steps.append("lift the temporary pin")
    paused = [
        operator.package for operator in state.operators if operator.is_paused and operator.package in target_bundles
    ]
    if paused and not upgrades:
        steps.append(f"make {join_names(paused)} Automatic again, as before an interrupted run")
    return steps


def list_bundles_to_pin(state: NamespaceState, upgrading_packages: set[str]) -> list[Bundle]:
    """Return the installed bundles outside `upgrading_packages` for which OLM may offer an upgrade."""

    def can_upgrade(operator: Operator) -> bool:
        is_pinned = state.get_persistent_pin(operator.package) and not find_upgrade_within_pin(operator, state)
        is_offered = any(plan.get_bundle(operator.package) for plan in state.pending_plans)
        return is_offered or not (is_pinned or state.is_at_head(operator))

    return [
        operator.bundle
        for operator in state.operators
        if operator.bundle and operator.package not in upgrading_packages and can_upgrade(operator)
    ]


def describe_upgrade(installed: Bundle | None, target_bundle: Bundle) -> str:
    return (
        f"move {target_bundle.package} from {installed.label} to {target_bundle.label}"
        if installed
        else f"install {target_bundle}"
    )


def describe_dependency(bundle: Bundle, planned_bundles: Sequence[Bundle]) -> str:
    dependents = [planned.package for planned in planned_bundles if planned.requires_bundle(bundle)]
    if not dependents:
        return f"also install {bundle}, which OLM's plan includes"
    return f"also install {bundle}, which {join_names(dependents)} {'needs' if len(dependents) == 1 else 'need'}"


def describe_possible_reinstall(failed_csv: str, target: Bundle) -> str:
    return (
        f"unless an upgrade skips {failed_csv}, which cannot run,"
        f" install {target} as a new installation (needs --allow-reinstall)"
    )


def describe_conversion_migration(crd_name: str) -> str:
    return f"first rewrite the objects of {crd_name} in its storage version, while its conversion webhook still runs"


def describe_csv_replacement(step: BeginCsvReplacement) -> str:
    return (
        f"remove the CSV {step.csv_replacement.remove} and install {step.csv_replacement.install} as a new"
        f" installation, since {step.reason}."
        " Its CRDs and objects stay, but it stops working for a moment, and no version in between gets to run"
    )


def describe_rollback(rollback: Rollback) -> str:
    method = "install it again from the catalog" if rollback.reinstalls else "revive its CSV"
    return f"put {rollback.csv_replacement.install} back: remove {rollback.failed_description}, and {method}"


def describe_unreached_targets(state: NamespaceState, target_bundles: TargetBundles) -> str:
    return "".join(
        f"\n{operator.package} stopped at {operator.bundle.label}, short of {target_bundle.label}"
        for operator in state.operators
        if (target_bundle := target_bundles.get(operator.package))
        and operator.bundle
        and not operator.has_installed_bundle(target_bundle)
    )


def format_review_title(review: Review) -> str:
    bundle = review.bundle
    return f"{bundle.package} {review.installed.label} -> {bundle.label}" if review.installed else f"{bundle} (new)"


def format_review_lines(review: Review, show_all: bool) -> Iterator[tuple[str, str]]:
    """Yield (sign, text) for each line of `review`. Unless `show_all`, truncate each topic's safe changes.

    The signs are: + added, - removed, ~ changed, ! warning, x blocker, i information.
    """
    by_topic: dict[str, list[BundleChange]] = {}
    for change in review.changes:
        by_topic.setdefault(change.topic, []).append(change)
    for topic, changes in by_topic.items():
        safe_changes = [change for change in changes if not change.dangers]
        omitted_changes = (
            [] if show_all or len(safe_changes) <= _MAX_SUMMARY_LINES + 1 else safe_changes[_MAX_SUMMARY_LINES:]
        )
        for change in changes:
            if change.dangers:
                prefix = "gains " if topic == "rights" else ""
                yield "!", f"{topic}: {prefix}{change.text} [{', '.join(change.dangers)}]"
            elif change not in omitted_changes:
                yield _SIGNS[change.action], f"{topic}: {change.text}"
        if omitted_changes:
            yield "i", f"{topic}: {format_count(len(omitted_changes), 'more change')}, which `operators diff` lists"
    yield from (("!", notice) for notice in review.deprecations)
    yield from (("!", f"not checked: {subject}") for subject in review.not_checked)
    if not (review.changes or review.not_checked):
        yield "i", "nothing changes but the version"
    for blocker in review.blockers:
        yield "x", f"{blocker.check}: {blocker.message}\n{blocker.remediation}"


def _describe_step(step: Step, state: NamespaceState) -> list[str]:
    match step:
        case Approve(plan):
            superseded = [
                pending_plan
                for pending_plan in state.pending_plans
                if pending_plan != plan and any(pending_plan.contains_csv(bundle.csv) for bundle in plan.bundles)
            ]
            return [
                f"approve InstallPlan {plan.name} ({plan.contents})",
                *(
                    f"have OLM replace InstallPlan {superseded_plan.name}, which that supersedes"
                    for superseded_plan in superseded
                ),
            ]
        case Resolve():
            deletion_prefix = "delete the pending plans and " if step.plans else ""
            unpin_steps = [
                f"lift the pin {pin}, and set another if the channel goes further" for pin in step.removed_pins
            ]
            return unpin_steps or [f"{deletion_prefix}approve OLM's fresh plan, since {step.reason}"]
        case WaitForPlan(packages):
            return [
                f"ask OLM to resolve {state.name} again, and approve what it offers for {join_names(list(packages))}"
            ]
        case BeginCsvReplacement():
            return [describe_csv_replacement(step)]
        case RecordCsv(operator, csv) if not operator.csv_replacement:
            return [f"tell {operator.ref} that {csv} is its CSV, which OLM has lost track of"]
        case RecreateDeployment(deployment):
            return [f"delete Deployment {deployment['metadata']['name']}, so that OLM makes it with its new selector"]
    return [
        f"finish putting {operator.csv_replacement.install} in the place of {operator.csv_replacement.remove}"
        for operator in state.operators
        if operator.csv_replacement
    ]
