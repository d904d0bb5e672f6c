"""The Python API for cluster files, on which `plan -f`, `apply -f` and `export` are built."""

from collections.abc import Callable

from olm_upgrade.cluster_file import file_reconciler
from olm_upgrade.cluster_file.file_exporter import Export, export_cluster
from olm_upgrade.cluster_file.file_reader import load_cluster_file
from olm_upgrade.cluster_file.file_reconciler import FilePlan, FileResult
from olm_upgrade.core.inputs import Connection, FilePath, Target
from olm_upgrade.kube.session import connect
from olm_upgrade.olm_v0.workflows.run_options import RunOptions
from olm_upgrade.releases.source import open_source

_DEFAULT_TARGET = Target()
_CURRENT_CONTEXT = Connection()


def plan_file(
    path: FilePath,
    connection: Connection = _CURRENT_CONTEXT,
    *,
    decisions: Target = _DEFAULT_TARGET,
    wait: bool = True,
    rollback: bool = True,
    if_absent: bool = False,
) -> FilePlan:
    """Return the plan that `apply_file` would execute. `decisions` supplies settings that the file does not have."""
    file = load_cluster_file(path)
    options = RunOptions(target=decisions, is_applying=False, wait=wait, rollback=rollback, if_absent=if_absent)
    with connect(connection) as session:
        return file_reconciler.build_file_plan(session, file, options)[0]


def apply_file(
    path: FilePath,
    connection: Connection = _CURRENT_CONTEXT,
    *,
    decisions: Target = _DEFAULT_TARGET,
    confirm: Callable[[FilePlan], bool] | None = None,
    wait: bool = True,
    rollback: bool = True,
    if_absent: bool = False,
) -> FileResult:
    """Reconcile the cluster with the file at `path`. `confirm`, if set, is called once, before the first write."""
    file = load_cluster_file(path)
    options = RunOptions(target=decisions, wait=wait, wait_for_node=wait, rollback=rollback, if_absent=if_absent)
    with connect(connection, wait_for_cluster=True) as session:
        return file_reconciler.reconcile_cluster_file(session, file, options, confirm)


def export(connection: Connection = _CURRENT_CONTEXT, *, decisions: Target = _DEFAULT_TARGET) -> Export:
    """Export a cluster file. `source` and `from_version` of `decisions` are used if there is no record."""
    with connect(connection) as session:
        return export_cluster(session.client, open_source(decisions.source, session.client.deadline), decisions)
