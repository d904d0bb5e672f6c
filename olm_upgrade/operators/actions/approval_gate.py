"""The approval gate: a plan is approved only after it has passed the preflight checks and was shown to the user."""

from collections.abc import Sequence
from dataclasses import replace

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import Refused
from olm_upgrade.kube.access import Permission, build_permissions
from olm_upgrade.operators.actions.bundle_preflight import BundlePreflight
from olm_upgrade.operators.actions.csv_replacement_writes import check_csv_deletion
from olm_upgrade.operators.actions.namespace_run import NamespaceRun, list_rollback_permissions
from olm_upgrade.operators.decisions.blockers import find_upgrade_block
from olm_upgrade.operators.decisions.hints import format_reinstall_hint
from olm_upgrade.operators.decisions.reviews import Review, can_skip_blocked_version
from olm_upgrade.operators.decisions.step_selection import RunHistory, find_upcoming_bundles
from olm_upgrade.operators.decisions.steps import Approve, BeginCsvReplacement, Done, Step, TargetBundles
from olm_upgrade.operators.explaining import previews
from olm_upgrade.operators.explaining.results import UpgradeError, UpgradeRefused
from olm_upgrade.operators.state.namespace_state import NamespaceState


class IntermediateBundlesBlocked(Exception):
    """The intermediate bundles `csvs` failed the preflight checks, for a reason that may not affect the target."""

    def __init__(self, csvs: frozenset[str]) -> None:
        super().__init__(", ".join(csvs))
        self.csvs = csvs


class ApprovalGate:
    def __init__(self, run: NamespaceRun) -> None:
        self._run = run
        self._preflight = BundlePreflight(run.options.skip_checks)
        self._previewed_csvs = {review.bundle.csv for review in run.result.reviews}
        self._previewed_replacement: BeginCsvReplacement | None = None
        self.has_changed_operator = False

    def confirm_start(
        self, step: Step, state: NamespaceState, target_bundles: TargetBundles, history: RunHistory
    ) -> bool:
        """Run the checks that are already possible, ask for confirmation, and lock. Return False in a dry run."""
        run = self._run
        plan, bundles = find_upcoming_bundles(step, state, target_bundles, history)
        reviews = self._preflight.review_bundles(run.client, state, plan, bundles) if plan else []
        self._raise_if_blocked(reviews, state, target_bundles, history)
        for target_bundle in target_bundles.values():  # Under a pin there is no plan to review yet.
            if "upgradeable" not in run.options.skip_checks and (blocker := find_upgrade_block(target_bundle, state)):
                raise self._build_refusal(blocker.message, blocker.remediation, state, target_bundles)
        steps = previews.describe_approval(step, state, target_bundles, reviews)
        if isinstance(step, BeginCsvReplacement):
            steps += map(
                previews.describe_conversion_migration, self._require_safe_replacement(step, state, target_bundles)
            )
        if reviews and "image" not in run.options.skip_checks:
            steps.append("before each approval, try the images in a pod that does nothing")
        has_old_version = any(operator.installed for operator in state.operators if operator.package in target_bundles)
        if run.options.rollback and has_old_version and not isinstance(step, Done):
            steps.append("if a new version does not stay up, put the old one back")
        if has_old_version and not isinstance(step, Done):
            steps.append(previews.RESTORE_ACCOUNT_ADDITIONS_STEP)
        failed_csvs = {operator.failed_csv for operator in state.operators}
        warnings = [f"{review.bundle} was rolled back before" for review in reviews if review.bundle.csv in failed_csvs]
        self._previewed_csvs |= {review.bundle.csv for review in reviews}
        self._previewed_replacement = step if isinstance(step, BeginCsvReplacement) else None
        return run.confirm_steps(steps, warnings, reviews, self._list_extra_permissions(reviews, state))

    def check_plan(
        self, step: Approve, state: NamespaceState, target_bundles: TargetBundles, history: RunHistory
    ) -> list[Review]:
        """Check the bundles of `step.plan` and probe their images. Return the reviews, or raise on a blocker."""
        run = self._run
        reviews = self._preflight.review_bundles(run.client, state, step.plan, step.plan.bundles)
        self._raise_if_blocked(reviews, state, target_bundles, history)
        self._show_reviews([review for review in reviews if review.bundle.csv not in self._previewed_csvs], step, state)
        reviews = self._preflight.probe_images(run.client, run.reporter, reviews)
        self._raise_if_blocked(reviews, state, target_bundles, history)
        return reviews

    def check_replacement(
        self, step: BeginCsvReplacement, state: NamespaceState, target_bundles: TargetBundles
    ) -> list[str]:
        """Return the CRDs whose objects must be migrated before the CSV is deleted."""
        migrations = self._require_safe_replacement(step, state, target_bundles)
        if not (self._previewed_replacement and self._previewed_replacement.csv_replacement == step.csv_replacement):
            self._run.confirm_steps(
                [previews.describe_csv_replacement(step), *map(previews.describe_conversion_migration, migrations)]
            )
        return migrations

    def _require_safe_replacement(
        self, step: BeginCsvReplacement, state: NamespaceState, target_bundles: TargetBundles
    ) -> list[str]:
        run = self._run
        if step.skips_version and not run.options.allow_reinstall:
            message = (
                f"{step.reason}. Going around it deletes the CSV {step.csv_replacement.remove}, which needs"
                " --allow-reinstall"
            )
            hint = format_reinstall_hint(state, step.csv_replacement.install, run.options.is_declarative)
            raise self._build_refusal(message, hint, state, target_bundles)
        try:
            return check_csv_deletion(run.client, state.name, step.csv_replacement.remove, run.options.skip_checks)
        except Refused as refusal:
            raise self._build_refusal(refusal.message, refusal.hint, state, target_bundles) from None

    def _raise_if_blocked(
        self, reviews: Sequence[Review], state: NamespaceState, target_bundles: TargetBundles, history: RunHistory
    ) -> None:
        run, blocked = self._run, [review for review in reviews if review.blockers]
        if not blocked:
            return
        csvs = frozenset(review.bundle.csv for review in blocked)
        if (
            all(can_skip_blocked_version(review, target_bundles, state) for review in blocked)
            and not csvs <= history.blocked_csvs
        ):
            for review in blocked:
                run.reporter.log_warning(review.blockers[0].message)
            raise IntermediateBundlesBlocked(csvs)
        blockers = [blocker for review in blocked for blocker in review.blockers]
        message = "\n".join(blocker.message for blocker in blockers)
        hint = "\n".join(dict.fromkeys(blocker.remediation for blocker in blockers))
        other_reviews = [review for review in run.result.reviews if review.bundle.csv not in csvs]
        run.result = replace(run.result, reviews=[*other_reviews, *blocked])
        raise self._build_refusal(message, hint, state, target_bundles)

    def _build_refusal(
        self, message: str, hint: str, state: NamespaceState, target_bundles: TargetBundles
    ) -> UpgradeError:
        if self.has_changed_operator:
            return UpgradeError(
                message + previews.describe_unreached_targets(state, target_bundles), hint, self._run.result
            )
        return UpgradeRefused(message, hint, self._run.result)

    def _show_reviews(self, reviews: list[Review], step: Approve, state: NamespaceState) -> None:
        """Report `reviews`. Prompt again only if `step` adds operators or a review `needs_confirmation`."""
        run = self._run
        new_dependencies = [bundle for bundle in step.dependencies if bundle.csv not in self._previewed_csvs]
        steps = [previews.describe_dependency(bundle, step.plan.bundles) for bundle in new_dependencies]
        is_rolling_back = any(
            operator.csv_replacement and operator.csv_replacement.is_rollback for operator in state.operators
        )
        self._previewed_csvs |= {review.bundle.csv for review in reviews}
        if (
            run.options.confirm
            and not is_rolling_back
            and (new_dependencies or any(review.needs_confirmation for review in reviews))
        ):
            approval = f"approve InstallPlan {step.plan.name} ({step.plan.contents})"
            run.confirm_steps(
                [*steps, approval], reviews=reviews, extra_permissions=self._list_extra_permissions(reviews, state)
            )
            return
        run.record_steps(steps, reviews=reviews)
        for review in reviews:
            lines = (f"{sign} {text}" for sign, text in previews.format_review_lines(review, show_all=False))
            run.reporter.log_step("\n".join([previews.format_review_title(review), *lines]))

    def _list_extra_permissions(self, reviews: Sequence[Review], state: NamespaceState) -> list[Permission]:
        required = list_rollback_permissions(state.name) if self._run.options.rollback else []
        if any("downtime" in change.dangers for review in reviews for change in review.changes):
            required += build_permissions(kinds.DEPLOYMENT, "list delete", state.name)
        return required
