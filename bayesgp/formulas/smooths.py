"""The kernels of `gp`, `periodic`, `s`, `ti` and `ar1`."""

import dataclasses
import functools
import operator
from collections import Counter
from typing import Any

import numpy as np
import numpyro.distributions as dist

from bayesgp.formulas.calls import PERIODS
from bayesgp.formulas.coding import Coder
from bayesgp.formulas.given import GivenPriors
from bayesgp.formulas.parts import Interaction, Predictor, Smooth, Variable
from bayesgp.formulas.steps import gauss_rule, step_of
from bayesgp.kernels import RBF, Kernel, Linear, Periodic
from bayesgp.kernels import names as kernel_names
from bayesgp.kernels.base import Leaf, is_hyper
from bayesgp.kernels.factors import Decay, Multiplier, SameLevel, Varying
from bayesgp.kernels.smooths import PROFILES, Autoregressive, Bends, Centred, Line
from bayesgp.kernels.stationary import ByColumn, Stationary
from bayesgp.priors import Hyper, counted, mean_of, spread_of
from bayesgp.tables.encoding.design import Factor
from bayesgp.utilities.messages import quoted

MAX_CURVES = 30  # of one by=, each of which has hyperparameters of its own


def summands(part: Smooth, name: str, coder: Coder, given: GivenPriors, predictor: Predictor) -> list[Kernel]:
    """The kernels that a GP term is the sum of. `name` begins the names of its hyperparameters."""

    def curve(name: str) -> list[Kernel]:
        return (
            _spline(part, name, coder, given, predictor) if part.function == "s" else _curve(part, name, coder, given)
        )

    if part.by is None:
        found = curve(name)
    elif coder.has_levels(part.by):
        levels = coder.indicators(part.by)
        if len(levels) > MAX_CURVES:
            raise part.by.place.error(
                f"by= would give each of {len(levels):,} levels hyperparameters of its own; the limit is "
                f"{MAX_CURVES}. Write ({part.name} | {part.by.column}), which shares them."
            )
        found = [
            kernel * Multiplier(columns=indicator)
            for level, indicator in levels.items()
            for kernel in curve(f"{name}[{level}]")
        ]
    else:
        column = coder.number(part.by)
        size = float(np.sqrt(mean_of(coder.values(column) ** 2))) or 1.0
        found = [Varying(kernel, Multiplier(columns=column), size) for kernel in curve(name)]
    if part.groups:
        return [kernel * SameLevel([group.column for group in part.groups]) for kernel in found]
    return found


def _columns(part: Smooth, coder: Coder) -> list[str]:
    if part.options.get("scale") == "sphere":
        return coder.on_sphere(*part.variables)
    columns = [coder.number(variable) for variable in part.variables]
    for variable, column in zip(part.variables, columns):
        if not np.ptp(coder.values(column)):
            raise variable.place.error(f"{quoted(column)} is constant, so no curve along it can be learnt.")
    return columns


def _spline(part: Smooth, name: str, coder: Coder, given: GivenPriors, predictor: Predictor) -> list[Kernel]:
    """Its line leaves out what the formula has as coefficients. In a group's own curve it is shrunk, as slopes are."""
    (column,), by = _columns(part, coder), () if part.by is None else (part.by,)
    held = {each.key for each in predictor.parts if isinstance(each, Interaction)} | (
        {()} if predictor.intercept else set()
    )

    def is_held(*variables: Variable) -> bool:
        return not part.groups and Interaction(variables, part.place).key in held

    bends = Bends(given.take(f"{name}_amplitude", part.options.get("amplitude")), columns=column, name=name)
    powers = tuple(power for power in (0, 1) if not is_held(*by, *part.variables[:power]))
    amplitude = given.take(f"{name}_line_amplitude") if part.groups else None
    line = Line(amplitude, columns=column, name=f"{name}_line", powers=powers, is_learnt=bool(part.groups))
    return [line, bends] if powers else [bends]


def _interaction(part: Smooth, name: str, columns: list[str], coder: Coder, given: GivenPriors) -> Kernel:
    (first, *others), *summands = kernel_names.parse(str(part.options.get("kernel", "rbf")))
    if others or summands or first.__name__ not in PROFILES:
        raise part.place.error("ti() takes one of the kernels 'rbf', 'matern52', 'matern32' and 'laplacian'.")
    plain: Any = _leaf(
        first, dataclasses.replace(part, options=part.options | {"scale": "ard"}), name, columns, coder, given
    )
    nodes, masses = np.stack([gauss_rule(coder.values(column)) for column in columns], axis=1)
    fields = {key: getattr(plain, key) for key in ("lengthscale", "amplitude", "ard", "columns", "name")}
    return Centred(**fields, family=first.__name__, nodes=nodes, masses=masses)


def _series(part: Smooth, name: str, column: str, coder: Coder, given: GivenPriors) -> Kernel:
    """Dates count in calendar months if no two fall in one. Other dates count on their clock, where days are equal."""
    (time,) = part.variables
    if coder.columns[time.column].kind == "date":
        days = np.unique(coder.values(column))
        months = Factor(column, "month").apply(days, coder.columns[column].clock)
        if np.diff(days).min() > 27 and np.diff(months).min() > 0:
            column = coder.of_dates(time, "month")
        elif np.diff(days).min() > 0.9:
            column = coder.clock(time)
    step, on_grid = step_of(np.asarray(counted(coder.values(column))))
    values = {key: given.take(f"{name}_{key}", part.options.get(key)) for key in ("amplitude", "rho")}
    return Autoregressive(step, **values, on_grid=on_grid, columns=column, name=name)


def _with_categories(part: Smooth, name: str, coder: Coder, given: GivenPriors) -> Kernel:
    """A GP on numbers and categories, in which any two levels of a category are equally alike. Qian, Wu & Wu (2008).

    Two levels are a number, 0 or 1. A category of more multiplies the kernel by exp(-1/ℓ²) where its levels differ.
    """
    (cls, *others), *summands = kernel_names.parse(str(part.options.get("kernel", "rbf")))
    is_plain = not others and not summands and (cls is Linear or cls.__name__ in PROFILES)
    if not is_plain or part.options.get("scale") in ("isotropic", "sphere"):
        _columns(part, coder)  # which refuses the category
    numbers = dataclasses.replace(part, variables=tuple(each for each in part.variables if not coder.is_category(each)))
    columns, categories = _columns(numbers, coder), {}
    for variable in filter(coder.is_category, part.variables):
        levels = list(coder.indicators(variable).values())
        if not 1 < len(levels) <= MAX_CURVES:
            raise variable.place.error(
                f"gp() takes a category of 2 to {MAX_CURVES} levels, and {quoted(variable.column)} has "
                f"{len(levels):,}. For many levels write (1 | {variable.column})."
            )
        if len(levels) == 2 or cls is Linear:
            columns += levels[len(levels) == 2 :]
        else:
            categories[f"{name}[{variable.name}]"] = levels
    factors = [_leaf(cls, part, name, columns, coder, given)] if columns else []
    usual = dist.LogNormal(0.5 * np.log(len(part.variables)), 1.0)  # under which a category counts as a number does
    for label, levels in categories.items():
        length = given.take(f"{label}_lengthscale")
        length = usual if length is None else length
        if factors:
            factors.append(Decay(length, columns=levels, name=label))
        else:
            amplitude = given.take(f"{label}_amplitude", part.options.get("amplitude"))
            factors.append(RBF(length, amplitude, columns=levels, name=label))
    return functools.reduce(operator.mul, factors)


def _curve(part: Smooth, name: str, coder: Coder, given: GivenPriors) -> list[Kernel]:
    if part.function == "gp" and any(map(coder.is_category, part.variables)):
        return [_with_categories(part, name, coder, given)]
    columns = _columns(part, coder)
    if part.function == "periodic":
        return [_season(part, name, columns[0], coder, given)]
    if part.function == "ti":
        return [_interaction(part, name, columns, coder, given)]
    if part.function == "ar1":
        return [_series(part, name, columns[0], coder, given)]

    products = kernel_names.parse(str(part.options.get("kernel", "rbf")))
    if sum(map(len, products)) == 1:
        return [_leaf(products[0][0], part, name, columns, coder, given)]
    if part.options.keys() & {"lengthscale", "amplitude"}:
        raise part.place.error("this kernel has several parts. Set their hyperparameters in priors=.")
    seen: Counter[str] = Counter()
    found = []
    for product in products:
        leaves = []
        for cls in product:
            kind = cls.__name__.lower()
            seen[kind] += 1
            label = f"{name}_{kind}" if seen[kind] == 1 else f"{name}_{kind}_{seen[kind]}"
            leaves.append(_leaf(cls, part, label, columns, coder, given))
        found.append(functools.reduce(operator.mul, leaves))
    return found


def _leaf(cls: type[Leaf], part: Smooth, name: str, columns: list[str], coder: Coder, given: GivenPriors) -> Kernel:
    fields = dataclasses.fields(cls)
    hypers = [field.name for field in fields if is_hyper(field) and field.name != "lengthscale"]
    values = {key: given.take(f"{name}_{key}", part.options.get(key)) for key in hypers}
    if any(field.name == "lengthscale" for field in fields):
        written = part.options.get("lengthscale")
        site = f"{name}_lengthscale"
        values["lengthscale"] = given.take(site, np.array(written) if isinstance(written, tuple) else written)
        is_distance = issubclass(cls, Stationary) and cls is not Periodic
        if len(columns) > 1 and is_distance:
            values["lengthscale"] = _across(part, site, values["lengthscale"], columns, coder, given)
        values["ard"] = part.options.get("scale") == "ard" and len(columns) > 1
    elif part.options.keys() & {"lengthscale", "scale"}:
        raise part.place.error(f"the kernel {cls.__name__} has no length-scale.")
    if cls is Periodic:
        columns = [coder.clock(variable) for variable in part.variables]
    return cls(**values, columns=columns, name=name)  # type: ignore[abstract]


def _across(part: Smooth, site: str, length: Hyper, columns: list[str], coder: Coder, given: GivenPriors) -> Hyper:
    """The length-scale of a kernel on several columns, as `scale` has it."""
    scale = part.options.get("scale", "shared")
    if scale == "ard":
        each = [given.take(f"{site}[{column}]") for column in columns]
        if any(prior is not None for prior in each):
            return ByColumn(tuple(columns), tuple(length if prior is None else prior for prior in each))
    if scale in ("isotropic", "sphere") and length is None:
        distance = np.sqrt(sum(spread_of(coder.values(column)) ** 2 for column in columns))
        if not distance > 0:
            raise part.place.error("all rows are at one place, so no surface can be learnt.")
        return dist.LogNormal(np.log(distance), 1.0)
    return length


def _season(part: Smooth, name: str, column: str, coder: Coder, given: GivenPriors) -> Kernel:
    period = part.options.get("period")
    if isinstance(period, str):
        if coder.columns[part.variables[0].column].kind != "date":
            raise part.place.error(
                f"period={period!r} needs dates, and {quoted(column)} holds numbers. Give the period in its units."
            )
        period = PERIODS[period]
    written = part.options | {"period": period}
    values = {key: given.take(f"{name}_{key}", written.get(key)) for key in ("lengthscale", "period", "amplitude")}
    is_monthly, (time,) = part.options.get("period") == "month", part.variables
    season = Periodic(**values, columns=coder.of_dates(time, "months") if is_monthly else coder.clock(time), name=name)
    decay = part.options.get("decay", False)
    if decay is False:
        return season
    length = given.take(f"{name}_decay_lengthscale", None if decay is True else decay)
    if length is None:  # a season drifts over the whole record, and not from one cycle to the next
        length = dist.LogNormal(np.log(np.ptp(counted(coder.values(column)))), 1.0)
    return season * Decay(length, columns=column, name=f"{name}_decay")
