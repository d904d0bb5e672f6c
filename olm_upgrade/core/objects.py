"""References to and accessors for Kubernetes objects, which are plain dicts throughout."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

type Obj = dict[str, Any]


@dataclass(frozen=True, order=True)
class Ref:
    """The identity of an object. `version` is used for requests, and is excluded from comparison."""

    group: str
    kind: str
    namespace: str
    name: str
    version: str = field(compare=False, default="v1")

    @classmethod
    def from_object(cls, obj: Obj) -> Ref:
        group, _, version = obj["apiVersion"].rpartition("/")
        return cls(group, obj["kind"], obj["metadata"].get("namespace") or "", obj["metadata"]["name"], version)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}".lstrip("/")

    def __str__(self) -> str:
        return f"{self.kind} {self.path}"


def index_by_ref(objects: Iterable[Obj]) -> dict[Ref, Obj]:
    return {Ref.from_object(obj): obj for obj in objects}


def get_nested(value: Any, *keys: str, default: Any = None) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return default if value is None else value


def contains_fields(value: Any, expected: Any) -> bool:
    """Return True if `value` has every field of `expected`. As in a merge patch, None stands for an absent field."""
    if isinstance(expected, dict):
        return all(contains_fields(get_nested(value, key), child) for key, child in expected.items())
    if isinstance(expected, list):
        return len(value or []) == len(expected) and all(map(contains_fields, value or [], expected, strict=True))
    return bool(value == expected)


def get_name(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def get_labels(obj: Obj | None) -> dict[str, str]:
    return dict(get_nested(obj, "metadata", "labels", default={}))


def get_managed_fields(obj: Obj) -> list[Obj]:
    return list(get_nested(obj, "metadata", "managedFields", default=[]))


def list_field_managers(obj: Obj) -> set[str]:
    return {entry.get("manager", "") for entry in get_managed_fields(obj)}


def get_annotations(obj: Obj | None) -> dict[str, str]:
    return dict(get_nested(obj, "metadata", "annotations", default={}))


def get_condition(obj: Obj | None, name: str) -> Obj:
    return next(
        (entry for entry in get_nested(obj, "status", "conditions", default=[]) if entry.get("type") == name), {}
    )


def is_condition_true(obj: Obj | None, name: str) -> bool:
    return get_condition(obj, name).get("status") == "True"


def is_terminating(obj: Obj | None) -> bool:
    return bool(get_nested(obj, "metadata", "deletionTimestamp"))


def list_deployment_specs(obj: Obj) -> Iterator[tuple[str, Obj]]:
    """Yield (name, spec) of `obj` if it is a Deployment, or of each Deployment in a ClusterServiceVersion."""
    if obj["kind"] == "Deployment" and "spec" in obj:  # A metadata-only read has no spec.
        yield get_name(obj), obj["spec"]
    elif obj["kind"] == "ClusterServiceVersion":
        for deployment in get_nested(obj, "spec", "install", "spec", "deployments", default=[]):
            yield deployment["name"], deployment["spec"]


def list_csv_deployments(csv: Obj) -> list[Obj]:
    """Return the Deployments in the install strategy of `csv`, as complete objects."""
    identity, namespace = {"apiVersion": "apps/v1", "kind": "Deployment"}, csv["metadata"]["namespace"]
    return [
        {**identity, "metadata": {"name": name, "namespace": namespace}, "spec": spec}
        for name, spec in list_deployment_specs(csv)
    ]


def list_containers(obj: Obj) -> Iterator[Obj]:
    for _, spec in list_deployment_specs(obj):
        for group in ("containers", "initContainers"):
            yield from get_nested(spec, "template", "spec", group, default=[])


def matches_selector(selector: Obj, labels: dict[str, str]) -> bool:
    """Return True if the label `selector` matches `labels`. An empty selector matches everything."""

    def is_satisfied(term: Obj) -> bool:
        has_match = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return has_match == (term["operator"] in ("In", "Exists"))

    match_labels = selector.get("matchLabels") or {}
    return match_labels.items() <= labels.items() and all(map(is_satisfied, selector.get("matchExpressions") or []))
