"""A report's figures. Each is one small SVG, so that the page can lay them out at any width."""

import base64
import io
import threading
import warnings
from typing import Any, NamedTuple

import numpy as np

from bayesgp.assess.checking import replicates
from bayesgp.assess.comparison import Average
from bayesgp.fits import Fit
from bayesgp.plots import checks, panels, style, views
from bayesgp.plots import overlay as overlaid
from bayesgp.plots.response_views import is_survival, rootogram
from bayesgp.prediction import scenarios, summary
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import Terms
from bayesgp.reporting.answers import quantity_of
from bayesgp.reporting.scoring import thinned
from bayesgp.reporting.study import Study
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.errors import InputError, UnsupportedError

MOST_HYPERPARAMETERS, MOST_RANKED, MOST_PANELS = 12, 4, 24
_saving = threading.Lock()  # Matplotlib's settings and its layout of text belong to the whole process


class Picture(NamedTuple):
    caption: str
    source: str  # a data URL


def _axes(width: float = 4.0, height: float = 3.2) -> style.Axes:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained").subplots()


def _picture(caption: str, ax: style.Axes) -> Picture:
    """Text is left to the browser, which has the fonts for names in any script."""
    import matplotlib

    buffer, settings = io.BytesIO(), {"svg.fonttype": "none", "svg.hashsalt": "bayesgp", "svg.image_inline": True}
    with _saving, matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        ax.figure.savefig(buffer, format="svg", dpi=100, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Picture(caption, "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode())


def _leading(study: Study, fits: list[Fit]) -> list[str]:
    """The columns of numbers or dates that all these fits vary along, the best supported first."""

    def numbers(state: FitState) -> list[str]:
        own = [column for column in state.inputs.columns if not column.role and column.kind != "category"]
        varying = [column for column in own if np.ptp(state.encoded[:, state.inputs.owners.index(column.name)])]
        return [column.name for column in varying if not scenarios.has_levels(state, column)]

    first, *others = (numbers(fit.state) for fit in fits)
    order = [answer.column for answer in study.answers] + first
    return sorted((name for name in first if all(name in other for other in others)), key=order.index)


def _pair(study: Study) -> dict[str, Fit]:
    return {name: study.fits[name] for name in (next(iter(study.fits)), study.reference)}


def _overlaid(study: Study) -> list[str]:
    pair = _pair(study)
    can_predict = not any(fit.state.program.likelihood.no_new_t for fit in pair.values())
    return _leading(study, list(pair.values()))[:1] if len(pair) == 2 and can_predict else []


def overlay(study: Study) -> list[Picture]:
    """The first fit drawn over the reference, along the leading input."""
    states, others = {name: fit.state for name, fit in _pair(study).items()}, len(study.fit.state.inputs.columns) > 1
    caption = " over ".join(states) + (", with the other inputs at typical values" if others else "")
    return [_picture(caption, overlaid.plot(states, column, _axes(5.2, 3.7))) for column in _overlaid(study)]


def overview(study: Study) -> list[Picture]:
    """The reference beside its data, unless the overlay shows all of that."""
    state = study.fit.state
    columns = None if is_survival(state) else [state.inputs.owners[j] for j in views.default_columns(state)]
    if columns and columns == _overlaid(study):
        return []
    return [_picture("The model beside the data", study.fit.plot(_axes(4.8, 3.4), columns=columns))]


def side_by_side(study: Study) -> list[Picture]:
    """Maps of the first fit and of the reference, if they have two inputs."""
    shown = _pair(study)
    if len(shown) == 1 or any(len(views.default_columns(fit.state)) != 2 for fit in shown.values()):
        return []
    return [_picture(name, fit.plot(_axes(4.8, 3.4))) for name, fit in shown.items()]


def _along(study: Study, predictor: Fit | Average, column: str, caption: str) -> list[Picture]:
    try:
        ax = predictor.plot_predictions(column, at=quantity_of(study.fit)[0].at, ax=_axes(*panels.SIZE))
    except (InputError, UnsupportedError):  # y has no mean, or the column has too many levels
        return []
    return [_picture(caption, ax)]


def average(study: Study) -> list[Picture]:
    """The average of the models that have weight, along the leading input."""
    if not study.choice.others:
        return []
    shares = study.choice.shares
    light = Average({next(iter(shares)): thinned(study.fit, views.COMPONENTS), **study.choice.others}, shares)
    columns = _leading(study, [study.fit])[:1]
    return [picture for column in columns for picture in _along(study, light, column, "The average of the models")]


def terms(study: Study) -> list[Picture]:
    """The reference's terms. One on many inputs is shown by the predictions along each of its leading ones."""
    state, pictures = study.fit.state, list[Picture]()
    if not state.has_named_parts:
        return []
    try:
        held = {name: state.columns_of(term) for name, term in Terms(state.mixture).by_name.items()}
        wide = {name for name, own in held.items() if study.answers and (len(own) > 2 or name in ("joint", "lines"))}
        found = panels.panels(state, [name for name in held if name not in wide])
    except UnsupportedError:
        return []
    columns = [each.column for each in study.answers if any(each.column in held[name] for name in wide)]
    for column in columns[: panels.MOST_SLICES]:
        pictures += _along(study, thinned(study.fit, panels.FEWEST), column, column)
    for panel in found[:MOST_PANELS]:
        ax = _axes(*panels.SIZE)
        panel.paint(ax)
        pictures.append(_picture(panel.title, ax))
    return pictures


def agreement(study: Study) -> list[Picture]:
    """Each fit's predictions against the reference's."""
    return [_picture(" against ".join(found.names), found.plot(_axes(3.6, 3.3))) for found in study.contrasts.values()]


def spreads(study: Study) -> list[Picture]:
    """Each fit's predictive sd over the reference's, row by row."""
    ratios = {name: found.rows.get("predictive sd ratio") for name, found in study.contrasts.items()}
    if not ratios or any(each is None for each in ratios.values()):
        return []
    ax, centre = _axes(4.4, 3.0), study.rule.point(study.forecasts[study.reference])
    checks.ratios(ax, centre, ratios)
    style.finish(
        ax, f"{study.reference}: predicted {study.fit.state.target.name}", f"sd over that of {study.reference}"
    )
    return [_picture("Width of the predictions", ax)]


def _draws(fit: Fit) -> Any:
    return summary.flat_values(fit.state.program, fit.state.mixture.theta)


def hyperparameters(study: Study) -> list[Picture]:
    """The reference's posterior, with the point estimates of the fits of the same program."""
    mixture, pictures = study.fit.state.mixture, []
    if len(mixture) == 1:
        return []
    alike = {name: fit for name, fit in study.fits.items() if fit.model.name == study.fit.model.name}
    points = {name: _draws(fit).iloc[0] for name, fit in alike.items() if len(fit.state.mixture) == 1}
    for site, values in list(_draws(study.fit).items())[:MOST_HYPERPARAMETERS]:
        sharing: dict[float, list[str]] = {}  # estimates too close to be drawn apart share a line
        spread = values.quantile(0.75) - values.quantile(0.25)
        for name in (name for name in points if site in points[name]):
            own = float(points[name][site])
            place = next((other for other in sharing if abs(other - own) <= 0.02 * spread), own)
            sharing.setdefault(place, []).append(name)
        ax, marks = _axes(3.4, 2.1), {", ".join(names): value for value, names in sharing.items()}
        checks.marked_density(ax, values.to_numpy(), mixture.weights, marks)
        pictures.append(_picture(site, style.finish(ax)))
    return pictures


def relevance(study: Study) -> list[Picture]:
    """The ranking of the inputs, under ARD."""
    try:
        table = study.fit.relevance()
    except UnsupportedError:
        return []
    return [_picture("Relevance of the inputs", table.plot(_axes(4.8, 1.0 + 0.24 * len(table))))]


def calibration(study: Study) -> list[Picture]:
    """Forecast probabilities, or the levels of intervals, against what happened in the held-out rows."""
    target, ax, levels = study.fit.state.target, _axes(4.4, 3.6), np.linspace(0.02, 0.98, 49)
    if study.scoring.y is None or not (target.labels or any(f.ranks is not None for f in study.forecasts.values())):
        return []
    checks.diagonal(ax, None if target.labels else study.scoring.rows)
    for k, (name, forecast) in enumerate(study.forecasts.items()):
        tint = style.INK if name == study.reference else style.colour(k + 1)
        if forecast.log_probs is not None:
            shown = slice(int(len(target.labels) == 2), None)
            happened = np.eye(len(target.labels))[target.index(study.scoring.y)]
            checks.reliability(ax, np.exp(forecast.log_probs[0, :, shown]), happened[:, shown], name, tint)
        elif forecast.ranks is not None:
            covered = np.array([forecast.covered(level) for level in levels]).mean(axis=1)
            checks.coverage(ax, levels, covered, name, tint)
    if target.labels:
        return [_picture("Reliability", style.finish(ax, "forecast probability", "share that happened"))]
    return [_picture("Coverage", style.finish(ax, "level of the central interval", "share of rows inside it"))]


def predictive_check(study: Study) -> list[Picture]:
    """The training y, and its misfit, beside those of data simulated from the reference."""
    if not len(study.check):
        return []
    target, (y, log_lik) = study.fit.state.target, replicates(study.light, np.random.default_rng(study.fit.seed))[:2]
    first, second = _axes(4.4, 3.2), _axes(4.4, 3.2)
    for ax in (first, second):
        ax.locator_params(axis="x", nbins=4)  # many rows give long labels
    if study.fit.state.program.likelihood.support == "counts":
        rootogram(study.fit.state.thinned(views.COMPONENTS), first)
    elif target.codes is None:
        checks.replicated_distribution(first, y[0, 0], y[:, 1])
        style.finish(first, target.name, "share of rows below")
    else:
        codes = np.where(y > 0, 1.0, -1.0) if target.kind == "signs" else y
        counts = np.sum(codes[..., None] == target.codes, axis=2)
        checks.replicated_counts(first, counts[0, 0], counts[:, 1])
        style.name_rows(first, target.labels)
        style.finish(first, "rows", target.name)
    observed, replicated = -log_lik.mean(axis=2).T
    checks.agreement(second, observed, replicated, np.zeros(len(observed), dtype=bool))
    style.finish(second, "of the observed data", "of its replicate")
    return [_picture("The data and their replicates", first), _picture("Mean misfit at each draw", second)]


def ranks(study: Study, ess: Any) -> list[Picture]:
    """Rank plots of the hyperparameters with the least `ess`, a series by name."""
    draws, pictures = _draws(study.fit), []
    for site in ess.filter(items=draws.columns).dropna().nsmallest(MOST_RANKED).index:
        chains = draws[site].to_numpy().reshape(study.fit.state.outcome.chains, -1)
        checks.rank_bars(ax := _axes(3.4, 2.2), arviz_adapter.ranks(chains))
        pictures.append(_picture(f"Ranks of {site}", style.finish(ax, "rank among all draws", "chain")))
    return pictures
