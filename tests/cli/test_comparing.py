import re
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import table

VARIANTS = [
    "plain: {}",
    "weighted: {formula: event ~ b, weights: w}",
    "clustered: {formula: event ~ c, bootstrap: {n_replicates: 50, cluster: firm}}",
    "other: {formula: real ~ a, loss: squared}",
]


def comparison():
    return pd.read_csv("results/c/comparison.csv", index_col=["model", "metric"])


@pytest.mark.parametrize("split", ["holdout: {share: 0.4}", "cross_validation: 2"])
def test_no_order_of_the_variants_changes_a_value(run, split):
    values = []
    for variants in (VARIANTS, VARIANTS[::-1]):
        keys = f"loss: logistic\n{split}\nvariants: {{{', '.join(variants)}}}"
        assert run(keys, formula="event ~ a").code == 0
        values.append(comparison().value.sort_index())
    assert_allclose(*values)


def test_a_run_gives_the_table_of_compare(run):
    keys = f"holdout: {{column: year, from: 6}}\nvariants: {{{', '.join(VARIANTS[:3])}}}"
    run(f"loss: logistic\n{keys}", formula="event ~ a")
    train, test = table().query("year < 6"), table().query("year >= 6")
    fits = [
        jaxreg.fit(f"event ~ {x}", train, loss="logistic", weights=weights)
        for x, weights in zip("abc", (None, "w", None))
    ]
    assert_allclose(comparison().loc[:, :"upper"], jaxreg.compare(fits, test, cluster="firm"), 1e-6)


def test_variants_with_different_weights_need_the_key_compare(run):
    keys = "holdout: {share: 0.4}\nvariants: {x: {weights: w}, y: {weights: times}}"
    done = run(keys)
    assert done.code == 1
    assert re.search("differ in their weights.*the key compare", done.err)
    assert "no column 'v'" in run(keys + "\ncompare: {weights: v}").err
    assert run(keys + "\ncompare: {weights: false, cluster: firm}").code == 0
    scores = pd.read_csv("results/c/x/held_out.csv")
    assert comparison().value["x", "rmse"] ** 2 == pytest.approx(
        ((scores.y - scores["mean"]) ** 2).mean()
    )
    assert scores.cluster.nunique() == 10


def test_the_report_plots_the_rows_weights_and_event_of_its_table(run):
    frame = table().assign(b=lambda t: t.b.mask(t.year == 9))
    frame.assign(y=frame.event.map({1: "bad", 0: "good"})).to_csv("data.csv", index=False)
    keys = "loss: logistic\nevent: bad\nholdout: {column: year, from: 7}\n"
    keys += "variants: {x: {}, y: {formula: y ~ b, weights: w}}"
    assert run(keys, formula="y ~ a", report="true").code == 0
    report = Path("results/c/report.html").read_text()
    expected = [f"{auc:.3f}" for auc in comparison().value.xs("auc", level="metric")]
    assert re.findall(r"ROC \(AUC ([\d.]+)\), held-out rows", report) == expected
    assert report.count("Calibration, held-out rows") == 2


def test_a_holdout_of_a_severity_leaves_out_the_rows_with_no_claim(run):
    keys = "loss: gamma\nweights: count\nholdout: {share: 0.3}\nvalidate: true"
    found = run(keys, formula="I(amount / count) ~ a", report="true")
    assert found.code == 0, found.err
    assert "no prediction" not in found.out + found.err
