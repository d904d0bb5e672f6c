"""These tests install and remove real OLM, only on the cluster that --e2e-kubeconfig specifies."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from harness import command
from harness.api import AdminClient
from harness.control_plane import find_free_port, write_kubeconfig
from harness.proxy import Proxy, match_nth_write

FROM_VERSION = os.environ.get("OLM_UPGRADE_E2E_FROM", "v0.28.0")
TO_VERSION = os.environ.get("OLM_UPGRADE_E2E_TO", "v0.46.0")


class LiveCluster:
    versions = FROM_VERSION, TO_VERSION
    idle_image = os.environ.get("OLM_UPGRADE_E2E_IDLE_IMAGE", "registry.k8s.io/pause:3.10")

    def __init__(self, kubeconfig, source, directory):
        self.source, self.directory = source, directory
        self.env = command.build_environment(
            directory, KUBECONFIG=Path(kubeconfig).resolve(), OLM_UPGRADE_SOURCE=source
        )

    def start(self, *arguments):
        return command.start_process(arguments, self.env)

    def run(self, *arguments, code=0):
        start_time = time.monotonic()
        result = command.wait_for_exit(self.start(*arguments), 600)
        print(f"$ olm-upgrade {' '.join(map(str, arguments))}  # {time.monotonic() - start_time:.1f}s\n{result.text}")
        return result.expect(code)

    def kubectl(self, *arguments, document=None, check=True):
        result = subprocess.run(
            ["kubectl", *arguments], env=self.env, input=json.dumps(document), capture_output=True, text=True
        )
        assert result.returncode == 0 or not check, result.stderr
        return result.stdout

    def get(self, *arguments):
        document = json.loads(self.kubectl("get", "-o", "json", "--ignore-not-found", *arguments) or "null")
        return document.get("items", document) if document else []

    def apply(self, *objects):
        self.kubectl(
            "apply",
            "--server-side",
            "--force-conflicts",
            "-f",
            "-",
            document={"apiVersion": "v1", "kind": "List", "items": objects},
        )

    def list_pods(self, namespace="olm", labels="app"):
        return [
            pod for pod in self.get("pods", "-n", namespace, "-l", labels) if "deletionTimestamp" not in pod["metadata"]
        ]

    def kill_at_write(self, write_index, after, *arguments):
        """Kill a run at the write with index `write_index`. `kubectl proxy` handles authentication."""
        port = find_free_port()
        relay = command.start_process(["proxy", f"--port={port}"], self.env, ["kubectl"])
        try:
            relay.stdout.readline()
            api = AdminClient(f"http://127.0.0.1:{port}", None)
            with api.pool, Proxy(api) as proxy:
                config = write_kubeconfig(self.directory / "cut", {"cut": ({"server": f"{proxy.url}/cut"}, {})})
                return proxy.kill_at_write(
                    match_nth_write(write_index), after, lambda: self.start(*arguments, "--kubeconfig", config)
                )
        finally:
            relay.kill()
            command.wait_for_exit(relay)

    def clear(self):
        self.run("uninstall", "--delete-crds", "--yes")


@pytest.fixture(scope="session")
def session_cluster(request, tmp_path_factory):
    kubeconfig, source = request.config.getoption("--e2e-kubeconfig"), os.environ.get("OLM_UPGRADE_E2E_SOURCE")
    if not (kubeconfig and source):
        pytest.skip("needs a disposable cluster with real pods: give --e2e-kubeconfig and OLM_UPGRADE_E2E_SOURCE")
    return LiveCluster(kubeconfig, Path(source).resolve(), tmp_path_factory.mktemp("e2e"))


@pytest.fixture
def live_cluster(session_cluster):
    session_cluster.clear()
    return session_cluster
