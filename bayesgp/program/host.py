"""A program's trace as the host reads it: the GP, the prior and the likelihood at one θ, and the way back to θ."""

from typing import Any, NamedTuple

import jax
import numpy as np

from bayesgp.linalg import Tape
from bayesgp.program.outline import Outline
from bayesgp.program.rows import LastStage, RowDensity, Rows
from bayesgp.program.stages import Evaluator
from bayesgp.terms.base import Prior
from bayesgp.utilities.arrays import Array, Theta, flatten
from bayesgp.utilities.runtime import padded_rows

KEPT = 2  # values of θ whose results are kept, since several steps of a fit each ask for them


class Values(NamedTuple):
    """What the program computes from θ."""

    theta: np.ndarray
    prior: Prior
    log_prior: np.ndarray
    last_stage: LastStage
    moving: list[np.ndarray]  # the arrays among all these that depend on θ

    def tape(self) -> Tape:
        """A tape on which solvers note the gradient of their evidence in those arrays."""
        return Tape([array for array in self.moving if array.dtype.kind == "f"])


class Host:
    """The outline of a program on its n rows, which are padded if the program is built in."""

    def __init__(self, outline: Outline, data: list[np.ndarray], n: int, is_padded: bool) -> None:
        self.outline, self.n = outline, n
        self.evaluator = Evaluator(outline.split, data)
        self._padding = padded_rows(n) if is_padded else None
        self._plan = outline.split.plan("model", "rows")
        self._variables, self._structure = flatten(self._plan.early)
        self._recent: dict[bytes, Values] = {}
        self.roles: Any = None  # of the entries of θ, once a search has found them

    def at(self, theta: Theta) -> Values:
        theta = np.array(theta, dtype=float)
        if (found := self._recent.get(theta.tobytes())) is not None:
            return found
        plan, values = self._plan, self.evaluator.values(self._plan, theta)
        prior, log_prior = self._structure.unflatten([values[id(variable)] for variable in self._variables])
        if self._padding is not None:
            prior = Prior(prior.kernels, *(by_row[: self.n] for by_row in prior[1:]))
        moving = [values[id(variable)] for variable in plan.moving.outputs]
        found = Values(theta, prior, log_prior, LastStage(plan.latent.piece, plan.latent.given(values)), moving)
        self._recent = dict([*list(self._recent.items())[1 - KEPT :], (theta.tobytes(), found)])
        return found

    def rows(self, values: Values, counts: Array | None) -> Rows:
        """The likelihood at θ, in which each row counts so many times."""
        if self._padding is not None and counts is not None:
            counts = np.concatenate([counts, np.zeros(len(self._padding) - self.n)])
        return Rows(RowDensity(values.last_stage, counts), self.n, self._padding)

    def gradient(self, values: Values, tape: Tape, prior_weight: float = 0.0) -> np.ndarray:
        """The gradient in θ of all that is on the tape, plus a multiple of that of the log prior."""
        slopes = [tape.gradient(array) if array.dtype.kind == "f" else None for array in values.moving]
        for place, array in enumerate(values.moving):
            if array is values.log_prior:
                slopes[place] = np.asarray(prior_weight)
        return self.evaluator.gradient(
            self._plan, values.theta, [each if each is None else np.asarray(each) for each in slopes]
        )

    def checks(self, theta: Theta, f: Array) -> dict[str, Any]:
        """The results of the outline that the contract looks at."""
        found = self.evaluator.with_latent("checks")(
            np.asarray(theta), f if self._padding is None else f[self._padding]
        )
        return (
            found if self._padding is None else jax.tree.map(lambda each: each[: self.n] if each.ndim else each, found)
        )

    @property
    def inputs_move(self) -> bool:
        """Whether the inputs of the GP depend on θ."""
        return self.outline.split.level(self._plan.early[0].X) > 0
