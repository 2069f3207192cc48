"""Coefficients and group effects. Each is a difference of a linear term between two rows made for the purpose."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgp.kernels import Constant, Linear
from bayesgp.kernels.coefficients import Weights
from bayesgp.kernels.effects import Effects
from bayesgp.kernels.factors import Multiplier
from bayesgp.posterior.mixture import Mixture
from bayesgp.posterior.query import Query
from bayesgp.prediction.latent import Latent
from bayesgp.prediction.pages import Part
from bayesgp.prediction.state import FitState
from bayesgp.prediction.summary import LEVEL, cut_points
from bayesgp.prediction.terms import NamedTerm, Terms
from bayesgp.tables.encoding.cells import text
from bayesgp.utilities.arguments import central_interval
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, nearest_names, quoted

Weighted = Sequence[tuple[float, FitState]]  # fits, with weights that sum to 1


class NamedQuery(NamedTuple):
    """Named functionals of one kernel. Under a shared kernel each is a row for every output."""

    index: pd.Index
    query: Query
    offsets: Callable[[np.ndarray], Any] | None = None  # from θ, shape (S, d), to what it adds to each row, (S, m)

    def part(self, mixture: Mixture, weight: float = 1.0) -> Part:
        return Part(weight, mixture, self.query, offsets=None if self.offsets is None else self.offsets(mixture.theta))


def output_names(state: FitState, terms: Terms) -> list[str]:
    """The names of the outputs that share a kernel; none unless they do."""
    count = state.program.shape[1]
    if count == 1 or len(terms.kernels) > 1:
        return []
    return list(map(str, state.target.labels if is_softmax(state) else range(count)))


def is_softmax(state: FitState) -> bool:
    """Whether there is an output for each class, so that only their differences are identified."""
    return state.target.kind == "classes" and len(state.target.labels) == state.program.shape[1]


def coefficient_rows(state: FitState, terms: Terms) -> list[NamedQuery]:
    """Those of each kernel that has coefficients.

    With G the sum of the linear terms, a slope is (G(x̄ + s e) - G(x̄)) / s for its column's sd s. An intercept is G(0).
    """
    found = []
    for c in range(len(terms.kernels)):
        linear = terms.coefficient_terms(c)
        if not any(term.weights is not None for term in linear):
            continue
        terms.check_separable()
        origin, centre = terms.origin(c)[0], terms.means(c)[0]
        names, points, steps, slopes = [], [], [], []
        for term in linear:
            own = () if term.weights is None else term.weights.own_columns
            for label, j in zip(term.weights.labels if term.weights else [term.name], own or [None]):
                step = 1.0 if term.is_level else terms.X[:, j].std() or 1.0
                point = (origin if term.is_level else centre).copy()
                if j is not None:
                    point[j] += step
                names.append(label)
                points.append(point)
                steps.append(step)
                slopes.append(not term.is_level)
        weights = (1 / np.array(steps), -np.array(slopes, dtype=float) / steps)
        query = terms.query([np.array(points), np.tile(centre, (len(names), 1))], [(term, weights) for term in linear])
        found.append(
            NamedQuery(pd.Index(names), dataclasses.replace(query, outputs=terms.outputs(c, is_softmax(state))))
        )
    return found


def threshold_names(state: FitState) -> list[str]:
    """For ordered classes with cut points, a name such as "Low|Medium" for each; otherwise none."""
    if state.target.kind != "ordinal":
        return []
    cuts, names = cut_points(state.program, state.mixture.theta[:1]), list(map(text, state.target.labels))
    return [] if cuts is None or cuts.size != len(names) - 1 else list(map("|".join, itertools.pairwise(names)))


def threshold_rows(state: FitState, terms: Terms) -> list[NamedQuery]:
    """The cut points less G(0), so that P(y ≤ k) = σ(threshold_k - βᵀx) with no intercept. Venables & Ripley (2002)."""
    if not (names := threshold_names(state)):
        return []
    origin = np.repeat(terms.origin(0), len(names), axis=0)
    query = terms.query([origin], [(term, (-1.0,)) for term in terms.coefficient_terms(0)])
    return [NamedQuery(pd.Index(names), query, functools.partial(cut_points, state.program))]


def grouping_name(state: FitState, term: NamedTerm) -> str:
    """Such as "Subject" or "school:class"; empty for a term that is not grouped."""
    return ":".join(dict.fromkeys(state.inputs.owners[j] for j in term.grouping))


def effects_of(state: FitState, term: NamedTerm) -> dict[str, int | None]:
    """A grouped term's intercept and slopes by name, each with its column. A curve for each level has none."""
    others = [leaf for leaf in term.leaves if not leaf.groups_rows and not isinstance(leaf, Constant)]
    if not term.grouping or len(others) > 1:
        return {}
    if not others:
        return {"Intercept": None}
    (leaf,) = others
    if isinstance(leaf, Effects):
        return dict(zip(leaf.labels, (None, *leaf.columns) if leaf.intercept else leaf.columns))
    if isinstance(leaf, Weights):
        return dict(zip(leaf.labels, leaf.columns))
    return {state.inputs.names[j]: j for j in leaf.columns} if type(leaf) in (Linear, Multiplier) else {}


def levels_of(state: FitState, columns: Sequence[int]) -> tuple[pd.Index, np.ndarray]:
    """The combinations of levels that occur in some encoded columns, and a training row for each."""
    X = state.encoded
    rows = X[np.unique(X[:, list(columns)], axis=0, return_index=True)[1]]
    owners = list(dict.fromkeys(state.inputs.owners[j] for j in columns))
    labels = [state.labels(name, rows) for name in owners]
    if len(owners) == 1:
        return pd.Index(labels[0], name=owners[0]), rows
    return pd.Index([":".join(map(str, each)) for each in zip(*labels)], name=":".join(owners)), rows


def effect_rows(state: FitState, terms: Terms, chosen: Sequence[NamedTerm]) -> NamedQuery:
    """The effects of terms of one kernel and one grouping, added up, for each level and then each effect."""
    terms.check_separable()
    effects = {name: j for term in chosen for name, j in effects_of(state, term).items()}
    levels, rows = levels_of(state, chosen[0].grouping)
    rows[:, [j for j in effects.values() if j is not None]] = 0.0
    base = np.repeat(rows, len(effects), axis=0)
    moved = base.copy()
    weights = np.zeros((2, len(base)))
    for k, j in enumerate(effects.values()):
        own = slice(k, None, len(effects))
        if j is None:
            weights[0, own] = 1.0
        else:
            step = terms.X[:, j].std() or 1.0
            moved[own, j] = step
            weights[:, own] = [[1 / step], [-1 / step]]
    query = terms.query([moved, base], [(term, list(weights)) for term in chosen])
    index = pd.MultiIndex.from_product([levels, list(effects)], names=[levels.name, "effect"])
    return NamedQuery(index, dataclasses.replace(query, outputs=terms.outputs(chosen[0].kernel, is_softmax(state))))


def groupings(state: FitState, terms: Terms) -> dict[str, list[list[NamedTerm]]]:
    """By grouping, the terms that have effects, in one list for each kernel that has any."""
    found: dict[str, dict[int, list[NamedTerm]]] = {}
    for term in terms.by_name.values():
        if terms.sees_X and effects_of(state, term):
            found.setdefault(grouping_name(state, term), {}).setdefault(term.kernel, []).append(term)
    return {name: list(by_kernel.values()) for name, by_kernel in found.items()}


def group_rows(state: FitState, terms: Terms, grouping: str) -> list[NamedQuery]:
    """The effects of one grouping. Those of a later kernel are named after its output."""
    known = groupings(state, terms)
    if grouping not in known:
        curves = [
            term.name for term in terms.by_name.values() if terms.sees_X and grouping_name(state, term) == grouping
        ]
        advice = f"For its curves use predict(...).term({listed(curves)})." if curves else ""
        advice = advice or (nearest_names(grouping, known) if known else "It has no group term.")
        raise InputError(f"The model has no group effects of {quoted(grouping)}. {advice}")
    found = []
    for chosen in known[grouping]:
        index, query, _ = effect_rows(state, terms, chosen)
        found.append(NamedQuery(prefixed(index, terms.prefix(chosen[0].kernel)), query))
    return found


class FromTheta(NamedTuple):
    """How averaging over an estimated θ changes the moments of a query. Shapes are (m, outputs)."""

    own: np.ndarray  # the variance at the estimate
    shift: np.ndarray  # of the mean
    of_means: np.ndarray  # their variance over θ, which is J Σ Jᵀ to first order
    of_variances: np.ndarray  # their mean over θ, less `own`


def from_theta(state: FitState, rows: NamedQuery) -> FromTheta:
    """For a fit that has a `curvature`."""
    assert state.outcome.curvature is not None
    curvature = state.outcome.curvature.value
    assert curvature.latent is not None
    near = Mixture(state.program, curvature.theta, curvature.weights, curvature.latent)
    latents = (Latent.of([rows.part(each)]) for each in (state.mixture, *map(near.alone, range(len(near)))))
    moments = np.reshape([(each.mean, each.sd**2) for each in latents], (1 + len(near), 2, len(rows.query), -1))
    shift, of_variances = curvature.mean_change(moments[1:] - moments[0])
    return FromTheta(moments[0, 1], shift, curvature.sd(moments[1:, 0], moments[0, 0]) ** 2, of_variances)


def _added_variance(state: FitState, rows: NamedQuery) -> np.ndarray | None:
    """What the error of an estimated θ adds to a table. Under normal noise that is J Σ Jᵀ alone, which keeps lme4's."""
    if state.outcome.curvature is None or not state.program.layout.has_effects:
        return None
    change = from_theta(state, rows)
    return change.of_means + (0.0 if state.program.likelihood.conjugate else np.maximum(change.of_variances, 0.0))


def table(
    states: Weighted, rows: Sequence[Sequence[NamedQuery]], outputs: Sequence[str], level: float, exp: bool
) -> pd.DataFrame:
    """The posterior of the rows that all fits have. `rows` holds each fit's, kernel by kernel."""
    frames, lighter = [], [state.summarising.affordable() for _, state in states]
    for each in zip(*rows):
        shared = each[0].index
        for other in each[1:]:
            shared = shared[shared.isin(other.index)]
        if not len(shared):
            continue
        parts = []
        for (weight, state), light, own in zip(states, lighter, each):
            if not own.index.equals(shared):
                query = own.query.take(own.index.get_indexer(shared))
                own = NamedQuery(shared, dataclasses.replace(query, outputs=own.query.outputs))
            parts.append(own.part(light.mixture, weight)._replace(added=_added_variance(state, own)))
        columns = Latent.of(parts)._columns(level, exp, [light.outcome.chains for light in lighter])
        if not outputs:
            frames.append(pd.DataFrame(columns, shared))
        for c, name in enumerate(outputs):
            frames.append(
                pd.DataFrame({key: each[:, c] for key, each in columns.items()}, prefixed(shared, f"{name}: "))
            )
    return pd.concat(frames) if frames else pd.DataFrame(columns=["mean", "sd", *central_interval(level)], dtype=float)


def prefixed(index: pd.Index, prefix: str) -> pd.Index:
    """The index with an output's name before each coefficient or effect."""
    if isinstance(index, pd.MultiIndex):
        return index.set_levels(prefix + index.levels[1], level=1)
    return prefix + index


def _against_class(state: FitState, baseline: Any) -> tuple[np.ndarray, list[str]]:
    """The matrix that takes one class's output from each of the others, and the names of those."""
    if not is_softmax(state):
        raise InputError("baseline is for a model with an output for each class, such as models.softmax.")
    labels = list(map(text, state.target.labels))
    if text(baseline) not in labels:
        raise InputError(f"baseline must be one of the classes {listed(labels)}, and is {quoted(baseline)}.")
    is_other = np.array(labels) != text(baseline)
    names = list(itertools.compress(map(str, state.target.labels), is_other))
    return (np.eye(len(labels)) - 1.0 * ~is_other[:, None])[:, is_other], names


def coefficients(
    states: Weighted, level: float = LEVEL, exp: bool = False, baseline: Any = None, thresholds: bool = False
) -> pd.DataFrame:
    """The table of `Fit.coefficients`."""
    terms = [Terms(state.mixture) for _, state in states]
    rows = [coefficient_rows(state, own) for (_, state), own in zip(states, terms)]
    outputs = output_names(states[0][1], terms[0])
    if baseline is not None:
        matrix, outputs = _against_class(states[0][1], baseline)
        rows = [[each._replace(query=dataclasses.replace(each.query, outputs=matrix)) for each in own] for own in rows]
    if thresholds and all(rows):
        rows = [found + threshold_rows(state, own) for found, (_, state), own in zip(rows, states, terms)]
    return table(states, rows, outputs, level, exp)


def group_effects(states: Weighted, grouping: str, level: float = LEVEL, exp: bool = False) -> pd.DataFrame:
    """The table of `Fit.group_effects`."""
    terms = [Terms(state.mixture) for _, state in states]
    rows = [group_rows(state, own, grouping) for (_, state), own in zip(states, terms)]
    found = table(states, rows, output_names(states[0][1], terms[0]), level, exp)
    if not len(found):
        raise InputError(f"These models have no effect of {quoted(grouping)} in common.")
    return found.droplevel("effect") if set(found.index.get_level_values("effect")) == {"Intercept"} else found
