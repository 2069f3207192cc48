"""Fits that an earlier release saved, in the terms of this one. docs/saved-format.md says what each format lacks."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesgp.kernels import Kernel
from bayesgp.kernels.base import UNIT_DIAGONAL, Leaf
from bayesgp.kernels.coefficients import Regression
from bayesgp.kernels.effects import Effects
from bayesgp.linalg import Functional, algebra
from bayesgp.linalg.term import DesignMatrix
from bayesgp.program import Model, Program
from bayesgp.program.contract import audit
from bayesgp.storage.recipes import rebuild
from bayesgp.tables.encoding.design import Design
from bayesgp.terms import Dense, Hilbert, InducingPoints, Nystrom, Representation, SparseSum, StateSpace, Vecchia
from bayesgp.terms.inducing import Grouping, InducingSet, exact_at
from bayesgp.terms.latent_vecchia import Neighbours
from bayesgp.terms.sparse_sum import SparseParts
from bayesgp.terms.structure import grouping, sum_of
from bayesgp.utilities.errors import ConvergenceWarning, InputError

PLAIN_COLUMNS = "plain columns"  # among the defaults of a fit that needs `with_plain_columns`
ANY_DIAGONAL = "any diagonal"  # and of one that may need `with_its_diagonal`

# The arguments that were saved with an option, though only a fit sets them.
_UNSET = {"nullity", "subset", "traced", "box", "levels", "earlier", "scale", "root", "node_covariance"}
_COVARIANCES: dict[str, Any] = {cls.__name__: cls for cls in (Dense, Hilbert, Nystrom, StateSpace, Vecchia)}


def description(saved: dict[str, Any]) -> dict[str, Any]:
    """The description of a file, as the newest format has it. `representations` completes that of an older one."""
    if "rule" not in saved:
        saved = _from_format_1(saved)
    return saved if "representations" in saved else _from_format_2(saved)


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    rule = "chains" if saved["chains"] else "particles" if saved["method"] == "SMC" else "point"
    if saved["evidence"] and " with " in saved["evidence"]["method"]:
        rule = saved["evidence"]["method"].rpartition(" with ")[2]
    for record in filter(None, (saved["diagnostics"], saved["evidence"])):
        record["doubt_records"] = [["unknown", {"dict": {}}]] * len(record["doubts"]["tuple"])
    return saved | {"rule": rule, "format_1_rules": True}


def _without_unset(recipe: Any) -> Any:
    if isinstance(recipe, list):
        return list(map(_without_unset, recipe))
    if not isinstance(recipe, dict):
        return recipe
    if recipe.keys() == {"type", "arguments"} and not recipe["type"].startswith("numpyro."):
        recipe = recipe | {"arguments": {key: item for key, item in recipe["arguments"].items() if key not in _UNSET}}
    return {key: _without_unset(item) for key, item in recipe.items()}


def _from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    for column in saved["inputs"]["columns"]:
        if column["kind"] == "date":
            column["zone"] = "UTC"
    discarded = {name: saved["info"].get(name, 0) for name in ("discarded_draws", "discarded_divergences")}
    defaults = {f"{kernel} gaps": 0.0 for kernel in saved["defaults"]} | {PLAIN_COLUMNS: 1.0, ANY_DIAGONAL: 1.0}
    numbered = []
    if saved["format_1_rules"]:  # no least period, and a position counts the encoded columns
        defaults |= {f"{kernel} period": 1e-300 for kernel in saved["defaults"]}
        numbered = list(Design.from_dict(saved["inputs"]).names)
    return saved | {
        "model": _without_unset(saved["model"]),
        "defaults": saved["defaults"] | defaults,
        "diagnostics": saved["diagnostics"] | discarded,
        "numbered": numbered,
        "starts": saved["covariances"][0]["arguments"].get("modes"),
    }


def _inducing_points(saved: dict[str, Any], kernel: Kernel, width: int, arrays: dict[str, Any]) -> InducingPoints:
    """All summands but those of one grouping shared one set of inducing points."""

    def read(recipe: dict[str, Any]) -> dict[str, Any]:
        return {key: rebuild(item, arrays) for key, item in recipe.items() if key not in ("blocks", "reduced")}

    def term(summands: list[int], found: dict[str, Any]) -> InducingSet:
        return InducingSet(tuple(summands), found["nodes"], DesignMatrix(len(found["nodes"]), found["matrix"]))

    border, every = read(saved), range(len(kernel.terms))
    if saved["blocks"] is None:
        return InducingPoints((term(list(every), border),), border["distinct"])
    blocks = read(saved["blocks"]["arguments"])
    grouped = [j for j in every if grouping(kernel.terms[j], width) == blocks["columns"]]
    others = term([j for j in every if j not in grouped], border)
    levels = Grouping(blocks["columns"], blocks["levels"], blocks["level"])
    return InducingPoints((others,), border["distinct"], term(grouped, blocks), levels)


def _sparse_sum(saved: dict[str, Any], program: Program, arrays: dict[str, Any]) -> SparseSum:
    """Vecchia's approximation of t had one border for all other summands. Its draws lose their padding here."""
    prior, rows = program.gp(arrays["theta"][arrays["weight"].argmax()]), saved["inducing"]
    (kernel,), count = prior.kernels, len(saved["first"])
    others = tuple(j for j in range(len(kernel.terms)) if j not in saved["rough"])
    term = exact_at(sum_of(kernel, others), prior.X[rows])
    design = DesignMatrix(len(rows), algebra.backward(term.L, term.features(Functional.at(prior.X)).T).T)
    if "u" in arrays:
        arrays["u"] = np.delete(arrays["u"], slice(count, -len(rows)), axis=2)
    field = Neighbours(saved["rough"], saved["first"], saved["place"], saved["earlier"], saved["scale"])
    border = InducingPoints((InducingSet(others, rows, design),), exact=True)
    return SparseSum(SparseParts(field), border, saved["neighbours"])


def representations(covariances: list[Any], program: Program, arrays: dict[str, Any]) -> list[Representation]:
    """From the `covariances` of formats 1 and 2, which held the fields of the classes of that time."""
    prior, found = program.gp(np.zeros(program.size)), list[Representation]()
    for saved, kernel in zip(covariances, prior.kernels, strict=True):
        fields = saved["arguments"]
        if saved["type"] == "Interpolation":
            found.append(_inducing_points(fields["columns"]["arguments"], kernel, prior.X.shape[1], arrays))
            continue
        values = {"inducing" if key == "nodes" else key: rebuild(item, arrays) for key, item in fields.items()}
        values.pop("modes", None)
        is_sparse = saved["type"] == "LatentVecchia"
        found.append(_sparse_sum(values, program, arrays) if is_sparse else _COVARIANCES[saved["type"]](**values))
    return found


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
