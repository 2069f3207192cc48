"""`formula`, and what becomes of its model when it meets a table."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from bayesgp import models
from bayesgp.formulas import expansion, grouping
from bayesgp.formulas.building import Builder
from bayesgp.formulas.coding import Coder, cells_of
from bayesgp.formulas.given import GivenPriors
from bayesgp.formulas.missing import CHOICES, rows_left_out
from bayesgp.formulas.parts import Autoregression, Predictor, Smooth, Variable, groups_in, numbers_in
from bayesgp.kernels.base import Kernel, as_arrays
from bayesgp.kernels.groups import edge_labels
from bayesgp.priors.statistics import RowWeights, counting
from bayesgp.program.model import Formula, Model
from bayesgp.program.row_data import asked_for
from bayesgp.tables.encoding import Inputs, check_lengths
from bayesgp.tables.encoding.cells import as_frame, numbers
from bayesgp.tables.encoding.design import Factor
from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.tables.encoding.inputs import LeftOut
from bayesgp.tables.encoding.targets import as_column
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import quoted

COLUMN_OPTIONS = (
    "exposure",
    "trials_column",
    "error",
    "event",
    "censored",
    "upper",
    "entry",
    "weights",
)  # or positions
_NEVER_COLUMNS = ("kernel", "mean", "approx", "classes", "link")
_BUILT_IN_DATA = (*COLUMN_OPTIONS, "trials", "limits", "level")  # options of the built-in programs that take no prior


def formula(
    text: str,
    program: Callable[..., Any] = models.gaussian,
    *,
    priors: Mapping[str, Any] | None = None,
    graphs: Mapping[str, Any] | None = None,
    missing: str = "error",
    **options: Any,
) -> Model:
    """A model whose t is a sum of named terms, in the notation of lme4 and brms.

    `"y ~ x + gp(day) + (1 | chick)"` is t = β₀ + β₁ x + f(day) + u[chick]. All terms are parts of the one GP's
    kernel, so every method serves them. The text is data, and is never run as Python. docs/formulas.md lists the
    forms. Wilkinson & Rogers (1973); Bates, Mächler, Bolker & Walker (2015).

    Args:
        text: the formula. Its left side is a column, or `log` or `sqrt` of one.
        program: a noise model, or your own program if it has the options `kernel` and `mean`.
        priors: by the row names of `Fit.summary` and `Fit.coefficients`, a NumPyro distribution or a fixed number.
        graphs: for each column under `car()`, the pairs of its levels that are neighbours.
        missing: "drop" leaves out the rows with a gap in a column that the model uses, and "error" refuses them.
            Rows without y are left out either way. The printed fit counts both.
        options: the program's own, such as `df=4.0`; and a second output's formula, such as `noise="~ gp(x)"`.

    Returns:
        A `Model` for `fit(model, table)`.

    Raises:
        InputError: for a mistake in the text, with its place. Columns and the keys of `priors` are checked at the fit.

    Example:
        >>> import bayesgp as bg
        >>> bg.formula("Reaction ~ Days + (1 + Days | Subject)", bg.models.student_t, df=4.0)
        student_t(Reaction ~ Days + (1 + Days | Subject), df=4.0)
    """
    if not isinstance(text, str):
        raise InputError(f"A formula is text such as 'y ~ x + gp(z)', and this is a {type(text).__name__}.")
    base = Model(program)
    second = _second_formula(base, options)
    model = Model(base, **{name: value for name, value in options.items() if second is None or name != second[0]})
    _check_program(model)
    for name, mapping in (("priors", priors), ("graphs", graphs)):
        if mapping is not None and not (isinstance(mapping, Mapping) and all(isinstance(key, str) for key in mapping)):
            raise InputError(f"{name} must be a dict whose keys are names.")
    if not isinstance(missing, str) or missing not in CHOICES:
        raise InputError(f"missing must be 'error' or 'drop', and is {missing!r}.")
    checked = {name: _prior(name, prior) for name, prior in (priors or {}).items()}
    edges = tuple((column, edge_labels(pairs)) for column, pairs in (graphs or {}).items())
    written = Formula(text, second, as_arrays(checked), edges, missing=missing)
    _check_graphs(written)
    _check_ends(model, _read(written)[0])
    return model.with_formula(written)


def _second_formula(model: Model, options: Mapping[str, Any]) -> tuple[str, str] | None:
    output = getattr(model.program, "second_output", None)
    for name, value in options.items():
        if name != output and isinstance(value, str) and value.lstrip().startswith("~"):
            advice = f"Its second output is {output}." if output else "models.heteroscedastic takes noise='~ gp(x)'."
            raise InputError(f"{model.name} takes no formula for {quoted(name)}. {advice}")
    if output is None or output not in options:
        return None
    if not isinstance(options[output], str):
        if getattr(model.program, "second_is_optional", False) and not isinstance(options[output], Kernel):
            return None
        raise InputError(f"{output} of {model.name} is a formula, such as '~ gp(x)' or '~ 1'.")
    return output, options[output]


def _check_ends(model: Model, left: Variable) -> None:
    """The other end of an interval would be compared with a y that has been transformed."""
    for name in ("upper", "entry"):
        if left.function and model.options.get(name) is not None:
            raise left.place.error(
                f"{name}= is on the scale of {quoted(left.column)}, and the model would be on that of {left.name}. Use "
                "models.lognormal, or transform both columns in the table."
            )


def _check_program(model: Model) -> None:
    parameters = inspect.signature(model.program).parameters
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if not open_ended and not {"kernel", "mean"} <= parameters.keys():
        raise InputError(f"A formula needs a program with the options kernel and mean, and {model.name} lacks them.")
    if model.formula is not None or any(model.options.get(name) is not None for name in ("kernel", "mean")):
        raise InputError("A formula sets the model's kernel and mean. Write gp(x, kernel='matern32') in it.")


def _prior(name: str, prior: Any) -> Any:
    if isinstance(prior, dist.Distribution):
        return prior
    try:
        value = np.array(np.nan if isinstance(prior, str | bool) else prior, dtype=float)
    except (TypeError, ValueError):
        value = np.array(np.nan)
    if not np.isfinite(value).all():
        raise InputError(f"The prior of {quoted(name)} must be a number or a NumPyro distribution, not {prior!r}.")
    return value


def _read(written: Formula) -> tuple[Variable, list[Predictor]]:
    """The response, and the predictor of each output that has a formula."""
    left, first = expansion.read(written.text)
    predictors = [first] if written.second is None else [first, expansion.read_one_sided(written.second[1])]
    for variable in _variables(predictors):
        if variable.column == left.column:
            raise variable.place.error(f"{quoted(left.column)} is the response, so it cannot also predict it.")
    return left, predictors


def _variables(predictors: list[Predictor]) -> list[Variable]:
    parts = [part for predictor in predictors for part in predictor.parts]
    return [variable for part in parts for variable in (*numbers_in(part), *groups_in(part))]


def columns_in(text: str) -> list[str]:
    """The columns that the right side of a formula names."""
    return [variable.column for variable in _variables([expansion.read(text)[1]])]


def _check_graphs(written: Formula) -> None:
    parts = [part for predictor in _read(written)[1] for part in predictor.parts]
    linked = {part.variable.column: part for part in parts if isinstance(part, Autoregression)}
    graphs = dict(written.graphs)
    for column, part in linked.items():
        if column not in graphs:
            raise part.place.error(f"car() needs the neighbours. Give graphs={{{quoted(column)}: edges}}.")
    for column in graphs:
        if column not in linked:
            raise InputError(f"graphs names {quoted(column)}, and the formula has no car({column}).")


def _as_table(table: Any) -> pd.DataFrame:
    table = to_pandas(table, "The table")
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"A formula reads columns by name, so it needs a data frame, not a {type(table).__name__}.")
    as_frame(table, "The table")  # which refuses an empty one
    return table.set_axis([str(name) for name in table.columns], axis=1)


def response(model: Callable[..., Any], table: Any, y: Any = None) -> Any:
    """y from the table, as the left of the model's formula has it. A model without a formula keeps its `y`."""
    written = Model(model).formula
    if written is None:
        return y
    if y is not None:
        raise InputError("A formula takes y from its table. Use bg.fit(model, table) or bg.fit(model, table, method).")
    left, _ = _read(written)
    cells = cells_of(_as_table(table), left)
    if not left.function:
        return cells
    transform = Factor(left.column, left.function)
    values = np.full(len(cells), np.nan)  # a row without y is left out later
    values[cells.notna().to_numpy()] = numbers(cells.dropna())
    transform.check(cells, values)
    return pd.Series(transform.apply(values), cells.index, name=left.name)


def checked_response(model: Callable[..., Any], table: Any, y: Any, optional: bool = False) -> Any:
    """For callers that take y beside a formula: that y if it is named as the left side is, or else the table's.

    With `optional`, a table without the response gives None.
    """
    written = Model(model).formula
    if written is None:
        return y
    left, _ = _read(written)
    if y is None:
        return None if optional and left.column not in _as_table(table) else response(model, table)
    if left.function and getattr(y, "name", None) != left.name:
        raise InputError(f"The formula models {left.name}, so y must be those values, in a Series of that name.")
    return y


def _option_columns(model: Model, table: pd.DataFrame, asked: Mapping[str, str]) -> dict[str, str]:
    """The options that name a column of the table, with its name. A position would not survive the formula's coding."""
    found = {}
    for option, value in model.options.items():
        if option in COLUMN_OPTIONS and isinstance(value, int) and -table.shape[1] <= value < table.shape[1]:
            if option == "exposure" or table.columns[value] in asked:
                found[option] = table.columns[value]
        elif isinstance(value, str) and value in table.columns and option not in _NEVER_COLUMNS:
            found[option] = value
    return found


def _default_second(first: Predictor, coder: Coder) -> Predictor:
    """An intercept, and a GP of the numbers that the first output depends on."""
    used = {each.column: each for part in first.parts for each in numbers_in(part)}
    variables = tuple(each for each in used.values() if not coder.is_category(each))
    name = f"gp({', '.join(each.name for each in variables)})"
    parts = (Smooth("gp", variables, {}, None, name, name, first.place),) if variables else ()
    return Predictor(True, parts, first.place)


def _asked(model: Model, frame: pd.DataFrame) -> dict[str, str]:
    """The columns that the program reads beside its GP, each with its role or ""."""
    bare = {name: value for name, value in model.options.items() if name not in ("kernel", "mean")}
    return asked_for(Model(model.program, **bare), list(frame.columns), len(frame))


def complete_rows(model: Model, table: Any, y: Any) -> tuple[Any, Any, LeftOut]:
    """The table and y without the rows that the model's formula leaves out for their gaps, and which those are."""
    if model.formula is None:
        return table, y, LeftOut()
    frame, cells = _as_table(table), None if y is None else as_column(y)
    if not frame.isna().any(axis=None) and (cells is None or not cells.hasnans):
        return table, y, LeftOut()
    if cells is not None:
        check_lengths(frame, cells)
    asked = _asked(model, frame)
    used = {cells_of(frame, variable).name: "" for variable in _variables(_read(model.formula)[1])}
    used |= dict.fromkeys(_option_columns(model, frame, asked).values(), "") | asked
    left_out = rows_left_out(frame, cells, used, model.formula.missing)
    kept = left_out.kept(len(frame) - sum(map(len, left_out)))
    return frame.iloc[kept], None if cells is None else cells.iloc[kept].infer_objects(), left_out


def settle_again(model: Model, inputs: Inputs, X: np.ndarray) -> Model:
    """A formula's model on the encoded training rows of a saved fit."""
    table = pd.DataFrame(index=range(len(X)))
    for j, column in enumerate(inputs.columns):
        if column.kind == "category":
            table[column.name] = pd.Categorical.from_codes(X[:, j].astype(int), column.levels)
        elif column.kind == "date":
            table[column.name] = column.clock.cells(X[:, j])
        else:
            table[column.name] = X[:, j] == 1 if column.logical else X[:, j]
    return settle(model, table if inputs.columns else table.assign(row=0))[0]


def settle(model: Model, table: Any) -> tuple[Model, Inputs]:
    """The model with the kernel and mean that its formula stands for on this table, and the table's encoding."""
    written = model.formula
    if written is None:
        return grouping.learn_inputs(model, table)
    frame = _as_table(table)
    left, predictors = _read(written)
    asked = _asked(model, frame)
    if asked.get(left.column):
        raise InputError(f"{quoted(left.column)} is the response, so it cannot also be {asked[left.column]}=.")
    columns = _option_columns(model, frame, asked)
    graphs = dict(written.graphs)
    coder = Coder(frame, predictors, dict.fromkeys(columns.values(), "") | asked, graphs)
    given = GivenPriors(written.priors)
    parameters = list(inspect.signature(model.program).parameters)[2:]

    pinned = getattr(model.program, "cuts_carry_level", "cuts" in parameters)
    output = getattr(model.program, "second_output", None)
    if written.second is None and getattr(model.program, "second_is_optional", False):
        output = None
    with counting(None if coder.weights is None else RowWeights(coder.weights)):
        built = [Builder(coder, given, graphs, pinned=pinned).build(predictors[0])]
        if output:
            second = predictors[1] if written.second else _default_second(predictors[0], coder)
            built.append(Builder(coder, given, graphs, f"{output}: ").build(second))

    kernels = [each.kernel for each in built]
    options = model.options | columns
    options |= {"kernel": kernels, "mean": [0.0, 0.0]} if output else {"kernel": kernels[0], "mean": 0.0}

    data = _BUILT_IN_DATA if getattr(models, model.name, None) is model.program else ("exposure",)
    for name in parameters:
        if name not in (*_NEVER_COLUMNS, *data, *columns, output):
            settled_before = bool(written.terms) and name in written.priors
            value = given.take(name, None if settled_before else model.options.get(name))
            if value is not None:
                options[name] = value
    given.check_all_taken()
    dropped = tuple(name for each in built for name in each.dropped)
    written = dataclasses.replace(written, terms=tuple(each.terms for each in built), dropped=dropped)
    return Model(model.program, **options).with_formula(written), coder.design()
