"""Plan notes and warnings about release detection, stored options and omitted objects."""

from collections.abc import Iterator

from olm_upgrade.manifests.summaries import get_object_pronoun
from olm_upgrade.olm_v0.installation.installation_state import InstallationState
from olm_upgrade.olm_v0.installation.omissions import OPTIONAL_KINDS
from olm_upgrade.olm_v0.installation.record_store import DEFAULT_RECORD_NAMESPACE, get_record_ref
from olm_upgrade.olm_v0.planning.compatibility import is_adapted_crd
from olm_upgrade.olm_v0.planning.customization import describe_dropped_options, describe_options
from olm_upgrade.olm_v0.planning.plan import Finding, Plan
from olm_upgrade.releases import catalog
from olm_upgrade.releases.images import list_images, split_image
from olm_upgrade.releases.versions import format_tag


def list_plan_notes(plan: Plan, installation: InstallationState) -> Iterator[Finding]:
    if plan.version > catalog.NEWEST_VERSION:
        yield Finding("", "note", f"{format_tag(plan.version)} is newer than the releases that this olm-upgrade knows")
    if not installation.record_readable:
        consequence = "so this plan ignores remembered options and unfinished runs"
        yield Finding(
            "",
            "warning",
            f"missing permission to read the record ({get_record_ref(installation.record_namespace)}), {consequence}",
        )
    elif installation.record and not installation.current_record:
        yield Finding(
            "",
            "note",
            "OLM was changed without olm-upgrade since its last run, so the plan compares with the detected release",
        )
    if plan.unfinished:
        yield Finding("", "note", "an earlier run did not finish; this one completes it")
    if options := describe_options(plan.target.options):
        yield Finding("", "note", f"options, remembered for later runs: {', '.join(options)}")
    if installation.record:
        for dropped in describe_dropped_options(installation.record.bases[-1].options, plan.target.options):
            yield Finding("", "warning", dropped)
    if plan.record_namespace != DEFAULT_RECORD_NAMESPACE and not installation.record:
        yield Finding(
            "", "note", f"{DEFAULT_RECORD_NAMESPACE} refuses writes, so the lock and the record go in {plan.namespace}"
        )
    yield from _list_omission_notes(plan, installation)
    if any(change.redefines_crd and is_adapted_crd(change.manifest) for change in plan.writes):
        yield Finding(
            "", "note", "the CSV CRD's rule for spec.release is reworded, since this Kubernetes may refuse upstream's"
        )
    yield from _list_baseline_warnings(plan, installation)
    yield from _list_new_image_warnings(plan)


def _list_omission_notes(plan: Plan, installation: InstallationState) -> Iterator[Finding]:
    omitted_refs = [
        ref for ref in plan.target.by_ref if ref in plan.baseline.omitted and ref.kind not in OPTIONAL_KINDS
    ]
    if omitted_refs:
        yield Finding(
            "",
            "note" if installation.current_record else "warning",
            f"this OLM goes without {', '.join(map(str, omitted_refs))}; the run leaves"
            f" {get_object_pronoun(omitted_refs)} out",
            f"To have {get_object_pronoun(omitted_refs)} created, add --restore-missing.",
        )


def _list_baseline_warnings(plan: Plan, installation: InstallationState) -> Iterator[Finding]:
    hint = "Add the installed release to --source, or name one like it with --from VERSION."
    if likely_version := plan.likely_installed:
        hint = (
            f"It is most like {format_tag(likely_version)}. To compare with that, add --from"
            f" {format_tag(likely_version)}."
        )
    effect = "so nothing of it is pruned, and every value that differs from the target is a conflict"
    for base in plan.baseline.bases:
        if not base.objects and base.version:
            yield Finding(
                "", "warning", f"the source has no {format_tag(base.version)} to compare with, {effect}", hint
            )
    if installation.is_present and not any(base.version for base in plan.baseline.bases):
        yield Finding("", "warning", f"the installed release cannot be determined, {effect}", hint)
    elif installation.detection.mixed and not plan.unfinished:
        detected_tags = " and ".join(map(format_tag, installation.detection.versions))
        yield Finding(
            "", "warning", f"the CSV and the controllers name different images; found parts of {detected_tags}"
        )


def _list_new_image_warnings(plan: Plan) -> Iterator[Finding]:
    def get_host(image: str) -> str:
        return image.partition("/")[0]

    def get_repositories(objects: list[dict[str, object]]) -> set[str]:
        return {
            split_image(image)[0] for image in list_images(obj for obj in objects if obj["kind"] != "CatalogSource")
        }

    target_repositories, final_repositories = (
        get_repositories(plan.target.objects),
        get_repositories(plan.final_objects),
    )
    live_repositories = get_repositories([change.before for change in plan.changes if change.before])
    if live_repositories and target_repositories - final_repositories:
        for repository in sorted((final_repositories & target_repositories) - live_repositories):
            hint = f"If the nodes cannot reach it, copy it and add --image-mirror {get_host(repository)}=YOUR-REGISTRY."
            yield Finding(
                "", "warning", f"the target also uses {repository}, which you have not moved like the others", hint
            )
