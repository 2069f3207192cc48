import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray
from numpyro.distributions import constraints, transforms

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.storage import recipes, saving

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
slow = pytest.mark.slow
FORMATS = Path(__file__).parent / "formats"

rng = np.random.default_rng(0)
X, NEW = np.sort(rng.uniform(-3, 3, 20)), np.linspace(-3, 3, 7)
REAL = np.sin(X) + 0.2 * rng.standard_normal(20)
LABELS = np.where(REAL > 0, "sí", "no")
COUNTS = rng.poisson(np.exp(1 + np.sin(X)))
THREE = np.digitize(REAL, [-0.4, 0.4]) * 2 + 3
SHORT = {"chains": 2, "warmup": 30, "draws": 40}


def reload(fit, folder, program=None):
    fit.save(folder / "fit.nc")
    return bg.load(folder / "fit.nc", program)


def assert_same(fit, loaded, new=NEW):
    before, after = fit.predict(new), loaded.predict(new)
    np.testing.assert_array_equal(after.latent.mean, before.latent.mean)
    np.testing.assert_array_equal(after.latent.sd, before.latent.sd)
    np.testing.assert_array_equal(after.mean, before.mean)
    np.testing.assert_array_equal(after.classes, before.classes)
    for name in ("method", "settings", "seed", "info", "diagnostics"):
        assert getattr(loaded, name) == getattr(fit, name)
    assert loaded.state.outcome.evidence == fit.state.outcome.evidence


def edited(source, folder, change):
    """A copy of a saved fit whose description `change` has altered."""
    path = shutil.copy(source, folder / "edited.nc")
    with h5py.File(path, "r+") as file:
        description = json.loads(file["bayesgp"].attrs["description"])
        change(description)
        file["bayesgp"].attrs["description"] = json.dumps(description)
    return path


@pytest.fixture(scope="module")
def exact():
    return bg.fit(models.gaussian, X, REAL, bg.Exact())


@pytest.fixture(scope="module")
def saved(exact, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "exact.nc"
    exact.save(path)
    return path


@pytest.mark.parametrize(
    ("model", "y", "method"),
    [
        (models.gaussian, REAL, bg.MAP()),
        (models.probit, LABELS, bg.Laplace()),
        pytest.param(models.gaussian, REAL, bg.Exact("integrate"), marks=slow),
        pytest.param(models.gaussian, REAL, bg.Exact(solver="cg", rank=8), marks=slow),
        pytest.param(models.probit, LABELS, bg.MAP(solver="cg"), marks=slow),
        pytest.param(models.gaussian, REAL, bg.NUTS(**SHORT), marks=slow),
        pytest.param(models.gaussian, REAL, bg.Variational(mean_field=True), marks=slow),
        pytest.param(bg.Model(models.gaussian, noise=0.0, kernel=kernels.Laplacian(1, 1)), REAL, None, marks=slow),
        pytest.param(bg.Model(models.gaussian, approx=bg.Nystrom(8)), REAL, bg.Exact(), marks=slow),
        pytest.param(bg.Model(models.gaussian, approx=bg.Vecchia(5)), REAL, bg.Exact(), marks=slow),
        pytest.param(bg.Model(models.poisson, approx=bg.Hilbert(12)), COUNTS, bg.Laplace(), marks=slow),
        pytest.param(models.probit, LABELS, bg.EP(), marks=slow),
        pytest.param(models.probit, LABELS, bg.Gibbs(**SHORT), marks=slow),
        pytest.param(models.probit, LABELS, bg.SMC(100), marks=slow),
        pytest.param(models.laplacian, REAL, bg.MAP(), marks=slow),
        pytest.param(models.softmax, THREE, bg.Laplace(), marks=slow),
        pytest.param(models.ordinal, THREE, bg.MAP(), marks=slow),
        pytest.param(models.discriminant, REAL > 0, bg.Exact(), marks=slow),
        pytest.param(models.heteroscedastic, REAL, bg.Laplace(), marks=slow),
    ],
    ids=lambda value: getattr(value, "__name__", getattr(value, "name", type(value).__name__)),
)
def test_a_loaded_fit_predicts_identically(model, y, method, tmp_path):
    fit = bg.fit(model, X, y, method)
    assert_same(fit, reload(fit, tmp_path))


@pytest.mark.thorough
def test_two_graph_terms_are_saved_and_loaded_again_and_again(tmp_path):
    rng, rings = np.random.default_rng(0), [(k, (k + 1) % 40) for k in range(40)]
    table = pd.DataFrame({"a": np.arange(120) % 40, "b": np.arange(120) // 3, "y": rng.normal(size=120)})
    model = bg.formula("y ~ car(a) + car(b)", graphs={"a": rings, "b": rings})
    fit = loaded = bg.fit(model, table, bg.Exact())
    for turn in range(5):
        loaded.save(tmp_path / f"{turn}.nc")
        loaded = bg.load(tmp_path / f"{turn}.nc")
    np.testing.assert_array_equal(loaded.predict(table).mean, fit.predict(table).mean)


@slow
def test_a_new_process_predicts_identically(exact, saved):
    code = "import sys, json, bayesgp; print(bayesgp.load(sys.argv[1]).predict(json.loads(sys.argv[2])).sd.tolist())"
    command = [sys.executable, "-c", code, saved, json.dumps(NEW.tolist())]
    assert json.loads(subprocess.check_output(command)) == exact.predict(NEW).sd.tolist()


@pytest.mark.parametrize("name", ["1-nuts", "1-nystrom"])
def test_files_of_format_1_still_predict_what_they_did(name):
    """The expected numbers came from the fits themselves, before they were saved. Never write these files again."""
    expected = json.loads((FORMATS / f"{name}.json").read_text())
    prediction = bg.load(FORMATS / f"{name}.nc").predict(pd.DataFrame(expected["X"]))
    np.testing.assert_allclose(prediction.mean, expected["mean"], rtol=1e-8)
    np.testing.assert_allclose(prediction.latent.sd, expected["latent_sd"], rtol=1e-8)


def test_arviz_opens_the_file_as_it_is():
    from arviz_stats import summary

    with xarray.open_datatree(FORMATS / "1-nuts.nc") as tree:
        assert tree.posterior["t"].dims == ("chain", "draw", "row")
        assert tree.sample_stats["diverging"].dtype == bool
        theirs = summary(tree, var_names=["amplitude"], round_to="none")
    ours = bg.load(FORMATS / "1-nuts.nc").summary()
    assert float(theirs.loc["amplitude", "mean"]) == pytest.approx(ours.loc["amplitude", "mean"])


def test_large_fits_leave_t_out_of_the_arviz_group(exact, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "LATENT_NUMBERS", 100)
    assert_same(exact, reload(exact, tmp_path))
    with xarray.open_datatree(saved) as whole, xarray.open_datatree(tmp_path / "fit.nc") as short:
        assert set(whole.posterior.data_vars) - set(short.posterior.data_vars) == {"t"}


def own(X, y=None, shape=25.0, slope=1.0):
    with numpyro.handlers.scope(prefix="gp"):
        rho = numpyro.sample("rho", dist.Gamma(shape, 20))
    t = numpyro.sample("t", bg.GaussianProcess(kernels.Matern52(rho, 1.0), X))
    numpyro.sample("y", dist.Normal(slope * t, 0.3), obs=y)


def test_own_programs_are_passed_in_and_checked(tmp_path):
    fit = bg.fit(bg.Model(own, shape=30.0, slope=1.0), X, REAL, bg.Exact())
    assert_same(fit, reload(fit, tmp_path, own))
    for program, message in [
        (None, r"your own program 'own'.*program=own"),
        (bg.Model(own, shape=31.0), "not the program of the fit.*another prior"),
        (bg.Model(own, slope=1.001), "not the program of the fit.*another likelihood"),
        (models.gaussian, "not the program of the fit"),
    ]:
        with pytest.raises(bg.InputError, match=message):
            bg.load(tmp_path / "fit.nc", program)


@pytest.mark.parametrize("program", [models.student_t, models.probit, bg.Model(models.gaussian, mean=0.0)])
def test_another_model_is_refused(saved, program):
    with pytest.raises(bg.InputError, match="not the program of the fit"):
        bg.load(saved, program)


@slow
def test_callable_options_are_passed_in_and_checked(tmp_path):
    def code(mean=jnp.sin, features=jnp.cos):
        return bg.Model(models.gaussian, mean=mean, kernel=kernels.Features(features) + kernels.RBF())

    fit = bg.fit(bg.Model(code(), noise=0.2), X, REAL, bg.Exact())
    assert_same(fit, reload(fit, tmp_path, code()))
    for program, message in [
        (None, "kernel and mean is code"),
        (code(jnp.tanh), "mean"),
        (code(features=abs), "kernel"),
    ]:
        with pytest.raises(bg.InputError, match=message):
            bg.load(tmp_path / "fit.nc", program)


def through_json(value):
    arrays = {}
    with jax.enable_x64(True):
        held = bg.Model(models.gaussian, mean=value).options["mean"]
        return recipes.rebuild(json.loads(json.dumps(recipes.describe(held, arrays), allow_nan=False)), arrays)


PRIORS = [
    lambda: dist.LogNormal(0.1, 2),
    lambda: dist.InverseGamma(3.0, 2.0),
    lambda: dist.Chi2(3.0),
    lambda: dist.HalfCauchy(2.0),
    lambda: dist.Pareto(0.1, 2.0),
    lambda: dist.LogUniform(0.1, 2.0),
    lambda: dist.Beta(2.0, 3.0),
    lambda: dist.TruncatedNormal(1.0, 2.0, low=0.0),
    lambda: dist.TruncatedCauchy(1.0, 2.0, low=0.0, high=3.0),
    lambda: dist.FoldedDistribution(dist.StudentT(3.0, 0.0, 2.0)),
    lambda: dist.Gamma(2.0, 1.0).expand([2]).to_event(1),
    lambda: dist.MultivariateNormal(np.zeros(2), np.array([[2.0, 1.0], [1.0, 2.0]])),
    lambda: dist.ImproperUniform(constraints.positive, (), ()),
    lambda: dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), dist.Normal(np.array([0.0, 1.0]), 1.0)),
    lambda: dist.TransformedDistribution(
        dist.Normal(), [transforms.SigmoidTransform(), transforms.AffineTransform(0, 2, constraints.unit_interval)]
    ),
]


@pytest.mark.thorough
@pytest.mark.parametrize("make", PRIORS)
def test_priors_keep_their_density_and_support(make):
    with jax.enable_x64(True):
        prior, at = make(), np.array([0.3, 0.7])
        again = through_json(prior)
        assert type(again) is type(prior) and type(again.support) is type(prior.support)
        np.testing.assert_allclose(again.log_prob(at), prior.log_prob(at), rtol=1e-13)


def test_every_kernel_keeps_its_arguments():
    mixture = dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), dist.Normal(np.array([0.0, 1.0]), 1.0))
    parts = [getattr(kernels, name)(0.7, 1.1) for name in ("RBF", "Laplacian", "Matern32", "Matern52", "Spherical")]
    parts += [kernels.RationalQuadratic(np.array([1.0, 2.0]), 1, 3), kernels.Spline(2, 1, order=5), kernels.White(0.1)]
    parts += [kernels.Polynomial(0.5, degree=3, offset=1), kernels.Linear(2, name="trend"), kernels.Constant(3)]
    parts += [kernels.ConditionalExpectation(mixture, amplitude=1, columns=0)]
    parts += [kernels.Coefficients(0, 2), kernels.Group(1, 0.5), kernels.Graph([(1, 2)], 0, 1, 0.3, by_degree=False)]
    kernel = sum(parts[1:], parts[0]) * kernels.Periodic(1, 1, period=2, columns=1)
    assert {type(leaf).__name__ for leaf in kernel.leaves} == set(kernels.__all__) - {"Kernel", "Features"}
    points = np.random.default_rng(1).normal(size=(5, 2))
    points[:2, 0] = [1, 2]  # the graph's nodes
    np.testing.assert_array_equal(through_json(kernel)(points), kernel(points))


def test_plain_values_keep_their_types():
    value = {"a": (1, 2.5, None), "b": [True, "é", np.inf], "type": "os.system"}
    assert through_json(value) == value


def test_truncated_foreign_and_absent_files_name_the_cause(saved, tmp_path):
    content = saved.read_bytes()
    (tmp_path / "short.nc").write_bytes(content[: len(content) // 2])
    (tmp_path / "empty.nc").touch()
    (tmp_path / "text.nc").write_text("x,y\n1,2\n")
    xarray.Dataset({"a": ("i", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    for name, message in [
        ("short.nc", "truncated"),
        ("empty.nc", "not a saved fit"),
        ("text.nc", "not a saved fit"),
        ("other.nc", "not a fit that bayesgp saved"),
        ("absent.nc", "no such file"),
        ("", "a folder"),
    ]:
        with pytest.raises(bg.InputError, match=f"{name}: .*{message}"):
            bg.load(tmp_path / name)


def test_a_flipped_bit_in_the_numbers_is_noticed(saved, tmp_path):
    with h5py.File(saved) as file:
        chunk = file["bayesgp/y"].id.get_chunk_info(0)
    content = bytearray(saved.read_bytes())
    content[chunk.byte_offset + chunk.size // 2] ^= 1
    (tmp_path / "flipped.nc").write_bytes(content)
    with pytest.raises(bg.InputError, match="damaged"):
        bg.load(tmp_path / "flipped.nc")


def test_a_newer_format_asks_for_an_upgrade(saved, tmp_path):
    path = shutil.copy(saved, tmp_path / "newer.nc")
    with h5py.File(path, "r+") as file:
        file.attrs["bayesgp_format"] = 4
    with pytest.raises(bg.InputError, match=r"format 4.*Upgrade"):
        bg.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d["model"]["options"].update(mean={"type": "builtins.print", "arguments": {}}), "cannot hold"),
        (lambda d: d["model"].update(program="__class__"), "this release lacks"),
        (lambda d: d["form"].update(kind="points"), "damaged"),
        (lambda d: d.pop("inputs"), "damaged"),
    ],
)
def test_only_listed_names_are_built(saved, tmp_path, change, message):
    with pytest.raises(bg.InputError, match=message):
        bg.load(edited(saved, tmp_path, change))


def test_changed_default_priors_warn_and_still_predict(exact, saved, tmp_path):
    path = shutil.copy(saved, tmp_path / "older.nc")
    with h5py.File(path, "r+") as file:
        file["bayesgp/check_prior"][...] += 1
    with pytest.warns(bg.ConvergenceWarning, match="default priors have changed"):
        assert_same(exact, bg.load(path))
