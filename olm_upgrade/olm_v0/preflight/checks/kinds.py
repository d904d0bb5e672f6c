"""Block a target that uses kinds which neither the cluster nor the target defines."""

from collections.abc import Iterator

from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker


def _check_kinds(context: CheckContext) -> Iterator[Finding]:
    crds = [crd["spec"] for crd in context.plan.crd_definitions]
    defined = {
        (f"{crd['group']}/{v['name']}", crd["names"]["kind"]) for crd in crds for v in crd["versions"] if v["served"]
    }
    created = [change.ref for change in context.plan.writes if change.action == "create" and not change.is_crd]
    required = sorted({(ref.api_version, ref.kind) for ref in created} - defined)
    api_versions = sorted({api_version for api_version, _ in required})
    for api_version, resources in zip(
        api_versions, parallel_map(context.client.list_resources, api_versions), strict=True
    ):
        served = {resource["kind"] for resource in resources}
        if missing_kinds := [kind for version, kind in required if version == api_version and kind not in served]:
            yield build_blocker(
                f"the release has a {' and a '.join(missing_kinds)}, but the cluster does not serve {api_version}",
                "Install what provides that API first, or choose a release that does not need it.",
            )


CHECK = Check("kinds", _check_kinds)
