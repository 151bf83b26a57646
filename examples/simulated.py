"""The counts that the examples share."""

import numpy as np

from jglmm import mixed


def counts(seed, subjects=50, visits=6, columns=12, curve=lambda x: 0.4 * x):
    """A random intercept, `curve` of the first covariate, and two more true covariates."""
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(subjects), visits)
    x = np.column_stack([np.ones(len(subject)), rng.standard_normal((len(subject), columns - 1))])
    eta = 0.5 + curve(x[:, 1]) + x[:, 2:4] @ [-0.3, 0.2] + rng.normal(0, 0.5, subjects)[subject]
    return mixed.make_data(rng.poisson(np.exp(eta)), x, x[:, :1], subject)
