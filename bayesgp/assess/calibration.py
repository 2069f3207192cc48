"""Simulation-based calibration. Talts, Betancourt, Simpson, Vehtari & Gelman (2018); Modrák et al. (2023)."""

import dataclasses
import functools
import html
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pandas as pd

from bayesgp import inference
from bayesgp.assess.refitting import evenly
from bayesgp.inference import representation
from bayesgp.inference.approximations import Method
from bayesgp.prediction import summary
from bayesgp.program import Program
from bayesgp.program.simulation import prior_draws
from bayesgp.storage import export
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.parallel import in_parallel
from bayesgp.utilities.progress import step
from bayesgp.utilities.runtime import float64, staged

LEVEL = 0.01  # the chance that a correct method fails, over all quantities together
MOST_DRAWS, LEAST_DRAWS = 99, 19  # among which the truth is ranked


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The result of `calibrate`.

    Attributes:
        title: names the method and the model.
        ranks: one row a simulation and one column a quantity, spread evenly over (0, 1).
        doubtful: the number of fits that would have warned. Their ranks count.
        refused: the number of simulated data sets that could not be fitted.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1)
        >>> result = bg.calibrate(model, [0, 1, 2, 3], bg.Exact(), simulations=20)
        >>> result.title, len(result.ranks)
        ('Exact on gaussian', 20)
    """

    title: str
    ranks: pd.DataFrame  # one row a simulation and one column a quantity, spread evenly over (0, 1)
    doubtful: int = 0  # fits that would have warned; their ranks count
    refused: int = 0  # simulated data sets that could not be fitted

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """For each quantity: the mean rank, the coverage of central 90% intervals, and the p-value of uniformity."""
        ranks = self.ranks.to_numpy().T
        p_value = _uniformity(ranks)
        columns = {"mean_rank": ranks.mean(axis=1), "coverage_90": np.mean(np.abs(ranks - 0.5) < 0.45, axis=1)}
        return pd.DataFrame(columns | {"p_value": p_value, "passed": len(ranks) * p_value > LEVEL}, self.ranks.columns)

    @property
    def p_value(self) -> float:
        """The least p-value times the number of quantities (Bonferroni)."""
        return float(min(1.0, len(self.table) * self.table["p_value"].min()))

    @property
    def passed(self) -> bool:
        """Whether all ranks look uniform. A correct method fails at most once in a hundred runs."""
        return self.p_value > LEVEL

    def plot(self, columns: int = 3) -> Any:
        """Draw each quantity's rank ECDF less the uniform one, by ArviZ. Säilynoja, Bürkner & Vehtari (2022).

        Args:
            columns: the number of panels in a row.

        Returns:
            The Matplotlib figure.

        Example:
            >>> import bayesgp as bg
            >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1)
            >>> result = bg.calibrate(model, [0, 1, 2, 3], bg.Exact(), simulations=20)
            >>> result.plot().savefig("ranks.png")
        """
        return arviz_adapter.plot_rank_ecdf(
            {str(name): ranks.to_numpy() for name, ranks in self.ranks.items()}, columns
        )

    def _verdict(self) -> str:
        failed = ", ".join(self.table.index[~self.table["passed"]])
        counts = {"doubtful fits": self.doubtful, "data sets refused": self.refused}
        notes = "".join(f", {count} {what}" for what, count in counts.items() if count)
        outcome = "passed" if self.passed else f"FAILED for {failed}"
        return f"{self.title}: {outcome} (p = {self.p_value:.2g}; {len(self.ranks)} simulations{notes})"

    def __repr__(self) -> str:
        return f"{self._verdict()}\n{self.table.to_string(float_format='{:.3g}'.format)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._verdict())}</p>{self.table.to_html(float_format='{:.3g}'.format)}"


def _anderson_darling(uniform: np.ndarray) -> np.ndarray:
    n = uniform.shape[-1]
    ordered = np.clip(np.sort(uniform), 1e-12, 1 - 1e-12)
    return -n - (np.log(ordered) + np.log1p(-ordered[..., ::-1])) @ (2 * np.arange(n) + 1) / n


def _uniformity(ranks: np.ndarray) -> np.ndarray:
    """The Anderson-Darling p-value of each row, by simulation. The statistic's law hardly changes beyond 50 values."""
    shape = (max(50_000, 2000 * len(ranks)), min(ranks.shape[1], 50))
    null = np.sort(_anderson_darling(np.random.default_rng(0).random(shape)))
    return (1 + len(null) - np.searchsorted(null, _anderson_darling(ranks))) / (1 + len(null))


def _watched(program: Program) -> list[tuple[int, int]]:
    """The (row, output) of each value of t that is ranked."""
    n, C = program.shape
    return [(row, c) for row in ([0] if C > 1 else sorted({0, n // 2})) for c in range(C)]


@staged
def _quantities(program: Program, theta: Array, f: Array) -> Array:
    """The hyperparameters, some values of t, and the log likelihood, which alone can see that the data were ignored."""

    def draw(theta: Array, f: Array) -> Array:
        values = program.values(theta, f, None)
        parts = [values[name].ravel() for name in program.layout.shown]
        if not program.likelihood.noise_free:
            t = values[program.layout.latent].reshape(program.shape)
            parts += [t[tuple(np.transpose(_watched(program)))], jnp.sum(program.log_lik(theta, f))[None]]
        return jnp.concatenate(parts)

    return jax.vmap(draw)(theta, f)


def _names(program: Program) -> list[str]:
    names, layout = list(summary.flat_values(program, np.zeros((1, program.size)))), program.layout
    if program.likelihood.noise_free:
        return names
    places = [f"{row}, {c}" if layout.latent_shape else row for row, c in _watched(program)]
    return [*names, *(f"{layout.latent}[{place}]" for place in places), "log likelihood"]


@float64
def _simulation(
    method: Method, program: Program, truth: tuple[Array, Array], seed: int
) -> tuple[np.ndarray, bool] | None:
    """The truth's rank for each quantity, and whether the fit converged. None if the data cannot be fitted."""
    try:
        outcome = representation.run(method, program, seed)
    except InputError:  # this depends on y alone, so leaving the simulation out biases nothing
        return None
    rng, (theta, f) = np.random.default_rng([seed, 6]), export.training_draws(outcome, seed, MOST_DRAWS)
    assert f is not None
    count = min(len(f), int(np.clip(outcome.diagnostics.min_ess_bulk or np.inf, LEAST_DRAWS, MOST_DRAWS)))
    chosen = np.resize(evenly(len(f), count), MOST_DRAWS)
    values = _quantities(
        program, *(np.concatenate([true[None], drawn[chosen]]) for true, drawn in zip(truth, (theta, f)))
    )
    below, ties = np.sum(values[1 : count + 1] < values[0], axis=0), np.sum(values[: count + 1] == values[0], axis=0)
    return (below + ties * rng.random(len(ties))) / (count + 1), outcome.diagnostics.converged


def calibrate(
    model: Callable[..., Any],
    X: Any,
    method: Method | None = None,
    *,
    simulations: int = 200,
    seed: int = 0,
    progress: bool | None = None,
) -> Calibration:
    """Test a method on a model: draw θ, t and y from the prior, fit y, and rank the truth among the posterior's draws.

    If the posterior is right, the ranks are uniform. Talts, Betancourt, Simpson, Vehtari & Gelman (2018). Every fit is
    under the very priors that were drawn from; left-out ones are those of a unit-scale y. Chains are thinned to their
    effective size, and to at most 99 draws. The fits run in threads, or as `joblib.parallel_config` says.

    Args:
        model, X, method: as for `fit`.
        simulations: the number of data sets, at least 10.
        seed: the same seed gives the same ranks.
        progress: show how far it is on standard error; by default only in a terminal or a notebook.

    Returns:
        A `Calibration`.

    Raises:
        InputError: an argument is wrong, there is nothing to rank, or under half of the data sets could be fitted.
        UnsupportedError: the prior cannot be drawn from, or the method cannot serve the model.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1)
        >>> result = bg.calibrate(model, [0, 1, 2, 3], bg.Exact(), simulations=20)
        >>> result.passed
        True
    """
    method = inference.checked_method(method)
    check_count("simulations", simulations, least=10)
    check_count("seed", seed, least=0)
    if progress is None and method.settings.get("progress") is False:
        progress = False
    if "progress" in method.settings:
        method = dataclasses.replace(method, progress=False)  # type: ignore[call-arg]
    program = inference.prepare(model, X, None)[0]
    if not (names := _names(program)):
        raise InputError("Without noise or a free hyperparameter there is nothing to calibrate.")
    rng = np.random.default_rng(seed)
    theta, f, values = prior_draws(program, simulations, rng)
    tasks = (
        joblib.delayed(_simulation)(method, program.replace(y=y), truth, int(rng.integers(2**31)))
        for y, truth in zip(values[program.layout.observed].astype(program.y.dtype), zip(theta, f))
    )
    found = []
    with step("calibrate", "data sets", simulations, progress) as done:
        for result in in_parallel(tasks):
            found += [result] * (result is not None)
            done.update()
    if len(found) < simulations / 2:
        raise InputError(f"Only {len(found)} of {simulations} data sets from the prior could be fitted. Narrow it.")
    ranks = pd.DataFrame([ranks for ranks, _ in found], columns=names)
    doubtful = sum(not converged for _, converged in found)
    return Calibration(f"{type(method).__name__} on {program.model.name}", ranks, doubtful, simulations - len(found))
