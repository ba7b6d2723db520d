import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from sklearn.isotonic import IsotonicRegression

import jaxreg
from jaxreg.constraints import resolve
from jaxreg.data.formula.learning import learn
from jaxreg.data.sample import sides_of
from tests.support import quietly

UP = jaxreg.monotone("grade")


def graded(n=250):
    """The response has no order in any cell, so that many relations bind."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"grade": np.arange(n) % 5, "x": random.uniform(2, 7, n)})
    frame["zone"], frame["flag"] = random.choice(list("abc"), n), random.integers(0, 2, n)
    return frame.assign(y=0.1 * frame.grade + random.standard_normal(n))


def isotonic_within(frame, cells):
    fitted = pd.Series(np.nan, frame.index)
    for _, rows in frame.groupby(cells):
        fitted[rows.index] = IsotonicRegression().fit_transform(rows.grade, rows.y)
    return fitted


@quietly
@pytest.mark.parametrize(
    ("terms", "cells"),
    [
        ("C(grade, Sum)", lambda row: 0),
        ("C(grade) * zone", "zone"),
        ("zone * C(grade, Treatment(2))", "zone"),
        ("C(grade, Helmert) * C(zone, Sum)", "zone"),
        ("zone / C(grade)", "zone"),
        ("0 + C(grade):zone", "zone"),
        ("C(grade) * flag", "flag"),
        ("C(grade) * zone * C(flag)", ["zone", "flag"]),
        ("flag * zone * C(grade, Poly)", ["zone", "flag"]),
    ],
)
@pytest.mark.parametrize("empty", ["x < 0", "zone == 'b' & grade == 2", "flag == 0 & grade == 0"])
def test_a_saturated_model_is_an_isotonic_regression_in_each_cell(terms, cells, empty):
    frame = graded().query(f"not ({empty})")
    fit = jaxreg.fit(f"y ~ {terms}", frame, constraints=UP)
    assert_allclose(fit.predict(), isotonic_within(frame, cells), atol=1e-7)
    assert len(fit.constraint_tests()) == 1


@quietly
def test_empty_cells_are_passed_over_in_a_design_held_as_codes():
    frame = graded(20_000).assign(zone=lambda t: (t.x * 2).astype(int))
    frame = frame.query("not (zone == 4 & grade == 0 | zone == 7 & grade == 3)")
    frame = frame.assign(y=frame.y - 0.1 * frame.grade)
    fit = jaxreg.fit("y ~ C(grade) * C(zone)", frame, constraints=UP)
    assert_allclose(fit.predict(), isotonic_within(frame, "zone"), atol=1e-7)


def test_with_a_number_the_order_holds_over_its_range_and_no_further():
    frame = graded()
    fit = jaxreg.fit("y ~ C(grade) * x", frame, constraints=UP)
    # The same model, as steps of at least 0 at each end, from a free line.
    share = ((frame.x - frame.x.min()) / np.ptp(frame.x)).to_numpy()[:, None]
    steps = np.c_[-np.ones(len(frame)), frame.grade.to_numpy()[:, None] >= np.arange(5)]
    X = np.c_[share * steps, (1 - share) * steps]
    assert_allclose(fit.predict(), X @ nnls(X, frame.y)[0], atol=1e-7)
    assert all(" where x = " in label for label in fit.active) and fit.active


@pytest.mark.parametrize(
    "terms",
    ["C(grade) * (zone + log(x) + flag)", "C(grade) + x + grade:x", "C(grade) + I(grade > 2):zone"],
)
@quietly
def test_predictions_are_in_order_whatever_else_changes_with_the_factor(terms):
    frame = graded()
    values = list("abc"), np.linspace(frame.x.min(), frame.x.max(), 4), [0, 1], range(5)
    grid = pd.DataFrame(itertools.product(*values), columns=["zone", "x", "flag", "grade"])
    fit = jaxreg.fit(f"y ~ {terms}", frame, constraints=jaxreg.monotone("grade", "decreasing"))
    assert np.diff(fit.predict(grid).to_numpy().reshape(-1, 5)).max() < 1e-8


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("C(grade) * poly(x, 2)", "interacts with a curve"),
        ("C(grade) * (x + I(x**2))", "interacts with a curve"),
        ("C(grade) + I(grade * x)", "depends on it and on other values"),
        ("I(grade == 3) + x + C(zone)", "no factor 'grade'"),
        ("three + C(grade)", "are collinear"),
    ],
)
def test_an_order_that_cannot_be_held_is_refused(terms, message):
    frame = graded().assign(three=lambda t: 1.0 * (t.grade == 3))
    with pytest.raises(jaxreg.ConstraintError, match=message):
        jaxreg.fit(f"y ~ {terms}", frame, constraints=UP)


@pytest.mark.parametrize("more", ["+ x", "* zone"])
def test_the_test_of_an_order_is_one_row_whatever_the_coding(more):
    first, *others = (
        jaxreg.fit(f"y ~ C(grade, {coding}) {more}", graded(), constraints=UP).constraint_tests()
        for coding in ("Treatment(0)", "Treatment(2)", "Sum")
    )
    order = " <= ".join(f"grade[{level}]" for level in range(5))
    assert list(first.index) == [order + ", at any zone" * ("zone" in more)]
    assert first.statistic.iloc[0] > 0
    for other in others:
        pd.testing.assert_frame_equal(other, first, rtol=1e-5)


def test_a_long_order_has_a_short_label():
    frame = pd.DataFrame({"grade": np.arange(1000) % 500, "y": 0.0})
    side = sides_of("y ~ C(grade, Treatment(250))", frame.columns, True, ()).predictors
    encoder = learn(side, frame)
    [chain] = resolve(UP, ["Intercept", *encoder.names], encoder).chains
    assert chain.text == "grade[0] <= grade[1] <= ... <= grade[498] <= grade[499]"
    assert len(chain.rows) == 499


def test_a_text_with_zero_in_the_middle_is_one_chain():
    assert len(resolve(["a >= 0 >= b", "c >= 0"], list("abc")).chains) == 2
