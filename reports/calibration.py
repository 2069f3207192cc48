"""Simulation-based calibration of NUTS for every noise model.

python reports/calibration.py    # writes reports/calibration.md, and ranks and figures in reports/calibration/

A run whose ranks are there already is not repeated: delete its file to run it again. With --stored nothing is
simulated, and the page marks the runs that are missing.
"""

import json
import sys
import zlib
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.assess.calibration import LEVEL, Calibration

FOLDER = Path(__file__).with_suffix("")
SIMULATIONS, FEWER, DRAWS = 200, 50, 100  # the models after the first 15 get fewer
X = np.linspace(0, 1, 10)
NAMES = (
    *("gaussian", "probit", "poisson", "student_t", "logistic", "laplacian", "huber", "label_noise", "discriminant"),
    *("negative_binomial", "ordinal", "softmax", "heteroscedastic", "binomial", "beta_binomial", "beta", "gamma"),
    *("lognormal", "weibull", "loglogistic", "zero_inflated_poisson", "zero_inflated_negative_binomial", "quantile"),
    *("cox", "tweedie", "hurdle_gamma", "hurdle_lognormal", "hurdle_negative_binomial", "ordered_beta"),
)
OPTIONS = {name: {"classes": 3} for name in ("ordinal", "softmax")} | {"quantile": {"level": 0.8}}
OPTIONS |= {name: {"trials": 10} for name in ("binomial", "beta_binomial")}
OPTIONS["beta"] = {"kernel": kernels.RBF(amplitude=dist.HalfNormal(1.0)), "concentration": dist.LogNormal(3.0, 0.5)}
OPTIONS["beta"] |= {"mean": 0.0}
OPTIONS["ordered_beta"] = OPTIONS["beta"]
PAGE = """# Calibration

Each simulation draws the hyperparameters, t and y from the prior at {n} evenly spaced inputs, fits y under that same
prior, and ranks the truth among the posterior's draws. A right posterior gives uniform ranks. The models have their
default kernel and priors, and three classes or ten trials where they ask. NUTS has its default chains, warm-up, scheme
and step-size target, and keeps {draws} draws a chain in place of 1,000, since ranks need at most 99. Runs this short
would warn of their length, and every one counts.

`p` is the least Anderson-Darling p-value over the quantities, times their number. A run fails at p ≤ {level}, so one of
these runs would fail by chance about one time in {chance}. A failed run stays in the table, and is repeated once on
new data: a fault would fail again. Coverage is that of central 90% intervals, lowest to highest over the quantities;
its standard error is {se:.0%}. {simulations} simulations can see a bias of about a third of a posterior standard
deviation, and not much less. A run of 50 has twice that error, and sees only twice that bias.

| Model | Scheme | Simulations | Quantities | Coverage | p | Result |
|---|---|---|---|---|---|---|
{rows}

The default scheme, `auto`, is the blocked one for all these models. Each result links to its rank ECDF plot.
The discriminant is simulated as the normal model that it is, with real y. The two beta models have narrower priors
than their defaults.

## The test can fail

Probit with amplitude 10 has a skewed posterior, and Laplace's Gaussian sits at its mode. Each curve is the ECDF of the
ranks less the uniform one, and should stay inside the band.

{controls}

Rebuild this page with `python reports/calibration.py`, after deleting `reports/calibration/`.
"""


def calibrated(name: str, model: bg.Model, method: object) -> Calibration:
    """The stored run of this name, made first if it is not there."""
    path = FOLDER / f"{name}.json"
    if not path.exists():
        count = FEWER if name.removesuffix("-repeat").removesuffix("-auto") in NAMES[15:] else SIMULATIONS
        found = bg.calibrate(model, X, method, simulations=count, seed=zlib.crc32(name.encode()))
        figure = found.plot(columns=4)
        figure.savefig(path.with_suffix(".png"), dpi=55)
        plt.close(figure)
        ranks = found.ranks.round(5).to_dict("list")
        path.write_text(json.dumps({"title": found.title, "refused": found.refused, "ranks": ranks}), encoding="utf-8")
        print(found, flush=True)
    stored = json.loads(path.read_text(encoding="utf-8"))
    return Calibration(stored["title"], pd.DataFrame(stored["ranks"]), refused=stored["refused"])


def row(name: str, scheme: str, repeat: bool = False) -> str:
    """A line of the table. A run that fails is followed by one repeat, on new data."""
    run = f"{name}-{scheme}" + "-repeat" * repeat
    if "--stored" in sys.argv and not (FOLDER / f"{run}.json").exists():
        return f"| `{name}` | {scheme} | 0 | | | | not run |"
    model = bg.Model(getattr(models, name), **OPTIONS.get(name, {}))
    found = calibrated(run, model, bg.NUTS(draws=DRAWS, scheme=scheme))
    coverage, result = found.table["coverage_90"], "passed" if found.passed else "FAILED"
    cells = [f"`{name}`" + ", repeated" * repeat, scheme, len(found.ranks), len(found.table)]
    cells += [f"{coverage.min():.0%} to {coverage.max():.0%}", f"{found.p_value:.2g}"]
    line = f"| {' | '.join(map(str, cells))} | [{result}](calibration/{run}.png) |"
    return line if found.passed or repeat else f"{line}\n{row(name, scheme, repeat=True)}"


def control(method: object) -> str:
    name = f"large-amplitude-{type(method).__name__.lower()}"
    found = calibrated(name, bg.Model(models.probit, kernel=kernels.RBF(0.1, 10.0), mean=0.0), method)
    result = f"{'passes' if found.passed else 'fails'} (p = {found.p_value:.2g})"
    return f"{type(method).__name__} {result}:\n\n![Rank ECDFs](calibration/{name}.png)"


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    controls = "\n\n".join([control(bg.Laplace()), control(bg.NUTS(draws=DRAWS))])
    rows = [row(name, "auto") for name in NAMES] + [row(name, "joint") for name in ("probit", "poisson")]
    sizes = {"n": len(X), "draws": DRAWS, "simulations": SIMULATIONS, "se": (0.09 / SIMULATIONS) ** 0.5}
    page = PAGE.format(
        rows="\n".join(rows), controls=controls, level=LEVEL, chance=round(1 / (LEVEL * len(rows))), **sizes
    )
    FOLDER.with_suffix(".md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
