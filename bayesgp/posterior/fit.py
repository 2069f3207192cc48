"""The result of every method."""

import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.encoding import Inputs, Target
from bayesgp.errors import InputError, UnsupportedError
from bayesgp.posterior import export, relevance, summary, views
from bayesgp.posterior.prediction import Part, Prediction
from bayesgp.posterior.results import Diagnostics, Outcome
from bayesgp.program import Model, Program


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A posterior over t and the hyperparameters, with the model and the data that it came from."""

    method: str  # the method's name, such as "NUTS"
    settings: dict[str, Any]  # its arguments
    seed: int
    _outcome: Outcome
    _inputs: Inputs
    _target: Target

    @property
    def _program(self) -> Program:
        return self._outcome.mixture.program

    @property
    def model(self) -> Model:
        """The program and its options."""
        return self._program.model

    @property
    def diagnostics(self) -> Diagnostics:
        """Whether the run converged, and every warning that it gave."""
        return self._outcome.diagnostics

    @property
    def info(self) -> dict[str, Any]:
        """What the method chose or found, such as `scheme`, or `missed_variance` under a low-rank prior."""
        return dict(self._outcome.facts)

    def predict(self, X: Any) -> Prediction:
        """The predictive distribution at new rows. A data frame is matched to the training columns by name."""
        return Prediction([self._part(self._inputs.encode(X))], self._target)

    def _part(self, encoded: np.ndarray, weight: float = 1.0) -> Part:
        """This fit's share of a prediction at encoded rows, shape (m, d)."""
        program = self._program
        if program.layout.unpredictable:
            raise UnsupportedError(f"{self.model.name} cannot predict new rows: {program.layout.unpredictable}.")
        X = encoded[:, 0] if self._inputs.flat else encoded
        program.layout.check_exposures(X)
        if np.any(outside := program.outside(X)):
            raise InputError(
                f"New rows {', '.join(map(str, np.flatnonzero(outside)[:5]))} lie outside the domain that "
                f"{program.approx[0]!r} fixed at the fit. Fit again with a larger boundary."
            )
        return Part(weight, self._outcome.mixture, X)

    def summary(self) -> pd.DataFrame:
        """One row for each hyperparameter: its estimate or posterior, and its prior. Chains add ESS and R-hat."""
        return summary.table(self._outcome)

    def relevance(self) -> relevance.Relevance:
        """The inputs of a kernel with `ard=True`, most relevant first, as a data frame with a `plot` method.

        Relevance is the input's standard deviation over its length-scale, so it has no unit; a constant input has 0.
        A posterior over the hyperparameters gives the median and a 90% interval. It measures how fast t changes along
        an input, and so ranks a curved effect above a straight one of the same size.
        """
        return relevance.table(self._outcome.mixture)

    def plot(self, ax: Any = None, *, columns: Any = None) -> Any:
        """Draw the fit beside its data, and return the Matplotlib axes.

        One input gives a curve with a 90% predictive band, or class probabilities; two give a map; more give each
        training row's prediction against its y. `columns` names one or two inputs to draw along, with the others held
        at their median or commonest level. A large mixture is thinned to 128 components.
        """
        return views.plot(self, ax, columns)

    def to_arviz(self, *, predictive: bool = True, draws: int = 1000) -> Any:
        """ArviZ's `DataTree`, whose posterior has the program's own sites.

        `predictive` adds posterior predictive draws and the pointwise log likelihood. A method without chains gives
        about `draws` independent draws as one chain. Labels appear as their codes.
        """
        return export.to_tree(self._outcome, self._target, self.seed, predictive, draws)

    def save(self, path: str | Path) -> None:
        """Write one netCDF file, with the training data, which `bayesgp.load` reads and ArviZ opens as it is."""
        from bayesgp.posterior import storage

        storage.save(self, path)

    def _title(self) -> str:
        scheme = f" ({self.info['scheme']} scheme)" if "scheme" in self.info else ""
        hyper = f" (hyper={self.settings['hyper']!r})" if "hyper" in self.settings else ""
        return f"{self.method}{scheme}{hyper} fit of {self.model!r} to {self._program.shape[0]:,} rows"

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format="{:.4g}".format, na_rep="")
        return f"{self._title()}\n{table}\n{self.diagnostics!r}"

    def _repr_html_(self) -> str:
        table = self.summary().to_html(float_format="{:.4g}".format, na_rep="")
        return f"<p>{html.escape(self._title())}</p>{table}<p>{html.escape(repr(self.diagnostics))}</p>"
