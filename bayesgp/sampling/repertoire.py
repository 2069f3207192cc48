"""The kinds of move that θ can make, and how often warm-up finds that each should be made."""

import numpy as np

from bayesgp.sampling.moves import LEAP, MAX_MOVES, Dice

REACHES = np.array([1.0, 0.85, 0.65, 0.45, 0.3, 0.15])  # the β of the moves of all of θ
# From so many hyperparameters, a move of all is accepted only if it is short. A few can still be drawn afresh, which
# also switches a length-scale between an input that matters and one that does not.
MANY = 10
BLOCKS = (2, 4, 8, 16)  # how many are drawn afresh
READILY = 0.3  # with so many, a kind that is accepted less often leaves chains stuck, whatever its mean jump
MAX_SWEEPS = 10  # in one draw; each is some moves of θ, and then one update of z


class Repertoire:
    """Each kind of move has a β and a number of coordinates. The choice never depends on where a chain is."""

    def __init__(self, d: int, leaping: bool) -> None:
        blocks = [size for size in BLOCKS if size < d] if d >= MANY else []
        self.reaches = np.r_[REACHES, np.ones(len(blocks))]
        self.sizes = np.array([d] * len(REACHES) + blocks)
        self.shares = np.full(len(self.sizes), 1 / len(self.sizes))
        self.emphasis = np.ones(d)  # the odds that each coordinate is picked for a block
        self.leaping = leaping

    def choose(self, rng: np.random.Generator, sweeps: int) -> np.ndarray:
        """The kind of each move."""
        return rng.choice(len(self.shares), (sweeps, MAX_MOVES + 1), p=self.shares)

    def roll(self, rng: np.random.Generator, chosen: np.ndarray) -> tuple[np.ndarray, Dice]:
        """The chosen kinds, with -1 for each that becomes a leap, and their random numbers."""
        kinds, d = chosen.copy(), len(self.emphasis)
        moving = np.ones((*kinds.shape, d), dtype=bool)
        if d >= MANY:
            race = rng.exponential(size=moving.shape) / self.emphasis
            moving = race.argsort().argsort() < self.sizes[kinds, None]
        dice = Dice.roll(rng, self.reaches[kinds], moving)
        if self.leaping:
            kinds[:, 1::2], dice.reach[:, 1::2] = -1, LEAP
        return kinds, dice

    def tune(self, kinds: np.ndarray, rates: np.ndarray, explore: bool) -> float:
        """Favour the kind that carries θ farthest. Returns the number of moves in which θ forgets where it was."""
        d = len(self.emphasis)
        accepted = np.array([rates[kinds == k].sum() / (3 + np.sum(kinds == k)) for k in range(len(self.shares))])
        gain = accepted * (1 - np.sqrt(1 - self.reaches**2)) * (self.sizes / d) + 1e-9
        best = int(np.argmax(gain * np.minimum(1, accepted / READILY) ** 2 if d >= MANY else gain))
        self.shares = np.full(len(gain), (0.08 if explore else 0.02) * (len(REACHES) / len(gain)))
        self.shares[min(best + 2, len(REACHES) - 1)] += 0.08  # local moves, so that no chain sticks in a tail
        self.shares[best] += 1 - self.shares.sum()
        moves = np.ceil(1 / (self.shares @ gain))
        return min(MAX_MOVES * np.ceil(moves / 2) if self.leaping else moves, MAX_MOVES * MAX_SWEEPS)

    def favour_slow(self, s: np.ndarray) -> None:
        """Pick a coordinate more often if the draws, shape (chain, draw, d), show that it forgets slowly."""
        forgotten = np.mean((s[:, 3:] - s[:, :-3]) ** 2, axis=(0, 1)) / (2 * np.var(s, axis=(0, 1)) + 1e-300)
        emphasis = self.emphasis / (-np.log1p(-np.clip(forgotten, 0.01, 0.9))) ** 0.7  # damped, since it is noisy
        self.emphasis = np.clip(emphasis / np.median(emphasis), 0.7, 5.0)
