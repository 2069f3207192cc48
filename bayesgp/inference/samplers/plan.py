"""The constants by which a sampler chooses its plan, each with its reason. None affects what it converges to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    """Each branch is tested against an exact answer in tests/inference/samplers/test_plans.py."""

    # With so few rows the posterior of θ can have arms far from its mode, such as a short length-scale with little
    # noise. Chains then also propose from the prior, and under robust noise EP renews the sites at each θ. Nor do few
    # rows keep a noise scale that varies away from 0, so the sites of the signal follow it.
    few_rows: int = 50
    arm_depth: float = 7.0  # nats below the mode, at which that arm holds mass among more rows, and is treated alike
    # From so many hyperparameters, a move of all is accepted only if it is short. A few can still be drawn afresh,
    # which also switches a length-scale between an input that matters and one that does not.
    many_hyperparameters: int = 10
    block_sizes: tuple[int, ...] = (2, 4, 8, 16)
    joint_above: int = 50  # hyperparameters, beyond which the blocks of one draw no longer cover them
    step_sizes: tuple[float, ...] = (1.0, 0.85, 0.65, 0.45, 0.3, 0.15)  # β, from an independent draw to a local move
    ready_acceptance: float = 0.3  # among many, a move that is accepted less often leaves chains stuck
    longest_step: float = 1.2  # of NUTS, in radians. Three then pass half a turn, where the path ends, and not a whole
    max_sweeps: int = 10  # in one draw, which bounds its cost; each is some moves of θ and one update of z
    windows: tuple[float, ...] = (0, 0.1, 0.35, 0.75, 1.0)  # of warm-up; the tuning is renewed between them
    watched_rows: int = 500  # whose t is kept and diagnosed, where a low-rank prior has too many to keep all
    restarts: int = 3  # the most times that divergences shorten the steps; more would hide a real funnel
    max_thinning: int = 16  # how many times as long a run may become, when `draws` is left out
    longest_doubling: float = 1200.0  # seconds of one core, by a count of the work, so that every machine agrees
    costly_gram: float = 2e6  # multiplications in ΦᵀWΦ, beyond which sites that follow θ row by row no longer pay
    cheap_gram: float = 6e5  # and up to which, on a basis, the signal's sites follow a varying noise as with few rows
    cheap_move: float = 3e5  # multiplications; a move of θ then costs less than a draw's other work, so all are made
    probe: float = 1.5  # posterior sds from the mode, at which the sites are found; most draws lie nearer


PLAN = Plan()
