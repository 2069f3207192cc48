"""The one place that calls ArviZ, which is imported only when needed."""

import functools
import inspect
import warnings
from typing import Any

import numpy as np

from bayesgp.utilities.arrays import Array
from bayesgp.utilities.parallel import in_threads


def _stats() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


def ess(draws: np.ndarray, method: str = "bulk") -> np.ndarray:
    """The effective sample size of each quantity, from shape (chains, draws, ...). `method` is bulk, tail or mean."""
    options = {"prob": (0.05, 0.95)} if method == "tail" else {}
    with np.errstate(all="ignore"):
        return np.asarray(_stats().ess(draws, chain_axis=0, draw_axis=1, method=method, **options))


def rhat(draws: np.ndarray) -> np.ndarray:
    """The rank-normalised split R-hat of each quantity. One chain is cut in two first."""
    if len(draws) == 1:
        draws = draws[0, : draws.shape[1] // 2 * 2].reshape(2, -1, *draws.shape[2:])
    with np.errstate(all="ignore"):
        return np.asarray(_stats().rhat(draws, chain_axis=0, draw_axis=1))


def ranks(draws: np.ndarray) -> np.ndarray:
    """The rank of each draw among those of all chains, as a share. Both have shape (chains, draws)."""
    return np.reshape(_stats().compute_ranks(draws.ravel(), relative=True), draws.shape)


def mixing(draws: np.ndarray) -> np.ndarray:
    """R-hat, bulk ESS and tail ESS, from shape (chains, draws, k) to (3, k)."""
    _stats()
    parts = np.array_split(draws, -(-draws.shape[2] // 32), axis=2)
    return np.hstack(in_threads(lambda part: np.stack([rhat(part), ess(part), ess(part, "tail")]), parts))


def pareto_smooth(log_weights: Array, efficiency: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Pareto-smoothed log weights along the last axis, normalised, and their k. Vehtari et al. (2024).

    Weights that are all equal have no tail, and get k = -inf.
    """
    rows = np.maximum(log_weights, np.max(log_weights, axis=-1, keepdims=True) - 700).reshape(-1, log_weights.shape[-1])
    smoothed, k = np.full(rows.shape, -np.log(rows.shape[1])), np.full(len(rows), -np.inf)
    for i in np.flatnonzero(~(np.ptp(rows, axis=1) < 1e-9)):
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                smoothed[i], k[i] = _stats().psislw(-rows[i], r_eff=efficiency)  # it takes a log likelihood
            if np.isnan(smoothed[i]).any():
                raise ValueError("the tail is flat but for rounding")
        except ValueError:  # the tail is too short, or flat
            smoothed[i] = rows[i] - np.logaddexp.reduce(rows[i])
            k[i] = 0.0 if smoothed[i].max() < np.log(10 / rows.shape[1]) else np.inf
    return smoothed.reshape(log_weights.shape), k.reshape(log_weights.shape[:-1])


def data_tree(groups: dict[str, dict[str, np.ndarray]], dims: dict[str, list[str]], coords: dict[str, Any]) -> Any:
    """ArviZ's `DataTree`, from arrays whose first two axes are chain and draw."""
    from arviz_base import from_dict

    def flat(named: dict[str, Any]) -> dict[str, Any]:  # NumPyro's scopes put a slash in names, which a tree forbids
        return {name.replace("/", "."): value for name, value in named.items()}

    groups = {group: flat(sites) for group, sites in groups.items()}
    dims = flat({name: [axis.replace("/", ".") for axis in axes] for name, axes in dims.items()})
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of more chains than draws
        return from_dict(groups, dims=dims, coords=flat(coords))


@functools.cache
def _elpd_class(kind: str) -> type:
    """ArviZ's `ELPDData`, made to print how it was found. Pickle cannot name this class, and calls `_restored_elpd`."""
    from arviz_stats import utils

    base: Any = getattr(utils, {"loo": "ELPDDataLOO", "loo_kfold": "ELPDDataLOOKFold"}[kind], utils.ELPDData)

    class ELPDData(base):
        def __str__(self) -> str:
            head = super().__str__().rstrip() if kind == "loo" else f"elpd {self.elpd:.2f} ± {self.se:.2f}"
            return f"{head}\n\nBy {self.method}. Hyperparameters: {self.hyperparameters}."

        __repr__ = __str__

        def __reduce__(self) -> tuple[Any, ...]:
            return _restored_elpd, (dict(vars(self)), kind)

    return ELPDData


def _restored_elpd(attributes: dict[str, Any], kind: str = "loo") -> Any:
    result: Any = object.__new__(_elpd_class(kind))
    vars(result).update(attributes)
    return result


def elpd_data(terms: np.ndarray, k: np.ndarray | None, good_k: float, p: float, draws: int, notes: dict) -> Any:
    """ArviZ's `ELPDData` for leave-one-out terms, with `notes` as further attributes. It prints how it was found."""
    from arviz_stats import utils
    from xarray import DataArray

    def by_row(values: np.ndarray) -> Any:
        return DataArray(values, dims="row", coords={"row": np.arange(len(values))}, name="y")

    with np.errstate(invalid="ignore"):
        fields = {"elpd": float(terms.sum()), "se": float(np.sqrt(len(terms) * terms.var())), "p": p, "scale": "log"}
    fields |= {"n_samples": draws, "n_data_points": len(terms), "warning": bool(notes["doubts"]), "good_k": good_k}
    fields |= {"elpd_i": by_row(terms), "pareto_k": None if k is None else by_row(np.where(k > -np.inf, k, 0.0))}
    fields |= {} if hasattr(utils, "ELPDDataLOO") else {"kind": "loo"}  # before ArviZ 1.0 the kind is an argument
    result = _elpd_class("loo")(**fields)
    vars(result).update(notes)
    return result


def kfold_data(
    terms: np.ndarray, k: np.ndarray | None, good_k: float, draws: int, index: tuple[str, Any], notes: dict
) -> Any:
    """`elpd_data` for folds. `index` has the name and the labels of the terms' axis, and `notes` has their `se`."""
    from xarray import DataArray

    def labelled(values: np.ndarray) -> Any:
        return DataArray(values, dims=index[0], coords=dict([index]), name="y")

    fields = vars(elpd_data(terms, None, good_k, np.nan, draws, notes))
    fields |= {"kind": "loo_kfold", "n_folds": int(notes["fold"].max()) + 1, "elpd_i": labelled(terms)}
    fields["pareto_k"] = None if k is None else labelled(np.where(k > -np.inf, k, 0.0))
    return _restored_elpd(fields, "loo_kfold")


def stacking_weights(terms: np.ndarray) -> np.ndarray:
    """The weights of the mixture with the best leave-one-out score, from shape (models, n). Yao et al. (2018)."""
    from arviz_stats import compare

    relative = np.maximum(terms - terms.max(axis=0), -300)  # the same weights, and no underflow
    results = {str(m): elpd_data(row, None, 0.7, 0.0, 1, {"doubts": ()}) for m, row in enumerate(relative)}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        options: Any = {"round_to": "none"} if "round_to" in inspect.signature(compare).parameters else {}
        table = compare(results, method="stacking", **options)
    weights = np.maximum(table["weight"][list(results)].to_numpy(float), 0.0)
    return weights / weights.sum()


def plot_rank_ecdf(ranks: dict[str, np.ndarray], columns: int) -> Any:
    """A Matplotlib figure of each quantity's rank ECDF less the uniform one. Säilynoja, Bürkner & Vehtari (2022)."""
    from arviz_plots import plot_ecdf_pit

    tree = data_tree({"prior_sbc": {name: values[None] for name, values in ranks.items()}}, {}, {})
    size = (2.9 * min(columns, len(ranks)), 2.2 * -(-len(ranks) // columns))
    options: Any = {"col_wrap": columns, "figure_kwargs": {"figsize": size, "layout": "constrained"}}
    with warnings.catch_warnings(action="ignore"):
        return plot_ecdf_pit(tree, sample_dims=["chain", "draw"], backend="matplotlib", **options).viz["figure"].item()
