"""The options and callbacks of a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from olm_upgrade.core.inputs import Target
from olm_upgrade.core.objects import Obj
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.releases.base import CustomizationOptions


@dataclass(frozen=True)
class RunOptions:
    target: Target = field(default_factory=Target)
    customization: CustomizationOptions | None = None  # From a cluster file. Replaces the options in the record.
    # From a cluster file, by namespace and package: the catalog declared for that operator.
    declared_catalogs: Mapping[tuple[str, str], str] = field(default_factory=dict)
    is_applying: bool = True  # False if the plan is only displayed.
    # Called with the checked plan. Raises Refused if, for example, it no longer matches a saved plan.
    verify: Callable[[Plan], None] | None = None
    confirm: Callable[[Plan], bool] | None = None
    on_writes_complete: Callable[[], None] | None = None  # Starts work that runs concurrently with the wait.
    # Called with the target's CRDs and version while the plan is still being built.
    start_crd_dry_run: Callable[[list[Obj], Version], None] | None = None
    wait: bool = True
    wait_for_node: bool = False  # The cluster may still be starting.
    rollback: bool = True
    if_absent: bool = False
    upgrade: bool = True
    delete_crds: bool = False
