"""The demo that scripts/try.sh runs: an install, an upgrade and a cluster file, on the test cluster."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.command import COMMAND
from harness.control_plane import ControlPlane
from harness.environments import SimulatedEnvironment
from harness.releases import MIDDLE, OLD, SAMPLES

PACKAGES = {"alpha": ["1.0.0", "1.1.0", "1.2.0"], "beta": ["2.0.0", "2.1.0"]}
CLUSTER_FILE_TEMPLATE = """\
olm:
  version: {olm}
  defaultCatalog: false
catalogs:
  - {{name: demo, image: "{image}"}}
operators:
  - {{package: alpha, namespace: team, version: {alpha}}}
  - {{package: beta, namespace: team}}
"""


def main(arguments):
    if len(arguments) not in (0, 2):
        sys.exit("usage: scripts/try.sh [FROM TO]")
    from_version, to_version = arguments or (OLD, MIDDLE)
    print("Starting a real Kubernetes control plane on loopback. The first run downloads it.")
    print("Pods are simulated: no image is pulled and no OLM code runs. Your own clusters are not touched.", flush=True)
    with (
        tempfile.TemporaryDirectory() as directory,
        ControlPlane(Path(directory)) as control_plane,
        SimulatedEnvironment(control_plane, Path(directory)) as environment,
    ):
        env = os.environ | {"KUBECONFIG": str(control_plane.kubeconfig)}
        if not arguments:
            env["OLM_UPGRADE_SOURCE"] = str(SAMPLES)

        def run_command(command_line):
            print(f"\n$ olm-upgrade {command_line}", flush=True)
            if code := subprocess.run([*COMMAND, *command_line.split()], env=env, cwd=directory).returncode:
                sys.exit(code)

        def write_cluster_file(alpha):
            text = CLUSTER_FILE_TEMPLATE.format(olm=to_version, image=environment.publish(PACKAGES), alpha=alpha)
            Path(directory, "cluster.yaml").write_text(text)
            print(f"\n$ cat cluster.yaml\n{text}", end="")

        run_command(f"apply {from_version} --no-default-catalog --yes")
        run_command(f"apply {to_version} --yes")
        run_command("status")
        write_cluster_file(alpha="1.0.0")
        run_command("apply -f cluster.yaml --yes")
        run_command("operators list -A")
        write_cluster_file(alpha="1.1.0")
        run_command("apply -f cluster.yaml --yes")
        run_command("plan -f cluster.yaml --check")
    print("\nDone. The pods above were simulated, and the test cluster is gone.")


if __name__ == "__main__":
    main(sys.argv[1:])
