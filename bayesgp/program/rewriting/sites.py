"""The sites that can be latent: GPs and normal vectors. Each is its mean plus a linear map of a deviation."""

import copy
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import Transform

from bayesgp.process import GaussianProcess
from bayesgp.program.handlers import Message, unwrap
from bayesgp.utilities.arrays import Array

FEW_COLUMNS = 8  # along an axis of a normal matrix, up to which each is a source of its own, as a group's slopes are


def process_of(site: Message) -> GaussianProcess | None:
    """The site's GP, if it is one or a plate of them."""
    inner = unwrap(site.get("fn"))
    return inner if isinstance(inner, GaussianProcess) else None


def is_normal_vector(site: Message) -> bool:
    """Whether a free site holds several numbers under a normal prior that no handler has scaled or masked."""
    is_normal = type(unwrap(site["fn"])) in (dist.Normal, dist.MultivariateNormal)
    return is_normal and site["scale"] is None and math.prod(site["fn"].shape()) > 1


def axis_of_columns(site: Message) -> int | None:
    """The axis along which a site is cut into sources."""
    shape, inner = site["fn"].shape(), unwrap(site["fn"])
    if isinstance(inner, GaussianProcess):
        return -1 if len(inner.event_shape) == 2 else None
    if len(shape) != 2 or min(shape) > FEW_COLUMNS:
        return None
    return 0 if shape[0] < shape[1] and not inner.event_shape else -1


def value_of(site: Message, deviation: Array) -> Array:
    """A GP's deviation is its value less its mean. A normal vector's is standard normal."""
    inner = unwrap(site["fn"])
    if isinstance(inner, GaussianProcess):
        return inner.mean + deviation
    if isinstance(inner, dist.Normal):
        return inner.loc + inner.scale * deviation
    return inner.loc + jnp.sum(inner.scale_tril * deviation[..., None, :], axis=-1)


def coloured(roots: list[Array], z: Array, has_columns: bool) -> Array:
    """A GP's deviation from standard normal numbers of its own shape, and the root of each kernel's matrix."""
    if not has_columns:
        return z @ roots[0].T
    return jnp.stack([z[..., c] @ roots[c % len(roots)].T for c in range(z.shape[-1])], axis=-1)


def with_arrays(node: Any, change: Callable[[Array], Array]) -> Any:
    """A copy in which each of JAX's arrays is changed. A user's distribution need not be a pytree of all it holds."""

    def is_object(each: Any) -> bool:
        return isinstance(each, dist.Distribution | Transform | Constraint)

    def changed(each: Any) -> Any:
        if not is_object(each):
            return change(each) if isinstance(each, jax.Array) else each
        if not vars(each):  # such as a constraint that is known by its identity
            return each
        made = copy.copy(each)
        if made is not each:
            vars(made).update({name: with_arrays(part, change) for name, part in vars(each).items() if name != "_inv"})
        return made

    return jax.tree.map(changed, node, is_leaf=is_object)


def arrays_in(node: Any) -> list[Array]:
    """Those that `with_arrays` changes, in its order."""
    found: list[Array] = []

    def keep(array: Array) -> Array:
        found.append(array)
        return array

    with_arrays(node, keep)
    return found
