"""Reads a NumPyro program: its priors, its GP and its pointwise likelihood."""

from bayesgp.program.model import Model
from bayesgp.program.reader import Program

__all__ = ["Model", "Program"]
