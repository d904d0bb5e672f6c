"""From v0.21.0, catalog-operator parses `-debug` as five short flags and exits. Older releases accept both forms."""

import re

from olm_upgrade.core.objects import Obj, list_containers
from olm_upgrade.olm_v0.installation.detection import get_binary_name
from olm_upgrade.olm_v0.migrations.base import Migration


def _add_second_dash(obj: Obj) -> None:
    for container in list_containers(obj):
        if get_binary_name(container) == "catalog":
            for arguments in (container["command"], container.get("args", [])):
                arguments[:] = [re.sub(r"^-(?=[A-Za-z][\w-])", "--", argument) for argument in arguments]


MIGRATIONS = [
    Migration(
        "double-dash-flags", "0.21.0", "up", "catalog-operator's flags gain a second dash, yours too", _add_second_dash
    )
]
