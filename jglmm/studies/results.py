"""A finished study: its replicates, their summary, and the report files."""

import importlib.util
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from jglmm.numerics.status import Status
from jglmm.studies import reports
from jglmm.studies.metrics import summarise
from jglmm.studies.programs import Columns
from jglmm.studies.storage import Store, write_text
from jglmm.studies.study import Study, StudyError


class Results:
    """`summary` has a row for each design, method, metric and term; `timings`, for each cell."""

    def __init__(self, study: Study, store: Store) -> None:
        self.study, self._store = study, store
        summary, timings = [], []
        for design in study.designs:
            for method in study.methods:
                cell = {"design": design, "method": method}
                truth = study.designs[design].truth
                rows = summarise(self._blocks(design, method), truth, study.metrics)
                if not rows:
                    raise StudyError(f"no metric applies to what method {method!r} returns")
                seconds, causes = self._tally(design, method)
                summary += [cell | row | {"causes": causes} for row in rows]
                timings.append(cell | {"seconds_per_replicate": seconds / study.replicates})
        self.summary, self.timings = pd.DataFrame(summary), pd.DataFrame(timings)

    def _blocks(self, design: str, method: str) -> Iterator[Columns]:
        return self._store.blocks((design, method), self.study.replicates)

    def _tally(self, design: str, method: str) -> tuple[float, str]:
        """The seconds spent on a cell, and its failures by status."""
        seconds, counts = 0.0, Counter[int]()
        for block in self._blocks(design, method):
            seconds += block["seconds"].sum()
            counts.update(block["status"][block["failed"]].tolist())
        words = {status.value: status.name.lower() for status in Status}
        return seconds, "; ".join(f"{words.get(k, k)} {counts[k]}" for k in sorted(counts))

    def outcomes(self, design: str, method: str) -> Columns:
        """Everything that `method` returned on `design`, stacked over the replicates."""
        if design not in self.study.designs or method not in self.study.methods:
            raise KeyError(f"the study has no design {design!r} with method {method!r}")
        blocks = list(self._blocks(design, method))
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def markdown(self) -> str:
        return reports.markdown(self._shown())

    def latex(self) -> str:
        return reports.latex(self._shown(), self.study.title)

    def _shown(self) -> pd.DataFrame:
        shown = self.summary["metric"].isin(self.study.shown or self.study.metrics)
        return self.summary[shown] if shown.any() else self.summary

    def write(self) -> None:
        """Write the tables, and the figures if matplotlib is installed."""
        folder = self._store.folder
        title = f"# {reports.markdown_text(self.study.title)}\n\n" if self.study.title else ""
        write_text(folder / "summary.csv", reports.csv(self.summary))
        write_text(folder / "timings.csv", reports.csv(self.timings))
        write_text(folder / "summary.md", title + self.markdown())
        write_text(folder / "summary.tex", self.latex())
        if importlib.util.find_spec("matplotlib"):
            from jglmm.studies.figures import save_figures

            save_figures(self._shown(), folder / "figures")
