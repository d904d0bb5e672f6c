"""Report the target's known defects. A defect is a blocker only if it prevents OLM from working on this cluster."""

from collections.abc import Callable, Iterator

from olm_upgrade.core.kinds import ENDPOINT_SLICE, NODE
from olm_upgrade.core.objects import Ref, get_labels, get_nested, matches_selector
from olm_upgrade.kube.client import Query
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker, build_warning
from olm_upgrade.releases import catalog
from olm_upgrade.releases.versions import format_tag


def _describe_blocked_api_port(context: CheckContext) -> str:
    endpoints = context.client.get(ENDPOINT_SLICE.to_ref("kubernetes", "default"))
    port = next((entry["port"] for entry in get_nested(endpoints, "ports", default=[])), None)
    policies = [
        policy["spec"]
        for policy in context.plan.final_objects
        if policy["kind"] == "NetworkPolicy"
        and Ref.from_object(policy).namespace == context.plan.namespace
        and "Egress" in policy["spec"].get("policyTypes", [])
        and matches_selector(
            policy["spec"].get("podSelector", {}),
            context.plan.layout.pod_labels.get("olm-operator", {"app": "olm-operator"}),
        )
    ]
    rules = [rule for policy in policies for rule in policy.get("egress", [])]
    is_open = any(not rule.get("ports") or port in (entry.get("port") for entry in rule["ports"]) for rule in rules)
    return f"this cluster's is {port}" if port and policies and not is_open else ""


def _describe_arm_only_nodes(context: CheckContext) -> str:
    nodes = context.client.list_objects(Query(NODE, metadata_only=True))
    return "all nodes here are" if {get_labels(node).get("kubernetes.io/arch") for node in nodes} == {"arm64"} else ""


def _describe_missing_cert_manager(context: CheckContext) -> str:
    is_required = any(obj["kind"] == "Certificate" for obj in context.plan.final_objects)
    return "this cluster lacks it" if is_required and not context.client.list_resources("cert-manager.io/v1") else ""


_FATAL_DEFECT_DETECTORS: dict[catalog.DefectName, Callable[[CheckContext], str]] = {
    "api-port": _describe_blocked_api_port,
    "arm64": _describe_arm_only_nodes,
    "cert-manager": _describe_missing_cert_manager,
    "no-cp": lambda _: "so no operator could be installed",
    "wrong-image": lambda _: "no cluster can run it",
}


def _check_known_defects(context: CheckContext) -> Iterator[Finding]:
    version = context.plan.version
    for defect in catalog.list_defects(version):
        message, hint = (
            f"{format_tag(version)} {defect.description}",
            f"Choose {format_tag(catalog.find_next_defect_free_version(version))}, which has no known defect.",
        )
        fatal_reason = (
            context.plan.has_changes
            and defect.name in _FATAL_DEFECT_DETECTORS
            and _FATAL_DEFECT_DETECTORS[defect.name](context)
        )
        yield build_blocker(f"{message}, and {fatal_reason}", hint) if fatal_reason else build_warning(message, hint)


CHECK = Check("known-bad", _check_known_defects)
