"""Diagnose, using only reads, why a controller whose pod is Ready does not reconcile."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from packaging.version import Version

from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.core.timestamps import parse_time
from olm_upgrade.kube.access import Permission
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.installation.controller_rbac import (
    find_missing_grants,
    format_permissions,
    get_service_account,
    list_controller_permissions,
)
from olm_upgrade.olm_v0.installation.detection import get_main_container, get_program
from olm_upgrade.olm_v0.installation.pods import Diagnosis, read_log
from olm_upgrade.releases import catalog
from olm_upgrade.releases.base import Layout
from olm_upgrade.releases.versions import format_tag

OPENSHIFT_CONFIG = "config.openshift.io/v1"
_TIMEOUT_SECONDS = 15  # No cause here is transient, but an admin may fix it after the warning.
_TOKEN_LIFETIME = timedelta(hours=1)  # By then the kubelet has replaced the token.
_RECENT_LOG_WINDOW = timedelta(seconds=60)  # A controller retries a failed list within this time.
_FORBIDDEN = re.compile(r'cannot (list|watch) resource \\?"([\w.-]+)\\?" in API group \\?"([\w.-]*)\\?" at the cluster')
_UNAUTHORIZED = re.compile(r'(: |=")Unauthorized("|$)')


def diagnose_idle_controller(
    client: Client, deployment: Obj, pods: list[Obj], version: Version | None, layout: Layout, read_logs: bool
) -> list[Diagnosis]:
    """Diagnose `deployment`, which is olm-operator or catalog-operator. Forbidden reads are skipped."""
    ref, now = Ref.from_object(deployment), client.transport.get_server_time()
    lines: list[tuple[datetime, str]] = []
    if read_logs and pods:
        lines = _read_log_lines(client, Ref.from_object(pods[0]), get_main_container(deployment)["name"])
    recent_lines = [line for time, line in lines if now - time < _RECENT_LOG_WINDOW]
    diagnoses = [
        *_diagnose_token(client, deployment, pods, version, recent_lines),
        *_diagnose_permissions(client, deployment, version, layout, recent_lines),
    ]
    if get_program(deployment) == "olm" and (plurals := find_partial_openshift_api(client)):
        diagnoses.append(
            _build_idle_diagnosis(ref, describe_partial_openshift_api(plurals), format_crd_removal_hint(plurals))
        )
    sync_times = [time for time, line in lines if "waiting for caches to sync" in line]
    start_times = [time for time, line in lines if "starting workers" in line]
    if not diagnoses and len(sync_times) > len(start_times) and now - sync_times[-1] > _RECENT_LOG_WINDOW:
        cause = f"it has been filling its caches since {sync_times[-1]:%H:%M:%S} UTC"
        diagnoses.append(_build_idle_diagnosis(ref, cause, format_logs_hint(ref), timeout=None))
    return diagnoses


def find_pods_with_invalid_tokens(client: Client, account: Ref, pods: list[Obj]) -> list[Ref]:
    with suppress(Forbidden):
        if created := get_nested(client.get(account), "metadata", "creationTimestamp"):
            is_recent = client.transport.get_server_time() - parse_time(created) < _TOKEN_LIFETIME
            return [
                Ref.from_object(pod) for pod in pods if is_recent and pod["metadata"]["creationTimestamp"] < created
            ]
        return list(map(Ref.from_object, pods))
    return []


def find_partial_openshift_api(client: Client) -> list[str]:
    """Return the resources served in `OPENSHIFT_CONFIG`, unless they include all that OpenShift requires.

    olm-operator treats any kind in this API as a sign of OpenShift, and then waits for OpenShift's other kinds.
    """
    served = [resource["name"] for resource in client.list_resources(OPENSHIFT_CONFIG)]
    return [] if "clusterversions" in served and "proxies" in served and "apiservers" in served else served


def describe_partial_openshift_api(plurals: list[str]) -> str:
    return (
        f"the cluster serves {format_truncated_list(plurals)} in {OPENSHIFT_CONFIG},"
        " so olm-operator takes it for OpenShift and waits for ever for OpenShift's other kinds"
    )


def format_crd_removal_hint(plurals: list[str]) -> str:
    names = " ".join(f"{plural}.config.openshift.io" for plural in plurals)
    return f"If nothing uses those CRDs, delete them with their objects: kubectl delete crd {names}"


def format_logs_hint(deployment: Ref) -> str:
    return f"See `kubectl logs -n {deployment.namespace} deployment/{deployment.name}`."


def _build_idle_diagnosis(ref: Ref, cause: str, hint: str, timeout: float | None = _TIMEOUT_SECONDS) -> Diagnosis:
    return Diagnosis(ref, "idle", f"its pod is Ready but cannot work, because {cause}", hint, timeout)


def _diagnose_token(
    client: Client, deployment: Obj, pods: list[Obj], version: Version | None, recent_lines: list[str]
) -> Iterator[Diagnosis]:
    ref, account = Ref.from_object(deployment), get_service_account(deployment)
    if find_pods_with_invalid_tokens(client, account, pods):
        command = f"olm-upgrade apply {format_tag(version) if version else 'VERSION'}"
        hint = f"Run `{command}`, which restores the account and replaces the pods."
        yield _build_idle_diagnosis(
            ref, f"its service account token is invalid: {account} was deleted after the pod started", hint
        )
    elif sum(bool(_UNAUTHORIZED.search(line)) for line in recent_lines) > 1:
        hint = f"Give it a new one: `kubectl delete pod -n {ref.namespace} {Ref.from_object(pods[0]).name}`."
        yield _build_idle_diagnosis(ref, "the API server answers its token with Unauthorized", hint)


def _diagnose_permissions(
    client: Client, deployment: Obj, version: Version | None, layout: Layout, recent_lines: list[str]
) -> Iterator[Diagnosis]:
    account = get_service_account(deployment)
    logged = [
        Permission(match[2], match[3], "", match[1]) for line in recent_lines if (match := _FORBIDDEN.search(line))
    ]
    required = list_controller_permissions(version) if version and version in catalog.RELEASE_DATES else []
    try:
        missing = find_missing_grants(client, account, [*required, *logged], layout.binding_name, planned={})
    except Forbidden:
        missing = logged
    if missing:
        cause = f"{account} is missing permission to {format_truncated_list(format_permissions(missing))}"
        yield _build_idle_diagnosis(Ref.from_object(deployment), cause, "Add those permissions to its ClusterRole.")


def _read_log_lines(client: Client, pod: Ref, container: str) -> list[tuple[datetime, str]]:
    text = read_log(client, pod, container, tailLines="300", timestamps="true")
    entries = re.findall(r"(?m)^(\d{4}-\d\d-\d\dT\S+) (.*)", text)
    return [(parse_time(timestamp), line) for timestamp, line in entries]
