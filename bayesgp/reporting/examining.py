"""From one model to its report: fit it by each method, and score them all on the same rows."""

from collections.abc import Iterable
from typing import Any

from bayesgp.assess import folds
from bayesgp.inference.approximations import Method
from bayesgp.reporting.choosing import ModelChoice, Winner
from bayesgp.reporting.fitting import fit_by_each_method
from bayesgp.reporting.result import Report, assemble


def examine(
    winner: Winner,
    X_test: Any,
    y_test: Any,
    *,
    choice: ModelChoice,
    sampler: Method | None,
    loss: Any,
    seed: int,
    title: str | None,
    notes: Iterable[str],
    groups: Any = None,
    forward: Any = None,
) -> Report:
    """Without test rows, every method is cross-validated. `groups` and `forward` hold a value for each row."""
    program, split, notes = winner.bound[0], None, list(notes)
    if X_test is None and not (program.likelihood.no_rows or program.likelihood.noise_free):
        split = folds.split(program.y, groups, forward, None, seed)
    elif X_test is None:
        notes.append("This model cannot be cross-validated, so nothing is scored. Give it held-out rows.")
    fits, skipped, stand_in = fit_by_each_method(winner.bound, sampler, split, seed, winner.fit)
    if (missed := next(iter(fits.values())).info.get("missed_against_noise")) is not None:
        share = f"{missed:.1%}" if missed >= 0.001 else "under 0.1%"
        notes.append(
            f"To keep within the budget of work, the terms share a basis that misses {share} as much variance "
            "as the noise has. A fit of the same model outside a report goes on to a finer one."
        )
    shown: dict[str, Any] = {"choice": choice, "title": title, "notes": notes, "skipped": skipped, "stand_in": stand_in}
    return assemble(fits, X_test, y_test, folds=split, loss=loss, **shown)
