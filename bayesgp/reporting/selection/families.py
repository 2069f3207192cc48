"""The noise models in SciPy, which compiles nothing. They serve the screen alone: finalists use the real programs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special, stats

LogProb = Callable[..., np.ndarray]  # of t, shape (outputs, n), and then of each parameter
MOST_OUTPUTS = 5  # of a target of classes. The rarer classes are screened as one


@dataclass(frozen=True, eq=False)
class Response:
    """y on the screen's rows, with the data that belong to each row."""

    y: np.ndarray  # numbers, or the codes of classes
    size: np.ndarray | float = 1.0  # the exposure, or the trials
    error: np.ndarray | float = 0.0
    bounds: tuple[np.ndarray, np.ndarray] | None = None  # between which y lies. They are equal where it was seen

    def log_prob(self, law: Any, *shapes: Any, **place: Any) -> np.ndarray:
        """Under a continuous SciPy distribution: the density of a row that was seen, and else the probability."""
        found = law.logpdf(self.y, *shapes, **place)
        if self.bounds is None:
            return found
        low, high = self.bounds
        above, below = law.logsf(low, *shapes, **place), law.logcdf(high, *shapes, **place)
        between = np.log(np.exp(above) - law.sf(high, *shapes, **place))
        return np.select([low == high, np.isinf(high), np.isinf(low)], [found, above, below], between)


@dataclass(frozen=True, eq=False)
class Family:
    """A likelihood. Each parameter is positive, with a log-normal prior: its median, and its sd in the log."""

    name: str
    log_prob: LogProb
    start: np.ndarray  # y on the scale of t, roughly; shape (outputs, n)
    spread: float  # of t
    priors: tuple[tuple[float, float], ...] = ()
    is_concave: bool = True  # whether log_prob is, in t

    @property
    def centre(self) -> np.ndarray:
        return self.start.mean(axis=1, keepdims=True)

    @classmethod
    def around(cls, name: str, log_prob: LogProb, start: np.ndarray, *priors: tuple[float, float]) -> Self:
        return cls(name, log_prob, start[None], float(np.std(start)) or 1.0, priors)


def family(name: str, data: Response) -> Family:
    """The screen's form of a program of `bayesgp.models`, or of the one most like it."""
    if name in ("gaussian", "heteroscedastic", "student_t", "laplacian", "huber", "quantile"):
        return _real(name, data)
    if name in ("lognormal", "gamma", "weibull", "loglogistic"):
        return _positive(name, data)
    if name.endswith(("poisson", "negative_binomial")):
        return _counts(name, data)
    if name in ("beta", "binomial", "beta_binomial"):
        return _shares(name, data)
    if name == "ordinal":  # as normal noise on the grades' normal scores
        scores = special.ndtri(stats.rankdata(data.y) / (len(data.y) + 1))
        return replace(_real("gaussian", Response(scores)), name=name)
    return _classes(name, data.y.astype(int))


def _real(name: str, data: Response) -> Family:
    noise = (float(np.std(data.y)) / 4, 1.5)

    def normal(t: np.ndarray, scale: float) -> np.ndarray:
        return data.log_prob(stats.norm, loc=t, scale=np.hypot(scale, data.error))

    def student(t: np.ndarray, scale: float, df: float) -> np.ndarray:
        return data.log_prob(stats.t, 2 + df, loc=t, scale=np.hypot(scale, data.error))

    if name in ("gaussian", "heteroscedastic"):
        return Family.around(name, normal, data.y, noise)
    return replace(Family.around(name, student, data.y, noise, (3.0, 1.0)), is_concave=False)


def _positive(name: str, data: Response) -> Family:
    def log_prob(t: np.ndarray, width: float) -> np.ndarray:
        """`width` is about the sd of log y."""
        if name == "gamma":
            return data.log_prob(stats.gamma, width**-2, scale=np.exp(t) * width**2)
        law = {"lognormal": stats.lognorm, "weibull": stats.weibull_min, "loglogistic": stats.fisk}[name]
        return data.log_prob(law, width if name == "lognormal" else 1 / width, scale=np.exp(t))

    logs = np.log(data.y)
    return Family.around(name, log_prob, logs, (float(np.std(logs)) / 2, 1.5))


def _counts(name: str, data: Response) -> Family:
    is_spread, is_inflated = name.endswith("negative_binomial"), name.startswith("zero_inflated")

    def log_prob(t: np.ndarray, *parameters: float) -> np.ndarray:
        mean = data.size * np.exp(t)
        if is_spread:
            found = stats.nbinom.logpmf(data.y, 1 / parameters[0], 1 / (1 + parameters[0] * mean))
        else:
            found = stats.poisson.logpmf(data.y, mean)
        if not is_inflated:
            return found
        odds = parameters[-1]
        return np.where(data.y == 0, np.logaddexp(np.log(odds), found), found) - np.log1p(odds)

    priors = [prior for prior, is_used in [((0.1, 1.5), is_spread), ((0.3, 1.5), is_inflated)] if is_used]
    start = np.log((data.y + 0.5) / data.size)
    spread = float(np.sqrt(start.var() + 1 / (1 + data.y.mean())))
    return Family(name, log_prob, start[None], spread, tuple(priors), not is_inflated)


def _shares(name: str, data: Response) -> Family:
    def log_prob(t: np.ndarray, concentration: float = 0.0) -> np.ndarray:
        if name == "binomial":
            return stats.binom.logpmf(data.y, data.size, special.expit(t))
        a, b = concentration * special.expit(t), concentration * special.expit(-t)
        if name == "beta":
            return data.log_prob(stats.beta, a, b)
        return stats.betabinom.logpmf(data.y, data.size, a, b)

    start = special.logit(data.y if name == "beta" else (data.y + 0.5) / (data.size + 1))
    return Family.around(name, log_prob, start, *([] if name == "binomial" else [(20.0, 1.5)]))


def _classes(name: str, codes: np.ndarray) -> Family:
    """Continuation ratios: is a row of the commonest class; if not, is it of the next; and so on (Agresti, 2013)."""
    counts = np.bincount(codes)
    rank = np.argsort(np.argsort(-counts, kind="stable"))[codes]
    output = np.arange(min(int(np.count_nonzero(counts)) - 1, MOST_OUTPUTS))[:, None]
    signs = np.where(rank == output, 1.0, -1.0)

    def log_prob(t: np.ndarray) -> np.ndarray:
        return np.where(rank >= output, special.log_expit(signs * t), 0.0)

    return Family(name, log_prob, np.where(rank >= output, signs, 0.0), 2.0)


def with_known_noise(data: Response, noise: np.ndarray) -> Family:
    """Normal noise whose sd is given for each row."""
    return Family.around("heteroscedastic", lambda t: data.log_prob(stats.norm, loc=t, scale=noise), data.y)


def of_log_noise(residuals: np.ndarray) -> Family:
    """t is the log of the noise's sd, and the residuals' sizes are seen."""
    start = np.full((1, len(residuals)), 0.5 * np.log(np.mean(residuals**2)))
    return Family("noise", lambda t: -t - 0.5 * (residuals * np.exp(-t)) ** 2, start, 1.0)
