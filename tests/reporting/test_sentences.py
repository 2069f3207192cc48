"""No sentence of a report contradicts the figures in it. The figures are read back from the text."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bayesgp.assess.checking import coverage_check
from bayesgp.assess.judging import SURPRISE, Judgement, Worst
from bayesgp.reporting.answers import Answer, Effect
from bayesgp.reporting.verdict import Verdict

seeded = settings(derandomize=True, max_examples=400, deadline=None)


def sizes(limit):
    """Mostly near the limit, where rounding matters."""
    return st.floats(0.9 * limit, 1.1 * limit) | st.floats(0, limit) | st.floats(0, 200 * limit)


def signed(limit):
    return st.builds(lambda size, sign: size * sign, sizes(limit), st.sampled_from([-1, 1]))


@st.composite
def judgements(draw):
    expected, seen, se, luck = draw(sizes(0.01)), draw(signed(0.01)), draw(sizes(0.003)), draw(sizes(0.003))
    is_scored, gap = draw(st.booleans()), draw(st.none() | sizes(0.1))
    shift, bar = draw(st.none() | signed(0.2)), draw(st.none() | signed(0.1))
    return Judgement(
        expected_loss=expected,
        held_out_loss=seen if is_scored else None,
        held_out_se=se if is_scored else None,
        overruled=is_scored and abs(seen - expected) > SURPRISE * max(se, luck),
        rows=100,
        decisions_changed=None,
        extra_cost=None,
        width_gap=gap,
        width_change=gap and gap * draw(st.floats(-1, 1)),
        shift=None if shift is None else Worst("x", shift),
        error_bar=None if shift is None or bar is None else Worst("x", bar),
        has_error_bars=bar is not None,
    )


def first_figure(pattern, text):
    found = re.search(pattern, text)
    return float(found[1]) if found else 0.0


@seeded
@given(judgements(), judgements())
def test_each_answer_follows_from_the_first_figure_after_it(first, second):
    verdict = Verdict({"MAP": first, "EP": second}, "NUTS", "the full posterior", False)
    predictions, intervals, coefficients = (
        re.split(r"\. (?:EP|Those of EP)", str(each))[0] for each in verdict.reasons
    )
    verb, loss = re.search(r"(lose|gain)s? (?:under )?([\d.]+)", predictions).groups()
    assert ("MAP is enough" in predictions) == (verb == "gain" or float(loss) <= 0.01)
    assert ("falls short" in intervals) == (first_figure(r"(\d+)% (?:too|off)", intervals) > 10)
    is_off = first_figure(r"([\d.]+) sd", coefficients) > 0.2 or first_figure(r"(\d+)% too", coefficients) > 10
    assert ("falls short" in coefficients) == is_off
    falls_short = "falls short" in predictions + intervals + coefficients
    assert verdict.headline.startswith("MAP is enough") != falls_short
    if "within luck" in predictions:
        assert abs(first.held_out_loss - first.expected_loss) <= 3 * first.held_out_se + 0.001


@seeded
@given(st.floats(-12, 12), st.floats(-4, 4))
def test_an_input_does_not_matter_only_against_odds_of_20_and_with_0_in_its_interval(gain, mean):
    answer = Answer("x", False, gain, (Effect("from 0 to 1", mean, mean - 1, mean + 1),))
    odds = first_figure(r"(\d+) to 1", answer.odds.replace(",", "")) * (-1 if "against" in answer.odds else 1)
    assert (answer.finding == "does not matter") == (odds <= -20 and abs(mean) <= 1)
    assert (answer.finding == "matters") == (odds >= 20)
    assert (answer.finding == "probably matters") == (3 <= odds < 20)


@pytest.mark.parametrize("rows", [24, 167, 1000])
def test_coverage_fails_outside_its_99_percent_range(rows):
    low, high = stats.binom.interval(0.99, rows, 0.9)
    passes = [coverage_check(np.arange(rows) < count, 0.9)[-1] for count in range(rows + 1)]
    assert np.flatnonzero(passes).tolist() == list(range(int(low), int(high) + 1))
