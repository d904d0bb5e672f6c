"""Writes that can be undone after a failure or a kill. Each ends in `commit_change` or `undo_change`."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from olm_upgrade.core.objects import Obj, Ref, get_annotations, get_nested
from olm_upgrade.kube.api_errors import NotFound
from olm_upgrade.kube.client import Client
from olm_upgrade.operators.state.undo import (
    UNDO_ANNOTATION,
    FieldUndo,
    UndoRecord,
    encode_undo_record,
    get_spec_value,
    read_undo_record,
)


def create_undoably(client: Client, obj: Obj, dry_run: bool = False) -> Obj:
    annotations = get_annotations(obj) | {UNDO_ANNOTATION: encode_undo_record(UndoRecord(created=True))}
    return client.create(obj | {"metadata": obj["metadata"] | {"annotations": annotations}}, dry_run)


def update_undoably(
    client: Client,
    live: Obj,
    spec: Obj,
    *,
    generations: Mapping[str, Sequence[int]] | None = None,
    csv: str = "",
    extra_patch: Obj | None = None,
    dry_run: bool = False,
) -> Obj:
    """Replace the fields of `live` that `spec` names. `extra_patch` is part of the same write, and is not recorded.

    A field that is still unverified keeps its recorded previous value, which is the last one known to work.
    """
    record = read_undo_record(live) or UndoRecord()
    fields = dict(record.fields)
    for key, value in spec.items():
        fields[key] = FieldUndo(fields[key].previous if key in fields else get_spec_value(live, key), value)
    record = replace(record, fields=fields, csv=record.csv or csv)
    if generations is not None:
        record = replace(record, generations={name: list(values) for name, values in generations.items()})
    return _write_spec(client, live, spec, record, extra_patch or {}, dry_run)


def commit_change(client: Client, live: Obj, keys: Collection[str] | None = None) -> None:
    """Remove `keys` from the record of `live`, or the whole record if `keys` is None."""
    if record := read_undo_record(live):
        with suppress(NotFound):
            _write_spec(client, live, {}, _exclude_keys(record, keys), {})


def undo_change(client: Client, live: Obj, keys: Collection[str] | None = None) -> None:
    """Restore the previous values of `keys`. If `keys` is None, restore all, or delete an object that was created."""
    if (record := read_undo_record(live)) is None:
        return
    if record.created and keys is None:
        client.delete(live)
        return
    spec = {key: undo.previous for key, undo in record.fields.items() if keys is None or key in keys}
    _write_spec(client, live, spec, _exclude_keys(record, keys), {})


def _exclude_keys(record: UndoRecord, keys: Collection[str] | None) -> UndoRecord:
    if keys is None:
        return UndoRecord()
    return replace(record, fields={key: undo for key, undo in record.fields.items() if key not in keys})


def _write_spec(
    client: Client, live: Obj, spec: Obj, record: UndoRecord, extra_patch: Obj, dry_run: bool = False
) -> Obj:
    annotations = get_annotations(extra_patch) | {UNDO_ANNOTATION: encode_undo_record(record)}
    spec_patch = {key: _build_merge_patch(get_nested(live, "spec", key), value) for key, value in spec.items()}
    spec_patch |= extra_patch.get("spec", {})
    patch = {"metadata": {"annotations": annotations}} | ({"spec": spec_patch} if spec_patch else {})
    return client.patch(Ref.from_object(live), patch, dry_run=dry_run)


def _build_merge_patch(live: Any, desired: Any) -> Any:
    """Return the JSON merge patch that turns `live` into `desired`."""
    if not (isinstance(live, dict) and isinstance(desired, dict)):
        return desired
    return dict.fromkeys(live) | {key: _build_merge_patch(live.get(key), child) for key, child in desired.items()}
