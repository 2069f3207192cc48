"""The noise models of a search: each is the real program on the screen's rows, with features in place of a kernel."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgp import inference
from bayesgp.kernels import Constant, Kernel
from bayesgp.linalg import Factored
from bayesgp.linalg.columns import Columns
from bayesgp.linalg.term import Term
from bayesgp.linalg.weight_space import KernelTerms, WeightSpace
from bayesgp.priors import LOGIT
from bayesgp.process import INTERCEPT
from bayesgp.program import Model, Program
from bayesgp.terms.base import Prior, Representation
from bayesgp.utilities.arrays import Array


class _FeatureTerm(Term):
    """Φ is given, and does not move with θ."""

    matrix: Array

    def factor(self) -> Array:
        return self.matrix


class FixedFeatures(Representation):
    """K = ΦΦᵀ for a matrix Φ that the search has put together, shape (n, m)."""

    matrix: Array

    @classmethod
    def build(cls, settled: Sequence[Self], prior: Prior, truncated: bool = False) -> Factored:
        terms = [
            KernelTerms(kernel, (_FeatureTerm((), kernel, own.matrix),)) for own, kernel in zip(settled, prior.kernels)
        ]
        return WeightSpace.of(terms, prior.X, Columns(prior.loc.shape[1], ()))

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return self.matrix.shape[1]


@dataclass(frozen=True, eq=False)
class Family:
    """A program whose only hyperparameters are those of its noise."""

    name: str
    program: Program
    spreads: tuple[float, ...]  # of t under each kernel, which the priors of amplitudes follow

    @classmethod
    def of(
        cls, program: Callable[..., Any], X: pd.DataFrame, y: pd.Series, options: Mapping[str, Any], rows: np.ndarray
    ) -> "Family":
        """On some rows, with the priors of all. X holds the columns that the options name."""
        known = inspect.signature(program).parameters.keys() - {"approx"} | {"weights"}
        options = {name: value for name, value in options.items() if name in known and _is_for_any_rows(value, len(y))}
        has_two = hasattr(program, "second_output") and not program.second_is_optional  # type: ignore[attr-defined]
        model = Model(program, kernel=[Constant(1.0)] * 2 if has_two else Constant(1.0), **options)
        bound = inference.prepare(model, X.assign(**{"_".join(["", *X.columns, ""]) + "1": 0.0}), y, whole=False)[0]
        levels = [
            [leaf for leaf in each.leaves if leaf.name == INTERCEPT] for each in bound.gp(np.zeros(bound.size))[0]
        ]
        spreads = tuple(float(own[0].amplitude if own else LOGIT.spread) for own in levels)  # type: ignore[arg-type]
        return cls(program.__name__, bound if len(rows) == len(y) else bound.on_rows(rows), spreads)

    def with_features(self, features: Sequence[np.ndarray]) -> Program:
        """The program under one matrix of features for each kernel."""
        return self.program.replace(
            approx=tuple(map(FixedFeatures, features)), rank=max(each.shape[1] for each in features)
        )


def _is_for_any_rows(option: Any, n: int) -> bool:
    """Whether an option is neither a formula nor a value for each row."""
    return not (isinstance(option, str) and "~" in option) and getattr(option, "shape", None) != (n,)
