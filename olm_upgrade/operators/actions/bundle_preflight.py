"""Run the preflight checks of a bundle. Only the image probe writes: it creates pods, and always deletes them."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError, TimedOut
from olm_upgrade.core.objects import Obj, Ref, get_name, get_nested
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.core.progress import Reporter
from olm_upgrade.core.redaction import Masker
from olm_upgrade.kube.access import build_permissions, find_missing_permissions
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.preflight.probe_runner import build_pull_probe_pod, run_probe_pods
from olm_upgrade.operators.actions.storage_migration import check_migration
from olm_upgrade.operators.decisions.blockers import Blocker
from olm_upgrade.operators.decisions.hints import join_names, require_operator
from olm_upgrade.operators.decisions.plan_classification import find_upgrade_plan
from olm_upgrade.operators.decisions.reviews import Review, review_candidate
from olm_upgrade.operators.decisions.step_selection import partition_bundles
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.candidates import Candidate
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import InstallPlan
from olm_upgrade.operators.state.readers.candidate_reader import read_candidate

_CACHE_TTL_SECONDS = 30  # Objects may be created while the confirmation prompt is open.


@dataclass(frozen=True)
class _Probe:
    bundle: Bundle
    pod: Obj
    deployment: Obj
    pending_pull_secrets: tuple[str, ...]


class BundlePreflight:
    """Reviews bundles and caches what it reads, since OLM may offer the same bundle in successive plans."""

    def __init__(self, skip_checks: Collection[str] = ()) -> None:
        self._skip_checks = skip_checks
        self._candidates: dict[str, tuple[Candidate, float]] = {}
        self._probed_csvs: set[str] = set()

    def review_bundles(
        self,
        client: Client,
        state: NamespaceState,
        plan: InstallPlan,
        bundles: Iterable[Bundle],
        desired_configs: Mapping[str, Obj] | None = None,
    ) -> list[Review]:
        """Review `bundles`. `desired_configs` maps a package to the `spec.config` that the run will write first."""

        def review_bundle(bundle: Bundle) -> Review:
            operator = state.get_operator(bundle.package)
            config = (desired_configs or {}).get(bundle.package, operator.config if operator else {})
            cached = self._candidates.get(bundle.csv)
            if cached is None or cached[0].config != config or time.monotonic() - cached[1] > _CACHE_TTL_SECONDS:
                candidate = read_candidate(client, state, plan, bundle, config)
                cached = self._candidates[bundle.csv] = candidate, time.monotonic()
            return self._check_migrations(client, review_candidate(cached[0], state, self._skip_checks))

        return parallel_map(review_bundle, bundles)

    def _check_migrations(self, client: Client, result: Review) -> Review:
        """Add a blocker for each of `result.migrations` that would fail."""
        if result.blockers or "stored-version" in self._skip_checks:
            return result
        errors = parallel_map(lambda crd_name: check_migration(client, crd_name), result.migrations)
        blockers = (
            Blocker(
                "stored-version",
                f"{result.bundle} drops a stored version of {crd_name}, and the storage migration would fail: {error}",
                "Fix that cause, then run the same command again: it migrates the objects before the approval.",
            )
            for crd_name, error in zip(result.migrations, errors, strict=True)
            if error
        )
        return replace(result, blockers=tuple(blockers))

    def probe_images(self, client: Client, reporter: Reporter, reviews: list[Review]) -> list[Review]:
        """Pull the images of `reviews` in probe pods. Return `reviews`, with a blocker on a bundle that fails."""
        if "image" in self._skip_checks or not reviews:
            return reviews
        namespace = reviews[0].namespace
        if find_missing_permissions(client, build_permissions(kinds.POD, "create list watch delete", namespace)):
            reporter.log_warning(
                f"not checked: whether the images can be pulled (missing permission to run pods in {namespace})"
            )
            return reviews
        probes = [
            _Probe(
                bundle_review.bundle,
                build_pull_probe_pod(namespace, pod.template),
                candidate.after.deployments[name],
                pod.pending_pull_secrets,
            )
            for bundle_review in reviews
            if bundle_review.bundle.csv not in self._probed_csvs
            and (candidate := self._candidates[bundle_review.bundle.csv][0]).after
            for name, pod in candidate.pods.items()
        ]
        csvs = [candidate.after.csv for candidate, _ in self._candidates.values() if candidate.after]
        try:
            if probes:
                reporter.log_waiting(
                    f"Probing the images of {join_names([str(bundle_review.bundle) for bundle_review in reviews])}"
                )
                run_probe_pods(client, [probe.pod for probe in probes], reporter, Masker(csvs))
        except OlmUpgradeError as error:
            failed_probe = next((probe for probe in probes if get_name(probe.pod) in error.message), None)
            if failed_probe is None or isinstance(error, TimedOut):
                raise
            if (blocker := _build_probe_blocker(failed_probe, error)) and blocker.check not in self._skip_checks:
                return [
                    replace(entry, blockers=(blocker,)) if entry.bundle == failed_probe.bundle else entry
                    for entry in reviews
                ]
            reporter.log_warning(f"not checked: whether the images can be pulled, since {error.message}")
        self._probed_csvs |= {bundle_review.bundle.csv for bundle_review in reviews}
        return reviews


def review_available_upgrades(client: Client, state: NamespaceState, package: str | None) -> list[Review]:
    """Review each upgrade that OLM offers, or only that of `package`, including its dependencies."""
    operators = [require_operator(state, package)] if package else state.operators
    preflight = BundlePreflight()
    reviews: dict[str, Review] = {}
    for operator in operators:
        if plan := find_upgrade_plan(operator, state):
            contents = partition_bundles(plan, state, [operator.package])
            plan_reviews = preflight.review_bundles(client, state, plan, [*contents.requested, *contents.dependencies])
            reviews |= {bundle_review.bundle.csv: bundle_review for bundle_review in plan_reviews}
    return list(reviews.values())


def _build_probe_blocker(probe: _Probe, error: OlmUpgradeError) -> Blocker | None:
    """Return the blocker for `error`, or None if the operator's real pod would not necessarily fail too."""
    detail = error.message.removeprefix(f"{Ref.from_object(probe.pod)}: ")
    if detail.startswith("cannot pull"):
        if probe.pending_pull_secrets:
            return None
        remediation = "Check that the registry has the image, and that the nodes may pull it."
        return Blocker("image", f"{probe.bundle} cannot start: {detail}", remediation)
    # A rolling update needs quota for a new pod in addition to the old one, as the probe does.
    if "exceeded quota" in detail and get_nested(probe.deployment, "strategy", "type") != "Recreate":
        message = f"the pods of {probe.bundle} would be refused: {detail.partition('forbidden: ')[2] or detail}"
        return Blocker("pods", message, "Raise the ResourceQuota.")
    return None
