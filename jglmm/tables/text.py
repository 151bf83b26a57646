"""Decide whether a column of text holds numbers or the levels of a factor."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jglmm.tables.errors import InputError, listed, warn

# Among numbers these mean "missing". Among words they are words.
_MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "."})
_YES_NO = {"yes": 1, "y": 1, "true": 1, "t": 1, "no": 0, "n": 0, "false": 0, "f": 0}
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DRESSED_NUMBER = re.compile(r"\W*\d+([.,' ]\d+)+\W*|[$€£¥]\s*\d+|\d+\s*[%$€£]")
_BOUND = re.compile(r"[<>≤≥]=?\s*\d+|\d+\s*(\+|-\s*\d+|or more|[a-z])", re.IGNORECASE)
_FEW_LEVELS = 20


class Factor(NamedTuple):
    """Row i has the level `levels[codes[i]]`, or none where the code is -1."""

    codes: np.ndarray
    levels: tuple[str, ...]
    ordered_by_user: bool = False

    def used(self) -> "Factor":
        """Drop the levels that no row has."""
        present = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if present.all():
            return self
        return self.recoded([name for name, ok in zip(self.levels, present, strict=True) if ok])

    def recoded(self, levels: Sequence[str]) -> "Factor":
        """Express the rows in other levels. A row whose level is not among them has none."""
        position = {name: code for code, name in enumerate(levels)}
        lookup = np.array([*(position.get(name, -1) for name in self.levels), -1])
        return Factor(lookup[self.codes], tuple(levels), self.ordered_by_user)


Column = np.ndarray | Factor


def label(value: Any) -> str:
    """One spelling for one value: 7, 7.0 and " 7" are all "7"."""
    if isinstance(value, int):
        return str(value)
    text = unicodedata.normalize("NFC", str(value).replace("\0", "").strip())
    whole, _, fraction = text.partition(".")
    return whole if fraction == "0" and whole.lstrip("-").isdecimal() else text


def factor_of(codes: np.ndarray, values: Sequence[Any], ordered_by_user: bool = False) -> Factor:
    """Make a factor of rows that index `values`. Blank values are missing."""
    labels = tuple(map(label, values))
    levels = [name for name in dict.fromkeys(labels) if name]
    if not ordered_by_user:
        levels.sort(key=_natural_order)
    return Factor(codes, labels, ordered_by_user).recoded(levels)


def factor_of_numbers(numbers: np.ndarray) -> Factor:
    values, codes = np.unique(numbers, return_inverse=True)
    if values.dtype.kind in "iu":
        return Factor(codes, tuple(map(str, values.tolist())), True)
    return factor_of(codes, ["" if v != v else v for v in values.tolist()], True)


def _natural_order(name: str) -> tuple[float, str, str]:
    number = _number(name)
    return math.inf if number is None else number, name.casefold(), name


def _number(text: str) -> float | None:
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def interpret(name: str, text: Factor) -> Column:
    """Return numbers if every value is one, a factor if plainly that, and else ask the user."""
    given = [level for level in text.levels if level.casefold() not in _MISSING]
    if {level.casefold() for level in given} <= {"true", "false"}:
        return _values(text, {level: _YES_NO[level.casefold()] for level in given})
    numbers = {level: value for level in given if (value := _number(level)) is not None}
    words = [level for level in given if level not in numbers]
    if not words:
        _check_commas(name, given)
        return _values(text, numbers)

    as_factor = f"or write factor({quoted(name)}) if it is a factor"
    if dressed := [word for word in words if _DRESSED_NUMBER.fullmatch(word)]:
        raise InputError(
            f"column {name!r} has {listed(dressed, 2)}, which cannot be read as a number; "
            f"write plain numbers such as -1234.5, {as_factor}"
        )
    if numbers:
        counted = len(numbers) <= _FEW_LEVELS and all(v.is_integer() for v in numbers.values())
        if odd := [word for word in words if not (counted and _BOUND.fullmatch(word))]:
            raise InputError(
                f"column {name!r} mixes numbers with {listed(odd, 2)} (row "
                f"{first_row(text.codes == text.levels.index(odd[0]))}); correct it, {as_factor}"
            )
    if len(given) > max(_FEW_LEVELS, min(200, len(text.codes) // 3)):
        raise InputError(
            f"column {name!r} has {len(given)} different texts such as {listed(given[:1])}, like "
            f"a name or a date; leave it out with - {quoted(name)}, {as_factor}"
        )
    _warn_of_near_twins(name, text.levels)
    return text


def yes_no(name: str, factor: Factor) -> np.ndarray:
    """Read a factor as 0 and 1: yes and no, or two levels in an order that the user gave.

    Levels that are all numbers keep their values.
    """
    factor = factor.used()
    numbers = {level: _number(level) for level in factor.levels}
    if None not in numbers.values():
        return _values(factor, numbers)
    known = {level: _YES_NO[key] for level in factor.levels if (key := level.casefold()) in _YES_NO}
    if len(known) == len(factor.levels):
        return _values(factor, known)
    if factor.ordered_by_user and len(factor.levels) == 2:
        return _values(factor, {level: code for code, level in enumerate(factor.levels)})
    raise InputError(
        f"{name!r} must hold numbers or yes and no, but has {listed(factor.levels, 3)}; say "
        f"which value counts as 1, as in I({quoted(name)} == {factor.levels[-1]!r})"
    )


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"


def first_row(mask: np.ndarray) -> int:
    """The first row where `mask` holds, counted from 1."""
    return int(np.argmax(mask)) + 1


def _values(factor: Factor, value_of: dict[str, Any]) -> np.ndarray:
    lookup = np.array([*(value_of.get(level, np.nan) for level in factor.levels), np.nan], float)
    return lookup[factor.codes]


def _check_commas(name: str, numbers: list[str]) -> None:
    commas = [text for text in numbers if "," in text]
    points = [text for text in numbers if "." in text]
    if commas and points:
        raise InputError(
            f"column {name!r} has both {commas[0]!r} and {points[0]!r}; "
            "use one decimal mark and no thousands separator"
        )
    if commas and all(_THOUSANDS.fullmatch(text) for text in commas):
        raise InputError(
            f"in column {name!r}, the comma of {commas[0]!r} may mark decimals or thousands; "
            "write the numbers with a decimal point and no thousands separator"
        )


def _warn_of_near_twins(name: str, levels: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for level in levels:
        twin = seen.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip("."), level)
        if twin != level:
            warn(
                f"column {name!r} has both {twin!r} and {level!r}, which are taken as different "
                "levels; if they mean the same, spell them alike"
            )
            return
