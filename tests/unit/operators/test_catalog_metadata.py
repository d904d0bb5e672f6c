"""Bundle properties, releases, and the choice of a channel or a catalog."""

import json
from dataclasses import replace

import pytest
from semver import Version

from harness.fuzzer import INVALID_VALUES, generate_mutations
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.kinds import CATALOG_SOURCE
from olm_upgrade.operators.decisions.package_index import PackageIndex, find_channel_entry
from olm_upgrade.operators.decisions.version_constraints import build_exact_constraint
from olm_upgrade.operators.declarations import DeclaredOperator
from olm_upgrade.operators.state.bundles import PROPERTIES_ANNOTATION, Bundle, parse_bundle
from olm_upgrade.operators.state.packages import parse_package_manifest
from olm_upgrade.operators.state.pins import VersionConstraint, build_persistent_pin, build_pin_csv, parse_pin
from olm_upgrade.operators.state.readers.catalog_contents import CatalogContents

GVK = {"group": "example.com", "version": "v1", "kind": "Widget"}
REQUIREMENT = {"packageName": "alpha", "versionRange": ">=1.0.0"}
CONSTRAINTS = [{"package": REQUIREMENT}, {"not": {"constraints": [{"gvk": GVK}]}}, {"cel": {"rule": "true"}}]
VALID_PROPERTIES = {
    "properties": [
        {"type": "olm.package", "value": {"packageName": "alpha", "version": "1.0.0", "release": "2"}},
        {"type": "olm.gvk", "value": GVK},
        {"type": "olm.gvk.required", "value": GVK},
        {"type": "olm.package.required", "value": REQUIREMENT},
        {"type": "olm.constraint", "value": {"all": {"constraints": CONSTRAINTS}}},
    ]
}


def build_package(**channels):
    """Return the package `alpha`. Each of `channels` lists versions, oldest first, with `_` before a release."""

    def build_channel(name, versions):
        entries = [{"name": f"alpha-v{text.replace('_', '-')}", "version": text.split("_")[0]} for text in versions]
        return {"name": name, "currentCSV": entries[-1]["name"], "entries": entries}

    status = {"catalogSource": "main", "catalogSourceNamespace": "olm", "defaultChannel": "stable"}
    status["channels"] = [build_channel(name, versions) for name, versions in channels.items()]
    return parse_package_manifest({"metadata": {"name": "alpha"}, "status": status})


def build_package_index(package, **fields):
    return PackageIndex(**{"catalogs": [package.catalog], "packages": {(package.catalog, "alpha"): package}} | fields)


def test_no_malformed_properties_annotation_raises():
    valid_bundle = parse_bundle("alpha.v1.0.0", json.dumps(VALID_PROPERTIES))
    pin_csv = build_pin_csv(build_persistent_pin("team", "alpha", build_exact_constraint(valid_bundle)))
    nested_constraint = '{"any": {"constraints": [' * 300 + "]}}" * 300
    annotations = [
        *map(
            json.dumps,
            [
                *INVALID_VALUES,
                *generate_mutations(VALID_PROPERTIES, 1500),
                *generate_mutations({"alpha": [["1.0.0", "2"]]}, 50),
            ],
        ),
        "[" * 100_000,
        f'{{"properties": [{{"type": "olm.constraint", "value": {nested_constraint}}}]}}',
        r'{"properties": [{"type": "olm.package", "value": {"\ud800": 1}}]}',
    ]
    assert len(valid_bundle.properties) == 5 and valid_bundle.requires_bundle(valid_bundle)
    for annotation in annotations:
        bundle = parse_bundle("alpha.v1.0.0", annotation, "1.0.0")
        assert isinstance(bundle.package, str) and str(bundle), annotation
        assert all(
            isinstance(valid_bundle.satisfies_requirement(requirement), bool) for requirement in bundle.requirements
        )
        assert all(isinstance(gvk["version"], str) for gvk in bundle.list_property_values("olm.gvk")), annotation
        for key in (PROPERTIES_ANNOTATION, "olm-upgrade/versions", "olm-upgrade/releases"):
            metadata = pin_csv["metadata"] | {"annotations": pin_csv["metadata"]["annotations"] | {key: annotation}}
            assert isinstance(str(parse_pin(pin_csv | {"metadata": metadata})), str)


@pytest.mark.parametrize(
    ("installed", "expected_head"),
    [(None, "1.1.0"), ("1.0.0", "1.1.0"), ("0.1.0", "1.1.0"), ("0.9.0", "1.1.0"), ("2.0.0", "2.1.0")],
)
def test_a_subscription_without_a_channel_targets_the_channel_that_the_resolver_prefers(installed, expected_head):
    package = build_package(
        fast=["2.0.0", "3.0.0"], alpha=["0.9.0", "1.0.0", "2.0.0", "2.1.0"], stable=["1.0.0", "1.1.0"]
    )
    channel = package.get_subscribed_channel(
        "", installed and Bundle(f"alpha-v{installed}", "alpha", Version.parse(installed))
    )
    assert channel.head.label == expected_head and channel.may_continue_past_head


def test_an_exact_pin_admits_no_later_release():
    package = build_package(stable=["1.0.0", "1.0.0_2", "1.0.0_10"])
    bundles = [package.channels["stable"].bundles[f"alpha-v1.0.0{suffix}"] for suffix in ("", "-2", "-10")]

    def list_admitted(constraint):
        stored_constraint = parse_pin(build_pin_csv(build_persistent_pin("team", "alpha", constraint))).constraints[
            "alpha"
        ]
        assert stored_constraint == constraint
        return [constraint.allows_version(bundle.version) for bundle in bundles]

    assert list_admitted(build_exact_constraint(bundles[0])) == [True, False, False]
    assert list_admitted(build_exact_constraint(parse_bundle("any-name", json.dumps(VALID_PROPERTIES)))) == [
        True,
        True,
        False,
    ]
    assert len({str(build_exact_constraint(bundle)) for bundle in bundles}) == 3
    assert list_admitted(VersionConstraint("1.0.0", ("1.0.0",))) == [True, True, True]  # As earlier versions stored it.
    assert (
        find_channel_entry(DeclaredOperator("alpha", "team", "1.0.0"), None, build_package_index(package)).bundle
        == bundles[0]
    )


@pytest.mark.parametrize(
    ("seconds", "is_offered", "is_refused"), [(1, False, False), (30, True, False), (200, True, True)]
)
def test_a_ready_catalog_without_packages_is_awaited_for_a_limited_time(seconds, is_offered, is_refused):
    package, empty_catalog = build_package(stable=["1.0.0"]), CATALOG_SOURCE.to_ref("empty", "olm")
    package_index = build_package_index(package, catalogs=[package.catalog, empty_catalog])
    ready = {"status": {"connectionState": {"lastObservedState": "READY"}}}
    catalogs = dict.fromkeys(package_index.catalogs, ready)
    contents = CatalogContents(catalogs, package_index.packages, seconds_without_packages={empty_catalog: seconds})
    package_index = replace(
        package_index,
        pending_catalogs=frozenset(contents.unavailable_catalogs),
        probably_empty_catalogs=contents.probably_empty,
    )

    assert (find_channel_entry(DeclaredOperator("alpha", "team"), None, package_index) is not None) == is_offered
    if is_refused:
        with pytest.raises(Refused):
            find_channel_entry(DeclaredOperator("typo", "team"), None, package_index)
    else:
        assert find_channel_entry(DeclaredOperator("typo", "team"), None, package_index) is None
