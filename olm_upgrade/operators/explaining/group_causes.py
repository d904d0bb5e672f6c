"""Problems with a namespace's only OperatorGroup. OLM executes no InstallPlan while one of them lasts."""

from collections.abc import Iterator

from olm_upgrade.core.timestamps import parse_time
from olm_upgrade.operators.decisions.resolution import RESOLUTION_TIMEOUT_SECONDS
from olm_upgrade.operators.explaining.causes import Cause, build_broken_cause
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import RECONCILE_ANNOTATION, OperatorGroup


def find_group_causes(group: OperatorGroup, state: NamespaceState) -> Iterator[Cause]:
    group_arguments = f"operatorgroup -n {state.name} {group.ref.name}"
    # OLM does not watch a ServiceAccount that it has not labeled, so the group needs a write to be reconciled.
    annotate_command = f"kubectl annotate {group_arguments} {RECONCILE_ANNOTATION}"
    reconcile_command = f"{annotate_command}=true --overwrite && {annotate_command}-"
    account_name = group.service_account.name if group.service_account else ""
    if group.service_account in state.cluster_context.missing_service_accounts:
        message = (
            f"{group.ref} installs operators as ServiceAccount {account_name}, which does not exist."
            " Create it, and bind it to a role that permits creating the objects in the operators' bundles."
        )
        create_command = f"kubectl create serviceaccount -n {state.name} {account_name}"
        yield build_broken_cause(
            "operator-group", f"ServiceAccount {account_name}", message, f"{create_command} && {reconcile_command}"
        )
    elif group.service_account_error:
        message = f"{group.ref} was last reconciled with an error: {group.service_account_error}."
        yield build_broken_cause("operator-group", f"ServiceAccount {account_name}", message, reconcile_command)
    elif (
        group.target_namespaces is None
        and (state.now - parse_time(group.creation_timestamp)).total_seconds() > RESOLUTION_TIMEOUT_SECONDS
    ):
        message = f"The selector of {group.ref} matches no namespace. Label a namespace, or change spec.selector."
        yield build_broken_cause(
            "operator-group", "a target namespace", message, f"kubectl get {group_arguments} -o yaml"
        )
