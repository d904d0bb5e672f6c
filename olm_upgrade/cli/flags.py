"""Convert the shared flags into arguments of the Python API."""

import shlex
from collections.abc import Mapping
from typing import Any
lazy from dataclasses import fields

import click

from olm_upgrade.core.errors import UsageError
lazy from olm_upgrade.core.inputs import Connection, Target
lazy from olm_upgrade.core.progress import Progress

_CONTEXT_KEY = "olm_upgrade.flags"


def store_flag(context: click.Context, parameter: click.Parameter, value: Any) -> None:
    context.meta.setdefault(_CONTEXT_KEY, {})[parameter.name] = value


class Flags:
    """The values of the options that several commands share."""

    def __init__(self, context: click.Context, progress: Progress) -> None:
        values: Mapping[str, Any] = context.meta.get(_CONTEXT_KEY, {})
        self._values, self._progress = values, progress
        self.contexts: tuple[str, ...] = values.get("contexts", ())
        self.parallel: int | None = values.get("parallel")
        self.yes: bool = values.get("yes", False)
        self.dry_run: bool = values.get("dry_run", False)
        self.wait: bool = not values.get("no_wait")
        self.namespace: str | None = values.get("namespace")
        self.source: str | None = values.get("source")
        self.allow_reinstall: bool = values.get("allow_reinstall", False)
        self.is_write_command = "yes" in values

    @property
    def timeout(self) -> float:
        return float(self._values["timeout"])

    @property
    def is_multi_cluster(self) -> bool:
        """True if --context is repeated or is a glob, even with one match, so that the output schema is predictable."""
        return len(self.contexts) > 1 or any(set(pattern) & set("*?[") for pattern in self.contexts)

    @property
    def cluster_flags(self) -> str:
        """The shell-quoted --kubeconfig and --context flags that select the same cluster in another command."""
        values_by_flag = {
            "--kubeconfig": self._values.get("kubeconfig"),
            "--context": "NAME" if self.is_multi_cluster else next(iter(self.contexts), None),
        }
        return " ".join(f"{flag} {shlex.quote(str(value))}" for flag, value in values_by_flag.items() if value)

    @property
    def connection(self) -> Connection:
        """The connection of a single-cluster command. Raises UsageError if --context is repeated."""
        if len(self.contexts) > 1:
            raise UsageError("this command takes one --context", "Run it once for each cluster.")
        return self.build_connection(self.contexts[0] if self.contexts else None)

    def build_connection(self, context: str | None) -> Connection:

        return Connection(
            kubeconfig=self._values["kubeconfig"],
            context=context,
            timeout=self.timeout,
            progress=self._progress,
        )

    @property
    def target(self) -> Target:

        field_names = {field.name for field in fields(Target)}
        return Target(**{name: value for name, value in self._values.items() if name in field_names})
