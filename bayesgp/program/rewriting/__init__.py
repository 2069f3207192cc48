"""Rewrites a program with any latent sites as one with a single GP, which is what every method reads."""

from bayesgp.program.rewriting.plan import Plan
from bayesgp.program.rewriting.planning import has_one_process, plan_of
from bayesgp.program.rewriting.program import NewRows, Rewritten

__all__ = ["NewRows", "Plan", "Rewritten", "has_one_process", "plan_of"]
