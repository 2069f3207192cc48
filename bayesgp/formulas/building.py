"""The kernel of one predictor: a sum with one or more summands for each term."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesgp.errors import InputError
from bayesgp.formulas import smooths
from bayesgp.formulas.coding import Coder, check_independent
from bayesgp.formulas.given import Given
from bayesgp.formulas.grouping import Edges, coded_edges
from bayesgp.formulas.parts import Autoregression, GroupEffects, Interaction, Known, Part, Predictor, Smooth
from bayesgp.kernels import Graph, Kernel
from bayesgp.kernels.coefficients import Offset, Regression
from bayesgp.kernels.effects import Effects
from bayesgp.kernels.factors import SameLevel
from bayesgp.messages import listed
from bayesgp.priors import Hyper

MAX_EFFECTS = 10  # that are correlated within one group term


@dataclass(frozen=True)
class Builder:
    """Builds the kernel of one output. `prefix` begins each of its names.

    `pinned` is for a program whose other parameters carry the level of t, as cut points do. The intercept is then 0
    at the columns' means.
    """

    coder: Coder
    given: Given
    graphs: Mapping[str, Edges]
    prefix: str = ""
    pinned: bool = False

    def build(self, predictor: Predictor) -> tuple[Kernel, tuple[str, ...]]:
        """The kernel, and the name of the term that each of its summands belongs to."""
        linear = self._coefficients(predictor)
        terms = {"Intercept": [linear["Intercept"]]} if predictor.intercept else {}
        for part in predictor.parts:
            terms[part.name] = [linear[part.name]] if isinstance(part, Interaction) else self._summands(part)
        names = tuple(self.prefix + name for name, summands in terms.items() for _ in summands)
        return _balanced_sum([summand for summands in terms.values() for summand in summands]), names

    def _coefficients(self, predictor: Predictor) -> dict[str, Kernel]:
        """The intercept and each term of coefficients, by name."""
        terms = [part for part in predictor.parts if isinstance(part, Interaction)]
        coded, stand_in = self.coder.code(terms, predictor.intercept)
        columns: dict[str, list[str]] = {"Intercept": []} if predictor.intercept else {}
        columns |= {term.name: names for term, names in zip(terms, coded)}
        level = "Intercept" if stand_in is None else terms[stand_in].name
        labels = {term: tuple(self.prefix + name for name in names or [term]) for term, names in columns.items()}
        priors = {term: self.given.take_all(each) for term, each in labels.items()}

        free = [name for term, names in columns.items() for name in names if self.prefix + name not in priors[term]]
        free_intercept = predictor.intercept and not priors["Intercept"]
        check_independent({name: self.coder.values(name) for name in free}, free_intercept)

        offsets = [self.coder.number(part.variable) for part in predictor.parts if isinstance(part, Known)]
        shift = float(sum(np.mean(self.coder.values(name)) for name in offsets))
        centred = level in columns and not priors[level]  # a prior that the user gives is in the user's origin
        return {
            term: Regression(
                names,
                0.0 if self.pinned and term == "Intercept" else None,
                priors=priors[term],
                labels=labels[term],
                centred=centred,
                level=term == level,
                shift=shift,
                name=self.prefix + term,
            )
            for term, names in columns.items()
        }

    def _summands(self, part: Part) -> list[Kernel]:
        name = self.prefix + part.name
        match part:
            case Smooth():
                return smooths.summands(part, name, self.coder, self.given)
            case GroupEffects():
                return [self._effects(part)]
            case Autoregression():
                column = part.variable.column
                edges = coded_edges(self.graphs[column], self.coder.columns[column], self.coder.encoded[column])
                values = {key: self.given.take(f"{name}_{key}") for key in ("amplitude", "rho")}
                return [Graph(edges).changed(columns=column, name=name, **values)]
        assert isinstance(part, Known)
        return [Offset(columns=self.coder.number(part.variable), name=name)]

    def _effects(self, part: GroupEffects) -> Kernel:
        groups = [group.column for group in part.groups]
        slopes = [name for names in self.coder.code(part.slopes, part.intercept)[0] for name in names]
        labels = ("Intercept", *slopes) if part.intercept else tuple(slopes)
        if part.correlated and len(labels) > MAX_EFFECTS:
            raise part.place.error(
                f"{len(labels)} effects are too many to correlate; the limit is {MAX_EFFECTS}. Write || in place of |."
            )
        effects = Effects(
            columns=slopes,
            labels=labels,
            intercept=part.intercept,
            correlated=part.correlated,
            name=self.prefix + ":".join(groups),
        )
        priors = self.given.take_all([*effects.sd_sites, *effects.correlation_sites.values()])
        _check_correlations(effects, priors)
        return effects.changed(priors=priors) * SameLevel(groups)


def _check_correlations(effects: Effects, priors: Mapping[str, Hyper]) -> None:
    """The correlations with the first effect are free of each other. The rest are bound by those before them."""
    sites = effects.correlation_sites
    bound = [site for (i, _), site in sites.items() if i > 0 and site in priors]
    if not bound:
        return
    if not all(isinstance(priors.get(site), float | np.ndarray) for site in sites.values()):
        raise InputError(
            f"The range of {bound[0]} depends on the other correlations. Fix all of {listed(sites.values())}, or set "
            f"only those with {effects.labels[0]}."
        )
    matrix = np.eye(len(effects.labels))
    for (i, j), site in sites.items():
        matrix[j, i] = priors[site]
    if np.linalg.eigvalsh(matrix)[0] <= 0:
        raise InputError(f"The values of {listed(sites.values())} are not those of a correlation matrix.")


def _balanced_sum(kernels: list[Kernel]) -> Kernel:
    """The sum in order, as a shallow tree."""
    if len(kernels) <= 4:
        return functools.reduce(operator.add, kernels)
    half = len(kernels) // 2
    return _balanced_sum(kernels[:half]) + _balanced_sum(kernels[half:])
