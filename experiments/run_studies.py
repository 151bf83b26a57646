"""Run the studies afresh, and put their tables into docs/study-results.md.

python experiments/run_studies.py [NAME ...] [--replicates N]
"""

import argparse
import tempfile
import time
from pathlib import Path

import real_data
from hardware import hardware

from jglmm import studies
from jglmm.studies.reports import NOTE, markdown_table, with_error

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "study-results.md"
NAMES = ("penalties", "missing", "combined", "glmmpen", "real_data")

# glmmPen's share of exact models, and its mean true and false fixed, then random, effects, in the
# order of configs/glmmpen.toml. From the authors' saved simulations, 100 runs a row.
GLMMPEN = [
    (0.43, 1.78, 0.17, 1.81, 0.28),
    (0.47, 1.66, 0.11, 1.92, 0.29),
    (0.52, 1.98, 0.24, 1.90, 0.38),
    (0.44, 1.82, 0.14, 1.99, 0.56),
    (0.13, 1.69, 0.59, 1.67, 1.05),
    (0.16, 1.51, 1.21, 1.78, 1.21),
    (0.20, 1.90, 0.85, 1.86, 1.86),
    (0.17, 1.69, 1.14, 1.91, 2.96),
]


def beside_glmmpen(results):
    metrics, cells = results.study.shown, results.summary.set_index(["design", "metric"])
    grid = [["design", "method", *(name.replace("_", " ") for name in metrics), "failed"]]
    exact = []
    for (name, design), theirs in zip(results.study.designs.items(), GLMMPEN, strict=True):
        ours = cells.loc[name].loc[list(metrics)]
        failed = f"{ours['failed'].iloc[0]} of {results.study.replicates}"
        grid.append([name, "jglmm", *map(with_error, ours["value"], ours["mc_se"]), failed])
        grid.append(["", "glmmPen", *(f"{value:.2f}" for value in theirs), "-"])
        exact.append((design.p, ours["value"]["exact"], theirs[0]))
    ahead = sum(ours > theirs for _, ours, theirs in exact)
    ours, theirs = (sum(row[side] for row in exact if row[0] == 50) / 4 for side in (1, 2))
    return markdown_table(grid, names=2) + (
        f"\nExact recovery is higher than glmmPen's in {ahead} of the 8 designs. With 50 covariates"
        f" it averages {ours:.3f} against {theirs:.3f}, or {ours / theirs:.1f} times as high.\n"
    )


def table(name, replicates):
    if name == "real_data":
        return real_data.report()
    study = studies.load(ROOT / "configs" / f"{name}.toml", replicates=replicates)
    with tempfile.TemporaryDirectory() as folder:
        results = studies.run(study, folder)
    if name == "glmmpen":
        return beside_glmmpen(results)
    return results.markdown().removesuffix(f"\n{NOTE}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(NAMES)}")
    parser.add_argument("--replicates", type=int, help="instead of the configs'")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no study {unknown.pop()!r}; choose from {', '.join(NAMES)}")
    for name in options.names or NAMES:
        started = time.process_time()
        text = table(name, options.replicates)
        text += f"\nThis took {time.process_time() - started:.0f} CPU seconds on {hardware()}.\n"
        print(text)
        start, end = f"<!-- {name} -->\n", "<!-- end -->"
        before, rest = PAGE.read_text(encoding="utf-8").split(start)
        PAGE.write_text(before + start + text + rest[rest.index(end) :], encoding="utf-8")


if __name__ == "__main__":
    main()
