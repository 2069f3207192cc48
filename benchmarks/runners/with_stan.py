"""Stan's NUTS on the whitened program in `latent.stan`. The C++ build is not timed, and is kept between runs."""

import fcntl
import logging
import shutil
from pathlib import Path

import cmdstanpy

from benchmarks.problems import AMPLITUDE_PRIOR, JITTER, NOISE_PRIOR, STUDENT_DF, Problem
from benchmarks.run import NotInstalledError, Run, Settings, Stopwatch

SOURCE = Path(__file__).with_name("latent.stan")
BUILD = Path(__file__).resolve().parents[1] / ".stan_cache"
LIKELIHOODS = ("poisson", "student_t", "logistic", "softmax")

try:
    cmdstanpy.cmdstan_path()
except ValueError as error:
    raise NotInstalledError("CmdStan was not found") from error


def _build() -> cmdstanpy.CmdStanModel:
    BUILD.mkdir(exist_ok=True)
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        source = shutil.copy2(SOURCE, BUILD)  # keeps the date, by which a stale build is recognised
        return cmdstanpy.CmdStanModel(
            stan_file=source, stanc_options={"O1": True}, cpp_options={"STAN_NO_RANGE_CHECKS": True}
        )


def _data(problem: Problem) -> dict[str, object]:
    n, d = problem.X.shape
    return {
        "n": n,
        "d": d,
        "lengthscales": d if problem.ard else 1,
        "outputs": problem.latent_shape[1] if problem.likelihood == "softmax" else 1,
        "likelihood": LIKELIHOODS.index(problem.likelihood) + 1,
        "X": problem.X,
        "y": problem.y,
        "count": problem.y.astype(int),
        "jitter": JITTER,
        "df": STUDENT_DF,
        "lengthscale_prior": list(problem.lengthscale_prior),
        "amplitude_prior": list(AMPLITUDE_PRIOR),
        "noise_prior": list(NOISE_PRIOR),
    }


def sample(problem: Problem, settings: Settings) -> Run:
    cmdstanpy.utils.get_logger().setLevel(logging.ERROR)
    model = _build()
    with Stopwatch() as clock:
        fit = model.sample(
            _data(problem),
            chains=1,
            iter_warmup=settings.warmup,
            iter_sampling=settings.draws,
            seed=settings.seed,
            inits=0.5,  # the default, 2, starts z far out in its prior
            show_progress=False,
        )
    draws = {site: fit.stan_variable(site)[None] for site in problem.sites}
    stan = ".".join(str(part) for part in cmdstanpy.cmdstan_version()[:2])
    versions = {"stan": stan, "cmdstanpy": cmdstanpy.__version__}
    return Run(draws, int(fit.method_variables()["divergent__"].sum()), clock, versions)
