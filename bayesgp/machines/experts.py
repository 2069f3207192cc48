"""The Bayesian committee machine. Tresp (2000); the robust weights are from Deisenroth & Ng (2015).

At each new row, M experts with means m_k and covariances V_k, and the prior with covariance V₀, combine to

    precision = Σ β_k V_k⁻¹ + (1 - Σ β_k) V₀⁻¹,    mean = precision⁻¹ Σ β_k V_k⁻¹ m_k.

Plain weights are β_k = 1. Robust ones are β_k = ½ log(det V₀ / det V_k), the information that expert k has gained.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from joblib import Parallel, delayed

from bayesgp.inference import warn
from bayesgp.inference.approximations import EP, Approximation, Exact, Laplace, Variational
from bayesgp.inference.search.maxima import Search
from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.likelihoods.quadrature import small_root
from bayesgp.linalg import Conditional, Functional
from bayesgp.linalg.algebra import jittered
from bayesgp.linalg.sites import times
from bayesgp.machines.base import Machine, bound, outcome_of, usual_model
from bayesgp.posterior import LatentPosterior
from bayesgp.posterior.mixture import Predictor
from bayesgp.prediction.state import FitState
from bayesgp.program import Program
from bayesgp.program.limits import check_memory
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.arrays import Array, Module, in_turn
from bayesgp.utilities.errors import Doubt, InputError, UnsupportedError
from bayesgp.utilities.parallel import n_jobs, sharing_cores
from bayesgp.utilities.runtime import float64, staged

ROWS = 500  # for each expert, by default


class _Unjoined(Module):
    """Stands for the covariance between new rows, which a committee does not have."""

    prior: Array

    def prior_variance(self) -> Array:
        return self.prior

    def variance(self) -> Array:
        return jnp.zeros(len(self.prior))

    def columns(self, rows: Array) -> NoReturn:
        raise UnsupportedError("A committee combines its experts row by row, so it has no joint draws. Use quantile.")


class Committee(LatentPosterior):
    """M experts on parts of one size. A shorter part repeats a row, which `keep` leaves out."""

    separates_terms = False
    needs_jax = True

    parts: Array  # row numbers, (M, size)
    keep: Array  # (M, size)
    components: LatentPosterior  # with a first axis over the experts
    robust: bool = eqx.field(static=True)

    def predictor(self, program: Program, theta: Array) -> Predictor:
        kernels, eye = program.gp(theta).kernels, jnp.eye(program.shape[1])

        def predict(functional: Functional) -> Conditional:
            diagonal = jnp.stack([functional.of_kernel(k).variance(kernel) for k, kernel in enumerate(kernels)], axis=1)
            floor = (jittered(diagonal, 1e-13) - diagonal)[:, None] * eye
            prior = diagonal[:, None] * eye + floor

            def add(total: tuple[Array, Array], expert: tuple[Array, Array, LatentPosterior]) -> tuple[Any, None]:
                rows, keep, component = expert
                found = component.predictor(program.on_rows(rows).replace(keep=keep), theta)(functional)
                covariance, weight = found.covariance() + floor, jnp.ones((len(prior), 1, 1))
                if self.robust:
                    weight *= jnp.maximum(_half_log_det(prior) - _half_log_det(covariance), 0.0)[:, None, None]
                precision = weight * _inverses(covariance)
                return (total[0] + precision - weight * opened, total[1] + times(precision, found.mean)), None

            opened = _inverses(prior)
            start = (opened, jnp.zeros(prior.shape[:2]))
            precision, shift = jax.lax.scan(add, start, (self.parts, self.keep, self.components))[0]
            covariance = _inverses(precision)
            return Conditional(
                times(covariance, shift), small_root(covariance), (_Unjoined(diagonal[:, 0]),) * len(eye)
            )

        return predict


def _half_log_det(covariance: Array) -> Array:
    return 0.5 * in_turn(jnp.linalg.slogdet, covariance)[1]


def _inverses(matrices: Array) -> Array:
    return 1 / matrices if matrices.shape[1] == 1 else in_turn(jnp.linalg.inv, matrices)


@staged
def _log_prior(program: Program, theta: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(program.log_prior)(theta)


def _consult(objective: Objective, theta: Array, near: Evaluation | None) -> Evaluation:
    """One expert's evidence. This is what a worker runs; compiled code sets float64 for itself."""
    return objective.at(theta, near)


class _Panel(NamedTuple):
    """The experts' own evidences, summed through joblib."""

    objectives: list[Objective]  # without the prior
    parallel: Parallel

    def at(self, theta: Array, near: Evaluation | None) -> Evaluation:
        """The sum, whose sites have a first axis over the experts."""
        starts = [near and _of_expert(near, k) for k in range(len(self.objectives))]
        points = self.parallel(delayed(_consult)(s, theta, start) for s, start in zip(self.objectives, starts))
        each = jax.tree.map(lambda *leaves: np.stack(leaves), *points)
        totals = (each.value.sum(), each.gradient.sum(axis=0), each.log_evidence.sum())
        mean = np.concatenate(each.mean)
        return Evaluation(np.array(theta), *totals, each.sites, mean, each.converged.all(), each.skew)


def _of_expert(point: Evaluation, k: int) -> Evaluation:
    """The panel's evaluation with the sites of one expert."""
    sites, skew = jax.tree.map(lambda stacked: stacked[k], (point.sites, point.skew))
    return point._replace(sites=sites, skew=skew, mean=np.zeros(0))


def _pooled(whole: Objective, panel: _Panel) -> Objective:
    """The objective over θ whose evidence is the panel's."""

    class Pooled(Objective):
        def at(self, theta: Array, near: Evaluation | None = None, with_gradient: bool = True) -> Evaluation:
            point = panel.at(theta, near)
            value, slope = _log_prior(panel.objectives[0].program, point.theta) if self.prior else (0.0, 0.0)
            return point._replace(value=point.value + float(value), gradient=point.gradient + slope)

    return Pooled(whole.solver, whole.program.replace(rank=panel.objectives[0].program.rank), whole.prior)


@float64
def committee(
    X: Any,
    y: Any,
    model: Callable[..., Any] | None = None,
    method: Approximation | None = None,
    *,
    experts: int | None = None,
    robust: bool = False,
    seed: int = 0,
    **options: Any,
) -> Machine:
    """GPs on random parts of the rows, combined at prediction. They share the θ that maximises their summed evidence.

    The experts run in threads, or wherever `joblib.parallel_config` says, such as on a Dask cluster.

    Tresp (2000); the robust weights are from Deisenroth & Ng (2015).

    Args:
        X, y, seed: as for `bayesgp.fit`.
        model: any model. Left out, it is guessed from y: normal noise, logistic or softmax.
        method: of each expert: `Laplace()` if left out, or `Exact`, `EP` or `Variational`.
        experts: the number of parts. By default each has at most 500 rows.
        robust: weigh each expert by how much it knows about the new row.
        options: for the model, such as `kernel` and `noise`.

    Returns:
        A `Fit` that predicts, and has no evidence, leave-one-out or saved form.

    Raises:
        InputError: the data or an option is wrong, or there are more experts than rows.
        UnsupportedError: the method does not give one Gaussian over t.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.machines.committee(x, y, experts=2, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1)
        >>> print(fit.predict([1.5, 4.5]).mean.round())
        [ 1. -1.]
    """
    method = Laplace() if method is None else method
    if (
        not isinstance(method, Exact | Laplace | EP | Variational)
        or method.hyper == "integrate"
        or not method.factorises
    ):
        raise UnsupportedError(
            "An expert needs a Gaussian over t at one θ. Use bg.Exact(), Laplace(), EP() or Variational()."
        )
    program, inputs, target = bound(model or usual_model(y), X, y, seed, **options)
    n, rng = program.shape[0], np.random.default_rng(seed)
    experts = -(-n // ROWS) if experts is None else experts
    check_count("experts", experts)
    if experts > n:
        raise InputError(f"experts may be at most the number of rows, {n}, and is {experts}.")
    slots = np.arange(experts * -(-n // experts)).reshape(-1, experts).T
    parts, keep = rng.permutation(n)[slots % n], (slots < n).astype(float)
    programs = [program.on_rows(rows).replace(keep=kept) for rows, kept in zip(parts, keep)]
    check_memory(programs[0], "Use more experts.")
    whole = method.objective(program)
    with sharing_cores(), Parallel(n_jobs=n_jobs(), prefer="threads") as parallel:
        objective = _pooled(whole, _Panel([Objective(whole.solver, part, False) for part in programs], parallel))
        search = Search(objective, method.starts, data_led=False)
        mode = search.polish(search.modes(rng)[0])
    components = [method.component(part, _of_expert(mode, k))[0] for k, part in enumerate(programs)]
    component = Committee(parts, keep, jax.tree.map(lambda *leaves: np.stack(leaves), *components), bool(robust))
    doubts = search.doubts(mode)
    if not mode.converged:
        doubts.append(Doubt("latent_not_converged", "An expert did not converge for t. Try another method."))
    warn(doubts)
    outcome = outcome_of(program, mode.theta, component, doubts, experts=int(experts))
    return Machine("Committee", {"experts": experts, "robust": robust}, seed, FitState(outcome, inputs, target))
