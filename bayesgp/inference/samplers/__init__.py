"""t and the hyperparameters by sampling, on one whitened target."""

from bayesgp.inference.samplers.methods import NUTS, SMC, Gibbs

__all__ = ["NUTS", "SMC", "Gibbs"]
