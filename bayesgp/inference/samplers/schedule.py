"""The kinds of move that θ can make, and how often warm-up finds that each should be made."""

import numpy as np

from bayesgp.inference.samplers.moves import FROM_PRIOR, MAX_MOVES, MoveNoise
from bayesgp.inference.samplers.plan import PLAN
from bayesgp.inference.search.student import StudentMixture


class MoveSchedule:
    """Each kind of move has a β and a number of coordinates. The choice never depends on where a chain is."""

    def __init__(self, d: int, from_prior: bool, jumps: bool = False, rugged: tuple[int, ...] = ()) -> None:
        blocks = [size for size in PLAN.block_sizes if size < d] if d >= PLAN.many_hyperparameters else []
        self.step_sizes = np.r_[PLAN.step_sizes, np.ones(len(blocks))]
        self.sizes = np.array([d] * len(PLAN.step_sizes) + blocks)
        self.shares = np.full(len(self.sizes), 1 / len(self.sizes))
        self.emphasis = np.ones(d)  # the odds that each coordinate is picked for a block
        self.from_prior = from_prior  # whether the odd moves are draws from the prior
        self.jumps = jumps  # whether move 2 may change the basin
        self.rugged = rugged  # the coordinates of which move 3 draws one, or a few, from the prior

    @property
    def is_shared(self) -> bool:
        """Whether some of a sweep's moves are set aside for those purposes, so that it must make all."""
        return self.from_prior or self.jumps or bool(self.rugged)

    def choose(self, rng: np.random.Generator, sweeps: int) -> np.ndarray:
        """The kind of each move."""
        return rng.choice(len(self.shares), (sweeps, MAX_MOVES + 1), p=self.shares)

    def draw(
        self, rng: np.random.Generator, chosen: np.ndarray, proposal: StudentMixture
    ) -> tuple[np.ndarray, MoveNoise]:
        """The chosen kinds, with -1 for each move that is set aside, and their random numbers."""
        kinds, d = chosen.copy(), len(self.emphasis)
        moving = np.ones((*kinds.shape, d), dtype=bool)
        if d >= PLAN.many_hyperparameters:
            race = rng.exponential(size=moving.shape) / self.emphasis
            moving = race.argsort().argsort() < self.sizes[kinds, None]
        step_sizes, basins = self.step_sizes[kinds], np.full(kinds.shape, -1)
        if self.from_prior:
            kinds[:, 1::2], step_sizes[:, 1::2] = -1, FROM_PRIOR
        if self.rugged:
            kinds[:, 3], step_sizes[:, 3], moving[:, 3] = -1, FROM_PRIOR, False
            race = rng.uniform(size=(len(kinds), len(self.rugged)))
            moving[:, 3, self.rugged] = race <= np.maximum(race.min(axis=1, keepdims=True), 1 / len(self.rugged) / 2)
        if self.jumps:
            kinds[:, 2], basins[:, 2] = -1, proposal.choose(rng, (len(kinds),))
        return kinds, MoveNoise.draw(rng, step_sizes, moving, basins)

    def tune(self, kinds: np.ndarray, rates: np.ndarray, explore: bool) -> float:
        """Favour the kind that carries θ farthest. Returns the number of moves in which θ forgets where it was."""
        d = len(self.emphasis)
        accepted = np.array([rates[kinds == k].sum() / (3 + np.sum(kinds == k)) for k in range(len(self.shares))])
        gain = accepted * (1 - np.sqrt(1 - self.step_sizes**2)) * (self.sizes / d) + 1e-9
        best = int(
            np.argmax(
                gain * np.minimum(1, accepted / PLAN.ready_acceptance) ** 2 if d >= PLAN.many_hyperparameters else gain
            )
        )
        self.shares = np.full(len(gain), (0.08 if explore else 0.02) * (len(PLAN.step_sizes) / len(gain)))
        self.shares[min(best + 2, len(PLAN.step_sizes) - 1)] += 0.08  # local moves, so that no chain sticks in a tail
        self.shares[best] += 1 - self.shares.sum()
        moves = np.ceil(1 / (self.shares @ gain))
        return min(MAX_MOVES * np.ceil(moves / 2) if self.is_shared else moves, MAX_MOVES * PLAN.max_sweeps)

    def favour_slow(self, s: np.ndarray) -> None:
        """Pick a coordinate more often if the draws, shape (chain, draw, d), show that it forgets slowly."""
        forgotten = np.mean((s[:, 3:] - s[:, :-3]) ** 2, axis=(0, 1)) / (2 * np.var(s, axis=(0, 1)) + 1e-300)
        emphasis = self.emphasis / (-np.log1p(-np.clip(forgotten, 0.01, 0.9))) ** 0.7  # damped, since it is noisy
        self.emphasis = np.clip(emphasis / np.median(emphasis), 0.7, 5.0)
