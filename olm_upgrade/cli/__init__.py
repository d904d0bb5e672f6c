"""Commands and output formatting. Lower layers hold the logic; slow imports are deferred until a command runs."""

import atexit
import gc
import signal

import click

from olm_upgrade.about import __version__
from olm_upgrade.cli import distribution, inspection, lifecycle, operators
from olm_upgrade.kube import import_kubernetes_lazily


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="olm-upgrade")
def cli() -> None:
    """Install and upgrade Operator Lifecycle Manager (OLM v0) on Kubernetes.

    \b
    Examples:
      olm-upgrade status
      olm-upgrade plan v0.46.0
      olm-upgrade apply v0.46.0

    Exit codes: 0 done or nothing to do, 1 failed, 2 usage error, 3 refused with nothing changed,
    4 `plan --check` found changes.
    """


for _command in (*lifecycle.COMMANDS, *inspection.COMMANDS, *distribution.COMMANDS, operators.operators):
    _command.short_help = _command.get_short_help_str(200)  # The whole first sentence, which click would truncate.
    cli.add_command(_command)


def main() -> None:
    gc.set_threshold(200_000)  # Imports and schemas allocate many objects but no garbage, so collect less often.
    atexit.register(gc.freeze)  # Skip the garbage collection at exit, for the same reason.
    import_kubernetes_lazily()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cli(prog_name="olm-upgrade")
