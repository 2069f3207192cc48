"""Effects on the scale of y: predictions, comparisons and slopes that are averaged over rows, and their figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.fits.rows import as_names, check_groupings, grouping_columns, leaving_out, prediction
from bayesgp.plots import predictions as figures
from bayesgp.prediction import effect_tables, effects, scenarios
from bayesgp.prediction.averages import Quantity
from bayesgp.prediction.prediction import require
from bayesgp.prediction.scenarios import Rows
from bayesgp.prediction.summary import LEVEL
from bayesgp.prediction.terms import Terms
from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.utilities.errors import InputError

Names = str | Sequence[str] | None
SIGNS = {"difference": "-", "ratio": "/"}


def _named_table(data: Any) -> pd.DataFrame | None:
    table = to_pandas(data, "data")
    return table.rename(columns=str) if isinstance(table, pd.DataFrame) else None


class Averaging:
    """The names and meanings are those of the marginaleffects package."""

    @property
    def _states(self) -> effects.Weighted:
        raise NotImplementedError

    def _rows(self, data: Any, without: Names, at: Any) -> list[Rows]:
        states, names = self._states, as_names(without)
        check_groupings(states, names)
        tables = [state.encoded for _, state in states]
        if data is not None:
            predicted = prediction(states, data, names)
            require(predicted, "mean" if at is None else "sd")
            tables = [np.reshape(part.X, (len(part.X), -1)) for part in predicted.pages.parts]
        kept = [leaving_out(state, Terms(state.mixture), names)[0] for _, state in states]
        return [Rows(weight, state, own, X) for (weight, state), own, X in zip(states, kept, tables)]

    def avg_predictions(
        self,
        by: Names = None,
        *,
        data: Any = None,
        without: Names = None,
        at: Any = None,
        back_transform: bool = False,
        level: float = LEVEL,
    ) -> pd.DataFrame:
        """The posterior of the mean of y, averaged over rows: Σ_i w_i E[y | t_i] / Σ_i w_i, for the rows' weights w.

        For two classes that is the probability of the second, and for more the probability of each. The figures come
        from 1,000 to 8,000 draws of the posterior, or from 200 to 1,000 draws of a sampler, and repeat exactly.

        Args:
            by: a column or several. Each of their values, or combination of values, gets its own average.
            data: the rows to average over, as for `predict`. Left out, they are the training rows.
            without, back_transform: as for `predict`.
            at: one time or several. The probability that y lasts beyond each is averaged in place of its mean.
            level: the probability of the central interval.

        Returns:
            A table with the columns of `coefficients`. Its index has the values of `by`, and then the class or the time
            if there are several.

        Raises:
            InputError: a column is unknown, or an argument does not suit the model.
            UnsupportedError: y has no mean, or the program cannot run on new rows.

        Example:
            >>> import bayesgp as bg
            >>> model = bg.formula("low ~ age + lwt + smoke", bg.models.logistic)
            >>> fit = bg.fit(model, bg.datasets.load("birthwt"), bg.Laplace())
            >>> fit.avg_predictions(by="smoke")["mean"].round(1).to_dict()
            {0: 0.3, 1: 0.4}
        """
        rows, quantity = self._rows(data, without, at), Quantity(at, back_transform)
        return effect_tables.predictions(rows, as_names(by), _named_table(data), quantity, level)

    def avg_comparisons(
        self,
        columns: Any = None,
        *,
        by: Names = None,
        kind: str = "difference",
        pairwise: bool = False,
        data: Any = None,
        without: Names = None,
        at: Any = None,
        back_transform: bool = False,
        level: float = LEVEL,
    ) -> pd.DataFrame:
        """How the average of `avg_predictions` changes when a column is set to another value in every row.

        For a treatment that is the average treatment effect, if the model holds all that confounds it.

        Args:
            columns: a column, a list of them, or a dict with the values to compare, such as `{"age": (40, 60)}`, or
                with a step, such as `{"age": 10}`. Without values, a category, a logical column or one of 0 and 1 is
                set to each of its levels, and any other is raised by 1. Left out, all columns but the groupings.
            kind: "difference", or "ratio" for the ratio of the two averages.
            pairwise: compare all pairs of values, and not only each with the first.
            by, data, without, at, back_transform, level: as for `avg_predictions`.

        Returns:
            The table of `avg_predictions`, with the contrast first in its index, such as "b - a", "b / a" or "+1". With
            several columns, the column's name comes before that.

        Raises:
            InputError: a column or a value is unknown, or an argument does not suit the model.
            UnsupportedError: as for `avg_predictions`.

        Example:
            >>> import bayesgp as bg
            >>> model = bg.formula("low ~ age + lwt + factor(race) + smoke + ht", bg.models.logistic)
            >>> fit = bg.fit(model, bg.datasets.load("birthwt"), bg.Laplace())
            >>> fit.avg_comparisons("smoke").loc["1 - 0", ["mean", "sd"]].round(2).tolist()
            [0.2, 0.07]
        """
        if not isinstance(kind, str) or kind not in SIGNS:
            raise InputError(f"kind must be 'difference' or 'ratio', and is {kind!r}.")
        rows, quantity = self._rows(data, without, at), Quantity(at, back_transform)
        wanted = scenarios.wanted_columns(rows, columns).items()
        found = [scenarios.comparisons(rows, name, values, pairwise, SIGNS[kind]) for name, values in wanted]
        return effect_tables.contrasts(rows, found, as_names(by), _named_table(data), quantity, level, kind == "ratio")

    def avg_slopes(
        self,
        columns: Any = None,
        *,
        by: Names = None,
        data: Any = None,
        without: Names = None,
        at: Any = None,
        back_transform: bool = False,
        level: float = LEVEL,
    ) -> pd.DataFrame:
        """The derivative of E[y | t] in a column, averaged over rows: the average marginal effect.

        A date's unit is a day. A column that has levels, or only 0 and 1, is compared as by `avg_comparisons`.

        Args:
            columns: a column, or a list of them. Left out, all columns but the groupings.
            by, data, without, at, back_transform, level: as for `avg_predictions`.

        Returns:
            The table of `avg_comparisons`, with the column's name as the contrast.

        Raises:
            InputError: a column is unknown, or an argument does not suit the model.
            UnsupportedError: as for `avg_predictions`, or a kernel on the column has no derivative.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> fit.avg_slopes("Days").loc["Days", ["mean", "sd"]].round(1).tolist()
            [10.5, 0.8]
        """
        rows, quantity = self._rows(data, without, at), Quantity(at, back_transform)
        wanted = scenarios.wanted_columns(rows, columns)
        if any(values is not None for values in wanted.values()):
            raise InputError("A slope takes no values. Use avg_comparisons, or give rows at those values as data=.")
        found = [scenarios.slope(rows, name) for name in wanted]
        return effect_tables.contrasts(rows, found, as_names(by), _named_table(data), quantity, level)

    def plot_predictions(
        self,
        column: str | int,
        by: str | None = None,
        *,
        at: Any = None,
        back_transform: bool = False,
        level: float = LEVEL,
        ax: Any = None,
    ) -> Any:
        """Draw the mean of y along a column, with its band, over the data.

        Other numbers are held at their medians and other categories at their commonest levels. Groupings that are not
        drawn are left out, which gives the typical member. The band is that of the mean, so most rows lie outside it.

        Args:
            column: a number or a date gives curves, and a category gives dots with intervals. The name of y itself
                gives survival curves, over the Kaplan-Meier estimates.
            by: a column with a curve for each level. A number gets three, at the middles of its thirds.
            at, back_transform, level: as for `avg_predictions`.
            ax: Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.

        Raises:
            InputError: a column is unknown, or has too many levels to draw.
            UnsupportedError: as for `avg_predictions`.

        Example:
            >>> import bayesgp as bg
            >>> model = bg.formula("low ~ lwt + smoke", bg.models.logistic)
            >>> fit = bg.fit(model, bg.datasets.load("birthwt"), bg.Laplace())
            >>> fit.plot_predictions("lwt", by="smoke").get_ylabel()
            'probability that low is 1'
        """
        groupings = {name for _, state in self._states for name in grouping_columns(state, Terms(state.mixture))}
        rows = self._rows(None, sorted(groupings - {column, by}), at)
        return figures.plot(rows, column, by, Quantity(at, back_transform), level, ax)
