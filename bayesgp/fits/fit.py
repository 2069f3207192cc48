"""The result of every method."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.fits import derived, display, relevance
from bayesgp.fits.reading import Readable
from bayesgp.plots import panels, views
from bayesgp.posterior.results import Diagnostics
from bayesgp.prediction import effects, summary
from bayesgp.prediction.state import FitState
from bayesgp.prediction.summary import LEVEL
from bayesgp.program import Model
from bayesgp.storage import export, named_draws, saving


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Readable):
    """A posterior over t and the hyperparameters, with the model and the data that it came from.

    Attributes:
        method: the method's name, such as "NUTS".
        settings: its arguments.
        seed: the one that `fit` was given.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> fit.method, fit.settings["hyper"]
        ('Exact', 'map')
    """

    method: str  # the method's name, such as "NUTS"
    settings: dict[str, Any]  # its arguments
    seed: int
    state: FitState  # for bayesgp's own modules; it may change in any release

    def __post_init__(self) -> None:
        object.__setattr__(self, "state", replace(self.state, stream=np.random.default_rng([self.seed, 8])))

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
    def coefficients(self, *, level: float = LEVEL, exp: bool = False, baseline: Any = None) -> pd.DataFrame:
        if isinstance(level, float) and level == LEVEL and not exp and baseline is None:
            return self._coefficients.copy()
        return super().coefficients(level=level, exp=exp, baseline=baseline)

    def summary(self, level: float = LEVEL) -> pd.DataFrame:
        """One row for each hyperparameter, then for each number of a `numpyro.deterministic` site.

        A deterministic site with a value for each row, or with more than 12, gets one line without figures: `to_arviz`
        has its draws. One that depends on t is averaged over draws of t, which printing a fit does not make.

        Args:
            level: the probability of the central interval.

        Returns:
            A data frame with `estimate` and, except under MAP, its `sd`; or else `mean`, `sd`, `5%`, `50%` and `95%`;
            for chains also `mcse_mean`, `ess_bulk`, `ess_tail` and `r_hat`; and `prior`, in words.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> list(fit.summary().index)
            ['lengthscale', 'amplitude', 'noise', 'mean']
        """
        outcome = self.state.outcome
        return derived.appended(summary.table(outcome, level), outcome, self.seed, draw_t=True, level=level)

    def _printed_summary(self) -> pd.DataFrame:
        """The summary, less the figures that need draws of t."""
        return derived.appended(summary.table(self.state.outcome), self.state.outcome, self.seed, draw_t=False)

    def relevance(self) -> relevance.Relevance:
        """The inputs of a kernel with `ard=True`, most relevant first, as a data frame with a `plot` method.

        Relevance is the input's standard deviation over its length-scale, so it has no unit; a constant input has 0.
        A posterior over the hyperparameters gives the median and a 90% interval. It measures how fast t changes along
        an input, and so ranks a curved effect above a straight one of the same size.

        Returns:
            One row an input, with `relevance` and `lengthscale`.

        Raises:
            UnsupportedError: the kernel has no free length-scale for each input.

        Example:
            >>> import numpy as np
            >>> import pandas as pd
            >>> import bayesgp as bg
            >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["idle", "dose"])
            >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(ard=True), noise=0.1)
            >>> list(bg.fit(model, X, np.sin(2 * X["dose"]), bg.Exact()).relevance().index)
            ['dose', 'idle']
        """
        return relevance.table(self.state.mixture)

    def plot(self, ax: Any = None, *, columns: Any = None, level: float = LEVEL) -> Any:
        """Draw the fit beside its data.

        One input gives a curve with a predictive band, or class probabilities; two give a map; more give each
        training row's prediction against its y, or for counts a rootogram. Survival times give curves over their
        Kaplan-Meier estimates. A large mixture is thinned to 128 components.

        Args:
            ax: Matplotlib axes to draw on; by default new ones.
            columns: one or two inputs to draw along, with the others held at their median or commonest level. An
                empty list draws row by row.
            level: the probability of the band.

        Returns:
            The axes.

        Raises:
            InputError: `columns` names more than two inputs, or one that is unknown, a category or a constant.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> fit.plot().figure.savefig("fit.png")
        """
        return views.plot(self.state, ax, columns, level)

    def plot_terms(self, terms: str | Sequence[str] | None = None, *, level: float = LEVEL) -> Any:
        """Draw a panel for each term that varies, with its band.

        One column gives a curve over a rug of the data, or one cycle of a season. Two give a map and a map of its sd,
        and more a curve along each, with the others at their medians. Levels give a forest. A term is centred on its
        mean over the training rows, unless it is a group's departure or a varying coefficient.

        Args:
            terms: the names of those to draw; all if left out.
            level: the probability of the bands.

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
        return panels.figure(self.state, [terms] if isinstance(terms, str) else terms, level)

    def to_arviz(self, *, predictive: bool = True, draws: int = 1000, prior: bool = False) -> Any:
        """The fit as ArviZ's `DataTree`, whose posterior has the program's own sites. Labels appear as their codes.

        Args:
            predictive: add `posterior_predictive`, and for chains `log_likelihood` and `log_prior`. Other fits lack
                those two, since ArviZ would weigh their draws wrongly: use `bayesgp.loo`.
            draws: about how many independent draws a method without chains gives, as one chain.
            prior: add `prior` and `prior_predictive`, with `draws` draws. Each costs a factorisation.

        Returns:
            A tree with those groups, `posterior`, `observed_data`, `constant_data` (the encoded X), and for chains
            `sample_stats`. t and y have the dimension `row`. The posterior of a model with coefficients or groups
            also has `coefficients` and, say, `Subject_effects`, with named coordinates.

        Raises:
            UnsupportedError: `prior` is asked for, and a prior is improper or the covariance is `Vecchia`.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> dict(fit.to_arviz(draws=100).posterior["t"].sizes)
            {'chain': 1, 'draw': 100, 'row': 6}
        """
        tree = export.to_tree(self.state.outcome, self.state.target, self.seed, predictive, draws, prior=prior)
        tree = export.with_context(tree, self.state.outcome, log_prior=predictive)
        return named_draws.add_to(tree, self.state, self.seed, draws, log_prior=predictive)

    def save(self, path: str | Path) -> None:
        """Write one netCDF file, with the training data, which `bayesgp.load` reads and ArviZ opens as it is.

        Args:
            path: the file. An earlier one is replaced whole, or not at all.

        Raises:
            UnsupportedError: the fit is a kernel machine, or holds something that the format cannot.
            InputError: the file cannot be written.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> fit.save("fit.nc")
            >>> bg.load("fit.nc").method
            'Exact'
        """
        saving.save(path, self.method, self.settings, self.seed, self.state)

    def _title(self) -> str:
        scheme = f" ({self.info['scheme']} scheme)" if "scheme" in self.info else ""
        hyper = f" (hyper={self.settings['hyper']!r})" if "hyper" in self.settings else ""
        title = f"{self.method}{scheme}{hyper} fit of {self.model!r} to {self.state.program.shape[0]:,} rows"
        notes = [title, getattr(self.model.program, "caveat", "")]
        notes += [
            *display.about_rows(self.state),
            *display.about_terms(self.state),
            display.modelled_class(self.state.target),
        ]
        if self.model.formula is not None and (dropped := self.model.formula.dropped):
            notes.append(f"Dropped, since other columns make them redundant: {', '.join(dropped)}.")
        if "modes" in self.info:
            notes.append(f"The hyperparameters have {self.info['modes']} modes, and a mean may lie between them.")
        chosen = [words for words in self.info.get("representation", {}).values() if words != "dense"]
        if chosen and self.model.options.get("approx") is None and not self.state.program.representation.exact:
            notes.append(f"Representation: {', '.join(dict.fromkeys(chosen))}.")
        return "\n".join(filter(None, notes))

    @cached_property
    def _sections(self) -> dict[str, pd.DataFrame]:
        coefficients = self.coefficients() if self.state.has_named_parts else None
        return display.sections(self.state, self._printed_summary(), coefficients)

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
