"""From a formula and a table to the array layer's padded `Data` and `Terms`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jglmm.families import Family
from jglmm.mixed import Data, Missing, Terms
from jglmm.numerics.buckets import bucket
from jglmm.tables import design, frames, nonignorable
from jglmm.tables.design import Design
from jglmm.tables.errors import InputError, listed, suggestion
from jglmm.tables.expressions import State, Variable, name_of, numbers
from jglmm.tables.formula import Formula, parse, reads
from jglmm.tables.frames import Frame
from jglmm.tables.nonignorable import Nonignorable
from jglmm.tables.programs import padded_size
from jglmm.tables.text import Factor, factor_of


@dataclass(frozen=True)
class Recipe:
    """How a table's columns become a linear predictor."""

    fixed: Design
    random: Design
    offsets: tuple[Variable, ...]
    offset_state: State
    group: tuple[str, ...]

    def offset(self, frame: Frame) -> np.ndarray:
        total = np.zeros(len(frame))
        for variable in self.offsets:
            total += numbers(variable, frame, self.offset_state)
        return total


@dataclass(frozen=True)
class Problem:
    """The complete rows of a table, with every candidate column."""

    formula: Formula
    recipe: Recipe
    data: Data
    terms: Terms
    subjects: tuple[str, ...]
    rows: np.ndarray  # the positions in the table of the rows that are used
    table_rows: int
    missing: dict[str, int]  # the missing values of each column
    success: str | None  # the level of a text response that counts as 1
    nonresponse: Missing | None  # if missing responses are kept, and allowed for

    @property
    def known(self) -> np.ndarray:
        """Which of the rows used have their response."""
        size = len(self.rows)
        return np.ones(size, bool) if self.nonresponse is None else self.nonresponse.seen[:size]

    @cached_property
    def x(self) -> np.ndarray:
        """The fixed candidates without padding; likewise `z`."""
        return np.asarray(self.data.x)[: len(self.rows), : len(self.recipe.fixed.names)]

    @cached_property
    def z(self) -> np.ndarray:
        return np.asarray(self.data.z)[: len(self.rows), : len(self.recipe.random.names)]

    def is_binary(self, family: Family) -> bool:
        return family.is_binary(self.data.trials)

    def on(self, fixed: np.ndarray, random: np.ndarray, p: int, q: int) -> Data:
        """The data on some columns, padded to p and q of them."""
        x, z = self.data.x[:, fixed], self.data.z[:, random]
        return self.data._replace(x=pad(x, len(x), p), z=pad(z, len(z), q))

    def in_table(self, values: np.ndarray) -> np.ndarray:
        """Spread values along their last axis to the table's rows, with NaN in those dropped."""
        out = np.full((*values.shape[:-1], self.table_rows), np.nan)
        out[..., self.rows] = values[..., : len(self.rows)]
        return out


def pose(
    text: str,
    table: Any,
    family: Family,
    weights: str | None,
    subject_weights: str | None,
    option: Nonignorable | None,
    selecting: bool,
) -> Problem:
    """Read and check what the formula names. Only a selection pads its random columns."""
    source = frames.open_table(table)
    reserved = [name for name in (weights, subject_weights) if name is not None]
    if not all(isinstance(name, str) for name in reserved):
        raise InputError("give weights as the name of a column of the table")
    if not isinstance(option, Nonignorable | None):
        raise InputError('missing must be like jglmm.Nonignorable("~ x", follow_up="called_back")')
    flag = [option.follow_up] if option and option.follow_up else []
    formula = parse(text, source.names, reserved + flag)
    if not formula.response or not formula.bars:
        raise InputError("the formula needs a response and a random term, as in y ~ x + (1 | id)")
    names, labels = formula.columns
    response_terms = option.terms(source.names) if option else []
    more = reads(variable for term in response_terms for variable in term)
    whole = frames.read(source, names + more[0] + reserved + flag, labels + more[1])
    if option:
        outcome = {name for part in reads(formula.response[:1]) for name in part}
        if clash := (outcome | set(flag)) & {*more[0], *more[1]}:
            raise InputError(f"column {listed(sorted(clash))} cannot be in the response model")
        nonignorable.require_complete(whole, [n for n in whole.gaps if n not in (*outcome, *flag)])
    frame, missing = whole.complete([] if option else None)
    if len(frame) == 0:
        worst = max(missing, key=missing.__getitem__)
        raise InputError(
            f"no row is complete: column {worst!r} misses {missing[worst]:,} of {len(whole):,} "
            "values; fill it in or leave it out"
        )

    recipe = Recipe(
        fixed=design.learn(frame, formula.fixed),
        random=design.learn(frame, *(bar.terms for bar in formula.bars)),
        offsets=formula.offsets,
        offset_state={},
        group=formula.group,
    )
    p, q = len(recipe.fixed.names), len(recipe.random.names)
    if not p or not q:
        raise InputError("the formula needs at least one fixed and one random column")
    group = subjects_of(frame, formula.group)
    y, trials, weight, known = _response(formula, frame, family, row_weights(frame, weights))
    _check_subjects(formula, group, family, trials)

    n_rows = padded_size("rows", len(frame), 256)
    width = bucket(p, 16 if selecting else 8), bucket(q, 4) if selecting else q
    data = Data(
        y=pad_rows(y, n_rows),
        x=padded_matrix(recipe.fixed, frame, n_rows, width[0]),
        z=padded_matrix(recipe.random, frame, n_rows, width[1]),
        subject=pad_rows(group.codes.astype(np.int32), n_rows),
        subject_weight=pad(
            _by_subject(frame, subject_weights, group),
            padded_size("subjects", len(group.levels), 64),
        ),
        weight=pad(weight, n_rows),
        offset=pad_rows(recipe.offset(frame), n_rows),
        trials=None if trials is None else pad_rows(trials, n_rows),
    )
    terms, nonresponse = _terms(formula, recipe, *width), None
    if option:
        size, name = y if trials is None else trials, name_of(formula.response[0])
        nonresponse = nonignorable.as_arrays(
            option, response_terms, frame, family, name, size, known
        )
        nonresponse = replace(
            nonresponse,
            seen=pad_rows(nonresponse.seen, n_rows),
            covariates=pad_rows(nonresponse.covariates, n_rows),
            follow_up=None
            if nonresponse.follow_up is None
            else pad_rows(nonresponse.follow_up, n_rows),
        )
    column = frame.columns.get(name_of(formula.response[0]))
    declared = isinstance(column, Factor) and column.ordered_by_user
    success = column.levels[column.codes[(y * known).argmax()]] if declared else None  # type: ignore[union-attr]
    return Problem(
        formula,
        recipe,
        data,
        terms,
        group.levels,
        frame.rows,
        len(whole),
        missing,
        success,
        nonresponse,
    )


def subjects_of(frame: Frame, group: Sequence[str]) -> Factor:
    """The subjects: the levels of one column, or the combinations of several."""
    first, *others = (frame.labels(name) for name in group)
    for other in others:
        pairs, codes = np.unique(first.codes * len(other.levels) + other.codes, return_inverse=True)
        parts = (divmod(pair, len(other.levels)) for pair in pairs.tolist())
        first = factor_of(codes, [f"{first.levels[a]}:{other.levels[b]}" for a, b in parts], True)
    return first


def pad(values: np.ndarray, *shape: int) -> np.ndarray:
    """Put an array in the first corner of a larger one of zeros."""
    out = np.zeros(shape, values.dtype)
    out[tuple(map(slice, values.shape))] = values
    return out


def pad_rows(values: np.ndarray, n_rows: int) -> np.ndarray:
    """Pad with copies of the first row, which every family accepts."""
    out = np.empty((n_rows, *values.shape[1:]), values.dtype)
    out[: len(values)], out[len(values) :] = values, values[0]
    return out


def padded_matrix(columns: Design, frame: Frame, n_rows: int, width: int) -> np.ndarray:
    """Write a design once, into memory aligned so that JAX on a CPU need not copy it."""
    memory = np.empty(n_rows * width + 8)
    start = -memory.ctypes.data % 64 // 8
    out = memory[start : start + n_rows * width].reshape(n_rows, width)
    columns.matrix(frame, out)
    out[:, len(columns.names) :] = 0
    out[len(frame) :] = out[0]
    return out


def forced(columns: Design, names: str | Sequence[str], width: int, option: str) -> np.ndarray:
    """Mark the columns of the named terms. Naming one column of a factor marks them all."""
    marked = np.zeros(width, bool)
    if names:
        terms = {columns.term_name(term): term for term in range(len(columns.terms))}
        terms |= dict(zip(columns.names, columns.term_of, strict=True))
        for name in [names] if isinstance(names, str) else names:
            if name not in terms:
                raise InputError(f"{option} names {name!r}, no term; {suggestion(name, terms)}")
            marked[: len(columns.names)] |= columns.term_of == terms[name]
    return marked


def _terms(formula: Formula, recipe: Recipe, p: int, q: int) -> Terms:
    def labels(term_of: np.ndarray, width: int) -> np.ndarray:
        own = np.arange(width, dtype=np.int32)
        own[: len(term_of)] = np.searchsorted(term_of, term_of)
        return own

    position = dict(zip(recipe.fixed.names, range(p), strict=False))
    parent = np.full(q, -1, np.int32)
    parent[: len(recipe.random.names)] = [position.get(name, -1) for name in recipe.random.names]
    blocks: list[int] = []
    for bar in formula.bars:
        first = len(blocks)
        blocks += [first if bar.correlated else first + k for k in range(len(bar.terms))]
    return Terms(
        fixed_term=labels(recipe.fixed.term_of, p),
        random_term=labels(recipe.random.term_of, q),
        parent=parent,
        block=pad(np.array(blocks, np.int32)[recipe.random.term_of], q),
    )


def row_weights(frame: Frame, name: str | None) -> np.ndarray:
    if name is None:
        return np.ones(len(frame))
    weight = frame.numbers(name)
    frame.require(weight >= 0, weight, f"the weights in {name!r} must not be negative")
    if not weight.any():
        raise InputError(f"the weights in {name!r} are all zero")
    return weight


def _by_subject(frame: Frame, name: str | None, group: Factor) -> np.ndarray:
    weight = np.ones(len(group.levels))
    if name is not None:
        by_row = row_weights(frame, name)
        weight[group.codes[::-1]] = by_row[::-1]
        rule = f"the weights in {name!r} must be the same in all rows of a subject"
        frame.require(weight[group.codes] == by_row, by_row, rule)
    return weight


def _response(
    formula: Formula, frame: Frame, family: Family, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, np.ndarray]:
    """The response, the binomial trials if any, the rows' weights, and where y is known.

    A missing response gets a stand-in that every check accepts: zero successes, or a known value.
    """
    name = name_of(formula.response[0])
    y = numbers(formula.response[0], frame, {})
    known = ~np.isnan(y)
    if not known.any():
        raise InputError(f"the response {name!r} is missing in every row")
    if not known.all():
        y = np.where(known, y, 0.0 if family.counts_successes else y[known][0])
        frame = replace(frame, columns=frame.columns | {name: y})
    failures = [numbers(variable, frame, {}) for variable in formula.response[1:]]
    trials = None
    if failures:
        if not family.counts_successes:
            raise InputError(f'cbind() is for family="binomial", not {family.name!r}')
        rule = f"the failures {name_of(formula.response[1])!r} must be whole numbers from 0 up"
        frame.require((failures[0] >= 0) & (failures[0] % 1 == 0), failures[0], rule)
        trials = y + failures[0]
    elif family.counts_successes and (y % 1).any() and (weight > 1).any():
        # As in R: proportions, with the numbers of trials as weights.
        successes = y * weight
        ok = (abs(successes - successes.round()) < 1e-3) & (weight % 1 == 0)
        frame.require(ok, successes, f"{name!r} times the weights must be whole numbers")
        y, trials, weight = successes.round(), weight, np.ones(len(y))
    rule = f"for the {family.name} family, the response {name!r} must hold {family.range}"
    frame.require(np.asarray(family.in_range(y, trials)), y, rule)
    if trials is not None:  # a row of no trials says nothing
        weight, trials = weight * (trials > 0), np.maximum(trials, 1.0)
    share = (y if trials is None else y / trials)[known & (weight > 0)]
    if len(share) == 0 or (share.min() == share.max() and (trials is None or share[0] % 1 == 0)):
        raise InputError(
            f"the response {name!r} is the same in every row, so nothing can be fitted"
        )
    if trials is not None and trials.max() == 1:
        trials = None
    return y, trials, weight, known


def _check_subjects(
    formula: Formula, group: Factor, family: Family, trials: np.ndarray | None
) -> None:
    name = ":".join(formula.group)
    if len(group.levels) < 2:
        raise InputError(
            f"{name!r} has the one level {listed(group.levels)}; it needs at least two"
        )
    binary = family.is_binary(trials)
    if len(group.levels) == len(group.codes) and (binary or family.dispersion is not None):
        raise InputError(
            f"every row has its own {name!r}, so random effects cannot be told from noise; "
            "group by the column that names the subject, with one row for each observation"
        )
