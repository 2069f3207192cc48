"""The kernels of a formula's coefficients, and of its group effects."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesgp.formulas.coding import Coded, Coder
from bayesgp.formulas.given import GivenPriors
from bayesgp.formulas.margins import Margin, Residuals, aliases
from bayesgp.formulas.parts import GroupEffects, Interaction, Known, Predictor
from bayesgp.kernels import Kernel
from bayesgp.kernels.coefficients import Regression
from bayesgp.kernels.effects import Effects
from bayesgp.kernels.factors import SameLevel
from bayesgp.priors import Hyper, counted, mean_of
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, quoted

INTERCEPT = "Intercept"
MAX_EFFECTS = 10  # that are correlated within one group term
MOST_ROUNDING = 1e-3  # of a product, over the size that it has about a nearby origin


class _Matrix:
    """The columns of some coded terms on the training rows, after a column of ones if there is an intercept."""

    def __init__(self, coder: Coder, terms: Sequence[Coded], intercept: bool) -> None:
        columns = [(term, column) for term in terms for column in term.columns]
        n = len(coder.table)
        self.names = [INTERCEPT] * intercept + [column.name for _, column in columns]
        self.margins = [Margin()] * intercept + [term.margin for term, _ in columns]
        self.values = np.column_stack([np.ones(n)] * intercept + [coder.product(column) for _, column in columns])
        self.sizes = np.array([np.sqrt(n)] * intercept + [coder.size(column) for _, column in columns])

    def aliases(self, order: Sequence[int]) -> dict[int, np.ndarray]:
        """Each of these columns that repeats those before it, with the weight of every column in it."""
        found = aliases(np.asarray(counted(self.values))[:, order], self.sizes[order]) if order else {}
        return {order[k]: np.bincount(order, weights, len(self.names)) for k, weights in found.items()}

    def check_precision(self, terms: Sequence[Coded]) -> None:
        """Refuse a product whose variation is lost in its rounding."""
        rounding = np.finfo(float).eps * np.linalg.norm(self.values, axis=0)
        for term in (term for term in terms if len(term.term.variables) > 1):
            own = np.array([margin == term.margin for margin in self.margins]) & (self.sizes > 0)
            if np.any(rounding[own] > MOST_ROUNDING * self.sizes[own]):
                raise term.term.place.error(
                    f"the columns of {quoted(term.term.name)} lie so far from 0, for their spread, that rounding "
                    "swamps their product. Measure them from a nearby origin."
                )

    def collinear(self, j: int, weights: np.ndarray) -> InputError:
        """The error for a column that repeats others."""
        column, name = self.values[:, j], quoted(self.names[j])
        if not np.ptp(column):
            cause = "is constant, and so collinear with 'Intercept'" if column[0] else "is 0 in every row"
            return InputError(f"The column of the coefficient {name} {cause}. Drop it, or give it a prior.")
        others = itertools.compress(self.names, np.abs(weights) * self.sizes > 1e-6 * self.sizes[j])
        return InputError(
            f"The column of the coefficient {name} is collinear with {listed(others)}, so the data cannot tell their "
            "effects apart. Drop one of them, or give it a prior."
        )


def _independent(coder: Coder, terms: list[Coded], intercept: bool, given: set[str]) -> list[Coded]:
    """The terms less each column that those before it span, as R's lm drops them. One with a `given` prior stays.

    An input that adds nothing at all is more likely a mistake than a design, and is refused.
    """
    matrix = _Matrix(coder, terms, intercept)
    matrix.check_precision(terms)
    found = matrix.aliases([j for j, name in enumerate(matrix.names) if name not in given])
    dropped = {matrix.names[j]: j for j in found}
    kept = []
    for term in terms:
        columns = [column for column in term.columns if column.name not in dropped]
        if not columns and len(term.term.variables) == 1:
            first = dropped[term.columns[0].name]
            raise matrix.collinear(first, found[first])
        kept.append(term._replace(columns=columns))
    return kept


class LinearPredictor(NamedTuple):
    """The coefficients of one predictor."""

    kernels: dict[str, Kernel]  # by the name of the term
    dropped: list[str]  # the coefficients that other columns made redundant


def coefficients(predictor: Predictor, coder: Coder, given: GivenPriors, prefix: str, pinned: bool) -> LinearPredictor:
    """The intercept and each term of coefficients. `prefix` and `pinned` are those of the `Builder`."""
    intercept = predictor.intercept
    coded = coder.code([part for part in predictor.parts if isinstance(part, Interaction)], intercept)
    written = [INTERCEPT] * intercept + [column.name for term in coded for column in term.columns]
    if not written:
        return LinearPredictor({}, [])
    priors = {name: prior for name in written if (prior := given.take(prefix + name)) is not None}
    terms = _independent(coder, coded, intercept, set(priors))
    whole = {Margin()} if intercept else set()
    for before, term in zip(coded, terms):
        coder.keep(term)
        if len(term.columns) < len(before.columns):
            coder.watch_cells(term)
        else:
            whole.add(term.margin)

    matrix = _Matrix(coder, terms, intercept)
    is_given = [name in priors for name in matrix.names]
    aliased = matrix.aliases(np.argsort(is_given, kind="stable").tolist()) if priors else {}
    level = Margin() if intercept else next((term.margin for term in terms if term.is_level), None)
    residuals = Residuals.of(matrix.values, matrix.margins, whole, level, aliased).sparing(is_given)
    # A prior that the user gives for the level is in the user's origin.
    centred = level is not None and not any(own for own, each in zip(is_given, matrix.margins) if each == level)
    offsets = [coder.number(part.variable) for part in predictor.parts if isinstance(part, Known)]
    shift = float(sum(mean_of(coder.values(name)) for name in offsets))

    def kernel(name: str, margin: Margin) -> Kernel:
        own = [j for j, each in enumerate(matrix.margins) if each == margin]
        lower = [int(j) for j in np.flatnonzero(residuals.is_lower[:, own].any(axis=1)) if j >= intercept]
        columns = [] if name == INTERCEPT else own + lower  # centring stands for the column of ones
        return Regression(
            [matrix.names[j] for j in columns],
            0.0 if pinned and name == INTERCEPT else None,
            priors={prefix + matrix.names[j]: priors[matrix.names[j]] for j in own if is_given[j]},
            labels=tuple(prefix + matrix.names[j] for j in own),
            mixing=residuals.mixing[np.ix_(columns, own)] if lower else None,
            spreads=residuals.spreads[own],
            centred=centred,
            level=margin == level,
            through_origin=level is None,
            shift=shift,
            name=prefix + name,
        )

    margins = {INTERCEPT: Margin()} if intercept else {}
    margins |= {term.term.name: term.margin for term in terms if term.columns}
    kept = set(matrix.names)
    dropped = [prefix + name for name in written if name not in kept]
    return LinearPredictor({name: kernel(name, margin) for name, margin in margins.items()}, dropped)


def group_effects(part: GroupEffects, coder: Coder, given: GivenPriors, prefix: str) -> Kernel:
    """Correlated effects have their default priors at the columns' means, as coefficients do."""
    groups = [group.column for group in part.groups]
    terms = sorted(coder.code(part.slopes, part.intercept), key=lambda term: part.slopes.index(term.term))
    for term in terms:
        coder.keep(term)
    matrix = _Matrix(coder, terms, part.intercept)
    count = len(matrix.names)
    if part.correlated and count > MAX_EFFECTS:
        raise part.place.error(
            f"{count} effects are too many to correlate; the limit is {MAX_EFFECTS}. Write || in place of |."
        )
    effects = Effects(
        columns=matrix.names[part.intercept :],
        labels=tuple(matrix.names),
        intercept=part.intercept,
        correlated=part.correlated,
        name=prefix + ":".join(groups),
    )
    reported = effects.sites
    priors = given.take_all(reported)
    if part.correlated:
        matrix.check_precision(terms)
        level = Margin() if part.intercept else next((term.margin for term in terms if term.is_level), None)
        aliased = matrix.aliases(list(range(count)))
        residuals = Residuals.of(matrix.values, matrix.margins, set(matrix.margins), level, aliased)
        at_means = _moved(effects, residuals)
        if any(site in given.priors for site in at_means.sites if site not in reported):
            effects = at_means
        else:
            spared = [any(j in reported[site] for site in priors) for j in range(count)]
            effects = _moved(effects, residuals.sparing(spared))
        priors |= given.take_all(site for site in effects.sites if site not in reported)
        _check_repeats(effects, priors)
    priors = {site: prior for site, prior in priors.items() if site in effects.sites}
    _check_correlations(effects, priors)
    return effects.changed(priors=priors) * SameLevel(groups)


def _moved(effects: Effects, residuals: Residuals) -> Effects:
    """The effects with their sites at the columns' means."""
    moved = tuple(bool(row.any()) for row in residuals.is_lower)
    return effects.changed(mixing=residuals.mixing, spreads=residuals.spreads, moved=moved) if any(moved) else effects


def _check_repeats(effects: Effects, priors: Mapping[str, Hyper]) -> None:
    """A whole summary may be given back as fixed values. It states the covariance twice, and the two must agree."""
    repeats = [site for site in priors if site not in effects.sites]
    if not repeats:
        return
    fixed = {site: prior for site, prior in priors.items() if isinstance(prior, float | np.ndarray)}
    if fixed.keys() >= {*effects.sites, *repeats}:
        size = len(effects.labels)
        sds, correlations = np.array([fixed[site] for site in list(effects.sites)[:size]]), np.eye(size)
        for site, (i, j) in list(effects.sites.items())[size:]:
            correlations[i, j] = correlations[j, i] = fixed[site]
        covariance = effects.mixing * sds @ correlations @ (effects.mixing * sds).T
        sds = np.sqrt(np.diag(covariance))
        implied = {1: sds, 2: covariance / np.outer(sds, sds)}
        places = {site: effects.reported_sites[site] for site in repeats}
        if all(np.isclose(fixed[site], implied[len(at)][at], rtol=0.01, atol=0) for site, at in places.items()):
            return
    raise InputError(
        f"priors sets {listed(repeats)} where the columns are 0, and also sets these effects at the columns' means. "
        "The one follows from the other, so give only one."
    )


def _check_correlations(effects: Effects, priors: Mapping[str, Hyper]) -> None:
    """The correlations with the first effect are free of each other. The rest are bound by those before them."""
    sites = {site: pair for site, pair in effects.sites.items() if len(pair) == 2}
    bound = [site for site, (i, _) in sites.items() if i > 0 and site in priors]
    if not bound:
        return
    if not all(isinstance(priors.get(site), float | np.ndarray) for site in sites):
        raise InputError(
            f"The range of {bound[0]} depends on the other correlations. Fix all of {listed(sites)}, or set "
            f"only those with {effects.labels[0]}."
        )
    matrix = np.eye(len(effects.labels))
    for site, (i, j) in sites.items():
        matrix[j, i] = priors[site]
    if np.linalg.eigvalsh(matrix)[0] <= 0:
        raise InputError(f"The values of {listed(sites)} are not those of a correlation matrix.")
