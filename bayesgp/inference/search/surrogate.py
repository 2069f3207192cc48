"""A cheap stand-in for the evidence, which ranks length-scales and periods: regression on Gaussian pseudo-data.

For each candidate the amplitudes and the noise are refitted, by the updates of Wood & Fasiolo (2017).
"""

from typing import NamedTuple

import numpy as np

from bayesgp.inference.search.coordinates import Coordinate
from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.linalg import algebra
from bayesgp.program.censored import known_values

UPDATES = 5  # of the variances; the ranking settles sooner than they do
PRIOR_COUNT = 0.5  # degrees of freedom that pull each variance to its prior's centre


class Surrogate(NamedTuple):
    """Pseudo-observations of the outputs of one kernel."""

    objective: Objective
    kernel: int
    values: np.ndarray  # (n, outputs)
    variances: np.ndarray  # at the prior's centre, (n,)
    rows: np.ndarray  # on which candidates are scored

    @classmethod
    def of(cls, objective: Objective, kernel: int, rows: np.ndarray, best: Evaluation) -> "Surrogate | None":
        """From y itself if it has a location, and else from the sites under a prior that takes no side on the shape."""
        program, centre = objective.program, np.zeros(objective.program.size)
        if program.likelihood.location:
            loc, scale, weight = program.rows(centre).noise(np.zeros(program.shape))
            residual = np.asarray(known_values(program) - loc)
            variances = np.maximum(scale**2 / np.maximum(weight, 1e-6), 1e-8 * np.var(residual) + 1e-300)
            return None if kernel else cls(objective, 0, residual[:, None], variances, rows)
        for coordinate in objective.roles[0]:
            if coordinate.role in ("lengthscale", "width"):
                centre = coordinate.set(centre, -np.inf)
        white = objective.at(centre, with_gradient=False)
        point, outputs = white if white.converged else best, slice(None) if len(program.approx) == 1 else [kernel]
        precision = np.abs(np.diagonal(point.sites.precision, axis1=1, axis2=2)[:, outputs]).mean(axis=1)
        precision = np.maximum(precision, 0.05 * np.median(precision) + 1e-12)
        values = point.mean[:, outputs] + point.sites.slope(point.mean)[:, outputs] / precision[:, None]
        return cls(objective, kernel, values, 1 / precision, rows)

    @property
    def coordinates(self) -> list[Coordinate]:
        return [each for each in self.objective.roles[0] if each.kernel == self.kernel]

    def refitted(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The log evidence with the amplitudes and the noise refitted from their priors' centres, and θ with them."""
        program = self.objective.program
        scales = {each.term: each for each in reversed(self.coordinates) if each.role in ("amplitude", "noise")}
        theta = np.array(theta)
        theta[[each.place for each in scales.values()]] = 0.0
        prior = program.gp(theta)
        terms = [summand.matrix(prior.X[self.rows]) for summand in prior.kernels[self.kernel].terms]
        matrices = np.array([*terms, np.diag(self.variances[self.rows])])
        free = np.isin(np.arange(len(matrices)), list(scales))
        free[-1] = -1 in scales or not program.likelihood.conjugate
        log_density, factors = _fit_variances(matrices, self.values[self.rows], free)
        for term, coordinate in scales.items():
            theta = coordinate.set(theta, coordinate.log_value(theta) + 0.5 * np.log(factors[term]))
        return log_density, theta


def _fit_variances(matrices: np.ndarray, values: np.ndarray, free: np.ndarray) -> tuple[float, np.ndarray]:
    """The best log N(values; 0, Σ_t w_t matrices_t) that a few updates of the `free` w reach, and those w."""
    (m, outputs), flat = values.shape, matrices.reshape(len(matrices), -1)
    factors, best = np.ones(len(flat)), (-np.inf, np.ones(len(flat)))
    for _ in range(UPDATES):
        root = algebra.cholesky((factors @ flat).reshape(m, m))
        if not np.isfinite(root[-1, -1]):
            break
        white = algebra.forward(root, values)
        alpha, log_density = algebra.backward(root, white), -0.5 * np.sum(white**2) - outputs * algebra.log_det(root)
        best = max(best, (float(log_density), factors), key=lambda pair: pair[0])
        explained, expected = flat @ (alpha @ alpha.T).ravel(), outputs * flat @ algebra.folded_inverse(root).ravel()
        ratios = (factors * np.abs(explained) + PRIOR_COUNT / factors) / (factors * np.abs(expected) + PRIOR_COUNT)
        factors = np.where(free, factors * ratios, 1.0)
    return best
