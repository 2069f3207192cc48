"""Records what a release promises: its signatures, and a saved fit for each form of posterior and each covariance.

Run it with the release on the path, and commit what it writes:

    PYTHONPATH=<a checkout of the release> python tests/release/record.py tests/release/format-<number>
"""

import dataclasses
import functools
import importlib
import inspect
import json
import sys
import warnings
from pathlib import Path

import click
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesgp as bg
from bayesgp import kernels, models

MODULES = ["bayesgp", *(f"bayesgp.{name}" for name in ("kernels", "models", "machines", "criteria", "estimators"))]
DOCUMENTED = [
    "bayesgp.datasets.load",
    "bayesgp.reporting.analyse",
    "bayesgp.reporting.Report",
    "bayesgp.process.Whiten",
    "bayesgp.kernels.base.Leaf",
    "bayesgp.kernels.stationary.Stationary",
    "bayesgp.priors.hyperparameter",
    "bayesgp.assess.comparison.fit_all",
    "bayesgp.data.read_table",
    "bayesgp.data.DataWarning",
]
RESULTS = [  # classes that users read, and never construct
    "bayesgp.Fit",
    "bayesgp.Prediction",
    "bayesgp.reporting.Report",
    "bayesgp.posterior.prediction.Latent",
    "bayesgp.posterior.Diagnostics",
    "bayesgp.posterior.Evidence",
    "bayesgp.assess.contrasting.Contrast",
    "bayesgp.assess.comparison.Comparison",
    "bayesgp.assess.comparison.Average",
    "bayesgp.assess.calibration.Calibration",
]


def look_up(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def parameters(function):
    """Each parameter's name, kind and default."""
    found = inspect.signature(function.__init__ if inspect.isclass(function) else function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found if p.name != "self"]


def members(kind):
    """The public methods of a class with their parameters, and its public attributes with None."""
    found = {field.name: None for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    for name, member in inspect.getmembers_static(kind):
        if isinstance(member, property | functools.cached_property):
            found[name] = None
        elif inspect.isfunction(member):
            found[name] = parameters(member)
    return {name: member for name, member in found.items() if not name.startswith("_")}


def signatures():
    """The calls, the members of results, and the flags of each command."""
    from bayesgp.cli.commands import bayesgp as group

    paths = [f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__]
    calls = [path for path in paths + DOCUMENTED if callable(look_up(path)) and path not in RESULTS]
    flags = {
        name: sorted(flag for each in command.params if isinstance(each, click.Option) for flag in each.opts)
        for name, command in group.commands.items()
    }
    return {
        "calls": {path: parameters(look_up(path)) for path in calls},
        "members": {path: members(look_up(path)) for path in RESULTS},
        "flags": flags,
    }


rng = np.random.default_rng(0)
X, NEW = np.sort(rng.uniform(-3, 3, 20)), np.linspace(-2.5, 2.5, 7)
REAL = np.sin(X) + 0.2 * rng.standard_normal(20)
COUNTS = rng.poisson(np.exp(1 + np.sin(X)))
THREE = np.array(["low", "middle", "high"])[np.digitize(REAL, [-0.4, 0.4])]
FRAME = pd.DataFrame({"site": np.resize(["north", "south", "west"], 20), "x": X})
SHORT = {"chains": 2, "warmup": 20, "draws": 20}


def own(X, y=None):
    t = numpyro.sample("t", bg.GaussianProcess(kernels.Matern32(), X))
    numpyro.sample("y", dist.Normal(t, numpyro.sample("noise", dist.HalfNormal(1.0))), obs=y)


def cases():
    """By name: the model, X, y and the method."""
    gaussian, poisson = functools.partial(bg.Model, models.gaussian), functools.partial(bg.Model, models.poisson)
    return {
        "conjugate-dense": (gaussian(), X, REAL, bg.Exact()),
        "conjugate-dense-nuts": (gaussian(), X, REAL, bg.NUTS(**SHORT)),
        "conjugate-dense-map": (gaussian(), X, REAL, bg.MAP()),
        "conjugate-dense-noise-free": (gaussian(noise=0.0, kernel=kernels.Matern32()), X, np.sin(X), bg.Exact()),
        "conjugate-dense-own-program": (own, X, REAL, bg.Exact()),
        "conjugate-dense-positions": (gaussian(kernel=kernels.RBF(columns=3)), FRAME, REAL, bg.Exact()),
        "conjugate-nystrom": (gaussian(approx=bg.Nystrom(8)), X, REAL, bg.Exact()),
        "conjugate-hilbert": (gaussian(approx=bg.Hilbert(12)), X, REAL, bg.Exact()),
        "conjugate-vecchia": (gaussian(approx=bg.Vecchia(4)), X, REAL, bg.Exact()),
        "gaussians-dense-grid": (poisson(kernel=kernels.RBF(1.0)), X, COUNTS, bg.EP("integrate")),
        "gaussians-dense-mean-field": (poisson(), X, COUNTS, bg.Variational(mean_field=True)),
        "gaussians-dense-dual": (bg.Model(models.laplacian), X, REAL, bg.MAP()),
        "gaussians-dense-softmax": (bg.Model(models.softmax), X, THREE, bg.Laplace()),
        "gaussians-nystrom": (poisson(approx=bg.Nystrom(8)), X, COUNTS, bg.Laplace()),
        "gaussians-hilbert": (poisson(approx=bg.Hilbert(12)), X, COUNTS, bg.Laplace()),
        "points-dense": (poisson(), X, COUNTS, bg.NUTS(**SHORT)),
        "points-dense-smc": (poisson(), X, COUNTS, bg.SMC(particles=100)),
        "points-dense-two-kernels": (bg.Model(models.heteroscedastic), X, REAL, bg.Gibbs(**SHORT)),
        "points-nystrom": (poisson(approx=bg.Nystrom(8)), X, COUNTS, bg.NUTS(**SHORT)),
        "points-hilbert": (poisson(approx=bg.Hilbert(12)), X, COUNTS, bg.NUTS(**SHORT)),
        "expansion-dense": (gaussian(), X, REAL, bg.Exact(solver="cg", rank=10)),
        "expansion-dense-map": (poisson(), X, COUNTS, bg.MAP(solver="cg")),
    }


def answers(fit, name):
    """What a fit says, as plain values."""
    new = FRAME.head(7).assign(x=NEW) if name.endswith("positions") else NEW
    prediction = fit.predict(new)
    numbers = {"mean": prediction.mean, "latent_mean": prediction.latent.mean, "latent_sd": prediction.latent.sd}
    numbers["hyperparameters"] = fit.summary().iloc[:, 0].dropna().to_numpy()
    if fit.method not in ("NUTS", "Gibbs") and fit.settings.get("solver") != "cg":
        numbers["evidence"] = np.array(bg.evidence(fit).value)
    words = {"method": fit.method, "settings": fit.settings, "info": fit.info, "doubts": list(fit.diagnostics.doubts)}
    return {"numbers": {key: value.tolist() for key, value in numbers.items()}, "words": words}


if __name__ == "__main__":
    folder, found = Path(sys.argv[1]), {}
    warnings.simplefilter("ignore", bg.ConvergenceWarning)
    (folder / "signatures.json").write_text(json.dumps(signatures()) + "\n")
    for name, case in cases().items():
        fit = bg.fit(*case)
        fit.save(folder / f"{name}.nc")
        found[name] = answers(fit, name)
    (folder / "answers.json").write_text(json.dumps(found) + "\n")
