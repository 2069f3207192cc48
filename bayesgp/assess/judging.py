"""Whether one fit is enough to stand for another: for predictions, intervals and coefficients apart."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesgp.assess.decisions import Rule
from bayesgp.assess.forecast import Forecast
from bayesgp.process import INTERCEPT

if TYPE_CHECKING:
    from bayesgp.assess.contrasting import Contrast

LOSS = 0.01  # nats a row
WIDTH = 0.10  # of an interval, as a share of the reference's
SHIFT = 0.2  # of a coefficient, in the reference's sds
SURPRISE = 3.0  # standard errors by which held-out rows must differ from the expected loss, to replace it


class Worst(NamedTuple):
    """The coefficient that is furthest off."""

    name: str
    value: float


@dataclass(frozen=True)
class Judgement:
    """One fit against the reference. Losses are in nats a row, and None stands for what does not apply.

    Each test is of its figure as that is printed, so that no rounding sets the two at odds.
    """

    expected_loss: float  # if the reference is right
    held_out_loss: float | None
    held_out_se: float | None
    overruled: bool  # whether the held-out rows contradict the expected loss
    rows: int
    decisions_changed: int | None
    extra_cost: float | None  # of those changes, for each row, if the reference is right
    width_gap: float | None  # of the 90% intervals of y: the mean size of (its width / the reference's - 1)
    width_change: float | None  # the same with its sign
    shift: Worst | None  # in sds
    error_bar: Worst | None  # its sd over the reference's, less 1
    has_error_bars: bool
    is_rival: bool = False  # whether it is of another model

    @classmethod
    def of(cls, own: Forecast, right: Forecast, contrast: "Contrast", rule: Rule, is_rival: bool) -> "Judgement":
        expected, luck = own.loss_against(right)
        seen, error, overruled = None, None, False
        if contrast.scores is not None:
            difference, error = map(float, contrast.scores.loc["log score", ["difference", "se"]])
            seen = 0.0 - difference
            overruled = seen == np.inf or abs(seen - expected) > SURPRISE * max(error, luck) + 1e-9

        extra, gap, change = None, None, None
        if own.log_probs is not None and right.log_probs is not None:
            mine, true = (np.exp(each[0]) @ rule.costs for each in (own.log_probs, right.log_probs))
            extra = float(np.mean(true[np.arange(len(true)), mine.argmin(axis=1)] - true.min(axis=1)))
        elif (wide := right.widths > 1e-9 * right.widths.max()).any():
            changes = own.widths[wide] / right.widths[wide] - 1
            gap, change = float(np.abs(changes).mean()), float(changes.mean())

        has_bars = not own.fit.state.mixture.latent.plug_in
        return cls(
            expected_loss=expected,
            held_out_loss=seen,
            held_out_se=error,
            overruled=bool(overruled),
            rows=own.rows,
            decisions_changed=len(contrast.flips) if "flips" in contrast.rows else None,
            extra_cost=extra,
            width_gap=gap,
            width_change=change,
            shift=_worst(contrast, "shift", 0.0),
            error_bar=_worst(contrast, "sd ratio", 1.0) if has_bars else None,
            has_error_bars=has_bars,
            is_rival=is_rival,
        )

    @property
    def loss(self) -> float:
        """The one that decides."""
        return self.held_out_loss if self.overruled and self.held_out_loss is not None else self.expected_loss

    @property
    def predictions(self) -> bool:
        return round(self.loss, 3) <= LOSS

    @property
    def intervals(self) -> bool | None:
        return None if self.width_gap is None else round(self.width_gap, 2) <= WIDTH

    @property
    def coefficients(self) -> bool | None:
        if self.shift is None:
            return None
        return round(abs(self.shift.value), 2) <= SHIFT and not self.has_wrong_error_bar

    @property
    def has_wrong_error_bar(self) -> bool:
        return self.error_bar is not None and round(abs(self.error_bar.value), 2) > WIDTH

    @property
    def is_better(self) -> bool:
        """Whether it is of another model that predicts better, and so need not be near."""
        return self.is_rival and round(self.loss, 3) < -LOSS

    @property
    def enough(self) -> bool:
        """Whether it passes every test that applies, or is better."""
        return False not in (self.predictions, self.intervals, self.coefficients) or self.is_better


def _worst(contrast: "Contrast", column: str, centre: float) -> Worst | None:
    """Intercepts are left out: beside a curve they are barely identified, and they are no input's effect."""
    if column not in contrast.coefficients:
        return None
    values = contrast.coefficients[column].dropna() - centre
    values = values[[not str(name).endswith(INTERCEPT) for name in values.index]]
    return Worst(str(values.abs().idxmax()), float(values.iloc[values.abs().argmax()])) if len(values) else None
