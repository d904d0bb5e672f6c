"""The review of a bundle before its approval: changes, deprecations and blockers."""

from collections.abc import Collection
from dataclasses import dataclass

from olm_upgrade.core.objects import Obj
from olm_upgrade.operators.decisions.blockers import (
    Blocker,
    NotChecked,
    find_blockers,
    find_spec_blockers,
    find_upgrade_block,
    list_migrations,
)
from olm_upgrade.operators.decisions.comparison import (
    BundleChange,
    compare_manifests,
    compare_requirements,
    describe_migration,
)
from olm_upgrade.operators.decisions.local_change_check import check_local_changes
from olm_upgrade.operators.decisions.pod_check import check_pods
from olm_upgrade.operators.decisions.steps import TargetBundles
from olm_upgrade.operators.state.bundles import Bundle
from olm_upgrade.operators.state.candidates import Candidate
from olm_upgrade.operators.state.namespace_state import NamespaceState


@dataclass(frozen=True)
class Review:
    namespace: str
    bundle: Bundle
    installed: Bundle | None
    changes: tuple[BundleChange, ...]
    deprecations: tuple[str, ...]
    blockers: tuple[Blocker, ...]
    not_checked: tuple[str, ...]
    kubernetes_version: str = ""
    migrations: tuple[str, ...] = ()  # The CRDs whose objects must be migrated before the approval.

    @property
    def needs_confirmation(self) -> bool:
        """True if a change is dangerous, so that a later step of an upgrade needs its own confirmation."""
        return any(change.dangers for change in self.changes)

    def to_dict(self) -> Obj:
        return {
            "namespace": self.namespace,
            "package": self.bundle.package,
            "from": self.installed.label if self.installed else None,
            "to": self.bundle.label,
            "csv": self.bundle.csv,
            "changes": [
                {"topic": change.topic, "action": change.action, "text": change.text, "dangers": list(change.dangers)}
                for change in self.changes
            ],
            "deprecations": list(self.deprecations),
            "blockers": [
                {"check": blocker.check, "message": blocker.message, "cure": blocker.remediation}
                for blocker in self.blockers
            ],
            "migrations": list(self.migrations),
            "notChecked": list(self.not_checked),
        }


def review_candidate(candidate: Candidate, state: NamespaceState, skip_checks: Collection[str] = ()) -> Review:
    bundle, operator = candidate.bundle, state.get_operator(candidate.bundle.package)
    changes = (
        compare_manifests(candidate.before, candidate.after, state.target_namespaces == ("",), candidate.config)
        if candidate.after
        else []
    )
    package = state.get_package(operator) if operator else None
    findings = [
        find_upgrade_block(bundle, state),
        *(check_local_changes(candidate, operator) if operator and "local-changes" not in skip_checks else ()),
        *find_blockers(candidate, state.name, state.target_namespaces),
        *check_pods(candidate, state.name),
    ]
    blockers = [finding for finding in findings if isinstance(finding, Blocker)]
    not_checked = [finding.subject for finding in findings if isinstance(finding, NotChecked)]
    migrations = list_migrations(candidate)
    changes += (describe_migration(candidate.before.crds[name]) for name in migrations)
    return Review(
        namespace=state.name,
        bundle=bundle,
        installed=candidate.installed,
        changes=(*changes, *compare_requirements(candidate.installed, bundle)),
        deprecations=tuple(
            package.list_deprecations(operator.get_spec_field("channel"), bundle.csv) if package and operator else ()
        ),
        blockers=tuple(blocker for blocker in blockers if blocker.check not in skip_checks),
        not_checked=tuple(dict.fromkeys((*candidate.not_checked, *not_checked))),
        kubernetes_version=candidate.kubernetes_version,
        migrations=tuple(migrations),
    )


def can_skip_blocked_version(bundle_review: Review, target_bundles: TargetBundles, state: NamespaceState) -> bool:
    """Return True if the reviewed bundle is an intermediate version whose blockers need not affect the target."""
    target_bundle, operator = (
        target_bundles.get(bundle_review.bundle.package),
        state.get_operator(bundle_review.bundle.package),
    )
    if (
        target_bundle is None
        or target_bundle.csv == bundle_review.bundle.csv
        or operator is None
        or operator.installed is None
    ):
        return False
    if find_upgrade_block(bundle_review.bundle, state):  # Even with --skip-check: a reinstall deletes the blocking CSV.
        return False
    skippable_checks = {"image"}
    channel = state.get_channel(operator)
    if channel and channel.head.csv == target_bundle.csv:  # The catalog describes only its head.
        target_blockers = find_spec_blockers(
            target_bundle, channel.head_spec, state.name, state.target_namespaces, bundle_review.kubernetes_version
        )
        skippable_checks |= {"install-mode", "kubernetes-version"} - {blocker.check for blocker in target_blockers}
    return all(blocker.check in skippable_checks for blocker in bundle_review.blockers)
