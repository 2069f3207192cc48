"""Stepwise search over terms. Every move is scored under the present sites, and only the leaders are fitted."""

import math
from dataclasses import dataclass, field

from bayesgp.reporting.selection.fitting import Screen, ScreenedModel
from bayesgp.reporting.selection.linear import LinearGaussian
from bayesgp.reporting.selection.moves import Move, Space, has_independent_coefficients
from bayesgp.reporting.selection.record import Step

HOPELESS = -3.0  # nats: a move that scores less is not fitted
PATIENCE = 3  # moves that are fitted and fail, before a search ends
ADDITIVE, JOINT, FORMS = range(3)  # the stages of a search
MISSES, FAR = 4, -30.0  # the most misses that are recorded, and the nats past which none is


@dataclass
class Stepwise:
    """One search. It stops early once the screen's work reaches `limit`."""

    screen: Screen
    space: Space
    limit: float
    prefix: str = ""  # of each step's words
    steps: list[Step] = field(default_factory=list)
    misses: list[Step] = field(default_factory=list)

    def run(self, model: ScreenedModel) -> ScreenedModel:
        """Take moves while one gains: additive ones, then joint ones, and then changes of form.

        Old scores stand in for new ones until they lead, or all have failed.
        """
        scores: dict[Move, float] = {}
        seen = {frozenset(model.terms)}
        stage = ADDITIVE
        while self.screen.work < self.limit:
            was_stale = bool(scores)
            moves = self.space.moves(model, joint=stage > ADDITIVE)
            moves += self.space.refinements(model.terms) if stage == FORMS else []
            better = self._step(model, [m for m in moves if frozenset(m.applied(model.terms)) not in seen], scores)
            if better is not None:
                model = self.screen.tune(better, better.terms, sweeps=1)
                seen.add(frozenset(model.terms))
            elif was_stale or stage < FORMS:
                scores.clear()
                stage = min(stage + 1, FORMS)
            else:
                break
        return model

    def _step(self, model: ScreenedModel, moves: list[Move], scores: dict[Move, float]) -> ScreenedModel | None:
        fresh: set[Move] = set()
        fitted: dict[Move, tuple[float, ScreenedModel]] = {}
        while moves and len(fitted) < PATIENCE:
            move = max(moves, key=lambda move: scores.get(move, math.inf))
            if move not in fresh and scores.get(move, math.inf) > HOPELESS:
                self.screen.weighed += 1
                scores[move] = self._changed(model, move).evidence - model.linear.evidence - self._cost(model, move)
                fresh.add(move)
                continue
            # A score understates a large gain, since the noise has yet to shrink. So near rivals are fitted too.
            leader = max((scores[each] for each, (net, _) in fitted.items() if net > 0), default=-math.inf)
            if scores[move] <= max(HOPELESS, 0.9 * leader - 1):
                break
            moves.remove(move)
            if has_independent_coefficients(move.applied(model.terms)):
                found = self.screen.tune(self.screen.settled(self._changed(model, move), model), move.add, sweeps=2)
                fitted[move] = (found.evidence - model.evidence - self._cost(model, move), found)

        best = max(fitted, key=lambda move: fitted[move][0], default=None)
        if best is not None and fitted[best][0] > 0:
            self.steps.append(Step("terms", self.prefix + best.words, fitted[best][1].evidence - model.evidence, True))
            return fitted[best][1]
        nets = {move: scores[move] for move in fresh} | {move: net for move, (net, _) in fitted.items()}
        near = [move for move in scores if move.add and nets.get(move, -math.inf) > FAR]
        nearest = sorted(near, key=lambda move: -nets[move])[:MISSES]
        self.misses = [Step("terms", self.prefix + m.words, nets[m] + self._cost(model, m), False) for m in nearest]
        return None

    def _changed(self, model: ScreenedModel, move: Move) -> LinearGaussian:
        return self.screen.changed(model.linear, move.remove, move.add)

    def _cost(self, model: ScreenedModel, move: Move) -> float:
        """The evidence that a move must gain."""
        return self.space.log_prior(model.terms) - self.space.log_prior(move.applied(model.terms))
