"""Terms become named columns, by a recipe that can be saved and applied to new data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from math import prod
from typing import Any

import numpy as np

from jglmm.tables import limits
from jglmm.tables.errors import InputError, listed
from jglmm.tables.expressions import State, Variable, evaluate, name_of
from jglmm.tables.formula import INTERCEPT, Term, reads, variable_of
from jglmm.tables.frames import Frame
from jglmm.tables.syntax import parse_tree
from jglmm.tables.text import Factor, factor_of_numbers


@dataclass(frozen=True)
class Design:
    """The columns of one side of a formula. Build it with `learn`."""

    terms: tuple[Term, ...]
    names: list[str]  # of the columns
    term_of: np.ndarray  # each column's position in `terms`
    # For each term, None if it is one numeric column of the table. Otherwise, for each of its
    # variables, whether a factor keeps its first level.
    full: tuple[tuple[bool, ...] | None, ...]
    levels: dict[str, list[str]]  # of each factor, the baseline first
    state: State

    def term_name(self, term: int) -> str:
        return ":".join(map(name_of, self.terms[term])) or "Intercept"

    def reads(self) -> tuple[list[str], list[str]]:
        """The `names` and `labels` to give `frames.read` for new data."""
        variables = [variable for term in self.terms for variable in term]
        names, labels = reads(v for v in variables if v not in self.levels)
        return names, labels + [name for name in self.levels if name in variables]

    def matrix(self, frame: Frame, out: np.ndarray | None = None) -> np.ndarray:
        """Write the columns for complete rows, into the top left corner of `out` if given."""
        out = np.empty((len(frame), len(self.names))) if out is None else out
        rows, column, position = out[: len(frame)], 0, 0
        for full, run in groupby(self.full):
            terms = self.terms[position : (position := position + len(list(run)))]
            if full is None:
                names = self.names[column : column + len(terms)]
                if Factor in map(type, map(frame.columns.get, names)):
                    wrong = [name for name in names if isinstance(frame.columns[name], Factor)]
                    raise InputError(f"{listed(wrong)} held numbers when fitted, but now text")
                frame.write(names, rows[:, column:])
                column += len(terms)
                continue
            for term in terms:
                block = np.ones((len(frame), 1))
                for variable, keep_first in zip(term, full, strict=True):
                    part = self._encoded(variable, frame, keep_first)
                    block = (part[:, :, None] * block[:, None, :]).reshape(len(frame), -1)
                rows[:, column : (column := column + block.shape[1])] = block
        return out

    def _encoded(self, variable: Variable, frame: Frame, keep_first: bool) -> np.ndarray:
        name, value = name_of(variable), evaluate(variable, frame, self.state)
        if name not in self.levels:
            if isinstance(value, Factor):
                raise InputError(f"{name!r} held numbers when fitted, but now text")
            return value.reshape(len(frame), -1)
        factor, levels = _as_factor(value), self.levels[name]
        if unseen := sorted(set(factor.levels).difference(levels)):
            raise InputError(
                f"{name!r} has the level {listed(unseen)}, which the model has not seen; "
                f"it knows {listed(levels)}"
            )
        return factor.recoded(levels).codes[:, None] == np.arange(1 - keep_first, len(levels))

    def subset(self, columns: Iterable[int]) -> "Design":
        """Keep the terms that own these columns, coded as they were."""
        kept = sorted({int(self.term_of[column]) for column in columns})
        own = np.flatnonzero(np.isin(self.term_of, kept))
        terms = tuple(self.terms[term] for term in kept)
        used = {name_of(variable) for term in terms for variable in term}
        return replace(
            self,
            terms=terms,
            names=[self.names[column] for column in own],
            term_of=np.searchsorted(kept, self.term_of[own]),
            full=tuple(self.full[term] for term in kept),
            levels={name: levels for name, levels in self.levels.items() if name in used},
        )

    def to_json(self) -> dict[str, Any]:
        terms = [[variable_to_json(variable) for variable in term] for term in self.terms]
        return vars(self) | {"terms": terms, "term_of": self.term_of.tolist()}

    @classmethod
    def from_json(cls, spec: dict[str, Any]) -> "Design":
        return cls(
            terms=tuple(tuple(map(variable_from_json, term)) for term in spec["terms"]),
            names=spec["names"],
            term_of=np.array(spec["term_of"], int),
            full=tuple(None if full is None else tuple(full) for full in spec["full"]),
            levels=spec["levels"],
            state=spec["state"],
        )


def variable_to_json(variable: Variable) -> dict[str, str]:
    return {"column": variable} if isinstance(variable, str) else {"expression": variable.text}


def variable_from_json(spec: dict[str, str]) -> Variable:
    return spec["column"] if "column" in spec else variable_of(parse_tree(spec["expression"]))


def learn(frame: Frame, *sides: Sequence[Term]) -> Design:
    """Find the levels, codings and names of terms on complete rows. Sides are set side by side.

    As in R, a factor drops its first level where the rest of its term is in the model too.
    """
    names: list[str] = []
    widths: list[int] = []
    full: list[tuple[bool, ...] | None] = []
    levels: dict[str, list[str]] = {}
    state: State = {}
    numeric = {(name,) for name, column in frame.columns.items() if type(column) is np.ndarray}
    for side in sides:
        margins = {frozenset(t) for t in side} if side and len(side[-1]) > 1 else set()
        has_constant = INTERCEPT in side
        for term in side:
            if term in numeric:
                names.append(term[0])  # type: ignore[arg-type]
                widths.append(1)
                full.append(None)
                continue
            parts, coding = [], []
            for variable in term:
                name, value = name_of(variable), evaluate(variable, frame, state)
                keep_first = False
                if isinstance(value, Factor):
                    levels[name] = list(value.used().levels)
                    rest = frozenset(term) - {variable}
                    keep_first = rest not in margins if rest else not has_constant
                    has_constant |= not rest
                    mark = "" if keep_first else "T."
                    parts.append([f"{name}[{mark}{v}]" for v in levels[name][1 - keep_first :]])
                elif value.ndim == 2:
                    parts.append([f"{name}[{k + 1}]" for k in range(value.shape[1])])
                else:
                    parts.append([name])
                coding.append(keep_first)
            widths.append(prod(map(len, parts)))
            check_size(len(frame), len(names) + widths[-1])
            names += [":".join(reversed(p)) or "Intercept" for p in product(*reversed(parts))]
            full.append(tuple(coding))
    check_size(len(frame), len(names))
    if len(set(names)) < len(names):
        twice = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(
            f"the formula gives the column {listed(twice)} twice; rename it in the table, or "
            "start a second bar with 0, as in (1 | id) + (0 + x | id)"
        )
    terms = tuple(term for side in sides for term in side)
    term_of = np.repeat(np.arange(len(terms)), np.array(widths, int))
    return Design(terms, names, term_of, tuple(full), levels, state)


def check_size(n_rows: int, n_columns: int) -> None:
    remedy = "use fewer terms, or factors with fewer levels"
    limits.check("columns", n_columns, limits.COLUMNS, remedy)
    limits.check("cells (rows times columns)", n_rows * n_columns, limits.CELLS, remedy)


def _as_factor(value: np.ndarray | Factor) -> Factor:
    return value.used() if isinstance(value, Factor) else factor_of_numbers(value)
