"""Version-specific upgrade steps that manifests cannot express. docs/checks-and-migrations.md shows how to add one."""

from packaging.version import Version

from olm_upgrade.olm_v0.migrations import csv_finalizer, double_dash_flags, notices
from olm_upgrade.olm_v0.migrations.base import Migration
from olm_upgrade.olm_v0.planning.plan import MigrationStep, Plan
from olm_upgrade.releases.base import Base

ALL: list[Migration] = [*notices.MIGRATIONS, *double_dash_flags.MIGRATIONS, *csv_finalizer.MIGRATIONS]


def list_crossed_migrations(bases: list[Base], target: Version) -> list[Migration]:
    """Return the migrations between any of `bases` and `target`, in the order their boundaries are crossed.

    After an interrupted run, the cluster may be at any of the versions in `bases`.
    """
    start_versions = [base.version for base in bases if base.version]
    applicable = [
        migration for migration in ALL if any(migration.is_crossed(start, target) for start in start_versions)
    ]
    ordered = sorted(applicable, key=lambda migration: Version(migration.boundary))
    return [m for m in reversed(ordered) if m.direction == "down"] + [m for m in ordered if m.direction == "up"]


def describe_migrations(plan: Plan) -> list[MigrationStep]:
    steps = []
    for migration in list_crossed_migrations(plan.baseline.bases, plan.version):
        if text := migration.notice if isinstance(migration.notice, str) else migration.notice(plan):
            steps.append(MigrationStep(migration.name, text, migration.writes))
    return list(dict.fromkeys(steps))
