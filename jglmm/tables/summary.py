"""A model as text and as HTML."""

import html
import math
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jglmm.tables.model import Model

Columns = dict[str, Any]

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


def _parts(model: "Model", robust: bool) -> tuple[list[str], dict[str, Columns], list[str]]:
    """The opening lines, the tables by title, and the notes."""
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
    return lines, {"Fixed effects": fixed, "Random effects": random}, notes


def _cells(columns: Columns) -> list[list[str]]:
    """The heading and the rows, as text."""

    def cell(heading: str, value: Any, row: dict[str, Any]) -> str:
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if not isinstance(value, float):
            return str(value)
        if math.isnan(value):
            return ""
        if heading == "p_value":
            return "<0.0001" if value < 1e-4 else f"{value:.4f}"
        if heading in ("z", "frequency", "tested"):
            return f"{value:.2f}"
        # A value near zero needs no more digits than its standard error.
        size = max(abs(value), row.get("se", 0))
        return f"{value:.4f}" if 1e-3 <= size < 1e6 or value == 0 else f"{value:.3e}"

    named = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    rows = ([cell(heading, value, row) for heading, value in row.items()] for row in named)
    return [[heading.replace("p_value", "p-value") for heading in columns], *rows]


def text_table(title: str, columns: Columns) -> str:
    cells = _cells(columns)
    if len(cells) == 1:
        return f"{title}: none"
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = ["<" if heading in ("term", "effect") else ">" for heading in columns]
    rows = ("  ".join(map("{:{}{}}".format, row, aligns, widths)) for row in cells)
    return "\n".join([title, *(f"  {row}".rstrip() for row in rows)])


def as_text(model: "Model", robust: bool) -> str:
    lines, tables, notes = _parts(model, robust)
    blocks = ["\n".join(lines), *(text_table(*table) for table in tables.items())]
    if notes:
        items = (
            textwrap.fill(n, 88, initial_indent="  - ", subsequent_indent="    ") for n in notes
        )
        blocks.append("\n".join(["Notes", *items]))
    return "\n\n".join(blocks)


def as_html(model: "Model") -> str:
    def tagged(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    lines, tables, notes = _parts(model, False)
    parts = [tagged("div", lines)]
    for title, columns in tables.items():
        heading, *rows = _cells(columns)
        body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
        parts.append(
            f"<table><caption>{title}</caption><tr>{tagged('th', heading)}</tr>{body}</table>"
        )
    return f"<div>{''.join(parts)}<ul>{tagged('li', notes)}</ul></div>"
