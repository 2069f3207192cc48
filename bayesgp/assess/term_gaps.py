"""Where two fits part in their coefficients and terms. A plug-in fit most often misleads by too narrow an interval."""

import dataclasses
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from bayesgp.assess.refitting import evenly
from bayesgp.fits import Fit
from bayesgp.posterior.query import Query
from bayesgp.prediction import effects
from bayesgp.prediction.latent import Latent
from bayesgp.prediction.pages import Part
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import FEW_REFERENCE_ROWS, Terms
from bayesgp.utilities.runtime import some_rows

MOST_ROWS = 128  # at which terms are compared
MOST_COMPONENTS, FEWEST_COMPONENTS = 256, 128
_MOMENTS: WeakKeyDictionary[FitState, dict[tuple, Any]] = WeakKeyDictionary()  # a reference meets several fits
NARROW = 0.9  # an sd ratio below which the verdict speaks of it


def _shift(mean_a: np.ndarray, sd_a: np.ndarray, mean_b: np.ndarray, sd_b: np.ndarray) -> np.ndarray:
    """In sds of b, or of a where b has none."""
    unit = np.where(sd_b > 0, sd_b, sd_a)
    return (mean_a - mean_b) / np.where(unit > 0, unit, np.nan)


def _ratio(sd_a: np.ndarray, sd_b: np.ndarray) -> np.ndarray:
    return sd_a / np.where(sd_b > 0, sd_b, np.nan)


def coefficient_table(a: Fit, b: Fit, names: tuple[str, str]) -> pd.DataFrame:
    """Each fit's mean and sd of the coefficients that both have, the shift in sds, and the ratio of the sds."""
    if not (a.state.has_named_parts and b.state.has_named_parts):
        return pd.DataFrame()
    first, second = a.coefficients().align(b.coefficients(), join="inner", axis=0)
    moments = [table[column].to_numpy() for table in (first, second) for column in ("mean", "sd")]
    columns = dict(zip([f"{name} {what}" for name in names for what in ("mean", "sd")], moments))
    return pd.DataFrame(columns | {"shift": _shift(*moments), "sd ratio": _ratio(moments[1], moments[3])}, first.index)


def _moments(state: FitState, terms: Terms, X: Any, names: list[str]) -> dict[str, np.ndarray]:
    """Each term's centred mean and sd at some of the rows, shape (2, values). One pass serves an output's terms."""
    encoded = state.inputs.encode(X)
    encoded, known = encoded[evenly(len(encoded), MOST_ROWS)], _MOMENTS.setdefault(state, {})
    if (key := (encoded.tobytes(), *names)) in known:
        return known[key]
    rows = state.part(encoded).query
    mixture = state.thinned(MOST_COMPONENTS).affordable(FEWEST_COMPONENTS).mixture
    reference = np.asarray(state.program.X)[some_rows(len(state.encoded), FEW_REFERENCE_ROWS)]
    found: dict[str, np.ndarray] = {}
    for c in range(len(terms.kernels)):
        if own := [name for name in names if terms.by_name[name].kernel == c]:
            query = Query.joined([terms.summands(rows, name, centred=True) for name in own])
            outputs = terms.outputs(c, effects.is_softmax(state))
            query = dataclasses.replace(query, reference=reference, outputs=outputs)
            latent = Latent.of([Part(1.0, mixture, query)])
            found |= dict(zip(own, np.reshape([latent.mean, latent.sd], (2, len(own), -1)).swapaxes(0, 1)))
    known[key] = found
    return found


def term_table(a: Fit, b: Fit, X: Any, names: tuple[str, str]) -> pd.DataFrame:
    """For each centred term that both have: each fit's sd, the shift in sds and the ratio, as root mean squares."""
    if not (a.state.mixture.separates_terms and b.state.mixture.separates_terms):
        return pd.DataFrame()
    first, second = Terms(a.state.mixture), Terms(b.state.mixture)
    varying = [[name for name, term in each.by_name.items() if term.varies] for each in (first, second)]
    shared = [name for name in varying[0] if name in varying[1]]
    lone = len(shared) == 1 and not a.state.has_named_parts and max(map(len, varying)) == 1  # it is t itself
    if not shared or lone:
        return pd.DataFrame()
    found = [_moments(a.state, first, X, shared), _moments(b.state, second, X, shared)]
    table = {}
    for name in (name for name in shared if found[0][name].shape == found[1][name].shape):
        (mean_a, sd_a), (mean_b, sd_b) = found[0][name], found[1][name]
        gap, own, other = (np.sqrt(np.mean(values**2)) for values in (mean_a - mean_b, sd_a, sd_b))
        table[name] = [own, other, float(_shift(gap, own, np.zeros(()), other)), float(_ratio(own, other))]
    columns = [f"{names[0]} sd", f"{names[1]} sd", "shift", "sd ratio"]
    return pd.DataFrame.from_dict(table, orient="index", columns=columns)


def remark(coefficients: pd.DataFrame, name: str) -> str:
    """A clause about the coefficient whose interval is narrowest beside the reference's, if it is too narrow."""
    ratios = coefficients.get("sd ratio", pd.Series(dtype=float)).dropna()
    if not len(ratios) or ratios.min() >= NARROW:
        return ""
    if ratios.max() == 0:
        return f"; {name} gives the coefficients no interval"
    return f"; {name}'s interval for {ratios.idxmin()} is {1 - ratios.min():.0%} narrower"
