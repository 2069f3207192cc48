"""What a fit holds. Every module may read it; users see `Fit`."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp.encoding import Inputs, Target
from bayesgp.errors import InputError, UnsupportedError
from bayesgp.messages import row_numbers
from bayesgp.posterior.mixture import Mixture
from bayesgp.posterior.prediction import Part, Prediction
from bayesgp.posterior.results import Outcome
from bayesgp.program import Program


@dataclass(frozen=True, eq=False)
class FitState:
    """A method's outcome, and how the user's X and y became its numbers."""

    outcome: Outcome
    inputs: Inputs
    target: Target

    @property
    def mixture(self) -> Mixture:
        return self.outcome.mixture

    @property
    def program(self) -> Program:
        return self.outcome.mixture.program

    @property
    def encoded(self) -> np.ndarray:
        """The encoded training inputs, shape (n, d)."""
        return np.reshape(self.program.X, (len(self.program.X), -1))

    @property
    def observed(self) -> np.ndarray:
        """The training y: numbers, or each label's position in the classes."""
        y, codes = np.asarray(self.program.y), self.target.codes
        return y if codes is None else np.searchsorted(codes, y)

    def decode(self, matrix: np.ndarray) -> pd.DataFrame | np.ndarray:
        """An X that encodes as `matrix`, shape (m, d)."""
        inputs, table = self.inputs, {}
        if not inputs.named and all(column.kind == "number" for column in inputs.columns):
            return matrix
        for column in inputs.columns:
            j = inputs.owners.index(column.name)
            table[column.name] = inputs.axis(j, matrix[:, j])
            if column.kind == "category":
                block = matrix[:, j : j + len(column.names)]
                codes = block[:, 0].astype(int) if len(column.levels) == 2 else block.argmax(axis=1)
                table[column.name] = np.array(column.levels, dtype=object)[codes]
        return pd.DataFrame(table)

    def part(self, encoded: np.ndarray, weight: float = 1.0) -> Part:
        """This fit's share of a prediction at encoded rows, shape (m, d)."""
        program = self.program
        if reason := program.likelihood.no_new_t:
            raise UnsupportedError(f"{program.model.name} cannot predict new rows: {reason}.")
        X = encoded[:, 0] if self.inputs.flat else encoded
        program.layout.check_exposures(X)
        if np.any(outside := program.outside(X)):
            raise InputError(
                f"New {row_numbers(outside)} lie outside the domain that {program.representation!r} fixed at the fit. "
                "Fit again with a larger boundary."
            )
        return Part(weight, self.mixture, X)

    def predict(self, encoded: np.ndarray) -> Prediction:
        """The predictive distribution at encoded rows."""
        return Prediction([self.part(encoded)], self.target)

    def thinned(self, count: int) -> "FitState":
        """The state with at most `count` components, spread evenly over its weights. Chains are joined into one."""
        outcome, mixture = self.outcome, self.mixture
        if len(mixture) <= count:
            return self
        index = mixture.stratified(count)
        theta, latent = mixture.take(index)
        lighter = dataclasses.replace(
            outcome,
            mixture=Mixture(mixture.program, theta, np.full(count, 1 / count), latent),
            chains=min(outcome.chains, 1),
            stats={name: values.reshape(1, -1)[:, index] for name, values in outcome.stats.items()},
            latent=None if outcome.latent is None else outcome.latent[index],
        )
        return dataclasses.replace(self, outcome=lighter)
