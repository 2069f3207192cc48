"""A fit from its file, of this format or an earlier one. docs/saved-format.md describes the file."""

import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bayesgp import formulas, models
from bayesgp.fits.fit import Fit
from bayesgp.linalg import Sites
from bayesgp.posterior.curvature import Curvature, Deferred
from bayesgp.posterior.expansion import Expansion
from bayesgp.posterior.mixture import Conjugate, LatentDraw, LatentPosterior, Mixture, SiteGaussian
from bayesgp.posterior.results import Diagnostics, Evidence, Outcome
from bayesgp.prediction.state import FitState
from bayesgp.priors import Record
from bayesgp.program import Model, Program
from bayesgp.program.binding import rebind
from bayesgp.storage import container, migration, representations
from bayesgp.storage.fingerprint import differences, fingerprint
from bayesgp.storage.recipes import rebuild
from bayesgp.storage.saving import CHECK, NEAR, Arrays
from bayesgp.tables.encoding import Target
from bayesgp.tables.encoding.design import Design
from bayesgp.terms import Representation
from bayesgp.utilities.errors import ConvergenceWarning, Doubt, InputError
from bayesgp.utilities.runtime import float64


@float64
def load(path: str | Path, program: Callable[..., Any] | None = None) -> Fit:
    """The fit that `Fit.save` wrote. No code is run from the file.

    Args:
        path: the netCDF file.
        program: what the file cannot hold. That is your own program, or a `Model` with the options that are code, such
            as a callable mean or a `Features` kernel. It is checked against the file, and a different one is refused.

    Returns:
        A `Fit` that predicts the same numbers as the one saved.

    Raises:
        InputError: the file is missing, damaged, foreign or of a newer format; or `program` is needed and left out, or
            is not that of the fit.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> fit.save("fit.nc")
        >>> print(bg.load("fit.nc").predict([1.5, 4.5]).mean.round(1))
        [ 1.  -0.9]
    """
    try:
        saved, arrays, stats = container.read(Path(path))
        return _assemble(migration.description(saved), arrays, stats, program)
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
    if isinstance(given, Model) and given.formula is not None and "formula" in saved["model"]:
        given = formulas.settle_again(given, inputs, arrays["X"])
        given = migration.with_plain_columns(given) if migration.PLAIN_COLUMNS in saved["defaults"] else given
    model = _model(saved["model"], arrays, given)
    defaults = {name: np.asarray(value) for name, value in each("defaults").items()}
    settled = {"keep": arrays["counted"], "centre": arrays["centre"], "scale": arrays["scale"], "defaults": defaults}
    settled |= {"widen": np.array(saved["prior_widening"])}
    X = arrays["X"][:, 0] if inputs.flat else arrays["X"]
    record = Record(inputs.names, inputs.owners, tuple(saved["numbered"]))
    program = rebind(model, record, X, arrays["y"], saved["sites"], settled, saved.get("latent_sites"))
    program = program.represented(_representations(saved, arrays, program), rebuild(saved["starts"], arrays))
    if migration.ANY_DIAGONAL in defaults and program.snapshot.has_code:
        program = migration.with_its_diagonal(program, lambda each: _differences(each, arrays))
    _check_program(program, arrays, given is not None)
    if saved["form"]["kind"] == "conjugate" and not program.likelihood.conjugate:
        program = migration.as_conjugate(program, arrays["theta"])

    mixture = Mixture(program, arrays["theta"], arrays["weight"], _form(saved["form"], arrays, program))
    evidence = None if saved["evidence"] is None else Evidence(**_with_doubts(each("evidence")))
    diagnostics = Diagnostics(**_with_doubts(each("diagnostics")))
    outcome = Outcome(mixture, diagnostics, evidence, saved["chains"], stats, each("info"), rule=saved["rule"])
    if NEAR + "theta" in arrays:
        outcome = dataclasses.replace(outcome, curvature=_curvature(saved["form"], arrays, program))
    return Fit(saved["method"], each("settings"), saved["seed"], FitState(outcome, inputs, target))


def _representations(saved: dict[str, Any], arrays: Arrays, program: Program) -> list[Representation]:
    if "representations" not in saved:
        return migration.representations(saved["covariances"], program, arrays)
    return [representations.from_record(rebuild({"dict": each}, arrays)) for each in saved["representations"]]


def _with_doubts(fields: dict[str, Any]) -> dict[str, Any]:
    records = fields.pop("doubt_records")
    doubts = (Doubt(kind, message, **figures) for message, (kind, figures) in zip(fields["doubts"], records))
    return fields | {"doubts": tuple(doubts)}


def _model(saved: dict[str, Any], arrays: Arrays, given: Callable[..., Any] | None) -> Model:
    name = saved["program"]
    if given is None and not saved["built_in"]:
        raise InputError(f"The fit is of your own program {name!r}, which is code. Use bg.load(path, program={name}).")
    if given is None and name not in models.__all__:
        raise InputError(f"The fit is of the model {name!r}, which this release lacks. Upgrade bayesgp.")
    model = Model(getattr(models, name) if given is None else given)
    if lacking := [option for option in saved["code"] if option not in model.options]:
        call = ", ".join([f"models.{name}" if saved["built_in"] else name, *(f"{option}=..." for option in lacking)])
        remedy = "bg.formula(...)" if "formula" in saved else f"bg.Model({call})"
        raise InputError(
            f"The model's {' and '.join(lacking)} is code, which no file holds. Use bg.load(path, {remedy})."
        )
    options = {option: rebuild(recipe, arrays) for option, recipe in saved["options"].items()}
    try:
        written = model.formula or rebuild(saved.get("formula"), arrays)
        return Model(model.program, **options | model.options).with_formula(written)
    except InputError as error:
        raise InputError(f"This is not the program of the fit, {name!r}: {error}") from None


def _differences(program: Program, arrays: Arrays) -> list[str]:
    saved = {name.removeprefix(CHECK): value for name, value in arrays.items() if name.startswith(CHECK)}
    return differences(fingerprint(program, arrays["theta"][0]), saved)


def _check_program(program: Program, arrays: Arrays, is_given: bool) -> None:
    changed = _differences(program, arrays)
    if changed == ["prior"] and not is_given:
        message = "The default priors have changed since this fit was saved. Its predictions stand; for its evidence, "
        warnings.warn(message + "fit again.", ConvergenceWarning, stacklevel=5)
    elif changed:
        cause = "This is not the program of the fit" if is_given else "The file is damaged"
        raise InputError(f"{cause}: {program.model.name} gives another {' and '.join(changed)} than was saved.")


def _curvature(form: dict[str, Any], arrays: Arrays, program: Program) -> Deferred:
    near = {name.removeprefix(NEAR): value for name, value in arrays.items() if name.startswith(NEAR)}
    latent = _form(form, near, program) if program.layout.has_effects else None
    return Deferred(Curvature, near["theta"], near["weight"], latent)


def _form(saved: dict[str, Any], arrays: Arrays, program: Program) -> LatentPosterior:
    (n, C), S = program.shape, len(arrays["theta"])
    shapes = {"theta": (S, program.size), "weight": (S,), "u": (S, C, program.rank)}
    shapes |= {"site_shift": (S, n, C), "site_precision": (S, n, C, C), "alpha": (S, n, C)}
    for name in shapes.keys() & arrays.keys():
        if arrays[name].shape != shapes[name] or not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} must be finite with shape {shapes[name]}")
    plug_in = bool(saved["plug_in"])
    if saved["kind"] == "gaussians":
        return SiteGaussian(Sites(arrays["site_precision"], arrays["site_shift"]), saved["mean_field"], plug_in=plug_in)
    if saved["kind"] == "points":
        return LatentDraw(arrays["u"], plug_in=plug_in)
    if saved["kind"] == "expansion":
        return Expansion(arrays["alpha"], arrays.get("directions"), plug_in=plug_in)
    if saved["kind"] == "conjugate":
        return Conjugate(plug_in=plug_in)
    raise InputError(f"The posterior has the form {saved['kind']!r}, which this release lacks. Upgrade bayesgp.")
