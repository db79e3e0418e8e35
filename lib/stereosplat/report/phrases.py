"""Lists, counts and ranges as English phrases."""

from collections.abc import Iterable


def join_words(words: Iterable[str], conjunction: str = "and") -> str:
    """Return "a, b and c", or "" if there are no words."""
    *others, last = list(words) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def format_count(count: int, noun: str) -> str:
    """Return "1 trial" or "1,200 trials"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_range(values: Iterable[float], template: str = "{:,.0f}") -> str:
    """Return "3 to 5" for the minimum and maximum of `values`, or "3" if they print the same."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(map(template.format, (ordered[0], ordered[-1]))))
