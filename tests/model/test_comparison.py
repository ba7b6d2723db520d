import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import jaxreg
from tests.support import ABC, table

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
    assert jaxreg.compare([fit], TEST).value["model 0"].to_dict() == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(**given),
            "r_squared": metrics.r2_score(**given),
            "deviance": metrics.mean_poisson_deviance(**given),
        }
    )
