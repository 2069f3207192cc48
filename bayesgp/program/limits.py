"""Refuses a fit whose matrices are too large for memory."""

import contextlib
from pathlib import Path

import psutil

from bayesgp.linalg.algebra import BATCH
from bayesgp.program.reader import Program
from bayesgp.utilities.errors import InputError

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
    (n, C), r = program.shape, program.width
    rows = min(n, BATCH) if program.likelihood.conjugate and r == program.rank else n
    usual = "Lower the rank or the size."
    if program.representation.exact:
        usual = "Use approx=bg.Nystrom(500); in up to 3 dimensions also bg.Hilbert() or bg.Vecchia(20)."
    needed = program.representation.memory(n, C)
    if needed is not None:
        require_memory(needed, n, "Use fewer rows, or drop or merge a grouping.")
    else:
        require_memory(8 * (MATRICES * max(rows, r) * r * C**2 + n * r), n, remedy or usual)


def require_memory(needed: float, n: int, remedy: str) -> None:
    """Refuse a fit of n rows that needs more bytes than there are."""
    if needed > (there := available_memory()):
        raise InputError(
            f"This fit of {n:,} rows needs about {needed / 1e9:,.0f} GB, and there are {there / 1e9:,.0f}. {remedy}"
        )
