"""What a fit holds. Every module may read it; users see `Fit`."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp.formulas import expansion
from bayesgp.kernels import Constant, White
from bayesgp.kernels.coefficients import Weights
from bayesgp.posterior.mixture import Mixture
from bayesgp.posterior.query import Query
from bayesgp.posterior.results import Outcome
from bayesgp.prediction.prediction import Part, Prediction
from bayesgp.prediction.terms import NamedTerm
from bayesgp.program import Program
from bayesgp.program.contract import check_indices
from bayesgp.tables.encoding import Inputs, Target
from bayesgp.tables.encoding.design import Codes, Design, Factor, labels
from bayesgp.utilities.errors import InputError, UnsupportedError
from bayesgp.utilities.messages import row_numbers

BUDGET, FEWEST = 1e11, 500  # multiplications for one table, and the components that it uses in any case


@dataclass(frozen=True, eq=False)
class FitState:
    """A method's outcome, and how the user's X and y became its numbers."""

    outcome: Outcome
    inputs: Inputs
    target: Target
    stream: np.random.Generator | None = None  # of the draws that are asked for without a seed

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
    def mapped(self) -> np.ndarray:
        """The same as a map shows them, with longitudes that run on across 180°."""
        return self.inputs.unwrapped(self.encoded) if isinstance(self.inputs, Design) else self.encoded

    @property
    def observed(self) -> np.ndarray:
        """The training y: numbers, or each label's position in the classes."""
        y, codes = np.asarray(self.program.y), self.target.codes
        return y if codes is None else np.searchsorted(codes, y)

    @property
    def has_named_parts(self) -> bool:
        """Whether the model has coefficients or groups, or is a formula, and its terms can be told apart."""
        program = self.program
        if not self.mixture.separates_terms or program.likelihood.no_new_t:
            return False
        if program.model.formula is not None:
            return True
        kernels = program.gp(self.mixture.theta[0]).kernels
        return any(leaf.groups_rows or isinstance(leaf, Weights) for kernel in kernels for leaf in kernel.leaves)

    @property
    def response(self) -> tuple[str, str]:
        """The user's column behind y, and "log" or "sqrt" if the formula models that of it."""
        if self.program.model.formula is None:
            return self.target.name, ""
        left, _ = expansion.read(self.program.model.formula.text)
        return left.column, left.function

    def undone(self) -> "FitState":
        """The state whose moments at new rows are those of the user's column, before its `log` or `sqrt`."""
        program, mixture, (name, function) = self.program, self.mixture, self.response
        if not function:
            return self
        if not program.likelihood.continuous:
            raise UnsupportedError(f"back_transform needs a continuous noise model, and {program.model.name} is not.")
        likelihood = dataclasses.replace(program.likelihood, undoes=function, support="positive", has_moments=True)
        mixture = Mixture(program.replace(likelihood=likelihood), mixture.theta, mixture.weights, mixture.latent)
        outcome = dataclasses.replace(self.outcome, mixture=mixture)
        return dataclasses.replace(self, outcome=outcome, target=Target("real", name))

    def decode(self, matrix: np.ndarray) -> pd.DataFrame | np.ndarray:
        """An X that encodes as `matrix`, shape (m, d)."""
        inputs, table = self.inputs, {}
        if not inputs.named and all(column.kind == "number" for column in inputs.columns):
            return matrix
        for column in inputs.columns:
            j = inputs.owners.index(column.name)
            table[column.name] = column.clock.cells(matrix[:, j]) if column.kind == "date" else matrix[:, j]
            if column.kind == "category":
                table[column.name] = self.labels(column.name, matrix)
        return pd.DataFrame(table or {"row": np.arange(len(matrix))})

    def labels(self, name: str, matrix: np.ndarray) -> np.ndarray:
        """The user's values of one column at encoded rows, with whole numbers and whole days as such."""
        column = next(column for column in self.inputs.columns if column.name == name)
        block = matrix[:, [owner == name for owner in self.inputs.owners]]
        if column.kind != "category" or isinstance(column, Codes):
            return labels(column, block[:, 0])
        codes = block[:, 0].astype(int) if len(column.levels) == 2 else block.argmax(axis=1)
        return np.array(column.levels, dtype=object)[codes]

    def sources(self, j: int) -> list[tuple[str, bool]]:
        """The user's columns behind encoded column j, each with whether it enters by its levels."""
        inputs = self.inputs
        factors = inputs.sources(j) if isinstance(inputs, Design) else (Factor(inputs.owners[j]),)
        categories = {column.name for column in inputs.columns if column.kind == "category"}
        return [(each.column, each.function == "equals" or each.column in categories) for each in factors]

    def columns_of(self, term: NamedTerm) -> set[str]:
        """The user's columns that a term depends on."""
        leaves = [leaf for leaf in term.leaves if not isinstance(leaf, Constant | White)]
        return {name for leaf in leaves for j in leaf.columns for name, _ in self.sources(j)}

    def part(self, encoded: np.ndarray, weight: float = 1.0) -> Part:
        """This fit's share of a prediction at encoded rows, shape (m, d)."""
        program = self.program
        if reason := program.likelihood.no_new_t:
            raise UnsupportedError(f"{program.model.name} cannot predict new rows: {reason}.")
        X = encoded[:, 0] if self.inputs.flat else encoded
        program.layout.check_exposures(X)
        check_indices(program, self.mixture.theta[0], X)
        if np.any(outside := program.outside(X)):
            raise InputError(
                f"New {row_numbers(outside)} lie outside the domain that {program.representation!r} fixed at the fit. "
                "Fit again with a larger boundary."
            )
        return Part(weight, self.summarising.mixture, Query.at(X), self.mixture, stream=self.stream)

    def predict(self, encoded: np.ndarray) -> Prediction:
        """The predictive distribution at encoded rows."""
        return Prediction([self.part(encoded)], self.target)

    @property
    def summarising(self) -> "FitState":
        """The state with the draws that a sampler chose to stand for all, in means, sds, densities and quantiles."""
        chosen = self.outcome.stats.get("summarising")
        if chosen is None or chosen.size != len(self.mixture) or chosen.all():
            return self
        return self._subset(np.flatnonzero(chosen))

    def affordable(self, least: int = FEWEST) -> "FitState":
        """The state with as many components as `BUDGET` allows, each of which costs a factorisation."""
        return self.thinned(max(least, int(BUDGET / self.program.work)))

    def thinned(self, count: int) -> "FitState":
        """The state with at most `count` components, spread evenly over its weights. Chains are joined into one."""
        if len(self.mixture) <= count:
            return self
        source = self.summarising if len(self.summarising.mixture) >= count else self
        return source._subset(source.mixture.stratified(count))

    def _subset(self, index: np.ndarray) -> "FitState":
        outcome, mixture, count = self.outcome, self.mixture, len(index)
        stats = {name: values for name, values in outcome.stats.items() if name != "summarising"}
        theta, latent = mixture.take(index)
        lighter = dataclasses.replace(
            outcome,
            mixture=Mixture(mixture.program, theta, np.full(count, 1 / count), latent),
            chains=min(outcome.chains, 1),
            stats={name: values.reshape(1, -1)[:, index] for name, values in stats.items()},
            latent=None if outcome.latent is None else outcome.latent[index],
        )
        return dataclasses.replace(self, outcome=lighter)
