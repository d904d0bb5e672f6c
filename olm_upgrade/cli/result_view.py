"""Format results and the status as text."""

from collections.abc import Iterator

from olm_upgrade.cli.hint_view import format_hint
from olm_upgrade.cli.plan_view import format_cluster_suffix
from olm_upgrade.cli.terminal import Line
from olm_upgrade.manifests.summaries import format_truncated_list, get_subject_pronoun
from olm_upgrade.olm_v0.installation.readiness import Component
from olm_upgrade.olm_v0.workflows.result import Result, UninstallResult
from olm_upgrade.olm_v0.workflows.status import Status


def format_result(result: Result) -> Iterator[Line]:
    olm, cluster_suffix = f"OLM {result.version or 'of unknown version'}", format_cluster_suffix(result.cluster)
    if result.plan is None:
        yield Line(f"{olm} is already installed {cluster_suffix}; left as it is")
    elif not result.changed:
        yield Line(
            f"Nothing to change: {olm} is {'running' if result.ready else 'installed'} {cluster_suffix}", "green"
        )
    else:
        yield Line(
            f"{olm} is running {cluster_suffix}"
            if result.ready
            else f"{olm} is applied {cluster_suffix}; not waited for",
            "green",
        )
    for catalog in result.catalogs:
        if catalog.healthy:
            yield Line(f"{catalog.ref}: {catalog.detail}")
        else:
            yield Line(f"! {catalog.ref} is not serving yet ({catalog.detail})", "yellow")
            yield from format_hint(
                f"Wait for it with `olm-upgrade status --wait --catalog {catalog.ref.path}`.", "    "
            )
    for ref in result.spared:
        yield Line(f"! {ref} is no longer part of OLM, but was left, since it was changed during the run", "yellow")
    for ref, reason in result.broken_operators.items():
        yield Line(f"! Operator {ref.path} was healthy before and is now {reason}", "yellow")
        yield from format_hint(f"Run `olm-upgrade operators explain -n {ref.namespace}`.", "    ")


def format_state(status: Status) -> str:
    return "partly installed" if status.is_unfinished_install else status.state


def _format_notes(status: Status) -> Iterator[Line]:
    for note in status.notes:
        message, _, hint = note.partition(". ")
        yield from (Line(f"! {message}", "yellow"), *format_hint(hint, "    "))


def format_status(status: Status) -> Iterator[Line]:
    if status.state == "absent":
        yield Line(f"OLM is absent {format_cluster_suffix(status.cluster)}")
        yield from _format_notes(status) if status.notes else format_hint("Install it with `olm-upgrade apply`.")
        return
    olm = f"OLM {status.version or 'of unknown version'} in {status.namespace}"
    color = "green" if status.state == "healthy" else "red"
    yield Line(f"{olm} is {format_state(status)} {format_cluster_suffix(status.cluster)}", color)
    if status.managers:
        yield Line(f"It is managed by {' and '.join(status.managers)}.")
    for diagnosis in status.diagnoses:
        yield from (Line(f"x {diagnosis}", "red"), *format_hint(diagnosis.hint, "    "))
    yield from _format_notes(status)
    yield Line()
    yield from (_format_component(component, "x", "red") for component in status.components)
    yield from (_format_component(catalog, "!", "yellow") for catalog in status.catalogs)
    is_explained = status.diagnoses or status.notes
    if status.state == "unhealthy" and status.version and not is_explained:
        yield from (Line(), *format_hint(f"See what `apply` would repair, with `olm-upgrade plan {status.version}`."))
    elif newer_version := status.upgrade_available:
        yield from (Line(), Line(f"An upgrade to {newer_version} is available."))
        if status.state == "healthy":  # Otherwise the diagnosis above has the next step.
            yield from format_hint(f"See what it changes, with `olm-upgrade plan {newer_version}`.")
    elif status.version and not is_explained:
        yield from (Line(), Line("No newer release is known to be good."))


def format_uninstall_result(result: UninstallResult) -> Iterator[Line]:
    cluster_suffix = format_cluster_suffix(result.cluster)
    yield Line(
        f"OLM is uninstalled {cluster_suffix}" if result.changed else f"Nothing to uninstall {cluster_suffix}", "green"
    )
    for name, contents in result.kept_namespaces.items():
        reason = (
            f"since it holds {format_truncated_list([description for _, description in contents])}"
            if contents
            else "as planned"
        )
        yield Line(f"Namespace {name} stays, {reason}")
    kept_refs = [
        change.ref for change in result.plan.changes if change.action == "leave" and change.ref.kind != "Namespace"
    ]
    if kept_refs and result.changed:
        yield Line(f"Left, since {get_subject_pronoun(kept_refs)} may be yours: {format_truncated_list(kept_refs, 20)}")


def _format_component(component: Component, symbol: str, color: str) -> Line:
    text = f"{component.ref!s:49}  {component.detail}"
    return Line(f"  {text}") if component.healthy else Line(f"{symbol} {text}", color)
