"""The SHA256SUMS file that the cache and `mirror` write beside a release, in `sha256sum`'s format."""

import hashlib
import re

from olm_upgrade.core.errors import Refused

CHECKSUMS_FILE = "SHA256SUMS"


def format_checksums(files: dict[str, bytes]) -> bytes:
    return "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items()).encode()


def verify_checksums(files: dict[str, bytes], origin: str) -> dict[str, bytes]:
    """Return `files` without SHA256SUMS. If that is present, raise Refused for a file that does not match it."""
    manifests = {name: data for name, data in files.items() if name != CHECKSUMS_FILE}
    if CHECKSUMS_FILE in files:
        lines = re.findall(r"([0-9a-f]{64}) [ *](\S+)", files[CHECKSUMS_FILE].decode(errors="replace"))
        for name, data in manifests.items():
            if (hashlib.sha256(data).hexdigest(), name) not in lines:
                raise Refused(
                    f"{origin}/{name} does not match its checksum in {CHECKSUMS_FILE}",
                    "Mirror the release again, since it was damaged or edited. Use --patch for changes of your own.",
                )
    return manifests
