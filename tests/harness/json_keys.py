"""Compare JSON output with the keys that a released version printed for the same command and cluster."""

import json

from harness.releases import ROOT

RELEASED_KEYS_PATH = ROOT / "tests" / "stored" / "json-keys.json"


def list_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, f"{prefix}[]")}
    items = value.items() if isinstance(value, dict) else ()
    return {path for key, child in items for path in (f"{prefix}.{key}", *list_key_paths(child, f"{prefix}.{key}"))}


def assert_released_keys(name, output):
    assert set(json.loads(RELEASED_KEYS_PATH.read_text())[name]) - list_key_paths(output) == set(), name
