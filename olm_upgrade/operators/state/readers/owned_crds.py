"""Read the CRDs that a CSV owns."""

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client
from olm_upgrade.operators.state.candidates import Manifests


def read_csvs_with_crds(client: Client, namespace: str, *names: str) -> tuple[list[Manifests], bool]:
    """Return each CSV in `names` with the live CRDs that it owns, and whether the user has permission to get CRDs."""
    csv_manifests = [Manifests(tuple(filter(None, [client.get(kinds.CSV.to_ref(name, namespace))]))) for name in names]

    def add_crds(manifests: Manifests) -> Manifests:
        crd_names = {entry["name"] for entry in manifests.list_api_descriptions("customresourcedefinitions", "owned")}
        crds: list[Obj | None] = parallel_map(client.get, map(kinds.CRD.to_ref, sorted(crd_names)))
        return Manifests((*manifests.objects, *filter(None, crds)))

    try:
        return list(map(add_crds, csv_manifests)), True
    except Forbidden:
        return csv_manifests, False
