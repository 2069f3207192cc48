"""The posterior that conjugate gradients give: a kernel expansion over the training rows."""

from typing import Any

from bayesgp.linalg import Conditional
from bayesgp.linalg.algebra import batches
from bayesgp.linalg.functional import Functional, Unexplained
from bayesgp.linalg.sites import each_output
from bayesgp.posterior.mixture import LatentPosterior, Predictor
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Theta, namespace


class Expansion(LatentPosterior):
    """f has mean k(x, X) α and, for one output, covariance k(x, x') - k(x, X) SSᵀ k(X, x').

    That is the exact covariance given Sᵀy in place of y, so it is never too small. Wenger et al. (2022).
    """

    alpha: Array  # (n, C)
    directions: Array | None  # S, (n, r); None for a plug-in

    def predictor(self, program: Program, theta: Theta) -> Predictor:
        gp, (n, C) = program.gp(theta), program.shape

        def predict(functional: Functional) -> Conditional:
            mean: Any = 0.0
            explained: Any = 0.0
            for rows in batches(n):
                each = [functional.of_kernel(k).cross(kernel, gp.X[rows]) for k, kernel in enumerate(gp.kernels)]
                parts = [cross @ alpha for cross, alpha in zip(each_output(each, C), self.alpha[rows].T)]
                mean += namespace(*parts).stack(parts, axis=1)
                explained += 0.0 if self.directions is None else each[0] @ self.directions[rows]
            if self.directions is None:
                return Conditional(mean)
            return Conditional(mean, None, (Unexplained(gp.kernels[0], functional, explained),))

        return predict
