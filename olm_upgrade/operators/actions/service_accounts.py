"""Keep what users add to an operator's ServiceAccounts, which OLM overwrites whenever it executes an InstallPlan.

The additions are recorded on the Subscription before the approval, so that a later run restores them after a kill.
"""

from collections import Counter

import msgspec

from olm_upgrade.core import kinds
from olm_upgrade.core.kinds import OLM_FIELD_MANAGERS
from olm_upgrade.core.objects import Obj, Ref, get_annotations, get_managed_fields, get_nested
from olm_upgrade.core.progress import Reporter
from olm_upgrade.kube.access import build_permissions, find_missing_permissions
from olm_upgrade.kube.api_errors import Forbidden
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.olm_v0.installation.pods import is_active_pod
from olm_upgrade.operators.actions import olm_writes
from olm_upgrade.operators.actions.namespace_run import NamespaceRun
from olm_upgrade.operators.state import subscription_annotations
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import InstallPlan, Operator
from olm_upgrade.operators.state.readers.manifests import read_steps
from olm_upgrade.operators.state.readers.namespace_reader import PERMISSIONS_HINT
from olm_upgrade.operators.state.workload_status import get_pod_csv_name

_AUTOMOUNT_FIELD = "automountServiceAccountToken"
_MAX_POD_REPLACEMENTS = 5  # Per ServiceAccount. More would mean that admission does not add the pull secrets.


class AccountAdditions(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    csv: str  # The CSV whose InstallPlan overwrites the ServiceAccount.
    image_pull_secrets: list[str] = []
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    automount_service_account_token: bool | None = None


def has_recorded_additions(operator: Operator) -> bool:
    return subscription_annotations.ACCOUNT_ADDITIONS_ANNOTATION in get_annotations(operator.subscription)


def record_additions(run: NamespaceRun, state: NamespaceState, plan: InstallPlan) -> None:
    """Record the additions to each existing ServiceAccount that `plan` writes."""
    for bundle in plan.bundles:
        if (operator := state.get_operator(bundle.package)) is None:
            continue
        recorded = _read_recorded_additions(operator)
        current = dict(recorded)
        for name in {s["name"] for s in read_steps(run.client, plan, bundle.csv) if s["kind"] == "ServiceAccount"}:
            try:
                account = run.client.get(kinds.SERVICE_ACCOUNT.to_ref(name, state.name))
            except Forbidden:
                run.reporter.log_warning(
                    f"not checked: additions to ServiceAccount {name} (missing permission to get it)"
                )
                continue
            if account and (additions := _find_additions(account, bundle.csv)) != AccountAdditions(bundle.csv):
                current[name] = additions
        if current == recorded:
            continue
        if missing := find_missing_permissions(
            run.client, build_permissions(kinds.SERVICE_ACCOUNT, "patch", state.name)
        ):
            cause = f"OLM would drop your additions to ServiceAccount {', '.join(current)}"
            raise run.build_error(f"{cause}, and restoring them needs the permission to {missing[0]}", PERMISSIONS_HINT)
        olm_writes.annotate_subscription(
            run.client,
            operator,
            {subscription_annotations.ACCOUNT_ADDITIONS_ANNOTATION: msgspec.json.encode(current).decode()},
        )


class AdditionRestorer:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._replacement_counts = Counter[Ref]()

    def restore_additions(self, client: Client, state: NamespaceState) -> None:
        """Restore the recorded additions, and replace the pods that were admitted without them."""
        for operator in state.operators:
            for name, additions in _read_recorded_additions(operator).items():
                self._restore_account(client, kinds.SERVICE_ACCOUNT.to_ref(name, state.name), additions)

    def _restore_account(self, client: Client, ref: Ref, additions: AccountAdditions) -> None:
        was_patched = client.edit_object(ref, lambda account: _build_restoring_patch(account, additions))
        if was_patched:
            self._reporter.log_step(f"Restored your additions to {ref}")
        if self._replacement_counts[ref] >= _MAX_POD_REPLACEMENTS:
            return
        # Admission copies pull secrets and workload identities into a pod only when the pod is created.
        outdated_pods = [
            pod
            for pod in client.list_objects(
                Query(kinds.POD, ref.namespace, fields=f"spec.serviceAccountName={ref.name}")
            )
            if is_active_pod(pod) and get_pod_csv_name(pod) == additions.csv
            if was_patched or (additions.image_pull_secrets and not pod["spec"].get("imagePullSecrets"))
        ]
        self._replacement_counts[ref] += bool(outdated_pods)
        for pod in outdated_pods:
            client.delete(pod)


def finalize_account_additions(client: Client, reporter: Reporter, state: NamespaceState) -> None:
    """Restore the additions a last time and delete their record, unless an InstallPlan may still overwrite them."""
    AdditionRestorer(reporter).restore_additions(client, state)
    if not any(plan.is_installing for plan in state.plans):
        for operator in filter(has_recorded_additions, state.operators):
            olm_writes.annotate_subscription(
                client, operator, {subscription_annotations.ACCOUNT_ADDITIONS_ANNOTATION: None}
            )


def _read_recorded_additions(operator: Operator) -> dict[str, AccountAdditions]:
    try:
        text = get_annotations(operator.subscription).get(subscription_annotations.ACCOUNT_ADDITIONS_ANNOTATION, "{}")
        return msgspec.json.decode(text, type=dict[str, AccountAdditions])
    except msgspec.DecodeError:
        return {}


def _find_additions(account: Obj, csv_name: str) -> AccountAdditions:
    """Return the settings of `account` that a field manager other than OLM has set."""
    managed_fields = [
        entry.get("fieldsV1", {})
        for entry in get_managed_fields(account)
        if entry.get("manager") not in OLM_FIELD_MANAGERS
    ]

    def select_entries(section: str) -> dict[str, str]:
        keys = {
            key for fields in managed_fields for key in get_nested(fields, "f:metadata", f"f:{section}", default={})
        }
        entries = get_nested(account, "metadata", section, default={}).items()
        # kubectl's last-applied-configuration describes another writer's apply, and is no setting.
        return {key: value for key, value in entries if f"f:{key}" in keys and not key.startswith("kubectl.")}

    has_added_secrets = any("f:imagePullSecrets" in fields for fields in managed_fields)
    secrets = _list_pull_secrets(account) if has_added_secrets else []
    has_set_automount = any(f"f:{_AUTOMOUNT_FIELD}" in fields for fields in managed_fields)
    automount = account.get(_AUTOMOUNT_FIELD) if has_set_automount else None
    return AccountAdditions(csv_name, secrets, select_entries("labels"), select_entries("annotations"), automount)


def _list_pull_secrets(account: Obj) -> list[str]:
    return [secret["name"] for secret in account.get("imagePullSecrets") or [] if secret.get("name")]


def _build_restoring_patch(account: Obj, additions: AccountAdditions) -> Obj | None:
    patch: Obj = {"metadata": {}}
    for section, entries in (("labels", additions.labels), ("annotations", additions.annotations)):
        if not entries.items() <= get_nested(account, "metadata", section, default={}).items():
            patch["metadata"][section] = entries
    secrets = _list_pull_secrets(account)
    if missing := [name for name in additions.image_pull_secrets if name not in secrets]:
        patch["imagePullSecrets"] = [{"name": name} for name in (*secrets, *missing)]
    if additions.automount_service_account_token not in (None, account.get(_AUTOMOUNT_FIELD)):
        patch[_AUTOMOUNT_FIELD] = additions.automount_service_account_token
    return None if patch == {"metadata": {}} else patch
