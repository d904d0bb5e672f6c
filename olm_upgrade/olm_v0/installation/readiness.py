"""OLM's readiness conditions. A CSV's `Succeeded` phase is stale right after a write, so it is never sufficient."""

from dataclasses import dataclass, field
from functools import cached_property

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import TimedOut
from olm_upgrade.core.objects import (
    Obj,
    Ref,
    get_condition,
    get_nested,
    index_by_ref,
    is_condition_true,
    list_containers,
)
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.api_errors import ApiError, Forbidden, Unreachable
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import View
from olm_upgrade.olm_v0.installation.detection import PACKAGE_SERVER, get_program
from olm_upgrade.olm_v0.installation.packageserver import index_csv_deployments, matches_csv_deployment
from olm_upgrade.olm_v0.planning.plan import describe_ref
from olm_upgrade.releases.images import split_image


@dataclass(frozen=True)
class Component:
    ref: Ref
    healthy: bool
    detail: str

    def to_dict(self) -> Obj:
        return describe_ref(self.ref) | {"healthy": self.healthy, "detail": self.detail}


@dataclass(frozen=True)
class ExpectedWorkloads:
    """The Deployments and CSVs that should run. A value of None in `objects` means that only the name is known."""

    objects: dict[Ref, Obj | None]
    # Deployments that OLM has yet to update after a write to their CSV, with the generation they had before it.
    outdated: dict[Ref, int] = field(default_factory=dict)

    @classmethod
    def from_objects(cls, objects: list[Obj], outdated: dict[Ref, int] | None = None) -> ExpectedWorkloads:
        running = {
            ref: obj
            for ref, obj in index_by_ref(objects).items()
            if ref.kind in (kinds.DEPLOYMENT.name, kinds.CSV.name)
        }
        return cls(dict(running), outdated or {})

    @cached_property
    def csvs(self) -> list[Ref]:
        return [ref for ref in self.objects if ref.kind == kinds.CSV.name]

    @cached_property
    def csv_deployments(self) -> dict[Ref, Obj]:
        return {
            ref: deployment
            for csv in self.csvs
            if (obj := self.objects[csv])
            for ref, deployment in index_csv_deployments(obj).items()
        }

    @cached_property
    def deployments(self) -> dict[Ref, Obj | None]:
        return {ref: obj for ref, obj in self.objects.items() if ref.kind == "Deployment"} | self.csv_deployments

    @cached_property
    def namespace(self) -> str:
        return next(iter(self.objects)).namespace

    @cached_property
    def serves_packages(self) -> bool:
        """True if packageserver is expected. Some installs omit it."""
        return any(
            ref.name == "packageserver" or get_program(obj) == PACKAGE_SERVER for ref, obj in self.objects.items()
        )

    @property
    def queries(self) -> list[Query]:
        namespaces = sorted({ref.namespace for ref in self.objects})
        return [
            *(
                Query(kind, namespace)
                for namespace in namespaces
                for kind in (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.POD)
            ),
            *(Query(kinds.CSV, csv.namespace, name=csv.name) for csv in self.csvs),
            Query(kinds.API_SERVICE, name=kinds.PACKAGES_API.name),
        ]

    def is_stale(self, ref: Ref, live: Obj) -> bool:
        """Return True if the pod template of the Deployment `live` is not yet the desired one."""
        desired = self.deployments[ref]
        if desired and live["metadata"]["generation"] == self.outdated.get(ref):
            return not matches_csv_deployment(desired, live)
        # Only the tag or digest is compared: admission may rewrite the registry, or add a digest to a tag.
        tags_or_digests = {
            container["name"]: split_image(container.get("image", ""))[1] for container in list_containers(live)
        }
        return bool(desired) and any(
            split_image(container["image"])[1] not in tags_or_digests.get(container["name"], "")
            for container in list_containers(desired or {})
        )


def read_view(client: Client, expected: ExpectedWorkloads) -> View:
    return index_by_ref(
        obj
        for objects in parallel_map(lambda query: list(client.list_objects(query)), expected.queries)
        for obj in objects
    )


def check_components(expected: ExpectedWorkloads, view: View) -> list[Component]:
    return [
        *(_check_deployment(expected, ref, view.get(ref)) for ref in expected.deployments),
        *(check_csv(ref, view.get(ref)) for ref in expected.csvs),
        *([_check_api_service(view.get(kinds.PACKAGES_API))] if expected.serves_packages else []),
    ]


def has_replaced_its_pods(deployment: Obj) -> bool:
    status = deployment.get("status", {})
    observed = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
    return bool(
        observed and status.get("replicas", 0) == status.get("updatedReplicas", 0) == deployment["spec"]["replicas"]
    )


def is_rolled_out(deployment: Obj) -> bool:
    available = get_nested(deployment, "status", "availableReplicas", default=0)
    return has_replaced_its_pods(deployment) and bool(available >= max(1, deployment["spec"]["replicas"]))


def probe_packages_api(client: Client, timeout: float = 0) -> Component:
    """Send a request to the packages API, retrying transient errors for `timeout` seconds.

    An APIService can be Available while real requests fail, as with an expired certificate.
    """
    path = f"/apis/{kinds.PACKAGE_MANIFEST.api_version}"
    try:
        if timeout:
            client.with_timeout(timeout).get_path(path, quiet=True)
        else:
            client.get_path(path, retry=False)
    except (ApiError, Unreachable, TimedOut) as error:
        message = error.detail if isinstance(error, ApiError) else error.message
        is_starting = isinstance(error, Forbidden) and "system:anonymous" in message
        return Component(kinds.PACKAGES_API, False, "starting" if is_starting else f"does not answer: {message}")
    return Component(kinds.PACKAGES_API, True, "Available, and answers")


def check_catalog(ref: Ref, catalog: Obj | None) -> Component:
    state = get_nested(catalog, "status", "connectionState", "lastObservedState") or get_nested(
        catalog, "status", "message"
    )
    return Component(ref, state == "READY", str(state or "not connected yet") if catalog else "missing")


def _check_deployment(expected: ExpectedWorkloads, ref: Ref, live: Obj | None) -> Component:
    if live is None:
        return Component(ref, False, "missing")
    if expected.is_stale(ref, live):
        return Component(ref, False, "not updated yet")
    status, desired_replicas = live.get("status", {}), live["spec"]["replicas"]
    detail = f"{min(status.get('availableReplicas', 0), desired_replicas)}/{desired_replicas} pods ready"
    if not has_replaced_its_pods(live):
        detail = f"rolling out, {detail}"
    return Component(ref, is_rolled_out(live), detail if desired_replicas else "scaled to zero")


def is_update_blocked(desired: Obj, deployment: Obj) -> bool:
    """Return True if `deployment` is unready and differs from `desired`. OLM then ignores CSV changes, even a fix."""
    return not is_rolled_out(deployment) and not matches_csv_deployment(desired, deployment)


def find_stuck_csvs(expected: ExpectedWorkloads, view: View) -> list[Ref]:
    """Return the Failed CSVs if all other components are ready. OLM would resync them only after five minutes."""
    if any(
        not component.healthy and component.ref not in expected.csvs for component in check_components(expected, view)
    ):
        return []
    return [ref for ref in expected.csvs if get_nested(view.get(ref), "status", "phase") == "Failed"]


def check_csv(ref: Ref, live: Obj | None) -> Component:
    phase = get_nested(live, "status", "phase", default="not seen by olm-operator yet")
    if live is None or phase == "Succeeded":
        return Component(ref, live is not None, "Succeeded" if live else "missing")
    reason = get_nested(live, "status", "reason")
    return Component(ref, False, f"{phase} ({reason})" if reason else phase)


def _check_api_service(live: Obj | None) -> Component:
    if is_condition_true(live, "Available"):
        return Component(kinds.PACKAGES_API, True, "Available")
    return Component(
        kinds.PACKAGES_API, False, get_condition(live, "Available").get("reason", "starting" if live else "missing")
    )
