"""One version of an operator, installed, in an InstallPlan or in a catalog. OLM identifies it by its CSV's name."""

import json
from dataclasses import dataclass, field
from typing import Any

from semver import Version

from olm_upgrade.core.objects import Obj, get_annotations, get_nested
from olm_upgrade.operators.state.properties import CONSTRAINT, REQUIRES_PACKAGE, list_valid_properties
from olm_upgrade.operators.state.ranges import is_in_range, parse_semver
from olm_upgrade.operators.state.releases import attach_release, get_release

PROPERTIES_ANNOTATION = "operatorframework.io/properties"


@dataclass(frozen=True)
class Bundle:
    csv: str
    package: str
    version: Version | None
    replaces: str = ""
    properties: tuple[Obj, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        # packageserver omits releases, but the registry requires the name PACKAGE-vVERSION-RELEASE of such a bundle.
        prefix = f"{self.package}-v{self.version}-"
        if self.csv.startswith(prefix) and not get_release(self.version):
            object.__setattr__(self, "version", attach_release(self.version, self.csv.removeprefix(prefix)))

    def __str__(self) -> str:
        if not (self.package and self.version):
            return self.csv
        release = get_release(self.version)
        return f"{self.package} {self.version}" + (f" (release {release})" if release else "")

    @property
    def label(self) -> str:
        """The version, or else the CSV name: the identifier that commands accept for this bundle."""
        return str(self.version or self.csv)

    def list_property_values(self, property_type: str) -> list[Obj]:
        return [entry["value"] for entry in self.properties if entry["type"] == property_type]

    @property
    def requirements(self) -> list[Obj]:
        """The dependencies, each in the form of an `olm.constraint` that a single other bundle must satisfy."""
        return [
            *({"package": value} for value in self.list_property_values(REQUIRES_PACKAGE)),
            *({"gvk": value} for value in self.list_property_values("olm.gvk.required")),
            *self.list_property_values(CONSTRAINT),
        ]

    def satisfies_requirement(self, requirement: Obj) -> bool:
        """Return True if this bundle satisfies `requirement`. A CEL rule gives False: only OLM can evaluate it."""
        if package := requirement.get("package"):
            name, version_range = get_nested(package, "packageName"), str(get_nested(package, "versionRange"))
            return bool(name == self.package and is_in_range(self.version, version_range))
        if constraints := get_nested(requirement, "all", "constraints"):
            return all(map(self.satisfies_requirement, constraints))
        if constraints := get_nested(requirement, "any", "constraints"):
            return any(map(self.satisfies_requirement, constraints))
        if constraints := get_nested(requirement, "not", "constraints"):
            return not any(map(self.satisfies_requirement, constraints))
        return requirement.get("gvk") in self.list_property_values("olm.gvk")

    def requires_bundle(self, dependency: Bundle) -> bool:
        return any(map(dependency.satisfies_requirement, self.requirements))


def parse_bundle(
    csv: str, encoded_properties: str | None, version: object = None, replaces: str | None = None
) -> Bundle:
    properties = tuple(list_valid_properties(parse_json_or_none(encoded_properties)))
    package: Obj = next((entry["value"] for entry in properties if entry["type"] == "olm.package"), {})
    return Bundle(
        csv=csv,
        package=package.get("packageName") or "",
        version=attach_release(parse_semver(package.get("version") or version), package.get("release") or ""),
        replaces=replaces or "",
        properties=properties,
    )


def parse_csv_bundle(csv: Obj) -> Bundle:
    name, spec = get_nested(csv, "metadata", "name"), csv.get("spec") or {}
    return parse_bundle(
        name, get_annotations(csv).get(PROPERTIES_ANNOTATION), spec.get("version"), spec.get("replaces")
    )


def list_plan_bundles(plan: Obj) -> list[Bundle]:
    """Return the bundles of the InstallPlan `plan`, preferring its steps, which are what OLM executes.

    Before OLM v0.25.0, a plan whose bundles are not unpacked yet has only `status.bundleLookups`.
    """
    bundles_by_csv = {
        name: Bundle(name, "", None) for name in get_nested(plan, "spec", "clusterServiceVersionNames", default=[])
    }
    for lookup in get_nested(plan, "status", "bundleLookups", default=[]):
        name = lookup["identifier"]
        bundles_by_csv[name] = parse_bundle(name, lookup.get("properties"), replaces=lookup.get("replaces"))
    for resource in (step["resource"] for step in get_nested(plan, "status", "plan", default=[])):
        if resource["kind"] == "ClusterServiceVersion":
            manifest, name = parse_json_or_none(resource.get("manifest")), resource["name"]
            if get_nested(manifest, "metadata", "name"):
                bundles_by_csv[name] = parse_csv_bundle(manifest)
            elif (
                get_nested(manifest, "properties") or name not in bundles_by_csv
            ):  # A reference to the unpacked bundle.
                bundles_by_csv[name] = parse_bundle(
                    name, get_nested(manifest, "properties"), replaces=get_nested(manifest, "replaces")
                )
    return list(bundles_by_csv.values())


def parse_json_or_none(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except TypeError, ValueError, RecursionError:
        return None
