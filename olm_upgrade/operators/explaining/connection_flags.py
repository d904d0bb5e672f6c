"""Add the run's `--kubeconfig` and `--context` to suggested commands, so that they address the same cluster."""

import re
import shlex
from dataclasses import replace

from olm_upgrade.core.inputs import Connection
from olm_upgrade.operators.explaining.causes import Cause
from olm_upgrade.operators.explaining.reports import Explanation

_COMMAND = re.compile(r"\b(kubectl|olm-upgrade operators [a-z]+|olm-upgrade (?:status|apply))(?= -| [a-z]|$)", re.M)


def add_connection_flags(connection: Connection, text: str) -> str:
    flags = [
        *(["--kubeconfig", str(connection.kubeconfig)] if connection.kubeconfig else []),
        *(["--context", connection.context] if connection.context else []),
    ]
    return _COMMAND.sub(lambda match: f"{match[0]} {shlex.join(flags)}", text) if flags else text


def add_connection_flags_to_fixes(connection: Connection, explanation: Explanation) -> Explanation:
    def update_fixes(causes: list[Cause]) -> list[Cause]:
        return [
            replace(cause, fixes=tuple(add_connection_flags(connection, fix) for fix in cause.fixes))
            for cause in causes
        ]

    operators = [(row, update_fixes(causes)) for row, causes in explanation.operators]
    return replace(explanation, causes=update_fixes(explanation.causes), operators=operators)
