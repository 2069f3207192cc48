"""The tables of a contrast: where two fits part, by row, in their scores and in their hyperparameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgp.assess.decisions import Rule, mean_and_error
from bayesgp.assess.forecast import Forecast, noise
from bayesgp.fits import Fit
from bayesgp.prediction import summary

Names = tuple[str, str]


class Gap(NamedTuple):
    """A difference at each row, shape (m,) or (m, C), and its Monte Carlo standard error."""

    values: np.ndarray
    error: np.ndarray

    @classmethod
    def of(cls, function: Callable[[np.ndarray, np.ndarray], np.ndarray], a: np.ndarray, b: np.ndarray) -> "Gap":
        """`function` of two fits' values, whose replicates are independent."""
        return cls(function(a[0], b[0]), np.hypot(noise(function(a, b[:1])), noise(function(a[:1], b))))

    def by_row(self, centre: float) -> np.ndarray:
        """Each row's value, or that of its output which lies farthest from `centre`."""
        values = self.values.reshape(len(self.values), -1)
        return values[np.arange(len(values)), np.abs(values - centre).argmax(axis=1)]

    def summary(self, centre: float) -> dict[str, Any]:
        """A gap is real if its root mean square is over three times that of its Monte Carlo error."""
        rows, (size, error) = self.by_row(centre), (np.sqrt(np.mean(v**2)) for v in (self.values - centre, self.error))
        typical = np.mean(rows) if centre else np.mean(np.abs(rows))
        largest = rows[np.abs(rows - centre).argmax()]
        return {
            "mean": typical,
            "extreme": largest if centre else abs(largest),
            "noise": error,
            "real": bool(size > 3 * error + 1e-9),
        }


def centre_of(name: str) -> float:
    """The value of a gap between equal fits."""
    return 1.0 if name.endswith("ratio") else 0.0


def gaps(a: Forecast, b: Forecast) -> dict[str, Gap]:
    """Each gap that these two fits have, as a less b, or a over b."""
    found = {}
    if a.log_probs is not None and b.log_probs is not None:
        probs = (np.exp(logs[..., 1:] if logs.shape[2] == 2 else logs) for logs in (a.log_probs, b.log_probs))
        found["probability gap"] = Gap.of(np.subtract, *probs)
    elif a.mean is not None and a.sd is not None and b.mean is not None and b.sd is not None:
        found |= _shift_and_ratio("predictive", a.mean, a.sd, b.mean, b.sd)
    else:  # by the median and the width of the central 68%, whose Monte Carlo noise is not followed
        ends = [each.prediction.quantile([0.1587, 0.5, 0.8413])[:, None] for each in (a, b)]
        found |= _shift_and_ratio("predictive", *(v for low, middle, high in ends for v in (middle, (high - low) / 2)))
    models = [(each.fit.model.name, str(each.fit.model.options.get("link"))) for each in (a, b)]
    same_scale = models[0] == models[1] or (a.log_probs is None and a.fit.state.target.kind == b.fit.state.target.kind)
    if same_scale and a.latent_mean.shape[1:] == b.latent_mean.shape[1:]:
        found |= _shift_and_ratio("latent", a.latent_mean, a.latent_sd, b.latent_mean, b.latent_sd)
    return found


def _shift_and_ratio(what: str, *moments: np.ndarray) -> dict[str, Gap]:
    """The shift in sds of b, or of a if b has none, and the ratio of the sds."""
    mean_a, sd_a, mean_b, sd_b = moments
    unit = next((sd[0] for sd in (sd_b, sd_a) if np.all(sd[0] > 0)), None)
    found = {} if unit is None else {f"{what} shift": Gap.of(lambda x, z: (x - z) / unit, mean_a, mean_b)}
    return found | ({f"{what} sd ratio": Gap.of(np.divide, sd_a, sd_b)} if np.all(sd_b > 0) else {})


def score_table(a: Forecast, b: Forecast, names: Names, rule: Rule, y: Any, units: np.ndarray | None) -> pd.DataFrame:
    """Each fit's mean scores, and their paired difference with its standard error over rows and draws."""
    first, second, table = rule.scores(a, y), rule.scores(b, y), {}
    for name in (name for name in first if name in second):
        with np.errstate(invalid="ignore"):
            means = [scores[name].mean(axis=1) for scores in (first, second)]
            pair = first[name][0], second[name][0]
            difference, error = mean_and_error(np.where(pair[0] == pair[1], 0.0, pair[0] - pair[1]), units)
        error = float(np.hypot(error, np.hypot(noise(means[0]), noise(means[1])))) if np.isfinite(error) else error
        if np.isclose(means[0][0], means[1][0], rtol=1e-12, atol=0) and error < 1e-12 * abs(means[0][0]):
            difference = error = 0.0
        table[name] = [means[0][0], means[1][0], difference, error]
    return pd.DataFrame.from_dict(table, orient="index", columns=[*names, "difference", "se"])


def hyperparameter_table(a: Fit, b: Fit, names: Names) -> pd.DataFrame:
    """Each fit's estimate or median of the hyperparameters that both have, and where these lie in the posterior."""
    mixtures = [fit.state.mixture for fit in (a, b)]
    values = [summary.flat_values(mixture.program, mixture.theta) for mixture in mixtures]
    wide, table = int(len(mixtures[1]) > 1), {}
    for name in (name for name in values[0] if name in values[1]):
        draws = [each[name].to_numpy() for each in values]
        ends = [summary.weighted_quantiles(d, mixture.weights, summary.LEVELS) for d, mixture in zip(draws, mixtures)]
        table[name] = {names[0]: ends[0][1], names[1]: ends[1][1]}
        if len(mixtures[wide]) > 1:
            percentile = 100 * mixtures[wide].weights @ (draws[wide] < ends[1 - wide][1])
            table[name] |= {f"{names[wide]} 5%": ends[wide][0], f"{names[wide]} 95%": ends[wide][2]}
            table[name][f"percentile of {names[1 - wide]}"] = percentile
    return pd.DataFrame.from_dict(table, orient="index")
