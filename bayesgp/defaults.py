"""The noise model that each kind of target gets when none is named."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bayesgp import models


class Default(NamedTuple):
    """What is done with one kind of target."""

    description: str  # follows the target's name in a sentence
    models: tuple[Callable[..., Any], ...]  # a report weighs them all, and a single fit takes the first
    for_machines: Callable[..., Any]  # for the kernel machines and the estimators, which have logit links and no counts


DEFAULTS = {
    "binary": Default("has two values", (models.probit,), models.logistic),
    "classes": Default("holds classes", (models.softmax,), models.softmax),
    "ordinal": Default("holds ordered classes", (models.ordinal,), models.softmax),
    "count": Default("holds counts", (models.poisson, models.negative_binomial), models.gaussian),
    "real": Default("holds measurements", (models.gaussian, models.student_t), models.gaussian),
}
