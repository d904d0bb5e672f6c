"""The input (`CheckContext`), definition (`Check`) and findings of a preflight check."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from olm_upgrade.core.objects import Obj, Ref, get_labels, list_deployment_specs, matches_selector
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.installation.installation_state import InstallationState
from olm_upgrade.olm_v0.installation.user_objects import UNPACK_LABEL
from olm_upgrade.olm_v0.planning.plan import Finding, Plan
from olm_upgrade.olm_v0.planning.reconcile_probes import PROBE_LABEL

_OLM_AUXILIARY_POD_LABELS = {"olm.catalogSource", "catalogsource.operators.coreos.com/update", PROBE_LABEL}


@dataclass(frozen=True)
class CheckContext:
    client: Client
    plan: Plan
    installation: InstallationState
    is_applying: bool
    should_wait: bool
    skipped_checks: Collection[str]
    allow_downgrade: bool
    # By namespace and package: the catalog, as NAME or NAMESPACE/NAME, that the same run subscribes it to.
    declared_catalogs: Mapping[tuple[str, str], str]

    def is_moved_from(self, catalog: Ref, subscription: Obj) -> bool:
        declared = self.declared_catalogs.get((Ref.from_object(subscription).namespace, subscription["spec"]["name"]))
        return declared not in (None, catalog.name, catalog.path)

    def build_apply_blocker(self, message: str, hint: str) -> Finding:
        """Return a blocker if the run is about to write, and otherwise a warning.

        Use it for problems that leave the plan itself valid, so that a preview still succeeds.
        """
        if not self.plan.may_write:
            return build_warning(message, hint)
        if self.is_applying:
            return build_blocker(message, hint)
        command = "uninstall" if self.plan.operation == "uninstall" else "apply"
        return build_warning(f"{command} will be refused: {message}", hint)

    def is_user_pod(self, pod: Obj) -> bool:
        labels, metadata = get_labels(pod), pod["metadata"]
        if pod.get("status", {}).get("phase") in ("Succeeded", "Failed") or metadata.get("deletionTimestamp"):
            return False
        if labels.keys() & _OLM_AUXILIARY_POD_LABELS or UNPACK_LABEL in labels:
            return False
        olm_objects = (obj for c in self.plan.changes if c.ref.namespace == metadata["namespace"] and (obj := c.live))
        return not any(
            matches_selector(spec["selector"], labels) for obj in olm_objects for _, spec in list_deployment_specs(obj)
        )


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[CheckContext], Iterable[Finding]]
    skippable: bool = True
    runs_on_uninstall: bool = False


def build_blocker(message: str, hint: str) -> Finding:
    return Finding("", "blocker", message, hint)


def build_warning(message: str, hint: str = "") -> Finding:
    return Finding("", "warning", message, hint)
