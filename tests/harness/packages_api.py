"""A fake packageserver, which gives the real API aggregator a backend."""

from urllib.parse import unquote

from harness.servers import Server

GROUP_VERSION = "packages.operators.coreos.com/v1"


class PackagesApi(Server):
    def __init__(self, certificate):
        self.packages = []  # PackageManifests.
        super().__init__(self._handle_request, certificate)

    def _handle_request(self, handler):
        path = handler.path.partition("?")[0]
        if path == f"/apis/{GROUP_VERSION}":
            resource = {"name": "packagemanifests", "singularName": "", "namespaced": True, "kind": "PackageManifest"}
            resources = [resource | {"verbs": ["get", "list"]}]
            return handler.reply(
                200,
                {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": GROUP_VERSION, "resources": resources},
            )
        if path.endswith("/packagemanifests"):
            name = unquote(handler.path).partition("metadata.name=")[2].partition("&")[0]
            matching_packages = [package for package in self.packages if name in ("", package["metadata"]["name"])]
            return handler.reply(
                200,
                {
                    "kind": "PackageManifestList",
                    "apiVersion": GROUP_VERSION,
                    "metadata": {},
                    "items": matching_packages,
                },
            )
        for package in self.packages:
            if path.endswith(f"/packagemanifests/{package['metadata']['name']}"):
                return handler.reply(200, package)
        return handler.reply(
            404, {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 404, "reason": "NotFound"}
        )
