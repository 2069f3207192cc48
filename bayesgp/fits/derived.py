"""The rows of a summary for a program's `numpyro.deterministic` sites, and for its several latent ones."""

import jax
import numpy as np
import pandas as pd

from bayesgp.posterior.results import Outcome
from bayesgp.prediction import summary
from bayesgp.program import Program
from bayesgp.program.jaxprs import Dependence, dependence
from bayesgp.storage import export
from bayesgp.utilities.arrays import Array, in_turn
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import float64, seldom_called

MOST_NUMBERS = 12  # a larger site, or one with a value for each row, gets one line and no figures
DRAWS = 4000  # of t, for a method without chains


@seldom_called
def _values(program: Program, thetas: Array, names: tuple[str, ...]) -> dict[str, Array]:
    def at(theta: Array) -> dict[str, Array]:
        sites = program.trace(theta).sites
        return {name: sites[name]["value"] for name in names}

    return in_turn(at, thetas) if program.layout.samples_all else jax.vmap(at)(thetas)


@float64
def _survey(program: Program) -> list[tuple[str, tuple[int, ...], bool]]:
    """Each site's name, its shape, and whether it may depend on t."""

    def sites(theta: Array, f: Array) -> list[Array]:
        values = program.values(theta, f, np.zeros(2, np.uint32))
        return [values[name] for name in program.layout.derived]

    traced, shapes = jax.make_jaxpr(sites, return_shape=True)(np.zeros(program.size), np.zeros(program.shape))
    uses_t = [found > Dependence.FREE for found in dependence(traced.jaxpr, [Dependence.FREE, Dependence.AFFINE])]
    return list(zip(program.layout.derived, [each.shape for each in shapes], uses_t))


def _figures(
    outcome: Outcome, names: tuple[str, ...], theta: np.ndarray, f: np.ndarray | None, level: float, seed: int = 0
) -> dict[str, pd.DataFrame]:
    """One row for each number of each site: over the components if f is None, and else over equally weighted draws."""
    mixture, found = outcome.mixture, {}
    curvature = outcome.curvature.value if outcome.curvature is not None and f is None else None
    thetas = theta if curvature is None else np.r_[theta, curvature.theta]
    if f is None:
        sites = in_batches(lambda batch: _values(mixture.program, batch, names), thetas, export.BATCH)
    else:
        sites = export.site_draws(outcome, theta, f, seed)["posterior"]
    for name, values in ((name, sites[name]) for name in names):
        labels = [f"{name}{list(index)}" if index else name for index in np.ndindex(values.shape[1:])]
        draws, near = np.split(values.reshape(len(values), -1).astype(float), [len(theta)])
        columns = {"estimate": draws.mean(axis=0)}
        if len(mixture) > 1:
            weights = mixture.weights if f is None else np.full(len(f), 1 / len(f))
            columns = summary.statistics(draws, weights, outcome.chains, level)
        elif len(draws) > 1 and name in mixture.program.layout.latent_sites:
            columns["sd"] = draws.std(axis=0)
        elif curvature is not None:
            columns["sd"] = curvature.sd(near, draws[0])
        found[name] = pd.DataFrame(columns, index=labels)
    return found


def appended(
    table: pd.DataFrame, outcome: Outcome, seed: int, draw_t: bool, level: float = summary.LEVEL
) -> pd.DataFrame:
    """A summary with the deterministic sites below it. Those that depend on t have figures only with `draw_t`."""
    program = outcome.mixture.program
    if not program.layout.derived:
        return table
    rows, of_theta, of_t = {}, [], []
    kinds = dict.fromkeys(program.layout.derived, "deterministic") | dict.fromkeys(
        program.layout.latent_sites, "latent"
    )

    def line(name: str, words: str) -> pd.DataFrame:
        return pd.DataFrame({"prior": [f"{kinds[name]}, {words}"]}, index=[name])

    for name, shape, uses_t in _survey(program):
        if uses_t and not export.can_draw_sites(outcome, DRAWS):
            rows[name] = line(name, f"{np.prod(shape):,} values, which are not drawn for so many rows")
        elif shape[:1] == program.shape[:1] or np.prod(shape) > MOST_NUMBERS:
            rows[name] = line(name, f"{np.prod(shape):,} values: see to_arviz()")
        elif not uses_t:
            of_theta.append(name)
        elif not outcome.mixture.latent.can_draw(program):
            rows[name] = line(name, "needs joint draws of t, which this fit lacks")
        elif not draw_t:
            rows[name] = line(name, "needs draws of t: see summary()")
        else:
            of_t.append(name)
    if of_theta:
        figures = _figures(outcome, tuple(of_theta), outcome.mixture.theta, None, level)
        rows |= {name: each.assign(prior=kinds[name]) for name, each in figures.items()}
    if of_t:
        figures = _figures(outcome, tuple(of_t), *export.training_draws(outcome, seed, DRAWS), level, seed)
        rows |= {name: each.assign(prior=f"{kinds[name]}, from draws of t") for name, each in figures.items()}
    joined = pd.concat([table, *(rows[name] for name in program.layout.derived)])
    return joined[[*joined.columns.drop("prior"), "prior"]]
