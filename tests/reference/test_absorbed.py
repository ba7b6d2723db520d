"""Absorbed effects against R's fixest."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import SHARED, assert_within, needs_shared, quietly, shared_json

pytestmark = [needs_shared, quietly]
CASES = [c for c in shared_json("models/reference.json", []) if c["kind"] == "absorbed"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_estimates_errors_and_means_equal_fixests(case):
    options, expected = case["options"], case["results"]["singletons_dropped"]
    frame = pd.read_csv(SHARED / "models" / case["file"])
    formula = f"{case['formula']} | {' + '.join(options['absorb'])}"
    loss = options["family"].replace("linear", "squared")
    classical = jaxreg.fit(formula, frame, loss=loss, cov_type="classical")
    clustered = jaxreg.fit(formula, frame, loss=loss, cluster=options["cluster"], cov_type="CR1")
    assert list(classical.terms) == case["terms"]
    assert classical.n_obs == expected["n_used"]
    assert classical.df_resid == expected["n_used"] - expected["k_classical"]
    assert {name: len(x) for name, x in classical.absorbed.items()} == expected["levels"]
    assert_within(classical.coef, expected["coef"], expected["se_classical"], 1e-6)
    assert_allclose(classical.se, expected["se_classical"], 1e-6)
    assert_allclose(clustered.cov, case["cov"], 1e-5, 1e-6 * np.min(case["se"]) ** 2)
    assert classical.loglik == pytest.approx(expected["loglik"], 1e-8)
    first = frame.iloc[np.array(expected["first_rows"]) - 1]
    assert_allclose(classical.predict(first), expected["first_means"], 1e-6)
