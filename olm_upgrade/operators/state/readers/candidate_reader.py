"""Read a `Candidate`, without writing. Anything that the user lacks permission to read is listed in `not_checked`."""

from collections.abc import Callable

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_labels, get_name
from olm_upgrade.core.parallel import parallel_map, spawn
from olm_upgrade.kube.api_errors import ApiError, Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.dry_runs import describe_inconclusive
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.candidates import Candidate, CsvHistory, ManifestError, Manifests, StoredObjects
from olm_upgrade.operators.state.conversion import list_conversion_crds
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import InstallPlan, OperatorGroup, parse_operator_group
from olm_upgrade.operators.state.readers.csv_edits import read_csv_history
from olm_upgrade.operators.state.readers.data_edits import list_overwritten_keys
from olm_upgrade.operators.state.readers.manifest_dry_runs import ManifestDryRunner, find_conversion_error
from olm_upgrade.operators.state.readers.manifests import PlanContents, UnreadableBundleError, read_manifests
from olm_upgrade.operators.state.readers.pod_admission_reader import PodAdmissionReader
from olm_upgrade.operators.state.readers.stored_objects import validate_stored_objects

_COMPARED_KINDS = (kinds.CRD, kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING, kinds.ROLE, kinds.ROLE_BINDING)


def read_candidate(client: Client, state: NamespaceState, plan: InstallPlan, bundle: Bundle, config: Obj) -> Candidate:
    operator = state.get_operator(bundle.package)
    installed = operator.bundle if operator else None
    try:
        manifests = read_manifests(client, plan, bundle.csv)
    except UnreadableBundleError as error:
        return Candidate(bundle, installed, config=config, not_checked=(f"all that {bundle} changes, since {error}",))

    reader, after = _CandidateReader(client, state.name), Manifests(tuple(manifests))
    plan_contents = PlanContents(client, plan, manifests)
    pod_reader = PodAdmissionReader(client, state.name, plan_contents, after, config)
    pod_tasks = {name: spawn(pod_reader.read, name) for name in after.deployments}
    live = reader.read_live_objects(after) if installed or after.crds else []
    live_csv = client.get(kinds.CSV.to_ref(installed.csv, state.name)) if installed else None
    before = Manifests(tuple(filter(None, (live_csv, *live))))
    dry_runner = ManifestDryRunner(client, state.name, plan_contents, before.crds)
    dry_run_task = spawn(reader.dry_run_manifests, dry_runner, manifests)
    same_name_csv = client.get(kinds.CSV.to_ref(bundle.csv, state.name))
    after = Manifests(tuple(obj for obj in after.objects if obj["kind"] not in reader.unreadable_kinds))
    # A rollback deletes the installed CSV first, which turns its conversion webhook off.
    is_rollback = bool(installed and installed.replaces == bundle.csv)
    reset_crds = list_conversion_crds(before.csv) if is_rollback else []
    live_crds, target_crds = before.crds, after.crds
    crd_results = parallel_map(
        lambda name: reader.check_objects(live_crds[name], target_crds[name], after.csv, name not in reset_crds),
        live_crds,
    )
    stored = dict(zip(live_crds, crd_results, strict=True))
    return Candidate(
        bundle=bundle,
        installed=installed,
        config=config,
        before=before,
        after=after,
        kubernetes_version=client.get_kubernetes_version(),
        other_groups=reader.list_other_groups(after),
        copied_from=get_labels(same_name_csv).get(kinds.COPIED_FROM, "") if same_name_csv else "",
        stored_objects={name: result for name, result in stored.items() if isinstance(result, StoredObjects)},
        csv_history=reader.read_history(state, live_csv) if live_csv and get_name(live_csv) != bundle.csv else None,
        overwritten_keys=reader.find_overwritten_keys(after) if installed and not is_rollback else {},
        manifest_errors=(
            *dry_run_task.result(),
            *(result for result in crd_results if isinstance(result, ManifestError)),
        ),
        pods={name: task.result() for name, task in pod_tasks.items()},
        not_checked=tuple(sorted(set(reader.not_checked))),
    )


class _CandidateReader:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self.not_checked: list[str] = []
        self.unreadable_kinds: set[str] = set()

    def read_live_objects(self, manifests: Manifests) -> list[Obj | None]:
        """Return the live CRDs and RBAC objects that `manifests` would overwrite, with None for an absent one."""

        def get_live_object(ref: Ref) -> Obj | None:
            try:
                return self._client.get(ref)
            except Forbidden:
                self.unreadable_kinds.add(ref.kind)
                self.not_checked.append(f"the bundle's {ref.kind}s, since the permission to get them is missing")
                return None

        refs = [
            kind.to_ref(name, self._namespace if kind.namespaced else "")
            for kind in _COMPARED_KINDS
            for name in (manifests.crds if kind == kinds.CRD else manifests.get_objects_by_name(kind.name))
        ]
        return parallel_map(get_live_object, refs)

    def list_other_groups(self, manifests: Manifests) -> tuple[OperatorGroup, ...]:
        def list_groups() -> tuple[OperatorGroup, ...]:
            groups = map(parse_operator_group, self._client.list_objects(Query(kinds.OPERATOR_GROUP, cached=True)))
            return tuple(group for group in groups if group.ref.namespace != self._namespace)

        if not any(
            manifests.list_api_descriptions(section, "owned")
            for section in ("customresourcedefinitions", "apiservicedefinitions")
        ):
            return ()
        return self._try_read("whether another OperatorGroup owns its APIs", list_groups) or ()

    def check_objects(
        self, live: Obj, target: Obj, target_csv: Obj, keeps_webhook: bool
    ) -> StoredObjects | ManifestError | None:
        """Validate the objects of the CRD `live` against `target`, unless a failing webhook makes them unreadable."""

        def check_crd() -> StoredObjects | ManifestError:
            error = find_conversion_error(self._client, live, target) if keeps_webhook else None
            return error or validate_stored_objects(self._client, live, target, target_csv)

        return self._try_read(f"the stored {get_name(live)}", check_crd)

    def read_history(self, state: NamespaceState, live_csv: Obj) -> CsvHistory | None:
        subject = f"whether {get_name(live_csv)} was edited"
        return self._try_read(subject, lambda: read_csv_history(self._client, state, live_csv))

    def find_overwritten_keys(self, manifests: Manifests) -> dict[Ref, list[str]]:
        targets = {
            kind.to_ref(name, self._namespace): manifest
            for kind in (kinds.CONFIG_MAP, kinds.SECRET)
            for name, manifest in manifests.get_objects_by_name(kind.name).items()
        }

        def list_keys(ref: Ref) -> list[str]:
            live = self._try_read(f"whether {ref} was edited", lambda: self._client.get(ref))
            return list_overwritten_keys(live, targets[ref]) if live else []

        return {ref: keys for ref, keys in zip(targets, parallel_map(list_keys, targets), strict=True) if keys}

    def dry_run_manifests(self, dry_runner: ManifestDryRunner, manifests: list[Obj]) -> list[ManifestError]:
        skipped: dict[str, list[str]] = {}  # By reason.

        def find_error(manifest: Obj) -> ManifestError | None:
            try:
                return dry_runner.find_error(manifest)
            except ApiError as error:
                skipped.setdefault(describe_inconclusive(error), []).append(f"{manifest['kind']} {get_name(manifest)}")
                return None

        errors = list(filter(None, parallel_map(find_error, manifests)))
        for reason, subjects in skipped.items():
            self.not_checked.append(f"whether OLM can write {format_truncated_list(sorted(subjects))}, since {reason}")
        return errors

    def _try_read[T](self, subject: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except ApiError as error:
            self.not_checked.append(f"{subject}, since {describe_inconclusive(error)}")
            return None
