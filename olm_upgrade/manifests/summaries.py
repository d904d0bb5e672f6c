"""Describe fields and objects briefly, for the plan's one-line summary of each object."""

import re
from collections.abc import Sequence, Sized

from olm_upgrade.core.arguments import ARGV_FIELDS
from olm_upgrade.core.redaction import mask_urls
from olm_upgrade.manifests.fields import FieldChange, format_field_value
from olm_upgrade.manifests.merge import Difference
from olm_upgrade.manifests.ownership import is_version_field
from olm_upgrade.manifests.tree import FieldPath

_NAMED_ITEMS = {
    "env": "env",
    "volumes": "volume",
    "volumeMounts": "mount",
    "ports": "port",
    "rules": "rule",
    "imagePullSecrets": "pull secret",
    "labels": "label",
    "annotations": "annotation",
    "nodeSelector": "node selector",
    "hostAliases": "host alias",
}
_PHRASES = {
    "tolerations": "toleration",
    "subjects": "subject",
    "envFrom": "envFrom",
    "ingress": "ingress rule",
    "egress": "egress rule",
    "readOnlyRootFilesystem": "read-only root",
    "securityContext": "security context",
    "livenessProbe": "probes",
    "readinessProbe": "probes",
    "affinity": "affinity",
}
_SHOWN_WITH_VALUE = ("requests", "limits", "labels", "nodeSelector")
_POD_SECURITY_LABEL = "label pod-security.kubernetes.io/"
_LONG_LIST = re.compile(r"([^,/]+,[^,/]+)((?:,[^,/]+){3,})")


def describe_field(kind: str, path: FieldPath) -> str:
    parent, name = ("", *path)[-2:]
    if is_version_field(kind, path):
        return "version"
    if parent in ARGV_FIELDS:
        return name if name.startswith("-") else parent
    if parent in ("containers", "initContainers"):
        return f"container {name}"
    if parent in ("requests", "limits"):
        return f"{name} {parent[:-1]}"
    for index, key in enumerate(path[:-1]):
        if key in _NAMED_ITEMS:
            item = mask_urls(path[index + 1])
            return f"{_NAMED_ITEMS[key]} {_shorten_lists(item) if key == 'rules' else item}"
    return next((_PHRASES[key] for key in reversed(path) if key in _PHRASES), name)


def _shorten_lists(rule: str) -> str:
    """Truncate the long lists in the key `rule`. A restricted rule can list dozens of groups and resources."""
    return _LONG_LIST.sub(lambda match: f"{match[1]},({match[2].count(',')} more)", rule)


def summarize_field_changes(kind: str, changes: list[FieldChange]) -> list[str]:
    signs: dict[str, set[str]] = {}
    for change in changes:
        name = describe_field(kind, change.path)
        if name.startswith(_POD_SECURITY_LABEL):
            name = "Pod Security labels"
        signs.setdefault(name, set()).add(_get_sign(change))
    return [f"{sign.pop() if len(sign) == 1 else ''}{name}" for name, sign in signs.items()]


def _get_sign(change: FieldChange) -> str:
    if change.before is None:
        return "+ "
    return "- " if change.after is None else ""


def describe_kept_changes(kind: str, kept: list[Difference]) -> list[str]:
    def describe_difference(difference: Difference) -> str:
        path, name = difference.path, describe_field(kind, difference.path)
        if difference.live is None:
            return f"no {name}"
        if ("", *path)[-2] in _SHOWN_WITH_VALUE or path[-1] in ("image", "replicas", "imagePullPolicy"):
            return f"{name} {str(format_field_value(kind, path, difference.live)).partition('@sha256')[0]}"
        return name

    phrases = dict.fromkeys(map(describe_difference, kept))
    # An edited item of a set is a removal and an addition.
    return _join_missing_labels(
        [text for text in phrases if not (text.startswith("no ") and text.removeprefix("no ") in phrases)]
    )


def _join_missing_labels(phrases: list[str]) -> list[str]:
    """Combine the `phrases` for missing Pod Security labels into one. The six labels are usually removed together."""
    prefix = f"no {_POD_SECURITY_LABEL}"
    missing = [text.removeprefix(prefix) for text in phrases if text.startswith(prefix)]
    if len(missing) < 2:
        return phrases
    modes = [name for name in missing if not (name.endswith("-version") and name.removesuffix("-version") in missing)]
    return [f"no Pod Security labels for {'/'.join(modes)}", *(text for text in phrases if not text.startswith(prefix))]


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def get_subject_pronoun(items: Sized) -> str:
    return "it" if len(items) == 1 else "they"


def get_object_pronoun(items: Sized) -> str:
    return "it" if len(items) == 1 else "them"


def format_truncated_list(names: Sequence[object], limit: int = 5) -> str:
    omitted_count = len(names) - limit
    return ", ".join(map(str, names[:limit])) + (f" and {omitted_count} more" if omitted_count > 0 else "")
