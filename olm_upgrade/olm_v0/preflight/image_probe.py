"""The `images` check: verify that the target's pods pull, mount and start before anything is changed.

This also pre-pulls the images. The Recreate strategy stops the old controllers first, so a later pull would extend the
downtime.
"""

from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.progress import Reporter
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.planning.plan import Plan
from olm_upgrade.olm_v0.preflight.probe_runner import run_probe_pods

CHECK_NAME = "images"


def probe_images(client: Client, plan: Plan, pods: list[Obj], reporter: Reporter) -> None:
    mask = plan.build_masker()
    reporter.log_waiting("Trying the target's image in a short-lived pod")
    try:
        run_probe_pods(client, pods, reporter, mask)
    except OlmUpgradeError as error:
        hint = f"{error.hint}\nNothing was changed.\nTo go on without this check, add --skip-check {CHECK_NAME}."
        raise Refused(mask(f"{CHECK_NAME}: {error.message}"), hint.strip()) from None
    reporter.log_step("The target's image pulls and starts")
