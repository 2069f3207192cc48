"""Every program of docs/recipes.md, against stock NumPyro's NUTS on some of its rows."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, init_to_median, init_to_value

import bayesgp as bg
from bayesgp.process import Whiten
from bayesgp.utilities import arviz_adapter

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```python\n(.*?)^```", PAGE, flags=re.DOTALL | re.MULTILINE)
RECIPES = {re.search(r"bg\.fit\((\w+)", code)[1]: code for code in BLOCKS[1:]}
ROWS = 30


def problem(name):
    """The arguments of the recipe's fit."""
    names, code = {"__name__": __name__, "keep": lambda *arguments: arguments[:3]}, RECIPES[name]
    exec(BLOCKS[0] + code[: code.index("\n", code.index("fit = bg.fit("))].replace("bg.fit(", "keep("), names)
    program, X, y = names["fit"]
    rows = np.unique(np.linspace(0, len(y) - 1, 80 if name == "transit" else ROWS).astype(int))
    return program, np.asarray(X, dtype=float)[rows], np.asarray(y)[rows]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_agrees_with_stock_numpyro(name, room_to_compile):
    program, X, y = problem(name)
    ours = bg.fit(program, X, y).to_arviz(predictive=False).posterior
    with jax.enable_x64(True):
        whitened = handlers.reparam(
            program, lambda site: Whiten() if isinstance(site["fn"], bg.GaussianProcess) else None
        )
        start = init_to_value(values={"middle": 7.2, "depth": 1.0, "noise": 0.15})  # NUTS alone cannot change modes
        kernel = NUTS(whitened, target_accept_prob=0.9, init_strategy=start if name == "transit" else init_to_median)
        run = MCMC(kernel, num_warmup=500, num_samples=2000, progress_bar=False)
        run.run(jax.random.key(0), X, y)
        stock = {site: np.asarray(values)[None] for site, values in run.get_samples().items() if "_white" not in site}
    for site, theirs in stock.items():
        for power in (1, 2):
            pair = [
                np.tanh((each - np.median(theirs, axis=1)) / theirs.std(axis=1)) ** power
                for each in (ours[site].values, theirs)
            ]
            error = np.sqrt(sum(each.var(axis=(0, 1)) / arviz_adapter.ess(each, "mean") for each in pair))
            assert np.all(np.abs(pair[0].mean(axis=(0, 1)) - pair[1].mean(axis=(0, 1))) < 5 * error), site
