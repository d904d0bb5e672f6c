"""The undo record: the previous values of a change that is not verified yet, in an annotation on the changed object.

The change and its record are one write, so no interruption can separate them.
"""

from typing import Any

import msgspec

from olm_upgrade.core.objects import Obj, get_annotations, get_nested
from olm_upgrade.manifests.catalog_address import has_alternate_address
from olm_upgrade.operators.state.configs import list_changed_config_keys

UNDO_ANNOTATION = "olm-upgrade/undo"


class FieldUndo(msgspec.Struct, frozen=True):
    """None stands for an absent field."""

    previous: Any
    written: Any


class UndoRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    created: bool = False  # To undo the change, delete the object.
    fields: dict[str, FieldUndo] = {}  # By key in `spec`.
    # By CSV name: the generations of its Deployments before the write. They increase when OLM applies the change.
    generations: dict[str, list[int]] = {}
    csv: str = ""  # The CSV that was installed when a Subscription's channel or catalog was changed.


def read_undo_record(obj: Obj | None) -> UndoRecord | None:
    """Return the record of `obj`, without the fields that another writer has changed since."""
    if obj is None or (text := get_annotations(obj).get(UNDO_ANNOTATION)) is None:
        return None
    try:
        record = msgspec.json.decode(text, type=UndoRecord)
    except msgspec.DecodeError:
        return UndoRecord()
    fields = {key: undo for key, undo in record.fields.items() if _has_value(obj, key, undo.written)}
    return msgspec.structs.replace(record, fields=fields)


def has_pending_field(obj: Obj | None, *keys: str) -> bool:
    """Return True if one of `keys` in the spec of `obj` has a value that is not verified yet."""
    record = read_undo_record(obj)
    return record is not None and not record.fields.keys().isdisjoint(keys)


def encode_undo_record(record: UndoRecord) -> str | None:
    """Return the annotation's value, or None if there is nothing to undo."""
    return msgspec.json.encode(record).decode() if record.created or record.fields else None


def get_spec_value(obj: Obj, key: str) -> Any:
    """Return `spec[key]`, ignoring the temporary address that forces OLM to reconnect to a catalog."""
    return None if key == "address" and has_alternate_address(obj) else get_nested(obj, "spec", key)


def _has_value(obj: Obj, key: str, expected: Any) -> bool:
    live = get_spec_value(obj, key)
    if key == "config":
        return not list_changed_config_keys(live or {}, expected or {})
    return bool((live or None) == (expected or None))
