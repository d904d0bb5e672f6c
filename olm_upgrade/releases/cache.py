"""The user's cache directory, and the cache of parsed CRDs. Parsing them takes a quarter of a plan's time."""

import gzip
import hashlib
import json
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

lazy from platformdirs import user_cache_path

from olm_upgrade.about import __version__
from olm_upgrade.core.objects import Obj


def get_cache_directory() -> Path:

    return Path(os.environ.get("OLM_UPGRADE_CACHE") or user_cache_path("olm-upgrade"))


def parse_with_cache(data: bytes, parse: Callable[[], list[Obj]]) -> list[Obj]:
    """Return the result of `parse`, cached by the SHA-256 of `data`. Gzip's checksum detects a corrupt entry."""
    entry = get_cache_directory() / f"parsed-{__version__}" / f"{hashlib.sha256(data).hexdigest()}.json.gz"
    with suppress(OSError, EOFError, ValueError, zlib.error):
        return list(json.loads(gzip.decompress(entry.read_bytes())))
    objects = parse()
    with suppress(OSError):  # The cache directory may be read-only.
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        entry.write_bytes(gzip.compress(json.dumps(objects).encode(), compresslevel=1))
    return objects
