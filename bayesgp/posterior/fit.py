"""The result of every method."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.data import Inputs, Target
from bayesgp.errors import InputError, UnsupportedError
from bayesgp.posterior import export, summary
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
        if np.any(outside := program.outside(X)):
            raise InputError(
                f"New rows {', '.join(map(str, np.flatnonzero(outside)[:5]))} lie outside the domain that "
                f"{program.approx[0]!r} fixed at the fit. Fit again with a larger boundary."
            )
        return Part(weight, self._outcome.mixture, X)

    def summary(self) -> pd.DataFrame:
        """One row for each hyperparameter: its estimate or posterior, and its prior. Chains add ESS and R-hat."""
        return summary.table(self._outcome)

    def to_arviz(self, *, predictive: bool = True, draws: int = 1000) -> Any:
        """ArviZ's `DataTree`, whose posterior has the program's own sites.

        `predictive` adds posterior predictive draws and the pointwise log likelihood. A method without chains gives
        about `draws` independent draws as one chain. Labels appear as their codes.
        """
        return export.to_tree(self._outcome, self._target, self.seed, predictive, draws)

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
