"""What every covariance offers. A method uses these interfaces alone, and never sees how K is represented."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self, overload

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance.algebra import in_turn
from bayesgp.covariance.functional import Conditional, Functional
from bayesgp.covariance.sites import AxisSites, ExactSites, Sites
from bayesgp.kernels import Kernel
from bayesgp.utilities.arguments import Checked
from bayesgp.utilities.arrays import Array, ByRow, Latents, RowMatrices, Scalar
from bayesgp.utilities.errors import UnsupportedError


class LatentPoint(NamedTuple):
    """A value of f, with the weights by which a covariance knows it. All three fields are linear in f.

    fᵀK⁻¹f = ⟨weights, dual⟩. For f = Φu both are u; for f = Kα they are α and f.
    """

    f: Latents
    weights: Array
    dual: Array

    @property
    def penalty(self) -> Array:
        """½ fᵀK⁻¹f."""
        return 0.5 * (self.weights * self.dual).sum()

    def moved(self, step: "LatentPoint", length: Scalar) -> "LatentPoint":
        """This point plus `length` times a step."""
        return LatentPoint(*(here + length * along for here, along in zip(self, step)))


class Posterior(eqx.Module):
    """The Gaussian ∝ N(f; 0, K) sites(f) at the training rows. It is NaN if that has no finite integral."""

    @property
    @abstractmethod
    def log_normaliser(self) -> Array:
        """log ∫ N(f; 0, K) sites(f) df."""

    @property
    @abstractmethod
    def mean(self) -> Latents:
        """The mean of f."""

    @abstractmethod
    def marginals(self) -> RowMatrices:
        """The covariance of each row's outputs."""

    @abstractmethod
    def functional(self, functional: Functional) -> Conditional:
        """The posterior of linear functionals of f, at any inputs."""

    def draw(self, noise: Array) -> Latents:
        """f from standard normal noise, of which 2C(n + rank) numbers are always enough. Needs `accepts_sites`."""
        raise NotImplementedError


class ExactPosterior(Posterior):
    """The posterior under `ExactSites`. Its log normaliser, log N(residual; 0, K + D), can be differentiated."""

    sites: ExactSites

    @abstractmethod
    def leave_one_out(self) -> tuple[ByRow, ByRow]:
        """Each residual's error when predicted from the others, and that error's variance.

        Rasmussen & Williams (2006), equation 5.12.
        """

    @property
    def trace_term(self) -> Scalar:
        """What is added to the log normaliser when θ is learnt, for variance that the prior leaves out."""
        return 0.0

    @property
    def mean(self) -> Latents:
        error, spread = self.leave_one_out()
        return (self.sites.residual - self.sites.variance / spread * error)[:, None]

    def marginals(self) -> RowMatrices:
        noise = self.sites.variance
        return (noise * (1 - noise / self.leave_one_out()[1]))[:, None, None]


class SitePosterior(Posterior):
    """The posterior under `Sites` or `AxisSites`, with what Newton's method, EP and the samplers need of it."""

    covariance: eqx.AbstractVar["Covariance"]  # the prior

    @property
    @abstractmethod
    def half_log_det(self) -> Array:
        """½ log det(I + KW)."""

    @property
    @abstractmethod
    def mode(self) -> LatentPoint:
        """The mean, with its weights."""

    @abstractmethod
    def transform(self, z: Array) -> LatentPoint:
        """The draw that C · rank standard normal numbers give."""

    @abstractmethod
    def whiten(self, weights: Array) -> Array:
        """The z that `transform` takes to these weights."""

    @abstractmethod
    def newton_step(self, point: LatentPoint, slope: Latents) -> LatentPoint:
        """(K⁻¹ + W)⁻¹ (slope - K⁻¹f) at a point f."""

    @abstractmethod
    def columns(self, rows: Array, axis: int) -> LatentPoint:
        """Under `AxisSites`, the covariance of f with each of some rows along an axis. Fields gain a first axis."""

    @abstractmethod
    def pullback(self, covariance: "Covariance", sites: Sites, left: Latents, right: Latents) -> Array:
        """A scalar whose gradient through `covariance` is that of ½ (leftᵀ K right - log det(I + KW)).

        With left = right = α, that is the gradient of the log normaliser. Rasmussen & Williams (2006), equation 5.27.
        """

    @abstractmethod
    def mean_field(self) -> "SitePosterior":
        """The Gaussian with this mean and independent weights that lies closest to this one."""

    @abstractmethod
    def with_prior(self, covariance: "Covariance") -> Self:
        """The same distribution of the weights, which another covariance turns into f."""

    @property
    def mean(self) -> Latents:
        return self.mode.f

    def draw(self, noise: Array) -> Latents:
        return self.transform(noise[: self.mode.weights.size]).f

    def cavity_marginals(self, sites: Sites, V: RowMatrices) -> RowMatrices:
        """Each row's covariance without its own site: (V⁻¹ - W)⁻¹ for the `marginals` V."""
        kept = jnp.eye(V.shape[1]) - V @ sites.precision
        return V / kept if V.shape[1] == 1 else in_turn(jnp.linalg.solve, kept, V)


class Shortfall(NamedTuple):
    """How a low-rank prior falls short of its kernel, for the output where it is worst."""

    missed: Array  # the share of the prior variance
    reachable: Array  # the share that a higher rank would hold
    against_noise: Array  # that variance over the noise's, which is 1 over the likelihood's curvature
    determined: Array  # the share of the weights that the data determine, tr(I - (I + ΦᵀWΦ)⁻¹) / r


class Covariance(eqx.Module):
    """The prior N(0, K) of f at the training rows, for all outputs, at fixed hyperparameters.

    Building one only traces its factorisation: what a compiled function does not use is never computed.
    """

    @overload
    def condition(self, sites: ExactSites) -> ExactPosterior: ...
    @overload
    def condition(self, sites: Sites | AxisSites) -> SitePosterior: ...
    def condition(self, sites: ExactSites | Sites | AxisSites) -> Posterior:
        """The prior times Gaussian sites."""
        return self.regress(sites) if isinstance(sites, ExactSites) else self.combine(sites)

    @abstractmethod
    def regress(self, sites: ExactSites) -> ExactPosterior:
        """`condition` for normal noise and one output."""

    # The rest is given by the covariances whose `Approx` declares `accepts_sites`.

    def combine(self, sites: Sites | AxisSites) -> SitePosterior:
        """`condition` for any sites."""
        raise NotImplementedError

    def latent(self, weights: Array) -> LatentPoint:
        """The point with these weights, of shape (C, rank). Standard normal weights give a draw from the prior."""
        raise NotImplementedError

    def given(self, weights: Array, functional: Functional) -> Conditional:
        """Linear functionals of f, given the weights."""
        raise NotImplementedError

    def times(self, v: Latents) -> Latents:
        """Kv."""
        raise NotImplementedError

    def shortfall(self, rows: Array, curvature: Latents) -> Shortfall:
        """Judged on some rows, with the likelihood's curvature there. Needs `low_rank`."""
        raise NotImplementedError

    def errors(self, rows: Array) -> Latents:
        """The variance of the exact GP's f less this one's, at some rows. Needs `local`."""
        raise NotImplementedError


class Approx(eqx.Module, metaclass=Checked):
    """A way to represent K. What it takes from the training inputs is settled once, when the fit starts."""

    accepts_sites: ClassVar[bool] = True  # whether it serves any noise and gives joint draws, or normal noise alone
    exact: ClassVar[bool] = False  # whether it is the kernel's own K, on any subset of the rows
    low_rank: ClassVar[bool] = False  # whether it leaves out part of the prior variance
    bounded: ClassVar[bool] = False  # whether new rows can lie `outside`
    separates_terms: ClassVar[bool] = True  # whether one term's posterior rests on all rows, as it must
    local: ClassVar[bool] = False  # whether it matches the exact GP only near the θ for which it was settled
    approximates: ClassVar[bool] = True  # whether it is another prior than the exact GP
    has_fixed_columns: ClassVar[bool] = False  # whether `expecting` saves work
    starts_on_subset: ClassVar[bool] = False  # whether a search begins on a few rows, since its own steps are costly
    resolution: ClassVar[str] = "rank"  # the argument that makes it finer

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        """This representation with its subset, domain or neighbours chosen, for a typical kernel."""
        return self

    def adapted(self, kernels: Sequence[Kernel], X: np.ndarray, normal: bool) -> "Approx":
        """This representation with what all kernels share, for noise that is `normal` or not. It precedes `settle`."""
        return self

    def interpolating(self, kernel: Kernel, X: np.ndarray) -> Self:
        """This representation, made ready for sites of variance 0."""
        if self.low_rank:
            raise UnsupportedError("A low-rank prior cannot interpolate. Leave out approx=, or let noise be positive.")
        return self

    @classmethod
    @abstractmethod
    def build(cls, settled: Sequence[Self], kernels: Sequence[Kernel], X: Array, outputs: int) -> Covariance:
        """The covariance of the rows of X. The outputs have one kernel or one each, with an `Approx` for each."""

    @abstractmethod
    def dimension(self, kernel: Kernel, X: Array) -> int:
        """The rank r: the number of weights of an output. A factorisation costs about n r²."""

    def width(self, rank: int) -> int:
        """The numbers that a factor holds for each row, which is less than the rank if it is sparse."""
        return rank

    def move_work(self, n: int, rank: int) -> float:
        """The multiplications for a new θ under the same sites. An entry of a kernel counts as a hundred."""
        return n * self.width(rank) * (self.width(rank) + 100)

    def for_fewer_rows(self) -> "Approx | None":
        """One of the same kind, to be settled on a part of the rows, if a search over θ gains by starting there."""
        return None

    def doubled(self) -> "Approx":
        """A new one with twice the `resolution`. Needs `approximates`."""
        return type(self)(2 * getattr(self, self.resolution))  # type: ignore[call-arg]

    def starting_at(self, modes: np.ndarray | None) -> Self:
        """The same with other `starts`. Needs `local`."""
        raise NotImplementedError

    @property
    def starts(self) -> np.ndarray | None:
        """If it is `local`: the modes of θ for which it was settled, shape (modes, d)."""
        return None

    def on_fixed_columns(self, kernels: Sequence[Kernel], X: np.ndarray) -> "Approx":
        """An equal that `has_fixed_columns`, if one kernel at several θ shows that there is one; else this."""
        return self

    def expecting(self, sites: Sites) -> Self:
        """This representation, ready to be conditioned on multiples of these sites at many θ. For compiled code."""
        return self

    def describe(self, kernel: Kernel, X: Array) -> list[str]:
        """What represents each of the kernel's terms, in words."""
        return [repr(self)] * len(kernel.terms)

    def lost_dimensions(self) -> int:
        """Without noise, the number of directions in which y cannot vary."""
        return 0

    def outside(self, X: np.ndarray) -> np.ndarray:
        """Which new rows this representation cannot predict, shape (m,)."""
        return np.zeros(len(X), dtype=bool)
