"""Cross-validation of any fit by folds of rows, by groups, or forward in time."""

from typing import Any

import numpy as np

from bayesgp.assess import folding
from bayesgp.assess.folds import Split, split_of
from bayesgp.assess.leave_one_out import check_can_leave_out
from bayesgp.assess.transport import GOOD_K
from bayesgp.fits import Fit
from bayesgp.inference import warn
from bayesgp.prediction import joint
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.errors import InputError, UnsupportedError
from bayesgp.utilities.parallel import one_blas_thread
from bayesgp.utilities.progress import step
from bayesgp.utilities.runtime import float64, padded_size

BUDGET = 2e11  # multiplications for moving a posterior to all folds
MOST_DRAWS, MOST_TERMS = 1024, 10_000  # components in a fold; and their number times that of the groups
GROUP_FOLDS = (20, 200)  # the least and the most folds in which more groups than that are left out
REFITS = 5


def cross_validate(
    fit: Fit, *, groups: Any = None, folds: Any = None, forward: Any = None, refits: int | None = None, seed: int = 0
) -> Any:
    """How well a fit predicts rows that it has not seen: other rows, a new group, or the future.

    Each term is log p(y | the rows that its fold keeps), as the fit's own method would give it. A method that estimates
    the hyperparameters does so again in each fold. Draws are moved to each fold and weighed again, and a fold whose
    weights fail is refitted. Default priors stay as they were settled on all rows. Vehtari, Gelman & Gabry (2017);
    Bürkner, Gabry & Vehtari (2020). A term counts as many times as its row's weight, or its group's mean weight.

    Args:
        fit: a result of `fit` or `load`.
        groups: leave out one group at a time, and score its rows by their joint density. It names a column that the
            model uses, or holds a label for each row. Beyond 200 groups, or as few as 20 for a large fit, several
            are left out at once.
        folds: their number: 10 unless `groups` is given. Or each row's fold.
        forward: score the later half of the times in `folds` stretches, each from the earlier rows alone. It names a
            column that the model uses, or holds a number or a date for each row.
        refits: the most folds that are refitted where weights fail; 5 by default.
        seed: of the folds.

    Returns:
        ArviZ's `ELPDData`, with `elpd`, `se`, and a term in `elpd_i` for each group, or else for each scored row.
        `fold` has each row's fold, or -1. `refitted` and `flagged` list folds, and the flagged ones warn.

    Raises:
        InputError: `fit` is not a fit, or an argument does not suit its rows.
        UnsupportedError: the fit has no leave-one-out either, or a group has over 2,000 rows.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> bg.cross_validate(fit, groups=["a", "a", "b", "b", "c", "c"]).elpd_i.shape
        (3,)
    """
    if not isinstance(fit, Fit):
        raise InputError(f"A result of bayesgp.fit is needed, and this is a {type(fit).__name__}.")
    if refits is not None:
        check_count("refits", refits, least=0)
    result = quiet_validation(fit, split_for([fit], groups, forward, folds, seed), refits)
    warn(result.doubts)
    return result


def split_for(fits: list[Fit], groups: Any, forward: Any, folds: Any, seed: int = 0) -> Split:
    """The folds of `cross_validate`, with as many of groups as the costliest of the fits can afford."""
    for fit in fits:
        check_can_leave_out(fit)
    most = BUDGET / (folding.FEWEST * max(fit.state.program.work for fit in fits))
    split = split_of(fits, groups, forward, folds, seed, int(np.clip(most, *GROUP_FOLDS)))
    if split.scheme == "groups" and (largest := np.bincount(split.unit).max()) > joint.MOST_ROWS:
        raise UnsupportedError(
            f"A group has {largest:,} rows, and a joint density takes at most {joint.MOST_ROWS:,}. To score its rows "
            "one by one, give each row's group as folds=."
        )
    return split


@float64
@step("cross-validation", "folds")
def quiet_validation(fit: Fit, split: Split, refits: int | None = None) -> Any:
    """`cross_validate` without its warnings."""
    by_group = split.scheme == "groups"
    count = len(split.labels) if by_group else len(split.fold)
    most = min(MOST_DRAWS, MOST_TERMS // len(split.labels)) if by_group else MOST_DRAWS
    draws = folding.affordable_draws(fit, split, BUDGET, most)
    terms, k, refitted, flagged = np.zeros(count), np.zeros(count), [], []
    with one_blas_thread():
        for fold, folded in folding.without_folds(fit, split, draws, REFITS if refits is None else refits):
            where, values, precise = (_group_terms if by_group else _row_terms)(folded.fit, split, fold)
            terms[where], k[where], draws = values, folded.k, len(folded.fit.state.mixture)
            refitted += [fold] * folded.refitted
            if not (folded.reliable and precise and np.isfinite(values).all()):
                flagged.append(fold)

    counts = fit.state.program.row_weights(fit.state.mixture.theta[0])
    if by_group:
        counts = np.bincount(split.unit, counts) / np.bincount(split.unit)
    terms = counts * np.where(counts > 0, terms, 0.0)

    held = folding.holds_hyperparameters(fit)
    steps = [split.description, "each fitted again" if held else "importance weights"]
    notes: dict[str, Any] = {
        "scheme": split.scheme,
        "fold": split.fold,
        "hyperparameters": "none" if not fit.state.program.size else "refitted" if held else "integrated",
        "method": ", ".join(steps + [f"{len(refitted)} folds refitted"] * bool(refitted)),
        "refitted": np.sort(np.array(refitted, int)),
        "flagged": np.sort(np.array(flagged, int)),
        "doubts": folding.doubts_about(len(flagged), split, len(refitted)),
    }
    shown = np.arange(count) if by_group else split.scored
    notes["se"] = total_error(terms[shown], split)
    index = ("group", split.labels) if by_group else ("row", shown)
    return arviz_adapter.kfold_data(terms[shown], None if np.isnan(k).any() else k[shown], GOOD_K, draws, index, notes)


def total_error(terms: np.ndarray, split: Split) -> float:
    """The standard error of the sum of the terms of `cross_validate`, or of their differences."""
    with np.errstate(invalid="ignore"):
        centred = terms - terms.mean()
        if split.scheme == "forward":
            centred = np.bincount(split.unit[split.scored], centred)
        return float(np.sqrt(np.sum(centred**2) * len(centred) / (len(centred) - 1)))


def _row_terms(fit: Fit, split: Split, fold: int) -> tuple[np.ndarray, np.ndarray, bool]:
    rows, state = split.rows(fold), fit.state
    padded = np.resize(rows, split.largest)
    return rows, state.predict(state.encoded[padded]).log_prob(training_y(fit)[padded])[: len(rows)], True


def _group_terms(fit: Fit, split: Split, fold: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Groups of like size are padded to one shape, which is the same in every fold."""
    state, sizes = fit.state, np.bincount(split.unit)
    order, starts = np.argsort(split.unit, kind="stable"), np.cumsum(sizes) - sizes
    fold_of = split.fold[order[starts]]
    kinds = np.array([padded_size(int(size)) if size > 32 else 0 for size in sizes])
    own = np.flatnonzero(fold_of == fold)
    values, errors = np.zeros((2, len(sizes)))
    for kind in np.unique(kinds[own]):
        chosen, alike = own[kinds[own] == kind], kinds == kind
        padded = np.resize(chosen, np.bincount(fold_of[alike]).max())
        places = np.arange(sizes[alike].max())
        rows = order[starts[padded, None] + places % sizes[padded, None]].ravel()
        counts = places < sizes[padded, None]
        y = np.asarray(state.program.y[rows])
        are_draws = state.outcome.rule != "quadrature"
        found = joint.by_block(state.part(state.encoded[rows]), y, state.target, counts, fold, are_draws)
        values[chosen], errors[chosen] = (each[: len(chosen)] for each in found)
    return own, values[own], bool(errors.max() < 2.5 * joint.MOST_ERROR)


def training_y(fit: Fit) -> np.ndarray:
    """y as the user gave it."""
    classes = fit.state.target.classes
    return fit.state.observed if classes is None else classes[fit.state.observed]
