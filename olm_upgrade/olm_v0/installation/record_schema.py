"""The stored form of the record. These field names are the wire format, so they never change with the code's."""

from typing import Any, Literal

import msgspec
from packaging.version import Version

from olm_upgrade.core.objects import Ref
from olm_upgrade.olm_v0.installation.record import Record, Run
from olm_upgrade.releases.base import Base, CustomizationOptions, Layout

FORMAT = 2

type StoredObject = dict[str, Any]


class StoredRef(msgspec.Struct):
    group: str
    kind: str
    namespace: str
    name: str
    version: str = "v1"

    @classmethod
    def from_ref(cls, ref: Ref) -> StoredRef:
        return cls(ref.group, ref.kind, ref.namespace, ref.name, ref.version)

    def to_ref(self) -> Ref:
        return Ref(self.group, self.kind, self.namespace, self.name, self.version)


class StoredLayout(msgspec.Struct):
    namespace: str = "olm"
    operators_namespace: str = "operators"
    binding: str = "olm-operator-binding-olm"
    controller_names: dict[str, str] = {}
    container_names: dict[str, str] = {}
    pod_labels: dict[str, dict[str, str]] = {}
    plain_packageserver: bool = False

    @classmethod
    def from_layout(cls, layout: Layout) -> StoredLayout:
        return cls(
            namespace=layout.namespace,
            operators_namespace=layout.operators_namespace,
            binding=layout.binding_name,
            controller_names=layout.controller_names,
            container_names=layout.container_names,
            pod_labels=layout.pod_labels,
            plain_packageserver=layout.plain_packageserver,
        )

    def to_layout(self) -> Layout:
        return Layout(
            namespace=self.namespace,
            operators_namespace=self.operators_namespace,
            binding_name=self.binding,
            controller_names=self.controller_names,
            container_names=self.container_names,
            pod_labels=self.pod_labels,
            plain_packageserver=self.plain_packageserver,
        )


class StoredOptions(msgspec.Struct):
    patches: list[StoredObject] = []
    image_mirrors: dict[str, str] = {}
    default_catalog: bool = True


class StoredBase(msgspec.Struct):
    version: Version | None
    objects: list[StoredObject]
    crds: list[str]
    options: StoredOptions
    restore: list[StoredObject]
    published: list[StoredObject] = []  # Absent in format 1.

    @classmethod
    def from_base(cls, base: Base) -> StoredBase:
        options = StoredOptions(base.options.patches, base.options.image_mirrors, base.options.default_catalog)
        return cls(base.version, base.objects, base.crds, options, base.restore_objects, base.uncustomized_objects)

    def to_base(self) -> Base:
        options = CustomizationOptions(self.options.patches, self.options.image_mirrors, self.options.default_catalog)
        return Base(self.version, self.objects, self.crds, options, self.restore, self.published)


class StoredRun(msgspec.Struct):
    """Also an item of `runs` in the JSON of `history`."""

    action: Literal["install", "upgrade", "downgrade", "repair", "rollback", "uninstall"]
    before: str | None
    target: str | None
    by: str
    started: str
    outcome: Literal["unfinished", "succeeded", "failed"] = "unfinished"
    finished: str | None = None
    message: str = ""
    automatic: bool = False

    @classmethod
    def from_run(cls, run: Run) -> StoredRun:
        result = run.outcome, run.finished, run.message, run.automatic
        return cls(run.action, run.before, run.target, run.by, run.started, *result)

    def to_run(self) -> Run:
        result = self.outcome, self.finished, self.message, self.automatic
        return Run(self.action, self.before, self.target, self.by, self.started, *result)


class StoredRecord(msgspec.Struct):
    format: int
    layout: StoredLayout
    base: StoredBase
    was_fully_installed: bool
    attempts: list[StoredBase]
    was_healthy: bool
    omitted: list[StoredRef]
    adopted: list[StoredObject]
    uninstalled: list[StoredObject]
    deleted_csvs: list[StoredRef]
    previous: StoredBase | None
    history: list[StoredRun]

    @classmethod
    def from_record(cls, record: Record) -> StoredRecord:
        return cls(
            format=FORMAT,
            layout=StoredLayout.from_layout(record.layout),
            base=StoredBase.from_base(record.base),
            was_fully_installed=record.was_fully_installed,
            attempts=list(map(StoredBase.from_base, record.attempts)),
            was_healthy=record.was_healthy,
            omitted=list(map(StoredRef.from_ref, record.omitted)),
            adopted=record.adopted,
            uninstalled=record.uninstalled,
            deleted_csvs=list(map(StoredRef.from_ref, record.deleted_csvs)),
            previous=StoredBase.from_base(record.previous) if record.previous else None,
            history=list(map(StoredRun.from_run, record.history)),
        )

    def to_record(self) -> Record:
        return Record(
            layout=self.layout.to_layout(),
            base=self.base.to_base(),
            was_fully_installed=self.was_fully_installed,
            attempts=[attempt.to_base() for attempt in self.attempts],
            was_healthy=self.was_healthy,
            omitted=[ref.to_ref() for ref in self.omitted],
            adopted=self.adopted,
            uninstalled=self.uninstalled,
            deleted_csvs=[ref.to_ref() for ref in self.deleted_csvs],
            previous=self.previous.to_base() if self.previous else None,
            history=[run.to_run() for run in self.history],
        )


def migrate_from_format_1(document: StoredObject) -> StoredObject:
    was_fully_installed = document["whole"]
    added = {"was_fully_installed": was_fully_installed, "was_healthy": was_fully_installed}
    return document | added | {"adopted": [], "uninstalled": [], "deleted_csvs": []}
