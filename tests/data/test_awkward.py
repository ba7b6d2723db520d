import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, assert_within, quietly, table

SOLVERS = pytest.mark.parametrize("solver", ["auto", "newton", "sgd"])
COLUMNS = ["a", "b", "c"]


@SOLVERS
@pytest.mark.parametrize("extra", ["a", "7 + 0 * a", "0.1 * a + b / 3"])
def test_a_redundant_term_gets_nan_and_the_rest_is_right(solver, extra):
    frame = table().eval(f"d = {extra}")
    clean = jaxreg.fit("real" + ABC, frame, cov_type="classical")
    with pytest.warns(jaxreg.JaxregWarning, match="get NaN: d"):
        fit = jaxreg.fit("real ~ a + b + d + c", frame, solver=solver, cov_type="classical")
    assert fit.table().loc["d"].isna().all()
    assert_within(fit.coef.drop("d"), clean.coef, clean.se, 0.01 if solver == "sgd" else 1e-8)
    assert_allclose(fit.se.drop("d"), clean.se, 1e-5)


@quietly
def test_the_bootstrap_leaves_a_redundant_term_out():
    frame = table().eval("d = a - b")
    clean = jaxreg.fit("real" + ABC, frame).bootstrap(50)
    boot = jaxreg.fit("real" + ABC + " + d", frame).bootstrap(50)
    assert boot.replicates.d.isna().all()
    assert_within(boot.replicates.drop(columns="d"), clean.replicates, clean.se, 0.01)


def test_collinearity_up_to_float32_rounding_is_found():
    X = table().eval("d = a + c / 3")[[*COLUMNS, "d"]].to_numpy(np.float32)
    with pytest.warns(jaxreg.JaxregWarning, match="get NaN: x3"):
        jaxreg.fit(X, table().real)


def test_more_columns_than_rows():
    random = np.random.default_rng(0)
    X, y = random.standard_normal((6, 9)), random.standard_normal(6)
    with pytest.warns(jaxreg.JaxregWarning, match="x5, x6, x7, x8"):
        assert_allclose(jaxreg.fit(X, y).predict(X), y)
    centred = X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred + 0.6 * np.eye(9), centred.T @ y)
    assert_allclose(jaxreg.fit(X, y, penalty=jaxreg.ridge(0.1)).coef[1:], expected)


def test_a_constraint_on_a_collinear_term_is_an_error():
    with pytest.raises(jaxreg.ConstraintError, match="a, d are collinear"):
        jaxreg.fit("real ~ a + d", table().eval("d = 2 * a"), constraints="a <= 0")


@pytest.mark.parametrize("labels", [(False, True), ("bad", "good"), (-1, 1), (1, 2)])
def test_the_greater_label_is_the_event_unless_the_caller_chooses(labels):
    frame = table()
    expected = jaxreg.fit("event" + ABC, frame, loss="logistic")
    frame["y"] = np.array(labels)[frame.event]
    fit = jaxreg.fit("y" + ABC, frame, loss="logistic")
    assert_allclose(fit.coef, expected.coef)
    assert f"y = {labels[1]!r}" in fit.summary()
    assert list(fit.predict(frame, "class")) == [labels[p >= 0.5] for p in expected.predict()]
    flipped = jaxreg.fit("y" + ABC, frame, loss="logistic", event=labels[0])
    assert_allclose(flipped.coef, -expected.coef)


def spoilt(column, value):
    frame = table().astype({column: object if isinstance(value, str) else float})
    frame.loc[17, column] = value
    return frame


@pytest.mark.parametrize(
    ("formula", "frame", "options", "message"),
    [
        (
            "count ~ a",
            spoilt("count", -1),
            {"loss": "poisson"},
            "'count' must be at least 0.*row 17",
        ),
        ("amount ~ a", spoilt("amount", 0), {"loss": "gamma"}, "'amount' must be above 0.*row 17"),
        ("event ~ a", spoilt("event", 2), {"loss": "logistic"}, "between 0 and 1.*row 17"),
        ("event ~ a", table().assign(event=1), {"loss": "logistic"}, "one class only"),
        ("band ~ a", table(), {"loss": "logistic"}, "3 labels"),
        ("real ~ a", table()[:0], {}, "no rows"),
        ("real ~ a", spoilt("a", np.inf), {}, "'a' must be finite: row 17"),
        ("real ~ a", spoilt("real", -np.inf), {}, "'real' must be finite: row 17"),
        ("real ~ a", spoilt("a", "twelve"), {}, "row 17 has 'twelve'"),
        ("real ~ log(w)", spoilt("w", 0), {}, "must be finite: row 17"),
        ("real ~ a", spoilt("w", -1), {"weights": "w"}, "cannot be negative: row 17"),
        ("real ~ a", table(), {"frequency": "w"}, "whole numbers"),
        ("real ~ a", table(), {"weights": np.ones(3)}, "length 3"),
        ("real ~ a", table(), {"weights": table().w[::-1]}, "index of weights differs"),
        ("real ~ bnad", table(), {}, "Did you mean 'band'"),
        ("real ~ C(a)", table(), {}, "looks like an identifier"),
        ("real ~ (", table(), {}, "cannot be read"),
    ],
)
def test_bad_input_names_its_cause(formula, frame, options, message):
    with pytest.raises(jaxreg.DataError, match=message):
        jaxreg.fit(formula, frame, **options)


def test_arrays_of_other_lengths_or_indexes_are_refused():
    frame = table()
    with pytest.raises(jaxreg.DataError, match="length 249"):
        jaxreg.fit(frame[COLUMNS].to_numpy(), frame.real[1:])
    with pytest.raises(jaxreg.DataError, match="index of y differs"):
        jaxreg.fit(frame[COLUMNS], frame.real[::-1])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas])
def test_rows_with_a_gap_anywhere_are_left_out_everywhere(kind):
    frame = table().astype({"firm": float})
    for row, column in enumerate(["real", "a", "band", "w", "shift", "firm"]):
        frame.loc[row, column] = None
    formula = "real ~ scale(a) + band"
    options = {"weights": "w", "offset": "shift", "cluster": "firm"}
    with pytest.warns(jaxreg.JaxregWarning, match="6 of 250 rows"):
        fit = jaxreg.fit(formula, kind(frame), **options)
    clean = jaxreg.fit(formula, frame[6:], **options)
    assert_allclose(fit.table(), clean.table())
    assert_allclose(fit.bootstrap(20).replicates, clean.bootstrap(20).replicates)
    assert "6 left out for missing values" in fit.summary()
    predicted = np.asarray(fit.predict(kind(frame)))
    assert list(np.flatnonzero(np.isnan(predicted))) == [1, 2, 4]
    assert_allclose(predicted[6:], clean.predict())


@pytest.mark.parametrize("term", ["band", "C(band)", "C(band, Treatment('mid')):a"])
def test_prediction_goes_by_name_and_refuses_an_unseen_level(term):
    frame = table()
    fit = jaxreg.fit(f"real ~ a + {term}", frame)
    some = frame[frame.band == "top"].iloc[::-1, ::-1]
    assert_allclose(fit.predict(some), fit.predict()[some.index])
    with pytest.raises(jaxreg.DataError, match="'huge'"):
        fit.predict(frame.replace("top", "huge"))


@pytest.mark.parametrize("loss", ["squared", "poisson", "huber", "quantile"])
def test_a_zero_weight_drops_even_a_wild_row(loss):
    frame = table()
    frame.loc[:4, ["w", "a"]] = [0, 1e300]
    fit, dropped = (
        jaxreg.fit("count" + ABC, x, loss=loss, weights="w") for x in (frame, frame[5:])
    )
    assert_allclose(fit.table(), dropped.table())


@pytest.mark.parametrize("factor", [1e-12, 1e12])
@pytest.mark.parametrize(("loss", "cov_type"), [("squared", None), ("poisson", "HC1")])
def test_the_scale_of_weights_does_not_matter(factor, loss, cov_type):
    frame, options = table(), {"loss": loss, "cov_type": cov_type}
    fit, scaled = (
        jaxreg.fit("count" + ABC, frame, weights=w, **options) for w in ("w", frame.w * factor)
    )
    assert_allclose(fit.table(), scaled.table(), 1e-6)


@pytest.mark.parametrize(
    ("loss", "y", "level"), [("squared", "real", 1e9), ("logistic", "event", 0)]
)
def test_extreme_scales_give_the_same_fit_and_replicates(loss, y, level):
    frame = table().round(3)
    units = np.array([1e3, 1e-8, 1e12])
    wild = frame[COLUMNS] * units + [4e9, 0, 0]
    tame, fit = (
        jaxreg.fit(frame[COLUMNS], frame[y], loss=loss),
        jaxreg.fit(wild, frame[y] + level, loss=loss),
    )
    assert_within(fit.coef[1:] * units, tame.coef[1:], tame.se[1:], 1e-5)
    assert_allclose(fit.se[1:] * units, tame.se[1:], 1e-6)
    found, expected = (x.bootstrap(50).replicates[COLUMNS] for x in (fit, tame))
    assert_within(found * units, expected, tame.se[1:], 0.01)


@pytest.mark.parametrize(
    "convert",
    [np.float32, np.int16, jnp.asarray, pl.DataFrame, pd.DataFrame, np.ndarray.tolist],
)
def test_any_kind_of_array_gives_the_float64_fit(convert):
    frame = (table()[[*COLUMNS, "real"]] * 100).round()
    X, y = frame[COLUMNS].to_numpy(), frame[["real"]].to_numpy()
    fit, expected = jaxreg.fit(convert(X), convert(y)), jaxreg.fit(X, y[:, 0])
    assert_allclose(fit.table(), expected.table(), 1e-9)
    assert_allclose(fit.predict(convert(X)), expected.predict(X), 1e-9)


@pytest.mark.parametrize(
    ("loss", "mean"),
    [
        ("squared", np.positive),
        ("poisson", np.exp),
        ("huber", np.positive),
        ("quantile", np.positive),
    ],
)
def test_a_perfect_fit_is_found(loss, mean):
    frame, truth = table(), [0.5, 0.25, -0.5, 0.01]
    fit = jaxreg.fit(frame[COLUMNS], mean(truth[0] + frame[COLUMNS] @ truth[1:]), loss=loss)
    assert_allclose(fit.coef, truth, 1e-8)
    assert "Intercept" in fit.summary()
    if loss == "squared":
        assert_allclose(fit.bootstrap(20).replicates, [truth] * 20, 1e-8)


def test_the_callers_data_and_the_fit_never_change_each_other():
    frame = table()
    X, y, w = (frame[name].to_numpy().copy() for name in (COLUMNS, "real", "w"))
    fits = jaxreg.fit(X, y, weights=w), jaxreg.fit("real" + ABC, frame, weights="w")
    pd.testing.assert_frame_equal(frame, table())
    assert_allclose(X, frame[COLUMNS], 0)
    X[:], y[:], w[:], frame.loc[:, ["a", "real", "w"]] = 1, 2, 3, 4
    expected = jaxreg.fit("real" + ABC, table(), weights="w")
    for fit in fits:
        coef = fit.coef
        coef.iloc[0] = 99
        assert_allclose(fit.table(), expected.table())
        assert_allclose(fit.bootstrap(20).replicates, expected.bootstrap(20).replicates, 1e-4)
