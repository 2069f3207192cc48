"""Gaussian-process models with any noise: the whole posterior, the cheap answers beside it, and the evidence."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Each name is imported when it is first used, so that the command line starts at once.
_HOMES = {
    "utilities.errors": ("ConvergenceWarning", "DataWarning", "InputError", "UnsupportedError"),
    "terms": ("Dense", "Hilbert", "Nystrom", "Vecchia"),
    "priors": ("Units",),
    "likelihoods": ("Censoring", "column"),
    "process": ("GaussianProcess",),
    "program": ("Model",),
    "formulas": ("formula",),
    "fits": ("Fit",),
    "prediction.prediction": ("Prediction",),
    "fits.loading": ("load",),
    "fits.pooling": ("pool",),
    "inference.approximations": ("EP", "Exact", "Laplace", "MAP", "Variational"),
    "inference.samplers": ("Gibbs", "NUTS", "SMC"),
    "inference": ("fit", "simulate"),
    "assess.contrasting": ("contrast",),
    "assess.marginal": ("evidence",),
    "assess.leave_one_out": ("loo",),
    "assess.validation": ("cross_validate",),
    "assess.comparison": ("compare",),
    "assess.calibration": ("calibrate",),
    "reporting": ("report",),
    "teaching": ("explore",),
    "utilities.caching": ("cache",),
}
_SUBMODULES = ("criteria", "datasets", "kernels", "machines", "models")
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = [*_HOME_OF, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"bayesgp.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'bayesgp' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bayesgp.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
