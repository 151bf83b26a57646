"""What all plots share. matplotlib is an optional extra, imported on first use."""

from typing import Any

from jglmm.tables.errors import JglmmError

CHOSEN, OTHER = "#1f5fa8", "#b0b0b0"


def panels(count: int, width: float, height: float) -> tuple[Any, list[Any]]:
    """A figure with `count` panels of this size in inches, up to four in a row."""
    try:
        from matplotlib import pyplot
    except ImportError:
        raise JglmmError("plots need matplotlib: pip install matplotlib") from None
    across, down = min(count, 4), -(-count // 4)
    figure = pyplot.figure(figsize=(across * width, down * height), layout="constrained")
    pyplot.close(figure)  # a notebook shows the returned figure once, and a loop leaks none
    axes = [figure.add_subplot(down, across, k + 1) for k in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: str) -> str:
    """A user's text as a label: matplotlib reads $ as mathematics, and hides a leading _."""
    return text.replace("$", r"\$") if not text.startswith("_") else literal(f" {text}")
