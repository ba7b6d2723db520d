import numpy as np
import pandas as pd
import pytest

import jaxreg
from tests.support import SHARED, needs_shared, shared_json

CERTIFIED = shared_json("nist/certified.json", {})
DIGITS = {"Wampler5": 5, "Filip": 6, "Wampler4": 7, "Wampler1": 8.5, "Wampler3": 8.5}


@needs_shared
@pytest.mark.parametrize("name", CERTIFIED)
def test_coefficients_have_enough_correct_digits(name):
    case = CERTIFIED[name]
    frame = pd.read_csv(SHARED / "nist" / case["file"])
    X = frame[case["columns"]].to_numpy(float)
    if case["polynomial_degree"]:
        X = X ** np.arange(1, case["polynomial_degree"] + 1)
    fit = jaxreg.fit(X, frame.y, intercept=case["intercept"])
    np.testing.assert_allclose(fit.coef, case["coef"], 10.0 ** -DIGITS.get(name, 10))
    assert fit.r_squared == pytest.approx(case["r_squared"], abs=1e-7)
