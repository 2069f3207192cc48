"""Every machine goes where a fit goes, or says that it cannot."""

import pickle

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import machines, models
from tests.machines.by_hand import FIXED, LABELS, NOISE, X, Y

TABLE = pd.DataFrame(X, columns=["east", "north"])
MACHINES = {
    "rvm": lambda: machines.rvm(TABLE, LABELS, FIXED["kernel"]),
    "sparse_greedy": lambda: machines.sparse_greedy(TABLE, Y, **FIXED, noise=NOISE),
    "committee": lambda: machines.committee(TABLE, Y, experts=2, **FIXED, noise=NOISE),
    "transduce": lambda: machines.transduce(TABLE[:40], LABELS[:40], TABLE[40:], **FIXED, restarts=0),
}


@pytest.mark.parametrize("name", machines.__all__)
def test_a_machine_is_a_fit(name, tmp_path):
    fit = MACHINES[name]()
    model, y = (models.logistic, LABELS) if fit.state.target.labels else (bg.Model(models.gaussian, noise=NOISE), Y)
    full = bg.fit(bg.Model(model, **FIXED), TABLE, y, bg.Laplace())
    mean = fit.predict(TABLE).mean
    assert np.corrcoef(mean, full.predict(TABLE).mean)[0, 1] > 0.85
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(TABLE[["north", "east"]]).mean, mean)
    scores = bg.contrast(fit, full, TABLE, y).scores
    assert scores.loc["log score", fit.method] == pytest.approx(fit.predict(TABLE).log_prob(y).mean())
    assert repr(fit).startswith(fit.method)
    for ask in (bg.evidence, bg.loo, lambda fit: fit.save(tmp_path / "fit.nc")):
        with pytest.raises(bg.UnsupportedError):
            ask(fit)
