"""Numbers and corpus text as the strings that every output shows."""

import re

from lightning_amnesic.stored.results import Interval

_NUMBER = r"-?\d[\d,]*(\.\d+)?"
_NUMERIC = re.compile(rf"{_NUMBER}|({_NUMBER} )?\[{_NUMBER}, {_NUMBER}\]", re.ASCII)
# Characters that steer a terminal, break a line, reorder the text around them, or are illegal in XML or UTF-8.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def code_point(character: str) -> str:
    return character.encode("unicode_escape").decode()


def visible(text: str) -> str:
    """`text` with its control characters written as escape sequences."""
    return _CONTROL.sub(lambda match: code_point(match[0]), text)


def is_numeric(cell: str) -> bool:
    """Whether `cell` is a number, an interval, or a number with its interval."""
    return _NUMERIC.fullmatch(cell) is not None


def number(value: float | None, digits: int = 3) -> str:
    return "" if value is None else f"{value:z.{digits}f}"


def percent(fraction: float | None, digits: int = 2) -> str:
    return "" if fraction is None else number(100 * fraction, digits)


def count(value: int | None) -> str:
    return "" if value is None else str(value)


def interval(bounds: Interval | None, digits: int = 3) -> str:
    return "" if bounds is None else f"[{number(bounds[0], digits)}, {number(bounds[1], digits)}]"


def percent_interval(bounds: Interval | None) -> str:
    return "" if bounds is None else f"[{percent(bounds[0])}, {percent(bounds[1])}]"


def plural(amount: int, noun: str, suffix: str = "s") -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else suffix}"


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the rest of the text alone."""
    return text[:1].upper() + text[1:]


def uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]


def sentences(*parts: str) -> str:
    """The non-empty parts, joined by spaces."""
    return " ".join(filter(None, parts))
