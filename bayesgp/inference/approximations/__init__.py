"""t by approximation: a solver at fixed hyperparameters, which the search over them calls."""

from bayesgp.inference.approximations.methods import EP, MAP, Approximation, Exact, Laplace, Method, Variational

__all__ = ["EP", "MAP", "Approximation", "Exact", "Laplace", "Method", "Variational"]
