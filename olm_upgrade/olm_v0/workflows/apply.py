"""Plan an install or an upgrade. Both use the same steps."""

from dataclasses import replace

from packaging.version import Version

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.kinds import CSV, DEPLOYMENT
from olm_upgrade.core.objects import Ref
from olm_upgrade.core.parallel import Task, spawn
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.customization.options import merge_options
from olm_upgrade.olm_v0.installation.baseline import build_base, choose_bases, parse_from_version
from olm_upgrade.olm_v0.installation.closest_release import find_closest_release
from olm_upgrade.olm_v0.installation.installation_state import InstallationState
from olm_upgrade.olm_v0.planning.compatibility import adapt_crd_to_kubernetes
from olm_upgrade.olm_v0.planning.customization import customize_crds, require_target_release_image
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.olm_v0.preflight import dry_run
from olm_upgrade.olm_v0.workflows.plan_builder import (
    check_initial_health,
    complete_plan,
    plan_objects,
    read_release_objects,
)
from olm_upgrade.olm_v0.workflows.result import OtherReleaseInstalled
from olm_upgrade.olm_v0.workflows.run_options import RunOptions
from olm_upgrade.releases import catalog
from olm_upgrade.releases.base import CustomizationOptions, Layout
from olm_upgrade.releases.release import Release
from olm_upgrade.releases.source import Source


def plan_apply(
    source: Source, client: Client, detection_task: Task[InstallationState], options: RunOptions
) -> Plan | None:
    """Return the plan for `options.target`, or None if `options.if_absent` is set and OLM is already installed."""
    target = options.target
    if options.if_absent and _is_installed(detection_task.result()):
        return None
    # Read the release concurrently with detection, so an invalid one fails fast even while the cluster is starting.
    from_version = parse_from_version(target)
    health_task = spawn(lambda: check_initial_health(client, detection_task.result(), options))
    release = source.resolve_target(target.version)
    installation = detection_task.result()
    if not options.upgrade:
        _require_no_other_release(release.version, installation)

    if source.rendered:
        installation = _with_rendered_layout(installation, release, source.name)
    stored_options = installation.record.bases[-1].options if installation.record else CustomizationOptions()
    desired = build_base(release, installation.layout, options.customization or merge_options(target, stored_options))
    require_target_release_image(desired.uncustomized_objects, desired.objects, release.version)
    crds = [
        adapt_crd_to_kubernetes(crd, installation.cluster.kubernetes)
        for crd in customize_crds(release.crds, desired.options)
    ]
    is_newer = installation.detection.version is None or installation.detection.version < release.version
    if is_newer and options.start_crd_dry_run and dry_run.NAME not in target.skip_checks:
        options.start_crd_dry_run(crds, release.version)
    target_read_task = spawn(read_release_objects, client, [desired])
    bases = choose_bases(installation, source, from_version)
    live = read_release_objects(client, bases, already_read=[desired]) | target_read_task.result()
    plan = plan_objects(client, installation, options, bases=bases, desired=desired, crds=crds, live=live)
    if (
        options.if_absent
        and installation.has_both_controllers
        and any(ref.kind == CSV.name for ref in plan.baseline.omitted)
    ):
        return None  # The installation is complete: the admin omitted packageserver deliberately.

    if installation.is_present and not any(base.objects or base.version in catalog.RELEASE_DATES for base in bases):
        plan = replace(plan, likely_installed=find_closest_release(client, source, installation.layout))
    return complete_plan(client, plan, installation, health_task.result(), options)


def _with_rendered_layout(installation: InstallationState, release: Release, source_name: str) -> InstallationState:
    """Return `installation` with the OLM namespace of the rendered file `release`, which may be any namespace.

    A file that uses the upstream default namespace is relocated to the installed one, like a published release.
    """
    namespace = next(Ref.from_object(obj).namespace for obj in release.objects if obj["kind"] == DEPLOYMENT.name)
    if namespace in (installation.layout.namespace, Layout().namespace):
        return installation
    if installation.is_present:
        raise Refused(
            f"{source_name} puts OLM in {namespace}, but it is installed in {installation.layout.namespace}",
            "Render it for the namespace that OLM is in, or it would make a second OLM.",
        )
    return replace(installation, layout=replace(installation.layout, namespace=namespace))


def _require_no_other_release(version: Version, installation: InstallationState) -> None:
    if installation.is_present and not installation.on_openshift and installation.detection.versions != [version]:
        installed = installation.detection.tag or "of unknown version"
        raise OtherReleaseInstalled(
            f"OLM {installed} is already installed in {installation.layout.namespace}, and was left as it is",
            is_newer=any(installed_version > version for installed_version in installation.detection.versions),
        )


def _is_installed(installation: InstallationState) -> bool:
    was_interrupted = (
        installation.unfinished and installation.last_run is not None and installation.last_run.action == "install"
    )
    return installation.on_openshift or (
        installation.has_both_controllers and installation.packageserver is not None and not was_interrupted
    )
