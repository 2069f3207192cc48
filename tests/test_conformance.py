"""Every method on every noise model, against brute force. The table in docs/methods.md is the one checked here."""

from pathlib import Path

import numpy as np
import pytest

import bayesgp as bg
from bayesgp.utilities import arviz_adapter
from tests import oracle

METHODS = {
    "Exact": bg.Exact("integrate"),
    "MAP": bg.MAP(),
    "Laplace": bg.Laplace("integrate"),
    "EP": bg.EP("integrate"),
    "Variational": bg.Variational("integrate"),
    "NUTS blocked": bg.NUTS(draws=1500, scheme="blocked"),
    "NUTS joint": bg.NUTS(draws=1500, scheme="joint"),
    "Gibbs": bg.Gibbs(draws=1500),
    "SMC": bg.SMC(particles=3000),
}
LIMIT = 5.0  # in standard errors: the suite makes about 1,000 comparisons, and one of them passes it once in 1,700 runs
SMC_ESS = 750  # a quarter of the particles
# How far an approximation may be from the truth: the mean of t in its sds, and the log evidence in nats.
APPROXIMATE = {"Exact": (0.03, 0.03), "EP": (0.05, 0.05), "Variational": (0.1, 0.25), "Laplace": (0.3, 0.5)}
# Every model is fitted by the first of these that serves it. The other pairs run under -m slow, but for those below.
FIRST = ("Exact", "Laplace", "EP")
ALSO_QUICK = {("gaussian", method) for method in METHODS if method not in ("Gibbs", "SMC")}
ALSO_QUICK |= {("probit", "EP"), ("probit", "MAP"), ("laplacian", "MAP")}
ALSO_QUICK |= {("softmax", "Variational"), ("softmax", "NUTS blocked"), ("poisson", "NUTS blocked")}
ALSO_QUICK |= {("logistic", "Gibbs"), ("logistic", "SMC")}


def documented():
    """The table of the manual, as {(model, method): whether it is served}."""
    text = (Path(__file__).parents[1] / "docs" / "methods.md").read_text(encoding="utf-8")
    found = {}
    for line in text[text.index("| Method | Serves |") :].split("\n\n")[0].splitlines()[2:]:
        methods, served = line.strip("|").split("|")
        for method in METHODS:
            if f"`{method.split()[0]}`" in methods:
                found |= {(name, method): (f"`{name}`" in served) == ("only" in served) for name in oracle.NAMES}
    return found


def cases():
    serves = documented()
    for name in oracle.NAMES:
        first = next(method for method in FIRST if serves[name, method])
        for method in METHODS:
            is_quick = method == first or not serves[name, method] or (name, method) in ALSO_QUICK
            yield pytest.param(name, method, marks=() if is_quick else pytest.mark.slow)


def check_draws(fit, truth):
    """Means and second moments within their Monte Carlo errors, the oracle's own included.

    The sds are the oracle's. Those of the draws would shrink in just the runs that miss a tail.
    """
    posterior = fit.to_arviz(predictive=False, draws=3000).posterior
    for site, mean in truth.mean.items():
        scores = ((posterior[site].values if site == "t" else np.log(posterior[site].values)) - mean) / truth.sd[site]
        for values, sd in [(scores, 1.0), (scores**2 - 1, truth.square_sd[site])]:
            ess = SMC_ESS if fit.method == "SMC" else arviz_adapter.ess(values, "mean")
            error = sd * np.sqrt(1 / ess + 1 / truth.ess)
            assert np.all(np.abs(values.mean(axis=(0, 1))) < LIMIT * error), site


@pytest.mark.filterwarnings("error::bayesgp.ConvergenceWarning")
@pytest.mark.parametrize(("name", "method"), list(cases()))
def test_method_on_model(name, method):
    model, X, y, X_new, y_new = oracle.problem(name)
    if not documented()[name, method]:
        with pytest.raises(bg.UnsupportedError, match="NUTS"):
            bg.fit(model, X, y, METHODS[method])
        return
    fit, truth = bg.fit(model, X, y, METHODS[method], seed=1), oracle.truth(name)
    assert fit.diagnostics.converged
    assert (fit.diagnostics.max_rhat is not None) == (method in ("NUTS blocked", "NUTS joint", "Gibbs"))
    new = fit.predict(X_new)
    shift = np.max(np.abs(new.latent.mean - truth.new_mean) / truth.new_sd)
    if method == "MAP":
        assert np.all(new.latent.sd == 0)
        source = bg.fit(model, X, y, bg.Laplace() if documented()[name, "Laplace"] else bg.EP(), seed=1)
        estimates = source.summary()["estimate"].items()
        mode = oracle.new_mode(name, {site.removeprefix("rbf_"): value for site, value in estimates})
        assert np.all(np.abs(new.latent.mean - mode) < 2e-3 * truth.new_sd)
        assert shift < 0.6  # of the mode from the mean, which holds the hyperparameters to brute force
    elif (name, method) == ("heteroscedastic", "Laplace"):  # the method itself is 0.4 sd from the truth here
        log_evidence, mean, sd = oracle.heteroscedastic_laplace()
        assert bg.evidence(fit).value == pytest.approx(log_evidence, abs=0.03)
        assert np.all(np.abs(new.latent.mean - mean) < 0.03 * sd)
        assert new.latent.sd[0] == pytest.approx(sd, rel=0.03)
    elif method in APPROXIMATE:
        in_sds, in_nats = APPROXIMATE[method]
        assert shift < in_sds
        assert new.latent.sd == pytest.approx(truth.new_sd, rel=in_sds)
        assert bg.evidence(fit).value == pytest.approx(truth.log_evidence, abs=in_nats)
        assert new.log_prob(y_new) == pytest.approx(truth.new_log_prob, abs=in_nats)
    else:
        check_draws(fit, truth)
        error = LIMIT * np.sqrt(1 / (fit.diagnostics.min_ess_bulk or SMC_ESS) + 1 / truth.ess)
        assert shift < error
        assert new.latent.sd == pytest.approx(truth.new_sd, rel=error)
        assert new.log_prob(y_new) == pytest.approx(truth.new_log_prob, abs=error)
