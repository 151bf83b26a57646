"""Exact recovery on the scenarios, by the default and by the "group" random step.

python experiments/scenarios.py [--replicates 200] [SCENARIO ...]
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from jglmm import studies

STUDY = studies.load(Path(__file__).parents[1] / "configs" / "scenarios.toml")
QUICK = [name for name in STUDY.designs if name != "poisson-dense"]  # that one takes minutes
METHODS = {"likelihood": studies.Select(), "group": studies.Select(random_step="group")}


def cells(name, replicates):
    study = replace(STUDY, designs={name: STUDY.designs[name]}, methods=METHODS)
    with tempfile.TemporaryDirectory() as folder:
        results = studies.run(replace(study, replicates=replicates), folder, progress=False)
        values = results.summary.set_index(["method", "metric"]).sort_index()["value"]
        for method in METHODS:
            yield f"{values[method, 'exact'].item():.0%}"
            yield f"{values[method, 'l2_error'].item():.3f}"
            yield f"{1e3 * np.median(results.outcomes(name, method)['seconds']):.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=QUICK, metavar="SCENARIO")
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    print('| Scenario | Exact | L2 error | ms | "group": exact | L2 error | ms |')
    print("|---|---:|---:|---:|---:|---:|---:|")
    for name in arguments.names:
        print(f"| {name} | {' | '.join(cells(name, arguments.replicates))} |", flush=True)


if __name__ == "__main__":
    main()
