"""From a formula and a table to the padded `missing.Data`. No row is dropped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jglmm import missing
from jglmm.tables import design, frames, limits
from jglmm.tables.errors import InputError
from jglmm.tables.expressions import Variable, name_of, numbers
from jglmm.tables.formula import INTERCEPT, Formula, Term, parse, reads, variable_of
from jglmm.tables.frames import Frame
from jglmm.tables.nonignorable import follow_up_flags, require_complete, right_side
from jglmm.tables.problem import pad, pad_rows, padded_matrix, row_weights
from jglmm.tables.programs import padded_size
from jglmm.tables.text import first_row

MAX_COLUMNS = 256


@dataclass(frozen=True)
class Table:
    """The arrays, and the names of their columns."""

    data: missing.Data
    frame: Frame
    formula: str
    responses: list[str]
    design_names: list[str]
    x_names: list[str]
    instrument_names: list[str]

    @property
    def y(self) -> np.ndarray:
        """(rows, d) without padding; NaN where missing."""
        return np.reshape(self.data.y, (-1, len(self.responses)))[: len(self.frame)]

    def count(self, rows: Any) -> float:
        """How many of the table's rows, by their weights, a mask or None marks."""
        return 0.0 if rows is None else float(np.sum(self.data.weight, where=rows))


def read_table(
    text: str,
    table: Any,
    follow_up: str | None,
    weights: str | None,
    auxiliary: str | Sequence[str],
    instrument: str | Sequence[str],
) -> Table:
    """Read and check what the formula and the options name."""
    source = frames.open_table(table)
    reserved = [name for name in (follow_up, weights) if name is not None]
    if not all(isinstance(name, str) for name in reserved):
        raise InputError("give follow_up and weights as names of columns of the table")
    instruments, extra = (_terms(option, source.names) for option in (instrument, auxiliary))
    formula = parse(text, source.names, reserved)
    outcomes = _responses(formula)
    # An instrument may stand in the formula too; either way it stays out of the response model.
    terms = [t for t in dict.fromkeys([INTERCEPT, *formula.fixed, *extra]) if t not in instruments]
    names, labels = reads(variable for term in terms + instruments for variable in term)
    response_names, response_labels = reads(outcomes)
    covariates = dict.fromkeys(names + labels)
    for name in (*reserved, *response_names, *response_labels):
        if name in covariates:
            raise InputError(f"column {name!r} cannot be a covariate as well")
    frame = frames.read(source, response_names + names + reserved, response_labels + labels)
    require_complete(frame, [*covariates, weights] if weights else list(covariates))

    responses = [name_of(variable) for variable in outcomes]
    y = np.column_stack([numbers(variable, frame, {}) for variable in outcomes])
    weight = row_weights(frame, weights)
    seen = _seen(y, responses)
    flags = None if follow_up is None else follow_up_flags(frame, follow_up, seen, responses[0])
    responded = seen if flags is None else seen & ~flags
    _check_respondents(y[responded & (weight > 0)], responses)

    predictors, target = (
        design.learn(frame, terms + instruments),
        design.learn(frame, formula.fixed),
    )
    width = len(predictors.names)
    limits.check("columns", width * len(responses), MAX_COLUMNS, "use fewer terms or levels")
    k, n = int(np.sum(predictors.term_of < len(terms))), padded_size("rows", len(frame), 256)
    x = padded_matrix(predictors, frame, n, width)
    same = target.names == predictors.names[:k]
    arrays: dict[str, Any] = dict(
        y=pad_rows(y[:, 0] if len(responses) == 1 else y, n),
        x=x[:, :k],
        responded=pad(responded, n),
        followed_up=pad(flags, n) if flags is not None and flags[weight > 0].any() else None,
        weight=pad(weight, n),
        design=None if same else padded_matrix(target, frame, n, len(target.names)),
        instruments=x[:, k:] if instruments else None,
    )
    x_names, instrument_names = predictors.names[:k], predictors.names[k:]
    return Table(
        missing.Data(**arrays), frame, text, responses, target.names, x_names, instrument_names
    )


def _terms(option: str | Sequence[str], columns: Sequence[str]) -> list[Term]:
    """The terms of columns' names or of a formula's right side, alone or in a list."""
    parts = [option] if isinstance(option, str) else list(option)
    return list(dict.fromkeys(term for part in parts for term in right_side(part, columns)))


def _responses(formula: Formula) -> Sequence[Variable]:
    if not formula.response:
        raise InputError("the formula needs a response, as in y ~ x1 + x2")
    if formula.bars or formula.offsets:
        raise InputError(
            "estimate takes independent rows, with no random term or offset; for subjects measured "
            "repeatedly use jglmm.fit with missing="
        )
    if not formula.fixed:
        raise InputError("the formula needs a right side; y ~ 1 uses no covariate")
    first = formula.response[0]
    if not isinstance(first, str) and (first.kind, first.value) == ("call", "cbind"):
        return [variable_of(node) for node in first.args]
    return formula.response


def _seen(y: np.ndarray, names: list[str]) -> np.ndarray:
    gaps = np.isnan(y)
    if (partly := gaps.any(axis=1) & ~gaps.all(axis=1)).any():
        row = gaps[np.argmax(partly)]
        raise InputError(
            f"row {first_row(partly)} has {names[np.argmin(row)]!r} but not "
            f"{names[np.argmax(row)]!r}; the responses must be missing together"
        )
    return ~gaps[:, 0]


def _check_respondents(y: np.ndarray, names: list[str]) -> None:
    if len(y) == 0:
        raise InputError(
            f"no row responded: {names[0]!r} is missing or marked as followed up in every row"
        )
    for name, spread in zip(names, np.ptp(y, axis=0), strict=True):
        if spread == 0:
            raise InputError(f"{name!r} is the same for every respondent, so nothing can be fitted")
