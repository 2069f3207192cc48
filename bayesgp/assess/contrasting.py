"""Where two fits part, and whether it matters."""

import html
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.assess import gaps, importance, term_gaps
from bayesgp.assess.decisions import Rule, firm_flips
from bayesgp.assess.divergence import probes_for
from bayesgp.assess.forecast import Forecast
from bayesgp.assess.judging import Judgement
from bayesgp.fits import Fit
from bayesgp.inference import warn
from bayesgp.plots import checks, style
from bayesgp.utilities.errors import Doubt, InputError

OF_Y = ("probability gap", "predictive shift", "predictive sd ratio")  # the gaps in the predictions of y


@dataclass(frozen=True, eq=False, repr=False)
class Contrast:
    """How fit a differs from fit b. Differences are a less b, and ratios a over b.

    Attributes:
        names: of a and b.
        table: each gap's mean size and extreme, its Monte Carlo noise, and whether it is real.
        rows: the gaps and the decisions, row by row.
        scores: on held-out y, or None.
        hyperparameters: those of the two fits, side by side.
        coefficients: of those that both have, each fit's mean and sd, the `shift` in sds, and the `sd ratio`.
        terms: the same for each term that both have, centred, as root mean squares over the rows.
        pareto_k: by name, of each fit that approximates t by a Gaussian.
        doubts: of either fit.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> result = bg.contrast(bg.fit(model, x, labels, bg.MAP()), bg.fit(model, x, labels, bg.EP()))
        >>> len(result.rows), result.close
        (6, True)
    """

    names: tuple[str, str]
    table: pd.DataFrame  # each gap's mean size and extreme, its Monte Carlo noise, and whether it is real
    rows: pd.DataFrame  # the gaps and the decisions, row by row
    scores: pd.DataFrame | None  # on held-out y
    hyperparameters: pd.DataFrame
    coefficients: pd.DataFrame  # each fit's mean and sd, the shift in sds, and the ratio of the sds
    terms: pd.DataFrame  # the same for each centred term, as root mean squares over the rows
    pareto_k: dict[str, float]  # of each fit that approximates t by a Gaussian
    doubts: tuple[Doubt, ...]  # of either fit
    _values: tuple[np.ndarray, np.ndarray]  # the probabilities or point forecasts that `plot` draws
    _label: str
    _sources: tuple[Forecast, Forecast, Rule, Any, Any]  # what it was made from, with the rows and their y

    @property
    def flips(self) -> np.ndarray:
        """The positions of the rows whose decision changes."""
        return np.flatnonzero(self.rows.get("flips", []))

    @property
    def real(self) -> bool:
        """Whether the predictions of y differ by more than Monte Carlo noise."""
        return bool(self.table["real"].filter(OF_Y).any())

    @cached_property
    def close(self) -> bool:
        """Whether the first fit is enough to stand for the second, by the three tests of a report.

        It loses at most 0.01 nats a row, its 90% intervals are within 10% in width, and its coefficients within 0.2 sd.
        """
        a, b, rule, X, y = self._sources
        if b.log_probs is None and b.probes is None:
            b = Forecast.of(b.fit, X, y, probes_for(b.rows))
            a = Forecast.of(a.fit, X, y, b.probes)
        return Judgement.of(a, b, self, rule, is_rival=False).enough

    @property
    def better(self) -> str | None:
        """The fit whose held-out log score is higher by over two standard errors, if there is one."""
        if self.scores is None:
            return None
        difference, error = self.scores.loc["log score", ["difference", "se"]]
        return self.names[int(difference < 0)] if np.isinf(difference) or abs(difference) > 2 * error + 1e-9 else None

    @property
    def verdict(self) -> str:
        """All of it in one sentence."""
        caution = "; but a fit is doubtful" if self.doubts else ""
        narrow = term_gaps.remark(self.coefficients, self.names[0])
        return f"{self._distance()}{self._decisions()}{self._outcome()}{narrow}{caution}."

    def _distance(self) -> str:
        (a, b), table = self.names, self.table
        if not table.index.isin(OF_Y).any():
            return f"{a} and {b} have no spread at some rows, so their distance has no scale"
        if not self.real:
            noisy = table["noise"].filter(OF_Y).any()
            return f"{a} and {b} {'differ by no more than Monte Carlo noise' if noisy else 'predict the same'}"
        if "probability gap" in table.index:
            mean, extreme = table.loc["probability gap", ["mean", "extreme"]]
            return f"The probabilities of {a} and {b} differ by {mean:.3f} on average and {extreme:.3f} at most"
        shift = table.loc["predictive shift", "mean"]
        words = f"On average the predictions of {a} lie {shift:.2f} sd from those of {b}"
        if "predictive sd ratio" not in table.index:
            return words
        change = table.loc["predictive sd ratio", "mean"] - 1
        spread = f"{abs(change):.0%} {'wider' if change > 0 else 'narrower'}" if abs(change) > 0.005 else "as wide"
        return f"{words} and are {spread}"

    def _decisions(self) -> str:
        if "flips" not in self.rows:
            return ""
        count, unsure = len(self.flips), len(self.flips) - int(self.rows["firm"].sum())
        words = f"; {count or 'none'} of {len(self.rows):,} decisions {'changes' if count < 2 else 'change'}"
        return f"{words} ({unsure} within Monte Carlo noise)" if unsure else words

    def _outcome(self) -> str:
        if self.scores is None:
            return ""
        difference, error = self.scores.loc["log score", ["difference", "se"]]
        if self.better:
            size = _with_error(abs(difference), error) if np.isfinite(difference) else "an infinite margin"
            return f"; {self.better} predicts the held-out rows better, by {size} in log score"
        size = f" (difference in log score {_with_error(difference, error)})" if 1e-9 < error < np.inf else ""
        return f"; the held-out rows favour neither{size}"

    def plot(self, ax: style.Axes | None = None) -> style.Axes:
        """Draw a's probabilities or point forecasts against b's, with changed decisions marked.

        Args:
            ax: Matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.

        Example:
            >>> import bayesgp as bg
            >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
            >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
            >>> result = bg.contrast(bg.fit(model, x, labels, bg.MAP()), bg.fit(model, x, labels, bg.EP()))
            >>> result.plot().figure.savefig("contrast.png")
        """
        ax, (a, b) = style.axes(ax, (4.6, 4.2)), self._values
        marked = np.isin(np.arange(len(a)), self.flips)
        if a.ndim == 2:  # of several classes, mark the two that compete
            marked = marked[:, None] & ((a == a.max(axis=1, keepdims=True)) | (b == b.max(axis=1, keepdims=True)))
        checks.agreement(ax, b, a, marked, self._sources[2].threshold)
        return style.finish(ax, f"{self.names[1]}: {self._label}", f"{self.names[0]}: {self._label}")

    def _parts(self) -> list[str | pd.DataFrame]:
        parts = [f"{self.names[0]} against {self.names[1]} at {len(self.rows):,} rows", self.table]
        tables = {"Held-out scores": self.scores, "Coefficients": self.coefficients, "Terms": self.terms}
        for title, table in (tables | {"Hyperparameters": self.hyperparameters}).items():
            parts += [title, table] if table is not None and len(table) else []
        for name, k in self.pareto_k.items():
            reading = "too high to correct by importance sampling" if k > 0.7 else "good, being below 0.7"
            parts.append(f"Pareto k of {name}'s Gaussian: {k:.2f} ({reading})")
        return [part for part in (*parts, *self.doubts, self.verdict) if len(part)]

    def __repr__(self) -> str:
        show = "{:.3g}".format
        return "\n".join(p if isinstance(p, str) else p.to_string(float_format=show) + "\n" for p in self._parts())

    def _repr_html_(self) -> str:
        show = "{:.3g}".format
        parts = (
            f"<p>{html.escape(p)}</p>" if isinstance(p, str) else p.to_html(float_format=show) for p in self._parts()
        )
        return "".join(parts)


def _with_error(value: float, error: float) -> str:
    """Both to the place of the error's second digit."""
    places = int(np.clip(1 - np.floor(np.log10(max(error, 1e-9))), 0, 6))
    return f"{value:.{places}f} ± {error:.{places}f}"


def contrast(
    a: Fit, b: Fit, X_new: Any = None, y_new: Any = None, *, loss: Any = None, threshold: float | None = None
) -> Contrast:
    """Compare two fits of one target, such as MAP and NUTS. Put the reference second.

    Monte Carlo noise is estimated by leaving out each of 16 blocks of draws in turn.

    Args:
        a, b: any two fits.
        X_new: the rows at which to compare them; the training inputs if left out.
        y_new: held-out y, which adds the log score, the error and the calibration.
        loss: as for `Prediction.decide`. A classifier always decides on a class.
        threshold: for two classes, decide on the second where its probability is above this. For numbers, decide
            whether the point forecast is above it.

    Returns:
        A `Contrast`.

    Raises:
        InputError: the fits are not of one target, or the new rows, the loss or the threshold do not suit them.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> result = bg.contrast(bg.fit(model, x, labels, bg.MAP()), bg.fit(model, x, labels, bg.EP()))
        >>> result.names, result.flips.tolist()
        (('MAP', 'EP'), [])
    """
    check_alike([a, b])
    rule = Rule.of(b.state.target, loss, threshold)
    X_new = training_inputs([b, a], y_new) if X_new is None else X_new
    result = between(Forecast.of(a, X_new, y_new), Forecast.of(b, X_new, y_new), _names(a, b), rule, X_new, y_new)
    warn(result.doubts)
    return result


def training_inputs(fits: list[Fit], y_new: Any) -> Any:
    """What stands in for a left-out X_new: the training inputs of the fit with the most columns, then rows."""
    if y_new is not None:
        raise InputError("y_new needs X_new. Scores on the training rows would flatter the fit.")
    widest = max((fit.state for fit in fits), key=lambda state: state.encoded.shape[::-1])
    table = widest.decode(widest.encoded)
    for state in (fit.state for fit in fits if fit.model.formula is not None):  # which may each name other columns
        own = state.decode(state.encoded)
        if isinstance(table, pd.DataFrame) and isinstance(own, pd.DataFrame) and len(own) == len(table):
            table = table.join(own.drop(columns=table.columns, errors="ignore"))
    return table


def check_alike(fits: list[Fit]) -> None:
    """Refuse anything but fits that predict the same kind of thing."""
    for fit in fits:
        if not isinstance(fit, Fit):
            raise InputError(f"Expected a fit from bayesgp.fit, and got a {type(fit).__name__}.")
    responses = list(dict.fromkeys(fit.state.target.name for fit in fits if fit.model.formula is not None))
    if len(responses) > 1:
        raise InputError(f"The fits must predict the same target, and have {responses[0]!r} and {responses[1]!r}.")
    kinds = list(dict.fromkeys(fit.state.target.labels or fit.state.target.kind for fit in fits))
    if len(kinds) > 1:
        raise InputError(f"The fits must predict the same target, and have {kinds[0]!r} and {kinds[1]!r}.")


def _names(a: Fit, b: Fit) -> tuple[str, str]:
    """The shortest names that tell two fits apart."""
    options = [(f.method, f.model.name, f"{f.method} (hyper={f.settings.get('hyper')})", repr(f.model)) for f in (a, b)]
    return next((pair for pair in zip(*options) if pair[0] != pair[1]), (f"{a.method} a", f"{b.method} b"))


def between(
    a: Forecast, b: Forecast, names: tuple[str, str], rule: Rule, X: Any, y: Any, units: np.ndarray | None = None
) -> Contrast:
    """The contrast of two forecasts at the same rows. Standard errors are taken over `units`, or else over rows."""
    found, target, fits = gaps.gaps(a, b), b.fit.state.target, dict(zip(names, (a.fit, b.fit)))
    table = pd.DataFrame(
        [gap.summary(gaps.centre_of(name)) for name, gap in found.items()],
        list(found),
        ["mean", "extreme", "noise", "real"],
    )
    columns = {name: gap.by_row(gaps.centre_of(name)) for name, gap in found.items()}
    if (first := rule.risks(a)) is not None and (second := rule.risks(b)) is not None:
        actions = np.array(target.labels or (False, True))
        chosen = [risks[0].argmin(axis=1) for risks in (first, second)]
        columns |= {f"{name} decides": actions[index] for name, index in zip(names, chosen)}
        columns |= {"flips": chosen[0] != chosen[1], "firm": firm_flips(first, second)}

    if a.log_probs is None or b.log_probs is None:
        values, label = (rule.point(a), rule.point(b)), f"predicted {target.name}"
    elif len(target.labels) == 2:
        values, label = (
            (np.exp(a.log_probs[0, :, 1]), np.exp(b.log_probs[0, :, 1])),
            f"probability of {target.labels[1]}",
        )
    else:
        values, label = (np.exp(a.log_probs[0]), np.exp(b.log_probs[0])), "probability of each class"
    return Contrast(
        names,
        table.round(12),
        pd.DataFrame(columns, index=range(len(values[0]))),
        None if y is None else gaps.score_table(a, b, names, rule, y, units),
        gaps.hyperparameter_table(a.fit, b.fit, names),
        term_gaps.coefficient_table(a.fit, b.fit, names),
        term_gaps.term_table(a.fit, b.fit, X, names),
        {name: k for name, fit in fits.items() if (k := importance.pareto_k(fit)) is not None},
        tuple(doubt.about(name) for name, fit in fits.items() for doubt in fit.diagnostics.doubts),
        values,
        label,
        (a, b, rule, X, y),
    )
