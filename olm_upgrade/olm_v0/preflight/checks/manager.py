"""Detect other tools that manage OLM's objects and would revert the run's changes."""

from collections import defaultdict
from collections.abc import Iterator

from olm_upgrade.core.objects import Obj, Ref, get_labels
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.installation.managers import OWNER_REFERENCE, Manager, find_managers
from olm_upgrade.olm_v0.planning.plan import WRITE_ACTIONS, Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext


def _check_managers(context: CheckContext) -> Iterator[Finding]:
    if context.plan.operation == "uninstall":
        # Check only the release's objects: a recreated operator has no effect after OLM is removed.
        changes = [change for change in context.plan.writes if change.before or change.is_crd]
        hint = "Remove OLM through it, or first hand OLM over, since it would bring OLM back."
    else:
        # Another tool often manages a Namespace; that matters only if the plan modifies it.
        changes = [c for c in context.plan.changes if c.action in WRITE_ACTIONS or c.ref.kind != "Namespace"]
        hint = "Upgrade through it, or hand OLM over."
    objects = [change.live for change in changes if change.live]
    markers_by_manager: dict[Manager, list[tuple[Obj, str]]] = defaultdict(list)
    for obj in objects:
        for manager, marker in find_managers(obj):
            markers_by_manager[manager].append((obj, marker))
    for manager, markers in markers_by_manager.items():
        refs = sorted({Ref.from_object(obj) for obj, _ in markers}, key=lambda ref: (ref.kind != "Deployment", ref))
        steps = [f"{hint} {manager.detach_instructions}"]
        if commands := list(_build_marker_removal_commands(markers)):
            steps += ["Then remove the remaining labels and annotations:", *commands]
        yield context.build_apply_blocker(f"{manager.name} manages {format_truncated_list(refs)}", "\n".join(steps))


def _build_marker_removal_commands(markers: list[tuple[Obj, str]]) -> Iterator[str]:
    grouped: dict[tuple[str, str, str], list[Ref]] = defaultdict(list)
    for obj, marker in markers:
        if marker != OWNER_REFERENCE:
            verb = "label" if marker in get_labels(obj) else "annotate"
            grouped[verb, marker, Ref.from_object(obj).namespace].append(Ref.from_object(obj))
    for (verb, marker, namespace), refs in grouped.items():
        scope = f" -n {namespace}" if namespace else ""
        yield f"kubectl {verb}{scope} {' '.join(map(_format_kubectl_resource, refs))} {marker}-"


def _format_kubectl_resource(ref: Ref) -> str:
    return f"{ref.kind.lower()}.{ref.group}".rstrip(".") + f"/{ref.name}"


CHECK = Check("manager", _check_managers, runs_on_uninstall=True)
