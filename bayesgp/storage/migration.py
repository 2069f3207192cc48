"""Fits that an earlier release saved, in the terms of this one. docs/saved-format.md says what each format lacks."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesgp.kernels.base import UNIT_DIAGONAL, Leaf
from bayesgp.kernels.coefficients import Regression
from bayesgp.kernels.effects import Effects
from bayesgp.program import Model, Program
from bayesgp.program.contract import audit
from bayesgp.utilities.errors import ConvergenceWarning, InputError


def description(saved: dict[str, Any]) -> dict[str, Any]:
    """The description of a file, as the newest format has it."""
    if "rule" not in saved:
        saved = _from_format_1(saved)
    return saved if "first_format" in saved else _from_format_2(saved)


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    rule = "chains" if saved["chains"] else "particles" if saved["method"] == "SMC" else "point"
    if saved["evidence"] and " with " in saved["evidence"]["method"]:
        rule = saved["evidence"]["method"].rpartition(" with ")[2]
    for record in filter(None, (saved["diagnostics"], saved["evidence"])):
        record["doubt_records"] = [["unknown", {"dict": {}}]] * len(record["doubts"]["tuple"])
    return saved | {"rule": rule, "format_1_rules": True}


def _from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    for column in saved["inputs"]["columns"]:
        if column["kind"] == "date":
            column["zone"] = "UTC"
    discarded = {name: saved["info"].get(name, 0) for name in ("discarded_draws", "discarded_divergences")}
    return saved | {
        "first_format": 1 if saved["format_1_rules"] else 2,
        "defaults": saved["defaults"] | {f"{kernel} gaps": 0.0 for kernel in saved["defaults"]},
        "diagnostics": saved["diagnostics"] | discarded,
    }


def with_plain_columns(model: Model) -> Model:
    """A formula's model with the default priors of format 2, which were on the columns as they stand."""

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Regression):
            own = leaf.columns[: len(leaf.labels)]
            return leaf.changed(columns=own, mixing=None, spreads=None, through_origin=False)
        return leaf.changed(mixing=None, spreads=None, moved=()) if isinstance(leaf, Effects) else leaf

    options = jax.tree.map(plain, model.options, is_leaf=lambda node: isinstance(node, Leaf))
    return Model(model.program, **options).with_formula(model.formula)


def with_its_diagonal(program: Program, differences: Callable[[Program], list[str]]) -> Program:
    """Formats 1 and 2 put a² on the diagonal of a user's kernel. Where that was wrong, the fit opens as it was."""
    former = program.replace(defaults=program.defaults | {UNIT_DIAGONAL: np.array(1.0)})
    if "kernel" not in differences(program) or differences(former):
        return program
    message = "The release that made this fit took the diagonal of your kernel for 1, which it is not. Fit again."
    warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return former


def as_conjugate(program: Program, theta: np.ndarray) -> Program:
    """A program that format 1 took for normal noise without a proof. The fit opens as it was, and warns if wrong."""
    program = program.replace(likelihood=dataclasses.replace(program.likelihood, location=True, conjugate=True))
    rng = np.random.default_rng(0)
    around = theta[-1] + rng.standard_normal((8, program.size))  # a misread site stays where the shortcut holds
    try:
        audit(program, around, rng.standard_normal((8, *program.shape)))
    except InputError:
        message = f"The release that made this fit took {program.model.name} for plain normal noise, which it is not."
        warnings.warn(f"{message} Fit again.", ConvergenceWarning, stacklevel=5)
    return program
