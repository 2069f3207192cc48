"""From a table to a report: choose a model, then fit it by each method."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from bayesgp import formulas, inference
from bayesgp.approximate import Method
from bayesgp.arguments import check_count
from bayesgp.assess.decisions import Rule
from bayesgp.defaults import DEFAULTS
from bayesgp.encoding import check_lengths, guess_kind
from bayesgp.errors import InputError
from bayesgp.kernels import Kernel
from bayesgp.reporting import choosing
from bayesgp.reporting.examining import examine
from bayesgp.reporting.result import Report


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
    inference.checked_method(sampler)
    notes = [notes] if isinstance(notes, str) else list(notes)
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
    if reason:
        notes.insert(0, f"{target.name} {reason}, so the noise model is {' or '.join(reversed(leading))}.")

    dear, every = choosing.work(program) > choosing.DEAR, models is not None and kernels is not None
    model, choice = choosing.choose(offered, X, y, seed, dear, every)
    shown = {"choice": choice, "title": title, "notes": notes}
    return examine(model, X, y, X_test, y_test, sampler=sampler, loss=loss, seed=seed, **shown)
