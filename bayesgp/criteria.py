"""Criteria for tuning a kernel other than the evidence. Schölkopf & Smola (2002), section 16.5."""

from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, rel_entr

from bayesgp.fits import Fit
from bayesgp.kernels import Kernel
from bayesgp.linalg import Sites
from bayesgp.posterior import Conjugate, LatentPosterior, SiteGaussian
from bayesgp.posterior.components import runner
from bayesgp.program import Program
from bayesgp.tables.encoding import Inputs, Target, check_lengths
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError, UnsupportedError

__all__ = ["alignment", "margin", "pac_bayes"]


def alignment(kernel: Kernel, X: Any, y: Any) -> float:
    """Kernel-target alignment yᵀKy / (‖y‖² ‖K‖). Cristianini et al. (2001).

    Args:
        kernel: one whose hyperparameters are numbers.
        X: the inputs, as for `bayesgp.fit`.
        y: n values. Two labels count as ±1, and other numbers are centred.

    Returns:
        A number between 0 and 1. Larger is better.

    Raises:
        InputError: the data are wrong, or the kernel has a free hyperparameter or is 0 on these rows.

    Example:
        >>> from bayesgp import criteria, kernels
        >>> round(criteria.alignment(kernels.Linear(1.0), [-1, -1, 1, 1], ["a", "a", "b", "b"]), 2)
        1.0
    """
    if not isinstance(kernel, Kernel):
        raise InputError(f"kernel must come from bayesgp.kernels, and is a {type(kernel).__name__}.")
    encoded = Inputs.learn(X).encode(X)
    values = Target.learn(y, "signs" if len(set(np.ravel(y).tolist())) <= 2 else "real").encode(y)
    check_lengths(encoded, values)
    values = values if len(set(values)) == 2 else values - values.mean()
    K = kernel(encoded)
    if not K.any():
        raise InputError("The kernel is 0 on these rows, so it has no alignment.")
    return float(values @ K @ values / (values @ values * np.linalg.norm(K)))


def margin(fit: Fit) -> float:
    """αᵀKα, where the fitted t is mean + Kα.

    Args:
        fit: one with a single Gaussian over t, such as by `Laplace()` or `EP()`.

    Returns:
        A number. Smaller is better: the geometric margin is 1 / √(αᵀKα).

    Raises:
        InputError: `fit` is not a fit.
        UnsupportedError: it is sampled or integrated, has no noise, or uses `Vecchia`.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> round(bg.criteria.margin(bg.fit(model, x, labels, bg.Laplace())), 1)
        1.4
    """
    return float(_gaussian(fit, "margin")[0])


def pac_bayes(fit: Fit, delta: float = 0.05) -> float:
    """A bound on the error rate of the classifier that draws t from the fit's Gaussian q and takes its sign.

    With probability 1 - delta, kl(training error ‖ error) ≤ (KL(q ‖ prior) + log((n + 1) / delta)) / n. Seeger (2002).
    This holds for a prior chosen before the labels were seen. For the best of m kernels, divide delta by m.

    Args:
        fit: of two classes, and as for `margin`.
        delta: the probability with which the bound may fail.

    Returns:
        The bound, at most 1.

    Raises:
        InputError: `fit` is not a fit, or `delta` is not strictly between 0 and 1.
        UnsupportedError: the fit is not of two classes, or has no single Gaussian over t.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> round(bg.criteria.pac_bayes(bg.fit(model, x, labels, bg.Laplace())), 1)  # six rows prove little
        0.8
    """
    if not 0 < delta < 1:
        raise InputError(f"delta must lie between 0 and 1, and is {delta}.")
    _, divergence, mean, variance = _gaussian(fit, "pac_bayes")
    if fit.state.target.kind not in ("binary", "signs") or mean.shape[1] > 1:
        raise UnsupportedError("pac_bayes bounds an error rate between two classes. Use a model such as models.probit.")
    n, signs = len(mean), np.where(fit.state.program.y > 0, 1.0, -1.0)
    training = np.mean(ndtr(-signs * mean[:, 0] / np.sqrt(variance + 1e-300)))
    room = (divergence + np.log((n + 1) / delta)) / n

    def excess(error: float) -> float:
        return rel_entr(training, error) + rel_entr(1 - training, 1 - error) - room

    return float(brentq(excess, training, 1 - 1e-12)) if training < 1 - 1e-12 and excess(1 - 1e-12) > 0 else 1.0


def _gaussian(fit: Fit, name: str) -> tuple[Array, ...]:
    if not isinstance(fit, Fit):
        raise InputError(f"{name} takes the result of bayesgp.fit, and this is a {type(fit).__name__}.")
    mixture, program = fit.state.mixture, fit.state.program
    regular = program.representation.accepts_sites and not program.likelihood.noise_free
    if len(mixture) > 1 or not isinstance(mixture.latent, Conjugate | SiteGaussian) or not regular:
        raise UnsupportedError(
            f"{name} needs one Gaussian over t: use MAP, Laplace, EP, Variational or Exact with hyper='map' or 'ml', "
            "positive noise, and a prior other than Vecchia."
        )
    return runner(program, (), 1)(_summarise, program, *mixture.take(0))


def _summarise(program: Program, theta: Array, component: LatentPosterior) -> tuple[Array, ...]:
    """αᵀKα, KL(q ‖ prior), and the mean and variance of t at the training rows."""
    if not isinstance(component, SiteGaussian):
        residual, variance = program.exact_sites(theta)
        component = SiteGaussian(Sites(1 / variance[:, None, None], (residual / variance)[:, None]))
    posterior = component.condition(program, theta)
    mode, marginals = posterior.mode, posterior.marginals()
    divergence = mode.penalty - 0.5 * (component.sites.precision * marginals).sum() + posterior.half_log_det
    return 2 * mode.penalty, divergence, program.gp(theta).loc + mode.f, marginals[:, 0, 0]
