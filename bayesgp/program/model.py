"""A program together with its options."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx

from bayesgp.kernels.base import as_arrays
from bayesgp.kernels.networks import Edges
from bayesgp.likelihoods import weighted
from bayesgp.utilities.arrays import Array, Module
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names


class Formula(Module):
    """What `bayesgp.formula` was given. A fit turns it into the model's `kernel` and `mean`, and fills in `terms`."""

    text: str = eqx.field(static=True)
    second: tuple[str, str] | None = eqx.field(static=True)  # a second output's name and formula
    priors: dict[str, Any]
    graphs: tuple[tuple[str, Edges], ...] = eqx.field(static=True)  # each column's edges
    terms: tuple[tuple[str, ...], ...] = eqx.field(default=(), static=True)  # the term of each kernel's summands
    dropped: tuple[str, ...] = eqx.field(default=(), static=True)  # coefficients that other columns made redundant
    missing: str = eqx.field(default="error", static=True)  # or "drop", for the rows that have a gap

    def __str__(self) -> str:
        return self.text if self.second is None else f"{self.text}, {self.second[0]} {self.second[1]}"


class Model(Module):
    """A NumPyro program `(X, y=None, **options)` with some options set. It is itself such a program.

    Args:
        program: one of `bayesgp.models`, your own, or a `Model`, whose options are then kept or replaced.
        options: keyword arguments of the program. Any program takes `weights`, as `models.gaussian` does.

    Raises:
        InputError: `program` cannot be called, or has no option of that name.

    Example:
        >>> import bayesgp as bg
        >>> bg.Model(bg.models.student_t, kernel=bg.kernels.Matern32(), df=4.0)
        student_t(df=4.0, kernel=Matern32())
    """

    program: Callable[..., Any] = eqx.field(static=True)
    options: dict[str, Any]
    formula: Formula | None

    def __init__(self, program: Callable[..., Any], /, **options: Any) -> None:
        self.formula = program.formula if isinstance(program, Model) else None
        if self.formula is not None and options.keys() & {"kernel", "mean"}:
            raise InputError("A formula sets the model's kernel and mean. Write gp(x, kernel='matern32') in it.")
        if isinstance(program, Model):
            options = program.options | options
            program = program.program
        if not callable(program):
            raise InputError(f"A model is a NumPyro program such as models.gaussian, and this is {program!r}.")
        self.program, self.options = program, as_arrays(options)
        parameters = list(inspect.signature(program).parameters.values())
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            known = [*(parameter.name for parameter in parameters[2:]), "weights"]
            for name in options.keys() - set(known):
                raise InputError(f"{self.name} has no option {name!r}. {nearest_names(name, known)}")

    def __call__(self, X: Array, y: Array | None = None) -> Any:
        if self.formula is not None and not self.formula.terms:
            raise InputError("A formula becomes a program when it meets its table. Use bg.fit(model, table).")
        return (weighted(self.program) if self.adds_weights else self.program)(X, y, **self.options)

    @property
    def adds_weights(self) -> bool:
        """Whether it is given `weights`, and the program has no place for them itself."""
        if "weights" not in self.options:
            return False
        parameters = inspect.signature(self.program).parameters
        return "weights" not in parameters and all(each.kind is not each.VAR_KEYWORD for each in parameters.values())

    def with_formula(self, formula: Formula | None) -> "Model":
        """The same program and options, under another formula or none."""
        model = copy.copy(self)
        object.__setattr__(model, "formula", formula)
        return model

    @property
    def name(self) -> str:
        """The program's name."""
        return getattr(getattr(self.program, "func", self.program), "__name__", "program")

    def leaves_out(self, option: str) -> bool:
        """Whether the program has this option, with default None, and the model does not set it."""
        parameter = inspect.signature(self.program).parameters.get(option)
        return parameter is not None and self.options.get(option, parameter.default) is None

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            return f"{type(value).__name__}(...)" if hasattr(value, "log_prob") else getattr(value, "__name__", value)

        shown = {name: f"{name}={show(value)}" for name, value in self.options.items()}
        if self.formula is not None:
            shown = {"": str(self.formula)} | {name: shown[name] for name in shown if name not in ("kernel", "mean")}
        return f"{self.name}({', '.join(shown.values())})"
