"""The relevance vector machine: t = Σ w_j φ_j(x), with w_j ~ N(0, 1/α_j) and each α_j by type-II ML. Tipping (2001)."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesgp import kernels, models
from bayesgp.inference import warn
from bayesgp.kernels.stationary import Stationary
from bayesgp.linalg import Conditional, Functional
from bayesgp.machines.base import Machine, bound, outcome_of, tuned, usual_model
from bayesgp.machines.sequential import Classification, NormalRegression, select
from bayesgp.posterior import LatentPosterior
from bayesgp.posterior.mixture import Predictor
from bayesgp.prediction.state import FitState
from bayesgp.prediction.summary import LEVEL
from bayesgp.program import Program
from bayesgp.program.limits import require_memory
from bayesgp.utilities.arrays import Array, namespace
from bayesgp.utilities.errors import Doubt, InputError, UnsupportedError
from bayesgp.utilities.parallel import one_blas_thread
from bayesgp.utilities.runtime import float64, padded_size

DEFAULT_KERNEL = kernels.RBF()


class RelevanceWeights(LatentPosterior):
    """A Gaussian over the weights of k basis functions: kernel columns at `centres`, or else columns of X."""

    separates_terms = False

    centres: Array | None  # (k, d)
    columns: Array  # (k,)
    origin: Array  # subtracted from each function, (k,)
    is_bias: Array  # whether the function is the constant 1, (k,)
    outputs: Array  # one-hot, and 0 for padding, (k, C)
    weights: Array  # their mean, (k,)
    root: Array  # of the covariance, (k, k)

    def predictor(self, program: Program, theta: Array) -> Predictor:
        def basis(X: Array) -> Array:
            raw = X[:, self.columns] if self.centres is None else _kernel(program, theta).cross(X, self.centres)
            return namespace(raw).where(self.is_bias, 1.0, raw - self.origin)

        def predict(functional: Functional) -> Conditional:
            design = functional.apply(basis, 0)[:, None] * self.outputs.T
            return Conditional(design @ self.weights, design @ self.root)

        return predict


def _kernel(program: Program, theta: Array) -> kernels.Kernel:
    """The user's kernel, without the constant that stands for the mean: the bias does that here."""
    return program.gp(theta).kernels[0].left  # type: ignore[attr-defined]


def _kernel_columns(program: Program, theta: Array) -> Array:
    X = program.gp(theta).X
    return _kernel(program, theta).cross(X, X)


@dataclass(frozen=True, eq=False, repr=False)
class RelevanceFit(Machine):
    """`relevance_vectors` holds the positions of the rows that are kept, or without a kernel of the columns."""

    relevance_vectors: np.ndarray
    _weights: pd.DataFrame

    def summary(self, level: float = LEVEL) -> pd.DataFrame:
        """One row for each weight that is kept: its posterior mean and sd, and the sd 1/√α of its prior.

        The table has no interval, so `level` changes nothing.
        """
        return self._weights.copy()

    def _printed_summary(self) -> pd.DataFrame:
        return self.summary()


@float64
def rvm(
    X: Any,
    y: Any,
    kernel: kernels.Kernel | None = DEFAULT_KERNEL,
    *,
    model: Callable[..., Any] | None = None,
    noise: float | None = None,
    seed: int = 0,
) -> RelevanceFit:
    """A sparse Bayesian linear model over kernel columns or features, with a bias.

    The predictive variance is that of the weights alone, so it does not grow away from the data as a GP's does.

    t = Σ w_j φ_j(x), with w_j ~ N(0, 1/α_j) and each α_j by type-II ML. Tipping (2001).

    Args:
        X, y, seed: as for `bayesgp.fit`.
        kernel: gives one basis function k(x, x_j) for each training row. Free hyperparameters are taken from the full
            GP. None makes each column of X a basis function, and so selects features.
        model: `models.gaussian`, `logistic` or `softmax`. Left out, it is guessed from y.
        noise: the scale of normal noise. Left out, it is learnt.

    Returns:
        A `Fit` whose `relevance_vectors` are the positions of the rows, or columns, that it keeps. Its `summary` lists
        their weights.

    Raises:
        InputError: the data are wrong, or `noise` is not a number.
        UnsupportedError: the model is none of the three.

    Example:
        >>> from bayesgp import machines
        >>> X, y = [[0, 1], [1, 0], [2, 0], [3, 1], [4, 1], [5, 0]], [0.0, 2.1, 3.9, 6.0, 8.1, 9.9]
        >>> machines.rvm(X, y, kernel=None, noise=0.5).relevance_vectors.tolist()
        [0]
    """
    model = model or usual_model(y)
    if model not in (models.gaussian, models.logistic, models.softmax):
        raise UnsupportedError("rvm serves models.gaussian, models.logistic and models.softmax.")
    if noise is not None and not isinstance(noise, Real):
        raise InputError(f"The noise of rvm must be a number or None, and is {noise!r}.")
    if isinstance(kernel, Stationary):  # the precisions make up for any amplitude
        unit = kernel.changed(amplitude=1.0)
        kernel = kernel if unit.is_free else unit
    prior = kernels.Linear(1.0) if kernel is None else kernel
    program, inputs, target = bound(model, X, y, seed, kernel=prior, noise=noise)
    (n, C), rows, layout = program.shape, np.reshape(program.X, (program.shape[0], -1)), program.layout
    doubts: list[Doubt] = []
    theta = np.zeros(program.size)
    if kernel is not None:
        require_memory(32 * n**2, n, "Use machines.sparse_greedy, or approx=bg.Nystrom(500) in bayesgp.fit.")
    with one_blas_thread():
        if layout.slices.keys() - {"noise"}:
            theta, doubts = tuned(program, np.random.default_rng(seed))
        raw = rows if kernel is None else _kernel_columns(program, theta)
        centre = raw[0] + np.mean(raw - raw[0], axis=0)
        # The columns of a wide kernel are nearly the bias, so that none gains alone until it is centred.
        origin = np.r_[centre * (kernel is None or np.all(np.std(raw, axis=0) < 0.25 * np.abs(centre))), 0.0]
        basis = np.c_[raw, np.ones(n)] - origin
        usable = np.sort(np.unique(basis, axis=1, return_index=True)[1])  # repeats would share one weight
        usable = usable[np.any(basis[:, usable], axis=0)]
        length = np.linalg.norm(basis[:, usable], axis=0)
        found = select(_likelihood(program, basis[:, usable] / length, noise))

    facts = {}
    if isinstance(found.noise, NormalRegression):
        facts["noise"] = float(np.sqrt(found.noise.variance))
        if noise is None:
            where, theta = layout.slices["noise"], theta.copy()
            theta[where] = (np.log(facts["noise"]) - program.centre[where]) / program.scale[where]
            if len(found.active) > 0.75 * n:
                message = f"rvm keeps {len(found.active)} weights for {n} rows, and may fit the noise. Give noise=."
                doubts.append(Doubt("overfitting", message, weights=len(found.active)))
    if not found.converged:
        doubts.append(Doubt("search_not_converged", "rvm did not converge. Try another length-scale, or give noise=."))

    which, outputs = np.divmod(found.active, C)
    kept, length, last = usable[which], length[which], raw.shape[1] - 1
    mean, root = found.posterior.mean / length, found.posterior.root / length[:, None]
    spare = padded_size(len(kept)) - len(kept)
    columns = np.pad(np.minimum(kept, last), (0, spare))
    component = RelevanceWeights(
        None if kernel is None else rows[columns],
        columns,
        origin[columns],
        np.pad(kept > last, (0, spare)),
        np.pad(np.eye(C)[outputs], ((0, spare), (0, 0))),
        np.pad(mean, (0, spare)),
        np.pad(root, (0, spare)),
    )
    names = ["bias" if j > last else inputs.names[j] if kernel is None else f"row {j}" for j in kept]
    names = [f"{name}[{target.labels[c]}]" if C > 1 else name for name, c in zip(names, outputs)]
    table = {"mean": mean, "sd": np.linalg.norm(root, axis=1), "prior_sd": found.precision**-0.5 / length}
    warn(doubts)
    outcome, vectors = outcome_of(program, theta, component, doubts, **facts), np.unique(kept[kept <= last])
    return RelevanceFit("RVM", {}, seed, FitState(outcome, inputs, target), vectors, pd.DataFrame(table, index=names))


def _likelihood(program: Program, basis: np.ndarray, noise: float | None) -> NormalRegression | Classification:
    if program.likelihood.conjugate:
        return NormalRegression(basis, np.asarray(program.y - program.defaults["y"][0]), noise)
    C = program.shape[1]
    return Classification(basis, np.eye(C)[program.y] if C > 1 else np.array(program.y[:, None], float))
