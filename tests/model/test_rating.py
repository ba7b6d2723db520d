import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import logit

import jaxreg
from tests.support import fit_several, outcomes, quietly, table

TRAIN = table().assign(age=lambda t: (5 * t.a).round())


def looked_up(column, frame):
    """For each factor of a table, its value in each row of the frame."""
    return {
        name: frame[name].map(lambda x: x if isinstance(x, str) else f"{x:g}").map(column[name])
        for name in frame
    }


def test_a_rating_table_has_the_relativities_and_limits_of_statsmodels():
    formula = "count ~ band + age + I(age ** 2)"
    fit = jaxreg.fit(formula, TRAIN, loss="poisson", exposure="w", cov_type="classical")
    peer = smf.glm(formula, TRAIN, family=sm.families.Poisson(), exposure=TRAIN.w).fit()
    found = fit.rating_table()
    assert_allclose(found.exposure["band"], TRAIN.groupby("band").w.sum())
    assert_allclose(found.exposure["age"], TRAIN.groupby("age").w.sum())
    assert np.quantile(TRAIN.age, 0.5, method="inverted_cdf", weights=TRAIN.w) == 14
    assert found.index[found.base].tolist() == [("band", "low"), ("age", "14")]
    contrasts = {
        ("(base)", ""): [1, 0, 0, 14, 196],
        ("band", "top"): [0, 0, 1, 0, 0],
        ("age", "20"): [0, 0, 0, 6, 204],
    }
    test = peer.t_test(np.array(list(contrasts.values())))
    expected = np.exp(np.c_[test.effect, test.conf_int()])
    assert_allclose(found.loc[list(contrasts), "relativity":"upper"], expected, 1e-6)


@quietly
@pytest.mark.parametrize(
    "terms",
    [
        "band + bs(age, df=4) + impute(year) + is_missing(year)",
        "0 + band + log(age + 20)",
        "C(band, Sum) as band + poly(age, 2) | firm",
        "shrunk(band) as band + s(age) + lump(times, 2) as times",
    ],
)
def test_the_base_times_a_rows_relativities_is_its_rate(terms):
    train = TRAIN.assign(year=TRAIN.year.mask(TRAIN.index % 7 == 0))
    fit = jaxreg.fit(f"count ~ {terms}", train, loss="poisson", exposure="w")
    found = fit.rating_table().relativity.rename({"(missing)": "nan"})
    parts = looked_up(found, train[found.index.unique("factor")[1:]])
    assert_allclose(found.iloc[0] * pd.DataFrame(parts).prod(axis=1), fit.predict(train, "rate"))


def test_a_number_of_many_values_is_shown_at_the_middles_of_bands_of_equal_exposure():
    fit = jaxreg.fit("real ~ bs(a / c, df=4) as ratio + band:b", TRAIN)
    found = fit.rating_table()
    curve, values = found.loc["ratio"], found.loc["ratio"].index.astype(float)
    assert set(curve.exposure) == {12, 13}
    assert_allclose(values, np.quantile(TRAIN.a / TRAIN.c, np.arange(0.025, 1, 0.05)), 0.02)
    eta = fit.predict(pd.DataFrame({"a": values, "c": 1, "b": 0, "band": "low"}))
    assert_allclose(found.effect.iloc[0] + curve.effect, eta, atol=1e-4)
    assert_allclose(found.loc["band:b", "lower":"upper"], fit.conf_int().filter(like=":b", axis=0))


def test_tied_bands_are_one_row_within_what_the_constraints_allow():
    fit = jaxreg.fit(
        "event ~ cut(b, 12) as b", TRAIN, loss="logistic", constraints=jaxreg.monotone("b")
    )
    found = fit.rating_table().loc["b"]
    sizes = fit.predict(kind="linear").round(7).value_counts().sort_index()
    assert len(found) < 12
    assert_allclose(found.exposure, sizes)
    assert_allclose(np.log(found.odds_ratio), sizes.index - sizes.index[0], atol=1e-6)
    assert (found.lower >= 1).all()


def test_a_model_without_rows_takes_the_exposure_from_data(tmp_path):
    fit = jaxreg.fit("amount ~ band + a", TRAIN, loss="gamma", weights="w")
    fit.save(tmp_path / "model.json")
    loaded = jaxreg.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.rating_table(TRAIN), fit.rating_table())
    with pytest.raises(jaxreg.OptionError, match="data="):
        loaded.rating_table()
    X = TRAIN[["age"]].to_numpy()
    from_arrays = jaxreg.fit(X, TRAIN.real).rating_table(X)
    assert_allclose(from_arrays.effect, jaxreg.fit("real ~ age", TRAIN).rating_table().effect)


def test_new_levels_of_a_shrunk_factor_leave_its_table_whole():
    fit = jaxreg.fit("real ~ shrunk(band) as band", TRAIN)
    found, usual = (fit.rating_table(x).loc["band"] for x in (TRAIN.replace("top", "new"), None))
    assert_allclose(found.effect, usual.effect)
    assert_allclose(found.exposure, usual.exposure * [1, 1, 0])


def test_points_add_up_to_a_score_that_is_on_its_scale():
    fit = jaxreg.fit("event ~ band + age + C(times) as times", TRAIN, loss="logistic")
    card = fit.scorecard(points=500, odds=20, pdo=40)
    found, points = card.score(TRAIN), card.table.points
    assert_allclose(found.score, 500 + 40 * np.log2(np.exp(-logit(fit.predict())) / 20))
    parts = pd.DataFrame(looked_up(points, TRAIN[["band", "age", "times"]]))
    assert_allclose(points.iloc[0] + parts.sum(axis=1), found.score)
    assert ((card.table.lower <= points) & (points <= card.table.upper)).all()
    for (_, row), reasons in zip((parts - parts.mean()).iterrows(), found.iloc[:, 1:].to_numpy()):
        assert list(row[row < 0].sort_values().index) == list(reasons[pd.notna(reasons)])
    assert card.score(TRAIN.assign(age=np.nan), reasons=1).isna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "scale", "message"),
    [
        ({"loss": "probit"}, {}, "needs the logistic loss"),
        ({"offset": "shift"}, {}, "no place for an offset"),
        ({}, {"pdo": 0}, "pdo must be a number above 0"),
    ],
)
def test_a_scorecard_that_has_no_meaning_is_refused(options, scale, message):
    with pytest.raises(jaxreg.OptionError, match=message):
        jaxreg.fit("event ~ a", TRAIN, **{"loss": "logistic"} | options).scorecard(**scale)


def test_of_several_predictors_only_one_that_gives_the_mean_has_a_table():
    train = outcomes()
    fit = fit_several("negative_binomial", train, "band", predictors={"log_shape": "~ a"})
    assert_allclose(fit.rating_table().relativity, fit.relativities().relativity)
    with pytest.raises(jaxreg.OptionError, match="no product of relativities"):
        fit_several("zero_inflated_poisson", train).rating_table()


@pytest.mark.parametrize(
    ("term", "constraints"),
    [
        ("cut(impute(b), 4)", None),
        ("cut(impute(b, -99), 4)", None),
        ("cut(impute(b), 12)", jaxreg.monotone("x")),
        ("impute(band)", None),
    ],
)
def test_a_gap_that_a_factor_imputes_can_be_scored_from_the_card(term, constraints):
    gaps = TRAIN.index % 10 == 0
    train = TRAIN.assign(b=TRAIN.b.mask(gaps), band=TRAIN.band.mask(gaps))
    fit = jaxreg.fit(f"event ~ {term} as x", train, loss="logistic", constraints=constraints)
    for data, n_gaps in ((None, 25), (TRAIN, 0)):
        card = fit.scorecard(data=data)
        points, exposure = card.table.points, card.table.exposure["x"]
        assert_allclose(card.score(train[gaps]).score, points.iloc[0] + points["x", "(missing)"])
        assert (exposure["(missing)"], exposure.sum()) == (n_gaps, 250)
    assert fit.rating_table().base.sum() == 1


def test_a_flag_for_gaps_has_two_rows():
    train = TRAIN.assign(age=TRAIN.age.mask(TRAIN.index % 10 == 0))
    fit = jaxreg.fit("real ~ cut(impute(age), 4) + is_missing(age)", train)
    found = fit.rating_table().loc["age"]
    assert found.exposure.to_dict() == {"(present)": 225, "(missing)": 25}
    assert_allclose(found.effect, [0, fit.coef["is_missing(age)"]])


def test_a_scorecard_does_not_take_its_event_from_the_alphabet(tmp_path):
    train = TRAIN.assign(status=np.where(TRAIN.event, "bad", "good"))
    fit = jaxreg.fit("status ~ a", train, loss="logistic")
    fit.save(tmp_path / "model.json")
    for model in (fit, jaxreg.load(tmp_path / "model.json")):
        with pytest.raises(jaxreg.OptionError, match="event='bad' or event='good'"):
            model.scorecard(data=train)


def test_a_level_that_holds_only_gaps_has_one_row_and_a_margin():
    train = TRAIN.assign(band=TRAIN.band.mask(TRAIN.firm < 5))
    fit = jaxreg.fit("real ~ impute(band, 'unknown') as g", train)
    assert fit.rating_table().loc["g"].exposure.iloc[3:].to_dict() == {"unknown": 50}
    assert fit.margins().estimate["band[(missing)]"] == pytest.approx(fit.coef["g[T.unknown]"])


def test_a_factor_goes_by_the_name_of_its_column():
    table = jaxreg.fit("real ~ C(times) + shrunk(band, alpha=0.1)", TRAIN).rating_table()
    assert list(table.index.unique(0)) == ["(base)", "times", "band"]


@pytest.mark.parametrize(
    ("named", "other", "event"),
    [("bad", "good", "bad"), ("lost", "good", "lost"), ("Yes", "No", None)],
)
def test_a_scorecard_names_its_event(named, other, event):
    train = TRAIN.assign(status=np.where(TRAIN.event, named, other))
    card = jaxreg.fit("status ~ a", train, loss="logistic", event=event).scorecard()
    assert f"status = '{named}'" in str(card)
