import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_array_equal
from scipy.optimize import linprog

import jaxreg
from jaxreg.resampling import batches
from jaxreg.resampling.moments import moments_job
from tests.support import (
    ABC,
    SHARED,
    assert_replicates_match,
    assert_within,
    design,
    needs_shared,
    quietly,
    table,
)

FAMILIES = {
    "squared": ("real", sm.families.Gaussian()),
    "logistic": ("event", sm.families.Binomial()),
    "poisson": ("count", sm.families.Poisson()),
}


@pytest.mark.parametrize("loss", FAMILIES)
def test_replicates_equal_refits_by_statsmodels(loss):
    (y, family), frame = FAMILIES[loss], table()
    boot = jaxreg.fit(y + ABC, frame, loss=loss, weights="w", offset="shift").bootstrap(200)

    def refit(i):
        options = {"var_weights": frame.w * boot.resample_weights(i), "offset": frame["shift"]}
        return sm.GLM(frame[y], design(frame), family, **options).fit(tol=1e-12).params

    assert (boot.status == "ok").all()
    assert_replicates_match(boot, refit, 40)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        ("real", {"loss": "huber"}),
        ("real", {"penalty": jaxreg.elastic_net(0.4), "constraints": "a <= 0.1"}),
        ("real", {"loss": lambda eta, y: jnp.cosh(y - eta), "penalty": jaxreg.ridge(0.1)}),
        ("event", {"loss": "logistic", "penalty": jaxreg.firth()}),
        ("amount", {"loss": jaxreg.losses.gamma("inverse")}),
    ],
)
def test_replicates_equal_exact_fits_on_their_counts(y, options):
    frame = table()
    boot = jaxreg.fit(y + ABC, frame, **options).bootstrap(64)
    assert_replicates_match(
        boot,
        lambda i: jaxreg.fit(y + ABC, frame, frequency=boot.resample_weights(i), **options).coef,
    )


def test_constrained_replicates_equal_cvxpy_and_tie_exactly():
    frame, coef = table(), cp.Variable(4)
    boot = jaxreg.fit("event" + ABC, frame, loss="logistic", constraints="b >= a >= 0").bootstrap()
    eta = design(frame) @ coef

    def refit(i):
        loss = boot.resample_weights(i) @ (cp.logistic(eta) - cp.multiply(frame.event, eta))
        problem = cp.Problem(cp.Minimize(loss), [coef[2] >= coef[1], coef[1] >= 0])
        problem.solve(cp.CLARABEL)
        return coef.value

    assert_replicates_match(boot, refit)
    a, b = boot.replicates.a, boot.replicates.b
    assert ((b >= a) & (a >= 0)).all()
    assert 0 < boot.binding["b >= a"] == (a == b).mean()
    assert boot.binding["a >= 0"] == (a == 0).mean()


def test_quantile_replicates_reach_the_objective_of_highs():
    frame = table(n=1500)
    boot = jaxreg.fit("real" + ABC, frame, loss=jaxreg.losses.quantile(0.8)).bootstrap(40)
    X, y = design(frame), frame.real.to_numpy()
    for i, coef in boot.replicates[:8].iterrows():
        counts, residuals = boot.resample_weights(i), y - X @ coef
        dual = linprog(-y, A_eq=X.T, b_eq=np.zeros(4), bounds=np.outer(counts, [-0.2, 0.8]))
        assert counts @ (residuals * (0.8 - (residuals < 0))) == pytest.approx(-dual.fun, 1e-9)


def test_a_lasso_bootstrap_gives_selection_frequencies():
    boot = jaxreg.fit("real ~ w + b + c", table(), penalty=jaxreg.lasso(0.1)).bootstrap(200)
    assert boot.selection["b"] == 1
    assert 0 < boot.selection["w"] < 0.8
    assert "selected" in boot.summary()


@needs_shared
@quietly
def test_stragglers_on_heavy_tails_are_finished():
    import pandas as pd

    formula = "bankrupt ~ Attr3 + Attr6 + Attr7 + Attr8 + Attr9"
    frame = pd.read_csv(SHARED / "real/polish_bankruptcy.csv")
    frame = frame[formula.replace("~", "+").split(" + ")].dropna()
    boot = jaxreg.fit(formula, frame, loss="logistic").bootstrap(200)
    assert not boot.failures
    assert_replicates_match(
        boot,
        lambda i: (
            jaxreg.fit(formula, frame, loss="logistic", frequency=boot.resample_weights(i)).coef
        ),
        60,
    )


def test_a_replicate_depends_on_the_seed_and_its_number_alone(monkeypatch):
    fit = jaxreg.fit("real" + ABC, table())
    boot = fit.bootstrap(700, seed=3)
    assert_array_equal(fit.bootstrap(100, seed=3).extend(600).replicates, boot.replicates)
    assert (fit.bootstrap(700, seed=4).replicates != boot.replicates).all(axis=None)
    monkeypatch.setattr(batches, "memory_budget", lambda device, n_cells: 200_000)
    small = fit.bootstrap(700, seed=3)
    assert_array_equal(small.resample_weights(699), boot.resample_weights(699))
    assert_within(small.replicates, boot.replicates, boot.se, 0.002)


def test_a_thin_level_is_named_and_spoils_no_other_term():
    frame = table().eval("rare = index < 2")
    fit = jaxreg.fit("real ~ a + b + rare", frame)
    with pytest.warns(jaxreg.JaxregWarning, match="not identified"):
        boot = fit.bootstrap(300)
    absent = np.array([not boot.resample_weights(i)[:2].any() for i in range(300)])
    assert_array_equal(boot.status == "not identified", absent)
    assert_array_equal(boot.replicates.rare.isna(), absent)
    assert np.isfinite(boot.replicates.drop(columns="rare")).all(axis=None)
    assert boot.thin_terms == ["rare"]
    np.testing.assert_allclose(boot.conf_int().loc["rare"], fit.conf_int().loc["rare"])
    assert boot.conf_int(method="percentile").loc["a"].between(-1, 1).all()
    assert "from the sandwich: rare" in " ".join(boot.summary().split())


def test_a_separated_replicate_is_infinite_and_counted():
    frame = table().eval("risky = index < 40")
    frame.loc[:39, "event"] = [1] * 2 + [0] * 38
    with pytest.warns(jaxreg.JaxregWarning, match="separated"):
        boot = jaxreg.fit("event ~ a + b + risky", frame, loss="logistic").bootstrap(300)
    separated = np.array([not boot.resample_weights(i)[:2].any() for i in range(300)])
    assert boot.failures == {"separated": separated.sum()}
    assert_array_equal(np.isneginf(boot.replicates.risky), separated)
    assert np.isfinite(boot.replicates.a).all()


@pytest.mark.parametrize("scheme", ["residual", "wild", "wild_cluster"])
@pytest.mark.parametrize("effects", ["", "+ C(firm)", "| firm"])
def test_a_redrawn_response_is_summed_over_every_block_of_rows(scheme, effects):
    frame = table(n=9000).eval("firm = index % 70")
    formula, cluster = f"real ~ a + b {effects}", "firm" if scheme == "wild_cluster" else None
    boot = jaxreg.fit(formula, frame, cluster=cluster).bootstrap(32, scheme=scheme)
    assert_replicates_match(
        boot, lambda i: jaxreg.fit(formula, frame.assign(real=boot.resample_response(i))).coef, 3
    )


@pytest.mark.parametrize(("y", "loss"), [("real", "squared"), ("count", "poisson")])
@pytest.mark.parametrize("cluster", ["firm", "market"])
@quietly
def test_replicates_with_thousands_of_absorbed_levels_equal_refits(y, loss, cluster):
    frame = table(n=30_000).eval("firm = index % 5000").eval("market = index % 61")
    frame["count"] += 1
    formula = f"{y} ~ a + b | firm"
    boot = jaxreg.fit(formula, frame, loss=loss, cluster=cluster).bootstrap(32)
    assert not boot.failures
    assert_replicates_match(
        boot,
        lambda i: jaxreg.fit(formula, frame, loss=loss, frequency=boot.resample_weights(i)).coef,
        3,
    )


@pytest.mark.parametrize("scheme", ["cluster", "bayesian"])
def test_least_squares_from_the_sums_of_clusters_equals_weighted_least_squares(scheme):
    frame = table(n=2000).eval("firm = index % 30")
    options = {"weights": "w", "frequency": "times", "offset": "shift", "cluster": "firm"}
    boot = jaxreg.fit("real" + ABC, frame, **options).bootstrap(64, scheme=scheme)
    assert moments_job(boot._local, True) is not None
    y = frame.real - frame["shift"]
    assert_replicates_match(
        boot, lambda i: sm.WLS(y, design(frame), frame.w * boot.resample_weights(i)).fit().params
    )
