"""Models with several predictors: what carries over to them, their limits and their errors."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import statsmodels.api as sm
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxreg
from jaxreg.losses.special import SHIFT, log_gamma, log_rising
from tests.support import SEVERAL, assert_within, fit_several, outcomes, quietly

DATA = outcomes()
LARGE = outcomes(n=6000).assign(zone=np.arange(6000) % 80, part=np.arange(6000) // 80 % 30)


def test_the_gamma_functions_keep_their_digits():
    x = np.geomspace(1e-8, 1e12, 81)
    with jax.enable_x64(True):
        found, rising = jax.jit(lambda x: (log_gamma(x), log_rising(x, 3.0)))(x)
    assert_allclose(found, special.gammaln(x), rtol=1e-13, atol=1e-13)
    assert_allclose(rising, np.log(x * (x + 1) * (x + 2) / (x + SHIFT) ** 3), atol=1e-13)


@pytest.mark.parametrize("loss", SEVERAL)
def test_frequencies_and_weights_are_repeated_rows(loss):
    repeated = fit_several(loss, DATA.loc[DATA.index.repeat(DATA.times)], cov_type="classical")
    for role in ("frequency", "weights"):
        fit = fit_several(loss, DATA, cov_type="classical", **{role: "times"})
        assert_allclose(fit.table(), repeated.table(), rtol=1e-6, atol=1e-8)
        assert fit.loglik == pytest.approx(repeated.loglik)


@pytest.mark.parametrize("loss", ["multinomial", "ordinal", "normal"])
def test_factors_as_codes_give_the_fit_of_their_dummies(loss):
    further = {"log_sd": "~ a + C(part)"} if loss == "normal" else None
    fit = fit_several(loss, LARGE, "a + b + C(zone)", predictors=further)
    dummies = pd.get_dummies(LARGE.zone, prefix="z", drop_first=True, dtype=float)
    terms = "a + b + " + " + ".join(dummies)
    plain = fit_several(loss, LARGE.join(dummies), terms, predictors=further)
    assert_within(fit.coef, plain.coef, plain.se, 1e-6)
    assert_allclose(fit.se, plain.se, rtol=1e-6)
    assert_allclose(fit.predict(LARGE[:5], "linear"), fit.predict(kind="linear")[:5], atol=1e-9)


def test_absorbed_effects_and_sparse_columns_give_the_same_fit():
    fit = fit_several("negative_binomial", LARGE, "a + b + C(zone)", cov_type="classical")
    shared = ["a", "b", "log_shape~Intercept"]
    absorbed = fit_several("negative_binomial", LARGE, "a + b | zone", cov_type="classical")
    assert_allclose(absorbed.table(), fit.table().loc[shared], rtol=1e-6)
    assert_allclose(absorbed.predict(LARGE[:5]), fit.predict()[:5], rtol=1e-7)
    X = scipy.sparse.csr_array(fit.design().to_numpy()[:, 1:-1])
    sparse = jaxreg.fit(X, LARGE.claims, loss="negative_binomial", cov_type="classical")
    assert_allclose(sparse.table(), fit.table(), rtol=1e-6, atol=1e-8)
    assert_allclose(sparse.predict(X[:5]), fit.predict()[:5], rtol=1e-7)


def test_many_rows_give_statsmodels_multinomial():
    random = np.random.default_rng(0)
    X = random.normal(size=(70_000, 14)) * np.geomspace(0.1, 100, 14) + 5
    y = (X[:, :3] * [0, 5, -3] + random.gumbel(size=(len(X), 3)) - [0, 25, -15]).argmax(axis=1)
    fit, theirs = jaxreg.fit(X, y, loss="multinomial"), sm.MNLogit(y, sm.add_constant(X))
    scores = theirs.score(fit.coef.to_numpy())
    assert_within(fit.cov @ scores, 0, fit.se, 1e-6)


def test_an_ordinal_model_is_right_beside_a_large_mean_and_in_any_stated_order():
    fit, labels = fit_several("ordinal", DATA), np.array(["poor", "fair", "good", "best"])
    frame = DATA.assign(a=DATA.a + 2e7, grade=labels[DATA.grade])
    dated = fit_several("ordinal", frame, classes=["awful", *labels])
    assert list(dated.terms[2:]) == ["cut~poor|fair", "cut~fair|good", "cut~good|best"]
    assert_allclose(dated.table()[:2], fit.table()[:2], rtol=1e-5)
    assert_allclose(dated.predict(frame), fit.predict(DATA), atol=1e-7)
    assert list(dated.predict(frame, "class")) == list(labels[fit.predict(DATA, "class")])


@pytest.mark.parametrize("loss", ["multinomial", "ordinal"])
def test_two_classes_give_logistic_regression(loss):
    fit, logistic = (jaxreg.fit("event ~ a + b", DATA, loss=x) for x in (loss, "logistic"))
    assert_allclose(fit.predict(kind="probabilities"), logistic.predict(kind="probabilities"))
    assert_allclose(fit.odds_ratios()[-2:], logistic.odds_ratios()[-2:])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_plain_function_converges_in_any_units(unit):
    @jaxreg.loss(predictors=("log_sd",), likelihood=True)
    def normal(eta, y, log_sd):
        return -jax.scipy.stats.norm.logpdf(y, eta, jnp.exp(log_sd))

    frame = DATA.assign(spread=unit * (DATA.spread + 1e4 * DATA.b))
    fit = jaxreg.fit("spread ~ a + b", frame, loss=normal, predictors={"log_sd": "~ a"})
    usual = fit_several("normal", DATA)
    back = (fit.coef.to_numpy() - [0, 0, 1e4 * unit, np.log(unit), 0]) / [unit, unit, unit, 1, 1]
    assert_within(back, usual.coef, usual.se, 1e-5)


def normal_loss(coef):
    mean, log_sd = coef[0] + coef[1] * DATA.a + coef[2] * DATA.b, coef[3] + coef[4] * DATA.a
    return -stats.norm.logpdf(DATA.spread, mean, np.exp(log_sd)).mean()


def test_a_constraint_across_predictors_gives_scipys_minimum():
    fit = fit_several("normal", DATA, constraints="`log_sd~a` + 0.2 <= b")
    held = {"type": "ineq", "fun": lambda coef: coef[2] - coef[4] - 0.2}
    best = scipy.optimize.minimize(normal_loss, [10, 0, 1, 0, 0], constraints=held, tol=1e-14)
    assert fit.active and np.isfinite(fit.conf_int()).all(axis=None)
    assert_within(fit.coef, best.x, fit.se, 1e-3)


def test_monotone_takes_the_factor_of_a_further_predictor():
    order = jaxreg.monotone("log_sd~band", "decreasing", levels=["low", "mid", "top"])
    options = {"predictors": {"log_sd": "~ band"}}
    by_text = "0 >= `log_sd~band[T.mid]` >= `log_sd~band[T.top]`"
    fits = [fit_several("normal", DATA, "band", constraints=x, **options) for x in (order, by_text)]
    assert_allclose(fits[0].coef, fits[1].coef, atol=1e-9)


def test_a_penalty_spares_intercepts_and_cuts():
    fit = fit_several("normal", DATA, penalty=jaxreg.ridge(0.3))
    best = scipy.optimize.minimize(
        lambda coef: normal_loss(coef) + 0.3 * (coef[[1, 2, 4]] ** 2).sum(),
        fit.coef * 0.9,
        tol=1e-9,
    )
    assert_within(fit.coef, best.x, fit.se, 1e-3)
    null = fit_several("ordinal", DATA, penalty=jaxreg.lasso(5))
    below = np.cumsum(np.bincount(DATA.grade))[:-1] / len(DATA)
    assert_allclose(null.coef, np.r_[0, 0, special.logit(below)], atol=1e-8)


def test_a_path_has_the_fits_of_its_strengths():
    path = jaxreg.path("kind ~ a + b + c", DATA, loss="multinomial", alphas=6, standardize=True)
    assert path.table().terms.iloc[[0, -1]].tolist() == [0, 6]
    assert_allclose(path.coef.iloc[3], path.fit(path.alphas[3]).coef, atol=2e-3)


@pytest.mark.parametrize("loss", ["ordinal", "normal"])
def test_sgd_reaches_the_minimum(loss):
    exact = fit_several(loss, DATA)
    assert_within(fit_several(loss, DATA, solver="sgd").coef, exact.coef, exact.se, 0.01)


def test_solve_gives_the_fit_and_its_derivative():
    X = np.c_[np.ones(len(DATA)), DATA.a, DATA.b]

    def coef(y):
        return jaxreg.solve(X, y, loss="normal", predictors={"log_sd": X[:, :2]}).coef

    with jax.enable_x64(True):
        found, change = jax.jvp(coef, [DATA.spread.to_numpy()], [DATA.c.to_numpy() / 40])
        graded = jaxreg.solve(X[:, 1:], DATA.grade.to_numpy(), loss="ordinal", n_classes=4)
    low, fit, high = (
        fit_several("normal", DATA.assign(spread=DATA.spread + x * DATA.c / 40)).coef
        for x in (-1e-3, 0, 1e-3)
    )
    assert_allclose(found, fit, rtol=1e-6)
    assert_allclose(change, (high - low) / 2e-3, atol=1e-6)
    assert graded.status == 0
    assert_allclose(graded.coef, fit_several("ordinal", DATA).coef, rtol=1e-6)


@jaxreg.loss(predictors=("log_shape",), likelihood=True, link="log")
def textbook_negative_binomial(eta, y, log_shape):
    shape, mean = jnp.exp(log_shape), jnp.exp(eta)
    ways = gammaln(y + shape) - gammaln(shape) - gammaln(y + 1)
    return -(ways + shape * jnp.log(shape / (shape + mean)) + y * jnp.log(mean / (shape + mean)))


@pytest.mark.parametrize(
    ("loss", "meaning"),
    [
        ("negative_binomial", "vary no more than Poisson"),
        (textbook_negative_binomial, "vary no more than Poisson"),
        ("zero_inflated_poisson", "no excess zeros"),
    ],
)
def test_a_parameter_at_its_limit_is_named_and_gives_the_simpler_model(loss, meaning, tmp_path):
    frame = DATA.assign(count=np.random.default_rng(0).binomial(6, special.expit(DATA.b / 4 - 1)))
    poisson = jaxreg.fit("count ~ a + b", frame, loss="poisson", cov_type="HC0")
    with pytest.warns(jaxreg.JaxregWarning, match=meaning):
        fit = jaxreg.fit("count ~ a + b", frame, loss=loss, cov_type="HC0")
    assert_within(fit.coef[:3], poisson.coef, poisson.se, 1e-4)
    assert_allclose(fit.se[:3], poisson.se, rtol=1e-4)
    assert np.isinf(fit.coef.iloc[3]) and np.isnan(fit.se.iloc[3])
    fit.save(tmp_path / "model.json")
    loaded = jaxreg.load(tmp_path / "model.json", None if isinstance(loss, str) else loss)
    assert loaded.summary() == fit.summary()
    assert_allclose(loaded.predict_interval(frame), poisson.predict_interval(frame), rtol=1e-4)


def test_a_level_without_excess_zeros_leaves_the_other_levels_their_estimates():
    frame = DATA.assign(visits=DATA.visits.mask((DATA.band == "top") & (DATA.visits == 0), 1))
    with pytest.warns(jaxreg.JaxregWarning, match=r"in \d+ of the rows: there are no excess zeros"):
        fit = fit_several("zero_inflated_poisson", frame, predictors={"zero": "~ band"})
    assert fit.coef["zero~band[T.top]"] == -np.inf
    assert np.isfinite(fit.table().drop("zero~band[T.top]")).all(axis=None)
    for test in ("wald", "lr"):
        row = fit.anova(test).loc["zero~band"]
        assert np.isnan(row.p_value) and "infinite" in row.note
    is_top, etas = frame.band == "top", fit.predict_interval(frame, of="linear")
    assert (np.isneginf(fit.predict(frame, "linear").zero) == is_top).all()
    assert (etas.lower.unstack().zero.isna() == is_top).all()
    assert np.isfinite(fit.predict_interval(frame)).all(axis=None)


def test_excess_zeros_that_a_column_predicts_perfectly_are_separation():
    frame = DATA.assign(visits=np.where(DATA.a > 1, 0, DATA.visits + 1))
    with pytest.raises(jaxreg.SeparationError, match="zero~a"):
        fit_several("zero_inflated_poisson", frame, "b", predictors={"zero": "~ a"})


def test_a_large_but_finite_shape_is_no_limit():
    random = np.random.default_rng(218)
    x, z = random.normal(size=(2, 150))
    mean = np.exp(random.uniform(-1, 2.5) + random.normal(0, 0.5) * x)
    chance, _ = special.expit(random.uniform(-3, 1) + random.normal() * z), random.uniform()
    frame = pd.DataFrame(
        {"y": random.poisson(mean) * (random.random(150) > chance), "x": x, "z": z}
    )
    fit = jaxreg.fit(
        "y ~ x", frame, loss="zero_inflated_negative_binomial", predictors={"zero": "~ z"}
    )

    def minus_loglik(b):
        shape, excess = np.exp(b[4]), special.expit(b[2] + b[3] * z)
        counted = stats.nbinom.pmf(frame.y, shape, shape / (shape + np.exp(b[0] + b[1] * x)))
        return -np.log(excess * (frame.y == 0) + (1 - excess) * counted).sum()

    best = scipy.optimize.minimize(minus_loglik, np.zeros(5), tol=1e-9)
    assert_within(fit.coef, best.x, fit.se, 1e-2)


def test_a_constant_offset_only_shifts_the_cuts():
    plain = fit_several("ordinal", DATA)
    shifted = fit_several("ordinal", DATA.assign(shift=100.0), offset="shift")
    assert_allclose(shifted.coef, plain.coef + 100 * plain.coef.index.str.startswith("cut"))


def test_groups_whose_spreads_differ_a_millionfold_are_no_limit():
    frame = DATA.assign(spread=DATA.spread * np.where(DATA.band == "top", 1e6, 1))
    fit = fit_several("normal", frame, "band", predictors={"log_sd": "~ band"})
    spreads = frame.groupby("band").spread.transform("std", ddof=0)
    assert_allclose(fit.predict(kind="parameters").sd, spreads, rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "column", "value", "message"),
    [
        ("multinomial", "kind", "car", "band = 'top' has no row of 'bus', 'van'"),
        ("ordinal", "grade", 3, "band = 'top' has only the highest class"),
        ("negative_binomial", "claims", 0, "band = 'top' has no events"),
        ("weibull", "ended", 0, "band = 'top' has only censored times"),
    ],
)
def test_a_separated_level_is_named(loss, column, value, message):
    frame = DATA.assign(**{column: DATA[column].mask(DATA.band == "top", value)})
    with pytest.raises(jaxreg.SeparationError, match=message):
        fit_several(loss, frame, "a + band")
    assert np.isfinite(fit_several(loss, frame, "a + band", penalty=jaxreg.ridge(0.01)).coef).all()


def test_a_spread_that_collapses_on_one_row_is_an_error():
    frame = DATA.assign(band=DATA.band.mask(DATA.index == 0, "own"))
    with pytest.raises(jaxreg.ConvergenceError, match="no maximum"):
        fit_several("normal", frame, "band", predictors={"log_sd": "~ band"})


@pytest.mark.parametrize(
    ("formula", "loss", "options", "message"),
    [
        ("kind ~ a", "ordinal", {}, "Column 'kind' has labels with no order.*row 0 has"),
        ("kind ~ a", "ordinal", {"classes": ["bus", "car"]}, "one of the given classes: row"),
        ("event ~ a", "beta", {}, "'event' must be strictly between 0 and 1.*: row 0 has"),
        ("real + ended ~ a", "weibull", {}, "'real' is a time, so must be above 0.*: row"),
        ("time + times ~ a", "weibull", {}, "'times' must be 1 for an event or 0.*: row"),
        ("time ~ a", "weibull", {}, "two response columns"),
        ("real ~ a", "tobit", {}, "'real' must be at least 0.*: row"),
        ("I(0 * a) ~ b", "multinomial", {}, "one class only"),
        ("real ~ a", "ordinal", {}, "250 classes.*past the limit"),
        ("kind ~ a", "multinomial", {"offset": "shift"}, "no main predictor"),
        ("grade ~ a | firm", "ordinal", {}, "can absorb no effects"),
        ("real ~ a", "normal", {"predictors": {"sd": "~ a"}}, "no further predictor 'sd'.*log_sd"),
        ("real ~ a", "normal", {"predictors": {"log_sd": "b ~ a"}}, "has no response"),
        ("real ~ a", "normal", {"penalty": jaxreg.firth()}, "Firth"),
        ("real ~ a", "normal", {"solver": "direct"}, "squared loss"),
        ("real ~ a", jaxreg.loss(lambda eta, y, s: (y - eta) ** 2, predictors="s"), {}, "use its"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(formula, loss, options, message):
    with pytest.raises(jaxreg.JaxregError, match=message):
        jaxreg.fit(formula, DATA, loss=loss, **options)


def test_a_gap_in_a_further_predictor_costs_its_row():
    frame = DATA.assign(c=DATA.c.mask(DATA.index < 3))
    with pytest.warns(jaxreg.JaxregWarning, match="3 of 250 rows"):
        fit = fit_several("normal", frame, predictors={"log_sd": "~ c"})
    assert fit.predict(frame[:5], "linear").isna().sum().tolist() == [3, 3]
    X = frame[["a", "b", "c"]].to_numpy()[3:]
    arrays = jaxreg.fit(X, frame.spread[3:].to_numpy(), loss="normal", predictors={"log_sd": "x2"})
    named = fit_several("normal", frame[3:], "a + b + c", predictors={"log_sd": "~ c"})
    assert_allclose(arrays.predict(X, "linear"), named.predict(kind="linear"))


def test_quantiles_and_survival_curves_are_scipys():
    fit, rows = fit_several("weibull", DATA), DATA[:4]
    scale, inverse_shape = fit.predict(rows, "parameters").to_numpy().T[..., None]
    family = stats.weibull_min(1 / inverse_shape, scale=scale)
    assert_allclose(fit.predict(rows, "quantile", at=[0.1, 0.9]), family.ppf([0.1, 0.9]))
    assert_allclose(fit.predict(rows, "survival", at=[0, 1, 3]), family.sf([0, 1, 3]))
    parts = fit.predict(rows, "terms")
    assert_allclose(parts[["Intercept", "a", "b"]].sum(axis=1), np.log(scale[:, 0]))


@pytest.mark.parametrize(
    ("loss", "rows", "least", "most"),
    [("normal", 1500, 0.88, 0.92), ("zero_inflated_poisson", 200, 0.9, 0.99)],
)
def test_intervals_for_new_outcomes_hold_their_share(loss, rows, least, most):
    fit, new = fit_several(loss, LARGE), outcomes(1, rows)
    found, y = fit.predict_interval(new, "outcome", 0.9), new[SEVERAL[loss][0]]
    assert least < y.between(found.lower, found.upper).mean() < most


def test_the_summary_groups_terms_and_gives_a_scalar_on_its_own_scale():
    fit = fit_several("negative_binomial", DATA)
    lines = [line.split() for line in fit.summary().splitlines() if line]
    assert ["Predictor", "eta"] in lines and ["Predictor", "log_shape"] in lines
    [shape] = (line[1:] for line in lines if line[0] == "shape")
    expected = np.exp(fit.table().iloc[-1][["estimate", "lower", "upper"]])
    assert_allclose(np.array(shape, float), expected, rtol=1e-4)
    assert list(fit.relativities().index) == ["Intercept", "a", "b"]


@quietly
@pytest.mark.parametrize("loss", ["multinomial", "ordinal", "weibull"])
def test_a_saved_or_pickled_model_is_whole(loss, tmp_path):
    fit = fit_several(loss, DATA.assign(twice=2 * DATA.a), "a + twice + band")
    fit.save(tmp_path / "model.json")
    rows = DATA[:6].assign(twice=[*(2 * DATA.a[:5]), 0])
    assert fit.predict(rows, "linear").isna().all(axis=1).tolist() == [False] * 5 + [True]
    for other in (jaxreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert other.summary() == fit.summary()
        pd.testing.assert_frame_equal(other.predict_interval(rows), fit.predict_interval(rows))
