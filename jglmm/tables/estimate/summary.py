"""What the summary of an estimate or of a sensitivity analysis says."""

import math
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from jglmm.tables.estimate import notes
from jglmm.tables.report import Report

if TYPE_CHECKING:
    from jglmm.tables.estimate.result import Estimate, Sensitivity

_HEADINGS = {"lower": "2.5%", "upper": "97.5%", "complete_cases": "complete cases"}


def of_estimate(result: "Estimate") -> Report:
    job, fit = result.job, result.fits[0]
    lines = [
        f"Formula: {textwrap.shorten(job.table.formula, 300, placeholder=' ...')}",
        f"Data: {result.n_rows:,.10g} rows; {result.n_nonrespondents:,.10g} missing "
        f"({result.share_missing:.1%}), of which {result.n_followed_up:,.10g} were followed up",
    ]
    if job.choices.form is not None:
        law = job.choices.law if isinstance(job.choices.law, str) else "own"
        tilting = "exact tilting"
        if job.choices.sampling:
            tilting = f"tilting by {job.choices.sampling[0]:,} draws"
            tilting += f" (effective size {result.effective_size:.0f})"
        lines.append(f"Method: {job.choices.form} form, {law} law for respondents, {tilting}")
        lines += _tilt_lines(result)
    if fit.statistic > 0:
        lines.append(f"Test of the moments: -2 log R = {fit.statistic:.3f}, p = {fit.p_value:.3g}")
    columns = {_HEADINGS.get(name, name): values for name, values in result.columns().items()}
    return Report(
        lines, {"Estimates": columns}, [*notes.cautions(result), notes.assumption(result)]
    )


def _tilt_lines(result: "Estimate") -> list[str]:
    table, fit = result.job.table, result.fits[0]
    source = "the follow-up"
    if table.data.followed_up is None:
        source = f"the instrument (F = {fit.instrument_f:.1f})"
    values = map(np.ravel, (fit.tilt, fit.tilt_lower, fit.tilt_upper))
    lines = []
    for name, tilt, lower, upper in zip(table.responses, *values, strict=True):
        estimated = f"95% interval {lower:.4g} to {upper:.4g}, from {source}"
        lines.append(
            f"Tilt: {tilt:.4g} log-odds of responding per unit of {name}; "
            + (estimated if result.job.tilt is None else "given")
        )
    return lines


def of_sensitivity(result: "Sensitivity") -> Report:
    tilts = [", ".join(f"{value:.4g}" for value in np.ravel(tilt)) for tilt in result.tilts]
    tables, flips = {}, []
    for j, name in enumerate(result.names):
        ends = {"lower": result.lower[:, j], "upper": result.upper[:, j]}
        tables[name] = {"tilt": tilts, "estimate": result.estimates[:, j], **ends}
        point, null = result.tipping_point[name], result.null[name]
        flips.append(
            f"{name}: no end of the interval crosses {null:g} on this grid."
            if math.isnan(point)
            else f"{name}: the conclusion about {null:g} flips at a tilt of {point:.4g}."
        )
    lines = [f"Sensitivity to the tilt, with {100 * result.level:g}% intervals"]
    return Report(lines, tables, flips + result.cautions)
