"""What each command does. All that can be checked quickly is checked before the fit."""

import dataclasses
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp import formulas, inference
from bayesgp.cli import names
from bayesgp.cli.formulas import Written
from bayesgp.cli.terminal import complain, say, show_warnings
from bayesgp.defaults import DEFAULTS
from bayesgp.encoding import Target, guess_kind, split
from bayesgp.encoding.cells import text
from bayesgp.errors import InputError
from bayesgp.messages import listed, quoted, refuse
from bayesgp.posterior import Prediction
from bayesgp.posterior.loading import load
from bayesgp.posterior.reading import leaving_out
from bayesgp.posterior.terms import Terms
from bayesgp.program import Model
from bayesgp.program.binding import learn_target
from bayesgp.tables import ReadOptions, atomic, check_writable, find_column, read_like, read_table, write_csv

Flags = dict[str, Any]
HOLDOUT, INTERVAL = 0.25, 0.9


@dataclasses.dataclass
class Training:
    """The training file, and what the flags say about its model."""

    X: pd.DataFrame
    y: pd.Series
    options: dict[str, Any]
    notes: list[str]
    written: Written | None = None

    @property
    def kind(self) -> str:
        if "exposure" in self.options:
            return "count"
        return "ordinal" if getattr(self.y.dtype, "ordered", False) else guess_kind(self.y)

    def model(self, program: Callable[..., Any], **options: Any) -> Model:
        """The program under the formula if there is one, and else with these options."""
        if self.written is not None:
            return self.written.model(program, **self.options)
        return Model(program, **options, **self.options)

    def target(self, program: Callable[..., Any]) -> Target:
        """y as `program` reads it. This refuses a program that does not suit the target or the options."""
        model, inputs = formulas.settle(self.model(program), self.X)
        return learn_target(model, inputs, inputs.encode(self.X), self.y)[1]

    def read_test(self, path: str, program: Callable[..., Any], flags: Flags) -> tuple[pd.DataFrame, pd.Series]:
        """The rows of another file, read as the training rows were, and their y."""
        _, inputs = formulas.settle(self.model(program), self.X)
        if self.written is not None and self.written.response.function:
            test = read_like(path, inputs, Target("real", self.written.response.column), **_reading(flags))
            return test, self.written.y(test)
        target = self.target(program)
        test = read_like(path, inputs, target, **_reading(flags))
        return test, test[target.name]


def _guess(data: Training) -> tuple[Callable[..., Any], str]:
    """The default model, and the reason for it."""
    default = DEFAULTS[data.kind]
    return default.models[0], default.description


def _reading(flags: Flags) -> dict[str, Any]:
    return {field.name: flags[field.name] for field in dataclasses.fields(ReadOptions)}


def _dropped(frame: pd.DataFrame, path: str) -> list[str]:
    count = frame.attrs["dropped"]
    return [f"{count:,} of the rows of {Path(path).name} had missing cells and were left out."] if count else []


def _read_training(flags: Flags) -> Training:
    options: dict[str, Any] = {} if flags["approx"] is None else {"approx": names.approx(flags["approx"])}
    written = Written.of(flags)
    if written is None:
        columns = {key: flags[key] for key in ("target", "drop", "categorical")}
        frame = read_table(flags["data"], **columns, **_reading(flags))
        X, y = frame.drop(columns=frame.attrs["target"]), frame[frame.attrs["target"]]
    else:
        frame = written.read(flags, _reading(flags))
        X, y = frame, written.y(frame)
    if flags["exposure"] is not None:
        options["exposure"] = find_column(flags["exposure"], X.columns)
    if levels := flags["levels"]:
        if len(set(levels)) < len(levels):
            raise InputError(f"--levels names a label twice: {listed(levels)}.")
        y = y.astype(object).map(text)
        refuse(y, ~y.isin(levels), "has a label that --levels lacks")
        y = y.astype(pd.CategoricalDtype(levels, ordered=True))
    return Training(X, y, options, _dropped(frame, flags["data"]), written)


def _check_outputs(outputs: Sequence[str | None], inputs: Sequence[str | None]) -> None:
    """Refuse an output that cannot be written, or that would replace an input or another output."""
    taken = [(path, "an input") for path in inputs if path is not None]
    for path in (path for path in outputs if path is not None):
        check_writable(path)
        for other, role in taken:
            linked = os.path.exists(path) and os.path.exists(other) and os.path.samefile(path, other)
            if linked or os.path.realpath(path) == os.path.realpath(other):
                raise InputError(f"Cannot write {path}: it is also {role}. Name another file.")
        taken.append((path, "another output"))


def report(flags: Flags) -> None:
    """`bayesgp report`."""
    _check_outputs([flags["out"], flags["json"]], [flags["data"], flags["test"], flags["graph"]])
    if flags["test"] is not None and flags["holdout"] is not None:
        raise InputError("Give --test or --holdout, not both.")
    programs = list(dict.fromkeys(map(names.model, flags["model"])))
    kernels = dict(names.kernel(each, flags["ard"]) for each in flags["kernel"] or ["rbf"] * flags["ard"])
    sampler, data = names.method("nuts", flags), _read_training(flags)
    guess, reason = (programs[0], "") if programs else _guess(data)
    target, *_ = [data.target(program) for program in programs or [guess]]
    loss = names.costs(flags["threshold"], target)

    X, y, notes = data.X, data.y, data.notes
    if flags["test"] is None:
        may_be_new = [] if data.written is None else list(data.written.groups)
        train, held = split(y, flags["holdout"] or HOLDOUT, flags["seed"], X.drop(columns=may_be_new))
        X, y, X_test, y_test = X.iloc[train], y.iloc[train], X.iloc[held], y.iloc[held]
        notes.append(f"{len(held):,} of {len(data.y):,} rows are held out, stratified, with seed {flags['seed']}.")
    else:
        X_test, y_test = data.read_test(flags["test"], guess, flags)
        notes += [*_dropped(X_test, flags["test"]), f"The held-out rows are those of {Path(flags['test']).name}."]
    if reason and data.kind != guess_kind(y):  # the flags, or the whole file, say more than the training rows do
        programs = [guess]
    if data.written is not None:
        programs = [data.model(program) for program in programs or DEFAULTS[data.kind].models]
    if reason:
        say(f"{quoted(y.name)} {reason}, so the first model is {guess.__name__}. --model names others.")
    show_warnings()

    from bayesgp.reporting import analyse

    chosen: Flags = {"models": programs or None, "kernels": kernels or None, "options": data.options, "loss": loss}
    title = f"{y.name} in {Path(flags['data']).name}"
    found = analyse(X, y, X_test, y_test, **chosen, sampler=sampler, seed=flags["seed"], title=title, notes=notes)
    found.save(flags["out"])
    if flags["json"] is not None:
        with atomic(flags["json"]) as temporary:
            temporary.write_text(json.dumps(found.to_dict(), indent=2, allow_nan=False) + "\n")
    say(found.text(warnings=False))  # those go to stderr
    say(f"Wrote {' and '.join(filter(None, [flags['out'], flags['json']]))}.")


def fit(flags: Flags) -> None:
    """`bayesgp fit`."""
    _check_outputs([flags["out"]], [flags["data"], flags["graph"]])
    program = None if flags["model"] is None else names.model(flags["model"])
    method, (_, kernel) = names.method(flags["method"], flags), names.kernel(flags["kernel"], flags["ard"])
    data, reason = _read_training(flags), ""
    if program is None:
        program, reason = _guess(data)
    prepared = inference.prepare(data.model(program, kernel=kernel), data.X, data.y, method.factorises)
    if reason:
        say(f"{quoted(data.y.name)} {reason}, so the model is {program.__name__}. --model names another.")
    show_warnings()

    result = inference.run(method, *prepared, flags["seed"])
    result.save(flags["out"])
    say(repr(result).removesuffix("".join(f"\n{doubt}" for doubt in result.diagnostics.doubts)))
    say(f"Wrote {flags['out']}.")
    inference.warn(result.diagnostics.doubts)


def predict(flags: Flags) -> None:
    """`bayesgp predict`."""
    _check_outputs([flags["out"]], [flags["fit"], flags["data"]])
    if Path(flags["out"]).suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv", ".json"):
        raise InputError(f"Cannot write {flags['out']}: predictions are written as CSV. Name a .csv file.")
    result = load(flags["fit"])
    loss = names.costs(flags["threshold"], result.state.target)
    if flags["interval"] is not None and result.state.target.labels:
        raise InputError("--interval is for a target of numbers, and this fit is of classes.")
    inputs = result.state.inputs
    without = [find_column(name, [column.name for column in inputs.columns]) for name in flags["without"]]
    kept, unused = leaving_out(result.state, Terms(result.state.mixture), without)
    needed = tuple(column for column in inputs.columns if column.name not in unused)
    X = read_like(flags["data"], dataclasses.replace(inputs, columns=needed), **_reading(flags))
    prediction = result.predict(X if needed else X.assign(row=0), without=without)
    columns = _columns(prediction, flags["interval"] or INTERVAL, loss)
    if flags["terms"]:
        columns |= _term_columns(prediction, [term.name for term in kept])
    write_csv(pd.DataFrame({"row": X.index, **columns}), flags["out"])
    say(f"Wrote {len(X):,} predictions of {quoted(result.state.target.name)} to {flags['out']}.")
    for doubt in result.diagnostics.doubts:
        complain("warning", f"When it was fitted: {doubt}")


def _term_columns(prediction: Prediction, terms: Sequence[str]) -> dict[str, np.ndarray]:
    """The mean and sd of each term, for each class if the classes share it."""
    columns: dict[str, np.ndarray] = {}
    for name in terms:
        term = prediction.term(name)
        labels = [name]
        if term.mean.ndim > 1 and prediction.classes is not None:
            labels = [f"{label}: {name}" for label in prediction.classes]
        for label, mean, sd in zip(labels, np.atleast_2d(term.mean.T), np.atleast_2d(term.sd.T)):
            columns |= {f"{label}_mean": mean, f"{label}_sd": sd}
    return columns


def _columns(prediction: Prediction, interval: float, loss: np.ndarray | None) -> dict[str, np.ndarray]:
    if prediction.classes is not None and prediction.probs is not None:
        chances = {f"p_{label}": column for label, column in zip(prediction.classes, prediction.probs.T)}
        return {"prediction": prediction.decide(loss), **chances}
    ends = prediction.quantile([(1 - interval) / 2, 0.5, (1 + interval) / 2])
    return {"mean": prediction.mean, "sd": prediction.sd, **dict(zip(("lower", "median", "upper"), ends))}
