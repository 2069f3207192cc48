"""A fit to a file and back. docs/saved-format.md describes the file; every later release must read it."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bayesgp import models
from bayesgp.covariance import Sites
from bayesgp.encoding import Target
from bayesgp.encoding.design import Design
from bayesgp.errors import ConvergenceWarning, InputError, UnsupportedError
from bayesgp.posterior import container, export
from bayesgp.posterior.expansion import Expansion
from bayesgp.posterior.fingerprint import differences, fingerprint
from bayesgp.posterior.fit import Fit
from bayesgp.posterior.forms import Conjugate, Form, Gaussians, Mixture, Points
from bayesgp.posterior.recipes import IsCode, describe, rebuild
from bayesgp.posterior.results import Diagnostics, Evidence, Outcome
from bayesgp.program import Model, Program
from bayesgp.program.binding import rebind
from bayesgp.runtime import float64

DRAWS = 400  # in ArviZ's posterior group, for a method without chains
LATENT_NUMBERS = 2_000_000  # beyond this many, that group leaves t out

Arrays = dict[str, np.ndarray]
_DIAGNOSTICS = ("converged", "max_rhat", "min_ess_bulk", "min_ess_tail", "divergences", "doubts")
_EVIDENCE = ("value", "se", "method", "integrates", "bound", "doubts")
_FORMS = {Conjugate: "conjugate", Points: "points", Gaussians: "gaussians", Expansion: "expansion"}
_CHECK = "check_"


@float64
def save(fit: Fit, path: str | Path) -> None:
    """The work of `Fit.save`."""
    outcome, program, mixture = fit._outcome, fit._program, fit._outcome.mixture
    if type(fit) is not Fit or type(mixture.form) not in _FORMS:
        raise UnsupportedError(f"A {fit.method} fit cannot be saved: the file format has no form for its posterior.")
    arrays: Arrays = {}
    try:
        description = _describe(fit, arrays)
    except IsCode as error:
        raise UnsupportedError(f"This fit cannot be saved: the file format has no form for {error}.") from None
    X = program.X.reshape(len(program.X), -1)
    arrays |= {"X": X, "y": program.y, "counted": program.keep, "centre": program.centre}
    arrays |= {"scale": program.scale, "theta": mixture.theta, "weight": mixture.weights, **_form_arrays(mixture.form)}
    arrays |= {_CHECK + name: value for name, value in fingerprint(program, mixture.theta[0]).items()}

    count = outcome.stats["diverging"].size if outcome.chains else 1 if mixture.form.plug_in else DRAWS
    latent = count * math.prod(program.shape) <= LATENT_NUMBERS
    tree = export.to_tree(outcome, fit._target, fit.seed, predictive=False, count=DRAWS, latent=latent)
    container.write(path, tree, description, arrays)


def _describe(fit: Fit, arrays: Arrays) -> dict[str, Any]:
    def each(values: dict[str, Any]) -> dict[str, Any]:
        return {name: describe(value, arrays) for name, value in values.items()}

    outcome, program, form = fit._outcome, fit._program, fit._outcome.mixture.form
    return {
        "model": _describe_model(fit.model, arrays),
        "inputs": fit._inputs.to_dict(),
        "target": fit._target.to_dict(),
        "sites": _sites(program),
        "defaults": each(program.defaults),
        "prior_widening": float(program.widen),
        "covariances": describe(list(program.approx), arrays),
        "form": {
            "kind": _FORMS[type(form)],
            "plug_in": form.plug_in,
            "mean_field": getattr(form, "mean_field", False),
        },
        "method": fit.method,
        "settings": each(fit.settings),
        "seed": fit.seed,
        "chains": int(outcome.chains),
        "info": each(outcome.facts),
        "diagnostics": each({name: getattr(outcome.diagnostics, name) for name in _DIAGNOSTICS}),
        "evidence": outcome.evidence and each({name: getattr(outcome.evidence, name) for name in _EVIDENCE}),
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
    if model.formula is not None:  # its priors are kept in the kernel and the options, which may be code
        priors = {} if code else model.formula.priors
        saved["formula"] = describe(dataclasses.replace(model.formula, priors=priors), arrays)
    return saved


def _sites(program: Program) -> list[list[Any]]:
    return [[name, list(shape)] for name, shape in program.layout.hypers]


def _form_arrays(form: Form) -> Arrays:
    if isinstance(form, Gaussians):
        return {"site_precision": form.sites.precision, "site_shift": form.sites.shift}
    if isinstance(form, Expansion):
        return {"alpha": form.alpha} | ({} if form.directions is None else {"directions": form.directions})
    return {"u": form.u} if isinstance(form, Points) else {}


@float64
def load(path: str | Path, program: Callable[..., Any] | None = None) -> Fit:
    """The fit that `Fit.save` wrote. No code is run from the file.

    Args:
        path: the netCDF file.
        program: what the file cannot hold. That is your own program, or a `Model` with the options that are code, such
            as a callable mean or a `Features` kernel. It is checked against the file, and a different one is refused.
    """
    try:
        saved, arrays, stats = container.read(Path(path))
        return _assemble(saved, arrays, stats, program)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    except (LookupError, TypeError, ValueError, AttributeError, AssertionError, RecursionError) as error:
        cause = (
            "The file is damaged" if program is None else "The program is not that of this fit, or the file is damaged"
        )
        raise InputError(f"{path}: {cause} ({type(error).__name__}: {str(error)[:200]}).") from error


def _assemble(saved: dict[str, Any], arrays: Arrays, stats: Arrays, given: Callable[..., Any] | None) -> Fit:
    def each(name: str) -> dict[str, Any]:
        return {key: rebuild(recipe, arrays) for key, recipe in saved[name].items()}

    inputs, target = Design.from_dict(saved["inputs"]), Target.from_dict(saved["target"])
    model = _model(saved["model"], arrays, given)
    defaults = {name: np.asarray(value) for name, value in each("defaults").items()}
    settled = {"keep": arrays["counted"], "centre": arrays["centre"], "scale": arrays["scale"], "defaults": defaults}
    settled |= {"widen": np.array(saved["prior_widening"]), "approx": tuple(rebuild(saved["covariances"], arrays))}
    X = arrays["X"][:, 0] if inputs.flat else arrays["X"]
    program = rebind(model, inputs, X, arrays["y"], saved["sites"], settled)
    _check_program(program, arrays, given is not None)

    mixture = Mixture(program, arrays["theta"], arrays["weight"], _form(saved["form"], arrays, program))
    evidence = None if saved["evidence"] is None else Evidence(**each("evidence"))
    outcome = Outcome(mixture, Diagnostics(**each("diagnostics")), evidence, saved["chains"], stats, each("info"))
    return Fit(saved["method"], each("settings"), saved["seed"], outcome, inputs, target)


def _model(saved: dict[str, Any], arrays: Arrays, given: Callable[..., Any] | None) -> Model:
    name = saved["program"]
    if given is None and not saved["built_in"]:
        raise InputError(f"The fit is of your own program {name!r}, which is code. Use bg.load(path, program={name}).")
    if given is None and name not in models.__all__:
        raise InputError(f"The fit is of the model {name!r}, which this release lacks. Upgrade bayesgp.")
    model = Model(getattr(models, name) if given is None else given)
    if lacking := [option for option in saved["code"] if option not in model.options]:
        call = ", ".join([f"models.{name}" if saved["built_in"] else name, *(f"{option}=..." for option in lacking)])
        raise InputError(
            f"The model's {' and '.join(lacking)} is code, which no file holds. Use bg.load(path, bg.Model({call}))."
        )
    options = {option: rebuild(recipe, arrays) for option, recipe in saved["options"].items()}
    try:
        return Model(model.program, **options | model.options).with_formula(rebuild(saved.get("formula"), arrays))
    except InputError as error:
        raise InputError(f"This is not the program of the fit, {name!r}: {error}") from None


def _check_program(program: Program, arrays: Arrays, is_given: bool) -> None:
    saved = {name.removeprefix(_CHECK): value for name, value in arrays.items() if name.startswith(_CHECK)}
    changed = differences(fingerprint(program, arrays["theta"][0]), saved)
    if changed == ["prior"] and not is_given:
        message = "The default priors have changed since this fit was saved. Its predictions stand; for its evidence, "
        warnings.warn(message + "fit again.", ConvergenceWarning, stacklevel=5)
    elif changed:
        cause = "This is not the program of the fit" if is_given else "The file is damaged"
        raise InputError(f"{cause}: {program.model.name} gives another {' and '.join(changed)} than was saved.")


def _form(saved: dict[str, Any], arrays: Arrays, program: Program) -> Form:
    (n, C), S = program.shape, len(arrays["weight"])
    shapes = {"theta": (S, program.size), "weight": (S,), "u": (S, C, program.layout.width)}
    shapes |= {"site_shift": (S, n, C), "site_precision": (S, n, C, C), "alpha": (S, n, C)}
    for name in shapes.keys() & arrays.keys():
        if arrays[name].shape != shapes[name] or not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} must be finite with shape {shapes[name]}")
    plug_in = bool(saved["plug_in"])
    if saved["kind"] == "gaussians":
        return Gaussians(Sites(arrays["site_precision"], arrays["site_shift"]), saved["mean_field"], plug_in=plug_in)
    if saved["kind"] == "points":
        return Points(arrays["u"], plug_in=plug_in)
    if saved["kind"] == "expansion":
        return Expansion(arrays["alpha"], arrays.get("directions"), plug_in=plug_in)
    if saved["kind"] == "conjugate":
        return Conjugate(plug_in=plug_in)
    raise InputError(f"The posterior has the form {saved['kind']!r}, which this release lacks. Upgrade bayesgp.")
