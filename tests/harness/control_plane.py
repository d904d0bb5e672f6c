"""A real etcd, kube-apiserver and kube-controller-manager on loopback."""

import base64
import json
import secrets
import socket
import subprocess
from contextlib import suppress

import urllib3

from harness.api import AdminClient, ApiStatusError, wait_until
from harness.binaries import find_programs
from harness.pki import CertificateAuthority

_CONTROLLERS = "deployment,replicaset,namespace,garbagecollector,serviceaccount,resourcequota"
# Prefixes of the API server's own etcd keys, some of which are created after startup.
_API_SERVER_KEY_PREFIXES = (
    "masterleases",
    "ranges",
    "flowschemas",
    "prioritylevel",
    "leases/kube-system/apiserver",
    "peerserver",
)
_GO_GC_SETTINGS = {"GOGC": "400", "GOMEMLIMIT": "900MiB"}  # The test suite is CPU-bound.


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def write_kubeconfig(path, contexts):
    """Write a kubeconfig to `path`. `contexts` maps names to (cluster, user); the first is the current context."""
    config = {"apiVersion": "v1", "kind": "Config", "current-context": next(iter(contexts))}
    config["clusters"] = [{"name": name, "cluster": cluster} for name, (cluster, _) in contexts.items()]
    config["users"] = [{"name": name, "user": user} for name, (_, user) in contexts.items()]
    config["contexts"] = [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts]
    path.write_text(json.dumps(config, indent=1))
    return path


class ControlPlane:
    def __init__(self, directory):
        self.directory, self.programs = directory, find_programs()
        self.authority, self.token = CertificateAuthority(directory), secrets.token_hex(16)
        self.port, self._etcd_url = find_free_port(), f"http://127.0.0.1:{find_free_port()}"
        self.server = f"https://127.0.0.1:{self.port}"
        self.cluster_entry = {"server": self.server, "certificate-authority": str(self.authority.certificate)}
        self.kubeconfig = write_kubeconfig(directory / "admin", {"test": (self.cluster_entry, {"token": self.token})})
        self.api = AdminClient(self.server, self.authority.certificate, self.token)
        self._processes = {}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self._stop_process(name)
        self.api.pool.clear()

    def start_api_server(self):
        certificate, key = self.directory / "apiserver.crt", self.directory / "apiserver.key"
        self._start_process(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--enable-priority-and-fairness=false",
            f"--token-auth-file={self.directory / 'tokens'}",
            f"--client-ca-file={self.authority.certificate}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        )
        wait_until(self._is_ready, 240, f"the API server; see {self.directory}")

    def stop_api_server(self):
        self._stop_process("kube-apiserver")

    def wipe(self):
        """Delete every object created since startup, directly in etcd, because finalizers would take seconds."""

        def delete_added_keys():
            added_keys = [
                key
                for key in self._list_etcd_keys() - self._baseline_keys
                if not key.startswith(_API_SERVER_KEY_PREFIXES)
            ]
            # Custom resources before their definitions, so that the server observes their deletion.
            added_keys.sort(key=lambda key: key.startswith("apiextensions"))
            for start in range(0, len(added_keys), 100):
                deletions = [
                    {"requestDeleteRange": {"key": _encode_base64(f"/registry/{key}")}}
                    for key in added_keys[start : start + 100]
                ]
                self._call_etcd("txn", {"success": deletions})
            return not added_keys and not any(
                "." in group["name"] and not group["name"].endswith("k8s.io")
                for group in self.api.read("/apis")["groups"]
            )

        wait_until(delete_added_keys, description="the cluster to be empty")

    def read_etcd_value(self, key):
        """Return the bytes stored in etcd at /registry/`key`."""
        return base64.b64decode(
            self._call_etcd("range", {"key": _encode_base64(f"/registry/{key}")})["kvs"][0]["value"]
        )

    def _start(self):
        self.authority.issue("apiserver", hosts=["api.test"])
        (self.directory / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        peer = f"http://127.0.0.1:{find_free_port()}"
        self._start_process(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer}",
            "--unsafe-no-fsync",
        )
        self.start_api_server()
        self._start_process(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={_CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        )
        for namespace in ("default", "kube-system", "kube-public", "kube-node-lease"):
            wait_until(
                lambda namespace=namespace: self.api.get("ServiceAccount", f"{namespace}/default"),
                120,
                "the controller manager",
            )
        self._baseline_keys = self._list_etcd_keys()

    def _start_process(self, name, *arguments):
        with open(self.directory / f"{name}.log", "ab") as log:
            command = [self.programs[name], *arguments]
            self._processes[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=_GO_GC_SETTINGS
            )

    def _stop_process(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def _is_ready(self):
        assert all(process.poll() is None for process in self._processes.values()), f"see the logs in {self.directory}"
        with suppress(ApiStatusError, urllib3.exceptions.HTTPError):
            return self.api.read("/readyz")

    def _list_etcd_keys(self):
        response = self._call_etcd(
            "range", {"key": _encode_base64("/registry/"), "range_end": _encode_base64("/registry0"), "keys_only": True}
        )
        return {base64.b64decode(pair["key"]).decode().removeprefix("/registry/") for pair in response["kvs"]}

    def _call_etcd(self, verb, body):
        return self.api.pool.request("POST", f"{self._etcd_url}/v3/kv/{verb}", json=body).json()


def _encode_base64(text):
    return base64.b64encode(text.encode()).decode()
