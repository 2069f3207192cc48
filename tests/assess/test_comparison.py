import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesgp as bg
from bayesgp import kernels, models
from tests import oracle
from tests.assess.test_marginal import fitted

X = np.linspace(-2, 2, 40)
NOISE = np.random.default_rng(0).standard_normal(40)
Y = np.sin(2 * X) + 0.3 * NOISE
LENGTHS = {"short": 0.45, "<b>long</b>": 1.1, "flat": 30.0}


def fixed(lengthscale, noise=0.3):
    return bg.Model(models.gaussian, kernel=kernels.RBF(lengthscale, 1.0), noise=noise, mean=0.0)


def fit_all(models, *arguments):
    return {name: bg.fit(model, *arguments) for name, model in models.items()}


@pytest.fixture(scope="module")
def fits():
    return fit_all({name: fixed(length) for name, length in LENGTHS.items()}, X, Y, bg.Exact())


def test_weights_and_table_follow_the_closed_forms(fits):
    normals = [stats.multivariate_normal(cov=kernels.RBF(s, 1.0)(X) + 0.09 * np.eye(40)) for s in LENGTHS.values()]
    evidence = np.array([normal.pdf(Y) for normal in normals])
    found = bg.compare(fits, prior=dict(zip(LENGTHS, [1, 3, 4])))
    assert list(found.weights.values()) == pytest.approx(evidence * [1, 3, 4] / (evidence @ [1, 3, 4]))

    table = found.table.loc[list(LENGTHS)]
    assert found.table.index[0] == found.best
    np.testing.assert_allclose(table["bayes_factor"], evidence / evidence[list(LENGTHS).index(found.best)])
    terms = np.array([bg.loo(fit).elpd_i for fit in fits.values()])
    gaps = terms - terms[terms.sum(axis=1).argmax()]
    np.testing.assert_allclose(table[["loo_diff", "loo_diff_se"]].T, [gaps.sum(axis=1), np.sqrt(40) * gaps.std(axis=1)])

    def loss(weights):
        return -np.log(np.asarray(weights) @ np.exp(terms)).sum()

    best = optimize.minimize(lambda x: loss(x**2 / (x @ x)), np.ones(3)).fun
    assert loss(table["stacking"]) == pytest.approx(best, abs=0.02)


def test_the_average_is_the_mixture(fits):
    found, new = bg.compare(fits), np.array([0.3, 2.6])
    for average in (found.average(), found.average("stacking")):
        weights, parts = np.array([average.weights[name] for name in fits]), [f.predict(new) for f in fits.values()]
        prediction = average.predict(new)
        np.testing.assert_allclose(prediction.mean, weights @ [part.mean for part in parts], atol=1e-7)
        densities = np.exp([part.log_prob([0.5, -1.0]) for part in parts])
        np.testing.assert_allclose(prediction.log_prob([0.5, -1.0]), np.log(weights @ densities), atol=1e-7)


def test_verdicts(fits):
    same = bg.compare({"a": fits["short"], "b": fits["short"]})
    assert same.weights == {"a": 0.5, "b": 0.5} and same.verdict.startswith("inconclusive")
    assert list(same.table["stacking"]) == pytest.approx([0.5, 0.5])
    assert bg.compare(same.fits, [1, 30]).verdict.startswith("b is favoured over a: strong")
    assert bg.compare(fits, [0, 0, 1]).verdict.startswith("inconclusive: flat is the only")

    clear = bg.compare({name: fits[name] for name in ("flat", "short")})
    assert clear.verdict.startswith("short is favoured over flat: very strong")
    for change in ({"se": 1000.0}, {"doubts": ("unsure",)}):
        evidences = clear.evidences | {"flat": dataclasses.replace(clear.evidences["flat"], **change)}
        assert dataclasses.replace(clear, evidences=evidences).verdict.startswith("inconclusive")


def test_printing_shows_the_check_and_escapes_names(fits):
    found = bg.compare(fits)
    assert found.check["passed"].all()
    assert found.verdict in repr(found) and "passes its predictive check" in repr(found)
    assert "&lt;b&gt;long" in found._repr_html_() and "<b>" not in found._repr_html_()


@pytest.mark.parametrize(
    ("y", "lengthscale", "failed"),
    [
        (Y + 3 * (np.arange(40) == 7), 0.8, "worst misfit"),
        (np.sin(2 * X) + 0.9 * NOISE, 0.8, "mean misfit"),
        (0.45 * np.sin(4 * X), 30.0, "neighbours share residuals"),
    ],
)
def test_a_winner_can_fail_its_check(y, lengthscale, failed):
    for method in (bg.Exact(), bg.MAP()):
        found = bg.compare({"only": bg.fit(fixed(lengthscale), X, y, method)})
        assert not found.check.loc[failed, "passed"] and failed in repr(found).split("fails its")[1].split(":")[0]


@pytest.mark.parametrize("method", [bg.NUTS(), bg.Exact("integrate")], ids=["nuts", "grid"])
@pytest.mark.parametrize("factor", [1.2, 3.0])  # the first is reweighted, and the second needs a refit
def test_sensitivity_is_the_evidence_under_wider_priors(method, factor):
    problem, scores = oracle.problem("gaussian"), stats.norm.ppf(stats.qmc.Sobol(3, rng=0).random_base2(16) + 2.0**-31)
    length, amplitude, noise = np.exp(factor * oracle.WIDTH * scores + [0, 0, -0.3]).T[:, :, None, None]
    K = amplitude**2 * np.exp(-0.5 * (np.subtract.outer(problem.X, problem.X) / length) ** 2) + noise**2 * np.eye(5)
    densities = np.exp(-0.5 * np.linalg.inv(K) @ problem.y @ problem.y) / np.sqrt(np.linalg.det(2 * np.pi * K))
    expected = np.log(densities.mean())
    found = bg.compare({"model": fitted("gaussian", method)}).sensitivity(factor).loc["model"]
    assert found["evidence"] == pytest.approx(expected, abs=4 * found["se"] + 0.005)
    assert found["evidence_change"] < -0.03


def test_refusals(fits):
    def refused(match, first, second):
        with pytest.raises(bg.InputError, match=match):
            bg.compare({"a": first, "b": second})

    refused("different data: their y", fits["short"], bg.fit(fixed(1.0), X, -Y, bg.Exact()))
    refused("different data: their column", fits["short"], bg.fit(fixed(1.0), -X, Y, bg.Exact()))
    refused("40 and 5 rows", fits["short"], fitted("gaussian", bg.Exact()))
    refused("different kinds", fitted("gaussian", bg.Exact()), fitted("gaussian", bg.Exact("integrate")))
    refused("lower bound", fitted("probit", bg.EP()), fitted("probit", bg.Variational()))
    refused("a probability, and the second a density", fitted("probit", bg.EP()), fitted("discriminant", bg.Exact()))
    refused("fits by name", fits["short"], "fit")
    for prior in ([1, 2], [1, -1, 1], [0, 0, 0], {"short": 1}, "even", [1, np.nan, 1]):
        with pytest.raises(bg.InputError, match="prior must"):
            bg.compare(fits, prior)
    with pytest.raises(bg.InputError, match="factor"):
        bg.compare(fits).sensitivity(0)
    with pytest.raises(bg.InputError, match="weights must"):
        bg.compare(fits).average("loo")


@pytest.mark.slow
@pytest.mark.parametrize(("degree", "y"), [(2, 1 - X**2 + 0.5 * X), (3, X**3 - 2 * X + 0.5 * X**2)])
def test_the_evidence_picks_the_degree_of_a_polynomial(degree, y):
    candidates = {d: bg.Model(models.gaussian, kernel=kernels.Polynomial(degree=d)) for d in range(1, 6)}
    assert bg.compare(fit_all(candidates, X, y + 0.3 * NOISE, bg.Exact("integrate"))).best == degree


@pytest.mark.slow
def test_outliers_favour_student_t(shared):
    data = pd.read_csv(shared / "data" / "neal_outliers.csv").query("split == 'train'")
    found = bg.compare(fit_all({"normal": models.gaussian, "robust": models.student_t}, data["x"], data["y"]))
    print(found)
    assert found.verdict.startswith("robust is favoured over normal: very strong")
    assert found.table.loc["normal", "loo_diff"] < -2 * found.table.loc["normal", "loo_diff_se"]
    assert not bg.compare({"normal": found.fits["normal"]}).check.loc["worst misfit", "passed"]
