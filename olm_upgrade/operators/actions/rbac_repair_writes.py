"""Recreate an operator's deleted ServiceAccounts, roles and bindings from its CSV."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_labels, matches_selector
from olm_upgrade.kube.access import Permission, build_permissions
from olm_upgrade.kube.api_errors import Conflict, Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.namespace_run import NamespaceRun, list_rollback_permissions
from olm_upgrade.operators.decisions import rbac_repair
from olm_upgrade.operators.decisions.rbac_permissions import collect_permissions, group_permissions
from olm_upgrade.operators.state.candidates import Manifests
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import Csv, get_owner_labels
from olm_upgrade.operators.state.readers.namespace_reader import NamespaceWatcher


@dataclass(frozen=True)
class RbacRepair:
    csv: Csv
    objects: list[Obj]  # To create.
    pods: list[Obj]  # To delete: their tokens belong to a deleted ServiceAccount.
    warnings: list[str]

    @property
    def steps(self) -> list[str]:
        return [
            *(
                f"create {Ref.from_object(obj)}{_format_rules(obj)}, which {self.csv.name} declares"
                for obj in self.objects
            ),
            *(f"restart {Ref.from_object(pod)}, whose service account token is invalid" for pod in self.pods),
            f"have OLM check the requirements of {self.csv.name} again",
        ]

    def get_required_permissions(self, client: Client) -> Iterator[Permission]:
        yield from list_rollback_permissions(Ref.from_object(self.csv.identity).namespace)
        for verb, objects in (("create", self.objects), ("delete", self.pods)):
            for ref in map(Ref.from_object, objects):
                yield from build_permissions(client.get_kind(ref), verb, ref.namespace)


def plan_rbac_repair(client: Client, csv: Csv, state: NamespaceState) -> RbacRepair:
    """Plan the RBAC objects to recreate for `csv`. Read the live objects, since its requirementStatus may be stale."""
    csv_ref, objects, warnings = Ref.from_object(csv.identity), [], []
    manifest = client.get(csv_ref) or {}
    account_names = [
        name
        for name in rbac_repair.get_service_account_names(manifest)
        if client.get(kinds.SERVICE_ACCOUNT.to_ref(name, state.name)) is None
    ]
    objects += [rbac_repair.build_service_account(manifest, name) for name in account_names]
    selector = ",".join(f"{key}={value}" for key, value in get_owner_labels(csv_ref).items())
    for section, section_kinds in rbac_repair.ROLE_AND_BINDING_KINDS.items():
        if not rbac_repair.get_permissions(manifest, section):
            continue
        try:
            roles, bindings = (list(client.list_objects(Query(kind, state.name, selector))) for kind in section_kinds)
        except Forbidden as error:
            warnings.append(f"the {section} of {csv.name} are not checked: {error.message}")
        else:
            objects += rbac_repair.build_missing_roles(manifest, section, roles, bindings)
    if objects and (installer := next((group.service_account for group in state.groups), None)):
        warnings.append(f"the RBAC objects are created with your permissions, not those of {installer}")
    pods = [
        pod
        for pod in (client.list_objects(Query(kinds.POD, state.name)) if account_names else ())
        if pod["spec"].get("serviceAccountName") in account_names
        and any(
            pod_selector and matches_selector(pod_selector, get_labels(pod)) for pod_selector in csv.selectors.values()
        )
    ]
    return RbacRepair(csv, objects, pods, warnings)


def check_rbac_repair(client: Client, repair: RbacRepair) -> None:
    """Raise if the API server refuses a role, as it does one that grants more permissions than the user has."""
    for obj in repair.objects:
        if "rules" in obj:
            client.create(obj, dry_run=True)


def apply_rbac_repair(run: NamespaceRun, repair: RbacRepair, watcher: NamespaceWatcher) -> None:
    """Return when OLM reports the CSV's requirements as met."""
    # First, so that an interrupted run leaves no pod with an invalid token once the ServiceAccount exists again.
    for pod in repair.pods:
        run.client.delete(pod)
    for obj in repair.objects:
        run.client.create(obj)
        run.mark_changed(f"Created {Ref.from_object(obj)}")
    is_requested = False
    with closing(watcher.watch_states()) as states:
        for state in states:
            csv = state.csvs.get(repair.csv.name)
            if csv is None or csv.phase in ("Succeeded", "Replacing"):
                return
            run.reporter.log_waiting(
                f"Waiting for {csv.name} to succeed: {'; '.join(csv.unmet_requirements) or csv.message}"
            )
            if csv.lacks_rbac and not is_requested:
                with suppress(Conflict):
                    olm_writes.reinstall_csv(run.client, csv)
                    is_requested = True


def _format_rules(obj: Obj) -> str:
    if "rules" not in obj:
        return ""
    csv = obj | {"kind": kinds.CSV.name, "spec": {"install": {"spec": {"permissions": [obj]}}}}
    lines = group_permissions(collect_permissions(Manifests((csv,))))
    summary = "; ".join(f"{', '.join(line.verbs)} on {', '.join(line.subjects)}" for line in lines)
    return f" ({' '.join(summary.split())})"
