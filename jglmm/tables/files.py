"""CSV and Parquet files. DuckDB finds the layout; `text.py` decides what a text column is."""

import glob
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from jglmm.tables import limits
from jglmm.tables.errors import InputError
from jglmm.tables.text import Factor, factor_of

# The header is read as a line, since DuckDB would rename blank, repeated and "T" beside "t".
# A NULL is a field that its line lacks, because no cell is the null string.
_LINES = """CREATE TABLE lines AS SELECT [*COLUMNS(*)] AS line FROM read_csv({}, header = false,
    all_varchar = true, null_padding = true, nullstr = chr(26), comment = '', sample_size = -1,
    parallel = false{})"""
_SHAPES = """SELECT list_count(line) AS fields, coalesce(lower(trim(line[1])), '') IN
    ('total', 'totals', 'grand total') AS total,
    len(list_filter(line, lambda cell: trim(cell) <> '')) AS filled FROM lines"""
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
        self._database = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._is_text = self.path.suffix.lower() not in (".parquet", ".pq")
        with self._reading() as sql:
            sql("SET enable_progress_bar = false")
            if self._is_text:
                header, self._rows = self._load_text(sql)
                kinds, self._n_rows = ("VARCHAR",) * len(header), len(self._rows)
            else:
                self._source, self._rows = f"read_parquet({_literal(self.path)})", slice(None)
                header, kinds, *_ = zip(
                    *sql(f"DESCRIBE FROM {self._source}").fetchall(), strict=True
                )
                (self._n_rows,) = sql(f"SELECT count(*) FROM {self._source}").fetchone()
        names = [(name or "").strip() for name in header]
        self._position = {name: j + 1 for j, name in enumerate(names)}
        self._floats = {name for name, kind in zip(names, kinds, strict=True) if kind == "DOUBLE"}
        # R writes its row names under a blank header, and pandas its index under this one.
        self.names = [name for name in names if name not in ("", "__index_level_0__")]

    def _load_text(self, sql: Any) -> tuple[Any, Any]:
        """The header, and which lines are data. Titles above it and blank lines are not."""
        limits.check("bytes of text", self.path.stat().st_size, limits.FILE_BYTES, "use Parquet")
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "table.csv")  # with one kind of line end, as DuckDB needs
            with self.path.open(encoding="utf-8-sig") as text, copy.open("w", -1, "utf-8") as out:
                out.write(first := text.readline())
                shutil.copyfileobj(text, out)
            # Decimal commas in every column outnumber the separators, and would be taken for them.
            marks = [mark for mark in ",;\t" if mark in first]
            separator = f", delim = '{marks[0]}'" if marks in ([";"], ["\t"]) else ""
            sql(_LINES.format(_literal(copy), separator))
        fields, total, filled = sql(_SHAPES).fetchnumpy().values()
        if not filled.any():
            raise InputError(f"the file {self.path.name!r} is empty")
        top = int(np.argmax(2 * filled > filled.max()))
        rows = np.flatnonzero(filled[top + 1 :]) + top + 1
        if (ragged := fields[rows] != fields[top]).any():
            raise InputError(
                f"row {ragged.argmax() + 1} of {self.path.name!r} has {fields[rows][ragged][0]} "
                f"fields, but the header has {fields[top]}; give every row as many, and put text "
                "that holds the separator in quotes"
            )
        if total[rows].sum() == 1 and total[rows[-1]]:
            raise InputError(f"the last row of {self.path.name!r} is a total; delete it")
        return sql(f"FROM lines LIMIT 1 OFFSET {top}").fetchone()[0], rows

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
        limits.check("cells", self._n_rows * len(names), limits.CELLS, "use fewer columns")
        positions = [self._position[name] for name in names]
        with self._reading() as sql:
            if self._is_text:
                query = f"SELECT unnest(list_select(line, {positions})) AS cell FROM lines"
            else:
                row = ", ".join(f"#{position}::{kind}" for position in positions)
                query = f"SELECT unnest([{row}]) AS cell FROM {self._source}"
            for conversion in conversions:
                query = f"SELECT {conversion} AS cell FROM ({query})"
            cells = sql(query).fetchnumpy()["cell"].reshape(-1, len(names))[self._rows]
        return dict(zip(names, np.ascontiguousarray(cells.T), strict=True))

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        try:
            yield self._database.execute
        except UnicodeDecodeError:
            raise InputError(
                f"{self.path.name!r} is not UTF-8 text; save it as CSV in UTF-8, or as .parquet"
            ) from None
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())[:300]
            raise InputError(f"cannot read {self.path.name!r} as a table: {cause}") from error


def _literal(path: Path) -> str:
    return "'" + glob.escape(str(path.absolute())).replace("'", "''") + "'"


def _factor(texts: np.ndarray) -> Factor:
    position: dict[str, int] = {}
    codes = np.fromiter((position.setdefault(text, len(position)) for text in texts), int)
    return factor_of(codes, list(position))
