"""Validate a record before use, since it may have been edited manually."""

from dataclasses import replace

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.object_schemas import find_object_error
from olm_upgrade.olm_v0.customization.patch_entries import require_stored_patch
from olm_upgrade.olm_v0.installation.record import Record


def validate_record(record: Record, origin: str) -> Record:
    """Return `record` without the invalid objects of its attempts, or raise Refused. Its field types must be valid."""
    completed_bases = [record.base, *filter(None, [record.previous])]
    objects = [
        obj for base in completed_bases for obj in (*base.objects, *base.restore_objects, *base.uncustomized_objects)
    ]
    for obj in (*objects, *record.adopted, *record.uninstalled):
        if error := find_object_error(obj):
            raise Refused(f"{origin}: in one of its objects, {error}")
    for base in (*completed_bases, *record.attempts):
        if base.version is None and (base is not record.base or base.objects):
            raise Refused(f"{origin}: one of its releases has no version")
        for patch in base.options.patches:
            require_stored_patch(patch, origin)
    names = [name for base in (*completed_bases, *record.attempts) for name in base.crds]
    names += [ref.name for ref in (*record.omitted, *record.deleted_csvs)]
    if not all([*names, record.layout.namespace, record.layout.operators_namespace, record.layout.binding_name]):
        raise Refused(f"{origin}: one of its names is empty")
    if record.attempts and not record.history:
        raise Refused(f"{origin}: it has an unfinished run, but no history")
    # An attempt can contain an object that the server rejected, so no live object ever came from it.
    attempts = [
        replace(attempt, objects=[obj for obj in attempt.objects if not find_object_error(obj)])
        for attempt in record.attempts
    ]
    return replace(record, attempts=attempts)
