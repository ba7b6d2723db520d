"""Whether factors are held as codes or as dummy columns changes no result."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.model.fit import model_of
from jaxreg.strategy import assembly, representation
from tests.support import assert_within, quietly

pytestmark = quietly

TERMS = [
    *("x", "z", "I(x - 2 * z)", "bs(z, df=4)", "a", "b", "C(a, contr.sum)", "C(b, contr.poly)"),
    *("a:b", "a * b", "a:x", "b * z", "region", "zone_mean", "copy_of_a", "b:bs(z, df=3)"),
]
LOSSES = {"squared": "real", "logistic": "event", "poisson": "count", "gamma": "amount"}


def portfolio(seed=0, n=1200):
    random = np.random.default_rng(seed)
    zone = random.choice(12, n, p=(shares := np.geomspace(1, 0.3, 12)) / shares.sum())
    frame = pd.DataFrame({"x": 50 + random.standard_normal(n), "z": random.uniform(1, 9, n)})
    frame["a"], frame["b"] = (
        random.choice([*"pqr"], n, p=[0.2, 0.5, 0.3]),
        random.choice([*"uvw"], n),
    )
    frame["zone"], frame["region"] = [f"z{k:02}" for k in zone], [f"r{k // 4}" for k in zone]
    frame["zone_mean"], frame["copy_of_a"] = np.sqrt(zone), frame.a.str.upper()
    eta = 0.3 * (frame.x - 50) + 0.3 * np.sin(zone) + 0.2 * (frame.a == "q")
    return frame.assign(
        real=eta + random.standard_normal(n),
        event=(random.random(n) < 1 / (1 + np.exp(-eta))) * 1,
        count=random.poisson(np.exp(eta)),
        amount=random.gamma(4, np.exp(eta) / 4),
        w=random.uniform(0.5, 2, n),
        times=random.integers(1, 4, n),
        firm=random.integers(40, size=n),
        year=random.integers(15, size=n),
    )


@contextlib.contextmanager
def held_as(structure):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(representation, "_suits_structure", lambda matrix: structure)
        patch.setattr(assembly, "MIN_LEVELS", 5)
        yield


def both(*arguments, make=jaxreg.fit, **options):
    """The result with codes, and that with dummies."""
    found = []
    for structure in (True, False):
        with held_as(structure):
            found.append(make(*arguments, **options))
    return found


def design_of(fit):
    return model_of(fit).inference.solved.problem.design


def assert_same_fit(coded, plain, frame, errors=1e-5):
    assert not design_of(coded).is_dense
    assert design_of(plain).is_dense
    assert_array_equal(coded.coef.isna(), plain.coef.isna())
    known, scale = plain.coef.notna(), plain.se.fillna(0.1).clip(lower=1e-3)
    assert_within(coded.coef[known], plain.coef[known], scale[known], errors)
    assert_allclose(coded.cov, plain.cov, 10 * errors, errors * np.nanmax([*scale**2]) / 1e3)
    assert_allclose(coded.conf_int(), plain.conf_int(), 10 * errors, errors)
    assert_allclose(coded.predict(frame), plain.predict(frame), errors, errors)
    for name in ("df_resid", "objective", "aic", "null_deviance", "dispersion"):
        assert_allclose(getattr(coded, name), getattr(plain, name), errors, err_msg=name)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_model_is_the_same_either_way(seed):
    random, frame = np.random.default_rng(seed), portfolio(seed % 3)
    terms = [*random.choice(TERMS, random.integers(0, 4), replace=False), "zone"]
    random.shuffle(terms)
    loss = random.choice([*LOSSES])
    formula = f"{LOSSES[loss]} ~ {' + '.join(terms)}{' - 1' * (random.random() < 0.2)}"
    options = {"weights": "w"} if random.random() < 0.3 else {}
    options |= {"frequency": "times"} if random.random() < 0.3 else {}
    kinds = [{}, {"cov_type": "HC1"}, {"cov_type": "HC3"}, {"cluster": "firm"}, {"cluster": "zone"}]
    options |= kinds[random.integers(len(kinds))]
    if random.random() < 0.3:
        options["penalty"] = jaxreg.ridge(0.01, standardize=random.random() < 0.5)
    assert_same_fit(*both(formula, frame, loss=loss, **options), frame)


MONOTONE = jaxreg.monotone("zone", levels=["z00", "z01", "z02", "z03"])
KINDS = {
    "squared": ("real", {}),
    "poisson": ("count", {"loss": "poisson", "exposure": "w", "cluster": ["firm", "year"]}),
    "ridge": ("event", {"loss": "logistic", "penalty": jaxreg.ridge(0.01)}),
    "lasso": ("real", {"penalty": jaxreg.elastic_net(0.02)}),
    "firth": ("event", {"loss": "logistic", "penalty": jaxreg.firth()}),
    "bounds": ("count", {"loss": "poisson", "constraints": ["x <= 0.25", "a[T.q] == a[T.r]"]}),
    "monotone": ("real", {"constraints": [MONOTONE, "Intercept >= -10"], "cluster": "firm"}),
    "huber": ("real", {"loss": "huber"}),
    "quantile": ("real", {"loss": jaxreg.losses.quantile(0.713), "weights": "w"}),
    "sgd": ("count", {"loss": "poisson", "solver": "sgd"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_fit_and_its_replicates_are_the_same_either_way(kind, tmp_path):
    (y, options), frame = KINDS[kind], portfolio()
    coded, plain = both(f"{y} ~ x + a + zone + b:z", frame, **options)
    assert_same_fit(coded, plain, frame, 2e-3 if kind == "sgd" else 1e-5)
    if "constraints" in options:
        assert coded.active == plain.active
        assert_allclose(coded.constraint_tests().p_value, plain.constraint_tests().p_value, 1e-4)
    coded.save(tmp_path / "model.json")
    loaded = jaxreg.load(tmp_path / "model.json")
    assert loaded.summary() == coded.summary()
    assert_array_equal(loaded.cov, coded.cov)
    found, expected = (fit.bootstrap(32) for fit in (coded, plain))
    assert_array_equal(found.status, expected.status)
    assert_within(found.replicates, expected.replicates, expected.se.clip(lower=1e-3), 0.01)


@pytest.mark.parametrize(
    "scheme", ["stratified", "bayesian", "moving_block", "residual", "wild_cluster", "cluster"]
)
def test_each_scheme_and_its_intervals_are_the_same_either_way(scheme):
    frame = portfolio()
    options = {"strata": "b"} if scheme == "stratified" else {}
    options |= {"cluster": "firm"} if "cluster" in scheme else {}
    fits = both("real ~ x + a + zone", frame, constraints=["x <= 0.3"] * ("block" in scheme))
    coded, plain = (fit.bootstrap(64, scheme=scheme, **options) for fit in fits)
    tolerance = {"atol": 0.02 * plain.se.max()}
    assert_within(coded.replicates, plain.replicates, plain.se, 0.01)
    for method in ("auto", "bca") + ("studentized",) * (scheme in ("cluster", "residual")):
        assert_allclose(coded.conf_int(0.8, method), plain.conf_int(0.8, method), **tolerance)
    assert_allclose(coded.predict(frame[:5]), plain.predict(frame[:5]), **tolerance)
    gaps = (boot.interval(lambda c: c["zone[T.z03]"] - c["x"]) for boot in (coded, plain))
    assert_allclose(*gaps, **tolerance)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_a_path_is_the_same_either_way(penalty):
    options = {"loss": "poisson", "penalty": penalty, "alphas": 6, "folds": 3}
    coded, plain = both("count ~ x + a + zone", portfolio(), make=jaxreg.path, **options)
    assert_allclose(coded.alphas, plain.alphas, 1e-6)
    assert_allclose(coded.cv_loss, plain.cv_loss, 1e-5)
    assert_allclose(coded.coef, plain.coef, atol=2e-3)


@pytest.mark.parametrize("kind", ["squared", "ridge", "lasso", "quantile", "sgd"])
def test_a_sparse_matrix_gives_the_dense_answer(kind):
    frame, random = portfolio(n=640), np.random.default_rng(0)
    X = scipy.sparse.random_array((640, 12), density=0.15, format="csc", rng=random)
    X = scipy.sparse.hstack([X, X[:, [0]] + X[:, [1]]]) if kind == "squared" else X
    y, options = KINDS[kind]
    options = options | {"weights": frame.w.to_numpy()}
    coded, plain = both(X, frame[y].to_numpy(), **options)
    assert_same_fit(coded, plain, X, 2e-3 if kind == "sgd" else 1e-5)
    found, expected = (fit.bootstrap(32).replicates.dropna(axis=1) for fit in (coded, plain))
    assert_within(found, expected, expected.std().clip(lower=1e-3), 0.01)


def test_only_a_model_that_gains_from_codes_has_them():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.arange(30_000) % 300, "y": random.random(30_000)})
    assert design_of(jaxreg.fit("y ~ C(g)", frame)).n_levels == 300
    assert design_of(jaxreg.fit("y ~ C(g % 4)", frame)).is_dense
    assert design_of(jaxreg.fit("y ~ C(g % 40)", frame[:400])).is_dense


def test_a_factor_of_many_levels_has_its_means_and_errors():
    random, n_levels = np.random.default_rng(0), 60_000
    frame = pd.DataFrame({"g": np.arange(3 * n_levels) % n_levels})
    frame["y"] = random.standard_normal(len(frame))
    fit, means = (
        jaxreg.fit("y ~ C(g)", frame, cov_type="classical"),
        frame.groupby("g").y.mean().to_numpy(),
    )
    variance = frame.groupby("g").y.var().mean()
    assert_allclose(fit.coef, np.r_[means[0], means[1:] - means[0]], atol=1e-10)
    assert_allclose(fit.se, np.sqrt(variance / 3 * np.r_[1, np.full(n_levels - 1, 2)]))
    # By default, each group has the greater of its own variance and the pooled one.
    usual, own = jaxreg.fit("y ~ C(g)", frame), frame.groupby("g").y.var().clip(lower=variance)
    assert_allclose(usual.se**2, np.r_[own[0], own[1:] + own[0]] / 3, 1e-3)
    assert usual.df.between(2 - 1e-6, 4).all()
    assert len(fit.summary().splitlines()) < 40
    assert "59,991 more of C(g)" in fit.summary()
    with pytest.raises(jaxreg.OptionError, match="limit of 20,000"):
        _ = fit.cov


@pytest.mark.parametrize("constraints", [None, ["x0 >= 0.05", "Intercept + x1 <= -0.3"]])
def test_a_ridge_on_far_more_columns_than_rows_equals_its_dual(constraints):
    random = np.random.default_rng(0)
    X, y = 3 + random.standard_normal((40, 8000)), random.standard_normal(40)
    fit = jaxreg.fit(X, y, penalty=jaxreg.ridge(0.1), constraints=constraints)
    assert design_of(fit).n_coef <= 43
    coef, G = fit.coef.to_numpy(), np.zeros((2, 8001))
    gradient = 2 * np.c_[np.ones(40), X].T @ (fit.predict() - y) / 40 + 0.2 * np.r_[0, coef[1:]]
    G[0, 1], G[1, [0, 2]] = -1, 1
    multipliers = np.linalg.lstsq(G.T, -gradient)[0] * bool(constraints)
    assert np.abs(gradient + multipliers @ G).max() < 1e-8
    assert (multipliers >= -1e-9).all()
    assert not constraints or (G @ coef <= np.array([-0.05, -0.3]) + 1e-9).all()


@pytest.mark.parametrize(
    ("penalty", "message"), [(None, "needs a ridge"), (jaxreg.lasso(0.1), "at most 2,000 terms")]
)
def test_other_fits_of_far_more_columns_than_rows_are_refused(penalty, message):
    with pytest.raises(jaxreg.DataError, match=message):
        jaxreg.fit(np.ones((10, 8000)), np.arange(10.0), penalty=penalty)


@pytest.mark.parametrize("penalty", [None, jaxreg.ridge(1e-3)])
@pytest.mark.parametrize("terms", ["zone + day - 1", "zone + a:day", "zone * day"])
def test_a_number_with_a_large_mean_is_not_taken_for_collinear(terms, penalty):
    frame = portfolio().eval("day = 20240600 + 3 * z")
    with held_as(True):
        found = jaxreg.fit("real ~ " + terms, frame, penalty=penalty)
    with held_as(False):
        expected = jaxreg.fit("real ~ " + terms, frame, penalty=penalty)
    assert found.coef.notna().all()
    assert_allclose(found.predict(), expected.predict(), atol=1e-6)


@pytest.mark.parametrize("penalty", [None, jaxreg.ridge(1e-3)])
@pytest.mark.parametrize(("mean", "spread"), [(1, 0), (20240615, 8), (1.7e9, 100)])
def test_a_sparse_matrix_may_have_full_columns_with_large_means(mean, spread, penalty):
    random = np.random.default_rng(0)
    X = scipy.sparse.random_array((3000, 120), density=0.03, rng=random).toarray()
    y = random.standard_normal(3000)
    X[:, 0] = mean + (spread * (y + random.standard_normal(3000))).round()
    X[:, 1] = X[:, 0] - mean
    found, expected = (jaxreg.fit(x, y, penalty=penalty) for x in (scipy.sparse.csr_array(X), X))
    assert not model_of(found).training("").solved.problem.design.is_dense
    assert_allclose(found.coef, expected.coef, 1e-6, 1e-9)


def test_a_firth_replicate_that_loses_a_level_says_so():
    frame = portfolio()
    frame.loc[:1, ["zone", "event"]] = [["zz", 0], ["zz", 1]]
    with held_as(True):
        boot = jaxreg.fit("event ~ x + zone", frame, loss="logistic", penalty=jaxreg.firth())
        boot = boot.bootstrap(32)
    absent = np.array([not boot.resample_weights(i)[:2].any() for i in range(32)])
    assert absent.any()
    assert_array_equal(boot.status == "not identified", absent)
    assert_array_equal(boot.replicates["zone[T.zz]"].isna(), absent)
