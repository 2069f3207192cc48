"""A model's evidence in milliseconds: Laplace's approximation on fixed bases, with hyperparameters on grids."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bayesgp.reporting.selection import bases
from bayesgp.reporting.selection.families import Family
from bayesgp.reporting.selection.linear import Block, LinearGaussian
from bayesgp.reporting.selection.terms import CandidateTerm

SETTLED = 0.1  # nats: a smaller change ends the tuning
IMPOSSIBLE = -1e6  # the log density of a row where SciPy's underflows


@dataclass(frozen=True, eq=False)
class ScreenedModel:
    """Terms under a noise model, at the mode of t."""

    family: Family
    linear: LinearGaussian  # with the sites of the mode
    parameters: np.ndarray  # the logs of the family's
    t: np.ndarray  # shape (outputs, n)
    log_likelihood: float
    evidence: float

    @property
    def terms(self) -> tuple[CandidateTerm, ...]:
        return tuple(block.term for block in self.linear.blocks if block.term is not None)

    @property
    def residuals(self) -> np.ndarray:
        """The slope of each row's log likelihood."""
        return self.linear.shift - self.linear.precision * (self.t - self.family.centre)


class Screen:
    """Fits surrogates, and counts its work in multiplications."""

    def __init__(self) -> None:
        self.shapes = functools.lru_cache(maxsize=40)(bases.shapes)
        self.work = 0.0
        self.weighed = 0

    def fit(self, family: Family, terms: Sequence[CandidateTerm] = ()) -> ScreenedModel:
        """From the start, where t is taken to be near y."""
        self.weighed += 1
        precision = np.full(family.start.shape, (2 / family.spread) ** 2)
        intercept = Block(None, np.full((family.start.shape[1], 1), 2.5 * family.spread))
        linear = LinearGaussian.of((intercept,), precision, precision * (family.start - family.centre))
        parameters = np.log([median for median, _ in family.priors])
        return self.tune(family, self.changed(family, linear, (), terms), parameters, terms, sweeps=6)

    def refit(self, family: Family, model: ScreenedModel) -> ScreenedModel:
        """A model's terms under another noise model, from its own fit if t has the same scale under both."""
        if not np.array_equal(family.start, model.family.start):
            return self.fit(family, model.terms)
        self.weighed += 1
        return self.tune(family, model.linear, np.log([median for median, _ in family.priors]), model.terms, sweeps=2)

    def changed(
        self, family: Family, linear: LinearGaussian, remove: Collection[CandidateTerm], add: Sequence[CandidateTerm]
    ) -> LinearGaussian:
        """Other terms under the same sites."""
        linear = linear.without(remove)
        for term in add:
            shapes = self.shapes(term)
            widths = np.array([shape.features.shape[1] for shape in shapes])
            (outputs, n), size = linear.precision.shape, linear.gram.shape[1]
            self.work += outputs * float(np.sum(widths * (n * (size + widths + 100) + 10 * widths**2)))
            linear = linear.plus(term, shapes, family.spread / 2 if term.has_coefficients else family.spread)
        return linear

    def tune(
        self,
        family: Family,
        linear: LinearGaussian,
        parameters: np.ndarray,
        terms: Sequence[CandidateTerm],
        sweeps: int,
    ) -> ScreenedModel:
        """Alternate between the mode, the family's parameters, and the hyperparameters of each of `terms`."""
        best = self._settle(family, linear, parameters)
        for _ in range(sweeps if terms else 0):
            linear = best.linear
            for term in terms:
                linear = self.changed(family, linear, [term], [term])
            found = self._settle(family, linear, best.parameters)
            gain = found.evidence - best.evidence
            if gain > 0:
                best = found
            if gain < SETTLED:
                break
        return best

    def _settle(self, family: Family, linear: LinearGaussian, parameters: np.ndarray) -> ScreenedModel:
        found = self._at_mode(family, linear, parameters)
        for _ in range(5 if family.priors else 0):
            better = self._at_mode(family, found.linear, _best_parameters(found))
            gain = better.evidence - found.evidence
            if gain > 0:
                found = better
            if gain < SETTLED:
                break
        return found

    def _at_mode(self, family: Family, linear: LinearGaussian, parameters: np.ndarray) -> ScreenedModel:
        """Newton's method with halved steps, from the mode under the sites that `linear` has."""
        features = linear.features

        def objective(w: np.ndarray) -> float:
            return float(_log_prob(family, family.centre + w @ features.T, parameters).sum() - 0.5 * np.sum(w**2))

        w = linear.mode
        if objective(0 * w) > objective(w):
            w = 0 * w
        value = objective(w)
        for _ in range(25):
            t = w @ features.T
            _, slope, curvature = _derivatives(family, family.centre + t, parameters)
            linear = LinearGaussian.of(linear.blocks, curvature, slope + curvature * t)
            self.work += linear.gram.size * features.shape[0] / 2 + 1e3 * t.size
            step = linear.mode - w
            for _ in range(12):
                reached = objective(w + step)
                if reached > value - 1e-6:
                    break
                step = step / 2
            if reached < value + 0.01:
                break
            w, value = w + step, reached
        evidence = value - 0.5 * linear.log_determinant + linear.occam + _parameters_occam(family, parameters)
        t = family.centre + w @ features.T
        return ScreenedModel(family, linear, parameters, t, value + 0.5 * float(np.sum(w**2)), evidence)


def _log_prob(family: Family, t: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.fmax(family.log_prob(t, *np.exp(parameters)), IMPOSSIBLE)


def _derivatives(family: Family, t: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's log density, its slope and its curvature, by central differences.

    Where the density bends upwards, a floor under the curvature bounds what a site promises for fitting its row.
    """
    h = 1e-3 * family.spread
    below, at, above = (_log_prob(family, t + step, parameters) for step in (-h, 0.0, h))
    slope = (above - below) / (2 * h)
    least = 0.0 if family.is_concave else slope**2 / 8
    return at, slope, np.maximum((2 * at - above - below) / h**2, least)


def _log_prior(family: Family, parameters: np.ndarray) -> float:
    medians, widths = np.array(family.priors).T
    return float(np.sum(-0.5 * ((parameters - np.log(medians)) / widths) ** 2 - np.log(widths)))


def _parameters_occam(family: Family, parameters: np.ndarray) -> float:
    """A scale is known to about 1/√n in the log. A second parameter, which only the tails inform, to about 5/√n."""
    if not family.priors:
        return 0.0
    errors = np.array([1.0, 5.0])[: len(parameters)] / np.sqrt(family.start.size)
    return _log_prior(family, parameters) + float(np.log(np.minimum(errors, 1.0)).sum())


def _best_parameters(model: ScreenedModel) -> np.ndarray:
    """A step of EM: they maximise the log likelihood's mean over t, to second order."""
    variance = model.linear.variance

    def loss(parameters: np.ndarray) -> float:
        at, _, curvature = _derivatives(model.family, model.t, parameters)
        return -float(np.sum(at - 0.5 * variance * curvature) + _log_prior(model.family, parameters)) / at.size

    bounds = [(np.log(median) - 5 * width, np.log(median) + 5 * width) for median, width in model.family.priors]
    options = {"maxiter": 12, "eps": 1e-5, "ftol": 0.0, "gtol": 0.1 / model.t.size**0.5}
    return optimize.minimize(loss, model.parameters, method="L-BFGS-B", bounds=bounds, options=options).x
