"""How often `jglmm.select` picks noise.

python experiments/false_picks.py real FOLDER    real data with added noise columns
python experiments/false_picks.py null           the scenarios' designs with no true effect

FOLDER holds epil.csv (MASS), toenail.csv (HSAUR3), contraception.csv (mlmRev) and basal.csv
(glmmPen), each with its response as the 0/1 or count column y.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jglmm
from jglmm import families, mixed, studies

REAL = {  # family, group, fixed candidates, slope candidates, terms that should stay
    "epil": ("poisson", "subject", ["lbase", "trt", "lage", "V4", "visit"], ["visit"], ["lbase"]),
    "toenail": ("binomial", "patientID", ["treatment", "time"], ["time"], ["time"]),
    "contraception": (
        "binomial",
        "district",
        ["age", "urban", "livch"],
        ["urban"],
        ["urban", "livch"],
    ),
    "basal": ("binomial", "study", None, None, []),
}


def with_noise(folder, name, draws, columns=50, slopes=5, **options):
    """The shares of draws that converge, that pick noise, and that keep the known terms whole."""
    family, group, fixed, random, known = REAL[name]
    table = pd.read_csv(Path(folder) / f"{name}.csv")
    fixed = fixed or [column for column in table if column not in ("y", group)]
    noise = [f"noise{j}" for j in range(columns)]
    formula = f"y ~ . + (1 + {' + '.join([*(random or fixed), *noise[:slopes]])} | {group})"
    widths = {
        term: 1 if table[term].dtype.kind in "if" else table[term].nunique() - 1 for term in known
    }
    results = []
    for seed in range(draws):
        added = np.random.default_rng(seed).standard_normal((len(table), columns))
        frame = table[["y", group, *fixed]].join(pd.DataFrame(added, columns=noise))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = jglmm.select(formula, frame, family=family, **options)
        kept = [
            sum(c.startswith(term) for c in model.selected_fixed) == n for term, n in widths.items()
        ]
        picked = set(noise) & {*model.selected_fixed, *model.selected_random}
        results.append((model.converged, bool(picked), all(kept)))
    return np.mean(results, 0)


def under_the_null(design, replicates):
    """The share of runs that select anything but the fixed intercept."""
    empty = replace(design, beta={"Intercept": design.beta["Intercept"]}, sd={"Intercept": 0.0})
    family = families.get(design.family.replace("negative_binomial", "poisson"))
    draws = (studies.draw(empty, i).data for i in range(replicates))
    results = (mixed.select(data, family, method=None) for data in draws)
    return np.mean([result.fixed.sum() + result.random.sum() > 1 for result in results])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["real", "null"])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--replicates", type=int, default=50)
    arguments = parser.parse_args()
    if arguments.part == "real":
        print("| Data | Noise columns | Converged | Picks noise | Keeps the known terms |")
        print("|---|---|---|---|---|")
        for name, columns in [*((name, 50) for name in REAL), ("epil", 200)]:
            shares = with_noise(arguments.folder, name, arguments.replicates, columns)
            print(
                f"| {name} | {columns} | " + " | ".join(f"{s:.0%}" for s in shares) + " |",
                flush=True,
            )
        return
    jax.config.update("jax_enable_x64", True)
    print("| Design | Selects anything |\n|---|---|")
    shares = []
    for name, design in studies.load(
        Path(__file__).parents[1] / "configs/scenarios.toml"
    ).designs.items():
        shares.append(under_the_null(design, arguments.replicates))
        print(f"| {name} | {shares[-1]:.0%} |", flush=True)
    print(f"| mean | {np.mean(shares):.1%} |")


if __name__ == "__main__":
    main()
