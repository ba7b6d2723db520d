import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from jaxreg.model.ranking import Ranking


@pytest.mark.parametrize("n_rows", [30, 1500, 20_000])
@pytest.mark.parametrize("digits", [2, 12])
def test_curves_of_any_length_match_scikit_learn(n_rows, digits):
    random = np.random.default_rng(n_rows)
    score = random.standard_normal(n_rows).round(digits)
    y = 1.0 * (score + random.logistic(size=n_rows) > 0)
    weights = random.exponential(size=(n_rows, 3))
    ranking = Ranking(y, score)
    curves = ranking.curves(weights)
    for j, own in enumerate(weights.T):
        alarms, hits, _ = roc_curve(y, score, sample_weight=own)
        assert curves.area[j] == pytest.approx(roc_auc_score(y, score, sample_weight=own))
        assert curves.widest_gap()[j] == pytest.approx(np.abs(hits - alarms).max())
        for share in (1e-6, 0.1, 0.77):
            assert curves.height_at(share)[j] == pytest.approx(np.interp(share, alarms, hits))
        assert np.trapezoid(*ranking.curve(own)) == pytest.approx(curves.area[j])
