"""Runs a program at many values of θ and t, to check what its trace cannot prove: before a fit, and again after it.

The tests check the built-in programs once and for all, so of those only the data and the log density are checked here.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jax.experimental import checkify

from bayesgp.kernels import Kernel
from bayesgp.priors.statistics import RowWeights, counting, mean_of
from bayesgp.program.likelihood import Likelihood
from bayesgp.program.outline import some_rows
from bayesgp.program.reader import Program
from bayesgp.program.response import check_response
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import stacked
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import row_numbers
from bayesgp.utilities.runtime import compiled

SIZES = (0.3, 1.0, 2.0)  # of the random values of θ and f
PROBED = 200_000  # rows times pairs of sets, which bounds the cost of a probe
FEW_ROWS = 0.45  # the share of the rows that an entry reaches is a third for three groups, and 1 for a coefficient
MANY_ENTRIES = 10  # in a plate, beyond which they are taken for the weights of a basis, and not for coefficients
_NOT_BY_ROW = "what it does with a row depends on the other rows of X, or on y; compute that before the fit"


class Findings(NamedTuple):
    """A program's likelihood, and its GP at the centre of its prior."""

    likelihood: Likelihood
    kernels: tuple[Kernel, ...]
    inputs: np.ndarray
    approx: Representation | None
    units: np.ndarray | None  # the centre and spread of y about its location, if that has a kernel to itself


def _evaluate(program: Program, thetas: np.ndarray, latents: np.ndarray) -> dict[str, Any]:
    """The outline's checks at each pair of θ and f, along a first axis."""
    return stacked(list(map(program.host.checks, thetas, latents)))


def _probes(program: Program) -> int:
    """At how many points the program is run."""
    return len(SIZES) if program.layout.is_built_in else len(_halves(len(program.X)))


def _halves(n: int) -> np.ndarray:
    """Sets of rows, shape (P, n), such that for any two rows some set holds the first and not the second.

    For very many rows there are fewer sets, at random, and that holds for most pairs.
    """
    count = max(4, min((n - 1).bit_length(), PROBED // n))
    bits = (np.random.default_rng(0).permutation(n) >> np.arange(count)[:, None]) % 2 == 1
    return np.r_[bits, ~bits]


def _same(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)


def _mixes(program: Program, thetas: np.ndarray, latents: np.ndarray, log_lik: np.ndarray) -> bool:
    """Whether moving some rows of t changes the density of another row of y."""
    moved = _halves(len(program.X))
    if log_lik.shape != moved.shape:
        return True
    steps = np.random.default_rng(1).standard_normal(latents.shape) * (latents.std(axis=1, keepdims=True) + 1)
    after = _evaluate(program, thetas, latents + moved[:, :, None] * steps)["log_lik"]
    return not _same(after[~moved], log_lik[~moved], 1e-12)


def _check_data(program: Program, found: dict[str, Any], informed: bool, noise_free: bool) -> None:
    (kernels, inputs, loc, _), layout, n = program.gp(np.zeros(program.size)), program.layout, len(program.X)
    variance = np.stack([kernel.diagonal(inputs) for kernel in kernels], axis=1)
    if found["seen"][0].shape != (n,) or (informed and not np.array_equal(found["seen"][0], program.y)):
        raise InputError(
            f"Site {layout.observed!r} must observe y itself, or predictions and evidence would be about something "
            "else. Transform y before the fit, or use a TransformedDistribution."
        )
    if len(inputs) != n:
        raise InputError(f"Site {layout.latent!r} has {len(inputs)} rows and y has {n}.")
    if np.any(bad := ~np.isfinite(np.c_[inputs, loc, variance]).all(axis=1)):
        raise InputError(
            f"The inputs, mean or variance of site {layout.latent!r} are not finite in {row_numbers(bad)}."
        )
    if informed:
        censoring = found["censoring"] and [each[0] for each in found["censoring"]]
        check_response(program, found["allowed"].any(axis=0), np.isfinite(found["log_lik"]).any(axis=0), censoring)
    if informed and np.any(bad := ~found["allowed"].any(axis=0)):
        raise InputError(f"y is outside the support of site {layout.observed!r} in {row_numbers(bad)}.")
    if noise_free and program.likelihood.weighted:
        raise InputError(
            "Without noise a row that is repeated has no density. Leave out weights, or let noise be free."
        )
    if informed and not noise_free and np.any(bad := ~np.isfinite(found["log_lik"]).any(axis=0)):
        raise InputError(
            f"The density of site {layout.observed!r} is 0, infinite or NaN in {row_numbers(bad)}, whatever t is. "
            "Either its parameters are invalid, or y lies on the edge of its support, as a share of 0 or 1 does under "
            "a beta distribution. Move such values inside, or use a distribution that allows them."
        )


def examine(program: Program, informed: bool) -> Findings:
    """Check the contract at random θ and t, and keep those of the likelihood's capabilities that hold."""
    (n, C), layout, claimed, rng = program.shape, program.layout, program.likelihood, np.random.default_rng(0)
    count, is_probed = _probes(program), not layout.is_built_in
    sizes = np.resize(SIZES, count)
    thetas = rng.standard_normal((count, program.size)) * sizes[:, None]
    latents = rng.standard_normal((count, n, C)) * sizes[:, None, None]
    found = _evaluate(program, thetas, latents)

    if claimed.location and (is_probed or layout.unit_scale):
        offset = _evaluate(program, thetas, 0 * latents)["loc"]
        if not np.all(np.abs(found["loc"] - offset - latents[..., 0]) <= 1e-12 + 1e-14 * np.abs(offset)):
            claimed = claimed.without_location()
    noise_free = claimed.conjugate and not np.any(found["scale"])
    _check_data(program, found, informed, noise_free)

    no_new_t, no_new_y = claimed.no_new_t, claimed.no_new_y
    may_mix = is_probed and claimed.factorises and not claimed.conjugate
    is_compared = is_probed and not layout.draws_sites  # which at new rows are drawn afresh
    if may_mix and _mixes(program, thetas, latents, found["log_lik"]):
        no_new_t = f"a row of {layout.observed!r} depends on other rows of {layout.latent!r}"
        claimed = dataclasses.replace(claimed.without_location(), factorises=False, no_rows=no_new_t)
    elif is_compared and not no_new_t and not _same(found["new_t"], found["old_t"], 1e-8):
        no_new_t = _NOT_BY_ROW
    elif is_compared and not no_new_y:  # a censored distribution may look at its own row of y, but a shortcut may not
        new = found["new_y"][0 if claimed.conjugate else 1]
        no_new_y = "" if _same(new, found["log_lik"][:, some_rows(n)], 1e-8) else _NOT_BY_ROW
    likelihood = dataclasses.replace(claimed, noise_free=noise_free, no_new_t=no_new_t, no_new_y=no_new_t or no_new_y)
    likelihood = dataclasses.replace(likelihood, serves_subsets=not (likelihood.no_new_y or layout.draws_sites))
    kernels, inputs, _, _ = program.gp(np.zeros(program.size))
    approx, units = program.host.evaluator.at("approx", np.zeros(program.size)), None
    if likelihood.location and layout.unit_scale and len(kernels) == C:
        is_free = layout.integrates_mean or program.model.formula is not None or np.ptp(offset.mean(axis=1)) > 0
        centre = program.host.checks(np.zeros(program.size), np.zeros(program.shape))
        with counting(RowWeights(centre["weight"] * np.isfinite(program.y))):
            units = _units(np.nan_to_num(program.y - centre["loc"], neginf=0.0), bool(is_free))
    if program.snapshot.has_code and likelihood.factorises:
        likelihood = dataclasses.replace(likelihood, effects=_effects(program, thetas, latents))
    return Findings(likelihood, kernels, inputs, approx, units)


def _units(residuals: np.ndarray, level_is_free: bool) -> np.ndarray | None:
    """What is left for the GP to explain. That includes the level of y, unless the program learns that."""
    centre = mean_of(residuals) if level_is_free else 0.0
    spread = np.sqrt(mean_of((residuals - centre) ** 2))
    return np.array([centre, spread]) if spread > 0 else None


def _follows_others(program: Program, theta: np.ndarray, name: str) -> bool:
    """Whether a site's prior has parameters that are learnt."""
    moved = theta + 1.0
    moved[program.layout.slices[name]] -= 1.0
    before, after = (program.host.evaluator.at("priors", each)[name] for each in (theta, moved))
    return not np.isclose(before, after, rtol=1e-9)


def _effects(program: Program, thetas: np.ndarray, latents: np.ndarray) -> tuple[str, ...]:
    """The vectors that are effects and no hyperparameters: each entry is for a few of the rows, or they are many.

    Each of some entries is moved alone, to see which rows it reaches. Bounded numbers under a fixed prior, such as a
    noise scale for each group, are hyperparameters all the same.
    """
    layout = program.layout
    by_row, loadings = (layout.plan.by_row, layout.plan.loadings) if layout.plan else ((), ())
    found = list(by_row)
    thetas, latents = (np.repeat(each[:1], len(each), axis=0) for each in (thetas, latents))
    for name, where in layout.slices.items():
        entries = np.arange(layout.size)[where]
        if (
            len(entries) < 2
            or name in by_row + loadings
            or not (name in layout.unbounded or _follows_others(program, thetas[0], name))
        ):
            continue
        moved = np.array(thetas)
        moved[np.arange(1, len(moved)), entries[np.linspace(0, len(entries) - 1, len(moved) - 1).astype(int)]] += 1.0
        log_lik = _evaluate(program, moved, latents)["log_lik"]
        reach = np.mean(~np.isclose(log_lik[1:], log_lik[0], rtol=1e-12, atol=0.0, equal_nan=True))
        if reach > 0 and (reach < FEW_ROWS or (len(entries) > MANY_ENTRIES and name in layout.in_plates)):
            found.append(name)
    return tuple(found)


@compiled
def _index_error(program: Program, theta: np.ndarray, X: np.ndarray) -> checkify.Error:
    def density() -> Any:
        return program.trace(theta, None, X).observation.log_prob(np.ones(len(X), program.y.dtype))

    return checkify.checkify(density, checkify.index_checks)()[0]


def check_indices(program: Program, theta: np.ndarray, X: np.ndarray) -> None:
    """Refuse new rows that look beyond the end of a vector in θ, where JAX would silently read its last entry."""
    plan = program.layout.plan
    vectors = [name for name in program.likelihood.effects if not (plan and name in plan.by_row)]
    vectors += plan.loadings if plan else ()
    if vectors and not program.likelihood.no_new_y and _index_error(program.bare, theta, X).get():
        raise InputError(
            f"A new row has an index beyond the end of a vector. The site {vectors[0]!r} has values only for the "
            "groups in its shape. To predict a new group, give it one more entry, and fit again."
        )


def audit(program: Program, thetas: np.ndarray, latents: np.ndarray) -> None:
    """Run the program as written at some points of the posterior, and raise unless it is the model that was fitted."""
    likelihood, points = program.likelihood, np.arange(_probes(program)) % len(thetas)
    thetas, latents = thetas[points], latents[points]
    found = _evaluate(program, thetas, latents)
    used = found["log_lik"]
    if likelihood.conjugate and not likelihood.noise_free:
        at_mean = _evaluate(program, thetas, 0 * latents)
        scores = (program.y - (at_mean["loc"] + latents[..., 0])) / at_mean["scale"]
        used = at_mean["weight"] * (-0.5 * scores**2 - np.log(np.sqrt(2 * np.pi) * at_mean["scale"]))
    used = used.reshape(len(thetas), -1).sum(axis=1) + found["log_prior"]
    if not likelihood.noise_free and not _same(used, found["as_written"], 1e-4):
        program.snapshot.check()
        worst = np.argmax(np.nan_to_num(np.abs(used - found["as_written"]), nan=np.inf))
        raise InputError(
            f"{program.model.name} was misread: at a point of the posterior its log density is "
            f"{found['as_written'][worst]:.6g} as written, and the fit used {used[worst]:.6g}. Write the observed site "
            "as one distribution with a batch of rows."
        )
    if "compared" in found and not _same(found["compared"][0], found["compared"][1], 1e-6):
        raise InputError(
            f"{program.model.name} was misread: its latent sites do not add up to the terms that the fit used. Write "
            "them as one GaussianProcess with a sum of kernels."
        )
    may_mix = likelihood.factorises and not likelihood.conjugate and not program.layout.is_built_in
    if may_mix and _mixes(program, thetas, latents, found["log_lik"]):
        raise InputError(
            f"{program.model.name} was misread: in the posterior, though not in the prior, a row of "
            f"{program.layout.observed!r} depends on other rows of {program.layout.latent!r}."
        )
