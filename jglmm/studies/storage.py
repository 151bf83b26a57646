"""A study's folder: `study.json`, and Parquet files that hold a row for each replicate.

A file appears whole or not at all, so whatever a killed run leaves can be resumed.
"""

import contextlib
import json
import os
import platform
import re
import uuid
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jglmm.studies.identity import digest
from jglmm.studies.programs import Columns
from jglmm.studies.study import StudyError
from jglmm.tables.errors import warn

FORMAT = 1
MANIFEST = "study.json"
_OWN = ("replicates", "figures", "summary.csv", "summary.md", "summary.tex", "timings.csv")

Names = tuple[str, str]  # of the design and the method


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def slug(text: str) -> str:
    """A short piece of a file name that is safe on any system."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:40] or "x"


class Store:
    """The replicates of one config. Opening a folder that holds another config is an error."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self.folder = folder
        versions = {name: version(name) for name in ("jglmm", "jax", "jaxlib", "numpy")}
        versions["python"] = platform.python_version()
        self._manifest = {"format": FORMAT, "config": config, "versions": versions}
        if folder.exists() and not folder.is_dir():
            raise StudyError(f"{folder} is a file; the results need a folder")
        if (folder / MANIFEST).exists():
            self._check()
        elif taken := [name for name in _OWN if (folder / name).exists()]:
            raise StudyError(f"{folder} holds {taken[0]} but no {MANIFEST}; choose another folder")

    def _check(self) -> None:
        path = self.folder / MANIFEST
        try:
            saved = json.loads(path.read_text(encoding="utf-8"))
            form, config, versions = saved["format"], saved["config"], saved["versions"]
        except (ValueError, KeyError, TypeError):
            raise StudyError(f"{path} is not a study's manifest; choose another folder") from None
        if form != FORMAT:
            raise StudyError(f"{path} has format {form}, and this jglmm reads format {FORMAT}")
        if changed := _difference(config, self._manifest["config"]):
            raise StudyError(
                f"{self.folder} holds a different study: {changed}. Choose another folder"
            )
        if changed := _difference(versions, self._manifest["versions"]):
            warn(f"this study began with other versions: {changed}")

    def _cell(self, names: Names) -> Path:
        return self.folder / "replicates" / "_".join([*map(slug, names), digest(names)[:8]])

    def _files(self, names: Names) -> list[tuple[int, int, Path]]:
        paths = self._cell(names).glob("*.parquet")
        spans = ((re.fullmatch(r"(\d+)-(\d+)", path.stem), path) for path in paths)
        return sorted((int(span[1]), int(span[2]), path) for span, path in spans if span)

    def missing(self, names: Names, replicates: int) -> list[range]:
        """The ranges below `replicates` that no file holds."""
        gaps, reached = [], 0
        for start, stop, _ in self._files(names):
            gaps.append(range(reached, min(start, replicates)))
            reached = max(reached, stop)
        return [gap for gap in (*gaps, range(reached, replicates)) if gap]

    def write(self, names: Names, columns: Columns) -> None:
        """Save consecutive replicates. The first to be saved claim the folder for this config."""
        if not (self.folder / MANIFEST).exists():
            write_text(self.folder / MANIFEST, json.dumps(self._manifest, indent=1) + "\n")
        index = columns["replicate"]
        shapes = {name: column.shape[1:] for name, column in columns.items()}
        about = self._manifest | {"design": names[0], "method": names[1], "shapes": shapes}
        table = pa.table(
            {name: _to_arrow(column) for name, column in columns.items()},
            metadata={"jglmm": json.dumps(about)},
        )
        with atomically(self._cell(names) / f"{index[0]:09}-{index[-1] + 1:09}.parquet") as path:
            pq.write_table(table, path)

    def blocks(self, names: Names, replicates: int) -> Iterator[Columns]:
        """The saved replicates below `replicates`, in order and once each, a file at a time."""
        reached = 0
        for start, stop, path in self._files(names):
            first, last = max(start, reached), min(stop, replicates)
            if first < last:
                reached = last
                yield {k: rows[first - start : last - start] for k, rows in _read(path).items()}


def _to_arrow(column: np.ndarray) -> pa.Array:
    if column.ndim == 1:
        return pa.array(column)
    starts = np.arange(len(column) + 1, dtype=np.int32) * column[0].size
    return pa.ListArray.from_arrays(starts, column.ravel())


def _read(path: Path) -> Columns:
    try:
        with pq.ParquetFile(path) as file:
            table = file.read(use_threads=False)
    except (pa.ArrowInvalid, OSError):
        raise StudyError(f"{path} is damaged; delete it and run the study again") from None
    columns = {}
    for name, shape in json.loads(table.schema.metadata[b"jglmm"])["shapes"].items():
        values = table[name].combine_chunks()
        flat = values.flatten() if shape else values
        columns[name] = flat.to_numpy(zero_copy_only=False).reshape(len(table), *shape)
    return columns


def _difference(old: Any, new: Any, where: str = "") -> str | None:
    """Name the first place where two JSON values differ."""
    if old == new:
        return None
    if isinstance(old, dict) and isinstance(new, dict):
        places = (_difference(old.get(k), new.get(k), f"{where}{k}.") for k in old | new)
        return next(filter(None, places), None)
    was, now = ("unset" if value is None else json.dumps(value)[:60] for value in (old, new))
    return f"{where.rstrip('.')} was {was} and is now {now}"
