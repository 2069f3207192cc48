"""Several chains side by side: overdispersed starts, a warm-up that they share, and the draws."""

import dataclasses
from collections import Counter
from typing import Any

import jax
import numpy as np

from bayesgp.inference.samplers.field import SiteField
from bayesgp.inference.samplers.moves import MAX_MOVES
from bayesgp.inference.samplers.pilot import Pilot, pilot_objective
from bayesgp.inference.samplers.plan import PLAN
from bayesgp.inference.samplers.schedule import MoveSchedule
from bayesgp.inference.samplers.schemes import CHUNK, SLICES, Chain, ChunkNoise, Tuning, advance
from bayesgp.inference.search.student import StudentMixture
from bayesgp.program import Program
from bayesgp.utilities.parallel import Spread
from bayesgp.utilities.progress import Step
from bayesgp.utilities.runtime import random_key

Records = dict[str, Any]  # arrays whose first two axes are chain and draw
FEWEST_DRAWS = 40  # of all chains, from which the tuning is renewed


def _thinned(records: Records, step: int) -> Records:
    """Every `step`-th draw. It counts as divergent if any that it stands for was."""
    kept, diverging = jax.tree.map(lambda leaf: leaf[:, step - 1 :: step], records), records["stats"]["diverging"]
    starts = np.arange(diverging.shape[1] // step) * step
    kept["stats"]["diverging"] = np.logical_or.reduceat(diverging, starts, axis=1)
    return kept


def _advanced(shared: tuple[Any, ...], own: tuple[Any, ...]) -> tuple[Chain, Records]:
    return advance(*shared, *own)


class Chains:
    """Each chain has its own random numbers and they meet at fixed draws, so the cores' number changes nothing."""

    def __init__(
        self,
        scheme: str,
        program: Program,
        start: Pilot,
        count: int,
        accept: float,
        rng: np.random.Generator,
        bar: Step,
    ) -> None:
        self.scheme, self.bar, self.rngs = scheme, bar, rng.spawn(count)
        self.target = start.target(program)
        if scheme == "joint":  # it differentiates the sites
            self.target = dataclasses.replace(self.target, sweeps=0)
        self._spread = Spread(_advanced, (scheme, self.target))
        n, d, size = program.shape[0], program.size, self.target.size
        keeps_all = n <= max(2 * PLAN.watched_rows, program.width)
        self.watched = np.linspace(0, n - 1, n if keeps_all else PLAN.watched_rows).astype(int)
        self.schedule = MoveSchedule(d, start.has_arms and d > 0, not start.proposal.is_single, start.rugged)
        moves = MAX_MOVES if self.schedule.is_shared else min(d, 2 + d // 3, MAX_MOVES)
        self.tuning = Tuning(start.proposal, np.ones(size), np.array(moves), np.array(accept), np.array(True))
        self.sweeps = 1
        self._learns_scores = scheme == "joint" and d >= PLAN.many_hyperparameters and start.proposal.is_single
        if d >= PLAN.many_hyperparameters and scheme != "joint":
            self.sweeps = min(d // 6, PLAN.max_sweeps)
        self.discarded = Counter[str]()  # restarts, and the draws and divergences of the runs that they threw away
        self.step = (size + d + 1) ** -0.25
        self.chains, reach = [], 1.0 if program.layout.draws_sites else 2.5  # the former start from the prior itself
        for k in range(count):
            basin, theta = map(np.array, start.modes[k % len(start.modes)])
            s = start.proposal.whiten(theta, basin) + rng.uniform(-reach, reach, d)
            self.chains.append(Chain.start(basin, s, rng.standard_normal(size), self.step))

    def _chunk(self) -> int:
        """Draws that take about a second."""
        factorisations = 60 if self.scheme == "joint" else 1 + self.tuning.moves
        return int(np.clip(2e10 / (factorisations * 2 * self.target.program.move_work), 2, CHUNK) // self.sweeps) or 1

    def _noise(self, rng: np.random.Generator) -> tuple[np.ndarray, ChunkNoise]:
        """The kinds of move of one chunk, and its random numbers."""
        size = self.target.program.size + self.target.size
        chosen, normal = self.schedule.choose(rng, CHUNK), rng.standard_normal((CHUNK, size))
        kinds, move_noise = self.schedule.draw(rng, chosen, self.tuning.proposal)
        return kinds, ChunkNoise(move_noise, normal, random_key(rng, CHUNK, SLICES))

    def sweep(self, count: int) -> list[Records]:
        """Move every chain by `count` sweeps. With 0 this only compiles."""
        if self._spread.shared[1] is not self.target:
            self._spread = Spread(_advanced, (self.scheme, self.target))
        kinds, noises = zip(*map(self._noise, self.rngs))
        tasks = [
            (self.tuning, chain, noise, np.array(count), self.watched) for chain, noise in zip(self.chains, noises)
        ]
        chains, records = zip(*self._spread.map(tasks))
        self.chains = list(chains)
        return [own | {"kinds": chosen} for own, chosen in zip(records, kinds)]

    def _draws(self, records: Records, count: int) -> Records:
        """One chain's next `count` draws, from the records of its sweeps."""
        self.bar.update(count)
        records["theta"] = self.tuning.proposal.colour(records.pop("s"), records["basin"])
        if not self.tuning.adapting:
            rates = records.pop("rates")[:, 1:]
            records["stats"]["hyper_acceptance_rate"] = rates.sum(axis=1) / max(1, self.tuning.moves)
            records["stats"].pop("score", None)
            del records["z"], records["kinds"], records["basin"]
        return _thinned(jax.tree.map(lambda leaf: leaf[None, : count * self.sweeps], records), self.sweeps)

    def run(self, draws: int, until_divergence: bool = False) -> Records:
        """The next `draws` of every chain, or nothing if they are cut short."""
        records: Records = {}
        for start in range(0, draws, size := self._chunk()):
            count = min(size, draws - start)
            parts = [self._draws(own, count) for own in self.sweep(count * self.sweeps)]
            if until_divergence and (divergences := sum(int(part["stats"]["diverging"].sum()) for part in parts)):
                lost = len(parts) * (start + count)
                self.discarded.update(restarts=1, discarded_draws=lost, discarded_divergences=divergences)
                self.bar.count -= lost
                return {}
            if not records:
                records = jax.tree.map(lambda a: np.empty((len(self.chains), draws, *a.shape[2:]), a.dtype), parts[0])
            for k, part in enumerate(parts):
                for kept, new in zip(jax.tree.leaves(records), jax.tree.leaves(part)):
                    kept[k, start : start + count] = new[0]
        return records

    def sample(self, draws: int) -> Records:
        """The draws to keep. A divergence turns those so far into warm-up, and they start again with shorter steps."""
        while not (records := self.run(draws, until_divergence=self.discarded["restarts"] < PLAN.restarts)):
            self.chains = [chain.restarted(0.55 * chain.step) for chain in self.chains]
        return records

    def doubled(self, records: Records, thinning: int) -> Records:
        """As many records as before, from a run twice as long: every second old one, then new ones at this thinning."""
        parts, draws = [_thinned(records, 2)], records["theta"].shape[1]
        for piece in np.array_split(np.arange(draws - draws // 2), thinning):  # in pieces, so that memory stays flat
            parts.append(_thinned(self.run(len(piece) * thinning), thinning))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)

    def warm_up(self, draws: int) -> None:
        """Tune, and then hold the tuning fixed."""
        pooled: list[Records] = []
        for window, length in enumerate(np.diff(np.round(draws * np.array(PLAN.windows))).astype(int)):
            if not length:
                continue
            if self._learns_scores and window < 2:
                self._approach(length)
                continue
            records = self.run(length)
            if window == 0:
                self._recover(records)
                continue
            pooled.append(records)
            self._tune_moves(records, explore=window == 1)
            self._tune_shape(
                jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *pooled), window == len(PLAN.windows) - 2
            )
        step = np.exp(np.mean([np.log(chain.step) for chain in self.chains]))
        self.chains = [chain.restarted(step) for chain in self.chains]
        self.tuning = self.tuning._replace(adapting=np.array(False))

    def _recover(self, records: Records) -> bool:
        """Start a chain again at the centre if it began where the density overflows, and say whether any did."""
        lost = ~(records["stats"]["lp"][:, -1] > -1e10)
        self.chains = [
            Chain.start(c.basin, 0 * c.s, 0 * c.z, self.step) if bad else c for c, bad in zip(self.chains, lost)
        ]
        return bool(lost.any())

    def _approach(self, draws: int) -> None:
        """Refit the proposal after every few draws, and to those alone, while the chains are far from the mass."""
        pieces = max(1, draws * len(self.chains) // FEWEST_DRAWS)
        for piece in filter(len, np.array_split(np.arange(draws), pieces)):
            if not self._recover(records := self.run(len(piece))):
                self._tune_shape(records, last=False)

    def _tune_moves(self, records: Records, explore: bool) -> None:
        """Choose the kinds of move, and make enough for a draw to forget the last."""
        made = slice(1, 1 + int(self.tuning.moves))
        if self.scheme == "joint" or not self.tuning.moves:
            return
        moves = self.schedule.tune(records["kinds"][..., made], records["rates"][..., made], explore)
        if self.target.program.move_work < PLAN.cheap_move:
            moves = max(moves, MAX_MOVES)
        if records["theta"].shape[1] >= 10:
            self.schedule.favour_slow(self.tuning.proposal.whiten(records["theta"], records["basin"]))
        self.sweeps = int(np.ceil(moves / MAX_MOVES))
        self.tuning = self.tuning._replace(moves=np.array(int(np.ceil(moves / self.sweeps))))

    def _tune_shape(self, records: Records, last: bool) -> None:
        """Refit the proposal of θ and the variance of z to the draws."""
        old, total = self.tuning.proposal, records["stats"]["lp"].size
        s, z = old.whiten(records["theta"], records["basin"]), records["z"].reshape(total, -1)
        if total < FEWEST_DRAWS:
            return
        forgotten = np.mean(np.diff(s, axis=1) ** 2) / (2 * np.var(s) + 1e-300) if s.size else 1.0
        ess = total * min(1.0, forgotten / (2 - min(forgotten, 1.0)))
        new = old.refitted(records["theta"].reshape(total, -1), ess)
        if self._learns_scores:
            draws, scores = (each.reshape(total, -1) for each in (records["theta"], records["stats"]["score"]))
            new = StudentMixture.of([old.components[0].matched(draws, scores)], np.ones(1))
        self.chains = [c._replace(s=new.whiten(old.colour(c.s, c.basin), c.basin)) for c in self.chains]
        self.tuning = self.tuning._replace(proposal=new)
        if last:  # the step size would have no time to follow
            return
        fields = self.target.fields
        if (
            s.shape[-1] >= PLAN.many_hyperparameters
            and len(fields) == 1
            and isinstance(fields[0], SiteField)
            and fields[0].active
        ):
            objective = pilot_objective(self.target.program)
            field = fields[0].refitted(objective, new.components[0], records["theta"].reshape(total, -1))
            self.target = dataclasses.replace(self.target, fields=(field,))
        else:
            self.tuning = self.tuning._replace(variance=(total * z.var(axis=0) + 20) / (total + 20))
        self.chains = [chain.restarted(chain.step) for chain in self.chains]
