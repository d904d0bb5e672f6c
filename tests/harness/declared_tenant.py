"""A cluster file for one namespace, with its own catalog so that a catalog failure affects no other namespace."""

import json

from harness import catalog_pods


class DeclaredTenant:
    def __init__(self, tenant, packages):
        self.tenant, self.environment, self.packages = tenant, tenant.environment, packages
        self.catalog = f"{tenant.namespace}/{catalog_pods.NAME}"
        self.image = self.environment.publish(packages)

    def add_catalog(self):
        self.environment.add_catalog(self.catalog, self.packages)
        return self

    def install(self, package, version, **spec):
        self.tenant.install(package, version, catalog=self.catalog, **spec)

    def write_file(self, image=None, **operators):
        """Return the arguments that name the file. `operators` maps each package to the other keys of its entry."""
        namespace = self.tenant.namespace
        content = {
            "catalogs": [{"name": catalog_pods.NAME, "namespace": namespace, "image": image or self.image}],
            "operators": [{"package": name, "namespace": namespace, **fields} for name, fields in operators.items()],
        }
        path = self.environment.directory / f"{namespace}.yaml"
        path.write_text(json.dumps(content))
        return "-f", path

    def apply(self, *flags, code=0, image=None, **operators):
        return self.environment.run("apply", *self.write_file(image, **operators), "--yes", *flags, code=code)

    def get_catalog_image(self):
        catalog = self.tenant.api.get("CatalogSource", self.catalog)
        return catalog and catalog["spec"]["image"]
