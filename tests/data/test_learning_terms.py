import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.data.formula.ties import merged_bands
from jaxreg.data.sample import ConfigFormula
from jaxreg.model.fit import model_of
from tests.support import quietly, table


def raw(seed=0):
    """With gaps in `a` and `town`, outliers in `b`, and rare towns."""
    frame, random = table(seed), np.random.default_rng(seed)
    frame.loc[::9, "a"] = np.nan
    frame.loc[[3, 4], "b"] = 1e6, -np.inf
    frame["town"] = random.choice(list("pqrstu"), len(frame), p=[0.4, 0.3, 0.24, 0.02, 0.02, 0.02])
    frame["gappy"] = frame.town.mask(frame.index % 7 == 0)
    return frame


def bands_of(fit, name):
    return next(x.levels for x in model_of(fit).predictor.encoder.factors if x.name == name)


@pytest.mark.parametrize("seed", range(5))
def test_quantile_bands_hold_the_rows_that_pandas_puts_in_them(seed):
    frame, random = raw(seed), np.random.default_rng(seed)
    frame["a"] = (frame.a - 3) * 10.0 ** random.integers(-9, 9)
    n_bands = random.integers(2, 12)
    expected = pd.qcut(frame.a, n_bands, labels=False).fillna(n_bands)
    fit = jaxreg.fit(f"real ~ 0 + cut(a, {n_bands})", frame)
    assert_array_equal(fit.design().to_numpy().argmax(axis=1), expected)
    assert_allclose(fit.coef, frame.real.groupby(expected).mean())


def test_bands_are_closed_on_the_right_and_cover_every_number():
    fit = jaxreg.fit("real ~ 0 + cut(a, [-50, 2, 3, 3.0001, 3.5, 50]) as a", raw())
    assert bands_of(fit, "a") == ["(-inf, 2]", "(2, 3]", "(3, 3.5]", "(3.5, inf)", "missing"]
    new = pd.DataFrame({"a": [-np.inf, 2, 2.1, 3, 3.00005, 99, np.nan]})
    assert_allclose(fit.predict(new), fit.coef.iloc[[0, 0, 1, 1, 2, 3, 4]])


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0] * 240 + [7] * 10, ["(-inf, 0]", "(0, inf)"]),
        ([1] * 10 + [7] * 240, ["(-inf, 1]", "(1, inf)"]),
        ([0.123456] * 125 + [0.31] * 125, ["(-inf, 0.2]", "(0.2, inf)"]),
        ([-np.inf] * 125 + [-3] * 125, ["(-inf, -7]", "(-7, inf)"]),
        ([np.inf] * 125 + [3.25] * 125, ["(-inf, 3.25]", "(3.25, inf)"]),
        ([np.nan] * 125 + [3] * 125, ["(-inf, inf)", "missing"]),
    ],
)
def test_tied_values_stay_together_and_edges_are_short(values, labels):
    frame = table().assign(x=values)
    fit = jaxreg.fit("real ~ cut(x, 4)", frame)
    assert bands_of(fit, "cut(x, 4)") == labels
    assert_allclose(fit.predict(frame), frame.real.groupby(frame.x, dropna=False).transform("mean"))


@quietly
def test_terms_learn_from_the_rows_of_the_fit_alone_and_are_saved(tmp_path):
    frame, new = raw(), raw(1).assign(town=lambda rows: rows.town.replace("p", "never seen"))
    frame.loc[frame.c > 50, "real"] = np.nan
    formula = "real ~ winsor(impute(a), 0.05) as a + is_missing(a) + winsor(b) + lump(town, 20)"
    fit = jaxreg.fit(ConfigFormula(formula + " + impute(gappy) + cut(c, 3)"), frame)
    train = frame.dropna(subset="real")
    assert fit.n_obs == len(train)

    def by_hand(rows):
        caps = train.a.fillna(train.a.median()).quantile([0.05, 0.95])
        return rows.assign(
            a=rows.a.fillna(train.a.median()).clip(*caps),
            flag=rows.a.isna() * 1,
            b=rows.b.clip(*train.b[np.isfinite(train.b)].quantile([0.01, 0.99])),
            town=rows.town.where(rows.town.isin(list("pqr")), "other"),
            gappy=rows.gappy.fillna(train.gappy.mode()[0]),
        )

    plain = jaxreg.fit("real ~ a + flag + b + town + gappy + cut(c, 3)", by_hand(train))
    fit.save(tmp_path / "model.json")
    for each in (fit, jaxreg.load(tmp_path / "model.json")):
        assert_allclose(each.predict(new), plain.predict(by_hand(new)), atol=1e-9, equal_nan=False)
        assert_allclose(each.predict(new.iloc[0]), plain.predict(by_hand(new))[:1])
        assert_allclose(each.coef["a"], plain.coef["a"])


@quietly
def test_a_gap_that_the_fit_never_had_is_imputed_but_has_no_band():
    new = pd.DataFrame({"a": [np.nan, table().a.median()]})
    predicted = jaxreg.fit("real ~ impute(a) + is_missing(a)", table()).predict(new)
    assert predicted[0] == predicted[1]
    assert jaxreg.fit("real ~ cut(a)", table()).predict(new).isna().tolist() == [True, False]


def test_a_marginal_effect_is_averaged_over_the_rows_that_have_a_value():
    fit = jaxreg.fit("real ~ impute(a) + is_missing(a)", raw())
    assert_allclose(fit.margins().loc["a", ["estimate", "se"]], fit.table().iloc[1, :2], 1e-6)


def test_lumped_codes_match_in_any_type_and_without_a_pool_a_new_one_is_the_rarest():
    frame = table().assign(code=[2**60] * 100 + [2**60 + 1] * 60 + [7] * 90)
    fit = jaxreg.fit("real ~ 0 + lump(code, 5)", frame)
    new = pd.DataFrame({"code": ["7", str(2**60), str(2**60 + 1), "8", None]})
    assert_allclose(fit.predict(new), [*fit.coef.iloc[[0, 1, 2, 2]], np.nan])


def test_a_level_named_like_the_pool_stays_apart_from_it():
    fit = jaxreg.fit("real ~ lump(town, 20) as town", raw().replace({"town": {"q": "other"}}))
    assert bands_of(fit, "town") == ["other", "p", "r", "(other)"]


def test_a_short_name_serves_in_later_terms_and_in_constraints(tmp_path):
    frame = table().rename(columns={"b": "b (%)"})
    formula = "real ~ log(c) as size + size:band + `b (%)` as b + {a**2} as `a 2`"
    fit = jaxreg.fit(formula, frame, constraints=["size >= 1", "b == `a 2`"])
    plain = jaxreg.fit(
        "real ~ size + size:band + b + `a 2`",
        table().assign(size=np.log(frame.c), **{"a 2": frame.a**2}),
        constraints=["size >= 1", "b == `a 2`"],
    )
    pd.testing.assert_series_equal(fit.coef, plain.coef)
    fit.save(tmp_path / "model.json")
    assert_allclose(jaxreg.load(tmp_path / "model.json").predict(frame), plain.predict())


def test_tied_neighbours_merge_but_the_band_of_gaps_does_not():
    fit = jaxreg.fit("real ~ cut(a, [2, 3, 4]) as a + C(times) + band", raw())
    encoder = model_of(fit).predictor.encoder
    bands = merged_bands(encoder, np.array([0, 1, 1, 1, 2, 2, 0, 0.0]))
    assert bands["a"] == [
        ("(-inf, 3]", range(2), 0),
        ("(3, inf)", range(2, 4), 1),
        ("missing", range(4, 5), 1),
    ]
    assert [band.label for band in bands["C(times)"]] == ["1", "2 to 3"]
    assert [band.label for band in bands["band"]] == ["low", "mid", "top"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("real ~ cut(a, 1)", "number of its bands"),
        ("real ~ cut(a, 10**9)", "number of its bands"),
        ("real ~ cut(a, [3, 2])", "increasing order"),
        ("real ~ cut(town, 3)", "must hold numbers"),
        ("real ~ winsor(a, 5)", "its share"),
        ("real ~ impute(a, 'none')", "filled with a number"),
        ("real ~ impute(a * np.nan)", "no value to learn from"),
        ("real ~ impute(b)", "must be finite"),
        ("real ~ lump(town, 0.05)", "least number of rows"),
        ("real ~ log(c) as a + a", "named 'a'"),
        ("real ~ log(c) as x + log(c) as z", "two names"),
        ("real as y ~ c", "must name a predictor"),
    ],
)
@quietly
def test_a_slip_is_named(formula, message):
    with pytest.raises(jaxreg.DataError, match=message):
        jaxreg.fit(formula, raw())


@pytest.mark.parametrize(
    ("call", "state"),
    [
        ("cut(a, 3)", {"edges": [3.0, 2.0], "missing": True}),
        ("winsor(b)", {}),
        ("lump(town, 20)", {"kept": ["p"], "rest": 2}),
    ],
)
def test_a_damaged_state_is_refused(tmp_path, call, state):
    jaxreg.fit(f"real ~ {call}", raw()).save(file := tmp_path / "model.json")
    saved = json.loads(file.read_text())
    saved["predictors"]["state"][call] = state
    file.write_text(json.dumps(saved))
    with pytest.raises(jaxreg.ConfigError, match="state"):
        jaxreg.load(file)


@pytest.mark.parametrize("term", ["impute(b)", "cut(b, 3)", "is_missing(b)"])
def test_a_term_that_handles_gaps_is_not_blamed_for_rows_that_are_left_out(term):
    frame = table().assign(b=lambda t: t.b.mask(t.index % 7 == 0))
    frame.loc[:49, "real"] = np.nan
    with pytest.warns(jaxreg.JaxregWarning, match=r"50 of 250 rows have missing values \(real\)"):
        expected = jaxreg.fit(f"real ~ {term}", frame, weights="w")
    frame.loc[:49, "w"] = 0
    with warnings.catch_warnings(action="error"):
        fit = jaxreg.fit(f"real ~ {term}", frame, weights="w")
    assert_allclose(fit.coef, expected.coef)
    assert "missing values" not in str(fit.summary())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "terms",
    [
        "cut(a, 4) + winsor(b, 0.1) + lump(town, 12)",
        "impute(a) + impute(gappy)",
        "cut(winsor(impute(a), 0.2), 3) + s(real, alpha=0.1)",
    ],
)
def test_terms_learn_from_a_frequency_as_from_repeated_rows(seed, terms):
    frame, random = raw(seed), np.random.default_rng(seed)
    frame["y"] = random.standard_normal(len(frame))
    frame["n"] = random.integers(0, 3, len(frame)) + 4 * (frame.a > 0) + 9 * (frame.town == "r")
    counted = jaxreg.fit(f"y ~ {terms}", frame, frequency="n")
    repeated = jaxreg.fit(f"y ~ {terms}", frame.loc[frame.index.repeat(frame.n)])
    pd.testing.assert_series_equal(counted.coef, repeated.coef, rtol=1e-7)


def test_the_folds_of_a_path_learn_from_a_frequency_too():
    frame = raw().assign(n=lambda x: 1 + 5 * (x.a > 0), fold=lambda x: x.index % 3)
    options = {"penalty": "ridge", "alphas": [0.1, 0.01], "folds": "fold"}
    counted = jaxreg.path("real ~ cut(a, 4)", frame, frequency="n", **options)
    repeated = jaxreg.path("real ~ cut(a, 4)", frame.loc[frame.index.repeat(frame.n)], **options)
    assert_allclose(counted.cv_loss, repeated.cv_loss)
