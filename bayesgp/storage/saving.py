"""A fit to a file. docs/saved-format.md describes the file; every later release must read it."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from bayesgp import models
from bayesgp.posterior.expansion import Expansion
from bayesgp.posterior.mixture import Conjugate, LatentDraw, LatentPosterior, SiteGaussian
from bayesgp.posterior.results import Diagnostics, Evidence
from bayesgp.prediction.state import FitState
from bayesgp.program import Model, Program
from bayesgp.storage import container, export, named_draws, representations
from bayesgp.storage.fingerprint import fingerprint
from bayesgp.storage.recipes import IsCode, describe
from bayesgp.utilities.errors import UnsupportedError
from bayesgp.utilities.runtime import float64

DRAWS = 400  # in ArviZ's posterior group, for a method without chains
LATENT_NUMBERS = 2_000_000  # beyond this many, that group leaves t out
SITE_WORK = 2e10  # and beyond so many multiplications it has t without the latent sites that it is the sum of

Arrays = dict[str, Any]
_FORMS = {Conjugate: "conjugate", LatentDraw: "points", SiteGaussian: "gaussians", Expansion: "expansion"}
CHECK, NEAR = "check_", "near_"


@float64
def save(path: str | Path, method: str, settings: dict[str, Any], seed: int, state: FitState) -> None:
    """The work of `Fit.save`."""
    outcome, program, mixture = state.outcome, state.program, state.mixture
    arrays: Arrays = {}
    try:
        description = _describe(state, arrays) | {"method": method, "settings": _each(settings, arrays), "seed": seed}
    except IsCode as error:
        raise UnsupportedError(f"This fit cannot be saved: the file format has no form for {error}.") from None
    X = program.X.reshape(len(program.X), -1)
    arrays |= {"X": X, "y": program.y, "counted": program.keep, "centre": program.centre}
    arrays |= {
        "scale": program.scale,
        "theta": mixture.theta,
        "weight": mixture.weights,
        **_form_arrays(mixture.latent),
    }
    if outcome.curvature is not None:
        theta, weights, latent = outcome.curvature.value
        arrays |= {NEAR + "theta": theta, NEAR + "weight": weights}
        arrays |= {NEAR + name: value for name, value in _form_arrays(latent).items()}
    arrays |= {CHECK + name: value for name, value in fingerprint(program, mixture.theta[0]).items()}

    count = outcome.stats["diverging"].size if outcome.chains else 1 if mixture.latent.plug_in else DRAWS
    with_t = count * math.prod(program.shape) <= LATENT_NUMBERS
    tree = export.to_tree(outcome, state.target, seed, predictive=False, count=DRAWS, latent=with_t, work=SITE_WORK)
    if with_t:
        tree = named_draws.add_to(tree, state, seed, DRAWS)
    container.write(path, tree, description, arrays)


def _each(values: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    return {name: describe(value, arrays) for name, value in values.items()}


def _record(record: Diagnostics | Evidence, arrays: Arrays) -> dict[str, Any]:
    """The fields of a record. Its doubts are their messages, and `doubt_records` has their kinds and figures."""
    fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    fields["doubts"] = tuple(doubt.message for doubt in record.doubts)
    fields["doubt_records"] = [[doubt.kind, doubt.figures] for doubt in record.doubts]
    return _each(fields, arrays)


def _describe(state: FitState, arrays: Arrays) -> dict[str, Any]:
    outcome, program, form = state.outcome, state.program, state.mixture.latent
    return {
        "model": _describe_model(program.model, arrays),
        "inputs": state.inputs.to_dict(),
        "target": state.target.to_dict(),
        "sites": _sites(program),
        "latent_sites": program.layout.plan and program.layout.plan.form,
        "defaults": _each(program.defaults, arrays),
        "prior_widening": float(program.widen),
        "representations": [_each(representations.to_record(each), arrays) for each in program.approx],
        "starts": describe(program.starts, arrays),
        "form": {
            "kind": _FORMS[type(form)],
            "plug_in": form.plug_in,
            "mean_field": getattr(form, "mean_field", False),
        },
        "numbered": list(program.layout.numbered),
        "rule": outcome.rule,
        "chains": int(outcome.chains),
        "info": _each(outcome.facts, arrays),
        "diagnostics": _record(outcome.diagnostics, arrays),
        "evidence": outcome.evidence and _record(outcome.evidence, arrays),
    }


def _describe_model(model: Model, arrays: Arrays) -> dict[str, Any]:
    options, code = {}, []
    for name, value in model.options.items():
        try:
            options[name] = describe(value, arrays)
        except IsCode:
            code.append(name)
    built_in = model.name in models.__all__ and getattr(models, model.name) is model.program
    saved = {"program": model.name, "built_in": built_in, "options": options, "code": code}
    if model.formula is not None:  # its priors are also in the kernel and the options, and may be code
        priors = {} if code else model.formula.priors
        saved["formula"] = describe(dataclasses.replace(model.formula, priors=priors), arrays)
    return saved


def _sites(program: Program) -> list[list[Any]]:
    return [[name, list(shape)] for name, shape in program.layout.hypers]


def _form_arrays(form: LatentPosterior | None) -> dict[str, Any]:
    if isinstance(form, SiteGaussian):
        return {"site_precision": form.sites.precision, "site_shift": form.sites.shift}
    if isinstance(form, Expansion):
        return {"alpha": form.alpha} | ({} if form.directions is None else {"directions": form.directions})
    return {"u": form.weights} if isinstance(form, LatentDraw) else {}
