"""From v0.39.0 the CSV CRD has a validation rule that Kubernetes 1.25 rejects, because it overestimates its cost.

1.24 ignores such rules and 1.29 accepts this one. On 1.25 to 1.28, it is replaced by an equivalent rule.
"""

from contextlib import suppress
from copy import deepcopy

from packaging.version import InvalidVersion, Version

from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.releases.versions import parse_kubernetes_version

_EXPENSIVE_RULE = "!self.split('.').exists(x, x.matches('^0[0-9]+$'))"
_EQUIVALENT_RULE = "!self.matches('(^|[.])0[0-9]+([.]|$)')"


def adapt_crd_to_kubernetes(crd: Obj, git_version: str) -> Obj:
    with suppress(InvalidVersion):
        if Version("1.25") <= parse_kubernetes_version(git_version) < Version("1.29") and _find_rules(
            crd, _EXPENSIVE_RULE
        ):
            crd = deepcopy(crd)
            for rule in _find_rules(crd, _EXPENSIVE_RULE):
                rule["rule"] = _EQUIVALENT_RULE
    return crd


def is_adapted_crd(crd: Obj) -> bool:
    return bool(_find_rules(crd, _EQUIVALENT_RULE))


def _find_rules(crd: Obj, expression: str) -> list[Obj]:
    path = ("schema", "openAPIV3Schema", "properties", "spec", "properties", "release", "x-kubernetes-validations")
    versions = get_nested(crd, "spec", "versions", default=[])
    return [
        rule
        for version in versions
        for rule in get_nested(version, *path, default=[])
        if rule.get("rule") == expression
    ]
