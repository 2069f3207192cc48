"""Options, kernels and priors as JSON: the name of a constructor from a fixed list, and its arguments."""

import math
from typing import Any

import equinox as eqx
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from bayesgp import kernels
from bayesgp.kernels import coefficients, effects, factors, smooths, stationary
from bayesgp.kernels.base import Product, Sum
from bayesgp.kernels.networks import Edges
from bayesgp.program.model import Formula
from bayesgp.terms import Dense, Hilbert, Nystrom, Vecchia
from bayesgp.utilities.errors import InputError

# These lists are part of the file format. A class may change as it likes, as long as it takes these arguments.
_LEAF = "columns name amplitude "
_OURS: dict[Any, str] = {
    (kernels.Constant, kernels.White, kernels.Group): _LEAF,
    (coefficients.Offset, factors.Multiplier, factors.SameLevel): _LEAF,
    (kernels.RBF, kernels.Laplacian, kernels.Matern32, kernels.Matern52): _LEAF + "lengthscale ard",
    (kernels.Spherical, factors.Decay): _LEAF + "lengthscale ard",
    (kernels.RationalQuadratic,): _LEAF + "lengthscale ard alpha",
    (kernels.Periodic,): _LEAF + "lengthscale ard period",
    (kernels.Spline,): _LEAF + "lengthscale ard order",
    (kernels.Linear,): _LEAF + "lengthscale ard centre",
    (kernels.Polynomial,): _LEAF + "lengthscale ard centre degree offset",
    (kernels.ConditionalExpectation,): _LEAF + "mixture",
    (kernels.Coefficients,): _LEAF + "priors",
    (kernels.Graph,): _LEAF + "edges rho by_degree codes",
    (coefficients.Regression,): _LEAF + "priors labels mixing spreads through_origin centred level shift",
    (effects.Effects,): _LEAF + "labels intercept correlated priors mixing spreads moved",
    (smooths.Bends,): _LEAF,
    (smooths.Line,): _LEAF + "powers is_learnt",
    (smooths.Centred,): _LEAF + "lengthscale ard family nodes masses",
    (smooths.Autoregressive,): _LEAF + "lengthscale rho on_grid",
    (stationary.ByColumn,): "labels given",
    (Sum, Product): "left right",
    (factors.Varying,): "left right size",
    (Formula,): "text second priors graphs terms dropped missing",
    (Dense,): "",
    (Nystrom,): "rank select seed",
    (Hilbert,): "size boundary",
    (Vecchia,): "neighbours seed",
}
_DISTRIBUTIONS = {
    "Normal LogNormal Cauchy Laplace Logistic Gumbel SoftLaplace": "loc scale",
    "HalfNormal HalfCauchy": "scale",
    "Exponential": "rate",
    "Gamma InverseGamma": "concentration rate",
    "Chi2": "df",
    "StudentT": "df loc scale",
    "Weibull": "scale concentration",
    "Pareto": "scale alpha",
    "Uniform LogUniform": "low high",
    "Beta Kumaraswamy": "concentration1 concentration0",
    "Dirichlet": "concentration",
    "MultivariateNormal": "loc scale_tril",
    "CategoricalProbs": "probs",
    "CategoricalLogits": "logits",
    "MixtureSameFamily": "mixing_distribution component_distribution",
    "LeftTruncatedDistribution": "base_dist low",
    "RightTruncatedDistribution": "base_dist high",
    "TwoSidedTruncatedDistribution": "base_dist low high",
    "FoldedDistribution": "base_dist",
    "ExpandedDistribution": "base_dist batch_shape",
    "Independent": "base_dist reinterpreted_batch_ndims",
    "TransformedDistribution": "base_distribution transforms",
    "ImproperUniform": "support batch_shape event_shape",
}
_TRANSFORMS = {
    "AffineTransform": "loc scale domain",
    "ExpTransform": "domain",
    "PowerTransform": "exponent",
    "ComposeTransform": "parts",
    "SigmoidTransform SoftplusTransform OrderedTransform": "",
}
_CONSTRAINTS = {
    "real": "",
    "positive": "",
    "nonnegative": "",
    "unit_interval": "",
    "ordered_vector": "",
    "independent": "base_constraint reinterpreted_batch_ndims",
    "greater_than": "lower_bound",
    "interval": "lower_bound upper_bound",
}
_ATTRIBUTES = {"base_distribution": "base_dist"}  # where an object keeps an argument under another name


def _constructors() -> dict[str, tuple[type, list[str]]]:
    table = {cls.__name__: (cls, arguments.split()) for classes, arguments in _OURS.items() for cls in classes}
    for module, listing in [(dist, _DISTRIBUTIONS), (transforms, _TRANSFORMS), (constraints, _CONSTRAINTS)]:
        for names, arguments in listing.items():
            for name in names.split():
                found = getattr(module, name)
                table[f"numpyro.{name}"] = (found if isinstance(found, type) else type(found), arguments.split())
    return table


CONSTRUCTORS = _constructors()  # all that a file can call
_NAMES = {cls: name for name, (cls, _) in CONSTRUCTORS.items()}


class IsCode(Exception):
    """A value that has no recipe: a function, or an object of the user's own class."""


def describe(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as plain JSON. Its arrays are added to `arrays`, and referred to by name."""
    if eqx.is_array(value) and np.ndim(value):
        if value.dtype.kind not in "biuf":
            raise IsCode(f"an array of {value.dtype}")
        name = f"array_{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array": name}
    if eqx.is_array(value) or isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is list:
        return [describe(item, arrays) for item in value]
    if type(value) in (tuple, Edges):
        return {"tuple": describe(list(value), arrays)}
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {"dict": {key: describe(item, arrays) for key, item in value.items()}}
    if type(value) not in _NAMES:
        raise IsCode(getattr(value, "__name__", type(value).__name__))
    name = _NAMES[type(value)]
    arguments = {key: getattr(value, _ATTRIBUTES.get(key, key)) for key in CONSTRUCTORS[name][1]}
    return {"type": name, "arguments": {key: describe(item, arrays) for key, item in arguments.items()}}


def rebuild(recipe: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `describe`."""
    match recipe:
        case list():
            return [rebuild(item, arrays) for item in recipe]
        case {"array": name}:
            return arrays[name]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(rebuild(items, arrays))
        case {"dict": items}:
            return {key: rebuild(item, arrays) for key, item in items.items()}
        case {"type": name, "arguments": arguments} if name in CONSTRUCTORS:
            cls, allowed = CONSTRUCTORS[name]
            if unknown := sorted(arguments.keys() - set(allowed)):
                raise InputError(f"It gives {name} the unknown argument {unknown[0]!r}. Upgrade bayesgp.")
            return cls(**{key: rebuild(item, arrays) for key, item in arguments.items()})
        case dict():
            raise InputError(f"It names {recipe.get('type')!r}, which a saved fit cannot hold. Upgrade bayesgp.")
    return recipe
