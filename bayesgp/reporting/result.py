"""A report as a page, as JSON and as a few lines."""

import html
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bayesgp.assess import term_gaps
from bayesgp.assess.contrasting import check_alike, training_inputs
from bayesgp.assess.decisions import Rule
from bayesgp.assess.folds import Split, split_of
from bayesgp.assess.leave_one_out import check_can_leave_out
from bayesgp.fits import Fit
from bayesgp.inference import warn
from bayesgp.prediction.prediction import Prediction
from bayesgp.reporting import page, record, scoring
from bayesgp.reporting.answers import quantity_of
from bayesgp.reporting.choosing import ModelChoice
from bayesgp.reporting.searching import named
from bayesgp.reporting.study import Study, reference_of, same_model
from bayesgp.tables.files import atomic
from bayesgp.utilities.errors import InputError, UnsupportedError
from bayesgp.utilities.parallel import meanwhile


class Report:
    """The result of `report`.

    Attributes:
        fits: by name.
        contrasts: the `Contrast` of each other fit with the reference, by name.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> fits = {"MAP": bg.fit(model, x, labels, bg.MAP()), "EP": bg.fit(model, x, labels, bg.EP())}
        >>> report = bg.report(fits)
        >>> list(report.contrasts)
        ['MAP']
    """

    def __init__(self, study: Study) -> None:
        self._study, self.fits, self.contrasts = study, study.fits, study.contrasts

    @property
    def verdict(self) -> str:
        """The headline, and the sentences behind it."""
        return " ".join([self._study.verdict.headline, *self._study.findings])

    def predict(self, X: Any, **options: Any) -> Prediction:
        """Predict new rows with the reference, averaged with any other model that has weight.

        Args:
            X, options: as for `Fit.predict`.

        Returns:
            A `Prediction`: p(y* | y) = Σ p(model | y) p(y* | y, model).

        Raises:
            InputError: as for `Fit.predict`.

        Example:
            >>> import bayesgp as bg
            >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
            >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
            >>> fits = {"MAP": bg.fit(model, x, labels, bg.MAP()), "EP": bg.fit(model, x, labels, bg.EP())}
            >>> print(bg.report(fits).predict([0, 5]).mean.round(1))
            [0.1 0.9]
        """
        return self._study.predictor.predict(named(X) if self._study.choice.search else X, **options)

    def to_dict(self) -> dict[str, Any]:
        """The report's findings as plain values.

        Returns:
            A dictionary for strict JSON. A number that is not finite becomes None.

        Example:
            >>> import bayesgp as bg
            >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
            >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
            >>> fits = {"MAP": bg.fit(model, x, labels, bg.MAP()), "EP": bg.fit(model, x, labels, bg.EP())}
            >>> report = bg.report(fits)
            >>> report.to_dict()["reference"]
            'EP'
        """
        return record.of(self._study) | {"verdict": self.verdict}

    @cached_property
    def html(self) -> str:
        """The page. It holds its own figures and style, and has no script."""
        return page.render(self._study)

    def save(self, path: str | Path) -> None:
        """Write the page. An earlier file is replaced whole, or not at all.

        Args:
            path: the HTML file.

        Raises:
            InputError: the file cannot be written.

        Example:
            >>> import bayesgp as bg
            >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
            >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
            >>> fits = {"MAP": bg.fit(model, x, labels, bg.MAP()), "EP": bg.fit(model, x, labels, bg.EP())}
            >>> report = bg.report(fits)
            >>> report.save("report.html")
        """
        with atomic(path) as temporary:
            temporary.write_text(self.html, encoding="utf-8")

    def __repr__(self) -> str:
        return self.text()

    def text(self, warnings: bool = True) -> str:
        """The report in a few lines, as it is printed.

        Args:
            warnings: end with the doubts of the fits.

        Returns:
            The title, the verdict, any held-out scores, and the state of the reference fit.

        Example:
            >>> import bayesgp as bg
            >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
            >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
            >>> fits = {"MAP": bg.fit(model, x, labels, bg.MAP()), "EP": bg.fit(model, x, labels, bg.EP())}
            >>> report = bg.report(fits)
            >>> report.text().splitlines()[-1]
            'EP: converged'
        """
        study = self._study
        lines = [f"{study.title}: {page.subtitle(study)}", "", study.verdict.headline]
        lines += [f"  {finding}" for finding in study.findings] + [""]
        if study.scoring.rows:
            lines.append(f"Scores on {study.scoring.description}")
            lines += [study.scores.to_string(formatters={"log score": "{:.3f}".format}, float_format=page.number), ""]
        if study.answers:
            lines += [f"Effects on {quantity_of(study.fit)[1]}", page.answers(study).to_string(), ""]
        if len(study.coefficients):
            lines += [f"Coefficients under {study.reference}", study.shown_coefficients.to_string(), ""]
        if study.choice.verdict:
            lines.append(f"Model choice: {study.choice.verdict}")
        lines += [f"  {share:.0%} {name}" for name, share in study.choice.shares.items()]
        if study.average_score is not None:
            lines.append(f"  Their average has a log score of {study.average_score:.3f}.")
        if study.choice.search is not None:
            lines.append(f"To fit it again: {study.choice.search.command or study.choice.search.python}")
        lines += [*study.choice.hints, f"{study.reference}: {study.fit.diagnostics.status}"]
        lines += filter(None, [*study.skipped.values(), study.stand_in])
        if warnings:
            lines += [f"Warning: {doubt}" for doubt in study.doubts]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{html.escape(self.html)}" style="width:100%;height:48em;border:0"></iframe>'


def report(
    fits: Mapping[str, Fit],
    X_new: Any = None,
    y_new: Any = None,
    *,
    groups: Any = None,
    folds: Any = None,
    forward: Any = None,
    loss: Any = None,
    threshold: float | None = None,
    title: str | None = None,
) -> Report:
    """Set fits of one target side by side, such as `{"MAP": mode, "NUTS": full}`.

    The last sampled fit, or else the last, is the reference, and the verdict names the first of the others that is
    enough. They are scored on `y_new`, or by cross-validation if `groups`, `folds` or `forward` is given.

    Args:
        fits: the fits by name.
        X_new, y_new, loss, threshold: as for `contrast`.
        groups, folds, forward: as for `cross_validate`, but with at most 10 folds unless `folds` says otherwise, and
            with a group's rows scored one by one.
        title: of the page.

    Returns:
        A `Report`.

    Raises:
        InputError: `fits` is not a mapping of fits of one target, or another argument does not suit them.
        UnsupportedError: a fit cannot be cross-validated.

    Example:
        >>> import bayesgp as bg
        >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
        >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
        >>> fits = {"MAP": bg.fit(model, x, labels, bg.MAP()), "EP": bg.fit(model, x, labels, bg.EP())}
        >>> report = bg.report(fits)
        >>> list(report.fits)
        ['MAP', 'EP']
    """
    if not isinstance(fits, Mapping) or not fits:
        raise InputError("report takes fits by name, such as {'MAP': mode, 'NUTS': full}.")
    fits = {str(name): fit for name, fit in fits.items()}
    check_alike(list(fits.values()))
    scheme = {"groups": groups, "folds": folds, "forward": forward}
    return assemble(fits, X_new, y_new, **scheme, loss=loss, threshold=threshold, title=title)


def assemble(
    fits: Mapping[str, Fit],
    X_test: Any = None,
    y_test: Any = None,
    *,
    groups: Any = None,
    forward: Any = None,
    folds: Any = None,
    loss: Any = None,
    threshold: float | None = None,
    choice: ModelChoice | None = None,
    title: str | None = None,
    notes: Iterable[str] = (),
    skipped: Mapping[str, str] | None = None,
    stand_in: str = "",
) -> Report:
    """`report`, with what an analysis adds. `folds` may be a `Split`; `stand_in` says why no sampler was run."""
    fits, reference = dict(fits), reference_of(fits)
    target = fits[reference].state.target
    rule = Rule.of(target, loss, threshold)
    if groups is None and forward is None and folds is None:
        X_test = training_inputs(list(fits.values()), y_test) if X_test is None else X_test
        scored = scoring.at_rows(fits, reference, X_test, y_test)
    else:
        check_one_scheme(X_test, y_test)
        split = _split(fits, groups, forward, folds)
        with meanwhile(lambda: _compare_terms(fits, reference)):
            scored = scoring.by_folds(fits, reference, split)
    study = Study(
        fits,
        scored,
        rule,
        choice or _choice(fits),
        title or f"A Gaussian-process model of {target.name}",
        (*notes, *scored.notes),
        dict(skipped or {}),
        stand_in,
    )
    warn(study.doubts)
    return Report(study)


def _compare_terms(fits: Mapping[str, Fit], reference: str) -> None:
    """The part of each contrast that needs no forecast. Its results are kept with the fits."""
    X = training_inputs(list(fits.values()), None)
    for name in (name for name in fits if name != reference):
        term_gaps.coefficient_table(fits[name], fits[reference], (name, reference))
        term_gaps.term_table(fits[name], fits[reference], X, (name, reference))


def check_one_scheme(X_test: Any, y_test: Any) -> None:
    """Refuse test rows beside cross-validation."""
    if X_test is not None or y_test is not None:
        raise InputError("Give either new rows to score, or groups, folds or forward to cross-validate; not both.")


def _split(fits: dict[str, Fit], groups: Any, forward: Any, folds: Any) -> Split:
    (first, fit), *others = fits.items()
    for name, other in others:
        if not np.array_equal(fit.state.observed, other.state.observed):
            raise InputError(f"Cross-validation needs fits of the same rows, and {first} and {name} differ in y.")
    for each in fits.values():
        check_can_leave_out(each)
    return folds if isinstance(folds, Split) else split_of(list(fits.values()), groups, forward, folds, fit.seed)


def _choice(fits: dict[str, Fit]) -> ModelChoice:
    """The evidence of each model, from its last sampled fit, or else its last."""
    ordered = sorted(fits, key=lambda name: bool(fits[name].state.outcome.chains))
    last = [
        name for i, name in enumerate(ordered) if not any(same_model(fits[name], fits[n]) for n in ordered[i + 1 :])
    ]
    try:
        return ModelChoice.among({name: fits[name] for name in last})
    except (InputError, UnsupportedError) as error:
        return ModelChoice.impossible(error)
