"""Format a hint as text: the state of the cluster after the run, then the next step."""

import re
from collections.abc import Iterator

from olm_upgrade.cli.terminal import Line

# Prefixes of the hint lines that report the cluster's state instead of a next step.
_STATE_PREFIXES = (
    "Rolled back:",
    "Not rolled back:",
    "The rollback failed too:",
    "The target is running.",
    "Nothing was",
)
_COMMAND_PREFIXES = ("kubectl ", "olm-upgrade ")


def format_hint(hint: str, indent: str = "") -> Iterator[Line]:
    parts = list(filter(None, re.split(r"\n(?! )", hint)))  # An indented line continues the previous line.
    steps = [part for part in parts if not part.startswith(_STATE_PREFIXES)]
    if steps and steps[0].startswith(_COMMAND_PREFIXES):
        steps.insert(0, "Next step:")  # A command gets its own line, so that it can be copied.
    elif steps and not steps[0].startswith("Did you mean"):
        steps[0] = f"Next step: {steps[0]}"
    for part in (*(part for part in parts if part.startswith(_STATE_PREFIXES)), *steps):
        yield from (Line(indent + line) for line in part.splitlines())
