"""Binds a model to data when a fit starts: finds its sites, proves what it can, and settles its default priors."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import jax
import numpy as np
from scipy.special import ndtri

from bayesgp.covariance import Approx, Dense
from bayesgp.priors import UNITS_OF_T, Record, Units
from bayesgp.program.contract import Findings, examine
from bayesgp.program.handlers import Message, placeholder, run
from bayesgp.program.layout import Layout, target_kind
from bayesgp.program.limits import check_memory
from bayesgp.program.model import Model
from bayesgp.program.proof import prove
from bayesgp.program.reader import Program
from bayesgp.program.simulation import unconstrained_draw
from bayesgp.program.snapshot import Snapshot
from bayesgp.tables.encoding import Inputs, Target
from bayesgp.tables.encoding.targets import as_column
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import float64, seldom_called

P = ParamSpec("P")
T = TypeVar("T")
PRIOR_DRAWS = 256  # from which each hyperparameter's centre and scale are taken


def _explaining_tracers(function: Callable[Concatenate[Model, P], T]) -> Callable[Concatenate[Model, P], T]:
    @functools.wraps(function)
    def explained(model: Model, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return float64(function)(model, *args, **kwargs)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                f"{model.name} cannot be compiled: it needs the value of an array where only its shape is known. Use "
                f"jax.numpy in place of NumPy, and jnp.where in place of `if`. ({str(error).splitlines()[0]})"
            ) from error

    return explained


def _abstractly(model: Model, X: np.ndarray, y: np.ndarray, record: Record, look: Callable[[list[Message]], T]) -> T:
    """`look` at the program's sites without computing anything. The options are concrete here, so they are checked."""
    seen = []
    jax.eval_shape(lambda X, y: seen.append(look(run(model, X, y, record, placeholder))), X, y)
    return seen[0]


@_explaining_tracers
def learn_target(model: Model, inputs: Inputs, X: np.ndarray, y: Any) -> tuple[Model, Target]:
    """Read y as the program's observed site wants it, and tell the model the number of classes if it asks.

    Without y the labels are the codes themselves.
    """
    if y is not None:
        as_column(y)  # the program would meet a y of several columns first, and fail in its own way
    asks = model.leaves_out("classes") and y is not None
    trial = Snapshot(Model(model, classes=2) if asks else model).model
    kind, count = _abstractly(trial, X, np.zeros(len(X)), Record(inputs.names, inputs.owners), target_kind)
    if y is None:
        return model, Target(kind, "y", {"binary": (0, 1), "signs": (-1, 1)}.get(kind, tuple(range(count or 0))))
    target = Target.learn(y, kind, None if asks else count)
    return Model(model, classes=len(target.labels)) if asks else model, target


def _proved(model: Model, X: np.ndarray, y: np.ndarray, record: Record) -> Program:
    """A snapshot of the model, with its layout and likelihood, and as yet no defaults, scale of θ or covariance."""
    snapshot = Snapshot(model)
    layout = _abstractly(snapshot.model, X, y, record, lambda sites: Layout.of(sites, record))
    layout.check_exposures(X)
    centre, scale = np.zeros(layout.size), np.ones(layout.size)
    program = Program(snapshot, snapshot.model, X, y, np.ones(len(y)), {}, centre, scale, np.array(1.0), layout)
    return program.replace(likelihood=prove(program))


def _examined(program: Program, findings: Findings, approx: tuple[Approx, ...]) -> Program:
    rank = max(each.dimension(kernel, findings.inputs) for each, kernel in zip(approx, findings.kernels))
    return program.replace(likelihood=findings.likelihood, approx=approx, rank=rank)


@seldom_called
def _survey(program: Program, y: Array | None, keys: Array, scores: Array) -> tuple[dict[str, Array], Any]:
    """The defaults that the program takes from the data, and draws from its prior."""
    record = program.record()
    run(program.model, program.X, y, record, placeholder)
    return record.defaults, jax.vmap(functools.partial(unconstrained_draw, program, y, record))(keys, scores)


def _with_defaults(program: Program, informed: bool, units: np.ndarray) -> Program:
    """The program with its default priors settled, and θ centred and scaled by its prior."""
    if program.layout.unit_scale:
        program = program.replace(defaults={UNITS_OF_T: units})
    rng, grid = np.random.default_rng(0), ndtri((np.arange(PRIOR_DRAWS) + 0.5) / PRIOR_DRAWS)
    scores = rng.permuted(np.tile(grid, (program.size, 1)), axis=1).T
    keys = rng.integers(2**32, size=(PRIOR_DRAWS, 2), dtype=np.uint32)
    defaults, draws = _survey(program, program.y if informed else None, keys, scores)
    low, centre, high = np.quantile(draws, [0.1587, 0.5, 0.8413], axis=0)
    for name, where in program.layout.slices.items():
        if not np.isfinite(high - low)[where].all():
            raise InputError(
                f"The prior of {name!r} gives values that are not finite. Check its parameters and the data."
            )
    return program.replace(defaults=defaults, centre=centre, scale=np.where(high > low, (high - low) / 2, 1.0))


@_explaining_tracers
def bind(model: Model, inputs: Inputs, X: np.ndarray, y: np.ndarray, informed: bool, whole: bool = True) -> Program:
    """The model on encoded data, with its contract checked. Unless `informed`, the defaults ignore y.

    `whole` says that the covariance of all rows will be factorised, so that it must fit in memory. If the fit is to
    choose its representation, that is checked then.
    """
    proved = _proved(model, X, y, Record(inputs.names, inputs.owners))
    program = _with_defaults(proved, informed, np.array(Units()))
    findings = examine(program, informed)
    if informed and program.layout.unit_scale and findings.units is not None:
        program = _with_defaults(proved, informed, findings.units)
        findings = examine(program, informed)
    approx = (findings.approx or Dense()).adapted(findings.kernels, findings.inputs, findings.likelihood.conjugate)
    if whole and approx.low_rank:  # settling a high rank is itself costly
        check_memory(_examined(program, findings, (approx,) * len(findings.kernels)))
    settled = tuple(approx.settle(kernel, findings.inputs) for kernel in findings.kernels)
    program, likelihood = _examined(program, findings, settled), findings.likelihood
    is_regular = likelihood.factorises and not (likelihood.noise_free or likelihood.no_new_y)
    if whole and findings.approx is None and is_regular:
        program = program.replace(chooses_approx=True)
    elif whole:
        check_memory(program)
    if whole and likelihood.noise_free:
        return program.replace(approx=(settled[0].interpolating(findings.kernels[0], findings.inputs),))
    return program


@_explaining_tracers
def rebind(
    model: Model, record: Record, X: np.ndarray, y: np.ndarray, sites: list[Any], settled: dict[str, Any]
) -> Program:
    """The model on the data of a saved fit, with the hyperparameter `sites` and the choices that the fit `settled`."""
    program = _proved(model, X, y, record)
    if program.layout.hypers != tuple((name, tuple(shape)) for name, shape in sites):
        now, then = (
            ", ".join(f"{name}{list(shape) or ''}" for name, shape in each) for each in (program.layout.hypers, sites)
        )
        raise InputError(
            f"This is not the program of the fit: its hyperparameters are ({now}), and those saved are ({then})."
        )
    program = program.replace(**settled)
    return _examined(program, examine(program, True), program.approx)
