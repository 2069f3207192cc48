"""Covariance functions. Combine them with `+` and `*`."""

from bayesgp.kernels.base import Constant, Kernel, White
from bayesgp.kernels.coefficients import Coefficients
from bayesgp.kernels.groups import Graph, Group
from bayesgp.kernels.inner import ConditionalExpectation, Features, Linear, Polynomial
from bayesgp.kernels.stationary import (
    RBF,
    Laplacian,
    Matern32,
    Matern52,
    Periodic,
    RationalQuadratic,
    Spherical,
    Spline,
)

__all__ = [
    "RBF",
    "Coefficients",
    "ConditionalExpectation",
    "Constant",
    "Features",
    "Graph",
    "Group",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern32",
    "Matern52",
    "Periodic",
    "Polynomial",
    "RationalQuadratic",
    "Spherical",
    "Spline",
    "White",
]
