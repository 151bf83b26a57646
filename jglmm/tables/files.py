"""CSV and Parquet files. DuckDB finds the layout; `text.py` decides what a text column is."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from jglmm.tables import limits
from jglmm.tables.errors import InputError
from jglmm.tables.text import Factor, factor_of

# The header is read as a row, since DuckDB would rename blank, repeated and "T" beside "t".
_CSV = "read_csv({}, header = false, all_varchar = true)"
_PARQUET = "read_parquet({})"
# A cell that is no plain number becomes infinite, which sends its column on as text.
_AS_NUMBER = """CASE WHEN cell = '' THEN 'nan'::DOUBLE
    WHEN contains(cell, '_') THEN 'inf'::DOUBLE
    ELSE coalesce(TRY_CAST(cell AS DOUBLE), 'inf'::DOUBLE) END"""
_AS_TEXT = "coalesce(nullif(trim(cell), 'NA'), '')"


class File:
    """A table on disk. Only the columns that a formula names are converted."""

    block = None

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise InputError(f"there is no file {str(self.path)!r}")
        limits.check("bytes", self.path.stat().st_size, limits.FILE_BYTES, "keep fewer columns")
        literal = "'" + glob.escape(str(self.path.absolute())).replace("'", "''") + "'"
        self._database = duckdb.connect(config={"autoinstall_known_extensions": False})
        with self._reading() as sql:
            sql("SET enable_progress_bar = false")
            if self.path.suffix.lower() in (".parquet", ".pq"):
                self._rows = _PARQUET.format(literal)
                header, kinds, *_ = zip(*sql(f"DESCRIBE FROM {self._rows}").fetchall(), strict=True)
            else:
                sql(f"CREATE TABLE cells AS FROM {_CSV.format(literal)}")
                self._rows = "cells WHERE rowid > 0"
                header = sql("FROM cells LIMIT 1").fetchone() or ()
                kinds = ("VARCHAR",) * len(header)
        names = [(name or "").strip() for name in header]
        self._position = {name: j + 1 for j, name in enumerate(names)}
        self._floats = {name for name, kind in zip(names, kinds, strict=True) if kind == "DOUBLE"}
        # R writes its row names under a blank header, and pandas its index under this one.
        self.names = [name for name in names if name not in ("", "__index_level_0__")]
        if not self.names:
            raise InputError(f"the file {self.path.name!r} is empty")

    def columns(self, names: Sequence[str], labels: Collection[str]) -> dict[str, Any]:
        """Floats where every cell is a plain number or missing, and text otherwise."""
        floats = [name for name in names if name in self._floats]
        found: dict[str, Any] = self._fetch(floats, "DOUBLE", "coalesce(cell, 'nan'::DOUBLE)")
        tried = [name for name in names if name not in found and name not in labels]
        numbers = self._fetch(tried, "VARCHAR", _AS_TEXT, _AS_NUMBER)
        found |= {name: values for name, values in numbers.items() if not np.isinf(values).any()}
        texts = self._fetch([name for name in names if name not in found], "VARCHAR", _AS_TEXT)
        return found | {name: _factor(values) for name, values in texts.items()}

    def _fetch(self, names: list[str], kind: str, *conversions: str) -> dict[str, np.ndarray]:
        """Convert the cells as one long column, since planning a wide query is slow."""
        if not names:
            return {}
        row = ", ".join(f"#{self._position[name]}::{kind}" for name in names)
        query = f"SELECT unnest([{row}]) AS cell FROM {self._rows}"
        for conversion in conversions:
            query = f"SELECT {conversion} AS cell FROM ({query})"
        with self._reading() as sql:
            cells = sql(query).fetchnumpy()["cell"].reshape(-1, len(names))
        return dict(zip(names, np.ascontiguousarray(cells.T), strict=True))

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        try:
            yield self._database.execute
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())[:300]
            raise InputError(f"cannot read {self.path.name!r} as a table: {cause}") from error


def _factor(texts: np.ndarray) -> Factor:
    position: dict[str, int] = {}
    codes = np.fromiter((position.setdefault(text, len(position)) for text in texts), int)
    return factor_of(codes, list(position))
