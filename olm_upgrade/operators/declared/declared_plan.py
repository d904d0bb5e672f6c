"""Plan the catalogs and operators of a cluster file. It writes nothing."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_name, get_nested, is_terminating
from olm_upgrade.core.parallel import parallel_map, spawn
from olm_upgrade.kube.access import build_permissions, find_missing_permissions
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.session import Session
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.installation.readiness import check_catalog
from olm_upgrade.operators.actions.bundle_preflight import BundlePreflight
from olm_upgrade.operators.actions.catalog_checks import check_catalog_change
from olm_upgrade.operators.actions.catalog_reconnect import (
    can_force_reconnect,
    describe_forced_reconnect,
    find_unrestored_catalogs,
)
from olm_upgrade.operators.actions.catalog_writes import CatalogChange
from olm_upgrade.operators.actions.namespace_reconciler import list_plan_permissions
from olm_upgrade.operators.actions.namespace_run import list_base_permissions
from olm_upgrade.operators.decisions.blockers import find_target_namespace_blockers, find_upgrade_block
from olm_upgrade.operators.decisions.convergence import (
    DeclarationProblem,
    NamespacePlan,
    NamespacePlanInputs,
    plan_namespace,
)
from olm_upgrade.operators.decisions.package_index import PackageIndex
from olm_upgrade.operators.decisions.reviews import can_skip_blocked_version
from olm_upgrade.operators.decisions.step_selection import RunHistory, find_upcoming_bundles
from olm_upgrade.operators.decisions.steps import Done
from olm_upgrade.operators.declarations import DeclaredCatalog, DeclaredOperator
from olm_upgrade.operators.explaining.previews import RESTORE_ACCOUNT_ADDITIONS_STEP, describe_possible_reinstall
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import parse_operator_group
from olm_upgrade.operators.state.readers.catalog_contents import (
    CatalogContents,
    find_global_namespace,
    read_catalog_contents,
)
from olm_upgrade.operators.state.readers.config_support import list_unsupported_config_fields
from olm_upgrade.operators.state.readers.context_reader import Packages, find_if_allowed
from olm_upgrade.operators.state.readers.namespace_reader import (
    MAX_INDIVIDUAL_READS,
    PERMISSIONS_HINT,
    OlmNotInstalledError,
    read_namespaces,
)
from olm_upgrade.operators.state.readers.scoped_lists import list_in_namespaces
from olm_upgrade.operators.state.undo import read_undo_record


@dataclass(frozen=True)
class OperatorsPlan:
    context: str
    global_namespace: str
    declared_catalogs: dict[Ref, str]  # Maps each catalog to its image.
    catalogs: tuple[CatalogChange, ...]
    namespaces: tuple[NamespacePlan, ...]
    new_catalog_namespaces: tuple[str, ...] = ()
    missing_permissions: tuple[str, ...] = ()
    reconnect_catalogs: tuple[Ref, ...] = ()  # Starting catalogs that OLM is forced to reconnect to.
    unrestored_catalogs: tuple[Ref, ...] = ()  # Catalogs that still have a killed run's temporary edits.
    probed_catalogs: tuple[CatalogChange, ...] = ()  # The changes whose image is pulled before any write.
    unverified_catalogs: tuple[Ref, ...] = ()  # Unchanged catalogs that do not serve, or that have an undo record.
    unverified_namespaces: tuple[str, ...] = ()  # Namespaces that an interrupted run created.
    catalog_problems: tuple[DeclarationProblem, ...] = ()
    # By catalog: what packageserver listed before its image was changed.
    old_packages: Mapping[Ref, Packages] = field(default_factory=dict, repr=False)
    allow_reinstall: bool = False

    @property
    def catalog_namespaces(self) -> set[str]:
        return {ref.namespace for ref in self.declared_catalogs}

    @property
    def new_namespaces(self) -> set[str]:
        return {*self.new_catalog_namespaces, *(plan.name for plan in self.namespaces if plan.creates_namespace)}

    @property
    def pending_catalog_namespaces(self) -> list[str]:
        """The namespaces that are new or unverified, and have no declared operator."""
        pending = {*self.new_catalog_namespaces, *self.unverified_namespaces}
        return sorted(pending - {plan.name for plan in self.namespaces})

    @property
    def has_changes(self) -> bool:
        has_catalog_work = (
            self.catalogs or self.unrestored_catalogs or self.unverified_catalogs or self.unverified_namespaces
        )
        return bool(has_catalog_work or any(namespace.steps for namespace in self.namespaces))

    @property
    def problems(self) -> list[DeclarationProblem]:
        problems = [
            *self.catalog_problems,
            *(problem for namespace in self.namespaces for problem in namespace.problems),
        ]
        if self.missing_permissions:
            problems.append(
                DeclarationProblem(
                    "", f"missing permission to {format_truncated_list(self.missing_permissions, 8)}", PERMISSIONS_HINT
                )
            )
        return problems

    @property
    def refused(self) -> bool:
        return bool(self.problems)

    @property
    def catalog_steps(self) -> list[str]:
        return [
            *(f"create Namespace {name}" for name in self.new_catalog_namespaces),
            *(f"pull {change.image} in a pod that runs nothing, before any write" for change in self.probed_catalogs),
            *map(str, self.catalogs),
            *(f"see that {ref} serves, which is not verified now" for ref in self.unverified_catalogs),
            *(
                f"keep Namespace {name}, which an interrupted run created; deleted if it stays empty"
                for name in self.pending_catalog_namespaces
                if name in self.unverified_namespaces
            ),
            *(f"undo an interrupted run's edits to {ref} and its Service" for ref in self.unrestored_catalogs),
            *map(describe_forced_reconnect, self.reconnect_catalogs),
        ]

    def does_the_same_as(self, other: OperatorsPlan) -> bool:
        """Return True if `other` has the same steps and writes the same values, which the steps only summarize."""

        def get_content(plan: OperatorsPlan) -> object:
            namespaces = {
                namespace.name: (namespace.steps, namespace.target_namespaces, namespace.changes, namespace.reviews)
                for namespace in plan.namespaces
            }
            return plan.catalog_steps, plan.catalogs, namespaces

        return get_content(self) == get_content(other)

    def to_dict(self) -> Obj:
        return {
            "hasChanges": self.has_changes,
            "refused": self.refused,
            "catalogs": self.catalog_steps,
            "namespaces": [
                {
                    "namespace": namespace.name,
                    "steps": list(namespace.steps),
                    "warnings": list(namespace.warnings),
                    "upgrades": [review.to_dict() for review in namespace.reviews],
                }
                for namespace in self.namespaces
            ],
            "problems": [problem.to_dict() for problem in self.problems],
        }


def plan_declared(
    session: Session,
    catalogs: Sequence[DeclaredCatalog],
    operators: Sequence[DeclaredOperator],
    *,
    catalog_namespace: str | None = None,
    olm_pending: bool = False,
    olm_objects: Sequence[Obj] = (),
    skip_checks: Collection[str] = (),
    allow_reinstall: bool = False,
) -> OperatorsPlan:
    """Plan the changes that make the cluster match `catalogs` and `operators`.

    With `olm_pending`, OLM is about to be installed or changed, so it and its catalog may be missing.
    `olm_objects` are the objects of the OLM that the file declares. They will exist before any operator is installed.
    """
    client = session.client
    global_namespace = catalog_namespace or find_global_namespace(client)
    images = {
        kinds.CATALOG_SOURCE.to_ref(entry.name, entry.namespace or global_namespace): entry.image for entry in catalogs
    }
    names = list(dict.fromkeys(entry.namespace for entry in operators))
    all_namespaces = sorted({*names, *(ref.namespace for ref in images)})
    contents_task = spawn(read_catalog_contents, client, all_namespaces, global_namespace)
    version_task = spawn(client.get_kubernetes_version)
    groups_task = spawn(list_in_namespaces, client, Query(kinds.OPERATOR_GROUP, page_size=500), set(names))
    existing = _read_namespace_objects(client, all_namespaces)
    # An earlier run rolled back the creation of these namespaces, and this run waits for their deletion.
    existing |= {
        name: None for name in all_namespaces if is_terminating(existing[name]) and read_undo_record(existing[name])
    }
    existing |= {
        get_name(obj): obj for obj in _filter_by_kind(kinds.NAMESPACE, olm_objects) if not existing.get(get_name(obj))
    }
    try:
        states = read_namespaces(client, names, global_namespace)
    except OlmNotInstalledError:
        if not olm_pending:
            raise
        states = [NamespaceState(name, client.transport.get_server_time()) for name in names]
    states = [_with_olm_groups(state, olm_objects) for state in states]
    unsupported_fields = [] if olm_pending else list_unsupported_config_fields(client, operators)
    contents = contents_task.result()

    changes = tuple(
        CatalogChange(ref, image, live)
        for ref, image in images.items()
        if get_nested(live := contents.catalogs.get(ref), "spec", "image") != image
    )
    plan = OperatorsPlan(
        client.transport.context.name, global_namespace, images, changes, (), allow_reinstall=allow_reinstall
    )
    plan = _with_catalogs_checked(client, plan, catalogs, contents, existing, skip_checks)
    unverified = [
        Ref.from_object(obj)
        for obj in (*map(existing.get, all_namespaces), *groups_task.result())
        if obj and read_undo_record(obj)
    ]
    known_catalogs = {*contents.catalogs, *images, *map(Ref.from_object, olm_objects)}
    repeated = {package for package, count in Counter(entry.package for entry in operators).items() if count > 1}

    def build_namespace_plan(state: NamespaceState) -> NamespacePlan:
        declared = [entry for entry in operators if entry.namespace == state.name]
        package_index = build_package_index(
            state,
            plan,
            contents,
            unknown_catalogs=contents.unavailable_catalogs
            | {*plan.unverified_catalogs, *(change.ref for change in changes)},
        )
        inputs = NamespacePlanInputs(
            package_index=replace(
                package_index,
                is_complete=package_index.is_complete and not olm_pending,
                missing_catalogs=frozenset() if olm_pending else _find_missing_catalogs(client, state, known_catalogs),
            ),
            namespace_exists=existing[state.name] is not None,
            kubernetes_version=version_task.result(),
            prefers_own_namespace=any(entry.package in repeated for entry in declared),
            unverified_refs=[ref for ref in unverified if state.name == (ref.namespace or ref.name)],
        )
        planned = _with_reviews(client, state, plan_namespace(state, declared, inputs), skip_checks)
        planned = _with_target_namespaces_checked(client, state, planned, skip_checks)
        config_problems = [
            DeclarationProblem(
                operator.source_location, f"the installed OLM has no {field_path}", "Remove it, or upgrade OLM."
            )
            for operator, field_path in unsupported_fields
            if operator.namespace == state.name
        ]
        planned = replace(planned, problems=(*config_problems, *planned.problems))
        if is_terminating(existing[state.name]):
            problem = DeclarationProblem(
                declared[0].source_location, f"{state.name} is being deleted", "Wait until it is gone."
            )
            return replace(planned, problems=(problem,))
        return planned

    plan = replace(
        plan,
        namespaces=tuple(parallel_map(build_namespace_plan, states)),
        new_catalog_namespaces=tuple(
            name for name in all_namespaces if existing[name] is None and name not in (global_namespace, *names)
        ),
        unverified_namespaces=tuple(ref.name for ref in unverified if ref.kind == kinds.NAMESPACE.name),
    )
    plan = _with_forced_reconnects(
        client, plan, contents, list(map(Ref.from_object, _filter_by_kind(kinds.CATALOG_SOURCE, olm_objects)))
    )
    return replace(plan, missing_permissions=_find_missing_permissions(client, plan))


def _find_missing_catalogs(client: Client, state: NamespaceState, known_catalogs: set[Ref]) -> frozenset[Ref]:
    """Return the catalogs of the Subscriptions in `state` that do not exist. One that cannot be read may exist."""

    def is_missing(ref: Ref) -> bool:
        return find_if_allowed(client, Query(kinds.CATALOG_SOURCE, ref.namespace, name=ref.name)) == []

    return frozenset(filter(is_missing, {operator.catalog for operator in state.operators} - known_catalogs))


def _with_catalogs_checked(
    client: Client,
    plan: OperatorsPlan,
    declared: Sequence[DeclaredCatalog],
    contents: CatalogContents,
    namespaces: Mapping[str, Obj | None],
    skip_checks: Collection[str],
) -> OperatorsPlan:
    problems = list(filter(None, parallel_map(lambda change: check_catalog_change(client, change), plan.catalogs)))
    paths = Counter(f"{catalog.namespace or plan.global_namespace}/{catalog.name}" for catalog in declared)
    problems += [
        DeclarationProblem("", f"the catalog {path} is declared twice, with and without its namespace", "Keep one.")
        for path, count in paths.items()
        if count > 1
    ]
    changed = {change.ref for change in plan.catalogs}
    unverified = [
        ref
        for ref in plan.declared_catalogs
        if ref not in changed
        if read_undo_record(contents.catalogs[ref]) or not check_catalog(ref, contents.catalogs[ref]).healthy
    ]
    # In a namespace that does not exist yet, no operator depends on the catalogs.
    probed = [change for change in plan.catalogs if get_nested(namespaces[change.ref.namespace], "metadata", "uid")]
    return replace(
        plan,
        catalog_problems=tuple(problems),
        unverified_catalogs=tuple(unverified),
        probed_catalogs=() if "image" in skip_checks else tuple(probed),
        old_packages={
            ref: {key: package for key, package in contents.packages.items() if key[0] == ref} for ref in changed
        },
    )


def build_package_index(
    state: NamespaceState, plan: OperatorsPlan, contents: CatalogContents, unknown_catalogs: set[Ref]
) -> PackageIndex:
    excludes_global = any(group.excludes_global_catalogs for group in state.groups)
    scope = {state.name} if excludes_global else {state.name, plan.global_namespace}
    known = {*contents.catalogs, *plan.declared_catalogs, *(ref for ref, _ in contents.packages)}
    return PackageIndex(
        catalogs=sorted(ref for ref in known if ref.namespace in scope),
        packages=contents.packages,
        pending_catalogs=frozenset(unknown_catalogs),
        probably_empty_catalogs=contents.probably_empty,
        preferred_catalogs=list(plan.declared_catalogs),
        is_complete=contents.is_complete or bool(contents.packages),
    )


def _filter_by_kind(kind: kinds.Kind, objects: Sequence[Obj]) -> list[Obj]:
    return [obj for obj in objects if obj["kind"] == kind.name]


def _with_olm_groups(state: NamespaceState, olm_objects: Sequence[Obj]) -> NamespaceState:
    present = {group.ref for group in state.groups}
    planned_groups = [
        group
        for group in map(parse_operator_group, _filter_by_kind(kinds.OPERATOR_GROUP, olm_objects))
        if group.ref.namespace == state.name and group.ref not in present
    ]
    return replace(state, groups=(*state.groups, *planned_groups)) if planned_groups else state


def _read_namespace_objects(client: Client, names: list[str]) -> dict[str, Obj | None]:
    def read_object(name: str) -> Obj | None:
        try:
            return client.get(kinds.NAMESPACE.to_ref(name))
        except Forbidden:
            return {}  # For a user with only namespaced permissions, assume that the namespace exists.

    is_many = len(names) > MAX_INDIVIDUAL_READS
    if is_many and (listed := find_if_allowed(client, Query(kinds.NAMESPACE, metadata_only=True, page_size=500))):
        return dict.fromkeys(names) | {get_name(namespace): namespace for namespace in listed}
    return dict(zip(names, parallel_map(read_object, names), strict=True))


def _with_reviews(
    client: Client, state: NamespaceState, plan: NamespacePlan, skip_checks: Collection[str]
) -> NamespacePlan:
    """Return `plan` with reviews of the first upgrade step, if OLM already offers it. Under a pin, OLM offers none."""
    upgrades = [
        change
        for change in plan.changes
        if change.target_bundle
        and (operator := state.get_operator(change.declared.package))
        and not operator.has_installed_bundle(change.target_bundle)
    ]
    target_bundles = {change.declared.package: change.target_bundle for change in upgrades if change.target_bundle}
    install_plan, bundles = find_upcoming_bundles(Done(), state, target_bundles, RunHistory())
    configs = {
        change.declared.package: change.spec["config"] or {} for change in plan.changes if "config" in change.spec
    }
    is_switched = any({"source", "channel"} & change.spec.keys() for change in upgrades) or plan.target_namespaces
    reviews = (
        BundlePreflight(skip_checks).review_bundles(client, state, install_plan, bundles, configs)
        if install_plan and not is_switched
        else []
    )
    failed_csvs = {
        operator.package: operator.failed_csv
        for operator in state.operators
        if operator.package in target_bundles and operator.failed_csv
    }
    failed_csvs |= {
        review.bundle.package: review.bundle.csv
        for review in reviews
        if review.blockers and can_skip_blocked_version(review, target_bundles, state)
    }
    failed_csvs = {package: csv for package, csv in failed_csvs.items() if csv != target_bundles[package].csv}
    locations = {entry.package: entry.source_location for entry in plan.declared}
    problems = [
        DeclarationProblem(locations.get(review.bundle.package, ""), blocker.message, blocker.remediation)
        for review in reviews
        if review.bundle.package not in failed_csvs
        for blocker in review.blockers
    ]
    reviewed = {review.bundle.package for review in reviews} - failed_csvs.keys()
    problems += [  # Under a pin there is no plan to review yet.
        DeclarationProblem(locations[package], blocker.message, blocker.remediation)
        for package, target_bundle in target_bundles.items()
        if package not in reviewed and "upgradeable" not in skip_checks
        if (blocker := find_upgrade_block(target_bundle, state))
    ]
    steps = [describe_possible_reinstall(csv, target_bundles[package]) for package, csv in failed_csvs.items()]
    steps += [
        f"replace the CSV {operator.installed.name}, which cannot run, with the version that OLM offers"
        for operator in state.operators
        if operator.package in target_bundles and operator.installed and state.get_workload(operator).cannot_run
    ]
    steps += [RESTORE_ACCOUNT_ADDITIONS_STEP] if target_bundles else []
    return replace(
        plan,
        steps=(*plan.steps, *steps),
        reviews=tuple(review for review in reviews if review.bundle.package not in failed_csvs),
        problems=(*plan.problems, *problems),
    )


def _with_target_namespaces_checked(
    client: Client, state: NamespaceState, plan: NamespacePlan, skip_checks: Collection[str]
) -> NamespacePlan:
    if not (plan.target_namespaces and state.groups and state.csvs):
        return plan
    groups = find_if_allowed(client, Query(kinds.OPERATOR_GROUP, cached=True)) if state.groups[0].provided_apis else []
    if groups is None:
        unchecked = "not checked: whether another OperatorGroup owns the same APIs (missing permission to list them)"
        plan = replace(plan, warnings=(*plan.warnings, unchecked))
    other_groups = [group for group in map(parse_operator_group, groups or []) if group.ref.namespace != state.name]
    problems = [
        DeclarationProblem(plan.declared[0].source_location, blocker.message, blocker.remediation)
        for blocker in find_target_namespace_blockers(state, plan.target_namespaces or (), other_groups)
        if blocker.check not in skip_checks
    ]
    return replace(plan, problems=(*plan.problems, *problems))


def _with_forced_reconnects(
    client: Client, plan: OperatorsPlan, contents: CatalogContents, olm_catalogs: Collection[Ref]
) -> OperatorsPlan:
    """Return `plan` with the catalogs to force a reconnect to: the file's own that the run will wait for."""
    own_catalogs = {
        ref: obj for ref, obj in contents.catalogs.items() if ref in plan.declared_catalogs or ref in olm_catalogs
    }
    plan = replace(
        plan, unrestored_catalogs=tuple(find_unrestored_catalogs(client, own_catalogs)) if own_catalogs else ()
    )
    awaited = list(plan.declared_catalogs) if plan.has_changes else []
    if any(namespace.is_waiting_for_catalogs for namespace in plan.namespaces):
        awaited += [ref for ref in olm_catalogs if ref not in awaited]
    changed = {change.ref for change in plan.catalogs}
    starting = [ref for ref in awaited if ref in changed or not check_catalog(ref, own_catalogs.get(ref)).healthy]
    return replace(plan, reconnect_catalogs=tuple(ref for ref in starting if can_force_reconnect(client, ref)))


def _find_missing_permissions(client: Client, plan: OperatorsPlan) -> tuple[str, ...]:
    required = [
        permission
        for namespace in plan.namespaces
        if namespace.steps
        for permission in (*list_base_permissions(namespace.name), *list_plan_permissions(namespace))
    ]
    for change in plan.catalogs:
        verbs = "patch" if change.live else "create patch delete"
        required += build_permissions(kinds.CATALOG_SOURCE, verbs, change.ref.namespace)
    if plan.new_catalog_namespaces:
        required += build_permissions(kinds.NAMESPACE, "create patch delete")
    return tuple(map(str, find_missing_permissions(client, required))) if required else ()
