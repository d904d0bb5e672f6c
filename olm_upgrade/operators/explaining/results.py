"""The result, or the preview, of a command that changes a namespace's operators."""

from collections.abc import Callable
from dataclasses import dataclass, field

from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.core.objects import Obj
from olm_upgrade.operators.decisions.reviews import Review
from olm_upgrade.operators.explaining.reports import OperatorRow


@dataclass(frozen=True)
class NamespaceResult:
    """The steps and outcome of a command in one namespace. Also the preview that the user confirms."""

    context: str
    namespace: str
    steps: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)
    changed: bool = False
    rolled_back: list[str] = field(default_factory=list)  # Packages.
    operators: list[OperatorRow] = field(default_factory=list)  # The state after the command.

    def to_dict(self) -> Obj:
        return {
            "context": self.context,
            "namespace": self.namespace,
            "steps": self.steps,
            "warnings": self.warnings,
            "upgrades": [review.to_dict() for review in self.reviews],
            "changed": self.changed,
            "rolledBack": self.rolled_back,
            "operators": [row.to_dict() for row in self.operators],
        }


type ConfirmSteps = Callable[[NamespaceResult], bool]


class UpgradeError(OlmUpgradeError):
    """An operator did not reach its target version. `result` lists the steps and the rolled-back packages."""

    def __init__(self, message: str, hint: str, result: NamespaceResult) -> None:
        super().__init__(message, hint)
        self.result = result


class UpgradeRefused(UpgradeError, Refused):
    """The preflight refused a version, and no operator has changed."""
