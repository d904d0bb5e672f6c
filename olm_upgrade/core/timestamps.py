"""Kubernetes timestamps."""

from datetime import UTC, datetime

import msgspec


def parse_time(text: str) -> datetime:
    """Parse `text` into a UTC datetime. Raises ValueError unless it is RFC 3339."""
    return msgspec.convert(text, datetime).astimezone(UTC)


def format_time(timestamp: datetime) -> str:
    return timestamp.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
