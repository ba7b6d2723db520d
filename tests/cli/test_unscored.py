"""Rows that cannot be scored are counted and explained, and cost no fitted model."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.model.fit import model_of
from jaxreg.model.unscored import reasons_of
from tests.support import quietly, table

MODEL = "results/c/model.json"


def new_rows():
    new = table(1)[:7].copy()
    new.loc[0, ["a", "shift"]] = np.nan
    new.loc[[1, 2], "band"] = "=new"
    new.loc[3, "firm"] = 99
    new.loc[4, "b"] = np.nan
    return new


@pytest.mark.parametrize("kind", ["mean", "terms"])
def test_unseen_missing_changes_only_the_rows_that_were_errors(kind):
    grade = pd.CategoricalDtype(["top", "mid", "low"], ordered=True)
    frame = table().assign(grade=lambda rows: rows.band.astype(grade))
    fit = jaxreg.fit("real ~ a + C(times) + I(grade > 'top') | firm", frame)
    new = table(1)[:6].assign(grade=lambda rows: rows.band)
    expected = fit.predict(new, kind)
    new.loc[0, "times"], new.loc[1, "grade"], new.loc[2, "firm"] = 9, "other", 99
    expected[:3] = np.nan
    with pytest.raises(jaxreg.DataError, match='unseen="missing"'):
        fit.predict(new, kind)
    assert_allclose(fit.predict(new, kind, unseen="missing"), expected)
    with pytest.raises(jaxreg.OptionError, match="Unknown unseen"):
        fit.predict(new, unseen="skip")


def test_an_interval_goes_on_past_an_unseen_level_too():
    fit = jaxreg.fit("real ~ band", table())
    found = fit.predict_interval(new_rows(), unseen="missing")
    assert found.isna().all(axis=1).tolist() == [False, True, True, False, False, False, False]
    assert_allclose(found[3:], fit.predict_interval(new_rows()[3:]))


@quietly
def test_predict_says_why_for_each_row_and_counts_them(run, command):
    run("offset: shift", formula="real ~ log(a + 9) + impute(b) + band | firm")
    new_rows().to_csv("new.csv", index=False)
    stopped = command("predict", MODEL, "new.csv")
    assert (stopped.code, stopped.out) == (2, "")
    assert "row 3 has '=new'" in stopped.err
    done = command("predict", MODEL, "new.csv", "--unseen", "missing")
    found = pd.read_csv(io.StringIO(done.out), index_col="row")
    assert found.reason.dropna().to_dict() == {
        2: "a is missing; shift is missing",
        3: "the fit had no band of '=new'",
        4: "the fit had no band of '=new'",
        5: "the fit had no firm of 99",
    }
    assert_allclose(found.prediction[4:], jaxreg.load(MODEL).predict(new_rows()[4:]))
    assert done.code == 0
    assert "4 of 7 rows have no prediction: 2 since the fit had no band" in done.err


def test_a_batch_that_is_scored_whole_has_no_reasons_unless_it_may_go_on(run, command):
    run("")
    assert command("predict", MODEL, "data.csv").out.startswith("row,prediction\n")
    done = command("predict", MODEL, "data.csv", "--unseen", "missing")
    assert (done.out.splitlines()[0], done.err) == ("row,prediction,reason", "")


@pytest.mark.parametrize("keys", ["holdout: {column: year, from: 8}", "cross_validation: 3"])
def test_an_unseen_level_among_held_out_rows_costs_only_its_row(run, keys):
    table().assign(band=["usual", "other"] * 124 + ["usual", "rare"]).to_csv(
        "data.csv", index=False
    )
    done = run(keys, formula="real ~ a + band")
    assert done.code == 0
    assert "held-out rows have no prediction: 1 since the fit had no band of 'rare'" in done.err
    held_out = pd.read_csv("results/c/held_out.csv")
    assert set(pd.read_csv("results/c/comparison.csv").rows) == {len(held_out) - 1}


def test_a_separated_fold_is_named_and_left_out(run):
    frame = table()
    frame["flag"] = (frame.event == 1) & (frame.a > 3) | (frame.index == frame.event.idxmin())
    frame.to_csv("data.csv", index=False)
    done = run("loss: logistic\ncross_validation: 5", formula="event ~ b + flag")
    assert done.code == 0
    assert "but not with fold" in done.err
    assert set(pd.read_csv("results/c/comparison.csv").rows) == {200}


def test_a_holdout_that_cannot_be_scored_fails_the_run_but_keeps_the_model(run):
    table().assign(w=lambda rows: rows.w.mask(rows.year == 9, -1)).to_csv("data.csv", index=False)
    for _ in range(2):
        done = run("holdout: {column: year, from: 8}\nweights: w", formula="real ~ c")
        assert done.code == 1
        assert "cannot be negative" in done.err
    assert jaxreg.load(MODEL).n_obs == 200
    assert not Path("results/c/held_out.csv").exists()


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("bs(winsor(log(c)), df=4) as size", -5.0),
        ("log(c)", 0.0),
        ("band:sqrt(c)", -5.0),
        ("C(log(c) > 3.7)", -5.0),
        ("c", np.inf),
    ],
)
def test_an_undefined_term_costs_only_its_row_or_is_an_error_with_its_raw_column(term, value):
    fit, new = jaxreg.fit(f"real ~ {term}", table()), table(1)[:4].copy()
    expected = fit.predict(new)
    new.loc[2, "c"], expected[2] = value, np.nan
    assert_allclose(fit.predict(new, unseen="missing"), expected)
    message = f"row 2 has c = {value}|'c' must be finite: row 2"
    with pytest.raises(jaxreg.DataError, match=message):
        fit.predict(new)
    with pytest.raises(jaxreg.DataError, match=message):
        jaxreg.fit(f"real ~ {term}", pd.concat([new, table()[4:]]))


def test_the_reason_for_an_undefined_term_names_its_raw_column(run, command):
    table().assign(c=lambda rows: rows.c.mask(rows.index == 249, -5)).to_csv(
        "data.csv", index=False
    )
    done = run("holdout: {column: year, from: 8}", formula="real ~ s(winsor(log(c))) as size")
    reason = "size has no finite value for this c"
    assert (done.code, f"1 since {reason}" in done.err) == (0, True)
    done = command("predict", MODEL, "data.csv", "--unseen", "missing")
    found = pd.read_csv(io.StringIO(done.out))
    assert found.reason.dropna().to_dict() == {249: reason}
    assert_allclose(found.prediction[:249], jaxreg.load(MODEL).predict(table()[:249]))


def test_predict_prints_a_warning_without_pythons_file_and_line(run, command):
    run("", formula="real ~ a | firm")
    new_rows().to_csv("new.csv", index=False)
    lines = command("predict", MODEL, "new.csv").err.splitlines()
    assert all(line.startswith("warning: ") for line in lines)
    assert any("no effect for their 'firm'" in line for line in lines)


@pytest.mark.parametrize("loss", ["poisson", "negative_binomial"])
def test_a_bad_offset_or_exposure_costs_only_its_row(loss):
    random = np.random.default_rng(0)
    frame = table().assign(years=2.0, n=lambda rows: random.geometric(0.2, len(rows)))
    fit = jaxreg.fit("n ~ a", frame, loss=loss, offset="shift", exposure="years")
    new = frame[:5].copy()
    new.loc[0, "shift"], new.loc[1, "years"], new.loc[2, "years"] = -np.inf, -1, np.inf
    with pytest.raises(jaxreg.DataError, match="shift"):
        fit.predict(new)
    assert_allclose(fit.predict(new, unseen="missing"), np.r_[[np.nan] * 3, fit.predict(new[3:])])
    assert reasons_of(model_of(fit), new[:3]).tolist() == [
        "shift gives no finite value",
        "years is negative",
        "years gives no finite value",
    ]
