"""A representation: what a fit settles once about the covariance of t, and from which it builds it at each θ."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bayesgp.kernels import Kernel
from bayesgp.linalg import Covariance, Factored, Sites
from bayesgp.linalg.compiled import CompiledCovariance, Recipe
from bayesgp.utilities.arguments import Checked
from bayesgp.utilities.arrays import Array, Latents, Module, is_tracing
from bayesgp.utilities.errors import UnsupportedError

ENTRY = 100  # multiplications that take as long as one entry of a kernel


class Prior(NamedTuple):
    """The GP at one θ, on the training rows or on new ones."""

    kernels: tuple[Kernel, ...]  # one for all outputs, or one for each
    X: Any  # their inputs, (n, d)
    loc: Any  # the mean, (n, C)
    own_mean: Any  # what of it is in no kernel, in one or more parts of C columns each


class Representation(Module, metaclass=Checked):
    """A way to represent K. A program has one for each kernel, all of one class."""

    accepts_sites: ClassVar[bool] = True  # whether it serves any noise and gives joint draws, or normal noise alone
    exact: ClassVar[bool] = False  # whether it is the kernel's own K at every θ
    local: ClassVar[bool] = False  # whether it matches that only near the θ for which it was settled
    approximates: ClassVar[bool] = True  # whether it is meant to be another prior than the exact GP
    low_rank: ClassVar[bool] = False  # whether it leaves out part of the prior variance
    separates_terms: ClassVar[bool] = True  # whether one term's posterior rests on all rows, as it must
    has_fixed_columns: ClassVar[bool] = False  # whether `with_gram` saves work
    is_recursive: ClassVar[bool] = False  # whether it goes row by row, and so runs only in compiled code
    stays_on_host: ClassVar[bool] = False  # whether compiled code only calls it, without a gradient in θ
    starts_on_subset: ClassVar[bool] = False  # whether a search begins on a few rows, since its own steps are costly
    resolution: ClassVar[str] = "rank"  # the argument that makes it finer

    # Every representation gives these two.

    @classmethod
    def build(cls, settled: Sequence[Self], prior: Prior, truncated: bool = False) -> Factored:
        """The covariance of f. If it is `truncated` it may have fewer weights than `dimension`, where that is exact."""
        raise NotImplementedError

    def dimension(self, kernel: Kernel, X: Array) -> int:
        """The rank r: the number of weights of an output."""
        raise NotImplementedError

    # The rest have defaults.

    @classmethod
    def for_normal_noise(cls, settled: Sequence[Self], prior: Prior) -> Covariance:
        """The same covariance, in the form that is quickest to `regress`."""
        return cls.build(settled, prior, truncated=True)

    def adapted(self, normal: bool) -> "Representation":
        """What this representation becomes under noise that is `normal` or not. It precedes `settle`."""
        return self

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        """This representation with its subset, domain or neighbours chosen, for a typical kernel."""
        return self

    def interpolating(self, kernel: Kernel, X: np.ndarray) -> Self:
        """This representation, made ready for sites of variance 0."""
        if self.low_rank:
            raise UnsupportedError("A low-rank prior cannot interpolate. Leave out approx=, or let noise be positive.")
        return self

    def seen_at(self, priors: Sequence[Prior], k: int) -> Self:
        """That of kernel k, which `has_fixed_columns` if the GP at several θ shows that its columns do not move."""
        return self

    @classmethod
    def with_gram(cls, settled: Sequence[Self], prior: Prior, sites: Sites) -> tuple[Self, ...]:
        """The representations, ready to be conditioned on multiples of these sites at many θ."""
        return tuple(settled)

    @classmethod
    def errors(cls, settled: Sequence[Self], prior: Prior, rows: np.ndarray) -> Latents:
        """The variance of the exact GP's f less this one's, at some rows. For one that is `local`."""
        return cls.build(settled, prior).errors(rows)  # type: ignore[attr-defined]

    def width(self, rank: int) -> int:
        """The numbers that a factor holds for each row, which is less than the rank if it is sparse or truncated."""
        return rank

    def memory(self, n: int, outputs: int) -> float | None:
        """The bytes that a fit needs, if its `width` does not tell."""
        return None

    def move_work(self, n: int, rank: int) -> float:
        """The multiplications for a new θ under the same sites, in a sampler."""
        return n * self.width(rank) * (self.width(rank) + ENTRY)

    def for_fewer_rows(self) -> "Representation | None":
        """One of the same kind, to be settled on a part of the rows, if a search over θ gains by starting there."""
        return None

    def doubled(self) -> "Representation":
        """A new one with twice the `resolution`. For one that `approximates`."""
        return type(self)(2 * getattr(self, self.resolution))  # type: ignore[call-arg]

    def outside(self, X: np.ndarray) -> np.ndarray:
        """Which new rows this representation cannot predict, shape (m,)."""
        return np.zeros(len(X), dtype=bool)

    def describe(self, kernel: Kernel, X: Array) -> list[str]:
        """What represents each of the kernel's summands, in words."""
        return [repr(self)] * len(kernel.terms)


class RecursiveRepresentation(Representation):
    """One for a single output, whose covariance is written in JAX alone."""

    is_recursive = True

    def covariance(self, kernel: Kernel, X: Array) -> Any:
        """In compiled code."""
        raise NotImplementedError

    @classmethod
    def build(cls, settled: Sequence[Self], prior: Prior, truncated: bool = False) -> Factored:
        if prior.loc.shape[1] > 1:
            raise UnsupportedError(f"{settled[0]!r} serves one latent function. For several use approx=Nystrom(rank).")
        recipe = Recipe(cls.covariance, (settled[0], prior.kernels[0], prior.X))
        return recipe() if is_tracing(prior.X) else CompiledCovariance(recipe)
