"""JAX's elementary operations in NumPy, for `interpreter`. Each computes what the same name in `jax.lax` does."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn
from scipy import special

Operation = Callable[..., Any]


def unchanged(x: Any) -> Any:
    """The operation that does nothing, which the interpreter leaves out."""
    return x


# Python's operators are ten times as quick as NumPy's functions on the single numbers that most of a prior is made of.
ELEMENTWISE: dict[str, Operation] = {
    "add": operator.add,
    "add_any": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": operator.abs,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "max": np.maximum,
    "min": np.minimum,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "is_finite": np.isfinite,
    "square": lambda x: x * x,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "logistic": special.expit,
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "polygamma": lambda order, x: special.polygamma(np.asarray(order, int), x),
    "erf": special.erf,
    "erfc": special.erfc,
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
    "regularized_incomplete_beta": special.betainc,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "stop_gradient": unchanged,
    "copy": unchanged,
}
ON_FLOATS: dict[str, Operation] = {"div": operator.truediv, "rem": np.fmod, "pow": np.power}  # integers round otherwise
REDUCTIONS: dict[str, Any] = {
    "reduce_sum": np.add,
    "reduce_prod": np.multiply,
    "reduce_max": np.maximum,
    "reduce_min": np.minimum,
    "reduce_and": np.logical_and,
    "reduce_or": np.logical_or,
}


def _integer_power(x: Any, y: int) -> Any:
    """By products, which take a tenth of the time of NumPy's general power."""
    if y < 0:
        return 1 / _integer_power(x, -y)
    if y < 2:
        return x if y else np.ones_like(x)
    half = _integer_power(x, y // 2)
    return half * half * x if y % 2 else half * half


def _select(which: Any, if_false: Any, if_true: Any) -> Any:
    if which.ndim == 0:
        return if_true if which else if_false
    return np.where(which, if_true, if_false)


def _broadcast(given: tuple[int, ...], shape: tuple[int, ...], axes: tuple[int, ...], dtype: Any) -> Operation:
    sizes = dict(zip(axes, given))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    if aligned == shape:
        return unchanged if given == shape else operator.methodcaller("reshape", shape)

    def broadcast(x: Any) -> np.ndarray:
        result = np.empty(shape, dtype)
        result[...] = x.reshape(aligned)
        return result

    return broadcast


def _pad(shape: tuple[int, ...], dtype: Any, edges: Any) -> Operation | None:
    if any(low < 0 or high < 0 for low, high, _ in edges):
        return None
    inside = tuple(slice(low, size - high, gap + 1) for size, (low, high, gap) in zip(shape, edges))

    def pad(x: Any, value: Any) -> np.ndarray:
        result = np.full(shape, value, dtype)
        result[inside] = x
        return result

    return pad


def _product(ranks: list[int], dimensions: Any) -> Operation:
    """`dot_general`, as one product of stacked matrices."""
    (left_summed, right_summed), (left_batch, right_batch) = dimensions
    left_free = [axis for axis in range(ranks[0]) if axis not in (*left_summed, *left_batch)]
    right_free = [axis for axis in range(ranks[1]) if axis not in (*right_summed, *right_batch)]
    batch, middle = len(left_batch), len(left_batch) + len(left_free)

    def product(left: Any, right: Any) -> np.ndarray:
        left = left.transpose(*left_batch, *left_free, *left_summed)
        right = right.transpose(*right_batch, *right_summed, *right_free)
        rows, summed, columns = left.shape[batch:middle], left.shape[middle:], right.shape[batch + len(left_summed) :]
        sizes = [int(np.prod(each)) for each in (rows, summed, columns)]
        stack = left.shape[:batch]
        found = left.reshape(*stack, *sizes[:2]) @ right.reshape(*stack, *sizes[1:])
        return found.reshape((*stack, *rows, *columns))

    return product


def _gather(equation: JaxprEqn, shapes: list[tuple[int, ...]]) -> Operation | None:
    """The one form that indexing by an array along one axis gives, such as `X[:, columns]`."""
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    if len(numbers.start_index_map) != 1 or numbers.operand_batching_dims:
        return None
    (axis,), operand, count = numbers.start_index_map, shapes[0], len(shapes[1]) - 1
    is_take = (
        numbers.collapsed_slice_dims == (axis,)
        and tuple(sizes) == (*operand[:axis], 1, *operand[axis + 1 :])
        and numbers.offset_dims == (*range(axis), *range(axis + count, len(operand) + count - 1))
        and equation.params["mode"].name in ("CLIP", "PROMISE_IN_BOUNDS")
    )
    return (lambda x, places: np.take(x, places[..., 0], axis, mode="clip")) if is_take else None


def operation(equation: JaxprEqn) -> Operation | None:
    """What an equation of a trace does to NumPy's arrays, or None if that is left to XLA."""
    name, parameters = equation.primitive.name, equation.params
    given: list[Any] = [atom.aval for atom in equation.invars]
    results: list[Any] = [variable.aval for variable in equation.outvars]
    if not results or not all(isinstance(getattr(each, "dtype", None), np.dtype) for each in given + results):
        return None  # random keys have types of their own
    shapes, shape, dtype = [each.shape for each in given], results[0].shape, results[0].dtype
    if name in ELEMENTWISE:
        return ELEMENTWISE[name]
    if name in ON_FLOATS:
        return ON_FLOATS[name] if dtype.kind == "f" else None
    if name in REDUCTIONS:
        if 0 in shapes[0] and REDUCTIONS[name].identity is None:
            return None
        return (
            partial(REDUCTIONS[name].reduce, axis=parameters["axes"], dtype=dtype) if parameters["axes"] else unchanged
        )
    match name:
        case "convert_element_type" if given[0].dtype == dtype:
            return unchanged
        case "convert_element_type":
            return operator.methodcaller("astype", dtype)
        case "device_put":
            return lambda *values: values
        case "integer_pow":
            return partial(_integer_power, y=parameters["y"])
        case "select_n" if given[0].dtype == bool:
            return _select
        case "broadcast_in_dim":
            return _broadcast(shapes[0], shape, parameters["broadcast_dimensions"], dtype)
        case "reshape" | "squeeze" if parameters.get("dimensions") is None or name == "squeeze":
            return operator.methodcaller("reshape", shape) if shape else operator.itemgetter((0,) * len(shapes[0]))
        case "transpose":
            return operator.methodcaller("transpose", parameters["permutation"])
        case "slice":
            steps = parameters["strides"] or [1] * len(shape)
            return operator.itemgetter(
                tuple(map(slice, parameters["start_indices"], parameters["limit_indices"], steps))
            )
        case "pad":
            return _pad(shape, dtype, parameters["padding_config"])
        case "concatenate":
            return lambda *parts: np.concatenate(parts, parameters["dimension"])
        case "stack":
            return lambda *parts: np.stack(parts, parameters["axis"])
        case "unstack":
            return lambda x: np.moveaxis(x, parameters["axis"], 0)
        case "split":
            return lambda x: np.split(x, np.cumsum(parameters["sizes"])[:-1], parameters["axis"])
        case "rev":
            return partial(np.flip, axis=parameters["dimensions"])
        case "iota":
            return lambda: np.indices(shape, dtype)[parameters["dimension"]]
        case "cumsum":
            order = (slice(None),) * parameters["axis"] + (slice(None, None, -1 if parameters["reverse"] else 1),)
            return lambda x: np.cumsum(x[order], parameters["axis"], dtype)[order]
        case "dot_general" if all(each.dtype == dtype for each in given):
            return _product([len(each) for each in shapes], parameters["dimension_numbers"])
        case "gather":
            return _gather(equation, shapes)
    return None
