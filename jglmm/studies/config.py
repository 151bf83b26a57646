"""Read a study from a TOML file. docs/studies.md describes the keys."""

import itertools
import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jglmm.studies.metrics import STANDARD
from jglmm.studies.missing_design import MissingDesign
from jglmm.studies.missing_methods import Baseline, Estimate
from jglmm.studies.mixed_design import MixedDesign
from jglmm.studies.mixed_methods import Oracle, Penalised, Select
from jglmm.studies.settings import build, convert, require, require_known
from jglmm.studies.study import Study, StudyError

MOST_DESIGNS = 10_000

DESIGNS = {"mixed": MixedDesign, "missing": MissingDesign}
METHODS: Mapping[str, Mapping[str, Any]] = {
    "mixed": {"select": Select, "penalised": Penalised, "oracle": Oracle},
    "missing": {"estimate": Estimate, "baseline": Baseline},
}

Table = Mapping[str, Any]


@dataclass(frozen=True)
class _File:
    methods: Mapping[str, Mapping[str, Any]]
    design: Mapping[str, Any] = field(default_factory=dict)
    designs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    grid: Mapping[str, Any] = field(default_factory=dict)
    quick: Mapping[str, Any] = field(default_factory=dict)
    title: str = ""
    seed: int = 0
    replicates: int = 100
    show: tuple[str, ...] = ()


def load(
    path: str | os.PathLike[str], *, replicates: int | None = None, quick: bool = False
) -> Study:
    """Read a config. With `quick`, the keys of its [quick] table replace the others."""
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StudyError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StudyError(f"{path} is not UTF-8 text, which TOML requires") from None
    except tomllib.TOMLDecodeError as error:
        raise StudyError(f"{path} is not valid TOML: {error}") from None
    file = build(_File, table, str(path))
    require(file.quick or not quick, f"{path} has no [quick] table")
    # Both settings are built, so that a mistake in either shows at once.
    full, small = _study(file, replicates), None
    if file.quick:
        shared = convert(file.quick.get("design", {}), Table, "design in [quick]")
        changed = table | file.quick | {"design": {**file.design, **shared}}
        small = _study(build(_File, changed, "[quick]"), replicates)
    return small if small and quick else full


def _study(file: _File, replicates: int | None) -> Study:
    require_known(file.show, STANDARD, "show", "metric")
    tables = _designs(file)
    kinds = {str(table.get("kind", "mixed")) for table in tables.values()}
    require(len(kinds) == 1, "all the designs of a study must be of one kind")
    designs = {name: _make(DESIGNS, table, f"design {name!r}") for name, table in tables.items()}
    offered = METHODS[kinds.pop()]
    built = {
        name: _make(offered, table, f"method {name!r}") for name, table in file.methods.items()
    }
    count = file.replicates if replicates is None else replicates
    return Study(designs, built, count, file.seed, title=file.title, shown=file.show)


def _make(kinds: Mapping[str, Any], table: Table, where: str) -> Any:
    """Build the table's `kind`, by default the first on offer."""
    settings = dict(table)
    kind = settings.pop("kind", next(iter(kinds)))
    require_known([kind], kinds, where, "kind")
    return build(kinds[kind], settings, where)


def _designs(file: _File) -> dict[str, Table]:
    """Cross the named designs with the grid's axes, on top of the shared settings."""
    axes = [file.designs] if file.designs else []
    for key, axis in file.grid.items():
        require(axis, f"{key} in [grid] is empty")
        if isinstance(axis, list):
            axes.append({f"{key}={value}": {key: value} for value in axis})
        else:
            require(isinstance(axis, dict), f"{key} in [grid] must be a list or a table")
            axes.append(convert(axis, Mapping[str, Table], f"{key} in [grid]"))
    count = math.prod(map(len, axes))
    require(count <= MOST_DESIGNS, f"the grid has {count:,} designs; the most is {MOST_DESIGNS:,}")
    designs: dict[str, Table] = {}
    for point in itertools.product(*(axis.items() for axis in axes)):
        settings = [item for _, level in point for item in level.items()]
        name = ", ".join(label for label, _ in point) or "design"
        require(len(dict(settings)) == len(settings), f"design {name!r} sets one key on two axes")
        designs[name] = {**file.design, **dict(settings)}
    require(len(designs) == count, "two designs of the grid have the same name")
    return designs
