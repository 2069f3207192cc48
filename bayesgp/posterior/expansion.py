"""The posterior that conjugate gradients give: a kernel expansion over the training rows."""

import jax.numpy as jnp

from bayesgp.covariance import Conditional
from bayesgp.covariance.algebra import sum_over_rows
from bayesgp.covariance.functional import Functional, Unexplained
from bayesgp.covariance.sites import each_output
from bayesgp.posterior.mixture import LatentPosterior, Predictor
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Theta


class Expansion(LatentPosterior):
    """f has mean k(x, X) α and, for one output, covariance k(x, x') - k(x, X) SSᵀ k(X, x').

    That is the exact covariance given Sᵀy in place of y, so it is never too small. Wenger et al. (2022).
    """

    alpha: Array  # (n, C)
    directions: Array | None  # S, (n, r); None for a plug-in

    def predictor(self, program: Program, theta: Theta) -> Predictor:
        gp, (n, C) = program.gp(theta), program.shape

        def predict(functional: Functional) -> Conditional:
            def batch(rows: Array, real: Array) -> tuple[Array, Array | None]:
                each = [functional.of_kernel(k).cross(kernel, gp.X[rows]) * real for k, kernel in enumerate(gp.kernels)]
                mean = jnp.stack(
                    [cross @ part for cross, part in zip(each_output(each, C), self.alpha[rows].T)], axis=1
                )
                return mean, None if self.directions is None else each[0] @ self.directions[rows]

            mean, explained = sum_over_rows(batch, n, 2048)
            if explained is None:
                return Conditional(mean)
            return Conditional(mean, None, (Unexplained(gp.kernels[0], functional, explained),))

        return predict
