"""The methods that approximate the posterior of t, as users name them."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import numpy as np

from bayesgp.inference.approximations.dual import dual_mode
from bayesgp.inference.approximations.ep import EPSolver
from bayesgp.inference.approximations.iterative import by_conjugate_gradients
from bayesgp.inference.approximations.laplace import LaplaceSolver
from bayesgp.inference.approximations.variational import VariationalSolver
from bayesgp.inference.search import integrate
from bayesgp.inference.search.climbing import with_known_curvature
from bayesgp.inference.search.duration import search_seconds
from bayesgp.inference.search.maxima import Search
from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.inference.search.solution import Solver, exact
from bayesgp.inference.search.subset import clustered_subset
from bayesgp.posterior import Conjugate, Diagnostics, Evidence, LatentPosterior, Mixture, Outcome, SiteGaussian
from bayesgp.posterior.curvature import Curvature, Deferred
from bayesgp.program import Program
from bayesgp.utilities.arguments import Checked, check_count
from bayesgp.utilities.arrays import Module, stacked
from bayesgp.utilities.errors import Doubt, InputError, UnsupportedError

NO_CURVATURE = "its log likelihood has no curvature"
MOST_INTEGRATED = 10  # hyperparameters, up to which an integral over them can stand for that over a few effects
PRECISE = {"map": 1e-3, "ml": 1e-3, "integrate": 0.02}  # the gradient at which the search for a maximum stops
ROUGH_EP = EPSolver(1e-3)
NEAR = 0.1  # posterior sds from its maximum, at which θ is good enough for a second opinion


class Method(Module, metaclass=Checked):
    """A way from a program to its posterior."""

    moves_often: ClassVar[bool] = False  # whether it visits thousands of values of θ

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        raise NotImplementedError

    @property
    def factorises(self) -> bool:
        """Whether it factorises the covariance of all rows."""
        return True

    @property
    def takes_any_representation(self) -> bool:
        """Whether its answer is the same under every exact representation of K."""
        return self.factorises

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def obstacle(self, program: Program) -> str:
        """Why this method cannot serve a program, if so."""
        return "" if program.likelihood.factorises else program.likelihood.no_rows

    def seconds(self, program: Program) -> float:
        """Roughly how long it will take."""
        return search_seconds(program) * (10 if self.settings.get("hyper") == "integrate" else 1)

    def check(self, program: Program) -> None:
        """Refuse a program that this method cannot serve, and name the methods that can."""
        if not (reason := self.obstacle(program)):
            return
        able = ["NUTS(scheme='joint')" if self.settings.get("scheme") else "NUTS"]
        if program.likelihood.factorises:
            able = [kind.__name__ for kind in (MAP, Laplace, EP, Variational) if not kind().obstacle(program)]
            able += ["NUTS", "Gibbs", "SMC"]
        name = type(self).__name__
        raise UnsupportedError(f"{name} cannot serve {program.model.name}: {reason}.", f"Use {', '.join(able)}.")


class _Estimate(NamedTuple):
    """A type-II estimate of θ."""

    mode: Evaluation
    doubts: list[Doubt]
    curvature: Deferred | None
    facts: dict[str, Any]  # the other method that gave it, if one did


class Approximation(Method):
    """A Gaussian over t at each θ. Under normal noise that Gaussian is exact, whatever the method.

    Args:
        hyper: "map" maximises evidence times prior over the hyperparameters, on their unconstrained scale; "ml"
            maximises the evidence alone; "integrate" averages over them.
        starts: local searches for that maximum. The default is 3, or 1 where a step is costly.
    """

    hyper: str = "map"
    starts: int | None = eqx.field(default=None, kw_only=True)
    label: ClassVar[str] = ""  # of its evidence
    is_bound: ClassVar[bool] = False  # whether that is a lower bound

    def __check_init__(self) -> None:
        if self.hyper not in PRECISE:
            raise InputError(f"hyper must be 'map', 'ml' or 'integrate', and is {self.hyper!r}.")
        if self.starts is not None:
            check_count("starts", self.starts)

    def obstacle(self, program: Program) -> str:
        if reason := program.likelihood.only_sampled:
            return reason
        sites = program.likelihood.effects
        if sites and not (self.hyper == "integrate" and program.size <= MOST_INTEGRATED):
            return (
                f"the site {sites[0]!r} is a vector of effects, which must be integrated out and not maximised. Every "
                "method serves one that has a normal prior and is added to t"
            )
        return super().obstacle(program)

    def inner(self, program: Program) -> Solver:
        """The solver for noise that is not normal."""
        raise NotImplementedError

    def is_exact(self, program: Program) -> bool:
        return program.likelihood.conjugate

    def objective(self, program: Program) -> Objective:
        self.check(program)
        return Objective(exact if self.is_exact(program) else self.inner(program), program, self.hyper != "ml")

    def component(self, program: Program, point: Evaluation) -> tuple[LatentPosterior, bool]:
        """q(t) at one θ, and whether it converged."""
        return Conjugate() if self.is_exact(program) else SiteGaussian(point.sites), bool(point.converged)

    def evidence_name(self, program: Program) -> str:
        return "closed form" if self.is_exact(program) else self.label

    def smoother(self, program: Program) -> "Approximation | None":
        """A method whose evidence has a maximum where this one's has a pole."""
        return None

    def _curvature(self, objective: Objective, mode: Evaluation) -> Curvature:
        thetas = Curvature.nodes(mode.theta, objective.covariance(mode))
        points = objective.values_at(thetas, mode)
        heights = np.array([point.value - mode.value if point.converged else -np.inf for point in points])
        latent = None
        if objective.program.layout.has_effects:
            latent = stacked([self.component(objective.program, point)[0] for point in points])
        return Curvature(thetas, Curvature.weights_at(heights), latent)

    def _estimate(self, search: Search, modes: list[Evaluation], rng: np.random.Generator) -> _Estimate:
        mode, program = search.polish(modes[0]), search.objective.program
        doubts, other = search.doubts(mode), self.smoother(program)
        if other and any(doubt.kind == "search_not_converged" for doubt in doubts) and np.any(mode.sites.precision < 0):
            found = other.run(program, rng)
            point = search.objective.at(found.mixture.theta[0])
            if found.diagnostics.converged and point.converged:
                return _Estimate(point, [], found.curvature, {"hyperparameters_from": type(other).__name__})
        return _Estimate(mode, doubts, Deferred(self._curvature, search.objective, mode), {})

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        search = Search(self.objective(program), self.starts, PRECISE[self.hyper])
        return self._outcome(search, search.modes(rng), rng)

    def at_mode(self, objective: Objective, mode: Evaluation) -> Outcome:
        """The outcome at a maximum that has been found elsewhere."""
        return self._outcome(Search(objective, steep=np.inf), [mode], np.random.default_rng(0))

    def _outcome(self, search: Search, modes: list[Evaluation], rng: np.random.Generator) -> Outcome:
        objective, program = search.objective, search.objective.program
        name, facts, curvature = self.evidence_name(program), dict[str, Any](), None
        if self.hyper == "integrate" and program.size:
            found = integrate.over_hyperparameters(objective, modes, rng)
            name, integrates = f"{name} with {found.rule}", "t and hyperparameters"
            facts = {"modes": found.basins} if found.basins > 1 else {}
        else:
            mode, doubts, curvature, facts = self._estimate(search, modes, rng)
            found, integrates = integrate.Integral([mode], np.ones(1), mode.log_evidence, 0.0, "point", doubts), "t"

        kept = np.flatnonzero(found.weights > 1e-9)
        points, doubts = [found.points[i] for i in kept], list(found.doubts)
        weights = found.weights[kept] / found.weights[kept].sum()
        components, converged = zip(*(self.component(program, point) for point in points))
        if (failed := weights @ ~np.array(converged)) > 0.02:
            message = f"{type(self).__name__} did not converge for t. Use bg.NUTS()."
            doubts.append(Doubt("latent_not_converged", message, weight=failed))
        mixture = Mixture(program, np.array([point.theta for point in points]), weights, stacked(list(components)))
        bound = self.is_bound and not self.is_exact(program)
        evidence = Evidence(float(found.value), float(found.se), name, integrates, bound, tuple(doubts))
        fitted = None if self.is_exact(program) else points[np.argmax(weights)].mean
        curvature = curvature if program.size and not mixture.latent.plug_in else None
        outcome = Outcome(mixture, Diagnostics.of(doubts), evidence, facts=facts, rule=found.rule, fitted=fitted)
        return dataclasses.replace(outcome, curvature=curvature)


class Solvable(Approximation):
    """An approximation that conjugate gradients can solve, in memory linear in n.

    Args:
        solver: "direct" factorises K. "cg" only multiplies by it, gives no evidence, and takes free hyperparameters
            from a direct fit to at most 1,000 rows.
        iterations: the most that "cg" may use.
        rank: of its preconditioner, and of the bound that stands for the variance of `Exact`.
    """

    solver: str = eqx.field(default="direct", kw_only=True)
    iterations: int = eqx.field(default=2000, kw_only=True)
    rank: int = eqx.field(default=200, kw_only=True)

    def __check_init__(self) -> None:
        if self.solver not in ("direct", "cg"):
            raise InputError(f"solver must be 'direct' or 'cg', and is {self.solver!r}.")
        if self.solver == "cg" and self.hyper == "integrate":
            raise InputError("solver='cg' gives no evidence, so it cannot integrate the hyperparameters.")
        check_count("iterations", self.iterations)
        check_count("rank", self.rank)

    @property
    def factorises(self) -> bool:
        return self.solver == "direct"

    def seconds(self, program: Program) -> float:
        """The iterations of conjugate gradients cannot be foreseen."""
        return super().seconds(program) if self.factorises else 0.0

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        if self.factorises:
            return super().run(program, rng)
        self.check(program)
        likelihood = program.likelihood
        if not likelihood.has_curvature or likelihood.noise_free or not program.representation.exact:
            raise UnsupportedError(
                "solver='cg' needs positive noise with curvature, and no approx=. Use solver='direct'."
            )
        theta, doubts = np.zeros(0), tuple[Doubt, ...]()
        if program.size:
            pilot = super().run(clustered_subset(program, rng), rng)
            theta, doubts = pilot.mixture.theta[0], pilot.diagnostics.doubts
        return by_conjugate_gradients(program, theta, doubts, isinstance(self, MAP), self.iterations, self.rank)


class Exact(Solvable):
    """The closed form for normal noise.

    At new rows the mean is k(x, X) (K + σ²I)⁻¹ y, for a prior mean of 0. Rasmussen & Williams (2006), chapter 2. With
    `solver="cg"` the mean is exact, and the variance is an upper bound that tightens as `rank` grows.

    Args:
        hyper, starts: as for `Laplace`.
        solver: "direct" factorises K. "cg" only multiplies by it, gives no evidence, and takes free hyperparameters
            from a direct fit to at most 1,000 rows.
        iterations: the most that "cg" may use.
        rank: of its preconditioner, and of the bound that stands for the variance.

    Raises:
        InputError: an argument is out of range, or "cg" is asked to integrate the hyperparameters.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> print(fit.predict([1.5, 4.5]).mean.round(1))
        [ 1.  -0.9]
    """

    def obstacle(self, program: Program) -> str:
        reason = "" if program.likelihood.conjugate else "its noise is not normal about t, with a scale free of t"
        return super().obstacle(program) or reason


class Laplace(Approximation):
    """The Gaussian with the mode and the curvature of the posterior of t.

    q(t) = N(mode, (K⁻¹ + W)⁻¹), where W is minus the Hessian of log p(y | t). Rasmussen & Williams (2006), section 3.4.

    Args:
        hyper: "map" maximises evidence times prior over the hyperparameters, on their unconstrained scale; "ml"
            maximises the evidence alone; "integrate" averages over them.
        starts: the number of local searches for that maximum.
        corrected: move q from the mode to a first-order estimate of the posterior mean. Left out, that is done if the
            model has coefficients or group terms, which the mode shrinks. The evidence is the same either way.

    Raises:
        InputError: an argument is out of range.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> print(bg.fit(model, x, labels, bg.Laplace()).predict([0, 5]).mean.round(1))
        [0.2 0.8]
    """

    corrected: bool | None = eqx.field(default=None, kw_only=True)
    label = "Laplace"

    def __check_init__(self) -> None:
        if self.corrected not in (None, True, False):
            raise InputError(f"corrected must be True, False or None, and is {self.corrected!r}.")

    def corrects(self, program: Program) -> bool:
        """Whether q is moved from the mode."""
        wanted = program.layout.has_effects if self.corrected is None else self.corrected
        return bool(wanted) and not self.is_exact(program)

    def component(self, program: Program, point: Evaluation) -> tuple[LatentPosterior, bool]:
        if self.corrects(program) and point.value > -np.inf:
            point = point._replace(sites=point.sites._replace(shift=point.sites.shift + point.skew))
        return super().component(program, point)

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        outcome = super().run(program, rng)
        facts = {"corrected": True} if self.corrects(program) else {}
        return dataclasses.replace(outcome, facts=outcome.facts | facts)

    def obstacle(self, program: Program) -> str:
        return super().obstacle(program) if program.likelihood.has_curvature else NO_CURVATURE

    def inner(self, program: Program) -> Solver:
        return LaplaceSolver()

    def smoother(self, program: Program) -> Approximation:
        """Where negative curvature flattens the mode of t, log det(I + KW) has a pole. The ELBO has none."""
        return Variational(self.hyper, starts=self.starts)


class MAP(Solvable):
    """The mode of t at type-II hyperparameters, plugged in, so that the latent sd is 0.

    The hyperparameters and the evidence are those of `Laplace`, or of `EP` where the noise has no curvature.
    `solver="cg"` finds the mode by conjugate gradients.

    Args:
        hyper, starts: as for `Laplace`.
        solver, iterations, rank: as for `Exact`.

    Raises:
        InputError: an argument is out of range, or "cg" is asked to integrate the hyperparameters.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> print(bg.fit(model, x, labels, bg.MAP()).predict([0, 5]).latent.sd)
        [0. 0.]
    """

    def obstacle(self, program: Program) -> str:
        solvable = program.likelihood.has_curvature or program.likelihood.piecewise_linear
        return super().obstacle(program) if solvable else NO_CURVATURE

    def hyperparameters_from(self, program: Program) -> Approximation:
        """The method whose evidence is maximised."""
        return Laplace(self.hyper) if program.likelihood.has_curvature else EP(self.hyper)

    def inner(self, program: Program) -> Solver:
        return self.hyperparameters_from(program).inner(program)

    def smoother(self, program: Program) -> Approximation | None:
        return self.hyperparameters_from(program).smoother(program)

    def evidence_name(self, program: Program) -> str:
        return self.hyperparameters_from(program).evidence_name(program)

    def component(self, program: Program, point: Evaluation) -> tuple[LatentPosterior, bool]:
        if self.is_exact(program):
            return Conjugate(plug_in=True), bool(point.converged)
        sites, closed = (point.sites, True) if program.likelihood.has_curvature else dual_mode(program, point.theta)
        return SiteGaussian(sites, plug_in=True), closed and bool(point.converged)


class EP(Approximation):
    """Expectation propagation: the Gaussian that matches each row's mean and variance. For one latent value a row.

    q(t) ∝ p(t) Π_i site_i(t_i), with Gaussian sites. Minka (2001); Rasmussen & Williams (2006), section 3.6.

    Args:
        hyper, starts: as for `Laplace`.

    Raises:
        InputError: an argument is out of range.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> print(bg.fit(model, x, labels, bg.EP()).predict([0, 5]).mean.round(1))
        [0.1 0.9]
    """

    label = "EP"

    def obstacle(self, program: Program) -> str:
        if program.shape[1] > 1:
            return f"it has {program.shape[1]} latent values in each row"
        return super().obstacle(program)

    def inner(self, program: Program) -> Solver:
        # The evidence is stationary in the sites, so the many points of an integral need not settle as far.
        return ROUGH_EP if self.hyper == "integrate" else EPSolver()

    def near(self, other: Objective, mode: Evaluation, curvature: Curvature | None) -> Outcome | None:
        """The outcome from a rough climb that begins at another approximation's mode, unless EP fails there."""
        objective = dataclasses.replace(other, solver=ROUGH_EP)
        point = objective.at(mode.theta, mode)
        if point.value == -np.inf:
            return None
        if len(mode.theta):
            root = np.linalg.cholesky(other.covariance(mode)) if curvature is None else curvature.root
            point = with_known_curvature(objective, point, root, NEAR)
        return self.at_mode(objective, point)


class Variational(Approximation):
    """The Gaussian that maximises the ELBO, a lower bound on the log evidence.

    ELBO = E_q log p(y | t) - KL(q ‖ prior). Opper & Archambeau (2009).

    Args:
        hyper, starts: as for `Laplace`.
        mean_field: make q a product over the whitened values u, where t = mean + chol(K) u.

    Raises:
        InputError: an argument is out of range.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> bg.evidence(bg.fit(model, x, labels, bg.Variational())).bound
        True
    """

    mean_field: bool = eqx.field(default=False, kw_only=True)
    label = "ELBO"
    is_bound = True

    @property
    def takes_any_representation(self) -> bool:
        return not self.mean_field

    def is_exact(self, program: Program) -> bool:
        return super().is_exact(program) and not self.mean_field

    def inner(self, program: Program) -> Solver:
        if program.likelihood.noise_free or not program.representation.accepts_sites:
            raise UnsupportedError("Mean-field needs positive noise and a prior other than Vecchia. Use bg.Exact().")
        return VariationalSolver(mean_field=self.mean_field)

    def component(self, program: Program, point: Evaluation) -> tuple[LatentPosterior, bool]:
        component, converged = super().component(program, point)
        return SiteGaussian(point.sites, mean_field=True) if self.mean_field else component, converged
