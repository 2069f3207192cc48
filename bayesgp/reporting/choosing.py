"""Which noise model and kernel to believe, weighed cheaply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import pandas as pd

from bayesgp import formulas, inference
from bayesgp import kernels as kernel_library
from bayesgp.assess.comparison import compare
from bayesgp.fits import Fit
from bayesgp.inference.approximations import EP, Laplace
from bayesgp.inference.representation import represented, within_budget
from bayesgp.kernels import Kernel
from bayesgp.program import Model, Program
from bayesgp.reporting.selection import SearchPath
from bayesgp.tables.encoding import Inputs, Target
from bayesgp.utilities.errors import Doubt, InputError, UnsupportedError
from bayesgp.utilities.parallel import Spread, in_threads
from bayesgp.utilities.progress import step

COSTLY_WORK, MANY_ROWS, MOST_INTEGRATED = 5e7, 600, 4  # multiplications in a factorisation; rows; hyperparameters
PASS, NEWTON = 3.1e9, 6  # multiplications in one pass over a basis; and the passes that finding a mode takes
WEIGHTY, MOST_AVERAGED = 0.05, 4  # the probability from which a model joins the average; and the most that do
CONTENDING = 6.0  # nats behind the leader, within which a model is weighed again under wider priors
Candidates = dict[tuple[str, str], Model]  # by the names of the noise model and of the kernel
Bound = tuple[Program, Inputs, Target]


class Winner(NamedTuple):
    """The chosen model on its data, with the fit that it was weighed by."""

    model: Model
    X: Any
    bound: Bound
    fit: Fit | None = None


class Holder(NamedTuple):
    """The evidence for one input, and a model that holds it."""

    gain: float | None  # the log evidence of the winner with it, less that without; None if that is not known
    is_in_winner: bool
    fit: Fit | None = None  # of the winner with it added, if the winner lacks it and it can be added


def weighty(table: pd.DataFrame) -> list[str]:
    """The models after the first that have enough weight to be averaged with it."""
    return [name for name in table.index[1:MOST_AVERAGED] if table["weight"][name] >= WEIGHTY]


@dataclass(frozen=True, eq=False)
class ModelChoice:
    """Models weighed by their evidence. `table` has a row for each, best first; it is empty without evidences."""

    table: pd.DataFrame
    verdict: str = ""
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    search: SearchPath | None = None  # if the models came from a search
    hints: tuple[str, ...] = ()  # what the reader may want to do next
    others: Mapping[str, Fit] = field(default_factory=dict)  # by name, the models that are averaged with the first
    inputs: Mapping[str, Holder] = field(default_factory=dict)  # by column

    @property
    def shares(self) -> dict[str, float]:
        """The weights of the first model and the `others` in their average. It is empty if the first stands alone."""
        if not self.others:
            return {}
        weights = self.table["weight"][[self.table.index[0], *self.others]]
        return dict(weights / weights.sum())

    @classmethod
    def among(cls, fits: Mapping[str, Fit], notes: Sequence[str] = (), widen: bool = False) -> "ModelChoice":
        """With `widen`, the table also has the contenders' weights under priors that are twice as wide."""
        comparison = compare(fits)
        table = comparison.evidence_table[["evidence", "se", "probability"]].set_axis(["value", "se", "weight"], axis=1)
        table.insert(2, "prior", 1 / len(fits))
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
    def impossible(cls, reason: Exception) -> "ModelChoice":
        return cls(pd.DataFrame(), notes=(f"No evidence is shown. {reason}",))


def candidates(
    programs: Sequence[Callable[..., Any]], kernels: Mapping[str, Kernel] | None, options: Mapping[str, Any]
) -> Candidates:
    """Each program with each kernel. Without `kernels`, a program that has its own keeps it."""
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


def prepared(model: Model, X: Any, y: Any) -> Bound:
    """The model on its data, under a representation that a report can afford."""
    program, inputs, target = inference.prepare(model, X, formulas.checked_response(model, X, y))
    return within_budget(program, PASS if program.likelihood.conjugate else PASS / NEWTON), inputs, target


def is_costly(program: Program) -> bool:
    """Whether one fit costs so much that models are weighed by Laplace at their best hyperparameters."""
    return (
        program.work * program.shape[1] > COSTLY_WORK or program.shape[0] > MANY_ROWS or program.size > MOST_INTEGRATED
    )


@step("weighing the models")
def choose(offered: Candidates, X: Any, y: Any, seed: int, every: bool) -> tuple[Winner, ModelChoice]:
    """The most probable candidate.

    Unless `every`, later noise models are tried with the first one's best kernel, and with the others only if they win.
    """
    first, notes = next(iter(offered)), list[str]()
    bound = cache(lambda key: prepared(offered[key], X, y))
    leading = [key for key in offered if key[1] in (first[1], "")]
    costly = any(in_threads(lambda key: is_costly(represented(bound(key)[0])), leading))
    results: dict[tuple[str, str], Fit | UnsupportedError] = {}

    def weigh(keys: list[tuple[str, str]]) -> tuple[str, str]:
        new = [key for key in keys if key not in results]
        results.update(zip(new, Spread(_fit_cheaply, (costly, seed)).map(in_threads(bound, new))))
        values = {key: float(fit.state.outcome.evidence or 0) for key, fit in results.items() if isinstance(fit, Fit)}
        return max(values, key=values.__getitem__, default=first)

    best = weigh([key for key in offered if every or key[0] == first[0]])
    best = weigh([key for key in offered if key[1] in (best[1], "") or not best[1]])
    best = weigh([key for key in offered if key[0] == best[0]])
    fits = {key: fit for key, fit in results.items() if isinstance(fit, Fit)}
    notes += dict.fromkeys(f"{key[0]} was not weighed. {error}" for key, error in results.items() if key not in fits)
    winner = Winner(offered[best], X, bound(best), fits.get(best))
    if not fits:
        return winner, ModelChoice(pd.DataFrame(), notes=tuple(notes))
    if len(results) < len(offered):
        notes.append("A noise model that lost with the leading kernel was not tried with the others.")
    if costly and len(fits) > 1:
        notes.append("Here each model is weighed at its best hyperparameters, which favours flexible ones.")
    try:
        named = {_name(key): fit for key, fit in fits.items()}
        choice = ModelChoice.among(named, notes, not costly)
        return winner, replace(choice, others={name: named[name] for name in weighty(choice.table)})
    except UnsupportedError as error:
        if len(fits) > 1:
            raise
        return winner, ModelChoice.impossible(error)


def _name(key: tuple[str, str]) -> str:
    return f"{key[0]} ({key[1]})" if key[1] else key[0]


def _fit_cheaply(how: tuple[bool, int], bound: Bound) -> Fit | UnsupportedError:
    """By EP or by Laplace, whichever can serve. A candidate's doubts are shown with its evidence."""
    costly, seed = how
    methods = [Laplace(), EP()] if costly else [EP("integrate"), Laplace("integrate")]
    method = next((each for each in methods if not each.obstacle(bound[0])), methods[0])
    try:
        return inference.run(method, *bound, seed)
    except UnsupportedError as error:
        return error
