"""A fit's training rows in the user's terms, and a lighter copy of its mixture."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesgp.encoding import Inputs
from bayesgp.posterior.forms import Mixture

if TYPE_CHECKING:
    from bayesgp.posterior.fit import Fit


def encoded(fit: "Fit") -> np.ndarray:
    """The encoded training inputs, shape (n, d)."""
    return np.reshape(fit._program.X, (len(fit._program.X), -1))


def decode(inputs: Inputs, matrix: np.ndarray) -> pd.DataFrame | np.ndarray:
    """An X that encodes as `matrix`, shape (m, d)."""
    if not inputs.named and all(column.kind == "number" for column in inputs.columns):
        return matrix
    table = {}
    for column in inputs.columns:
        j = inputs.owners.index(column.name)
        table[column.name] = inputs.axis(j, matrix[:, j])
        if column.kind == "category":
            block = matrix[:, j : j + len(column.names)]
            codes = block[:, 0].astype(int) if len(column.levels) == 2 else block.argmax(axis=1)
            table[column.name] = np.array(column.levels, dtype=object)[codes]
    return pd.DataFrame(table)


def observed(fit: "Fit") -> np.ndarray:
    """The training y: numbers, or each label's position in the classes."""
    y, codes = np.asarray(fit._program.y), fit._target.codes
    return y if codes is None else np.searchsorted(codes, y)


def thinned(fit: "Fit", count: int) -> "Fit":
    """The fit with at most `count` components, spread evenly over its weights. Chains are joined into one."""
    outcome, mixture = fit._outcome, fit._outcome.mixture
    if len(mixture) <= count:
        return fit
    theta, form = mixture.take(index := mixture.stratified(count))
    lighter = Mixture(mixture.program, theta, np.full(count, 1 / count), form)
    stats = {name: values.reshape(1, -1)[:, index] for name, values in outcome.stats.items()}
    latent = None if outcome.latent is None else outcome.latent[index]
    outcome = dataclasses.replace(outcome, mixture=lighter, chains=min(outcome.chains, 1), stats=stats, latent=latent)
    return dataclasses.replace(fit, _outcome=outcome)
