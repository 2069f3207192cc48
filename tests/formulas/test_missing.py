"""Gaps in the table: rows that are left out, and fits to imputed tables that are pooled."""

import numpy as np
import pytest

import bayesgp as bg

AIR = bg.datasets.load("airquality")
TEXT = "log(Ozone) ~ Solar.R + Wind"


def test_dropped_rows_are_counted_and_saved(tmp_path):
    fit, complete = bg.fit(bg.formula(TEXT, missing="drop"), AIR, bg.Exact()), AIR.dropna()
    plain = bg.fit(bg.formula(TEXT), complete, bg.Exact())
    assert fit.coefficients().equals(plain.coefficients())
    fit.save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc")
    assert "to 111 rows\nLeft out for missing values: 37 rows without Ozone, and 5 rows with a gap" in repr(loaded)
    assert bg.cross_validate(loaded, folds=AIR["Month"]).elpd == pytest.approx(
        bg.cross_validate(plain, folds=complete["Month"]).elpd
    )


def test_only_rows_without_y_are_left_out_unasked():
    assert "37 rows without Ozone." in repr(bg.fit(bg.formula("Ozone ~ Wind"), AIR, bg.Exact()))
    with pytest.raises(
        bg.InputError, match=r"'Solar.R' has missing values .* rows 5, 10, .*missing='drop' .* 5 of 153"
    ):
        bg.fit(bg.formula(TEXT), AIR, bg.Exact())
    with pytest.raises(bg.InputError, match="Every row has a missing value, in 'Ozone'"):
        bg.fit(bg.formula("Ozone ~ Wind"), AIR.assign(Ozone=np.nan), bg.Exact())
    with pytest.raises(bg.InputError, match="missing must be"):
        bg.formula(TEXT, missing="omit")


def test_labels_with_gaps_keep_their_type():
    table = AIR.assign(high=(AIR["Ozone"] > 40).astype(object).where(AIR["Ozone"].notna()))
    fit = bg.fit(bg.formula("high ~ Wind", bg.models.logistic), table, bg.Laplace())
    assert fit.predict(AIR[:1]).classes.tolist() == [False, True]


def test_pooling_follows_rubins_rules():
    rng, seen = np.random.default_rng(0), AIR["Solar.R"].dropna()
    tables = [
        AIR.assign(**{"Solar.R": AIR["Solar.R"].where(AIR["Solar.R"].notna(), rng.choice(seen, len(AIR)))})
        for _ in range(4)
    ]
    fits = [bg.fit(bg.formula(TEXT), table, bg.Exact()) for table in tables]
    means, sds = (np.array([fit.coefficients()[name] for fit in fits]) for name in ("mean", "sd"))
    pooled = bg.pool(fits)
    assert pooled.coefficients()["mean"].to_numpy() == pytest.approx(means.mean(axis=0))
    assert pooled.coefficients()["sd"].to_numpy() ** 2 == pytest.approx(np.mean(sds**2, axis=0) + means.var(axis=0))
    slope = pooled.avg_slopes("Solar.R").iloc[0]
    assert slope[["mean", "sd"]].tolist() == pytest.approx(
        pooled.coefficients().loc["Solar.R", ["mean", "sd"]].tolist(), rel=0.01
    )
    assert "4 pooled fits" in repr(pooled) and "noise" in pooled._repr_html_()
    with pytest.raises(bg.InputError, match="differ in their model"):
        bg.pool([fits[0], bg.fit(bg.formula("log(Ozone) ~ Wind"), AIR, bg.Exact())])
    with pytest.raises(bg.InputError, match="at least two"):
        bg.pool(fits[0])
