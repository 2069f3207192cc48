"""With `approx` left out: chooses how K is represented, checks the choice after the fit, and says what it was."""

from bayesgp.inference.representation.choice import represented, starting_at, within_budget
from bayesgp.inference.representation.running import run

__all__ = ["represented", "run", "starting_at", "within_budget"]
