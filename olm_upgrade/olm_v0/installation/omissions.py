"""Distinguish the objects of a release that the admin omitted from those that an interrupted install never created."""

from collections.abc import Collection
from dataclasses import dataclass

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.installation.controller_rbac import get_service_account, has_olm_role
from olm_upgrade.olm_v0.installation.detection import CONTROLLERS, get_program
from olm_upgrade.olm_v0.installation.installation_state import InstallationState
from olm_upgrade.releases.base import Base

# Admins delete these from installs of every kind. Any other object missing from a recorded install is drift.
OPTIONAL_KINDS = (kinds.CATALOG_SOURCE.name, kinds.NETWORK_POLICY.name)


@dataclass(frozen=True)
class Omissions:
    was_fully_installed: bool
    refs: frozenset[Ref]
    conflicting: frozenset[Ref]  # The subset of `refs` that is omitted even with `restore_missing`.


def find_omissions(
    client: Client, state: InstallationState, bases: list[Base], target: Base, live: Collection[Ref], finishing: bool
) -> Omissions:
    """Return the omitted objects. With `finishing`, an ambiguous install is treated as interrupted."""
    record = state.current_record
    released = bases[0].by_ref
    if not released:
        # With the installed release unknown, these kinds may be new in the target rather than missing.
        released = {ref: obj for ref, obj in target.by_ref.items() if ref.kind not in ("NetworkPolicy", "OLMConfig")}
    # An object that only some bases have may have been pruned, or never created, by an interrupted run.
    missing = [ref for ref in released if ref not in live and all(ref in base.by_ref for base in bases[1:])]
    if record:
        was_fully_installed = record.was_fully_installed and state.is_present
        omitted = {ref for ref in record.omitted if ref not in live}
        if was_fully_installed:
            omitted |= {ref for ref in missing if ref.kind in OPTIONAL_KINDS}
    else:
        was_fully_installed = state.is_present and not _was_interrupted(list(released), missing, finishing)
        omitted = set(missing) - _find_dependencies(client, state, released, missing) if was_fully_installed else set()
    absent = {ref: obj for ref, obj in target.by_ref.items() if ref not in live}
    conflicting = frozenset(ref for ref in absent if _is_second_group(client, ref, bases))
    omitted |= {ref for ref, obj in absent.items() if _depends_on_omitted(obj, omitted)}
    return Omissions(was_fully_installed, frozenset(omitted) | conflicting, conflicting)


def _was_interrupted(released: list[Ref], missing: list[Ref], finishing: bool) -> bool:
    """Return True if `missing` indicates an interrupted install: kubectl applies in order, so a suffix is missing."""
    required, missing_required = (
        [ref for ref in refs if ref.kind not in OPTIONAL_KINDS] for refs in (released, missing)
    )
    if not missing_required:
        return False
    if missing_required == [ref for ref in required if ref.group == kinds.OLM_GROUP]:
        return True  # It was applied before the CRDs were served.
    is_suffix_missing = missing_required == required[-len(missing_required) :] and released[-1] in missing
    # Only the catalog follows the CSV, so an install that omits both looks like an interrupted one.
    return is_suffix_missing and (finishing or [ref.kind for ref in missing_required] != [kinds.CSV.name])


def _find_dependencies(
    client: Client, state: InstallationState, released: dict[Ref, Obj], missing: list[Ref]
) -> set[Ref]:
    """Return the objects in `missing` that the installed components depend on."""
    if not missing:
        return set()
    dependencies = {
        ref for ref in missing if ref.kind == kinds.DEPLOYMENT.name and get_program(released[ref]) in CONTROLLERS
    }
    if state.packages_api:
        dependencies |= {ref for ref in missing if ref.kind == kinds.CSV.name}
    if any(ref.kind == kinds.CSV.name and (ref in dependencies or ref not in missing) for ref in released):
        dependencies |= {
            ref for ref in missing if (ref.kind, ref.namespace) == ("OperatorGroup", state.layout.namespace)
        }
    accounts = {
        get_service_account(obj)
        for obj in (*state.controllers, *(released[ref] for ref in dependencies))
        if get_program(obj)
    }
    dependencies |= accounts
    for ref, obj in released.items():
        grants = {ref, kinds.CLUSTER_ROLE.to_ref(get_nested(obj, "roleRef", "name", default=""))}
        is_grant_missing = ref.kind == kinds.CLUSTER_ROLE_BINDING.name and not grants.isdisjoint(missing)
        if is_grant_missing and not all(has_olm_role(client, account) for account in accounts):
            dependencies |= grants
    return dependencies


def _depends_on_omitted(obj: Obj, omitted: set[Ref]) -> bool:
    """Return True if `obj` is in an omitted namespace, or selects the pods of an omitted CSV."""
    namespace = Ref.from_object(obj).namespace
    selected_app = get_nested(obj, "spec", "podSelector", "matchLabels", "app", default="")
    return kinds.NAMESPACE.to_ref(namespace) in omitted or kinds.CSV.to_ref(selected_app, namespace) in omitted


def _is_second_group(client: Client, ref: Ref, bases: list[Base]) -> bool:
    """Return True if `ref` would be a second OperatorGroup, which fails every operator in its namespace."""
    if ref.kind != kinds.OPERATOR_GROUP.name:
        return False
    live_groups = map(
        Ref.from_object, client.list_objects(Query(kinds.OPERATOR_GROUP, ref.namespace, metadata_only=True))
    )
    return any(all(group not in base.by_ref for base in bases) for group in live_groups)
