"""The panels of `Fit.plot_terms`: which view suits each term, and the posterior behind it."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesgp.kernels import Constant, Periodic, White
from bayesgp.kernels.coefficients import Offset
from bayesgp.kernels.factors import Multiplier
from bayesgp.kernels.smooths import Autoregressive
from bayesgp.plots import style
from bayesgp.plots import terms as draw
from bayesgp.posterior.query import Query
from bayesgp.prediction import effects
from bayesgp.prediction.latent import Latent
from bayesgp.prediction.pages import Part
from bayesgp.prediction.scales import scale_of
from bayesgp.prediction.state import FitState
from bayesgp.prediction.summary import LEVEL
from bayesgp.prediction.terms import NamedTerm, Terms
from bayesgp.tables.encoding.design import Design, Factor
from bayesgp.utilities.arguments import central_interval
from bayesgp.utilities.errors import InputError, UnsupportedError
from bayesgp.utilities.runtime import some_rows

COMPONENTS = 256  # of a mixture, which puts the edge of a band within about a tenth of its sd
FEWEST = 64  # and of one whose factorisations are costly
CURVE, FINE, SIDE = 128, 512, 32  # points along a curve, along a curve of many wiggles, and along a side of a map
MOST_CURVES, MOST_MAPS, MOST_SLICES = 20, 4, 6  # of one term
MOST_MARKS = 1200  # training rows on a map; more would hide it
SIZE = (4.2, 3.2)  # of a panel, in inches
A_MONDAY = 4  # days after the start of 1970


class Panel(NamedTuple):
    title: str
    paint: Callable[[style.Axes], object]


def figure(state: FitState, names: Sequence[str] | None, level: float) -> Any:
    """All panels in one Matplotlib figure."""
    import matplotlib.pyplot as plt

    found = panels(state, names, level)
    if not found:
        raise InputError("No term here varies with a column, so there is nothing to draw.")
    across = 2 if len(found) == 4 else min(len(found), 3)
    down = -(-len(found) // across)
    page = plt.figure(figsize=(SIZE[0] * across, SIZE[1] * down), layout="constrained")
    for position, panel in enumerate(found, 1):
        ax = page.add_subplot(down, across, position)
        panel.paint(ax)
        ax.set_title(style.plain(panel.title), fontsize="medium")
    return page


def panels(state: FitState, names: Sequence[str] | None = None, level: float = LEVEL) -> list[Panel]:
    """Those of the named terms, or of all but intercepts and offsets."""
    terms = Terms(state.mixture)
    if reason := state.program.likelihood.no_new_t:
        raise UnsupportedError(f"The terms of {state.program.model.name} cannot be drawn: {reason}.")
    terms.check_separable()
    chosen = terms.by_name.values() if names is None else [terms.named([name])[0] for name in names]
    light = state.thinned(COMPONENTS).affordable(FEWEST)
    return [panel for term in chosen for panel in _View(light, terms, terms.on_users_columns(term), level).panels()]


class _View:
    """Draws one term."""

    def __init__(self, state: FitState, terms: Terms, term: NamedTerm, level: float) -> None:
        self.ends = list(central_interval(level).values())[::2]
        self.state = state
        self.terms = terms
        self.term = term
        self.inputs = inputs = state.inputs
        self.outputs = effects.output_names(state, terms)
        self.numbers: list[int] = []  # encoded positions of the user's columns that it varies along
        self.categories = list(term.grouping)  # and of those whose levels tell its curves apart
        self.multipliers: list[int] = []  # of a varying coefficient
        for leaf in term.leaves:
            if leaf.groups_rows or isinstance(leaf, Constant | White | Offset):
                continue
            for j in leaf.columns:
                for name, by_level in state.sources(j):
                    own = [k for k, owner in enumerate(inputs.owners) if owner == name]
                    if by_level:
                        self.categories += own
                    elif isinstance(leaf, Multiplier):
                        self.multipliers.append(j)
                    elif np.ptp(state.encoded[:, own]):
                        self.numbers += own
        self.categories = list(dict.fromkeys(self.categories))
        self.numbers = [j for j in dict.fromkeys(self.numbers) if j not in self.categories]
        if set(self.multipliers) & set(self.numbers):
            self.multipliers = []

    def panels(self) -> Iterator[Panel]:
        if effects.effects_of(self.state, self.term):
            yield from self._effects()
        elif len(self.numbers) == 2:
            yield from self._maps()
        elif self.numbers:
            yield from map(self._curves, self.numbers[:MOST_SLICES])
        elif self.categories:
            yield self._levels()

    def _posterior(self, query: Query) -> Latent:
        outputs = self.terms.outputs(self.term.kernel, effects.is_softmax(self.state))
        return Latent.of([Part(1.0, self.state.mixture, dataclasses.replace(query, outputs=outputs))])

    def _at(self, rows: np.ndarray) -> Latent:
        """The term at encoded rows. It is centred, unless 0 has a meaning of its own."""
        rows = self.inputs.complete(rows) if isinstance(self.inputs, Design) else rows.copy()
        rows[:, self.multipliers] = 1.0
        if np.any(self.state.program.outside(rows.reshape(len(rows), *self.state.program.X.shape[1:]))):
            raise UnsupportedError(f"The plot of {self.term.name} leaves the domain of the approximation.")
        is_series = any(isinstance(leaf, Autoregressive) for leaf in self.term.leaves)
        centred = not is_series and not self.term.grouping and not self.multipliers and not self.term.is_level
        prediction = Query.at(rows.reshape(len(rows), *self.state.program.X.shape[1:]))
        query = self.terms.summands(prediction, self.term.name, centred)
        if centred:
            query = dataclasses.replace(
                query, reference=self.terms.few_reference_rows(self.terms.by_name[self.term.name])
            )
        return self._posterior(query)

    def _bands(self, latent: Latent) -> np.ndarray:
        """The lower end, the mean and the upper end, shape (3, m, outputs)."""
        low, high = latent.quantile(self.ends)
        return np.stack([low, latent.mean, high]).reshape(3, len(low), -1)

    def _cases(self, most: int | None) -> tuple[list[str], np.ndarray, str]:
        """A name and an encoded row for each combination of levels, and a remark if some are left out."""
        X = self.state.encoded
        names = [""]
        rows = X[:1].copy()
        if self.categories:
            index, rows = effects.levels_of(self.state, self.categories)
            names = list(map(str, index))
        rows[:, self.numbers] = np.median(X[:, self.numbers], axis=0)
        if most is None or len(names) <= most:
            return names, rows, ""
        shown = np.linspace(0, len(names) - 1, most).round().astype(int)
        return [names[k] for k in shown], rows[shown], f" ({most} of {len(names):,})"

    def _named(self, names: Sequence[str]) -> list[str]:
        """Each name for each output, in the order of a band's last two axes."""
        return [": ".join(filter(None, (output, name))) for name in names for output in self.outputs or [""]]

    @property
    def _unit(self) -> str:
        if self.multipliers:
            return f"coefficient of {self.inputs.names[self.multipliers[0]]}"
        return f"effect on {scale_of(self.state, self.term.kernel)}"

    def _forest(self, title: str, names: list[str], band: np.ndarray, across: str) -> Panel:
        def paint(ax: style.Axes) -> None:
            draw.forest(ax, names, band)
            owners = dict.fromkeys(self.inputs.owners[j] for j in self.categories)
            style.finish(ax, across, ":".join(owners))

        return Panel(title, paint)

    def _effects(self) -> Iterator[Panel]:
        """A forest for each effect, with the levels in the order of the first."""
        index, query, _ = effects.effect_rows(self.state, self.terms, [self.term])
        kinds = list(index.unique("effect"))
        names = self._named(list(map(str, index.unique(0))))
        bands = self._bands(self._posterior(query))
        self.categories = list(self.term.grouping)
        order = np.argsort(bands[1, :: len(kinds)].ravel())
        for k, kind in enumerate(kinds):
            title = self.term.name if len(kinds) == 1 else f"{self.term.name}: {kind}"
            band = bands[:, k :: len(kinds)].reshape(3, -1)[:, order]
            across = self._unit if kind == "Intercept" else f"effect on the coefficient of {kind}"
            yield self._forest(title, [names[i] for i in order], band, across)

    def _levels(self) -> Panel:
        names, rows, _ = self._cases(None)
        return self._forest(self.term.name, self._named(names), self._bands(self._at(rows)).reshape(3, -1), self._unit)

    def _is_along(self, leaf: Periodic, j: int) -> bool:
        """Whether a season is along column j alone, or along its clock."""
        own = [Factor(self.inputs.owners[j], function) for function in ("", "clock", "months")]
        if not isinstance(self.inputs, Design) or len(leaf.columns) > 1:
            return leaf.columns == (j,)
        return all(factor in own for factor in self.inputs.sources(leaf.columns[0]))

    def _period(self, j: int) -> float | None:
        """That of a season along column j, if all of the term is one."""
        seasons = [leaf for leaf in self.term.leaves if isinstance(leaf, Periodic) and self._is_along(leaf, j)]
        if not seasons or len(seasons) < len(self.term.summands):
            return None
        return max(float(np.ravel(leaf.period)[0]) for leaf in seasons)

    def _grid(self, j: int) -> tuple[np.ndarray, np.ndarray, float | None]:
        """Values along column j, the training values to mark, and the period if the values are its last cycle."""
        seen = self.state.encoded[:, j]
        period = self._period(j)
        if any(isinstance(leaf, Autoregressive) for leaf in self.term.leaves):  # it has values only at its steps
            steps = np.unique(seen)[-(CURVE if self.categories else 4 * FINE) :]
            return steps, seen[seen >= steps[0]], None
        if period is not None and self._is_monthly():
            return self._month(j)
        if period is not None and period <= np.ptp(seen):
            phase = A_MONDAY if self._is_date(j) and period == 7 else 0.0
            clock = next(column.clock for column in self.inputs.columns if column.name == self.inputs.owners[j])
            ahead = clock.shown(seen)[seen.argmax()] - seen.max()  # of the clock, in the last cycle
            phase -= ahead
            start = phase + period * (np.floor((seen.max() - phase) / period) - 1)
            start = start if start >= seen.min() else seen.min()
            marks = start + (clock.shown(seen) - ahead - start) % period
            return np.linspace(start, start + period, CURVE), marks, period
        own = [leaf for leaf in self.term.leaves if leaf.columns == (j,)]
        wiggly = any(np.min(getattr(leaf, "lengthscale", np.inf)) < np.ptp(seen) / 30 for leaf in own)
        return np.linspace(seen.min(), seen.max(), FINE if wiggly and not self.categories else CURVE), seen, None

    def _is_monthly(self) -> bool:
        seasons = [leaf.columns[0] for leaf in self.term.leaves if isinstance(leaf, Periodic)]
        return isinstance(self.inputs, Design) and self.inputs.sources(seasons[0])[0].function == "months"

    def _month(self, j: int) -> tuple[np.ndarray, np.ndarray, float]:
        """As `_grid`, for the last month of 31 days."""
        seen, name = self.state.encoded[:, j], self.inputs.owners[j]
        clock = next(column.clock for column in self.inputs.columns if column.name == name)
        months = Factor(name, "months").apply(seen, clock)
        starts = (
            (int(months.max()) - np.arange(3, -1, -1)).astype("datetime64[M]").astype("datetime64[D]").astype(float)
        )
        start = starts[:-1][np.diff(starts) == 31][-1] - (clock.shown(seen) - seen)[seen.argmax()]
        return np.linspace(start, start + 30.99, CURVE), start + 31 * (months % 1), 31.0

    def _is_date(self, j: int) -> bool:
        return self.inputs.axis(j, [0.0]).dtype.kind == "M"

    def _curves(self, j: int) -> Panel:
        x, seen, period = self._grid(j)
        names, cases, remark = self._cases(MOST_CURVES)
        rows = np.repeat(cases, len(x), axis=0)
        rows[:, j] = np.tile(x, len(cases))
        bands = self._bands(self._at(rows)).reshape(3, len(cases), len(x), -1)
        by_name = dict(zip(self._named(names), bands.transpose(1, 3, 0, 2).reshape(-1, 3, len(x))))

        def paint(ax: style.Axes) -> None:
            draw.curves(ax, self.inputs.axis(j, x), by_name, self.inputs.axis(j, seen))
            if period is not None and self._is_date(j):
                draw.calendar(ax, period)
            style.finish(ax, self.inputs.names[j], self._unit)

        along = f", along {self.inputs.names[j]}" if len(self.numbers) > 1 else ""
        cycle = ", one cycle" if period is not None else ""
        return Panel(f"{self.term.name}{along}{cycle}{remark}", paint)

    def _maps(self) -> Iterator[Panel]:
        """The mean and the sd over two columns."""
        X = self.state.mapped
        sides = [np.linspace(X[:, j].min(), X[:, j].max(), SIDE) for j in self.numbers]
        names, cases, remark = self._cases(MOST_MAPS)
        rows = np.repeat(cases, SIDE**2, axis=0)
        rows[:, self.numbers] = np.tile(np.reshape(np.meshgrid(*sides), (2, -1)).T, (len(cases), 1))
        latent = self._at(rows)
        moments = np.reshape([latent.mean, latent.sd], (2, len(cases), SIDE, SIDE, -1))
        for name, (mean, sd) in zip(self._named(names), moments.transpose(1, 4, 0, 2, 3).reshape(-1, 2, SIDE, SIDE)):
            title = ", ".join(filter(None, (self.term.name, name))) + remark
            yield self._map(title, sides, mean, signed=True)
            if sd.any():
                yield self._map(f"{title}: sd", sides, sd, signed=False)

    def _map(self, title: str, sides: list[np.ndarray], values: np.ndarray, signed: bool) -> Panel:
        def paint(ax: style.Axes) -> None:
            grid = [self.inputs.axis(j, side) for j, side in zip(self.numbers, sides)]
            marked = self.state.mapped[some_rows(len(self.state.encoded), MOST_MARKS)]
            seen = [self.inputs.axis(j, marked[:, j]) for j in self.numbers]
            draw.field(ax, grid, values, seen, signed)
            if isinstance(self.inputs, Design) and self.numbers[0] in self.inputs.longitudes:
                style.as_globe(ax, sides[1])
            style.finish(ax, self.inputs.names[self.numbers[0]], self.inputs.names[self.numbers[1]], legend=False)

        return Panel(title, paint)
