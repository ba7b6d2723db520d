import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import jaxreg
from tests.support import ABC, assert_within, table

FRAME = table()
X = FRAME[["a", "b", "c"]]


@pytest.mark.parametrize(
    ("penalty", "peer"),
    [("lasso", lambda a, n: Lasso(a / 2, tol=1e-12)), ("ridge", lambda a, n: Ridge(a * n))],
)
def test_a_path_and_its_held_out_loss_match_scikit_learn(penalty, peer):
    path = jaxreg.path("real" + ABC, FRAME, penalty=penalty, alphas=8)
    errors = jaxreg.fit("real" + ABC, FRAME).se[1:]
    for alpha, coef in path.coef.iterrows():
        expected = peer(alpha, 250).fit(X, FRAME.real).coef_
        assert_within(coef[1:], expected, errors, 0.01)
        assert list(coef[1:] == 0) == list(expected == 0)
        held = cross_val_predict(peer(alpha, 200), X, FRAME.real, cv=PredefinedSplit(path.folds))
        assert path.cv_loss[alpha] == pytest.approx(np.mean((held - FRAME.real) ** 2), 1e-4)
    assert path.alpha_1se >= path.best_alpha == path.cv_loss.idxmin()
    assert_within(path.best.coef[1:], path.coef.loc[path.best_alpha][1:], errors, 0.01)
    assert "least held-out loss" in path.summary()


def test_folds_keep_clusters_whole_and_standardising_removes_units():
    options = {"loss": "logistic", "alphas": 5, "cluster": "firm", "standardize": True}
    path = jaxreg.path("event" + ABC, FRAME, **options)
    assert (FRAME.assign(fold=path.folds).groupby("firm").fold.nunique() == 1).all()
    assert (path.coef.iloc[0, 1:] == 0).all()
    scaled = jaxreg.path("event" + ABC, FRAME.eval("c = c * 1e6"), **options)
    assert_allclose(scaled.cv_loss, path.cv_loss, 1e-5)


def test_a_held_out_row_outside_the_range_of_the_loss_is_reported():
    frame = table().eval("amount = amount * exp(b / 3)")
    frame.loc[0, "b"] = 40
    with pytest.warns(jaxreg.JaxregWarning, match="held-out loss is infinite"):
        path = jaxreg.path("amount ~ b", frame, loss=jaxreg.losses.gamma("inverse"), alphas=4)
    assert np.isinf(path.cv_loss.iloc[-1])
    assert "predicted outside its range" in path.summary()
