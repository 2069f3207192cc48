"""The normal priors of a fit's coefficients: in words, as log densities, and as units for the posterior.

Each is on one weight γ of a `Weights` summand. That is the reported coefficient, unless a term of higher order has
been freed of it. It is then the coefficient at the columns' means.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayesgp.kernels.coefficients import Weights
from bayesgp.posterior.mixture import Mixture
from bayesgp.posterior.query import Query
from bayesgp.prediction import effects
from bayesgp.prediction.latent import Latent
from bayesgp.prediction.pages import Part
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import Terms
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import seldom_called


class Priors(NamedTuple):
    """Those of one kernel's coefficients, at typical hyperparameters."""

    kernel: int
    rows: effects.NamedQuery  # which give γ
    location: np.ndarray
    scale: np.ndarray  # 0 for a coefficient that is fixed, or is a hyperparameter
    at_means: np.ndarray  # whether γ is not the reported coefficient


def priors(state: FitState, terms: Terms) -> list[Priors]:
    """Those of each kernel that has coefficients. A weight is its summand's difference between two rows."""
    found = []
    for c in range(len(terms.kernels)):
        linear = [(term, term.weights) for term in terms.coefficient_terms(c) if term.weights is not None]
        if not linear:
            continue
        base = terms.means(c)
        lower = {j for _, weights in linear for j in weights.lower_columns}
        is_centred = any(np.any(weights.centre) for _, weights in linear)
        names, queries, at_means = list[str](), [], []
        for term, weights in linear:
            columns = list(weights.own_columns)
            moved = np.repeat(base, len(weights.labels), axis=0)
            shares: tuple[Any, Any] = (1.0, 0.0)
            if columns:
                steps = terms.steps(columns)
                moved[np.arange(len(columns)), columns] += steps
                shares = (1 / steps, -1 / steps)
            queries.append(terms.query([moved, np.broadcast_to(base, moved.shape)], [(term, shares)]))
            names += weights.labels
            at_means += [j in lower for j in columns] or [is_centred]
        query = dataclasses.replace(Query.joined(queries), outputs=terms.outputs(c, effects.is_softmax(state)))
        location, scale = np.concatenate([[weights.location, weights.scale] for _, weights in linear], axis=1)
        found.append(Priors(c, effects.NamedQuery(pd.Index(names), query), location, scale, np.array(at_means)))
    return found


def in_words(state: FitState, terms: Terms, others: pd.Series) -> dict[str, str]:
    """By the rows of `Fit.coefficients`. `others` has the priors of the hyperparameters and the fixed values."""
    words = dict(others)
    for each in priors(state, terms):
        for name, location, scale, at_means in zip(each.rows.index, each.location, each.scale, each.at_means):
            if name not in others:
                prior = f"Normal({location:.4g}, {scale:.3g})" if scale else f"fixed at {location:.4g}"
                words[name] = prior + ", at the columns' means" * bool(at_means)
    outputs = effects.output_names(state, terms)
    return {f"{output}: {name}": prior for output in outputs for name, prior in words.items()} if outputs else words


@seldom_called
def _parameters(program: Program, thetas: Array, kernel: int) -> Array:
    def at(theta: Array) -> Array:
        summands = [each for each in program.gp(theta).kernels[kernel].terms if isinstance(each, Weights)]
        return jnp.concatenate([jnp.stack([each.location, each.scale]) for each in summands], axis=1)

    return jax.vmap(at)(thetas)


def log_densities(program: Program, prior: Priors, theta: np.ndarray, draws: np.ndarray) -> pd.DataFrame:
    """log p(γ | θ), with a column for each coefficient, from draws of θ and of γ, shape (S, m, C)."""
    free = prior.scale > 0
    parameters = in_batches(lambda batch: _parameters(program, batch, prior.kernel), theta, 1024)
    location, scale = np.moveaxis(parameters[:, :, free, None], 1, 0)
    weights = draws[:, free, prior.kernel, None] if len(program.approx) > 1 else draws[:, free]
    logs = -0.5 * ((weights - location) / scale) ** 2 - np.log(np.sqrt(2 * np.pi) * scale)
    return pd.DataFrame(logs.sum(axis=2), columns=prior.rows.index[free])


def standardised(state: FitState, gaussian: Mixture) -> pd.DataFrame:
    """The posterior `mean` and `sd` of each γ that has a normal prior, in units in which that prior is standard.

    The posterior is one Gaussian. Where outputs share a kernel, each name has a row for each output.
    """
    frames = []
    for each in priors(state, Terms(gaussian)):
        latent, outputs = Latent.of([Part(1.0, gaussian, each.rows.query)]), each.rows.query.outputs
        means, sds = (np.reshape(moment, (len(each.scale), -1)).T for moment in (latent.mean, latent.sd))
        is_contrast = outputs is not None and outputs.ndim == 2
        location = 0.0 if is_contrast else each.location
        scale = np.where(each.scale > 0, each.scale, np.nan) * (np.sqrt(1 - 1 / len(means)) if is_contrast else 1.0)
        for mean, sd in zip(means, sds):
            frames.append(pd.DataFrame({"mean": (mean - location) / scale, "sd": sd / scale}, each.rows.index))
    return pd.concat(frames) if frames else pd.DataFrame(columns=["mean", "sd"], dtype=float)
