"""Expectation propagation with damped parallel updates. Minka (2001); Jylänki, Vanhatalo & Vehtari (2011)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesgp.inference.search.solution import Solution
from bayesgp.likelihoods.quadrature import TOLERANCE, Panels, Tilted, tilted_mean
from bayesgp.linalg import Factored, SitePosterior, Sites, Tape
from bayesgp.program.reader import ModelAt
from bayesgp.program.rows import Rows
from bayesgp.utilities.arrays import Array, Latents, namespace

POSITIVE = 1e-6  # the floor that keeps sites positive


class Sweep(NamedTuple):
    """One update of every site."""

    sites: Sites  # that it began with
    posterior: SitePosterior
    tilted: Tilted
    mean: Latents
    log_evidence: Array
    matched: Sites  # the sites that match each row's tilted moments
    mismatch: Array  # NaN if the posterior or a cavity is improper


def sweep_rows(rows: Rows, covariance: Factored, sites: Sites, floor: float, tolerance: float = TOLERANCE) -> Sweep:
    """Match every row's moments at once. `floor` is the least site precision, over the cavity's."""
    posterior = covariance.condition(sites)
    mode, variance = posterior.mode, posterior.marginals()[:, 0, 0]
    xp, mean = namespace(variance), mode.f[:, 0]
    cavity_precision = 1 / variance - sites.precision[:, 0, 0]
    cavity_mean = mean - sites.slope(mode.f)[:, 0] / cavity_precision
    tilted = rows.tilted(cavity_mean, cavity_precision**-0.5, tolerance)
    W = xp.maximum(1 / tilted.variance - cavity_precision, floor * cavity_precision)
    slope = (tilted.mean - cavity_mean) * cavity_precision
    matched = Sites.through(tilted.mean[:, None], slope[:, None], W[:, None, None])
    errors = abs(tilted.mean - mean) / xp.sqrt(variance) + 0.5 * abs((W + cavity_precision) * variance - 1)
    overlap = 0.5 * (xp.log(variance * cavity_precision) - (mean - cavity_mean) ** 2 * cavity_precision)
    log_evidence = (tilted.log_mass - overlap).sum() - mode.penalty - posterior.half_log_det
    mismatch = xp.where(xp.isfinite(log_evidence + errors.sum()), errors.max(), np.nan)
    return Sweep(sites, posterior, tilted, mode.f, log_evidence, matched, mismatch)


def _pull_back_noise(tape: Tape, rows: Rows, tilted: Tilted) -> None:
    if not tape.follows(rows.density):
        return
    log_mass = rows.padded(tilted.log_mass)
    inside = (rows.padded(tilted.mean) - tilted.origin[:, 0]) / tilted.unit
    for start in range(0, len(tilted.panels.low), 4):
        panels = Panels(*(each[start : start + 4] for each in tilted.panels))
        tape.add(tilted_mean, rows.density, tilted.origin, tilted.unit, panels, log_mass, inside)


@dataclass(frozen=True)
class EPSolver:
    """Sites such that each row's marginal has the mean and variance of its cavity times its true likelihood.

    At a fixed point the evidence is stationary in the sites, so its gradient in θ holds them fixed. Where negative
    sites keep the iteration from settling, it starts again with positive ones, and counts as not converged.
    """

    tolerance: float = 2e-5  # on each row's moments, in posterior sds
    floor: float = -np.inf  # the least site precision, over the cavity's
    damping: float = 0.9  # the largest share of an update that is taken; whole parallel updates oscillate
    sweeps: tuple[int, int] = (170, 80)  # before negative sites are given up, and after
    improper_cost: int = 15  # what an improper sweep counts as, since a few show that none will settle

    def _settle(self, model: ModelAt, covariance: Factored, sites: Sites, floor: float, budget: int) -> Sweep | None:
        """The last proper sweep, if there was one. From an improper one it steps back towards that."""
        last, good, damping = None, Sites.flat(*sites.shift.shape), 0.7 * self.damping
        while budget > 0:
            sweep = sweep_rows(model.rows, covariance, sites, floor, max(self.tolerance, TOLERANCE))
            if sweep.mismatch <= self.tolerance:
                return sweep
            is_nearer = sweep.mismatch < (np.inf if last is None else last.mismatch)
            damping = min(1.1 * damping, self.damping) if is_nearer else max(0.7 * damping, 0.1)
            if np.isnan(sweep.mismatch):
                sites, budget = good.towards(sites, 0.3), budget - self.improper_cost
            else:
                last, good = sweep, sites
                sites, budget = sites.towards(sweep.matched, damping), budget - 1
        return last

    def __call__(self, model: ModelAt, start: Sites, tape: Tape | None) -> Solution:
        covariance, flat = model.covariance(), Sites.flat(*start.shift.shape)
        sweep = self._settle(model, covariance, start, self.floor, self.sweeps[0])
        is_own = sweep is not None and sweep.mismatch <= self.tolerance
        if not is_own:
            sweep = self._settle(model, covariance, flat, POSITIVE, self.sweeps[1])
        if sweep is None or not sweep.mismatch < 0.5:  # far from a fixed point the evidence means nothing
            return Solution(np.nan, start, start.shift, False)
        if tape is not None:
            alpha = sweep.sites.slope(sweep.mean)
            _pull_back_noise(tape, model.rows, sweep.tilted)
            sweep.posterior.pull_back(tape, sweep.sites, alpha, alpha)
        converged = sweep.mismatch <= 10 * self.tolerance and (is_own or self.floor >= 0)
        return Solution(sweep.log_evidence, sweep.sites, sweep.mean, converged)
