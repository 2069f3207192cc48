"""Frequency weights: a row with weight w counts as w rows that are alike, in the likelihood and the default priors."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numpyro.primitives import Messenger

from bayesgp.likelihoods.rows import Key, row_data
from bayesgp.priors.statistics import RowWeights, counting
from bayesgp.utilities.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])


class _ScaleObserved(Messenger):
    """As `numpyro.handlers.scale`, for the site that observes y alone."""

    def __init__(self, y: Array | None, weights: Array) -> None:
        super().__init__()
        self.y, self.weights = y, weights

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["is_observed"] and (msg["value"] is self.y or msg["name"] == "y"):
            msg["scale"] = self.weights if msg["scale"] is None else msg["scale"] * self.weights


def weighted(program: Function) -> Function:
    """Serve a program's option `weights`, a column of X. Row i's log likelihood is multiplied by its weight."""

    @functools.wraps(program)
    def run(X: Array, y: Array | None = None, *given: Any, weights: Key = None, **options: Any) -> Any:
        if weights is None:
            return program(X, y, *given, **options)
        values = row_data(X, weights, "weights")
        with counting(RowWeights(values, X, weights)), _ScaleObserved(y, values):
            return program(X, y, *given, **options)

    return cast(Function, run)
