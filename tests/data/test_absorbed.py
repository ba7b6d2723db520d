"""The sample of a formula with absorbed factors, and their codes in new rows."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.data.response import Coding
from jaxreg.data.sample import RowOptions, read_sample
from jaxreg.io.encoder_conversion import describe_encoder, restore_encoder
from jaxreg.io.saved_encoder import SavedFormula
from jaxreg.io.saved_values import tagged, untagged
from tests.support import SHARED, needs_shared, quietly, shared_json, table

RANGES = {"linear": (-np.inf, np.inf), "poisson": (0, np.inf), "logistic": (0, 1)}
REFERENCE = shared_json("models/reference.json", [])
CASES = [case for case in REFERENCE if case["kind"] == "absorbed"]


def sample_of(formula, frame, loss="linear", **options):
    coding = Coding(loss, RANGES[loss], loss == "logistic")
    return read_sample(formula, frame, coding, True, RowOptions(**options))


def both_ways(encoder):
    text = json.dumps(tagged(describe_encoder(encoder).model_dump()))
    saved = SavedFormula.model_validate(json.loads(text, object_hook=untagged))
    return encoder, restore_encoder(saved)


@pytest.mark.parametrize("terms", ["a + band", "0 + a + band", "."])
def test_the_terms_are_coded_as_beside_an_intercept_that_the_model_lacks(terms):
    frame = table()[["real", "a", "band", "firm", "year"]]
    sample = sample_of(f"real ~ {terms} | firm + year", frame)
    assert sample.terms == ["a", "band[T.mid]", "band[T.top]"]
    assert_array_equal(sample.X.dense(), sample_of("real ~ a + band", frame).X.dense())
    for part, name in zip(sample.X.take(np.arange(9, 99)).absorbed, ["firm", "year"], strict=True):
        assert part.name == name
        assert_array_equal(part.levels[part.codes], frame[name][9:99])


@pytest.mark.parametrize("effects", ["firm", "day", "half", "band:times", "I(year // 3) + band"])
def test_new_rows_get_the_codes_of_the_fit_also_after_saving(effects):
    frame = table().assign(
        day=lambda t: pd.to_datetime(t.year, unit="D"), half=lambda t: t.year / 2
    )
    sample = sample_of(f"real ~ scale(a) | {effects}", frame)
    for encoder in both_ways(sample.encoder):
        X, missing = encoder.encode(frame[::-7])
        assert not missing.any() and not encoder.intercept
        for new, fitted in zip(X.absorbed, sample.X.absorbed, strict=True):
            assert_array_equal(new.codes, fitted.codes[::-7])
            assert len(new.levels) == len(fitted.levels) == fitted.codes.max() + 1


def test_combined_levels_are_those_that_occur():
    frame = table().assign(times=lambda t: t.times.mask(t.band == "top", 1))
    (part,) = sample_of("real ~ a | band:times", frame).X.absorbed
    assert len(part.levels) == 7
    assert part.levels[part.codes].tolist() == list(zip(frame.band, frame.times))


@quietly
@pytest.mark.parametrize("effects", ["firm", "firm:one"])
def test_a_level_that_was_left_out_is_a_gap_and_so_with_a_warning_is_an_unseen_one(effects):
    frame = table().assign(one=1, count=lambda t: (t["count"] + 1) * (t.firm != 3))
    frame.loc[0, ["firm", "band"]] = [99, "rare"]
    frame.loc[1, "firm"] = np.nan
    sample = sample_of(f"count ~ band | {effects}", frame, "poisson")
    assert sample.rows.left_out == {
        "missing values": 1,
        "being alone in an absorbed level": 1,
        "an infinite absorbed effect": 10,
    }
    for encoder in both_ways(sample.encoder):
        assert_array_equal(encoder.encode(frame).missing, ~sample.rows.used)
        assert encoder.encode(frame[1:2]).missing.all()
        with pytest.warns(jaxreg.JaxregWarning, match=r"no effect for their .*: \(?77"):
            assert encoder.encode(frame.replace({"firm": {5: 77}})).missing[5]


def remaining_rows(frame, limits):
    """The rule, applied by pandas until nothing changes."""
    while True:
        before = len(frame)
        for name in ("p", "q"):
            frame = frame[frame.groupby(name).times.transform("sum") > 1]
            for limit in limits:
                frame = frame[(frame.y != limit).groupby(frame[name]).transform("any")]
        if len(frame) == before:
            return frame


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("loss", RANGES)
def test_rows_are_left_out_until_stable_and_all_is_learnt_from_the_rest(seed, loss):
    draw = np.random.default_rng(seed)
    frame = table(seed).assign(
        y=lambda t: t.event,
        p=draw.integers(0, 90, 250),
        q=draw.integers(0, 50, 250).astype(str),
        times=draw.choice([0, 1, 2], 250, p=[0.05, 0.85, 0.1]),
    )
    expected = remaining_rows(frame[frame.times > 0], RANGES[loss])
    n_gone, formula = (frame.times > 0).sum() - len(expected), "y ~ bs(a, df=4) + C(firm) | p + q"
    with pytest.warns(jaxreg.JaxregWarning, match=f"^{n_gone} of 250 rows are fitted exactly"):
        sample = sample_of(formula, frame, loss, frequency="times", cluster="p")
    clean = sample_of(formula, expected, loss, frequency="times")
    assert_array_equal(frame.index[sample.rows.used], expected.index)
    assert sample.rows.n_singletons + sample.rows.n_infinite == n_gone
    assert sample.terms == clean.terms
    assert_allclose(sample.X.dense(), clean.X.dense())
    assert_array_equal(sample.response.y, expected.y)
    assert_array_equal(sample.clusters[0], pd.factorize(expected.p)[0])
    assert_array_equal(sample.X.absorbed[1].levels, np.unique(expected.q))


@needs_shared
@quietly
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_rows_and_terms_are_those_of_fixest(case):
    options, frame = case["options"], pd.read_csv(SHARED / "models" / case["file"])
    formula = f"{case['formula']} | {' + '.join(options['absorb'])}"
    sample = sample_of(formula, frame, options["family"])
    assert sorted(sample.terms) == sorted(case["terms"])
    assert sample.rows.n_missing == case["results"]["n_missing"]
    assert len(sample.X) == case["n_used"]


@quietly
def test_an_absorbed_factor_may_have_nearly_as_many_levels_as_rows():
    frame = table().assign(id=lambda t: np.minimum(t.index, 240))
    assert len(sample_of("real ~ a | id", frame).X) == 10


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("real ~ 1 | firm", r"write C\(firm\)"),
        ("real ~ a | firm^year", "firm:year"),
        ("real ~ a |", "list the factors"),
        ("real ~ a | .", "list the factors"),
        ("real ~ a | firm | year", "must have the form"),
        ("real ~ a | frim", "Did you mean 'firm'"),
        ("real ~ a | poly(b, 2)", "one value for each row"),
        ("real ~ a | firm:year", "no rows to fit.*250 are alone"),
    ],
)
def test_a_bad_absorbed_part_names_its_cause(formula, message):
    with pytest.raises(jaxreg.DataError, match=message):
        sample_of(formula, table())
