"""t by approximation: a solver at fixed hyperparameters, inside one outer loop over them."""

from bayesgp.approximate.methods import EP, MAP, Approximation, Exact, Laplace, Method, Variational

__all__ = ["EP", "MAP", "Approximation", "Exact", "Laplace", "Method", "Variational"]
