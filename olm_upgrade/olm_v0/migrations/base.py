"""A migration: a notice or adjustment for crossing one release boundary in one direction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

from olm_upgrade.core.objects import Obj
from olm_upgrade.olm_v0.planning.plan import Plan


@dataclass(frozen=True)
class Migration:
    name: str
    boundary: str  # The first release with the new behavior.
    direction: Literal["up", "down"]
    notice: str | Callable[[Plan], str | None]  # The text in the plan. A callable returns None to omit it.
    adjust: Callable[[Obj], None] | None = None  # Edits each merged object before it is written.
    writes: bool = False  # True if the migration adds repairs to the plan.

    def is_crossed(self, start: Version, target: Version) -> bool:
        older, newer = (start, target) if self.direction == "up" else (target, start)
        return older < Version(self.boundary) <= newer
