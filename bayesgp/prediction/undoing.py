"""Predictions of y itself, from a model of z = log y or z = √y."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.likelihoods.undoing import undo
from bayesgp.prediction.prediction import Prediction
from bayesgp.program.censored import sides
from bayesgp.tables.encoding import Target
from bayesgp.tables.encoding.design import Factor
from bayesgp.tables.encoding.rows import SEEN
from bayesgp.utilities.messages import refuse


def modelled(function: str, y: Any) -> np.ndarray:
    """z for any finite y. One that is below every possible value gets a z that is too."""
    values = Target("real").encode(np.atleast_1d(y))
    is_possible = values > 0 if function == "log" else values >= 0
    z = Factor("y", function).apply(np.where(is_possible, values, 1.0))
    return np.where(is_possible, z, -1e100).reshape(np.shape(y))


class BackTransformed(Prediction):
    """Its moments come from fits that are `undone`. All else is carried over from the prediction of z."""

    def __init__(self, undone: Prediction, of_z: Prediction, function: str) -> None:
        super().__init__(undone.pages.parts, undone._target, undone._lacking)
        self._of_z, self._function = of_z, function

    @wraps(Prediction.quantile)
    def quantile(self, q: Any) -> np.ndarray:
        return np.asarray(undo(self._function, self._of_z.quantile(q)))

    @wraps(Prediction.cdf)
    def cdf(self, y: Any) -> np.ndarray:
        return self._of_z.cdf(modelled(self._function, y))

    @wraps(Prediction.survival)
    def survival(self, times: Any) -> np.ndarray:
        return self._of_z.survival(modelled(self._function, times))

    @wraps(Prediction.sample)
    def sample(self, count: int, seed: int | None = None) -> np.ndarray:
        return np.asarray(undo(self._function, self._of_z.sample(count, seed)))

    def _scored(self, score: Callable[[Any], Any], y: Any) -> tuple[Any, np.ndarray]:
        """The score of z, and log dz/dy in each row that has a density."""
        values, part = self._target.encode(y), self._of_z.pages.parts[0]
        refuse(pd.Series(values, name=self._target.name), values <= 0, "is not positive, and so has no density")
        z = modelled(self._function, values)
        found = score(z)
        slopes = Factor("y", self._function).derivative(values)
        return found, np.where(sides(part.mixture.program, part.X, z) == SEEN, np.log(slopes), 0.0)

    @wraps(Prediction.log_prob)
    def log_prob(self, y: Any) -> np.ndarray:
        of_z, jacobians = self._scored(self._of_z.log_prob, y)
        return of_z + jacobians

    @wraps(Prediction.joint_log_prob)
    def joint_log_prob(self, y: Any) -> float:
        of_z, jacobians = self._scored(self._of_z.joint_log_prob, y)
        return float(of_z + jacobians.sum())
