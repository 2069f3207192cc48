"""Whether each cheap fit is enough, for predictions, intervals and coefficients apart, and the words for that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesgp.assess.contrasting import Contrast
from bayesgp.assess.decisions import Rule
from bayesgp.assess.forecast import Forecast
from bayesgp.process import INTERCEPT

LOSS = 0.01  # nats a row
WIDTH = 0.10  # of an interval, as a share of the reference's
SHIFT = 0.2  # of a coefficient, in the reference's sds
SURPRISE = 3.0  # standard errors by which held-out rows must differ from the expected loss, to replace it
TOPICS = ("predictions", "intervals", "coefficients")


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
    def of(cls, own: Forecast, right: Forecast, contrast: Contrast, rule: Rule, is_rival: bool) -> "Judgement":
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


def _worst(contrast: Contrast, column: str, centre: float) -> Worst | None:
    """Intercepts are left out: beside a curve they are barely identified, and they are no input's effect."""
    if column not in contrast.coefficients:
        return None
    values = contrast.coefficients[column].dropna() - centre
    values = values[[not str(name).endswith(INTERCEPT) for name in values.index]]
    return Worst(str(values.abs().idxmax()), float(values.iloc[values.abs().argmax()])) if len(values) else None


class Reason(NamedTuple):
    """One part of the verdict."""

    topic: str
    passed: bool | None  # by the first fit; None if the test does not apply
    answer: str  # in a few words
    why: str

    def __str__(self) -> str:
        return f"{self.topic}: {self.answer} {self.why}".strip()


@dataclass(frozen=True)
class Verdict:
    """The judgements of the other fits, cheapest first."""

    judgements: Mapping[str, Judgement]
    reference: str
    yardstick: str  # the reference in words, such as "the full posterior"
    is_provisional: bool
    stands_in: bool = False  # whether the reference stands in for the full posterior

    @property
    def recommendation(self) -> str:
        """The name of the first fit that is enough, or else of the reference."""
        return next((name for name, found in self.judgements.items() if found.enough), self.reference)

    @property
    def headline(self) -> str:
        if not self.judgements:
            return f"{self.reference} is the only fit, so there is nothing to set against it."
        first, best = next(iter(self.judgements)), self.recommendation
        words = f"Use {self.yardstick if best == self.reference else best}. {first} is not enough here."
        words = f"{first} is enough here." if best == first else words
        if self.stands_in:
            words += f" That is judged by {self.reference}, in place of NUTS."
        return f"{words} This is provisional: see the warnings." if self.is_provisional else words

    @property
    def reasons(self) -> list[Reason]:
        if not self.judgements:
            return []
        first = next(iter(self.judgements))
        reasons = []
        for topic, why in zip(TOPICS, (self._predictions, self._intervals, self._coefficients)):
            passed = getattr(self.judgements[first], topic)
            failing = "differs, as a better model may" if self.judgements[first].is_better else "falls short"
            answer = "" if passed is None else f"{first} {'is enough' if passed else failing}."
            passed = None if passed is False and self.judgements[first].is_better else passed
            reasons.append(Reason(topic.capitalize(), passed, answer, why(first, self._second(topic))))
        return reasons

    def _second(self, topic: str) -> str | None:
        """The other fit to speak of: the one to use, or else the best hope if it matters to the verdict."""
        first, *others = self.judgements
        if self.judgements[first].enough or not others:
            return None
        if self.recommendation in others:
            return None if getattr(self.judgements[first], topic) else self.recommendation
        passing = [name for name in others if getattr(self.judgements[name], topic)]
        if passing and getattr(self.judgements[first], topic):
            return None
        return (passing or [min(others, key=lambda name: self.judgements[name].loss)])[0]

    def _predictions(self, name: str, second: str | None) -> str:
        found = self.judgements[name]
        seen = ""
        if found.held_out_loss is not None and found.held_out_se is not None:
            seen = f"{'gains' if found.held_out_loss <= -5e-4 else 'loses'} {nats(abs(found.held_out_loss))}"
            seen += f" ± {nats(found.held_out_se)}" if 5e-4 <= found.held_out_se < np.inf else ""
        if found.overruled and seen:
            words = (
                f"Against {self.yardstick} it {seen} nats a row on held-out rows. They decide, because they are too "
                f"far from what {self.yardstick} foresees for that to be luck"
            )
        else:
            words = f"Against {self.yardstick} it can be expected to lose {nats(found.expected_loss)} nats a row"
            words += f". On held-out rows it {seen}, {_agreement(found)}" if seen else ""
        if found.decisions_changed is not None:
            words += f". It changes {found.decisions_changed or 'none'} of {found.rows:,} decisions"
        if second is not None:
            loss = self.judgements[second].loss
            words += f". {second} {'gains' if loss <= -5e-4 else 'loses'} {nats(abs(loss))}"
        return f"{words}."

    def _intervals(self, name: str, second: str | None) -> str:
        found = self.judgements[name]
        if found.width_gap is None:
            kind = "A class has" if found.extra_cost is not None else "These predictions have"
            return f"{kind} no interval to compare."
        others = [] if second is None else [f"Those of {second} are {_widths(self.judgements[second])}."]
        return " ".join([f"Its 90% intervals are {_widths(found)}.", *others])

    def _coefficients(self, name: str, second: str | None) -> str:
        found = self.judgements[name]
        if found.shift is None:
            words = ["There are none to compare."]
        else:
            words = [f"Its {_estimates(found)}."]
            if second is not None and self.judgements[second].shift is not None:
                words.append(f"{second}'s {_estimates(self.judgements[second])}.")
        if not found.has_error_bars and found.enough:
            able = [n for n, each in self.judgements.items() if each.has_error_bars and each.enough]
            words.append(f"{name} gives an effect no error bar: for those, use {(able or [self.yardstick])[0]}.")
        return " ".join(words)


def _agreement(found: Judgement) -> str:
    """Why a held-out loss that does not decide may differ from the expected one."""
    assert found.held_out_loss is not None and found.held_out_se is not None
    if abs(found.held_out_loss - found.expected_loss) <= SURPRISE * found.held_out_se + 1e-3:
        return "which is within luck of that"
    return "but so few rows can miss the rare large errors that the expected loss counts, and so they do not decide"


def nats(value: float) -> str:
    """A loss, to the precision that it has."""
    if not np.isfinite(value):
        return "infinitely many"
    return "under 0.001" if value < 5e-4 else f"{value:.3f}" if value < 0.1 else f"{value:.2f}"


def _widths(found: Judgement) -> str:
    gap, change = found.width_gap or 0.0, found.width_change or 0.0
    if gap < 0.005:
        return "as wide as they should be"
    if abs(change) < 0.7 * gap:
        return f"{gap:.0%} off in width on average, some too wide and some too narrow"
    return f"{gap:.0%} too {'wide' if change > 0 else 'narrow'} on average"


def _estimates(found: Judgement) -> str:
    assert found.shift is not None
    name, shift = found.shift
    words = "estimates are the same"
    if abs(shift) >= 0.005:
        words = f"estimate for {name} is {abs(shift):.2f} sd off"
        words = words if round(abs(shift), 2) > SHIFT else f"estimates are within {abs(shift):.2f} sd"
    if (bar := found.error_bar) is not None and found.has_wrong_error_bar:
        words += f"; its error bar for {bar.name} is {abs(bar.value):.0%} too {'wide' if bar.value > 0 else 'narrow'}"
    return words
