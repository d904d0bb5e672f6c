"""The record: the applied release, which is the base of the next merge, and the state needed to roll it back.

It is written before a run's first change and completed after its last. docs/formats.md describes it.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

from olm_upgrade.core.kinds import CSV
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.olm_v0.planning.plan import Operation, Plan
from olm_upgrade.olm_v0.planning.removal import collect_edited_objects
from olm_upgrade.olm_v0.planning.rollback_state import (
    collect_adopted_objects,
    list_objects_to_restore,
    with_later_options,
)
from olm_upgrade.releases.base import Base, Layout

HISTORY_LENGTH = 30


@dataclass(frozen=True)
class Run:
    action: Operation
    before: str | None
    target: str | None
    by: str
    started: str
    outcome: Literal["unfinished", "succeeded", "failed"] = "unfinished"
    finished: str | None = None
    message: str = ""
    automatic: bool = False  # True for a rollback that a failure triggered.


@dataclass(frozen=True)
class Record:
    layout: Layout
    base: Base
    was_fully_installed: bool = False
    attempts: list[Base] = field(default_factory=list)  # The last is the target of the unfinished run.
    was_healthy: bool = False  # Before the first of the attempts.
    omitted: list[Ref] = field(default_factory=list)
    adopted: list[Obj] = field(default_factory=list)
    uninstalled: list[Obj] = field(default_factory=list)
    deleted_csvs: list[Ref] = field(default_factory=list)  # By an unfinished uninstall; cleanup is pending.
    previous: Base | None = None
    history: list[Run] = field(default_factory=list)
    resource_version: str | None = field(default=None, compare=False)

    @property
    def bases(self) -> list[Base]:
        return [self.base, *self.attempts]

    @property
    def last_run(self) -> Run | None:
        return self.history[-1] if self.history else None

    def with_run_started(self, run: Run, plan: Plan) -> Record:
        base, *attempts = plan.baseline.bases
        record = replace(
            self,
            layout=plan.layout,
            omitted=sorted(plan.baseline.omitted),
            history=[*self.history, run][-HISTORY_LENGTH:],
        )
        if plan.operation == "uninstall":
            csvs = {change.ref for change in plan.writes if change.ref.kind == CSV.name}
            return replace(
                record,
                base=base,
                attempts=attempts,
                was_fully_installed=False,
                adopted=list(plan.baseline.adopted.values()),
                uninstalled=list(collect_edited_objects(plan).values()),
                deleted_csvs=sorted({*self.deleted_csvs, *csvs}),
                previous=None,
            )
        if not plan.unfinished and plan.operation != "rollback":
            base = replace(base, restore_objects=list_objects_to_restore(plan))
        return replace(
            record,
            base=base,
            attempts=[*(attempt for attempt in attempts if attempt != plan.target), plan.target],
            was_fully_installed=plan.baseline.was_fully_installed,
            was_healthy=self.was_healthy if plan.unfinished else not plan.health_error,
            adopted=list(collect_adopted_objects(plan).values()),
            uninstalled=list(plan.baseline.uninstalled.values()),
            deleted_csvs=[],
            previous=self.previous if base.version == self.base.version else None,
        )

    def with_run_completed(self, finish_time: str) -> Record:
        record = replace(
            self.with_run_outcome("succeeded", finish_time), base=self.bases[-1], attempts=[], deleted_csvs=[]
        )
        if self.history[-1].action == "uninstall":
            return record
        target = self.attempts[-1]
        return replace(
            record,
            base=replace(target, restore_objects=[]),
            was_fully_installed=True,
            adopted=[obj for obj in self.adopted if Ref.from_object(obj) in target.by_ref],
            uninstalled=[],
            previous=self._get_rollback_base(target),
        )

    def with_run_outcome(self, outcome: Literal["succeeded", "failed"], finish_time: str, message: str = "") -> Record:
        run = replace(self.history[-1], outcome=outcome, finished=finish_time, message=message[:500])
        return replace(self, history=[*self.history[:-1], run])

    def _get_rollback_base(self, target: Base) -> Base | None:
        """Return the base that `rollback` restores after `target`. Only a version change selects another release."""
        if target.version == self.base.version:
            return self.previous and with_later_options(self.previous, self.base.options, target.options)
        if self.history[-1].action in ("install", "rollback") or not self.base.objects:
            return None
        return self.base
