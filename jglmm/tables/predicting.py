"""Predictions for the rows of a table."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jglmm import inference
from jglmm.inference.prediction import EFFECTS, SCALES
from jglmm.mixed import Data
from jglmm.numerics.buckets import bucket
from jglmm.tables import frames
from jglmm.tables.design import Design
from jglmm.tables.errors import InputError, check_choice, check_level, listed, warn
from jglmm.tables.fitted import padded_widths, resized
from jglmm.tables.formula import reads
from jglmm.tables.frames import Frame
from jglmm.tables.problem import Recipe, pad, subjects_of
from jglmm.tables.programs import run

if TYPE_CHECKING:
    from jglmm.tables.model import Model


def own_recipe(model: "Model") -> Recipe:
    """The recipe of the model's own terms, so that new data need no other columns."""

    def part(columns: Design, names: list[str]) -> Design:
        return columns.subset(map(columns.names.index, names))

    return replace(
        model.recipe,
        fixed=part(model.recipe.fixed, model.selected_fixed),
        random=part(model.recipe.random, model.selected_random),
    )


def predict(
    model: "Model", table: Any, effects: str, scale: str, level: float
) -> dict[str, np.ndarray]:
    check_choice("effects", effects, EFFECTS)
    check_choice("scale", scale, SCALES)
    # One more subject stands for all new ones: its effects are zero, with covariance D.
    n, (p, q) = bucket(model.n_subjects + 1, 64, 1), padded_widths(model.arrays)
    fit = resized(model.arrays, n, p, q)
    fit.effects_cov[model.n_subjects] = fit.random_cov
    if table is None:
        origin = model.fitted_to("predict without a table")
        rows, table_rows = origin.problem.rows, origin.problem.table_rows
        data = origin.problem.on(origin.fixed, origin.random, p, q)
    else:
        data, rows, table_rows = _new_data(model, table, effects == "known", p, q)

    arrays = {
        "data": data._replace(subject_weight=np.ones(n), trials=None),
        "fit": fit,
        "slopes": pad(model.effect_slopes, n, q, p) if effects == "known" else None,
        "level": check_level(level),
    }
    prediction = run(inference.predict, arrays, family=model.law, effects=effects, scale=scale)
    columns = {name: np.full(table_rows, np.nan) for name in prediction._fields}
    for column, values in zip(columns.values(), prediction, strict=True):
        column[rows] = values[: len(rows)]
    return columns


def _new_data(model: "Model", table: Any, known: bool, p: int, q: int) -> tuple[Data, Any, int]:
    recipe, source = own_recipe(model), frames.open_table(table)
    group = list(recipe.group) if known and model.selected_random else []
    known_names = {*source.names, *frames.other_case(source.names, group)}
    if absent := [name for name in group if name not in known_names]:
        raise InputError(
            f"the table has no column {listed(absent)} to name the subjects; "
            'add it, or predict with effects="new", "zero" or "average"'
        )
    parts: Any = (
        recipe.fixed.reads(),
        recipe.random.reads(),
        reads(recipe.offsets),
        ([], group),
    )
    names, labels = ([name for part in side for name in part] for side in zip(*parts, strict=True))
    whole = frames.read(source, names, labels)
    frame, missing = whole.complete([*names, *labels])
    if missing:
        warn(
            f"{len(whole) - len(frame):,} rows miss {listed(missing)}, so they are predicted as NaN"
        )

    n_rows = bucket(len(frame), 256, 1 if len(frame) < 100_000 else 16)
    zeros = np.zeros(n_rows)
    subject = _subjects(model, frame, group) if group else np.zeros(0, np.int32)
    data = Data(
        y=zeros,
        x=pad(_columns(recipe.fixed, model.selected_fixed, frame), n_rows, p),
        z=pad(_columns(recipe.random, model.selected_random, frame), n_rows, q),
        subject=pad(subject, n_rows),
        subject_weight=zeros,
        weight=zeros,
        offset=pad(recipe.offset(frame), n_rows),
    )
    return data, frame.rows, len(whole)


def _columns(columns: Design, names: list[str], frame: Frame) -> np.ndarray:
    if len(frame) == 0:
        return np.zeros((0, 0))
    return columns.matrix(frame)[:, [columns.names.index(name) for name in names]]


def _subjects(model: "Model", frame: Frame, group: list[str]) -> np.ndarray:
    given = subjects_of(frame, group)
    codes = given.recoded(model.subjects).codes
    if unseen := [given.levels[code] for code in np.unique(given.codes[codes < 0])]:
        warn(
            f"the model has not seen {':'.join(group)} {listed(unseen)}, so they are predicted as "
            'new subjects; say effects="new" if that is meant'
        )
    return np.where(codes < 0, model.n_subjects, codes).astype(np.int32)
