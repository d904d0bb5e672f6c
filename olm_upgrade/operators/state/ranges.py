"""Operators' versions are SemVer, and their ranges are in the syntax of Go's blang/semver."""

import operator
import re

from semver import Version

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    **dict.fromkeys(("", "=", "=="), operator.eq),
    **dict.fromkeys(("!", "!="), operator.ne),
}


def parse_semver(text: object) -> Version | None:
    try:
        return Version.parse(str(text).removeprefix("v"))
    except ValueError:
        return None


def is_in_range(version: Version | None, version_range: str) -> bool:
    """Return True if `version` is in `version_range`, ignoring build metadata as OLM does. False for invalid syntax."""
    alternatives = [re.findall(r"\s*([<>=!]*)\s*(\S+)", part) for part in version_range.split("||")]
    return version is not None and any(
        terms and all(_satisfies_bound(version, *term) for term in terms) for terms in alternatives
    )


def _satisfies_bound(version: Version, comparator: str, bound: str) -> bool:
    if wildcard := re.fullmatch(r"(\d+)(?:\.(\d+))?(?:\.x){1,2}", bound):
        prefix = tuple(int(part) for part in wildcard.groups() if part is not None)
        return comparator in _COMPARISONS and bool(_COMPARISONS[comparator](version.to_tuple()[: len(prefix)], prefix))
    exact = parse_semver(bound)
    return comparator in _COMPARISONS and exact is not None and bool(_COMPARISONS[comparator](version, exact))
