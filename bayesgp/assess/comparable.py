"""Which fits can be weighed against each other."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesgp.fits import Fit
from bayesgp.posterior import Evidence
from bayesgp.program.censored import ranges
from bayesgp.tables.encoding.rows import INTERVAL
from bayesgp.utilities.errors import InputError


def check_fits(fits: Any) -> None:
    """Refuse anything but named fits of the same data, under the same measure."""
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise InputError("compare takes fits by name, such as {'robust': fit, 'normal': other}.")
    pairs = [(a, b) for i, a in enumerate(fits.items()) for b in list(fits.items())[i + 1 :]]
    for (name, fit), (other_name, other) in pairs:
        both = f"{name!r} and {other_name!r}"
        if difference := _difference(fit, other):
            raise InputError(f"{both} are fits of different data: {difference}. Fit every model to the same X and y.")
        if _measure(fit) == _measure(other) and (rows := _censored_otherwise(fit, other)):
            raise InputError(
                f"{both} cannot be compared: {rows:,} rows are censored differently, so they are not the same "
                "observations. Give every model the same event, censored, upper and limits."
            )
        if _measure(fit) != _measure(other):
            raise InputError(
                f"{both} cannot be compared: the first gives y {_measure(fit)}, and the second {_measure(other)}."
            )


def _observed(fit: Fit) -> list[Any]:
    """y as the user gave it."""
    y, classes, codes = fit.state.program.y, fit.state.target.classes, fit.state.target.codes
    return (y if classes is None or codes is None else classes[np.searchsorted(codes, y)]).tolist()


def _difference(fit: Fit, other: Fit) -> str:
    """How the data differ. A model may use fewer of the columns."""
    n, m = fit.state.program.shape[0], other.state.program.shape[0]
    if n != m:
        gaps = any(any(each.state.inputs.left_out) for each in (fit, other))
        return f"they have {n:,} and {m:,} rows" + ", once those with missing values are left out" * gaps
    if _observed(fit) != _observed(other):
        return "their y differ"
    for role, usual in (("weights", 1.0), ("entry", 0.0)):
        places = [(each.state.encoded, each.state.program.layout.column_of(role)) for each in (fit, other)]
        own, others = (np.full(n, usual) if j is None else X[:, j] for X, j in places)
        if not np.array_equal(own, others):
            return f"they have not the same {role}"
    first, second = (dict(zip(f.state.program.layout.names, f.state.program.X.reshape(n, -1).T)) for f in (fit, other))
    changed = [name for name in first if name in second and not np.array_equal(first[name], second[name])]
    return f"their column {changed[0]!r} differs" if changed else ""


def _censored_otherwise(fit: Fit, other: Fit) -> int:
    """How many rows have another side or range in one fit than in the other."""
    if not (fit.state.program.likelihood.censored or other.state.program.likelihood.censored):
        return 0
    (sides, start, end), (other_sides, other_start, other_end) = (ranges(each.state.program) for each in (fit, other))
    return int(np.sum((sides != other_sides) | (start != other_start) | ((sides == INTERVAL) & (end != other_end))))


def _measure(fit: Fit) -> str:
    if fit.state.target.kind not in ("real", "signs"):
        return "a probability"
    if nullity := getattr(fit.state.program.representation, "nullity", 0):
        return f"a density in {fit.state.program.shape[0] - nullity} dimensions"
    if atoms := [atom for atom in fit.state.program.likelihood.atoms if np.any(fit.state.program.y == atom)]:
        return f"a probability at {' and '.join(map('{:g}'.format, atoms))}, with a density elsewhere"
    return "a density" if fit.state.target.kind == "real" else "a density on two labels"


def check_kinds(fits: Mapping[str, Fit], evidences: Mapping[str, Evidence]) -> None:
    """Refuse evidences that are different quantities. A model without free hyperparameters goes with either kind."""
    kinds = {found.integrates: name for name, found in evidences.items() if fits[name].state.program.size}
    if len(kinds) > 1:
        (kind, name), (other_kind, other) = list(kinds.items())[:2]
        raise InputError(
            f"These are different kinds of evidence: {name!r} integrates {kind}, and {other!r} {other_kind}. "
            "Use a sampler or hyper='integrate' for all, or for none."
        )
    bounds = {found.bound: name for name, found in evidences.items()}
    if len(bounds) > 1:
        raise InputError(
            f"These are different kinds of evidence: that of {bounds[True]!r} is a lower bound, and that of "
            f"{bounds[False]!r} is not. Use Laplace, EP or a sampler in place of Variational."
        )


def checked_prior(prior: Any, names: list[str]) -> np.ndarray:
    """Prior model probabilities in the order of `names`, from weights by name or in that order."""
    if prior is None:
        prior = np.ones(len(names))
    elif isinstance(prior, Mapping):
        if set(prior) != set(names):
            raise InputError(f"prior must name exactly the fits {names}, and names {list(prior)}.")
        prior = [prior[name] for name in names]
    try:
        weights = np.array(prior, dtype=float)
    except (TypeError, ValueError):
        weights = np.zeros(0)
    if weights.shape != (len(names),) or not np.all((weights >= 0) & (weights < np.inf)) or not weights.any():
        raise InputError(f"prior must give each fit a finite weight of at least 0, not all 0, and is {prior!r}.")
    return weights / weights.sum()
