"""Convert resource quantities to the API server's canonical form, so that `0.5` equals `500m`."""

import math
import re
from fractions import Fraction

lazy from kubernetes.utils import parse_quantity  # Slow to import, and unneeded for the releases' own quantities.

_BINARY_SUFFIXES = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
_DECIMAL_SUFFIXES = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
_ALREADY_CANONICAL = re.compile(r"[1-9]\d{0,2}([KMGTPE]i|[mkMGTPE])?")
_QUANTITY = re.compile(r"\+?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([KMGTPE]i|[numkMGTPE]|(?P<exponent>[eE][-+]?\d{1,2}))?")


def canonicalize_quantity(value: object) -> object:
    """Return the canonical form of `value`. An invalid quantity is returned unchanged, for the server to reject."""
    text = str(value)
    if _ALREADY_CANONICAL.fullmatch(text):
        return text
    if not (match := _QUANTITY.fullmatch(text)):
        return value

    amount = Fraction(parse_quantity(text))
    if not amount:
        return "0"
    if text.endswith("i") and amount >= 1024 and amount.denominator == 1:
        number, power = _scale_to_largest_unit(int(amount), 1024, len(_BINARY_SUFFIXES) - 1)
        return f"{number}{_BINARY_SUFFIXES[power]}"
    number, power = _scale_to_largest_unit(math.ceil(amount * 10**9), 1000, len(_DECIMAL_SUFFIXES) - 1)
    if match["exponent"] and _DECIMAL_SUFFIXES[power]:
        return f"{number}e{power * 3 - 9}"
    return f"{number}{_DECIMAL_SUFFIXES[power]}"


def is_smaller_quantity(left: str, right: str) -> bool:
    return bool(parse_quantity(left) < parse_quantity(right))


def _scale_to_largest_unit(number: int, base: int, highest_power: int) -> tuple[int, int]:
    power = 0
    while number % base == 0 and power < highest_power:
        number, power = number // base, power + 1
    return number, power
