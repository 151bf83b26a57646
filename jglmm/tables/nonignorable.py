"""`missing=jglmm.Nonignorable(...)`: from a table's columns to `mixed.Missing`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jglmm import mixed
from jglmm.families import Family
from jglmm.tables import design, limits
from jglmm.tables.errors import InputError, listed
from jglmm.tables.formula import INTERCEPT, Term, parse
from jglmm.tables.frames import Frame
from jglmm.tables.text import first_row, quoted

_MOST_COVARIATES = 64


@dataclass(frozen=True)
class Nonignorable:
    """Responses are missing not at random: logit P(responds) = formula's terms + tilt * y.

    Args:
        formula: the covariates of the response model, such as "~ age + arm".
        follow_up: a column that is true for a nonrespondent whose response was obtained later.
            Those must be a random sample of the nonrespondents.
        tilt: holds the tilt at this value; needed if there is no follow-up.
    """

    formula: str = "~ 1"
    follow_up: str | None = None
    tilt: float | None = None

    def __post_init__(self) -> None:
        if self.follow_up is None and self.tilt is None:
            raise InputError(
                "the tilt is not identified: name a follow-up column, or give a tilt and see how "
                "much it matters with sensitivity()"
            )
        if not isinstance(self.formula, str) or not isinstance(self.follow_up, str | None):
            raise InputError(
                "give the response model as a formula, and follow_up as a column's name"
            )
        if self.tilt is not None and (isinstance(self.tilt, str) or not math.isfinite(self.tilt)):
            raise InputError(f"the tilt must be a finite number, not {self.tilt!r}")

    def terms(self, columns: Sequence[str]) -> list[Term]:
        return list(dict.fromkeys([INTERCEPT, *right_side(self.formula, columns)]))


def right_side(text: str, columns: Sequence[str]) -> list[Term]:
    """The terms of a column's name or of a formula's right side, without the intercept."""
    side = parse(f"~ {quoted(text) if text in columns else text.strip().lstrip('~')}", columns)
    if side.bars or side.offsets:
        raise InputError(f"{text!r} may hold no random term or offset")
    return [term for term in side.fixed if term != INTERCEPT]


def require_complete(frame: Frame, names: Sequence[str]) -> None:
    """Dropping a row for its covariates would hide that its response is missing."""
    for name in names:
        if name in frame.gaps:
            raise InputError(
                f"column {name!r} has {frame.gaps[name].sum():,} missing, the first in row "
                f"{first_row(frame.gaps[name])}; only the response may be missing, so fill it in "
                "or leave it out"
            )


def follow_up_flags(frame: Frame, name: str, seen: np.ndarray, response: str) -> np.ndarray:
    """A blank flag means no, since only nonrespondents are asked."""
    values = np.nan_to_num(frame.numbers(name))
    rule = f"the follow-up column {name!r} must hold true and false, or 1 and 0"
    frame.require((values == 0) | (values == 1), values, rule)
    if (empty := (values == 1) & ~seen).any():
        raise InputError(
            f"{name!r} marks row {first_row(empty)} as followed up, but it has no {response!r} "
            f"({empty.sum():,} such in all); the follow-up must be answered in full, so enter the "
            "response or clear the flag"
        )
    return values == 1


def as_arrays(
    option: Nonignorable,
    terms: Sequence[Term],
    frame: Frame,
    family: Family,
    response: str,
    size: np.ndarray,
    known: np.ndarray,
) -> mixed.Missing:
    """The response model's arrays, without padding. `size` holds the counts, or the trials."""
    flags = None
    if option.follow_up is not None:
        flags = follow_up_flags(frame, option.follow_up, known, response)
        if not flags.any():
            if option.tilt is None and not known.all():
                raise InputError(
                    f"{option.follow_up!r} marks no row, so the tilt is not identified"
                )
            flags = None if option.tilt is not None else flags
    columns = design.learn(frame, terms)
    limits.check("response-model columns", len(columns.names), _MOST_COVARIATES, "use fewer terms")
    h = columns.matrix(frame)
    spread = h.std(0)
    standard = (h[:, 1:] - h[:, 1:].mean(0)) / np.where(spread > 0, spread, 1)[1:]
    if np.linalg.matrix_rank(standard.T @ standard) < len(columns.names) - 1:
        raise InputError(
            f"the response model's columns {listed(columns.names[1:])} are constant or linearly "
            "dependent; leave some out"
        )
    nodes = mixed.nodes_needed(family, size.max())
    limits.check(
        "rows times nodes for missing responses",
        nodes * len(h),
        limits.CELLS // 10,
        "rescale the response and use the gamma family",
    )
    tilt = None if option.tilt is None else np.float64(option.tilt)
    return mixed.Missing(known, h, flags, tilt, nodes)
