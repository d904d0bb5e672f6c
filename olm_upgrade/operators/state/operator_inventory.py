"""The inventory of one operator's objects in the cluster, which `uninstall` uses."""

from collections.abc import Mapping
from dataclasses import dataclass

from olm_upgrade.core.objects import Obj
from olm_upgrade.operators.state.crd_ownership import CrdOwnership


@dataclass(frozen=True)
class OperatorInventory:
    csvs: tuple[Obj, ...]
    owned: tuple[Obj, ...]  # Created by OLM for `csvs`, and garbage-collected with them by Kubernetes or OLM.
    orphaned: tuple[Obj, ...]  # Created by OLM for the operator, and never garbage-collected.
    crds: tuple[CrdOwnership, ...]  # Those that its CSVs own, or that have its label or its uninstall record.
    objects: Mapping[str, tuple[Obj, ...]]  # The custom resources by CRD name, only for the operator's own CRDs.
    dependents: tuple[str, ...]  # CSVs in other namespaces that require one of its CRDs.
    operator_object: Obj | None  # OLM's cluster-wide Operator object.
    not_checked: tuple[str, ...]


def format_component_label(package: str, namespace: str) -> str:
    """Return the label key that OLM sets on an operator's objects. Its name part is truncated to 63 characters."""
    return "operators.coreos.com/" + f"{package}.{namespace}"[:63].rstrip("._-")
