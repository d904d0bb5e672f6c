"""A conversion webhook on loopback, for a Widget whose `spec.size` in v1 is `spec.count` in v2."""

import base64
import json

from harness.api import wait_until
from harness.servers import Server

FIELD_NAMES = {"v1": "size", "v2": "count"}
WIDGET_VERSIONS = {version: {field: {"type": "integer"}} for version, field in FIELD_NAMES.items()}


class ConversionWebhook(Server):
    def __init__(self, control_plane, namespace, service_name):
        self._control_plane, self._namespace, self._service_name = control_plane, namespace, service_name
        certificate = control_plane.authority.issue(service_name, hosts=[f"{service_name}.{namespace}.svc"])
        super().__init__(self._convert_objects, certificate)

    def attach_to_crd(self, crd_name, field_manager, **service_metadata):
        """Create the webhook's Service, and write the CRD's `spec.conversion` as `field_manager`."""
        api, authority = self._control_plane.api, self._control_plane.authority
        service_spec = {"type": "ExternalName", "externalName": "localhost"}
        api.add("Service", f"{self._namespace}/{self._service_name}", spec=service_spec, **service_metadata)
        client_config = {
            "service": {"namespace": self._namespace, "name": self._service_name, "port": self.port},
            "caBundle": base64.b64encode(authority.certificate.read_bytes()).decode(),
        }
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": client_config}
        patch = {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
        api.patch("CustomResourceDefinition", crd_name, patch, f"?fieldManager={field_manager}")

    def _convert_objects(self, handler):
        review = json.loads(handler.read_body())
        request = review.pop("request")
        api_version = request["desiredAPIVersion"]
        field = FIELD_NAMES[api_version.rpartition("/")[2]]
        converted = [
            obj | {"apiVersion": api_version, "spec": {field: next(iter(obj["spec"].values()))}}
            for obj in request["objects"]
        ]
        response = {"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": converted}
        handler.reply(200, review | {"response": response})


def set_storage_version(api, crd_name, version):
    """Return once the API server stores new objects of `crd_name` in `version`, which must not be the current one."""
    path = f"/apis/{crd_name.partition('.')[2]}/{version}"

    def get_storage_hash():
        return wait_until(lambda: api.read(path))["resources"][0]["storageVersionHash"]

    previous_hash = get_storage_hash()
    versions = api.get("CustomResourceDefinition", crd_name)["spec"]["versions"]
    patch = {"spec": {"versions": [entry | {"storage": entry["name"] == version} for entry in versions]}}
    api.patch("CustomResourceDefinition", crd_name, patch, "?fieldManager=catalog")
    wait_until(lambda: get_storage_hash() != previous_hash, description=f"{crd_name} to store {version}")
