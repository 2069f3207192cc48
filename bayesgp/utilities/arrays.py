"""The types of arrays, and the shapes that recur: n rows, C outputs and d hyperparameters."""

from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float

Array: TypeAlias = jax.Array | np.ndarray  # NumPy's on the host, JAX's inside compiled code
Scalar: TypeAlias = Array | float
Flag: TypeAlias = Array | bool | np.bool_
Theta: TypeAlias = Float[Array, " d"]  # every hyperparameter, unconstrained, centred and scaled by its prior
ByRow: TypeAlias = Float[Array, " n"]
Latents: TypeAlias = Float[Array, "n C"]  # f = t - mean, or a gradient in it
RowMatrices: TypeAlias = Float[Array, "n C C"]
