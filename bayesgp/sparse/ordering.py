"""An order of a symmetric matrix's columns that keeps its Cholesky factor sparse. Davis (2006), chapter 7."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

HUB = 10  # a column with so many times √n entries goes last, as in Amestoy, Davis & Duff (1996)
TANGLED = 0.6  # if this share of the columns is within two links of a typical one, no order leaves the factor sparse


def _minimum_degree(pattern: sparse.csc_array) -> np.ndarray:
    """Liu's (1985) order, which SciPy gives only with a factorisation. This one drops nearly every entry."""
    dominant = sparse.csc_array(pattern + sparse.diags_array(2 * pattern.sum(axis=0) + 1), dtype=np.float32)
    dominant.indices, dominant.indptr = (
        each.astype(np.intc, copy=False) for each in (dominant.indices, dominant.indptr)
    )
    options = {"SymmetricMode": True}
    found = spilu(dominant, 1.0, 1.0, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options)
    return np.argsort(found.perm_c)


def _is_tangled(pattern: sparse.csc_array) -> bool:
    """Whether the links are so random, as those of crossed groups are, that the search for an order is wasted."""
    typical = np.argsort(np.diff(pattern.indptr))[pattern.shape[0] // 2]
    return bool(np.mean(pattern @ pattern[:, [typical]].toarray() > 0) > TANGLED)


def _within(pattern: sparse.csc_array, kept: np.ndarray) -> sparse.csc_array:
    return pattern if kept.all() else pattern[:, kept][kept]


def fill_reducing_order(pattern: sparse.csc_array, leading: slice = slice(0)) -> np.ndarray:
    """The `leading` columns go first. They should be many, in blocks that are not linked to each other."""
    every = np.arange(pattern.shape[0])
    is_later = ~np.isin(every, every[leading])
    rest, links = _within(pattern, is_later), pattern[:, leading][is_later]
    rest = sparse.csc_array(rest + links @ links.T) if links.nnz else rest
    is_hub = np.diff(rest.indptr) > HUB * rest.shape[0] ** 0.5
    rest, middle = _within(rest, ~is_hub), every[is_later][~is_hub]
    if len(middle) and not _is_tangled(rest):
        middle = middle[_minimum_degree(rest)]
    return np.r_[every[leading], middle, every[is_later][is_hub]]
