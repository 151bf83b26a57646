"""Checked columns from a pandas frame, a polars frame or a file."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import numpy as np

from jglmm.tables.errors import InputError, listed, suggestion
from jglmm.tables.text import (
    Column,
    Factor,
    factor_of,
    factor_of_numbers,
    first_row,
    interpret,
    quoted,
    yes_no,
)

_LARGEST = 1e100
_TILE = 2**15  # cells that are copied at a time, so that transposing them stays in the cache


class Block(NamedTuple):
    """Numeric columns that lie in one matrix, so that they can be checked and copied together."""

    names: list[str]
    values: np.ndarray


class Source(Protocol):
    """A table whose columns are not yet converted."""

    names: list[str]

    @property
    def block(self) -> Block | None:
        """Among the columns that were last asked for."""

    def columns(self, names: Sequence[str], labels: Collection[str]) -> dict[str, Any]:
        """Arrays of numbers, and a `Factor` for text. `labels` must keep their spelling."""


@dataclass(frozen=True)
class Frame:
    """Columns by name: floats, NaN where missing and never infinite, or factors."""

    columns: dict[str, Column]
    rows: np.ndarray  # each row's position in the user's table
    gaps: dict[str, np.ndarray]  # for the columns that have missing values, where they are
    block: Block | None = None  # some of the columns again

    def __len__(self) -> int:
        return len(self.rows)

    def numbers(self, name: str) -> np.ndarray:
        """A column as floats; yes and no become 1 and 0."""
        column = self.columns[name]
        return yes_no(name, column) if isinstance(column, Factor) else column

    def labels(self, name: str) -> Factor:
        """A column as a factor with no unused level."""
        column = self.columns[name]
        return column.used() if isinstance(column, Factor) else factor_of_numbers(column)

    def complete(self, names: Iterable[str] | None = None) -> tuple["Frame", dict[str, int]]:
        """Drop the rows that miss any of `names`. Also return how many each column misses."""
        wanted = self.gaps if names is None else set(names)
        gaps = {name: gap for name, gap in self.gaps.items() if name in wanted}
        if not gaps:
            return self, {}
        keep = ~np.logical_or.reduce(list(gaps.values()))
        columns = {
            name: c._replace(codes=c.codes[keep]) if isinstance(c, Factor) else c[keep]
            for name, c in self.columns.items()
        }
        left = {name: gap[keep] for name, gap in self.gaps.items() if gap[keep].any()}
        return Frame(columns, self.rows[keep], left), {k: int(v.sum()) for k, v in gaps.items()}

    def write(self, names: Sequence[str], out: np.ndarray) -> None:
        """Copy numeric columns side by side into the row-major matrix `out`."""
        block = None
        if self.block and names[0] in self.block.names:
            first = self.block.names.index(names[0])
            if self.block.names[first : first + len(names)] == names:
                block = self.block.values[:, first : first + len(names)]
        by_rows = block is not None and block.strides[1] == block.itemsize
        width = len(names) if by_rows else min(len(names), 64)
        height = len(self) if by_rows else _TILE // width
        for left in range(0, len(names), width):
            across = slice(left, min(left + width, len(names)))
            for top in range(0, len(self), height):
                down = slice(top, min(top + height, len(self)))
                if block is None:
                    out[down, across] = np.array([self.numbers(n)[down] for n in names[across]]).T
                else:
                    out[down, across] = block[down, across]

    def require(self, ok: np.ndarray, values: np.ndarray, rule: str) -> None:
        """Raise, naming the first row that breaks a rule."""
        if not ok.all():
            row = int(np.argmin(ok))
            raise InputError(f"{rule}, but row {self.rows[row] + 1} has {values[row]:g}")


def open_table(table: Any) -> Source:
    """Accept a pandas or polars frame, the path of a CSV or Parquet file, or an open table."""
    if isinstance(table, str | os.PathLike):
        from jglmm.tables.files import File

        return File(table)
    packages = {kind.__module__.partition(".")[0] for kind in type(table).__mro__}
    if hasattr(table, "names") or hasattr(type(table), "columns"):
        if "pandas" in packages:
            return _Pandas(table)
        if "polars" in packages:
            return _Polars(table.lazy().collect())
        if "jglmm" in packages:
            return table
    raise InputError(
        f"the table must be a pandas or polars frame or a file's path, not {type(table).__name__}"
    )


def read(table: Any, names: Sequence[str], labels: Sequence[str] = ()) -> Frame:
    """Convert and check columns. Those only in `labels` are taken as spelt, such as ids."""
    source = open_table(table)
    as_spelt = set(labels).difference(names) if labels else set()
    wanted = list(dict.fromkeys((*names, *labels))) or source.names[:1]
    respelt = other_case(source.names, wanted)
    stored = [respelt.get(name, name) for name in wanted]
    check_names(source.names, stored)
    columns = source.columns(stored, {respelt.get(name, name) for name in as_spelt})
    for name, spelling in respelt.items():
        columns[name] = columns.pop(spelling)
    n_rows = len(first.codes if isinstance(first := columns[wanted[0]], Factor) else first)
    if n_rows == 0:
        raise InputError("the table has no rows")

    gaps, block = {}, source.block
    finite = set(block.names) if block and _seems_finite(block.values) else ()
    for name, column in columns.items():
        if name in finite:
            continue
        if isinstance(column, Factor):
            if name not in as_spelt and not column.ordered_by_user:
                column = columns[name] = interpret(name, column)
        elif name in as_spelt:
            column = columns[name] = factor_of_numbers(column)
        if isinstance(column, Factor):
            gap = column.codes < 0
        elif _seems_finite(column):
            continue
        elif (infinite := abs(column) > _LARGEST).any():
            raise InputError(
                f"column {name!r} is infinite in row {first_row(infinite)}, or beyond "
                f"{_LARGEST:g}; correct or blank it"
            )
        else:
            gap = np.isnan(column)
        if gap.any():
            gaps[name] = gap
    return Frame(columns, np.arange(n_rows), gaps, block)


def _seems_finite(values: np.ndarray) -> bool:
    """One quick pass that fails if any value is missing, infinite or too large to square."""
    return abs(np.einsum(values, range(values.ndim), [])) <= _LARGEST


def other_case(known: Sequence[str], wanted: Collection[str]) -> dict[str, str]:
    """For the names that the table lacks, the one column that differs from each only in case."""
    absent = set(wanted).difference(known)
    if not absent:
        return {}
    ours, theirs = (Counter(map(str.casefold, set(names))) for names in (wanted, known))
    spelling = {name.casefold(): name for name in known}
    return {n: spelling[key] for n in absent if ours[key := n.casefold()] == theirs[key] == 1}


def check_names(known: Sequence[str], wanted: Collection[str]) -> None:
    """Refuse a column that the table lacks, or has twice."""
    present = set(known)
    if not present.issuperset(wanted):
        name = next(name for name in wanted if name not in present)
        raise InputError(f"the table has no column {name!r}; {suggestion(name, known)}")
    if len(present) < len(known):
        counts = Counter(known)
        if twice := [name for name in wanted if counts[name] > 1]:
            raise InputError(f"the table has two columns named {listed(twice)}; rename one")


def _unusable(name: str, kind: Any) -> InputError:
    return InputError(
        f"column {name!r} holds {kind}, neither numbers nor text; convert it (a date to days "
        f"since the start, say), or leave it out with - {quoted(name)}"
    )


class _Pandas:
    def __init__(self, table: Any) -> None:
        self.table = table
        self.block: Block | None = None
        self._all = [str(name).strip() for name in table.columns.tolist()]
        # pandas calls R's column of row names "Unnamed: 0".
        self.names = [name for name in self._all if name and not name.startswith("Unnamed: ")]

    def columns(self, names: Sequence[str], labels: Collection[str]) -> dict[str, Any]:
        position = dict(zip(self._all, range(len(self._all)), strict=True))
        found: dict[str, Any] = {}
        self.block = None
        if len(names) > 8:
            # Asking for one column costs more than copying it, so take neighbours at once.
            kinds = self.table.dtypes.tolist()
            plain = {kind for kind in set(kinds) if kind in (np.float64, np.int64, np.bool_)}
            bulk = [n for n in names if kinds[position[n]] in plain and n not in labels]
            shifts = iter([position[name] - k for k, name in enumerate(bulk)])
            runs = [list(run) for _, run in groupby(bulk, lambda _: next(shifts))]
            for run in sorted((run for run in runs if len(run) > 4), key=len):
                first = position[run[0]]
                values = self.table.iloc[:, first : first + len(run)].to_numpy(float)
                found |= zip(run, values.T, strict=True)
                self.block = Block(run, values)
        for name in names:
            if name not in found:
                series = self.table[self.table.columns[position[name]]]
                found[name] = self._column(name, series, name in labels)
        return found

    @staticmethod
    def _column(name: str, series: Any, as_spelt: bool) -> Column:
        kind = series.dtype
        if kind.name == "category":
            return factor_of(series.cat.codes.to_numpy(int), kind.categories.tolist(), True)
        if kind.kind in "iu" and as_spelt and isinstance(kind, np.dtype):
            return series.to_numpy()
        if kind.kind in "fiub" and not as_spelt:
            if isinstance(kind, np.dtype):
                return series.to_numpy(float)
            return series.to_numpy(float, na_value=np.nan)
        if kind.kind in "mMc" and not as_spelt:
            raise _unusable(name, kind)
        try:
            codes, values = series.factorize()
        except TypeError:
            raise _unusable(name, "lists or the like") from None
        return factor_of(codes, values.tolist())


class _Polars:
    block = None

    def __init__(self, table: Any) -> None:
        self._series = {series.name.strip(): series for series in table.get_columns()}
        self.names = [name.strip() for name in table.columns if name.strip()]

    def columns(self, names: Sequence[str], labels: Collection[str]) -> dict[str, Any]:
        return {name: self._column(name, self._series[name], name in labels) for name in names}

    @staticmethod
    def _column(name: str, series: Any, as_spelt: bool) -> Column:
        kind = series.dtype
        if as_spelt and kind.is_integer() and not series.has_nulls():
            return series.to_numpy()
        if kind.is_float() or (kind.is_integer() and not as_spelt):
            return series.to_numpy().astype(float, copy=False)
        if kind.is_nested() or (kind.is_temporal() and not as_spelt):
            raise _unusable(name, kind)
        text = series.cast(str)
        declared = str(kind).startswith("Enum")
        values = kind.categories if declared else text.drop_nulls().unique()
        codes = text.replace_strict(values, range(len(values)), default=-1, return_dtype=int)
        if declared or not str(kind).startswith("Categorical"):
            return factor_of(codes.to_numpy(), values.to_list(), declared)
        return factor_of(codes.to_numpy(), values.to_list())._replace(ordered_by_user=True)
