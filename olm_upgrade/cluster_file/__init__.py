"""The cluster file, which declares a cluster's desired state. docs/cluster-file.md describes it."""

from olm_upgrade.cluster_file.file_reader import load_cluster_file
from olm_upgrade.cluster_file.file_schema import build_json_schema
from olm_upgrade.cluster_file.file_writer import dump_cluster_file
from olm_upgrade.cluster_file.local_patches import build_local_change_patches
from olm_upgrade.cluster_file.model import ClusterFile, DeclaredOlm

__all__ = [
    "ClusterFile",
    "DeclaredOlm",
    "build_json_schema",
    "build_local_change_patches",
    "dump_cluster_file",
    "load_cluster_file",
]
