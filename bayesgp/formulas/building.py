"""The kernel of one predictor: a sum with one or more summands for each term."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from bayesgp.formulas import linear, smooths
from bayesgp.formulas.coding import Coder
from bayesgp.formulas.given import GivenPriors
from bayesgp.formulas.grouping import coded_edges
from bayesgp.formulas.parts import Autoregression, GroupEffects, Interaction, Known, Part, Predictor, Smooth
from bayesgp.kernels import Graph, Kernel
from bayesgp.kernels.coefficients import Offset
from bayesgp.kernels.networks import Edges


class Built(NamedTuple):
    """The kernel of one output."""

    kernel: Kernel
    terms: tuple[str, ...]  # the name of the term that each of its summands belongs to
    dropped: list[str]  # the coefficients that other columns made redundant


@dataclass(frozen=True)
class Builder:
    """Builds the kernel of one output. `prefix` begins each of its names.

    `pinned` is for a program whose other parameters carry the level of t, as cut points do. The intercept is then 0
    at the columns' means.
    """

    coder: Coder
    given: GivenPriors
    graphs: Mapping[str, Edges]
    prefix: str = ""
    pinned: bool = False

    def build(self, predictor: Predictor) -> Built:
        coefficients, dropped = linear.coefficients(predictor, self.coder, self.given, self.prefix, self.pinned)
        terms = {"Intercept": [coefficients["Intercept"]]} if predictor.intercept else {}
        for part in predictor.parts:
            if not isinstance(part, Interaction):
                terms[part.name] = self._summands(part, predictor)
            elif part.name in coefficients:
                terms[part.name] = [coefficients[part.name]]
        if not terms:
            raise predictor.place.error("every column of these terms is 0.")
        names = tuple(self.prefix + name for name, summands in terms.items() for _ in summands)
        return Built(_balanced_sum([summand for summands in terms.values() for summand in summands]), names, dropped)

    def _summands(self, part: Part, predictor: Predictor) -> list[Kernel]:
        name = self.prefix + part.name
        match part:
            case Smooth():
                return smooths.summands(part, name, self.coder, self.given, predictor)
            case GroupEffects():
                return [linear.group_effects(part, self.coder, self.given, self.prefix)]
            case Autoregression():
                column = part.variable.column
                edges = coded_edges(self.graphs[column], self.coder.columns[column], self.coder.encoded[column])
                values = {key: self.given.take(f"{name}_{key}") for key in ("amplitude", "rho")}
                return [Graph(edges).changed(columns=column, name=name, **values)]
        assert isinstance(part, Known)
        return [Offset(columns=self.coder.number(part.variable), name=name)]


def _balanced_sum(kernels: list[Kernel]) -> Kernel:
    """The sum in order, as a shallow tree."""
    if len(kernels) <= 4:
        return functools.reduce(operator.add, kernels)
    half = len(kernels) // 2
    return _balanced_sum(kernels[:half]) + _balanced_sum(kernels[half:])
