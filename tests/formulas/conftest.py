"""One small model with every hyperparameter fixed, and the same model as a linear-Gaussian one in NumPy."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesgp as bg


class Oracle:
    """t = design · w for normal weights w, so that any posterior is a linear regression's.

    The GP is a sum of Gaussian bumps on a fine grid, whose covariance is the RBF kernel's to 12 digits.
    """

    text = "y ~ year + diet + log(dose) + gp(x, lengthscale=0.8, amplitude=2, name='curve') + (1 + x | g) + offset(z)"
    levels = ("a", "b", "c", "d", "new", "other")
    knots = np.arange(-6.0, 10.0, 0.2)
    noise = 0.5

    def __init__(self):
        rng = np.random.default_rng(1)
        self.table = self.rows(rng, 24).assign(y=rng.normal(10, 3, 24))
        self.new = self.rows(rng, 5).assign(g=["a", "new", "new", "other", "d"])
        self.priors = {"g_sd[Intercept]": 1.5, "g_sd[x]": 0.4, "g_cor[Intercept,x]": -0.3, "noise": self.noise}
        self.priors["log(dose)"] = dist.Normal(1.0, 0.5)

        table, spread = self.table, self.table.y.std(ddof=0)
        sizes = {name: block.shape[1] for name, block in self.blocks(table).items()}
        self.owner = np.repeat(list(sizes), list(sizes.values()))
        columns = self.design(table)[:, 1:5]
        sds = np.r_[2.5 * spread, 2.5 * spread / columns[:, :3].std(axis=0), 0.5]
        to_origin = np.eye(len(self.owner))
        to_origin[0, 1:5] = -columns.mean(axis=0)
        root = np.eye(len(self.owner))
        root[:5, :5] = np.diag(sds)
        group = np.linalg.cholesky([[2.25, -0.18], [-0.18, 0.16]])
        root[-13:-1, -13:-1] = np.kron(np.eye(6), group)
        root[-1, -1] = 0.0
        mean = np.r_[table.y.mean() - table.z.mean(), 0, 0, 0, 1.0, np.zeros(len(self.owner) - 6), 1.0]
        mean, root = to_origin @ mean, to_origin @ root

        A = self.design(table) @ root / self.noise
        inverse = np.linalg.inv(np.eye(A.shape[1]) + A.T @ A)
        self.mean = mean + root @ inverse @ A.T @ (table.y - self.design(table) @ mean) / self.noise
        self.root = root @ np.linalg.cholesky(inverse)

    @staticmethod
    def rows(rng, n):
        columns = {"year": rng.uniform(1990, 2020, n), "dose": np.exp(rng.normal(0, 3, n)), "x": rng.uniform(0, 4, n)}
        labels = {"diet": np.resize(["d2", "d1", "d3"], n), "g": np.resize(list("abcd"), n)}
        return pd.DataFrame(columns | labels | {"z": rng.normal(size=n)})

    def blocks(self, table):
        x, member = table.x.to_numpy()[:, None], table.g.to_numpy()[:, None] == np.array(self.levels)
        bumps = 2 * np.sqrt(0.2 * np.sqrt(2 / np.pi) / 0.8) * np.exp(-((x - self.knots) ** 2) / 0.8**2)
        return {
            "Intercept": np.ones_like(x),
            "year": table[["year"]].to_numpy(),
            "diet": np.c_[table.diet == "d2", table.diet == "d3"],
            "log(dose)": np.log(table[["dose"]].to_numpy()),
            "curve": bumps,
            "1 + x | g": np.stack([member, member * x], axis=2).reshape(len(x), -1),
            "offset(z)": table[["z"]].to_numpy(),
        }

    def design(self, table, *terms):
        whole = np.hstack(list(self.blocks(table).values()))
        return whole * np.isin(self.owner, terms) if terms else whole

    def posterior(self, design):
        """The mean and covariance of design · w."""
        return design @ self.mean, (design @ self.root) @ (design @ self.root).T

    def check(self, found, design, tolerance=1e-6):
        mean, covariance = self.posterior(design)
        expected = [mean, np.sqrt(np.diag(covariance))]
        pair = [found["mean"], found["sd"]] if isinstance(found, pd.DataFrame) else [found.mean, found.sd]
        np.testing.assert_allclose(pair, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture(scope="session")
def oracle():
    return Oracle()


@pytest.fixture(scope="session")
def fixed(oracle):
    return bg.fit(bg.formula(oracle.text, priors=oracle.priors), oracle.table, bg.Exact())
