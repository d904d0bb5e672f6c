"""The commands that produce files without a cluster, for air-gapped or GitOps use: mirror, render and schema."""

lazy import json
lazy from pathlib import Path

import click

from olm_upgrade.cli import options
from olm_upgrade.cli.error_boundary import Outcome, report_outcome
from olm_upgrade.cli.flags import Flags
from olm_upgrade.cli.terminal import Line, Terminal, VerbatimLine
lazy from olm_upgrade.cluster_file import build_json_schema
lazy from olm_upgrade.core.documents import dump_documents
lazy from olm_upgrade.olm_v0.workflows import distribution


@click.command()
@click.argument("versions", metavar="VERSION...", nargs=-1, required=True)
@click.option("--to", "output_directory", metavar="DIR", required=True, help="The directory to create or add to.")
@options.source
@options.timeout
@report_outcome()
def mirror(terminal: Terminal, flags: Flags, versions: tuple[str, ...], output_directory: str) -> Outcome:
    """Copy releases into a directory for --source, with checksums and a list of their images.

    Include the installed release too: the first upgrade compares the cluster with it.

    \b
    Example:
      olm-upgrade mirror v0.28.0 v0.46.0 --to ./olm-mirror
    """

    result = distribution.mirror_releases(versions, Path(output_directory), flags.source, flags.timeout)
    lines = [
        Line(f"{result.directory} now holds {', '.join(result.versions)}.", "green"),
        Line(f"Next step: Copy these images to your registry. {distribution.IMAGE_LIST_FILENAME} lists them too."),
        *(Line(f"  {image}") for image in result.images),
        Line(
            "For a cluster's first upgrade by olm-upgrade, also mirror the release that `olm-upgrade status`"
            " shows there (v0.30.0 in place of v0.29.0). Only its files are needed, not its images."
        ),
    ]
    return Outcome(result.to_dict, lambda: lines)


@click.command()
@options.version
@options.source
@options.customization
@options.timeout
@report_outcome()
def render(terminal: Terminal, flags: Flags) -> Outcome:
    """Print a release's manifests with patches and image mirrors applied, for keeping in Git.

    \b
    Example:
      olm-upgrade render v0.46.0 --patch proxy.yaml > olm.yaml
    """

    objects = distribution.render_manifests(flags.target, flags.timeout)
    return Outcome(
        lambda: {"apiVersion": "v1", "kind": "List", "items": objects},
        lambda: map(VerbatimLine, dump_documents(objects).splitlines()),
    )


@click.command()
@report_outcome()
def schema(terminal: Terminal, flags: Flags) -> Outcome:
    """Print the JSON Schema of a cluster file, for an editor.

    \b
    Example:
      olm-upgrade schema > cluster.schema.json
    """

    return Outcome(build_json_schema, lambda: map(VerbatimLine, json.dumps(build_json_schema(), indent=2).splitlines()))


COMMANDS = (mirror, render, schema)
