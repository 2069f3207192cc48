"""A season follows its column's own clock, and other terms follow elapsed time."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.formulas import settle
from bayesgp.tables.files import read_like, read_table

TIMES = pd.date_range(
    "2023-03-24", "2023-03-29", freq="h", tz="Europe/Berlin", inclusive="left"
)  # it changes on the 26th
WINTER, SUMMER = TIMES[:40], TIMES[-24:]
MODEL = bg.formula("y ~ when + periodic(when, period='day')")


def table(times):
    return pd.DataFrame({"when": times, "y": 0.0})


def days(times):
    return np.asarray((times - pd.Timestamp(0)) / pd.Timedelta(days=1))


def as_text(times):
    return [time.isoformat() for time in times]


def check(encoded, times):
    np.testing.assert_allclose(encoded.T, [days(times.tz_convert(None)), days(times.tz_localize(None))], 0, 1e-9)


@pytest.mark.parametrize("spelling", [list, as_text, pd.DatetimeIndex])
@pytest.mark.parametrize(
    "new",
    [SUMMER, as_text(SUMMER), SUMMER.tz_localize(None), SUMMER.tz_convert("UTC"), SUMMER.tz_convert("Asia/Tokyo")],
)
def test_new_rows_are_read_on_the_training_clock(spelling, new):
    inputs = settle(MODEL, table(spelling(TIMES)))[1]
    check(inputs.encode(table(spelling(TIMES))), TIMES)
    check(inputs.encode(table(new)), SUMMER)


@pytest.mark.parametrize("spelling", [pd.DatetimeIndex, as_text])
def test_the_clock_may_change_after_the_training_rows(spelling):
    check(settle(MODEL, table(spelling(WINTER)))[1].encode(table(spelling(SUMMER))), SUMMER)


@pytest.mark.parametrize(
    ("known", "new", "words"),
    [
        (TIMES.tz_localize(None), SUMMER, "had no time zone at the fit"),
        (TIMES, ["2023-03-26 02:30"], "Europe/Berlin skip or repeat"),
        (TIMES, ["2023-03-27 02:30", "2023-03-27 03:30+02:00"], "mixes times"),
        ([*WINTER, *SUMMER.tz_localize(None)], SUMMER, "mixes times"),
    ],
)
def test_a_time_that_could_be_two_is_refused(known, new, words):
    with pytest.raises(bg.InputError, match=f"'when' .*{words}"):
        settle(MODEL, table(known))[1].encode(table(new))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_keeps_its_clock(suffix, tmp_path):
    path = tmp_path / f"times.{suffix}"
    getattr(table(TIMES).assign(y=np.sin(np.arange(len(TIMES)))), f"to_{suffix}")(path, index=False)
    inputs = settle(MODEL, read_table(path, target="y"))[1]
    check(inputs.encode(read_like(path, inputs)), TIMES)


@pytest.mark.parametrize("as_formula", [True, False])
def test_a_daily_peak_stays_at_its_hour(as_formula, tmp_path):
    y = 10 * np.exp(-0.5 * ((TIMES.hour.to_numpy() - 8) / 2) ** 2)
    rows = table(TIMES).assign(y=y + np.random.default_rng(0).normal(0, 0.1, len(y)))[:-24]
    if as_formula:
        fit = bg.fit(bg.formula("y ~ periodic(when, period='day')"), rows, bg.Exact())
        assert fit.plot_terms().axes[0].get_title().endswith("one cycle")
    else:
        fit = bg.fit(
            bg.Model(models.gaussian, kernel=kernels.Periodic(period=1.0)), rows["when"], rows["y"], bg.Exact()
        )
    fit.save(tmp_path / "fit.nc")
    for each in (fit, bg.load(tmp_path / "fit.nc")):
        np.testing.assert_allclose(each.predict(table(SUMMER)[["when"]]).mean, y[-24:], atol=0.2)
