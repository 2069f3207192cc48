"""The result of every method."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgp.posterior import display, effects, export, named_draws, panels, relevance, storage, summary, views
from bayesgp.posterior.reading import Readable
from bayesgp.posterior.results import Diagnostics
from bayesgp.posterior.state import FitState
from bayesgp.program import Model


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Readable):
    """A posterior over t and the hyperparameters, with the model and the data that it came from."""

    method: str  # the method's name, such as "NUTS"
    settings: dict[str, Any]  # its arguments
    seed: int
    state: FitState  # for bayesgp's own modules; it may change in any release

    @property
    def model(self) -> Model:
        """The program and its options."""
        return self.state.program.snapshot.original

    @property
    def diagnostics(self) -> Diagnostics:
        """Whether the run converged, and every warning that it gave."""
        return self.state.outcome.diagnostics

    @property
    def info(self) -> dict[str, Any]:
        """What the method chose or found, such as `scheme`, or `missed_variance` under a low-rank prior."""
        return dict(self.state.outcome.facts)

    @property
    def _states(self) -> effects.Weighted:
        return [(1.0, self.state)]

    @cached_property
    def _coefficients(self) -> pd.DataFrame:
        return super().coefficients()

    @wraps(Readable.coefficients)
    def coefficients(self) -> pd.DataFrame:
        return self._coefficients.copy()

    def summary(self) -> pd.DataFrame:
        """One row for each hyperparameter: its estimate or posterior, and its prior. Chains add ESS and R-hat."""
        return summary.table(self.state.outcome)

    def relevance(self) -> relevance.Relevance:
        """The inputs of a kernel with `ard=True`, most relevant first, as a data frame with a `plot` method.

        Relevance is the input's standard deviation over its length-scale, so it has no unit; a constant input has 0.
        A posterior over the hyperparameters gives the median and a 90% interval. It measures how fast t changes along
        an input, and so ranks a curved effect above a straight one of the same size.
        """
        return relevance.table(self.state.mixture)

    def plot(self, ax: Any = None, *, columns: Any = None) -> Any:
        """Draw the fit beside its data, and return the Matplotlib axes.

        One input gives a curve with a 90% predictive band, or class probabilities; two give a map; more give each
        training row's prediction against its y. `columns` names one or two inputs to draw along, with the others held
        at their median or commonest level. A large mixture is thinned to 128 components.
        """
        return views.plot(self.state, ax, columns)

    def plot_terms(self, terms: str | Sequence[str] | None = None) -> Any:
        """Draw a panel for each term that varies, with its 90% band.

        One column gives a curve over a rug of the data, or one cycle of a season. Two give a map and a map of its sd,
        and more a curve along each, with the others at their medians. Levels give a forest. A term is centred on its
        mean over the training rows, unless it is a group's departure or a varying coefficient.

        Args:
            terms: the names of those to draw; all if left out.

        Returns:
            The Matplotlib figure.

        Raises:
            InputError: for an unknown name, or if no term varies.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> [ax.get_title() for ax in fit.plot_terms().axes]
            ['Days', '1 | Subject']
        """
        return panels.figure(self.state, [terms] if isinstance(terms, str) else terms)

    def to_arviz(self, *, predictive: bool = True, draws: int = 1000) -> Any:
        """ArviZ's `DataTree`, whose posterior has the program's own sites.

        `predictive` adds posterior predictive draws and the pointwise log likelihood. A method without chains gives
        about `draws` independent draws as one chain. Labels appear as their codes. A model with coefficients or
        groups also has `coefficients` and, say, `Subject_effects`, with named coordinates.
        """
        tree = export.to_tree(self.state.outcome, self.state.target, self.seed, predictive, draws)
        return named_draws.add_to(tree, self.state, self.seed, draws)

    def save(self, path: str | Path) -> None:
        """Write one netCDF file, with the training data, which `bayesgp.load` reads and ArviZ opens as it is."""
        storage.save(path, self.method, self.settings, self.seed, self.state)

    def _title(self) -> str:
        scheme = f" ({self.info['scheme']} scheme)" if "scheme" in self.info else ""
        hyper = f" (hyper={self.settings['hyper']!r})" if "hyper" in self.settings else ""
        return f"{self.method}{scheme}{hyper} fit of {self.model!r} to {self.state.program.shape[0]:,} rows"

    @cached_property
    def _sections(self) -> dict[str, pd.DataFrame]:
        readable = self.state.has_named_parts
        return display.sections(self.state, self.coefficients() if readable else None)

    def __repr__(self) -> str:
        lines = [self._title()]
        for heading, table in self._sections.items():
            if heading:
                lines += ["", heading]
            lines.append(table.to_string(float_format="{:.4g}".format, na_rep=""))
        if "" not in self._sections:
            lines.append("")
        return "\n".join([*lines, repr(self.diagnostics)])

    def _repr_html_(self) -> str:
        parts = [f"<p>{html.escape(self._title())}</p>"]
        for heading, table in self._sections.items():
            if heading:
                parts.append(f"<p><strong>{html.escape(heading)}</strong></p>")
            parts.append(table.to_html(float_format="{:.4g}".format, na_rep=""))
        return "".join([*parts, f"<p>{html.escape(repr(self.diagnostics))}</p>"])
