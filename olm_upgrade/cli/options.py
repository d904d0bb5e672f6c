"""Declare the flags that several commands share. `flags.py` reads them."""

from collections.abc import Callable
from typing import Any

import click
lazy import durationpy

from olm_upgrade.cli.error_boundary import Decorator
from olm_upgrade.cli.flags import store_flag
lazy from olm_upgrade.releases.catalog import RELEASE_DATES
lazy from olm_upgrade.releases.versions import format_tag


def _parse_duration(_: click.Context, __: click.Parameter, value: str) -> float:

    try:
        seconds = float(value) if value.isdigit() else float(durationpy.from_str(value).total_seconds())
    except ValueError, OverflowError:
        seconds = 0
    if not 0 < seconds <= 7 * 86400:
        raise click.BadParameter(f"{value!r} is not a duration of up to a week, such as 90s, 5m or 1h30m")
    return seconds


def _parse_mirrors(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in value for value in values):
        raise click.BadParameter("write FROM=TO, such as quay.io=registry.example.com")
    return dict(value.split("=", 1) for value in values)


def _complete_version(_: click.Context, __: click.Parameter, prefix: str) -> list[str]:

    return [name for name in ("latest", *map(format_tag, reversed(RELEASE_DATES))) if name.startswith(prefix)]


def declare_shared_option(
    *declarations: str, callback: Callable[..., Any] | None = None, **attributes: Any
) -> Decorator:
    """Declare an option whose value goes to `Flags` instead of a parameter of the command."""

    def store_value(context: click.Context, parameter: click.Parameter, value: Any) -> None:
        store_flag(context, parameter, callback(context, parameter, value) if callback else value)

    return click.option(*declarations, expose_value=False, callback=store_value, **attributes)


def combine_decorators(*decorators: Decorator) -> Decorator:
    def decorate_command(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate_command


version = click.argument(
    "version", expose_value=False, callback=store_flag, required=False, shell_complete=_complete_version
)
allow_reinstall = declare_shared_option(
    "--allow-reinstall",
    is_flag=True,
    help="Allow deleting a running operator's CSV to bypass a broken version. Skips that version's migrations.",
)
file = combine_decorators(
    click.option("-f", "--file", metavar="FILE", help="A cluster file that declares OLM, catalogs and operators."),
    allow_reinstall,
)
yes = declare_shared_option("-y", "--yes", is_flag=True, help="Do not prompt. Required when there is no terminal.")
dry_run = declare_shared_option("--dry-run", is_flag=True, help="Show what would happen, and stop.")
no_wait = declare_shared_option("--no-wait", is_flag=True, help="Make every write, but wait only for the CRDs.")
source = declare_shared_option(
    "--source", metavar="URL|DIR|FILE", help="Where to read OLM's releases. [default: $OLM_UPGRADE_SOURCE, or GitHub]"
)
from_version = declare_shared_option(
    "--from", "from_version", metavar="VERSION", help="The installed release, if it cannot be detected."
)
skip_check = declare_shared_option(
    "--skip-check", "skip_checks", metavar="NAME", multiple=True, help="Skip a check. Repeatable."
)
decisions = combine_decorators(
    skip_check,
    declare_shared_option(
        "--on-conflict",
        type=click.Choice(["keep-local", "take-release"]),
        help="Which value wins where you and the release changed the same field.",
    ),
)
customization = combine_decorators(
    declare_shared_option(
        "--patch", "patches", metavar="FILE", multiple=True, help="Patch the release, as kustomize would. Repeatable."
    ),
    declare_shared_option(
        "--image-mirror",
        "image_mirrors",
        metavar="FROM=TO",
        multiple=True,
        callback=_parse_mirrors,
        help="Pull the images of registry FROM from TO. Repeatable.",
    ),
    declare_shared_option(
        "--default-catalog/--no-default-catalog", default=None, help="Whether to have the OperatorHub.io catalog."
    ),
)
target = combine_decorators(
    version,
    source,
    from_version,
    declare_shared_option("--allow-downgrade", is_flag=True, help="Allow a release older than the installed one."),
    decisions,
    customization,
    declare_shared_option(
        "--reset-options", is_flag=True, help="Discard the stored patches, mirrors and catalog choice."
    ),
    declare_shared_option(
        "--restore-missing", is_flag=True, help="Also create the parts of the release that this OLM lacks."
    ),
)
_kubeconfig = declare_shared_option(
    "--kubeconfig", metavar="FILE", help="The kubeconfig to use. [default: $KUBECONFIG, or ~/.kube/config]"
)
timeout = declare_shared_option(
    "--timeout",
    metavar="DURATION",
    callback=_parse_duration,
    default="5m",
    show_default=True,
    help="Timeout of the whole run.",
)
cluster = combine_decorators(
    _kubeconfig,
    declare_shared_option(
        "--context", "contexts", metavar="NAME", multiple=True, help="The context to use. [default: the current one]"
    ),
    timeout,
)
clusters = combine_decorators(
    _kubeconfig,
    declare_shared_option(
        "--context",
        "contexts",
        metavar="NAME|GLOB",
        multiple=True,
        help="The context to use. Repeat it or give a glob for several clusters. [default: the current one]",
    ),
    declare_shared_option(
        "--parallel", type=click.IntRange(1, 64), metavar="N", help="Clusters at a time. [default: 1 for apply, else 8]"
    ),
    timeout,
)
