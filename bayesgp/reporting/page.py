"""A report's tables in words for a reader, and the HTML page that holds them."""

import math
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.assess import judging
from bayesgp.fits import Fit
from bayesgp.prediction.scales import scale_of
from bayesgp.reporting import figures, record, words
from bayesgp.reporting.answers import quantity_of
from bayesgp.reporting.study import Study
from bayesgp.utilities.parallel import in_threads, meanwhile
from bayesgp.utilities.progress import step

GAUSSIANS = {"Laplace": "a bell curve about the best-fitting curve", "EP": "a bell curve that matches the moments"}
FIGURES = (  # the slowest first, as they are drawn side by side
    "overlay",
    "terms",
    "side_by_side",
    "average",
    "predictive_check",
    "overview",
    "hyperparameters",
    "agreement",
    "spreads",
    "relevance",
    "calibration",
)
HEADINGS = {
    "value": "log evidence",
    "prior": "prior weight",
    "weight": "probability",
    "weight_under_wider_priors": "with priors twice as wide",
    "p_value": "p-value",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "r_hat": "R-hat",
}


def number(value: Any) -> str:
    """A cell as text: three significant digits, and a dash for what does not apply."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, float | np.floating):
        return str(value)
    value = float(value)
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞" if value > 0 else "-∞"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:#.3g}" if value else "0"


def subtitle(study: Study) -> str:
    """The model and the size of the data."""
    fit, kernel = study.fit, study.fit.model.options.get("kernel")
    with_kernel = "" if kernel is None else f" with kernel {repr(kernel).replace('()', '')}"
    if fit.model.formula is not None:
        with_kernel = f", {fit.model.formula}"
    held_out = f", {study.held_out:,} held out" if study.held_out else ""
    rows = f"training rows{held_out}" if held_out else "rows"
    return f"{fit.model.name}{with_kernel}; {fit.state.program.shape[0]:,} {rows}"


def _describe(fit: Fit) -> str:
    outcome = fit.state.outcome
    if outcome.rule in ("chains", "particles"):
        return "averages over the curves and the hyperparameters"
    if "hyper" not in fit.settings:
        return "a kernel machine"
    gaussian = GAUSSIANS.get(fit.method, "a bell curve over the curves")
    exact = fit.state.program.likelihood.conjugate and not fit.settings.get("mean_field")
    of_t = "the best-fitting curve" if outcome.mixture.latent.plug_in else "every curve, exactly" if exact else gaussian
    return f"{of_t}, {'averaged over the' if len(outcome.mixture) > 1 else 'at one set of'} hyperparameters"


def _scoreboard(study: Study) -> pd.DataFrame:
    table = _formatted(study.scores, {"log score": "{:.3f}"})
    if study.scoring.rows and study.contrasts:
        scores = {name: found.scores for name, found in study.contrasts.items() if found.scores is not None}
        pairs = {name: each.loc["log score", ["difference", "se"]] for name, each in scores.items()}
        texts = {name: "{:+.3f} ± {:.3f}".format(*pair).replace("inf", "∞") for name, pair in pairs.items()}
        table.insert(1, f"less that of {study.reference}", pd.Series(texts, dtype=object))
    return table


def answers(study: Study) -> pd.DataFrame:
    """A row for each change to each input. The evidence stands in the input's first."""
    rows, index = [], []
    for answer in study.answers:
        said = [answer.odds, answer.finding + ("" if answer.is_in_model else "; left out")]
        for k, effect in enumerate(answer.effects or [None]):
            cells = ["–"] * 3
            if effect is not None:
                cells = [effect.change, number(effect.mean), f"{number(effect.low)} to {number(effect.high)}"]
            rows.append(cells + (["", ""] if k else said))
            index.append(answer.column)
    return pd.DataFrame(rows, index, ["change", "effect", "90% interval", "evidence", "finding"])


def _evidence(study: Study) -> pd.DataFrame:
    table = study.choice.table
    weights = dict.fromkeys(("weight", "weight_under_wider_priors"), "{:.3f}")
    shown = _formatted(table, {"value": "{:,.2f}", "se": "{:.2f}", "prior": "{:#.2g}"} | weights)
    if "words" in table:
        return shown.set_index("words")[["value", "se", "prior", "weight"]]
    return shown.filter(["value", "se", "prior", *weights, "method"])


def _gaps(study: Study) -> pd.DataFrame:
    table: dict[str, dict[str, Any]] = {}
    for name, found in study.contrasts.items():
        table[name] = {
            gap: f"{row['mean']:.3f} ({row['extreme']:.2f}){'' if row['real'] or not row['noise'] else ' ≈'}"
            for gap, row in found.table.iterrows()
        }
        table[name] |= {"decisions changed": str(len(found.flips))} if "flips" in found.rows else {}
        table[name] |= {"Pareto k": f"{found.pareto_k[name]:.2f}"} if name in found.pareto_k else {}
        table[name]["enough"] = study.verdict.judgements[name].enough
    frame = pd.DataFrame(table, dtype=object)
    return frame.loc[sorted(frame.index, key=lambda name: name == "enough")]


def _widths(study: Study) -> pd.DataFrame:
    """Each fit's shift and sd ratio against the reference, for each coefficient and then each other term."""
    table = {}
    for name, found in study.contrasts.items():
        parts = [each[["shift", "sd ratio"]] for each in (found.coefficients, found.terms) if len(each)]
        if parts:
            both = pd.concat(parts).dropna()
            both = both[~both.index.duplicated()]
            table[name] = {row: f"{ratio:.2f} ({shift:+.2f})" for row, (shift, ratio) in both.iterrows()}
    return pd.DataFrame(table, dtype=object)


def _formatted(table: pd.DataFrame, formats: dict[str, str]) -> pd.DataFrame:
    known = [name for name in formats if name in table]
    return table.assign(**{name: table[name].map(formats[name].format, na_action="ignore") for name in known})


@step("drawing the page")
def render(study: Study) -> str:
    """The page. Jinja escapes every piece of text."""
    import jinja2

    with meanwhile(lambda: study.verdict and None):  # type: ignore[arg-type, return-value]
        _ = study.answers  # which several figures read
    pictures = dict(zip(FIGURES, in_threads(lambda name: getattr(figures, name)(study), FIGURES)))
    fit, summary = study.fit, study.fit.summary().rename(index={"t": "latent values"})
    mixing = summary.filter(["ess_bulk", "ess_tail", "r_hat"]).dropna()
    estimates = summary.drop(columns=mixing.columns)
    tables = {
        "scores": _scoreboard(study),
        "gaps": _gaps(study),
        "coefficients": study.shown_coefficients.drop(columns=["mcse_mean", "ess_bulk"], errors="ignore"),
        "widths": _widths(study),
        "evidence": _evidence(study),
        "answers": answers(study),
        "estimates": estimates.drop(columns="prior").dropna(how="all"),
        "check": _formatted(study.check, {"p_value": "{:.3f}"}),
        "mixing": _formatted(mixing, {"ess_bulk": "{:,.0f}", "ess_tail": "{:,.0f}", "r_hat": "{:.3f}"}),
    }
    pictures["ranks"] = figures.ranks(study, mixing["ess_bulk"]) if mixing.size else []

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesgp.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    return environment.get_template("page.html").render(
        study=study,
        subtitle=subtitle(study),
        in_words=words.of_model(fit),
        caveat=getattr(fit.model.program, "caveat", ""),
        limits={"loss": judging.LOSS, "width": f"{judging.WIDTH:.0%}", "shift": judging.SHIFT},
        representation=fit.info.get("representation", {}),
        tables={name: table.rename(columns=HEADINGS if name != "gaps" else {}) for name, table in tables.items()},
        pictures=pictures,
        methods={name: _describe(each) for name, each in study.fits.items()},
        settings={name: _settings(each) for name, each in study.fits.items()},
        priors={name: text for name, text in summary["prior"].items() if not text.startswith("deterministic")},
        status=fit.diagnostics.status,
        target=fit.state.target,
        scale=scale_of(fit.state),
        quantity=quantity_of(fit)[1] if study.answers else "",
        inputs=[f"{c.name} ({c.kind})" if c.kind != "number" else c.name for c in fit.state.inputs.columns],
        versions=record.versions(),
    )


def _settings(fit: Fit) -> str:
    idle = ("progress", "solver", "iterations", "rank") if fit.settings.get("solver") == "direct" else ("progress",)
    settings = {name: value for name, value in (fit.settings | fit.info).items() if name not in idle}
    shown = [f"{name}={number(value)}" for name, value in settings.items() if np.isscalar(value)]
    return f"{fit.model!r} by {fit.method}({', '.join(shown)}), seed {fit.seed}"
