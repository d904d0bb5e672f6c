"""Export a live cluster as a cluster file, with the local changes to OLM as patches."""

from dataclasses import dataclass, replace

from olm_upgrade.cluster_file.drift import strip_manager_markers
from olm_upgrade.cluster_file.file_writer import dump_cluster_file
from olm_upgrade.cluster_file.local_patches import build_local_change_patches
from olm_upgrade.cluster_file.model import ClusterFile, DeclaredOlm
from olm_upgrade.core import kinds
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.inputs import Target
from olm_upgrade.core.objects import Obj, Ref, get_nested, list_deployment_specs
from olm_upgrade.core.parallel import spawn
from olm_upgrade.core.redaction import has_redacted_text
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.installation.baseline import choose_bases, load_published_base, parse_from_version
from olm_upgrade.olm_v0.installation.installation_state import InstallationState, detect_installation
from olm_upgrade.olm_v0.planning.customization import customize_objects
from olm_upgrade.olm_v0.workflows.plan_builder import read_release_objects
from olm_upgrade.operators.declarations import DeclaredCatalog, DeclaredOperator
from olm_upgrade.operators.declared import export_declared
from olm_upgrade.releases.base import Base, CustomizationOptions, Layout
from olm_upgrade.releases.source import Source
from olm_upgrade.releases.versions import format_tag

_CATALOG_SETTINGS = ("secrets", "updateStrategy", "priority")
_CATALOG_POD_SETTINGS = ("extractContent", "nodeSelector", "tolerations", "affinity", "priorityClassName")


@dataclass(frozen=True)
class Export:
    text: str  # The file's content, unredacted.
    warnings: list[str]


def export_cluster(client: Client, source: Source, decisions: Target) -> Export:
    export_task = spawn(export_declared, client)
    installation = detect_installation(client)
    if not installation.is_present:
        raise Refused("this cluster has no OLM, so there is nothing to export")
    olm, sensitive_sections, warnings = None, [], []
    if not installation.on_openshift:
        base = _load_installed_release(installation, source, decisions)
        live = read_release_objects(client, [base])
        olm = _declare_olm(base, list(live.values()))
        sensitive_sections = ["the patches"] if _has_redacted_patch_text(base, olm) else []
        warnings = _list_olm_warnings(installation, base, set(live))
    catalogs, operators = export_task.result()
    warnings += _list_catalog_warnings(client, catalogs)
    sensitive_sections += [
        f"the config of {operator.package}" for operator in operators if _has_redacted_config(operator)
    ]
    if sensitive_sections:
        warnings.append(
            f"the file may hold credentials, in {format_truncated_list(sensitive_sections)}. Read it before you"
            " commit it"
        )
    return Export(dump_cluster_file(ClusterFile(olm, catalogs, operators)), warnings)


def _load_installed_release(installation: InstallationState, source: Source, decisions: Target) -> Base:
    """Return the installed release, with its uncustomized objects and the options stored in the record."""
    bases = choose_bases(installation, source, parse_from_version(decisions))
    if len(bases) > 1:
        raise Refused("OLM is half upgraded, so no one release describes it", "Run `olm-upgrade status`.")
    (base,) = bases
    if base.version is None:
        raise Refused(
            "the installed release cannot be detected", "`olm-upgrade plan` proposes one. Name it with --from."
        )
    if base.uncustomized_objects:
        return replace(base, objects=base.uncustomized_objects)
    if base.objects and base.options == CustomizationOptions():
        return base
    return replace(load_published_base(installation, source, base.version, required=True), options=base.options)


def _declare_olm(base: Base, live: list[Obj]) -> DeclaredOlm:
    assert base.version
    crds = [obj for obj in live if obj["kind"] == kinds.CRD.name]
    live = [strip_manager_markers(obj) for obj in live if obj not in crds]
    has_catalog = any(obj["kind"] == kinds.CATALOG_SOURCE.name for obj in live)

    def build_remaining_patches(options: CustomizationOptions) -> list[Obj]:
        assert base.version
        return build_local_change_patches(customize_objects(base.objects, base.version, options), live, crds)

    options = CustomizationOptions(image_mirrors=base.options.image_mirrors, default_catalog=has_catalog)
    options = replace(options, patches=build_remaining_patches(options))
    if options.image_mirrors and build_remaining_patches(options):
        # The mirrors would rewrite a manually added, unmirrored image, so express everything as patches.
        options = CustomizationOptions(default_catalog=has_catalog)
        options = replace(options, patches=build_remaining_patches(options))
    return DeclaredOlm(
        version=format_tag(base.version),
        default_catalog=None if has_catalog else False,
        image_mirrors=options.image_mirrors,
        patches=options.patches,
    )


def _has_redacted_patch_text(base: Base, olm: DeclaredOlm) -> bool:
    assert base.version
    patched = customize_objects(base.objects, base.version, CustomizationOptions(patches=olm.patches))
    return any(has_redacted_text(obj) for obj in patched if obj not in base.objects)


def _has_redacted_config(operator: DeclaredOperator) -> bool:
    config: Obj = dict(operator.config or {})
    container = {"name": "operator", "env": config.get("env", []), "envFrom": config.get("envFrom", [])}
    pod = {"containers": [container], "volumes": config.get("volumes", [])}
    template = {"metadata": {"annotations": config.get("annotations", {})}, "spec": pod}
    identity: Obj = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "operator"}}
    return has_redacted_text(identity | {"spec": {"template": template}})


def _list_olm_warnings(installation: InstallationState, base: Base, live_refs: set[Ref]) -> list[str]:
    warnings = []
    if installation.layout != Layout():
        warnings.append("this OLM has namespaces, names or a packageserver of its own; a new cluster gets upstream's")
    if omitted_refs := [
        ref for ref, obj in base.by_ref.items() if ref not in live_refs and any(list_deployment_specs(obj))
    ]:
        warnings.append(f"this OLM omits {format_truncated_list(omitted_refs)}, which a new cluster still gets")
    return warnings


def _list_catalog_warnings(client: Client, declared: list[DeclaredCatalog]) -> list[str]:
    warnings, images = [], {(catalog.name, catalog.image) for catalog in declared}
    for catalog in client.list_objects(Query(kinds.CATALOG_SOURCE)):
        ref, image = Ref.from_object(catalog), get_nested(catalog, "spec", "image")
        settings = [key for key in _CATALOG_SETTINGS if get_nested(catalog, "spec", key)]
        settings += [key for key in _CATALOG_POD_SETTINGS if get_nested(catalog, "spec", "grpcPodConfig", key)]
        if not image:
            warnings.append(f"{ref} is left out, since it has no image")
        elif settings and (ref.name, image) in images:
            warnings.append(
                f"a file cannot declare the {format_truncated_list(settings)} of {ref}, so a new cluster omits that"
            )
    return warnings
