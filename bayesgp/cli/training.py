"""The training file, and what the flags say about its model."""

import dataclasses
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgp import formulas, kernels
from bayesgp.cli import names
from bayesgp.cli.formulas import Written
from bayesgp.inference import defaults
from bayesgp.program import Model
from bayesgp.program.binding import learn_target
from bayesgp.tables.encoding import Target
from bayesgp.tables.encoding.cells import text
from bayesgp.tables.encoding.rows import ROLES
from bayesgp.tables.files import ReadOptions, find_column, read_like, read_table
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, refuse

Flags = dict[str, Any]
REPEATED = ("categorical", "levels", "limits", "level", *ROLES)  # flags that a fit of the report's model needs too


@dataclasses.dataclass
class Training:
    X: pd.DataFrame
    y: pd.Series
    options: dict[str, Any]
    notes: list[str]
    written: Written | None = None
    group: str | None = None

    @property
    def default(self) -> defaults.Default:
        return defaults.DEFAULTS[defaults.kind_of(self.y, self.options)]

    def model(self, program: Callable[..., Any], **options: Any) -> Model:
        """The program under the formula if there is one, and else with these options."""
        if self.written is not None:
            return self.written.model(program, **self.options)
        return Model(program, **options, **self.options)

    def _reader(self, program: Callable[..., Any]) -> Model:
        """A model that reads the table as every candidate will. A group's levels may be many, and new."""
        return self.model(program) if self.group is None else self.model(program, kernel=kernels.Group(self.group))

    def target(self, program: Callable[..., Any]) -> Target:
        """y as `program` reads it. This refuses a program that does not suit the target or the options."""
        model, inputs = formulas.settle(self._reader(program), self.X)
        return learn_target(model, inputs, inputs.encode(self.X), self.y)[1]

    def read_test(self, path: str, program: Callable[..., Any], flags: Flags) -> tuple[pd.DataFrame, pd.Series]:
        """The rows of another file, read as the training rows were, and their y."""
        _, inputs = formulas.settle(self._reader(program), self.X)
        if self.written is not None and self.written.response.function:
            test = read_like(path, inputs, Target("real", self.written.response.column), **reading(flags))
            return test, self.written.y(test)
        target = self.target(program)
        test = read_like(path, inputs, target, **reading(flags))
        return test, test[target.name]


def reading(flags: Flags) -> dict[str, Any]:
    """The options of `ReadOptions`."""
    return {field.name: flags[field.name] for field in dataclasses.fields(ReadOptions)}


def dropped(frame: pd.DataFrame, path: str) -> list[str]:
    """A note on the rows that had missing cells, if any did."""
    count = frame.attrs["dropped"]
    return [f"{count:,} of the rows of {Path(path).name} had missing cells and were left out."] if count else []


def _limit(word: str) -> float | None:
    try:
        return None if word.lower() == "none" else float(word)
    except ValueError:
        raise InputError(f"--limits takes two numbers, or none for either, and has {word!r}.") from None


def _plain_options(flags: Flags) -> dict[str, Any]:
    """Those that name no column."""
    options = {name: flags[name] for name in ("level", "noise", "zero") if flags[name] is not None}
    if flags["formula"] is None and options.keys() - {"level"}:
        raise InputError("--noise and --zero are formulas of a second output, so they need --formula too.")
    if flags["approx"] is not None:
        options["approx"] = names.approx(flags["approx"])
    if flags["limits"]:
        options["limits"] = tuple(map(_limit, flags["limits"]))
    if (flags["trials"] or "").isascii() and (flags["trials"] or "").isdigit():
        options["trials"] = int(flags["trials"])
    return options


def read_training(flags: Flags, most_rows: int | None = None) -> Training:
    """The table, with the options that its flags give."""
    options, written = _plain_options(flags), Written.of(flags)
    roles = {role: flags[role] for role in ROLES if flags[role] is not None and role not in options}
    settings: dict[str, Any] = reading(flags) | {"roles": roles, "most_rows": most_rows}
    groups = [flags["group"]] if flags["group"] else []
    if written is None:
        columns = {key: flags[key] for key in ("target", "drop", "categorical")}
        frame = read_table(flags["data"], **columns, groups=groups, **settings)
        X, y = frame.drop(columns=frame.attrs["target"]), frame[frame.attrs["target"]]
    else:
        frame = written.read(flags, settings, [*roles.values(), *groups, *filter(None, [flags["time"]])])
        X, y = frame, written.y(frame)
    options |= {role: find_column(name, X.columns) for role, name in roles.items()}
    if levels := flags["levels"]:
        if len(set(levels)) < len(levels):
            raise InputError(f"--levels names a label twice: {listed(levels)}.")
        y = y.astype(object).map(text)
        refuse(y, ~y.isin(levels), "has a label that --levels lacks")
        y = y.astype(pd.CategoricalDtype(levels, ordered=True))
    group = find_column(groups[0], X.columns) if groups else None
    return Training(X, y, options, dropped(frame, flags["data"]), written, group)


def fit_command(flags: Flags) -> str:
    """The start of a `bayesgp fit` line that reads the table as these flags do."""
    words = ["bayesgp", "fit", Path(flags["data"]).name]
    for name in (*REPEATED, *reading(flags)):
        if (value := flags[name]) not in (None, False, ()):
            values = value if isinstance(value, tuple) else () if value is True else (value,)
            words += [f"--{name.replace('_', '-')}", *map(str, values)]
    return shlex.join(words)
