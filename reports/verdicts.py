"""Does the verdict on predictions agree with a large fresh test set? python reports/verdicts.py writes verdicts.md."""

import itertools
import warnings
from pathlib import Path

import numpy as np

import bayesgp as bg
from bayesgp.assess.judging import LOSS

SIZES, SEEDS, FRESH = (30, 200), 3, 2000
NOISES = {
    "gaussian": lambda t, rng: t + rng.normal(0, 0.4, len(t)),
    "poisson": lambda t, rng: rng.poisson(np.exp(1 + t)),
    "probit": lambda t, rng: rng.normal(2 * t) > 0,
}
PAGE = """# Is the verdict right?

Each table has one input, and a curve made of three random cosines. Its report compares MAP with NUTS by ten folds,
under the default model. Both then predict {fresh:,} fresh rows, where MAP is enough if it loses at most {loss} nats a
row. The verdict on predictions agrees with the fresh rows on **{agreed} of {total}** tables.

| Noise | Rows | Loss that decided | Loss on fresh rows | Agrees |
|---|--:|--:|--:|---|
{rows}

Rebuild this page with `python reports/verdicts.py`.
"""


def trial(name: str, n: int, seed: int) -> tuple[float, float]:
    """MAP's loss as the report judges it, and on fresh rows."""
    rng = np.random.default_rng([seed, n])
    x = rng.uniform(-2, 2, n + FRESH)
    t = np.cos(np.outer(x, rng.normal(0, 1.5, 3)) + rng.uniform(0, 2 * np.pi, 3)).sum(axis=1) / 1.5
    y, model = NOISES[name](t, rng), getattr(bg.models, name)
    fits = {"MAP": bg.fit(model, x[:n], y[:n], bg.MAP()), "NUTS": bg.fit(model, x[:n], y[:n], bg.NUTS(draws=500))}
    judged = bg.report(fits, folds=10)._study.verdict.judgements["MAP"]
    cheap, full = (fit.predict(x[n:]).log_prob(y[n:]).mean() for fit in fits.values())
    return judged.loss, full - cheap


def main() -> None:
    warnings.simplefilter("ignore", bg.ConvergenceWarning)
    bg.cache()
    rows, agreed = [], 0
    for name, n, seed in itertools.product(NOISES, SIZES, range(SEEDS)):
        judged, fresh = trial(name, n, seed)
        agrees = (judged <= LOSS) == (fresh <= LOSS)
        agreed += agrees
        rows.append(f"| {name} | {n} | {judged:.3f} | {fresh:.3f} | {'yes' if agrees else 'no'} |")
        print(rows[-1], flush=True)
    text = PAGE.format(fresh=FRESH, loss=LOSS, agreed=agreed, total=len(rows), rows="\n".join(rows))
    Path(__file__).with_suffix(".md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
