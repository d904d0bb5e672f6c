"""Check the controllers' RBAC permissions. A locally restricted role is preserved, but the target may need more."""

import json
from collections.abc import Iterator

from olm_upgrade.core.kinds import CLUSTER_ROLE, CLUSTER_ROLE_BINDING
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.installation.controller_rbac import (
    find_missing_grants,
    format_permissions,
    get_service_account,
    is_granted,
    list_controller_permissions,
    list_csv_permissions,
    to_rbac_rules,
)
from olm_upgrade.olm_v0.installation.detection import CONTROLLERS, get_program
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker
from olm_upgrade.releases.versions import format_tag


def _check_controller_permissions(context: CheckContext) -> Iterator[Finding]:
    plan = context.plan
    published = plan.target.uncustomized_objects or plan.target.objects
    bound_roles = {obj["roleRef"]["name"] for obj in published if obj["kind"] == CLUSTER_ROLE_BINDING.name}
    roles = [obj for obj in published if obj["kind"] == CLUSTER_ROLE.name and obj["metadata"]["name"] in bound_roles]
    # A permission that the release's own roles do not grant is not required.
    granted = [rule for role in roles for rule in role.get("rules") or []]
    release_permissions = [
        permission for permission in list_controller_permissions(plan.version) if is_granted(granted, permission)
    ]
    planned = {change.ref: change.desired for change in plan.changes if change.desired or change.action == "delete"}
    for account in {get_service_account(obj) for obj in plan.final_objects if get_program(obj) in CONTROLLERS}:
        required = [permission for obj in plan.final_objects for permission in list_csv_permissions(obj, account)]
        if missing := find_missing_grants(
            context.client, account, [*release_permissions, *required], plan.layout.binding_name, planned
        ):
            json_patch = json.dumps(
                [{"op": "add", "path": "/rules/-", "value": rule} for rule in to_rbac_rules(missing)]
            )
            role = next(
                (ref.name for ref in planned if ref.kind == CLUSTER_ROLE.name and ref.name in bound_roles), "ROLE"
            )
            yield build_blocker(
                f"{format_tag(plan.version)} must {format_truncated_list(format_permissions(missing), 8)}, and"
                f" {account} lacks permission",
                "Add those RBAC permissions first, or its pods will be Ready and do nothing:\n"
                f"kubectl patch clusterrole {role} --type=json -p '{json_patch}'",
            )


CHECK = Check("controller-rights", _check_controller_permissions)
