"""Check a CatalogSource change before it is written, since a failing catalog blocks every namespace that uses it."""

from olm_upgrade.core.errors import OlmUpgradeError, Refused, TimedOut
from olm_upgrade.core.objects import Obj, get_annotations, get_nested
from olm_upgrade.core.progress import Reporter
from olm_upgrade.core.redaction import Masker
from olm_upgrade.kube.api_errors import ApiError, NotFound
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.installation.managers import list_manager_names
from olm_upgrade.olm_v0.preflight.probe_runner import build_pull_probe_pod, run_probe_pods
from olm_upgrade.operators.actions.catalog_writes import CatalogChange, build_catalog_pods_query, write_catalog
from olm_upgrade.operators.decisions.convergence import DeclarationProblem
from olm_upgrade.operators.state.readers.context_reader import find_if_allowed

# As OLM runs a catalog's pod under the restricted level of Pod Security.
_POD_SECURITY_CONTEXT = {"runAsNonRoot": True, "runAsUser": 1001, "seccompProfile": {"type": "RuntimeDefault"}}
_CONTAINER_SECURITY_CONTEXT = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def check_catalog_change(client: Client, change: CatalogChange) -> DeclarationProblem | None:
    """Return why `change` would be reverted or denied. Sends only a dry run."""
    if change.live and (controller := _find_reverting_controller(change.live)):
        return DeclarationProblem(
            "",
            f"{change.ref} is managed by {controller}, which would revert a new image",
            "Change the image there, or declare the catalog under another name.",
        )
    try:
        write_catalog(client, change, dry_run=True)
    except NotFound:
        pass  # The run creates its namespace, or OLM's CRDs, first.
    except ApiError as error:
        if not error.is_missing_permission:  # That is reported with the other missing permissions.
            return DeclarationProblem("", f"the server would refuse {error.message}", "")
    return None


def probe_catalog_images(client: Client, reporter: Reporter, changes: list[CatalogChange]) -> None:
    """Raise Refused unless a pod can pull each new image. The pods run nothing, and are always deleted."""
    if not changes:
        return
    images = ", ".join(change.image for change in changes)
    reporter.log_waiting(f"Probing the catalog image {images}")
    try:
        run_probe_pods(client, [_build_probe_pod(client, change) for change in changes], reporter, Masker([]))
    except OlmUpgradeError as error:
        if isinstance(error, TimedOut) or "cannot pull" in error.message:
            hint = "Check the image's name, that the registry has it, and that the nodes may pull it."
            raise Refused(f"image: {error.message}", hint) from None
        reporter.log_warning(f"not checked: whether {images} can be pulled, since {error.message}")


def _find_reverting_controller(catalog: Obj) -> str:
    annotations = get_annotations(catalog)
    if "olm.catalogImageTemplate" in annotations:
        return "OLM, through the annotation olm.catalogImageTemplate"
    owners = get_nested(catalog, "metadata", "ownerReferences", default=[])
    controllers = [
        *filter(None, [annotations.get("operatorframework.io/managed-by")]),
        *list_manager_names([catalog]),
        *(f"{owner['kind']} {owner['name']}" for owner in owners if owner.get("controller")),
    ]
    return " and ".join(controllers)


def _build_probe_pod(client: Client, change: CatalogChange) -> Obj:
    """Build a pod that pulls `change.image`.

    It copies the pull secrets, placement and admitted security context of the catalog's current pod, if there is one.
    """
    pods = find_if_allowed(client, build_catalog_pods_query(change.ref)) if change.live else None
    secrets = [{"name": name} for name in get_nested(change.live, "spec", "secrets", default=[])]
    spec: Obj = pods[0]["spec"] if pods else {"securityContext": _POD_SECURITY_CONTEXT, "imagePullSecrets": secrets}
    security_context = spec["containers"][0].get("securityContext", {}) if pods else _CONTAINER_SECURITY_CONTEXT
    container = {"name": "catalog", "image": change.image, "securityContext": security_context}
    pod_spec = {key: value for key, value in spec.items() if key not in ("nodeName", "initContainers")}
    return build_pull_probe_pod(change.ref.namespace, {"spec": pod_spec | {"containers": [container]}})
