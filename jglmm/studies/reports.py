"""A summary as text. Users' names stay text in each format: nothing in them is markup."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

NOTE = (
    "Monte Carlo standard errors are in parentheses. A failed replicate counts as a miss in"
    " coverage and exact recovery, and is left out of the rest."
)
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
} | {character: "\\" + character for character in "&%$#_{}"}

Grid = Sequence[Sequence[str]]  # the first row is the header


def with_error(value: float, error: float) -> str:
    """`value (error)`, to the error's second digit if it starts with 1, and else to its first."""
    if np.isnan(value):
        return "-"
    if not np.isfinite(error):
        return f"{value:.3g}"
    digits = int(np.clip(-np.floor(np.log10(error / 2)), 0, 12)) if error else 2
    if not error and round(value, digits) != value:
        return f"{value:.3g} (0)"
    return f"{round(value, digits) + 0.0:.{digits}f} ({error:.{digits}f})"


def _grids(summary: pd.DataFrame) -> Iterator[tuple[int, Grid]]:
    """The metrics of whole replicates, then those by term, each after its count of name columns."""
    whole = summary["term"] == ""
    for part, names in ((summary[whole], []), (summary[~whole], ["term"])):
        if part.empty:
            continue
        keys, metrics = ["design", "method", *names], list(part["metric"].unique())
        grid = [[*keys, *(metric.replace("_", " ") for metric in metrics), "failed"]]
        for labels, rows in part.groupby(keys, sort=False):
            cells = {row.metric: with_error(row.value, row.mc_se) for row in rows.itertuples()}
            failed = "{failed} of {replicates}".format(**rows.iloc[0])
            grid.append([*labels, *(cells.get(metric, "-") for metric in metrics), failed])
        yield len(keys), grid


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


def markdown_table(grid: Grid, names: int = 1) -> str:
    """A Markdown table whose first `names` columns align left, and the others right."""
    lines = [" | ".join(map(markdown_text, row)) for row in grid]
    lines.insert(1, " | ".join(["---"] * names + ["---:"] * (len(grid[0]) - names)))
    return "".join(f"| {line} |\n" for line in lines)


def markdown(summary: pd.DataFrame) -> str:
    return "\n".join([*(markdown_table(grid, names) for names, grid in _grids(summary)), NOTE, ""])


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def latex(summary: pd.DataFrame, title: str) -> str:
    """Tables for the booktabs package."""
    lines = []
    for names, grid in _grids(summary):
        header, *body = (" & ".join(map(_latex_text, row)) + r" \\" for row in grid)
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex_text(f'{title}. {NOTE}' if title else NOTE)}}}",
            rf"\begin{{tabular}}{{{'l' * names}{'r' * (len(grid[0]) - names)}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def csv(table: pd.DataFrame) -> str:
    """CSV, with an apostrophe before any text that a spreadsheet would take for a formula."""
    safe = table.replace(r"^(\s*[=+\-@])", r"'\1", regex=True)
    return safe.to_csv(index=False, float_format="%.6g", lineterminator="\n")
