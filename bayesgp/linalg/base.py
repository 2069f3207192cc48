"""What every covariance and every posterior offers. A method uses these alone, and never sees how K is represented."""

from typing import NamedTuple

from bayesgp.linalg.functional import Conditional, Functional
from bayesgp.linalg.sites import ExactSites
from bayesgp.linalg.tape import Tape
from bayesgp.utilities.arrays import Array, ByRow, Latents, RowMatrices, Scalar, Tree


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


class Posterior(Tree):
    """The Gaussian ∝ N(f; 0, K) sites(f) at the training rows. It is NaN if that has no finite integral."""

    @property
    def log_normaliser(self) -> Array:
        """log ∫ N(f; 0, K) sites(f) df."""
        raise NotImplementedError

    @property
    def mean(self) -> Latents:
        """The mean of f."""
        raise NotImplementedError

    def marginals(self) -> RowMatrices:
        """The covariance of each row's outputs."""
        raise NotImplementedError

    def functional(self, functional: Functional) -> Conditional:
        """The posterior of linear functionals of f, at any inputs."""
        raise NotImplementedError

    def draws(self, noise: Array) -> Array:
        """f from each row of standard normal noise, of which 2C(n + rank) numbers are enough. Shape (count, n, C)."""
        raise NotImplementedError


class ExactPosterior(Posterior):
    """The posterior under normal noise, whose log normaliser is log N(residual; 0, K + D)."""

    sites: ExactSites

    @property
    def trace_term(self) -> Scalar:
        """What is added to the log normaliser when θ is learnt, for variance that the prior leaves out."""
        return 0.0

    def leave_one_out(self) -> tuple[ByRow, ByRow]:
        """Each residual's error when predicted from the others, and that error's variance.

        Rasmussen & Williams (2006), equation 5.12.
        """
        raise NotImplementedError

    def pull_back(self, tape: Tape, shared_noise: bool) -> ExactSites:
        """On the host: add the gradient of the log normaliser and the trace term in the kernel to the tape.

        Returns their gradient in the sites. With `shared_noise` all rows have one variance, so only the sum of its
        entries need be right.
        """
        raise NotImplementedError

    @property
    def mean(self) -> Latents:
        error, spread = self.leave_one_out()
        return (self.sites.residual - self.sites.variance / spread * error)[:, None]

    def marginals(self) -> RowMatrices:
        noise = self.sites.variance
        return (noise * (1 - noise / self.leave_one_out()[1]))[:, None, None]


class Covariance(Tree):
    """The prior N(0, K) of f at the training rows, for all outputs, at fixed hyperparameters.

    Each serves normal noise. One that is `Factored` serves any.
    """

    def regress(self, sites: ExactSites) -> ExactPosterior:
        """The posterior of one output under normal noise."""
        raise NotImplementedError
