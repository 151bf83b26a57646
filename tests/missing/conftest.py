import numpy as np
import pytest
from scipy.special import expit

from jglmm import missing
from tests.el.conftest import quick_compiling  # noqa: F401


@pytest.fixture(scope="session")
def simulate():
    def draw(seed=0, n=400, law="normal", tilt=0.5):
        """Data whose respondents follow `law`, with every y filled in, seen or not."""
        rng = np.random.default_rng(seed)
        x = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
        eta = x @ [0.5, 0.5, 0.3]
        responded = rng.random(n) < expit(0.7 + 0.5 * x[:, 1])
        shift = tilt * ~responded
        y = {
            "normal": lambda: eta - shift + rng.normal(size=n),
            "binomial": lambda: 1.0 * (rng.random(n) < expit(eta - shift)),
            "poisson": lambda: 1.0 * rng.poisson(np.exp(eta - shift)),
            "gamma": lambda: rng.gamma(3.0, size=n) / (3.0 * np.exp(-eta) + shift),
        }[law]()
        return missing.Data(y, x, responded, ~responded & (rng.random(n) < 0.3), np.ones(n))

    return draw
