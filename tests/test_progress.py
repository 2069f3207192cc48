"""A long computation says what it is doing, and a very long fit says so before it starts."""

import dataclasses
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import bayesgp as bg
from bayesgp import cli, models
from bayesgp.inference.samplers import methods
from bayesgp.utilities import progress

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
X = np.linspace(0, 5, 12)
Y = np.sin(X) + 0.1 * np.cos(40 * X)


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr(progress, "PATIENCE", 0.0)


def test_the_search_and_the_folds_are_shown_to_someone_who_watches(watched, capsys):
    fit = bg.fit(models.gaussian, X, Y, bg.Exact())
    assert "Exact > searching the hyperparameters (" in capsys.readouterr().err
    bg.cross_validate(fit, folds=3)
    assert "cross-validation" in capsys.readouterr().err


def test_nothing_is_shown_in_a_script_or_for_a_quick_step(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "PATIENCE", 0.0)
    bg.fit(models.gaussian, X, Y, bg.Exact())
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr(progress, "PATIENCE", 3600.0)
    bg.fit(models.gaussian, X, Y, bg.Exact())
    assert capsys.readouterr().err == ""


def test_the_line_moves_while_the_work_reports_nothing(watched, capsys):
    with progress.step("outer"), progress.step("inner", "rows", 10) as inner:
        inner.update(4)
        seen, deadline = "", time.monotonic() + 60
        while "outer > inner (4 of 10 rows, " not in seen:
            assert time.monotonic() < deadline
            time.sleep(0.05)
            seen += capsys.readouterr().err


class Stop(Exception):
    pass


def stop(*_):
    raise Stop


@pytest.mark.parametrize("shown", [None, False])
def test_hours_of_sampling_are_announced_before_any_is_done(shown, monkeypatch, capsys):
    monkeypatch.setattr(methods.NUTS, "run", stop)
    rows = np.random.default_rng(0).uniform(size=(3000, 6))
    with pytest.raises(Stop):
        bg.fit(bg.Model(models.gaussian, approx=bg.Dense()), rows, rows.sum(axis=1), bg.NUTS(progress=shown))
    said = capsys.readouterr().err
    assert said == "" if shown is False else "this fit will take roughly" in said and "bg.Exact()" in said


def test_a_run_is_not_doubled_where_that_would_take_too_long(monkeypatch):
    monkeypatch.setattr(methods, "PLAN", dataclasses.replace(methods.PLAN, longest_doubling=0.0))
    fit = bg.fit(models.gaussian, X, Y, bg.NUTS(draws=methods.AsNeeded(20)))
    assert "thinning" not in fit.info and not fit.diagnostics.converged


def test_the_command_line_announces_a_long_fit(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(progress, "LONG", 0.0)
    table = Path(bg.datasets.__file__).with_name("mcycle.csv")
    cli.main(["fit", str(table), "--target", "accel", "--method", "exact", "--out", str(tmp_path / "fit.nc")])
    assert "this fit will take roughly" in capsys.readouterr().err
