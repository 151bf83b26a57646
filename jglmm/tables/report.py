"""A result's report, as text and as HTML."""

import html
import math
import textwrap
from typing import Any, NamedTuple

import numpy as np

Columns = dict[str, Any]


class Report(NamedTuple):
    lines: list[str]
    tables: dict[str, Columns]  # by title
    notes: list[str]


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


def as_text(report: Report) -> str:
    lines, tables, notes = report
    blocks = ["\n".join(lines), *(text_table(*table) for table in tables.items())]
    if notes:
        items = (
            textwrap.fill(n, 88, initial_indent="  - ", subsequent_indent="    ") for n in notes
        )
        blocks.append("\n".join(["Notes", *items]))
    return "\n\n".join(blocks)


def as_html(report: Report) -> str:
    def tagged(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    lines, tables, notes = report
    parts = [tagged("div", lines)]
    for title, columns in tables.items():
        heading, *rows = _cells(columns)
        body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
        parts.append(
            f"<table>{tagged('caption', [title])}<tr>{tagged('th', heading)}</tr>{body}</table>"
        )
    return f"<div>{''.join(parts)}<ul>{tagged('li', notes)}</ul></div>"
