"""Binds a model to data when a fit starts: finds its sites, proves what it can, and settles its default priors."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import jax
import numpy as np
from scipy.special import ndtri

from bayesgp.kernels import Kernel
from bayesgp.priors import Record, Units, units_key
from bayesgp.program.contract import Findings, examine
from bayesgp.program.handlers import placeholder, run
from bayesgp.program.layout import Layout
from bayesgp.program.limits import check_memory
from bayesgp.program.model import Model
from bayesgp.program.proof import prove
from bayesgp.program.reader import Program
from bayesgp.program.rewriting import Plan, Rewritten, has_one_process, plan_of
from bayesgp.program.simulation import unconstrained_draw
from bayesgp.program.sites import target_kind
from bayesgp.program.snapshot import Snapshot
from bayesgp.program.stages import DATA, LATENT
from bayesgp.tables.encoding import Inputs, Target
from bayesgp.tables.encoding.rows import check_some_count
from bayesgp.tables.encoding.targets import as_column
from bayesgp.terms import Dense, Representation
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import evaluated_once, float64, seldom_called, signature

P = ParamSpec("P")
T = TypeVar("T")
PRIOR_DRAWS = 256  # from which the hyperparameters' centres and scales are taken, where they have no closed form

_TARGET_KINDS: dict[Any, tuple[str, int | None]] = {}  # of the built-in programs that this process has read


def _explaining_tracers(function: Callable[Concatenate[Model, P], T]) -> Callable[Concatenate[Model, P], T]:
    @functools.wraps(function)
    def explained(model: Model, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return float64(function)(model, *args, **kwargs)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                f"{model.name} cannot be compiled: it needs the value of an array where only its shape is known. Use "
                f"jax.numpy in place of NumPy, and jnp.where in place of `if`. Find sizes, such as the number of "
                f"groups, before the fit. ({str(error).splitlines()[0]})"
            ) from error

    return explained


def _target_kind(model: Model, X: np.ndarray, record: Record) -> tuple[str, int | None]:
    snapshot, found = Snapshot(model), []
    options = {name: value for name, value in model.options.items() if name not in ("kernel", "mean", "approx")}
    key = None if snapshot.has_code else (model.program, signature(options)[1])
    if key in _TARGET_KINDS:
        return _TARGET_KINDS[key]
    jax.eval_shape(
        lambda X, y: found.append(target_kind(run(snapshot.model, X, y, record, placeholder), y)), X, np.zeros(len(X))
    )
    return found[0] if key is None else _TARGET_KINDS.setdefault(key, found[0])


@_explaining_tracers
def learn_target(model: Model, inputs: Inputs, X: np.ndarray, y: Any) -> tuple[Model, Target]:
    """Read y as the program's observed site wants it, and tell the model the number of classes if it asks.

    Without y the labels are the codes themselves.
    """
    if y is not None:
        as_column(y)  # the program would meet a y of several columns first, and fail in its own way
    asks = model.leaves_out("classes") and y is not None
    kind, count = _target_kind(Model(model, classes=2) if asks else model, X, Record(inputs.names, inputs.owners))
    if y is None:
        return model, Target(kind, "y", {"binary": (0, 1), "signs": (-1, 1)}.get(kind, tuple(range(count or 0))))
    target = Target.learn(y, kind, None if asks else count, any(each.role == "upper" for each in inputs.columns))
    return Model(model, classes=len(target.labels)) if asks else model, target


def _is_built_in(snapshot: Snapshot, n: int) -> bool:
    options = jax.tree.leaves(snapshot.model.options, is_leaf=lambda node: isinstance(node, Kernel))
    return not snapshot.has_code and not any(n in getattr(each, "shape", ()) for each in options)


def _surveyed(
    snapshot: Snapshot, X: np.ndarray, y: np.ndarray, record: Record, plan: Plan | None, informed: bool = True
) -> Program:
    """The model, with its layout and the defaults that it takes from the data.

    The options are concrete in this run, so they are checked. So are the data of a built-in program.
    """
    model, layouts = snapshot.model if plan is None else Rewritten(plan, snapshot.model), []
    is_built_in = _is_built_in(snapshot, len(X))

    def survey(X: Array, y: Array) -> dict[str, Array]:
        layouts.append(Layout.of(run(model, X, y, record, placeholder), y, record, is_built_in, plan))
        if not informed:
            record.defaults.clear()
            run(model, X, None, record, placeholder)
        return record.defaults

    defaults = evaluated_once(lambda: survey(X, y)) if is_built_in else evaluated_once(survey, X, y)
    (layout,), size = layouts, layouts[0].size
    layout.check_exposures(X)
    if (j := layout.column_of("weights")) is not None:
        check_some_count(layout.owners[j], layout.weights(X))
    defaults |= {units_key(number): np.array(Units()) for number in layout.unit_scale}
    return Program(
        snapshot, snapshot.model, X, y, np.ones(len(y)), defaults, np.zeros(size), np.ones(size), np.array(1.0), layout
    )


def _examined(program: Program, findings: Findings, approx: tuple[Representation, ...]) -> Program:
    return program.replace(likelihood=findings.likelihood).represented(approx, program.starts)


@seldom_called
def _prior_draws(program: Program, y: Array | None, keys: Array, scores: Array) -> Array:
    return jax.vmap(functools.partial(unconstrained_draw, program, y, program.record()))(keys, scores)


def _quantiles(program: Program, informed: bool) -> np.ndarray:
    """The median of each unconstrained number under the prior, between its 16% and its 84% point. Shape (3, d)."""
    split, names = program.outline.split, program.layout.slices
    if split.results["quantiles"].keys() == names.keys() and split.last_stage("quantiles") == DATA:
        found = program.host.evaluator.at("quantiles", np.zeros(program.size))
        return np.sort(np.hstack([np.zeros((3, 0)), *(found[name] for name in names)]), axis=0)
    rng, grid = np.random.default_rng(0), ndtri((np.arange(PRIOR_DRAWS) + 0.5) / PRIOR_DRAWS)
    scores = rng.permuted(np.tile(grid, (program.size, 1)), axis=1).T
    keys = rng.integers(2**32, size=(PRIOR_DRAWS, 2), dtype=np.uint32)
    return np.quantile(
        _prior_draws(program, program.y if informed else None, keys, scores), [0.1587, 0.5, 0.8413], axis=0
    )


def _standardised(program: Program, informed: bool) -> Program:
    """The program with θ centred and scaled by its prior."""
    low, centre, high = _quantiles(program, informed)
    for name, where in program.layout.slices.items():
        if not np.isfinite(high - low)[where].all():
            raise InputError(
                f"The prior of {name!r} gives values that are not finite. Check its parameters and the data."
            )
    return program.replace(centre=centre, scale=np.where(high > low, (high - low) / 2, 1.0))


def _read(
    model: Model, inputs: Inputs, X: np.ndarray, y: np.ndarray, informed: bool, form: str | None = None
) -> tuple[Program, Findings]:
    """The program in the first form in which it is what that form claims: as written, as terms, or sampled."""
    snapshot, record = Snapshot(model), Record(inputs.names, inputs.owners)
    plan = plan_of(snapshot.model, X, y, record, form) if snapshot.has_code else None
    program = _surveyed(snapshot, X, y, record, plan, informed)
    if program.outline.split.last_stage("model") < LATENT:  # or else the prior of a hyperparameter depends on t
        program = _standardised(program.replace(likelihood=prove(program)), informed)
        findings = examine(program, informed)
        if findings.likelihood.factorises or program.layout.samples_all:
            return program, findings
    return _read(model, inputs, X, y, informed, "sampled" if plan else "terms")


def _in_units_of_y(program: Program, units: np.ndarray) -> Program:
    """The program whose left-out amplitudes let each GP in the location of y vary as much as y does."""
    plan = program.layout.plan
    sizes = dict(plan.sizes) if plan else dict.fromkeys(program.layout.unit_scale, 1.0)
    changed = {units_key(number): units / sizes[number] for number in program.layout.unit_scale if number in sizes}
    return _standardised(program.replace(defaults=program.defaults | changed), True)


@_explaining_tracers
def bind(model: Model, inputs: Inputs, X: np.ndarray, y: np.ndarray, informed: bool, whole: bool = True) -> Program:
    """The model on encoded data, with its contract checked. Unless `informed`, the defaults ignore y.

    `whole` says that the covariance of all rows will be factorised, so that it must fit in memory. If the fit is to
    choose its representation, that is checked then.
    """
    program, findings = _read(model, inputs, X, y, informed)
    if findings.likelihood.no_new_t and program.layout.plan is None:  # its rows may look up a GP on as many points
        program, findings = min(
            [(program, findings), _read(model, inputs, X, y, informed, "terms")],
            key=lambda pair: bool(pair[1].likelihood.no_new_t) or pair[0].layout.samples_all,
        )
    if informed and program.layout.unit_scale and findings.units is not None:
        program = _in_units_of_y(program, findings.units)
        findings = examine(program, informed)
    approx = (findings.approx or Dense()).adapted(findings.likelihood.conjugate)
    if whole and approx.low_rank:  # settling a high rank is itself costly
        check_memory(_examined(program, findings, (approx,) * len(findings.kernels)))
    settled = tuple(approx.settle(kernel, findings.inputs) for kernel in findings.kernels)
    program, likelihood = _examined(program, findings, settled), findings.likelihood
    is_regular = likelihood.factorises and likelihood.serves_subsets and not likelihood.noise_free
    if whole and findings.approx is None and is_regular:
        program = program.replace(chooses_approx=True)
    elif whole:
        check_memory(program)
    if whole and likelihood.noise_free:
        return program.replace(approx=(settled[0].interpolating(findings.kernels[0], findings.inputs),))
    return program


@_explaining_tracers
def rebind(
    model: Model,
    record: Record,
    X: np.ndarray,
    y: np.ndarray,
    sites: list[Any],
    settled: dict[str, Any],
    form: str | None,
) -> Program:
    """The model on the data of a saved fit, with the hyperparameter `sites` and the choices that the fit `settled`.

    `form` is that of its plan, if the fit rewrote the program.
    """
    snapshot = Snapshot(model)
    plan = plan_of(snapshot.model, X, y, record, form) if form else None
    if snapshot.has_code and not form and not has_one_process(snapshot.model, X, y, record):
        raise InputError("This is not the program of the fit, which had one GaussianProcess site and no factor.")
    program = _surveyed(snapshot, X, y, record, plan)
    if program.layout.hypers != tuple((name, tuple(shape)) for name, shape in sites):
        now, then = (
            ", ".join(f"{name}{list(shape) or ''}" for name, shape in each) for each in (program.layout.hypers, sites)
        )
        raise InputError(
            f"This is not the program of the fit: its hyperparameters are ({now}), and those saved are ({then})."
        )
    program = program.replace(**settled | {"defaults": program.defaults | settled["defaults"]})
    program = program.replace(likelihood=prove(program))
    return program.replace(likelihood=examine(program, True).likelihood)
