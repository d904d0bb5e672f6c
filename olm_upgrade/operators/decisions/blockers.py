"""Find the reasons not to approve a bundle. OLM offers such bundles, and approving one blocks the whole namespace."""

import shlex
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.manifests.crd_schemas import get_storage_version, list_dropped_stored_versions, list_version_names
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.operators.check_names import CheckName
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.candidates import Candidate, ManifestError, Manifests
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import OperatorGroup, get_install_modes
from olm_upgrade.operators.state.ranges import parse_semver

_BUILT_IN_GROUPS = ("apiextensions.k8s.io", "extensions", "networking.k8s.io", "policy", "scheduling.k8s.io")


@dataclass(frozen=True)
class Blocker:
    check: CheckName
    message: str
    remediation: str


@dataclass(frozen=True)
class NotChecked:
    subject: str  # What could not be checked, and why.


def find_blockers(candidate: Candidate, namespace: str, target_namespaces: Sequence[str] | None) -> list[Blocker]:
    bundle, after = candidate.bundle, candidate.after
    if after is None:
        return []
    return [
        *find_spec_blockers(
            bundle, after.csv.get("spec") or {}, namespace, target_namespaces, candidate.kubernetes_version
        ),
        *_check_crds(candidate, after),
        *_check_csv_name(candidate, namespace),
        *_check_api_owners(
            str(bundle), _get_provided_apis(after), candidate.other_groups, namespace, target_namespaces
        ),
        *(_describe_manifest_error(bundle, error, namespace) for error in candidate.manifest_errors),
    ]


def find_upgrade_block(bundle: Bundle, state: NamespaceState) -> Blocker | None:
    """Return a blocker if `bundle` would replace a CSV whose OperatorCondition reports Upgradeable=False."""
    operator = state.get_operator(bundle.package)
    csvs = [csv for csv in (operator.installed, operator.outgoing) if csv] if operator else []
    blocking_csv = next((csv for csv in csvs if csv.name in state.upgrade_blocks), None)
    if blocking_csv is None or any(csv.name == bundle.csv for csv in csvs):
        return None
    return Blocker(
        "upgradeable",
        f"{blocking_csv.bundle} reports Upgradeable=False, so OLM would not start {bundle}:"
        f" {state.upgrade_blocks[blocking_csv.name]}",
        "Wait until the operator clears the condition, then run the same command again. To read the condition:\n"
        f"kubectl get operatorconditions.operators.coreos.com -n {state.name} {blocking_csv.name} -o yaml",
    )


def list_migrations(candidate: Candidate) -> list[str]:
    """Return the CRDs that lose a stored version, but whose current storage version remains to migrate to."""
    target_crds = candidate.after.crds if candidate.after else {}
    return [
        name
        for name, live_crd in candidate.before.crds.items()
        if name in target_crds
        and (dropped := list_dropped_stored_versions(live_crd, target_crds[name]))
        and get_storage_version(live_crd) not in dropped
    ]


def find_spec_blockers(
    bundle: Bundle, spec: Obj, namespace: str, target_namespaces: Sequence[str] | None, kubernetes_version: str
) -> Iterator[Blocker]:
    """Yield the blockers that need only the CSV `spec` from the catalog: install modes and Kubernetes version."""
    yield from _check_install_modes(bundle, get_install_modes(spec), namespace, target_namespaces)
    minimum_version = parse_semver(spec.get("minKubeVersion"))
    cluster_version = parse_semver(kubernetes_version.partition("-")[0])
    if minimum_version and cluster_version and minimum_version > cluster_version:
        yield Blocker(
            "kubernetes-version",
            f"{bundle} needs Kubernetes {minimum_version} or newer, and the cluster runs {cluster_version}",
            "Upgrade Kubernetes first.",
        )


def find_target_namespace_blockers(
    state: NamespaceState, target_namespaces: Sequence[str], other_groups: Sequence[OperatorGroup]
) -> Iterator[Blocker]:
    """Yield the blockers of changing the OperatorGroup to `target_namespaces`, for the installed operators.

    If two OperatorGroups then provide the same API, OLM deletes the Deployment of either operator.
    """
    for name, csv in state.csvs.items():
        if not state.workloads[name].cannot_run:
            yield from _check_install_modes(csv.bundle, csv.install_modes, state.name, target_namespaces)
    provided_apis = state.groups[0].provided_apis
    yield from _check_api_owners(
        f"an operator in {state.name}", provided_apis, other_groups, state.name, target_namespaces
    )


def get_required_install_modes(namespace: str, target_namespaces: Sequence[str]) -> set[str]:
    """Return the install modes that an OperatorGroup in `namespace` with `target_namespaces` requires."""
    if len(target_namespaces) > 1:
        return {"MultiNamespace", "OwnNamespace"} if namespace in target_namespaces else {"MultiNamespace"}
    return {{"": "AllNamespaces", namespace: "OwnNamespace"}.get(target_namespaces[0], "SingleNamespace")}


def _check_install_modes(
    bundle: Bundle, supported_modes: frozenset[str], namespace: str, target_namespaces: Sequence[str] | None
) -> Iterator[Blocker]:
    if target_namespaces and (
        missing_modes := get_required_install_modes(namespace, target_namespaces) - supported_modes
    ):
        yield Blocker(
            "install-mode",
            f"{bundle} does not support {' or '.join(sorted(missing_modes))},"
            f" which the OperatorGroup in {namespace} needs;"
            f" it supports {', '.join(sorted(supported_modes)) or 'none'}",
            "Change the namespaces that the OperatorGroup targets (`watch`, in a cluster file), or the version.",
        )


def _check_crds(candidate: Candidate, after: Manifests) -> Iterator[Blocker]:
    bundle = candidate.bundle
    for name, live_crd in candidate.before.crds.items():
        if name in after.crds and (current_version := get_storage_version(live_crd)) not in list_version_names(
            after.crds[name]
        ):
            target_version = get_storage_version(after.crds[name])
            yield Blocker(
                "stored-version",
                f"{bundle} drops {current_version} from {name}, whose objects are stored in it",
                f"The objects need a storage migration from {current_version} to {target_version}. First upgrade to a"
                f" version of {bundle.package} that serves both and stores {target_version}: the upgrade after that"
                " one migrates them."
                " If the catalog has no such version, follow the operator's own migration guide.",
            )
    for name, stored in candidate.stored_objects.items():
        if stored.invalid:
            message = f"the schema of {name} in {bundle} refuses {format_truncated_list(stored.invalid)}"
            yield Blocker("stored-data", message, "Correct those objects first: OLM would fail halfway.")
        if stored.pruned:
            message = (
                f"the schema of {name} in {bundle} drops fields that are in use: {format_truncated_list(stored.pruned)}"
            )
            yield Blocker(
                "stored-data", message, "Remove those values, or accept their loss with --skip-check stored-data."
            )


def _describe_manifest_error(bundle: Bundle, error: ManifestError, namespace: str) -> Blocker:
    ref = error.ref
    match error.reason:
        case "missing-api" if ref.group in _BUILT_IN_GROUPS:
            hint = f"Choose a version of {bundle.package} that supports this version of Kubernetes."
        case "missing-api":
            hint = f"Install the CRD for {ref.kind} ({ref.api_version}) first."
        case "unsupported-kind":
            hint = f"Choose another version of {bundle.package}, or report the manifest to its maintainers."
        case "role-ref":
            target = shlex.join([f"{ref.kind.lower()}s", ref.name, *(["-n", ref.namespace] if ref.namespace else [])])
            hint = (
                "Save the binding and delete it, so that OLM creates it again. Its subjects lack its permissions until"
                f" the upgrade:\nkubectl get {target} -o yaml >> {shlex.quote(f'{ref.name}.yaml')}"
                f" && kubectl delete {target}"
            )
        case "conversion":
            hint = f"Restore the webhook first. To find the cause:\nolm-upgrade operators explain -n {namespace}"
        case "rejected":
            hint = "Change the policy or the live object that the error names, or choose another version."
    return Blocker("manifests", f"OLM would fail to write {ref} for {bundle}: {error.detail}", hint)


def _check_csv_name(candidate: Candidate, namespace: str) -> Iterator[Blocker]:
    """Yield a blocker if `namespace` has a copied CSV with the name of the candidate's CSV.

    OLM would treat the copy as the plan's own CSV, mark the plan Complete, and install nothing.
    """
    if source_namespace := candidate.copied_from:
        yield Blocker(
            "csv-name",
            f"{candidate.bundle} already runs in {source_namespace} and watches {namespace},"
            " so OLM cannot install it there again",
            f"Use the one in {source_namespace}, remove it, or have it watch other namespaces.",
        )


def _get_provided_apis(after: Manifests) -> set[str]:
    return {
        *(
            f"{entry.get('kind')}.{entry.get('version')}.{entry['name'].partition('.')[2]}"
            for entry in after.list_api_descriptions("customresourcedefinitions", "owned")
        ),
        *(
            f"{entry.get('kind')}.{entry.get('version')}.{get_nested(entry, 'group')}"
            for entry in after.list_api_descriptions("apiservicedefinitions", "owned")
        ),
    }


def _check_api_owners(
    owner: str,
    provided_apis: Set[str],
    other_groups: Sequence[OperatorGroup],
    namespace: str,
    target_namespaces: Sequence[str] | None,
) -> Iterator[Blocker]:
    for group in other_groups:
        if (
            target_namespaces
            and _has_namespace_overlap(group, namespace, target_namespaces)
            and (shared_apis := provided_apis & group.provided_apis)
        ):
            yield Blocker(
                "api-owner",
                f"{owner} owns {format_truncated_list(sorted(shared_apis))}, as does an operator under {group.ref},"
                " which watches some of the same namespaces",
                f"Remove that operator from {group.ref.namespace}, or have the two watch different namespaces.",
            )


def _has_namespace_overlap(group: OperatorGroup, namespace: str, target_namespaces: Sequence[str]) -> bool:
    """Return True if `group` shares a namespace with ours. OLM counts a group's own namespace among its targets."""
    group_namespaces = group.target_namespaces or ()
    return "" in (*group_namespaces, *target_namespaces) or bool(
        {group.ref.namespace, *group_namespaces} & {namespace, *target_namespaces}
    )
