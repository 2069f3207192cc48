"""The explorer's figure. Its axes and data are painted once, and only the curves and bars at each move."""

import io

import numpy as np

from bayesgp.plots import style
from bayesgp.plots.response_views import Observed
from bayesgp.plots.views import quantity_name
from bayesgp.prediction.state import FitState
from bayesgp.teaching.scene import Scene

PARTS = ("fit", "complexity", "log evidence")


class Canvas:
    """Three panels, whose limits follow the data and the `first` scene, and then stay."""

    def __init__(self, state: FitState, j: int, grid: np.ndarray, first: Scene) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        self.figure = Figure(figsize=(10.5, 3.3), dpi=90, layout="constrained")
        self.agg, self.x = FigureCanvasAgg(self.figure), state.inputs.axis(j, grid)
        self.left, self.middle, self.right = self.figure.subplots(1, 3, width_ratios=[4, 5, 3])
        self._frame_curves(state, j, first)
        self._frame_bars(first)
        self.agg.draw()
        self.figure.set_layout_engine("none")
        self.background = self.agg.copy_from_bbox(self.figure.bbox)

    def _frame_curves(self, state: FitState, j: int, first: Scene) -> None:
        labels, seen = state.target.labels, state.inputs.axis(j, state.encoded[:, j])
        if labels:
            heights = 1.08 * state.observed - 0.04 if len(labels) == 2 else -0.04 * (state.observed + 1)
            tints = [style.colour(k) if len(labels) > 2 else style.INK for k in state.observed]
            self.middle.scatter(seen, heights, c=tints, marker="|", linewidths=0.8)
            quantity = f"probability of {labels[1] if len(labels) == 2 else 'each class'}"
            low, high = heights.min() - 0.03, 1.07
        else:
            observed, quantity = Observed.of(state), quantity_name(state)
            observed.paint(self.middle, seen)
            low, high = np.quantile(observed.y[np.isfinite(observed.y)], [0, 1])
            low, high = low - 0.25 * (high - low), high + 0.25 * (high - low)
        self.middle.fill_between(self.x[:0], [], [], color=style.colour(0), alpha=0.25, label="90% of the posterior")
        self.middle.plot(self.x[:0], [], color=style.colour(0), label="its mean")
        self.middle.plot(self.x[:0], [], "--", color=style.colour(1), label="MAP")
        for ax, title in ((self.left, "Draws from the prior"), (self.middle, "After the data")):
            ax.set(title=title, xlim=(self.x[0], self.x[-1]), ylim=(low, high))
            style.short_dates(ax.xaxis, self.x)
            style.finish(ax, state.inputs.names[j], quantity if ax is self.left else "")

    def _frame_bars(self, first: Scene) -> None:
        ends = np.nan_to_num([0.0, first.fit, first.complexity, first.evidence], posinf=0.0, neginf=0.0)
        margin = 0.5 * np.ptp(ends) + 1
        self.right.set(title="The log evidence", xlim=(-0.6, 2.6))
        self.right.set_ylim(ends.min() - margin, ends.max() + margin / 2)
        self.right.set_xticks(range(3), [*PARTS[:2], "their sum"], fontsize="small")
        self.right.axhline(0, color=style.INK, linewidth=0.6)
        self.right.plot([1.55, 2.45], [first.evidence] * 2, ":", color=style.INK, linewidth=1, label="at the estimate")
        style.finish(self.right, "", "nats")

    def _artists(self, scene: Scene) -> list[style.Axes]:
        found, columns = [], range(scene.mode.shape[1])
        for k, draw in enumerate(scene.prior):
            found += self.left.plot(self.x, draw[:, 0], color=style.colour(k + 2), linewidth=1.1)
        for k in columns:
            (low, mean, high), tint = scene.band[..., k], style.colour(k)
            found.append(self.middle.fill_between(self.x, low, high, color=tint, alpha=0.25, linewidth=0))
            found += self.middle.plot(self.x, mean, color=tint)
            found += self.middle.plot(
                self.x, scene.mode[:, k], "--", color=tint if len(columns) > 1 else style.colour(1)
            )
        for k, value in enumerate((scene.fit, scene.complexity, scene.evidence)):
            if np.isfinite(value):
                tint, place = style.colour((2, 3, 6)[k]), self.right.get_xaxis_transform()
                found += self.right.plot([k, k], [0, value], color=tint, linewidth=30, solid_capstyle="butt", alpha=0.7)
                found.append(self.right.text(k, 0.02, f"{value:,.1f}", ha="center", transform=place))
        return found

    def png(self, scene: Scene) -> bytes:
        """The figure of a scene."""
        from PIL import Image

        self.agg.restore_region(self.background)
        for artist in self._artists(scene):
            self.figure.draw_artist(artist)
            artist.remove()
        buffer = io.BytesIO()
        Image.fromarray(np.asarray(self.agg.buffer_rgba())).convert("RGB").save(buffer, "png", compress_level=1)
        return buffer.getvalue()
