"""What the linear algebra cannot do: matrices too large for memory, and singular ones."""

import contextlib
from pathlib import Path

import numpy as np
import psutil

from bayesgp.covariance import Approx, Dense, Vecchia
from bayesgp.errors import InputError, UnsupportedError
from bayesgp.kernels import Kernel
from bayesgp.program.reader import Program
from bayesgp.runtime import Array, compiled

MATRICES = 10  # factors and work arrays alive at once, at the peak of a gradient


def available_memory(root: Path = Path("/")) -> float:
    """Bytes of memory of this machine, or less if a Linux control group limits it, as in a container or a batch job."""
    limits = [psutil.virtual_memory().total]
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.is_file() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in [own, *own.parents]:  # a limit binds every group below it
            with contextlib.suppress(OSError, ValueError):  # not visible from here, or "max"
                limits.append(int((mount / folder / name).read_text()))
    return min(limits)


def check_memory(program: Program, remedy: str = "") -> None:
    """Refuse at once a fit whose matrices cannot be held."""
    (n, C), r, approx = program.shape, program.layout.width, program.approx[0]
    if isinstance(approx, Vecchia) and program.layout.family != "normal":
        raise UnsupportedError(
            "Vecchia serves normal noise only. For other noise use approx=Nystrom(rank) or Hilbert()."
        )
    rows = n if isinstance(approx, Dense) or program.layout.family != "normal" else min(n, 4096)
    usual = "Lower the rank or the size."
    if isinstance(approx, Dense):
        usual = (
            "Use approx=bg.Nystrom(500); in up to 3 dimensions also bg.Hilbert(), or bg.Vecchia(20) for normal noise."
        )
    require_memory(8 * (MATRICES * max(rows, r) * r * C**2 + n * r), n, remedy or usual)


def require_memory(needed: float, n: int, remedy: str) -> None:
    """Refuse a fit of n rows that needs more bytes than there are."""
    if needed > (there := available_memory()):
        raise InputError(
            f"This fit of {n:,} rows needs about {needed / 1e9:,.0f} GB, and there are {there / 1e9:,.0f}. {remedy}"
        )


@compiled
def _matrix(kernel: Kernel, X: Array) -> Array:
    return kernel.matrix(X)


def interpolating(approx: Approx, kernel: Kernel, X: np.ndarray) -> Approx:
    """The covariance for noise = 0, which knows how far K falls short of full rank.

    A kernel of few features shows a cliff in its spectrum. A smooth kernel has none, and loses rank only to repeats.
    """
    if isinstance(approx, Vecchia):
        return approx
    if not isinstance(approx, Dense):
        raise UnsupportedError("A low-rank prior cannot interpolate. Leave out approx=, or let noise be positive.")
    K = _matrix(kernel, X)
    spectrum = np.linalg.eigvalsh(K)[::-1]
    rank = int(np.sum(spectrum > 1e-14 * len(K) * spectrum[0]))
    if rank == len(K) or spectrum[rank - 1] < 1e-7 * spectrum[0]:
        rank = len(np.unique(K, axis=0))
    return Dense(nullity=len(K) - rank)
