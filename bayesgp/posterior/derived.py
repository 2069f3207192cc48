"""The rows of a summary for the `numpyro.deterministic` sites of a program."""

import jax
import numpy as np
import pandas as pd

from bayesgp.arrays import Array
from bayesgp.posterior import export, summary
from bayesgp.posterior.results import Outcome
from bayesgp.program import Program
from bayesgp.program.jaxprs import Dependence, dependence
from bayesgp.runtime import compiled, float64, in_batches

MOST_NUMBERS = 12  # a larger site, or one with a value for each row, gets one line and no figures
DRAWS = 4000  # of t, for a method without chains


@compiled
def _values(program: Program, batch: tuple[Array, Array | None], name: str) -> Array:
    return jax.vmap(lambda theta, f: program.trace(theta, f).sites[name]["value"])(*batch)


@float64
def _survey(program: Program) -> list[tuple[str, tuple[int, ...], bool]]:
    """Each site's name, its shape, and whether it may depend on t."""

    def sites(theta: Array, f: Array) -> list[Array]:
        values = program.values(theta, f)
        return [values[name] for name in program.layout.derived]

    traced, shapes = jax.make_jaxpr(sites, return_shape=True)(np.zeros(program.size), np.zeros(program.shape))
    uses_t = [found > Dependence.FREE for found in dependence(traced.jaxpr, [Dependence.FREE, Dependence.AFFINE])]
    return list(zip(program.layout.derived, [each.shape for each in shapes], uses_t))


def _figures(outcome: Outcome, name: str, theta: np.ndarray, f: np.ndarray | None) -> pd.DataFrame:
    """One row for each number of a site: over the components if f is None, and else over equally weighted draws."""
    mixture = outcome.mixture
    values = in_batches(lambda batch: _values(mixture.program, batch, name), (theta, f), 100)
    labels = [f"{name}{list(index)}" if index else name for index in np.ndindex(values.shape[1:])]
    draws = values.reshape(len(values), -1).astype(float)
    if len(mixture) == 1:
        return pd.DataFrame({"estimate": draws.mean(axis=0)}, index=labels)
    weights = mixture.weights if f is None else np.full(len(f), 1 / len(f))
    return pd.DataFrame(summary.statistics(draws, weights, outcome.chains), index=labels)


def _line(name: str, words: str) -> pd.DataFrame:
    return pd.DataFrame({"prior": [f"deterministic, {words}"]}, index=[name])


def appended(table: pd.DataFrame, outcome: Outcome, seed: int, draw_t: bool) -> pd.DataFrame:
    """A summary with the deterministic sites below it. Those that depend on t have figures only with `draw_t`."""
    program, parts = outcome.mixture.program, [table]
    if not program.layout.derived:
        return table
    theta, f = outcome.mixture.theta, None
    for name, shape, uses_t in _survey(program):
        if shape[:1] == program.shape[:1] or np.prod(shape) > MOST_NUMBERS:
            parts.append(_line(name, f"{np.prod(shape):,} values: see to_arviz()"))
        elif not uses_t:
            parts.append(_figures(outcome, name, outcome.mixture.theta, None).assign(prior="deterministic"))
        elif not outcome.mixture.latent.can_draw(program):
            parts.append(_line(name, "needs joint draws of t, which this fit lacks"))
        elif not draw_t:
            parts.append(_line(name, "needs draws of t: see summary()"))
        else:
            if f is None:
                theta, f = export.training_draws(outcome, seed, DRAWS)
            parts.append(_figures(outcome, name, theta, f).assign(prior="deterministic, from draws of t"))
    joined = pd.concat(parts)
    return joined[[*joined.columns.drop("prior"), "prior"]]
