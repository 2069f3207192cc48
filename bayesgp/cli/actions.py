"""What each command does. All that can be checked quickly is checked before the fit."""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp import inference, kernels
from bayesgp.cli import names
from bayesgp.cli.terminal import complain, say, show_warnings
from bayesgp.cli.training import Training, dropped, fit_command, read_training, reading
from bayesgp.fits.loading import load
from bayesgp.fits.rows import leaving_out
from bayesgp.inference.defaults import kind_of
from bayesgp.prediction.prediction import Prediction
from bayesgp.prediction.terms import Terms
from bayesgp.reporting.analysis import MOST_ROWS
from bayesgp.tables.encoding import split
from bayesgp.tables.files import atomic, check_writable, find_column, read_like, write_csv
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import quoted
from bayesgp.utilities.progress import step

Flags = dict[str, Any]
INTERVAL = 0.9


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


def _held_out(data: Training, flags: Flags, group: str | None, time: str | None) -> tuple[np.ndarray, np.ndarray, str]:
    """The positions of the training rows and of a held-out share, and how that was chosen."""
    share, seed = flags["holdout"], flags["seed"]
    if group is None and time is None:
        may_be_new = [] if data.written is None else list(data.written.groups)
        return *split(data.y, share, seed, data.X.drop(columns=may_be_new)), f"stratified, with seed {seed}"
    codes, levels = pd.factorize(data.X[group or time], sort=True)
    if group is not None:
        codes = np.random.default_rng(seed).permutation(len(levels))[codes]
    is_held = codes >= np.clip(round((1 - share) * len(levels)), 1, len(levels) - 1)
    how = f"as whole groups of {group}, with seed {seed}" if group else f"as the latest in {time}"
    return np.flatnonzero(~is_held), np.flatnonzero(is_held), how


def report(flags: Flags) -> None:
    """`bayesgp report`."""
    _check_outputs([flags["out"], flags["json"]], [flags["data"], flags["test"], flags["graph"]])
    if flags["test"] is not None and flags["holdout"] is not None:
        raise InputError("Give --test or --holdout, not both.")
    programs = list(dict.fromkeys(map(names.model, flags["model"])))
    named = dict(names.kernel(each, flags["ard"]) for each in flags["kernel"] or ["rbf"] * flags["ard"])
    is_sized = any(flags[key] is not None for key in ("chains", "warmup", "draws"))
    sampler, data = names.method("nuts", flags) if is_sized else None, read_training(flags, MOST_ROWS)
    guess = programs[0] if programs else data.default.models[0]
    target, *_ = [data.target(program) for program in programs or [guess]]
    loss = names.costs(flags["threshold"], target)
    group, time = (flags[key] and find_column(flags[key], data.X.columns) for key in ("group", "time"))

    X, y, X_test, y_test, notes = data.X, data.y, None, None, data.notes
    if flags["holdout"] is not None:
        train, held, how = _held_out(data, flags, group, time)
        X, y, X_test, y_test = X.iloc[train], y.iloc[train], X.iloc[held], y.iloc[held]
        notes.append(f"{len(held):,} of {len(data.y):,} rows are held out, {how}.")
    elif flags["test"] is not None:
        X_test, y_test = data.read_test(flags["test"], guess, flags)
        notes += [*dropped(X_test, flags["test"]), f"The held-out rows are those of {Path(flags['test']).name}."]
    if not programs:
        reason = data.default.description
        say(f"{quoted(y.name)} {reason}, so the first model is {guess.__name__}. --model names others.")
        if kind_of(data.y, data.options) != kind_of(y, data.options):  # the whole file says more than a part
            programs = [guess]
    show_warnings()

    from bayesgp.reporting import analyse

    chosen: Flags = {"models": programs or None, "kernels": named or None, "options": data.options, "loss": loss}
    if data.written is not None:
        chosen |= {"formula": data.written.text, "options": data.options | {"graphs": data.written.graphs}}
    chosen |= {"group": group, "time": time, "command": fit_command(flags), "sampler": sampler, "seed": flags["seed"]}
    chosen["keep"] = [find_column(name, X.columns) for name in flags["keep"]]
    found = analyse(X, y, X_test, y_test, **chosen, title=f"{y.name} in {Path(flags['data']).name}", notes=notes)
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
    data, reason = read_training(flags), ""
    if program is None:
        program, reason = data.default.models[0], data.default.description
    if flags["group"] is not None and data.written is None:
        kernel += kernels.Group(find_column(flags["group"], data.X.columns))
    if flags["time"] is not None:
        find_column(flags["time"], data.X.columns)
    prepared = inference.prepare(data.model(program, kernel=kernel), data.X, data.y, method.factorises)
    if reason:
        say(f"{quoted(data.y.name)} {reason}, so the model is {program.__name__}. --model names another.")
    show_warnings()

    with step(type(method).__name__):
        result = inference.run(method, *prepared, flags["seed"])
    result.save(flags["out"])
    say(repr(result).removesuffix("".join(f"\n{doubt}" for doubt in result.diagnostics.doubts)))
    say(" ".join([*data.notes, f"Wrote {flags['out']}."]))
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
    X = read_like(flags["data"], dataclasses.replace(inputs, columns=needed), **reading(flags))
    prediction = result.predict(
        X if needed else X.assign(row=0), without=without, back_transform=flags["back_transform"]
    )
    columns = _columns(prediction, flags["interval"] or INTERVAL, loss)
    if flags["terms"]:
        columns |= _term_columns(prediction, [term.name for term in kept])
    write_csv(pd.DataFrame({"row": X.index, **columns}), flags["out"])
    name = result.state.response[0] if flags["back_transform"] else result.state.target.name
    say(f"Wrote {len(X):,} predictions of {quoted(name)} to {flags['out']}.")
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
