"""Units, origins, label codes and containers change nothing."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.prediction import marginals
from tests.hard_inputs.cases import NEW, REAL, Case, N, X, assert_agree, over, plain

few = settings(max_examples=6)
scales, shifts = st.floats(-4, 5).map(lambda power: 10**power), st.floats(-1e4, 1e4)
GAUSSIAN, PROBIT = Case("gaussian", "Exact"), Case("probit", "Laplace")


@over()
def test_moved_and_rescaled_columns(case):
    for scale, shift in [([1, 1e5], [1e9, 0]), ([1e-4, 1], [0, 0])][: 1 if case.samples else 2]:
        assert_agree(case, case.fit(X * scale + shift, case.y), NEW * scale + shift)


def test_relevance_keeps_its_order_under_any_units():
    def relevance(X):
        frame = pd.DataFrame(X, columns=["strong", "weak"])
        return GAUSSIAN.fit(frame, REAL, kernel=kernels.RBF(ard=True)).relevance()

    tables = [relevance(X), relevance(X * [1e5, 1e-4] + [1e9, 0])]
    assert [list(table.index) for table in tables] == [["strong", "weak"]] * 2


@over("real")
def test_rescaled_y(case):
    fit, before = case.fit(X, 1000 * REAL + 5000), plain(case).predict(NEW).latent
    scale, shift = ([1000, 1], [5000, np.log(1000)]) if case.model == "heteroscedastic" else (1000, 5000)
    assert_agree(case, fit, NEW, before.mean * scale + shift, before.sd * scale)
    then, now = bg.evidence(plain(case)), bg.evidence(fit)
    assert now.value == pytest.approx(then.value - N * np.log(1000), abs=max(0.01, 5 * np.hypot(now.se, then.se)))


@over("binary", "classes")
def test_any_labels(case):
    codings = [[-1, 1], [1, 2], [False, True], ["no", "yes"]] if case.kind == "binary" else [[3, 7, 9]]
    for labels in codings[-1:] if case.samples else codings:
        found = case.fit(X, np.array(labels)[case.y]).predict(NEW)
        assert found.classes.tolist() == labels and found.classes.dtype == np.array(labels).dtype
        np.testing.assert_allclose(found.probs, plain(case).predict(NEW).probs, rtol=1e-12)
        np.testing.assert_allclose(found.probs.sum(axis=1), 1, rtol=1e-12)
        assert set(found.decide().tolist()) <= set(labels)


@pytest.mark.parametrize("case", [GAUSSIAN, PROBIT])
def test_any_container(case):
    whole = np.round(100 * X).astype(np.int32)
    expected = case.fit(whole.astype(float), case.y).predict(100 * NEW).mean
    shuffled_index = pd.Series(case.y, index=np.arange(N)[::-1])
    for y in (case.y[:, None], case.y.tolist(), shuffled_index, pd.DataFrame({"y": case.y})):
        np.testing.assert_array_equal(case.fit(whole, y).predict(100 * NEW).mean, expected)


def test_frames_are_matched_by_name():
    frame = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > 0, "up", "down")})
    fit = GAUSSIAN.fit(frame, REAL)
    new = frame[:16]
    np.testing.assert_array_equal(fit.predict(new[["side", "x"]].assign(more=1)).mean, fit.predict(new).mean)
    with pytest.raises(bg.InputError, match="column 'side'"):
        fit.predict(new[["x"]])
    with pytest.raises(bg.InputError, match=r"'side'.*'left'"):
        fit.predict(new.assign(side="left"))


@pytest.mark.parametrize(("origin", "unit"), [(0.0, 1.0), (1.7e9, 3600.0)], ids=["close points", "timestamps"])
def test_float64_answers_in_a_float32_process(origin, unit):
    assert not jax.config.jax_enable_x64
    x, new = origin + unit * np.linspace(0, 1, 200), origin + unit * np.linspace(0.1, 0.9, 16)
    y = np.sin(6 * (x - origin) / unit) + 1e-3 * np.random.default_rng(0).standard_normal(200)
    model = bg.Model(models.gaussian, kernel=kernels.RBF(0.3 * unit, 1.0), noise=1e-3, mean=0.0)
    found = bg.fit(model, x, y, bg.Exact()).predict(new).latent

    def k(a, b):
        return np.exp(-0.5 * (np.subtract.outer(a, b) / (0.3 * unit)) ** 2)

    weights = np.linalg.solve(k(x, x) + 1e-6 * np.eye(200), k(x, new))
    np.testing.assert_allclose(found.mean, y @ weights, atol=1e-8)
    np.testing.assert_allclose(found.sd**2, 1 - np.sum(k(x, new) * weights, axis=0), rtol=1e-5)
    assert not jax.config.jax_enable_x64


@over()
def test_a_row_is_predicted_alike_in_any_company(case):
    fit = plain(case)
    together, beside_far = fit.predict(NEW), fit.predict([NEW[3], [1e6, -1e6]])
    for other in (fit.predict(NEW[3:4]), beside_far):
        np.testing.assert_allclose(other.mean[0], together.mean[3], rtol=1e-9)
        np.testing.assert_allclose(other.latent.sd[0], together.latent.sd[3], rtol=1e-9)


@pytest.mark.parametrize("case", [GAUSSIAN, PROBIT])
class TestProperties:
    @few
    @given(order=st.permutations(range(N)))
    def test_row_order(self, case, order):
        assert_agree(case, case.fit(X[order], case.y[order]), NEW)

    @few
    @given(scale=st.tuples(scales, scales), shift=st.tuples(shifts, shifts), sign=st.sampled_from([-1, 1]))
    def test_units(self, case, scale, shift, sign):
        assert_agree(case, case.fit(sign * X * scale + shift, case.y), sign * NEW * scale + shift)

    @few
    @given(rows=st.lists(st.integers(0, 15), min_size=1, max_size=100))
    def test_batch_size(self, case, rows):
        expected = plain(case).predict(NEW)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(marginals, "PAGE", 1)  # pages of 16 rows
            found = plain(case).predict(NEW[rows])
            np.testing.assert_allclose([found.mean, found.sd], [expected.mean[rows], expected.sd[rows]], rtol=1e-9)


@few
@given(scale=scales, shift=shifts)
def test_units_of_y(scale, shift):
    before = plain(GAUSSIAN).predict(NEW).latent
    assert_agree(GAUSSIAN, GAUSSIAN.fit(X, REAL * scale + shift), NEW, before.mean * scale + shift, before.sd * scale)


@settings(max_examples=15)
@given(
    labels=st.lists(st.text(), min_size=2, max_size=2, unique=True)
    | st.lists(st.integers(-(2**62), 2**62), min_size=2, max_size=2, unique=True)
)
@pytest.mark.slow
def test_label_names(labels):
    found = PROBIT.fit(X, [labels[code] for code in PROBIT.y]).predict(NEW)
    order = [found.classes.tolist().index(label) for label in labels]
    np.testing.assert_allclose(found.probs[:, order], plain(PROBIT).predict(NEW).probs, atol=1e-4)
