"""Detect pods that the release's NetworkPolicies would isolate, and user policies that they would override."""

from collections.abc import Iterable, Iterator

from olm_upgrade.core.kinds import NETWORK_POLICY, POD
from olm_upgrade.core.objects import Obj, Ref, get_labels, index_by_ref, list_deployment_specs, matches_selector
from olm_upgrade.kube.client import Query
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.summaries import format_truncated_list, get_object_pronoun
from olm_upgrade.olm_v0.planning.plan import Change, Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker

_DIRECTIONS = ("Ingress", "Egress")


def _allows_all_traffic(policy: Obj, direction: str) -> bool:
    return direction in policy["spec"]["policyTypes"] and {} in policy["spec"].get(direction.lower(), [])


def _list_applicable_policies(pod: Obj, direction: str, policies: Iterable[Obj]) -> list[Obj]:
    directional_policies = (policy for policy in policies if direction in policy["spec"]["policyTypes"])
    return [
        policy for policy in directional_policies if matches_selector(policy["spec"]["podSelector"], get_labels(pod))
    ]


def _is_unrestricted(pod: Obj, direction: str, policies: Iterable[Obj]) -> bool:
    applicable = _list_applicable_policies(pod, direction, policies)
    return not applicable or any(_allows_all_traffic(policy, direction) for policy in applicable)


def _has_egress(pod: Obj, policies: Iterable[Obj]) -> bool:
    applicable = _list_applicable_policies(pod, "Egress", policies)
    return not applicable or any(policy["spec"].get("egress") for policy in applicable)


def _find_allow_all_policy(policies: dict[Ref, Obj], direction: str) -> Ref | None:
    return next(
        (r for r, p in policies.items() if not p["spec"]["podSelector"] and _allows_all_traffic(p, direction)), None
    )


def _check_namespace(context: CheckContext, namespace: str, changes: list[Change]) -> Iterator[Finding]:
    before = index_by_ref(map(normalize_object, context.client.list_objects(Query(NETWORK_POLICY, namespace))))
    after = {ref: policy for ref, policy in before.items() if ref not in {change.ref for change in changes}}
    after |= index_by_ref(normalize_object(change.desired) for change in changes if change.desired)
    user_policies = {
        ref: policy for ref, policy in before.items() if ref not in {change.ref for change in context.plan.changes}
    }
    user_policies = {
        ref: policy for ref, policy in user_policies.items() if get_labels(policy).get("olm.managed") != "true"
    }

    pods = [
        p
        for p in context.client.list_objects(Query(POD, namespace))
        if context.is_user_pod(p) and not p["spec"].get("hostNetwork")
    ]
    denied_pods = [
        Ref.from_object(pod)
        for pod in pods
        if any(
            _is_unrestricted(pod, d, before.values()) and not _is_unrestricted(pod, d, after.values())
            for d in _DIRECTIONS
        )
    ]
    if denied_pods:
        yield build_blocker(
            f"the NetworkPolicies in {namespace} would isolate {format_truncated_list(denied_pods)}",
            f"Allow the ingress and egress in a NetworkPolicy, or move {get_object_pronoun(denied_pods)} to another"
            " namespace.",
        )

    olm_deployments = [
        d
        for obj in context.plan.final_objects
        if Ref.from_object(obj).namespace == namespace
        for d in list_deployment_specs(obj)
    ]
    if isolated := [name for name, spec in olm_deployments if not _has_egress(spec["template"], after.values())]:
        yield build_blocker(
            f"the NetworkPolicies in {namespace} would isolate {format_truncated_list(isolated)} from the API server",
            "Give those pods a NetworkPolicy that allows their egress, or leave out the one that denies it.",
        )

    overridden: dict[Ref, Ref] = {}
    for direction in _DIRECTIONS:
        if (allow_all_ref := _find_allow_all_policy(after, direction)) and not _find_allow_all_policy(
            before, direction
        ):
            restricting = (
                r
                for r, p in user_policies.items()
                if direction in p["spec"]["policyTypes"] and not _allows_all_traffic(p, direction)
            )
            overridden |= dict.fromkeys(restricting, allow_all_ref)
    if overridden:
        yield build_blocker(
            f"{next(iter(overridden.values())).path} will override your {format_truncated_list(list(overridden))}",
            "Leave it out with a --patch that says `$patch: delete`, or accept it with --skip-check network-policies.",
        )


def _check_network_policies(context: CheckContext) -> Iterator[Finding]:
    changes = [change for change in context.plan.writes if change.ref.kind == NETWORK_POLICY.name]
    existing = {change.ref.name for change in context.plan.changes if change.ref.kind == "Namespace" and change.live}
    for namespace in sorted({change.ref.namespace for change in changes} & existing):
        yield from _check_namespace(
            context, namespace, [change for change in changes if change.ref.namespace == namespace]
        )


CHECK = Check("network-policies", _check_network_policies)
