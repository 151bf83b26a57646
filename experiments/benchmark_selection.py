"""Tuned selection beside the R packages, and the Laplace fit beside glmm and gpboost."""

import importlib.util
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import benchmark_peers as peers
import jax
import numpy as np
from benchmark_tools import (
    CORES,
    SCENARIOS,
    Row,
    duration,
    family_of,
    formula,
    frame,
    in_fresh_process,
    on_a_free_core,
    once,
    terms,
    times,
    typical,
    verdict_on,
)

import jglmm
from jglmm import families, mixed, studies
from jglmm.studies.reports import markdown_table
from jglmm.tables import programs

DATA_SETS = 5
PEER_BUDGET = 3.0  # seconds, after which a peer starts no further data set
# The first peer's time caps the second's, so the one that is usually faster goes first.
GLMMSEL_FIRST = ("binary-small", "binary-square", "binary-short")


def write_files(design, folder, name, count):
    files = [folder / f"{name}-{index}.csv" for index in range(count)]
    for index, file in enumerate(files):
        frame(studies.draw(design, index).data).to_csv(file, index=False)
    return files


def _fastest_peer(name, files, cap):
    """The peer with the least median time on the data sets that both ran, and its runs."""
    best, best_runs = None, {}
    for peer in ("glmmsel", "rpql") if name in GLMMSEL_FIRST else ("rpql", "glmmsel"):
        if best:
            files, cap = files[: max(best_runs) + 1], max(run.seconds for run in best_runs.values())
        runs = peers.run(peer, SCENARIOS[name], files, cap, PEER_BUDGET)
        if runs and (not best or _median(runs) < _median(best_runs)):
            best, best_runs = peer, runs
    return best, best_runs


def _median(runs):
    return statistics.median(run.seconds for run in runs.values())


def _time_selection(design, indices):
    def through_table(table):
        return jglmm.select(formula(design), table, family=family_of(design))

    first, _ = once(partial(through_table, frame(studies.draw(design, DATA_SETS).data)))
    arrays, tables, verdicts = [], [], []
    for index in indices:
        table = frame(studies.draw(design, index).data)
        origin = through_table(table).origin  # this may compile a refit of another size
        tables.append(typical(partial(through_table, table))[0])
        # The array layer gets the table layer's padded arrays, to share its compiled program.
        select = partial(
            programs.run, mixed.select, jax.device_put(origin.inputs), **origin.options
        )
        seconds, selection = typical(select)
        arrays.append(seconds)
        verdicts.append(verdict_on(design, selection))
    return first, statistics.median(arrays), statistics.median(tables), verdicts


def _scenario(name, options):
    design = SCENARIOS[name]
    with on_a_free_core():
        files = in_fresh_process(write_files, design, options.folder, name, DATA_SETS)
        peer, runs = _fastest_peer(name, files, options.cap) if options.cap else (None, {})
        indices = list(runs or range(DATA_SETS))
        first, arrays, tables, verdicts = in_fresh_process(_time_selection, design, indices)
    theirs, ratios = ["-"] * 3, None
    if peer:
        their_verdicts = [run.verdict for run in runs.values()]
        capped = "≥ " * (2 * their_verdicts.count("capped") >= len(runs))
        theirs = [peer, capped + duration(_median(runs)), _exact(their_verdicts)]
        ratios = _median(runs) / arrays, _median(runs) / tables
    ours = [*map(duration, (first, arrays, tables)), _exact(verdicts)]
    line = [name, *theirs, *ours, *(map(times, ratios) if ratios else "--")]
    print(*line, sep="  ", file=sys.stderr)
    return line, ratios


def _exact(verdicts):
    others = sorted(set(verdicts) - {"exact", "inexact"})
    return "; ".join([f"{verdicts.count('exact')} of {len(verdicts)}", *others])


def selection(options):
    with ThreadPoolExecutor(len(CORES)) as pool:
        found = list(pool.map(partial(_scenario, options=options), options.scenarios))
    header = ["Scenario", "Fastest peer", "Its time", "Its exact models", "First jglmm.select"]
    header += ["Arrays", "jglmm.select", "Exact models", "Ratio, arrays", "Ratio, jglmm.select"]
    measured = {line[0]: ratios for line, ratios in found if ratios}
    for layer, (work, mean_target, least_target) in enumerate(
        [("Tuned selection, array layer", 500, 50), ("The same through jglmm.select", 200, 20)]
    ):
        ratios = {name: pair[layer] for name, pair in measured.items()}
        beside = "the fastest tuned peer (speed-up)"
        if not ratios:
            yield Row(work, beside, None, at_least=mean_target)
            continue
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        yield Row(work, beside, mean, f"geometric mean of {len(ratios)}", at_least=mean_target)
        yield Row(work, beside, ratios[worst], f"the least, on {worst}", at_least=least_target)
    yield markdown_table([header, *(line for line, _ in found)], names=2)


def _time_fits(design):
    """Median seconds by fitter, for the true model with standard errors."""
    fixed, random = np.flatnonzero(design.truth.fixed), np.flatnonzero(design.truth.random)
    model, family = f"y ~ {terms(fixed)} + ({terms(random)} | id)", design.family
    spent = {}
    for index in range(DATA_SETS):
        data = studies.draw(design, index).data
        table = frame(data)[["id", "y", *(f"x{j}" for j in fixed[1:])]]
        data = data._replace(x=data.x[:, fixed], z=data.z[:, random])
        fitters = {
            "arrays": partial(mixed.fit, data, families.get(family)),
            "table": partial(jglmm.fit, model, table, family=family, method="laplace"),
            "glmm": partial(_glmm, table, model, family),
            "gpboost": partial(_gpboost, *map(np.asarray, data[:4])),
        }
        for name, fitter in fitters.items():
            if name in ("arrays", "table") or importlib.util.find_spec(name):
                result = fitter()
                spent.setdefault(name, []).append(typical(fitter, 0.1)[0])
                if name == "arrays":
                    loglik = float(result.loglik)
                elif name == "glmm" and loglik < result.loglik - 1e-2:
                    raise RuntimeError(f"glmm found {result.loglik}, above our {loglik}")
    return {name: statistics.median(seconds) for name, seconds in spent.items()}


def _glmm(table, model, family):
    import glmm

    return glmm.fit(table, model, family)


def _gpboost(y, x, z, subject):
    """gpboost's random effects are uncorrelated, which is an easier problem."""
    import gpboost

    model = gpboost.GPModel(
        likelihood="bernoulli_logit",
        group_data=subject,
        group_rand_coef_data=z[:, 1:],
        ind_effect_group_rand_coef=[1] * (z.shape[1] - 1),
    )
    model.fit(y=y, X=x)
    return model.get_coef(std_err=True)


def fit(options):
    with on_a_free_core():
        seconds = in_fresh_process(_time_fits, SCENARIOS["binary-mid"])
    for layer, work, target in [("table", "through jglmm.fit", 2), ("arrays", "array layer", 5)]:
        for peer in ("glmm", "gpboost"):
            row = Row(f"Laplace fit, {work}", f"{peer} (speed-up)", None, at_least=target)
            if peer in seconds:
                detail = f"{duration(seconds[layer])} against {duration(seconds[peer])}"
                row = row._replace(ratio=seconds[peer] / seconds[layer], detail=detail)
            yield row
