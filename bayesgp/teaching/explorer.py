"""A slider for each hyperparameter, beside the prior, the posterior and the evidence."""

import base64
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from bayesgp import formulas, inference
from bayesgp.plots.views import named_columns
from bayesgp.prediction import summary
from bayesgp.program import Program
from bayesgp.teaching.canvas import PARTS, Canvas
from bayesgp.teaching.scene import Stage
from bayesgp.utilities.errors import InputError, UnsupportedError
from bayesgp.utilities.messages import nearest_names, quoted

MOST_VALUES, MOST_SLIDERS = 1500, 12  # of t; beyond these a redraw or the page would be too long
REACH = 3.0  # prior sds that a slider spans on each side


def _names(program: Program) -> list[str]:
    """For each entry of θ, the first hyperparameter that it moves."""
    values = summary.flat_values(program, np.r_[np.zeros((1, program.size)), np.eye(program.size)])
    names: list[str] = []
    for _, moved in (values.iloc[1:] != values.iloc[0]).iterrows():
        names.append(next(name for name in values.columns[moved] if name not in names))
    return names


class Explorer:
    """The result of `explore`. A notebook shows its sliders, and any other reader of the notebook a still figure.

    Attributes:
        widget: the ipywidgets box that holds it all.
        sliders: by the names of the hyperparameters. Each runs over standard deviations of its prior.

    Example:
        >>> import bayesgp as bg
        >>> explorer = bg.explore(bg.models.gaussian, [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0])
        >>> list(explorer.sliders)
        ['lengthscale', 'amplitude', 'noise']
    """

    def __init__(self, stage: Stage, j: int, widgets: Any) -> None:
        self._stage, self._rows, start = stage, stage.rows(j), stage.estimate
        self._scene, self._is_held = stage.at(start, self._rows), False
        self._canvas = Canvas(stage.state(start), j, self._rows[:, j], self._scene)
        self._image = widgets.Image(format="png", layout={"max_width": "100%"})
        self.sliders = {
            name: widgets.FloatSlider(at, min=min(-REACH, at - 1), max=max(REACH, at + 1), step=0.02, readout=False)
            for name, at in zip(_names(stage.program), start)
        }
        self._labels = [widgets.Label(layout={"min_width": "12em"}) for _ in self.sliders]
        for slider in self.sliders.values():
            slider.observe(lambda _: self._redraw(), "value")
        reset = widgets.Button(description="Back to the estimate", layout={"width": "auto"})
        reset.on_click(lambda _: self._move(start))
        controls = [widgets.HBox(pair) for pair in zip(self._labels, self.sliders.values())]
        self.widget = widgets.VBox([widgets.Box([*controls, reset], layout={"flex_flow": "row wrap"}), self._image])
        self._redraw()

    @property
    def _theta(self) -> np.ndarray:
        return np.array([slider.value for slider in self.sliders.values()])

    @property
    def values(self) -> dict[str, float]:
        """The hyperparameters where the sliders stand, in the units of the data."""
        return summary.flat_values(self._stage.program, self._theta[None]).iloc[0][list(self.sliders)].to_dict()

    @property
    def parts(self) -> pd.Series:
        """The `fit`, the `complexity` and their sum, the `log evidence`, where the sliders stand."""
        return pd.Series([self._scene.fit, self._scene.complexity, self._scene.evidence], PARTS)

    def _redraw(self) -> None:
        if self._is_held:  # several sliders are being moved at once
            return
        self._scene = self._stage.at(self._theta, self._rows)
        self._image.value = self._canvas.png(self._scene)
        for label, (name, value) in zip(self._labels, self.values.items()):
            label.value = f"{name} = {value:.3g}".replace("$", "＄")  # a pair of dollars would be set as a formula

    def _move(self, theta: np.ndarray) -> None:
        self._is_held = True
        for slider, at in zip(self.sliders.values(), theta):
            slider.min, slider.max = min(slider.min, at), max(slider.max, at)
            slider.value = at
        self._is_held = False
        self._redraw()

    def set(self, values: dict[str, float]) -> "Explorer":
        """Move some sliders.

        Args:
            values: by the names of the hyperparameters, in the units of the data.

        Returns:
            The explorer itself.

        Raises:
            InputError: a name is unknown, or its prior does not reach the value.

        Example:
            >>> import bayesgp as bg
            >>> explorer = bg.explore(bg.models.gaussian, [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0])
            >>> round(explorer.set({"noise": 0.5}).values["noise"], 3)
            0.5
        """
        theta, names = self._theta, list(self.sliders)

        def gap(at: float, name: str) -> float:
            theta[names.index(name)] = at
            return summary.flat_values(self._stage.program, theta[None])[name][0] - values[name]

        for name in values:
            if name not in names:
                raise InputError(f"There is no slider {quoted(name)}. {nearest_names(name, names)}")
        for name in sorted(values, key=names.index):
            if not gap(-12.0, name) * gap(12.0, name) < 0:
                raise InputError(f"The prior of {quoted(name)} does not reach {values[name]}.")
            theta[names.index(name)] = brentq(gap, -12.0, 12.0, args=(name,))
        self._move(theta)
        return self

    def __repr__(self) -> str:
        return ", ".join(f"{name} = {value:.3g}" for name, value in [*self.values.items(), *self.parts.items()])

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        still = {"text/plain": repr(self), "image/png": base64.b64encode(self._image.value).decode()}
        return (self.widget._repr_mimebundle_(**options) or {}) | still


def _first_number(stage: Stage) -> str:
    state = stage.state(np.zeros(stage.program.size))
    for column in stage.inputs.columns:
        if (
            column.kind != "category"
            and not column.role
            and np.ptp(state.encoded[:, stage.inputs.owners.index(column.name)])
        ):
            return column.name
    raise InputError("explore draws along a column of numbers or dates, and this model has none that varies.")


def explore(model: Callable[..., Any], X: Any, y: Any = None, *, column: str | int | None = None) -> Explorer:
    """Play with a model's hyperparameters in a notebook. The sliders start at their type-II estimates.

    One panel has draws of E[y | t] from the prior, and one has MAP and the posterior band. The third splits the log
    evidence into the fit, log p(y | t) at the mode of t, and the complexity, which is the rest (MacKay, 1992). The band
    and the evidence are exact under normal noise. Otherwise they are EP's, or Laplace's for several outputs.

    Args:
        model, X, y: as for `fit`.
        column: the one to draw along. Left out, it is the first of numbers or dates. The others are held at their
            medians or commonest levels.

    Returns:
        An `Explorer`. Make it the last line of a cell.

    Raises:
        InputError: the data or the model are wrong, there are over 1,500 rows times outputs, or the free
            hyperparameters are not from 1 to 12.
        UnsupportedError: ipywidgets is not installed, or only NUTS serves the model.

    Example:
        >>> import bayesgp as bg
        >>> crash = bg.datasets.load("mcycle")
        >>> round(bg.explore(bg.models.gaussian, crash.times, crash.accel).values["noise"])
        23
    """
    try:
        import ipywidgets
    except ImportError:
        raise UnsupportedError("explore needs ipywidgets.", "Install it with: pip install ipywidgets") from None
    if (y := formulas.response(model, X, y)) is None:
        raise InputError("explore needs y.")
    program, inputs, target = inference.prepare(model, X, y)
    if np.prod(program.shape) > MOST_VALUES:
        raise InputError(f"explore takes at most {MOST_VALUES:,} rows times outputs. Give it a sample of the rows.")
    if not 1 <= program.size <= MOST_SLIDERS:
        raise InputError(f"explore needs 1 to {MOST_SLIDERS} free hyperparameters, and this model has {program.size}.")
    stage = Stage(program, inputs, target)
    (j,) = named_columns(stage.state(np.zeros(program.size)), [_first_number(stage) if column is None else column])
    return Explorer(stage, j, ipywidgets)
