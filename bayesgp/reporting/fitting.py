"""One model by each method, from the cheapest to the fullest."""

import dataclasses
import importlib
from functools import cache
from typing import NamedTuple

from bayesgp import inference
from bayesgp.assess import folding
from bayesgp.assess.folds import Split
from bayesgp.fits import Fit
from bayesgp.inference.approximations import EP, MAP, Approximation, Exact, Laplace, Method
from bayesgp.inference.representation import represented
from bayesgp.inference.samplers import NUTS
from bayesgp.inference.samplers.methods import AsNeeded
from bayesgp.posterior import Mixture
from bayesgp.program import Program
from bayesgp.tables.encoding import Inputs, Target
from bayesgp.utilities.errors import UnsupportedError
from bayesgp.utilities.parallel import meanwhile
from bayesgp.utilities.progress import step

ALWAYS_SAMPLED = 1000  # rows, up to which NUTS runs whatever the representation
NEEDED_LATER = ("arviz_stats.base", "matplotlib.figure")  # and slow to import
ROW = 2e4  # the integrals over one row's t, where the noise is not normal
DRAWS = AsNeeded(500)  # in each of four chains; a run that has not mixed by then goes on


class MethodFits(NamedTuple):
    """The fits by method."""

    fits: dict[str, Fit]
    skipped: dict[str, str]  # methods, and why
    stand_in: str = ""  # what took the sampler's place, if anything did


def _row_work(program: Program) -> float:
    return 0.0 if program.likelihood.conjugate else ROW * program.shape[0] * program.shape[1]


def draw_work(program: Program) -> float:
    """About the multiplications for one draw of NUTS. Its moves of θ, each a factorisation, grow with θ's length."""
    moves = (3 + program.size / 3) * max(1, program.size // 6)
    return moves * program.move_work + 3 * _row_work(program)


def _is_sampled(program: Program) -> bool:
    """Whether there are few rows, or a representation that is exact or checked and far cheaper than the full matrix."""
    n, representation = program.shape[0], program.representation
    is_cheap = program.width <= n / 2 and (representation.exact or representation.local)
    return n <= ALWAYS_SAMPLED or is_cheap or not program.likelihood.factorises or bool(program.likelihood.only_sampled)


@step("fitting by each method")
def fit_by_each_method(
    bound: tuple[Program, Inputs, Target], sampler: Method | None, split: Split | None, seed: int, known: Fit | None
) -> MethodFits:
    """A sampler that is given always runs. `known` is a fit of the same model and rows, which is not made twice."""
    program, stand_in = represented(bound[0]), ""
    name = "NUTS" if sampler is None else type(sampler).__name__
    if sampler is None and not _is_sampled(program):
        able = [
            each for each in (Exact("integrate"), Laplace("integrate"), EP("integrate")) if not each.obstacle(program)
        ]
        sampler = next(iter(able), None)
    if name == "NUTS" and isinstance(sampler, Approximation):
        name = f"integrated {type(sampler).__name__}".replace("Exact", "closed form")
        stand_in = (
            f"These {program.shape[0]:,} rows have no cheap representation for NUTS, so {name} stands in for the full "
            "posterior. It averages over the hyperparameters, and at each value of them it is "
            f"{'exact' if program.likelihood.conjugate else 'an approximation'}. --draws makes NUTS run."
        )

    @cache
    def cheap() -> MethodFits:
        found = _approximations(bound, seed, known, with_ep=not stand_in)
        for fit in found.fits.values() if split is not None else ():
            folding.estimates(fit, split)  # type: ignore[arg-type]
        return found

    def while_it_compiles() -> None:
        cheap()
        for name in NEEDED_LATER:
            importlib.import_module(name)

    with meanwhile(while_it_compiles):
        full = inference.run(sampler or NUTS(draws=DRAWS), *bound, seed)
    return MethodFits(cheap().fits | {name: full}, cheap().skipped, stand_in)


def _approximations(bound: tuple[Program, Inputs, Target], seed: int, known: Fit | None, with_ep: bool) -> MethodFits:
    """MAP is Laplace cut down to its mode, and under normal noise EP is Laplace. Neither then needs a search."""
    program, fits, skipped = represented(bound[0]), dict[str, Fit](), {}
    is_normal = program.likelihood.conjugate
    if known is not None and known.settings.get("hyper") == "map" and known.settings.get("solver") != "cg":
        if is_normal and known.method in ("Exact", "Laplace", "EP"):
            fits["Laplace"] = _renamed(known, Laplace())
        elif known.method in ("Laplace", "EP"):
            fits[known.method] = known
    for method in (Laplace(), MAP(), EP()):
        name, laplace = type(method).__name__, fits.get("Laplace")
        if name in fits or (name == "EP" and laplace is not None and not with_ep):  # it could not be judged
            continue
        if laplace is not None and name == "MAP":
            fits[name] = _mode_of(laplace)
        elif laplace is not None and is_normal:
            fits[name] = _renamed(laplace, method)
        else:
            try:
                fits[name] = inference.run(method, *bound, seed)
            except UnsupportedError as error:
                skipped[name] = error.reason
    return MethodFits({name: fits[name] for name in ("MAP", "Laplace", "EP") if name in fits}, skipped)


def _renamed(fit: Fit, method: Method) -> Fit:
    return Fit(type(method).__name__, method.settings, fit.seed, fit.state)


def _mode_of(laplace: Fit) -> Fit:
    """MAP at Laplace's hyperparameters. If Laplace has moved its Gaussian from the mode, the mode is found again."""
    outcome, program = laplace.state.outcome, laplace.state.program
    theta, latent = outcome.mixture.take(0)
    if "corrected" in outcome.facts:
        latent = MAP().component(program, MAP().objective(program).at(theta))[0]
    mixture = Mixture.single(program, theta, dataclasses.replace(latent, plug_in=True))
    facts = {name: value for name, value in outcome.facts.items() if name != "corrected"}
    outcome = dataclasses.replace(outcome, mixture=mixture, facts=facts, curvature=None)
    return Fit("MAP", MAP().settings, laplace.seed, dataclasses.replace(laplace.state, outcome=outcome))
