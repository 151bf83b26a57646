"""What a model's summary says."""

import math
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from jglmm.tables.report import Columns, Report

if TYPE_CHECKING:
    from jglmm.tables.model import Model

_METHODS = {
    "laplace": "Laplace's method",
    "agq": "adaptive quadrature",
    "pql": "penalised quasi-likelihood",
}
_SELECTED = (
    "These terms were selected on the same data, so their standard errors are optimistic and no "
    "p-value is shown. For valid ones use sample_splitting() (--split on the command line)."
)


def coefficients(model: "Model", level: float, robust: bool) -> Columns:
    se = list((model.robust_se if robust else model.se).values())
    limits = np.reshape(list(model.confint(level, robust).values()), (-1, 2))
    columns = {"term": model.selected_fixed, "estimate": model.arrays.beta, "se": se}
    columns |= {"lower": limits[:, 0], "upper": limits[:, 1]}
    if not model.was_selected:
        z = model.arrays.beta / se
        columns |= {"z": z, "p_value": [math.erfc(abs(value) / math.sqrt(2)) for value in z]}
    return columns


def of_model(model: "Model", robust: bool) -> Report:
    dropped = f" ({model.n_dropped:,} more dropped)" if model.n_dropped else ""
    lines = [
        f"{'Selected from' if model.was_selected else 'Formula'}: "
        + textwrap.shorten(model.formula, 300, placeholder=" ..."),
        f"Family: {model.family}, {model.link} link; fitted by {_METHODS[model.method]}",
        f"Data: {model.n_rows:,} rows{dropped} on {model.n_subjects:,} subjects "
        f"({':'.join(model.recipe.group)})",
    ]
    if model.method != "pql":
        lines.append(f"Log-likelihood {model.loglik:.2f}, AIC {model.aic:.1f}, BIC {model.bic:.1f}")
    if model.law.dispersion is not None:
        lines.append(f"Dispersion {model.dispersion:.4g}")
    if model.tilt is not None:
        source = f"se {model.tilt_se:.2g}" if model.tilt_se else "given"
        lines.append(f"Missing not at random: tilt {model.tilt:.4g} ({source})")
    if model.moment_p_value is not None:
        lines.append(f"Test of the known mean: p = {model.moment_p_value:.3g}")

    fixed = coefficients(model, 0.95, robust)
    headings = {"se": "robust se" if robust else "se", "lower": "2.5%", "upper": "97.5%"}
    hidden = ("lower", "upper") if model.was_selected else ()
    fixed = {headings.get(name, name): v for name, v in fixed.items() if name not in hidden}
    sd = np.sqrt(np.diag(model.random_cov))
    random = {"term": model.selected_random, "sd": sd}
    correlation = model.random_cov / np.maximum(np.outer(sd, sd), 1e-300)
    for k, name in enumerate(model.selected_random[:-1]):
        below = [f"{r:.2f}" if j > k and r else "" for j, r in enumerate(correlation[:, k])]
        if any(below):
            random[f"corr. {name}"] = below
    notes = [*model.diagnostics.values(), *[_SELECTED] * model.was_selected]
    return Report(lines, {"Fixed effects": fixed, "Random effects": random}, notes)
