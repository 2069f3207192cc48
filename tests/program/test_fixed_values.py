import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayesgp as bg
from bayesgp import kernels


def test_a_summary_calls_fixed_only_what_is_and_keeps_a_site_that_shares_its_name():
    def program(X, y=None):
        first = numpyro.sample("first", bg.GaussianProcess(kernels.RBF(2.0, 0.6), X))
        amplitude = numpyro.sample("amplitude", dist.LogNormal(0.0, 1.0))
        second = numpyro.sample("second", bg.GaussianProcess(kernels.RBF(0.3, amplitude), X))
        numpyro.sample("y", dist.Normal(first + second, 0.1), obs=y)

    x = np.linspace(0, 5, 20)
    fit = bg.fit(program, x, 3 * np.sin(5 * x), bg.Exact())
    table, drawn = fit.summary(), fit.to_arviz().posterior["amplitude"].values
    assert table.loc["amplitude", "estimate"] == pytest.approx(drawn.mean()) and drawn.mean() > 1
    assert "gp2_amplitude" not in table.index and table.loc["gp2_lengthscale", "prior"] == "fixed at 0.3"
