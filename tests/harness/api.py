"""A small admin client. It shares no code with the product, so tests verify the product independently."""

import json
import time

import urllib3

from olm_upgrade.kube.tls import SharedSslContext

_KINDS_BY_API_VERSION = {
    "v1": "Namespace* Node* Pod Secret ConfigMap Service ServiceAccount ResourceQuota",
    "apps/v1": "Deployment ReplicaSet",
    "batch/v1": "Job",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "networking.k8s.io/v1": "NetworkPolicy",
    "rbac.authorization.k8s.io/v1": "ClusterRole* ClusterRoleBinding* Role RoleBinding",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition*",
    "apiregistration.k8s.io/v1": "APIService*",
    "admissionregistration.k8s.io/v1": "ValidatingWebhookConfiguration*",
    "operators.coreos.com/v1alpha1": "ClusterServiceVersion CatalogSource Subscription InstallPlan",
    "operators.coreos.com/v1": "OperatorGroup OLMConfig*",
    "cert-manager.io/v1": "Certificate Issuer",
}
API_VERSIONS = {kind.rstrip("*"): version for version, kinds in _KINDS_BY_API_VERSION.items() for kind in kinds.split()}
_CLUSTER_SCOPED_KINDS = {
    kind[:-1] for kinds in _KINDS_BY_API_VERSION.values() for kind in kinds.split() if kind.endswith("*")
}


class ApiStatusError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status} {text}")
        self.status = status


def wait_until(condition, timeout=90, description=None):
    deadline, interval = time.monotonic() + timeout, 0.03
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description or condition}"
        time.sleep(interval)
        interval = min(interval * 1.3, 0.2)  # Back off: polling takes CPU time from the process under test.
    return result


def build_object(kind, name, **fields):
    """Build an object of `kind`. `name` is `namespace/name` for a namespaced kind.

    The `fields` labels, annotations, finalizers and ownerReferences go into the metadata.
    """
    namespace, _, name = name.rpartition("/")
    metadata = {
        key: fields.pop(key) for key in ("labels", "annotations", "finalizers", "ownerReferences") if key in fields
    }
    metadata |= {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": API_VERSIONS.get(kind), "kind": kind, "metadata": metadata, **fields}


def get_object_key(obj):
    return obj["kind"], f"{obj['metadata'].get('namespace', '')}/{obj['metadata']['name']}".lstrip("/")


def build_api_path(kind, name="", api_version=None):
    """Return the URL path of an object if `name` is `namespace/name`, or of a collection if it is `namespace/`."""
    namespace, _, name = name.rpartition("/")
    api_version = api_version or API_VERSIONS[kind]
    plural = kind.lower().removesuffix("y") + ("ies" if kind.endswith("y") else "s")
    scope = f"/namespaces/{namespace}" if namespace and kind not in _CLUSTER_SCOPED_KINDS else ""
    return f"/{'apis' if '/' in api_version else 'api'}/{api_version}{scope}/{plural}/{name}".rstrip("/")


class AdminClient:
    def __init__(self, server, authority, token=None, certificate=None):
        self.server = server
        context = SharedSslContext()
        if authority:
            context.load_verify_locations(authority)
        if certificate:
            context.load_cert_chain(*certificate)
        self.auth_headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.pool = urllib3.PoolManager(ssl_context=context, maxsize=64, retries=False, timeout=60)

    def request(self, method, path, body=None, content_type="application/json"):
        headers = self.auth_headers | {"Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        response = self.pool.request(method, self.server + path, body=data, headers=headers)
        if response.status >= 300:
            raise ApiStatusError(response.status, response.data.decode())
        return response.json() if response.data.startswith(b"{") else response.data

    def read(self, path):
        try:
            return self.request("GET", path)
        except ApiStatusError as error:
            if error.status != 404:
                raise
            return None

    def get(self, kind, name):
        return self.read(build_api_path(kind, name))

    def list(self, kind, namespace="", labels=""):
        object_list = self.read(f"{build_api_path(kind, f'{namespace}/')}?labelSelector={labels}") or {"items": []}
        return [item | {"kind": kind, "apiVersion": API_VERSIONS[kind]} for item in object_list["items"]]

    def apply(self, obj, manager="admin"):
        path = f"{build_api_path(*get_object_key(obj), obj['apiVersion'])}?fieldManager={manager}&force=true"
        for attempt in range(100, -1, -1):
            try:
                applied = self.request("PATCH", path, obj, "application/apply-patch+yaml")
                break
            except ApiStatusError as error:
                if error.status != 404 or not attempt:  # Its CRD may not be served yet.
                    raise
                time.sleep(0.05)
        if obj.get("status") and obj["kind"] != "CustomResourceDefinition":
            return self.patch(*get_object_key(obj), {"status": obj["status"]}, "/status")
        return applied

    def add(self, kind, name, **fields):
        return self.apply(build_object(kind, name, **fields))

    def patch(self, kind, name, patch, subresource=""):
        return self.request("PATCH", build_api_path(kind, name) + subresource, patch, "application/merge-patch+json")

    def put(self, obj, manager="admin"):
        return self.request(
            "PUT", f"{build_api_path(*get_object_key(obj), obj['apiVersion'])}?fieldManager={manager}", obj
        )

    def edit(self, kind, name, mutate):
        """Read the object, call `mutate` on it and update it, like `kubectl edit`. Retry on a conflict."""
        while True:
            obj = self.get(kind, name)
            mutate(obj)
            try:
                return self.put(obj)
            except ApiStatusError as error:
                if error.status != 409:
                    raise

    def delete(self, kind, name):
        if self.get(kind, name):
            self.request("DELETE", build_api_path(kind, name))
