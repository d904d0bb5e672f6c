"""Check that the server accepts the probe objects that verify that the controllers reconcile."""

from collections.abc import Iterator

from olm_upgrade.core.objects import Obj
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.api_errors import ApiError, NotFound
from olm_upgrade.olm_v0.planning.plan import Finding
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker

NAME = "proof-of-work"


def _check_probe_objects(context: CheckContext) -> Iterator[Finding]:
    def dry_run_probe_object(probe_object: Obj) -> Finding | None:
        try:
            context.client.apply(probe_object, force=True, dry_run=True)
        except NotFound:
            pass  # Its CRD or namespace does not exist yet.
        except ApiError as error:
            if not error.is_missing_permission:
                hint = f"Let it pass, since it runs nothing, or trust Ready pods alone with --skip-check {NAME}."
                return build_blocker(f"the server refuses the probe object {error.message}", hint)
        return None

    yield from filter(None, parallel_map(dry_run_probe_object, context.plan.probe_objects))


CHECK = Check(NAME, _check_probe_objects)
