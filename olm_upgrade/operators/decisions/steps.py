"""The steps of an operator upgrade. `choose_next_step` returns one at a time, and `actions` executes it."""

from collections.abc import Mapping
from dataclasses import dataclass

from olm_upgrade.core.objects import Obj
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.olm_resources import Csv, InstallPlan, Operator
from olm_upgrade.operators.state.pins import Pin
from olm_upgrade.operators.state.subscription_annotations import CsvReplacement

type TargetBundles = Mapping[str, Bundle]  # By package.


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class Stop:
    reason: str
    hint: str = ""


@dataclass(frozen=True)
class Wait:
    reason: str
    timeout: float | None = None  # In seconds. None: until the run's deadline.
    hint: str = ""
    is_resolver_error: bool = False  # The wait ends once OLM has repeated the error.


@dataclass(frozen=True)
class WaitForPlan:
    packages: tuple[str, ...]


@dataclass(frozen=True)
class Approve:
    plan: InstallPlan
    dependencies: tuple[Bundle, ...] = ()


@dataclass(frozen=True)
class Resolve:
    """Set the temporary `pin` and delete the pending `plans`, so that OLM creates a plan that satisfies the pin."""

    reason: str
    pin: Pin | None = None
    plans: tuple[InstallPlan, ...] = ()
    removed_pins: tuple[Pin, ...] = ()  # Persistent pins that exclude a target; replaced when the run ends.
    dependencies: tuple[Bundle, ...] = ()


@dataclass(frozen=True)
class RecreateDeployment:
    """Recreate a Deployment whose selector changes. The selector is immutable, so OLM would retry forever."""

    deployment: Obj


@dataclass(frozen=True)
class BeginCsvReplacement:
    operator: Operator
    csv_replacement: CsvReplacement
    reason: str
    skips_version: bool = False  # It is a reinstall, which needs --allow-reinstall.


@dataclass(frozen=True)
class DeletePlan:
    plan: InstallPlan


@dataclass(frozen=True)
class DeleteCsv:
    csv: Csv


@dataclass(frozen=True)
class ReactivateCsv:
    """Move `csv` out of the Replacing phase, which OLM never does."""

    csv: Csv


@dataclass(frozen=True)
class SetStartingCsv:
    operator: Operator
    csv: str


@dataclass(frozen=True)
class RecordCsv:
    """Set the CSV in the Subscription's status, or clear it if `csv` is None."""

    operator: Operator
    csv: str | None


@dataclass(frozen=True)
class FinishCsvReplacement:
    operator: Operator
    csv_replacement: CsvReplacement


CsvReplacementStep = DeletePlan | DeleteCsv | ReactivateCsv | SetStartingCsv | RecordCsv | FinishCsvReplacement
WriteStep = Approve | Resolve | RecreateDeployment | BeginCsvReplacement | CsvReplacementStep
type Step = Done | Stop | Wait | WaitForPlan | WriteStep
