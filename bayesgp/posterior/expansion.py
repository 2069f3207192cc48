"""The posterior that conjugate gradients give: a kernel expansion over the training rows."""

import jax.numpy as jnp

from bayesgp.covariance import Conditional
from bayesgp.covariance.algebra import sum_over_rows
from bayesgp.covariance.base import Residual
from bayesgp.covariance.sites import each_output
from bayesgp.posterior.forms import Form, Predictor
from bayesgp.program import Program
from bayesgp.runtime import Array


class Expansion(Form):
    """f has mean k(x, X) α and, for one output, covariance k(x, x') - k(x, X) SSᵀ k(X, x').

    That is the exact covariance given Sᵀy in place of y, so it is never too small. Wenger et al. (2022).
    """

    alpha: Array  # (n, C)
    directions: Array | None  # S, (n, r); None for a plug-in

    def predictor(self, program: Program, theta: Array) -> Predictor:
        gp, (n, C) = program.read(theta).gp, program.shape

        def predict(X: Array) -> Conditional:
            def batch(rows: Array, real: Array) -> tuple[Array, Array | None]:
                crosses = each_output([kernel.cross(X, gp.X[rows]) * real for kernel in gp.kernels], C)
                mean = jnp.stack([cross @ part for cross, part in zip(crosses, self.alpha[rows].T)], axis=1)
                return mean, None if self.directions is None else crosses[0] @ self.directions[rows]

            mean, explained = sum_over_rows(batch, n, 2048)
            return Conditional(mean, None, () if explained is None else (Residual(gp.kernels[0], X, explained),))

        return predict
