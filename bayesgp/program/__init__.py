"""Reads a NumPyro program once, into a description of its priors, its GP and its likelihood."""

from bayesgp.program.likelihood import Likelihood
from bayesgp.program.model import Model
from bayesgp.program.reader import Program

__all__ = ["Likelihood", "Model", "Program"]
