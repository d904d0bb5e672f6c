"""Find the edits to ConfigMaps and Secrets that a bundle would discard. OLM replaces these objects whole."""

import base64

from olm_upgrade.core.objects import Obj, get_managed_fields, get_nested

_DATA_FIELDS = ("data", "binaryData")


def list_overwritten_keys(live: Obj, manifest: Obj) -> list[str]:
    """Return the keys of `live` that kubectl wrote and that `manifest` changes or drops.

    Other field managers are ignored, because an operator may maintain such an object itself.
    """
    edited_keys = {
        key.removeprefix("f:")
        for entry in get_managed_fields(live)
        if entry.get("manager", "").startswith("kubectl")
        for field in (*_DATA_FIELDS, "stringData")
        for key in get_nested(entry, "fieldsV1", f"f:{field}", default={})
    }
    target_data = _read_data(manifest)
    return sorted(
        key for key, value in _read_data(live).items() if key in edited_keys and target_data.get(key) != value
    )


def _read_data(obj: Obj) -> dict[str, str]:
    """Return the values as the API server stores them."""
    data = {key: value for field in _DATA_FIELDS for key, value in (obj.get(field) or {}).items()}
    string_data = obj.get("stringData") or {}
    return data | {key: base64.b64encode(str(value).encode()).decode() for key, value in string_data.items()}
