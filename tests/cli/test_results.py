import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, python, table

VARIANTS = "variants:\n  free: {}\n  signed: {constraints: [c >= 0]}\n"


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def held_out(variant):
    return pd.read_csv(f"results/c/{variant}/held_out.csv", index_col="row")


def test_a_random_holdout_is_stratified_and_shared(run):
    assert (
        run(f"loss: logistic\nholdout: {{share: 0.2}}\n{VARIANTS}", formula="event" + ABC).code == 0
    )
    assert list(held_out("free").index) == list(held_out("signed").index)
    assert len(held_out("free")) == 50
    assert held_out("free").event.sum() == pytest.approx(table().event.sum() / 5, abs=1)
    comparison = pd.read_csv("results/c/comparison.csv", index_col=["model", "metric"])
    assert {"log_loss", "auc", "ks", "brier"} <= set(comparison.loc["signed"].dropna().index)


def test_a_random_holdout_keeps_clusters_whole(run):
    run("cluster: firm\nholdout: {share: 0.2}")
    assert list(held_out("").cluster.value_counts()) == [10] * 5


def test_a_panel_is_scored_on_the_rows_whose_absorbed_levels_were_fitted(run):
    frame = table()
    frame.loc[:19, "firm"] = 100 + frame.index[:20] // 2
    frame.to_csv("data.csv", index=False)
    assert run("cluster: firm\ncross_validation: 2", formula="real ~ a | firm").code == 0
    assert held_out("").eta[20:].notna().mean() > 0.9
    assert held_out("").eta[:20].isna().all()


@pytest.mark.parametrize("holdout", ["{column: year, from: 8}", "{data: later.csv}"])
def test_a_cut_or_a_second_file_is_scored_by_the_fit_on_the_rest(run, holdout):
    early, later = table().query("year < 8"), table().query("year >= 8")
    later.to_csv("later.csv")
    if "data" in holdout:
        early.to_csv("data.csv")
    run(f"holdout: {holdout}")
    assert_allclose(held_out("")["mean"], jaxreg.fit("real" + ABC, early).predict(later))


def test_cross_validation_scores_every_row_out_of_sample(run):
    run("cross_validation: 5")
    scores = held_out("")
    assert_allclose(scores.y, table().real)
    assert np.mean((scores.y - scores["mean"]) ** 2) > jaxreg.fit("real" + ABC, table()).objective


def test_a_rerun_skips_only_what_is_unchanged(run):
    run(VARIANTS)
    assert run(VARIANTS).out.count("unchanged") == 2
    assert run(VARIANTS.replace("c >= 0", "c >= 1")).out.count("unchanged") == 1
    before = json.loads(Path("results/c/free/run.json").read_text())
    table(1).to_csv("data.csv")
    assert "unchanged" not in run(VARIANTS).out
    after = json.loads(Path("results/c/free/run.json").read_text())
    assert before["data_sha256"] != after["data_sha256"]


def test_an_edited_loss_file_is_run_again(run):
    for power in (2, 4):
        Path("mine.py").write_text(f"def f(eta, y, k):\n    return k * (y - eta) ** {power}\n")
        assert "unchanged" not in run("loss: {function: 'mine.py:f', k: 2}").out
    assert "unchanged" in run("loss: {function: 'mine.py:f', k: 2}").out


def test_a_failing_variant_keeps_its_old_results_and_stops_no_other(run):
    run("variants: {one: {}, two: {}}")
    before = contents("results/c/one")
    done = run("variants: {one: {loss: poisson}, two: {weights: w}}")
    assert done.code == 1
    assert "one: Column 'real' must be at least 0" in done.err
    assert contents("results/c/one") == before
    assert "Weights" in Path("results/c/two/summary.txt").read_text()


def test_what_jaxreg_did_not_write_is_left_alone(run):
    run("")
    Path("results/c/notes.txt").write_text("mine")
    assert run("weights: w").code == 0
    Path("results/c/coefficients.csv").write_text("edited")
    assert "not overwritten" in run("").err
    assert Path("results/c/coefficients.csv").read_text() == "edited"
    assert Path("results/c/notes.txt").read_text() == "mine"


def test_a_killed_run_completes_with_identical_results(command):
    keys = "holdout: {share: 0.2}\nsweep: {bootstrap.seed: [0, 1], loss: [squared, expectile]}"
    Path("c.yaml").write_text(f"data: data.csv\nformula: real ~ a + b\nreport: false\n{keys}")
    words = "-m", "jaxreg", "run", "c.yaml"
    python(*words, "--out", "whole")
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"== ")
        process.kill()
    assert not Path("results/c/comparison.csv").exists()
    assert "unchanged" in python(*words)
    assert contents("results") == contents("whole")


def test_names_stay_text_in_the_report_and_in_csv(run):
    frame = table().replace({"band": {"mid": "z<script>$x^$"}}).rename(columns={"a": "=1+1"})
    frame.to_csv("data.csv")
    assert run("", formula='"real ~ `=1+1` + band"', report="true").code == 0
    assert "\n'=1+1," in Path("results/c/coefficients.csv").read_text()
    report = Path("results/c/report.html").read_text()
    assert "&lt;script&gt;" in report
    assert "<script" not in report
    assert "http" not in report.replace("http-equiv", "")


def test_predict_gives_one_row_for_each_row_in_order(run, command):
    formula = "count ~ scale(a) + band + C(times)"
    run("loss: poisson\nexposure: w", formula=formula)
    new = table(1).drop(columns="count").iloc[:, ::-1]
    new.loc[3, "a"] = np.nan
    new.to_csv("new.csv", sep=";", decimal=",", index=False)
    found = pd.read_csv(io.StringIO(command("predict", "results/c/model.json", "new.csv").out))
    expected = jaxreg.fit(formula, table(), loss="poisson", exposure="w").predict(new)
    assert_allclose(found.prediction, expected)
