"""Refuses a fit whose matrices are too large for memory."""

import os
from pathlib import Path

from bayesgp.covariance.weight_space import BATCH
from bayesgp.errors import InputError
from bayesgp.program.reader import Program

MATRICES = 10  # factors and work arrays alive at once, at the peak of a gradient


def available_memory() -> float:
    """Bytes of memory of this machine or container; 16 GB where the system does not say."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 16e9
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.is_file() else ""
    return min(total, int(text)) if text.isdigit() else total


def check_memory(program: Program, remedy: str = "") -> None:
    """Refuse at once a fit whose matrices cannot be held."""
    (n, C), r = program.shape, program.rank
    rows = min(n, BATCH) if program.likelihood.conjugate else n
    usual = f"Lower the {program.representation.resolution}."
    if program.representation.exact:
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
