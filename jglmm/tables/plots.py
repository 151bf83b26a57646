"""Figures of a mixed model. Each returns a matplotlib figure that belongs to no window."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jglmm.tables.errors import InputError
from jglmm.tables.figures import CHOSEN, OTHER, literal, panels

if TYPE_CHECKING:
    from jglmm.tables.model import Model

_MOST_BARS = 20


def _name_rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), map(literal, names))
    axes.set_ylim(len(names) - 0.4, -0.6)


def coefficients(model: "Model", level: float = 0.95, robust: bool = False, of: Any = None) -> Any:
    """Coefficients with Wald intervals, or with those `of` the table from `sample_splitting`."""
    table = model.tidy(level, robust) if of is None else of[of.term.isin(model.selected_fixed)]
    if len(table) > 1:
        table = table[table.term != "Intercept"]
    figure, (axes,) = panels(1, 6, 1.2 + 0.32 * len(table))
    finite = np.isfinite(table.upper - table.lower).to_numpy()
    position = np.arange(len(table))
    axes.axvline(0, color=OTHER, linewidth=1)
    axes.hlines(position[finite], table.lower[finite], table.upper[finite], color=CHOSEN)
    for row in position[~finite]:
        axes.axhline(row, color=CHOSEN, linestyle=":")
    axes.plot(table.estimate, position, "o", color=CHOSEN)
    _name_rows(axes, table.term.tolist())
    kind = f"{100 * level:g}% intervals" + " that ignore the selection" * model.was_selected
    axes.set_title(f"Fixed effects, with {kind if of is None else 'sample-splitting intervals'}")
    axes.set_xlabel(f"coefficient ({model.link} scale)")
    return figure


def paths(model: "Model") -> Any:
    """Both penalty paths in the search's last pass, with the chosen level marked."""
    origin = model.fitted_to("the paths")
    if origin.selection is None:
        raise InputError("only a model from jglmm.select has paths")
    recipe, chosen = origin.problem.recipe, origin.selection
    figure, pair = panels(2, 5.5, 4)
    sides = (
        ("Fixed effects", chosen.fixed_path, recipe.fixed.names, origin.fixed),
        ("Random effects", chosen.random_path, recipe.random.names, origin.random),
    )
    for axes, (title, path, names, kept) in zip(pair, sides, strict=True):
        for column, size in zip(path.index.tolist(), path.size.T, strict=True):
            if column in kept and (names[column] != "Intercept" or axes is pair[1]):
                axes.plot(path.level, size, label=literal(names[column]), zorder=3)
            elif column >= 0 and column not in kept:
                axes.plot(path.level, size, color=OTHER, linewidth=0.8)
        axes.plot([], [], color=OTHER, linewidth=0.8, label="not selected")
        axes.axvline(path.level[path.chosen], color="black", linestyle="--", label="chosen level")
        axes.set(title=title, xscale="log", xlabel="penalty level", ylabel="standardised size")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
        axes.invert_xaxis()
        if len(kept) <= 12:
            axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def effects(model: "Model") -> Any:
    """Each random effect by subject, in order, with two conditional standard deviations."""
    if not model.selected_random:
        raise InputError("the model has no random effects to plot")
    figure, row = panels(len(model.selected_random), 4, 3.6)
    rank = np.arange(1, model.n_subjects + 1)
    for k, (axes, name) in enumerate(zip(row, model.selected_random, strict=True)):
        order = np.argsort(model.arrays.effects[:, k])
        mode, sd = model.arrays.effects[order, k], np.sqrt(model.arrays.effects_cov[order, k, k])
        axes.vlines(rank, mode - 2 * sd, mode + 2 * sd, color=OTHER, linewidth=1)
        axes.plot(rank, mode, ".", color=CHOSEN)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(title=literal(name), xlabel="subjects, in order", ylabel="effect ± 2 sd")
    return figure


def stability(model: "Model", of: Any = None, **options: Any) -> Any:
    """The most frequent candidates `of` the table from `stability`, which is run if not given."""
    table = model.stability(**options) if of is None else of
    sides = [table[table.effect == side].head(_MOST_BARS) for side in ("fixed", "random")]
    figure, pair = panels(2, 4.5, 1.4 + 0.24 * max(map(len, sides)))
    for axes, side, title in zip(pair, sides, ("Fixed effects", "Random effects"), strict=True):
        colours = np.where(side.selected, CHOSEN, OTHER)
        axes.barh(range(len(side)), side.frequency, color=colours)
        _name_rows(axes, side.term.tolist())
        axes.set_ylim(max(map(len, sides)) - 0.4, -0.6)
        axes.set(title=title, xlim=(0, 1), xlabel="share of half-samples (blue: in the model)")
    return figure


def residuals(model: "Model", seed: int = 0) -> Any:
    """Simulated quantile residuals, against the uniform law and against the prediction."""
    residual, predicted = model.residuals("quantile", seed), model.predict(effects="zero")
    residual = residual[np.argsort(predicted)[: np.isfinite(predicted).sum()]]
    even = (np.arange(len(residual)) + 0.5) / len(residual)
    figure, (left, right) = panels(2, 4.2, 4)
    left.plot([0, 1], [0, 1], color=OTHER)
    left.plot(even, np.sort(residual), color=CHOSEN)
    left.set(title="Should follow the diagonal", xlabel="uniform quantile", ylabel="residual")
    thin = slice(None, None, 1 + len(even) // 5000)
    right.plot(even[thin], residual[thin], ".", color=OTHER, markersize=3)
    bins = np.array_split(np.arange(len(even)), np.clip(len(even) // 80, 2, 12))
    for share in (0.25, 0.5, 0.75):
        right.axhline(share, color="black", linestyle="--", linewidth=0.8)
        quartile = [np.quantile(residual[rows], share) for rows in bins]
        right.plot([even[rows].mean() for rows in bins], quartile, "o-", color=CHOSEN, markersize=4)
    right.set(title="Quartiles should follow the dashes", xlabel="rank of the prediction")
    return figure


KINDS: dict[str, Callable[..., Any]] = {
    draw.__name__: draw for draw in (coefficients, paths, effects, stability, residuals)
}
