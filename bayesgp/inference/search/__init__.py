"""The search for the modes of the evidence over the hyperparameters θ, and the integral over them."""
