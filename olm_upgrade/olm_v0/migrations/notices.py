"""Informational migrations, which only add a notice to the plan."""

from collections.abc import Callable

from olm_upgrade.core.objects import Obj, list_containers
from olm_upgrade.olm_v0.migrations.base import Migration
from olm_upgrade.olm_v0.planning.plan import Plan

type Notice = str | Callable[[Plan], str | None]


def _describe_metrics_port_change(plan: Plan) -> str | None:
    def get_port(obj: Obj) -> int | None:
        ports = (port for container in list_containers(obj) for port in container.get("ports", []))
        return next((port["containerPort"] for port in ports if port.get("name") == "metrics"), None)

    for change in plan.writes:
        if change.before and change.desired and (old := get_port(change.before)) != (new := get_port(change.desired)):
            return f"metrics move from port {old} to {new}: update scrapers and Services that name the number"
    return None


def _describe_unused_certificate(plan: Plan) -> str | None:
    if any(change.ref.kind == "Certificate" and change.action == "delete" for change in plan.changes):
        return f"cert-manager's Secret {plan.namespace}/olm-cert is no longer used; it stays for you to delete"
    return None


_OPERATORS_RESTART_NOTICE = "every operator will restart once, since OLM changes the variables that it injects"

# Each row: name, boundary release, upgrade notice, downgrade notice.
_NOTICES: list[tuple[str, str, Notice | None, Notice | None]] = [
    ("operators-restart", "0.18.0", _OPERATORS_RESTART_NOTICE, _OPERATORS_RESTART_NOTICE),
    (
        "condition-storage",
        "0.18.3",
        "OperatorConditions are stored as v2 from now on; v1 is still served",
        "OperatorConditions stay stored as v2; the older OLM uses v1",
    ),
    ("metrics-port", "0.19.1", _describe_metrics_port_change, _describe_metrics_port_change),
    (
        "pod-security",
        "0.22.0",
        "Pod Security is now enforced in OLM's namespaces, for your pods there too",
        "Pod Security is no longer enforced in OLM's namespaces",
    ),
    (
        "group-roles",
        "0.26.0",
        "both controllers restart once after labelling what they own. OperatorGroups get new olm.og.* ClusterRoles;"
        " the old GROUP-admin, -edit and -view stay, so move your bindings before you delete any",
        "the olm.og.* ClusterRoles stay, but OLM no longer maintains them",
    ),
    ("csv-finalizer", "0.27.0", "every operator is reinstalled once, and its CSV gains a finalizer", None),
    ("keyed-pod-lists", "0.29.0", "a CSV that repeats a name in a pod's env or volumes is now refused", None),
    (
        "network-policies",
        "0.32.0",
        "OLM's namespace now denies traffic by default, for your pods there too",
        "the NetworkPolicies that OLM made for each CatalogSource stay until that CatalogSource is deleted",
    ),
    ("metrics-port", "0.36.0", _describe_metrics_port_change, _describe_metrics_port_change),
    ("cert-manager", "0.36.0", None, _describe_unused_certificate),
    ("metrics-port", "0.38.0", _describe_metrics_port_change, _describe_metrics_port_change),
    ("cert-manager", "0.38.0", _describe_unused_certificate, None),
]

MIGRATIONS = [
    *(Migration(name, boundary, "up", up) for name, boundary, up, _ in _NOTICES if up),
    *(Migration(name, boundary, "down", down) for name, boundary, _, down in _NOTICES if down),
]
