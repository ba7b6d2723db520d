import sqlite3

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.optimize import isotonic_regression

import jaxreg


def wavy(seed=0, n=250):
    random = np.random.default_rng(seed)
    x, z = random.uniform(1, 9, n), random.uniform(1, 2, n)
    y = x / 4 + np.sin(random.uniform(1, 2) * x) + random.normal(0, 0.3, n)
    return pd.DataFrame({"x": x, "z": z, "g": random.choice(["a", "b"], n), "y": y})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("term", ["cut(x, 12)", "C(cut(log(x) / 2, 12), Sum)"])
def test_monotone_bands_are_an_isotonic_regression_with_the_gaps_free(term, seed):
    frame = wavy(seed)
    frame.loc[:19, ["x", "y"]] = np.nan, -5
    fit = jaxreg.fit(f"y ~ {term}", frame, constraints=jaxreg.monotone("x"))
    bands = pd.qcut(frame.x[20:], 12, labels=False)
    groups = frame.y[20:].groupby(bands)
    expected = isotonic_regression(groups.mean(), weights=groups.size()).x
    assert fit.active
    assert_allclose(fit.predict(frame), np.r_[[-5] * 20, expected[bands]], atol=1e-8)


def test_a_summary_shows_tied_bands_merged_with_limits_that_hold_for_each(tmp_path):
    x = np.repeat([1, 2, 3, 4, 5, np.nan], 40)
    y = np.repeat([1, 0, 3, 2, 5, 2.5], 40) + np.tile([-1, 1], 120)
    fit = jaxreg.fit("y ~ cut(x, 5) as x", {"x": x, "y": y}, constraints=jaxreg.monotone("x"))
    fit.save(tmp_path / "model.json")
    for summary in (fit.summary(), jaxreg.load(tmp_path / "model.json").summary()):
        table = summary.split("\n\n")[1].splitlines()[2:]
        rows = {line[: line.rindex("]") + 1]: line.rpartition("]")[2].split() for line in table}
        assert list(rows) == ["x[T.(2, 4]]", "x[T.(4, inf)]", "x[T.missing]"]
        assert [float(row[0]) for row in rows.values()] == [2, 4.5, 2]
        each = fit.conf_int().loc[["x[T.(2, 3]]", "x[T.(3, 4]]"]]
        shown = [float(end) for end in rows["x[T.(2, 4]]"][-2:]]
        assert_allclose(shown, [each.lower.min(), each.upper.max()], 1e-4)
        assert "Binding" not in summary


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_a_monotone_b_spline_is_the_least_squares_fit_with_ordered_coefficients(degree):
    frame, inner = wavy(), [2, 3, 4, 5, 6, 7.5]
    formula = f"y ~ bs(x, knots={inner}, degree={degree})"
    fit = jaxreg.fit(formula, frame, constraints=jaxreg.monotone("x"))
    knots = np.pad([frame.x.min(), *inner, frame.x.max()], degree, "edge")
    B = BSpline.design_matrix(frame.x, knots, degree).toarray()
    c = cp.Variable(B.shape[1])
    cp.Problem(cp.Minimize(cp.sum_squares(B @ c - frame.y.to_numpy())), [cp.diff(c) >= 0]).solve()
    assert fit.active
    assert_allclose(fit.predict(), B @ c.value, atol=1e-5)


@pytest.mark.parametrize(
    ("terms", "name", "low", "high"),
    [
        ("bs(winsor(impute(x)), df=8) + z", "x", -20, 30),
        ("0 + bs(x, df=7, include_intercept=True, extrapolation='clip')", "x", -20, 30),
        ("cr(x, df=7, constraints='center') * g", "x", -20, 30),
        ("cr(x, df=6, constraints='center') * z", "x", -20, 30),
        ("cut(x, 6) * g", "x", -20, 30),
        ("bs(x / z, df=7) as ratio", "ratio", 2, 7),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_shape_holds_between_the_rows_and_in_every_cell(terms, name, low, high, sign):
    frame, direction = wavy(1), "increasing" if sign > 0 else "decreasing"
    frame["y"] *= sign
    fit = jaxreg.fit(f"y ~ {terms}", frame, constraints=jaxreg.monotone(name, direction))
    assert fit.active
    assert (
        fit.constraint_tests().index[0].split(",")[-2 if " * " in terms else -1].endswith(direction)
    )
    for g, z in (("a", frame.z.min()), ("b", frame.z.max())):
        grid = pd.DataFrame({"x": np.linspace(low, high, 2001), "g": g, "z": z})
        curve = sign * fit.predict(grid).to_numpy()
        assert np.diff(curve).min() > -1e-10
        assert curve[-1] > curve[0] + 0.3


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("cut(1 / x, 4)", "no bands or spline that rise with it"),
        ("cut(x * -1, 4)", "no bands or spline that rise with it"),
        ("cut(x, 4) + x", "also in x"),
        ("bs(x, df=4) + I(x > 5)", "also in I"),
        ("cc(x, df=4, constraints='center')", "cyclic"),
        ("bs(x, df=4):bs(z, df=4)", "interacts with a curve"),
    ],
)
def test_a_shape_that_cannot_be_held_is_refused(terms, message):
    with pytest.raises(jaxreg.ConstraintError, match=message):
        jaxreg.fit(f"y ~ {terms}", wavy(), constraints=jaxreg.monotone("x"))


def test_a_monotone_b_spline_stays_level_beyond_its_range_also_when_saved(tmp_path):
    x = np.linspace(0, 3, 200)
    frame = pd.DataFrame({"x": x, "y": np.tanh(3 * x - 4) + np.sin(50 * x) / 10})
    fit = jaxreg.fit("y ~ bs(x, df=4)", frame, constraints=jaxreg.monotone("x"))
    fit.save(tmp_path / "model.json")
    for model in fit, jaxreg.load(tmp_path / "model.json"):
        found = model.predict(pd.DataFrame({"x": [-9, 0, 3, 9]})).to_numpy()
        np.testing.assert_allclose(found[[0, 3]], found[[1, 2]], atol=1e-12)
    sql = f"SELECT {fit.to_sql()} FROM (SELECT 9 AS x)"
    assert sqlite3.connect(":memory:").execute(sql).fetchone()[0] == pytest.approx(found[2])
    free = jaxreg.fit("y ~ bs(x, df=4)", frame).predict(pd.DataFrame({"x": [3, 9]}))
    assert free[1] < free[0]
