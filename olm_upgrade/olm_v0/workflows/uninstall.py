"""Plan the removal of OLM. By default, all operators stay installed and keep running."""

from dataclasses import replace

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import get_annotations
from olm_upgrade.core.parallel import Task
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.execution.lock import get_lock_ref
from olm_upgrade.olm_v0.installation.baseline import build_baseline, choose_bases, parse_from_version
from olm_upgrade.olm_v0.installation.installation_state import ANCHOR_CRD, InstallationState, read_objects
from olm_upgrade.olm_v0.installation.omissions import find_omissions
from olm_upgrade.olm_v0.installation.record_store import DEFAULT_RECORD_NAMESPACE, NAMESPACE_ANNOTATION, get_record_ref
from olm_upgrade.olm_v0.installation.uninstall_inventory import read_inventory
from olm_upgrade.olm_v0.planning.crds import build_annotation_change
from olm_upgrade.olm_v0.planning.plan import Change, Plan
from olm_upgrade.olm_v0.planning.removal import plan_finalizer_removals, plan_removal
from olm_upgrade.olm_v0.workflows.run_options import RunOptions
from olm_upgrade.releases.base import Base, Layout
from olm_upgrade.releases.source import Source


def plan_uninstall(
    source: Source, client: Client, detection_task: Task[InstallationState], options: RunOptions
) -> Plan:
    installation, from_version = detection_task.result(), parse_from_version(options.target)
    _require_single_upstream_olm(installation)
    bases = choose_bases(installation, source, from_version)
    if installation.is_present and not any(base.objects for base in bases):
        raise Refused(
            "the installed release's manifests were not found, so OLM's objects cannot be identified",
            "Add that release to --source, or name one like it with --from VERSION.",
        )
    release_objects = read_objects(client, [ref for base in bases for ref in base.by_ref])
    omissions = find_omissions(client, installation, bases, bases[-1], release_objects, finishing=False)
    baseline = build_baseline(installation, bases, omissions, from_version)
    # Without the release manifests, the owner of the CRDs in OLM's API group is unknown.
    delete_crds = options.delete_crds and any(base.objects for base in bases)
    lock_and_record_refs = [get_lock_ref(installation.record_namespace), get_record_ref(installation.record_namespace)]
    inventory = read_inventory(client, installation, release_objects, lock_and_record_refs, delete_crds)
    changes = plan_removal(inventory, baseline, delete_crds)
    plan = Plan(
        operation="uninstall",
        cluster=installation.cluster,
        layout=installation.layout,
        installed=from_version or installation.detection.version,
        present=installation.is_present,
        baseline=baseline,
        target=Base(),
        changes=changes,
        repairs=list(plan_finalizer_removals(inventory, changes, installation.is_present)),
        operators=inventory.operators,
        unfinished=installation.is_uninstall_unfinished,
        updates_record=options.delete_crds and installation.record is not None,
        deletes_crds=options.delete_crds,
        record_namespace=installation.record_namespace,
    )
    if plan.has_changes and not options.delete_crds:
        plan = replace(plan, changes=[*changes, *_plan_record_namespace_annotation(client, installation)])
    return plan


def _require_single_upstream_olm(installation: InstallationState) -> None:
    if installation.on_openshift:
        raise Refused("this is OpenShift, whose OLM is part of the platform")
    if len(installation.namespaces) > 1:
        raise Refused(
            f"OLM runs in more than one namespace: {', '.join(installation.namespaces)}",
            "Remove one of them manually first.",
        )


def _plan_record_namespace_annotation(client: Client, installation: InstallationState) -> list[Change]:
    """Return the change, if needed, that annotates `ANCHOR_CRD` with a non-default record namespace.

    After OLM is removed, the next install has no other way to find the record.
    """
    if installation.record_namespace in (DEFAULT_RECORD_NAMESPACE, Layout().namespace):
        return []
    crd = client.get(ANCHOR_CRD)
    if crd is None or get_annotations(crd).get(NAMESPACE_ANNOTATION) == installation.record_namespace:
        return []
    return [
        build_annotation_change(
            crd, {NAMESPACE_ANNOTATION: installation.record_namespace}, ["annotated with the record's namespace"]
        )
    ]
