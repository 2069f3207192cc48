"""Which noise model and kernel to believe, weighed cheaply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesgp import kernels as kernel_library
from bayesgp.approximate import EP, Laplace
from bayesgp.assess.comparison import compare, quiet_fits
from bayesgp.errors import Doubt, InputError, UnsupportedError
from bayesgp.inference import warn
from bayesgp.kernels import Kernel
from bayesgp.posterior import Fit
from bayesgp.program import Model, Program
from bayesgp.selection import Record

DEAR = 1e8  # the work beyond which candidates are weighed at their best hyperparameters
CONTENDING = 6.0  # nats behind the leader, within which a model is weighed again under wider priors
Candidates = dict[tuple[str, str], Model]  # by the names of the noise model and of the kernel


@dataclass(frozen=True, eq=False)
class Choice:
    """Models weighed by their evidence. `table` has a row for each, best first; it is empty without evidences."""

    table: pd.DataFrame
    verdict: str = ""
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    search: Record | None = None  # if the models came from a search
    hints: tuple[str, ...] = ()  # about columns that look like a subject or a time

    @classmethod
    def among(cls, fits: Mapping[str, Fit], notes: Sequence[str] = (), widen: bool = False) -> "Choice":
        """With `widen`, the table also has the contenders' weights under priors that are twice as wide."""
        comparison = compare(fits)
        table = comparison.evidence_table[["evidence", "se", "probability"]].set_axis(["value", "se", "weight"], axis=1)
        for key in ("method", "integrates"):
            table[key] = [getattr(comparison.evidences[name], key) for name in table.index]
        doubts = [doubt.about(name) for name, found in comparison.evidences.items() for doubt in found.doubts]
        contenders = table.index[table["value"] > table["value"].max() - CONTENDING]
        if widen and len(contenders) > 1:
            wide = compare({name: fits[name] for name in contenders}).sensitivity()
            table["weight_under_wider_priors"] = wide["probability"]
            doubt = Doubt("integration", "its evidence under wider priors is doubtful.")
            doubts += [doubt.about(name) for name in wide.index[wide["doubtful"]]]
        return cls(table, comparison.verdict if len(fits) > 1 else "", tuple(notes), tuple(doubts))

    @classmethod
    def impossible(cls, reason: Exception) -> "Choice":
        return cls(pd.DataFrame(), notes=(f"No evidence is shown. {reason}",))


def work(program: Program) -> float:
    """About the multiplications in one factorisation of the posterior, as a share of which everything else costs."""
    (n, C), r = program.shape, program.rank
    return n * r**2 * (C**3 + 3) / 4


def candidates(
    programs: Sequence[Callable[..., Any]], kernels: Mapping[str, Kernel] | None, options: Mapping[str, Any]
) -> Candidates:
    """Each program with each kernel. Without `kernels`, a program that has its own keeps it."""
    if not isinstance(programs, list | tuple) or not programs:
        raise InputError(f"models must be a list of programs, such as [models.probit], and is {programs!r}.")
    if kernels is not None and not (isinstance(kernels, Mapping) and kernels):
        raise InputError(f"kernels must hold kernels by name, such as {{'RBF': kernels.RBF()}}, and is {kernels!r}.")
    usual: dict[str, Kernel] = {"RBF": kernel_library.RBF(), "Matern32": kernel_library.Matern32()}
    if options.get("approx") is None:
        usual["Linear"] = kernel_library.Linear()
    found: Candidates = {}
    for number, program in enumerate(programs, 1):
        model = Model(program, **options)
        name = f"{model.name} {number}" if any(model.name == taken for taken, _ in found) else model.name
        if kernels is None and (model.formula is not None or not model.leaves_out("kernel")):
            found[name, ""] = model
        else:
            found |= {(name, str(key)): Model(model, kernel=kernel) for key, kernel in (kernels or usual).items()}
    return found


def choose(offered: Candidates, X: Any, y: Any, seed: int, dear: bool, every: bool) -> tuple[Model, Choice]:
    """The most probable candidate, by EP's evidence, or by Laplace's where EP cannot serve.

    Unless `every`, later noise models are tried with the first one's best kernel, and with the others only if they win.
    """
    fits: dict[tuple[str, str], Fit] = {}
    hyper, notes, refused = "map" if dear else "integrate", [], set()

    def weigh(keys: list[tuple[str, str]]) -> tuple[str, str] | None:
        for noise in dict.fromkeys(key[0] for key in keys if key not in fits and key[0] not in refused):
            group = {key: offered[key] for key in keys if key[0] == noise and key not in fits}
            try:
                fits.update(zip(group, _fit_cheaply({_name(key): group[key] for key in group}, X, y, hyper, seed)))
            except UnsupportedError as error:
                refused.add(noise)
                notes.append(f"{noise} was not weighed. {error}")
        return max(fits, key=lambda key: float(fits[key].state.outcome.evidence or 0), default=None)

    first = next(iter(offered))
    best = weigh([key for key in offered if every or key[0] == first[0]]) or first
    best = weigh([key for key in offered if key[1] in (best[1], "") or not best[1]]) or first
    best = weigh([key for key in offered if key[0] == best[0]]) or first
    if not fits:
        return offered[first], Choice(pd.DataFrame(), notes=tuple(notes))
    if any(key not in fits and key[0] not in refused for key in offered):
        notes.append("A noise model that lost with the leading kernel was not tried with the others.")
    if dear and len(fits) > 1:
        notes.append(
            "With this much data each model is weighed at its best hyperparameters, which favours flexible ones."
        )
    try:
        return offered[best], Choice.among({_name(key): fit for key, fit in fits.items()}, notes, widen=not dear)
    except UnsupportedError as error:
        if len(fits) > 1:
            raise
        return offered[best], Choice.impossible(error)


def _name(key: tuple[str, str]) -> str:
    return f"{key[0]} ({key[1]})" if key[1] else key[0]


def _fit_cheaply(models: dict[str, Model], X: Any, y: Any, hyper: str, seed: int) -> list[Fit]:
    """A candidate that leaves structure in its residuals does not warn: it loses, or is fitted again and warns then."""
    try:
        fits = quiet_fits(models, X, y, EP(hyper), seed)
    except UnsupportedError:
        fits = quiet_fits(models, X, y, Laplace(hyper), seed)
    doubts = [doubt.about(name) for name, fit in fits.items() for doubt in fit.diagnostics.doubts]
    warn(doubt for doubt in doubts if doubt.kind != "residual_structure")
    return list(fits.values())
