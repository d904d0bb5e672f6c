"""Simulate a catalog that has a pod and a Service, and that OLM would connect to only after a long back-off.

OLM reconnects when the address changes, which works if the Service routes to the pod. The pod then becomes Ready.
"""

from harness.api import build_object, get_object_key
from harness.catalog_operator import build_owner_reference

NAME = "slow"


class SlowCatalog:
    def __init__(self, api):
        self._api, self._connected_uids = api, set()

    def get_container_status(self, pod):
        is_ready = pod["metadata"]["ownerReferences"][0]["uid"] in self._connected_uids
        return {"ready": is_ready, "state": {"running": {}}}

    def get_connection_state(self, catalog):
        path, uid, spec = get_object_key(catalog)[1], catalog["metadata"]["uid"], catalog["spec"]
        service = self._api.get("Service", path) or self._create_pod_and_service(catalog)
        address = spec.get("address") or f"{NAME}.{catalog['metadata']['namespace']}.svc:50051"
        last_address = catalog.get("status", {}).get("connectionState", {}).get("address", address)
        if address != last_address and service["spec"].get("publishNotReadyAddresses"):
            self._connected_uids.add(uid)
        return {
            "address": address,
            "lastObservedState": "READY" if uid in self._connected_uids else "TRANSIENT_FAILURE",
        }

    def _create_pod_and_service(self, catalog):
        path, owners, labels = get_object_key(catalog)[1], [build_owner_reference(catalog)], {"olm.catalogSource": NAME}
        pod = {"containers": [{"name": "registry-server", "image": catalog["spec"]["image"]}]}
        self._api.apply(build_object("Pod", path, labels=labels, ownerReferences=owners, spec=pod))
        spec = {"selector": labels, "ports": [{"name": "grpc", "port": 50051}]}
        return self._api.add("Service", path, ownerReferences=owners, spec=spec)
