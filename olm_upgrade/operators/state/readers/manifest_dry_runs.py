"""Dry-run a bundle's manifests in the way that catalog-operator executes an InstallPlan: create, else update."""

import re
from collections.abc import Mapping

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_name, get_nested
from olm_upgrade.core.redaction import Masker
from olm_upgrade.kube.api_errors import ApiError, Conflict, NotFound
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.dry_runs import (
    dry_run_create,
    dry_run_update,
    is_inconclusive,
    is_webhook_failure,
    send_through_webhooks,
)
from olm_upgrade.manifests.crd_schemas import is_same_crd, list_dropped_stored_versions
from olm_upgrade.operators.state.candidates import ManifestError
from olm_upgrade.operators.state.conversion import has_conversion_webhook
from olm_upgrade.operators.state.readers.manifests import PlanContents
from olm_upgrade.operators.state.readers.stored_objects import list_served_versions

# OLM decodes these into its own Go types, whatever their `apiVersion` says.
_TYPED_KINDS = {
    kind.name: kind
    for kind in (
        *(kinds.CSV, kinds.SECRET, kinds.CONFIG_MAP, kinds.SERVICE, kinds.SERVICE_ACCOUNT),
        *(kinds.ROLE, kinds.ROLE_BINDING, kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING),
    )
}
# From supportedresources.go in OLM v0.46.0. OLM ignores a step's `optional`, so any other kind fails the plan.
_DISCOVERED_KINDS = (
    *("CustomResourceDefinition", "NetworkPolicy", "PodDisruptionBudget", "PriorityClass", "VerticalPodAutoscaler"),
    *("PrometheusRule", "ServiceMonitor"),
    *("ConsoleCLIDownload", "ConsoleLink", "ConsolePlugin", "ConsoleQuickStart", "ConsoleYAMLSample"),
)
# OLM's Go types fill in required fields and convert values, which fixes any other validation error of a CSV.
_CSV_VALIDATION_ERROR = re.compile(r"[^\s\[]\S*: (Duplicate value: \S+|Too long[^,\]]*)")


class ManifestDryRunner:
    def __init__(self, client: Client, namespace: str, plan: PlanContents, live_crds: Mapping[str, Obj]) -> None:
        self._client, self._namespace, self._plan, self._live_crds = client, namespace, plan, live_crds

    def find_error(self, manifest: Obj) -> ManifestError | None:
        """Return why OLM could not write `manifest`, or None. Raises ApiError if the dry run is inconclusive."""
        if manifest["kind"] == kinds.SUBSCRIPTION.name:  # OLM generates one for each dependency.
            return None
        if typed_kind := _TYPED_KINDS.get(manifest["kind"]):
            return self._dry_run(manifest, typed_kind)
        ref = Ref.from_object({"apiVersion": "v1"} | manifest | {"metadata": {"name": get_name(manifest)}})
        if ref.kind not in _DISCOVERED_KINDS:
            return ManifestError(ref, "unsupported-kind", f"OLM does not install the kind {ref.kind}")
        error: ManifestError | None
        try:
            kind = self._client.get_kind(ref)
        except NotFound as not_found:
            error = ManifestError(ref, "missing-api", not_found.detail)
        else:
            error = self._dry_run(manifest, kind)
        # OLM writes the plan's CRDs first, so the live definition of such a kind does not apply.
        return None if error is None or self._plan.defines_kind(ref) else error

    def _dry_run(self, manifest: Obj, kind: kinds.Kind) -> ManifestError | None:
        metadata = {key: manifest["metadata"].get(key) for key in ("name", "labels", "annotations")}
        metadata |= {"namespace": self._namespace} if kind.namespaced else {}
        obj = manifest | {"apiVersion": kind.api_version, "metadata": metadata}
        obj.pop("status", None)
        try:
            self._create_or_update(obj)
        except ApiError as error:
            # A user who cannot bind a role gets 404 for one that the bundle has yet to create.
            if is_inconclusive(error) or isinstance(error, NotFound | Conflict):
                raise
            detail = error.detail
            if kind == kinds.CSV and error.status in (400, 422) and "denied" not in detail:
                detail = ", ".join(match[0].rstrip(",]") for match in _CSV_VALIDATION_ERROR.finditer(detail))
            if "cannot change roleRef" in detail:
                role = "/".join(get_nested(obj, "roleRef", key, default="") for key in ("kind", "name"))
                return ManifestError(
                    Ref.from_object(obj), "role-ref", f"its roleRef changes to {role}, and is immutable"
                )
            return ManifestError(Ref.from_object(obj), "rejected", Masker([obj])(detail)) if detail else None
        return None

    def _create_or_update(self, obj: Obj) -> None:
        live_crd = self._live_crds.get(get_name(obj)) if obj["kind"] == kinds.CRD.name else None
        if live_crd is None:
            try:
                dry_run_create(self._client, obj)
            except Conflict:
                if obj["kind"] != kinds.CSV.name:  # OLM leaves an existing CSV as it is.
                    self._client.build_retry(Conflict)(self._update, obj)
        elif not is_same_crd(live_crd, obj):
            self._client.build_retry(Conflict)(self._update, obj)

    def _update(self, obj: Obj) -> None:
        if not (live := self._client.get(Ref.from_object(obj))):
            return
        if obj["kind"] == kinds.CRD.name:
            obj = _keep_stored_versions(live, obj)
        metadata = obj["metadata"] | {"resourceVersion": live["metadata"]["resourceVersion"]}
        dry_run_update(self._client, obj | {"metadata": metadata})


def find_conversion_error(client: Client, live_crd: Obj, target_crd: Obj) -> ManifestError | None:
    """List the objects in each version that both CRDs serve, as OLM does before it updates even an unchanged CRD."""
    if not has_conversion_webhook(live_crd):
        return None
    for version in list_served_versions(live_crd):
        if version in list_served_versions(target_crd):
            query = Query(kinds.get_crd_kind(live_crd, version), metadata_only=True)
            try:
                send_through_webhooks(client, query.to_request(limit=str(query.page_size)))
            except ApiError as error:
                if not is_webhook_failure(error):
                    raise
                detail = f"its objects cannot be listed in {version}: {error.detail}"
                return ManifestError(Ref.from_object(live_crd), "conversion", detail)
    return None


def _keep_stored_versions(live: Obj, target: Obj) -> Obj:
    """Add the stored versions that `target` drops, since the `stored-version` check reports or migrates those."""
    dropped = list_dropped_stored_versions(live, target)
    kept = [version | {"storage": False} for version in live["spec"]["versions"] if version["name"] in dropped]
    return target | {"spec": target["spec"] | {"versions": [*target["spec"]["versions"], *kept]}}
