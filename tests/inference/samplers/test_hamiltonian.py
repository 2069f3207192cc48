"""The integrator against the equations of motion, and the generator against its published output."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate, stats

from bayesgp.inference.samplers.hamiltonian import split_step
from bayesgp.inference.samplers.splitmix import as_key
from bayesgp.utilities.runtime import compiled, random_key

X, MOMENTUM, VARIANCE = np.array([0.3, -1.2]), np.array([1.1, 0.4]), np.array([0.5, 2.0])


@compiled
def moved(x, momentum, quartic, size, count):
    def potential(x):
        return jnp.sum(0.5 * x**2 / VARIANCE + 0.25 * quartic * x**4)

    def step(_, state):
        return tuple(split_step(potential)(size, VARIANCE, state))

    start = (x, momentum, *jax.value_and_grad(potential)(x))
    return jnp.concatenate(jax.lax.fori_loop(0, count, step, start)[:2])


def error(quartic, count, time=1.2):
    def motion(_, state):
        return np.r_[VARIANCE * state[2:], -state[:2] / VARIANCE - quartic * state[:2] ** 3]

    exact = integrate.solve_ivp(motion, (0, time), np.r_[X, MOMENTUM], rtol=1e-12, atol=1e-12).y[:, -1]
    return np.abs(moved(X, MOMENTUM, *map(np.array, (quartic, time / count, count))) - exact).max()


def test_one_long_step_is_exact_for_a_normal_target():
    assert error(0.0, 1) < 1e-10


def test_any_other_target_has_an_error_of_second_order():
    assert 3.9 < error(1.0, 50) / error(1.0, 100) < 4.1


def test_a_step_backwards_returns():
    there = moved(X, MOMENTUM, *map(np.array, (1.0, 0.6, 3)))
    back = moved(there[:2], there[2:], *map(np.array, (1.0, -0.6, 3)))
    np.testing.assert_allclose(back, np.r_[X, MOMENTUM], atol=1e-12)


def test_the_generator_gives_the_reference_output_of_splitmix64():
    found = compiled(lambda words: jax.random.bits(as_key(words), (3,), jnp.uint64))(np.array([0, 1234567], np.uint32))
    assert found.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_keys_that_are_split_again_and_again_give_independent_uniforms():
    def stream(words):
        def step(key, _):
            key, first, second = jax.random.split(key, 3)
            return key, jnp.stack([jax.random.uniform(first), jax.random.uniform(second)])

        return jax.lax.scan(step, as_key(words), length=5)[1].ravel()

    found = compiled(jax.vmap(stream))(random_key(np.random.default_rng(0), 10_000))
    assert stats.kstest(found.ravel(), "uniform").pvalue > 1e-3
    assert np.abs(np.corrcoef(found.T) - np.eye(10)).max() < 4.5 / np.sqrt(len(found))
