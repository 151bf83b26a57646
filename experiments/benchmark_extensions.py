"""What a gradient adds to a fit, and what missing responses add to a selection."""

import statistics
from functools import partial

import jax
from benchmark_tools import (
    CONFIGS,
    SCENARIOS,
    Row,
    duration,
    formula,
    frame,
    in_fresh_process,
    on_a_free_core,
    typical,
)

import jglmm
from jglmm import families, mixed, studies

DATA_SETS = 5
INPUTS = ("x", "z", "weight", "subject_weight", "offset")


def _median(function, data_sets):
    jax.block_until_ready(function(data_sets[0]))
    return statistics.median(typical(partial(function, data), 0.1)[0] for data in data_sets)


def _gradient_costs(design):
    family = families.get(design.family)
    samples = [studies.draw(design, index) for index in range(DATA_SETS)]
    true = [
        s.data._replace(x=s.data.x[:, s.true_fixed], z=s.data.z[:, s.true_random]) for s in samples
    ]

    def pulled_back(estimator, data):
        inputs = {name: getattr(data, name) for name in INPUTS}
        return jax.vjp(lambda inputs: estimator(data._replace(**inputs)).beta[1], inputs)[1]

    def kept(iterations):
        """The bytes that the forward pass hands to the backward pass."""
        options = {"fixed_level": 2.5, "random_level": 1.2, "max_iterations": iterations}
        estimator = partial(mixed.penalised, family=family, **options)
        shapes = jax.eval_shape(partial(pulled_back, estimator), samples[0].data)
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))

    fit = partial(mixed.fit, family=family)
    slope = jax.jit(lambda data: pulled_back(fit, data)(1.0))
    return _median(slope, true), _median(fit, true), kept(2000), kept(20)


def gradient(options):
    with on_a_free_core():
        slope, fit, long, short = in_fresh_process(_gradient_costs, SCENARIOS["binary-mid"])
    work = "A Laplace fit and its gradient in covariates, weights and offsets"
    detail = f"{duration(slope)} against {duration(fit)}"
    yield Row(work, "the fit alone (time)", slope / fit, detail, at_most=3)
    work = "A penalised fit's gradient, 2,000 iterations allowed"
    detail = f"{long / 1e6:.2f} against {short / 1e6:.2f} MB"
    yield Row(work, "20 allowed (memory kept for the way back)", long / short, detail, at_most=1)


def _selection_costs(design):
    samples = [studies.draw(design, index) for index in range(DATA_SETS)]
    select = partial(mixed.select, family=families.get(design.family))
    corrected = _median(lambda sample: select(sample.data, missing=sample.missing), samples)
    plain = _median(lambda sample: select(sample.data), samples)

    tables = [frame(sample.data) for sample in samples]
    hidden = [
        table.assign(y=table.y.where(s.seen | s.follow_up), called=s.follow_up)
        for table, s in zip(tables, jax.device_get(samples), strict=True)
    ]
    select = partial(jglmm.select, formula(design), family=design.family)
    missing = jglmm.Nonignorable("~ x3", follow_up="called")
    through_table = _median(partial(select, missing=missing), hidden), _median(select, tables)
    return {"array layer": (corrected, plain), "jglmm.select": through_table}


def nonresponse(options):
    for name, design in studies.load(CONFIGS / "combined.toml").designs.items():
        with on_a_free_core():
            costs = in_fresh_process(_selection_costs, design)
        for layer, (corrected, plain) in costs.items():
            work = f"Selection with missing responses, {name}, {layer}"
            detail = f"{duration(corrected)} against {duration(plain)}"
            yield Row(work, "none missing (time)", corrected / plain, detail, at_most=5)
