"""Parse a container's command line into flags and positional arguments, for merging and redaction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

ARGV_FIELDS = ("args", "command")


@dataclass(frozen=True)
class Flag:
    """A command-line flag and its value. `raw_name` keeps the leading dashes, whose number varies between releases."""

    raw_name: str
    is_joined: bool
    value: str | None

    @property
    def name(self) -> str:
        return self.raw_name.lstrip("-")

    @property
    def tokens(self) -> list[str]:
        if self.value is None:
            return [self.raw_name]
        if self.is_joined:
            return [f"{self.raw_name}={self.value}"]
        return [self.raw_name, self.value]


def parse_arguments(tokens: Sequence[object]) -> Iterator[Flag | str]:
    """Yield a Flag or a positional argument for `tokens`. A non-flag token after a flag is parsed as its value."""
    remaining = [str(token) for token in tokens]
    while remaining:
        token = remaining.pop(0)
        raw_name, equals_sign, inline_value = token.partition("=")
        if not token.startswith("-"):
            yield token
        elif equals_sign:
            yield Flag(raw_name, is_joined=True, value=inline_value)
        elif remaining and not remaining[0].startswith("-"):
            yield Flag(raw_name, is_joined=False, value=remaining.pop(0))
        else:
            yield Flag(raw_name, is_joined=False, value=None)
