"""A single read-only health check of an installed OLM."""

from dataclasses import dataclass, field, replace

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, index_by_ref
from olm_upgrade.core.parallel import parallel_map, spawn
from olm_upgrade.core.redaction import Masker
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.watch import View
from olm_upgrade.olm_v0.installation.controller_rbac import get_service_account
from olm_upgrade.olm_v0.installation.detection import CONTROLLERS, get_program
from olm_upgrade.olm_v0.installation.diagnosis import diagnose_components, diagnose_packages_api, with_evidence
from olm_upgrade.olm_v0.installation.idle_diagnosis import diagnose_idle_controller, find_pods_with_invalid_tokens
from olm_upgrade.olm_v0.installation.installation_state import InstallationState, read_objects
from olm_upgrade.olm_v0.installation.pods import Diagnosis, diagnose_crash_loops, is_active_pod, list_pods
from olm_upgrade.olm_v0.installation.readiness import (
    Component,
    ExpectedWorkloads,
    check_components,
    find_stuck_csvs,
    is_rolled_out,
    is_update_blocked,
    probe_packages_api,
    read_view,
)
from olm_upgrade.olm_v0.planning.repairs import RepairCandidates

_PACKAGES_API_SECONDS = 4  # One throttled or dropped request says nothing about OLM.


@dataclass(frozen=True)
class Health:
    components: list[Component] = field(default_factory=list)
    diagnoses: list[Diagnosis] = field(default_factory=list)
    symptoms: RepairCandidates = field(default_factory=RepairCandidates)

    @property
    def healthy(self) -> bool:
        return all(component.healthy for component in self.components)


def check_health(client: Client, state: InstallationState, read_logs: bool) -> Health:
    workloads = [*state.controllers, *filter(None, [state.packageserver])]
    expected = ExpectedWorkloads({**dict.fromkeys(_list_expected_workloads(client, state)), **index_by_ref(workloads)})
    api_probe = spawn(probe_packages_api, client, _PACKAGES_API_SECONDS)
    view = read_view(client, expected)
    deployments = [view[ref] for ref in expected.deployments if ref in view]
    pods = {
        Ref.from_object(deployment): list(filter(is_active_pod, list_pods(deployment, view)))
        for deployment in deployments
    }
    symptoms = spawn(_collect_symptoms, client, expected, view, pods)

    def diagnose_ready_deployment(deployment: Obj) -> list[Diagnosis]:
        own_pods, now = pods[Ref.from_object(deployment)], client.transport.get_server_time()
        deployment_diagnoses = [diagnosis for pod in own_pods for diagnosis in diagnose_crash_loops(pod, now)]
        if get_program(deployment) in CONTROLLERS and not state.on_openshift:
            deployment_diagnoses += diagnose_idle_controller(
                client, deployment, own_pods, state.detection.version, state.layout, read_logs
            )
        return deployment_diagnoses

    ready = list(filter(is_rolled_out, deployments))
    ready_diagnoses = dict(
        zip(map(Ref.from_object, ready), parallel_map(diagnose_ready_deployment, ready), strict=True)
    )
    diagnoses = [
        *diagnose_components(expected, view),
        *(diagnosis for group in ready_diagnoses.values() for diagnosis in group),
    ]
    checked_components = []
    for component in check_components(expected, view):
        if component.ref == kinds.PACKAGES_API and component.healthy:
            component = api_probe.result()
            diagnoses += diagnose_packages_api(component, expected.namespace)
        elif deployment_diagnoses := ready_diagnoses.get(component.ref):
            problem = "keeps crashing" if deployment_diagnoses[0].kind == "crash" else "cannot work"
            component = Component(component.ref, False, f"{component.detail}, but it {problem}")
        checked_components.append(component)
    mask = Masker(workloads)
    diagnoses = [replace(diagnosis, cause=mask(with_evidence(client, diagnosis).cause)) for diagnosis in diagnoses]
    return Health(checked_components, diagnoses, symptoms.result())


def _list_expected_workloads(client: Client, state: InstallationState) -> list[Ref]:
    layout, record = state.layout, state.current_record
    if record:
        return [
            ref for ref in ExpectedWorkloads.from_objects(record.bases[-1].objects).objects if ref not in record.omitted
        ]
    names = [layout.controller_names.get(name, name) for name in CONTROLLERS.values()]
    refs = [kinds.DEPLOYMENT.to_ref(name, layout.namespace) for name in names]
    if state.packageserver is None and (state.packages_api or _is_possibly_interrupted(client, state)):
        refs.append(kinds.CSV.to_ref("packageserver", layout.namespace))
    return refs


def _is_possibly_interrupted(client: Client, state: InstallationState) -> bool:
    """Return True if the install may have been interrupted.

    Upstream's manifest has the operators namespace near its start, and the catalog at its end.
    """
    start = kinds.NAMESPACE.to_ref(state.layout.operators_namespace)
    end = kinds.CATALOG_SOURCE.to_ref("operatorhubio-catalog", state.layout.namespace)
    return not state.has_both_controllers or list(read_objects(client, [start, end])) == [start]


def _collect_symptoms(
    client: Client, expected: ExpectedWorkloads, view: View, pods: dict[Ref, list[Obj]]
) -> RepairCandidates:
    by_account: dict[Ref, list[Obj]] = {}
    for deployment, own_pods in pods.items():
        by_account.setdefault(get_service_account(view[deployment]), []).extend(own_pods)
    desired = expected.csv_deployments
    return RepairCandidates(
        stale_deployments=[ref for ref in desired if ref in view and is_update_blocked(desired[ref], view[ref])],
        failed_csvs=find_stuck_csvs(expected, view),
        pods_with_invalid_tokens=[
            pod for entry in by_account.items() for pod in find_pods_with_invalid_tokens(client, *entry)
        ],
    )
