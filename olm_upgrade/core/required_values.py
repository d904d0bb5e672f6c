"""Refuse an empty argument. It is most likely an unset shell variable, and must not select the default."""

from collections.abc import Mapping

from olm_upgrade.core.errors import UsageError


def require_non_empty(arguments: Mapping[str, str | None]) -> None:
    """Raise UsageError if a value of `arguments`, which is keyed by name, is blank. None means omitted, and passes."""
    for name, value in arguments.items():
        if value is not None and not value.strip():
            raise UsageError(f"{name} must be a non-empty string", "Check for an unset variable.")
