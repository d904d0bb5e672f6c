"""Format the commands that errors and explanations suggest."""

import json
import shlex

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Operator


def format_command(state: NamespaceState, *arguments: object) -> str:
    return f"olm-upgrade operators {shlex.join(map(str, arguments))} -n {state.name}"


def format_reinstall_hint(state: NamespaceState, target_bundle: Bundle, is_declarative: bool) -> str:
    """After a declarative run, the channel that has `target_bundle` may be undone, so `approve` cannot reach it."""
    action = (
        "run the same command again with --allow-reinstall"
        if is_declarative
        else format_command(state, "approve", target_bundle.package, "--to", target_bundle.label, "--allow-reinstall")
    )
    return f"To skip the version that failed, without the operator's own migrations in it: {action}"


def format_patch_command(operator: Operator, patch: Obj) -> str:
    target = f"subscriptions.operators.coreos.com -n {operator.ref.namespace} {operator.ref.name}"
    subresource = " --subresource=status" if "status" in patch else ""
    return f"kubectl patch {target}{subresource} --type=merge -p {shlex.quote(json.dumps(patch))}"


def join_names(names: list[str], conjunction: str = "and") -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else "".join(names)


def require_operator(state: NamespaceState, package: str) -> Operator:
    if operator := state.get_operator(package):
        return operator
    subscribed_packages = ", ".join(operator.package for operator in state.operators) or "none"
    raise Refused(
        f"{state.name} has no Subscription to the package {package}",
        f"It has: {subscribed_packages}. Choose the namespace with -n.",
    )
