import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import jaxreg
from tests.support import ABC, fit_several, outcomes, quietly, table

TRAIN, TEST = table(), table(1)


def test_classification_metrics_match_scikit_learn():
    formulas = {"full": "event" + ABC, "coarse": "event ~ band"}
    fits = {name: jaxreg.fit(f, TRAIN, loss="logistic") for name, f in formulas.items()}
    found = jaxreg.compare(fits, TEST)
    for name, fit in fits.items():
        y, p = TEST.event, fit.predict(TEST)
        expected = {
            "log_loss": metrics.log_loss(y, p),
            "auc": metrics.roc_auc_score(y, p),
            "ks": stats.ks_2samp(p[y == 1], p[y == 0]).statistic,
            "brier": metrics.brier_score_loss(y, p),
        }
        assert found.value[name][list(expected)].to_dict() == pytest.approx(expected)

    gaps = np.subtract(
        *((fits[name].predict(TEST) - TEST.event) ** 2 for name in ("coarse", "full"))
    )
    expected = stats.norm.interval(0.95, gaps.mean(), gaps.sem())
    limits = found.loc[("coarse", "brier"), "lower":]
    np.testing.assert_allclose(limits, expected, atol=0.3 * gaps.sem())


def test_regression_metrics_match_scikit_learn():
    fit = jaxreg.fit("count" + ABC, TRAIN, loss="poisson", weights="w")
    given = {"y_true": TEST["count"], "y_pred": fit.predict(TEST), "sample_weight": TEST.w}
    found = jaxreg.compare([fit], TEST).value["model 0"]
    assert found[["gini", "lift"]].equals(fit.validate(TEST).metrics.value[["gini", "lift"]])
    assert found.drop(["gini", "lift", "nll"]).to_dict() == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(**given),
            "r_squared": metrics.r2_score(**given),
            "deviance": metrics.mean_poisson_deviance(**given),
        }
    )


def rmse(fit, test, weights=None):
    return metrics.root_mean_squared_error(test.real, fit.predict(test), sample_weight=weights)


def test_no_order_of_the_models_changes_a_value_or_an_interval():
    fits = {
        "plain": jaxreg.fit("real ~ a", TRAIN),
        "weighted": jaxreg.fit("real ~ b", TRAIN, weights="w"),
        "clustered": jaxreg.fit("real ~ c", TRAIN, frequency="times", cluster="firm"),
    }
    tables = {
        order: jaxreg.compare({name: fits[name] for name in order}, TEST, n_replicates=64)
        for order in itertools.permutations(fits)
    }
    for order, found in tables.items():
        expected = [rmse(fits[name], TEST, TEST.w * TEST.times) for name in order]
        assert_allclose(found.value.xs("rmse", level="metric"), expected)
        first, second, third = order
        mirrored = tables[second, first, third].loc[first, ["upper", "lower"]]
        assert_allclose(found.loc[second, ["lower", "upper"]], -mirrored)


def test_weights_are_refused_only_if_they_disagree_and_can_be_chosen():
    train, test = (frame.assign(double=2 * frame.w) for frame in (TRAIN, TEST))
    options = [
        {"weights": "w"},
        {"weights": "double"},
        {"weights": "times"},
        {"frequency": "times"},
    ]
    w, double, times, repeated = (jaxreg.fit("real ~ a", train, **each) for each in options)

    def first(*fits, **chosen):
        return jaxreg.compare(fits, test, n_replicates=16, **chosen).value.iloc[0]

    assert first(w, double) == pytest.approx(rmse(w, test, test.w))
    assert first(times, repeated) == pytest.approx(rmse(times, test, test.times))
    with pytest.raises(jaxreg.OptionError, match=r"differ in their weights.*weights="):
        first(w, times)
    assert first(w, times, weights=False) == pytest.approx(rmse(w, test))
    assert first(w, times, weights=test.a**2) == pytest.approx(rmse(w, test, test.a**2))
    with pytest.raises(jaxreg.DataError, match="cannot be negative"):
        first(w, weights="b")
    with pytest.warns(jaxreg.JaxregWarning, match="weights as an array"):
        first(jaxreg.fit("real ~ a", train, weights=train.w.to_numpy()))


def test_nested_clusters_give_way_to_the_outer_and_crossed_ones_both_count():
    train, test = (frame.assign(sector=frame.firm // 3) for frame in (TRAIN, TEST))

    def compared(*clusters, **chosen):
        fits = [jaxreg.fit(f"real ~ {x}", train, cluster=by) for x, by in zip("abc", clusters)]
        return jaxreg.compare(fits, test, n_replicates=64, **chosen).dropna()

    assert_allclose(compared("firm", "sector"), compared(None, None, cluster="sector"))
    assert_allclose(compared("firm", "year"), compared(None, ["year", "firm"]))
    with pytest.raises(jaxreg.OptionError, match="3 kinds of cluster"):
        compared("firm", "year", "band")


@quietly
def test_a_model_that_is_not_comparable_changes_nothing_for_the_others():
    train, test = (t.assign(amount=t.amount.where(t["count"] > 1)) for t in (TRAIN, TEST))
    test["shift"] = test["shift"].where(test.year > 0)
    counts = {x: jaxreg.fit(f"count ~ {x}", train, loss="poisson") for x in "ab"}
    others = {
        "severity": jaxreg.fit("amount ~ a", train, loss="gamma", weights="w"),
        "no shared metric": jaxreg.fit("count ~ shift", train, loss=lambda eta, y: (y - eta) ** 4),
    }
    alone, found = jaxreg.compare(counts, test), jaxreg.compare(others | counts, test)
    assert list(found.index.unique("model")) == [*others, *counts]
    pd.testing.assert_frame_equal(found.loc[["a", "b"]], alone)
    assert found.loc["severity"].difference.isna().all()


@pytest.mark.parametrize("cluster", [None, "year"])
def test_grouped_outcomes_are_scored_as_their_rows_are(cluster):
    def grouped(frame):
        cells = frame.groupby(["band", "times", "year"]).event
        return cells.agg(event="mean", n="size").reset_index()

    def compared(train, test, **options):
        formulas = "event ~ band", "event ~ times"
        fits = [jaxreg.fit(f, train, loss="logistic", **options) for f in formulas]
        return jaxreg.compare(fits, test, cluster=cluster, n_replicates=4000)

    test = table(1, 2000).assign(year=lambda t: t.year // 8)
    rows, shares = compared(TRAIN, test), compared(grouped(TRAIN), grouped(test), weights="n")
    assert_allclose(shares.value, rows.value, 1e-7)
    rows, shares = (found.loc["model 1", "lower":] for found in (rows, shares))
    assert (shares - rows).div(rows.upper - rows.lower, axis=0).abs().max(axis=None) < 0.05


def test_with_few_clusters_the_interval_holds_the_jackknife_t_interval():
    fits = [jaxreg.fit(formula, TRAIN) for formula in ("real ~ a", "real ~ b")]
    found = jaxreg.compare(fits, TEST, cluster=TEST.firm % 5).loc["model 1", "rmse"]
    rests = [TEST[TEST.firm % 5 != k] for k in range(5)]
    se = np.sqrt(4 * np.var([rmse(fits[1], rest) - rmse(fits[0], rest) for rest in rests]))
    assert_allclose(found[["lower", "upper"]], stats.t.interval(0.95, 4, found.difference, se))


def test_with_few_events_the_auc_interval_holds_delongs():
    fits = [jaxreg.fit(f"event ~ {x}", TRAIN, loss="logistic") for x in "ab"]
    test = pd.concat([TEST[TEST.event == 0], TEST[TEST.event == 1][:6]])
    scores = [[fit.predict(test[test.event == k]).to_numpy() for k in (1, 0)] for fit in fits]
    gaps = np.subtract(*(1.0 * (events[:, None] > others) for events, others in scores[::-1]))
    se = np.hypot(stats.sem(gaps.mean(axis=0)), stats.sem(gaps.mean(axis=1)))
    found = jaxreg.compare(fits, test).loc["model 1", "auc"]
    assert found.difference == pytest.approx(gaps.mean())
    lower, upper = stats.norm.interval(0.95, gaps.mean(), se)
    assert found.lower < lower < upper < found.upper
    assert found.upper - found.lower < 1.6 * (upper - lower)


def test_one_cluster_or_one_event_says_nothing_of_a_difference():
    fits = [jaxreg.fit(f"event ~ {x}", TRAIN, loss="logistic") for x in "ab"]
    found = jaxreg.compare(fits, TEST, cluster=np.zeros(len(TEST))).loc["model 1", "upper"]
    assert found[["log_loss", "auc", "ks"]].tolist() == [np.inf, 1, 1]
    test = pd.concat([TEST[TEST.event == 0], TEST[TEST.event == 1][:1]])
    assert jaxreg.compare(fits, test).loc[("model 1", "auc"), "lower":].tolist() == [-1, 1]


def test_classes_get_the_metrics_of_scikit_learn_however_they_are_numbered():
    train, test = outcomes(), outcomes(1)
    fits = {
        "unordered": fit_several("multinomial", train),
        "ordered": jaxreg.fit("kind ~ a + b", train, loss="ordinal", classes=["van", "bus", "car"]),
    }
    found = jaxreg.compare(fits, test, n_replicates=64)
    for name, fit in fits.items():
        chances = fit.predict(test).sort_index(axis=1)
        assert found.value[name].to_dict() == pytest.approx(
            {
                "log_loss": metrics.log_loss(test.kind, chances),
                "brier": ((pd.get_dummies(test.kind) - chances) ** 2).sum(axis=1).mean(),
                "accuracy": metrics.accuracy_score(test.kind, chances.idxmax(axis=1)),
            }
        )
    assert found.loc["ordered"].notna().all(axis=None)


def test_likelihoods_of_counts_are_compared_with_each_other_and_not_with_a_density():
    train, test = outcomes(), outcomes(1)
    losses = "poisson", "negative_binomial", "zero_inflated_poisson", "normal"
    fits = {loss: jaxreg.fit("visits ~ a + b", train, loss=loss) for loss in losses}
    found = jaxreg.compare(fits, test, n_replicates=64).xs("nll", level="metric")
    y, (nb, inflated, normal) = (
        test.visits,
        (fits[x].predict(test, "parameters").T.to_numpy() for x in losses[1:]),
    )
    chances = [
        stats.poisson.pmf(y, fits["poisson"].predict(test)),
        stats.nbinom.pmf(y, nb[1], nb[1] / (nb[0] + nb[1])),
        inflated[1] * (y == 0) + (1 - inflated[1]) * stats.poisson.pmf(y, inflated[0]),
        stats.norm.pdf(y, *normal),
    ]
    assert_allclose(found.value, -np.log(chances).mean(axis=1))
    assert found.upper.zero_inflated_poisson < 0
    assert found.difference.notna().tolist() == [False, True, True, False]
