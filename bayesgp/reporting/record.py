"""A report's numbers as plain values."""

import dataclasses
import math
import platform
from importlib import metadata
from typing import Any

import numpy as np

from bayesgp import __version__
from bayesgp.assess import judging
from bayesgp.reporting import verdict
from bayesgp.reporting.answers import Answer, quantity_of
from bayesgp.reporting.study import Study


def versions() -> dict[str, str]:
    """Of what the results depend on."""
    found = {name: metadata.version(name) for name in ("numpyro", "jax", "arviz-stats", "numpy", "scipy")}
    return {"bayesgp": __version__, "python": platform.python_version()} | found


def of(study: Study) -> dict[str, Any]:
    """The JSON of a report, but for its verdict."""
    fit, choice, kernel = study.fit, study.choice, study.fit.model.options.get("kernel")
    formula = fit.model.formula
    n = fit.state.program.shape[0]
    return _plain(
        {
            "title": study.title,
            "target": fit.state.target.name,
            "model": fit.model.name,
            "formula": None if formula is None else formula.text,
            "kernel": None if kernel is None or formula is not None else repr(kernel),
            "rows": n + study.held_out,
            "training_rows": n,
            "held_out_rows": study.held_out,
            "validation": _validation(study),
            "headline": study.verdict.headline,
            "recommendation": study.verdict.recommendation,
            "thresholds": {"loss": judging.LOSS, "width": judging.WIDTH, "shift": judging.SHIFT},
            "stand_in": study.stand_in or None,
            "reference": study.reference,
            "diagnostics": dataclasses.asdict(fit.diagnostics),
            "methods": {name: _method(study, name) for name in study.fits},
            "skipped": study.skipped,
            "evidence": [{"name": name, **row} for name, row in choice.table.to_dict("index").items()],
            "model_choice": choice.verdict or None,
            "average": {"weights": choice.shares, "log_score": study.average_score} if choice.others else None,
            "inputs": {answer.column: _answer(answer) for answer in study.answers},
            "effects_on": quantity_of(fit)[1] if study.answers else None,
            "search": None if choice.search is None else choice.search.to_dict(),
            "coefficients": study.coefficients.to_dict("index"),
            "hyperparameters": fit.summary().to_dict("index"),
            "predictive_check": study.check.to_dict("index"),
            "warnings": [*study.doubts, *choice.doubts],
            "notes": [*study.notes, *choice.notes, *choice.hints],
            "seed": fit.seed,
            "versions": versions(),
        }
    )


def _answer(answer: Answer) -> dict[str, Any]:
    found = {"finding": answer.finding, "log_bayes_factor": answer.gain, "in_model": answer.is_in_model}
    return found | {"effects": [effect._asdict() for effect in answer.effects]}


def _validation(study: Study) -> dict[str, Any]:
    split = study.scoring.split
    found = {"scheme": study.scoring.scheme, "rows": study.scoring.rows}
    return found | {"folds": None if split is None else len(split), "column": (split and split.column) or None}


def _key(name: str) -> str:
    return "coverage" if name.endswith("coverage") else name.lower().replace(" ", "_")


def _method(study: Study, name: str) -> dict[str, Any]:
    found: dict[str, Any] = {"log_score": None, "converged": study.fits[name].diagnostics.converged}
    found |= {_key(score): value for score, value in study.scores.loc[name].items()}
    if (contrast := study.contrasts.get(name)) is None:
        return found
    found |= {_key(gap): row for gap, row in contrast.table.to_dict("index").items()}
    if contrast.scores is not None:
        found["log_score_difference"], found["log_score_se"] = contrast.scores.loc["log score", ["difference", "se"]]
    judged = study.verdict.judgements[name]
    return found | {
        "expected_loss": judged.expected_loss,
        "decisions_changed": judged.decisions_changed,
        "expected_extra_cost": judged.extra_cost,
        "width_gap": judged.width_gap,
        "coefficient_shift": None if judged.shift is None else judged.shift.value,
        "pareto_k": contrast.pareto_k.get(name),
        "enough": judged.enough,
        "enough_for": {topic: getattr(judged, topic) for topic in verdict.TOPICS},
        "better": contrast.better,
        "verdict": contrast.verdict,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
