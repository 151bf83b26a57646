"""A figure for each metric: designs down the side, a mark for each method, a panel per term."""

from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from jglmm.studies.storage import atomically, slug

MOST_PANELS = 6
MARKERS = "osD^vPX"


def save_figures(summary: pd.DataFrame, folder: Path) -> None:
    with matplotlib.rc_context({"text.parse_math": False}):
        for metric, rows in summary.groupby("metric", sort=False):
            with atomically(folder / f"{slug(metric)}.pdf") as path:
                _figure(metric, rows).savefig(path, format="pdf", metadata={"CreationDate": None})


def _figure(metric: str, rows: pd.DataFrame) -> Figure:
    designs, methods, terms = (list(rows[key].unique()) for key in ("design", "method", "term"))
    shown = terms[:MOST_PANELS]
    height = min(1.5 + 0.16 * len(designs) * (len(methods) + 1), 100)
    figure = Figure((3 + 2.4 * len(shown), height), layout="constrained")
    panels = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    marks = {}
    for panel, term in zip(panels, shown, strict=True):
        for place, method in enumerate(methods):
            own = rows[(rows["term"] == term) & (rows["method"] == method)]
            marks[method] = panel.errorbar(
                own["value"],
                own["design"].map(designs.index) + (place + 1) / (len(methods) + 1) - 0.5,
                xerr=1.96 * own["mc_se"],
                fmt=MARKERS[place % len(MARKERS)],
                markersize=4,
            )
        panel.set_title(term)
        panel.grid(axis="x", alpha=0.3)
    panels[0].set_yticks(range(len(designs)), designs)
    panels[0].set_ylim(len(designs) - 0.5, -0.5)
    rest = f"; first {len(shown)} of {len(terms)} terms" if shown != terms else ""
    label = f"{metric.replace('_', ' ')}, with 95% Monte Carlo intervals{rest}"
    figure.supxlabel(label, fontsize="medium")
    figure.legend(marks.values(), marks.keys(), loc="outside upper center", ncols=3, frameon=False)
    return figure
