import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, table


@pytest.mark.parametrize("terms", ["u:v", "I(u * v)", "I(u**-1)", "C(times) + times:u:v"])
def test_whole_numbers_do_not_overflow(terms):
    frame = table().assign(u=lambda t: (t.w * 3e9).astype(int), v=lambda t: (t.c * 1e8).astype(int))
    expected = smf.ols(f"real ~ {terms}", frame.astype({"u": float, "v": float})).fit(method="qr")
    assert_allclose(
        jaxreg.fit(f"real ~ {terms}", frame).predict(frame), expected.fittedvalues, 1e-6
    )


@pytest.mark.parametrize(
    ("term", "level"), [("C(times)", 2), ("C(year // 4)", 1), ("C(id)", 2**60 + 2)]
)
def test_levels_from_whole_numbers_are_named_as_such(term, level):
    frame = table().assign(id=lambda t: 2**60 + t.times)
    fit = jaxreg.fit(f"real ~ {term}", frame)
    assert fit.terms[1] == f"{term}[T.{level}]"
    assert_allclose(fit.predict(frame), fit.predict())


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(times^2)", r"write \*\* for a power"),
        ("offset(w)", "Pass offset="),
        ("factor(times)", r"Write C\("),
        ("sqr(w)", "Did you mean 'sqrt'"),
        ("C(band, levels=['top', 'low'])", "mid.*Add them"),
    ],
)
def test_a_term_that_would_be_misread_is_refused(term, message):
    with pytest.raises(jaxreg.DataError, match=message):
        jaxreg.fit(f"real ~ a + {term}", table())


@pytest.mark.parametrize("term", ["I(a - a.mean())", "I(a / np.max(a))", "C(a > np.median(a))"])
def test_a_term_that_depends_on_the_other_rows_predicts_no_new_ones(term):
    fit = jaxreg.fit(f"real ~ {term}", table())
    with pytest.raises(jaxreg.DataError, match="depends on the other rows"):
        fit.predict(table()[:5])


def test_an_own_function_of_each_row_predicts():
    def bend(x):
        return np.arcsinh(x)

    fit = jaxreg.fit("real ~ bs(bend(a), df=4) + C(band.str.upper())", table())
    assert_allclose(fit.predict(table()[:5]), fit.predict()[:5])


def test_a_spline_goes_on_beyond_the_fitted_range():
    frame = table()
    new = frame[:2].assign(a=[-5.0, 12.0])
    cubic = np.polyfit(frame.a, frame.real, 3)
    assert_allclose(jaxreg.fit("real ~ bs(a, df=3)", frame).predict(new), np.polyval(cubic, new.a))


def test_a_column_of_text_stays_text_when_new_rows_hold_only_numbers():
    frame = table().replace({"band": {"low": "1", "mid": "2"}})
    fit, new = jaxreg.fit("real ~ I(band == '1')", frame), frame[frame.band != "top"]
    assert_allclose(fit.predict(new.astype({"band": int})), fit.predict()[new.index])


def test_formula_and_data_may_be_keywords():
    assert jaxreg.fit(formula="real" + ABC, data=table()).coef.equals(
        jaxreg.fit("real" + ABC, table()).coef
    )


def test_a_lazy_frame_is_refused():
    with pytest.raises(jaxreg.DataError, match="not LazyFrame"):
        jaxreg.fit("real" + ABC, pl.from_pandas(table()).lazy())


def test_an_exposure_is_not_ignored_for_the_fitted_rows():
    fit = jaxreg.fit("count ~ a", table(), loss="poisson", exposure="w")
    with pytest.raises(jaxreg.OptionError, match="need the rows too"):
        fit.predict(exposure=1.0)


def test_another_library_s_name_for_a_loss_points_to_ours():
    with pytest.raises(jaxreg.OptionError, match="Did you mean 'logistic'"):
        jaxreg.fit("event ~ a", table(), loss="binomial")


def test_the_range_of_a_loss_holds_for_each_response_column():
    loss = jaxreg.loss(lambda eta, y: (y[0] + y[1] - eta) ** 2, y_range=(0, None))
    with pytest.raises(jaxreg.DataError, match="'real' must be at least 0"):
        jaxreg.fit("count + real ~ a", table(), loss=loss)
