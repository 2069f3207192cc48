"""The methods that approximate the posterior of t, as users name them."""

import dataclasses
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np

from bayesgp.approximate import integrate
from bayesgp.approximate.dual import dual_mode
from bayesgp.approximate.ep import ep_solver
from bayesgp.approximate.exact import exact
from bayesgp.approximate.iterative import by_conjugate_gradients
from bayesgp.approximate.laplace import laplace
from bayesgp.approximate.outer import Point, Surface
from bayesgp.approximate.solution import Solver
from bayesgp.approximate.subset import telling_subset
from bayesgp.approximate.variational import variational_solver
from bayesgp.covariance import Dense
from bayesgp.covariance.base import check_count
from bayesgp.errors import InputError, UnsupportedError
from bayesgp.kernels.base import Checked
from bayesgp.posterior import Conjugate, Diagnostics, Evidence, Form, Gaussians, Mixture, Outcome
from bayesgp.program import Program

PRECISE = {"map": 1e-3, "ml": 1e-3, "integrate": 0.02}  # the gradient at which the search for a maximum stops


class Method(eqx.Module, metaclass=Checked):
    """A way from a program to its posterior."""

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        raise NotImplementedError

    @property
    def factorises(self) -> bool:
        """Whether it factorises the covariance of all rows."""
        return True

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def refuse(self, program: Program, reason: str) -> UnsupportedError:
        """The error for a model that this method cannot serve, which names those that can."""
        family, others = program.layout.family, ["MAP", "Laplace", "EP", "Variational", "NUTS", "Gibbs", "SMC"]
        cannot = {"Laplace": family == "kinked", "EP": program.shape[1] > 1}
        able = ["NUTS(scheme='joint')"] if family == "mixing" else [name for name in others if not cannot.get(name)]
        return UnsupportedError(
            f"{type(self).__name__} cannot serve {program.model.name}: {reason}. Use {', '.join(able)}."
        )

    def need_rows(self, program: Program) -> None:
        """Refuse a likelihood that is not a product over rows."""
        if program.layout.family == "mixing":
            raise self.refuse(program, program.layout.unpredictable)


class Approximation(Method):
    """A Gaussian over t at each θ. Under normal noise that Gaussian is exact, whatever the method.

    Args:
        hyper: "map" maximises evidence times prior over the hyperparameters, on their unconstrained scale; "ml"
            maximises the evidence alone; "integrate" averages over them.
        starts: local searches for that maximum. The default is 3, or 1 where a step is dear.
    """

    hyper: str = "map"
    starts: int | None = eqx.field(default=None, kw_only=True)
    label: ClassVar[str] = ""  # of its evidence

    def __check_init__(self) -> None:
        if self.hyper not in PRECISE:
            raise InputError(f"hyper must be 'map', 'ml' or 'integrate', and is {self.hyper!r}.")
        if self.starts is not None:
            check_count("starts", self.starts)

    def inner(self, program: Program) -> Solver:
        """The solver for noise that is not normal."""
        raise NotImplementedError

    def is_exact(self, program: Program) -> bool:
        return program.layout.family == "normal"

    def surface(self, program: Program) -> Surface:
        self.need_rows(program)
        return Surface(exact if self.is_exact(program) else self.inner(program), program, self.hyper != "ml")

    def component(self, program: Program, point: Point) -> tuple[Form, bool]:
        """q(t) at one θ, and whether it converged."""
        return Conjugate() if self.is_exact(program) else Gaussians(point.sites), bool(point.converged)

    def evidence_name(self, program: Program) -> str:
        return "closed form" if self.is_exact(program) else self.label

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        surface, name = self.surface(program), self.evidence_name(program)
        tops = surface.maxima(self.starts, rng, PRECISE[self.hyper])
        if self.hyper == "integrate" and program.size:
            covariance = surface.covariance(tops[0])
            if program.size <= 3:
                found = integrate.grid(surface, tops, covariance)
            else:
                found = integrate.importance(surface, tops, covariance, rng)
            kept = np.flatnonzero(found.weights > 1e-9)
            points, weights, doubts = [found.points[i] for i in kept], found.weights[kept], found.doubts
            value, se, name, integrates = found.value, found.se, f"{name} with {found.rule}", "t and hyperparameters"
        else:
            top = surface.polish(tops[0])
            points, weights, doubts = [top], np.ones(1), surface.doubts(top)
            value, se, integrates = top.log_evidence, 0.0, "t"

        forms, converged = zip(*(self.component(program, point) for point in points))
        weights = weights / weights.sum()
        if weights @ ~np.array(converged) > 0.02:
            doubts.append(f"{type(self).__name__} did not converge for t. Use bg.NUTS().")
        form = jax.tree.map(lambda *leaves: np.stack(leaves), *forms)
        mixture = Mixture(program, np.array([point.theta for point in points]), weights, form)
        evidence = Evidence(float(value), float(se), name, integrates, name.startswith("ELBO"), tuple(doubts))
        return Outcome(mixture, Diagnostics(not doubts, doubts=tuple(doubts)), evidence)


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

    def run(self, program: Program, rng: np.random.Generator) -> Outcome:
        if self.factorises:
            return super().run(program, rng)
        self.surface(program)  # refuses the models that this method cannot serve
        if program.layout.family == "kinked" or program.layout.noise_free or not isinstance(program.approx[0], Dense):
            raise UnsupportedError(
                "solver='cg' needs positive noise with curvature, and no approx=. Use solver='direct'."
            )
        theta, doubts = np.zeros(0), []
        if program.size:
            pilot = super().run(telling_subset(program, rng), rng)
            theta, doubts = pilot.mixture.theta[0], list(pilot.diagnostics.doubts)
        return by_conjugate_gradients(program, theta, doubts, isinstance(self, MAP), self.iterations, self.rank)


class Exact(Solvable):
    """The closed form for normal noise. It takes `hyper` and `starts`, as every approximation does.

    With `solver="cg"` the mean is exact, and the variance is an upper bound that tightens as `rank` grows.
    """

    def inner(self, program: Program) -> Solver:
        raise self.refuse(program, "its noise is not normal about t")


class Laplace(Approximation):
    """The Gaussian with the mode and the curvature of the posterior of t."""

    label = "Laplace"

    def inner(self, program: Program) -> Solver:
        if program.layout.family == "kinked":
            raise self.refuse(program, "its log likelihood has no curvature")
        return laplace


class MAP(Solvable):
    """The mode of t at type-II hyperparameters, plugged in, so that the latent sd is 0.

    The hyperparameters and the evidence are those of `Laplace`, or of `EP` where the noise has no curvature.
    `solver="cg"` finds the mode by conjugate gradients.
    """

    def inner(self, program: Program) -> Solver:
        return ep_solver() if program.layout.family == "kinked" else laplace

    def evidence_name(self, program: Program) -> str:
        return {"normal": "closed form", "kinked": "EP"}.get(program.layout.family, "Laplace")

    def component(self, program: Program, point: Point) -> tuple[Form, bool]:
        sites, closed = dual_mode(program, point.theta) if program.layout.family == "kinked" else (point.sites, True)
        form = Conjugate(plug_in=True) if self.is_exact(program) else Gaussians(sites, plug_in=True)
        return form, closed and bool(point.converged)


class EP(Approximation):
    """Expectation propagation: the Gaussian that matches each row's mean and variance. For one latent value a row."""

    label = "EP"

    def inner(self, program: Program) -> Solver:
        if program.shape[1] > 1:
            raise self.refuse(program, f"it has {program.shape[1]} latent values in each row")
        # The evidence is stationary in the sites, so the many points of an integral need not settle as far.
        return ep_solver(1e-3) if self.hyper == "integrate" else ep_solver()


class Variational(Approximation):
    """The Gaussian that maximises the ELBO, a lower bound on the log evidence.

    With `mean_field` it is a product over the whitened values u, where t = mean + chol(K) u.
    """

    mean_field: bool = eqx.field(default=False, kw_only=True)
    label = "ELBO"

    def is_exact(self, program: Program) -> bool:
        return super().is_exact(program) and not self.mean_field

    def inner(self, program: Program) -> Solver:
        if program.layout.noise_free or not program.approx[0].has_factor:
            raise UnsupportedError("Mean-field needs positive noise and a prior other than Vecchia. Use bg.Exact().")
        return variational_solver(mean_field=self.mean_field)

    def component(self, program: Program, point: Point) -> tuple[Form, bool]:
        form, converged = super().component(program, point)
        return Gaussians(point.sites, mean_field=True) if self.mean_field else form, converged
