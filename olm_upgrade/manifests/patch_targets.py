"""Match objects against a patch's `target`."""

import re

from olm_upgrade.core.objects import Obj, Ref, get_annotations, get_labels, matches_selector

SELECTORS = {"labelSelector": get_labels, "annotationSelector": get_annotations}
_REQUIREMENT = re.compile(
    r"\s*(?P<negated>!)?\s*(?P<key>[\w./-]+)\s*"
    r"(?:(?P<operator>==?|!=)\s*(?P<value>[\w.-]*)|\s(?P<set_operator>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?\s*"
)


def is_selected(target: Obj, obj: Obj) -> bool:
    def matches_field(field: str, pattern: str) -> bool:
        if field in SELECTORS:
            return matches_selector(parse_selector(pattern), SELECTORS[field](obj))
        return not pattern or bool(re.fullmatch(pattern, getattr(Ref.from_object(obj), field)))

    return all(matches_field(field, pattern) for field, pattern in target.items())


def escape_pattern(name: str) -> str:
    return re.escape(name).replace("\\-", "-")


def parse_selector(text: str) -> Obj:
    """Parse `text` in `kubectl -l` syntax into a label selector. Raise ValueError if it is invalid."""
    expressions = []
    for part in filter(None, re.split(r",(?![^(]*\))", text)):
        match = _REQUIREMENT.fullmatch(part)
        if not match or (match["negated"] and (match["operator"] or match["set_operator"])):
            raise ValueError(f"{part.strip()!r} is no requirement")
        expression: Obj = {"key": match["key"], "operator": "DoesNotExist" if match["negated"] else "Exists"}
        if match["operator"]:
            expression |= {"operator": "NotIn" if match["operator"] == "!=" else "In", "values": [match["value"]]}
        if match["set_operator"]:
            values = [value.strip() for value in match["values"].split(",")]
            expression |= {"operator": "In" if match["set_operator"] == "in" else "NotIn", "values": values}
        expressions.append(expression)
    return {"matchExpressions": expressions}
