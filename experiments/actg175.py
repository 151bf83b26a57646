"""Week-96 CD4 counts in the ACTG 175 trial, of which 797 of 2,139 are missing.

    python experiments/actg175.py ACTG175.csv [--figures FOLDER]

The data are `ACTG175` in the R package speff2trial (Hammer et al. 1996); save them with write.csv.
No nonrespondent was followed up, so the tilt is unknown, and is varied.
"""

import argparse
from pathlib import Path

import numpy as np

import jglmm

COVARIATES = "cd40 + cd420 + cd80 + cd820 + age + wtkg + karnof + symptom + str2 + offtrt"
# Per cell: at 0.01, a count higher by 100 multiplies the odds of being seen by e.
TILTS = np.arange(-10, 11) / 1000


def main(path, figures):
    mean = jglmm.estimate(f"cd496 ~ treat + {COVARIATES}", path, tilt=0.0)
    effect = jglmm.estimate("cd496 ~ treat", path, "regression", auxiliary=COVARIATES, tilt=0.0)
    baseline = jglmm.estimate("cd40 ~ 1", path).coef["mean"]
    decline = mean.sensitivity(TILTS, null=baseline)
    benefit = effect.sensitivity(TILTS)
    print(f"Has the mean fallen from its baseline of {baseline:.1f}?", mean, decline, sep="\n\n")
    print("\nAre the other treatments better than zidovudine alone?", effect, benefit, sep="\n\n")
    if figures:
        figures.mkdir(parents=True, exist_ok=True)
        decline.plot().savefig(figures / "actg175_mean.png")
        benefit.plot("treat").savefig(figures / "actg175_treatment.png")
        effect.plot("profile", "treat").savefig(figures / "actg175_profile.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path)
    parser.add_argument("--figures", type=Path, metavar="FOLDER")
    main(**vars(parser.parse_args()))
