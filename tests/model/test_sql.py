import functools
import sqlite3
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.data.formula.transforms import NUMPY_FUNCTIONS
from jaxreg.data.sql.syntax import total
from tests.support import quietly, table

ODD = 'it\'s "odd"; --'
pytestmark = quietly


def rows(seed):
    frame, random = table(seed), np.random.default_rng(seed)
    n = len(frame)
    frame[ODD] = random.choice(["O'Neil", 'say "hi"', "é\\", "NULL"], n)
    frame["grade"] = pd.Categorical(frame.band, ["top", "mid", "low"], ordered=True)
    frame["flag"] = random.random(n) < 0.4
    frame["whole"] = random.integers(-2, 3, n)
    frame["code"] = 2**60 + random.integers(0, 3, n)
    frame["town"] = random.choice(list("pqrstu"), n, p=[0.4, 0.3, 0.24, 0.02, 0.02, 0.02])
    frame["far"] = 1e9 + frame.a
    for name in ("a", "town", "times"):
        frame.loc[random.random(n) < 0.06, name] = np.nan
    return frame


@functools.cache
def new_rows():
    """With gaps where the fit had none, levels that it never saw, and values beyond its range."""
    new = rows(1)
    new.loc[:3, "b"] = [-40, 55, np.nan, rows(0).b.max()]
    new.loc[4:5, "town"] = "never seen"
    new.loc[6, ["band", ODD]] = np.nan
    new.loc[7:9, "w"] = [0, np.nan, 2]
    new.loc[10, "firm"] = 99
    return new


def in_sqlite(sql, frame):
    connection = sqlite3.connect(":memory:")
    frame.to_sql("new", connection)
    found = connection.execute(f"SELECT {sql} FROM new").fetchall()
    connection.close()
    return np.array(found, float)[:, 0]


def in_duckdb(sql, frame):
    with pytest.importorskip("duckdb").connect() as connection:
        found = connection.register("new", frame).execute(f"SELECT {sql} FROM new").fetchall()
    assert not any(value != value for (value,) in found), "a gap must be NULL, not NaN"
    return np.array(found, float)[:, 0]


@pytest.fixture(params=[in_sqlite, in_duckdb])
def score(request):
    return request.param


def predictions(fit, frame, kind="mean"):
    """With NaN for each row that is refused."""
    try:
        return fit.predict(frame, kind).to_numpy()
    except jaxreg.DataError:
        halves = frame[: len(frame) // 2], frame[len(frame) // 2 :]
        return [np.nan] if len(frame) == 1 else np.hstack([predictions(fit, x) for x in halves])


def assert_same(found, expected):
    assert np.isfinite(expected).mean() > 0.5
    assert_allclose(found, expected, rtol=1e-9, atol=1e-10)


FORMULAS = [
    "a + b + c",
    f"`{ODD}` * b + band:c + flag + C(code) + C(times, Sum) + C(flag):C(band, Helmert) + 2:w",
    "0 + C(band, levels=['top', 'mid', 'low']):C(whole, Poly) + C(b > 0) + C(floor(c / 30))",
    "cut(a, 5) * flag + winsor(impute(times), 0.1) + is_missing(times) + lump(town, 20) as place",
    "impute(b) + is_missing(b) + impute(town) + cut(c, [35, 45]) + lump(code, 80) + lump(flag, 1)",
    "cut(whole / (times - 2), 4) + winsor(impute(log(whole))) + lump(impute(town), 9):c",
    "cut(whole / floor(w) - 1 / (times - 2), 3) + is_missing(b**0.5) + I(1 / (1 / whole))",
    "bs(b, df=6) + bs(far, df=5, degree=2) + bs(whole, knots=[0, 1], degree=0) + poly(c, 4)",
    "bs(b, df=4, extrapolation='clip'):band + poly(w, 2, raw=True):bs(a, df=3) + scale(c)",
    "bs(b, df=5, include_intercept=True, extrapolation='raise') + center(log(c))",
    "cr(b, df=5, constraints='center') + cc(c, df=4, constraints='center') + cs(a, df=3):w",
    "cc(b, df=4, constraints='center', extrapolation='na') + cc(c, df=3, extrapolation='clip'):w",
    "I(grade > 'mid') + I((a > 3) & ~flag | (0 < b < 2)) + I(a != a) + I(-b // 2) + I(b % -3)",
    "where(a > 3, band + '!', 'small') + I(whole / 3 + flag) + I(a < b) + I(town == 'p') + {b**2}",
    "clip(b, -1, 2) + np.clip(c, w * 10, None) + clip(a, a_max=np.pi) + maximum(a, b)",
    " + ".join(
        f"{name}(w + whole / 5)"
        for name in sorted(set(NUMPY_FUNCTIONS) - {"clip", "maximum", "minimum", "where"})
        if name not in ("log2", "log10", "sign")
    ),
    "log2(w) + np.log10(c) + I(sign(b) / sign(c)) + minimum(a, 3)",
    "a + band | firm + year",
    "b + I(firm * 2) + I(2 * b + (w < 0.2)) | firm + flag:band",
    "band * town",
    "s(b) + s(winsor(a), k=4):flag + shrunk(town, alpha=0.1) + shrunk(firm, alpha=0.1):c",
]


@functools.cache
def fitted(terms):
    fit = jaxreg.fit(f"real ~ {terms}", rows(0), cov_type="classical")
    return fit, predictions(fit, new_rows())


@pytest.mark.parametrize("terms", FORMULAS, ids=lambda terms: terms[:30])
def test_sql_gives_what_predict_does_before_and_after_saving(terms, score, tmp_path):
    fit, expected = fitted(terms)
    assert_same(score(fit.to_sql(), new_rows()), expected)
    fit.save(tmp_path / "model.json")
    assert jaxreg.load(tmp_path / "model.json").to_sql() == fit.to_sql()


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("event", {"loss": "logistic", "offset": "shift"}),
        ("count", {"loss": "poisson", "offset": "shift", "exposure": "w"}),
        ("amount", {"loss": jaxreg.losses.gamma(link="inverse")}),
    ],
)
def test_sql_has_the_link_the_offset_and_the_exposure(response, options, score):
    fit, new = jaxreg.fit(f"{response} ~ a + band", rows(0), **options), new_rows()
    for kind in ("mean", "linear", "rate"):
        assert_same(score(fit.to_sql(kind, table="new"), new), predictions(fit, new, kind))


@pytest.mark.parametrize(
    "term", ["cut(a, 3)", "is_missing(a)", "lump(town, 10)", "lump(whole, 50)"]
)
def test_sqlite_gives_no_score_for_an_empty_cell_or_an_absent_column(term):
    fit, frame = jaxreg.fit(f"real ~ b + {term}", rows(0)), rows(0).dropna()[:3]
    column, imported = term.partition("(")[2].split(",")[0].strip(")"), frame.astype(str)
    imported.iloc[0, imported.columns.get_loc(column)] = ""
    imported.iloc[1, imported.columns.get_loc("b")] = "NA"
    assert_allclose(in_sqlite(fit.to_sql(), imported), fit.predict(frame) * [np.nan, np.nan, 1])
    assert np.isnan(in_sqlite(fit.to_sql(), frame.drop(columns=column))).all()


def test_each_of_several_predictors_has_sql(score):
    further = {"log_sd": "~ cut(a, 3) + b + I(2 * b)"}
    fit = jaxreg.fit("real ~ a + band", rows(0), loss="normal", predictors=further, offset="shift")
    new = new_rows().dropna(subset=["a", "b", "band"])
    assert_same(score(fit.to_sql(), new), fit.predict(new))
    for name, expected in fit.predict(new, "linear").items():
        assert_same(score(fit.to_sql("linear", predictor=name), new), expected)


def test_a_sum_of_more_terms_than_an_engine_can_nest_runs(score):
    assert score(total(["w"] * 3000), rows(0)[:1]) == pytest.approx(3000 * rows(0).w[0])


def test_a_model_from_a_version_1_file_has_sql(score):
    stored = Path(__file__).parent / "stored"
    fit, new = jaxreg.load(stored / "version_1.json"), pd.read_csv(stored / "version_1.csv")
    assert_same(score(fit.to_sql(), new), fit.predict(new))


def own_mean(eta, y):
    return jnp.exp(eta) - y * eta


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("real ~ b.clip(0, 1)", {}, "runs Python code"),
        ("real ~ scale(bs(b, df=4))", {}, "outermost function"),
        ("real ~ poly(b, 9)", {}, "past a degree of 8"),
        ("real ~ I(b % c)", {}, "a constant on their right"),
        ("real ~ C(day)", {}, "Timestamp"),
        ("real ~ I(day > '2024-01-02')", {}, "a date"),
        (f"real ~ {'maximum(0, ' * 20}b{')' * 20}", {}, "nested too deeply"),
        ("real ~ b + B", {}, "cannot tell the columns B, b apart"),
        ("real ~ b", {"offset": np.ones(250)}, "offset as a column"),
        ("count ~ b", {"loss": "zero_inflated_poisson"}, "not the inverse of the link"),
        ("band ~ b", {"loss": "multinomial"}, "a probability for each class"),
        ("event ~ b", {"loss": "probit"}, "no normal distribution"),
        ("count ~ b", {"loss": jaxreg.loss(own_mean, mean=jnp.exp)}, "declares no link"),
    ],
)
def test_what_has_no_sql_is_refused(formula, options, message):
    frame = rows(0)
    frame = frame.assign(
        B=frame.c, day=pd.to_datetime("2024-01-01") + pd.to_timedelta(frame.year, "D")
    )
    with pytest.raises(jaxreg.OptionError, match=message):
        jaxreg.fit(formula, frame, **options).to_sql()
