"""The samplers, as users name them."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np

from bayesgp.inference.approximations import Method
from bayesgp.inference.samplers import tempering
from bayesgp.inference.samplers.balancing import balanced_subset
from bayesgp.inference.samplers.chains import Chains, Records
from bayesgp.inference.samplers.diagnosis import diagnose
from bayesgp.inference.samplers.pilot import pilot, stand_in
from bayesgp.inference.samplers.plan import PLAN
from bayesgp.inference.search.duration import RATE, search_seconds
from bayesgp.posterior import Conjugate, Diagnostics, Evidence, LatentDraw, Mixture, Outcome
from bayesgp.program import Program
from bayesgp.terms.base import ENTRY
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.errors import Doubt, InputError, UnsupportedError
from bayesgp.utilities.parallel import meanwhile, thread_count
from bayesgp.utilities.progress import Step, step

MAX_NUMBERS = 2e9  # in the draws of one fit


class Sampler(Method):
    """`progress` shows how far it is on standard error; by default only in a terminal or a notebook."""

    progress: bool | None = eqx.field(default=None, kw_only=True)
    moves_often = True


def _compile(scheme: str, program: Program) -> None:
    """Compile the chains, if their shapes are known before the pilot fit."""
    if program.shape[1] == 1:
        Chains(scheme, program, stand_in(program), 1, 0.5, np.random.default_rng(0), Step("")).sweep(0)


def draw_seconds(program: Program, moves: int, sweeps: int) -> float:
    """On one core, for so many moves of θ and updates of t. A product with a vector has a tenth of the rate."""
    (n, C), gradients = program.shape, 0 if program.likelihood.conjugate else 8 * sweeps
    return (moves * program.move_work + gradients * 20 * C * n * (program.width + ENTRY)) / RATE


class AsNeeded(int):
    """A number of draws that was left out: so many are kept, from a run as long as convergence needs."""


class Markov(Sampler):
    """Chains, which run side by side on the cores there are."""

    chains: int = 4
    warmup: int = 200
    draws: int = AsNeeded(1000)

    def __check_init__(self) -> None:
        for name, least in (("chains", 1), ("warmup", 0), ("draws", 1)):
            check_count(name, getattr(self, name), least)

    def seconds(self, program: Program) -> float:
        sweeps = max(1, program.size // 6)
        each = draw_seconds(program, sweeps * min(program.size, 3), sweeps)
        if program.layout.samples_all:  # each of some thirty gradients costs three factorisations
            each = draw_seconds(program, 100, 0)
        cores = 1 if program.representation.stays_on_host else min(self.chains, thread_count())  # LAPACK holds the GIL
        return search_seconds(program) + self.chains * (self.warmup + self.draws) * each / cores

    def sample(self, program: Program, rng: np.random.Generator, scheme: str, accept: float) -> Outcome:
        (n, C), total = program.shape, self.chains * self.draws
        if total * C * program.rank > MAX_NUMBERS:
            raise InputError(f"{total:,} draws would hold more than {MAX_NUMBERS:.0e} numbers. Ask for fewer.")
        facts: dict[str, Any] = {} if scheme == "gibbs" else {"scheme": scheme}
        if program.likelihood.conjugate and not program.size:  # the draws of t are exact and independent
            stats = {"diverging": np.zeros((self.chains, self.draws), dtype=bool)}
            mixture = Mixture.single(program, np.zeros(0), Conjugate())
            return Outcome(mixture, Diagnostics(True), None, self.chains, stats, facts, rule="chains")

        with meanwhile(lambda: _compile(scheme, program)):
            start = pilot(program)
        with step("sampling", "draws", self.chains * (self.warmup + self.draws)) as bar:
            chains = Chains(scheme, program, start, self.chains, accept, rng, bar)
            chains.warm_up(self.warmup)
            records, diagnostics, thinning = self._draw(chains)
        stats = records.pop("stats")
        facts |= chains.discarded
        lost: dict[str, Any] = {name: chains.discarded[name] for name in ("discarded_draws", "discarded_divergences")}
        diagnostics = dataclasses.replace(diagnostics, **lost)
        if thinning > 1:
            facts["thinning"] = thinning
        if not start.proposal.is_single:
            facts["modes"] = len(start.proposal.components)
        if scheme == "joint" or not program.size:
            del stats["hyper_acceptance_rate"]
        else:
            facts |= {"sweeps": chains.sweeps, "hyper_moves": int(chains.tuning.moves)}
        flat = {name: values.reshape(total, *values.shape[2:]) for name, values in records.items()}
        watched = [flat[name].reshape(total, -1) for name in ("theta", "t") if name in flat]
        stats["summarising"] = balanced_subset(*watched).reshape(self.chains, self.draws)
        components = LatentDraw(flat["weights"]) if "weights" in flat else Conjugate()
        mixture = Mixture(program, flat["theta"], np.full(total, 1 / total), components)
        latent = flat.get("f") if len(chains.watched) == n else None
        return Outcome(mixture, diagnostics, None, self.chains, stats, facts, latent, rule="chains")

    def _draw(self, chains: Chains) -> tuple[Records, Diagnostics, int]:
        """The draws, their diagnostics and their thinning. If `draws` was left out, the run doubles until it mixes."""
        records, thinning = chains.sample(self.draws), 1
        while True:
            watched = [records["theta"]]
            if "t" in records:  # more rows than t has weights would only repeat one another
                stride = max(1, len(chains.watched) // chains.target.program.rank)
                watched.append(records["t"][:, :, ::stride].reshape(self.chains, self.draws, -1))
            found = diagnose(np.concatenate(watched, axis=2), int(records["stats"]["diverging"].sum()))
            mixed = all(doubt.kind == "divergences" for doubt in found.doubts)
            more = self.chains * self.draws * thinning
            seconds = more * draw_seconds(
                chains.target.program, chains.sweeps * int(chains.tuning.moves), chains.sweeps
            )
            is_capped = thinning >= PLAN.max_thinning or seconds > PLAN.longest_doubling
            if mixed or not isinstance(self.draws, AsNeeded) or is_capped:
                return records, found, thinning
            chains.bar.total = chains.bar.count + more
            thinning *= 2
            chains.bar.note = f"R-hat {found.max_rhat:.3f}, ESS {found.min_ess_bulk:.0f}: run × {thinning}"
            records = chains.doubled(records, thinning)


class NUTS(Markov):
    """The whole posterior of t and the hyperparameters, whitened by an approximation to it.

    Args:
        chains: how many. Each starts at another place.
        warmup: draws for tuning in each chain, which are dropped.
        draws: draws kept in each chain. If it is left out, the run goes on, thinning, until R-hat and ESS are met, it
            is 16 times as long, or doubling it would take over 20 minutes of one core.
        scheme: "blocked" runs NUTS on t and Metropolis-Hastings on the hyperparameters, and needs no gradient of a
            factorisation. "joint" runs NUTS on both. "auto" chooses, and `fit.info["scheme"]` says which.
        target_accept: the acceptance rate that sets the step size.
        progress: show how far it is on standard error; by default only in a terminal or a notebook.

    Raises:
        InputError: an argument is out of range.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> bg.fit(model, x, labels, bg.NUTS()).diagnostics.converged
        True
    """

    scheme: str = "auto"
    target_accept: float = eqx.field(default=0.85, kw_only=True)

    def __check_init__(self) -> None:
        if self.scheme not in ("auto", "blocked", "joint"):
            raise InputError(f"scheme must be 'auto', 'blocked' or 'joint', and is {self.scheme!r}.")
        if not 0 < self.target_accept < 1:
            raise InputError(f"target_accept must lie between 0 and 1, and is {self.target_accept}.")

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        scheme = self.scheme
        if scheme == "auto":
            has_many = program.size > PLAN.joint_above and not program.representation.stays_on_host
            scheme = (
                "joint" if has_many or program.layout.draws_sites or not program.likelihood.factorises else "blocked"
            )
        if scheme == "joint" and program.representation.stays_on_host:
            raise UnsupportedError(
                "The joint scheme needs the gradient of a factorisation, which the sparse one lacks. Use "
                "scheme='blocked', or approx=bg.Dense()."
            )
        if scheme == "blocked":
            self.check(program)
        return self.sample(program, rng, scheme, float(self.target_accept))


class Gibbs(Markov):
    """Elliptical slice sampling of t, and Metropolis-Hastings on the hyperparameters. It needs no step size.

    Args:
        chains, warmup, draws, progress: as for `NUTS`.

    Raises:
        InputError: an argument is out of range.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> bg.fit(model, x, labels, bg.Gibbs()).predict([0, 5]).decide().tolist()
        [0, 1]
    """

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        self.check(program)
        return self.sample(program, rng, "gibbs", 0.5)


class SMC(Sampler):
    """Tempered sequential Monte Carlo, which gives the evidence as it goes.

    Del Moral, Doucet & Jasra (2006).

    Args:
        particles: how many, in ten islands whose spread gives the standard error.
        moves: of the hyperparameters, for each particle at each temperature. Each is followed by moves of t.
        progress: as for `NUTS`.

    Raises:
        InputError: an argument is out of range.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> -3.8 < bg.evidence(bg.fit(model, x, labels, bg.SMC())).value < -3.2
        True
    """

    particles: int = 2000
    moves: int = 3

    def __check_init__(self) -> None:
        check_count("particles", self.particles, 10 * tempering.ISLANDS)
        check_count("moves", self.moves)

    def seconds(self, program: Program) -> float:
        """For about five temperatures."""
        return (
            search_seconds(program)
            + 5 * self.particles * draw_seconds(program, self.moves, self.moves) / thread_count()
        )

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        self.check(program)
        start = pilot(program)
        with step("tempering", total=1.0) as bar:
            found = tempering.temper(start.target(program), start.proposal, self.particles, self.moves, rng, bar)
        value, se, shares = tempering.pool(found.log_evidence)
        doubts = []
        if se > 0.25:
            message = f"The islands of SMC disagree (standard error {se:.2f}). Try more particles and moves."
            doubts.append(Doubt("islands_disagree", message, se=se))
        if not found.finished:
            doubts.append(Doubt("tempering_unfinished", "SMC did not reach the posterior. Try bg.NUTS()."))
        size = len(found.theta) // tempering.ISLANDS
        latent = Conjugate() if found.weights is None else LatentDraw(found.weights)
        mixture = Mixture(program, found.theta, np.repeat(shares / size, size), latent)
        evidence = Evidence(value, se, "SMC", "t and hyperparameters" if program.size else "t", False, tuple(doubts))
        return Outcome(mixture, Diagnostics.of(doubts), evidence, facts={"stages": found.stages}, rule="particles")
