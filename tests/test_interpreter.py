"""Traces that NumPy runs, against the same traces under XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special

from bayesgp import inference
from bayesgp.utilities import primitives
from bayesgp.utilities.interpreter import CALLS, Interpreted
from bayesgp.utilities.runtime import compiled, executable, float64, staged
from tests import oracle

rng = np.random.default_rng(0)
A, B = rng.uniform(0.1, 0.9, (2, 3, 4))
ODD = np.array([-np.inf, -2.5, -1.0, 0.0, 1e-300, 0.5, 3.0, 800.0, np.inf, np.nan])


def elementwise(x):
    unary = [jnp.negative, jnp.abs, jnp.sign, jnp.floor, jnp.ceil, jnp.isfinite, jnp.square, jnp.sqrt, jax.lax.rsqrt]
    unary += [jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.sin, jnp.cos, jnp.tanh, jax.lax.logistic, special.erf]
    unary += [special.erfc, lambda x: x**3, lambda x: x**-2, lambda x: jax.lax.clamp(0.0, x, 1.0)]
    z = x[:, None]
    binary = [x + z, x - z, x * z, x / z, jnp.fmod(x, z), jnp.maximum(x, z), jnp.minimum(x, z)]
    logical = [x == z, x != z, (x < z) | (x >= z), (x <= z) & ~(x > z), jnp.where(x > 0, x, z)]
    return [function(x) for function in unary], binary, logical


def positive(a, b):
    gamma = [special.gammaln(a), special.digamma(a), jax.lax.polygamma(jnp.ones_like(a), a)]
    return gamma, special.gammainc(a, b), special.gammaincc(a, b), special.betainc(a, 1 + b, b), a**b


def shapes(a, b):
    moved = [a.T, a[1:, ::2], a[:, ::-1], a.reshape(2, 6), a[0, 1], a[:, np.array([3, 0])], jnp.pad(a, 1)]
    joined = [jnp.concatenate([a, b], 1), jnp.stack([a, b], 2), jnp.split(a, [1], 1), jnp.unstack(a, axis=1)]
    reduced = [a.sum(0), a.prod(), a.max(1), a.min(), (a > 0.5).all(0), (a > 0.5).any(), jnp.cumsum(a, 1)]
    products = [a @ b.T, a[0] @ b[0], jnp.einsum("ij,ik->ijk", a, b), jnp.einsum("ij,ij->j", a, b)]
    return moved, joined, reduced, products, jnp.eye(3), (5 * a).astype(int)


def gradient(a, b):
    return jax.grad(lambda a: jnp.sum(jnp.cumsum(a[1:, ::2] ** 2, 1)) + special.logsumexp(a @ b.T))(a)


CASES = {elementwise: (ODD,), positive: (A, B), shapes: (A, B), gradient: (A, B)}


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
@float64
def test_numpy_gives_the_values_and_types_of_xla(function):
    interpreted = Interpreted(jax.make_jaxpr(function)(*CASES[function]))
    assert interpreted.can_run
    expected = jax.tree.leaves(jax.jit(function)(*CASES[function]))
    for k, (found, wanted) in enumerate(zip(interpreted(CASES[function]), expected, strict=True)):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), k
        np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-299, err_msg=str(k))


@float64
def test_those_cases_use_every_operation_of_the_tables():
    def names(jaxpr):
        for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
            name = equation.primitive.name
            yield from names(equation.params[CALLS[name]]) if name in CALLS else [name]

    used = {name for function, given in CASES.items() for name in names(jax.make_jaxpr(function)(*given))}
    assert {*primitives.ELEMENTWISE, *primitives.ON_FLOATS, *primitives.REDUCTIONS} - used <= {"copy"}


@float64
def test_an_unknown_operation_and_heavy_work_go_to_xla():
    assert staged(jnp.sort)(np.array([3.0, 1.0, 2.0])).tolist() == [1, 2, 3]
    light, heavy = (executable(jax.make_jaxpr(jnp.exp)(np.ones(n)), 300) for n in (100, 1_000_000))
    assert isinstance(light, Interpreted) and not isinstance(heavy, Interpreted)


QUICK = ("gaussian", "binomial", "softmax", "weibull", "zero_inflated_negative_binomial")


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in oracle.NAMES])
@float64
def test_the_host_reads_each_noise_model_as_compiled_code_runs_it(name):
    program = inference.prepare(*oracle.problem(name)[:3])[0]
    theta, f = np.linspace(-0.5, 0.7, program.size), rng.normal(size=program.shape)

    def answers(program, theta, f):
        prior = program.gp(theta)
        return program.log_prior(theta), program.log_lik(theta, f), [each.matrix(prior.X) for each in prior.kernels]

    both = answers(program, theta, f), compiled(answers)(program, theta, f)
    for found, wanted in zip(*map(jax.tree.leaves, both), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-11)
