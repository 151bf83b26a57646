"""What a reader of a fitted model should know, in plain words, by topic."""

from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from jglmm import inference
from jglmm.families import Family
from jglmm.numerics.status import Status
from jglmm.tables.design import Design
from jglmm.tables.errors import FitError, listed
from jglmm.tables.fitted import Origin
from jglmm.tables.problem import Problem
from jglmm.tables.programs import run

if TYPE_CHECKING:
    from jglmm.tables.model import Model

_FEW_SUBJECTS = 15
_SHORT_SERIES = 8  # rows a subject


def failure(status: Status, family: Family) -> str:
    """Why there is no estimate."""
    if status == Status.COLLINEAR:
        return "the columns are too close to linearly dependent; centre them, or leave some out"
    if status == Status.NOT_IDENTIFIED:
        return "the follow-up is too small or too uniform to determine the tilt; give a tilt"
    if status == Status.INFEASIBLE:
        return (
            "no weighting of the data meets the known mean, or makes the respondents resemble the "
            "nonrespondents; check known_mean, or simplify the response model"
        )
    remedy = 'link="log"' if family.link.has_units and family.name != "gaussian" else "fewer terms"
    return (
        f"the {family.name} likelihood could not be maximised: it stopped being finite; "
        f"check the offset and extreme values, or try {remedy}"
    )


def urgent(model: "Model", origin: Origin) -> dict[str, str]:
    """The notes that are also warnings. They cost nothing unless they apply."""
    notes, problem, status = {}, origin.problem, Status(int(model.arrays.status))
    if model.n_dropped:
        worst = sorted(problem.missing.items(), key=lambda item: -item[1])
        counts = ", ".join(f"{name!r} in {count:,}" for name, count in worst[:5])
        notes["missing"] = (
            f"{model.n_dropped:,} of {problem.table_rows:,} rows were dropped for missing values: "
            f"{counts}{', and more' * (len(worst) > 5)}."
        )
    if status == Status.SEPARATION:
        spread = problem.x[:, origin.fixed].std(0) * np.nan_to_num(model.arrays.se, nan=np.inf)
        loose = np.array(model.selected_fixed)[spread >= min(10, spread.max())]
        notes["separation"] = (
            f"Separation: {listed(loose)} predicts some responses perfectly, so the best "
            "coefficient is infinite and its estimate and standard error mean nothing. Merge rare "
            "levels, or leave the term or those rows out."
        )
    elif not model.converged:
        notes["convergence"] = (
            f"The fit did not converge ({model.status.replace('_', ' ')}), so do not rely on it. "
            "Try fewer random effects, independent ones (||), or another family."
        )
    if model.moment_p_value is not None and model.moment_p_value < 0.01:
        notes["moment"] = (
            f"The data reject the known mean (p = {model.moment_p_value:.1g}), and the estimates "
            "rely on it. Check it, or fit without it."
        )
    if origin.selection is None:
        sides = (problem.recipe.fixed, origin.fixed), (problem.recipe.random, origin.random)
        if dropped := [
            side.names[j]
            for side, kept in sides
            if len(kept) < len(side.names)
            for j in np.setdiff1d(np.arange(len(side.names)), kept)
        ]:
            notes["dependent"] = (
                f"Left out, as constant or a combination of earlier columns: {listed(dropped)}."
            )
    return notes


def every(model: "Model", origin: Origin) -> dict[str, str]:
    notes, problem = urgent(model, origin), origin.problem
    if problem.success is not None:
        notes["response"] = f"The model is for the probability of {problem.success!r}."
    if problem.nonresponse is not None:
        notes["nonresponse"] = (
            f"{np.sum(~problem.known):,} of {len(problem.rows):,} responses are missing. The "
            "estimates rely on the response model and its tilt; sensitivity() shows how much."
        )
    if model.singular:
        notes["singular"] = (
            "The random effects' covariance is singular: a variance is zero, or some effects are "
            "perfectly correlated. This is an answer, not a failure: the data support a simpler "
            "random part."
        )
    if model.n_subjects < _FEW_SUBJECTS:
        notes["few_subjects"] = (
            f"There are only {model.n_subjects} subjects. Variances are imprecise and tend to be "
            "too small, and so do the standard errors, the robust ones most of all."
        )
    short = model.n_rows < _SHORT_SERIES * model.n_subjects or not problem.known.all()
    if short and problem.is_binary(model.law) and model.method != "agq" and model.selected_random:
        notes["approximation"] = (
            "With few binary responses a subject, or some of them missing, this approximation "
            'can bias the variances and the estimates. Quadrature (method="agq") is more accurate.'
        )
    if constant := _constant(problem.recipe.fixed, problem.x if origin.selection else None):
        notes["constant"] = f"Constant in the rows used, so without an effect: {listed(constant)}."
    if origin.selection is not None:
        notes |= _of_selection(model, origin)
    if model.converged:
        notes |= _of_assumptions(model, origin)
    return notes


def _of_selection(model: "Model", origin: Origin) -> dict[str, str]:
    notes, problem, chosen = {}, origin.problem, origin.selection
    if twins := _duplicates(problem.recipe.fixed, problem.x):
        pairs = "; ".join(f"{a!r} and {b!r}" for a, b in twins[:5])
        notes["duplicate"] = (
            f"Equal up to their units, so the data cannot choose between them: {pairs}"
            f"{', and more' * (len(twins) > 5)}."
        )
    if chosen.overdispersed:
        notes["overdispersion"] = (
            f"The responses vary more than the {origin.options['family'].name} family allows, so "
            f"the model is {model.family.replace('_', ' ')}."
        )
    if len(rows := problem.rows[chosen.outliers[: len(problem.rows)]] + 1):
        shown = listed(rows).replace("'", "")
        notes["outliers"] = (
            f"The search set aside row{'s' * (len(rows) > 1)} {shown} as far from the rest, and "
            "the estimates include them. Check those responses."
        )
    return notes


def _of_assumptions(model: "Model", origin: Origin) -> dict[str, str]:
    """Overdispersion and subject means, by score tests unless the search has tried both."""
    notes, names = {}, origin.problem.recipe.fixed.names
    if origin.options.get("polish") and origin.options["overdispersion"]:
        differ = [names[j] for j in np.flatnonzero(origin.selection.between)]
    elif origin.problem.nonresponse is not None:  # the score tests need every response
        differ = []
    else:
        checks = run(inference.check, origin.arrays(model.arrays), family=model.law)
        critical = NormalDist().inv_cdf(1 - 0.005 / max(int(np.count_nonzero(checks.between_z)), 1))
        differ = [model.selected_fixed[j] for j in np.flatnonzero(abs(checks.between_z) > critical)]
        excess = checks.dispersion_ratio > 1.2 and checks.dispersion_z > 2
        if model.law.dispersion is None and not origin.problem.is_binary(model.law) and excess:
            counts = 'family="negative_binomial"'
            remedy = counts if model.family == "poisson" else 'method="pql", dispersion="estimate"'
            notes["overdispersion"] = (
                f"The responses vary {checks.dispersion_ratio:.1f} times as much as the "
                f"{model.family} family allows, so the standard errors may be too small. Use the "
                f"robust ones, or {remedy}."
            )
    if differ:
        notes["between"] = (
            f"The effect of {listed(differ)} within a subject differs from that between subjects, "
            "and one coefficient mixes the two. Add each subject's mean of it as a column."
        )
    return notes


def _constant(columns: Design, x: np.ndarray | None) -> list[str]:
    names = [name for name, levels in columns.levels.items() if len(levels) == 1]
    if x is not None and columns.names[0] == "Intercept":
        names += [columns.names[j] for j in np.flatnonzero(np.ptp(x, axis=0) == 0)[1:]]
    return names


def _duplicates(columns: Design, x: np.ndarray) -> list[tuple[str, str]]:
    """Pairs of perfectly correlated columns, found by sorting a fingerprint of each."""
    probes = np.random.default_rng(0).standard_normal((4, len(x)))
    prints = (probes - probes.mean(1, keepdims=True)) @ x
    varying = np.flatnonzero(np.ptp(x, axis=0) > 0)
    prints = prints[:, varying] / np.copysign(np.linalg.norm(prints, axis=0), prints[0])[varying]
    order = np.argsort(prints[1])
    alike = np.flatnonzero(abs(np.diff(prints[:, order])).max(0, initial=0) < 1e-7)
    pairs = sorted(sorted(varying[order[k : k + 2]]) for k in alike)
    names, term = columns.names, columns.term_of
    return [(names[a], names[b]) for a, b in pairs if term[a] != term[b]]


def independent_columns(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The fixed and the random columns that are no combination of earlier ones."""
    counted = np.asarray(problem.data.weight * problem.data.subject_weight[problem.data.subject])
    used = counted[: len(problem.rows)] > 0
    fixed, random = (independent_of_earlier(columns[used]) for columns in (problem.x, problem.z))
    if len(fixed) >= used.sum():
        raise FitError(
            f"{problem.x.shape[1]:,} columns cannot be fitted to {used.sum():,} rows; "
            "use jglmm.select, or name fewer terms"
        )
    if not len(fixed) or not len(random):
        raise FitError("every fixed column, or every random one, is zero")
    return fixed, random


def independent_of_earlier(columns: np.ndarray) -> np.ndarray:
    if np.ptp(columns[:, 0]) == 0 and columns[0, 0]:
        columns[:, 1:] -= columns[0, 1:].copy()
    gram = columns.T @ columns
    kept, total = [], np.diag(gram).copy()
    for j in range(len(gram)):
        if gram[j, j] > 1e-10 * total[j]:
            kept.append(j)
            gram[j:, j:] -= np.outer(gram[j:, j], gram[j, j:] / gram[j, j])
    return np.array(kept, int)
