"""The noise model that each kind of target gets when none is named."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesgp import models
from bayesgp.tables.encoding import guess_kind
from bayesgp.tables.encoding.cells import try_numbers
from bayesgp.tables.encoding.targets import as_column

WIDE = 3.0  # the ratio of the greatest y to the least, below which effects that multiply look like ones that add
MANY_ZEROS = 0.05  # the share from which some may be structural


class Default(NamedTuple):
    """What is done with one kind of target."""

    description: str  # follows the target's name in a sentence
    models: tuple[Callable[..., Any], ...]  # a search weighs at least these, and a single fit takes the first
    for_machines: Callable[..., Any]  # for the kernel machines and the estimators, which have logit links and no counts


DEFAULTS = {
    "binary": Default("has two values", (models.probit,), models.logistic),
    "classes": Default("holds classes", (models.softmax,), models.softmax),
    "ordinal": Default("holds ordered classes", (models.ordinal,), models.softmax),
    "count": Default("holds counts", (models.poisson, models.negative_binomial), models.gaussian),
    "real": Default("holds measurements", (models.gaussian, models.student_t), models.gaussian),
    "successes": Default("counts successes", (models.binomial, models.beta_binomial), models.gaussian),
    "survival": Default(
        "holds survival times", (models.weibull, models.loglogistic, models.lognormal), models.gaussian
    ),
}
_KIND_BY_OPTION = {"trials": "successes", "trials_column": "successes", "exposure": "count"}
_KIND_BY_OPTION |= dict.fromkeys(("event", "entry"), "survival")
_KIND_BY_OPTION |= dict.fromkeys(("error", "censored", "upper", "limits"), "real")


def kind_of(y: Any, options: Mapping[str, Any]) -> str:
    """The key of `DEFAULTS` for y, which the data of each row may settle."""
    for option, kind in _KIND_BY_OPTION.items():
        if options.get(option) is not None:
            return kind
    return "ordinal" if getattr(as_column(y).dtype, "ordered", False) else guess_kind(y)


def _with_exact_ends(values: np.ndarray) -> tuple[Callable[..., Any], ...]:
    """For shares that reach 0 or 1, and for amounts that are often 0. No density can be weighed against these."""
    inside = values[(values > 0) & (values != 1)]
    if values.min() < 0 or len(np.unique(inside)) < 0.5 * min(len(inside), 20) or not len(inside):
        return ()
    if values.max() <= 1 and np.mean((values == 0) | (values == 1)) > MANY_ZEROS:
        return (models.ordered_beta,)
    return (models.tweedie, models.hurdle_gamma, models.hurdle_lognormal) if np.mean(values == 0) > MANY_ZEROS else ()


def _of_measurements(values: np.ndarray, is_complete: bool, grows: bool) -> tuple[Callable[..., Any], ...]:
    found = DEFAULTS["real"].models + (models.heteroscedastic,) * is_complete
    if 0 < (1 if grows else WIDE) * values.min() < values.max():
        found += (models.lognormal, models.gamma)
    return (*found, models.beta) if values.min() > 0 and values.max() < 1 else found


def noise_models(y: Any, options: Mapping[str, Any], over_time: bool = False) -> tuple[Callable[..., Any], ...]:
    """All that a search weighs for y, with the plain one first. `over_time`, any positive y may grow by a factor."""
    kind = kind_of(y, options)
    found = DEFAULTS[kind].models
    if kind == "survival":
        return (*found, models.cox)
    if kind not in ("classes", "count", "real") or options.get("error") is not None:
        return found
    values = try_numbers(as_column(y))
    if kind == "classes":
        return (*found, models.ordinal) if as_column(y).dtype.kind in "iuf" else found
    if kind == "count":
        extra = (models.zero_inflated_poisson, models.zero_inflated_negative_binomial, models.hurdle_negative_binomial)
        return found + extra * bool(np.mean(values == 0) > MANY_ZEROS)
    is_complete = all(options.get(name) is None for name in ("censored", "upper", "limits"))
    return (is_complete and _with_exact_ends(values)) or _of_measurements(values, is_complete, over_time)


def as_rounded(y: Any, options: Mapping[str, Any]) -> tuple[Callable[..., Any], ...]:
    """For whole numbers that are seldom 0, the models of measurements, which can scatter less than counts do.

    Over a step of 1 their density stands for a probability.
    """
    if kind_of(y, options) != "count" or options.get("exposure") is not None:
        return ()
    values = try_numbers(as_column(y))
    if np.mean(values == 0) > MANY_ZEROS:
        return ()
    # Among a few values, a noise that can shrink on some rows alone would make its density soar on their ties.
    return _of_measurements(values, True, False) if len(np.unique(values)) > 10 else (models.gaussian,)
