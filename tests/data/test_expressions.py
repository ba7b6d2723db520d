"""Names, operators, gaps and dependence on other rows, inside the terms of a formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import jaxreg
from tests.support import quietly, table

NAMES = ["1", "class", "cost $", "owner's age", "µ", "C", "Treatment", "np", "lambda", "None"]
NAMES += ['a "b" (c]', "sale.price", "x # y", "a\\b", "a:b", "y ~ .", "आय", "two\nlines", "v0_"]


def least_squares(y, *columns):
    X = np.column_stack([np.ones(len(y)), *columns]).astype(float)
    return np.linalg.lstsq(X, y, rcond=None)[0]


def saved_and_loaded(fit, folder):
    fit.save(folder / "model.json")
    return jaxreg.load(folder / "model.json")


@pytest.mark.parametrize("name", NAMES)
def test_any_name_works_in_backticks(tmp_path, name):
    frame = table()
    named = frame.rename(columns={"w": name})
    formula = f"real ~ `{name}` + scale(np.log(`{name}`)) + C(band, Treatment('low'))"
    fit, logs = jaxreg.fit(formula, named), np.log(frame.w)
    dummies = frame.band == "mid", frame.band == "top"
    assert fit.terms[1] == name
    assert_allclose(
        fit.coef, least_squares(frame.real, frame.w, (logs - logs.mean()) / logs.std(), *dummies)
    )
    assert_allclose(saved_and_loaded(fit, tmp_path).predict(named[:9]), fit.predict()[:9])


@pytest.mark.parametrize("name", ["class", "yield", "lambda", "µ", "C", "log", "sale.price", "आय"])
def test_a_word_works_bare(name):
    frame = table()
    fit = jaxreg.fit(f"real ~ {name} + log(({name} + 1))", frame.rename(columns={"w": name}))
    assert_allclose(fit.coef, least_squares(frame.real, frame.w, np.log(frame.w + 1)))


def test_a_column_named_as_a_contrast_leaves_the_contrast_alone():
    frame = table().rename(columns={"band": "Treatment"})
    assert jaxreg.fit("real ~ C(Treatment, Treatment)", frame).terms[1].endswith("[T.mid]")


def test_columns_with_like_names_keep_their_own_states(tmp_path):
    frame = table().rename(columns={"a": "cost $", "c": "cost %"})
    fit = jaxreg.fit("real ~ scale(`cost $`) + scale(`cost %`)", frame)
    scaled = [(x - x.mean()) / x.std() for x in (frame["cost $"], frame["cost %"])]
    assert_allclose(fit.coef, least_squares(frame.real, *scaled))
    assert_allclose(saved_and_loaded(fit, tmp_path).predict(frame[:9]), fit.predict()[:9])


@pytest.mark.parametrize("level", ["(25, 40]", "owner's", "a`b", "}", "#1"])
def test_any_level_can_be_the_baseline(tmp_path, level):
    frame = table().replace({"band": {"top": level}})
    fit = saved_and_loaded(jaxreg.fit(f'real ~ C(band, Treatment("{level}"))', frame), tmp_path)
    assert_allclose(fit.coef.iloc[0], frame.real[frame.band == level].mean())
    assert_allclose(fit.predict(frame), frame.groupby("band").real.transform("mean"))


@pytest.mark.parametrize("response", ["log(`sale.price`)", "log(Q('sale.price'))", "{sale.price}"])
def test_the_dot_leaves_out_a_transformed_response(response):
    frame = table()[["amount", "a", "b"]].set_axis(["sale.price", 0, 1], axis=1)
    assert list(jaxreg.fit(f"{response} ~ .", frame).terms) == ["Intercept", "0", "1"]


@pytest.mark.parametrize("cluster", [["firm", "year"], ("firm", "year")])
def test_the_dot_leaves_out_clusters(cluster):
    frame = table()[["real", "a", "firm", "year"]]
    assert list(jaxreg.fit("real ~ .", frame, cluster=cluster).terms) == ["Intercept", "a"]
    assert list(jaxreg.fit(frame, "real", cluster=cluster).terms) == ["Intercept", "a"]


def test_the_dot_leaves_out_folds():
    found = jaxreg.path("real ~ .", table()[["real", "a", "times"]], folds="times", alphas=2)
    assert list(found.coef.columns) == ["Intercept", "a"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("real ~ a + a**2", r"Write I\(a\*\*2\)"),
        ("real ~ log(w)^0.5", r"Write I\(log\(w\)\*\*0.5\)"),
        ("real ~ a*a", r"Write I\(a \* a\)"),
        ("real ~ a/2", r"inside I\(\)"),
        ("real - b ~ a", r"I\(real - b\)"),
        ("count / w ~ a", r"I\(count / w\)"),
        ("real + 1 ~ a", r"I\(real \+ 1\)"),
        ("real ~ owner's", "backticks"),
        ("real ~ log(w, 2)", "takes 1 argument"),
        ("real ~ log(b)", "must be finite"),
        ("real ~ log(exp)", "no column 'exp'"),
        ("real ~ I(band == 1)", "compares text with a number"),
        ("real ~ I(a > 1 & b)", "in brackets"),
        ("real ~ I(2)", "one value for each row"),
        ("real ~ scale(a, center=b)", "one number"),
        ("real ~ bs(a, knots=[99])", "within its range"),
        ("real ~ C(band, Treatment('lo'))", "Did you mean 'low'"),
        ("real ~ a**1000000000", r"Write I\("),
        ("real ~ I(I([1]) * 3000000000)", "on a list"),
        ("real ~ I(band * 3000000000)", "on text"),
        ("real ~ I(a + I(9)**I(999999999))", "too large a number"),
        ("real ~ poly(a, 1000000000)", "at most 100"),
        ("real ~ cr(a, df=1000000000)", "past the limit"),
        ("real ~ poly(poly(a, 99), 99)", "takes one column"),
        ("real ~ (" + " + ".join(f"I(a + {i})" for i in range(60)) + ")**30", "past the limit"),
        ("real ~ " + ":".join(f"C(a > -{i + 9})" for i in range(40)), "past the limit"),
    ],
)
def test_what_would_be_misread_or_fill_the_memory_is_refused(formula, message):
    with pytest.raises(jaxreg.DataError, match=message):
        jaxreg.fit(formula, table())


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I((a > 3) + (b > 0))", lambda t: 1 * (t.a > 3) + 1 * (t.b > 0)),
        ("I((a > 3) - (b > 0))", lambda t: 1 * (t.a > 3) - 1 * (t.b > 0)),
        ("I(-(a > 3))", lambda t: -1 * (t.a > 3)),
        ("exp(a > 3)", lambda t: np.exp(1.0 * (t.a > 3))),
        ("I(2 < a < 4)", lambda t: t.a.between(2, 4)),
        ("I(~event | (b > 0))", lambda t: (t.event == 0) | (t.b > 0)),
        ("exp10(shift)", lambda t: 10 ** t["shift"]),
    ],
)
def test_operators_give_the_numbers_that_they_read_as(term, expected):
    frame = table()
    fit = jaxreg.fit(f"real ~ {term}", frame)
    assert_allclose(fit.coef, least_squares(frame.real, expected(frame)))


def test_knots_may_come_in_any_order():
    frame = table()
    knots = np.r_[[frame.a.min()] * 4, 2, 4, [frame.a.max()] * 4]
    basis = BSpline.design_matrix(frame.a, knots, 3).toarray()[:, 1:]
    fit = jaxreg.fit("real ~ bs(a, knots=[4, 2])", frame)
    assert_allclose(fit.coef, least_squares(frame.real, basis))


def test_a_spline_of_a_capped_column_has_no_jump_at_the_caps():
    frame = table().assign(a=lambda t: t.a.clip(2.5, 3.5))
    fit = jaxreg.fit("real ~ bs(a, df=7)", frame)
    for cap in (2.5, 3.5):
        assert np.ptp(fit.predict({"a": cap + np.array([-1e-9, 0, 1e-9])})) < 1e-6


def with_gaps():
    frame = table()
    return frame.assign(a=frame.a.mask(frame.index < 20), band=frame.band.mask(frame.index < 20))


@pytest.mark.parametrize(
    ("term", "filled"),
    [
        ("where(a == a, a, 1)", lambda t: t.a.fillna(1)),
        ("I(a != a)", lambda t: t.a.isna()),
        ("np.where(np.isnan(a), b, a)", lambda t: t.a.fillna(t.b)),
        ("I((a == a) & (a > 3))", lambda t: t.a > 3),
        ("a.fillna(0)", lambda t: t.a.fillna(0)),
        ("center(where(a == a, a, 1))", lambda t: t.a.fillna(1) - t.a.fillna(1).mean()),
        ("where(band == band, band, 'low')", lambda t: pd.get_dummies(t.band)[["mid", "top"]]),
    ],
)
def test_a_term_that_fills_a_gap_keeps_the_row(term, filled):
    frame = with_gaps()
    fit = jaxreg.fit(f"real ~ {term}", frame)
    assert_allclose(fit.coef, least_squares(frame.real, filled(frame)))
    assert_allclose(fit.predict(frame[:30]), fit.predict()[:30])


@pytest.mark.parametrize(
    "term",
    [
        *(
            "I(a > 3)",
            "I(band != 'mid')",
            "where(a > 3, b, 0)",
            "C(1 * (a > 3))",
            "a.between(2, 3)",
        ),
        *("bs(a, df=3, degree=0)", "poly(a, 2)", "scale(a):band", "band.str.startswith('m')"),
        *("C(np.digitize(a, [2, 4]))", "band.isin(['low'])", "C(a.astype(int) > 2)"),
        *("where(a > 3, 'up', 'down')", "I((a > 3) + (b > 0))", "center(bs(a, df=3))"),
        *("clip(b, a_max=a)", "np.clip(a, min=b)"),
        *("np.select([a < 2, a < 4], [0, b], 1)", "C(band.str.upper())"),
    ],
)
def test_a_gap_gives_a_gap_and_nothing_is_learnt_from_its_row(term):
    frame, formula = with_gaps(), f"real ~ {term} + scale(c)"
    with pytest.warns(jaxreg.JaxregWarning, match="20 of 250 rows"):
        fit = jaxreg.fit(formula, frame)
    clean = jaxreg.fit(formula, frame[20:])
    pd.testing.assert_series_equal(fit.coef, clean.coef)
    assert_allclose(fit.predict(frame), np.r_[[np.nan] * 20, clean.predict()])
    assert fit.predict(frame[:2]).isna().all()
    assert fit.predict(frame[:0]).empty


@quietly
def test_a_lag_loses_its_first_row_alone():
    frame = table()
    fit = jaxreg.fit("real ~ center(lag(a))", frame)
    assert_allclose(fit.coef, least_squares(frame.real[1:], frame.a[:-1] - frame.a[:-1].mean()))


@pytest.mark.parametrize("labels", [(0, 1), ("good", "lost")])
def test_the_warning_counts_the_events_that_were_left_out(labels):
    frame = with_gaps().assign(y=lambda t: np.array(labels)[t.event])
    message = f"hold {frame.event[:20].sum()} of the {frame.event.sum()} events"
    for arguments in (("y ~ a", frame), (frame[["a"]], frame.y)):
        with pytest.warns(jaxreg.JaxregWarning, match=message):
            jaxreg.fit(*arguments, loss="logistic")


def capped(x):
    return x.clip(upper=x.quantile(0.999))


def bent(x, at=3):
    return np.where(x > at, np.sqrt(np.abs(x)), 0).round(3)


AGES, EDGES, RANKS = table().w.to_numpy(), [-9, 2, 4, 9], {"low": 1, "mid": 2, "top": 5}


@pytest.mark.parametrize(
    "term",
    [
        *(
            "np.minimum(a, a.quantile(0.999))",
            "capped(a)",
            "a.rank()",
            "a.cumsum()",
            "I(a.ffill())",
        ),
        *("np.log(AGES)", "I(a * AGES)", "scale(AGES)", "pd.cut(a, 3)", "pd.qcut(a, 3)"),
        *("a.apply(lambda v: min(v, a.max()))", "a.isin(a[:9])", "I(a / len(a))", "bent(a, AGES)"),
        *("a.groupby(band).transform('mean')", "scale(a - a.min())", "I(a + table().b)"),
    ],
)
def test_a_term_that_needs_more_than_its_row_predicts_no_new_ones(term):
    fit = jaxreg.fit(f"real ~ {term}", table())
    with pytest.raises(jaxreg.DataError, match="depends on the other rows"):
        fit.predict(table(seed=1))


@pytest.mark.parametrize(
    "term",
    [
        *("bent(a)", "bent(a, at=b)", "pd.cut(a, EDGES)", "band.map(RANKS)", "I(a > EDGES[2])"),
        *(
            "a.apply(lambda v: max(v, 3))",
            "bs(a, knots=a.quantile([0.3, 0.6]))",
            "poly(a, 2)[:, 1]",
        ),
        *("np.interp(a, EDGES, [1, 0, 5, 2])", "np.vectorize(bent)(a, b)", "I(a - AGES.mean())"),
        *("C(band, Treatment(band.mode()[0]))", "C(band + '_' + band.str[0])", "I(round(a))"),
    ],
)
def test_a_term_of_each_row_alone_predicts(term):
    frame = table()
    fit = jaxreg.fit(f"real ~ {term}", frame)
    assert_allclose(fit.predict(frame[7:10]), fit.predict()[7:10])


def test_a_later_change_to_the_caller_s_list_does_not_reach_the_fit():
    edges = [2, 4]
    fit = jaxreg.fit("real ~ np.digitize(a, edges)", table())
    edges[0] = 3
    assert_allclose(fit.predict(table()), fit.predict())


def test_a_masked_value_in_the_caller_s_scope_is_missing():
    frame = table()
    ages = np.ma.masked_less(frame.a.to_numpy(), 2)
    with pytest.warns(jaxreg.JaxregWarning, match=f"{ages.mask.sum()} of 250 rows"):
        fit = jaxreg.fit("real ~ np.log(ages)", frame)
    assert_allclose(fit.coef, least_squares(frame.real[~ages.mask], np.log(ages.compressed())))
