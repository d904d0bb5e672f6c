"""Causes that block every operator in a namespace, and state left over from interrupted runs."""

import json
from collections.abc import Iterator

from olm_upgrade.core.objects import Ref, get_nested
from olm_upgrade.olm_v0.installation.readiness import check_catalog
from olm_upgrade.operators.decisions.hints import format_command, join_names
from olm_upgrade.operators.decisions.plan_classification import classify_plan
from olm_upgrade.operators.explaining.causes import Cause, build_broken_cause
from olm_upgrade.operators.explaining.group_causes import find_group_causes
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator, get_install_modes
from olm_upgrade.operators.state.undo import read_undo_record


def list_namespace_causes(state: NamespaceState) -> list[Cause]:
    causes = []
    if outage := state.cluster_context.olm_outage:
        fix = "olm-upgrade apply" if "not installed" in outage else "olm-upgrade status"
        causes.append(
            build_broken_cause("olm-down", "OLM", f"{outage}. Operators keep running, but none can change.", fix)
        )
    if state.operators:
        causes += [*_find_operator_group_causes(state), *_find_unhealthy_catalog_causes(state)]
    causes += [*_find_interrupted_run_causes(state), *_find_pin_causes(state)]
    for plan in state.plans:
        if (classification := classify_plan(plan, state)).state == "empty":
            message = f"InstallPlan {plan.name} is empty: {classification.reason}."
            causes.append(build_broken_cause("empty-plan", "", message, format_command(state, "refresh")))
    return causes


def _find_operator_group_causes(state: NamespaceState) -> Iterator[Cause]:
    if len(state.groups) == 1:
        yield from find_group_causes(state.groups[0], state)
        return
    names = [
        group.ref.name
        for group in sorted(state.groups, key=lambda group: (not group.provided_apis, group.creation_timestamp))
    ]
    if names:
        fix = f"kubectl delete operatorgroup -n {state.name} {' '.join(names[1:])}"
    else:
        channels = filter(None, map(state.get_channel, state.operators))
        supports_own_namespace = all("OwnNamespace" in get_install_modes(channel.head_spec) for channel in channels)
        group = {"apiVersion": "operators.coreos.com/v1", "kind": "OperatorGroup", "metadata": {"name": state.name}}
        spec = {"targetNamespaces": [state.name]} if supports_own_namespace else {}
        fix = f"echo '{json.dumps(group | {'spec': spec})}' | kubectl create -n {state.name} -f -"
    message = f"OLM needs exactly one OperatorGroup in {state.name}, and it has {join_names(names) or 'none'}."
    yield build_broken_cause("operator-group", "one OperatorGroup", message, fix)


def _find_unhealthy_catalog_causes(state: NamespaceState) -> Iterator[Cause]:
    for ref, catalog in state.cluster_context.catalogs.items():
        if (health := check_catalog(ref, catalog)).healthy:
            continue
        message = (
            f"{ref} is {health.detail}. One unhealthy catalog stops every operator here, whether they use it or not."
        )
        if get_nested(catalog, "spec", "image"):
            fixes = [f"kubectl describe pods -n {ref.namespace} -l olm.catalogSource={ref.name}"]
        else:
            fixes = [f"kubectl describe catalogsource -n {ref.namespace} {ref.name}"]
        if ref in state.cluster_context.unused_catalogs:
            fixes.append(f"kubectl delete catalogsource -n {ref.namespace} {ref.name}  # no Subscription uses it")
        yield build_broken_cause("dead-catalog", f"catalog {ref.path}", message, *fixes)


def _find_interrupted_run_causes(state: NamespaceState) -> Iterator[Cause]:
    for operator in state.operators:
        if replacement := operator.csv_replacement:
            message = (
                f"A run that substitutes {replacement.install} for {replacement.remove}"
                " is in progress or was interrupted."
            )
            # If a rollback is refused after its CSV is deleted, the remediation is to reinstall that CSV.
            target = f"{operator.package}={replacement.remove}" if replacement.is_rollback else operator.package
            fixes = [format_command(state, "rollback", operator.package)] if replacement.is_rollback else []
            fixes.append(format_command(state, "approve", target, "--allow-reinstall"))
            yield build_broken_cause("interrupted-approve", "an unfinished run", message, *fixes)
    for obj in (*(operator.subscription for operator in state.operators), *state.cluster_context.catalogs.values()):
        if (record := read_undo_record(obj)) and (record.created or record.fields):
            change = (
                "created it" if record.created else f"changed {join_names([f'spec.{key}' for key in record.fields])}"
            )
            message = (
                f"{Ref.from_object(obj)} is not verified yet: a run that is in progress or was interrupted {change}."
                " Repeat that command to complete or undo the change."
            )
            yield Cause("interrupted-approve", "", message)
    if temporary_pin := state.temporary_pin:
        target_versions = temporary_pin.target_versions or {}
        message = (
            f"An approve of {join_names(list(target_versions))} is running or was interrupted."
            f" Its temporary pin holds {join_names(list(temporary_pin.constraints))}."
        )
        resume_command = format_command(
            state, "approve", *(f"{package}={version}" for package, version in target_versions.items())
        )
        yield Cause(
            "interrupted-approve",
            "",
            message,
            (resume_command, f"{format_command(state, 'refresh')}  # only lifts the pin"),
        )
    elif paused := [
        operator.package
        for operator in state.operators
        if operator.is_paused and operator.bundle and not (operator.csv_replacement or operator.outgoing)
    ]:
        message = f"A run that is in progress or was interrupted has made {join_names(paused)} Manual for its duration."
        fix = f"{format_command(state, 'refresh')}  # or repeat the command that was interrupted"
        yield Cause("interrupted-approve", "", message, (fix,))


def _find_pin_causes(state: NamespaceState) -> Iterator[Cause]:
    for pin in state.pins:
        if not pin.constraints and pin.target_versions is None:
            message = f"The pin {pin.ref.name} cannot be read, which can stop OLM from resolving."
            yield build_broken_cause(
                "broken-pin", "a broken pin", message, f"kubectl delete csv -n {state.name} {pin.ref.name}"
            )
        if pin.target_versions is not None:
            continue
        for package in pin.constraints:
            operator = state.get_operator(package)
            is_uninstalled = operator is None or not (operator.installed or operator.csv_replacement)
            if is_uninstalled or (operator and _is_required_only_by_pin(operator, state)):
                message = (
                    f"The pin on {package} has outlived its operator. It makes OLM install {package} again,"
                    " or fail to resolve."
                )
                yield Cause(
                    "orphaned-pin", "", message, (format_command(state, "unpin", package),), is_broken=is_uninstalled
                )


def _is_required_only_by_pin(operator: Operator, state: NamespaceState) -> bool:
    """Return True if OLM generated the Subscription of `operator` as a dependency, but no operator requires it."""
    if not (operator.generated_by and operator.bundle):
        return False
    return not any(csv.bundle.requires_bundle(operator.bundle) for csv in state.csvs.values())
