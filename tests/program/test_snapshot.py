"""A fit keeps the values that its program read, and the next fit reads them anew."""

import dataclasses
import functools
import os
import pickle
import sys
import types
from collections import deque

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayesgp as bg
from bayesgp import inference, kernels, models
from bayesgp.kernels.stationary import Stationary
from bayesgp.utilities import runtime
from tests.program.by_hand import KERNEL, NEW, X, Y, gp, rbf, regression, slow

VALUE, TABLE, ARRAY, QUEUE = 0.0, {"deep": [0.0]}, np.zeros(1), deque([0.0])


class Settings:
    value = 0.0

    def read(self):
        return VALUE

    @property
    def current(self):
        return VALUE


class Derived(Settings):
    @classmethod
    def of_class(cls):
        return cls.value


class Slotted:
    __slots__ = ("value",)


@dataclasses.dataclass
class Options:
    value: float = 0.0


OBJECT, PLAIN, CHILD, SLOTTED = Options(), Settings(), Derived(), Slotted()
MODULE = types.ModuleType("own_settings")
MODULE.__file__ = __file__


@pytest.fixture
def edit(monkeypatch):
    """Sets every one of the values above, as a notebook's cell would."""
    monkeypatch.setitem(sys.modules, MODULE.__name__, MODULE)

    def set_all(value):
        monkeypatch.setitem(globals(), "VALUE", value)
        monkeypatch.setenv("OWN_VALUE", str(value))
        TABLE["deep"][0] = ARRAY[0] = QUEUE[0] = OBJECT.value = Settings.value = SLOTTED.value = MODULE.value = value
        read_closure.__closure__[0].cell_contents = value

    return set_all


def closing_over(value):
    return lambda: value


def helper():
    return VALUE


@jax.jit
def jitted(x):
    return VALUE + 0 * x


read_closure = closing_over(0.0)
READERS = {
    "global": lambda x: VALUE,
    "closure": lambda x: read_closure(),
    "dict": lambda x: TABLE["deep"][0],
    "array": lambda x: ARRAY[0],
    "object": lambda x: OBJECT.value,
    "class": lambda x: Settings.value,
    "inherited": lambda x: Derived.value,
    "class_of_object": lambda x: PLAIN.value,
    "method": lambda x: PLAIN.read(),
    "property": lambda x: PLAIN.current,
    "class_method": lambda x: Derived.of_class(),
    "isinstance": lambda x: VALUE if isinstance(CHILD, Settings) else 1.0,
    "module": lambda x: MODULE.value,
    "helper": lambda x: helper(),
    "default": lambda x, table=TABLE: table["deep"][0],
    "partial": functools.partial(lambda array, x: array[0], ARRAY),
}


def own_noise(X, y=None, read=None):
    numpyro.sample("y", dist.Normal(gp(X), read(X)), obs=y)


def jitted_noise(X, y=None):
    numpyro.sample("y", dist.Normal(gp(X), jitted(X)), obs=y)


class OwnNormal(dist.Normal):
    def __init__(self, loc):
        super().__init__(loc, VALUE)


def own_distribution(X, y=None):
    numpyro.sample("y", OwnNormal(gp(X)), obs=y)


class OwnKernel(Stationary):
    def profile(self, squared):
        return jnp.exp(-VALUE * squared / 2)


def own_kernel(X, y=None):
    t = numpyro.sample("t", bg.GaussianProcess(OwnKernel(1.0, 1.0), X))
    numpyro.sample("y", dist.Normal(t, 0.3), obs=y)


def line(X):
    return VALUE * X[:, 0]


def built_in(kernel=KERNEL, mean=0.0):
    return bg.Model(models.gaussian, kernel=kernel, mean=mean, noise=0.3)


def as_noise(value):
    return {"noise": value}


def as_decay(value):
    return {"kernel": lambda x, z: rbf(x, z) ** value}


FEATURES = kernels.Features(line, amplitude=1.0)
CASES = [
    *(pytest.param(bg.Model(own_noise, read=read), as_noise, id=name) for name, read in READERS.items()),
    pytest.param(own_distribution, as_noise, id="distribution"),
    slow(jitted_noise, as_noise, id="jitted"),
    slow(own_kernel, as_decay, id="kernel"),
    pytest.param(built_in(OwnKernel(1.0, 1.0)), as_decay, id="kernel_option"),
    slow(built_in(mean=line), lambda value: {"mean": lambda x: value * x}, id="mean"),
    slow(
        built_in(KERNEL + FEATURES), lambda v: {"kernel": lambda x, z: rbf(x, z) + v**2 * np.outer(x, z)}, id="features"
    ),
]


def assert_predicts(fit, new, noise=0.3, **model):
    evidence, mean, covariance = regression(new, noise=noise, **model)
    found = fit.predict(new)
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=1e-8)
    np.testing.assert_allclose([found.mean, found.sd**2], [mean, np.diag(covariance) + noise**2], atol=1e-8)


@pytest.mark.parametrize(("model", "meaning"), CASES)
def test_the_old_fit_keeps_the_old_value_and_the_new_fit_reads_the_new(model, meaning, edit):
    fits = {}
    for value in (0.25, 2.0):
        edit(value)
        fits[value] = bg.fit(model, X, Y, bg.Exact())
    edit(7.0)
    for value, fit in fits.items():
        assert_predicts(fit, NEW, **meaning(value))


@pytest.mark.parametrize(("model", "meaning"), CASES)
def test_a_snapshot_traces_as_it_did_after_an_edit_and_after_pickling(model, meaning, edit):
    """Code that is already compiled would hide a change, so this asks the guard that stands before a compilation."""
    edit(0.25)
    snapshot = inference.prepare(model, X, Y)[0].snapshot
    edit(7.0)
    snapshot.check()
    pickle.loads(pickle.dumps(snapshot)).check()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "meaning"), [case.values for case in CASES[-6:]], ids=[c.id for c in CASES[-6:]])
def test_a_pickled_fit_keeps_its_values_at_another_batch_size_and_in_draws(model, meaning, edit):
    fits = {}
    for value in (0.25, 2.0):
        edit(value)
        fits[value] = pickle.dumps(bg.fit(model, X, Y, bg.Exact()))
    edit(7.0)
    for value, pickled in fits.items():
        fit = pickle.loads(pickled)
        assert_predicts(fit, np.linspace(0, 4, 20), **meaning(value))
        variance = np.diag(regression(**meaning(value))[2])
        np.testing.assert_allclose(
            fit.predict(NEW).latent.sample(4000).var(axis=0), variance, rtol=5 * (2 / 4000) ** 0.5
        )


@pytest.mark.parametrize(
    "read",
    [lambda x: float(os.environ["OWN_VALUE"]), lambda x: QUEUE[0], lambda x: SLOTTED.value],
    ids=["environment", "deque", "slots"],
)
def test_what_cannot_be_copied_raises_once_it_has_changed(read, edit):
    edit(0.25)
    fit = bg.fit(bg.Model(own_noise, read=read), X, Y, bg.Exact())
    edit(2.0)
    with pytest.raises(bg.InputError, match="no longer computes"):
        _ = fit.predict(np.linspace(0, 4, 100)).sd
    assert_predicts(bg.fit(bg.Model(own_noise, read=read), X, Y, bg.Exact()), NEW, noise=2.0)


def test_random_numbers_from_outside_numpyro_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(bg.InputError, match="random numbers"):
        bg.fit(bg.Model(own_noise, read=lambda x: rng.uniform(1, 2)), X, Y, bg.Exact())


def test_a_representation_made_inside_the_program_is_read_anew(edit):
    def program(X, y=None):
        t = numpyro.sample("t", bg.GaussianProcess(KERNEL, X, approx=bg.Nystrom(VALUE)))
        numpyro.sample("y", dist.Normal(t, 0.3), obs=y)

    for rank in (2, 5):
        edit(rank)
        assert inference.prepare(program, X, Y)[0].rank == rank


@pytest.mark.slow
def test_a_callback_is_read_anew(edit):
    def read(x):
        return jax.pure_callback(lambda: np.float32(VALUE), jax.ShapeDtypeStruct((), np.float32))

    for value in (0.25, 2.0):
        edit(value)
        assert_predicts(bg.fit(bg.Model(own_noise, read=read), X, Y, bg.Exact()), NEW, noise=value)


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [(FEATURES, lambda value: value**2 * np.outer(X, X)), (OwnKernel(1.0, 1.0), lambda value: rbf(X, X) ** value)],
    ids=["features", "kernel"],
)
def test_a_kernel_called_directly_reads_the_value_of_now(kernel, formula, edit):
    for value in (0.25, 2.0):
        edit(value)
        np.testing.assert_allclose(kernel(X), formula(value), rtol=1e-12)


def test_an_unchanged_program_defined_again_shares_what_was_derived_from_it(edit):
    def run(read):
        def program(X, y=None):
            numpyro.sample("y", dist.Normal(gp(X), read()), obs=y)

        before = runtime._prepared.cache_info().misses
        for model in (program, built_in(OwnKernel(1.0, 1.0))):
            _ = bg.fit(model, X, Y, bg.Exact()).predict(NEW).mean
        return runtime._prepared.cache_info().misses - before

    edit(0.25)
    assert run(lambda: 0.375) > 0
    assert run(lambda: 3 / 8) == 0


@pytest.mark.parametrize("first", ["caller", slow("fit")])
def test_an_array_is_shared_with_the_callers_float32_code(first):
    variances = np.linspace(1, 2, 6) + (first == "fit")

    def program(X, y=None):
        numpyro.sample("y", dist.Normal(gp(X), jnp.sqrt(variances)), obs=y)

    if first == "caller":
        before = jax.jit(lambda a: a * jnp.sqrt(variances))
        before(X)
    found = bg.evidence(bg.fit(program, X, Y, bg.Exact())).value
    assert found == pytest.approx(regression(noise=np.sqrt(variances))[0], abs=1e-10)
    after = jax.jit(lambda a: a + jnp.sqrt(variances))(X)
    assert after.dtype == np.float32
    np.testing.assert_allclose(after, X + np.sqrt(variances), rtol=1e-6)
