import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxreg
from jaxreg.sklearn import Classifier, Regressor
from tests.support import ABC, design, outcomes, quietly, table


@quietly
@parametrize_with_checks([Regressor(), Classifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_search_over_a_pipeline_runs_in_parallel_and_pickles():
    frame = table()
    X, y = frame[["a", "b", "c"]], frame.event.map({0: "good", 1: "late"})
    scaler = StandardScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, Classifier(constraints=["c >= 0"]))
    grid = {"classifier__penalty": [jaxreg.ridge(100), None]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", n_jobs=2, cv=3).fit(X, y)
    expected = jaxreg.fit("event" + ABC, frame, loss="logistic", constraints="c >= 0").predict()
    np.testing.assert_allclose(pickle.loads(pickle.dumps(search)).predict_proba(X)[:, 1], expected)


@pytest.mark.parametrize(
    ("loss", "y", "slope"),
    [
        ("squared", "real", lambda mean, y: mean - y),
        ("poisson", "count", lambda mean, y: mean - y),
        ("gamma", "amount", lambda mean, y: 1 - y / mean),
        (jaxreg.losses.huber(1, scale=1), "real", lambda mean, y: (mean - y).clip(-1, 1)),
        (lambda eta, y: jnp.cosh(eta - y), "real", lambda mean, y: np.sinh(mean - y)),
    ],
    ids=["squared", "poisson", "gamma", "huber", "own"],
)
def test_a_regressor_takes_any_loss(loss, y, slope):
    frame = table()
    X = frame[["a", "b", "c"]]
    predicted = Regressor(loss).fit(X, frame[y]).predict(X)
    gradient = slope(predicted, frame[y]) @ design(frame) / len(frame)
    np.testing.assert_allclose(gradient, 0, atol=1e-6)


def test_a_regressor_predicts_a_quantile():
    frame = table()
    model = Regressor(jaxreg.losses.quantile(0.9)).fit(frame[["a", "b", "c"]], frame.real)
    assert np.mean(frame.real <= model.predict(frame[["a", "b", "c"]])) == pytest.approx(
        0.9, abs=0.02
    )


@quietly
def test_the_sparse_output_of_an_encoder_gives_the_fit_of_its_formula():
    frame = table(n=6000).eval("zone = index % 90").assign(one=1)
    X = OneHotEncoder().fit_transform(frame[["zone", "year", "one"]])
    expected = jaxreg.fit("count ~ C(zone) + C(year)", frame, loss="poisson").predict()
    np.testing.assert_allclose(
        Regressor("poisson").fit(X, frame["count"]).predict(X), expected, 1e-6
    )


def test_a_classifier_of_three_classes_is_scikit_learns():
    frame = outcomes()
    X, y = frame[["a", "b"]], frame.kind
    ours = Classifier().fit(X, y)
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    # scikit-learn 1.10 has replaced C with its reciprocal.
    theirs.set_params(**{"alpha": 0} if "alpha" in theirs.get_params() else {"C": np.inf}).fit(X, y)
    assert np.allclose(ours.predict_proba(X), theirs.predict_proba(X))
    assert np.allclose(ours.coef_, theirs.coef_ - theirs.coef_[0])
    assert (ours.predict(X) == theirs.predict(X)).all()
    graded = Classifier("ordinal").fit(X, frame.grade)
    assert (graded.predict(X) == graded.predict_proba(X).argmax(axis=1)).all()


def test_an_ordinal_classifier_follows_the_order_of_its_labels():
    frame = outcomes()
    X, grades = frame[["a", "b"]], frame.grade.clip(upper=2)
    labels = pd.Categorical.from_codes(grades, ["low", "mid", "high"], ordered=True)
    by_number, by_label = (Classifier("ordinal").fit(X, y) for y in (grades, pd.Series(labels)))
    assert list(by_label.classes_) == ["high", "low", "mid"]
    assert np.allclose(by_label.coef_, by_number.coef_)
    assert np.allclose(by_label.predict_proba(X), by_number.predict_proba(X)[:, [2, 0, 1]])
    assert (by_label.predict(X) == labels.categories[by_number.predict(X)]).all()
    with pytest.raises(jaxreg.DataError, match="have no order"):
        Classifier("ordinal").fit(X, labels.astype(str))
