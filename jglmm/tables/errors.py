"""What the table layer raises and warns. Each message is one line: the cause, then the remedy."""

import difflib
import sys
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from numbers import Integral


class JglmmError(Exception):
    """The command line prints these without a traceback."""


class InputError(JglmmError, ValueError):
    """The formula, the table or an option cannot be used."""


class FitError(JglmmError, RuntimeError):
    """The input was well formed, but has no estimate."""


class JglmmWarning(UserWarning):
    """There is a result, with something that its reader must know."""


def warn(message: str) -> None:
    """Warn at the first line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("jglmm."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, JglmmWarning, stacklevel=level)


def listed(names: Collection[object], most: int = 6) -> str:
    """Quote the first few names for a message."""
    shown = ", ".join(repr(str(name)[:60]) for name in islice(names, most))
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name."""
    folded = {other.casefold(): other for other in known}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f"did you mean {folded[close[0]]!r}?" if close else f"found {listed(folded.values())}"


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    """Refuse an option's value unless it is among the choices."""
    if value not in choices:
        raise InputError(f"{option} must be one of {listed(choices, 12)}, not {value!r}")


def check_count(option: str, value: int, least: int, most: int = 1_000_000) -> None:
    if not isinstance(value, Integral) or not least <= value <= most:
        raise InputError(f"{option} must be a whole number from {least} to {most:,}, not {value!r}")


def check_level(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(level)
