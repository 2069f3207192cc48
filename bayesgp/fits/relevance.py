"""Which inputs matter, from their length-scales. Neal (1996), section 1.2.3."""

import numpy as np
import pandas as pd

from bayesgp.kernels import Periodic
from bayesgp.plots import fits, style
from bayesgp.posterior.mixture import Mixture
from bayesgp.prediction import summary
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import UnsupportedError
from bayesgp.utilities.runtime import seldom_called


class Relevance(pd.DataFrame):
    """A data frame of inputs, most relevant first, whose `plot` draws the ranking."""

    def plot(self, ax: style.Axes | None = None) -> style.Axes:
        """Draw each input's relevance, with its 90% interval if it has one, and return the axes."""
        ax = style.axes(ax, (6.0, 1.0 + 0.28 * len(self)))
        names = [f"{name} ({site})" for name, site in self["site"].items()] if "site" in self else list(self.index)
        ends = self[["5%", "95%"]].to_numpy().T if "5%" in self else None
        fits.ranking(ax, names, self["relevance"].to_numpy(), ends)
        return style.finish(ax, "relevance: sd of the input / length-scale")


@seldom_called
def _spreads(program: Program) -> dict[str, Array]:
    """By site, the sd of each of the GP's inputs. A periodic length-scale has no unit, so there it is 1 or 0."""
    trace = program.trace(np.zeros(program.size))
    spread = (trace.gp.X - trace.gp.X[0]).std(axis=0)
    periodic = [leaf.lengthscale for k in trace.gp.kernels for leaf in k.leaves if isinstance(leaf, Periodic)]
    return {
        name: 1.0 * (spread > 0) if any(trace.sites[name]["value"] is each for each in periodic) else spread
        for name, _ in program.layout.hypers
    }


def table(mixture: Mixture) -> Relevance:
    """The table of `Fit.relevance`."""
    program = mixture.program
    if not (columns := summary.site_columns(program)):
        raise UnsupportedError(
            "Relevance needs a free length-scale for each input. Fit with a kernel such as kernels.RBF(ard=True)."
        )
    values, spreads, found = summary.site_values(program, mixture.theta), _spreads(program), []
    for site, used in columns.items():
        for j, lengths in zip(used, values[site].T):
            short, middle, long = summary.weighted_quantiles(lengths, mixture.weights, summary.LEVELS)
            ratios = dict(zip(("relevance", "5%", "95%"), spreads[site][j] / np.array([middle, long, short])))
            found.append({"input": program.layout.names[j], **ratios, "lengthscale": middle, "site": site})
    needless = ["5%", "95%"] if len(mixture) == 1 else []
    if len(columns) == 1:
        needless.append("site")
    frame = pd.DataFrame(found).set_index("input").drop(columns=needless)
    return Relevance(frame.sort_values("relevance", ascending=False, kind="stable"))
