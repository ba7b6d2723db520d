"""A level, a label and a gap mean the same in whatever type they come."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.data.levels import by_first_row, factorize
from tests.support import quietly, table

DAYS = ["2024-01-31", "2024-02-29"]
SPELLINGS = {
    "flags": [[False, True], [0, 1], [0.0, 1.0], pd.array([False, True]), pd.array([0, 1])],
    "days": [
        pd.to_datetime(DAYS),
        pd.to_datetime(DAYS).as_unit("s"),
        [datetime.date.fromisoformat(day) for day in DAYS],
        pd.PeriodIndex(DAYS, freq="D"),
        DAYS,
    ],
    "moments": [
        pd.to_datetime(DAYS, utc=True),
        pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo"),
    ],
    "quarters": [pd.PeriodIndex(["2024Q1", "2024Q2"], freq="Q"), ["2024Q1", "2024Q2"]],
    "bands": [pd.cut([1, 7], [0, 5, 9]), ["(0, 5]", "(5, 9]"]],
    "spans": [pd.to_timedelta([1, 2], "D")],
    "codes": [[7, 12], ["7", "12"], pd.Categorical([7, 12]), np.array([7, 12], np.uint8)],
}


def both_ways(fit, folder):
    fit.save(folder / "model.json")
    return fit, jaxreg.load(folder / "model.json")


@pytest.mark.parametrize("kind", SPELLINGS)
def test_a_level_is_the_same_in_the_fit_in_new_rows_and_after_saving(tmp_path, kind):
    frame = table()
    means = frame.groupby("event").real.mean()
    for fitted in SPELLINGS[kind]:
        fit = jaxreg.fit("real ~ C(g)", frame.assign(g=pd.Series(fitted).array[frame.event]))
        for model in both_ways(fit, tmp_path):
            for new in map(pd.Series, SPELLINGS[kind]):
                assert_allclose(model.predict({"g": new}), means)
                with_gap = pd.Series([*new.astype(object), None], dtype=object)
                assert_allclose(model.predict({"g": with_gap}), [*means, np.nan])


@quietly
@pytest.mark.parametrize("term", ["C(g)", "g", "I(~g)", "I(g + g)", "where(g, a, 0)"])
def test_booleans_with_gaps_are_still_booleans(term):
    frame = table().assign(g=lambda t: t.event == 1)
    gappy = frame.assign(g=frame.g.astype(object).mask(frame.index < 5))
    fit, clean = (jaxreg.fit(f"real ~ {term}", x) for x in (gappy, frame[5:]))
    pd.testing.assert_series_equal(fit.coef, clean.coef)
    assert_allclose(clean.predict(gappy.astype({"g": float})), np.r_[[np.nan] * 5, fit.predict()])


@pytest.mark.parametrize(
    ("term", "fitted", "new"),
    [
        ("I(g > 'low')", pd.Categorical(["low", "high"], ["low", "high"], True), ["low", "high"]),
        ("I(g == 12)", [7, 12], ["7", "12"]),
        ("I(g > '2024-01-31')", pd.to_datetime(DAYS), [f"{day} 00:00" for day in DAYS]),
        ("C(g, Treatment('2024-02-29'))", pd.to_datetime(DAYS), DAYS),
    ],
)
def test_an_expression_sees_new_rows_in_the_types_of_the_fit(tmp_path, term, fitted, new):
    frame = table()
    fit = jaxreg.fit(f"real ~ {term}", frame.assign(g=pd.Series(fitted).array[frame.event]))
    for model in both_ways(fit, tmp_path):
        assert_allclose(model.predict({"g": new}), frame.groupby("event").real.mean())


@quietly
def test_a_level_with_no_fitted_row_is_unseen():
    frame = table().astype({"band": "category"}).assign(real=lambda t: t.real.mask(t.band == "low"))
    for term in ("band", "C(band, levels=['mid', 'top', 'low'])"):
        fit = jaxreg.fit(f"real ~ {term}", frame)
        with pytest.raises(jaxreg.DataError, match=r"not fitted with.*'low'"):
            fit.predict(frame)


ORDER = ["low", "high"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: pd.Categorical(y, ORDER, ordered=True),
        lambda y: pd.CategoricalIndex(y, ORDER, ordered=True),
        lambda y: pl.Series(y, dtype=pl.Enum(ORDER)),
        lambda y: pl.DataFrame({"y": y}, {"y": pl.Enum(ORDER)}),
        lambda y: pa.array(pd.Categorical(y, ORDER, ordered=True)),
    ],
)
def test_the_last_of_ordered_labels_is_the_event(convert):
    frame = table()
    fit = jaxreg.fit(frame[["a"]], convert(np.array(ORDER)[frame.event]), loss="logistic")
    assert fit.classes == ("low", "high")
    assert_allclose(fit.coef, jaxreg.fit("event ~ a", frame, loss="logistic").coef)


@pytest.mark.parametrize("role", ["X", "y", "weights"])
def test_a_masked_value_is_missing(role):
    frame = table()
    given = {"X": frame[["times"]].to_numpy(), "y": frame.real.values, "weights": frame.w.values}
    clean = jaxreg.fit(**{name: values[5:] for name, values in given.items()})
    masked = given[role] = np.ma.array(given[role], copy=True)
    masked[:5] = -9999
    masked[:5] = np.ma.masked
    with pytest.warns(jaxreg.JaxregWarning, match="5 of 250 rows"):
        fit = jaxreg.fit(**given)
    assert_allclose(fit.coef, clean.coef)
    assert np.isnan(fit.predict(given["X"])).sum() == (5 if role == "X" else 0)


@pytest.mark.parametrize("terms", ["a", "a + b", "scale(a) + band + C(times)"])
def test_a_series_is_one_row(terms):
    frame = table()
    fit = jaxreg.fit(f"count ~ {terms}", frame, loss="poisson", exposure="w")
    pd.testing.assert_series_equal(fit.predict(frame.iloc[7]), fit.predict()[[7]])
    with pytest.raises(jaxreg.DataError, match=r"one row.*no entry 'a'"):
        fit.predict(frame.iloc[7].drop("a"))


def test_a_series_for_a_model_of_arrays_is_a_row_or_its_only_column():
    frame = table()
    one, two = (jaxreg.fit(frame[x].to_numpy(), frame.real.values) for x in (["a"], ["a", "b"]))
    assert_allclose(one.predict(frame.a), one.predict())
    assert_allclose(jaxreg.fit(frame.a, frame.real).predict(frame.a), one.predict())
    assert_allclose(two.predict(frame[["a", "b"]].iloc[7]), two.predict()[[7]])
    with pytest.raises(jaxreg.DataError, match="one row"):
        one.predict(frame[["a", "b"]].iloc[7])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "convert",
    [np.int8, np.float32, lambda x: x * 10**15, lambda x: x.astype(str), pd.Categorical],
)
def test_codes_are_those_of_sorting_and_of_first_appearance(seed, convert):
    draw = np.random.default_rng(seed)
    values, rows = (
        convert(draw.integers(-128, 128, 70_000)),
        draw.random(70_000) < 0.001**seed + 0.002,
    )
    levels = factorize(pd.Series(values)).among(rows)
    labels, codes = np.unique(np.asarray(values)[rows], return_inverse=True)
    assert_array_equal(levels.codes, codes)
    assert_array_equal(levels.labels, labels)
    assert_array_equal(by_first_row(levels), pd.factorize(codes)[0])
