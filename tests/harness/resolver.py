"""Simulate OLM's resolver for one namespace. It shares no code with the product."""

import itertools
import json
import operator
import re

from semver import Version

PROPERTIES_ANNOTATION = "operatorframework.io/properties"
_COMPARATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "": operator.eq,
    "!": operator.ne,
}


class UnsatisfiableError(Exception):
    pass


class InstalledCsv:
    """The name, package, version and properties of an installed CSV."""

    def __init__(self, csv):
        self.name = csv["metadata"]["name"]
        self.properties = json.loads(csv["metadata"].get("annotations", {}).get(PROPERTIES_ANNOTATION, "{}")).get(
            "properties", []
        )
        package_property = next((entry["value"] for entry in self.properties if entry["type"] == "olm.package"), {})
        self.package, self.version = package_property.get("packageName"), package_property.get("version")


def is_in_range(version, version_range):
    terms = re.findall(r"([<>=!]*)(\S+)", version_range)
    return all(_COMPARATORS[sign](Version.parse(version), Version.parse(bound)) for sign, bound in terms)


def list_requirements(entry):
    required_packages = [{"package": p["value"]} for p in entry.properties if p["type"] == "olm.package.required"]
    return required_packages + [p["value"] for p in entry.properties if p["type"] == "olm.constraint"]


def satisfies_requirement(entry, requirement):
    if "all" in requirement:
        return all(satisfies_requirement(entry, part) for part in requirement["all"]["constraints"])
    if "cel" in requirement:  # Only the rule that pins use.
        return entry.version in json.loads(re.search(r"\[.*\]", requirement["cel"]["rule"])[0])
    return entry.package == requirement["package"]["packageName"] and is_in_range(
        entry.version, requirement["package"]["versionRange"]
    )


def resolve_subscriptions(subscriptions, csvs, get_packages):
    """Return the selected bundle by Subscription name, and the dependencies that have no Subscription.

    `get_packages(subscription)` returns the channels of each package in that Subscription's catalog.
    """
    installed = {csv["metadata"]["name"]: InstalledCsv(csv) for csv in csvs}
    subscribed_csvs = {subscription.get("status", {}).get("installedCSV") for subscription in subscriptions}
    mandatory = [entry for name, entry in installed.items() if name not in subscribed_csvs]
    required = [requirement for entry in installed.values() for requirement in list_requirements(entry)]
    candidates = [_list_candidates(s, installed, get_packages(s), required) for s in subscriptions]
    available_bundles = [
        bundle
        for subscription in subscriptions
        for channels in get_packages(subscription).values()
        for channel in channels.values()
        for bundle in reversed(channel)
    ]
    for choice in itertools.product(*candidates):
        selected = [*choice, *mandatory]
        if (dependencies := _resolve_dependencies(selected, available_bundles)) is not None:
            return dict(zip((s["metadata"]["name"] for s in subscriptions), choice, strict=True)), dependencies
    reasons = [
        f"clusterserviceversion {entry.name} exists and is not referenced by a subscription" for entry in mandatory
    ]
    reasons += [f"subscription {subscription['metadata']['name']} exists" for subscription in subscriptions]
    raise UnsatisfiableError(f"constraints not satisfiable: {', '.join(reasons)}")


def _list_candidates(subscription, installed, packages, required):
    spec, name = subscription["spec"], subscription["metadata"]["name"]
    package, channel, start = spec["name"], spec.get("channel"), spec.get("startingCSV")
    current = installed.get(subscription.get("status", {}).get("installedCSV"))
    source = f"package {package} in the catalog referenced by subscription {name}"
    if package not in packages:
        raise UnsatisfiableError(f"constraints not satisfiable: no operators found in {source}")
    bundles = [
        b
        for key, channel_bundles in packages[package].items()
        if channel in (None, key)
        for b in reversed(channel_bundles)
    ]
    if not bundles:
        raise UnsatisfiableError(f"constraints not satisfiable: no operators found in channel {channel} of {source}")
    if current is None:
        if not (bundles := [bundle for bundle in bundles if start in (None, bundle.name)]):
            raise UnsatisfiableError(
                f"constraints not satisfiable: no operators found with name {start} in channel {channel} of {source}"
            )
        return bundles
    upgrades = [
        bundle
        for bundle in bundles
        if current.name in (bundle.replaces, *bundle.entry.get("skips", []))
        or ("skipRange" in bundle.entry and is_in_range(current.version, bundle.entry["skipRange"]))
    ]
    # If a CSV requires the installed version, real OLM keeps it nondeterministically. This resolver always keeps it.
    return (
        [current, *upgrades]
        if any(satisfies_requirement(current, requirement) for requirement in required)
        else [*upgrades, current]
    )


def _resolve_dependencies(selected, available_bundles):
    packages = [entry.package for entry in selected if entry.package]
    if len(packages) != len(set(packages)):
        return None
    for requirement in (requirement for entry in selected for requirement in list_requirements(entry)):
        if not any(entry.package and satisfies_requirement(entry, requirement) for entry in selected):
            for bundle in (
                b for b in available_bundles if b.package not in packages and satisfies_requirement(b, requirement)
            ):
                if (dependencies := _resolve_dependencies([*selected, bundle], available_bundles)) is not None:
                    return [bundle, *dependencies]
            return None
    return []
