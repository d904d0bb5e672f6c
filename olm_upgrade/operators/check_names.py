"""The names of the operator checks. The CLI lists them at startup, so this module imports no other project module."""

from typing import Literal, get_args

CheckName = Literal[
    "upgradeable",
    "local-changes",
    "install-mode",
    "kubernetes-version",
    "stored-version",
    "stored-data",
    "api-owner",
    "csv-name",
    "manifests",
    "pods",
    "image",
]
OPERATOR_CHECKS: tuple[str, ...] = get_args(CheckName)
