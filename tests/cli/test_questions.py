from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, table

MODEL = "results/c/model.json"


def result(name):
    return pd.read_csv(f"results/c/{name}.csv", index_col=0)


def test_each_question_writes_the_table_of_its_method(run):
    keys = "tests: [a == b, [b == 0, c == 0]]\nanova: lr\nmargins: [a]\ninfluence: true\n"
    done = run(keys + "cov_type: HAC\nlags: 3\nlevel: 0.9\nbootstrap: {n_replicates: 99}")
    assert done.code == 0, done.err
    fit = jaxreg.fit(f"real {ABC}", table(), cov_type="HAC", lags=3)
    boot = fit.bootstrap(99)
    tests = [x.test(*h) for h in (["a == b"], ["b == 0", "c == 0"]) for x in (fit, boot)]
    assert_allclose(result("tests").drop(columns="method"), tests)
    assert_allclose(result("anova"), fit.anova("lr"))
    assert_allclose(result("margins"), boot.margins(variables="a", level=0.9), rtol=1e-5)
    assert_allclose(result("influence"), fit.influence())
    assert "Type II likelihood ratio tests" in done.out
    again = Path("results/c/config.yaml").read_text()
    assert "anova: lr" in again and "lags: 3" in again


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("cov_type: classical\ncluster: firm", "line 4, cov_type: .* would ignore cluster"),
        ("cov_type: CR2", "needs cluster"),
        ("cov_type: HC9", "line 4, cov_type"),
        ("lags: 2", "line 4, lags: .*HAC"),
        ("tests:\n- a == 0\n- d == 0", "line 6, tests.1: Hypothesis .* no term 'd'"),
        ("tests: a >= 0", "is an equation"),
        ("anova: f", "line 4, anova: 'f' is not valid"),
        ("anova: true\npenalty: {ridge: 1}", "line 4, anova: a penalty"),
        ("margins: [d]", "line 4, margins: No term has a column 'd'"),
        ("margins: {a: 1}", "line 4, margins"),
        ("loss: huber\nbootstrap: {scheme: parametric}", "line 5, bootstrap.scheme: .*sampler"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused_before_fitting(run, keys, message):
    done = run(keys)
    assert done.code == 2 and not Path("results").exists()
    assert pd.Series([done.err]).str.contains(message).all(), done.err


def test_a_near_constraint_costs_the_tests_and_not_the_fit(run):
    done = run("constraints: [b <= 0]\ntests: a == 0\nanova: true\nmargins: true")
    assert done.code == 0 and "A constraint is near" in done.err
    assert "constraint" in result("tests")["note"].iloc[0]
    assert "constraint" in result("anova").index[0]
    assert len(result("margins")) == 3


def test_names_stay_text_in_the_tables_and_the_report(run, command):
    frame = table().rename(columns={"a": "=a", "band": "<b>"})
    frame.to_csv("data.csv", index=False)
    keys = 'tests: ["-`=a` == 0"]\nanova: true\nmargins: true'
    assert run(keys, formula='"real ~ `=a` + `<b>`"', report="true").code == 0
    assert [result(x).index[0][0] for x in ("tests", "anova", "margins")] == ["'"] * 3
    page = Path("results/c/report.html").read_text()
    assert "&lt;b&gt;[mid]" in page and "<b>" not in page
    terms = command("predict", MODEL, "data.csv", "--kind", "terms", "--keep", "<b>")
    assert terms.out.startswith("row,<b>,Intercept,'=a,<b> (term)\n")


def test_predict_gives_intervals(run, command):
    keys = "loss: quasipoisson\nweights: w\ncluster: firm\ncov_type: CR3"
    assert run(keys, formula=f"count {ABC}").code == 0
    options = {"loss": "quasipoisson", "weights": "w", "cluster": "firm", "cov_type": "CR3"}
    fit = jaxreg.fit(f"count {ABC}", table(), **options)
    for of in ("mean", "outcome"):
        command("predict", MODEL, "data.csv", "--interval", of, "--level", 0.8, "--out", of)
        found = pd.read_csv(of)[["prediction", "lower", "upper"]]
        assert_allclose(found, fit.predict_interval(of=of, level=0.8))
    for words in (["--level", 0.8], ["--interval", "outcome", "--kind", "rate"]):
        assert "goes with" in command("predict", MODEL, "data.csv", *words).err
