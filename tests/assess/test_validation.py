import pickle

import numpy as np
import pandas as pd
import pytest
from arviz_stats.utils import ELPDData
from scipy import stats

import bayesgp as bg
from bayesgp import inference, kernels, models
from bayesgp.assess.folds import split
from bayesgp.prediction import joint

rng = np.random.default_rng(0)
X = np.linspace(-2, 2, 12)
REAL = np.sin(2 * X) + rng.normal(0, 0.3, 12)
LABELS = np.array([0, 0, 0, 1, 0, 0, 1, 1, 1, 0, 1, 1])
GROUPS = np.array(list("aabbbbcccddd"))
FIXED = {"kernel": kernels.RBF(0.8, 1.2), "mean": 0.0}


def refitted(fit, keep, method=None):
    """A whole new fit on fewer rows, with the priors that were settled on all. No row is masked."""
    program = fit.state.program.on_rows(np.flatnonzero(keep))
    method = method or inference.method_of(fit)
    return inference.run(method, program, fit.state.inputs, fit.state.target, seed=1)


def by_groups(fit, X, y, groups, method=None):
    """Each group's joint score under a new fit to the others."""
    fits = {label: refitted(fit, groups != label, method) for label in pd.unique(groups)}
    return [each.predict(X[groups == label]).joint_log_prob(y[groups == label]) for label, each in fits.items()]


@pytest.fixture(scope="module")
def fixed():
    return bg.fit(bg.Model(models.gaussian, noise=0.3, **FIXED), X, REAL, bg.Exact())


def log_density(rows):
    """Of some rows of REAL under the fixed model."""
    K = 1.2**2 * np.exp(-0.5 * ((X[rows, None] - X[rows]) / 0.8) ** 2) + 0.09 * np.eye(len(rows))
    return stats.multivariate_normal.logpdf(REAL[rows], cov=K)


def test_a_group_has_its_joint_density(fixed):
    found = bg.cross_validate(fixed, groups=GROUPS)
    expected = [log_density(np.arange(12)) - log_density(np.flatnonzero(label != GROUPS)) for label in "abcd"]
    assert isinstance(found, ELPDData) and found.elpd_i["group"].values.tolist() == list("abcd")
    np.testing.assert_allclose(found.elpd_i, expected, atol=1e-5)
    assert found.se == pytest.approx(2 * np.std(expected, ddof=1), abs=1e-4)
    again = pickle.loads(pickle.dumps(found))
    assert again.elpd == found.elpd and "4 groups" in str(again)


def test_forward_uses_the_earlier_times_alone(fixed):
    found = bg.cross_validate(fixed, forward=-X)
    expected = [log_density(np.arange(i, 12)) - log_density(np.arange(i + 1, 12)) for i in range(6)]
    np.testing.assert_allclose(found.elpd_i, expected, atol=1e-5)
    assert found.fold.tolist() == [5, 4, 3, 2, 1, 0] + [-1] * 6


def test_a_fold_for_each_row_is_leave_one_out(fixed):
    np.testing.assert_allclose(bg.cross_validate(fixed, folds=12).elpd_i, bg.loo(fixed).elpd_i, atol=1e-5)


def test_compare_takes_the_same_folds(fixed):
    noisy = bg.fit(bg.Model(models.gaussian, noise=3.0, **FIXED), X, REAL, bg.Exact())
    comparison = bg.compare({"noisy": noisy, "quiet": fixed}, groups=GROUPS)
    gaps = bg.cross_validate(noisy, groups=GROUPS).elpd_i - bg.cross_validate(fixed, groups=GROUPS).elpd_i
    row = comparison.table.loc["noisy"]
    assert (row["loo_diff"], row["loo_diff_se"]) == pytest.approx((float(gaps.sum()), 2 * float(gaps.std(ddof=1))))
    assert "For new groups, quiet predicts better than noisy" in comparison.verdict and "4 groups" in str(comparison)


def test_folds_are_even_and_keep_groups_and_times_whole():
    y = np.r_[np.zeros(90), np.ones(10)]
    rows = split(y)
    assert np.bincount(rows.fold).tolist() == [10] * 10 and sorted(rows.fold[90:]) == list(range(10))
    assert np.array_equal(rows.fold, split(y).fold) and not np.array_equal(rows.fold, split(y, seed=1).fold)
    labels = np.arange(100) % 25
    grouped = split(y, groups=labels)
    assert len(grouped) == 10 and all(len(set(grouped.fold[labels == each])) == 1 for each in range(25))
    dates = pd.Series(pd.Timestamp("2020") + pd.to_timedelta(labels, "D"))
    ahead = split(y, forward=dates, folds=4)
    assert all(dates[ahead.keep(k) > 0].max() < dates[ahead.rows(k)].min() for k in range(4))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": GROUPS, "forward": X}, "not both"),
        ({"groups": GROUPS[:5]}, "each of the 12 rows"),
        ({"groups": ["a"] * 12}, "only one value"),
        ({"groups": [None, *GROUPS[1:]]}, "missing"),
        ({"groups": "chick"}, "not a column"),
        ({"forward": GROUPS}, "numbers or dates"),
        ({"folds": 1}, "folds"),
        ({"refits": -1}, "refits"),
    ],
)
def test_bad_input(fixed, arguments, message):
    with pytest.raises(bg.InputError, match=message):
        bg.cross_validate(fixed, **arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "y", "method"),
    [
        (models.gaussian, REAL, bg.Exact()),
        (models.gaussian, REAL, bg.MAP()),
        (models.probit, LABELS, bg.Laplace()),
        (models.probit, LABELS, bg.EP()),
    ],
)
def test_an_estimate_of_the_hyperparameters_never_sees_its_fold(program, y, method):
    fit, groups = bg.fit(program, X, y, method), np.arange(12) % 4
    found = bg.cross_validate(fit, groups=groups)
    assert found.hyperparameters == "refitted"
    np.testing.assert_allclose(found.elpd_i, by_groups(fit, X, y, groups), atol=0.03, rtol=0.02)


def longitudinal(kind):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"subject": np.repeat(list("abcdef"), 5), "day": np.tile(np.arange(5.0), 6)})
    t = 0.2 * table["day"] + np.repeat(rng.normal(0, 0.7, 6), 5)
    return table.assign(y=rng.poisson(np.exp(t)) if kind == "poisson" else t + 0.4 * rng.standard_t(4, 30))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"),
    [("gaussian", bg.NUTS()), ("poisson", bg.NUTS()), ("student_t", bg.NUTS()), ("poisson", bg.Laplace("integrate"))],
)
def test_reweighted_groups_match_refits(name, method, monkeypatch):
    """The density of an outlying group rests on few draws, so each group has its own Monte Carlo error."""
    errors, by_block = [], joint.by_block

    def recording(*arguments):
        values, error = by_block(*arguments)
        errors.append(error.item())
        return values, error

    monkeypatch.setattr(joint, "by_block", recording)
    table = longitudinal(name)
    fit = bg.fit(bg.formula("y ~ day + (1 | subject)", getattr(models, name)), table, method)
    found = bg.cross_validate(fit, groups="subject")
    expected = by_groups(fit, table, table["y"], table["subject"].to_numpy())
    own, theirs = np.array(errors[5::-1]), np.array(errors[6:])  # the folds run from the last
    assert found.flagged.tolist() == np.flatnonzero(own > 0.5).tolist() and len(found.refitted) < 3
    assert np.median(own) < 0.05
    gaps = np.abs(found.elpd_i.values - expected)
    assert np.all(gaps < (4 * np.hypot(own, theirs) if isinstance(method, bg.NUTS) else 0.2))


@pytest.mark.slow
def test_a_fold_whose_weights_fail_is_refitted():
    sleep = bg.datasets.load("sleepstudy")
    fit = bg.fit(bg.formula("Reaction ~ Days + (1 + Days | Subject)"), sleep)
    with pytest.warns(bg.ConvergenceWarning, match="unreliable"):
        assert 0 in bg.cross_validate(fit, forward="Days", refits=0).flagged
    found = bg.cross_validate(fit, forward="Days")
    assert len(found.refitted) and not len(found.flagged)
    for day in (5, 7):
        now = sleep["Days"] == day
        expected = refitted(fit, sleep["Days"] < day).predict(sleep[now]).log_prob(sleep["Reaction"][now])
        np.testing.assert_allclose(found.elpd_i.sel(row=np.flatnonzero(now)), expected, atol=0.05, rtol=0.05)
