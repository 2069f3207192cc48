"""From a model and its data to a posterior: the approximations, the search over θ and the samplers."""

from bayesgp.inference.fitting import METHODS, checked_method, fit, method_of, prepare, run, simulate, warn

__all__ = ["METHODS", "checked_method", "fit", "method_of", "prepare", "run", "simulate", "warn"]
