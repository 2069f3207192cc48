"""Gaussian sites: one Gaussian factor for each row, in place of its likelihood. Everything is about f = t - mean."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from bayesgp.utilities.arrays import Array, ByRow, Latents, RowMatrices, namespace

T = TypeVar("T")


class Sites(NamedTuple):
    """Π_i exp(b_iᵀf_i - ½ f_iᵀW_i f_i). W may be indefinite."""

    precision: RowMatrices  # W
    shift: Latents  # b

    @classmethod
    def flat(cls, n: int, outputs: int) -> "Sites":
        """Sites that leave the prior as it is."""
        return cls(np.zeros((n, outputs, outputs)), np.zeros((n, outputs)))

    @classmethod
    def through(cls, f: Latents, slope: Latents, precision: RowMatrices) -> "Sites":
        """The sites whose logarithm has the given slope at f."""
        return cls(precision, slope + times(precision, f))

    def towards(self, other: "Sites", share: float) -> "Sites":
        """The sites that lie a share of the way to others."""
        return Sites(*(own + share * (wanted - own) for own, wanted in zip(self, other)))

    def slope(self, f: Latents) -> Latents:
        """The gradient of the log sites at f. At the posterior mean it is α = K⁻¹f."""
        return self.shift - times(self.precision, f)


class AxisSites(NamedTuple):
    """Sites that are independent along orthogonal axes among the outputs, so that each axis is solved alone.

    Axis a is column a of `rotation`. The last axes may have no sites. Only outputs with one kernel may be rotated.
    """

    precisions: tuple[ByRow, ...]
    shifts: tuple[ByRow, ...]
    rotation: Array  # (C, C)

    def joined(self) -> Sites:
        """The same sites, on the outputs themselves."""
        axes = self.rotation[:, : len(self.shifts)].T
        xp = namespace(*self.shifts, axes)
        precision = sum(W[:, None, None] * axis[:, None] * axis for W, axis in zip(self.precisions, axes))
        return Sites(xp.asarray(precision), xp.asarray(sum(b[:, None] * axis for b, axis in zip(self.shifts, axes))))


class ExactSites(NamedTuple):
    """Π_i N(residual_i; f_i, variance_i): the likelihood itself under normal noise. A variance may be 0."""

    residual: ByRow
    variance: ByRow

    def natural(self) -> Sites:
        """The same sites less their constant, if no variance is 0."""
        return Sites(1 / self.variance[:, None, None], (self.residual / self.variance)[:, None])


def times(W: RowMatrices, f: Latents) -> Latents:
    """W_i f_i for each row."""
    return W[..., 0] * f if W.shape[-1] == 1 else (W * f[..., None, :]).sum(axis=-1)


def each_output(parts: Sequence[T], outputs: int) -> list[T]:
    """One entry for each output, from one shared entry or one each."""
    return list(parts) * (outputs // len(parts))
