"""What went wrong, or what a reader must know, in plain words."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jglmm import missing
from jglmm.missing.response import WEAK
from jglmm.numerics.status import Status
from jglmm.tables.diagnostics import independent_of_earlier
from jglmm.tables.errors import listed
from jglmm.tables.estimate.calls import Job
from jglmm.tables.text import Factor

if TYPE_CHECKING:
    from jglmm.tables.estimate.result import Estimate

FEW_FOLLOW_UPS = 20
FEW_DRAWS = 100
FEW_STAND_INS = 30


def failure(job: Job, fit: missing.Estimate) -> str:
    """The cause of a bad status, and its remedy."""
    table, status = job.table, Status(int(fit.status))
    data, d = table.data, len(table.responses)
    followed = table.count(data.followed_up)
    if status == Status.COLLINEAR:
        counted = (data.responded & (data.weight > 0))[: len(table.frame)]
        for name, column in table.frame.columns.items():
            if isinstance(column, Factor) and any(x.startswith(f"{name}[") for x in table.x_names):
                present = column._replace(codes=column.codes[counted]).used().levels
                if absent := [level for level in column.used().levels if level not in present]:
                    return (
                        f"no respondent has the level {listed(absent)} of {name!r}, so nothing "
                        "predicts its responses; correct it, or merge it with another level"
                    )
        columns = data.x if data.instruments is None else np.hstack([data.x, data.instruments])
        kept = independent_of_earlier(np.asarray(columns)[data.responded & (data.weight > 0)])
        if dependent := np.delete(table.x_names + table.instrument_names, kept).tolist():
            return (
                f"among the respondents, {listed(dependent)} is constant or a combination of the "
                "other columns; leave it out"
            )
    if status == Status.NOT_IDENTIFIED and 0 < followed <= d:
        return f"the tilt needs at least {d + 1} followed-up rows, but there are {followed:g}"
    reasons = {
        Status.WEAK_INSTRUMENT: (
            f"the instrument {listed(table.instrument_names)} is weak (F = {fit.instrument_f:.1f}, "
            f"below {WEAK:g}), so the tilt is all but unidentified; find a stronger one, follow up "
            "some nonrespondents, or fix the tilt and run a sensitivity analysis"
        ),
        Status.INFINITE_NORMALISER: (
            f"at the tilt {np.round(fit.tilt, 4)} the respondents' law has an infinite normaliser, "
            'so the nonrespondents have none; choose a lighter tail, such as law="residual"'
        ),
        Status.SEPARATION: (
            "the estimate is infinite: some covariate separates the responses, or each follow-up "
            "is at an end of its range; leave that term out, or use the augmented form"
        ),
        Status.COLLINEAR: (
            "the estimating equations are linearly dependent, or fit exactly; remove a redundant "
            "moment or term, and centre any covariate that is far from zero"
        ),
        Status.NOT_IDENTIFIED: (
            "the estimating equations do not determine every parameter; a function must be smooth "
            "in theta and depend on all of it"
        ),
        Status.INFEASIBLE: (
            "no weighting of the rows satisfies the equations: a moment is false, or the "
            "nonrespondents' covariates lie beyond the respondents' (form=\"source\" extrapolates)"
        ),
    }
    return reasons.get(
        status,
        f"the search did not converge ({status.name}); check that the law suits the response, that "
        "the covariates do not fit it exactly, and the size of any given tilt or start",
    )


def cautions(result: "Estimate") -> list[str]:
    """What is warned of, and repeated in the summary."""
    found = []
    if 0 < result.n_followed_up < FEW_FOLLOW_UPS:
        found.append(
            f"Only {result.n_followed_up:g} nonrespondents were followed up, so the intervals may "
            "cover less often than they claim; follow up more."
        )
    if np.isinf(result.tilt_se).any():
        found.append(
            "Every followed-up response is at an end of its range, so the tilt is infinite and the "
            "intervals are too short; follow up more, or run a sensitivity analysis."
        )
    if result.effective_size < FEW_DRAWS:
        found.append(
            f"The importance weights have an effective size of {result.effective_size:.0f}, below "
            f"{FEW_DRAWS}, so the imputations are not tilted enough; use more draws."
        )
    if (stand_ins := float(result.fits[0].stand_ins)) < FEW_STAND_INS:
        found.append(
            f"At this tilt, in effect only {stand_ins:.0f} respondents stand for all the "
            "nonrespondents, so the intervals may be too short."
        )
    if result.p_value < 0.01:
        found.append(
            f"The data contradict the moment conditions (p = {result.p_value:.1g}), so the "
            "estimate may be biased; remove the doubtful ones."
        )
    return found


def of_grid(job: Job, grid: np.ndarray, failed: np.ndarray, fits: list[Any]) -> list[str]:
    """The cautions of a sensitivity analysis."""
    found = []
    if failed.any():
        first = int(np.argmax(failed))
        fit = max(fits, key=lambda part: part.status[first])
        reason = failure(job, fit._make(field[first] for field in fit))
        found.append(f"{failed.sum()} of the tilts have no estimate. At {grid[first]}, {reason}.")
    sizes = fits[0].stand_ins < FEW_STAND_INS, fits[0].effective_size < FEW_DRAWS
    if (thin := np.any(sizes, axis=0)[: len(grid)] & ~failed).any():
        found.append(
            f"At the tilts {', '.join(f'{t:.3g}' for t in grid[thin].ravel())} a few respondents "
            "or draws carry most of the weight, so those intervals may be too short."
        )
    return found


def assumption(result: "Estimate") -> str:
    """What the estimate rests on."""
    job = result.job
    if job.choices.form is None:
        return "No response is missing, so this is the ordinary empirical likelihood estimate."
    if job.choices.form == "augmented":
        return "This holds if those followed up are a random sample of the nonrespondents."
    if job.tilt is not None:
        return "This holds only at the given tilt, which the data cannot check; vary it."
    if job.table.data.followed_up is None:
        return (
            "This holds if the respondents' model is right, and the instrument has no effect of "
            "its own on responding."
        )
    return "This holds if the respondents' model is right, and the follow-up is a random sample."
