"""The samplers, as users name them."""

import dataclasses
import sys
from typing import Any

import equinox as eqx
import numpy as np
from tqdm import tqdm

from bayesgp.inference.approximations import Method
from bayesgp.inference.samplers import tempering
from bayesgp.inference.samplers.balancing import balanced_subset
from bayesgp.inference.samplers.chains import Chains, Records
from bayesgp.inference.samplers.diagnosis import diagnose
from bayesgp.inference.samplers.pilot import pilot, stand_in
from bayesgp.inference.samplers.plan import PLAN
from bayesgp.posterior import Conjugate, Diagnostics, Evidence, LatentDraw, Mixture, Outcome
from bayesgp.program import Program
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.errors import Doubt, InputError, UnsupportedError
from bayesgp.utilities.parallel import meanwhile

MAX_NUMBERS = 2e9  # in the draws of one fit


class Sampler(Method):
    """`progress` shows a bar on standard error; by default only in a terminal or a notebook."""

    progress: bool | None = eqx.field(default=None, kw_only=True)
    moves_often = True

    def bar(self, total: float, **options: object) -> tqdm:
        shown = sys.stderr.isatty() or "ipykernel" in sys.modules if self.progress is None else self.progress
        return tqdm(total=total, desc=type(self).__name__, disable=not shown, leave=False, **options)


def _compile(scheme: str, program: Program, bar: tqdm) -> None:
    """Compile the chains, if their shapes are known before the pilot fit."""
    if program.shape[1] == 1:
        Chains(scheme, program, stand_in(program), 1, 0.5, np.random.default_rng(0), bar).sweep(0, 0)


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

    def sample(self, program: Program, rng: np.random.Generator, scheme: str, accept: float) -> Outcome:
        (n, C), total = program.shape, self.chains * self.draws
        if total * C * program.rank > MAX_NUMBERS:
            raise InputError(f"{total:,} draws would hold more than {MAX_NUMBERS:.0e} numbers. Ask for fewer.")
        facts: dict[str, Any] = {} if scheme == "gibbs" else {"scheme": scheme}
        if program.likelihood.conjugate and not program.size:  # the draws of t are exact and independent
            stats = {"diverging": np.zeros((self.chains, self.draws), dtype=bool)}
            mixture = Mixture.single(program, np.zeros(0), Conjugate())
            return Outcome(mixture, Diagnostics(True), None, self.chains, stats, facts, rule="chains")

        with self.bar(self.chains * (self.warmup + self.draws), unit="draw") as bar:
            with meanwhile(lambda: _compile(scheme, program, bar)):
                start = pilot(program)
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
                step = max(1, len(chains.watched) // chains.target.program.rank)
                watched.append(records["t"][:, :, ::step].reshape(self.chains, self.draws, -1))
            found = diagnose(np.concatenate(watched, axis=2), int(records["stats"]["diverging"].sum()))
            mixed = all(doubt.kind == "divergences" for doubt in found.doubts)
            if mixed or not isinstance(self.draws, AsNeeded) or thinning >= PLAN.max_thinning:
                return records, found, thinning
            chains.bar.total += self.chains * self.draws * thinning
            thinning *= 2
            chains.bar.set_postfix_str(f"R-hat {found.max_rhat:.3f}, ESS {found.min_ess_bulk:.0f}: run × {thinning}")
            records = chains.doubled(records, thinning)


class NUTS(Markov):
    """The whole posterior of t and the hyperparameters, whitened by an approximation to it.

    Args:
        chains: how many. Each starts at another place.
        warmup: draws for tuning in each chain, which are dropped.
        draws: draws kept in each chain. If it is left out, the run goes on, thinning, until R-hat and ESS are met or it
            is 16 times as long.
        scheme: "blocked" runs NUTS on t and Metropolis-Hastings on the hyperparameters, and needs no gradient of a
            factorisation. "joint" runs NUTS on both. "auto" chooses, and `fit.info["scheme"]` says which.
        target_accept: the acceptance rate that sets the step size.
        progress: show a bar on standard error; by default only in a terminal or a notebook.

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
            scheme = "joint" if has_many or not program.likelihood.factorises else "blocked"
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

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        self.check(program)
        with self.bar(1.0, bar_format="{l_bar}{bar}| {elapsed}") as bar:
            start = pilot(program)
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
