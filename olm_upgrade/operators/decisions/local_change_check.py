"""The `local-changes` check, and the `spec.config` that it prints. Values that may be credentials are redacted."""

import json
import shlex
import textwrap
from collections.abc import Iterator
from typing import Any

from olm_upgrade.core.documents import dump_documents
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.core.redaction import MASK, mask_value
from olm_upgrade.manifests.fields import format_field_value, format_path
from olm_upgrade.manifests.summaries import describe_field, format_truncated_list
from olm_upgrade.operators.decisions.blockers import Blocker, NotChecked
from olm_upgrade.operators.decisions.local_changes import (
    LIST_KEYS,
    ConfigValue,
    LostEdit,
    extend_config,
    find_lost_edits,
)
from olm_upgrade.operators.state.candidates import Candidate
from olm_upgrade.operators.state.olm_resources import Operator

_SUBSCRIPTIONS = "subscriptions.operators.coreos.com"
_CSVS = "clusterserviceversions.operators.coreos.com"
_MAX_VALUE_LENGTH = 60


def check_local_changes(candidate: Candidate, operator: Operator) -> Iterator[Blocker | NotChecked]:
    for ref, keys in candidate.overwritten_keys.items():
        yield Blocker(
            "local-changes",
            f"{candidate.bundle} would discard edits to {ref}: {format_truncated_list(keys)}",
            f"Save them with `kubectl get {ref.kind.lower()} -n {ref.namespace} {ref.name} -o yaml`, add --skip-check"
            " local-changes, and make them again after the upgrade.",
        )
    yield from _check_csv_edits(candidate, operator)


def _check_csv_edits(candidate: Candidate, operator: Operator) -> Iterator[Blocker | NotChecked]:
    history, live_csv = candidate.csv_history, candidate.before.csv
    if history is None or candidate.after is None:
        return
    csv, editors = Ref.from_object(live_csv), ", ".join(history.editors)
    if history.original is None:
        subject = f"which edits {editors} made to {csv.name}" if editors else f"whether {csv.name} was edited"
        yield NotChecked(f"{subject}, since {history.unreadable_reason}")
        if not editors:
            return
    edits = find_lost_edits(history.original, live_csv, candidate.after.csv, candidate.config)
    summary = f"{candidate.bundle} would discard {'edits' if history.original else 'possible edits'} to {csv}"
    if preservable := [edit for edit in edits if edit.config_value]:
        hint = _format_config_hint(operator, csv, [edit.config_value for edit in edits if edit.config_value])
        yield Blocker("local-changes", f"{summary}: {_describe_edits(preservable)}", hint)
    if unpreservable := [edit for edit in edits if not edit.config_value]:
        yield Blocker(
            "local-changes",
            f"{summary} that a Subscription's config cannot express: {_describe_edits(unpreservable)}",
            "To discard the edits that no config can express, add --skip-check local-changes.",
        )


def _describe_edits(edits: list[LostEdit]) -> str:
    return ", ".join(dict.fromkeys(map(_describe_edit, edits)))


def _describe_edit(edit: LostEdit) -> str:
    """Name the field with its owner, and show both values if they are short scalars."""
    name = describe_field("ClusterServiceVersion", edit.path)
    if edit.path[0] != "deployments":
        name = format_path(edit.path[:2])
    elif len(edit.path) == 2:
        name = f"Deployment {name}"
    elif "containers" in edit.path[:-2]:
        name += f" of container {edit.path[edit.path.index('containers') + 1]}"
    values = (edit.live_value, edit.target_value)
    live, target = (format_field_value("ClusterServiceVersion", edit.path, value) or "unset" for value in values)
    is_opaque = any(len(text) > _MAX_VALUE_LENGTH or MASK in text or text[0] in "[{" for text in (live, target))
    return name if is_opaque else f"{name} ({live} -> {target})"


def _format_config_hint(operator: Operator, csv: Ref, values: list[ConfigValue]) -> str:
    masked = mask_value(("spec", "config"), extend_config({}, values))
    snippet = textwrap.indent(dump_documents([{"config": masked}], explicit_start=False).rstrip(), "  ")
    placeholder_note = f", with the CSV's values in place of {MASK}" if MASK in snippet else ""
    return (
        "Move the edits to the Subscription's config, which applies to all of the operator's containers."
        f" In a cluster file, add this to the entry of {operator.package}{placeholder_note}:\n{snippet}\n"
        f"Without a cluster file, run:\n{_format_patch_command(operator, csv, values)}"
    )


def _format_patch_command(operator: Operator, csv: Ref, values: list[ConfigValue]) -> str:
    """A merge patch replaces a list, so it repeats the config's current items. The shell fetches redacted values."""
    subscription = operator.ref
    substitutions: list[str] = []

    def render_value(field: str, value: Obj, index: int | None = None) -> Any:
        wrapped = value if index is None else [value]
        if mask_value(("spec", "config", field), wrapped) == wrapped:
            return value
        if source := next((item for item in values if (item.field, item.value) == (field, value)), None):
            resource, ref, json_path = _CSVS, csv, source.json_path
        else:
            resource, ref, json_path = _SUBSCRIPTIONS, subscription, f".spec.config.{field}[{index}]"
        output = shlex.quote(f"jsonpath={{{json_path}}}")
        substitutions.append(f'"$(kubectl get {resource} -n {ref.namespace} {ref.name} -o {output})"')
        return f"\0{len(substitutions) - 1}"

    extended_config = extend_config(operator.config, values)
    config = {
        field: [render_value(field, item, index) for index, item in enumerate(extended_config[field])]
        if field in LIST_KEYS
        else render_value(field, value)
        for field, value in {item.field: item.value for item in values}.items()
    }
    patch = shlex.quote(json.dumps({"spec": {"config": config}}))
    for index, substitution in enumerate(substitutions):
        patch = patch.replace(json.dumps(f"\0{index}"), f"'{substitution}'")
    return f"kubectl patch {_SUBSCRIPTIONS} -n {subscription.namespace} {subscription.name} --type=merge -p {patch}"
