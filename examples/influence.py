"""Every subject's influence on beta from one derivative: python -m examples.influence"""

import jax
import numpy as np

from examples.simulated import counts
from jglmm import families, mixed


def main():
    data = counts(0, columns=4)

    @jax.jit
    def beta(subject_weight):
        return mixed.fit(data._replace(subject_weight=subject_weight), families.poisson()).beta

    everyone = np.ones(len(data.subject_weight))
    influence = jax.jit(jax.jacrev(beta))(everyone).T
    left_out = beta(everyone) - np.array([beta(weight) for weight in 1 - np.diag(everyone)])
    correlation = np.corrcoef(influence.ravel(), left_out.ravel())[0, 1]
    print(f"correlation with leaving each subject out: {correlation:.3f}")
    return influence, left_out


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
