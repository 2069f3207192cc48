"""From a table to a report: choose a model, then fit it by each method."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from bayesgp import formulas, inference
from bayesgp.approximate import EP, MAP, Laplace, Method
from bayesgp.arguments import check_count
from bayesgp.assess.decisions import Rule
from bayesgp.defaults import DEFAULTS
from bayesgp.encoding import check_lengths, guess_kind
from bayesgp.errors import InputError, UnsupportedError
from bayesgp.kernels import Kernel
from bayesgp.posterior import Fit
from bayesgp.program import Program
from bayesgp.reporting import choosing
from bayesgp.reporting.result import Report, assemble
from bayesgp.reporting.study import Study
from bayesgp.runtime import in_threads

MOST_WORK = 1e9  # that of 1,000 rows with one GP


def analyse(
    X: Any,
    y: Any,
    X_test: Any,
    y_test: Any,
    *,
    models: Sequence[Callable[..., Any]] | None = None,
    kernels: Mapping[str, Kernel] | None = None,
    options: Mapping[str, Any] | None = None,
    sampler: Method | None = None,
    loss: Any = None,
    seed: int = 0,
    title: str | None = None,
    notes: Iterable[str] = (),
) -> Report:
    """Weigh some models by their evidence, and fit the winner by MAP, Laplace, EP and NUTS.

    Args:
        X, y: the training rows.
        X_test, y_test: the held-out rows. They play no part in the choice.
        models: programs or formulas. Left out, they follow from y: probit, softmax, Poisson against negative
            binomial, or normal against Student-t noise.
        kernels: by name. Left out, they are RBF, Matérn 3/2 and, without `approx`, linear.
        options: for every model, such as `approx` and `exposure`.
        sampler: the reference method, `NUTS()` if left out.
        loss: as for `Prediction.decide`.
        seed: the same seed gives the same report.
        title, notes: text to show on the page.

    The candidates run side by side through joblib: in threads, or as `joblib.parallel_config` says.
    """
    sampler, notes = inference.checked_method(sampler), [notes] if isinstance(notes, str) else list(notes)
    check_count("seed", seed, least=0)
    if y is None or X_test is None or y_test is None:
        raise InputError("An analysis needs y, and held-out rows in X_test and y_test.")
    reason, usual = ("", ()) if models is not None else DEFAULTS[guess_kind(y)][:2]
    offered = choosing.candidates(usual if models is None else models, kernels, options or {})

    for model in offered.values():
        formulas.checked_response(model, X, y)
    leading = {noise: model for (noise, _), model in reversed(offered.items())}
    program, inputs, target = inference.prepare(next(iter(offered.values())), X, y)
    check_lengths(inputs.encode(X_test), target.encode(y_test))
    Rule.of(target, loss, None)
    _check_size(program)
    if reason:
        notes.insert(0, f"{target.name} {reason}, so the noise model is {' or '.join(reversed(leading))}.")

    dear, every = choosing.work(program) > choosing.DEAR, models is not None and kernels is not None
    model, choice = choosing.choose(offered, X, y, seed, dear, every)
    fits, skipped = _rungs(inference.prepare(model, X, y), sampler, seed)
    study = Study.of(
        fits, X_test, y_test, Rule.of(fits[type(sampler).__name__].state.target, loss, None), choice, title
    )
    inference.warn(study.doubts)
    return Report(dataclasses.replace(study, notes=(*notes, *study.notes), skipped=skipped))


def examine(
    model: Callable[..., Any],
    X: Any,
    y: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    choice: choosing.Choice,
    groups: Any = None,
    forward: Any = None,
    folds: Any = None,
    sampler: Method | None = None,
    loss: Any = None,
    seed: int = 0,
    title: str | None = None,
    notes: Iterable[str] = (),
) -> Report:
    """The report of a model that was chosen elsewhere."""
    fits, skipped = _rungs(inference.prepare(model, X, y), inference.checked_method(sampler), seed)
    return assemble(fits, X_test, y_test, loss=loss, choice=choice, title=title, notes=notes, skipped=skipped)


def _check_size(program: Program) -> None:
    if program.representation.exact and choosing.work(program) > MOST_WORK:
        n, C = program.shape
        outputs = f" with {C} GPs" if C > 1 else ""
        raise InputError(
            f"{n:,} training rows{outputs} are too many for a report with the full covariance. Use "
            f"approx=bg.Nystrom({100 if C < 4 else 50}) as an option, and raise the rank if it warns; or use at most "
            f"{int(n * (MOST_WORK / choosing.work(program)) ** (1 / 3) + 1e-6):,} rows."
        )


def _rungs(bound: tuple[Any, Any, Any], sampler: Method, seed: int) -> tuple[dict[str, Fit], dict[str, str]]:
    """The fits by method, and the reason for each method that cannot serve the model."""

    def attempt(method: Method) -> Fit | str:
        try:
            return inference.run(method, *bound, seed)
        except UnsupportedError as error:
            return error.reason

    methods = [MAP(), Laplace(), EP()]
    found = {type(method).__name__: result for method, result in zip(methods, in_threads(attempt, methods))}
    fits = {name: result for name, result in found.items() if isinstance(result, Fit)}
    fits[type(sampler).__name__] = inference.run(sampler, *bound, seed)
    return fits, {name: result for name, result in found.items() if isinstance(result, str)}
