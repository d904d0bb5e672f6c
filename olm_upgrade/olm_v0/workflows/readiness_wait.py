"""Wait until OLM, its catalogs and their packages are ready for new Subscriptions."""

from collections.abc import Sequence
from dataclasses import replace

from olm_upgrade.core.errors import OlmUpgradeError, TimedOut, UsageError
from olm_upgrade.core.kinds import API_SERVICE, CATALOG_SOURCE, DEPLOYMENT, PACKAGE_MANIFEST, PACKAGES_API
from olm_upgrade.core.objects import Ref, get_name
from olm_upgrade.kube.api_errors import ApiError
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.session import Session
from olm_upgrade.kube.watch import Watch
from olm_upgrade.olm_v0.installation.installation_state import detect_installation
from olm_upgrade.olm_v0.installation.readiness import check_catalog
from olm_upgrade.olm_v0.workflows.result import Result
from olm_upgrade.olm_v0.workflows.status import Status, read_status

_POLL_INTERVAL_SECONDS = 0.4  # PackageManifests cannot be watched. This is the minimum interval between polls.
_CONSECUTIVE_RESPONSE_COUNT = 8


def parse_catalog_ref(text: str) -> Ref:
    namespace, _, name = text.partition("/")
    if not (namespace and name):
        raise UsageError(
            f"{text!r} does not name a catalog", "Write NAMESPACE/NAME, such as olm/operatorhubio-catalog."
        )
    return CATALOG_SOURCE.to_ref(name, namespace)


def wait_for_healthy_status(session: Session) -> Status:
    """Return the status once OLM is healthy, or the last observed status on timeout."""
    client = session.client
    status = read_status(client)
    if status.state == "healthy":
        return status
    try:
        # These objects change when OLM is installed or recovers. Other changes are detected on the next tick.
        queries = [Query(DEPLOYMENT, labels="app=olm-operator"), Query(API_SERVICE, name=PACKAGES_API.name)]
        with Watch(client, queries, tick=1) as watch:
            for _ in watch.iter_views(lambda: "OLM"):
                if (status := read_status(client)).state == "healthy":
                    break
                unready = next((f"{c.ref}: {c.detail}" for c in status.components if not c.healthy), status.state)
                session.reporter.log_waiting(f"Waiting for OLM: {unready}")
    except TimedOut as timeout:
        session.reporter.log_warning(timeout.message)
    return status


def wait_for_packages(session: Session, namespace: str, catalogs: Sequence[Ref], packages: Sequence[str]) -> None:
    """Wait until all `catalogs` are READY and the packages API lists their contents and all `packages`."""
    client, missing = session.client, "the catalog"
    with Watch(
        client, [Query(CATALOG_SOURCE, ref.namespace, name=ref.name) for ref in catalogs], _POLL_INTERVAL_SECONDS
    ) as watch:
        for view in watch.iter_views(lambda: missing):  # noqa: B023 - it must read the latest value
            unready = [
                health for health in (check_catalog(ref, view.get(ref)) for ref in catalogs) if not health.healthy
            ]
            missing = (
                f"{unready[0].ref}: {unready[0].detail}"
                if unready
                else _describe_unlisted_packages(client, namespace, catalogs, packages)
            )
            if not missing:
                return
            session.reporter.log_waiting(f"Waiting for {missing}")


def wait_for_catalogs(session: Session, result: Result) -> Result:
    namespace = result.plan.namespace if result.plan else detect_installation(session.client).layout.namespace
    refs = [catalog.ref for catalog in result.catalogs]
    if not result.plan:
        refs = [Ref.from_object(catalog) for catalog in session.client.list_objects(Query(CATALOG_SOURCE, namespace))]
    try:
        wait_for_packages(session, namespace, refs, ())
    except OlmUpgradeError as error:
        raise OlmUpgradeError(
            error.message, f"See the catalog's pod in {namespace}. OLM itself is installed."
        ) from None
    return replace(result, catalogs=[replace(catalog, healthy=True, detail="READY") for catalog in result.catalogs])


def _describe_unlisted_packages(
    client: Client, namespace: str, catalogs: Sequence[Ref], packages: Sequence[str]
) -> str:
    try:
        if not catalogs:
            all_catalogs_query = Query(PACKAGE_MANIFEST, namespace)
            return next(
                (
                    f"package {name}"
                    for name in packages
                    if not _is_consistently_listed(client, all_catalogs_query, name)
                ),
                "",
            )
        available_packages: set[str] = set()
        for ref in catalogs:
            query = Query(PACKAGE_MANIFEST, ref.namespace, f"catalog={ref.name},catalog-namespace={ref.namespace}")
            package_names = {get_name(package) for package in client.list_objects(query)}
            if not (package_names and _is_consistently_listed(client, query, min(package_names))):
                return f"the packages of {ref}"
            available_packages |= package_names
        return next((f"package {name}" for name in packages if name not in available_packages), "")
    except ApiError as error:
        if error.is_missing_permission and "system:anonymous" not in error.detail:
            raise OlmUpgradeError(error.message) from None
        return f"the packages API: {error.detail}"


def _is_consistently_listed(client: Client, query: Query, name: str) -> bool:
    """Return True if `_CONSECUTIVE_RESPONSE_COUNT` consecutive responses to `query` list the package `name`.

    Each packageserver pod connects to a catalog independently, and any pod may serve the next request.
    """
    responses = (client.list_objects(replace(query, name=name)) for _ in range(_CONSECUTIVE_RESPONSE_COUNT))
    return all(name in map(get_name, response) for response in responses)
