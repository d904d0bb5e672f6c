"""Format a plan as text."""

from collections.abc import Iterator

from olm_upgrade.cli.hint_view import format_hint
from olm_upgrade.cli.terminal import Line
from olm_upgrade.core.objects import Ref
from olm_upgrade.manifests.fields import format_path
from olm_upgrade.manifests.summaries import format_count
from olm_upgrade.olm_v0.installation.detection import CONTROLLERS
from olm_upgrade.olm_v0.installation.omissions import OPTIONAL_KINDS
from olm_upgrade.olm_v0.planning.plan import Change, Cluster, Finding, Plan
from olm_upgrade.olm_v0.planning.reconcile_probes import RECONCILER_BY_KIND
from olm_upgrade.releases.catalog import CRD_NAMES
from olm_upgrade.releases.versions import format_tag

ACTION_SYMBOLS = {"create": "+", "update": "~", "delete": "-", "leave": "=", "unchanged": "="}
_COLORS = {"create": "green", "update": "yellow", "delete": "red"}
_SEVERITY_STYLES = {"blocker": ("x", "red"), "warning": ("!", "yellow"), "note": ("i", None)}
_MAX_PHRASES = 7
_MAX_UNGROUPED_REPAIRS = 3  # More objects than this with the same repair are grouped under one heading.
_NAME_WIDTH = 49
_DEFERRED_FOOTNOTE = (
    "* Not tried on the server yet, since it needs a CRD or namespace that this plan creates or changes."
)


def format_cluster_suffix(cluster: Cluster) -> str:
    return f"on {cluster.context} (Kubernetes {cluster.kubernetes.removeprefix('v')})"


def format_plan_title(plan: Plan) -> str:
    if plan.operation == "uninstall":
        return (
            f"Uninstall OLM{f' {format_tag(plan.installed)}' if plan.installed else ''}"
            f" {format_cluster_suffix(plan.cluster)}"
        )
    installed = format_tag(plan.installed) if plan.installed else "of unknown version" if plan.present else ""
    target = format_tag(plan.version)
    heading = (
        f"Install OLM {target}"
        if not installed
        else f"OLM {target}"
        if installed == target
        else f"OLM {installed} -> {target}"
    )
    return f"{heading} {format_cluster_suffix(plan.cluster)}" + (
        "" if plan.namespace == "olm" else f", in {plan.namespace}"
    )


def format_plan_totals(plan: Plan) -> str:
    if not plan.has_changes:
        unchanged_summary = f"{plan.count_changes('unchanged')} objects are as they should be"
        if plan.health_error:
            return f"{unchanged_summary}, but OLM is unhealthy ({plan.health_error}); apply waits for it to recover"
        if plan.may_write:
            return f"{unchanged_summary}; apply only brings its record up to date"
        return f"Nothing to change: {unchanged_summary}"
    counts = (
        f"{plan.count_changes('create')} to create, {plan.count_changes('update')} to change,"
        f" {plan.count_changes('delete')} to delete"
    )
    return f"{counts}, {plan.count_changes('unchanged') + plan.count_changes('leave')} unchanged"


def format_plan(plan: Plan, with_fields: bool = False) -> Iterator[Line]:
    yield Line(format_plan_title(plan))
    visible_changes = [change for change in plan.changes if _is_change_visible(plan, change)]
    footnote = [Line(_DEFERRED_FOOTNOTE)] if any(change.deferred for change in visible_changes) else []
    sections = (
        [line for finding in plan.blockers for line in _format_finding(finding)],
        [*(line for change in visible_changes for line in _format_change(plan, change, with_fields)), *footnote],
        [*_format_repairs(plan), *_format_probe_objects(plan)],
        [Line(f"> {step.name}: {step.description}", "cyan") for step in plan.migrations],
        [line for finding in plan.findings if finding not in plan.blockers for line in _format_finding(finding)],
        list(_format_uninstall_totals(plan))
        if plan.operation == "uninstall"
        else [*_format_rollback_plan(plan), Line(format_plan_totals(plan))],
    )
    for section in filter(None, sections):
        yield from (Line(), *section)


def _is_change_visible(plan: Plan, change: Change) -> bool:
    if change.action == "leave" and change.live is None and change.ref.kind not in OPTIONAL_KINDS:
        return change.ref not in plan.baseline.omitted  # A single finding lists all omitted objects.
    return bool(change.action != "unchanged" or change.kept or change.conflicts)


def _format_change(plan: Plan, change: Change, with_fields: bool) -> Iterator[Line]:
    name = _format_ref(change.ref) + (" *" if change.deferred else "")
    if change.ref in plan.operators:
        name = f"Operator {change.ref.path}"
    phrases = change.summary
    if len(phrases) > _MAX_PHRASES and not with_fields:
        phrases = [*phrases[: _MAX_PHRASES - 1], f"{len(phrases) - _MAX_PHRASES + 1} more"]
    yield Line(
        f"{ACTION_SYMBOLS[change.action]} {name:{_NAME_WIDTH}}  {', '.join(phrases)}".rstrip(),
        _COLORS.get(change.action),
    )
    if change.kept:
        label = "remembered for the next install" if plan.operation == "uninstall" else "kept"
        yield Line(f"    {label}: {', '.join(change.kept)}")
    for conflict in change.conflicts:
        yield Line(f"    conflict{f' ({plan.on_conflict})' if plan.on_conflict else ''}: {conflict.field}", "red")
        for side in ("base", "live", "target"):
            value = getattr(conflict, side)
            yield Line(f"      {side + ':':8}{'(not set)' if value is None else value}")
    for field in change.list_field_changes() if with_fields else ():
        yield Line(f"    {format_path(field.path)}")
        for symbol, value, color in (("-", field.before, "red"), ("+", field.after, "green")):
            if value is not None:
                yield Line(f"      {symbol} {value}", color)


def _format_ref(ref: Ref) -> str:
    return str(ref).removesuffix(".operators.coreos.com") if ref.name in CRD_NAMES else str(ref)


def _format_repairs(plan: Plan) -> Iterator[Line]:
    repair_groups: dict[tuple[bool, str], list[Ref]] = {}
    for repair in plan.repairs:
        repair_groups.setdefault((repair.is_certain, repair.description), []).append(repair.ref)
    for (is_certain, description), refs in repair_groups.items():
        symbol, color = ("~", "yellow") if is_certain else ("?", None)
        text = description if is_certain or " if " in description else f"if needed, {description}"
        if len(refs) <= _MAX_UNGROUPED_REPAIRS:
            yield from (Line(f"{symbol} {ref!s:{_NAME_WIDTH}}  {text}", color) for ref in refs)
        else:
            yield Line(f"{symbol} {format_count(len(refs), refs[0].kind):{_NAME_WIDTH}}  {text}:", color)
            yield from (Line(f"    {ref.path}") for ref in refs)


def _format_probe_objects(plan: Plan) -> Iterator[Line]:
    for probe_object in plan.probe_objects:
        controller = CONTROLLERS[RECONCILER_BY_KIND[probe_object["kind"]]]
        yield Line(
            f"? {Ref.from_object(probe_object)!s:{_NAME_WIDTH}}  created and deleted again, to test {controller}"
        )


def _format_rollback_plan(plan: Plan) -> Iterator[Line]:
    rollback_plan = plan.rollback_plan
    if plan.refused:
        return
    if rollback_plan.target_version:
        yield Line(f"If this fails, OLM is rolled back to {format_tag(rollback_plan.target_version)} as it was.")
        written_refs = {change.ref for change in plan.writes}
        if unlisted_refs := [str(ref) for ref in rollback_plan.refs if ref not in written_refs]:
            yield Line(f"    That would also undo what the earlier run did to: {', '.join(unlisted_refs)}")
    elif rollback_plan.disabled_reason and plan.has_changes:
        yield Line(
            f"If this fails, it is not rolled back: {rollback_plan.disabled_reason}.",
            "yellow" if plan.present else None,
        )


def _format_uninstall_totals(plan: Plan) -> Iterator[Line]:
    operators = format_count(len(plan.operators), "operator")
    if plan.deletes_crds:
        stored_objects = f"{operators}, whatever else is" if plan.operators else "whatever is"
        yield Line(f"This removes {stored_objects} stored in OLM's CRDs, and olm-upgrade's record.")
        yield Line("CRDs and custom resources that belong to operators stay.")
    else:
        running_notice = f" {operators} will keep running." if plan.operators else ""
        yield Line(f"The CRDs, namespaces and catalogs stay.{running_notice}")


def _format_finding(finding: Finding) -> Iterator[Line]:
    symbol, color = _SEVERITY_STYLES[finding.severity]
    yield Line(f"{symbol} {finding.check}{': ' if finding.check else ''}{finding.message}", color)
    yield from format_hint(finding.hint, "    ")
