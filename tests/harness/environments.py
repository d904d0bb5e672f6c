"""Environments for the operator scenarios: simulated OLM, or real OLM with real catalogs."""

import fcntl
import hashlib
import json
import os
import shlex
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import urllib3

from harness import catalog_pods, command, slow_catalog
from harness.api import AdminClient, ApiStatusError, wait_until
from harness.bundles import FAILING_COMMAND, MISSING_IMAGE, SHORT_LIVED_COMMAND, build_channels
from harness.catalog_operator import CatalogOperator
from harness.cluster import Cluster
from harness.control_plane import find_free_port, write_kubeconfig
from harness.csv_operator import CsvOperator
from harness.forked_command import ForkedCommand
from harness.kubelet import build_crash_status
from harness.list_cache import ListCache
from harness.proxy import Proxy
from harness.releases import MIDDLE

INSUFFICIENT_MEMORY = "100Ki"  # No container starts under this limit.
_KINDS = ("CatalogSource", "Subscription", "InstallPlan", "ClusterServiceVersion", "OperatorGroup", "Deployment")


def _compute_catalog_image(packages):
    return f"quay.io/lab/catalog:{hashlib.sha256(json.dumps(packages).encode()).hexdigest()[:12]}"


class ScenarioEnvironment(ExitStack):
    """A cluster for scenarios. `api` is an admin client, and olm-upgrade connects through `proxy`."""

    def write_client_kubeconfig(self, name, **user):
        return write_kubeconfig(
            self.directory / f"kubeconfig-{name}", {name: ({"server": f"{self.proxy.url}/{name}"}, user)}
        )

    def build_env_variables(self, **variables):
        defaults = {"KUBECONFIG": self.write_client_kubeconfig("test"), "OLM_UPGRADE_SOURCE": self.source}
        return command.build_environment(self.directory, **defaults | variables)

    def start(self, *arguments, **variables):
        return ForkedCommand(arguments, self.build_env_variables(**variables), cwd=self.directory)

    def run(self, *arguments, code=0, **variables):
        started = time.monotonic()
        result = command.wait_for_exit(self.start(*arguments, **variables), 600)
        print(
            f"$ olm-upgrade {shlex.join(map(str, arguments))}  # {time.monotonic() - started:.1f}s\n"
            f"{result.err}{result.out}"
        )
        return result.expect(code)

    def run_in_shell(self, line, code=0):
        """Run `line` in bash and assert exit code `code`. Add only `--yes`, to commands that ask for confirmation."""
        script = f"""
            kubectl() {{ command {shlex.quote(str(self.kubectl))} "$@"; }}
            olm-upgrade() {{
              case "$2" in approve|rollback|refresh|pin|unpin|uninstall) set -- "$@" --yes;; esac
              {shlex.join(command.COMMAND)} "$@"
            }}
            {line}
        """
        result = command.wait_for_exit(command.start_process(["-c", script], self.build_env_variables(), ["bash"]), 600)
        print(f"$ {line}\n{result.text}")
        return result.expect(code)

    def add_catalog(self, path, packages):
        spec = {
            "sourceType": "grpc",
            "image": self.publish(packages),
            "grpcPodConfig": {"securityContextConfig": "restricted"},
        }
        self.api.add("CatalogSource", path, spec=spec)
        self.wait_for_catalog(path, packages)

    def wait_for_catalog(self, path, packages):
        namespace, name = path.split("/")
        expected_heads = {
            (package, bundles[-1].name)
            for package, package_spec in packages.items()
            for bundles in build_channels(package, package_spec).values()
        }

        def is_serving():
            with suppress(ApiStatusError):
                response = self.api.read(
                    f"/apis/packages.operators.coreos.com/v1/namespaces/{namespace}/packagemanifests"
                )
                manifests = [m for m in response["items"] if m["status"]["catalogSource"] == name]
                heads = {(m["metadata"]["name"], c["currentCSV"]) for m in manifests for c in m["status"]["channels"]}
                state = self.api.get("CatalogSource", path).get("status", {}).get("connectionState", {})
                return expected_heads <= heads and state.get("lastObservedState") == "READY"

        wait_until(lambda: is_serving() or time.sleep(self.poll_interval), 240, f"{path} to serve")


class SimulatedEnvironment(ScenarioEnvironment):
    is_real, poll_interval, timeout, version = False, 0.02, 60, MIDDLE

    def __init__(self, control_plane, directory):
        super().__init__()
        self.cluster = cluster = self.enter_context(Cluster(control_plane, directory))
        self.api, self.proxy, self.directory, self.source = cluster.api, cluster.proxy, directory, cluster.source
        self.kubectl = control_plane.programs["kubectl"]
        self._slow_catalog = slow_catalog.SlowCatalog(self.api)
        cluster.simulation.kubelet.script = self._get_container_status
        self._catalog_operator, self._csv_operator = (
            CatalogOperator(self.api, cluster.simulation.packages),
            CsvOperator(self.api),
        )
        self._stopped = threading.Event()
        thread = threading.Thread(target=self._run_reconcile_loop, daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(self._stopped.set)

    def install_olm(self):
        self.cluster.install(MIDDLE)
        self.api.delete("CatalogSource", "olm/operatorhubio-catalog")

    def publish(self, packages):
        self._catalog_operator.images[_compute_catalog_image(packages)] = packages
        return _compute_catalog_image(packages)

    def publish_crashing_catalog(self):
        return catalog_pods.CRASHING_IMAGE

    def _get_container_status(self, pod, container, age):
        if catalog_pods.is_catalog_pod(pod):
            return catalog_pods.get_container_status(container, age)
        if container["name"] == "registry-server":
            return self._slow_catalog.get_container_status(pod)
        return _get_operator_container_status(pod, container, age)

    def _get_connection_state(self, catalog):
        if catalog["metadata"]["name"] == catalog_pods.NAME:
            catalog_pods.reconcile_pod(self.api, catalog)
        return (
            self._slow_catalog.get_connection_state(catalog)
            if catalog["metadata"]["name"] == slow_catalog.NAME
            else None
        )

    def _run_reconcile_loop(self):
        list_caches, last_pass = [ListCache(self.api, kind) for kind in _KINDS], 0
        while not self._stopped.wait(0.03):
            changes = [list_cache.has_changed() for list_cache in list_caches]
            if any(changes) or time.monotonic() - last_pass > 0.5:  # The periodic pass retries failed writes.
                last_pass = time.monotonic()
                with suppress(ApiStatusError, urllib3.exceptions.HTTPError):
                    self._reconcile()
        for list_cache in list_caches:
            list_cache.stop()

    def _reconcile(self):
        catalogs, *lists = (self.api.list(kind, labels="!olm-upgrade/probe,!olm.copiedFrom") for kind in _KINDS)
        self._catalog_operator.reconcile_catalogs(catalogs, self._get_connection_state)
        self._csv_operator.collect_garbage([csv for csv in lists[2] if csv["metadata"]["namespace"] != "olm"])
        for namespace in {obj["metadata"]["namespace"] for obj in (*lists[0], *lists[2])} - {"olm"}:
            subscriptions, plans, csvs, groups, deployments = (
                [obj for obj in objects if obj["metadata"]["namespace"] == namespace] for objects in lists
            )
            with suppress(ApiStatusError):
                self._csv_operator.reconcile(csvs, groups, deployments, subscriptions)
            with suppress(ApiStatusError):
                self._catalog_operator.reconcile(namespace, subscriptions, plans, csvs, groups)


def _get_operator_container_status(pod, container, age):
    """Return the status of `container`. A healthy one started an hour ago, which skips the stability period."""
    if (
        pod["metadata"]["namespace"] == "olm"
        or pod["spec"]["restartPolicy"] == "Never"
        or container["image"] == MISSING_IMAGE
        or container.get("envFrom")
    ):
        return None
    if container.get("resources", {}).get("limits", {}).get("memory") == INSUFFICIENT_MEMORY:
        return build_crash_status(age, "", 137)
    exit_code = {tuple(FAILING_COMMAND): 1, tuple(SHORT_LIVED_COMMAND): 0}.get(tuple(container.get("command", ())))
    if exit_code is not None and age > 1:
        return build_crash_status(age - 1, "", exit_code)
    started = datetime.now(UTC) - timedelta(hours=exit_code is None)
    return {"ready": True, "state": {"running": {"startedAt": started.strftime("%Y-%m-%dT%H:%M:%SZ")}}}


class RealOlmEnvironment(ScenarioEnvironment):
    """A cluster with real OLM. It requires two environment variables.

    - OLM_UPGRADE_E2E_PUBLISH: a command that takes `REF DIRECTORY [--entrypoint ARGS]` and pushes the directory as an
      image.
    - OLM_UPGRADE_E2E_OPM: a directory with bin/opm and bin/grpc_health_probe.
    """

    is_real, poll_interval, timeout, kubectl = True, 0.5, 180, "kubectl"
    version = os.environ.get("OLM_UPGRADE_E2E_TO", "v0.46.0")

    def __init__(self, kubeconfig, source, directory):
        super().__init__()
        self.directory, self.source, port = directory, source, find_free_port()
        # `kubectl proxy` handles authentication.
        kubectl_proxy = command.start_process(
            ["proxy", f"--port={port}"], command.build_environment(directory, KUBECONFIG=kubeconfig), ["kubectl"]
        )
        self.callback(command.wait_for_exit, kubectl_proxy)
        self.callback(kubectl_proxy.kill)
        kubectl_proxy.stdout.readline()
        self.api = AdminClient(f"http://127.0.0.1:{port}", None)
        self.enter_context(self.api.pool)
        self.proxy = self.enter_context(Proxy(self.api))

    def install_olm(self):
        self.run("apply", self.version, "--yes", "--no-default-catalog", "--allow-downgrade")

    def publish(self, packages):
        """Return the catalog image for `packages`. Push it once for all pytest workers, which share the cluster."""
        image = _compute_catalog_image(packages)
        cluster = self.api.get("Namespace", "kube-system")["metadata"]["uid"]
        with open(Path(tempfile.gettempdir(), f"olm-upgrade-published-{cluster}"), "a+") as published:
            fcntl.flock(published, fcntl.LOCK_EX)
            published.seek(0)
            published_images = set(published.read().split())
            if image not in published_images:
                print(*self._push_catalog(image, packages, published_images), file=published)
        return image

    def publish_crashing_catalog(self):
        flags = "--entrypoint", "/bin/opm,serve,/absent,--termination-log=/tmp/termination-log"
        self._push_image(catalog_pods.CRASHING_IMAGE, {}, *flags, base=os.environ["OLM_UPGRADE_E2E_OPM"])
        return catalog_pods.CRASHING_IMAGE

    def _push_catalog(self, image, packages, published_images):
        blobs, pushed = [], {}
        for package, package_spec in packages.items():
            channels = build_channels(package, package_spec)
            blobs.append({"schema": "olm.package", "name": package, "defaultChannel": next(iter(channels))})
            for name, bundles in channels.items():
                blobs.append(
                    {
                        "schema": "olm.channel",
                        "package": package,
                        "name": name,
                        "entries": list(map(_build_channel_entry, bundles)),
                    }
                )
            for bundle in {bundle.name: bundle for bundles in channels.values() for bundle in bundles}.values():
                digest = hashlib.sha256(json.dumps([bundle.csv, bundle.crds]).encode()).hexdigest()[:12]
                pushed[ref := f"quay.io/lab/{package}-bundle:{digest}"] = bundle
                properties = [*bundle.properties, {"type": "olm.csv.metadata", "value": bundle.description}]
                blobs.append(
                    {
                        "schema": "olm.bundle",
                        "package": package,
                        "name": bundle.name,
                        "image": ref,
                        "properties": properties,
                    }
                )
                if notice := bundle.entry.get("deprecated"):
                    entries = [{"reference": {"schema": "olm.bundle", "name": bundle.name}, "message": notice}]
                    blobs.append({"schema": "olm.deprecations", "package": package, "entries": entries})
        for ref in pushed.keys() - published_images:
            self._push_image(ref, _build_bundle_files(pushed[ref]))
        entrypoint = "/bin/opm,serve,/configs,--termination-log=/tmp/termination-log"
        files = {"configs/catalog.json": "\n".join(map(json.dumps, blobs))}
        self._push_image(image, files, "--entrypoint", entrypoint, base=os.environ["OLM_UPGRADE_E2E_OPM"])
        return [image, *pushed]

    def _push_image(self, ref, files, *flags, base=None):
        with tempfile.TemporaryDirectory() as directory:
            if base:
                subprocess.run(["cp", "-a", f"{base}/.", directory], check=True)
            Path(directory).chmod(0o755)
            Path(directory, "tmp").mkdir(exist_ok=True)
            Path(directory, "tmp").chmod(0o1777)
            for name, text in files.items():
                Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
                Path(directory, name).write_text(text)
            line = [*shlex.split(os.environ["OLM_UPGRADE_E2E_PUBLISH"]), ref, directory, *flags]
            subprocess.run(line, check=True, capture_output=True)


def _build_channel_entry(bundle):
    edges = {"replaces": bundle.replaces} | {key: bundle.entry.get(key) for key in ("skips", "skipRange")}
    return {"name": bundle.name} | {key: value for key, value in edges.items() if value}


def _build_bundle_files(bundle):
    bundle_metadata = {"mediatype": "registry+v1", "manifests": "manifests/", "metadata": "metadata/"}
    bundle_metadata |= {"package": bundle.package, "channels": "stable"}
    annotations = {f"operators.operatorframework.io.bundle.{key}.v1": value for key, value in bundle_metadata.items()}
    files = {f"manifests/{obj['metadata']['name']}.yaml": json.dumps(obj) for obj in (bundle.csv, *bundle.crds)}
    return files | {"metadata/annotations.yaml": json.dumps({"annotations": annotations})}
