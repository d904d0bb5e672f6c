"""The per-test cluster: set it up as an admin, run the product on it, and inspect the result."""

import json
import shutil
import subprocess
from unittest import mock

import pytest

import olm_upgrade
from harness import command
from harness.api import build_api_path, build_object, get_object_key, wait_until
from harness.control_plane import write_kubeconfig
from harness.forked_command import ForkedCommand
from harness.olm_operator import API_SERVICE, is_rolled_out
from harness.proxy import Proxy
from harness.releases import SAMPLES, Manifests, get_main_container
from harness.simulation import Simulation
from olm_upgrade.core.deadline import Deadline

OLM_OPERATOR = ("Deployment", "olm/olm-operator")
CATALOG_OPERATOR = ("Deployment", "olm/catalog-operator")
PACKAGESERVER = ("Deployment", "olm/packageserver")
CSV = ("ClusterServiceVersion", "olm/packageserver")
CATALOG = ("CatalogSource", "olm/operatorhubio-catalog")
RECORD = ("Secret", "kube-system/olm-upgrade")
LOCK = ("Lease", "kube-system/olm-upgrade")
KUBECTL_METHODS = {"create": ["create"], "client-side": ["apply"], "server-side": ["apply", "--server-side"]}


class Cluster:
    def __init__(self, control_plane, directory):
        self.control_plane, self.api, self.directory, self.source = control_plane, control_plane.api, directory, SAMPLES

    def __enter__(self):
        self.control_plane.wipe()
        self._policies, self._started_processes = [], []
        self.simulation = Simulation(self.control_plane).__enter__()
        self.proxy = Proxy(self.api)
        self.kubeconfig = self.write_client_kubeconfig("test")
        return self

    def __exit__(self, *_):
        for process in self._started_processes:  # A process leaked by a failed test would fail the next test too.
            with process:
                process.kill()
        self.proxy.__exit__()
        self.simulation.__exit__()
        if self._policies:  # The server briefly enforces a deleted policy, which would affect the next test.
            self.control_plane.wipe()
            wait_until(
                lambda: not any(map(self._is_policy_enforced, self._policies)), description="the policies to be removed"
            )

    def reset(self):
        self.__exit__()
        self.__enter__()

    def build_cluster_entry(self, name):
        """Return a kubeconfig cluster entry for the proxy, which identifies client `name` by the first path segment."""
        return {"server": f"{self.proxy.url}/{name}"}

    def write_client_kubeconfig(self, name, **user):
        return write_kubeconfig(self.directory / f"kubeconfig-{name}", {name: (self.build_cluster_entry(name), user)})

    def build_environment(self, **variables):
        return command.build_environment(
            self.directory, **{"KUBECONFIG": self.kubeconfig, "OLM_UPGRADE_SOURCE": self.source, **variables}
        )

    def start(self, *arguments, **variables):
        self._started_processes.append(
            command.start_process(arguments, self.build_environment(**variables), cwd=self.directory)
        )
        return self._started_processes[-1]

    def fork(self, *arguments, **variables):
        return ForkedCommand(arguments, self.build_environment(**variables), cwd=self.directory)

    def finish(self, *arguments, **variables):
        return command.wait_for_exit(self.fork(*arguments, **variables))

    def run(self, *arguments, code=0, **variables):
        return self.finish(*arguments, **variables).expect(code)

    def apply(self, *arguments, code=0, **variables):
        return self.run("apply", "--yes", "--timeout=180s", *arguments, code=code, **variables)

    def plan(self, *arguments, code=0, **variables):
        return self.run("plan", "-o", "json", *arguments, code=code, **variables).json

    def assert_refused(self, *arguments, **variables):
        """Assert that `apply` exits with code 3 and writes nothing. Return its stdout and stderr."""
        self.proxy.requests.clear()
        text = self.apply(*arguments, code=3, **variables).text
        assert self.proxy.writes == []
        return text

    def kill_at_write(self, matches_write, *arguments, after=False):
        was_killed = self.proxy.kill_at_write(matches_write, after, lambda: self.fork(*arguments))
        self.expire_lock()
        return was_killed

    def force_timeout_at(self, phase, version, expected=olm_upgrade.RunFailed, **target_options):
        """Apply `version` and expire its deadline when a progress message contains `phase`.

        Assert that it raises `expected`, and return the error's message and hint.
        """
        deadlines = []

        def record_deadline(*arguments):
            deadlines.append(Deadline(*arguments))
            return deadlines[-1]

        def expire_at_phase(event):
            if phase in event.message:
                deadlines[0]._expiry_time = 0

        target = olm_upgrade.Target(version, source=self.source, **target_options)
        with mock.patch("olm_upgrade.kube.session.Deadline", record_deadline), pytest.raises(expected) as raised:
            olm_upgrade.apply(target, olm_upgrade.Connection(self.kubeconfig, timeout=120, progress=expire_at_phase))
        assert "timed out" in raised.value.message
        return f"{raised.value.message}\n{raised.value.hint}"

    def publish(self, tag, manifests):
        """Add a release to this test's own copy of the samples."""
        if self.source != self.directory / "releases":
            self.source = shutil.copytree(SAMPLES, self.directory / "releases")
        return manifests.save(self.source / tag)

    def kubectl(self, *arguments):
        command_line = [self.control_plane.programs["kubectl"], *map(str, arguments)]
        env = command.build_environment(self.directory, KUBECONFIG=self.control_plane.kubeconfig)
        result = subprocess.run(command_line, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def install(self, release, method=None, wait=True):
        """Install `release` (a tag, a directory or Manifests) without the product; with kubectl if `method` is set."""
        directory = self.source / release if isinstance(release, str) else release
        manifests = release if isinstance(release, Manifests) else Manifests(directory)
        if (compatible_crds := self._get_compatible_crds(manifests)) != manifests.crds:
            manifests.crds = compatible_crds
            directory = manifests.save(self.directory / "acceptable")
        if method:
            # From v0.21.0 the CRDs are too large for client-side apply.
            self.kubectl(
                *KUBECTL_METHODS["create" if method == "client-side" else method], "-f", directory / "crds.yaml"
            )
            self.kubectl("wait", "--for=condition=Established", "-f", directory / "crds.yaml")
            self.kubectl(*KUBECTL_METHODS[method], "--validate=false", "-f", directory / "olm.yaml")
        else:
            for obj in manifests.crds + manifests.objects:
                self.api.apply(obj)
        if wait:
            self.wait_until_healthy(
                next(obj["metadata"]["namespace"] for obj in manifests.objects if obj["kind"] == "Deployment")
            )

    def _get_compatible_crds(self, manifests):
        """Return the CRDs of `manifests`, with the product's rewritten CEL rule on Kubernetes 1.25 to 1.28.

        Kubernetes 1.25 rejects the CRDs of v0.39.0 and later as published.
        """
        if not 25 <= int(self.api.read("/version")["minor"]) < 29:
            return manifests.crds
        published_rule, rewritten_rule = (
            "self.split('.').exists(x, x.matches('^0[0-9]+$'))",
            "self.matches('(^|[.])0[0-9]+([.]|$)')",
        )
        return json.loads(json.dumps(manifests.crds).replace(published_rule, rewritten_rule))

    def is_healthy(self, namespace="olm"):
        csv = self.api.get("ClusterServiceVersion", f"{namespace}/packageserver") or {}
        deployments = {
            get_object_key(deployment)[1]: deployment for deployment in self.api.list("Deployment", namespace)
        }
        packageserver = deployments.get(f"{namespace}/packageserver")
        conditions = (self.api.get("APIService", API_SERVICE) or {}).get("status", {}).get("conditions", [])
        return (
            csv.get("status", {}).get("phase") == "Succeeded"
            and packageserver
            and get_main_container(packageserver)["image"] == get_main_container(csv)["image"]
            and all(map(is_rolled_out, deployments.values()))
            and [condition["status"] for condition in conditions] == ["True"]
        )

    def wait_until_healthy(self, namespace="olm"):
        wait_until(lambda: self.is_healthy(namespace), description="OLM to be healthy")

    def get_running_images(self, namespace="olm"):
        pods = self.api.list("Pod", namespace, "app")
        return {
            container["image"]
            for pod in pods
            for container in pod["status"].get("containerStatuses", [])
            if container["ready"]
        }

    def expire_lock(self):
        """Backdate the Lease of a killed run, so that the test need not wait for it to expire."""
        if self.api.get(*LOCK):
            self.api.patch(*LOCK, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})

    def add_cert_manager(self):
        for kind in ("Certificate", "Issuer"):
            self.add_crd("cert-manager.io", kind)

    def add_crd(self, group, kind, version="v1"):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
        spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
        self.api.add("CustomResourceDefinition", f"{kind.lower()}s.{group}", spec=spec)
        wait_until(lambda: kind in str(self.api.read(f"/apis/{group}/{version}")), description=f"{kind} to be served")

    def add_policy(self, resource, rule, message, action="Deny", namespace="olm"):
        """Add an admission policy for `resource` in `namespace`, and wait until the server enforces it."""
        group = "admissionregistration.k8s.io/v1"
        if "validatingadmissionpolicies" not in str(self.api.read(f"/apis/{group}")):
            pytest.skip("needs Kubernetes 1.30 or newer")
        name = f"{resource}-{namespace}"
        canary = f"request.name == 'canary-{name}'"
        resource_rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
        spec = {
            "matchConstraints": {"resourceRules": [resource_rule | {"resources": [*resource.split("-"), "services"]}]},
            "matchConditions": [{"name": "where", "expression": f"request.namespace == '{namespace}' || {canary}"}],
            "validations": [{"expression": f"request.kind.kind == 'Service' ? !({canary}) : ({rule})"}],
        }
        spec["validations"][0] |= {"message": message, "reason": "Forbidden"}
        self.api.apply(build_object("ValidatingAdmissionPolicy", name, spec=spec) | {"apiVersion": group})
        binding = {"policyName": name, "validationActions": [action]}
        self.api.apply(build_object("ValidatingAdmissionPolicyBinding", name, spec=binding) | {"apiVersion": group})
        self._policies.append(name)
        wait_until(lambda: self._is_policy_enforced(name), description="the policy to apply")

    def _is_policy_enforced(self, policy):
        service = build_object(
            "Service", f"default/canary-{policy}", spec={"type": "ExternalName", "externalName": "localhost"}
        )
        url = f"{self.api.server}{build_api_path('Service', 'default/')}?dryRun=All"
        response = self.api.pool.request("POST", url, json=service, headers=self.api.auth_headers)
        return response.status == 403 or "Warning" in response.headers

    def add_user(self, name, *rules):
        """Grant user `name` only the cluster-wide `rules`, and return a kubeconfig that impersonates that user."""
        self.api.add("ClusterRole", name, rules=list(rules))
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
        self.api.add("ClusterRoleBinding", name, roleRef=role, subjects=[{"kind": "User", "name": name}])
        return self.write_client_kubeconfig(name, **{"as": name})
