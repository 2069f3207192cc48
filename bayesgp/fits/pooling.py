"""Fits to several imputed tables, as one posterior."""

import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp.fits import display
from bayesgp.fits.fit import Fit
from bayesgp.fits.reading import Readable
from bayesgp.prediction import effects, summary
from bayesgp.utilities.errors import InputError


def pool(fits: Iterable[Fit] | Mapping[object, Fit]) -> "Pooled":
    """The posterior given a table with gaps: p(t | seen) ≈ Σ_k p(t | seen, imputation k) / K.

    Fill the gaps K times by draws that reflect what is unknown of them, fit the same model to each table, and pool the
    fits. The spread between them then widens every interval. Twenty or more imputations are usual. Rubin (1987);
    Zhou & Reiter (2010).

    Args:
        fits: of one model, each to another imputation of one table.

    Returns:
        A `Pooled`, which has the predictions, coefficients and averages of a fit.

    Raises:
        InputError: there are fewer than two fits, or they differ in their model, their rows or their classes.

    Example:
        >>> import pandas as pd
        >>> import bayesgp as bg
        >>> x, model = [0.0, 1.0, 2.0, 3.0], bg.formula("y ~ x", noise=0.1)
        >>> tables = [pd.DataFrame({"x": x, "y": [0.0, 1.0, 2.0, filled]}) for filled in (2.0, 4.0)]
        >>> pooled = bg.pool([bg.fit(model, table, bg.Exact()) for table in tables])
        >>> pooled.coefficients().loc["x", ["mean", "sd"]].round(1).tolist()
        [1.0, 0.3]
    """
    found = tuple(fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Iterable) else ())
    if len(found) < 2 or not all(isinstance(fit, Fit) for fit in found):
        raise InputError("pool takes a list of at least two fits, each to another imputation of one table.")
    for number, fit in enumerate(found[1:], 1):
        for what, first, own in zip(("model", "number of rows", "classes", "columns"), _facts(found[0]), _facts(fit)):
            if first != own:
                raise InputError(
                    f"Fits 0 and {number} differ in their {what}: {first} and {own}. Use bg.compare for rivals."
                )
    return Pooled(found)


def _facts(fit: Fit) -> tuple[object, ...]:
    state = fit.state
    return repr(fit.model), state.program.shape[0], state.target.labels, [each.name for each in state.inputs.columns]


@dataclass(frozen=True, eq=False, repr=False)
class Pooled(Readable):
    """The result of `pool`: an equal mixture of fits. Averages over the training rows use each fit's own table.

    Attributes:
        fits: one for each imputation.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1)
        >>> pooled = bg.pool([bg.fit(model, [0, 1, filled], [0.0, 1.0, 2.0], bg.Exact()) for filled in (2, 3)])
        >>> len(pooled.fits)
        2
    """

    fits: tuple[Fit, ...]

    @property
    def _states(self) -> effects.Weighted:
        return [(1 / len(self.fits), fit.state) for fit in self.fits]

    def summary(self, level: float = summary.LEVEL) -> pd.DataFrame:
        """The hyperparameters, over all the fits.

        Args:
            level: the probability of the central interval.

        Returns:
            Their mean and sd. If every fit integrates over them, also the median and the ends of that interval.

        Example:
            >>> import bayesgp as bg
            >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(2.0, 1.0))
            >>> pooled = bg.pool([bg.fit(model, [0, 1, filled], [0.0, 1.0, 2.0], bg.Exact()) for filled in (2, 3)])
            >>> list(pooled.summary().index)
            ['noise']
        """
        mixtures = [fit.state.mixture for fit in self.fits]
        values = pd.concat([summary.flat_values(each.program, each.theta) for each in mixtures], join="inner")
        weights = np.concatenate([each.weights for each in mixtures]) / len(mixtures)
        table = pd.DataFrame(summary.statistics(values.to_numpy(dtype=float), weights, 0, level), values.columns)
        if not (estimates := [fit for fit in self.fits if len(fit.state.mixture) == 1]):
            return table
        within = sum(summary.table(fit.state.outcome).get("sd", 0.0) ** 2 for fit in estimates) / len(mixtures)
        return table[["mean"]].assign(sd=np.sqrt(table["sd"] ** 2 + within))

    def _sections(self) -> list[str | pd.DataFrame]:
        first = self.fits[0]
        found: list[str | pd.DataFrame] = [f"{len(self.fits)} pooled fits of {first.model!r}"]
        if all(fit.state.has_named_parts for fit in self.fits):
            found += ["Coefficients", display.in_words(self.coefficients())]
        if len(table := self.summary()):
            found += ["Hyperparameters", table]
        return found + [f"Fit {k}: {doubt}" for k, fit in enumerate(self.fits) for doubt in fit.diagnostics.doubts]

    def __repr__(self) -> str:
        shown = (
            each if isinstance(each, str) else each.to_string(float_format="{:.4g}".format) for each in self._sections()
        )
        return "\n".join(shown)

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{html.escape(each)}</p>" if isinstance(each, str) else each.to_html(float_format="{:.4g}".format)
            for each in self._sections()
        )
