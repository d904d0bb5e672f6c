"""The ClusterServiceVersions of the operators that OLM runs."""

from collections.abc import Iterator
from contextlib import suppress

from olm_upgrade.core.errors import TimedOut
from olm_upgrade.core.kinds import CSV, NOT_COPIED
from olm_upgrade.core.objects import Obj, Ref, get_labels, get_nested
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import View, Watch
from olm_upgrade.olm_v0.planning.reconcile_probes import PROBE_LABEL
from olm_upgrade.olm_v0.planning.repairs import CLEANUP_FINALIZER

PIN_LABEL = "olm-upgrade/pin"
_RECOVERY_SECONDS = 20


def list_original_csvs(client: Client, metadata_only: bool = False) -> Iterator[Obj]:
    """Yield the non-copied CSVs from the API server's cache. An uncached list can take seconds decoding copies."""
    return client.list_objects(Query(CSV, labels=NOT_COPIED, metadata_only=metadata_only, cached=True))


def is_operator(csv: Obj) -> bool:
    non_operator_labels = {"olm.version", PIN_LABEL, PROBE_LABEL}
    return non_operator_labels.isdisjoint(get_labels(csv)) and csv["metadata"]["name"] != "packageserver"


def list_healthy_operators(client: Client) -> set[Ref]:
    return {
        Ref.from_object(csv)
        for csv in list_original_csvs(client)
        if is_operator(csv) and _get_phase(csv) == "Succeeded"
    }


def find_regressed_operators(client: Client, healthy_before: set[Ref]) -> dict[Ref, str]:
    """Return the phase and message of each CSV in `healthy_before` that is now unhealthy.

    A new OLM may reinstall operators, so they get `_RECOVERY_SECONDS` to recover.
    """

    def find_unhealthy(view: View) -> dict[Ref, str]:
        # A CSV that is deleted or being replaced was upgraded in the meantime.
        return {
            ref: f"{_get_phase(csv)}: {get_nested(csv, 'status', 'message', default='')}"
            for ref, csv in view.items()
            if ref in healthy_before and _get_phase(csv) not in ("Succeeded", "Replacing", "Deleting")
        }

    if not healthy_before:
        return {}
    unhealthy = {
        ref: reason
        for csv in list_original_csvs(client)
        for ref, reason in find_unhealthy({Ref.from_object(csv): csv}).items()
    }
    if unhealthy:
        namespaces = {ref.namespace for ref in unhealthy}
        query = Query(CSV, namespaces.pop() if len(namespaces) == 1 else "", NOT_COPIED)
        with suppress(TimedOut), Watch(client.with_timeout(_RECOVERY_SECONDS), [query]) as watch:
            for view in watch.iter_views(lambda: "operators"):
                if not (unhealthy := find_unhealthy(view)):
                    break
    return unhealthy


def list_unmet_requirements(csv: Obj | None) -> list[Obj]:
    return [
        item for item in get_nested(csv, "status", "requirementStatus", default=[]) if item.get("status") != "Present"
    ]


def has_cleanup_finalizer(csv: Obj) -> bool:
    return CLEANUP_FINALIZER in get_nested(csv, "metadata", "finalizers", default=[])


def drop_cleanup_finalizer(client: Client, ref: Ref) -> bool:
    """Remove OLM's cleanup finalizer from the CSV `ref`. Return True if it was present."""

    def build_patch(csv: Obj) -> Obj | None:
        if not has_cleanup_finalizer(csv):
            return None
        return {
            "metadata": {"finalizers": [name for name in csv["metadata"]["finalizers"] if name != CLEANUP_FINALIZER]}
        }

    return client.edit_object(ref, build_patch)


def _get_phase(csv: Obj) -> str:
    return str(get_nested(csv, "status", "phase", default=""))
