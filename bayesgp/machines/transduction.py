"""EM with unlabelled rows for the logistic model, annealed as by Sindhwani, Keerthi & Chapelle (2006).

With t = mean + Φu over all rows, and a probability π_i of the second class for each of the m unlabelled ones, EM raises

    J = Σ_labelled log σ(±t_i) + Σ_unlabelled [π_i log σ(t_i) + (1 - π_i) log σ(-t_i)] - ½ uᵀu - T (m log 2 - H(π)),

where H is the entropy. The last term is never positive, so lowering the temperature T raises J as well. At T = 1 with
free π the unlabelled terms cancel. As T falls to 0, J becomes the log joint density of t and all the labels.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import entr, expit, logit

from bayesgp import models
from bayesgp.inference import warn
from bayesgp.kernels import Kernel
from bayesgp.machines.base import Machine, bound, outcome_of, tuned
from bayesgp.machines.logit import Logit
from bayesgp.posterior.expansion import Expansion
from bayesgp.prediction.state import FitState
from bayesgp.priors import Hyper
from bayesgp.program import Program
from bayesgp.program.limits import check_memory
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.parallel import one_blas_thread
from bayesgp.utilities.runtime import float64

TEMPERATURES = np.r_[0.9 ** np.arange(1, 8), 0.4 * 0.5 ** np.arange(9)]
STEPS = 30  # of EM at each temperature, at most


class _Run(NamedTuple):
    u: np.ndarray
    problem: Logit  # whose last targets are π
    trace: list[float]


def _expected(t: np.ndarray, temperature: float, balance: float | None) -> np.ndarray:
    """The E-step: π = σ((t - ν)/T), where ν makes the mean of π equal to `balance`."""
    if balance is None:
        return expit(t / temperature)
    ends = np.array([t.min() - 1, t.max() + 1]) - temperature * logit(balance)
    shift = brentq(lambda shift: expit((t - shift) / temperature).mean() - balance, *ends, xtol=1e-14)
    return expit((t - shift) / temperature)


def _anneal(problem: Logit, u: np.ndarray, labelled: int, temperatures: Any, balance: float | None) -> _Run:
    trace: list[float] = []
    for temperature in temperatures:
        for step in range(STEPS):
            pi = _expected(problem.latent(u)[labelled:], temperature, balance)
            problem = problem._replace(targets=np.r_[problem.targets[:labelled], pi])
            u = problem.mode(u)
            trace.append(problem.log_density(u) - temperature * float(np.sum(np.log(2) - entr(pi) - entr(1 - pi))))
            if step and trace[-1] - trace[-2] < 1e-4:
                break
    return _Run(u, problem, trace)


def _features(program: Program, theta: np.ndarray) -> np.ndarray:
    """Φ with K = ΦΦᵀ, without the directions whose prior variance is too small to move the logistic function."""
    prior = program.gp(theta)
    variances, vectors = np.linalg.eigh(prior.kernels[0].matrix(prior.X))
    lengths = np.sqrt(np.maximum(variances[::-1], 0.0))
    return (vectors[:, ::-1] * lengths)[:, lengths >= min(1e-4, lengths[0])]


@dataclass(frozen=True, eq=False, repr=False)
class TransductiveFit(Machine):
    """`labels` holds the class given to each unlabelled row, and `objective` J after each EM step of the best run."""

    labels: np.ndarray
    objective: np.ndarray


@float64
def transduce(
    X: Any,
    y: Any,
    unlabelled: Any,
    kernel: Kernel | None = None,
    *,
    mean: Hyper = None,
    soft: bool = False,
    balance: float | None = None,
    restarts: int = 10,
    seed: int = 0,
) -> TransductiveFit:
    """The joint mode of t and the missing labels, for two classes. It predicts by plugging in, as `MAP` does.

    The search is annealed EM, as by Sindhwani, Keerthi & Chapelle (2006).

    Args:
        X, y, seed: as for `bayesgp.fit`.
        unlabelled: more rows, with the columns of X.
        kernel, mean: as for `models.logistic`. Free values come from the labelled rows alone, which say little if few.
        soft: run plain EM instead. It stays at the labelled-only MAP, where it starts.
        balance: the share of the second class among the unlabelled rows; by default its share among the labelled.
        restarts: further runs from random starts. The run with the highest objective wins.

    Returns:
        A `Fit` with `labels`, the class of each unlabelled row, and `objective`, its value after each step of the best
        run.

    Raises:
        InputError: the data are wrong, or `balance` is not strictly between 0 and 1.

    Example:
        >>> from bayesgp import kernels, machines
        >>> machines.transduce([0, 5], ["a", "b"], [0.5, 1, 4, 4.5], kernels.RBF(1.0, 2.0)).labels.tolist()
        ['a', 'a', 'b', 'b']
    """
    check_count("restarts", restarts, least=0)
    if balance is not None and not (isinstance(balance, float) and 0 < balance < 1):
        raise InputError(f"balance must lie strictly between 0 and 1, and is {balance!r}.")
    known, inputs, target = bound(models.logistic, X, y, seed, kernel=kernel, mean=mean)
    extra, n, rng = inputs.encode(unlabelled), known.shape[0], np.random.default_rng(seed)
    program = known.replace(
        X=np.r_[known.X, extra[:, 0] if inputs.flat else extra],
        y=np.pad(known.y, (0, len(extra))),
        keep=np.pad(known.keep, (0, len(extra))),
        rank=n + len(extra),
    )
    check_memory(program, "Give fewer unlabelled rows.")
    with one_blas_thread():
        theta, doubts = tuned(known, rng)
        features, loc = _features(program, theta), program.gp(theta).loc
        r = features.shape[1]
        problem = Logit(features, np.zeros(r, int), np.array(program.y[:, None], float), np.ones(r), loc)
        start = problem._replace(design=features[:n], targets=problem.targets[:n], offset=loc[:n]).mode(np.zeros(r))
        share = None if soft else balance or float(known.y.mean())
        runs = [_anneal(problem, start, n, [1.0] if soft else TEMPERATURES, share)]
        for _ in range(0 if soft else restarts):  # each starts cooler, or it would forget its start
            cooler = TEMPERATURES[rng.integers(len(TEMPERATURES) // 2) :]
            runs.append(_anneal(problem, start + rng.standard_normal(r), n, cooler, share))
    u, problem, trace = max(runs, key=lambda run: run.trace[-1])
    component, codes = (
        Expansion(problem.derivatives(problem.point(u).f)[1], None, plug_in=True),
        (problem.targets[:, 0] > 0.5).astype(int),
    )
    program, labels = program.replace(y=codes), np.array(target.labels)[codes[n:]]
    warn(doubts)
    outcome = outcome_of(program, theta, component, doubts, objectives=[run.trace[-1] for run in runs])
    settings = {"soft": soft, "balance": share, "restarts": restarts}
    return TransductiveFit("Transduction", settings, seed, FitState(outcome, inputs, target), labels, np.array(trace))
