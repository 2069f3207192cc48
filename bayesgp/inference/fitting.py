"""Data in, a method run, a `Fit` out."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bayesgp import formulas
from bayesgp.fits import Fit
from bayesgp.inference import estimates, representation
from bayesgp.inference.approximations import EP, MAP, Exact, Laplace, Method, Variational
from bayesgp.inference.samplers import NUTS, SMC, Gibbs
from bayesgp.prediction.state import FitState
from bayesgp.program import Model, Program
from bayesgp.program.binding import bind, learn_target
from bayesgp.program.limits import check_memory
from bayesgp.program.response import naming
from bayesgp.program.row_data import with_needs
from bayesgp.program.simulation import prior_draws
from bayesgp.tables.encoding import Inputs, Target, check_lengths
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.errors import ConvergenceWarning, InputError
from bayesgp.utilities.parallel import blas_for
from bayesgp.utilities.progress import step
from bayesgp.utilities.runtime import float64

METHODS: dict[str, type[Method]] = {m.__name__: m for m in (Exact, MAP, Laplace, EP, Variational, NUTS, Gibbs, SMC)}


def fit(model: Callable[..., Any], X: Any, y: Any = None, method: Method | None = None, *, seed: int = 0) -> Fit:
    """The posterior of a GP model.

    A doubtful fit warns with `ConvergenceWarning`, and keeps the reasons in `fit.diagnostics.doubts`.

    Args:
        model: a NumPyro program such as `models.probit`, a `Model` that sets its options, or a `formula`.
        X: an array of shape (n, d) or (n,), or a data frame, whose text columns are categories.
        y: n numbers, counts or labels. A formula takes y from the table X, and the method may stand here.
        method: `NUTS()` if left out; or `Exact`, `MAP`, `Laplace`, `EP`, `Variational`, `Gibbs` or `SMC`.
        seed: the same seed gives the same fit.

    Returns:
        A `Fit`: p(t, θ | y) ∝ p(y | t, θ) p(t | θ) p(θ), as the method represents it.

    Raises:
        InputError: the data, the program or an option is wrong.
        UnsupportedError: the method cannot serve this model.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> print(fit.predict([1.5, 4.5]).mean.round(1))
        [ 1.  -0.9]
    """
    if isinstance(y, Method) and method is None:
        method = y
        y = None
    method = checked_method(method)
    check_count("seed", seed, least=0)
    y = formulas.response(model, X, y)
    if y is None:
        raise InputError("fit needs y. For draws from the prior use bayesgp.simulate.")
    with step(type(method).__name__, shown=method.settings.get("progress")):
        result = run(method, *prepare(model, X, y, method.factorises), seed)
    warn(result.diagnostics.doubts)
    return result


def checked_method(method: Any) -> Method:
    """`method`, or the default one for None."""
    if method is not None and not isinstance(method, Method):
        raise InputError(f"method must be one of {', '.join(f'bg.{name}()' for name in METHODS)}, and is {method!r}.")
    return NUTS() if method is None else method


def prepare(model: Callable[..., Any], X: Any, y: Any, whole: bool = True) -> tuple[Program, Inputs, Target]:
    """Encode the data, and bind the model to it. Without y the default priors are those of a unit-scale y.

    `whole` is False for a caller that never factorises the covariance of all rows.
    """
    X, y, left_out = formulas.complete_rows(Model(model), X, y)
    model, inputs = formulas.settle(Model(model), X)
    inputs = dataclasses.replace(inputs, left_out=left_out)
    encoded = inputs.encode(X)[:, 0] if inputs.flat else inputs.encode(X)
    model, target = learn_target(model, inputs, encoded, y)
    values = np.zeros(len(encoded), float if target.codes is None else target.codes.dtype)
    if y is not None:
        values = target.encode(y)
        check_lengths(encoded, values)
    with naming(y):
        program = bind(model, inputs, encoded, values, y is not None, whole)
    is_constant = np.all(values == values[0]) and program.layout.column_of("upper") is None
    if y is not None and target.kind == "real" and "y" in program.defaults and program.size and is_constant:
        cause = "there is only one row" if len(values) == 1 else "it is constant"
        raise InputError(f"The scale of {target.name!r} cannot be learnt: {cause}. Give every hyperparameter a value.")
    return program, with_needs(inputs, program), target


@float64
def run(method: Method, program: Program, inputs: Inputs, target: Target, seed: int) -> Fit:
    """Fit a bound program, and keep quiet about doubts."""
    outcome = representation.run(method, program, seed)
    with blas_for(outcome.mixture.program.work):
        outcome = outcome.doubting(estimates.doubts(method, FitState(outcome, inputs, target)))
    return Fit(type(method).__name__, method.settings, int(seed), FitState(outcome, inputs, target))


def method_of(result: Fit) -> Method:
    """The method that made a fit, with the choice that it made then."""
    chosen = {"corrected": "corrected" in result.info} if result.method == "Laplace" else {}
    return METHODS[result.method](**result.settings | chosen)


def warn(doubts: Iterable[str]) -> None:
    """Raise each doubt as a warning at the user's call."""
    for doubt in doubts:
        warnings.warn(doubt, ConvergenceWarning, stacklevel=3)


def simulate(
    model: Callable[..., Any], X: Any, count: int = 1, *, y: Any = None, seed: int = 0
) -> dict[str, np.ndarray]:
    """Draws of every site from the prior, t and y among them.

    Args:
        model, X: as for `fit`.
        count: the number of draws.
        y: default priors follow its units, as in a fit. If it is left out they are those of a unit-scale y. A
            formula takes it from X, if it is there.
        seed: the same seed gives the same draws.

    Returns:
        Arrays by site name, each with a first axis of length `count`. Labels come as their codes.

    Raises:
        InputError: the data, the program or an option is wrong.
        UnsupportedError: a prior is improper, or the covariance is `Vecchia`.

    Example:
        >>> import bayesgp as bg
        >>> draws = bg.simulate(bg.models.gaussian, [0, 1, 2, 3, 4, 5], 10)
        >>> draws["noise"].shape, draws["y"].shape
        ((10,), (10, 6))
    """
    check_count("count", count)
    y = formulas.checked_response(model, X, y, optional=True)
    program = prepare(model, X, y)[0]
    check_memory(program)
    return prior_draws(program, count, np.random.default_rng(seed))[2]
