"""Figures of an estimate. Each returns a matplotlib figure that belongs to no window."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jglmm.tables.figures import CHOSEN, OTHER, literal, panels

if TYPE_CHECKING:
    from jglmm.tables.estimate.result import Estimate, Sensitivity


def profile(result: "Estimate", term: str) -> Any:
    """The corrected -2 log R, with the interval that its critical value cuts out."""
    curve, cut = result.profile(term), float(result.fits[0].cut)
    figure, (axes,) = panels(1, 7.5, 4)
    axes.plot(curve.value, curve.statistic, color=CHOSEN, label="profile")
    axes.axvspan(*result.confint()[term], color=CHOSEN, alpha=0.12, lw=0, label="95% interval")
    axes.axhline(cut, color=OTHER, linewidth=1, label="critical value")
    axes.axvline(result.complete_cases[term], color="black", linestyle=":", label="complete cases")
    axes.set(xlabel=literal(term), ylabel="−2 log R", ylim=(0, 2.5 * cut))
    return _finished(figure, axes, "Empirical likelihood profile")


def sensitivity(result: "Sensitivity", j: int) -> Any:
    """An estimate and its interval against the tilt, or against its first component."""
    term, tilts = result.names[j], result.tilts.reshape(len(result.tilts), -1)[:, 0]
    lower, upper, null = result.lower[:, j], result.upper[:, j], result.null[term]
    figure, (axes,) = panels(1, 7.5, 4)
    axes.plot(tilts, result.estimates[:, j], color=CHOSEN, label="estimate")
    band = f"{100 * result.level:g}% interval"
    axes.fill_between(tilts, lower, upper, color=CHOSEN, alpha=0.15, lw=0, label=band)
    low, high = np.fmin.reduce(lower), np.fmax.reduce(upper)
    if 2 * low - high < null < 2 * high - low:  # a distant null would flatten the curve
        axes.axhline(null, color=OTHER, linewidth=1, label=f"null value {null:g}")
    if not math.isnan(point := result.tipping_point[term]):
        axes.axvline(point, color="black", linestyle="--", label=f"flips at {point:.3g}")
    axes.set(xlabel="tilt (above 0, the missing responses are lower)", ylabel=literal(term))
    return _finished(figure, axes, "Sensitivity to the tilt")


def _finished(figure: Any, axes: Any, title: str) -> Any:
    axes.set_title(title)
    axes.locator_params(axis="x", nbins=6)
    axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure
