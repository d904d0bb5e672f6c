"""A reason why an operator is or is not upgrading, with the commands that fix it."""

from dataclasses import dataclass
from typing import Literal

from olm_upgrade.core.objects import Obj

type CauseCode = Literal[
    # Of a namespace.
    "olm-down",
    "operator-group",
    "dead-catalog",
    "interrupted-approve",
    "orphaned-pin",
    "broken-pin",
    "empty-plan",
    # Of an operator that cannot run or upgrade.
    "failed-upgrade",
    "csv-not-ready",
    "blocked-by-neighbour",
    "lost-generating-plan",
    "lost-plan",
    "unadopted-csv",
    "missing-catalog",
    "not-in-catalog",
    "resolution-failed",
    "unpack-failed",
    "unpack-quota",
    "failed-plan",
    "stale-plan",
    "superseded-plan",
    "no-path",
    "not-upgradeable",
    "stale-resolution",
    "stalled-plan",
    "missing-csv",
    "missing-rbac",
    "error-condition",
    # Of an operator that is waiting or idle.
    "unpacking",
    "installing",
    "new-plan",
    "not-resolved",
    "manual-neighbour",
    "awaits-approval",
    "shared-plan",
    "past-starting-csv",
    "held",
    "below-ceiling",
    "pinned",
    "rolled-back",
    "deprecated",
    "up-to-date",
]


@dataclass(frozen=True)
class Cause:
    code: CauseCode
    brief: str  # For a table cell. Empty if the operator is not waiting on this.
    message: str
    fixes: tuple[str, ...] = ()
    is_broken: bool = False  # The state is unintended, and persists without intervention.

    def to_dict(self) -> Obj:
        return {"code": self.code, "message": self.message, "fixes": list(self.fixes), "broken": self.is_broken}


def build_broken_cause(code: CauseCode, brief: str, message: str, *fixes: str) -> Cause:
    return Cause(code, brief, message, fixes, is_broken=True)
