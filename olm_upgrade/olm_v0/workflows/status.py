"""Report the overall state of OLM and the health of each component."""

from dataclasses import dataclass, field
from typing import Literal

from olm_upgrade.core.kinds import CATALOG_SOURCE, PACKAGES_API
from olm_upgrade.core.objects import Obj, Ref
from olm_upgrade.core.parallel import spawn
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.installation.installation_state import detect_installation
from olm_upgrade.olm_v0.installation.managers import list_manager_names
from olm_upgrade.olm_v0.installation.olm_health import check_health
from olm_upgrade.olm_v0.installation.pods import Diagnosis
from olm_upgrade.olm_v0.installation.readiness import Component, check_catalog
from olm_upgrade.olm_v0.installation.record import Run
from olm_upgrade.olm_v0.planning.plan import Cluster, describe_ref
from olm_upgrade.releases import catalog
from olm_upgrade.releases.versions import format_tag

type State = Literal["absent", "healthy", "unhealthy", "half upgraded"]


@dataclass(frozen=True)
class Status:
    cluster: Cluster
    state: State
    version: str | None = None
    namespace: str | None = None
    upgrade_available: str | None = None
    components: list[Component] = field(default_factory=list)
    catalogs: list[Component] = field(default_factory=list)  # Reported, but does not affect `state`.
    diagnoses: list[Diagnosis] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    managers: list[str] = field(default_factory=list)  # The tools that apply OLM's objects.
    is_unfinished_install: bool = False  # A first install is incomplete; `state` is still "half upgraded".

    def to_dict(self) -> Obj:
        return {
            "cluster": self.cluster.to_dict(),
            "state": self.state,
            "version": self.version,
            "namespace": self.namespace,
            "upgradeAvailable": self.upgrade_available,
            "components": [component.to_dict() for component in self.components],
            "catalogs": [component.to_dict() for component in self.catalogs],
            "diagnoses": [describe_ref(d.ref) | {"cause": d.cause, "hint": d.hint} for d in self.diagnoses],
            "notes": self.notes,
            "managers": self.managers,
        }


def _describe_unfinished_run(run: Run) -> str:
    resume_command = run.action if run.action in ("rollback", "uninstall") else f"apply {run.target}"
    is_version_change = run.before and run.target and run.before != run.target
    run_label = f"{run.action} {'to' if is_version_change else 'of'} {run.target or run.before or 'OLM'}"
    return f"the {run_label} by {run.by} has not finished. Finish it with `olm-upgrade {resume_command}`."


def read_status(client: Client) -> Status:
    installation = detect_installation(client)
    run, is_uninstalling = installation.last_run, installation.is_uninstall_unfinished
    if not (installation.is_present or installation.unfinished):
        notes = [_describe_unfinished_run(run)] if run and is_uninstalling else []
        return Status(installation.cluster, "absent", notes=notes)
    version, namespace = installation.detection.version, installation.layout.namespace
    catalogs_task = spawn(
        lambda: [check_catalog(Ref.from_object(c), c) for c in client.list_objects(Query(CATALOG_SOURCE, namespace))]
    )
    health = check_health(client, installation, read_logs=True)
    state: State = "healthy" if health.healthy else "unhealthy"
    notes = (
        [f"{format_tag(version)} {defect.description}" for defect in catalog.list_defects(version)] if version else []
    )
    if run and (installation.unfinished or (is_uninstalling and not health.healthy)):
        state = "half upgraded" if installation.unfinished else state
        notes.append(_describe_unfinished_run(run))
    elif installation.detection.mixed and not installation.on_openshift:
        state = "half upgraded"
        apply_command = f"olm-upgrade apply {format_tag(installation.detection.versions[-1])}"
        notes.append(
            f"the CSV and the controllers come from different releases. Align their versions with `{apply_command}`."
        )
    if installation.is_present and not any(component.ref == PACKAGES_API for component in health.components):
        notes.append("this OLM has no packageserver, so packages cannot be listed")
    if len(installation.namespaces) > 1:
        state = "unhealthy"
        notes.append(f"OLM runs in more than one namespace: {', '.join(installation.namespaces)}")
    if installation.on_openshift:
        notes = ["this is OpenShift, which upgrades its own OLM"]
    is_outdated = version and version < catalog.RECOMMENDED_VERSION and not installation.on_openshift
    return Status(
        installation.cluster,
        state,
        installation.detection.tag,
        namespace,
        format_tag(catalog.RECOMMENDED_VERSION) if is_outdated else None,
        health.components,
        catalogs_task.result(),
        health.diagnoses,
        notes,
        managers=list_manager_names([*installation.controllers, *filter(None, [installation.packageserver])]),
        is_unfinished_install=bool(
            installation.unfinished and installation.last_run and installation.last_run.action == "install"
        ),
    )
