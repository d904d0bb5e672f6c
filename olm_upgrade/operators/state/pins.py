"""A pin is a CSV with no deployments that requires specific versions of a package.

OLM's resolver treats a CSV that no Subscription owns as mandatory, including its requirements.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from semver import Version

from olm_upgrade.core.kinds import CSV
from olm_upgrade.core.objects import Obj, Ref, get_annotations, get_labels
from olm_upgrade.core.schema_validation import find_schema_error
from olm_upgrade.olm_v0.installation.operator_csvs import PIN_LABEL
from olm_upgrade.operators.state.bundles import PROPERTIES_ANNOTATION, parse_csv_bundle, parse_json_or_none
from olm_upgrade.operators.state.properties import CONSTRAINT, REQUIRES_PACKAGE
from olm_upgrade.operators.state.ranges import is_in_range
from olm_upgrade.operators.state.releases import get_release

_TARGETS_ANNOTATION = "olm-upgrade/goals"
_VERSIONS_ANNOTATION = "olm-upgrade/versions"
_RELEASES_ANNOTATION = "olm-upgrade/releases"
_EXCLUDED_CSV_ANNOTATION = "olm-upgrade/kept-from"
_INSTALL_MODES = ("OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces")


@dataclass(frozen=True)
class VersionConstraint:
    """The versions of one package that a pin allows."""

    range: str
    # If not empty, the only allowed versions. A range cannot distinguish 1.2.3 from its rebuild, 1.2.3+0.168.p.
    versions: tuple[str, ...] = ()
    # The (version, release) pairs of the rebuilds that are allowed too. None allows every release. A bundle without a
    # release is always allowed: it precedes its rebuilds, and older catalogs omit the release from the properties.
    releases: tuple[tuple[str, str], ...] | None = None

    def __str__(self) -> str:
        def describe_version(version: str) -> str:
            releases = [release for rebuilt_version, release in self.releases or () if rebuilt_version == version]
            return f"{version} (release {' or '.join(releases)})" if releases else version

        return " or ".join(map(describe_version, self.versions)) or self.range

    def allows_version(self, version: Version | None) -> bool:
        release = get_release(version)
        allows_release = not release or self.releases is None or (str(version), release) in self.releases
        return (
            is_in_range(version, self.range) and (not self.versions or str(version) in self.versions) and allows_release
        )


@dataclass(frozen=True)
class Pin:
    ref: Ref
    constraints: Mapping[str, VersionConstraint]
    # The target version by package, on the temporary pin of an `approve`. None on a persistent pin.
    target_versions: Mapping[str, str] | None = None
    excluded_csv: str = ""  # On a pin created after a failed upgrade: the CSV that OLM must not retry automatically.

    def __str__(self) -> str:
        return ", ".join(f"{package} {constraint}" for package, constraint in self.constraints.items())


def build_persistent_pin(namespace: str, package: str, constraint: VersionConstraint, excluded_csv: str = "") -> Pin:
    return Pin(_build_pin_ref(namespace, package), {package: constraint}, excluded_csv=excluded_csv)


def build_temporary_pin(
    namespace: str, constraints: Mapping[str, VersionConstraint], target_versions: Mapping[str, str]
) -> Pin:
    return Pin(_build_pin_ref(namespace, ""), constraints, target_versions)


def parse_pin(csv: Obj) -> Pin | None:
    pin_type, annotations = get_labels(csv).get(PIN_LABEL), get_annotations(csv)
    if pin_type is None:
        return None
    versions = _parse_mapping(annotations.get(_VERSIONS_ANNOTATION), list[str])
    stored_releases = _parse_mapping(annotations.get(_RELEASES_ANNOTATION), list[tuple[str, str]])
    releases = {package: tuple(map(tuple, pairs)) for package, pairs in stored_releases.items()}
    ranges = {
        str(requirement.get("packageName")): str(requirement.get("versionRange"))
        for requirement in parse_csv_bundle(csv).list_property_values(REQUIRES_PACKAGE)
    }
    return Pin(
        ref=Ref.from_object(csv),
        constraints={
            package: VersionConstraint(version_range, tuple(versions.get(package, ())), releases.get(package))
            for package, version_range in ranges.items()
        },
        target_versions=_parse_mapping(annotations.get(_TARGETS_ANNOTATION), str) if pin_type == "temporary" else None,
        excluded_csv=annotations.get(_EXCLUDED_CSV_ANNOTATION, ""),
    )


def build_pin_csv(pin: Pin) -> Obj:
    properties = [
        entry for package, constraint in pin.constraints.items() for entry in _build_properties(package, constraint)
    ]
    annotations = {PROPERTIES_ANNOTATION: json.dumps({"properties": properties})}
    if versions := {
        package: constraint.versions for package, constraint in pin.constraints.items() if constraint.versions
    }:
        annotations[_VERSIONS_ANNOTATION] = json.dumps(versions)
    if releases := {
        package: constraint.releases
        for package, constraint in pin.constraints.items()
        if constraint.releases is not None
    }:
        annotations[_RELEASES_ANNOTATION] = json.dumps(releases)
    if pin.target_versions is not None:
        annotations[_TARGETS_ANNOTATION] = json.dumps(pin.target_versions)
    if pin.excluded_csv:
        annotations[_EXCLUDED_CSV_ANNOTATION] = pin.excluded_csv
    return {
        "apiVersion": CSV.api_version,
        "kind": CSV.name,
        "metadata": {
            "name": pin.ref.name,
            "namespace": pin.ref.namespace,
            "labels": {PIN_LABEL: "lasting" if pin.target_versions is None else "temporary"},
            "annotations": annotations,
        },
        "spec": {
            "displayName": f"Pin: {pin}",
            "description": "Made by olm-upgrade to keep operators at a version. It runs nothing.",
            "version": "0.0.0",
            "installModes": [{"type": mode, "supported": True} for mode in _INSTALL_MODES],
            "install": {"strategy": "deployment", "spec": {"deployments": []}},
        },
    }


def _build_properties(package: str, constraint: VersionConstraint) -> list[Obj]:
    required = {"packageName": package, "versionRange": constraint.range}
    properties: list[Obj] = [{"type": REQUIRES_PACKAGE, "value": required}]
    if constraint.versions:
        conditions = ['p.type == "olm.package"', f"p.value.version in {json.dumps(constraint.versions)}"]
        if constraint.releases is not None:
            conditions.append(_build_release_condition(constraint.releases))
        rule = f"properties.exists(p, {' && '.join(conditions)})"
        # The package comes first, so that OLM runs the rule on its bundles alone. Before v0.20.0 it ignores this.
        constraints = [{"package": required}, {"cel": {"rule": rule}}]
        properties.append({"type": CONSTRAINT, "value": {"all": {"constraints": constraints}}})
    return properties


def _build_release_condition(releases: tuple[tuple[str, str], ...]) -> str:
    rebuilds = [
        f"p.value.version == {json.dumps(version)} && p.value.release == {json.dumps(release)}"
        for version, release in releases
    ]
    alternatives = ["!has(p.value.release)", 'p.value.release == ""', *rebuilds]
    return f"({' || '.join(alternatives)})"


def _parse_mapping(text: str | None, value_type: object) -> Obj:
    """Return the entries of the JSON object in `text` whose values have the type `value_type`."""
    mapping = parse_json_or_none(text)
    entries = mapping.items() if isinstance(mapping, dict) else ()
    return {key: value for key, value in entries if not find_schema_error(value, value_type)}


def _build_pin_ref(namespace: str, package: str) -> Ref:
    # A global OperatorGroup copies the pin to every namespace, so its name must be unique in the cluster.
    digest = hashlib.sha256(f"{namespace}/{package}".encode()).hexdigest()[:8]
    slug = re.sub("[^a-z0-9]+", "-", package.lower())[:36].strip("-") or "approve"
    return CSV.to_ref(f"olm-upgrade-pin-{slug}-{digest}", namespace)
