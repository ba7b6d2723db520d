import functools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import SHARED, assert_within, needs_shared, quietly, shared_json

pytestmark = [needs_shared, quietly]
CASES = {case["name"]: case for case in shared_json("real/reference.json", [])}


def having(key):
    return pytest.mark.parametrize("name", [n for n in CASES if key in CASES[n] and exists(n)])


def exists(name):
    return CASES[name].get("mle_exists", True)


@functools.cache
def read(file):
    return pd.read_csv(SHARED / "real" / file)


@functools.cache
def fit_case(name, **changes):
    case = CASES[name]
    given, family = case["options"], case["family"]
    options = {key: given[key] for key in ("weights", "exposure", "cluster") if key in given}
    if "ridge_alpha" in given:
        # The reference penalises RSS/2 or the summed log-likelihood with alpha/2.
        halved = 1 if family == "gaussian" else 2
        options["penalty"] = jaxreg.ridge(given["ridge_alpha"] / halved / case["n_used"])
    options["loss"] = {
        "gaussian": lambda: "squared",
        "binomial": lambda: {"logit": "logistic", "probit": "probit"}[case["link"]],
        "gamma": lambda: jaxreg.losses.gamma(case["link"]),
        "quantile": lambda: jaxreg.losses.quantile(given["tau"]),
    }.get(family, lambda: family)()
    options["constraints"] = case.get("inequalities")
    return jaxreg.fit(case["formula"], read(case["file"]), **options | changes)


@having("coef")
def test_coefficients(name):
    fit, case = fit_case(name), CASES[name]
    assert list(fit.terms) == case["terms"]
    assert fit.n_obs == case["n_used"]
    assert_within(fit.coef, case["coef"], case.get("se", case.get("se_iid", fit.se)), 1e-6)
    assert fit.active == case.get("active", [])
    if "objective" in case:
        assert fit.objective * fit.n_obs == pytest.approx(case["objective"], 1e-12)
    if "scale" in case:
        assert fit.settings["scale"] == pytest.approx(case["scale"], 1e-8)
    for key in {"loglik", "deviance", "null_deviance", "r_squared"} & case.keys():
        assert getattr(fit, key) == pytest.approx(case[key], 1e-8)


@having("se_HC0")
@pytest.mark.parametrize("kind", ["classical", "HC0", "HC1", "HC2", "HC3"])
def test_standard_errors(name, kind):
    expected = CASES[name].get("se" if kind == "classical" else f"se_{kind}")
    if expected is None:
        pytest.skip("R has none")
    assert_allclose(fit_case(name, cov_type=kind, cluster=None).se, expected, 1e-6)


@having("se_cluster")
def test_clustered_standard_errors(name):
    assert_allclose(fit_case(name, cov_type="CR1").se, CASES[name]["se_cluster"], 1e-7)


@having("bootstrap")
def test_bootstrap_agrees_with_r_within_simulation_error(name):
    expected, boot = CASES[name]["bootstrap"], fit_case(name).bootstrap(100_000)
    found = {"se": boot.se}
    for method in ("percentile", "bca"):
        found |= {f"{method}_{end}": x for end, x in boot.conf_int(method=method).items()}
    for key, values in found.items():
        # Both runs have this simulation error.
        assert_within(
            values, expected[key], np.sqrt(2) * np.array(expected["monte_carlo_se"][key]), 4
        )


def test_separation_names_the_diverging_term():
    with pytest.raises(jaxreg.SeparationError, match="coefficients of NV grow"):
        fit_case("endometrial_logit_separated")


def test_a_bound_makes_a_separated_fit_finite():
    fit = fit_case("endometrial_logit_separated", constraints="NV <= 2")
    assert fit.coef["NV"] == 2


def test_log_cosh_on_engel_gets_errors_near_the_bootstrap():
    def log_cosh(eta, y):
        return jnp.logaddexp(y - eta, eta - y)

    fit = fit_case("engel_ols", loss=log_cosh)
    ratios = fit.se / fit.bootstrap(400).se
    assert ratios.between(0.7, 1.4).all()
