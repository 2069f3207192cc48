"""The words for whether each cheap fit is enough."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesgp.assess.judging import SHIFT, SURPRISE, Judgement

TOPICS = ("predictions", "intervals", "coefficients")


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
    return "but luck can explain the gap, since rare large errors make up much of the expected loss"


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
