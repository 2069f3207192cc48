"""What can be read from a fit, and from an average of fits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.prediction import effects, slopes
from bayesgp.prediction.latent import Latent
from bayesgp.prediction.pages import Part
from bayesgp.prediction.prediction import Prediction
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import NamedTerm, Terms
from bayesgp.tables.encoding.cells import as_frame
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names, quoted


def _as_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Readable:
    """Predictions, and the named parts of t."""

    @property
    def _states(self) -> effects.Weighted:
        raise NotImplementedError

    def predict(self, X: Any, *, without: str | Sequence[str] = ()) -> Prediction:
        """The predictive distribution at new rows: p(y* | y) = ∫ p(y* | t*, θ) p(t*, θ | y) dt* dθ.

        A level of a group that the fit did not see is a new member, drawn from the population.

        Args:
            X: shape (m, d) or (m,). A data frame is matched to the training columns by name. The columns that only
                the noise model reads, such as `trials` or `event`, may be left out: `latent` needs none of them.
            without: grouping columns whose terms are left out, which gives the typical member. X may lack them.

        Returns:
            A `Prediction`, which computes each result when it is read.

        Raises:
            InputError: a column is missing, a value is not finite or is an unseen category, a row lies outside the box
                of `Hilbert`, or no term is grouped by a column in `without`.
            UnsupportedError: the program cannot run on new rows, or the models of an average have different classes.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> fit.predict(sleep[["Days"]][:2], without=["Subject"]).mean.round().tolist()
            [251.0, 262.0]
        """
        states = self._states
        target = states[0][1].target
        lacking = [column for _, state in states for column in state.inputs.lacking(X)]
        if not (names := _as_names(without)):
            return Prediction([state.part(state.inputs.encode(X), w) for w, state in states], target, lacking)
        terms = [Terms(state.mixture) for _, state in states]
        known = {name for (_, state), own in zip(states, terms) for name in _grouping_columns(state, own)}
        for name in names:
            if name not in known:
                advice = nearest_names(name, sorted(known)) if known else "The model has no group term."
                raise InputError(f"without names {quoted(name)}, by which no term is grouped. {advice}")
        parts = [_part_without(state, own, X, names, weight) for (weight, state), own in zip(states, terms)]
        return Prediction(parts, target, lacking)

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the parts that t is the sum of: a formula's terms, or the summands of a kernel."""
        first, *others = (Terms(state.mixture).by_name for _, state in self._states)
        return tuple(name for name in first if all(name in other for other in others))

    def coefficients(self) -> pd.DataFrame:
        """The posterior of each regression coefficient, in the user's units and origin. MAP gives points.

        Under `softmax` each class has its own rows, less their mean over the classes. An average has the coefficients
        that its models share.

        Returns:
            A row for each, such as `Intercept` and `diet[d2]`, with the columns mean, sd, 5%, 50% and 95%.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> fit.coefficients().loc["Days", ["mean", "sd"]].round(1).tolist()
            [10.5, 0.8]
        """
        return effects.coefficients(self._states)

    def group_effects(self, grouping: str) -> pd.DataFrame:
        """The posterior of each level's departure from the coefficients, summed over the terms of that grouping.

        Args:
            grouping: a grouping column, or "a:b" for the inner groups of `(1 | a/b)`.

        Returns:
            The columns of `coefficients`, indexed by level. With slopes the index is (level, effect).

        Raises:
            InputError: if no intercept, slope or `car` term has that grouping.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> round(fit.group_effects("Subject").loc[308, "mean"])
            41
        """
        return effects.group_effects(self._states, grouping)

    def slope(self, X: Any, column: str | int, *, terms: str | Sequence[str] | None = None) -> Latent:
        """dt/d(column) at new rows, in the column's units; a date's is a day. Rasmussen & Williams (2006), 9.4.

        It is a central difference over 0.0003 of the shortest length-scale, which is right to about three digits.

        Args:
            X: m rows.
            column: the name or position of a column of numbers or dates.
            terms: only through these terms, such as a trend without its season.

        Returns:
            Its posterior, shaped as `Prediction.latent` is.

        Raises:
            InputError: for a category, or a column that the model lacks.
            UnsupportedError: if a kernel on that column has no derivative, as `Laplacian` and `White` have none.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> fit.slope(sleep[:2], "Days").mean.round(1).tolist()
            [10.5, 10.5]
        """
        names = None if terms is None else _as_names(terms)
        parts = []
        for weight, state in self._states:
            encoded = state.inputs.encode(X)
            parts.append(state.part(encoded, weight)._replace(query=slopes.query(state, encoded, column, names)))
        return Latent.of(parts)

    def difference(self, a: Any, b: Any) -> Latent:
        """t(a) - t(b) row by row, with the covariance of the two. A new level is the same member in both.

        Args:
            a: m rows.
            b: m rows, or one that every row of `a` is set against.

        Returns:
            Its posterior, shaped as `Prediction.latent` is.

        Raises:
            InputError: if the numbers of rows differ.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> fit.difference(sleep[9:10], sleep[:1]).mean.round().tolist()
            [94.0]
        """
        parts = []
        for weight, state in self._states:
            first = state.inputs.encode(a)
            second = state.inputs.encode(b)
            if len(second) not in (1, len(first)):
                raise InputError(f"A difference pairs rows, and these tables have {len(first)} and {len(second)}.")
            state.part(second)  # which checks the rows
            terms = Terms(state.mixture)
            weighted = [(term, (1.0, -1.0)) for term in terms.by_name.values()]
            query = terms.query([first, np.broadcast_to(second, first.shape)], weighted)
            parts.append(state.part(first, weight)._replace(query=query))
        return Latent.of(parts)


def _grouping_columns(state: FitState, terms: Terms) -> set[str]:
    grouped = terms.by_name.values() if terms.sees_X else ()
    return {state.inputs.owners[j] for term in grouped for j in term.grouping}


def leaving_out(state: FitState, terms: Terms, names: Sequence[str]) -> tuple[list[NamedTerm], set[str]]:
    """The terms that none of these columns groups, and the columns that the model then has no use for."""
    if not names or not terms.sees_X:
        return list(terms.by_name.values()), set()
    owners = state.inputs.owners
    kept = [term for term in terms.by_name.values() if not any(owners[j] in names for j in term.grouping)]
    needed = {name for term in kept for name in state.columns_of(term)}
    needed |= {value for value in state.program.model.options.values() if isinstance(value, str)}
    needed |= {owners[j] for j, _ in state.program.layout.row_data}
    if any(term.has_mean and not term.is_level for term in kept):  # a mean function may read any column
        needed |= set(owners) - set(names)
    return kept, {name for term in terms.by_name.values() for name in state.columns_of(term)} - needed


def _part_without(state: FitState, terms: Terms, X: Any, names: list[str], weight: float) -> Part:
    """A part without the terms that some columns group. Columns that only those terms use may be absent."""
    inputs = state.inputs
    kept, unused = leaving_out(state, terms, names)
    if len(kept) == len(terms.by_name):
        return state.part(inputs.encode(X), weight)
    terms.check_separable()
    if inputs.named and not isinstance(X, np.ndarray | list):
        frame, _ = as_frame(X, "X")
        X = frame.assign(**{name: state.labels(name, state.encoded[:1])[0] for name in unused})
    encoded = inputs.encode(X)
    return state.part(encoded, weight)._replace(query=terms.query([encoded], [(term, (1.0,)) for term in kept]))
